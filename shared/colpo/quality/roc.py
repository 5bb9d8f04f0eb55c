"""The empirical ROC curve and its area."""

from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from colpo.domain.errors import ColpoError
from colpo.quality.accuracy import NO_DISEASED, NO_HEALTHY
from colpo.quality.intervals import Estimate, Z, fay_feuer

Floats = NDArray[np.float64]
TOO_FEW = "a standard error needs two cases with the disease and two without"


class Columns(NamedTuple):
    scores: Floats
    diseased: Floats
    counts: Floats
    weights: Floats


class Roc:
    """A score against the truth, for rows that are single cases or tallies of like cases.

    `counts` says how many verified cases a row holds. `weights` says how many women each of them
    stands for; it changes the estimates, but adds no information. A score of NaN is missing, and
    its row is left out. Higher scores mean disease unless `reverse` is set: nothing else flips one.
    """

    def __init__(
        self,
        scores: ArrayLike,
        diseased: ArrayLike,
        counts: ArrayLike = 1,
        weights: ArrayLike = 1,
        reverse: bool = False,
    ) -> None:
        self.given = given = _checked(scores, diseased, counts, weights)
        self.reverse = reverse
        missing = np.isnan(given.scores)
        self.missing_cases = int(given.counts[missing].sum())
        kept = ~missing & (given.counts > 0) & (given.weights > 0)
        # From here on, a higher score always means disease.
        self.scores = -given.scores[kept] if reverse else given.scores[kept]
        self.diseased = given.diseased[kept] == 1
        self.counts, self.weights = given.counts[kept], given.weights[kept]
        self.levels, self._level = np.unique(self.scores, return_inverse=True)
        self.diseased_cases = int(self.counts[self.diseased].sum())
        self.healthy_cases = int(self.counts[~self.diseased].sum())
        self.weighted = bool(self.weights.size and np.ptp(self.weights))
        # The women at each level of the score, from the lowest.
        self.diseased_at = self._by_level(self.diseased)
        self.healthy_at = self._by_level(~self.diseased)

    @property
    def fault(self) -> str | None:
        """Why there is no curve, if there is none."""
        if not self.diseased_cases:
            return NO_DISEASED
        return None if self.healthy_cases else NO_HEALTHY

    def as_given(self, score: float) -> float:
        """A score or threshold on the caller's own scale, and the other way round."""
        return 0.0 - float(score) if self.reverse else float(score)

    @cached_property
    def thresholds(self) -> Floats:
        """Midway between the levels, from the lowest. Scores from a threshold up are positive."""
        lower, upper = self.levels[:-1], self.levels[1:]
        midway = np.maximum(lower / 2 + upper / 2, np.nextafter(lower, upper))
        return np.concatenate([[-np.inf], midway, [np.inf]])

    @cached_property
    def sensitivity(self) -> Floats:
        """At each threshold."""
        return self._share_before(self.diseased_at[::-1])[::-1]

    @cached_property
    def specificity(self) -> Floats:
        """At each threshold."""
        return self._share_before(self.healthy_at)

    @cached_property
    def area(self) -> float:
        """The chance that a diseased case outscores a healthy one, with ties as halves."""
        return min(float(self._outscored @ self.diseased_at / self.diseased_at.sum()), 1.0)

    @cached_property
    def variance(self) -> float | None:
        """The area's: DeLong's, or with unequal weights its linearised sampling-weight form."""
        return self.spread(self.influence)

    @cached_property
    def influence(self) -> Floats:
        """How far one case of each row pulls the area."""
        outscoring = (self.sensitivity[:-1] + self.sensitivity[1:]) / 2
        as_diseased = (self._outscored - self.area) / self.diseased_at.sum()
        as_healthy = (outscoring - self.area) / self.healthy_at.sum()
        pull = np.where(self.diseased, as_diseased[self._level], as_healthy[self._level])
        return np.asarray(self.weights * pull)

    @cached_property
    def unseen_miss(self) -> Floats:
        """How far the area would fall if one more case, like each row's, had the disease."""
        shortfall = self.area - self._outscored[self._level]
        return np.asarray(self.weights * shortfall / (self.diseased_at.sum() + self.weights))

    def spread(self, influence: Floats) -> float | None:
        """The variance of a figure that the rows' cases pull by so much."""
        sizes = np.where(self.diseased, self.diseased_cases, self.healthy_cases)
        if sizes.min() < 2:
            return None
        return float((self.counts * sizes / (sizes - 1)) @ influence**2)

    def auc(self) -> Estimate:
        if self.fault:
            return Estimate.unknown(self.fault)
        if self.variance is None:
            return Estimate(self.area, reason=TOO_FEW)
        if self.weighted:
            # A normal interval is far too narrow when the few heavy misses happen not to be seen.
            low, high = fay_feuer(1 - self.area, self.variance, float(self.unseen_miss.max()))
            return Estimate(self.area, max(1 - high, 0.0), 1 - low)
        half = Z * sqrt(self.variance)
        return Estimate(self.area, max(self.area - half, 0.0), min(self.area + half, 1.0))

    @cached_property
    def _outscored(self) -> Floats:
        """The share of the healthy that each level outscores."""
        return (self.specificity[:-1] + self.specificity[1:]) / 2

    def _by_level(self, chosen: NDArray[np.bool_]) -> Floats:
        women = self.counts * self.weights * chosen
        return np.bincount(self._level, women, len(self.levels)).astype(float)

    def _share_before(self, women: Floats) -> Floats:
        if self.fault:
            raise ColpoError(f"there is no ROC curve: {self.fault}")
        running = np.concatenate([[0], np.cumsum(women)])
        return np.asarray(running / running[-1])


def _checked(*given: ArrayLike) -> Columns:
    arrays = [np.asarray(each, dtype=float) for each in given]
    if arrays[0].ndim != 1 or any(each.shape not in ((), arrays[0].shape) for each in arrays):
        raise ColpoError("scores, truth, counts and weights must be columns of the same length")
    scores, truth, counts, weights = columns = Columns(*np.broadcast_arrays(*arrays))
    if np.isinf(scores).any() or not np.isfinite([counts, weights]).all():
        raise ColpoError("scores, counts and weights must be finite numbers")
    if not ((truth == 0) | (truth == 1)).all():
        raise ColpoError("the truth must be 0 or 1")
    if (weights < 0).any() or (counts < 0).any() or (counts % 1).any():
        raise ColpoError("weights cannot be negative, and counts must be whole numbers from 0")
    return columns
