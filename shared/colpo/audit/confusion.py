"""The model's four classes against histology's."""

from collections import Counter

from sqlalchemy import Connection

from colpo.audit.rules import ENDPOINTS, MODEL
from colpo.audit.scope import Report, Scope
from colpo.audit.strata import STRATIFIERS, Strata, head_count
from colpo.domain.vocabulary import GRADE_OF, Grade
from colpo.store.audit.filters import Filters


def confusion(connection: Connection, filters: Filters) -> Report:
    """`counts[predicted][histology]` are verified cases; `estimated` weighs them up to all."""
    scope = Scope(connection, filters)
    rows = scope.tally(scope.reported, (*STRATIFIERS, "predicted"))
    strata = Strata(rows, MODEL, ENDPOINTS["CIN2+"])
    weights = strata.weights()
    counts: Counter[tuple[str, str]] = Counter()
    estimated = {predicted: dict.fromkeys(map(str, Grade), 0.0) for predicted in map(str, Grade)}
    for action, pap, histology, predicted, cases in sorted(
        tuple(row) for row in rows if row.predicted and row.histology in GRADE_OF
    ):
        grade = GRADE_OF[histology]
        counts[predicted, grade] += cases
        estimated[predicted][grade] += cases * weights[action, pap, predicted in MODEL.positive]
    caution = strata.obstacle()
    return scope.report(
        {
            **head_count(rows),
            "left_out": strata.left_out,
            "classes": list(estimated),
            "counts": {row: {col: counts[row, col] for col in estimated} for row in estimated},
            "estimated": None if caution else estimated,
            "caution": caution,
        }
    )
