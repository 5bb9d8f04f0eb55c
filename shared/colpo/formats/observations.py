"""What HL7 v2 and FHIR have in common, before any code is understood."""

import re
from typing import NamedTuple

from colpo.domain.vocabulary import Status

_EARLIER = re.compile(r"\b(previous|prior|last|history|hx)\b", re.IGNORECASE)


class Coding(NamedTuple):
    code: str
    display: str = ""
    system: str = ""


class Concept(NamedTuple):
    """A test or an answer, in codes, in words or in both."""

    codings: tuple[Coding, ...] = ()
    text: str = ""
    # Set, if only to "", when the answer is a measurement.
    unit: str | None = None

    def codes(self) -> list[str]:
        return [each.code for each in self.codings if each.code]

    def words(self) -> list[str]:
        return list(filter(None, [*(each.display for each in self.codings), self.text]))

    def names(self) -> list[str]:
        """All that a mapping may know it by, the most exact first."""
        qualified = [f"{each.system}|{each.code}" for each in self.codings if each.system]
        return [*qualified, *self.codes(), *self.words()]

    def is_about_the_past(self) -> bool:
        return any(map(_EARLIER.search, self.words()))

    def __str__(self) -> str:
        return next(iter(self.codes() or self.words()), "(no code)")[:80]


class Subject(NamedTuple):
    """Whose specimen it is, in the sender's own ids. Times are as written."""

    specimen_id: str | None
    patient_id: str | None
    collected_at: str = ""
    is_control: bool = False
    fault: str | None = None


class Observation(NamedTuple):
    test: Concept
    answers: tuple[Concept, ...]
    # None while the result is awaited; text is a status that Colpo does not know.
    status: Status | str | None
    subject: Subject
    reported_at: str = ""
    observed_at: str = ""
    site: str = ""
    instrument: str = ""
    # An order or a report, which may only stand over the observations that hold its result.
    is_heading: bool = False
    # Something asked when the test was ordered, such as the last Pap's result.
    is_background: bool = False
