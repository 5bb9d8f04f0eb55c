"""Keeping the streams short, without ever dropping what a group has yet to acknowledge."""

from datetime import timedelta
from typing import Any

from redis import Redis


def trim(redis: Redis, stream: str, keep: timedelta | None = None) -> None:
    """Drop the entries that every group is done with, but for those younger than `keep`.

    With neither a group nor a time to go by, nothing is dropped.
    """
    if not redis.exists(stream):
        return
    groups = redis.xinfo_groups(stream)
    floors = [_oldest_needed(redis, stream, group) for group in groups]
    if keep is not None:
        floors.append((max(0, int((redis.time()[0] - keep.total_seconds()) * 1000)), 0))
    if floors:
        milliseconds, sequence = min(floors)
        redis.xtrim(stream, minid=f"{milliseconds}-{sequence}", approximate=False)


def _oldest_needed(redis: Redis, stream: str, group: dict[str, Any]) -> tuple[int, int]:
    # Pending entries are looked up last: whatever is delivered meanwhile is newer than both.
    pending = redis.xpending(stream, group["name"])
    milliseconds, sequence = (pending["min"] or group["last-delivered-id"]).split(b"-")
    return int(milliseconds), int(sequence)
