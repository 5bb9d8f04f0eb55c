"""Verdicts, and the triage events that carry them to a patient."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import orjson

from colpo.domain.cases import Evidence
from colpo.domain.events import fingerprint
from colpo.domain.predictions import Prediction, Predictor
from colpo.domain.rules import ORDINARY, Action, Circumstances, Decision, Policy, decide


@dataclass(frozen=True, eq=False)
class Verdict:
    """The part of a triage event that names nobody. Cases that are alike share one."""

    evidence: Evidence
    decision: Decision
    prediction: Prediction | None
    model_id: str
    validated: bool

    @cached_property
    def fields(self) -> dict[str, Any]:
        said = self.prediction
        assays = {finding.assay for finding in self.evidence.findings()}
        return {
            "basis": "complete" if len(assays) == len(self.evidence.results) else "partial",
            "action": self.decision.action,
            "reasons": self.decision.reasons,
            "predicted_histology": said and said.predicted_histology,
            "class_scores": said and {str(k): score for k, score in said.class_scores.items()},
            "cin2_plus_risk": said and said.cin2_plus_risk,
            "drivers": [driver._asdict() for driver in said.drivers] if said else [],
            "unfamiliar": said and said.unfamiliar,
            "model": {
                "id": self.model_id,
                "network": said and said.network,
                "validated": self.validated,
            },
            "results": self.evidence.as_text(),
        }

    @cached_property
    def json(self) -> str:
        return orjson.dumps(self.fields).decode()

    @cached_property
    def id(self) -> int:
        return fingerprint(self.json)


class TriageEvent(NamedTuple):
    event_id: str
    specimen_id: str
    patient_id: str | None
    revision: int
    issued_at: datetime
    verdict_json: str

    def to_json(self) -> bytes:
        head = {
            "event_id": self.event_id,
            "specimen_id": self.specimen_id,
            "patient_id": self.patient_id,
            "revision": self.revision,
            "issued_at": self.issued_at,
        }
        # Spliced as text, so that a verdict is serialised once however many cases share it.
        opening = orjson.dumps(head, option=orjson.OPT_UTC_Z)[:-1]
        return b"%b,%b" % (opening, self.verdict_json[1:].encode())


class Judge:
    """A model and a policy, which together give each case its verdict."""

    def __init__(self, model: Predictor, policy: Policy) -> None:
        self.model = model
        self.policy = policy
        self.verdict = lru_cache(maxsize=8192)(self._verdict)

    def _verdict(self, evidence: Evidence, circumstances: Circumstances = ORDINARY) -> Verdict:
        prediction = None if evidence.in_doubt else self.model.predict(evidence.results)
        decision = decide(evidence, prediction, self.policy, circumstances)
        if decision.action is Action.WITHDRAWN:
            prediction = None
        return Verdict(evidence, decision, prediction, self.model.id, self.policy.validated)
