"""What a model says of a case, and all that the rules need to know of a model."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from colpo.domain.findings import Results
from colpo.domain.vocabulary import Grade

UNVALIDATED_NOTICE = (
    "The model is not clinically validated. It may add referrals to the guideline's"
    " and never takes one away."
)


class Driver(NamedTuple):
    """A finding that moved the risk, and the risk's change from what it would be without it."""

    finding: str
    risk_change: float


class Prediction(NamedTuple):
    predicted_histology: Grade
    class_scores: Mapping[Grade, float]
    cin2_plus_risk: float
    network: str
    drivers: tuple[Driver, ...] = ()
    # The training data has nothing like this case.
    unfamiliar: bool = False


class Predictor(Protocol):
    @property
    def id(self) -> str: ...

    def predict(self, results: Results) -> Prediction | None:
        """None where the model has nothing to say: no results, or ASC-H, AGC or AIS."""
