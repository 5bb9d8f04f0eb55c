"""The sheets of an Excel or OpenDocument workbook, as the text that their cells show."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zipfile import ZipFile, is_zipfile

from colpo.domain.errors import Unusable, quoted
from colpo.formats.cells import Converted

MAX_UNPACKED_BYTES = 2**30

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# Percent formats (9 and 10 are Excel's own) and leading zeros show what is not in the number.
_TELLING_FORMAT = re.compile(rb'formatCode="(00+"|[^"]*%)|<cellXfs.*numFmtId="(9|10)"', re.S)
_LITERAL_TEXT = re.compile(r'"[^"]*"|\\.')
_MAX_ROWS = 2**20
_EXACT_DIGITS = 10**15

Records = Iterator[tuple[int, list[str]]]


class Sheet(NamedTuple):
    name: str
    records: Callable[[], Records]
    hidden: bool
    # If not, a cell that shows 2.1% reads as 0.021.
    shows_percent: bool


def is_workbook(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (_ZIP, _OLD_EXCEL)


def read_sheets(path: Path) -> list[Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with _opening(path) as file:
        styles = _styles(path)
        workbook = CalamineWorkbook.from_filelike(file)
        needs_formats = bool(styles and _TELLING_FORMAT.search(styles))
        shows_percent = styles is not None or _is_ods_without_percentages(path)
        return [
            Sheet(
                about.name,
                partial(_formatted, path, about.name)
                if needs_formats
                else partial(
                    _plain, workbook.get_sheet_by_name(about.name, load_merged_cells=False)
                ),
                hidden=about.visible != SheetVisibleEnum.Visible,
                shows_percent=shows_percent,
            )
            for about in workbook.sheets_metadata
            if about.typ == SheetTypeEnum.WorkSheet
        ]


@contextmanager
def _opening(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        try:
            yield file
        except Unusable:
            raise
        except Exception as error:  # The readers raise errors of every kind on a damaged file.
            raise Unusable(f"not a workbook that can be opened: {quoted(str(error))}") from None


def _styles(path: Path) -> bytes | None:
    """The number formats of an .xlsx file. Those of other kinds of workbook cannot be had."""
    with path.open("rb") as file:
        if file.read(4) != _ZIP:
            return None
    with ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Unusable("the workbook unpacks to over the limit of 1 GiB; save it as CSV")
        names = archive.namelist()
        if "xl/workbook.xml" not in names:
            return None
        return archive.read("xl/styles.xml") if "xl/styles.xml" in names else b""


def _is_ods_without_percentages(path: Path) -> bool:
    if not is_zipfile(path):
        return False
    with ZipFile(path) as archive:
        is_ods = "content.xml" in archive.namelist()
        return is_ods and b'value-type="percentage"' not in archive.read("content.xml")


def _plain(sheet: Any) -> Records:
    if sheet.start is not None:
        for line, row in enumerate(sheet.iter_rows(preserve_errors=True), 1):
            yield line, [cell.strip() if type(cell) is str else _text(cell) for cell in row]


def _formatted(path: Path, name: str) -> Records:
    """Several times slower than `_plain`, but it sees the cells' formats."""
    from openpyxl import load_workbook

    warnings.filterwarnings("ignore", module="openpyxl")  # Of features that it would not save.
    with _opening(path) as file, closing(load_workbook(file, True, data_only=True)) as workbook:
        sheet: Any = workbook[name]
        sheet.reset_dimensions()  # Some programs state a size that leaves rows out.
        for line, row in enumerate(sheet.iter_rows(), 1):
            if line > _MAX_ROWS:
                raise Unusable(f"a row is numbered past Excel's limit of {_MAX_ROWS:,}")
            yield line, [_shown(cell) for cell in row]


def _shown(cell: Any) -> str:
    if type(cell.value) not in (int, float):
        return _text(cell.value)
    if "%" in _LITERAL_TEXT.sub("", cell.number_format):
        return Converted(f"{cell.value * 100:.12g}%")
    text = _text(cell.value)
    is_padded = text.isdigit() and not cell.number_format.strip("0")
    return text.zfill(len(cell.number_format)) if is_padded else text


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    if isinstance(value, date):
        return Converted(value.isoformat())
    if type(value) in (int, float):
        is_whole = abs(value) < _EXACT_DIGITS and value == int(value)
        return str(int(value)) if is_whole else Converted(f"{value:.15g}")
    return str(getattr(value, "value", value))  # An error such as #REF!, a boolean or a time.
