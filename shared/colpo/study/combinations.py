"""Single tests and their AND and OR combinations against CIN2+: the paper's Tables 16 to 20."""

from dataclasses import dataclass

import numpy as np

from colpo.domain.vocabulary import Detection
from colpo.model.cases import LabelledCases
from colpo.model.networks import Mask
from colpo.model.paper import PublishedAccuracy, published_accuracy
from colpo.study.measures import RuleFigures, rule_figures
from colpo.study.splitting import pap_grades

_TESTS = {
    "ASCUS+": "Pap ASC-US+",
    "LSIL+": "Pap LSIL+",
    "HSIL+": "Pap HSIL+",
    "hpv_any": "HPV DNA",
    "hpv_hr": "high-risk HPV DNA",
    "nasba": "NASBA",
    "flow": "flow",
    "p16": "p16",
}


@dataclass(frozen=True, slots=True)
class Combination:
    table: int
    name: str
    figures: RuleFigures


def combine_tests(cases: LabelledCases) -> list[Combination]:
    """In the paper's order, for cases with all five assays."""
    positive = _positive(cases)
    return [
        Combination(row.table, _name(row), rule_figures(cases, _combined(row, positive)[None]))
        for row in published_accuracy()
    ]


def _name(row: PublishedAccuracy) -> str:
    return f" {row.combination} ".join(_TESTS[test] for test in row.tests)


def _combined(row: PublishedAccuracy, positive: dict[str, Mask]) -> Mask:
    combine = np.logical_and if row.combination == "and" else np.logical_or
    return np.asarray(combine.reduce([positive[test] for test in row.tests]))


def _positive(cases: LabelledCases) -> dict[str, Mask]:
    pap = pap_grades(cases)
    detected = np.array(
        [
            [bool(each.hpv_dna and each.hpv_dna.high_risk)]
            + [bool(finding and finding.result == Detection.POSITIVE) for finding in each[1:]]
            for each in cases.distinct
        ]
    )[cases.kinds]
    assays = dict(zip(("hpv_hr", "hpv_any", "nasba", "flow", "p16"), detected.T, strict=True))
    return {"ASCUS+": pap >= 2, "LSIL+": pap >= 3, "HSIL+": pap >= 4, **assays}
