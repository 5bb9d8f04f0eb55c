"""Sensitivity, specificity and predictive values, corrected for who was verified."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from colpo.audit.rules import ENDPOINTS, SINGLE_ASSAYS, TRIAGE, Rule
from colpo.audit.scope import Report, Scope
from colpo.audit.strata import STRATIFIERS, Strata, head_count
from colpo.store.audit.filters import Filters


def summary(connection: Connection, filters: Filters) -> Report:
    """The model and the recommendation, with young cases and each basis also on their own."""
    scope = Scope(connection, filters)
    by = (*STRATIFIERS, "predicted", "basis")
    rows = scope.tally(scope.reported, by)
    recent = () if scope.provisional else scope.tally(scope.recent, by)
    by_basis = {
        basis: triage_accuracy([row for row in rows if row.basis == basis], filters)
        for basis in ("complete", "partial")
    }
    return scope.report(
        {
            **triage_accuracy(rows, filters),
            "by_basis": by_basis,
            "recent": triage_accuracy(recent, filters) if recent else None,
        }
    )


def assays(connection: Connection, filters: Filters) -> Report:
    """The model and the recommendation beside each single assay, on the cases that have it."""
    scope, rules = Scope(connection, filters), TRIAGE | SINGLE_ASSAYS
    rows = scope.tally(scope.reported, [*STRATIFIERS, *(rule.column for rule in rules.values())])
    return scope.report({**head_count(rows), "tests": accuracy_of(rules, rows, filters)})


def triage_accuracy(rows: Sequence[Any], filters: Filters) -> Report:
    return {**head_count(rows), **accuracy_of(TRIAGE, rows, filters)}


def accuracy_of(rules: Mapping[str, Rule], rows: Sequence[Any], filters: Filters) -> Report:
    endpoint = ENDPOINTS[filters.endpoint]
    return {
        name: {"label": rule.label, **Strata(rows, rule, endpoint).accuracy()}
        for name, rule in rules.items()
    }
