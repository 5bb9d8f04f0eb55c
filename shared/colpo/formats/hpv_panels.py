"""Several HPV tests of one specimen as one result, which rules out only what they sought."""

from collections.abc import Collection
from functools import lru_cache

from colpo.domain.errors import Unusable
from colpo.domain.findings import Finding, reconcile
from colpo.domain.genotypes import (
    HIGH_RISK_SOUGHT,
    HPV_16_18,
    LOW_RISK,
    NASBA_TYPES,
    OTHER_HIGH_RISK,
    Group,
    name_groups,
    read_groups,
)
from colpo.domain.values import Value, read_value
from colpo.domain.vocabulary import Detection
from colpo.formats.codes import LabTest, Role

# The types that every screening test seeks: results for them all amount to one for high risk.
_SCREENED: Group = frozenset({16, 18, 31, 33, 35, 39, 45, 51, 52, 56, 58, 59, 68})
_NAMED = {"other_hr": OTHER_HIGH_RISK, "low_risk": LOW_RISK}

Part = tuple[LabTest, Value]


@lru_cache(maxsize=256)
def sought_by(test: LabTest) -> Group:
    everything = HIGH_RISK_SOUGHT[test.assay]
    return frozenset().union(*read_groups(test.tested)) if test.tested else everything


def is_screening(tests: Collection[LabTest]) -> bool:
    """Whether these tests are a whole HPV result, rather than an addition such as a reflex."""
    sought = frozenset().union(*map(sought_by, tests)) - LOW_RISK
    return sought >= HPV_16_18 and bool(sought - HPV_16_18 - {45})


@lru_cache(maxsize=4096)
def combine(parts: frozenset[Part]) -> list[Value]:
    """One value; or, where no one value can say all that is known, values that agree."""
    valid = {_found(test, value) for test, value in parts if value.finding.informative}
    merged = reconcile(valid) if valid else None
    if valid and merged is None:
        raise Unusable("the HPV results contradict each other")
    invalid = [value.finding for _, value in parts if not value.finding.informative]
    if merged is None or (invalid and not merged.high_risk):
        return [read_value(invalid[0].assay, Detection.INVALID)]
    listed = [sought_by(t) for t, value in parts if t.role is Role.GENOTYPING and value.genotypes]
    if whole := _as_value(_completed(merged, frozenset().union(*listed))):
        return [whole]
    return sorted(filter(None, map(_as_value, valid)), key=str)


def _found(test: LabTest, value: Value) -> Finding:
    """An answer that names a type says nothing yet of the others."""
    if not value.genotypes:
        return value.finding
    groups = value.finding.groups
    within = frozenset(group & sought_by(test) for group in groups) if test.tested else groups
    return Finding(test.assay, Detection.POSITIVE, within)


def _completed(finding: Finding, listed: Group) -> Finding:
    sought, found = HIGH_RISK_SOUGHT[finding.assay], frozenset().union(*finding.groups)
    covered = finding.ruled_out | (listed & sought) | found
    return finding._replace(ruled_out=(sought if covered >= _SCREENED else covered) - found)


def _as_value(finding: Finding) -> Value | None:
    covered = finding.ruled_out.union(*finding.groups)
    if not covered:
        return None
    tested = None if covered >= HIGH_RISK_SOUGHT[finding.assay] else _name_types(covered)
    is_pooled = finding.groups == {covered} and covered >= NASBA_TYPES
    genotypes = None if is_pooled else ", ".join(name_groups(finding.groups)) or None
    try:
        value = read_value(finding.assay, finding.result, genotypes, tested)
    except Unusable:
        return None
    return value if value.finding == finding else None


def _name_types(types: Group) -> str:
    whole = {name: group for name, group in _NAMED.items() if group <= types}
    return ", ".join([*map(str, sorted(types.difference(*whole.values()))), *whole])
