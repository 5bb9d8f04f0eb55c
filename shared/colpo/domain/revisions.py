"""When a case gets a new triage event, and who gets it."""

from collections.abc import Mapping
from typing import NamedTuple

from colpo.domain.cases import Evidence
from colpo.domain.findings import Results
from colpo.domain.rules import Action, Decision, Reason
from colpo.domain.triage import Verdict

_NOT_HERS = Decision(Action.WITHDRAWN, (Reason.PATIENT_CHANGED,))


class Issued(NamedTuple):
    """What a case's latest triage event said."""

    patient_id: str | None
    action: Action
    results: Mapping[str, str]


class Revision(NamedTuple):
    patient_id: str | None
    verdict: Verdict


def revise(
    last: Issued | None, patient_id: str | None, verdict: Verdict, circumstances_changed: bool
) -> list[Revision]:
    """The events that are due, in order. A new model or threshold alone never brings one."""
    if last is None:
        return [Revision(patient_id, verdict)]
    action = verdict.decision.action
    if patient_id is None and action is Action.WITHDRAWN:
        patient_id = last.patient_id  # She is the one who has to hear of it.
    revision = Revision(patient_id, verdict)
    if patient_id == last.patient_id:
        changed = verdict.fields["results"] != last.results
        return [revision] if changed or (circumstances_changed and action != last.action) else []
    if last.patient_id is None or last.action is Action.WITHDRAWN:
        return [revision]
    # The results are another woman's, so the former patient's record gets none of them.
    farewell = Verdict(Evidence(Results()), _NOT_HERS, None, verdict.model_id, verdict.validated)
    return [Revision(last.patient_id, farewell), revision]
