"""Closing the cases that have waited too long."""

from datetime import UTC, datetime, timedelta

from redis import Redis

from colpo.bus.doorbell import ring
from colpo.settings import Settings
from colpo.store.cases import mark_overdue, past_deadline
from colpo.store.database import Database


def close_overdue(database: Database, redis: Redis, settings: Settings) -> None:
    """Hand them to the scoring worker, which raises `overdue` and triages them as they are."""
    opened_before = datetime.now(UTC) - timedelta(days=settings.deadline_days)
    while True:
        with database.read() as connection:
            late = past_deadline(connection, opened_before)
        if not late:
            return
        with database.write() as connection:
            mark_overdue(connection, late)
        ring(redis)
