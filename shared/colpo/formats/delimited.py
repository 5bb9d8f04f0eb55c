"""Text whose cells are parted by a separator."""

import csv
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from colpo.domain.errors import Unusable
from colpo.formats.text import open_lines
from colpo.formats.workbooks import Records

SEPARATORS = ",;\t|"


def first_records(path: Path, encoding: str, separator: str, count: int) -> Records:
    """A lenient look at the top of the file, to learn whether this is its separator."""
    with open_lines(path, encoding) as lines:
        try:
            yield from _records(islice(lines, count), separator, 0, strict=False)
        except Unusable:
            return


def records_after(path: Path, encoding: str, separator: str, line: int) -> Records:
    with open_lines(path, encoding) as lines:
        # Strict, or one stray quote would swallow the rows after it.
        yield from _records(islice(lines, line, None), separator, line, strict=True)


def _records(lines: Iterable[str], separator: str, skipped: int, *, strict: bool) -> Records:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skipped
    try:
        for cells in reader:
            line = skipped + reader.line_num
            yield line, list(map(str.strip, cells))
    except csv.Error as error:
        raise Unusable(f"line {line + 1}: a quote is unclosed or misplaced ({error})") from None
