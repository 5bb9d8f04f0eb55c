"""The parts of a mapping file, each checked as it is loaded."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from colpo.domain.errors import Unusable, quoted
from colpo.domain.values import read_value
from colpo.domain.vocabulary import Assay, Detection
from colpo.formats import codes
from colpo.formats.codes import LabTest, Role


def _character_set(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{quoted(name)} is not a character set") from None
    return name


CharacterSet = Annotated[str, AfterValidator(_character_set)]
Namespace = Annotated[str, Field(pattern=r"^[\w.-]{0,40}$")]
_Hl7Field = Annotated[str, Field(pattern=r"^(PID|PV1|ORC|OBR|SPM|SAC)-[1-9]\d?(\.[1-9]\d?)?$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Ids(Section):
    """The ids of patients, or of specimens."""

    namespace: Namespace | None = None
    fields: tuple[_Hl7Field, ...] = ()
    issuer: str | None = None


class LocalTest(Section):
    assay: Annotated[Assay | Literal["ignore"], BeforeValidator(lambda x: str(x).lower())]
    tested: str | None = None
    role: Literal["result", "category", "adequacy"] = "result"

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.role != "result" and self.assay is not Assay.PAP:
            raise ValueError("only a Pap report has a category or an adequacy")
        if self.tested and self.assay != "ignore":
            check_value(self.assay, Detection.NEGATIVE, self.tested)
        return self

    @cached_property
    def meaning(self) -> LabTest:
        if self.assay == "ignore":
            return codes.IGNORED
        is_typed = self.assay in (Assay.HPV_DNA, Assay.NASBA)
        role = Role.GENOTYPING if is_typed else Role[self.role.upper()]
        return LabTest(self.assay, role, self.tested)


# An assay's name alone will do.
TestEntry = Annotated[
    LocalTest, BeforeValidator(lambda x: {"assay": x} if isinstance(x, str) else x)
]


def check_value(assay: Assay, result: str, tested: str | None = None) -> None:
    try:
        read_value(assay, result, None, tested)
    except Unusable as error:
        raise ValueError(str(error)) from None
