"""Moving events from the outbox to their streams."""

from datetime import timedelta

from redis import Redis

from colpo.bus.publishing import publish_once
from colpo.bus.streams import ALERTS, TRIAGE
from colpo.store import outbox
from colpo.store.database import Database

# A parcel published just before a crash is known for a repeat if a worker returns within this.
REMEMBERED = timedelta(days=30)

_STREAMS = {"triage": TRIAGE, "alerts": ALERTS}


def publish_outbox(database: Database, redis: Redis) -> None:
    """Empty the outbox. Any number of processes may: each goes in order, and skips what is sent."""
    while True:
        with database.read() as connection:
            parcels = outbox.oldest_parcels(connection)
        if not parcels:
            return
        for parcel in parcels:
            publish_once(redis, _STREAMS[parcel.topic], parcel.id, parcel.lines, REMEMBERED)
        with database.write() as connection:
            outbox.discard(connection, parcels)
