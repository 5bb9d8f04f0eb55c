"""What waits on the streams, and whether the server would keep it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, cast

import orjson
from redis import Redis, ResponseError

from colpo.bus.groups import Entry
from colpo.bus.streams import DATA_FIELD, INGEST_GROUP, RESULTS, TRIAGE

_SAMPLE = 200
_BATCH_SIZE = 2000


class GroupBacklog(NamedTuple):
    group: str
    waiting: int  # Not yet read, or read and not yet acknowledged.
    oldest: datetime | None


def group_backlogs(redis: Redis, stream: str) -> list[GroupBacklog]:
    groups = cast(list[dict[str, Any]], redis.xinfo_groups(stream) if redis.exists(stream) else [])
    return [_backlog(redis, stream, group) for group in groups]


def ingest_backlog(redis: Redis) -> GroupBacklog:
    for backlog in group_backlogs(redis, RESULTS):
        if backlog.group == INGEST_GROUP:
            return backlog
    first = cast(list[Entry], redis.xrange(RESULTS, count=1))
    return GroupBacklog(INGEST_GROUP, redis.xlen(RESULTS), _added(first[0][0]) if first else None)


def lately_triaged(redis: Redis, within: timedelta) -> set[str]:
    """The specimens of the newest triage events."""
    since = int((redis.time()[0] - within.total_seconds()) * 1000)
    newest = cast(list[Entry], redis.xrevrange(TRIAGE, min=since, count=_SAMPLE))
    return set(specimens_by_event(newest).values())


def specimens_by_event(entries: Iterable[Entry]) -> dict[str, str]:
    specimen_ids = {}
    for _, fields in entries:
        with suppress(KeyError, TypeError, orjson.JSONDecodeError):  # Anyone can add an entry.
            event = orjson.loads(fields[DATA_FIELD])
            specimen_ids[str(event["event_id"])] = str(event["specimen_id"])
    return specimen_ids


def batches_of(redis: Redis, stream: str, end: str = "+") -> Iterator[list[Entry]]:
    start = b"-"
    while entries := cast(list[Entry], redis.xrange(stream, start, end, count=_BATCH_SIZE)):
        yield entries
        start = b"(" + entries[-1][0]


def unsafe_settings(redis: Redis) -> list[str]:
    """The settings to change so that the server loses nothing that it has acknowledged."""
    safe = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    try:
        found = cast(dict[str, str], redis.config_get(*safe))
    except ResponseError:  # Managed servers keep their configuration to themselves.
        return []
    return [f"{name} {value}" for name, value in safe.items() if found.get(name, value) != value]


def _backlog(redis: Redis, stream: str, group: dict[str, Any]) -> GroupBacklog:
    # After a deletion the server cannot tell the lag; then it is counted, as far as a sample goes.
    lag, after = group["lag"], b"(" + group["last-delivered-id"]
    unread = cast(list[Entry], redis.xrange(stream, after, count=1 if lag else _SAMPLE))
    pending = redis.xpending(stream, group["name"])
    oldest = pending["min"] or (unread[0][0] if unread else None)
    waiting = pending["pending"] + ((lag or len(unread)) if unread else 0)
    name = group["name"].decode(errors="replace")
    return GroupBacklog(name, waiting, _added(oldest) if oldest else None)


def _added(entry_id: bytes) -> datetime:
    """A sender may choose its own ids, which need not be times."""
    now = datetime.now(UTC)
    return datetime.fromtimestamp(min(int(entry_id.split(b"-")[0]) / 1000, now.timestamp()), UTC)
