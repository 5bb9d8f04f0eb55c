"""Storing a batch so that an item which the database refuses cannot block its neighbours."""

from collections.abc import Sequence

from sqlalchemy.exc import DataError, IntegrityError

from colpo.domain.events import Held, Intake, ResultEvent
from colpo.domain.panels import Panel
from colpo.store.database import Database
from colpo.store.intake import PreparedIntake, Recorded, record


def store(database: Database, items: Sequence[Intake], panel: Panel) -> Recorded:
    """Record the items, halving a refused batch until the culprit can be held by itself."""
    prepared = PreparedIntake(items, panel)
    try:
        with database.write() as connection:
            return prepared.record(connection)
    except (DataError, IntegrityError) as error:
        if len(items) > 1:
            middle = len(items) // 2
            halves = (store(database, half, panel) for half in (items[:middle], items[middle:]))
            return Recorded(*map(sum, zip(*halves, strict=True)))
        with database.write() as connection:
            return record(connection, [_refused(items[0], type(error.orig).__name__)], panel)


def _refused(item: Intake, reason: str) -> Held:
    cause = f"the database refused it ({reason})"
    if isinstance(item, ResultEvent):
        return Held(item.to_json(), cause, item.specimen_id)
    return Held(item.payload if isinstance(item, Held) else item.code.encode(), cause)
