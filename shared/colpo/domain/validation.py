"""Turning a sender's fields into a result event, or into the cause why they are not one."""

import json
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import orjson
from pydantic import (
    ValidationError,
)

from colpo.domain.errors import Unusable, quoted
from colpo.domain.events import MAX_ENTRY_BYTES, Held, ResultEvent
from colpo.domain.precedence import AMENDING
from colpo.domain.result_fields import ID, RESULT_FIELDS, ResultFields, describe_faults
from colpo.domain.values import Value, read_value
from colpo.domain.vocabulary import ASSAYS, STATUSES, Assay, Status, plain

EARLIEST = datetime(1980, 1, 1, tzinfo=UTC)
SECONDS_AHEAD = 366 * 86_400

_EARLIEST_SECONDS = EARLIEST.timestamp()
_SPECIMEN_ID = re.compile(rb'"specimen_id"\s{0,9}:\s{0,9}"([^"\\]{1,512})"')


def read_event(given: Mapping[str, Any]) -> ResultEvent:
    """The event in the contract's fields. Raises `Unusable`. A time with no zone is in UTC."""
    try:
        fields = RESULT_FIELDS.validate_python(given)
    except ValidationError as error:
        raise Unusable(describe_faults(error)) from None
    specimen_id = _text(fields["specimen_id"])
    if specimen_id is None:
        raise Unusable("specimen_id is empty")
    assay, status, value = _read_report(
        fields["assay"],
        fields.get("status"),
        _text(fields.get("result")),
        _listed(fields.get("genotypes")),
        _listed(fields.get("tested")),
        _text(fields.get("percent")),
    )
    collected_at, undated = fields.get("collected_at"), bool(fields.get("undated"))
    if undated and status in AMENDING:
        raise Unusable(f"a {status} result needs a date, to tell what it replaces")
    return ResultEvent(
        specimen_id,
        assay,
        value,
        _instant("reported_at", fields["reported_at"]),
        status,
        _text(fields.get("patient_id")),
        _instant("collected_at", collected_at) if isinstance(collected_at, datetime) else None,
        _text(fields.get("site")),
        _text(fields.get("instrument")),
        _text(fields.get("lot")),
        undated,
    )


def read_json(payload: bytes) -> ResultEvent | Held:
    """The event in one JSON object, or the payload held with its cause."""
    fields = None
    try:
        if len(payload) > MAX_ENTRY_BYTES:
            raise Unusable(f"the entry is over the limit of {MAX_ENTRY_BYTES // 1024} KiB")
        fields = orjson.loads(payload)
        event = read_event(fields)
        if payload.count(b'":') != len(fields):
            _refuse_repeated_fields(payload)
        return event
    except orjson.JSONDecodeError as error:
        cause = f"not JSON: {error}"
    except Unusable as error:
        cause = str(error)
    return Held(payload, cause, named_specimen(fields) or _glimpsed_specimen(payload))


def _refuse_repeated_fields(payload: bytes) -> None:
    """A parser keeps only the last of two results."""
    try:
        pairs = json.loads(payload, object_pairs_hook=list)
    except RecursionError:
        raise Unusable("the entry is nested too deeply") from None
    for name in ResultFields.__annotations__:
        values = [value for key, value in pairs if key == name]
        if any(value != values[0] for value in values):
            raise Unusable(f"{name} is given twice, with different values")


def _glimpsed_specimen(payload: bytes) -> str | None:
    """Even text that cannot be parsed may show whose case must wait for it."""
    named = _SPECIMEN_ID.search(payload, endpos=MAX_ENTRY_BYTES)
    return named and named_specimen({"specimen_id": named[1].decode(errors="replace")})


def named_specimen(fields: object) -> str | None:
    """The specimen that unusable fields name, if its id at least is sound."""
    try:
        return _text(ID.validate_python(fields["specimen_id"]))  # type: ignore[index]
    except (TypeError, KeyError, ValidationError):
        return None


def read_time(text: str) -> datetime:
    """An ISO 8601 date or time that someone typed, in UTC unless it names a zone."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Unusable(f"{quoted(text)} is not a time such as 2026-03-02T09:00:00Z") from None


@lru_cache(maxsize=16_384)
def _read_report(
    assay_name: str,
    status_name: str | None,
    result: str | None,
    genotypes: str | None,
    tested: str | None,
    percent: str | None,
) -> tuple[Assay, Status, Value | None]:
    assay = ASSAYS.get(plain(assay_name))
    if assay is None:
        raise Unusable(f"{quoted(assay_name)} is not an assay; use one of {', '.join(Assay)}")
    status = STATUSES.get(plain(status_name)) if status_name else Status.FINAL
    if status is None:
        raise Unusable(f"{quoted(status_name)} is not a status; use one of {', '.join(Status)}")
    if status is Status.CANCELLED and not (result or genotypes or percent):
        return assay, status, None
    if assay is Assay.FLOW and result == "1":
        raise Unusable("flow result 1 may be a code for positive; write 1%, or give it as percent")
    return assay, status, read_value(assay, result, genotypes, tested, _percent(percent))


def _percent(text: str | None) -> float | None:
    try:
        return float(text.rstrip("%").replace(",", ".")) if text else None
    except ValueError:
        raise Unusable(f"percent {quoted(text)} is not a number") from None


def _text(value: str | float | None) -> str | None:
    return None if value is None else str(value) or None


def _listed(types: list[int | str | float] | str | float | None) -> str | None:
    if types is None:
        return None
    if isinstance(types, list):
        return ",".join(str(int(x) if isinstance(x, float) else x) for x in types) or None
    if isinstance(types, float):
        return str(int(types))
    # Flat stream fields can only spell a list out.
    return str(types).strip("[]").replace('"', "").strip() or None


def _instant(name: str, moment: datetime) -> datetime:
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    if not _EARLIEST_SECONDS <= moment.timestamp() <= time.time() + SECONDS_AHEAD:
        raise Unusable(
            f"{name} {moment.isoformat()} is before {EARLIEST.year} or over a year from now"
        )
    return moment.astimezone(UTC)
