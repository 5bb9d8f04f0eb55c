"""Recording a batch of input, and accounting for every item in it."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, Executable

from colpo.domain.events import MAX_ID_LENGTH, Held, Ignored, Intake, ResultEvent
from colpo.domain.panels import Panel
from colpo.domain.vocabulary import Assay
from colpo.store import jobs
from colpo.store.assembly import note_arrivals
from colpo.store.batches import dialect_of, insert_batch, packed
from colpo.store.held import hold
from colpo.store.results import add_events
from colpo.store.tables import intake


class Recorded(NamedTuple):
    used: int
    held: int
    to_score: int


def record(
    connection: Connection, items: Sequence[Intake], panel: Panel, now: datetime | None = None
) -> Recorded:
    """Store the items and queue the work that follows. Recording them again changes no case."""
    now = now or datetime.now(UTC)
    events = [item for item in items if isinstance(item, ResultEvent)]
    unusable = [item for item in items if isinstance(item, Held)]
    screening = [event for event in events if event.assay is not Assay.HISTOLOGY]
    biopsies = {event.specimen_id for event in events if event.assay is Assay.HISTOLOGY}

    used = add_events(connection, events, now)
    due = note_arrivals(connection, screening, panel, now)
    held = hold(connection, unusable, now)
    jobs.queue(connection, jobs.Job.SCORE, due)
    jobs.queue(connection, jobs.Job.LINK, biopsies)

    tally = Counter(("ignored", _code(item)) for item in items if isinstance(item, Ignored))
    tally["received", ""] = len(items)
    tally["used", ""] = used
    tally["held", ""] = held
    tally["repeated", ""] = len(events) - used + len(unusable) - held
    rows = [(now.date(), *key, count) for key, count in sorted(tally.items()) if count]
    connection.execute(_add_to_tally(dialect_of(connection)), packed(rows))
    return Recorded(used, held, len(due))


def _code(ignored: Ignored) -> str:
    return "".join(filter(str.isprintable, ignored.code[:MAX_ID_LENGTH]))


@cache
def _add_to_tally(dialect: str) -> Executable:
    statement = insert_batch(dialect, intake)
    return statement.on_conflict_do_update(
        index_elements=list(intake.primary_key),
        set_={"count": intake.c["count"] + statement.excluded["count"]},
    )
