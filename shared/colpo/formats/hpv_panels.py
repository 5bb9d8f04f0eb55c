"""Several HPV tests of one specimen as one result, which rules out only what they sought."""

from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from colpo.domain.errors import Unusable
from colpo.domain.findings import Finding, reconcile
from colpo.domain.genotypes import (
    HIGH_RISK_SOUGHT,
    HPV_16_18,
    HPV_16_18_45,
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

_NAMED = {"other_hr": OTHER_HIGH_RISK, "low_risk": LOW_RISK}

Part = tuple[LabTest, Value]


@lru_cache(maxsize=256)
def sought_by(test: LabTest) -> Group:
    everything = HIGH_RISK_SOUGHT[test.assay]
    return frozenset().union(*read_groups(test.tested)) if test.tested else everything


def is_low_risk(test: LabTest) -> bool:
    return test.tested is not None and sought_by(test) <= LOW_RISK


def is_screening(tests: Collection[LabTest]) -> bool:
    """Whether these tests are a whole HPV result, rather than an addition such as a reflex."""
    sought = frozenset().union(*map(sought_by, tests)) - LOW_RISK
    return sought >= HPV_16_18 and not sought <= HPV_16_18_45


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
    try:
        return [_as_value(_completed(merged, frozenset().union(*listed)))]
    except Unusable:
        return sorted((_as_value(each) for each in valid if each.groups or each.ruled_out), key=str)


def _found(test: LabTest, value: Value) -> Finding:
    """An answer that names a type says nothing yet of the others."""
    if not value.genotypes:
        return value.finding
    groups = value.finding.groups
    within = frozenset(group & sought_by(test) for group in groups) if test.tested else groups
    return Finding(test.assay, Detection.POSITIVE, within)


def _completed(finding: Finding, listed: Group) -> Finding:
    """Genotyping that lists what it found rules out the rest of what it sought."""
    absent = (listed & HIGH_RISK_SOUGHT[finding.assay]).difference(*finding.groups)
    return finding._replace(ruled_out=finding.ruled_out | absent)


def _as_value(finding: Finding) -> Value:
    """The value that means exactly this. Raises `Unusable` if there is none."""
    covered = finding.ruled_out.union(*finding.groups)
    tested = None if covered >= HIGH_RISK_SOUGHT[finding.assay] else _name_types(covered)
    named = ", ".join(name_groups(finding.groups)) or None
    is_pooled = finding.groups == {covered} and covered >= NASBA_TYPES
    for genotypes in (None,) if is_pooled else (named, None):
        with suppress(Unusable):
            value = read_value(finding.assay, finding.result, genotypes, tested)
            if value.finding == finding:
                return value
    raise Unusable(f"the HPV result {finding} cannot be put in a result event")


def _name_types(types: Group) -> str:
    whole = {name: group for name, group in _NAMED.items() if group <= types}
    return ", ".join([*map(str, sorted(types.difference(*whole.values()))), *whole])
