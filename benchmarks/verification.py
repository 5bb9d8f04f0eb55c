"""Bias and coverage of the corrected estimates, by seeded simulation.

python -m benchmarks.verification [--quick]
"""

import sys
from itertools import product

import numpy as np
from scipy.special import ndtr

from benchmarks.assumed_lab import AssumedLab
from colpo.quality.roc import Roc
from colpo.quality.verification import MEASURES, corrected_estimates, verified_table

SIZES, PREVALENCES, VERIFIED = (2_000, 20_000, 200_000), (0.05, 0.12, 0.22), (0.02, 0.05, 0.10)


def judge(estimates, truth):
    """The mean error, the coverage and the mean width where there is an estimate, and how often."""
    known = [each for each in estimates if each.estimate is not None]
    estimate, lower, upper = np.array([(e.estimate, e.lower, e.upper) for e in known]).T
    covered = (lower <= truth) & (truth <= upper)
    return (
        estimate.mean() - truth,
        covered.mean(),
        (upper - lower).mean(),
        len(known) / len(estimates),
    )


def scenario(lab, cases, times, seed=0):
    found = [corrected_estimates(s) for s in lab.samples(cases, times, np.random.default_rng(seed))]
    return {
        name: judge([each[name] for each in found], getattr(lab.truth(), name)().estimate)
        for name in MEASURES
    }


def auc_scenario(cases, others_verified, times, seed=0):
    """A normal score, 2.5 higher with disease. Women above 1.5 are referred, and 90% verified."""
    random, edges = np.random.default_rng(seed), np.r_[-np.inf, np.linspace(-2, 5, 71), np.inf]
    women = np.array([0.12 * np.diff(ndtr(edges - 2.5)), 0.88 * np.diff(ndtr(edges))])
    referred = edges[:-1] > 1.45
    scores, diseased = np.tile(np.arange(len(referred)), 2), np.repeat([1, 0], len(referred))
    found = []
    for counts in random.multinomial(cases, women.ravel(), times).reshape(times, 2, -1):
        seen = random.binomial(counts, np.where(referred, 0.9, others_verified))
        high, low = (counts[:, side].sum() / seen[:, side].sum() for side in (referred, ~referred))
        weights = np.tile(np.where(referred, high, low), 2)
        found.append(Roc(scores, diseased, seen.ravel(), weights).auc())
    return judge(found, Roc(scores, diseased, weights=women.ravel()).area)


def methods(times):
    """Mean sensitivity and specificity by each method, at 20,000 cases."""
    labs = AssumedLab().samples(20_000, times, np.random.default_rng(0))
    ways = {
        "Verified cases only": lambda s: {m: getattr(verified_table(s), m)() for m in MEASURES},
        "Weighted by the action alone": lambda strata: corrected_estimates(_by_action(strata)),
        "Weighted within action × Pap": corrected_estimates,
    }
    return {
        way: np.mean(
            [[found[m].estimate for m in MEASURES[:2]] for found in map(use, labs)], axis=0
        )
        for way, use in ways.items()
    }


def _by_action(strata):
    sides = [[each for each in strata if each.referred == side] for side in (True, False)]
    return [side[0]._make([*side[0][:3], *np.sum([s[3:] for s in side], axis=0)]) for side in sides]


def main(times):
    print("| Method | Sensitivity | Specificity |\n|---|---|---|\n| Truth | 0.870 | 0.960 |")
    for way, (sensitivity, specificity) in methods(times).items():
        print(f"| {way} | {sensitivity:.3f} | {specificity:.3f} |")
    print("\n| Cases | Measure | Largest mean error | Coverage | Mean width | Estimable |")
    print("|---|---|---|---|---|---|")
    for cases in SIZES:
        labs = [AssumedLab(p, others_verified=v) for p, v in product(PREVALENCES, VERIFIED)]
        runs = [scenario(lab, cases, times, seed) for seed, lab in enumerate(labs)]
        figures = {name: [run[name] for run in runs] for name in MEASURES}
        figures["auc"] = [auc_scenario(cases, verified, times) for verified in VERIFIED]
        for name, rows in figures.items():
            error, coverage, width, estimable = np.array(rows).T
            print(
                f"| {cases:,} | {name} | {np.abs(error).max():.4f}"
                f" | {coverage.min():.1%} to {coverage.max():.1%}"
                f" | {width.min():.3f} to {width.max():.3f} | {estimable.min():.0%} or more |"
            )


if __name__ == "__main__":
    main(200 if "--quick" in sys.argv else 4000)
