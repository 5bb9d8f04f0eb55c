"""The Levenberg-Marquardt multilayer perceptron as a scikit-learn estimator."""

from typing import Self

from numpy.typing import ArrayLike

from colpo.model.estimator import NetworkClassifier, Validation, draw_seed, set_aside
from colpo.model.levenberg import MAX_EPOCHS, PATIENCE, train_mlp
from colpo.model.networks import MLP, PAPER_TOPOLOGY


class LevenbergMarquardtClassifier(NetworkClassifier):
    """Sigmoid layers, one output a class, trained on squared error.

    Training stops after `patience` epochs with no better validation error, and keeps the best
    epoch. If `fit` is given no validation set, `validation_fraction` of each class is set aside.
    """

    network_: MLP

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] = PAPER_TOPOLOGY,
        *,
        validation_fraction: float = 0.2,
        max_iter: int = MAX_EPOCHS,
        patience: int = PATIENCE,
        random_state: int | None = 0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.validation_fraction = validation_fraction
        self.max_iter = max_iter
        self.patience = patience
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        validation: Validation | None = None,
    ) -> Self:
        seed = draw_seed(self.random_state)
        training = self._read(X, y, sample_weight)
        if validation is None:
            training, aside = set_aside(training, self.validation_fraction, seed)
        else:
            aside = self._read(*Validation(*validation), reset=False)
        self.network_, self.n_iter_ = train_mlp(
            self._tally(training),
            self._tally(aside),
            self.hidden_layer_sizes,
            seed,
            self.max_iter,
            self.patience,
        )
        return self
