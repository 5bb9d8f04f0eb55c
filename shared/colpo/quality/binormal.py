"""The binormal ROC curve, sensitivity = Φ(a + b·Φ⁻¹(1 − specificity)), fitted in three ways."""

from dataclasses import dataclass
from math import exp, hypot, pi, sqrt

import numpy as np
from scipy.special import ndtr, ndtri, xlogy

from colpo.quality.intervals import Estimate, Z
from colpo.quality.roc import Floats, Roc

# More levels than this are merged into bands, which costs the likelihood next to no information.
MOST_CATEGORIES = 20
_DEGENERATE = "the two classes overlap in too few levels of the score"


@dataclass(frozen=True, slots=True)
class Binormal:
    auc: Estimate
    a: float | None = None
    b: float | None = None
    se_auc: float | None = None

    def sensitivity(self, specificity: Floats) -> Floats | None:
        if self.a is None or self.b is None:
            return None
        return ndtr(self.a - self.b * ndtri(specificity))


def by_moments(roc: Roc) -> Binormal:
    """From each class's mean and standard deviation: right only if the scores are normal."""
    if min(np.count_nonzero(roc.diseased_at), np.count_nonzero(roc.healthy_at)) < 2:
        return Binormal(Estimate.unknown("the score does not vary in both classes"))
    scaled = roc.levels / np.abs(roc.levels).max()
    ill_mean, ill_spread = _moments(scaled, roc.diseased_at, roc.diseased_cases)
    well_mean, well_spread = _moments(scaled, roc.healthy_at, roc.healthy_cases)
    if not (ill_spread and well_spread):
        return Binormal(Estimate.unknown("the score does not vary in both classes"))
    return _curve((ill_mean - well_mean) / ill_spread, well_spread / ill_spread)


def by_least_squares(roc: Roc) -> Binormal:
    """A line through the curve's points on normal axes, specificity on sensitivity, as in pROC."""
    x, y = ndtri(roc.sensitivity), ndtri(roc.specificity)
    inside = np.isfinite(x) & np.isfinite(y)
    if not inside.any() or not (np.ptp(x[inside]) and np.ptp(y[inside])):
        return Binormal(Estimate.unknown(_DEGENERATE))
    slope, intercept = np.polyfit(x[inside], y[inside], 1)
    return _curve(-intercept / slope, -1 / slope)


def by_maximum_likelihood(roc: Roc) -> Binormal:
    """Dorfman and Alf's fit to ordered categories. Only the order of the scores matters."""
    ratings = _Ratings(roc)
    with np.errstate(all="ignore"):
        fit = ratings.fit()
    if fit is None:
        return Binormal(Estimate.unknown(_DEGENERATE))
    a, b = float(fit[0]), float(fit[1])
    if roc.weighted:
        return _curve(a, b)
    norm = hypot(1, b)
    gradient = np.array([1 / norm, -a * b / norm**3])
    z, error = a / norm, sqrt(gradient @ ratings.covariance(fit)[:2, :2] @ gradient)
    auc = Estimate(*ndtr([z, z - Z * error, z + Z * error]).tolist())
    return Binormal(auc, a, b, error * exp(-(z**2) / 2) / sqrt(2 * pi))


class _Ratings:
    """Cases by class and category. The parameters are a, b and the cuts between the categories."""

    def __init__(self, roc: Roc) -> None:
        women = np.array([roc.healthy_at, roc.diseased_at])
        shares = women / women.sum(axis=1, keepdims=True)
        if len(roc.levels) > MOST_CATEGORIES:
            before = np.cumsum(shares.mean(axis=0)) - shares.mean(axis=0) / 2
            starts = np.unique((before * MOST_CATEGORIES).astype(int), return_index=True)[1]
            shares = np.add.reduceat(shares, starts, axis=1)
        self._cases = shares * [[roc.healthy_cases], [roc.diseased_cases]]
        self._start = np.array([ndtri(np.clip(roc.area, 0.01, 0.99)) * sqrt(2), 1])

    def fit(self) -> Floats | None:
        """Fisher scoring, and then Newton's method. None where the likelihood has no peak."""
        pooled = np.cumsum(self._cases.sum(axis=0))
        cuts = ndtri(pooled[:-1] / pooled[-1]) + self._start[0] / 2
        parameters = np.concatenate([self._start, cuts])
        for _ in range(200 if len(cuts) > 1 else 0):
            information = self._information(parameters)
            if not np.isfinite(information).all() or np.linalg.cond(information) > 1e12:
                break
            step = np.linalg.solve(information, self._score(parameters)).astype(float)
            if np.abs(step).max() < 1e-3:
                # Where the model fits badly, scoring alone would swing about the peak for ever.
                step = self.covariance(parameters) @ self._score(parameters)
            if np.abs(step).max() < 1e-8:
                return parameters
            parameters = self._uphill(parameters, step)
        return None

    def covariance(self, parameters: Floats) -> Floats:
        """The inverse of the observed information."""
        nudges = np.eye(len(parameters)) * 1e-6
        slopes = [self._score(parameters - h) - self._score(parameters + h) for h in nudges]
        return np.linalg.pinv(np.array(slopes) / 2e-6).astype(float)

    def _uphill(self, parameters: Floats, step: Floats) -> Floats:
        floor = self._log_likelihood(parameters) * (1 + 1e-13)
        trials = (parameters + step / 2**halvings for halvings in range(40))
        whole = next((each for each in trials if self._log_likelihood(each) >= floor), parameters)
        return max(whole, (parameters + whole) / 2, key=self._log_likelihood)

    def _log_likelihood(self, parameters: Floats) -> float:
        chances = self._chances(parameters)[0]
        return float(xlogy(self._cases, chances).sum()) if chances.min() >= 0 else -np.inf

    def _score(self, parameters: Floats) -> Floats:
        chances, slopes = self._chances(parameters)
        return np.tensordot(self._cases / np.maximum(chances, 1e-300), slopes)

    def _information(self, parameters: Floats) -> Floats:
        chances, slopes = self._chances(parameters)
        sizes = self._cases.sum(axis=1, keepdims=True)
        scaled = slopes * (sizes / np.maximum(chances, 1e-30))[..., None]
        return np.tensordot(scaled, slopes, ([0, 1], [0, 1]))

    @staticmethod
    def _chances(parameters: Floats) -> tuple[Floats, Floats]:
        """Each class's chance of each category, and its derivatives."""
        a, b, cuts = parameters[0], parameters[1], parameters[2:]
        z, unit = np.array([cuts, b * cuts - a]), np.eye(len(cuts))
        healthy = np.column_stack([0 * cuts, 0 * cuts, unit])
        diseased = np.column_stack([0 * cuts - 1, cuts, b * unit])
        slopes = np.array([healthy, diseased]) * (np.exp(-(z**2) / 2) / sqrt(2 * pi))[..., None]
        return np.diff(ndtr(z), prepend=0, append=1), np.diff(slopes, axis=1, prepend=0, append=0)


def _moments(levels: Floats, women: Floats, cases: int) -> tuple[float, float]:
    mean = float(np.average(levels, weights=women))
    return mean, sqrt(np.average((levels - mean) ** 2, weights=women) * cases / (cases - 1))


def _curve(a: float, b: float) -> Binormal:
    return Binormal(Estimate(float(ndtr(a / hypot(1, b)))), float(a), float(b))
