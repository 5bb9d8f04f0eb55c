"""What the audit holds on one case."""

from typing import NamedTuple

from sqlalchemy import Connection

from colpo.domain.linking import Biopsy, Screen, follows
from colpo.store.audit.record import Record
from colpo.store.audit.rows import read_biopsies, read_cases
from colpo.store.audit.settings import stored_window


class Outcome(NamedTuple):
    revision: int | None = None  # The one that is audited.
    biopsies: tuple[Biopsy, ...] = ()  # In the window or under the case's own id, oldest first.
    counting: Biopsy | None = None
    later: Biopsy | None = None  # Her worst diagnosis within five years, if it is another.


def outcome_of(connection: Connection, specimen_id: str) -> Outcome:
    row = read_cases(connection, "specimen_id", [specimen_id]).get(specimen_id)
    case = Record(connection).triaged([specimen_id]).get(specimen_id)
    if row is None or case is None:
        return Outcome()
    linked = _linked(connection, case.screen)
    counting = next((each for each in linked if each.specimen_id == row.biopsy_id), None)
    others = [key for key in [row.eventual_biopsy_id] if key and key != row.biopsy_id]
    later = read_biopsies(connection, "specimen_id", others).values()
    return Outcome(row.revision, linked, counting, next(iter(later), None))


def _linked(connection: Connection, screen: Screen) -> tuple[Biopsy, ...]:
    near = read_biopsies(connection, "specimen_id", [screen.specimen_id])
    near |= read_biopsies(connection, "patient_id", list(filter(None, [screen.patient_id])))
    days = stored_window(connection)
    linked = (biopsy for biopsy in near.values() if follows(biopsy, screen, days))
    return tuple(sorted(linked, key=lambda biopsy: (biopsy.collected_at, biopsy.specimen_id)))
