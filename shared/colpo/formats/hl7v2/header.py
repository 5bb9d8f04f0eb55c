"""A message's header, and whether a listener should take the message at all."""

import re
from typing import NamedTuple

from colpo.domain.errors import Unusable, quoted
from colpo.formats.hl7v2.segments import PADDING, Syntax, syntax_of
from colpo.formats.mapping import SenderMapping

RESULT_MESSAGES = {"ORU": "R01", "OUL": "R22"}

_HEADER_BYTES = 8192
_MSH = re.compile(r"MSH([^\w\s])([^\w\s]{1,5}?)\1([^\r\n]*)")
_CHARACTER_SETS = {
    "UNICODE UTF-8": "utf_8",
    "UTF-8": "utf_8",
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc_kr",
    "BIG-5": "big5",
    **{f"8859/{part}": f"iso8859_{part}" for part in (*range(1, 10), 15)},
}


class Header(NamedTuple):
    separators: str
    # These two are as written, in the message's own separators.
    sending_application: str
    sending_facility: str
    sent_at: str
    message_type: str
    trigger: str
    control_id: str
    processing_id: str
    version: str
    character_set: str

    @property
    def syntax(self) -> Syntax:
        return syntax_of(self.separators)

    @property
    def application(self) -> str:
        return self.syntax.first([self.sending_application], 0)

    @property
    def facility(self) -> str:
        return self.syntax.first([self.sending_facility], 0)


class Rejection(NamedTuple):
    # From HL7's table 0357.
    code: str
    cause: str


def read_header(data: bytes) -> Header:
    """The header of a message, or of its beginning. Each byte stands as one Latin-1 character."""
    return parse_header(_opening(data))


def parse_header(text: str) -> Header:
    match = _MSH.match(text[:_HEADER_BYTES].lstrip(PADDING))
    if match is None or len(set(separators := match[1] + match[2])) < len(separators):
        raise Unusable("an HL7 message must begin with an MSH segment and its separators")
    syntax = syntax_of(separators)
    # Padded, so that a field's place in the list is its number.
    msh = ["", "", "", *match[3].split(syntax.field), "", "", ""]
    return Header(
        separators,
        msh[3],
        msh[4],
        syntax.first(msh, 7),
        syntax.first(msh, 9).upper(),
        syntax.first(msh, 9, 2).upper(),
        *(syntax.first(msh, field) for field in (10, 11, 12, 18)),
    )


def declared_encoding(data: bytes) -> str | None:
    """What MSH-18 says. ASCII is also what senders declare when they have not thought of it."""
    if match := _MSH.match(_opening(data).lstrip(PADDING)):
        fields = match[3].split(match[1])
        return _CHARACTER_SETS.get("".join(fields[15:16]).strip().upper())
    return None


def rejection(header: Header, mapping: SenderMapping) -> Rejection | None:
    """Why a listener answers AR, if it does."""
    expected = RESULT_MESSAGES.get(header.message_type)
    if expected is None:
        return Rejection("200", f"{quoted(header.message_type)} is neither ORU nor OUL")
    if header.trigger not in (expected, ""):
        return Rejection("201", f"the event {quoted(header.trigger)} is not {expected}")
    if header.processing_id.upper() != "P" and not mapping.accept_test_messages:
        return Rejection(
            "202",
            f"the processing id {quoted(header.processing_id)} is not P, and the sender's"
            " mapping does not set accept_test_messages",
        )
    if not header.version.startswith("2."):
        return Rejection("203", f"{quoted(header.version)} is not a version of HL7 v2")
    return None


def _opening(data: bytes) -> str:
    return data[:_HEADER_BYTES].removeprefix(b"\xef\xbb\xbf").decode("latin-1")
