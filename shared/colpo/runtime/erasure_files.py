"""Files that mention a patient. They may hold others' results, so an erasure only names them."""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from re import Pattern

from colpo.domain.errors import ColpoError
from colpo.formats.workbooks import is_workbook, read_sheets
from colpo.store.erasure_scope import searchable

_CHUNK_BYTES = 1 << 20
_OVERLAP_BYTES = 4096  # More than any id takes, in any encoding.
_SQLITE = b"SQLite format 3\0"


def files_mentioning(
    mention: Pattern[str], folders: Iterable[Path], but: Collection[Path]
) -> list[str]:
    skipped, unlisted = {path.resolve() for path in but}, list[OSError]()
    files = set[Path]()
    for top in folders:
        for folder, inner, names in os.walk(top.resolve(), onerror=unlisted.append):
            inner[:] = [name for name in inner if Path(folder, name) not in skipped]
            files.update(Path(folder, name) for name in names)
    found = (_finding(file, mention) for file in sorted(files - skipped) if file.is_file())
    return [*filter(None, found), *(f"{error.filename} (cannot be read)" for error in unlisted)]


def _finding(file: Path, mention: Pattern[str]) -> str | None:
    try:
        with file.open("rb") as source:
            if source.read(len(_SQLITE)) == _SQLITE:  # Its values run together, so no word shows.
                return f"{file} (a copy of a database)"
        texts = _rows(file) if is_workbook(file) else _passages(file)
        return str(file) if any(map(mention.search, chain([file.name], texts))) else None
    except (OSError, ColpoError):
        return f"{file} (cannot be read)"


def _rows(workbook: Path) -> Iterator[str]:
    return ("\t".join(cells) for sheet in read_sheets(workbook) for _, cells in sheet.records())


def _passages(file: Path) -> Iterator[str]:
    with file.open("rb") as source:
        for before, chunk in pairwise(chain([b""], iter(partial(source.read, _CHUNK_BYTES), b""))):
            yield searchable(before[-_OVERLAP_BYTES:] + chunk)
