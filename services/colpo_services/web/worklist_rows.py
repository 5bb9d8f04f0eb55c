"""Where each kind of worklist gets its rows."""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import NamedTuple

from sqlalchemy import Connection

from colpo.audit.listing import Listing
from colpo.domain.alerts import AlertKind
from colpo.runtime.case_report import open_cases
from colpo.settings import Settings
from colpo.store import alerts, held, reviews, web_worklists
from colpo.store.audit.filters import Filters
from colpo.store.cases import count_open_cases
from colpo_services.web.lists import Row, Rows

_ALERT = ("raised_at", "kind", "specimen_id", "patient_id", "message", "event_id")
_ACKNOWLEDGEMENT = ("acknowledged_by", "acknowledged_at", "note")
_HELD = ("id", "held_at", "format", "sender", "specimen_id", "cause", "size")
_RESOLUTION = ("state", "resolved_by", "resolved_at", "note")
_OPEN = ("specimen_id", "patient_id", "opened_at", "age_days", "deadline", "results", "waiting_for")
_REVIEW = ("reviewed_by", "reviewed_at", "note")


class Asked(NamedTuple):
    connection: Connection
    settings: Settings
    filters: Filters = Filters()
    history: bool = False  # What has been dealt with is wanted.


def alert_rows(kinds: Collection[AlertKind], asked: Asked, topic: str) -> Rows:
    connection = asked.connection
    if asked.history:
        total = web_worklists.count_acknowledged(connection, kinds)
        read = partial(web_worklists.acknowledged_alerts, connection, kinds)
        return Rows(_ALERT + _ACKNOWLEDGEMENT, total, read)
    counts = alerts.count_open_alerts(connection)
    total = sum(counts.get(kind, 0) for kind in kinds)
    return Rows(_ALERT, total, partial(alerts.open_alerts, connection, kinds))


def held_rows(asked: Asked, topic: str) -> Rows:
    def read(limit: int | None, offset: int) -> Iterator[Row]:
        for item in held.list_held(
            asked.connection, resolved_too=asked.history, limit=limit, offset=offset
        ):
            yield {**item, "preview": item["preview"].decode(errors="backslashreplace")}

    count = web_worklists.count_ever_held if asked.history else held.count_held
    return Rows(_HELD + _RESOLUTION, count(asked.connection), read)


def open_rows(asked: Asked, topic: str) -> Rows:
    read = partial(open_cases, asked.connection, asked.settings)
    return _with_reviews(Rows(_OPEN, count_open_cases(asked.connection), read), asked, topic)


def audit_rows(
    listing: Callable[[Connection, Filters, Collection[str]], Listing],
    asked: Asked,
    topic: str,
    lasting: timedelta | None = None,
) -> Rows:
    reviewed = () if asked.history else reviews.settled(asked.connection, topic, lasting)
    return _with_reviews(Rows.of(listing(asked.connection, asked.filters, reviewed)), asked, topic)


def _with_reviews(rows: Rows, asked: Asked, topic: str) -> Rows:
    """Each row with its latest review on this list."""

    def read(limit: int | None, offset: int) -> Iterable[Row]:
        remaining = iter(rows.read(limit, offset))
        while some := list(islice(remaining, 1000)):
            made = reviews.reviews_of(asked.connection, [row["specimen_id"] for row in some])
            latest = {each["specimen_id"]: each for each in made if each["topic"] == topic}
            for row in some:
                review = latest.get(row["specimen_id"])
                yield {**row, **{name: review[name] if review else None for name in _REVIEW}}

    return Rows((*rows.columns, *_REVIEW), rows.total, read)
