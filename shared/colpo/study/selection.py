"""Feature selection as in the paper: two filters, over every pair of classes, and their vote."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from colpo.model.networks import Floats, Integers
from colpo.model.tally import Tally

SHORTLIST = 24
SELECTED = 18
# The paper does not say how it weighed separation against correlation.
_CORRELATION_PENALTY = 0.25


class Ranking(NamedTuple):
    method: str
    classes: tuple[int, int]
    # Columns from the best on. One that is constant within the two classes has no place.
    order: list[int]


class Selection(NamedTuple):
    rankings: list[Ranking]
    # For each column, how many rankings put it on their shortlist, and its mean place from 1.
    votes: Integers
    mean_place: Floats

    @property
    def order(self) -> list[int]:
        return [int(column) for column in np.lexsort((self.mean_place, -self.votes))]

    @property
    def chosen(self) -> list[int]:
        return [column for column in self.order[:SELECTED] if self.votes[column]]


def select_features(cases: Tally) -> Selection:
    present = np.flatnonzero(cases.weights.sum(axis=0)).tolist()
    rankings = [
        Ranking(method, pair, rank(_only(cases, pair)))
        for pair in combinations(present, 2)
        for method, rank in (("ROC", rank_by_roc), ("mRMR", rank_by_mrmr))
    ]
    columns = cases.patterns.shape[1]
    places = np.full((len(rankings), columns), float(columns))
    votes = np.zeros(columns, dtype=np.intp)
    for row, ranking in zip(places, rankings, strict=True):
        row[ranking.order] = np.arange(1, len(ranking.order) + 1)
        votes[ranking.order[:SHORTLIST]] += 1
    return Selection(rankings, votes, places.sum(axis=0) / max(len(rankings), 1))


def rank_by_roc(pair: Tally) -> list[int]:
    """By the area between the ROC curve and chance, less the correlation with better features."""
    separation = np.array([abs(2 * _area(table) - 1) for table in _by_level_and_class(pair)])
    weights = pair.weights.sum(axis=1)
    covariance = np.atleast_2d(np.cov(pair.patterns.T, aweights=weights, bias=True))
    spread = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).eps))
    correlation = np.abs(covariance) / np.outer(spread, spread)
    return _greedily(pair, separation, lambda best: _CORRELATION_PENALTY * correlation[best])


def rank_by_mrmr(pair: Tally) -> list[int]:
    """By information about the class, less the information shared with better features."""
    relevance = np.array([mutual_information(table) for table in _by_level_and_class(pair)])
    levels, weights = pair.patterns.astype(np.intp).T, pair.weights.sum(axis=1)

    def redundancy(best: int) -> Floats:
        tables = (_cross_table(levels[best], other, weights) for other in levels)
        return np.array([mutual_information(table) for table in tables])

    return _greedily(pair, relevance, redundancy)


def mutual_information(table: Floats) -> float:
    """In bits, between the rows and the columns of a table of counts."""
    joint = table / table.sum()
    independent = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    seen = joint > 0
    return float(joint[seen] @ np.log2(joint[seen] / independent[seen]))


def _greedily(pair: Tally, merit: Floats, overlap: Callable[[int], Floats]) -> list[int]:
    left = np.flatnonzero(np.ptp(pair.patterns, axis=0)).tolist()
    order: list[int] = []
    overlaps = np.zeros(len(merit))
    while left:
        worth = merit - overlaps / max(len(order), 1)
        order.append(left.pop(int(worth[left].round(12).argmax())))
        overlaps += overlap(order[-1])
    return order


def _only(cases: Tally, classes: tuple[int, int]) -> Tally:
    weights = cases.weights[:, list(classes)]
    rows = weights.any(axis=1)
    return Tally(cases.patterns[rows], weights[rows])


def _by_level_and_class(pair: Tally) -> list[Floats]:
    return [
        np.column_stack([np.bincount(levels, weights) for weights in pair.weights.T]).astype(float)
        for levels in pair.patterns.astype(np.intp).T
    ]


def _cross_table(rows: Integers, columns: Integers, weights: Floats) -> Floats:
    height, width = int(rows.max()) + 1, int(columns.max()) + 1
    cells = np.bincount(rows * width + columns, weights, height * width)
    return cells.astype(float).reshape(height, width)


def _area(table: Floats) -> float:
    first, second = (table / table.sum(axis=0)).T
    return float(second @ (first.cumsum() - first / 2))
