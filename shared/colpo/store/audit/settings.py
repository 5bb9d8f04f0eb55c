"""The audit's settings."""

from datetime import date, timedelta

from pydantic import Field
from sqlalchemy import Connection, select

from colpo.domain.linking import DEFAULT_WINDOW_DAYS, LOOK_BACK_DAYS
from colpo.settings import Environment
from colpo.store.audit.tables import audit_settings
from colpo.store.batches import dialect_of, insert_into

_WINDOW = "link_window_days"
_STORED_WINDOW = select(audit_settings.c.value).where(audit_settings.c.name == _WINDOW)


class AuditSettings(Environment):
    # Unset, the scoring worker takes the default, and a report takes the worker's.
    link_window_days: int | None = Field(default=None, ge=0, le=LOOK_BACK_DAYS)
    follow_up_weeks: int = Field(default=14, ge=0, le=520)

    def followed_up_by(self, today: date) -> date:
        """The last day whose cases are old enough for their biopsies to be in."""
        return today - timedelta(weeks=self.follow_up_weeks)


def stored_window(connection: Connection) -> int:
    """The linking window, in days, by which this database's links are made."""
    days: int | None = connection.scalar(_STORED_WINDOW)
    return DEFAULT_WINDOW_DAYS if days is None else days


def store_window(connection: Connection, days: int) -> None:
    statement = insert_into(dialect_of(connection), audit_settings).values(name=_WINDOW, value=days)
    connection.execute(
        statement.on_conflict_do_update(index_elements=["name"], set_={"value": days})
    )
