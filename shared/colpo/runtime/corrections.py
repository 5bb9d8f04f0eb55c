"""Results that a person records by hand."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from colpo.domain.events import ResultEvent
from colpo.domain.panels import Panel
from colpo.domain.validation import read_event
from colpo.store.intake import record
from colpo.store.results import events_of


def record_correction(
    connection: Connection, fields: Mapping[str, Any], panel: Panel
) -> ResultEvent:
    """Record an event that overrules all that is stored for its specimen and assay.

    The fields are a result event's, less `reported_at`; `status` defaults to `corrected`.
    Raises `Unusable` if they are not valid.
    """
    event = read_event({"status": "corrected", **fields, "reported_at": datetime.now(UTC)})
    stored = events_of(connection, [event.specimen_id]).get(event.specimen_id, [])
    # A sender's clock may be ahead of ours, and the correction must still come last.
    after = [e.reported_at + timedelta(seconds=1) for e in stored if e.assay is event.assay]
    event = event._replace(reported_at=max([event.reported_at, *after]))
    record(connection, [event], panel)
    return event
