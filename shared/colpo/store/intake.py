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
from colpo.store.assembly import arrivals, note_arrivals
from colpo.store.batches import dialect_of, insert_batch, packed
from colpo.store.held import hold
from colpo.store.results import add_events, event_rows
from colpo.store.tables import intake


class Recorded(NamedTuple):
    used: int
    held: int
    to_score: int


class PreparedIntake:
    """Input as rows. Making them needs no transaction, and so holds up no other writer."""

    def __init__(self, items: Sequence[Intake], panel: Panel, now: datetime | None = None) -> None:
        self._panel, self._now = panel, now or datetime.now(UTC)
        events = [item for item in items if isinstance(item, ResultEvent)]
        histology = Assay.HISTOLOGY
        self._events = event_rows(events, self._now)
        self._arrivals = arrivals([e for e in events if e.assay is not histology], panel, self._now)
        self._biopsies = {event.specimen_id for event in events if event.assay is histology}
        self._unusable = [item for item in items if isinstance(item, Held)]
        self._ignored = Counter(_code(item) for item in items if isinstance(item, Ignored))
        self._received, self._storable = len(items), len(events) + len(self._unusable)

    def record(self, connection: Connection) -> Recorded:
        """Store the items and queue the work that follows. Doing it again changes no case."""
        used = add_events(connection, self._events)
        due = note_arrivals(connection, self._arrivals, self._panel)
        held = hold(connection, self._unusable, self._now)
        jobs.queue(connection, jobs.Job.SCORE, due)
        jobs.queue(connection, jobs.Job.LINK, self._biopsies)
        self._account(connection, used, held)
        return Recorded(used, held, len(due))

    def _account(self, connection: Connection, used: int, held: int) -> None:
        tally = {
            ("received", ""): self._received,
            ("used", ""): used,
            ("held", ""): held,
            ("repeated", ""): self._storable - used - held,
            **{("ignored", code): count for code, count in self._ignored.items()},
        }
        rows = [(self._now.date(), *key, count) for key, count in sorted(tally.items()) if count]
        connection.execute(_add_to_tally(dialect_of(connection)), packed(rows))


def record(
    connection: Connection, items: Sequence[Intake], panel: Panel, now: datetime | None = None
) -> Recorded:
    return PreparedIntake(items, panel, now).record(connection)


def _code(ignored: Ignored) -> str:
    return "".join(filter(str.isprintable, ignored.code[:MAX_ID_LENGTH]))


@cache
def _add_to_tally(dialect: str) -> Executable:
    statement = insert_batch(dialect, intake)
    return statement.on_conflict_do_update(
        index_elements=list(intake.primary_key),
        set_={"count": intake.c["count"] + statement.excluded["count"]},
    )
