"""The audit's tables as they stood at an instant, or would stand under another window.

They are derived afresh from the record, into a private temporary database that SQLite deletes.
"""

import sqlite3
from collections.abc import Iterator
from datetime import date, datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary, finalize

from sqlalchemy import Connection, NullPool, create_engine, func, select

from colpo.store.audit.filters import instants
from colpo.store.audit.record import IS_HISTOLOGY, Record, in_parts
from colpo.store.audit.relinking import relink
from colpo.store.audit.tables import AnySelect, audit_cases
from colpo.store.batches import among, dialect_of, packed
from colpo.store.columns import metadata
from colpo.store.tables import predictions, results

_AT_ONCE = 5000


class Extent(NamedTuple):
    as_of: datetime | None
    window_days: int
    first_day: date
    last_day: date
    patient_id: str | None = None


# Reports on one connection share a snapshot, which goes when the connection does.
_snapshots: WeakKeyDictionary[Connection, dict[Extent, Connection]] = WeakKeyDictionary()


def snapshot(connection: Connection, extent: Extent) -> Connection:
    """Tables that are right for the cases collected in the extent's days."""
    made = _snapshots.setdefault(connection, {})
    if extent not in made:
        audit = _empty_tables()
        finalize(connection, audit.close)
        _fill(audit, Record(connection, extent.as_of), extent)
        made[extent] = audit
    return made[extent]


def _fill(audit: Connection, record: Record, extent: Extent) -> None:
    """The period's specimens, and then the other histology that could be their women's."""
    dated = set(record.connection.scalars(_dated_within(extent)))
    for keys in in_parts(sorted(dated), _AT_ONCE):
        relink(record, audit, keys, extent.window_days)
    patients = set(audit.scalars(select(audit_cases.c.patient_id))) - {None}
    theirs = set(_biopsies_of(record.connection, extent, patients))
    for keys in in_parts(sorted(theirs - dated), _AT_ONCE):
        relink(record, audit, keys, extent.window_days)


def _empty_tables() -> Connection:
    engine = create_engine(
        "sqlite://",
        creator=lambda: sqlite3.connect("", check_same_thread=False),
        poolclass=NullPool,
        hide_parameters=True,
    )
    audit = engine.connect()
    audit.exec_driver_sql("PRAGMA cache_size=-32768")
    ours = [table for name, table in metadata.tables.items() if name.startswith("audit_")]
    metadata.create_all(audit, ours)
    return audit


def _dated_within(extent: Extent) -> AnySelect:
    dated = func.coalesce(results.c.collected_at, results.c.reported_at)
    query = _received(extent).where(dated.between(*instants(extent.first_day, extent.last_day)))
    return query.where(results.c.patient_id == extent.patient_id) if extent.patient_id else query


def _biopsies_of(connection: Connection, extent: Extent, patients: set[str]) -> Iterator[str]:
    """Those that name one of the women, or name nobody and share the id of one of their screens."""
    histology, patient_id = _received(extent).where(IS_HISTOLOGY), results.c.patient_id
    unnamed = histology.add_columns(predictions.c.patient_id).where(
        patient_id.is_(None), predictions.c.specimen_id == results.c.specimen_id
    )
    yield from (key for key, patient in connection.execute(unnamed) if patient in patients)
    theirs = histology.where(among(dialect_of(connection), patient_id))
    for some in in_parts(patients, _AT_ONCE):
        yield from connection.scalars(theirs, packed(some))


def _received(extent: Extent) -> AnySelect:
    query = select(results.c.specimen_id).distinct()
    return query.where(results.c.received_at <= extent.as_of) if extent.as_of else query
