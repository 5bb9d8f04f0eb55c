"""Events committed together with the state that they report, until they are published."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from colpo.store.tables import outbox

Topic = Literal["triage", "alerts"]


class Parcel(NamedTuple):
    """One transaction's events for one stream. They are published together, or not at all."""

    id: str
    topic: Topic
    lines: bytes


_INSERT = insert(outbox)
_OLDEST = select(outbox.c.parcel_id, outbox.c.topic, outbox.c.events).order_by(outbox.c.id).limit(8)
# By parcel id, as SQLite gives a deleted row's number to the next one.
_DELETE = delete(outbox).where(outbox.c.parcel_id.in_(bindparam("ids", expanding=True)))


def post(connection: Connection, topic: Topic, events: Sequence[bytes]) -> None:
    if events:
        row = {
            "parcel_id": secrets.token_hex(16),
            "topic": topic,
            "queued_at": datetime.now(UTC),
            "size": len(events),
            "events": b"\n".join(events),
        }
        connection.execute(_INSERT, row)


def oldest_parcels(connection: Connection) -> list[Parcel]:
    return [Parcel(*row) for row in connection.execute(_OLDEST)]


def discard(connection: Connection, parcels: Sequence[Parcel]) -> None:
    connection.execute(_DELETE, {"ids": [parcel.id for parcel in parcels]})
