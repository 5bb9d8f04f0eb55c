"""What a result means, however it was written, and whether two results mean the same."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from colpo.domain.genotypes import (
    CARCINOGENIC,
    EVERY_TYPE,
    HIGH_RISK,
    HIGH_RISK_SOUGHT,
    HPV_16_18,
    HPV_16_18_45,
    Group,
    name_groups,
)
from colpo.domain.vocabulary import Assay, Detection, Histology, Pap

UNINFORMATIVE = frozenset({Detection.INVALID, Pap.UNSATISFACTORY, Histology.INADEQUATE})


class Finding(NamedTuple):
    """The meaning of a result. A high-risk type neither in a group nor ruled out is unknown."""

    assay: Assay
    result: str
    groups: frozenset[Group] = frozenset()
    ruled_out: Group = frozenset()

    @property
    def informative(self) -> bool:
        return self.result not in UNINFORMATIVE

    @property
    def high_risk(self) -> bool:
        """Whether a high-risk type is, or within its group may be, what was found."""
        return any(group & HIGH_RISK for group in self.groups)

    @property
    def rules_out_high_risk(self) -> bool:
        sought = HIGH_RISK_SOUGHT.get(self.assay)
        return bool(sought and not self.high_risk and self.ruled_out >= sought & CARCINOGENIC)

    @property
    def hpv_16_18(self) -> bool:
        return any(group & HPV_16_18 and group <= HPV_16_18_45 for group in self.groups)

    def __str__(self) -> str:
        return _describe(self)


class Results(NamedTuple):
    """One case's findings, with None for an assay that has none."""

    pap: Finding | None = None
    hpv_dna: Finding | None = None
    nasba: Finding | None = None
    flow: Finding | None = None
    p16: Finding | None = None

    def as_text(self) -> dict[str, str]:
        return {finding.assay.value: str(finding) for finding in self if finding}


def reconcile(findings: Collection[Finding]) -> Finding | None:
    """All that one assay's findings say together, or None if they cannot all be true."""
    first, *others = findings
    if all(other == first for other in others):
        return first
    if first.assay not in HIGH_RISK_SOUGHT or not all(each.informative for each in findings):
        return None
    ruled_out = first.ruled_out.union(*(other.ruled_out for other in others))
    groups = {group - ruled_out for finding in findings for group in finding.groups}
    narrowest = frozenset(group for group in groups if not any(other < group for other in groups))
    if not all(map(_is_possible, narrowest)):
        return None
    result = Detection.POSITIVE if narrowest else Detection.NEGATIVE
    return Finding(first.assay, result, narrowest, ruled_out)


def _is_possible(group: Group) -> bool:
    """A pooled positive is not explained by the rare types that a negative test left out."""
    is_pool = len(group) > len(EVERY_TYPE) // 2
    return bool(group & CARCINOGENIC if is_pool else group)


@lru_cache(maxsize=16_384)
def _describe(finding: Finding) -> str:
    """As a case table's cell where one can say it, and otherwise with what is left open."""
    sought = HIGH_RISK_SOUGHT.get(finding.assay)
    if sought is None or not finding.informative or finding.groups == {sought}:
        return str(finding.result)
    found = ", ".join(name_groups(finding.groups)) or str(finding.result)
    if finding.ruled_out.union(*finding.groups) >= sought:
        return found
    if not finding.ruled_out:
        return f"{found} (other types not tested)" if finding.groups else "negative for low_risk"
    absent = name_groups([finding.ruled_out])[0]
    return f"{found} (not {absent})" if finding.groups else f"negative for {absent}"
