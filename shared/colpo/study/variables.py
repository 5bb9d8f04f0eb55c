"""The 46 variables of the paper's Table 2."""

from functools import lru_cache

import numpy as np

from colpo.domain.findings import Finding, Results
from colpo.domain.genotypes import LOW_RISK, NASBA_TYPES, PAPER_HIGH_RISK
from colpo.domain.vocabulary import Detection, Pap
from colpo.model.cases import LabelledCases
from colpo.model.features import PAP_SCALE
from colpo.model.networks import Floats, Mask

_DNA_TYPES = sorted(PAPER_HIGH_RISK | LOW_RISK)
_NASBA_TYPES = sorted(NASBA_TYPES)
VARIABLES = (
    "Pap test",
    *(f"HPV {number}" for number in _DNA_TYPES),
    "High-risk HPV",
    "Low-risk HPV",
    "Number of HPV types",
    *(f"NASBA {number}" for number in _NASBA_TYPES),
    "Flow",
    "p16",
)


def variables(cases: LabelledCases) -> Floats:
    """A row for each fully typed case; NaN where a result names a group and not its types."""
    rows = np.array([_row(results) for results in cases.distinct], dtype=np.float64)
    return np.asarray(rows.reshape(-1, len(VARIABLES))[cases.kinds])


def all_known(rows: Floats) -> Mask:
    return np.asarray(~np.isnan(rows).any(axis=1))


def _row(results: Results) -> list[float]:
    pap, dna, nasba, flow, p16 = results
    assert pap and dna and nasba and flow and p16, "only fully typed cases have variables"
    return [
        PAP_SCALE.index(Pap(pap.result)) + 1,
        *_of_dna(dna),
        *(_presence(nasba, number) for number in _NASBA_TYPES),
        flow.result == Detection.POSITIVE,
        p16.result == Detection.POSITIVE,
    ]


@lru_cache(maxsize=16_384)
def _of_dna(dna: Finding) -> tuple[float, ...]:
    types = [_presence(dna, number) for number in _DNA_TYPES]
    count = np.nan if np.isnan(sum(types)) else len(dna.groups)
    return *types, dna.high_risk, any(group <= LOW_RISK for group in dna.groups), count


def _presence(finding: Finding, number: int) -> float:
    groups = [group for group in finding.groups if number in group]
    if any(len(group) == 1 for group in groups):
        return 1
    untested = number in PAPER_HIGH_RISK and number not in finding.ruled_out
    return np.nan if groups or untested else 0
