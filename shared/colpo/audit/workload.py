"""What triage asks of the clinic, and how long women wait for it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection

from colpo.audit.rules import ENDPOINTS, RECOMMENDATION, REFERRED
from colpo.audit.scope import Report, Scope, as_json
from colpo.domain.rules import Action
from colpo.quality.intervals import Estimate, wilson
from colpo.store.audit.filters import Filters
from colpo.store.audit.tallies import TURNAROUNDS, tally


def workload(connection: Connection, filters: Filters) -> Report:
    """Of all the period's cases; but colposcopies per CIN2+ only of those old enough."""
    scope = Scope(connection, filters)
    rows = tally(scope.tables, filters, ("action", "days"), of=TURNAROUNDS)
    actions = _by_action(rows)
    return scope.report(
        {
            "cases": actions.total(),
            "actions": {action.value: actions[action] for action in Action},
            "referral_rate": as_json(referral_rate(rows)),
            **_yield(scope.tally(scope.reported, ["histology"], REFERRED)),
            "turnaround_days": _turnaround([row for row in rows if row.days is not None]),
        }
    )


def referral_rate(rows: Sequence[Any]) -> Estimate:
    """Among the cases that got a recommendation."""
    actions = _by_action(rows)
    others = sum(actions[action] for action in RECOMMENDATION.negative)
    return wilson(actions[Action.COLPOSCOPY], actions[Action.COLPOSCOPY] + others)


def _by_action(rows: Sequence[Any]) -> Counter[str]:
    actions: Counter[str] = Counter()
    for row in rows:
        actions[row.action] += row.cases
    return actions


def _yield(referred: Sequence[Any]) -> Report:
    sides = [(ENDPOINTS["CIN2+"].says(row.histology), row.cases) for row in referred]
    examined = sum(cases for diseased, cases in sides if diseased is not None)
    found = sum(cases for diseased, cases in sides if diseased)
    share = wilson(found, examined)
    each = (
        Estimate(examined / found, 1 / share.upper, 1 / share.lower)
        if share.lower and share.upper
        else Estimate.unknown("no referred woman has CIN2+")
    )
    return {
        "colposcopies": examined,
        "cin2_plus": found,
        "colposcopies_per_cin2_plus": as_json(each),
    }


def _turnaround(rows: Sequence[Any]) -> Report:
    days, cases = [row.days for row in rows], [row.cases for row in rows]

    def percentile(rank: int) -> int | None:
        return (
            int(np.percentile(days, rank, weights=cases, method="inverted_cdf")) if rows else None
        )

    return {
        "cases": sum(cases),
        "median": percentile(50),
        "p90": percentile(90),
        "p99": percentile(99),
    }
