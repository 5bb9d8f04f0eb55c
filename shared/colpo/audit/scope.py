"""What every report starts from: which tables, which instant, and which cases are old enough."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Any

from sqlalchemy import Connection

from colpo.store.audit import tallies
from colpo.store.audit.filters import Filters
from colpo.store.audit.overview import waiting_to_link
from colpo.store.audit.record import Record
from colpo.store.audit.settings import AuditSettings, stored_window
from colpo.store.audit.snapshot import Extent, snapshot
from colpo.store.audit.tables import AnyRow

Report = dict[str, Any]
_DAY = timedelta(days=1)


class Scope:
    def __init__(
        self,
        connection: Connection,
        filters: Filters,
        *,
        about_biopsies: bool = False,
        patient_id: str | None = None,
    ) -> None:
        """The keywords say how much must be derived afresh, if the stored links will not do."""
        settings, in_force = AuditSettings.load(), stored_window(connection)
        self.filters = filters
        self.record = Record(connection, filters.as_of)
        self.today = (filters.as_of or datetime.now(UTC)).date()
        self.followed_up_by = settings.followed_up_by(self.today)
        asked = settings.link_window_days
        self.window_days = in_force if asked is None else asked
        self._is_live = filters.as_of is None and self.window_days == in_force
        first_day = filters.first_day - timedelta(days=self.window_days if about_biopsies else 0)
        extent = Extent(filters.as_of, self.window_days, first_day, filters.last_day, patient_id)
        self.tables = connection if self._is_live else snapshot(connection, extent)

    @cached_property
    def provisional(self) -> bool:
        """No case is old enough for its biopsy to be in."""
        return not tallies.has_cases(self.tables, self.filters.within(until=self.followed_up_by))

    @property
    def reported(self) -> Filters:
        """The cases on which accuracy is reported."""
        return self.filters if self.provisional else self.filters.within(until=self.followed_up_by)

    @property
    def recent(self) -> Filters:
        """The cases too young for their biopsies to be in."""
        return self.filters.within(since=self.followed_up_by + _DAY)

    def by_window(self, filters: Filters) -> tuple[Filters, Filters]:
        """The cases whose linking window has closed, and those whose window is still open."""
        opened = self.today - timedelta(days=self.window_days)
        return filters.within(until=opened - _DAY), filters.within(since=opened)

    def tally(
        self,
        filters: Filters,
        by: Iterable[str],
        *where: tallies.Condition,
        per: tallies.Span | None = None,
    ) -> Sequence[AnyRow]:
        return tallies.tally(self.tables, filters, by, *where, per=per)

    def describe(self) -> Report:
        """What a report must say of itself to be made again."""
        return {
            **self.filters.model_dump(mode="json", exclude_none=True),
            "window_days": self.window_days,
            "followed_up_by": written(self.followed_up_by),
            "waiting_to_link": waiting_to_link(self.tables) if self._is_live else 0,
        }

    def report(self, body: Report) -> Report:
        """A report on the `reported` cases."""
        return {**body, "provisional": self.provisional, "scope": self.describe()}


def as_json(figures: Any) -> Report:
    return asdict(figures)


def written(moment: date | None) -> str | None:
    """A day or an instant, as JSON has it."""
    return moment.isoformat().replace("+00:00", "Z") if moment else None
