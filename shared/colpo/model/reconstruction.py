"""How many women had each combination of test results, as the paper's tables imply.

Each published sensitivity and specificity is a count of women, and so a linear constraint. Of the
tables of women that meet them all, this takes the one nearest to that of greatest entropy.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from random import Random
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from colpo.domain.vocabulary import CIN2_PLUS, Pap
from colpo.model.features import PAP_SCALE
from colpo.model.networks import Floats
from colpo.model.paper import PublishedAccuracy, published_accuracy, published_cases

_NEWTON_STEPS = 60


class Cell(NamedTuple):
    """All that the tables can tell apart."""

    pap: Pap
    hpv_any: bool
    hpv_hr: bool
    nasba: bool
    flow: bool
    p16: bool

    @property
    def biomarkers(self) -> int:
        return self.nasba + self.flow + self.p16

    def positive(self, test: str) -> bool:
        if test in self._fields:
            return bool(getattr(self, test))
        return PAP_SCALE.index(self.pap) > ("ASCUS+", "LSIL+", "HSIL+").index(test)

    def meets(self, row: PublishedAccuracy) -> bool:
        return (all if row.combination == "and" else any)(map(self.positive, row.tests))


_CELLS = [
    Cell(pap, *hpv, nasba, flow, p16)
    for pap in PAP_SCALE
    for hpv in ((False, False), (True, False), (True, True))
    for nasba, flow, p16 in product((False, True), repeat=3)
]


@cache
def reconstruct(cin2_plus: bool) -> tuple[Cell, ...]:
    """A cell for each woman with CIN2+, or for each without."""
    members, totals = zip(*_constraints(cin2_plus), strict=True)
    matrix, counts = np.array(members, dtype=float), np.array(totals, dtype=float)
    women = _nearest_whole(matrix, counts, _greatest_entropy(matrix, counts))
    return tuple(cell for cell, count in zip(_CELLS, women, strict=True) for _ in range(count))


def _constraints(cin2_plus: bool) -> Iterator[tuple[list[bool], int]]:
    by_pap = dict.fromkeys(PAP_SCALE, 0)
    for (_, grade, pap), count in published_cases().items():
        by_pap[pap] += count * ((grade in CIN2_PLUS) == cin2_plus)
    for pap, count in by_pap.items():
        yield [cell.pap is pap for cell in _CELLS], count
    for row in published_accuracy():
        percent = row.sensitivity if cin2_plus else 100 - row.specificity
        yield [cell.meets(row) for cell in _CELLS], round(percent / 100 * sum(by_pap.values()))


def _greatest_entropy(matrix: Floats, counts: Floats) -> Floats:
    """Newton's method on the log-linear model. No step moves a cell more than e-fold."""
    women = np.ones(len(_CELLS))
    for _ in range(_NEWTON_STEPS):
        curvature = (matrix * women) @ matrix.T + 1e-9 * np.eye(len(matrix))
        step = matrix.T @ np.linalg.solve(curvature, counts - matrix @ women)
        women *= np.exp(step / max(1.0, np.abs(step[women > 1e-6]).max()))
    return women


def _nearest_whole(matrix: Floats, counts: Floats, ideal: Floats) -> list[int]:
    """Each cell is its ideal rounded down, plus one woman, plus more, or minus some."""
    ideal = ideal.round(3)
    floor, size = np.floor(ideal), len(ideal)
    costs = np.concatenate([1 - 2 * (ideal - floor), np.ones(2 * size)])
    # With ties broken here, every release of the solver finds the same table.
    chance = Random(0)
    costs += [chance.random() / 100 for _ in costs]
    left = counts - matrix @ floor
    solution = milp(
        costs,
        integrality=np.ones(3 * size, dtype=int),
        bounds=Bounds(0, np.concatenate([np.ones(size), np.full(size, np.inf), floor])),
        constraints=LinearConstraint(np.hstack([matrix, matrix, -matrix]), left, left),
        options={"mip_rel_gap": 0},
    )
    one, more, fewer = np.reshape(np.asarray(solution.x, dtype=float), (3, size))
    return [round(count) for count in floor + one + more - fewer]
