"""Senders that have no mapping. Only the first on each listener keeps its ids as they are."""

import re
from hashlib import sha256

from colpo.formats.mapping import SenderMapping
from colpo.store.database import Database
from colpo.store.gateway_senders import first_sender

_NAME_LENGTH = 32


class UnmappedSenders:
    def __init__(self, database: Database, listener: str) -> None:
        self._database = database
        self._listener = listener
        self._first: str | None = None

    def mapping_for(self, sender: str, default: SenderMapping) -> SenderMapping:
        """A later sender is read as if with an empty mapping, so its patient 17 is someone else."""
        name = _namespace(sender)
        self._first = self._first or first_sender(self._database, self._listener, name)
        return default if name == self._first else default.but(name=name)


def _namespace(sender: str) -> str:
    """Fit to be a mapping's file name, and different for each sender."""
    sender = "-".join(sender.lower().split())
    name = re.sub(r"[^a-z0-9_-]", "", sender)[:_NAME_LENGTH]
    return name if name and name == sender else f"{name}_{sha256(sender.encode()).hexdigest()[:6]}"
