"""The work that waits in the database, and how long finished work took."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import Connection, func, select

from colpo.store.batches import among, dialect_of, packed
from colpo.store.jobs import Job
from colpo.store.tables import cases, jobs, outbox, predictions, results

Waiting = tuple[int, datetime | None]  # How many, and since when.


def queued_jobs(connection: Connection, kind: Job) -> Waiting:
    query = select(func.sum(jobs.c.size), func.min(jobs.c.queued_at)).where(jobs.c.kind == kind)
    count, oldest = connection.execute(query).one()
    return count or 0, oldest


def unpublished(connection: Connection) -> Waiting:
    query = select(func.sum(outbox.c.size), func.min(outbox.c.queued_at))
    count, oldest = connection.execute(query).one()
    return count or 0, oldest


def seconds_to_triage(connection: Connection, specimen_ids: Collection[str]) -> list[float]:
    """From storing a case's last result to its first triage event; not for an overdue case."""
    query = (
        select(predictions.c.issued_at, func.max(results.c.received_at))
        .join(cases, cases.c.specimen_id == predictions.c.specimen_id)
        .join(results, results.c.specimen_id == predictions.c.specimen_id)
        .where(among(dialect_of(connection), predictions.c.specimen_id))
        .where(predictions.c.revision == 1, ~cases.c.overdue)
        .where(results.c.received_at <= predictions.c.issued_at)
        .group_by(predictions.c.specimen_id, predictions.c.issued_at)
    )
    rows = connection.execute(query, packed(specimen_ids))
    return [(issued_at - received_at).total_seconds() for issued_at, received_at in rows]
