"""Erasing one patient from the database and the streams."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from typing import Any, NamedTuple

import orjson
from redis import Redis, ResponseError
from sqlalchemy.exc import OperationalError

from colpo.bus.backlog import batches_of, ingest_backlog
from colpo.bus.entries import decode
from colpo.bus.streams import ALERTS, DATA_FIELD, RESULTS, TRIAGE
from colpo.domain.errors import ColpoError
from colpo.domain.events import Held, ResultEvent
from colpo.store.access_log import collect_spooled
from colpo.store.database import Database
from colpo.store.erasure import Warrant, check_warrant, compact, erase, unguarded
from colpo.store.erasure_scope import Scope, find_scope
from colpo.store.erasure_traces import rows_mentioning

_ATTEMPTS = 5
_NO_SNAPSHOTS = {"save": "", "aof-use-rdb-preamble": "no"}  # A snapshot keeps deleted entries.


class Erased(NamedTuple):
    number: int
    entries: int
    remains: list[str]  # Where in the servers something of her may be left.


def plan_erasure(
    database: Database, redis: Redis, patient_id: str, warrant: Warrant, spared: Collection[int]
) -> Scope:
    _wait_for_ingest(redis)
    with database.read() as connection:
        scope = find_scope(connection, patient_id, spared)
        check_warrant(connection, warrant, scope)
    if not (scope.specimens or scope.relabelled or scope.held_ids):
        raise ColpoError("no result names that patient: give the id as `colpo case` shows it")
    return scope


def erase_patient(
    database: Database, redis: Redis, scope: Scope, warrant: Warrant, spared: Collection[int]
) -> Erased:
    collect_spooled(database)
    # Streams first: once the database has forgotten her specimens, a crash could not be made good.
    entries = _erase_entries(redis, scope)
    number = _erase_record(database, scope, warrant, spared)
    entries += _erase_entries(redis, scope)  # What was published meanwhile.
    with database.read() as connection:
        rows = [f"the table {row}" for row in rows_mentioning(connection, scope)]
    remains = [*rows, *_alerts_mentioning(redis, scope), *_compact_servers(database, redis)]
    return Erased(number, entries, remains)


def _alerts_mentioning(redis: Redis, scope: Scope) -> Iterator[str]:
    """Of the events, only an alert can quote what a sender wrote."""
    mention = scope.any_spelling()
    for entry_id, fields in chain.from_iterable(batches_of(redis, ALERTS)):
        with suppress(KeyError, TypeError, orjson.JSONDecodeError):  # Not one of Colpo's.
            if mention.search(orjson.loads(fields[DATA_FIELD])["message"]):
                yield f"the stream {ALERTS}, entry {entry_id.decode()}"


def _compact_servers(database: Database, redis: Redis) -> Iterator[str]:
    """Have each rewrite its files, and say which may still hold the deleted bytes."""
    if not database.is_sqlite:
        yield "PostgreSQL's dead rows and write-ahead log, until it reuses their space"
    elif not compact(database):
        yield "SQLite's file, which could not be rewritten: VACUUM it when there is room and quiet"
    if not _rewrite_files(redis):
        yield "Redis's files, which could not be rewritten or are snapshots"


def _wait_for_ingest(redis: Redis) -> None:
    """Only stored results tell which specimens are hers."""
    began = time.time()
    while (oldest := ingest_backlog(redis).oldest) and oldest.timestamp() < began:
        if time.time() > began + 3:
            raise ColpoError("results are waiting to be ingested, and some may be hers: try later")
        time.sleep(0.1)


def _erase_record(
    database: Database, scope: Scope, warrant: Warrant, spared: Collection[int]
) -> int:
    for _ in range(_ATTEMPTS):
        try:
            with unguarded(database) as connection:
                if find_scope(connection, scope.patient_id, spared) != scope:
                    raise ColpoError("her record has just changed: run this again")
                return erase(connection, scope, warrant)
        except OperationalError as error:
            if "deadlock" not in str(error.orig):
                raise
    raise ColpoError("the services kept the database too busy: run this again")


def _erase_entries(redis: Redis, scope: Scope) -> int:
    def is_her_input(entry: Mapping[bytes, bytes]) -> bool:
        item = decode(entry)
        if isinstance(item, Held):
            return scope.covers_input(item)
        return isinstance(item, ResultEvent) and scope.covers(item.specimen_id, item.patient_id)

    def is_her_event(entry: Mapping[bytes, bytes]) -> bool:
        with suppress(KeyError, AttributeError, orjson.JSONDecodeError):  # Not one of Colpo's.
            return scope.covers_event(entry[DATA_FIELD])
        return False

    # What is not yet ingested came after the erasure began, and is new input like any other.
    ingested_by = ingest_backlog(redis).oldest or datetime.now(UTC)
    return (
        _delete_from(redis, RESULTS, is_her_input, str(int(ingested_by.timestamp() * 1000) - 1))
        + _delete_from(redis, TRIAGE, is_her_event)
        + _delete_from(redis, ALERTS, is_her_event)
    )


def _delete_from(
    redis: Redis, stream: str, is_hers: Callable[[Mapping[bytes, bytes]], bool], end: str = "+"
) -> int:
    deleted = 0
    for entries in batches_of(redis, stream, end):
        if hers := [entry_id for entry_id, fields in entries if is_hers(fields)]:
            deleted += redis.xdel(stream, *hers)
    return deleted


def _rewrite_files(redis: Redis) -> bool:
    """The append-only file holds every entry ever added, until it is rewritten."""
    try:
        _after_rewriting(redis)
        redis.bgrewriteaof()
        is_rewritten = _after_rewriting(redis)["aof_last_bgrewrite_status"] == "ok"
        return is_rewritten and redis.config_get(*_NO_SNAPSHOTS) == _NO_SNAPSHOTS
    except ResponseError:  # A managed server may not allow it.
        return False


def _after_rewriting(redis: Redis) -> Mapping[str, Any]:
    while True:
        state = redis.info("persistence")
        if not (state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"]):
            return state
        time.sleep(0.05)
