"""Cross-validation: each case is called only by what was fitted without its patient."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colpo.model.cases import LabelledCases
from colpo.model.networks import Mask
from colpo.study.splitting import Folds
from colpo.study.workers import ALONE, Workers

Calls = Mapping[str, NDArray[Any]]
# Fits on the first cases, and returns named columns with an entry for each of the second.
FitAndCall = Callable[[LabelledCases, LabelledCases], Calls]


def cross_validate(
    cases: LabelledCases,
    fit_and_call: FitAndCall,
    plan: Folds,
    workers: Workers = ALONE,
    stage: str = "Cross-validation",
) -> Calls:
    """Each named column as a row for every repeat, in the order of the cases."""
    masks = plan.held_out(cases)
    folds = workers.each(stage, partial(_one_fold, cases, fit_and_call), masks)
    shape = plan.repeats, len(cases)
    calls = {name: np.empty(shape, column.dtype) for name, column in folds[0].items()}
    for number, (held_out, fold) in enumerate(zip(masks, folds, strict=True)):
        for name, column in fold.items():
            calls[name][number // plan.folds, held_out] = column
    return calls


def _one_fold(cases: LabelledCases, fit_and_call: FitAndCall, held_out: Mask) -> Calls:
    return fit_and_call(cases.take(~held_out), cases.take(held_out))
