"""Results by HTTP POST, as FHIR or as result events, and the gateway's health."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import orjson
from redis import Redis, RedisError
from sqlalchemy.exc import SQLAlchemyError

from colpo.bus.sending import send
from colpo.domain.errors import ColpoError
from colpo.domain.events import Held, Ignored, Intake, ResultEvent
from colpo.formats.mapping import Mappings, SenderMapping
from colpo.formats.outbound.fhir import Issue, write_outcome
from colpo.formats.reading import read_message
from colpo.store.accounts import Role, token_holder
from colpo.store.database import Database
from colpo_services.gateway.http import RETRY_SOON, Conversation, HttpRefusal, Request, Response
from colpo_services.gateway.intake import broken_whole
from colpo_services.gateway.peer import Peer
from colpo_services.gateway.unmapped import UnmappedSenders

logger = logging.getLogger(__name__)

_Format = Literal["json", "fhir"]
_FORMATS: dict[str, _Format] = {
    "/results": "json",
    "/fhir": "fhir",
    **{f"/fhir/{kind}": "fhir" for kind in ("Bundle", "DiagnosticReport", "Observation")},
}
_MOST_ISSUES = 100


class HttpIntake:
    def __init__(
        self, redis: Redis, database: Database, mappings: Mappings, ailing: Callable[[], list[str]]
    ) -> None:
        self._redis = redis
        self._database = database
        self._mappings = mappings
        self._unmapped = UnmappedSenders(database, "http")
        self._ailing = ailing

    def serve(self, peer: Peer) -> None:
        Conversation(peer, self._answer).hold()

    def _answer(self, request: Request) -> Response:
        path = request.path.rstrip("/")
        if path == "/health":
            _allow(request, "GET", "HEAD")
            return self._health()
        if path not in _FORMATS:
            raise HttpRefusal(404, "not-found", "POST FHIR to /fhir, and result events to /results")
        _allow(request, "POST")
        try:
            return self._take(request, _FORMATS[path])
        except (RedisError, SQLAlchemyError) as error:
            logger.warning("could not store a request", extra={"error": type(error).__name__})
            cause = "not stored, as a server is down or full: send it again"
            raise HttpRefusal(503, "transient", cause, RETRY_SOON) from None

    def _take(self, request: Request, body_format: _Format) -> Response:
        mapping = self._mapping_of(self._sender(request))
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise HttpRefusal(415, "not-supported", "send the body uncompressed")
        if not (body := request.read_body()).strip():
            raise HttpRefusal(400, "required", "the request has no body")
        items = read_message(body, body_format, mapping)
        send(self._redis, items)
        if broken := broken_whole(items):
            raise HttpRefusal(400, "invalid", broken.cause)
        return _receipt(items)

    def _sender(self, request: Request) -> str:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        account = None
        if scheme.lower() == "bearer":
            with self._database.read() as connection:
                account = token_holder(connection, token.strip())
        if account is None:
            cause = "send `Authorization: Bearer TOKEN`, with a valid token from `colpo user token`"
            raise HttpRefusal(401, "login", cause, ("WWW-Authenticate", "Bearer"))
        if account.role is not Role.SENDER:
            raise HttpRefusal(403, "forbidden", "only an account with the sender role may send")
        return account.name

    def _mapping_of(self, sender: str) -> SenderMapping:
        try:
            mapping = self._mappings.find(sender)
        except ColpoError as error:
            logger.error("a mapping is faulty", extra={"sender": sender})
            raise HttpRefusal(503, "transient", f"not stored: {error}", RETRY_SOON) from None
        return mapping or self._unmapped.mapping_for(sender, self._mappings.default)

    def _health(self) -> Response:
        failing = self._ailing()
        try:
            self._redis.ping()
        except RedisError:
            failing.append("redis")
        try:
            with self._database.read() as connection:
                connection.exec_driver_sql("SELECT 1")
        except SQLAlchemyError:
            failing.append("database")
        report = {"status": "down", "failing": failing} if failing else {"status": "ok"}
        return Response(503 if failing else 200, orjson.dumps(report), "application/json")


def _allow(request: Request, *methods: str) -> None:
    if request.method not in methods:
        allowed = ", ".join(methods)
        raise HttpRefusal(405, "not-supported", f"use {allowed}", ("Allow", allowed))


def _receipt(items: Sequence[Intake]) -> Response:
    """200 if all is usable; 202 if some of it is stored but waits for a person."""
    counts = Counter(map(type, items))
    summary = f"results: {counts[ResultEvent]}, held: {counts[Held]}, ignored: {counts[Ignored]}"
    held = [Issue("warning", "value", f"held: {x.cause}") for x in items if isinstance(x, Held)]
    codes = dict.fromkeys(x.code for x in items if isinstance(x, Ignored))
    ignored = [Issue("information", "not-supported", f"ignored: {code}") for code in codes]
    issues = [Issue("information", "informational", summary), *held, *ignored]
    return Response(202 if held else 200, write_outcome(issues[:_MOST_ISSUES]))
