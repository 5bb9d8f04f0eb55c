"""The streams' names, and connecting to the server that holds them."""

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from colpo.domain.errors import ColpoError

RESULTS = "colpo:results"
TRIAGE = "colpo:triage"
ALERTS = "colpo:alerts"
INGEST_GROUP = "colpo-ingest"
DATA_FIELD = b"__data__"

TIMEOUT_SECONDS = 10


def connect(url: str) -> Redis:
    """A client that reports a failure at once: whether to try again is for its caller."""
    try:
        return Redis.from_url(
            url,
            protocol=2,
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS / 2,
            retry=Retry(NoBackoff(), 1),  # Once, for a pooled connection that has gone stale.
        )
    except ValueError:
        raise ColpoError(
            "COLPO_REDIS_URL must be redis://..., rediss://... or unix://..."
        ) from None
