"""The events' JSON Schemas and the streams' AsyncAPI document, from the domain's own types."""

from datetime import datetime
from importlib.metadata import version
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from colpo.bus.streams import ALERTS, DATA_FIELD, RESULTS, TRIAGE
from colpo.domain.alerts import AlertKind
from colpo.domain.result_fields import RESULT_FIELDS
from colpo.domain.rules import Action, Reason
from colpo.domain.vocabulary import RESULTS as SPELLINGS
from colpo.domain.vocabulary import Assay, Grade, Status

Schema = dict[str, Any]

_Share = Annotated[float, Field(ge=0, le=1)]


class Model(TypedDict):
    """The model that was active. `network` is null where it had nothing to say."""

    id: str
    network: Literal["pnn", "mlp"] | None
    validated: bool


class Driver(TypedDict):
    """A finding that moved the risk, and by how much."""

    finding: str
    risk_change: float


class TriageEvent(TypedDict):
    """What to do about a case. A specimen's highest revision replaces the others."""

    event_id: str
    specimen_id: str
    patient_id: str | None
    revision: Annotated[int, Field(ge=1)]
    issued_at: datetime
    basis: Literal["complete", "partial"]
    action: Action
    reasons: list[Reason]
    predicted_histology: Grade | None
    class_scores: dict[Grade, _Share] | None
    cin2_plus_risk: _Share | None
    drivers: list[Driver]
    unfamiliar: bool | None
    model: Model
    results: dict[Assay, str]


class AlertEvent(TypedDict):
    """Something that a person must look at. Each cause raises one."""

    event_id: str
    kind: AlertKind
    specimen_id: NotRequired[str]
    patient_id: NotRequired[str]
    message: str
    raised_at: datetime


EVENTS: dict[str, tuple[str, TypeAdapter[Any]]] = {
    "result": (RESULTS, RESULT_FIELDS),
    "triage": (TRIAGE, TypeAdapter(TriageEvent)),
    "alert": (ALERTS, TypeAdapter(AlertEvent)),
}


def json_schema(event: str) -> Schema:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_schema(event, "$defs")}


def asyncapi() -> Schema:
    schemas = {event: _schema(event, "components/schemas") for event in EVENTS}
    parts = {name: x for each in schemas.values() for name, x in each.pop("$defs", {}).items()}
    about = f"Redis streams. An entry holds its event as JSON in the field {DATA_FIELD.decode()}."
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Colpo", "version": version("colpo"), "description": about},
        "defaultContentType": "application/json",
        "channels": {event: _channel(event) for event in EVENTS},
        "operations": {event: _operation(event) for event in EVENTS},
        "components": {"schemas": schemas | parts},
    }


def _schema(event: str, home: str) -> Schema:
    schema = EVENTS[event][1].json_schema(ref_template=f"#/{home}/{{model}}")
    if event == "result":  # Examples and not enums, as the usual spellings are read too.
        results = dict.fromkeys(word for words in SPELLINGS.values() for word in words.values())
        for name, words in (("assay", Assay), ("status", Status), ("result", results)):
            schema["properties"][name]["examples"] = list(map(str, words))
    return schema


def _channel(event: str) -> Schema:
    message = {"payload": {"$ref": f"#/components/schemas/{event}"}}
    return {"address": EVENTS[event][0], "messages": {event: message}}


def _operation(event: str) -> Schema:
    action = "receive" if EVENTS[event][0] == RESULTS else "send"
    return {"action": action, "channel": {"$ref": f"#/channels/{event}"}}
