"""Training a whole model on labelled cases."""

from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from colpo.model.cases import GRADES, LabelledCases
from colpo.model.hybrid import HybridClassifier
from colpo.model.networks import MLP, PAPER_SIGMA, PAPER_TOPOLOGY
from colpo.model.parameters import Parameters
from colpo.model.predictor import Model
from colpo.model.risk_fitting import fit_risk


class TrainingSettings(NamedTuple):
    sigma: float = PAPER_SIGMA
    hidden_layers: tuple[int, ...] = PAPER_TOPOLOGY
    seed: int = 0


PAPER_SETTINGS = TrainingSettings()


def train(cases: LabelledCases, settings: TrainingSettings = PAPER_SETTINGS) -> Model:
    """The networks learn from the fully typed cases, and the risk from all that can be scored."""
    typed = cases.fully_typed()
    # Threads change the order of sums, and the MLP's training magnifies the last bit.
    with threadpool_limits(1):
        mlp, risk = _train_mlp(typed, settings), fit_risk(cases)
    card: dict[str, Any] = {
        "trained_on": cases.describe(),
        "settings": settings._asdict() | {"hidden_layers": list(settings.hidden_layers)},
    }
    return Model(Parameters(typed.tally(), float(settings.sigma), mlp, risk, card))


def _train_mlp(typed: LabelledCases, settings: TrainingSettings) -> MLP:
    # In an order of their own, so that the model does not depend on that of a file's rows.
    ordered = typed.take(np.lexsort([typed.weights, typed.grades, typed.codes]))
    features = ordered.features()
    # A weightless case of each class gives the MLP its four outputs even where a fold lacks one.
    classifier = HybridClassifier(
        settings.sigma, settings.hidden_layers, random_state=settings.seed
    ).fit(
        np.concatenate([features, features[: len(GRADES)]]),
        np.concatenate([ordered.grades, range(len(GRADES))]),
        np.concatenate([ordered.weights, np.zeros(len(GRADES))]),
    )
    return classifier.network_.mlp
