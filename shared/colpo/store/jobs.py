"""Work that one transaction leaves for a later one. It lives in SQL, so Redis cannot lose it."""

from collections.abc import Collection
from datetime import UTC, datetime
from enum import StrEnum
from functools import cache

import orjson
from sqlalchemy import Connection, Executable, bindparam, delete, func, insert, select

from colpo.store.tables import jobs

MAX_KEYS = 2000


class Job(StrEnum):
    SCORE = "score"  # Specimens whose case may need a triage event or an alert.
    HISTORY = "history"  # Patients whose other cases may be changed by one that was just scored.
    LINK = "link"  # Specimens, screening or histology, whose place in the audit may have changed.


_INSERT = insert(jobs)
_QUEUED = select(jobs.c.kind).where(jobs.c.kind == bindparam("kind")).limit(1)


def queue(connection: Connection, kind: Job, keys: Collection[str]) -> None:
    listed, now = list(keys), datetime.now(UTC)
    parts = [listed[start : start + MAX_KEYS] for start in range(0, len(listed), MAX_KEYS)]
    if rows := [
        {"kind": kind, "queued_at": now, "size": len(part), "keys": orjson.dumps(part).decode()}
        for part in parts
    ]:
        connection.execute(_INSERT, rows)


def take(connection: Connection, kind: Job, most: int = MAX_KEYS) -> list[str]:
    """Remove about `most` of the oldest keys. They return if the transaction does not commit."""
    taken = connection.scalars(_take(), {"wanted": kind, "most": most})
    return sorted({key for keys in taken for key in orjson.loads(keys)})


def is_queued(connection: Connection, kind: Job) -> bool:
    return connection.scalar(_QUEUED, {"kind": kind}) is not None


@cache
def _take() -> Executable:
    oldest = (
        select(jobs.c.id, jobs.c.size)
        .where(jobs.c.kind == bindparam("wanted"))
        .order_by(jobs.c.id)
        .limit(200)
        .with_for_update(skip_locked=True)
        .subquery()
    )
    before = func.sum(oldest.c.size).over(order_by=oldest.c.id) - oldest.c.size
    counted = select(oldest.c.id, before.label("before")).subquery()
    chosen = select(counted.c.id).where(counted.c.before < bindparam("most"))
    return delete(jobs).where(jobs.c.id.in_(chosen)).returning(jobs.c["keys"])
