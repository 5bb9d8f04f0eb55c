"""Reports that someone is reading. She signs what she read, whatever arrives meanwhile."""

import secrets
from typing import Generic, TypeVar

_T = TypeVar("_T")
_KEPT = 100


class Drafts(Generic[_T]):
    """The latest ones, in this process's memory."""

    def __init__(self) -> None:
        self._by_key: dict[str, _T] = {}

    def keep(self, draft: _T) -> str:
        for old in list(self._by_key)[: -_KEPT + 1]:
            self._by_key.pop(old, None)
        key = secrets.token_urlsafe(16)
        self._by_key[key] = draft
        return key

    def take(self, key: str) -> _T | None:
        return self._by_key.pop(key, None)
