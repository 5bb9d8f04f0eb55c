"""The control charts: Bernoulli CUSUMs on daily counts.

Counts are arrays of day × category × cell, with any axes before those. A baseline is the same
without days. An assay's cells are its positives and negatives. The recommendation's are the
referred and then the others, each as diseased, healthy and unverified.
"""

from typing import NamedTuple

import numpy as np

from colpo.domain.alerts import AlertKind
from colpo.domain.vocabulary import Assay
from colpo.quality.roc import Floats

RECOMMENDATION = "recommendation"
DISEASED, HEALTHY, UNVERIFIED = range(3)
# Who gets verified is judged from this many days, up to and with the day that is charted.
RECENT_DAYS = 28
# Added to each count of a baseline, so that what it never saw is rare and not impossible.
PRIOR = 0.5


class Chart(NamedTuple):
    name: str
    title: str
    kind: AlertKind
    # An assay, or RECOMMENDATION.
    subject: str
    # The change that the chart is quickest to see: in the odds, or for a fall in the chance.
    factor: float
    false_alarms_a_year: float
    counted: str = "positives"


_ASSAY_TITLES = {
    Assay.PAP: "Abnormal Pap rate",
    Assay.HPV_DNA: "HPV DNA positivity",
    Assay.NASBA: "NASBA positivity",
    Assay.FLOW: "Flow positivity",
    Assay.P16: "p16 positivity",
}
# Verified misses are few, so more biopsies mean more chances of a false alarm: leave room.
SENSITIVITY = Chart(
    "sensitivity",
    "Sensitivity has fallen",
    AlertKind.SENSITIVITY_DROP,
    RECOMMENDATION,
    factor=2.25,
    false_alarms_a_year=0.035,
    counted="misses",
)
SPECIFICITY = Chart(
    "specificity",
    "Specificity has fallen",
    AlertKind.SPECIFICITY_DROP,
    RECOMMENDATION,
    factor=2.5,
    false_alarms_a_year=0.05,
    counted="needless referrals",
)
# A fall loses referrals, so it gets the larger part of an assay's 5%. A rise must be
# steep, as more disease raises positivity too.
_SHIFTS = (("fall", "fallen", 0.5, 0.04), ("rise", "risen", 5.0, 0.01))
CHARTS = (
    SENSITIVITY,
    SPECIFICITY,
    *(
        Chart(
            f"{assay}_{way}", f"{title} has {moved}", AlertKind.ASSAY_SHIFT, assay.value, by, rate
        )
        for assay, title in _ASSAY_TITLES.items()
        for way, moved, by, rate in _SHIFTS
    ),
)


class Trials(NamedTuple):
    """By day and category: how often the chart's event happened, of how many, at what chance."""

    events: Floats
    total: Floats
    chance: Floats

    @property
    def expected(self) -> Floats:
        return self.total * self.chance

    def evidence(self, factor: float) -> Floats:
        """Each day's log likelihood ratio, of the change against the baseline."""
        p = self.chance
        changed = p * factor if factor < 1 else p * factor / (1 - p + p * factor)
        without = np.log((1 - changed) / (1 - p))
        ratios = self.events * (np.log(changed / p) - without) + self.total * without
        return np.asarray(ratios.sum(axis=-1))


def trials(chart: Chart, baseline: Floats, counts: Floats) -> Trials:
    if chart.subject != RECOMMENDATION:
        return Trials(counts[..., 0], counts.sum(axis=-1), positivity(baseline))
    # A miss is a diseased woman among the others; a needless referral, a healthy referred one.
    truth, wrong, right = (DISEASED, 3, 0) if chart is SENSITIVITY else (HEALTHY, 0, 3)
    odds = (baseline[:, wrong + truth] + PRIOR) / (baseline[:, right + truth] + PRIOR)
    odds = odds * _verified_now(baseline, counts, wrong) / _verified_now(baseline, counts, right)
    events = counts[..., wrong + truth]
    return Trials(events, events + counts[..., right + truth], odds / (1 + odds))


def positivity(baseline: Floats) -> Floats:
    chance: Floats = (baseline[:, 0] + PRIOR) / (baseline.sum(axis=1) + 2 * PRIOR)
    return chance


def cusum(evidence: Floats) -> Floats:
    """S = max(0, S + evidence) along the last axis, from zero."""
    walk = np.cumsum(evidence, axis=-1)
    return walk - np.minimum(np.minimum.accumulate(walk, axis=-1), 0)


def _verified_now(baseline: Floats, counts: Floats, side: int) -> Floats:
    """The recent verified fraction of the referred or of the others, over the baseline's."""
    verified, cases = slice(side, side + UNVERIFIED), slice(side, side + 3)
    usual = baseline[:, verified].sum(axis=-1) / baseline[:, cases].sum(axis=-1)
    seen, due = counts[..., verified].sum(axis=-1), counts[..., cases].sum(axis=-1) * usual
    return (_recent(seen) + 1) / (_recent(due) + 1)


def _recent(daily: Floats) -> Floats:
    running = np.cumsum(daily, axis=-2, dtype=float)
    running[..., RECENT_DAYS:, :] -= running[..., :-RECENT_DAYS, :].copy()
    return running
