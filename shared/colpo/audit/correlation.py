"""Cytology against histology."""

from sqlalchemy import Connection

from colpo.audit.rules import DISCREPANT_GRADES, PAP_GRADES, VERIFIED
from colpo.audit.scope import Report, Scope
from colpo.domain.vocabulary import GRADE_OF, Grade
from colpo.store.audit.filters import Filters


def correlation(connection: Connection, filters: Filters) -> Report:
    """`counts[pap][histology]` of all the period's verified cases, and how far apart they are."""
    scope, grades = Scope(connection, filters), list(map(str, Grade))
    counts = {pap.value: dict.fromkeys(grades, 0) for pap in PAP_GRADES}
    gaps = dict.fromkeys(("agreeing", "one_grade_apart", "under_called", "over_called"), 0)
    for pap, histology, cases in scope.tally(filters, ("pap", "histology"), VERIFIED):
        if pap in PAP_GRADES:
            counts[pap][GRADE_OF[histology]] += cases
            gaps[_gap(grades.index(GRADE_OF[histology]) - PAP_GRADES[pap])] += cases
    body = {"pairs": sum(gaps.values()), **gaps, "classes": grades, "counts": counts}
    return {**body, "scope": scope.describe()}


def _gap(above_pap: int) -> str:
    if abs(above_pap) < DISCREPANT_GRADES:
        return "one_grade_apart" if above_pap else "agreeing"
    return "under_called" if above_pap > 0 else "over_called"
