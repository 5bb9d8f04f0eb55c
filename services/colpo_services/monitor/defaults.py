"""When the monitor sets a baseline itself, so that a lab that chooses none still has alarms."""

from datetime import date, timedelta

from sqlalchemy import Connection

from colpo.store.audit.filters import Filters
from colpo.store.audit.settings import AuditSettings
from colpo.store.audit.tallies import has_cases
from colpo.store.monitor import THE_MONITOR, Period, current_period, list_alarms
from colpo.store.monitor_queries import first_arrival, first_baseline_end

_FIRST_STAGE, _RESULTS_ARE_IN = timedelta(weeks=4), timedelta(weeks=1)
# Seldom, since a new baseline takes in the days on which the charts had gathered evidence.
_LATER_STAGES = (timedelta(weeks=13), timedelta(days=365))


def default_last_day(connection: Connection, today: date) -> date | None:
    """The end of the year that should now become the baseline, if any should."""
    if (period := current_period(connection)) is None:
        began, last = first_arrival(connection), today - _RESULTS_ARE_IN
        return last if began and last - began >= _FIRST_STAGE else None
    if not _may_grow(connection, period):
        return None
    ends = (first_baseline_end(connection) - _FIRST_STAGE + stage for stage in _LATER_STAGES)
    ready = AuditSettings.load().followed_up_by(today)
    return max((end for end in ends if period.last_day < end <= ready), default=None)


def _may_grow(connection: Connection, period: Period) -> bool:
    """Not once it holds a whole year, nor into a fault that nobody has looked at."""
    opening = Filters(since=period.first_day, until=period.first_day + _FIRST_STAGE)
    return (
        period.set_by == THE_MONITOR
        and not has_cases(connection, opening)
        and not any(alarm.open for alarm in list_alarms(connection))
    )
