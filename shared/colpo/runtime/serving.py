"""The models in service, which follow the registry without a restart."""

from typing import NamedTuple

from sqlalchemy import Connection

from colpo.domain.rules import DEFAULT_RISK_THRESHOLD, Policy
from colpo.domain.triage import Judge
from colpo.model.files import bundled_model
from colpo.runtime.registry import registered_model
from colpo.store.models import count_decisions, current_roles


class Judges(NamedTuple):
    active: Judge
    # Recorded for the audit, and never published.
    shadow: Judge | None = None


class Serving:
    def __init__(self, risk_threshold: float = DEFAULT_RISK_THRESHOLD) -> None:
        self._risk_threshold = risk_threshold
        self._bundled = Judges(Judge(bundled_model(), Policy(risk_threshold)))
        self._latest = 0, self._bundled

    def judges(self, connection: Connection | None) -> Judges:
        """As the registry has them now, or the bundled model if there is no database."""
        if connection is None:
            return self._bundled
        if (count := count_decisions(connection)) != self._latest[0]:
            self._latest = count, self._load(connection)
        return self._latest[1]

    def _load(self, connection: Connection) -> Judges:
        roles = current_roles(connection)

        def judge(model_id: str | None) -> Judge:
            model = registered_model(connection, model_id) if model_id else bundled_model()
            validated = roles.validated(model.id, self._risk_threshold)
            return Judge(model, Policy(self._risk_threshold, validated))

        return Judges(judge(roles.active), judge(roles.shadow) if roles.shadow else None)
