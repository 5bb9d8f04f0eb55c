"""Reading and writing the audit's cases and biopsies, with the tallies kept in step."""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import date, datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Executable, Table, delete, select, tuple_

from colpo.domain.linking import Biopsy
from colpo.store.audit.tables import (
    WHOLE_LAB,
    audit_biopsies,
    audit_cases,
    audit_tallies,
    audit_turnaround_tallies,
)
from colpo.store.batches import among, dialect_of, insert_batch, packed, unpacked


class CaseRow(NamedTuple):
    specimen_id: str
    patient_id: str | None
    collected_at: datetime
    month: date
    revision: int
    verdict_id: int
    sources_id: int
    profile_id: int
    turnaround_id: int
    biopsy_id: str | None
    eventual_biopsy_id: str | None


def read_cases(connection: Connection, by: str, keys: Collection[str]) -> dict[str, CaseRow]:
    return {row[0]: CaseRow._make(row) for row in _read(connection, audit_cases.c[by], keys)}


def read_biopsies(connection: Connection, by: str, keys: Collection[str]) -> dict[str, Biopsy]:
    rows = _read(connection, audit_biopsies.c[by], keys)
    return {row[0]: Biopsy._make(row[:-1]) for row in rows}


def replace_cases(
    connection: Connection, old: Mapping[str, CaseRow], new: Mapping[str, CaseRow]
) -> None:
    leaving = [row for key, row in old.items() if new.get(key) != row]
    coming = [row for key, row in new.items() if old.get(key) != row]
    _write(connection, audit_cases, old.keys() - new.keys(), [tuple(row) for row in coming])
    for tallies, profile in (
        (audit_tallies, CaseRow._fields.index("profile_id")),
        (audit_turnaround_tallies, CaseRow._fields.index("turnaround_id")),
    ):
        changes = _count(coming, profile)
        changes.subtract(_count(leaving, profile))
        _change_tallies(connection, tallies, changes)


def replace_biopsies(
    connection: Connection,
    old: Collection[str],
    new: Mapping[str, Biopsy],
    matched: Collection[str],
) -> None:
    rows = [(*biopsy, key in matched) for key, biopsy in new.items()]
    _write(connection, audit_biopsies, [key for key in old if key not in new], rows)


def _count(rows: list[CaseRow], profile: int) -> Counter[tuple[Any, ...]]:
    return Counter([(row.sources_id, row.collected_at.date(), row[profile]) for row in rows])


def _change_tallies(connection: Connection, table: Table, daily: Counter[tuple[Any, ...]]) -> None:
    changes: dict[tuple[Any, ...], int] = {}
    for (sources_id, day, profile_id), change in daily.items():
        month = day.replace(day=1)
        for key in (
            (sources_id, "day", day, profile_id),
            (sources_id, "month", month, profile_id),
            (WHOLE_LAB, "day", day, profile_id),
            (WHOLE_LAB, "month", month, profile_id),
        ):
            changes[key] = changes.get(key, 0) + change
    dialect = dialect_of(connection)
    if rows := [(*key, change) for key, change in changes.items() if change]:
        connection.execute(_add_to_tallies(dialect, table), packed(rows))
    if lowered := [key for key, change in changes.items() if change < 0]:
        connection.execute(_drop_empty_tallies(dialect, table), packed(lowered))


def _read(connection: Connection, column: Column[Any], keys: Collection[str]) -> list[Any]:
    if not keys:
        return []
    return list(connection.execute(_select(dialect_of(connection), column), packed(keys)).all())


def _write(
    connection: Connection, table: Table, gone: Collection[str], rows: list[tuple[Any, ...]]
) -> None:
    dialect = dialect_of(connection)
    if gone:
        connection.execute(delete(table).where(among(dialect, table.c.specimen_id)), packed(gone))
    if rows:
        connection.execute(_upsert(dialect, table), packed(rows))


@cache
def _select(dialect: str, column: Column[Any]) -> Executable:
    return select(column.table).where(among(dialect, column))


@cache
def _upsert(dialect: str, table: Table) -> Executable:
    statement = insert_batch(dialect, table)
    changed = {name: statement.excluded[name] for name in table.c.keys()[1:]}
    return statement.on_conflict_do_update(index_elements=["specimen_id"], set_=changed)


@cache
def _add_to_tallies(dialect: str, table: Table) -> Executable:
    statement = insert_batch(dialect, table)
    return statement.on_conflict_do_update(
        index_elements=list(table.primary_key),
        set_={"cases": table.c.cases + statement.excluded.cases},
    )


@cache
def _drop_empty_tallies(dialect: str, table: Table) -> Executable:
    key = list(table.primary_key)
    return delete(table).where(tuple_(*key).in_(unpacked(dialect, key)), table.c.cases == 0)
