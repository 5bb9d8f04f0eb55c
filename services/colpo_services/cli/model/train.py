"""`colpo model train|recalibrate`."""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from colpo.domain.errors import ColpoError, quoted
from colpo.model.cards import entry
from colpo.model.cases import GRADES
from colpo.model.features import FEATURES
from colpo.model.networks import PAPER_SIGMA, PAPER_TOPOLOGY
from colpo.model.predictor import Model
from colpo.runtime import registry
from colpo.settings import Settings
from colpo.store.schema import open_database
from colpo_services.cli.console import ByOption, JsonOption, err, out, print_json
from colpo_services.cli.model.registry import (
    ModelArgument,
    check_destination,
    load_model,
    print_card,
    write_model,
)
from colpo_services.cli.model.running import JobsOption, showing_progress
from colpo_services.cli.model.sources import AUDIT, SourceArgument, SourceOption, load_cases

OutOption = Annotated[
    Path | None,
    typer.Option("--out", help="Write a model file instead of adding to the registry."),
]
SeedOption = Annotated[int, typer.Option(min=0, max=2**31 - 1)]
# Training holds a square matrix of this side.
_MOST_WEIGHTS = 3000
# With fewer cases, the work is done before more processes would have started.
FEW_CASES = 5000


def train(
    source: SourceArgument,
    by: ByOption,
    sigma: Annotated[float, typer.Option(help="The width of the PNN's kernels.")] = PAPER_SIGMA,
    hidden: Annotated[str, typer.Option(help="The MLP's hidden layers.")] = ",".join(
        map(str, PAPER_TOPOLOGY)
    ),
    seed: SeedOption = 0,
    file: OutOption = None,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train and cross-validate a model. It is neither active nor validated until you say so."""
    if not 0.001 <= sigma <= 100:
        raise ColpoError("--sigma must be between 0.001 and 100")
    layers, keep = _read_layers(hidden), _keeper(file, by)
    threshold, cases = Settings.load().risk_threshold, load_cases(source)
    from colpo.model import training  # Slow to import.
    from colpo.study.evaluation import evaluate

    training.require_enough(cases)
    trainer = partial(training.train, settings=training.TrainingSettings(sigma, layers, seed))
    with showing_progress(jobs or (1 if len(cases) < FEW_CASES else None)) as workers:
        evaluation = evaluate(cases, trainer, risk_threshold=threshold, workers=workers)
    model = trainer(cases).with_card(evaluation=evaluation.as_json())
    _report(model, keep(model), as_json)


def recalibrate(
    by: ByOption,
    name: ModelArgument = registry.ACTIVE,
    source: SourceOption = AUDIT,
    file: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a model's risk to the lab's own women, as a new model. Any panel's cases will do."""
    keep, parent = _keeper(file, by), load_model(name)
    threshold, cases = Settings.load().risk_threshold, load_cases(source)
    from colpo.study import recalibration  # Slow to import.
    from colpo.study.evaluation import evaluate

    recalibration.require_enough(cases)
    if entry(parent.card, "trained_on", "sha256") == cases.sha256():
        raise ColpoError(f"model {parent.id} was trained on these very cases: it needs others")
    model = recalibration.recalibrate(parent, cases)
    evaluation = evaluate(
        cases, partial(recalibration.recalibrate, parent), risk_threshold=threshold
    )
    model = model.with_card(evaluation=evaluation.as_json())
    _report(model, keep(model), as_json)


def _keeper(file: Path | None, by: str) -> Callable[[Model], str]:
    """Checks now, before the long wait, that the model will have somewhere to go."""
    if file:
        check_destination(file)
    database = None if file else open_database()

    def keep(model: Model) -> str:
        if database:
            with database.write() as connection:
                registry.register(connection, model, by)
            return f"It is in the registry. To try it: colpo model shadow {model.id}"
        assert file
        write_model(model, file)
        return f"It is in {file}. To add it to the registry: colpo model import FILE"

    return keep


def _report(model: Model, whereabouts: str, as_json: bool) -> None:
    if as_json:
        print_json({"id": model.id, "card": model.card})
    else:
        print_card(model)
    (err if as_json else out).print(whereabouts)


def _read_layers(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\s*[1-9]\d{0,3}(\s*,\s*[1-9]\d{0,3})?\s*", text, re.ASCII):
        raise ColpoError(f"--hidden {quoted(text)} is not one or two sizes, such as 11,17")
    layers = tuple(map(int, text.split(",")))
    sizes = pairwise([len(FEATURES) - 1, *layers, len(GRADES)])
    if (weights := sum((inputs + 1) * neurons for inputs, neurons in sizes)) > _MOST_WEIGHTS:
        raise ColpoError(f"--hidden {text} has {weights:,} weights; the limit is {_MOST_WEIGHTS:,}")
    return layers
