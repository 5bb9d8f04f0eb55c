"""A table's columns as truth, scores and weights. Nothing unknown is taken for negative."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from colpo.domain.errors import ColpoError, Unusable, quoted
from colpo.domain.vocabulary import CIN2_PLUS, GRADE_OF, RESULTS, Assay, Detection, Pap, plain
from colpo.formats.cells import read_number
from colpo.formats.tables import Table, listed
from colpo.quality.roc import Floats
from colpo.quality.verification import MOST_UNSEEN

_NAN = float("nan")
_YES_OR_NO = {
    **dict.fromkeys(["1", "true", "yes", "y"], 1.0),
    **dict.fromkeys(["0", "false", "no", "n"], 0.0),
    **{
        word: {Detection.POSITIVE: 1.0, Detection.NEGATIVE: 0.0}.get(Detection(meaning), _NAN)
        for word, meaning in RESULTS[Assay.P16].items()
    },
}
_CIN2_PLUS = {
    word: float(GRADE_OF[meaning] in CIN2_PLUS) if meaning in GRADE_OF else _NAN
    for word, meaning in RESULTS[Assay.HISTOLOGY].items()
}
_PAP_RANKS = {
    word: _NAN if meaning is Pap.UNSATISFACTORY else list(Pap).index(Pap(meaning)) + 1.0
    for word, meaning in RESULTS[Assay.PAP].items()
}


def read_truth(table: Table, name: str, positive: Sequence[str], negative: Sequence[str]) -> Floats:
    """1 with the disease, 0 without, and NaN where the truth is not known."""
    cells = table.texts(name)
    seen = {_key(cell): cell for cell in dict.fromkeys(cells) if cell is not None}
    if positive or negative:
        meanings = _named_meanings(name, seen, positive, negative)
    elif (known := _vocabulary(seen, _YES_OR_NO, _CIN2_PLUS)) is not None:
        meanings = known
    else:
        raise ColpoError(
            f"{name} holds {listed(list(seen.values()))}:"
            " say which mean disease with --positive, and which do not with --negative"
        )
    return _translated(cells, lambda cell: meanings[_key(cell)])


def read_score(table: Table, name: str, order: Sequence[str]) -> Floats:
    """Numbers; or words, ranked by `order`, as Pap categories, or as negative and positive."""
    try:
        return np.array(table.numbers(name), dtype=float)
    except ColpoError:
        cells = table.texts(name)
        seen = {_key(cell): cell for cell in dict.fromkeys(cells) if cell is not None}
        ranks = {_key(word): float(rank) for rank, word in enumerate(order, 1)}
        if (meanings := _vocabulary(seen, ranks, _YES_OR_NO, _PAP_RANKS)) is not None:
            return _translated(cells, lambda cell: meanings[_key(cell)])
        if any(map(_is_number, seen.values())):
            raise
    raise ColpoError(
        f"{name} holds words: {listed(list(seen.values()))}; rank them all with --order LOW,HIGH"
    )


def read_amounts(table: Table, name: str, needed: Floats, whole: bool = False) -> Floats:
    """Counts or weights. Only a row that is not needed may lack one."""
    amounts = np.array(table.numbers(name), dtype=float)
    amounts[np.isnan(amounts) & np.isnan(needed)] = 0
    wrong = np.isnan(amounts) | (amounts < 0) | (amounts > 1e15) | (whole & (amounts % 1 > 0))
    if wrong.any():
        kind = "a whole number" if whole else "a number"
        line = table.lines()[int(wrong.argmax())]
        raise ColpoError(f"{table.name}: line {line}, {name}: needs {kind} from 0 to 1e15")
    return amounts


def stratum_weights(table: Table, names: Sequence[str], truth: Floats, counts: Floats) -> Floats:
    """Each row's stratum's cases over its verified ones."""
    columns = ([cell and _key(cell) for cell in table.texts(name)] for name in names)
    strata = list(zip(*columns, strict=True))
    cases: Counter[object] = Counter()
    verified: Counter[object] = Counter()
    for stratum, known, count in zip(strata, ~np.isnan(truth), map(int, counts), strict=True):
        cases[stratum] += count
        verified[stratum] += count if known else 0
    unseen = sum(size for stratum, size in cases.items() if not verified[stratum])
    if unseen and unseen >= MOST_UNSEEN * cases.total():
        raise ColpoError(
            f"not estimable: {unseen / cases.total():.0%} of the cases are in strata"
            " with nobody verified"
        )
    return np.array([cases[each] / verified[each] if verified[each] else 0 for each in strata])


def _named_meanings(
    name: str, seen: dict[str, str], positive: Sequence[str], negative: Sequence[str]
) -> dict[str, float]:
    """One unnamed value is the other class, if only one class is named. More would be a guess."""
    for value in (*positive, *negative):
        if _key(value) not in seen:
            raise ColpoError(f"{name} has no {quoted(value)}; it holds {listed([*seen.values()])}")
    if set(map(_key, positive)) & set(map(_key, negative)):
        raise ColpoError("a value cannot be both --positive and --negative")
    meanings = {_key(value): 1.0 for value in positive} | {_key(value): 0.0 for value in negative}
    rest = [key for key in seen if key not in meanings]
    if positive and negative:
        return meanings | dict.fromkeys(rest, _NAN)
    if len(rest) > 1:
        raise ColpoError(
            f"{name} also holds {listed([seen[key] for key in rest])}: give both --positive"
            " and --negative, and rows with any other value are left out"
        )
    return meanings | dict.fromkeys(rest, 0.0 if positive else 1.0)


def _vocabulary(seen: dict[str, str], *known: dict[str, float]) -> dict[str, float] | None:
    return next((meanings for meanings in known if seen.keys() <= meanings.keys()), None)


def _translated(cells: Sequence[str | None], meaning: Callable[[str], float]) -> Floats:
    values = {cell: _NAN if cell is None else meaning(cell) for cell in set(cells)}
    return np.array([values[cell] for cell in cells], dtype=float)


def _key(cell: str) -> str:
    """The same for `1` and `1.0`, or `Yes` and `yes`; but `-1` is not `1`."""
    with suppress(Unusable):
        return f"{read_number(cell, '.') + 0:.15g}"
    return plain(cell)


def _is_number(cell: str) -> bool:
    return any(character.isdigit() for character in cell[:2])
