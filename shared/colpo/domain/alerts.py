"""Alerts: things that a person must look at. Each cause raises one, once."""

from datetime import datetime
from enum import StrEnum
from hashlib import blake2b
from typing import NamedTuple

import orjson


class AlertKind(StrEnum):
    URGENT_FINDING = "urgent_finding"
    REFERRAL_WITHDRAWN = "referral_withdrawn"
    CONFLICT = "conflict"
    HELD = "held"
    OVERDUE = "overdue"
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

    def to_json(self, raised_at: datetime) -> bytes:
        fields = {
            "event_id": self.event_id,
            "kind": self.kind,
            "specimen_id": self.specimen_id,
            "patient_id": self.patient_id,
            "message": self.message,
            "raised_at": raised_at,
        }
        present = {name: value for name, value in fields.items() if value is not None}
        return orjson.dumps(present, option=orjson.OPT_UTC_Z)
