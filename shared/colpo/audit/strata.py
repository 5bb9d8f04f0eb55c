"""From tallies to the strata of verification: the action, the Pap and the test's own result."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from operator import attrgetter
from typing import Any

from colpo.audit.rules import Rule
from colpo.audit.scope import Report
from colpo.domain.rules import Action
from colpo.domain.vocabulary import GRADE_OF, Histology
from colpo.quality.verification import Stratum, corrected_accuracy, corrected_estimates

# What a tally must go by, besides the rule's own column.
STRATIFIERS = ("action", "pap", "histology")

Key = tuple[str, str, bool]


class Strata:
    """One test's cases, stratum by stratum. Those on which it is silent are left out."""

    def __init__(self, rows: Iterable[Any], rule: Rule, endpoint: Rule) -> None:
        self._rule, self.endpoint = rule, endpoint
        self.left_out = 0
        self._outcomes: dict[Key, Counter[str | None]] = defaultdict(Counter)
        fields = attrgetter(*STRATIFIERS, rule.column, "cases")
        for action, pap, histology, value, cases in map(fields, rows):
            if (positive := rule.says(value)) is None:
                self.left_out += cases
            else:
                self._outcomes[action, pap, positive][histology] += cases

    def weights(self) -> dict[Key, float]:
        """How many cases each verified one stands for."""
        return {
            key: outcomes.total() / verified
            for key, outcomes in self._outcomes.items()
            if (verified := _count(outcomes, GRADE_OF))
        }

    def tallies(self) -> list[Stratum]:
        # In order, so that sums of floats come out the same every time.
        return [self._stratum(key, self._outcomes[key]) for key in sorted(self._outcomes)]

    def obstacle(self) -> str | None:
        """Why the verified cases cannot stand for all, if they cannot."""
        estimates = corrected_estimates(self.tallies())
        return estimates["sensitivity"].reason or estimates["specificity"].reason

    def accuracy(self) -> Report:
        everyone: Counter[str | None] = Counter()
        for outcomes in self._outcomes.values():
            everyone.update(outcomes)
        placed = self.endpoint.positive | self.endpoint.negative
        return {
            **corrected_accuracy(self.tallies()).as_json(),
            "cases": everyone.total(),
            "left_out": self.left_out,
            "colposcopy_negative": everyone[Histology.COLPOSCOPY_NEGATIVE],
            "counted_apart": _count(everyone, GRADE_OF.keys() - placed),
        }

    def _stratum(self, key: Key, outcomes: Counter[str | None]) -> Stratum:
        action, _, positive = key
        diseased = _count(outcomes, self.endpoint.positive)
        healthy = _count(outcomes, self.endpoint.negative)
        verified, cases = _count(outcomes, GRADE_OF), outcomes.total()
        # A diagnosis that the endpoint cannot place leaves with the cases that it stands for.
        kept = cases if verified == diseased + healthy else cases * (diseased + healthy) / verified
        return Stratum(
            self._name(key), positive, action == Action.COLPOSCOPY, kept, diseased, healthy
        )

    def _name(self, key: Key) -> str:
        action, pap, positive = key
        if self._rule.column in STRATIFIERS:
            return f"{action}, Pap {pap}"
        side = "positive" if positive else "negative"
        return f"{action}, Pap {pap}, {self._rule.label.lower()} {side}"


def head_count(rows: Iterable[Any]) -> dict[str, int]:
    outcomes: Counter[str | None] = Counter()
    for row in rows:
        outcomes[row.histology] += row.cases
    return {"cases": outcomes.total(), "verified": _count(outcomes, GRADE_OF)}


def _count(outcomes: Counter[str | None], diagnoses: Container[str | None]) -> int:
    return sum([cases for diagnosis, cases in outcomes.items() if diagnosis in diagnoses])
