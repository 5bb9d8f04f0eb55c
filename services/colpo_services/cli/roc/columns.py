"""A table's columns as truth, scores and weights. Nothing unknown is taken for negative."""

from collections import Counter
from collections.abc import Sequence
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


class _Words:
    """A column of few distinct values."""

    def __init__(self, table: Table, name: str) -> None:
        self._table, self._name, self._cells = table, name, table.texts(name)
        self._keys = {cell: _key(cell) for cell in dict.fromkeys(self._cells) if cell is not None}
        self.seen = {key: cell for cell, key in self._keys.items()}

    def translate(self, *vocabularies: dict[str, float], advice: str) -> Floats:
        """By the first vocabulary that knows every value."""
        meanings = max(vocabularies, key=lambda each: len(each.keys() & self.seen.keys()))
        if strange := next((cell for cell, key in self._keys.items() if key not in meanings), None):
            line = self._table.lines()[self._cells.index(strange)]
            raise ColpoError(
                f"{self._table.name}: line {line}, {self._name}: {quoted(strange)} is not known;"
                f" correct it, or {advice}"
            )
        values = {cell: meanings[key] for cell, key in self._keys.items()}
        return np.array([values[cell] if cell else _NAN for cell in self._cells], dtype=float)


def read_truth(table: Table, name: str, positive: Sequence[str], negative: Sequence[str]) -> Floats:
    """1 with the disease, 0 without, and NaN where the truth is not known."""
    words, known = _Words(table, name), [_YES_OR_NO, _CIN2_PLUS]
    if positive or negative:
        known = [_named_meanings(name, words.seen, positive, negative)]
    return words.translate(*known, advice="name the classes with --positive and --negative")


def read_score(table: Table, name: str, order: Sequence[str]) -> Floats:
    """Numbers; or words, ranked by `order`, as Pap categories, or as negative and positive."""
    try:
        return np.array(table.numbers(name), dtype=float)
    except ColpoError:
        words = _Words(table, name)
        ranks = {_key(word): float(rank) for rank, word in enumerate(order, 1) if word.strip()}
        numeric = sum(any(map(str.isdigit, key[:2])) for key in words.seen.keys() - ranks.keys())
        if numeric >= len(words.seen) / 2:
            raise
    advice = "rank the column's words with --order LOW,...,HIGH"
    return words.translate(ranks, _YES_OR_NO, _PAP_RANKS, advice=advice)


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


def _key(cell: str) -> str:
    """The same for `1` and `1.0`, or `Yes` and `yes`; but `-1` is not `1`."""
    with suppress(Unusable):
        return f"{read_number(cell, '.') + 0:.15g}"
    return plain(cell)
