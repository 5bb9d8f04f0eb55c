"""HL7 v2 acknowledgements, in original mode: writing ours and reading a receiver's."""

import secrets
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from colpo.domain.errors import Unusable
from colpo.formats.hl7v2.header import read_header
from colpo.formats.outbound.hl7_text import DELIMITERS, escaped, segment, timestamp

# Latin-1 keeps every byte, so the sender's fields go back exactly as they came.
_BYTES = "latin-1"
_HEADER_BYTES = 8192
_TEXT_LENGTH = 80  # Of MSA-3, which version 2.7 withdrew.
_CAUSE_LENGTH = 199  # Of a component of ERR-1.
_ERRORS = {
    "0": "Message accepted",
    "100": "Segment sequence error",
    "102": "Data type error",
    "200": "Unsupported message type",
    "201": "Unsupported event code",
    "202": "Unsupported processing id",
    "203": "Unsupported version id",
    "207": "Application internal error",
}


class Answer(NamedTuple):
    code: Literal["AA", "AE", "AR"]
    error: str  # Of HL7's table 0357.
    cause: str = ""


class Ack(NamedTuple):
    code: str
    control_id: str
    text: str

    @property
    def accepted(self) -> bool:
        return self.code in ("AA", "CA")


def write_ack(message: bytes, answer: Answer) -> bytes:
    """Answer a message, however broken, in its own delimiters and version."""
    asked = _header_fields(message)
    delimiters = asked[1] + asked[2]
    component, version = delimiters[1], asked.get(12) or "2.5.1"
    trigger = [*asked.get(9, "").split(component), ""][1]
    kind = ["ACK", trigger, "ACK"][: 2 if version.split(component)[0] <= "2.3" else 3]
    header = {
        2: asked[2],
        3: asked.get(5) or "COLPO",
        4: asked.get(6, ""),
        5: asked.get(3, ""),
        6: asked.get(4, ""),
        7: timestamp(datetime.now(UTC)),
        9: component.join(kind),
        10: secrets.token_hex(10),
        11: asked.get(11) or "P",
        12: version,
        18: asked.get(18, ""),
    }
    text = _fitted(answer.cause, _TEXT_LENGTH, delimiters) if version < "2.7" else ""
    segments = [("MSH", header), ("MSA", {1: answer.code, 2: asked.get(10, ""), 3: text})]
    if answer.cause:
        segments.append(("ERR", _error(answer, delimiters, version)))
    return "".join(segment(*each, delimiters[0]) for each in segments).encode(_BYTES)


def read_ack(message: bytes) -> Ack | None:
    """None if the message is no acknowledgement."""
    separator = _header_fields(message)[1].encode(_BYTES)
    parts = (line.split(separator) for line in message.splitlines())
    segments = [[cell.decode(errors="replace") for cell in cells] for cells in parts]
    answer = next((fields[1:] for fields in segments if fields[0] == "MSA"), None)
    if answer is None:
        return None
    code, control_id, text = (*answer, "", "", "")[:3]
    errors = [cell for fields in segments if fields[0] == "ERR" for cell in fields[1:]]
    return Ack(code.strip(), control_id.strip(), text or " ".join(filter(None, errors)))


def _header_fields(message: bytes) -> dict[int, str]:
    """MSH by field number, still escaped: a sender matches MSA-2 to its id byte for byte."""
    standard = {1: DELIMITERS[0], 2: DELIMITERS[1:]}
    try:
        separators = read_header(message).separators
    except Unusable:
        return standard
    line = message[message.index(b"MSH") : _HEADER_BYTES].splitlines()[0]
    unframed = line.translate(None, b"\x0b\x1c").decode(_BYTES)
    fields = {1: separators[0]} | dict(enumerate(unframed.split(separators[0])[1:], 2))
    return fields if len(separators) >= len(DELIMITERS) else fields | standard


def _error(answer: Answer, delimiters: str, version: str) -> dict[int, str]:
    component, subcomponent = delimiters[1], delimiters[4]
    number, name = answer.error, _ERRORS.get(answer.error, "")
    text = _fitted(answer.cause, _CAUSE_LENGTH, delimiters)
    if version < "2.5":  # These have only ERR-1.
        return {1: component * 3 + subcomponent.join([number, text, "HL70357"])}
    severity = "W" if answer.code == "AA" else "E"
    return {3: component.join([number, name, "HL70357"]), 4: severity, 8: text}


def _fitted(cause: str, length: int, delimiters: str) -> str:
    """In ASCII, which reads the same in every character set that MLLP can carry."""
    text = cause[:length].encode("ascii", "replace").decode()
    while len(fitted := escaped(text, delimiters)) > length:
        text = text[:-1]
    return fitted
