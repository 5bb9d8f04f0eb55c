"""The assays that a case must have before it is triaged."""

from dataclasses import dataclass

from colpo.domain.cases import Evidence
from colpo.domain.errors import ColpoError, quoted
from colpo.domain.findings import Finding
from colpo.domain.vocabulary import ASSAYS, SCREENING_ASSAYS, Assay, Pap, plain


@dataclass(frozen=True)
class Panel:
    assays: tuple[Assay, ...] = SCREENING_ASSAYS
    reflex: bool = False

    def closed_by(self, finding: Finding | None) -> bool:
        """Whether this one finding is all that the panel asks for."""
        return self.reflex and finding is not None and finding.result == Pap.NILM

    def outstanding(self, evidence: Evidence) -> list[Assay]:
        """What the case waits for. An assay in conflict is in: it needs a person, not a test."""
        if self.closed_by(evidence.results.pap):
            return []
        present = {finding.assay for finding in evidence.findings()}
        return [assay for assay in self.assays if assay not in present]


def read_panel(text: str) -> Panel:
    """`all`, `reflex`, or a list such as `pap,hpv_dna`."""
    if plain(text) in ("", "all", "reflex"):
        return Panel(reflex=plain(text) == "reflex")
    named = {ASSAYS.get(plain(name)) for name in text.split(",")}
    if not named <= set(SCREENING_ASSAYS):
        raise ColpoError(
            f"COLPO_PANEL {quoted(text)} is not all, reflex or a list of assays"
            f" among {', '.join(SCREENING_ASSAYS)}"
        )
    return Panel(tuple(assay for assay in SCREENING_ASSAYS if assay in named))
