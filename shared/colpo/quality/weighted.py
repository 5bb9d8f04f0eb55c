"""Counts that stand for a whole population, of which a known part was verified."""

from collections.abc import Iterable
from math import exp, log, sqrt
from typing import NamedTuple

from colpo.quality.intervals import Estimate, fay_feuer, ratio_with_a_zero


class Part(NamedTuple):
    """Of a stratum's cases, how many were verified, and how many of those fall in a cell."""

    cases: float
    verified: float
    found: float


class Cell(NamedTuple):
    """A weighted count."""

    total: float
    variance: float
    heaviest: float
    # Cases that may belong here, in strata with nobody verified.
    unseen: float = 0
    # The part of the variance that the cell's complement in the same strata shares, negated.
    shared: float = 0

    def limits(self) -> tuple[float, float]:
        lower, upper = fay_feuer(self.total, self.variance, self.heaviest)
        return lower, upper + self.unseen


def cell(parts: Iterable[Part]) -> Cell:
    """The weighted count over the strata that can feed a cell."""
    total = variance = heaviest = unseen = shared = 0.0
    for cases, verified, found in parts:
        if not verified:
            unseen += cases
            continue
        weight, p = cases / verified, found / verified
        total += cases * p
        variance += cases * (weight * p * (1 - p) + p**2)
        shared += cases * (weight - 1) * p * (1 - p)
        heaviest = max(heaviest, weight)
    return Cell(total, variance, heaviest, unseen, shared)


def share(hits: Cell, misses: Cell, same_strata: bool = False) -> Estimate:
    """hits / (hits + misses), by MOVER on the logarithm of their ratio."""
    if not (hits.total or misses.total):
        return Estimate.unknown("no verified case bears on it")
    (hits_low, hits_high), (misses_low, misses_high) = hits.limits(), misses.limits()
    if not misses.total:
        return Estimate(1.0, hits_low / (hits_low + misses_high), 1.0)
    if not hits.total:
        return Estimate(0.0, 0.0, hits_high / (hits_high + misses_low))
    correlation = -hits.shared / sqrt(hits.variance * misses.variance) if same_strata else 0.0
    odds = hits.total / misses.total
    lower = odds / _reach(hits.total / hits_low, misses_high / misses.total, correlation)
    upper = odds * _reach(hits_high / hits.total, misses.total / misses_low, correlation)
    return Estimate(odds / (1 + odds), lower / (1 + lower), upper / (1 + upper))


def ratio(above: Estimate, below: Estimate) -> Estimate:
    """The ratio of two independent estimates, by MOVER on its logarithm."""
    if above.estimate is None or below.estimate is None:
        return Estimate.unknown(above.reason or below.reason or "")
    if not (above.lower and above.upper and below.lower and below.upper):
        return ratio_with_a_zero(above.estimate, below.estimate)
    down = _reach(above.estimate / above.lower, below.upper / below.estimate)
    up = _reach(above.upper / above.estimate, below.estimate / below.lower)
    quotient = above.estimate / below.estimate
    return Estimate(quotient, quotient / down, quotient * up)


def _reach(first: float, second: float, correlation: float = 0) -> float:
    """The factor from a ratio to its limit, given the factors from its terms to theirs."""
    a, b = log(first), log(second)
    return exp(sqrt(a**2 + b**2 - 2 * correlation * a * b))
