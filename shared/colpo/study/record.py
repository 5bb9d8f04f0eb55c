"""What a study found, as plain data: `colpo model study --json` prints it as it stands."""

from dataclasses import dataclass

from colpo.quality.intervals import Estimate
from colpo.study.combinations import Combination
from colpo.study.contest import Contender
from colpo.study.evaluation import Evaluation
from colpo.study.measures import RuleFigures
from colpo.study.search import Topology, Trial

Counts = list[list[int]]


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    votes: int
    mean_place: float
    chosen: bool


@dataclass(frozen=True, slots=True)
class Variables:
    """Selected on the training cases that have all 46."""

    cases: int
    ranked: list[Variable]
    # By pair of classes and then by method, from the best variable on.
    rankings: dict[str, dict[str, list[str]]]


@dataclass(frozen=True, slots=True)
class Classifier:
    name: str
    setting: str
    accuracy: dict[str, Estimate]


@dataclass(frozen=True, slots=True)
class Confusion:
    # Cases by histology and then by prediction.
    counts: Counts
    accuracy: Estimate


@dataclass(frozen=True, slots=True)
class Study:
    source: str
    reconstructed: bool
    # If set, whole kinds of case were never examined, and the figures hold for the others only.
    caution: str | None
    limitations: list[str]
    # Whether `colpo model train` would take these cases.
    trainable: bool
    seed: int
    cases: int
    # Not fully typed, and so of no use to the classifiers.
    left_out: int
    split_given: bool
    # Cases by split, histology and Pap.
    splits: dict[str, Counts]
    variables: Variables
    classifiers: list[Classifier]
    sigma: float
    hidden_layers: Topology
    sigma_trials: list[Trial[float]]
    topology_trials: list[Trial[Topology]]
    # By network and split.
    confusion: dict[str, dict[str, Confusion]]
    # The hybrid's class against CIN2+: on "all" cases, on those "not_trained" on, and on "test".
    hybrid: dict[str, RuleFigures]
    combination_cases: int
    combinations: list[Combination]
    contest: list[Contender]
    evaluation: Evaluation
