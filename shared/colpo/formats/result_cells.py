"""A table's results, read past what spreadsheets and coding habits do to them."""

import re
import unicodedata
from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache

from colpo.domain.errors import Unusable, quoted
from colpo.domain.genotypes import HIGH_RISK_SOUGHT
from colpo.domain.values import FLOW_CUTOFF_PERCENT, Value, read_value
from colpo.domain.vocabulary import RESULTS, Assay, Detection, plain
from colpo.formats.cells import is_blank, is_missing, read_number, visible
from colpo.formats.mapping import SenderMapping

_NOT_DONE = frozenset({"notdone", "nottested", "notperformed", "pending"})
_MERGED_TYPES = re.compile(r"\d+\.\d+|\d{4}-\d\d-\d\d.*|\d{4,}|\d\d?-[A-Za-z]{3}|[A-Za-z]{3}-\d\d")
_WHOLE_NUMBER = re.compile(r"(\d+)\.0")
_BOUND = re.compile(r"(<=?|≤|>=?|≥)\s*(.+)")


class FlowDoubt(StrEnum):
    """Why a column's bare numbers may not be percentages."""

    CODES = "0 and 1 may be codes for negative and positive"
    FRACTIONS = "the workbook may keep 2.1% as 0.021 (one saved as .xlsx shows which)"


class ResultCells:
    def __init__(self, mapping: SenderMapping, flow_doubt: FlowDoubt | None = None) -> None:
        self.mapping = mapping
        self.flow_doubt = flow_doubt
        self.value = lru_cache(maxsize=16_384)(self._value)

    def _value(
        self, assay: Assay, result: str, genotypes: str = "", tested: str | None = None
    ) -> Value | None:
        """None if the test was not done."""
        mapped = self.mapping.answer(assay, result)
        result, genotypes = _said(result) if mapped is None else mapped, _said(genotypes)
        if not (result or genotypes):
            return None
        if assay in HIGH_RISK_SOUGHT:
            if _lists_no_types(genotypes, RESULTS[assay].get(plain(result)), assay):
                genotypes = ""
            return read_value(assay, _as_typed(result), _as_typed(genotypes), tested)
        if assay is Assay.FLOW and not genotypes:
            self._refuse_if_in_doubt(result)
            return read_flow(result)
        return read_value(assay, result, genotypes or None, tested)

    def _refuse_if_in_doubt(self, result: str) -> None:
        number = _bare_number(result)
        if self.flow_doubt and number is not None and FLOW_CUTOFF_PERCENT < number * 100 <= 100:
            raise Unusable(
                f"{quoted(result)} may not be a percentage, as {self.flow_doubt};"
                " write it with % or as a word, or give its meaning in a mapping's [answers.flow]"
            )


def as_fields(value: Value) -> dict[str, object]:
    """The value as a result event's fields."""
    finding, genotypes, tested, percent = value
    return {"result": finding.result, "genotypes": genotypes, "tested": tested, "percent": percent}


def read_flow(text: str) -> Value:
    """A word, a percentage, or a bound such as `<0.5` that lies on one side of the cut-off."""
    try:
        if not (bound := _BOUND.fullmatch(text)):
            return read_value(Assay.FLOW, None, None, None, read_number(text.replace(",", ".")))
        limit = read_number(bound[2].replace(",", "."))
    except Unusable:
        return read_value(Assay.FLOW, text)
    if bound[1][0] in "<≤" and limit <= FLOW_CUTOFF_PERCENT:
        return read_value(Assay.FLOW, Detection.NEGATIVE)
    if bound[1][0] in ">≥" and (limit, bound[1] == ">") > (FLOW_CUTOFF_PERCENT, False):
        return read_value(Assay.FLOW, Detection.POSITIVE)
    raise Unusable(f"flow {quoted(text)} may lie on either side of {FLOW_CUTOFF_PERCENT}%")


def flow_doubt(cells: Iterable[str], *, shows_percent: bool) -> FlowDoubt | None:
    """Look down a flow column until a number shows that they are percentages."""
    if not shows_percent:  # Each cell has its own format, so no other number settles it.
        return FlowDoubt.FRACTIONS
    seen: set[str] = set()
    for cell in cells:
        if cell not in seen and (number := _bare_number(cell)) is not None:
            if number not in (0, 1):
                return None
            seen.add(cell)
    # 1.0 alone is a measurement; beside 0.0 it is a data frame's way of writing a code.
    return FlowDoubt.CODES if seen <= {"0", "1"} or seen == {"0.0", "1.0"} else None


@lru_cache(maxsize=256)
def _bare_number(cell: str) -> float | None:
    try:
        return None if cell.endswith("%") else read_number(cell.replace(",", "."))
    except Unusable:
        return None


def _said(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", visible(cell))
    return "" if is_missing(cell) or plain(cell) in _NOT_DONE else cell


def _lists_no_types(genotypes: str, word: str | None, assay: Assay) -> bool:
    """Beside a result, a genotypes cell may hold a dash or only say the same word again."""
    return word is not None and (
        is_blank(genotypes) or RESULTS[assay].get(plain(genotypes)) == word
    )


def _as_typed(cell: str) -> str | None:
    if whole := _WHOLE_NUMBER.fullmatch(cell):
        return whole[1]
    if _MERGED_TYPES.fullmatch(cell) and not cell.lower().startswith("hpv"):
        raise Unusable(
            f"{quoted(cell)} looks like genotypes that a spreadsheet made a number or a date;"
            " format the column as text and enter them again"
        )
    return cell.strip("[]") or None
