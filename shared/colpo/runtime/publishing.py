"""Moving events from the outbox to their streams."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from redis import Redis

from colpo.bus.publishing import publish_once
from colpo.bus.streams import ALERTS, TRIAGE
from colpo.store import outbox
from colpo.store.alerts import alerts_since
from colpo.store.database import Database
from colpo.store.predictions import triage_events_since

# A parcel published just before a crash is known for a repeat if a worker returns within this.
REMEMBERED = timedelta(days=30)

_STREAMS = {"triage": TRIAGE, "alerts": ALERTS}


def publish_outbox(
    database: Database, redis: Redis, oldest: Sequence[outbox.Parcel] | None = None
) -> None:
    """Empty the outbox. Any number of processes may: each goes in order, and skips what is sent.

    A caller that has just committed may have read the `oldest` parcels in its own transaction.
    """
    parcels = _oldest(database) if oldest is None else oldest
    while parcels:
        for parcel in parcels:
            publish_once(redis, _STREAMS[parcel.topic], parcel.id, parcel.lines, REMEMBERED)
        with database.write() as connection:
            outbox.discard(connection, parcels)
            parcels = outbox.oldest_parcels(connection)


def _oldest(database: Database) -> list[outbox.Parcel]:
    with database.read() as connection:
        return outbox.oldest_parcels(connection)


def republish(database: Database, redis: Redis, since: datetime) -> tuple[int, int]:
    """Publish the stored triage events and alerts from then on again, and count each."""
    with database.read() as connection:
        stored = triage_events_since(connection, since)
        triage = _publish_anew(redis, TRIAGE, ([e.to_json() for e in batch] for batch in stored))
        return triage, _publish_anew(redis, ALERTS, alerts_since(connection, since))


def _publish_anew(redis: Redis, stream: str, batches: Iterable[list[bytes]]) -> int:
    published = 0
    for events in batches:
        publish_once(redis, stream, secrets.token_hex(16), b"\n".join(events), timedelta(minutes=1))
        published += len(events)
    return published
