"""One connection, and the time and memory that a message on it may take."""

import math
import socket
import threading
import time
from contextlib import suppress

from colpo.domain.errors import ColpoError
from colpo.domain.events import MAX_MESSAGE_BYTES

SMALL_BYTES = 256 * 1024
LARGE_AT_ONCE = 4
STALLS_PER_MESSAGE = 10

_CHUNK_BYTES = 64 * 1024
_LINGER_SECONDS = 2


class OverLimit(ColpoError):
    """A message cannot be taken whole. The cause names the limit."""


class TooLarge(OverLimit):
    def __init__(self) -> None:
        super().__init__(f"the message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB")


class Stalled(OverLimit):
    pass


class Crowded(OverLimit):
    pass


class Limits:
    """What the connections of one listener share."""

    def __init__(self, stall_seconds: float) -> None:
        self.stall_seconds = stall_seconds
        self.message_seconds = stall_seconds * STALLS_PER_MESSAGE
        # Large messages take turns, which bounds memory and never holds a small one up.
        self.large_turns = threading.Semaphore(LARGE_AT_ONCE)


class Peer:
    def __init__(self, connection: socket.socket, limits: Limits) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        self.socket = connection
        self.limits = limits
        self.proven = False  # It has sent a real message, as a port scanner never does.
        self.heard_at = time.monotonic()
        self.dismissed = False
        self.answer_by = math.inf  # When to stop waiting, if we are the ones who asked.
        self._deadline = math.inf
        self._has_turn = False

    def receive(self) -> bytes:
        """More bytes, or none if the other side has left. It waits long only between messages."""
        if self.dismissed:
            return b""
        self.socket.settimeout(self._patience())
        try:
            data = self.socket.recv(_CHUNK_BYTES)
        except TimeoutError:
            raise self._stalled() from None
        self.heard_at = time.monotonic()
        return data

    def send(self, data: bytes) -> None:
        self.socket.settimeout(self.limits.stall_seconds)
        self.socket.sendall(data)

    def begin_message(self) -> None:
        self._deadline = time.monotonic() + self.limits.message_seconds

    def make_room(self, size: int) -> None:
        """Call as a message grows to `size` bytes."""
        if size > MAX_MESSAGE_BYTES:
            raise TooLarge
        if size > SMALL_BYTES and not self._has_turn:
            self._has_turn = self.limits.large_turns.acquire(timeout=self.limits.stall_seconds)
            if not self._has_turn:
                raise Crowded(f"{LARGE_AT_ONCE} large messages are arriving; send this one again")

    def free_room(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self.limits.large_turns.release()

    def end_message(self) -> None:
        self._deadline = math.inf
        self.free_room()

    def dismiss(self, how: int) -> None:
        """From another thread: wake this connection's own, and have it leave."""
        self.dismissed = True
        with suppress(OSError):
            # An SSLSocket's own shutdown would leave the other thread speaking in clear.
            socket.socket.shutdown(self.socket, how)

    def close(self) -> None:
        """Closing on unread input would reset the connection, and could lose the last answer."""
        self.free_room()
        deadline = time.monotonic() + _LINGER_SECONDS
        with self.socket, suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            self.socket.settimeout(_LINGER_SECONDS)
            while time.monotonic() < deadline and self.socket.recv(_CHUNK_BYTES):
                pass

    def _patience(self) -> float | None:
        left = min(self._deadline, self.answer_by) - time.monotonic()
        if left == math.inf:
            return None
        if left <= 0:
            raise self._stalled()
        return min(left, self.limits.stall_seconds)

    def _stalled(self) -> Stalled:
        return Stalled(
            f"the message did not end: it may pause for {self.limits.stall_seconds:g} s,"
            f" and take {self.limits.message_seconds:g} s in all"
        )
