"""Whether two areas under ROC curves differ."""

from dataclasses import dataclass
from math import erfc, sqrt

import numpy as np

from colpo.domain.errors import ColpoError
from colpo.quality.intervals import Estimate, Z
from colpo.quality.roc import TOO_FEW, Roc


@dataclass(frozen=True, slots=True)
class Comparison:
    """The first area less the second. `z` is Welch's t when the cases are not the same."""

    difference: Estimate
    z: float | None = None
    p_value: float | None = None


def compare_paired(first: Roc, second: Roc) -> Comparison:
    """DeLong's test of two scores of the same rows, on the rows that have both."""
    if not all(map(np.array_equal, first.given[1:], second.given[1:])):
        raise ColpoError("a paired comparison needs two scores of the same cases")
    first, second = _where_also(first, second), _where_also(second, first)
    if first.fault:
        return Comparison(Estimate.unknown(first.fault))
    difference = first.area - second.area
    variance = _paired_variance(first, second)
    if variance is None or variance < 1e-24:
        return _without_error(difference, variance)
    z, half = difference / sqrt(variance), Z * sqrt(variance)
    limits = Estimate(difference, difference - half, difference + half)
    return Comparison(limits, z, erfc(abs(z) / sqrt(2)))


def compare_unpaired(first: Roc, second: Roc) -> Comparison:
    """DeLong's test of two groups of cases, with Welch's degrees of freedom."""
    from scipy.special import stdtr, stdtrit

    if fault := first.fault or second.fault:
        return Comparison(Estimate.unknown(fault))
    difference = first.area - second.area
    if first.variance is None or second.variance is None:
        return _without_error(difference, None)
    if not (variance := first.variance + second.variance):
        return _without_error(difference, variance)
    freedom = variance**2 / (
        first.variance**2 / (first.counts.sum() - 1)
        + second.variance**2 / (second.counts.sum() - 1)
    )
    t, half = difference / sqrt(variance), float(stdtrit(freedom, 0.975)) * sqrt(variance)
    limits = Estimate(difference, difference - half, difference + half)
    return Comparison(limits, t, 2 * float(stdtr(freedom, -abs(t))))


def _paired_variance(first: Roc, second: Roc) -> float | None:
    variance = first.spread(first.influence - second.influence)
    if variance is None or not first.weighted:
        return variance
    # With the few heavy misses unseen, the score that chose whom to verify would seem the better.
    pulls = first.unseen_miss - second.unseen_miss
    return variance + float(np.average(pulls**2, weights=first.counts * first.weights))


def _without_error(difference: float, variance: float | None) -> Comparison:
    if variance is None:
        return Comparison(Estimate(difference, reason=TOO_FEW))
    if abs(difference) < 1e-12:
        return Comparison(Estimate(0.0, 0.0, 0.0), 0.0, 1.0)
    return Comparison(Estimate(difference, reason="the cases show no variation to test against"))


def _where_also(roc: Roc, other: Roc) -> Roc:
    if not other.missing_cases:
        return roc
    scores, diseased, counts, weights = roc.given
    both = np.where(np.isnan(other.given.scores), np.nan, scores)
    return Roc(both, diseased, counts, weights, roc.reverse)
