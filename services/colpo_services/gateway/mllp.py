"""MLLP framing: a vertical tab, the message, then a file separator and a carriage return."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from colpo.domain.errors import ColpoError
from colpo_services.gateway.peer import OverLimit, Peer, Stalled

_START, _END = b"\x0b", b"\x1c\r"
# A frame's end, or the start of the next from a sender that gave this one up.
_BOUNDARY = re.compile(rb"\x1c[\r\n]|\x0bMSH")
_OVERLAP = len(b"\x0bMSH") - 1
_HEAD_BYTES = 8192


class Frame(NamedTuple):
    """A whole message, or the beginning of one with the reason why the rest is missing."""

    content: bytes
    fault: ColpoError | None = None


def framed(message: bytes) -> bytes:
    return _START + message + _END


def frames(peer: Peer) -> Iterator[Frame]:
    """The peer's messages in turn, until it leaves, stalls or turns out not to speak MLLP."""
    pending = bytearray()
    try:
        while _await_start(peer, pending):
            peer.begin_message()
            yield from _take_frame(peer, pending)
            peer.end_message()
    except EOFError:
        return
    except ColpoError as fault:
        yield Frame(bytes(pending[:_HEAD_BYTES]), fault)


def _await_start(peer: Peer, pending: bytearray) -> bool:
    while not pending or pending[0] in b"\r\n \0":
        pending[:] = pending.lstrip(b"\r\n \0") or peer.receive()
        if not pending:
            return False
    # Skipping ahead to a frame would let a web page smuggle one in, as the body of a POST.
    if not pending.startswith(_START):
        raise ColpoError("not MLLP: send 0x0B, the message, then 0x1C 0x0D")
    del pending[:1]
    return True


def _take_frame(peer: Peer, pending: bytearray) -> Iterator[Frame]:
    try:
        end = _await_boundary(peer, pending)
    except Stalled:
        raise
    except OverLimit as fault:
        peer.free_room()
        yield Frame(bytes(pending[:_HEAD_BYTES]), fault)
        _skip_frame(peer, pending)
        return
    restarted = pending[end] == _START[0]
    cut_short = ColpoError("the next message began before this one ended") if restarted else None
    yield Frame(bytes(memoryview(pending)[:end]), cut_short)
    del pending[: end if restarted else end + len(_END)]


def _await_boundary(peer: Peer, pending: bytearray) -> int:
    searched = 0
    while not (boundary := _BOUNDARY.search(pending, searched)):
        searched = max(0, len(pending) - _OVERLAP)
        peer.make_room(searched)
        pending += _more(peer)
    peer.make_room(boundary.start())
    return boundary.start()


def _skip_frame(peer: Peer, pending: bytearray) -> None:
    """Read on without keeping anything, so that a sender still writing gets to read its answer."""
    try:
        while not (boundary := _BOUNDARY.search(pending)):
            del pending[:-_OVERLAP]
            pending += _more(peer)
    except Stalled:
        raise EOFError from None  # It has had its answer.
    del pending[: boundary.start() if boundary[0].startswith(_START) else boundary.end()]


def _more(peer: Peer) -> bytes:
    if data := peer.receive():
        return data
    raise EOFError
