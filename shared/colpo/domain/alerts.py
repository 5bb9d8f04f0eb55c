"""Alerts: things that a person must look at. Each cause raises one, once."""

from collections.abc import Mapping
from enum import StrEnum
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

ALERT_FIELDS = ("event_id", "kind", "specimen_id", "patient_id", "message", "raised_at")


class AlertKind(StrEnum):
    URGENT_FINDING = "urgent_finding"
    REFERRAL_WITHDRAWN = "referral_withdrawn"
    CONFLICT = "conflict"
    HELD = "held"
    OVERDUE = "overdue"
    UNSCORED = "unscored"
    UNDELIVERED = "undelivered"
    SENSITIVITY_DROP = "sensitivity_drop"
    SPECIFICITY_DROP = "specificity_drop"
    ASSAY_SHIFT = "assay_shift"


class Alert(NamedTuple):
    kind: AlertKind
    # Tells this alert from others of its kind on the same specimen; raising it again does nothing.
    cause: str
    message: str
    specimen_id: str | None = None
    patient_id: str | None = None

    @property
    def event_id(self) -> str:
        identity = orjson.dumps([self.kind, self.specimen_id, self.cause])
        return blake2b(identity, digest_size=16).hexdigest()


def alert_json(stored: Mapping[Any, object]) -> bytes:
    """The event for a raised alert. It leaves out the ids that it does not have."""
    present = {name: stored[name] for name in ALERT_FIELDS if stored[name] is not None}
    return orjson.dumps(present, option=orjson.OPT_UTC_Z)
