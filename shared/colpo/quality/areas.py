"""Partial areas under a ROC curve, and Hanley and McNeil's errors for the whole area."""

from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np

from colpo.domain.errors import ColpoError
from colpo.quality.roc import Floats, Roc

Focus = Literal["specificity", "sensitivity"]


@dataclass(frozen=True, slots=True)
class PartialArea:
    focus: Focus
    range: tuple[float, float]
    raw: float
    # Rescaled so that chance is 0.5 and perfection 1. It has no meaning below the diagonal.
    mcclish: float | None


@dataclass(frozen=True, slots=True)
class HanleyMcNeil:
    """Q1 and Q2 as counted from the cases, and the area's standard error by each kind of Q."""

    q1_empirical: float
    q2_empirical: float
    se_empirical_q: float
    se_exponential_q: float


def partial_area(roc: Roc, focus: Focus, low: float, high: float = 1.0) -> PartialArea:
    """The area where the specificity, or the sensitivity, lies between two values."""
    if not 0 <= low < high <= 1:
        raise ColpoError(f"a partial area needs a range within 0 to 1, not {low:g} to {high:g}")
    if focus == "specificity":
        raw = _area_between(roc.specificity, roc.sensitivity, low, high)
    else:
        raw = _area_between(roc.sensitivity[::-1], roc.specificity[::-1], low, high)
    most = high - low
    chance = most * (1 - (low + high) / 2)
    rescaled = (1 + (raw - chance) / (most - chance)) / 2
    return PartialArea(focus, (low, high), raw, rescaled if rescaled > 0.5 - 1e-12 else None)


def hanley_mcneil(roc: Roc) -> HanleyMcNeil:
    """For cases of equal weight only: these errors know nothing of sampling."""
    if roc.weighted:
        raise ColpoError("Hanley and McNeil's errors do not hold for weighted cases")
    area = roc.area
    diseased, healthy = -np.diff(roc.sensitivity), np.diff(roc.specificity)
    above, below = roc.sensitivity[1:], roc.specificity[:-1]
    q1 = float(healthy @ (above**2 + above * diseased + diseased**2 / 3))
    q2 = float(diseased @ (below**2 + below * healthy + healthy**2 / 3))
    exponential = _error(roc, area / (2 - area), 2 * area**2 / (1 + area))
    return HanleyMcNeil(q1, q2, _error(roc, q1, q2), exponential)


def _error(roc: Roc, q1: float, q2: float) -> float:
    area, diseased, healthy = roc.area, roc.diseased_cases, roc.healthy_cases
    spread = area * (1 - area) + (diseased - 1) * (q1 - area**2) + (healthy - 1) * (q2 - area**2)
    return sqrt(max(spread, 0) / (diseased * healthy))


def _area_between(x: Floats, y: Floats, low: float, high: float) -> float:
    """The trapezoids under a curve whose x never falls, cut at both ends."""
    left, right = np.clip(x[:-1], low, high), np.clip(x[1:], low, high)
    inside = right > left
    slope = np.diff(y)[inside] / np.diff(x)[inside]
    middle = (left + right)[inside] / 2
    return float((right - left)[inside] @ (y[:-1][inside] + slope * (middle - x[:-1][inside])))
