"""All that a model is, and its form as plain JSON data."""

import json
from hashlib import sha256
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from colpo.model.cases import GRADES
from colpo.model.features import FEATURES, GENOTYPE_BITS, codes_of, features_of
from colpo.model.networks import MLP, Floats
from colpo.model.risk import SUBSETS, TERMS, Calibration, RiskModel
from colpo.model.tally import Tally

_SUBSET_NAMES = ["+".join(assays) or "none" for assays in SUBSETS]
# Far beyond any fitted weight, and low enough that no sum of them overflows the odds.
_LARGEST_RISK_WEIGHT = 25


class Parameters(NamedTuple):
    # The fully typed training cases. Those without ASC-US are the PNN's pattern layer.
    training: Tally
    sigma: float
    mlp: MLP
    risk: RiskModel
    # What people need to know of the model: its data, settings and evaluation.
    card: dict[str, Any]

    def as_data(self) -> dict[str, Any]:
        risk = self.risk
        subsets = {
            name: {
                "intercept": float(risk.intercepts[number]),
                "weights": risk.weights[number].tolist(),
                "coverage": float(risk.coverage[number]),
            }
            for number, name in enumerate(_SUBSET_NAMES)
        }
        return {
            "card": self.card,
            "features": list(FEATURES),
            "classes": list(GRADES),
            "training": {
                "patterns": self.training.patterns.astype(int).tolist(),
                "weights": self.training.weights.tolist(),
            },
            "pnn": {"sigma": self.sigma},
            "mlp": {"layers": [layer.tolist() for layer in self.mlp.layers]},
            "risk": {
                "terms": list(TERMS),
                "subsets": subsets,
                "genotype_frequencies": risk.frequencies,
                "calibration": risk.calibration._asdict(),
            },
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        """Raises ValueError, TypeError or KeyError for anything that would not score every case."""
        _require(data["features"] == list(FEATURES), "its features are not the paper's")
        _require(data["classes"] == list(GRADES), "its classes are not the paper's")
        # orjson, with which cards are stored and shown, writes less than Python can read.
        card = orjson.loads(orjson.dumps(data["card"]))
        _require(isinstance(card, dict) and card == data["card"], "its card is not plain JSON")
        sigma = float(data["pnn"]["sigma"])
        _require(1e-6 <= sigma <= 1e6, "its sigma is out of range")
        training, mlp = _read_training(data["training"]), _read_mlp(data["mlp"])
        return cls(training, sigma, mlp, _read_risk(data["risk"]), data["card"])


def checksum(data: object) -> str:
    """SHA-256 of the JSON with sorted keys and no spaces. Stored models depend on this form."""
    return sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _read_training(data: dict[str, Any]) -> Tally:
    patterns, weights = _matrix(data["patterns"], len(FEATURES)), _matrix(data["weights"], 4)
    _require((features_of(codes_of(patterns)) == patterns).all(), "a pattern is impossible")
    counted = len(weights) == len(patterns) and weights.min() >= 0 and weights.any(axis=1).all()
    _require(counted, "a pattern has no weight")
    training = Tally(patterns, weights)
    _require(len(training.for_pnn().patterns), "the PNN has no patterns")
    return training


def _read_mlp(data: dict[str, Any]) -> MLP:
    layers = tuple(_matrix(layer) for layer in data["layers"])
    inputs = [len(layer) - 1 for layer in layers] + [len(GRADES)]
    outputs = [len(FEATURES) - 1] + [layer.shape[1] for layer in layers]
    _require(inputs == outputs, "the MLP's layers do not fit together")
    return MLP(layers)


def _read_risk(data: dict[str, Any]) -> RiskModel:
    _require(data["terms"] == list(TERMS), "its risk has unknown terms")
    subsets = [data["subsets"][name] for name in _SUBSET_NAMES]
    intercepts, coverage = _matrix([[each["intercept"], each["coverage"]] for each in subsets]).T
    weights = _matrix([subset["weights"] for subset in subsets], len(TERMS))
    [(intercept, slope)] = _matrix([Calibration(**data["calibration"])]).tolist()
    _require(weights.min() >= 0 and slope > 0, "a positive finding would lower its risk")
    _require(weights.max() <= _LARGEST_RISK_WEIGHT, "a weight of its risk is out of range")
    frequencies = {name: float(data["genotype_frequencies"][name]) for name in GENOTYPE_BITS}
    _require(all(0 < share < 1 for share in frequencies.values()), "a frequency is no share")
    return RiskModel(intercepts, weights, coverage, frequencies, Calibration(intercept, slope))


def _matrix(rows: object, columns: int | None = None) -> Floats:
    matrix = np.array(rows, dtype=np.float64)
    shaped = matrix.ndim == 2 and matrix.size and columns in (None, matrix.shape[1])
    _require(shaped, "a table of numbers has the wrong shape")
    _require((np.abs(matrix) < 1e15).all(), "a number is out of range")
    return matrix


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)
