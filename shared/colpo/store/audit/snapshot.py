"""The audit's tables as they stood at an instant, or would stand under another window.

They are derived afresh from the record, into a private temporary database that SQLite deletes.
"""

import sqlite3
from datetime import date, datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary, finalize

from sqlalchemy import Connection, NullPool, create_engine, func, or_, select

from colpo.store.audit.filters import instants
from colpo.store.audit.record import IS_HISTOLOGY, Record, in_parts
from colpo.store.audit.relinking import relink
from colpo.store.audit.tables import AnySelect
from colpo.store.columns import metadata
from colpo.store.tables import results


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
        record = Record(connection, extent.as_of)
        for keys in in_parts(connection.scalars(_specimens(extent)), 5000):
            relink(record, audit, keys, extent.window_days)
        made[extent] = audit
    return made[extent]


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


def _specimens(extent: Extent) -> AnySelect:
    """Every screen that could lie in the period, and all histology that could follow one."""
    start, end = instants(extent.first_day, extent.last_day)
    dated = func.coalesce(results.c.collected_at, results.c.reported_at)
    query = select(results.c.specimen_id).where(dated >= start, or_(dated <= end, IS_HISTOLOGY))
    if extent.patient_id:
        query = query.where(results.c.patient_id == extent.patient_id)
    if extent.as_of:
        query = query.where(results.c.received_at <= extent.as_of)
    return query.distinct().order_by(results.c.specimen_id)
