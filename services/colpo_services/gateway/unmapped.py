"""Senders that have no mapping. Only the first on each listener keeps its ids as they are."""

import re
from hashlib import sha256

from redis import Redis

from colpo.formats.mapping import SenderMapping

_NAME_LENGTH = 32


def for_unmapped(redis: Redis, listener: str, sender: str, default: SenderMapping) -> SenderMapping:
    """A later sender is read as if it had an empty mapping, so its patient 17 is someone else."""
    key, name = f"colpo:first-sender:{listener}", _namespace(sender)
    if (first := redis.get(key)) is None:
        redis.setnx(key, name)
        first = redis.get(key)
    return default if first == name.encode() else default.but(name=name)


def _namespace(sender: str) -> str:
    """Fit to be a mapping's file name, and different for each sender."""
    sender = "-".join(sender.lower().split())
    name = re.sub(r"[^a-z0-9_-]", "", sender)[:_NAME_LENGTH]
    return name if name and name == sender else f"{name}_{sha256(sender.encode()).hexdigest()[:6]}"
