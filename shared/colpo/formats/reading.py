"""The ways in: a file of any format, one message, or held input read again."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import orjson

from colpo.domain.errors import Unusable, quoted
from colpo.domain.events import MAX_MESSAGE_BYTES, Held, Intake
from colpo.formats import json_events, table_events
from colpo.formats.mapping import Mappings, SenderMapping, default_mapping
from colpo.formats.tables import about_file
from colpo.formats.text import (
    BYTE_ORDER_MARK,
    TOO_LARGE,
    encoding_of,
    file_encoding,
    open_lines,
    rereadable,
)
from colpo.formats.workbooks import is_workbook

_JSON = re.compile(r"\s*(\{|\[\s*([{\]]|$))")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_FIRST_LINES = 20


def read_file(path: Path, mapping: SenderMapping | None = None) -> Iterator[Intake]:
    """All that a file holds, streamed. One that is refused whole raises here, before any item."""
    mapping = mapping or default_mapping()
    with about_file(str(path)):
        source = rereadable(path)
        if not is_workbook(source):
            encoding = mapping.character_set or file_encoding(source)
            with open_lines(source, encoding, "replace") as lines:
                top = "".join(line[:200] for line in islice(filter(str.strip, lines), _FIRST_LINES))
            if top and (_JSON.match(top) or path.suffix.lower() in _JSON_SUFFIXES):
                return _naming(path, _json_file(source, encoding, mapping))
    return table_events.read_table(source, mapping)


def read_message(data: bytes, format: str, mapping: SenderMapping | None = None) -> list[Intake]:
    """All that one message holds. It never raises: what cannot be read comes back held."""
    mapping = mapping or default_mapping()
    try:
        if len(data) > MAX_MESSAGE_BYTES:
            raise Unusable(f"the message is {TOO_LARGE}")
        if format != json_events.FORMAT:
            raise Unusable(f"{quoted(format)} is not a format")
        text = data.decode(encoding_of(data)).removeprefix(BYTE_ORDER_MARK)
        if not text.strip():
            raise Unusable("the message is empty")
        return list(_json_text(text.split("\n"), mapping))
    except Unusable as error:
        return [Held(data, str(error), None, format, mapping.name)]


def reread(held: Held, mapping: SenderMapping | None = None) -> list[Intake]:
    """Held input under its sender's mapping as it now stands, or under the one given."""
    if mapping is None:
        mapping = Mappings().named(held.sender) if held.sender else default_mapping()
    elif held.sender is None:
        # The rest of its case was stored under bare ids, and it must join them.
        mapping = mapping.sharing_ids()
    if held.format == table_events.FORMAT:
        return table_events.reread_row(held, mapping)
    return read_message(held.payload, held.format, mapping)


def _naming(path: Path, items: Iterator[Intake]) -> Iterator[Intake]:
    with about_file(str(path)):
        yield from items


def _json_file(path: Path, encoding: str, mapping: SenderMapping) -> Iterator[Intake]:
    with open_lines(path, encoding) as lines:
        yield from _json_text(lines, mapping)


def _json_text(lines: Iterable[str], mapping: SenderMapping) -> Iterator[Intake]:
    """One JSON document over many lines, or one on each line."""
    filled = filter(None, map(str.strip, lines))
    top = list(islice(filled, 2))
    if top and top[0][0] in "{[" and top[0][-1] != "}" and not _starts_anew(top):
        return _json_document(_joined(chain(top, filled)), mapping)
    return chain.from_iterable(_json_document(x.encode(), mapping) for x in chain(top, filled))


def _starts_anew(top: list[str]) -> bool:
    """Whether the first line is a broken object among whole ones, not a document's opening."""
    return top[0][0] == top[-1][0] == "{" and top[0][-1] != "["


def _joined(lines: Iterable[str]) -> bytes:
    document = bytearray()
    for line in lines:
        document += line.encode() + b"\n"
        if len(document) > MAX_MESSAGE_BYTES:
            raise Unusable(f"the JSON document is {TOO_LARGE}; JSON Lines may be of any length")
    return bytes(document)


def _json_document(data: bytes, mapping: SenderMapping) -> Iterator[Intake]:
    if data.startswith(b"["):
        try:
            parts = list(map(orjson.dumps, orjson.loads(data)))
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            parts = [data]
    else:
        parts = [data]
    for part in parts:
        yield json_events.read_json_event(part, mapping)
