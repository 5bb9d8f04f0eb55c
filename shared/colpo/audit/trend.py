"""Accuracy period by period."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, Literal

from sqlalchemy import Connection

from colpo.audit.accuracy import triage_accuracy
from colpo.audit.risk import RISK_COLUMNS, Risks
from colpo.audit.rules import ENDPOINTS, MODEL
from colpo.audit.scope import Report, Scope, as_json, written
from colpo.audit.strata import STRATIFIERS, Strata
from colpo.audit.workload import referral_rate
from colpo.store.audit.filters import Filters
from colpo.store.audit.monthly import Monthly
from colpo.store.audit.tallies import next_month

Period = Literal["month", "quarter", "year"]
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def trend(
    connection: Connection, filters: Filters, per: Period = "month", *, with_auc: bool = True
) -> Report:
    """Every period that has cases. One that ends too recently for its biopsies is provisional."""
    scope, months = Scope(connection, filters), _MONTHS[per]
    monthly = Monthly(scope.tables, filters, RISK_COLUMNS)
    counts = monthly.tally((*STRATIFIERS, "predicted"), months)
    periods = {
        start: _period(scope, filters.within(start, _end(start, months)), rows)
        for start, rows in counts.items()
    }
    if with_auc:  # Apart, since there are ten times as many rows with the risk as without.
        for start, risks in monthly.tally(RISK_COLUMNS, months).items():
            strata = Strata(counts[start], MODEL, ENDPOINTS[filters.endpoint])
            periods[start]["auc"] = as_json(Risks.of(strata, risks).auc())
    return {"per": per, "periods": list(periods.values()), "scope": scope.describe()}


def _end(start: date, months: int) -> date:
    return next_month(start.replace(month=start.month + months - 1)) - timedelta(days=1)


def _period(scope: Scope, filters: Filters, counts: Sequence[Any]) -> Report:
    return {
        "since": written(filters.first_day),
        "until": written(filters.last_day),
        "provisional": filters.last_day > scope.followed_up_by,
        **triage_accuracy(counts, filters),
        "referral_rate": as_json(referral_rate(counts)),
    }
