"""The FastStream subscriber of `colpo:results`, which hands over whole batches untouched."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from faststream import AckPolicy, StreamMessage
from faststream.redis import RedisBroker, StreamSub

from colpo.bus.groups import Membership
from colpo.bus.streams import TIMEOUT_SECONDS

Handler = Callable[[Sequence[bytes], Sequence[Mapping[bytes, bytes]]], None]


def subscribed_broker(
    url: str, membership: Membership, batch_size: int, handle: Handler
) -> RedisBroker:
    """A broker, not yet started, that calls `handle` with each batch's ids and entries."""
    broker = RedisBroker(
        url,
        socket_timeout=TIMEOUT_SECONDS,
        apply_types=False,
        # It would log each batch, and exceptions that quote patient data.
        logger=None,  # type: ignore[arg-type]
    )
    stream = StreamSub(
        membership.stream,
        group=membership.group,
        consumer=membership.consumer,
        batch=True,
        max_records=batch_size,
        polling_interval=2000,
    )

    # FastStream's own parser fails a whole batch for one entry that is not UTF-8 or JSON.
    @broker.subscriber(
        stream=stream, ack_policy=AckPolicy.MANUAL, parser=_parse, decoder=_decode, no_reply=True
    )
    async def on_batch(batch: Mapping[str, Any]) -> None:
        handle(batch["message_ids"], batch["data"])

    return broker


async def _parse(batch: Mapping[str, Any]) -> StreamMessage[Any]:
    return StreamMessage(raw_message=batch, body=b"")


async def _decode(message: StreamMessage[Any]) -> Any:
    return message.raw_message
