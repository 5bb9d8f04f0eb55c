"""Erasing one patient from the record, in one transaction that also records it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import orjson
from sqlalchemy import Connection, RowMapping, Table, delete, insert, select, update
from sqlalchemy.exc import OperationalError

from colpo.domain.errors import ColpoError, quoted
from colpo.store.accounts import Role
from colpo.store.audit.linking import link_now
from colpo.store.batches import dialect_of
from colpo.store.catalogue import metadata
from colpo.store.database import Database
from colpo.store.erasure_scope import Scope, mention_of
from colpo.store.erasure_tables import erasures
from colpo.store.erasure_traces import FREE_TEXT
from colpo.store.tables import alerts, held, jobs, outbox
from colpo.store.web_tables import accounts

# The audit's tables follow the record by themselves, tallies and all.
_NAMING = [
    table
    for table in metadata.sorted_tables
    if {"patient_id", "specimen_id"} & set(table.c.keys()) and not table.name.startswith("audit_")
]


class Warrant(NamedTuple):
    erased_by: str
    authorised_by: str
    reason: str


def check_warrant(connection: Connection, warrant: Warrant, scope: Scope) -> None:
    active = select(accounts.c.name).where(accounts.c.disabled_at.is_(None))
    if (
        warrant.authorised_by
        not in connection.scalars(active.where(accounts.c.role == Role.QA)).all()
    ):
        raise ColpoError(
            f"only an active qa account can authorise this, and {quoted(warrant.authorised_by)}"
            " is not one: see `colpo user list`"
        )
    mention = mention_of(scope.patient_id, *scope.specimens)
    if not warrant.reason.strip() or mention.search(warrant.reason):
        raise ColpoError("give a reason that does not name her or her specimens: it is kept")


def erase(connection: Connection, scope: Scope, warrant: Warrant) -> int:
    """Return the erasure's number. Call it inside `unguarded`."""
    record = {
        **warrant._asdict(),
        "erased_at": datetime.now(UTC),
        "specimens": len(scope.specimens),
    }
    number: int = connection.execute(insert(erasures).returning(erasures.c.id), record).scalar_one()
    connection.execute(delete(held).where(held.c.id.in_(scope.held_ids)))
    connection.execute(delete(alerts).where(alerts.c.event_id.in_(scope.held_alert_ids)))
    for table in _NAMING:
        _erase_rows(connection, table, scope, stand_in=f"erased-{number}")
    _filter_jobs(connection, scope)
    _filter_outbox(connection, scope)
    link_now(connection, scope.specimens | scope.relabelled)
    return number


@contextmanager
def unguarded(database: Database) -> Iterator[Connection]:
    """A transaction that may change append-only tables. No other ever sees their guards down."""
    with database.write() as connection:
        lower, restore = _guard_statements(connection)
        for statement in lower:
            connection.exec_driver_sql(statement)
        yield connection
        for statement in restore:
            connection.exec_driver_sql(statement)


def compact(database: Database) -> bool:
    """Rewrite SQLite's files without what was deleted. False if room or a reader forbade it."""
    with suppress(OperationalError), database.engine.connect() as connection:
        connection.exec_driver_sql("VACUUM")
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    return False


def list_erasures(connection: Connection) -> list[RowMapping]:
    return list(connection.execute(select(erasures).order_by(erasures.c.id)).mappings())


def _guard_statements(connection: Connection) -> tuple[Sequence[str], Sequence[str]]:
    names = [table.name for table in _NAMING]
    if dialect_of(connection) == "sqlite":
        listed = "SELECT name, sql, tbl_name FROM sqlite_master WHERE type = 'trigger'"
        guards = [row for row in connection.exec_driver_sql(listed) if row.tbl_name in names]
        return [f"DROP TRIGGER {guard.name}" for guard in guards], [guard.sql for guard in guards]
    # This also makes every other writer of these tables wait.
    switches = [
        f"ALTER TABLE {name} {{}} TRIGGER USER" for name in (*names, jobs.name, outbox.name)
    ]
    return [x.format("DISABLE") for x in switches], [x.format("ENABLE") for x in switches]


def _erase_rows(connection: Connection, table: Table, scope: Scope, stand_in: str) -> None:
    if "specimen_id" in table.c:
        connection.execute(delete(table).where(table.c.specimen_id.in_(scope.specimens)))
        _redact_notes(connection, table, scope, stand_in)
    if "patient_id" in table.c:
        # Deleting these would change which results count for the woman whose specimen it is now.
        hers = update(table).where(table.c.patient_id == scope.patient_id)
        connection.execute(hers.values(patient_id=stand_in))


def _redact_notes(connection: Connection, table: Table, scope: Scope, stand_in: str) -> None:
    mention, relabelled = mention_of(scope.patient_id), table.c.specimen_id.in_(scope.relabelled)
    for column in (
        each for each in table.c if each.key in FREE_TEXT and each is not held.c.payload
    ):
        for text in filter(None, connection.scalars(select(column).where(relabelled)).all()):
            redacted = {column: mention.sub(stand_in, text)}
            connection.execute(update(table).where(relabelled, column == text).values(redacted))


def _filter_jobs(connection: Connection, scope: Scope) -> None:
    for job_id, listed in connection.execute(select(*jobs.c["id", "keys"])).all():
        keys = orjson.loads(listed)
        if len(kept := [key for key in keys if key not in scope.specimens]) < len(keys):
            changes = {"keys": orjson.dumps(kept).decode(), "size": len(kept)}
            change = update(jobs).values(changes) if kept else delete(jobs)
            connection.execute(change.where(jobs.c.id == job_id))


def _filter_outbox(connection: Connection, scope: Scope) -> None:
    for parcel_id, events in connection.execute(select(*outbox.c["id", "events"])).all():
        lines = events.split(b"\n")
        if len(kept := [line for line in lines if not scope.covers_event(line)]) < len(lines):
            changes = {"events": b"\n".join(kept), "size": len(kept)}
            change = update(outbox).values(changes) if kept else delete(outbox)
            connection.execute(change.where(outbox.c.id == parcel_id))
