"""What delivery needs of a lab's system."""

from typing import Protocol

from colpo.domain.errors import ColpoError
from colpo.formats.outbound.reports import Report


class Unreachable(ColpoError):
    """The receiver takes nothing just now. The cause quotes nothing that it said."""


class Refused(ColpoError):
    """The receiver did not acknowledge this report. The cause may quote patient data."""


class Unanswered(Refused):
    """Whether this report is to blame or the receiver, only the next ones will show."""


class Destination(Protocol):
    name: str
    mapping_name: str | None  # Of the sender whose ids it knows.
    timeout_seconds: float

    def deliver(self, report: Report) -> None:
        """Return only once the receiver has acknowledged the report."""

    def rest(self) -> None:
        """Nothing more is due for now."""
