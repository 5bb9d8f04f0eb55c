"""Which sender came first. It decides whose ids are whose, so it belongs to the record."""

from sqlalchemy import select

from colpo.store.batches import dialect_of, insert_into
from colpo.store.database import Database
from colpo.store.gateway_tables import first_senders


def first_sender(database: Database, listener: str, claimant: str) -> str:
    """The listener's first sender, who is the claimant if there was none."""
    with database.write() as connection:
        claim = insert_into(dialect_of(connection), first_senders).on_conflict_do_nothing()
        connection.execute(claim, {"listener": listener, "name": claimant})
        first = select(first_senders.c.name).where(first_senders.c.listener == listener)
        return str(connection.scalar(first))
