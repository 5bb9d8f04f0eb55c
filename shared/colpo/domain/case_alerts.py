"""The alerts that a case raises about itself."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date

from colpo.domain.alerts import Alert, AlertKind
from colpo.domain.cases import Case
from colpo.domain.events import ResultEvent
from colpo.domain.findings import Finding
from colpo.domain.precedence import AMENDING, counts
from colpo.domain.revisions import Issued, Revision
from colpo.domain.rules import Action, Decision, urgent_reason
from colpo.domain.vocabulary import Assay, Status


def urgent_findings(
    case: Case, events: Sequence[ResultEvent], decision: Decision | None
) -> Iterator[Alert]:
    """Findings that refer a woman, where no `colposcopy` event carries them."""
    referred = decision is not None and decision.action is Action.COLPOSCOPY
    final = case.evidence.findings()
    carried = {finding.assay for finding in final if urgent_reason(finding)} if referred else ()
    # A specimen that passes to another woman is news for her; one that gains its first name is not.
    relabelled = len({event.patient_id for event in filter(counts, events)} - {None}) > 1
    for finding in (*final, *case.preliminary):
        if urgent_reason(finding) and finding.assay not in carried:
            stage = "" if finding in final else "preliminary "
            yield _alert(
                AlertKind.URGENT_FINDING,
                case,
                f"{_episode(finding, events)} {relabelled and case.patient_id}",
                f"Urgent {stage}{finding.assay} result, not yet in a referral: {finding}",
            )


def conflicts(case: Case, events: Sequence[ResultEvent]) -> Iterator[Alert]:
    """The same conflict is a new one if it comes back after an amendment."""
    amended = [event.assay for event in events if event.status in AMENDING]
    if case.evidence.two_patients:
        message = f"More than one patient is named: {', '.join(sorted(case.patients))}"
        yield _alert(AlertKind.CONFLICT, case, f"{message} {len(amended)}", message)
    for assay in sorted({finding.assay for finding in case.evidence.conflicting}):
        message = f"{assay} {case.evidence.as_text()[assay]}. Record a correction."
        yield _alert(AlertKind.CONFLICT, case, f"{message} {amended.count(assay)}", message)


def overdue(case: Case, outstanding: Collection[Assay]) -> Alert:
    message = f"Closed at its deadline without {', '.join(outstanding)}"
    return _alert(AlertKind.OVERDUE, case, "", message)


def unscored(specimen_id: str, fault: str, day: date) -> Alert:
    message = f"Colpo failed to judge this case ({fault}): triage it by hand, and report the fault"
    return Alert(AlertKind.UNSCORED, day.isoformat(), message, specimen_id)


def withdrawn_referral(
    case: Case, last: Issued, following: Revision, number: int
) -> Iterator[Alert]:
    action = following.verdict.decision.action
    if last.action is Action.COLPOSCOPY and action is not Action.COLPOSCOPY:
        message = f"Revision {number} changes colposcopy to {action}"
        kind = AlertKind.REFERRAL_WITHDRAWN
        yield Alert(kind, str(number), message, case.specimen_id, last.patient_id)


def _episode(finding: Finding, events: Sequence[ResultEvent]) -> str:
    """Another Pap category is news, and so is a finding that was taken back and has returned."""
    own = [event for event in events if event.assay is finding.assay]
    last = max(event.reported_at for event in own if _is_urgent(event))
    taken_back = sum(not _is_urgent(event) and event.reported_at < last for event in own)
    return f"{finding.assay} {finding.result} {taken_back}"


def _is_urgent(event: ResultEvent) -> bool:
    value = None if event.status is Status.CANCELLED else event.value
    return bool(value and urgent_reason(value.finding))


def _alert(kind: AlertKind, case: Case, cause: str, message: str) -> Alert:
    return Alert(kind, cause, message, case.specimen_id, case.patient_id)
