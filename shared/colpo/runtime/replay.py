"""Giving held input another reading."""

from sqlalchemy import Connection

from colpo.domain.errors import Unusable
from colpo.domain.events import Held
from colpo.domain.panels import Panel
from colpo.formats.mapping import SenderMapping
from colpo.formats.reading import reread
from colpo.store.held import load_held, resolve
from colpo.store.intake import record


def replay_held(
    connection: Connection,
    held_id: int,
    by: str,
    panel: Panel,
    mapping: SenderMapping | None = None,
) -> None:
    """Record what the input now says and release its case, or raise `Unusable`.

    One transaction does both, so that the case is never judged with neither.
    """
    held = load_held(connection, held_id)
    items = reread(held, mapping)
    for item in items:
        # A message's other specimens are held, and replayed, under ids of their own.
        if isinstance(item, Held) and held.specimen_id in (
            None,
            item.specimen_id or held.specimen_id,
        ):
            raise Unusable(item.cause)
    record(connection, items, panel)
    resolve(connection, held_id, "replayed", by)
