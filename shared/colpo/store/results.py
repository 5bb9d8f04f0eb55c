"""Result events, histology included: each distinct one is stored once and for good."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from functools import cache
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Executable, Select, select

from colpo.domain.events import ResultEvent, fingerprint
from colpo.domain.values import Value, read_value
from colpo.domain.vocabulary import Assay, Status
from colpo.store.batches import Batch, among, dialect_of, insert_batch, packed
from colpo.store.tables import results

_ASSAYS = {assay.value: assay for assay in Assay}
_STATUSES = {status.value: status for status in Status}


def event_rows(events: Iterable[ResultEvent], now: datetime) -> Batch:
    received_at = now.astimezone(UTC).isoformat()
    # In key order, so that two workers with the same repeats cannot deadlock.
    return packed(sorted([_row(event, received_at) for event in events], key=itemgetter(0, 1)))


def add_events(connection: Connection, rows: Batch) -> int:
    """Store the events that are new, and count them."""
    return connection.execute(_insert(dialect_of(connection)), rows).rowcount


def events_of(
    connection: Connection, specimen_ids: Collection[str], received_by: datetime | None = None
) -> dict[str, list[ResultEvent]]:
    """Every stored event of these specimens, in no particular order."""
    found: dict[str, list[ResultEvent]] = {}
    query = _select(dialect_of(connection))
    if received_by:
        query = query.where(results.c.received_at <= received_by)
    rows = connection.execute(query, packed(specimen_ids)).all()
    for specimen_id, name, result, genotypes, tested, percent, reported_at, status, *rest in rows:
        assay = _ASSAYS[name]
        value = result and read_value(assay, result, genotypes, tested, percent)
        event = ResultEvent(specimen_id, assay, value, reported_at, _STATUSES[status], *rest)
        found.setdefault(specimen_id, []).append(event)
    return found


def _row(event: ResultEvent, received_at: str) -> tuple[object, ...]:
    specimen_id, assay, value, reported_at, *details, undated = event
    spelled = _spelled(value)
    digest = fingerprint(assay, spelled, None if undated else reported_at, details)
    return specimen_id, digest, assay, *spelled, reported_at, *details, received_at


def _spelled(value: Value | None) -> tuple[object, ...]:
    return (value.finding.result, *value[1:]) if value else (None, None, None, None)


@cache
def _insert(dialect: str) -> Executable:
    statement = insert_batch(dialect, results).on_conflict_do_nothing(
        index_elements=list(results.primary_key)
    )
    return statement.execution_options(preserve_rowcount=True)


@cache
def _select(dialect: str) -> Select[*tuple[Any, ...]]:
    reported = [column for column in results.c if column.key not in ("digest", "received_at")]
    return select(*reported).where(among(dialect, results.c.specimen_id))
