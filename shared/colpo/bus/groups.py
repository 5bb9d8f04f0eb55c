"""A consumer group's upkeep, which FastStream leaves to its user."""

import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any, cast

from redis import Redis, ResponseError

Entry = tuple[bytes, dict[bytes, bytes]]

_LAST_ID = f"{2**63}-0"
# Atomic, as deleting a consumer also forgets whatever is pending for it.
_FORGET_IDLE = """
for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', KEYS[1], ARGV[1])) do
  local name, pending, idle = consumer[2], consumer[4], consumer[6]
  if pending == 0 and idle > tonumber(ARGV[2]) then
    redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], name)
  end
end
"""


class Membership:
    """This process's place in a consumer group."""

    def __init__(self, redis: Redis, stream: str, group: str) -> None:
        self.redis = redis
        self.stream = stream
        self.group = group
        self.consumer = f"{socket.gethostname()}-{os.getpid()}"

    def join(self) -> None:
        """Create the group if it is missing, at the start so that no earlier entry is skipped."""
        try:
            self.redis.xgroup_create(self.stream, self.group, id="0", mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    def probe(self) -> None:
        """Raise whatever a read would, without taking anything."""
        self._read(_LAST_ID, 1)

    def acknowledge(self, entry_ids: Sequence[bytes]) -> None:
        self.redis.xack(self.stream, self.group, *entry_ids)

    def fitting_count(self, most_entries: int, most_bytes: int) -> int:
        """How many entries to read at once, going by the size of those that wait."""
        with self.redis.pipeline(transaction=False) as pipeline:
            pipeline.memory_usage(self.stream)
            pipeline.xlen(self.stream)
            size, length = pipeline.execute()
        count = most_entries
        # By halves, so that the answer seldom changes.
        while count > 1 and (size or 0) * min(count, length) > most_bytes * length:
            count //= 2
        return count

    def own_pending(self, count: int) -> list[Entry]:
        return self._read("0", count)

    def abandoned(self, idle_seconds: float, count: int) -> Iterator[list[Entry]]:
        """Take over, a batch at a time, what any consumer has left unacknowledged for that long."""
        idle, cursor = int(idle_seconds * 1000), b"0"
        while cursor != b"0-0":
            reply = self.redis.xautoclaim(
                self.stream, self.group, self.consumer, idle, cursor, count
            )
            cursor, entries = reply[:2]
            if entries:
                yield entries

    def forget_departed(self, idle_seconds: float = 3600) -> None:
        self.redis.eval(_FORGET_IDLE, 1, self.stream, self.group, int(idle_seconds * 1000))

    def _read(self, after: str, count: int) -> list[Entry]:
        reply = self.redis.xreadgroup(self.group, self.consumer, {self.stream: after}, count)
        return [entry for _, entries in cast(list[Any], reply) for entry in entries]


def is_lost_group(error: BaseException) -> bool:
    lost = ("NOGROUP", "no such key", "UNBLOCKED")
    return isinstance(error, ResponseError) and any(word in str(error) for word in lost)
