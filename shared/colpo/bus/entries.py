"""Entries of `colpo:results`: what senders may write, and what Colpo's own senders write."""

from collections.abc import Mapping

import orjson

from colpo.bus.streams import DATA_FIELD
from colpo.domain.events import Held, Ignored, Intake, ResultEvent
from colpo.domain.validation import named_specimen, read_json

_HELD, _IGNORED = b"__held__", b"__ignored__"
_FASTSTREAM_ENVELOPE = b"\x89BIN"


def encode(item: Intake) -> tuple[bytes, ...]:
    """The entry's field names and values, in turn."""
    if isinstance(item, ResultEvent):
        return DATA_FIELD, item.to_json()
    if isinstance(item, Ignored):
        return _IGNORED, item.code.encode(errors="replace")
    about = {name: getattr(item, name) for name in ("cause", "specimen_id", "format", "sender")}
    return _HELD, orjson.dumps(about), b"payload", item.payload


def decode(entry: Mapping[bytes, bytes]) -> Intake:
    """Whatever the entry holds. It never raises: what cannot be used comes back held."""
    data = entry.get(DATA_FIELD)
    if data is not None:
        return read_json(_unwrapped(data) if data.startswith(_FASTSTREAM_ENVELOPE) else data)
    if _IGNORED in entry:
        return Ignored(entry[_IGNORED].decode(errors="replace"))
    return (_HELD in entry and _sent_as_held(entry)) or _flat(entry)


def _unwrapped(data: bytes) -> bytes:
    from faststream.redis.parser import BinaryMessageFormatV1  # Senders need not load FastStream.

    return BinaryMessageFormatV1.parse(data)[0]


def _sent_as_held(entry: Mapping[bytes, bytes]) -> Held | None:
    try:
        about = orjson.loads(entry[_HELD])
        sender = about["sender"] and str(about["sender"])
        return Held(
            entry[b"payload"],
            str(about["cause"]),
            named_specimen(about),
            str(about["format"]),
            sender,
        )
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return None


def _flat(entry: Mapping[bytes, bytes]) -> ResultEvent | Held:
    try:
        return read_json(orjson.dumps({k.decode(): value.decode() for k, value in entry.items()}))
    except UnicodeDecodeError:
        payload = b"\n".join(b"%b=%b" % field for field in entry.items())
        specimen_id = entry.get(b"specimen_id", b"").decode(errors="replace")
        return Held(payload, "a field is not UTF-8", named_specimen({"specimen_id": specimen_id}))
