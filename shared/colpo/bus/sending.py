"""Putting input on `colpo:results`."""

from collections.abc import Iterable
from itertools import islice

from redis import Redis

from colpo.bus.entries import encode
from colpo.bus.streams import RESULTS
from colpo.domain.events import Intake

BATCH_SIZE = 1000


def send(redis: Redis, items: Iterable[Intake]) -> int:
    """Publish the items in order, a batch at a time, and count them.

    When this returns the server has them, and with `appendfsync always` so has its disk.
    """
    remaining, sent = iter(items), 0
    while batch := list(islice(remaining, BATCH_SIZE)):
        with redis.pipeline(transaction=True) as pipeline:
            for item in batch:
                pipeline.execute_command(b"XADD", RESULTS, b"*", *encode(item))  # type: ignore[no-untyped-call]
            pipeline.execute()
        sent += len(batch)
    return sent
