"""What a result means, however it was written, and whether two results mean the same."""

from collections.abc import Collection
from typing import NamedTuple

from colpo.domain.genotypes import HIGH_RISK, HIGH_RISK_SOUGHT, HPV_16_18, Group, name_groups
from colpo.domain.vocabulary import Assay, Detection, Histology, Pap

UNINFORMATIVE = frozenset({Detection.INVALID, Pap.UNSATISFACTORY, Histology.INADEQUATE})
_HPV_16_18_45 = HPV_16_18 | {45}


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
        return self.ruled_out == HIGH_RISK_SOUGHT.get(self.assay)

    @property
    def hpv_16_18(self) -> bool:
        return any(group & HPV_16_18 and group <= _HPV_16_18_45 for group in self.groups)

    def __str__(self) -> str:
        """As a case table's cell where one can say it, and otherwise with what is left open."""
        sought = HIGH_RISK_SOUGHT.get(self.assay)
        if sought is None or not self.informative or self.groups == {sought}:
            return str(self.result)
        found = ", ".join(name_groups(self.groups)) or str(self.result)
        if self.ruled_out.union(*self.groups) >= sought:
            return found
        if not self.ruled_out:
            return f"{found} (other types not tested)" if self.groups else "negative for low_risk"
        absent = name_groups([self.ruled_out])[0]
        return f"{found} (not {absent})" if self.groups else f"negative for {absent}"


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
    if not all(groups):
        return None
    narrowest = frozenset(group for group in groups if not any(other < group for other in groups))
    result = Detection.POSITIVE if narrowest else Detection.NEGATIVE
    return Finding(first.assay, result, narrowest, ruled_out)
