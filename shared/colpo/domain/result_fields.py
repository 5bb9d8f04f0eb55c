"""The shape of a result event's fields, which pydantic checks before their meaning is read."""

from datetime import datetime
from typing import Annotated, NotRequired

from pydantic import (
    BeforeValidator,
    Field,
    StrictInt,
    StrictStr,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)
from typing_extensions import TypedDict

from colpo.domain.events import MAX_ID_LENGTH

_PRINTABLE = r"^[^\x00-\x1f\x7f]*$"
_Text = Annotated[
    str,
    StringConstraints(
        strict=True, strip_whitespace=True, max_length=MAX_ID_LENGTH, pattern=_PRINTABLE
    ),
]
_Word = Annotated[str, StringConstraints(strict=True, strip_whitespace=True, max_length=512)]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Type = StrictInt | _Word | Annotated[_Number, Field(multiple_of=1)]  # pandas writes 16.0.
_Types = Annotated[list[_Type], Field(max_length=256)] | _Type
_Blank = Annotated[StrictStr, StringConstraints(strip_whitespace=True, max_length=0)]
# pydantic is quick, but does not know all of ISO 8601: `+01` and `20260304T152000Z` are valid too.
_IsoTime = Annotated[datetime, BeforeValidator(lambda text: datetime.fromisoformat(str(text)))]
_Time = Annotated[datetime | _IsoTime, Field(union_mode="left_to_right")]
_Id = Annotated[_Text | StrictInt, Field(union_mode="left_to_right")]


class ResultFields(TypedDict):
    """One report on one assay of one specimen. Other fields are tolerated."""

    specimen_id: _Id
    assay: _Word
    reported_at: _Time
    result: NotRequired[_Word | StrictInt | _Number | None]
    genotypes: NotRequired[_Types | None]
    tested: NotRequired[_Types | None]
    percent: NotRequired[_Number | _Word | None]
    status: NotRequired[_Word | None]
    patient_id: NotRequired[_Id | None]
    collected_at: NotRequired[Annotated[_Time | _Blank, Field(union_mode="left_to_right")] | None]
    site: NotRequired[_Id | None]
    instrument: NotRequired[_Id | None]
    lot: NotRequired[_Id | None]
    undated: NotRequired[bool | None]


RESULT_FIELDS = TypeAdapter(ResultFields)
ID: TypeAdapter[str | int] = TypeAdapter(_Id)


def describe_faults(error: ValidationError) -> str:
    causes: dict[int | str, str] = {}
    for fault in error.errors(include_url=False, include_input=False):
        if not fault["loc"]:
            return "a result event must be a JSON object"
        unprintable = fault["type"] == "string_pattern_mismatch"
        causes.setdefault(
            fault["loc"][0], "has a control character" if unprintable else fault["msg"]
        )
    return "; ".join(f"{name}: {cause}" for name, cause in causes.items())
