"""A shadow model beside the active one, on the cases that both scored."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection

from colpo.audit.accuracy import accuracy_of
from colpo.audit.risk import RISK_COLUMNS, Risks
from colpo.audit.rules import ENDPOINTS, MODEL, SHADOW, TRIAGE
from colpo.audit.scope import Report, Scope, as_json
from colpo.audit.strata import Strata, head_count
from colpo.domain.rules import Action
from colpo.quality.comparisons import compare_paired
from colpo.store.audit.filters import Filters
from colpo.store.audit.tables import audit_profiles

_COLUMNS = (*RISK_COLUMNS, "shadow_model_id", "shadow_action", "shadow_predicted", "shadow_risk")


def shadow(connection: Connection, filters: Filters) -> Report:
    """One comparison for each model that has run in the shadow."""
    scope = Scope(connection, filters)
    by_model: dict[str, list[Any]] = {}
    for row in scope.tally(scope.reported, _COLUMNS, audit_profiles.c.shadow_model_id.is_not(None)):
        by_model.setdefault(row.shadow_model_id, []).append(row)
    shadows = [
        {"shadow_model_id": model_id, **_compare(by_model[model_id], filters)}
        for model_id in sorted(by_model)
    ]
    return scope.report({"shadows": shadows})


def _compare(rows: Sequence[Any], filters: Filters) -> Report:
    both = [row for row in rows if row.predicted and row.shadow_predicted]
    strata = Strata(both, MODEL, ENDPOINTS[filters.endpoint])
    risks = Risks.of(strata, map(attrgetter(*RISK_COLUMNS, "shadow_risk", "cases"), both), models=2)
    difference = None if strata.obstacle() else as_json(compare_paired(risks.roc(1), risks.roc(0)))
    return {
        **head_count(rows),
        "tests": accuracy_of(TRIAGE | SHADOW, rows, filters),
        "auc": as_json(risks.auc(0)),
        "shadow_auc": as_json(risks.auc(1)),
        "shadow_less_active": difference,
        "referrals_added": _referred_only_by(rows, "shadow_action", "action"),
        "referrals_dropped": _referred_only_by(rows, "action", "shadow_action"),
    }


def _referred_only_by(rows: Sequence[Any], one: str, other: str) -> int:
    return sum(
        row.cases for row in rows if getattr(row, one) == Action.COLPOSCOPY != getattr(row, other)
    )
