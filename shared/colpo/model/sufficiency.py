"""Whether some cases are enough to evaluate a model on, or to train one for service."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from colpo.domain.errors import ColpoError
from colpo.domain.vocabulary import Pap
from colpo.model.cases import LabelledCases
from colpo.model.networks import ASC_US, PAP_COLUMN

LEAST_CASES = 200
LEAST_OF_A_CLASS = 5
LEAST_OF_A_KIND = 20


class _Need(NamedTuple):
    least: int
    what: str
    has: int


def require_enough_to_evaluate(cases: LabelledCases) -> None:
    if refusal := _refusal(cases, "evaluate", _to_fit(cases.fully_typed())):
        raise ColpoError(refusal)


def training_obstacle(cases: LabelledCases) -> str | None:
    """Why these cases cannot give a model for service, if they cannot."""
    if cases.caution:
        # Its risk for a normal Pap would be that of the few such women who were referred.
        return (
            f"{cases.source} would train a biased model, as {cases.caution}: examine a random"
            " sample of the women who were not referred, or use `colpo model recalibrate`"
        )
    typed = cases.fully_typed()
    return _refusal(cases, "train", [*_to_serve(typed), *_to_fit(typed)])


def limitations(cases: LabelledCases) -> list[str]:
    """What to know of figures from cases that are enough to evaluate on, but not to train on."""
    found = []
    normal = int(cases.having(lambda each: each.pap and each.pap.result == Pap.NILM).sum())
    if normal < LEAST_OF_A_KIND:
        found.append(
            f"Of these cases, {normal} have a NILM Pap. The figures hold for women with an abnormal"
            " Pap, and not for screening: CIN2+ behind a normal Pap is not counted as missed."
        )
    if short := _unmet(_to_serve(cases.fully_typed())):
        found.append(
            f"The figures say little of what these cases lack. A model for service needs, among"
            f" the fully typed cases, at least {short}."
        )
    return found


def _refusal(cases: LabelledCases, purpose: str, needs: Iterable[_Need]) -> str | None:
    if not (short := _unmet(needs)):
        return None
    message = f"{cases.source} is too little to {purpose} on: it needs at least {short}"
    if untyped := int((cases.codes < 0).sum()):
        message += (
            f". {untyped} more cases do not count, as they lack an assay, numbered genotypes or a"
            " Pap that the paper knew; `colpo model recalibrate` can use partial cases"
        )
    return message


def _unmet(needs: Iterable[_Need]) -> str:
    return ", ".join(f"{least} {what} (it has {has})" for least, what, has in needs if has < least)


def _to_fit(typed: LabelledCases) -> Iterator[_Need]:
    """What both networks and the risk need in every fold."""
    paps = typed.features()[:, PAP_COLUMN]
    kinds = {
        "with CIN2+": typed.cin2_plus,
        "without CIN2+": ~typed.cin2_plus,
        "with an ASC-US Pap": paps == ASC_US,
        "with a Pap of LSIL or worse": paps > ASC_US,
        # A pooled test's negatives are fully typed, and its positives are not.
        "with numbered high-risk HPV other than 16 or 18": typed.having(
            lambda each: each.hpv_dna and each.hpv_dna.high_risk and not each.hpv_dna.hpv_16_18
        ),
    }
    return (_Need(LEAST_OF_A_KIND, what, int(rows.sum())) for what, rows in kinds.items())


def _to_serve(typed: LabelledCases) -> Iterator[_Need]:
    yield _Need(LEAST_CASES, "cases with histology and all five assays", len(typed))
    for grade, count in typed.count_grades().items():
        yield _Need(LEAST_OF_A_CLASS, f"with histology {grade}", count)
    normal = typed.features()[:, PAP_COLUMN] < ASC_US
    yield _Need(LEAST_OF_A_KIND, "with a NILM Pap", int(normal.sum()))
