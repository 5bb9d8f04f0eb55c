"""Learning from the streams which specimens have something to deliver."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, cast

import orjson
from redis import Redis, ResponseError

from colpo.bus.groups import Entry, Membership, is_lost_group
from colpo.bus.streams import ALERTS, DATA_FIELD, TRIAGE
from colpo.domain.alerts import AlertKind
from colpo.domain.validation import named_specimen
from colpo.store.database import Database
from colpo.store.gateway_queue import enqueue

_BATCH_SIZE = 1000
_ABANDONED_SECONDS = 10  # It can be short, as queueing an event twice does nothing.


def group_of(destination: str) -> str:
    return f"colpo-gateway-{destination}"


class Notices:
    """An entry is acknowledged once its events are queued in the database."""

    def __init__(self, database: Database, redis: Redis, destination: str) -> None:
        self._database = database
        self._redis = redis
        self._destination = destination
        self._members = {
            stream.encode(): Membership(redis, stream, group_of(destination))
            for stream in (ALERTS, TRIAGE)
        }
        self._upkeep_due = 0.0

    def take(self, wait_seconds: float) -> None:
        try:
            if time.monotonic() >= self._upkeep_due:
                self._keep_up()
            for stream, entries in self._read(wait_seconds):
                self._queue(self._members[stream], entries)
        except ResponseError as error:
            if not is_lost_group(error):
                raise
            self._upkeep_due = 0.0

    def _read(self, wait_seconds: float) -> list[tuple[bytes, list[Entry]]]:
        me, *_ = self._members.values()
        unread: dict[Any, Any] = dict.fromkeys(self._members, ">")
        block = int(wait_seconds * 1000) or None
        reply = self._redis.xreadgroup(me.group, me.consumer, unread, _BATCH_SIZE, block)
        return cast(list[tuple[bytes, list[Entry]]], reply)

    def _keep_up(self) -> None:
        for member in self._members.values():
            member.join()
            for entries in member.abandoned(_ABANDONED_SECONDS, _BATCH_SIZE):
                self._queue(member, entries)
            member.forget_departed()
        self._upkeep_due = time.monotonic() + _ABANDONED_SECONDS

    def _queue(self, member: Membership, entries: Sequence[Entry]) -> None:
        if specimen_ids := {named for _, fields in entries if (named := _specimen(fields))}:
            with self._database.write() as connection:
                enqueue(connection, self._destination, specimen_ids, datetime.now(UTC))
        member.acknowledge([entry_id for entry_id, _ in entries])


def _specimen(fields: dict[bytes, bytes]) -> str | None:
    """Of a triage event or an urgent finding."""
    try:
        event = orjson.loads(fields[DATA_FIELD])
    except (KeyError, orjson.JSONDecodeError):
        return None
    named = named_specimen(event)
    return named if named and event.get("kind") in (None, AlertKind.URGENT_FINDING) else None
