"""The model registry: models that never change, and people's decisions about them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from functools import reduce
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, func, insert, select
from sqlalchemy.dialects import postgresql, sqlite

from colpo.store.model_tables import model_decisions, models

_COUNT_DECISIONS = select(func.count()).select_from(model_decisions)


class DecisionKind(StrEnum):
    ACTIVATE = "activate"
    SHADOW = "shadow"
    END_SHADOW = "end_shadow"
    VALIDATE = "validate"
    REVOKE = "revoke"


class ModelDecision(NamedTuple):
    kind: DecisionKind
    model_id: str
    decided_by: str
    decided_at: datetime
    note: str | None
    evidence: dict[str, Any] | None


class RegisteredModel(NamedTuple):
    id: str
    added_by: str
    added_at: datetime
    card: dict[str, Any]


class Roles(NamedTuple):
    # None until a model is activated: the bundled one serves.
    active: str | None = None
    shadow: str | None = None
    # By model, the risk threshold at which it was last signed off.
    signed: Mapping[str, float] = {}

    def validated(self, model_id: str, risk_threshold: float) -> bool:
        """A higher threshold would spare referrals that the signer was never shown."""
        return model_id in self.signed and risk_threshold <= self.signed[model_id]

    def after(self, decision: ModelDecision) -> "Roles":
        model_id = decision.model_id
        match decision.kind:
            case DecisionKind.ACTIVATE:
                shadow = None if self.shadow == model_id else self.shadow
                return self._replace(active=model_id, shadow=shadow)
            case DecisionKind.SHADOW:
                return self._replace(shadow=model_id)
            case DecisionKind.END_SHADOW:
                return self._replace(shadow=None)
            case DecisionKind.VALIDATE:
                threshold = (decision.evidence or {}).get("risk_threshold", 0.0)
                return self._replace(signed={**self.signed, model_id: threshold})
            case DecisionKind.REVOKE:
                others = {each: at for each, at in self.signed.items() if each != model_id}
                return self._replace(signed=others)


def add_model(
    connection: Connection, model_id: str, file: str, card: dict[str, Any], by: str
) -> bool:
    """False if it was there already."""
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    row = {"id": model_id, "added_by": by, "added_at": datetime.now(UTC), "file": file}
    statement = dialect.insert(models).values(**row, card=orjson.dumps(card).decode())
    return connection.scalar(statement.on_conflict_do_nothing().returning(models.c.id)) is not None


def model_file(connection: Connection, model_id: str) -> str:
    file: str = connection.scalars(select(models.c.file).where(models.c.id == model_id)).one()
    return file


def registered_models(connection: Connection) -> list[RegisteredModel]:
    """Oldest first."""
    query = select(*models.c[RegisteredModel._fields]).order_by(models.c.added_at, models.c.id)
    return [
        RegisteredModel(model_id, by, at, orjson.loads(card))
        for model_id, by, at, card in connection.execute(query)
    ]


def record_decision(
    connection: Connection,
    kind: DecisionKind,
    model_id: str,
    by: str,
    note: str | None = None,
    evidence: dict[str, Any] | None = None,
) -> None:
    row = ModelDecision(kind, model_id, by, datetime.now(UTC), note, None)._asdict()
    shown = orjson.dumps(evidence, option=orjson.OPT_SERIALIZE_NUMPY).decode() if evidence else None
    connection.execute(insert(model_decisions).values(row | {"evidence": shown}))


def decisions(connection: Connection) -> list[ModelDecision]:
    """Oldest first."""
    query = select(*model_decisions.c[ModelDecision._fields]).order_by(model_decisions.c.id)
    return [
        ModelDecision(DecisionKind(kind), model_id, by, at, note, shown and orjson.loads(shown))
        for kind, model_id, by, at, note, shown in connection.execute(query)
    ]


def count_decisions(connection: Connection) -> int:
    """Grows with every decision. The highest id would miss one that commits out of turn."""
    return connection.scalars(_COUNT_DECISIONS).one()


def current_roles(connection: Connection) -> Roles:
    return reduce(Roles.after, decisions(connection), Roles())
