"""Estimates with 95% intervals."""

from dataclasses import dataclass
from math import exp, inf, sqrt
from typing import Self

Z = 1.959963984540054
TAIL = 0.025


@dataclass(frozen=True, slots=True)
class Estimate:
    """A figure and its 95% limits. Whatever cannot be told is None, and `reason` says why."""

    estimate: float | None
    lower: float | None = None
    upper: float | None = None
    reason: str | None = None

    @classmethod
    def unknown(cls, reason: str) -> Self:
        return cls(None, reason=reason)

    @property
    def width(self) -> float | None:
        return None if self.lower is None or self.upper is None else self.upper - self.lower

    def __str__(self) -> str:
        if self.estimate is None:
            return "not estimable"
        if self.width is None:
            return f"{self.estimate:.3f}"
        return f"{self.estimate:.3f} ({self.lower:.3f} to {self.upper:.3f})"


def wilson(hits: float, total: float, if_empty: str = "there are no cases") -> Estimate:
    """A proportion with Wilson's score interval."""
    if not total:
        return Estimate.unknown(if_empty)
    centre = (hits + Z**2 / 2) / (total + Z**2)
    half = Z * sqrt(hits * (total - hits) / total + Z**2 / 4) / (total + Z**2)
    lower = centre - half if hits else 0.0
    return Estimate(hits / total, lower, centre + half if hits < total else 1.0)


def clopper_pearson(hits: float, total: float, if_empty: str = "there are no cases") -> Estimate:
    """A proportion with the exact interval."""
    from scipy.special import betaincinv  # Slow to import, and most reports never need it.

    if not total:
        return Estimate.unknown(if_empty)
    lower = betaincinv(hits, total - hits + 1, TAIL) if hits else 0
    upper = betaincinv(hits + 1, total - hits, 1 - TAIL) if hits < total else 1
    return Estimate(hits / total, float(lower), float(upper))


def log_wald(ratio: float, log_variance: float) -> Estimate:
    """A positive ratio, with a normal interval on its logarithm."""
    spread = exp(Z * sqrt(max(log_variance, 0)))
    return Estimate(ratio, ratio / spread, ratio * spread)


def ratio_with_a_zero(above: float, below: float) -> Estimate:
    if above:
        return Estimate(inf, reason="infinite, with no interval, as a cell is empty")
    if below:
        return Estimate(0.0, reason="no interval, as a cell is empty")
    return Estimate.unknown("cells on both sides of the ratio are empty")


def fay_feuer(total: float, variance: float, heaviest: float) -> tuple[float, float]:
    """Gamma limits for a weighted count, allowing for one unseen case of the heaviest weight."""
    return (
        _gamma_quantile(total, variance, TAIL),
        _gamma_quantile(total + heaviest, variance + heaviest**2, 1 - TAIL),
    )


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    from scipy.special import gammaincinv

    if mean <= 0 or variance <= 0:
        return mean
    return float(gammaincinv(mean**2 / variance, share)) * variance / mean
