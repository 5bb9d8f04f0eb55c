"""The two referral rules that look at a woman's earlier screens."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from colpo.domain.cases import Case, Evidence
from colpo.domain.findings import Finding
from colpo.domain.rules import Reason, has_high_risk_hpv
from colpo.domain.vocabulary import Pap

PERSISTENCE_MONTHS = 11
MOST_SCREENS = 200  # An id with more is a placeholder such as "UNKNOWN", and has no history.


def history_matters(evidence: Evidence) -> bool:
    return evidence.unsatisfactory_pap or has_high_risk_hpv(evidence.results)


def makes_history(finding: Finding) -> bool:
    """Whether the finding can refer her later screens, even while its own case is open."""
    return finding.high_risk or finding.result == Pap.UNSATISFACTORY


def history_reasons(case: Case, others: Iterable[Case]) -> tuple[Reason, ...]:
    """Why her other screens refer this one. Only those collected before it have a say."""
    earlier = [
        other
        for other in others
        if other.patient_id == case.patient_id and other.collected_at < case.collected_at
    ]
    earlier.sort(key=lambda other: (other.collected_at, other.specimen_id), reverse=True)
    reasons = []
    if case.evidence.unsatisfactory_pap and _last_pap_was_unsatisfactory(earlier):
        reasons.append(Reason.SECOND_UNSATISFACTORY_PAP)
    if has_high_risk_hpv(case.evidence.results) and _hpv_has_persisted(earlier, case.collected_at):
        reasons.append(Reason.PERSISTENT_HPV)
    return tuple(reasons)


def _last_pap_was_unsatisfactory(newest_first: Sequence[Case]) -> bool:
    for screen in newest_first:
        if screen.evidence.unsatisfactory_pap or screen.evidence.results.pap:
            return screen.evidence.unsatisfactory_pap
    return False


def _hpv_has_persisted(newest_first: Sequence[Case], until: datetime) -> bool:
    """A test in between that ruled out every high-risk type shows that the infection cleared."""
    for screen in newest_first:
        results = screen.evidence.results
        if has_high_risk_hpv(results):
            if _whole_months(screen.collected_at, until) >= PERSISTENCE_MONTHS:
                return True
        elif results.hpv_dna and results.hpv_dna.rules_out_high_risk:
            return False
    return False


def _whole_months(start: datetime, end: datetime) -> int:
    return (end.year - start.year) * 12 + end.month - start.month - (end.day < start.day)
