"""CSV that opens rightly in Excel: UTF-8 with its mark, and text that stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from itertools import chain, islice

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# What Excel would turn into a number, a date, a time, a truth value or an error: 007, 1E5, 3/4,
# 16, 52, MAR1.
_CONVERTIBLE = re.compile(
    r"\s*([\d.,#$€£¥(]|(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d)",
    re.IGNORECASE,
)
_LONGEST_LITERAL = 255  # Of a string in an Excel formula.


def csv_chunks(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[bytes]:
    """A header and the rows, a thousand at a time. Only values of type `str` count as text."""
    yield "\ufeff".encode()
    lines = chain([columns], rows)
    while some := list(islice(lines, 1000)):
        text = io.StringIO()
        csv.writer(text).writerows([map(_cell, row) for row in some])
        yield text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return _as_text(value)
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list | tuple):
        return _as_text("; ".join(map(str, value)))
    return value.isoformat() if isinstance(value, date) else value


def _as_text(text: str) -> str:
    if _FORMULA.match(text):
        return f"'{text}"
    if _CONVERTIBLE.match(text) and len(text) <= _LONGEST_LITERAL and text.isprintable():
        # The one spelling that Excel shows as it is: a formula that is only a string.
        return '="{}"'.format(text.replace('"', '""'))
    return text
