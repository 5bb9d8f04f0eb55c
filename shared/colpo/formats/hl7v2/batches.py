"""The messages of a file: one after another, with or without batch wrappers or MLLP frames."""

import re
from collections.abc import Iterable, Iterator

from colpo.domain.events import MAX_MESSAGE_BYTES
from colpo.formats.hl7v2.segments import PADDING

_BOUNDARY = re.compile(rf"[{PADDING}]*(MSH|FHS|BHS|BTS|FTS)([^\w\s]\s*(\d{{0,9}})|\s*$)")


class Shortfall(str):
    """A batch's trailer, which counts more messages than came."""

    __slots__ = ()


def starts_message(line: str) -> bool:
    return _BOUNDARY.match(line) is not None


def split_messages(lines: Iterable[str]) -> Iterator[str]:
    """Text outside any message comes out as one too, to be held and not lost."""
    message: list[str] = []
    size = count = 0
    for line in lines:
        if boundary := _BOUNDARY.match(line):
            yield from _whole(message)
            message, size = [], 0
            count = {"MSH": count + 1, "BTS": count}.get(boundary[1], 0)
            if boundary[1] == "BTS" and int(boundary[3] or 0) > count:
                yield Shortfall(line)
            if boundary[1] != "MSH":
                continue
        if size <= MAX_MESSAGE_BYTES:  # Enough for the message to be refused for its size.
            message.append(line)
            size += len(line)
    yield from _whole(message)


def _whole(lines: list[str]) -> list[str]:
    text = "".join(lines)
    return [text] if text.strip(PADDING) else []
