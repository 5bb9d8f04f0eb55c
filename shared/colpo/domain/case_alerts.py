"""The alerts that a case raises about itself."""

from collections.abc import Collection, Iterator, Sequence

from colpo.domain.alerts import Alert, AlertKind
from colpo.domain.cases import Case
from colpo.domain.events import ResultEvent
from colpo.domain.revisions import Issued, Revision
from colpo.domain.rules import Action, Decision, urgent_reason
from colpo.domain.vocabulary import Assay


def urgent_findings(
    case: Case, events: Sequence[ResultEvent], decision: Decision | None
) -> Iterator[Alert]:
    """Findings that refer a woman, where no `colposcopy` event carries them."""
    referred = decision is not None and decision.action is Action.COLPOSCOPY
    final = case.evidence.findings()
    carried = {finding.assay for finding in final if urgent_reason(finding)} if referred else ()
    # A specimen that passes to another woman is news for her; one that gains its first name is not.
    relabelled = len({event.patient_id for event in events if event.patient_id}) > 1
    for finding in (*final, *case.preliminary):
        if urgent_reason(finding) and finding.assay not in carried:
            stage = "" if finding in final else "preliminary "
            yield _alert(
                AlertKind.URGENT_FINDING,
                case,
                f"{finding.assay} {case.patient_id if relabelled else None}",
                f"Urgent {stage}{finding.assay} result, not yet in a referral: {finding}",
            )


def conflicts(case: Case) -> Iterator[Alert]:
    if case.evidence.two_patients:
        named = ", ".join(sorted(case.patients))
        yield _alert(AlertKind.CONFLICT, case, named, f"More than one patient is named: {named}")
    for assay in sorted({finding.assay for finding in case.evidence.conflicting}):
        sides = f"{assay} {case.evidence.as_text()[assay]}"
        yield _alert(AlertKind.CONFLICT, case, sides, f"{sides}. Record a correction.")


def overdue(case: Case, outstanding: Collection[Assay]) -> Alert:
    message = f"Closed at its deadline without {', '.join(outstanding)}"
    return _alert(AlertKind.OVERDUE, case, "", message)


def withdrawn_referral(
    case: Case, last: Issued, following: Revision, number: int
) -> Iterator[Alert]:
    action = following.verdict.decision.action
    if last.action is Action.COLPOSCOPY and action is not Action.COLPOSCOPY:
        message = f"Revision {number} changes colposcopy to {action}"
        kind = AlertKind.REFERRAL_WITHDRAWN
        yield Alert(kind, str(number), message, case.specimen_id, last.patient_id)


def _alert(kind: AlertKind, case: Case, cause: str, message: str) -> Alert:
    return Alert(kind, cause, message, case.specimen_id, case.patient_id)
