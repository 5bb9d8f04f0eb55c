"""HTTP/1.1 by way of h11, on the same listener and under the same limits as MLLP."""

import logging
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import NamedTuple

import h11

from colpo.domain.errors import ColpoError
from colpo.domain.events import MAX_MESSAGE_BYTES
from colpo.formats.outbound.fhir import MEDIA_TYPE, Issue, write_outcome
from colpo_services.gateway.peer import Crowded, OverLimit, Peer, Stalled, TooLarge

logger = logging.getLogger(__name__)

RETRY_SOON = ("Retry-After", "5")

_Headers = Sequence[tuple[str, str]]
_LIMITS: dict[type[OverLimit], tuple[int, str]] = {
    TooLarge: (413, "too-long"),
    Stalled: (408, "timeout"),
    Crowded: (503, "throttled"),
}


class Request(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    # Nothing of the body is kept until this is called, so a stranger's costs no memory.
    read_body: Callable[[], bytes]


class Response(NamedTuple):
    status: int
    body: bytes
    media_type: str = MEDIA_TYPE
    headers: _Headers = ()


class HttpRefusal(ColpoError):
    def __init__(self, status: int, code: str, cause: str, *headers: tuple[str, str]) -> None:
        super().__init__(cause)
        self.response = Response(
            status, write_outcome([Issue("error", code, cause)]), headers=headers
        )


class Conversation:
    """The requests of one connection, answered in turn."""

    def __init__(self, peer: Peer, answer: Callable[[Request], Response]) -> None:
        self._peer = peer
        self._answer = answer
        self._http = h11.Connection(h11.SERVER)
        self._wants_body = True

    def hold(self) -> None:
        while self._await_request():
            self._peer.begin_message()
            self._send(self._respond())
            self._peer.end_message()
            if self._http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                return
            self._http.start_next_cycle()

    def _await_request(self) -> bool:
        if self._http.trailing_data[0]:
            return True
        self._http.receive_data(data := self._peer.receive())
        return bool(data)

    def _respond(self) -> Response:
        try:
            return self._answer(self._read_head())
        except HttpRefusal as refusal:
            return refusal.response
        except OverLimit as limit:
            retry = [RETRY_SOON] if isinstance(limit, Crowded) else []
            return HttpRefusal(*_LIMITS[type(limit)], str(limit), *retry).response
        except h11.RemoteProtocolError as error:
            cause = f"not a sound HTTP request: {str(error).partition(':')[0]}"
            return HttpRefusal(error.error_status_hint, "structure", cause).response
        except OSError:
            raise
        except Exception:
            logger.exception("a request failed")
            return HttpRefusal(500, "exception", "not stored: Colpo failed on it").response

    def _read_head(self) -> Request:
        self._wants_body = True
        head = self._next()
        assert isinstance(head, h11.Request)
        self._wants_body = head.method != b"HEAD"
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        length = int(headers.get("content-length", 0))
        if not length and "transfer-encoding" not in headers:
            self._next()  # The end of the request, so that the connection can be used again.
        path = head.target.decode("latin-1").partition("?")[0]
        return Request(head.method.decode(), path, headers, lambda: self._read_body(length))

    def _read_body(self, declared_length: int) -> bytes:
        self._peer.proven = True
        if declared_length > MAX_MESSAGE_BYTES:
            raise TooLarge
        if self._http.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        body = bytearray()
        while self._http.their_state is h11.SEND_BODY:
            if isinstance(part := self._next(), h11.Data):
                body += part.data
                self._peer.make_room(len(body))
        return bytes(body)

    def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            if not (data := self._peer.receive()):
                raise ConnectionAbortedError  # A 400 would tell the sender not to try again.
            self._http.receive_data(data)
        return event

    def _send(self, response: Response) -> None:
        headers = [
            ("Content-Type", response.media_type),
            ("Content-Length", str(len(response.body))),
            ("Cache-Control", "no-store"),
            *response.headers,
        ]
        if self._http.their_state is not h11.DONE:
            headers.append(("Connection", "close"))
        reason = HTTPStatus(response.status).phrase
        self._write(
            h11.Response(status_code=response.status, headers=headers, reason=reason),
            h11.Data(response.body if self._wants_body else b""),
            h11.EndOfMessage(),
        )

    def _write(self, *events: h11.Event) -> None:
        self._peer.send(b"".join(self._http.send(event) or b"" for event in events))
