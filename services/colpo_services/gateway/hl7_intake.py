"""Results over MLLP. A message is answered before the next is read, so answers keep their order."""

import logging

from redis import Redis, RedisError
from sqlalchemy.exc import SQLAlchemyError

from colpo.bus.sending import send
from colpo.domain.errors import ColpoError, Unusable
from colpo.domain.events import Held
from colpo.formats.hl7v2.header import read_header, rejection
from colpo.formats.mapping import Mappings
from colpo.formats.outbound.acks import Answer, write_ack
from colpo.formats.reading import read_message
from colpo.store.database import Database
from colpo_services.gateway.intake import broken_whole
from colpo_services.gateway.mllp import framed, frames
from colpo_services.gateway.peer import Peer
from colpo_services.gateway.unmapped import UnmappedSenders

logger = logging.getLogger(__name__)


class Hl7Intake:
    def __init__(self, redis: Redis, database: Database, mappings: Mappings) -> None:
        self._redis = redis
        self._mappings = mappings
        self._unmapped = UnmappedSenders(database, "mllp")

    def serve(self, peer: Peer) -> None:
        for message, fault in frames(peer):
            peer.proven |= fault is None
            answer = Answer("AR", "207", str(fault)) if fault else self._answer(message)
            if answer.code != "AA":
                logger.warning(
                    "refused a message", extra={"ack": answer.code, "error": answer.error}
                )
            peer.send(framed(write_ack(message, answer)))
            del message  # Or an idle connection would keep it.

    def _answer(self, message: bytes) -> Answer:
        try:
            return self._store(message)
        except (RedisError, SQLAlchemyError):
            return Answer("AR", "207", "not stored, as a server is down or full: send it again")
        except (ColpoError, OSError) as error:  # A mapping is faulty.
            return Answer("AR", "207", f"not stored: {error}")
        except Exception as error:
            logger.exception("a reader failed")
            return Answer("AR", "207", f"not stored: Colpo failed on it ({type(error).__name__})")

    def _store(self, message: bytes) -> Answer:
        try:
            header = read_header(message)
        except Unusable as error:
            send(self._redis, [Held(message, str(error), format="hl7")])
            return Answer("AE", "100", str(error))
        # One ACK answers one header, and only that one is checked.
        if message.count(f"MSH{header.separators}".encode("latin-1")) > 1:
            return Answer("AR", "100", "send each message in an MLLP frame of its own")
        mapping = self._mappings.for_hl7(header.application, header.facility)
        if rejected := rejection(header, mapping):
            return Answer("AR", *rejected)
        if mapping.name is None:  # A facility issues the ids that all its systems use.
            sender = header.facility or header.application
            mapping = self._unmapped.mapping_for(sender, mapping)
        items = read_message(message, "hl7", mapping)
        send(self._redis, items)
        if broken := broken_whole(items):
            return Answer("AE", "102", broken.cause)
        causes = [item.cause for item in items if isinstance(item, Held)]
        return Answer("AA", "0", f"held for a person: {causes[0]}" if causes else "")
