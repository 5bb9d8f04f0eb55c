"""A whole model: the hybrid, the calibrated risk, and the reasons for what they say."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import orjson

from colpo.domain.findings import Finding, Results
from colpo.domain.predictions import Driver, Prediction
from colpo.model.cases import GRADES, LabelledCases
from colpo.model.features import Pattern, codes_of, combined, features_of, pattern_of
from colpo.model.neighbours import Neighbours
from colpo.model.networks import PNN, Hybrid, goes_to_mlp
from colpo.model.parameters import Parameters, checksum
from colpo.model.risk import replaced

_DIGITS = 4
_MOST_DRIVERS = 3
# It takes tens of thousands of other women to repeat this share of the pairs of pattern and grade
# in a training set. It is short of all, as a few cases may have been corrected or erased since.
_RECOGNISED = 0.98


class Model:
    def __init__(self, parameters: Parameters) -> None:
        training = parameters.training
        self.parameters = parameters
        self.card = parameters.card
        self.risk = parameters.risk
        self.hybrid = Hybrid(PNN(*training.for_pnn(), parameters.sigma), parameters.mlp)
        self.neighbours = Neighbours(codes_of(training.patterns), training.weights.sum(axis=1))
        self._judge = lru_cache(maxsize=16_384)(self._judge_pattern)

    @cached_property
    def id(self) -> str:
        """The start of its checksum, so a model that differs in anything has another."""
        return checksum(self.parameters.as_data())[:12]

    def with_card(self, **entries: Any) -> "Model":
        # Through JSON, so that the card is now what its file will give back.
        card = orjson.loads(orjson.dumps(self.card | entries, option=orjson.OPT_SERIALIZE_NUMPY))
        return Model(self.parameters._replace(card=card))

    def trained_on(self, cases: LabelledCases) -> bool:
        """Whether its training cases are among these, going by their results and histology."""
        typed, (rows, grades) = cases.fully_typed(), np.nonzero(self.parameters.training.weights)
        pairs = self.neighbours.codes[rows] * len(GRADES) + grades
        return bool(np.isin(pairs, typed.codes * len(GRADES) + typed.grades).mean() >= _RECOGNISED)

    def predict(self, results: Results) -> Prediction | None:
        if (pattern := pattern_of(results)) is None:
            return None
        prediction, changes = self._judge(pattern)
        drivers = tuple([Driver(_named(results[place]), change) for place, change in changes])
        return prediction._replace(drivers=drivers)

    def _judge_pattern(self, pattern: Pattern) -> tuple[Prediction, list[tuple[int, float]]]:
        known = combined(pattern)
        codes, chances = self.neighbours.completions(known)
        features = features_of(codes)
        scores: list[float] = (chances @ self.hybrid.scores(features)).tolist()
        risk = self.risk.risk(pattern)
        prediction = Prediction(
            GRADES[scores.index(max(scores))],
            {grade: round(score, _DIGITS) for grade, score in zip(GRADES, scores, strict=True)},
            _shown(risk),
            "mlp" if chances @ goes_to_mlp(features) > 0.5 else "pnn",
            unfamiliar=self.neighbours.unfamiliar(known),
        )
        return prediction, self._largest_changes(pattern, risk)

    def _largest_changes(self, pattern: Pattern, risk: float) -> list[tuple[int, float]]:
        """By assay, the risk less what it would be had that assay not been done."""
        changes = [
            (place, round(risk - self.risk.risk(replaced(pattern, place, None)), _DIGITS))
            for place, reading in enumerate(pattern)
            if reading
        ]
        changes.sort(key=lambda change: -abs(change[1]))
        return [(place, change) for place, change in changes[:_MOST_DRIVERS] if change]


def _shown(risk: float) -> float:
    """Rounded, but never to a certainty."""
    return min(max(round(risk, _DIGITS), 10**-_DIGITS), 1 - 10**-_DIGITS)


@lru_cache(maxsize=16_384)
def _named(finding: Finding) -> str:
    return f"{finding.assay} {finding}"
