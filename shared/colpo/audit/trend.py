"""Accuracy period by period."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, Literal

from sqlalchemy import Connection

from colpo.audit.accuracy import triage_accuracy
from colpo.audit.risk import RISK_COLUMNS, Risks
from colpo.audit.rules import ENDPOINTS
from colpo.audit.scope import Report, Scope, as_json, written
from colpo.audit.workload import referral_rate
from colpo.store.audit.filters import Filters
from colpo.store.audit.tallies import next_month

Period = Literal["month", "quarter", "year"]
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def trend(connection: Connection, filters: Filters, per: Period = "month") -> Report:
    """Every period that has cases. One that ends too recently for its biopsies is provisional."""
    scope, months = Scope(connection, filters), _MONTHS[per]
    periods: dict[date, list[Any]] = {}
    for row in scope.tally(filters, RISK_COLUMNS, per="month"):
        periods.setdefault(row.start, []).append(row)
    for month in list(periods):
        if extra := (month.month - 1) % months:
            start = month.replace(month=month.month - extra)
            periods.setdefault(start, []).extend(periods.pop(month))
    listed = [_period(scope, start, months, periods[start]) for start in sorted(periods)]
    return {"per": per, "periods": listed, "scope": scope.describe()}


def _period(scope: Scope, start: date, months: int, rows: Sequence[Any]) -> Report:
    end = next_month(start.replace(month=start.month + months - 1)) - timedelta(days=1)
    filters = scope.filters.within(start, end)
    return {
        "since": written(filters.first_day),
        "until": written(filters.last_day),
        "provisional": filters.last_day > scope.followed_up_by,
        **triage_accuracy(rows, filters),
        "auc": as_json(Risks.of(rows, ENDPOINTS[filters.endpoint]).auc()),
        "referral_rate": as_json(referral_rate(rows)),
    }
