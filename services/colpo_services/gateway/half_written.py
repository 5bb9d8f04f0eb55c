"""Telling a finished file from one that is still being written."""

import fcntl
import os
import signal
import stat
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

# A file that may well be unfinished must lie still for this many times as long.
DOUBT_FACTOR = 5

_DRAFT_STARTS = (".", "~")
_DRAFT_ENDS = ("~", ".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".lock")
_CLUTTER = ("thumbs.db", "desktop.ini")
_LAST_BYTES = (b"\n", b"\r", b"\n\0", b"}", b"]", b"\x1c")
_ZIP_END, _ZIP_END_BYTES = b"PK\x05\x06", 22


class Version(NamedTuple):
    """What changes when a file is written to or replaced, but not when it is renamed."""

    modified_ns: int
    size: int
    inode: int
    is_regular: bool

    @classmethod
    def of(cls, path: Path) -> "Version | None":
        try:
            found = path.lstat()
        except FileNotFoundError:
            return None
        return cls(found.st_mtime_ns, found.st_size, found.st_ino, stat.S_ISREG(found.st_mode))


def is_draft(name: str) -> bool:
    name = name.lower()
    return name.startswith(_DRAFT_STARTS) or name.endswith(_DRAFT_ENDS) or name in _CLUTTER


class Stillness:
    """How long files have lain unchanged. It goes by our clock, as a copy may keep an old date."""

    def __init__(self, settle_seconds: float, probe: Path) -> None:
        self._settle_seconds = settle_seconds
        self._probe = probe
        self._seen: dict[Path, tuple[Version, float]] = {}

    def watch(self, paths: Iterable[Path]) -> list[tuple[Path, Version]]:
        """Note the files as they are now, and list them oldest first."""
        now, before, self._seen = time.monotonic(), self._seen, {}
        for path in paths:
            if version := Version.of(path):
                earlier, since = before.get(path, (None, now))
                self._seen[path] = version, since if earlier == version else now
        found = [(path, version) for path, (version, _) in self._seen.items()]
        return sorted(found, key=lambda each: (each[1].modified_ns, each[0]))

    def is_finished(self, path: Path) -> bool:
        version, since = self._seen[path]
        still = (time.monotonic() - since) / self._settle_seconds
        if still < 1 or Version.of(path) != version:
            return False
        if not version.is_regular:
            return True
        # Some network file systems report a writer for every file, so try one that has none.
        has_writer = _has_writer(path) if _has_writer(self._probe) is False else None
        doubts = (has_writer is None) + (not _ends_well(path))
        return not has_writer and still >= DOUBT_FACTOR * doubts


def _has_writer(path: Path) -> bool | None:
    """Linux refuses a read lease on a file that is open for writing. None if it will not say."""
    if sys.platform != "linux":
        return None
    try:
        with path.open("rb", buffering=0) as file:
            # A writer who comes meanwhile has us sent a signal, and the usual one is fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def _ends_well(path: Path) -> bool:
    """Whether it ends as a line, a JSON value or a workbook does."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _ZIP_END_BYTES))
            tail = file.read(_ZIP_END_BYTES)
    except OSError:
        return False
    return tail.endswith(_LAST_BYTES) or tail.startswith(_ZIP_END)
