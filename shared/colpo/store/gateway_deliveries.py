"""Deliveries as people see them: what waits and why, and giving one up."""

from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, RowMapping, func, select, update

from colpo.domain.errors import ColpoError
from colpo.store.gateway_tables import deliveries

WAITING = deliveries.c.due_at.is_not(None)


class Backlog(NamedTuple):
    destination: str
    waiting: int
    refused: int  # Those of the waiting events that the receiver has turned down.
    oldest: datetime


def backlog(connection: Connection) -> list[Backlog]:
    """One entry for each destination that has yet to acknowledge anything."""
    refused = func.count().filter(deliveries.c.refusals > 0)
    query = (
        select(deliveries.c.destination, func.count(), refused, func.min(deliveries.c.queued_at))
        .where(WAITING)
        .group_by(deliveries.c.destination)
        .order_by(deliveries.c.destination)
    )
    return [Backlog(*row) for row in connection.execute(query)]


def list_deliveries(
    connection: Connection, specimen_id: str | None = None, limit: int | None = None
) -> list[RowMapping]:
    """Oldest first: all of one specimen's deliveries, or every one that waits."""
    # Ordered by id alone, SQLite would read every finished delivery too.
    oldest_first = deliveries.c["queued_at", "id"]
    query = select(deliveries).where(_chosen(specimen_id)).order_by(*oldest_first).limit(limit)
    return list(connection.execute(query).mappings())


def count_deliveries(connection: Connection, specimen_id: str | None = None) -> int:
    return connection.execute(select(func.count()).where(_chosen(specimen_id))).scalar_one()


def dismiss(connection: Connection, delivery_id: int, by: str, note: str) -> None:
    """Stop trying, on someone's word, so that the specimen's later events can go."""
    signed = {"due_at": None, "finished_at": datetime.now(UTC), "dismissed_by": by, "note": note}
    statement = update(deliveries).where(deliveries.c.id == delivery_id, WAITING).values(signed)
    if not connection.execute(statement).rowcount:
        raise ColpoError(f"no delivery with the id {delivery_id} is waiting")


def _chosen(specimen_id: str | None) -> ColumnElement[bool]:
    return WAITING if specimen_id is None else deliveries.c.specimen_id == specimen_id
