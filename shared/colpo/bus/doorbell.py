"""Waking the scoring workers. The work itself is queued in SQL: a missed ring costs a second."""

from redis import Redis

_CHANNEL = "colpo:scoring"


def ring(redis: Redis) -> None:
    redis.publish(_CHANNEL, b"")


class Doorbell:
    def __init__(self, redis: Redis) -> None:
        self._listener = redis.pubsub()

    def wait(self, seconds: float) -> bool:
        """Whether it has rung since the last call, or rings in that time."""
        if not self._listener.subscribed:
            self._listener.subscribe(_CHANNEL)
        rung = self._listener.get_message(timeout=seconds) is not None
        while rung and self._listener.get_message():
            pass
        return rung
