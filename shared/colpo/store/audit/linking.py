"""Working through the queue of specimens whose place in the audit may have changed."""

from collections.abc import Collection
from weakref import WeakSet

from sqlalchemy import Connection, func, select

from colpo.domain.linking import DEFAULT_WINDOW_DAYS
from colpo.store import jobs, tables
from colpo.store.audit.record import Record
from colpo.store.audit.relinking import relink
from colpo.store.audit.settings import AuditSettings, store_window, stored_window
from colpo.store.audit.tables import audit_biopsies
from colpo.store.batches import dialect_of
from colpo.store.database import Database

_adopted: WeakSet[Database] = WeakSet()


def link_queued(database: Database) -> bool:
    """Link one batch, unless another process is at it. True if there was any to link.

    The first call also puts this process's linking window in force.
    """
    if database not in _adopted:
        days = AuditSettings.load().link_window_days
        adopt_window(database, DEFAULT_WINDOW_DAYS if days is None else days)
    with database.read() as connection:
        if not jobs.is_queued(connection, jobs.Job.LINK):
            return False
    with database.write() as connection:
        return _take_turn(connection, wait=False) and _link_batch(connection)


def catch_up(database: Database) -> None:
    """Link all that is queued now. Later arrivals cannot keep this from ending."""
    with database.read() as connection:
        queued = select(func.count()).where(tables.jobs.c.kind == jobs.Job.LINK)
        most_batches = connection.execute(queued).scalar_one()
    for _ in range(most_batches):
        with database.write() as connection:
            _take_turn(connection)
            if not _link_batch(connection):
                return


def link_now(connection: Connection, specimen_ids: Collection[str]) -> None:
    """Relink within the caller's transaction. What has left the record leaves the audit too."""
    _take_turn(connection)
    relink(Record(connection), connection, specimen_ids, stored_window(connection))


def adopt_window(database: Database, days: int) -> None:
    """Put a linking window in force, and queue every link that was made under another."""
    with database.write() as connection:
        _take_turn(connection)
        if stored_window(connection) != days:
            store_window(connection, days)
            biopsies = connection.scalars(select(audit_biopsies.c.specimen_id)).all()
            jobs.queue(connection, jobs.Job.LINK, biopsies)
    _adopted.add(database)


def _link_batch(connection: Connection) -> bool:
    if keys := jobs.take(connection, jobs.Job.LINK):
        link_now(connection, keys)
    return bool(keys)


def _take_turn(connection: Connection, wait: bool = True) -> bool:
    """One linker at a time, as each moves cases between the same tallies."""
    if dialect_of(connection) == "sqlite":
        return True
    # First, as an erasure locks the queue and then relinks: the other order could deadlock.
    connection.exec_driver_sql("LOCK TABLE jobs IN ROW EXCLUSIVE MODE")
    lock = func.pg_advisory_xact_lock if wait else func.pg_try_advisory_xact_lock
    return connection.scalar(select(lock(func.hashtext("colpo link")))) is not False
