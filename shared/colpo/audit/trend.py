"""Accuracy period by period."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Literal

from sqlalchemy import Connection

from colpo.audit.accuracy import triage_accuracy
from colpo.audit.risk import RISK_COLUMNS, Risks
from colpo.audit.rules import ENDPOINTS, MODEL, VERIFIED
from colpo.audit.scope import Report, Scope, as_json, written
from colpo.audit.strata import STRATIFIERS, Strata
from colpo.audit.workload import referral_rate
from colpo.store.audit.filters import Filters
from colpo.store.audit.tables import AnyRow
from colpo.store.audit.tallies import describe_profiles, next_month

Period = Literal["month", "quarter", "year"]
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def trend(
    connection: Connection, filters: Filters, per: Period = "month", *, with_auc: bool = True
) -> Report:
    """Every period that has cases. One that ends too recently for its biopsies is provisional."""
    scope, months = Scope(connection, filters), _MONTHS[per]
    counts = _by_period(scope.tally(filters, (*STRATIFIERS, "predicted"), per="month"), months)
    periods = {
        start: _period(scope, filters.within(start, _end(start, months)), counts[start])
        for start in sorted(counts)
    }
    if with_auc:  # Apart, since there are ten times as many rows with the risk as without.
        risks = _by_period(scope.tally(filters, ["id"], VERIFIED, per="month"), months)
        profiles = describe_profiles(scope.tables, RISK_COLUMNS, VERIFIED)
        for start, period in periods.items():
            strata = Strata(counts[start], MODEL, ENDPOINTS[filters.endpoint])
            rows = ((*profiles[key], cases) for _, key, cases in risks[start])
            period["auc"] = as_json(Risks.of(strata, rows).auc())
    return {"per": per, "periods": list(periods.values()), "scope": scope.describe()}


def _by_period(rows: Sequence[AnyRow], months: int) -> dict[date, list[AnyRow]]:
    starts = {
        month: month.replace(month=month.month - (month.month - 1) % months)
        for month in {row[0] for row in rows}
    }
    periods = defaultdict(list)
    for row in rows:
        periods[starts[row[0]]].append(row)
    return periods


def _end(start: date, months: int) -> date:
    return next_month(start.replace(month=start.month + months - 1)) - timedelta(days=1)


def _period(scope: Scope, filters: Filters, counts: Sequence[AnyRow]) -> Report:
    return {
        "since": written(filters.first_day),
        "until": written(filters.last_day),
        "provisional": filters.last_day > scope.followed_up_by,
        **triage_accuracy(counts, filters),
        "referral_rate": as_json(referral_rate(counts)),
    }
