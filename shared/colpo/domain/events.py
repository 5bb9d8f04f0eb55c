"""What comes in: a result event, or a note of input that was held or ignored."""

from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from colpo.domain.values import Value
from colpo.domain.vocabulary import Assay, Status

MAX_ID_LENGTH = 128
MAX_ENTRY_BYTES = 64 * 1024
MAX_MESSAGE_BYTES = 16 * 1024 * 1024


class ResultEvent(NamedTuple):
    """One valid report on one assay of one specimen. Times are in UTC."""

    specimen_id: str
    assay: Assay
    value: Value | None
    reported_at: datetime
    status: Status = Status.FINAL
    patient_id: str | None = None
    collected_at: datetime | None = None
    site: str | None = None
    instrument: str | None = None
    lot: str | None = None
    # The source had no date and `reported_at` is the time of sending, so it cannot tell a repeat.
    undated: bool = False

    def fields(self) -> dict[str, Any]:
        """The event as the contract's JSON object, for `orjson.dumps`."""
        fields = self._asdict()
        if value := fields.pop("value"):
            fields["result"] = value.finding.result
            fields["genotypes"] = _as_list(value.genotypes)
            fields["tested"] = _as_list(value.tested)
            fields["percent"] = value.percent
        return {name: x for name, x in fields.items() if x is not None and x is not False}

    def to_json(self) -> bytes:
        return orjson.dumps(self.fields(), option=orjson.OPT_UTC_Z)


class Held(NamedTuple):
    """Input that could not be used, kept whole so that it can be read again."""

    payload: bytes
    cause: str
    specimen_id: str | None = None
    format: str = "json"
    sender: str | None = None


class Ignored(NamedTuple):
    """An observation that is no cervical result. The code names the test, never a patient."""

    code: str
    cause: str = "not a cervical result"


Intake = ResultEvent | Held | Ignored


def fingerprint(*parts: object) -> int:
    """A stable 64-bit number for JSON-like values. Stored rows depend on it staying the same."""
    return int.from_bytes(blake2b(orjson.dumps(parts), digest_size=8).digest(), signed=True)


def _as_list(names: str | None) -> list[int | str] | None:
    return [int(n) if n.isdigit() else n for n in names.split(", ")] if names else None
