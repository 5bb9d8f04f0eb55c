"""Writing HL7 v2 segments, in which nobody's text can become a delimiter."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache

DELIMITERS = "|^~\\&"


def escaped(text: str, delimiters: str = DELIMITERS) -> str:
    if text == '""':  # As it stands, this tells a receiver to delete the field.
        return "{0}X22{0}".format(delimiters[3]) * 2
    special, sequences = _escapes(delimiters)
    return special.sub(lambda found: sequences[found[0]], text)


def components(*parts: str | None) -> str:
    return "^".join(escaped(part or "") for part in parts).rstrip("^")


def segment(name: str, fields: Mapping[int, str], separator: str = "|") -> str:
    """From fields by their number, already escaped. MSH-1 is the separator itself."""
    first = 2 if name == "MSH" else 1
    cells = (fields.get(number, "") for number in range(first, max(fields) + 1))
    return separator.join([name, *cells]).rstrip(separator) + "\r"


def timestamp(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y%m%d%H%M%S}+0000" if moment else ""


@lru_cache(maxsize=16)
def _escapes(delimiters: str) -> tuple[re.Pattern[str], dict[str, str]]:
    names = {chr(code): f"X{code:02X}" for code in (*range(32), 127)}
    names |= dict(zip(delimiters, "FSRETP", strict=False))
    sequences = {each: delimiters[3] + name + delimiters[3] for each, name in names.items()}
    return re.compile(f"[{re.escape(''.join(names))}]"), sequences
