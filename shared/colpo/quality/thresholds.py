"""Choosing a threshold on a ROC curve."""

import numpy as np

from colpo.domain.errors import ColpoError
from colpo.quality.accuracy import check_prevalence
from colpo.quality.roc import Floats, Roc

_TIE = 1e-12


def youden(roc: Roc, cost: float = 1, prevalence: float = 0.5) -> list[float]:
    """All the thresholds of least expected cost, where a miss costs `cost` false positives.

    With the defaults, these have the greatest Youden index.
    """
    slope = _slope(cost, prevalence)
    return _least(roc, (1 - roc.sensitivity + slope * (1 - roc.specificity)) / (1 + slope))


def closest_corner(roc: Roc, cost: float = 1, prevalence: float = 0.5) -> list[float]:
    """All the thresholds nearest to the perfect test."""
    slope = _slope(cost, prevalence)
    distance = (1 - roc.sensitivity) ** 2 + slope * (1 - roc.specificity) ** 2
    return _least(roc, np.sqrt(distance / (1 + slope)))


def rule_out(roc: Roc, sensitivity: float) -> float:
    """The most specific threshold that has at least this sensitivity."""
    return _best_that_reaches(roc, roc.sensitivity, sensitivity, roc.specificity)


def rule_in(roc: Roc, specificity: float) -> float:
    """The most sensitive threshold that has at least this specificity."""
    return _best_that_reaches(roc, roc.specificity, specificity, roc.sensitivity)


def _slope(cost: float, prevalence: float) -> float:
    check_prevalence(prevalence)
    if not 1e-9 <= cost <= 1e9:
        raise ColpoError(f"the cost of a miss lies between 1e-9 and 1e9, not {cost:g}")
    return (1 - prevalence) / (cost * prevalence)


def _least(roc: Roc, loss: Floats) -> list[float]:
    return [roc.as_given(each) for each in roc.thresholds[loss <= loss.min() + _TIE]]


def _best_that_reaches(roc: Roc, held: Floats, target: float, gained: Floats) -> float:
    if not 0 < target <= 1:
        raise ColpoError(f"a target lies above 0 and up to 1 (0.95 for 95%), not {target:g}")
    reaching = np.flatnonzero(held >= target - _TIE)
    best = reaching[np.lexsort((held[reaching], gained[reaching]))[-1]]
    return roc.as_given(roc.thresholds[best])
