"""A baseline, and the charts' limits, found by simulating years like it in which nothing changes.

Each simulated year draws its own true rates, as far from the baseline's as its size allows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from colpo.quality.charts import (
    CHARTS,
    DISEASED,
    PRIOR,
    RECOMMENDATION,
    UNVERIFIED,
    Chart,
    cusum,
    positivity,
    trials,
)
from colpo.quality.roc import Floats

YEARS = 1000
LEAST_OF_EACH = 10
_YEARS_AT_ONCE, _DAYS, _LOT_DAYS = 50, 365, 14
_LOWEST_LIMIT = 1.0


class Baseline(NamedTuple):
    """One subject's counts by category and cell, and its charts' limits or why it has none."""

    counts: dict[str, list[float]]
    limits: dict[str, float]
    reason: str | None = None

    @property
    def array(self) -> Floats:
        return np.array(list(self.counts.values()))


def fit_baseline(
    subject: str, categories: Sequence[str], daily: Floats, years: int = YEARS
) -> Baseline:
    """From a period's counts by day, category and cell. The same counts give the same limits."""
    usable = _usable(subject, daily.sum(axis=0))
    daily = daily[:, usable]
    if reason := _shortfall(subject, daily.sum(axis=0)):
        return Baseline({}, {}, reason)
    busy = np.flatnonzero(daily.sum(axis=(1, 2)))
    daily = daily[busy[0] : busy[-1] + 1]
    counts, random = daily.sum(axis=0), np.random.default_rng(0)
    charts = [chart for chart in CHARTS if chart.subject == subject]
    simulate = _outcome_years if subject == RECOMMENDATION else _assay_years
    batches = (simulate(daily, random) for _ in range(0, years, _YEARS_AT_ONCE))
    peaks = np.hstack([[_peaks(chart, counts, batch) for chart in charts] for batch in batches])
    limits = {
        chart.name: max(float(np.quantile(row, 1 - chart.false_alarms_a_year)), _LOWEST_LIMIT)
        for chart, row in zip(charts, peaks, strict=True)
    }
    names = [name for name, kept in zip(categories, usable, strict=True) if kept]
    return Baseline(dict(zip(names, counts.tolist(), strict=True)), limits)


def _usable(subject: str, counts: Floats) -> list[bool]:
    """A category says something only with cases; of accuracy, with verified ones on both sides."""
    if subject != RECOMMENDATION:
        return [bool(row.any()) for row in counts]
    return [bool(row.reshape(2, 3)[:, :UNVERIFIED].any(axis=1).all()) for row in counts]


def _shortfall(subject: str, counts: Floats) -> str | None:
    cells = counts.sum(axis=0)
    found = {"positive results": cells[0], "negative results": cells[1]}
    if subject == RECOMMENDATION:
        found = {
            "verified women who were not referred": cells[3 : 3 + UNVERIFIED].sum(),
            "verified CIN2+ in those women's Pap categories": cells[DISEASED::3].sum(),
        }
    for what, number in found.items():
        if number < LEAST_OF_EACH:
            return f"the baseline has {number:.0f} {what}, and needs {LEAST_OF_EACH}"
    return None


def _peaks(chart: Chart, baseline: Floats, years: Floats) -> Floats:
    return np.asarray(cusum(trials(chart, baseline, years).evidence(chart.factor)).max(axis=-1))


def _outcome_years(daily: Floats, random: Generator) -> Floats:
    shape = (_YEARS_AT_ONCE, 1, *daily.shape[1:])
    rates = random.gamma(daily.sum(axis=0) + PRIOR, size=shape) / daily.sum()
    volumes = random.choice(daily.sum(axis=(1, 2)), (_YEARS_AT_ONCE, _DAYS, 1, 1))
    return np.asarray(random.poisson(rates * volumes), dtype=float)


def _assay_years(daily: Floats, random: Generator) -> Floats:
    """The baseline's own days, shuffled, with new results that vary as its runs did."""
    counts, years = daily.sum(axis=0), _YEARS_AT_ONCE
    chance = random.beta(counts[:, 0] + PRIOR, counts[:, 1] + PRIOR, (years, 1, len(counts)))
    by_day, by_lot = _variation(daily)
    slow = random.normal(0, by_lot, (years, _DAYS // _LOT_DAYS + 1, 1)).repeat(_LOT_DAYS, axis=1)
    factor = np.exp(random.normal(0, by_day, (years, _DAYS, 1)) + slow[:, :_DAYS])
    tested = random.choice(daily.sum(axis=2).astype(int), (years, _DAYS))
    positives = random.binomial(tested, chance * factor / (chance * factor + (1 - chance)))
    return np.stack([positives, tested - positives], axis=-1).astype(float)


def _variation(daily: Floats) -> tuple[float, float]:
    """The spread of the log odds beyond chance, from day to day and from fortnight to fortnight."""
    chance, tested = positivity(daily.sum(axis=0)), daily.sum(axis=2)
    excess = (daily[..., 0] - tested * chance).sum(axis=1)
    information = tested @ (chance * (1 - chance))
    starts = np.arange(0, len(daily), _LOT_DAYS)
    together, pairs = (
        (np.add.reduceat(each, starts) ** 2).sum() - (each**2).sum()
        for each in (excess, information)
    )
    slow = max(together / pairs, 0) if pairs > 0 else 0
    whole = (excess**2 - information).sum() / (information**2).sum()
    return float(np.sqrt(max(whole - slow, 0))), float(np.sqrt(slow))
