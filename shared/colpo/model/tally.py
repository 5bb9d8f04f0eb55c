"""Cases with their repeats collapsed: most women share their pattern of results with others."""

from typing import NamedTuple, Self

import numpy as np

from colpo.model.networks import Floats, Integers, goes_to_mlp, without_pap


class Tally(NamedTuple):
    """Distinct patterns, each with its total weight in every class."""

    patterns: Floats
    weights: Floats

    @classmethod
    def of(cls, features: Floats, labels: Integers, weights: Floats, classes: int) -> Self:
        counted = weights > 0
        patterns, pattern_of = distinct_rows(features[counted])
        totals = np.zeros((len(patterns), classes))
        np.add.at(totals, (pattern_of, labels[counted]), weights[counted])
        return cls(patterns, totals)

    def for_pnn(self) -> "Tally":
        rows = ~goes_to_mlp(self.patterns)
        return Tally(self.patterns[rows], self.weights[rows])

    def for_mlp(self) -> "Tally":
        rows = goes_to_mlp(self.patterns)
        return Tally(without_pap(self.patterns[rows]), self.weights[rows])

    def error(self, scores: Floats) -> float:
        """The share of the weight that is misclassified, given each pattern's class scores."""
        if not len(scores):
            return 0.0
        right = self.weights[np.arange(len(scores)), scores.argmax(axis=1)].sum()
        # Rounded, so that equal errors tie whatever the order in which they were summed.
        return round(float(1 - right / self.weights.sum()), 12)


def distinct_rows(features: Floats) -> tuple[Floats, Integers]:
    """The distinct rows and each row's place among them: `np.unique(axis=0)`, but far quicker."""
    order = np.lexsort(features.T)
    ordered = features[order]
    is_new = np.ones(len(features), dtype=bool)
    is_new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    places = np.empty(len(features), dtype=np.intp)
    places[order] = np.cumsum(is_new) - 1
    return ordered[is_new], places
