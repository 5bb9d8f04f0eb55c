"""Putting models into service, and taking them out."""

from typing import Any

from sqlalchemy import Connection

from colpo.domain.errors import ColpoError, quoted
from colpo.model.files import bundled_model, from_json, to_json
from colpo.model.predictor import Model
from colpo.store import models
from colpo.store.models import DecisionKind, Roles

BUNDLED = "bundled"
ACTIVE = "active"
_SHORTEST_PREFIX = 4


def register(connection: Connection, model: Model, by: str) -> bool:
    """False if the registry had it already."""
    return models.add_model(connection, model.id, to_json(model), model.card, _named(by))


def registered_model(connection: Connection, model_id: str) -> Model:
    return from_json(models.model_file(connection, model_id), f"model {model_id}")


def roles(connection: Connection) -> Roles:
    """With the bundled model's id where no other was ever activated."""
    found = models.current_roles(connection)
    return found._replace(active=found.active or bundled_model().id)


def find_model(connection: Connection, name: str) -> Model:
    """By its id, the start of its id, `bundled` or `active`."""
    bundled = bundled_model()
    start = {BUNDLED: bundled.id, ACTIVE: roles(connection).active}.get(name) or name.lower()
    ids = {bundled.id, *(each.id for each in models.registered_models(connection))}
    matching = sorted(each for each in ids if each.startswith(start))
    if not matching or len(start) < _SHORTEST_PREFIX:
        raise ColpoError(f"no model has the id {quoted(name)}: see `colpo model list`")
    if len(matching) > 1:
        raise ColpoError(f"{quoted(name)} could be any of {', '.join(matching)}")
    return bundled if matching == [bundled.id] else registered_model(connection, matching[0])


def list_models(connection: Connection, risk_threshold: float) -> list[dict[str, Any]]:
    """Oldest first. The bundled model is always there."""
    now, bundled = roles(connection), bundled_model()
    entries = [each._asdict() for each in models.registered_models(connection)]
    if all(entry["id"] != bundled.id for entry in entries):
        unregistered = {"id": bundled.id, "added_by": None, "added_at": None, "card": bundled.card}
        entries.insert(0, unregistered)
    return [entry | standing_of(entry["id"], now, risk_threshold) for entry in entries]


def standing_of(model_id: str, now: Roles, risk_threshold: float) -> dict[str, Any]:
    return {
        "role": {now.shadow: "shadow", now.active: "active"}.get(model_id),
        "validated": now.validated(model_id, risk_threshold),
        "signed_threshold": now.signed.get(model_id),
        "bundled": model_id == bundled_model().id,
    }


def decide(
    connection: Connection,
    kind: DecisionKind,
    model: Model,
    by: str,
    note: str | None = None,
    evidence: dict[str, Any] | None = None,
) -> None:
    """Record a decision. The bundled model is copied in, so that an upgrade cannot change it."""
    now = roles(connection)
    if kind is DecisionKind.SHADOW and model.id == now.active:
        raise ColpoError(f"model {model.id} is active, and cannot shadow itself")
    if kind is DecisionKind.REVOKE and model.id not in now.signed:
        raise ColpoError(f"model {model.id} is not validated")
    register(connection, model, by)
    models.record_decision(connection, kind, model.id, _named(by), note and _text(note), evidence)


def _named(by: str) -> str:
    if not by.strip():
        raise ColpoError("--by needs the name of a person")
    return _text(by)


def _text(text: str) -> str:
    """Refuses what a terminal's wrong encoding leaves, which neither database would store."""
    if not " ".join(text.split()).isprintable():
        raise ColpoError(f"{quoted(text)} has characters that cannot be stored")
    return text.strip()
