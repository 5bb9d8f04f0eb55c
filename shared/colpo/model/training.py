"""Training a whole model on labelled cases."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from colpo.domain.errors import ColpoError
from colpo.model.cases import GRADES, LabelledCases
from colpo.model.hybrid import HybridClassifier
from colpo.model.networks import ASC_US, MLP, PAP_COLUMN, PAPER_SIGMA, PAPER_TOPOLOGY
from colpo.model.parameters import Parameters
from colpo.model.predictor import Model
from colpo.model.risk_fitting import fit_risk
from colpo.model.tally import Tally

LEAST_CASES = 200
LEAST_OF_A_CLASS = 5
LEAST_CIN2_PLUS = 20
LEAST_OF_A_PAP = 20


class TrainingSettings(NamedTuple):
    sigma: float = PAPER_SIGMA
    hidden_layers: tuple[int, ...] = PAPER_TOPOLOGY
    seed: int = 0


PAPER_SETTINGS = TrainingSettings()


def train(cases: LabelledCases, settings: TrainingSettings = PAPER_SETTINGS) -> Model:
    """The networks learn from the fully typed cases, and the risk from all that can be scored."""
    typed = cases.fully_typed()
    training = Tally.of(typed.features(), typed.grades, typed.weights, len(GRADES))
    # Threads change the order of sums, and the MLP's training magnifies the last bit.
    with threadpool_limits(1):
        mlp, risk = _train_mlp(typed, settings), fit_risk(cases)
    card: dict[str, Any] = {
        "trained_on": cases.describe(),
        "settings": settings._asdict() | {"hidden_layers": list(settings.hidden_layers)},
    }
    return Model(Parameters(training, float(settings.sigma), mlp, risk, card))


def require_enough(cases: LabelledCases) -> None:
    """Refuse too little data, saying what is needed."""
    typed = cases.fully_typed()
    short = [f"{least} {what} (it has {has})" for what, has, least in _needs(typed) if has < least]
    if not short:
        return
    message = f"{cases.source} is too little to train on: it needs at least {', '.join(short)}"
    if untyped := len(cases) - len(typed):
        message += (
            f". {untyped} more cases do not count, as they lack an assay, numbered genotypes or a"
            " Pap that the paper knew; `colpo model recalibrate` can use partial cases"
        )
    raise ColpoError(message)


def _needs(typed: LabelledCases) -> Iterator[tuple[str, int, int]]:
    yield "cases with histology and all five assays", len(typed), LEAST_CASES
    for grade, count in typed.count_grades().items():
        yield f"with histology {grade}", count, LEAST_OF_A_CLASS
    yield "with CIN2+", int(typed.cin2_plus.sum()), LEAST_CIN2_PLUS
    paps = typed.features()[:, PAP_COLUMN]
    yield "with a NILM Pap", int((paps < ASC_US).sum()), LEAST_OF_A_PAP
    yield "with an ASC-US Pap", int((paps == ASC_US).sum()), LEAST_OF_A_PAP
    yield "with a Pap of LSIL or worse", int((paps > ASC_US).sum()), LEAST_OF_A_PAP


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
