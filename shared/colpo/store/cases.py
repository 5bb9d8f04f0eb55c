"""The case rows: where each case has got to."""

from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, Executable, func, select, true

from colpo.store import jobs
from colpo.store.batches import among, dialect_of, insert_batch, packed
from colpo.store.tables import cases

_WAITING = cases.c.waiting == true()  # Spelled as in the partial index.


class CaseState(NamedTuple):
    """A row of `cases`."""

    specimen_id: str
    patient_id: str | None
    collected_at: datetime
    opened_at: datetime
    arrived: int
    waiting: bool
    overdue: bool
    revision: int
    judged_on: int | None


class Screen(NamedTuple):
    specimen_id: str
    collected_at: datetime


def lock_cases(connection: Connection, specimen_ids: Collection[str]) -> list[CaseState]:
    """The cases, which no result or other worker can change until the transaction ends."""
    rows = connection.execute(_lock(dialect_of(connection)), packed(specimen_ids)).all()
    return list(map(CaseState._make, rows))


def save_cases(connection: Connection, states: Iterable[CaseState]) -> None:
    if rows := list(map(tuple, states)):
        connection.execute(_save(dialect_of(connection)), packed(rows))


def screens_of(connection: Connection, patient_ids: Collection[str]) -> dict[str, list[Screen]]:
    found: dict[str, list[Screen]] = {}
    rows = connection.execute(_screens(dialect_of(connection)), packed(patient_ids)).all()
    for patient_id, specimen_id, collected_at in rows:
        found.setdefault(patient_id, []).append(Screen(specimen_id, collected_at))
    return found


def specimens_of_patient(connection: Connection, patient_id: str) -> list[Screen]:
    """Her screening specimens, newest first."""
    screens = screens_of(connection, [patient_id]).get(patient_id, [])
    return sorted(screens, key=lambda screen: screen.collected_at, reverse=True)


def find_case(connection: Connection, specimen_id: str) -> CaseState | None:
    row = connection.execute(select(cases).where(cases.c.specimen_id == specimen_id)).first()
    return CaseState._make(row) if row else None


def oldest_open(
    connection: Connection, limit: int | None = None, offset: int = 0
) -> list[tuple[str, datetime]]:
    """Each open case's specimen, and when its first result arrived."""
    query = select(cases.c.specimen_id, cases.c.opened_at).where(_WAITING)
    page = query.order_by(cases.c.opened_at, cases.c.specimen_id).limit(limit).offset(offset)
    return [(specimen_id, opened_at) for specimen_id, opened_at in connection.execute(page)]


def count_open_cases(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(_WAITING)).scalar_one()


def past_deadline(connection: Connection, opened_before: datetime) -> list[str]:
    """A batch of the open cases that were opened before then and are not yet marked."""
    late = select(cases.c.specimen_id).where(
        _WAITING, cases.c.opened_at < opened_before, ~cases.c.overdue
    )
    return list(connection.scalars(late.limit(jobs.MAX_KEYS)))


def mark_overdue(connection: Connection, specimen_ids: Collection[str]) -> None:
    """Have those still open closed on what they have."""
    late = [state for state in lock_cases(connection, specimen_ids) if state.waiting]
    save_cases(connection, (state._replace(overdue=True, waiting=False) for state in late))
    jobs.queue(connection, jobs.Job.SCORE, [state.specimen_id for state in late])


@cache
def _lock(dialect: str) -> Executable:
    # In key order, as ingest takes them.
    ordered = select(cases).where(among(dialect, cases.c.specimen_id)).order_by(cases.c.specimen_id)
    return ordered.with_for_update()


@cache
def _save(dialect: str) -> Executable:
    # The rows exist. An upsert finds each by its key, where UPDATE FROM leaves it to the planner.
    statement = insert_batch(dialect, cases)
    changes = {name: statement.excluded[name] for name in CaseState._fields[1:]}
    return statement.on_conflict_do_update(index_elements=[cases.c.specimen_id], set_=changes)


@cache
def _screens(dialect: str) -> Executable:
    query = select(cases.c.patient_id, cases.c.specimen_id, cases.c.collected_at)
    return query.where(among(dialect, cases.c.patient_id))
