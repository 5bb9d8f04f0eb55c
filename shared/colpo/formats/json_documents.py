"""JSON text as its documents: one over many lines, one on each line, or those of an array."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import orjson

from colpo.domain.errors import Unusable
from colpo.domain.events import MAX_MESSAGE_BYTES
from colpo.formats.text import TOO_LARGE


def split_documents(lines: Iterable[str]) -> Iterator[bytes]:
    """Each in UTF-8. What is not JSON comes out as it is, for its reader to hold."""
    filled = (line for line in map(str.strip, lines) if line and not line.startswith("```"))
    top = list(islice(filled, 2))
    every = chain(top, filled)
    documents = [_joined(every)] if top and _runs_on(top) else map(str.encode, every)
    return chain.from_iterable(map(_members, documents))


def _runs_on(top: list[str]) -> bool:
    """Whether the first line opens a document, and is not a whole or a broken one among many."""
    first = top[0]
    if first[0] == "[":
        return first[-1] != "]" and first[1:].lstrip()[:1] in ("", "{")
    return first[0] == "{" and first[-1] != "}" and (top[-1][0] != "{" or first[-1] == "[")


def _joined(lines: Iterable[str]) -> bytes:
    document = bytearray()
    for line in lines:
        document += line.encode() + b"\n"
        if len(document) > MAX_MESSAGE_BYTES:
            raise Unusable(f"the JSON document is {TOO_LARGE}; JSON Lines may be of any length")
    return bytes(document)


def _members(document: bytes) -> Iterator[bytes]:
    try:
        members = orjson.loads(document) if document.startswith(b"[") else None
        orjson.dumps(members)  # It reads deeper nesting than it writes.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        members = None
    return iter([document]) if members is None else map(orjson.dumps, members)
