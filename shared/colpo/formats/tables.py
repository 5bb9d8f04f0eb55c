"""Any table, as people save it: CSV, TSV or a workbook, with its header wherever it is."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from colpo.domain.errors import ColpoError, Unusable, quoted
from colpo.domain.vocabulary import RESULTS, plain
from colpo.formats import delimited
from colpo.formats.cells import decimal_mark, is_missing, read_number
from colpo.formats.settings import FileSettings
from colpo.formats.text import file_encoding, rereadable
from colpo.formats.workbooks import Records, Sheet, is_workbook, read_sheets

HEADER_WITHIN_LINES = 100

_TOTALS = frozenset({"total", "totals", "grand total", "sum", "total:", "```"})
_REMARK = re.compile(r"# |(end of|exported|generated|printed|page \d|source:|notes?:)", re.I)


class Row(NamedTuple):
    line: int
    # At least one for each column; more only where there is a fault.
    cells: list[str]
    fault: str | None = None


class _Header(NamedTuple):
    recognised: int
    filled: int
    line: int
    cells: list[str]


@dataclass
class Table:
    name: str
    columns: list[str]
    records: Callable[[], Records]
    shows_percent: bool = True
    unread_sheets: list[str] = field(default_factory=list)
    _lines: list[int] = field(default_factory=list, init=False)
    _loaded: dict[int, list[str]] = field(default_factory=dict, init=False)

    def rows(self) -> Iterator[Row]:
        """The data: not empty rows, totals, remarks or the header over again."""
        columns, width = self.columns, len(self.columns)
        names = {name.casefold() for name in columns if name[:1].isalpha()}
        with about_file(self.name):
            widest = self._widest_row()
            for line, cells in self.records():
                if not any(cells) or _is_remark(cells):
                    continue
                may_be_header = cells[0].casefold() in names or cells[-1].casefold() in names
                if (may_be_header or cells == columns) and self._is_header(line, cells):
                    continue
                if len(cells) == width:
                    yield Row(line, cells)
                else:
                    fault = _misfit(cells, width, widest)
                    padded = cells + [""] * (width - len(cells))
                    yield Row(line, padded if fault else padded[:width], fault)

    def index(self, name: str) -> int:
        """Where the column is, however its name is spelled."""
        exact = [i for i, each in enumerate(self.columns) if each == name]
        alike = [i for i, each in enumerate(self.columns) if column_key(each) == column_key(name)]
        if len(found := exact or alike) != 1:
            raise ColpoError(
                f"{self.name} has {len(found) or 'no'} columns named {quoted(name)};"
                f" its columns are {listed(self.columns)}"
            )
        return found[0]

    def load(self, names: Collection[str]) -> None:
        """Read these columns in one pass, for `texts` and `numbers` to answer from memory."""
        columns: dict[int, list[str]] = {self.index(name): [] for name in names}
        self._lines = []
        for line, cells, fault in self.rows():
            if fault:
                raise ColpoError(f"{self.name}: line {line}: {fault}")
            self._lines.append(line)
            for position, column in columns.items():
                column.append(cells[position])
        self._loaded |= columns

    def lines(self) -> list[int]:
        if not self._loaded:
            self.load([])
        return self._lines

    def texts(self, name: str) -> list[str | None]:
        return [None if is_missing(cell) else cell for cell in self._column(name)]

    def numbers(self, name: str) -> list[float | None]:
        column = self._column(name)
        mark = FileSettings.load().decimal_mark or decimal_mark(column)
        numbers: list[float | None] = []
        for line, cell in zip(self._lines, column, strict=True):
            try:
                numbers.append(None if is_missing(cell) else read_number(cell, mark))
            except Unusable as error:
                raise ColpoError(f"{self.name}: line {line}, {name}: {error}") from None
        return numbers

    def _column(self, name: str) -> list[str]:
        if self.index(name) not in self._loaded:
            self.load([name])
        return self._loaded[self.index(name)]

    def _is_header(self, line: int, cells: list[str]) -> bool:
        """Raises at the header of another table, whose rows would be read under the wrong names."""
        keys, own = ([column_key(cell) for cell in row] for row in (cells, self.columns))
        if any(key != other for key, other in zip_longest(keys, own, fillvalue="")):
            if len(set(keys) & set(own) - {""}) >= 2:
                raise Unusable(f"line {line} begins a table with other columns; save it on its own")
            return False
        return True

    def _widest_row(self) -> int:
        """One more than the header if every row ends in a separator, as some programs write."""
        top = [cells for _, cells in islice(self.records(), HEADER_WITHIN_LINES) if any(cells)]
        width = len(self.columns)
        return width + (len(top) > 1 and all(cells[width:] == [""] for cells in top))


def open_table(
    path: Path, names: Collection[str], *, sheet: str | None = None, encoding: str | None = None
) -> Table:
    """The table in the file. Its header is the row near the top that has the most of `names`."""
    keys = {column_key(name) for name in names}
    with about_file(str(path)):
        source = rereadable(path)
        if is_workbook(source):
            sheet = sheet or FileSettings.load().sheet
            return _in_workbook(str(path), read_sheets(source), keys, sheet)
        return _in_text(str(path), source, keys, encoding or file_encoding(source))


def column_key(name: str) -> str:
    """A column's name without case, spacing or signs: `Flow (%)` is `flow`."""
    return re.sub(r"[\W_]+", "", name.casefold())


def listed(names: Sequence[str]) -> str:
    return ", ".join(quoted(name) for name in names[:20] if name) + ", ..." * (len(names) > 20)


@contextmanager
def about_file(name: str) -> Iterator[None]:
    """Put the file's name before the cause why it is refused."""
    try:
        yield
    except Unusable as error:
        raise ColpoError(f"{name}: {error}") from None


def _in_text(name: str, path: Path, keys: set[str], encoding: str) -> Table:
    headers = {
        each: _header(delimited.first_records(path, encoding, each, HEADER_WITHIN_LINES), keys)
        for each in delimited.SEPARATORS
    }
    separator = max(headers, key=lambda each: headers[each][:2])
    header = headers[separator]
    if not header.filled:
        raise Unusable("the file is empty")
    records = partial(delimited.records_after, path, encoding, separator, header.line)
    return Table(name, header.cells, records)


def _in_workbook(name: str, sheets: list[Sheet], keys: set[str], chosen: str | None) -> Table:
    headers = {sheet: _header(sheet.records(), keys) for sheet in sheets}
    filled = [sheet for sheet in sheets if headers[sheet].filled]
    if not filled:
        raise Unusable("the workbook is empty")
    if chosen:
        candidates = [sheet for sheet in filled if sheet.name.casefold() == chosen.casefold()]
    else:
        enough = min(2, max(header.recognised for header in headers.values()))
        matching = [sheet for sheet in filled if headers[sheet].recognised >= enough]
        candidates = [sheet for sheet in matching if not sheet.hidden] or matching
    if len(candidates) != 1:
        raise Unusable(
            f"choose among the sheets {listed([sheet.name for sheet in candidates or filled])}"
            " with --sheet or COLPO_SHEET (sheet in a mapping)"
        )
    (sheet,) = candidates
    header = headers[sheet]
    others = [each.name for each in filled if each is not sheet]
    records = lambda: islice(sheet.records(), header.line, None)  # noqa: E731
    return Table(name, header.cells, records, sheet.shows_percent, others)


def _header(records: Records, keys: set[str]) -> _Header:
    rows = (
        _Header(
            len(keys & {column_key(cell) for cell in cells}), sum(map(bool, cells)), line, cells
        )
        for line, cells in islice(records, HEADER_WITHIN_LINES)
    )
    return max(rows, key=lambda row: row[:2], default=_Header(0, 0, 0, []))


def _is_remark(cells: list[str]) -> bool:
    first = cells[0]
    if first.lower() in _TOTALS:  # Sum is a surname too, and a total has no result in words.
        return not any(plain(cell) in words for cell in cells[1:] for words in RESULTS.values())
    return not any(cells[1:]) and _REMARK.match(first) is not None


def _misfit(cells: list[str], width: int, widest: int) -> str | None:
    if len(cells) > widest or any(cells[width:]):
        return f"{len(cells)} cells under {width} columns; put a cell such as 16, 52 in quotes"
    if any(cells[0].count(separator) > width // 2 for separator in delimited.SEPARATORS):
        return "the row has another separator than the header"
    return None
