"""Reading a reported value. Whatever is unknown or contradicts itself is refused."""

import re
from functools import lru_cache
from typing import NamedTuple

from colpo.domain.errors import Unusable, quoted
from colpo.domain.findings import Finding
from colpo.domain.genotypes import (
    HIGH_RISK_SOUGHT,
    NASBA_TYPES,
    Group,
    name_groups,
    read_groups,
    split_coinfections,
)
from colpo.domain.vocabulary import RESULTS, Assay, Detection, plain

FLOW_CUTOFF_PERCENT = 1.5

_GLOSSED = re.compile(r"([^()]+)\(([^()]+)\)")  # A term, and its abbreviation in brackets.
_PERCENT = re.compile(r"\s*(\d+(?:[.,]\d+)?|\.\d+)\s*%?\s*", re.ASCII)


class Value(NamedTuple):
    """A value as reported, in standard spelling, with its meaning."""

    finding: Finding
    genotypes: str | None = None
    tested: str | None = None
    percent: float | None = None


@lru_cache(maxsize=16_384)
def read_value(
    assay: Assay,
    result: str | None,
    genotypes: str | None = None,
    tested: str | None = None,
    percent: float | None = None,
) -> Value:
    """Read a value. `result` may also be what a case table's cell holds: `16, 52` or `2.1%`."""
    if percent is not None and assay is not Assay.FLOW:
        raise Unusable(f"{assay} has no percent")
    if assay in HIGH_RISK_SOUGHT:
        return _read_typed(assay, result, genotypes, tested)
    if genotypes or tested:
        raise Unusable(f"{assay} has no genotypes")
    if assay is Assay.FLOW:
        return _read_flow(result, percent)
    return Value(Finding(assay, _read_word(assay, result)))


def _read_word(assay: Assay, result: str | None) -> str:
    if not result:
        raise Unusable(f"{assay} has no result")
    if word := RESULTS[assay].get(plain(result)):
        return word
    if both := _GLOSSED.fullmatch(result):
        term, gloss = (RESULTS[assay].get(plain(part)) for part in both.groups())
        if term and term == gloss:
            return term
    known = ", ".join(dict.fromkeys(RESULTS[assay].values()))
    raise Unusable(f"{quoted(result)} is not a {assay} result; use one of {known}")


def _read_flow(result: str | None, percent: float | None) -> Value:
    if result and (number := _PERCENT.fullmatch(result)):
        written = float(number[1].replace(",", "."))
        if percent not in (None, written):
            raise Unusable(f"flow result {written:g} contradicts percent {percent:g}")
        result, percent = None, written
    if percent is None:
        return Value(Finding(Assay.FLOW, _read_word(Assay.FLOW, result)))
    if not 0 <= percent <= 100:
        raise Unusable(f"flow percent {percent:g} is not between 0 and 100")
    measured = Detection.POSITIVE if percent > FLOW_CUTOFF_PERCENT else Detection.NEGATIVE
    stated = _read_word(Assay.FLOW, result) if result else measured
    if stated not in (measured, Detection.INVALID):
        raise Unusable(f"flow is {stated}, but {percent:g}% is {measured}")
    return Value(Finding(Assay.FLOW, stated), percent=float(percent))


def _read_typed(
    assay: Assay, result: str | None, genotypes: str | None, tested: str | None
) -> Value:
    groups = read_groups(genotypes) if genotypes else frozenset()
    if result and plain(result) not in RESULTS[assay]:
        named = _read_types_as_result(assay, result)
        if groups and not named <= groups:
            raise Unusable(f"result {quoted(result)} contradicts genotypes {quoted(genotypes)}")
        result, groups = None, groups or named
    word = Detection.POSITIVE if groups and not result else _read_word(assay, result)
    if groups and word != Detection.POSITIVE:
        raise Unusable(f"{assay} is {word}, but lists genotypes")
    groups = split_coinfections(groups)
    scope = read_groups(tested) if tested else frozenset()
    return Value(
        _typed_finding(assay, word, groups, frozenset().union(*scope)),
        genotypes=", ".join(name_groups(groups)) or None,
        tested=", ".join(name_groups(scope)) or None,
    )


def _read_types_as_result(assay: Assay, result: str) -> frozenset[Group]:
    # A bare 1 is far likelier to be someone's code for "positive" than the wart type HPV 1.
    if result.strip() != "1":
        try:
            return read_groups(result)
        except Unusable:
            pass
    raise Unusable(
        f"{quoted(result)} is not a {assay} result; use positive, negative, invalid or genotypes"
    )


def _typed_finding(assay: Assay, word: str, groups: frozenset[Group], tested: Group) -> Finding:
    sought = HIGH_RISK_SOUGHT[assay]
    if assay is Assay.NASBA and not tested.union(*groups) <= NASBA_TYPES:
        raise Unusable("nasba finds only the types 16, 18, 31, 33 and 45")
    if word == Detection.INVALID:
        return Finding(assay, word)
    if word == Detection.POSITIVE and not groups:
        groups = frozenset({(tested & sought) or tested or sought})
    if tested and not all(group & tested for group in groups):
        raise Unusable(f"{assay} lists a genotype that is not among those tested")
    covered = tested & sought if tested else sought
    return Finding(assay, word, groups, covered.difference(*groups))
