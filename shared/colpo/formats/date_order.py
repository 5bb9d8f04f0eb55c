"""Whether a file's dates put the day or the month first, going by all of them."""

from collections.abc import Iterable

from colpo.domain.errors import Unusable, quoted
from colpo.formats.cells import Converted
from colpo.formats.dates import ORDER_SETTING, YEAR_LAST, order_shown
from colpo.formats.settings import DateOrder


def settle_order(dates: Iterable[tuple[int, str]], stated: DateOrder | None) -> DateOrder | None:
    """The order of these dates, given with their lines. Raises if one could be misread."""
    examples, may_be_swapped = _survey(dates)
    doubtful = examples.pop(None, None)
    shown = " and ".join(examples.values())
    if examples and may_be_swapped:
        raise Unusable(
            f"{shown} stayed text while a spreadsheet converted the other dates, and may have"
            " swapped their days and months; check them, and enter all in the same way"
        )
    if stated in ("dmy", "mdy") and examples and stated not in examples:
        raise Unusable(f"the date order is set to {stated}, which {shown} is not")
    if stated or len(examples) == 1:
        return stated or next(iter(examples))
    if doubtful:
        others = f", and the file has both {shown}" if examples else ""
        raise Unusable(f"{doubtful} may have its day or its month first{others}; {ORDER_SETTING}")
    return None


def _survey(dates: Iterable[tuple[int, str]]) -> tuple[dict[DateOrder | None, str], bool]:
    """The first date in each order or in doubt, and whether date cells could all be backwards."""
    examples: dict[DateOrder | None, str] = {}
    reversible: set[bool] = set()
    for line, text in dates:
        if isinstance(text, Converted):
            if (day := text[8:10]) != text[5:7]:
                reversible.add(day <= "12")
        elif (parts := YEAR_LAST.match(text)) and int(parts[1]) != int(parts[2]):
            order = order_shown(int(parts[1]), int(parts[2]))
            if order not in examples:
                examples[order] = f"{quoted(text)} (line {line})"
    return examples, reversible == {True}
