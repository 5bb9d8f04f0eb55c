"""What the streams remember and a restored, or mistaken, database does not."""

from collections.abc import Iterator

from redis import Redis

from colpo.bus.backlog import batches_of, specimens_by_event
from colpo.bus.streams import ALERTS, TRIAGE
from colpo.domain.errors import ColpoError
from colpo.store.backup import has_results, stored_event_ids
from colpo.store.database import Database


def refuse_blank_record(database: Database, redis: Redis) -> None:
    """Carrying on would split the lab's record in two, and triage women without their history."""
    with database.read() as connection:
        if redis.xlen(TRIAGE) and not has_results(connection):
            raise ColpoError(
                "Redis has triage events, but this database is empty: check COLPO_DATABASE_URL or"
                " run `colpo restore`. To start afresh, give Colpo a new data folder and Redis"
            )


def specimens_ahead(database: Database, redis: Redis) -> list[str]:
    """Those with a published event that is not in the record."""
    return sorted({each for stream in (TRIAGE, ALERTS) for each in _ahead(database, redis, stream)})


def _ahead(database: Database, redis: Redis, stream: str) -> Iterator[str]:
    for entries in batches_of(redis, stream):
        published = specimens_by_event(entries)
        with database.read() as connection:
            stored = stored_event_ids(connection, set(published.values()))
        yield from (published[event_id] for event_id in published.keys() - stored)
