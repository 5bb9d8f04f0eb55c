"""Triaging a batch of cases in one transaction: read them together, judge each, write together."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from colpo.domain import case_alerts
from colpo.domain.alerts import Alert, AlertKind
from colpo.domain.cases import Case, assemble
from colpo.domain.events import ResultEvent, fingerprint
from colpo.domain.panels import Panel
from colpo.domain.revisions import Issued, revise
from colpo.domain.rules import URGENT_REASONS, Action, Circumstances, Decision
from colpo.domain.triage import TriageEvent
from colpo.runtime.histories import Histories
from colpo.runtime.serving import Judges
from colpo.store import jobs
from colpo.store.alerts import close_alerts, raise_alerts
from colpo.store.cases import CaseState, lock_cases, save_cases
from colpo.store.held import named_by_held
from colpo.store.predictions import NewPrediction, issue, last_issued
from colpo.store.results import events_of

MOST_FAILURES = 20  # In one batch. Beyond it the fault is not the cases', and the worker must stop.


def triage_cases(
    connection: Connection,
    specimen_ids: Collection[str],
    judges: Judges,
    panel: Panel,
    now: datetime,
) -> None:
    """Issue the triage events and alerts that these cases are due. Doing it again adds nothing."""
    states = lock_cases(connection, specimen_ids)
    events = events_of(connection, specimen_ids)
    cases = {key: case for key, own in events.items() if (case := assemble(own))}
    held = named_by_held(connection, specimen_ids)
    issued = last_issued(connection, [state.specimen_id for state in states if state.revision])
    histories = Histories(connection, cases, states)

    batch = _Batch(judges, panel, now)
    changed: list[CaseState] = []
    for before in states:
        key = before.specimen_id
        circumstances = Circumstances(key in held, history=histories.reasons(cases[key]))
        after = batch.judge(cases[key], events[key], before, issued.get(key), circumstances)
        if after != before:
            changed.append(after)
        histories.note_judged(before, after)

    save_cases(connection, changed)
    issue(connection, batch.predictions)
    close_alerts(connection, AlertKind.URGENT_FINDING, batch.referred, "referral issued", now)
    close_alerts(connection, AlertKind.CONFLICT, batch.settled, "no longer in conflict", now)
    raise_alerts(connection, batch.alerts, now)
    jobs.queue(connection, jobs.Job.SCORE, histories.to_judge_again)
    jobs.queue(connection, jobs.Job.LINK, batch.triaged)


def triage_one_by_one(
    connection: Connection,
    specimen_ids: Collection[str],
    judges: Judges,
    panel: Panel,
    now: datetime,
) -> None:
    """Slowly, so that a case that meets a fault of ours raises an alert and blocks no other."""
    failed = []
    for specimen_id in specimen_ids:
        try:
            with connection.begin_nested():
                triage_cases(connection, [specimen_id], judges, panel, now)
        except DBAPIError:
            raise
        except Exception as error:
            failed.append(case_alerts.unscored(specimen_id, type(error).__name__, now.date()))
            if len(failed) > MOST_FAILURES:
                raise
    raise_alerts(connection, failed, now)


@dataclass
class _Batch:
    judges: Judges
    panel: Panel
    now: datetime
    predictions: list[NewPrediction] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    triaged: list[str] = field(default_factory=list)
    referred: list[str] = field(default_factory=list)
    settled: list[str] = field(default_factory=list)

    def judge(
        self,
        case: Case,
        events: Sequence[ResultEvent],
        state: CaseState,
        last: Issued | None,
        circumstances: Circumstances,
    ) -> CaseState:
        """Add what the case is due, and return its new state."""
        outstanding = self.panel.outstanding(case.evidence)
        waiting = bool(outstanding) and not state.overdue
        if waiting:
            circumstances = circumstances._replace(reopened=True)
        judged_on = _digest(circumstances, case.evidence.two_patients)
        decision, revision = None, state.revision
        if last or not waiting:
            changed = judged_on != state.judged_on
            decision, revision = self._triage(case, circumstances, changed, last, revision)
        if state.judged_on is not None:
            self._note_causes_gone(case, decision)
        self._alert(case, events, decision)
        if outstanding and state.overdue:
            self.alerts.append(case_alerts.overdue(case, outstanding))
        return state._replace(
            patient_id=case.patient_id,
            collected_at=case.collected_at,
            waiting=waiting,
            revision=revision,
            judged_on=judged_on,
        )

    def _triage(
        self,
        case: Case,
        circumstances: Circumstances,
        circumstances_changed: bool,
        last: Issued | None,
        number: int,
    ) -> tuple[Decision, int]:
        active, shadow = self.judges
        verdict = active.verdict(case.evidence, circumstances)
        revisions = revise(last, case.patient_id, verdict, circumstances_changed)
        if last and revisions:
            self.alerts += case_alerts.withdrawn_referral(case, last, revisions[0], number + 1)
        for patient_id, carried in revisions:
            number += 1
            event_id = secrets.token_hex(16)
            event = TriageEvent(
                event_id, case.specimen_id, patient_id, number, self.now, carried.json
            )
            beside = shadow and carried is verdict and shadow.verdict(case.evidence, circumstances)
            self.predictions.append(NewPrediction(event, carried, beside or None, case.reported_at))
        self.triaged.append(case.specimen_id)
        return verdict.decision, number

    def _alert(self, case: Case, events: Sequence[ResultEvent], decision: Decision | None) -> None:
        # An urgent finding that counts makes the action `colposcopy`, unless a review comes first.
        if decision is None or decision.action is Action.REVIEW or case.preliminary:
            self.alerts += case_alerts.urgent_findings(case, events, decision)
        if case.evidence.in_doubt:
            self.alerts += case_alerts.conflicts(case, events)

    def _note_causes_gone(self, case: Case, decision: Decision | None) -> None:
        if decision and not URGENT_REASONS.isdisjoint(decision.reasons):
            self.referred.append(case.specimen_id)
        if not case.evidence.in_doubt:
            self.settled.append(case.specimen_id)


@lru_cache
def _digest(circumstances: Circumstances, two_patients: bool) -> int:
    return fingerprint(*circumstances, two_patients)
