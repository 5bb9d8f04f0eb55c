"""Input that could not be used. It stays, whole, after it has been replayed or dismissed."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from functools import cache
from hashlib import blake2b
from typing import Literal

from sqlalchemy import Connection, Executable, RowMapping, func, select, update

from colpo.domain.alerts import Alert, AlertKind
from colpo.domain.errors import ColpoError
from colpo.domain.events import Held
from colpo.store import jobs
from colpo.store.alerts import acknowledge_if_open, raise_alerts
from colpo.store.batches import among, dialect_of, insert_into, packed
from colpo.store.tables import held

_OPEN = held.c.state == "held"
_PREVIEW_BYTES = 2000


def hold(connection: Connection, items: Iterable[Held], now: datetime) -> int:
    """Keep the input that is new, raise its alerts, and count it."""
    by_digest = {_digest(item): item for item in items}
    if not by_digest:
        return 0
    rows = [
        item._asdict()
        | {"cause": item.cause.replace("\0", "\\0"), "digest": digest, "held_at": now}
        for digest, item in sorted(by_digest.items())
    ]
    statement = insert_into(dialect_of(connection), held).on_conflict_do_nothing()
    new = connection.execute(statement.returning(held.c.id, held.c.specimen_id, held.c.cause), rows)
    raised = [_alert(*row) for row in new]
    raise_alerts(connection, raised, now)
    jobs.queue(
        connection, jobs.Job.SCORE, {each.specimen_id for each in raised if each.specimen_id}
    )
    return len(raised)


def named_by_held(connection: Connection, specimen_ids: Collection[str]) -> set[str]:
    """Those of the specimens that are named by held input not yet dealt with."""
    return set(connection.scalars(_named(dialect_of(connection)), packed(specimen_ids)))


def list_held(
    connection: Connection,
    *,
    resolved_too: bool = False,
    specimen_id: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[RowMapping]:
    """Oldest first, with each payload's `size` and its beginning as `preview`."""
    query = select(
        *(column for column in held.c if column.key not in ("digest", "payload")),
        func.length(held.c.payload).label("size"),
        func.substr(held.c.payload, 1, _PREVIEW_BYTES, type_=held.c.payload.type).label("preview"),
    )
    if not resolved_too:
        query = query.where(_OPEN)
    if specimen_id is not None:
        query = query.where(held.c.specimen_id == specimen_id)
    page = query.order_by(held.c.id).limit(limit).offset(offset)
    return list(connection.execute(page).mappings())


def count_held(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(_OPEN)).scalar_one()


def load_held(connection: Connection, held_id: int) -> Held:
    columns = [held.c[name] for name in Held._fields]
    row = connection.execute(select(*columns).where(held.c.id == held_id)).first()
    if row is None:
        raise ColpoError(f"no held input has the id {held_id}")
    return Held(*row)


def resolve(
    connection: Connection,
    held_id: int,
    state: Literal["replayed", "dismissed"],
    by: str,
    note: str | None = None,
) -> None:
    """Record that the input is dealt with, close its alert and have its case judged again."""
    now = datetime.now(UTC)
    signed = {"state": state, "resolved_by": by, "resolved_at": now, "note": note}
    statement = update(held).where(held.c.id == held_id, _OPEN).values(signed)
    row = connection.execute(statement.returning(held.c.specimen_id, held.c.cause)).first()
    if row is None:
        raise ColpoError(f"no input with the id {held_id} is still held")
    acknowledge_if_open(connection, _alert(held_id, *row).event_id, by, state)
    jobs.queue(connection, jobs.Job.SCORE, [row.specimen_id] if row.specimen_id else [])


def _digest(item: Held) -> str:
    source = repr((item.format, item.sender, item.specimen_id, item.cause)).encode()
    return blake2b(source + item.payload, digest_size=16).hexdigest()


def _alert(held_id: int, specimen_id: str | None, cause: str) -> Alert:
    return Alert(AlertKind.HELD, str(held_id), f"Input {held_id} is held: {cause}", specimen_id)


@cache
def _named(dialect: str) -> Executable:
    return select(held.c.specimen_id).where(_OPEN, among(dialect, held.c.specimen_id))
