"""The women of the synthetic lab: first the true state of the cervix, then the assays given it.

Every figure here is assumed, but for the share of HPV 16 (Xu 2018, doi:10.18632/oncotarget.24169).
None comes from the model's training rows.
"""

from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate
from random import Random
from typing import Generic, NamedTuple, TypeVar

from colpo.domain.genotypes import NASBA_TYPES
from colpo.domain.values import Value, read_value
from colpo.domain.vocabulary import Assay, Detection, Histology, Pap

_T = TypeVar("_T")


class Choice(Generic[_T]):
    """Options with their relative frequencies."""

    def __init__(self, frequencies: Mapping[_T, float]) -> None:
        self._options = list(frequencies)
        total = sum(frequencies.values())
        self._edges = [edge / total for edge in accumulate(frequencies.values())][:-1]

    def draw(self, random: Random) -> _T:
        return self._options[bisect(self._edges, random.random())]


class Profile(NamedTuple):
    """The chance of each finding, given the true state."""

    high_risk_hpv: float
    hpv_16: float  # Among the high-risk positive.
    nasba: float  # Among those who carry a type that NASBA seeks.
    flow: tuple[float, float]  # Without and with high-risk HPV.
    p16: tuple[float, float]


PROFILES = {
    Histology.NEGATIVE: Profile(0.09, 0.227, 0.15, (0.02, 0.20), (0.02, 0.15)),
    Histology.CIN1: Profile(0.50, 0.236, 0.30, (0.08, 0.40), (0.10, 0.40)),
    Histology.CIN2: Profile(0.85, 0.376, 0.80, (0.40, 0.90), (0.50, 0.88)),
    Histology.CIN3: Profile(0.92, 0.519, 0.90, (0.50, 0.95), (0.60, 0.96)),
    Histology.AIS: Profile(0.90, 0.519, 0.90, (0.50, 0.95), (0.60, 0.96)),
    Histology.CANCER: Profile(0.90, 0.656, 0.95, (0.50, 0.95), (0.80, 0.98)),
}
# NILM, ASC-US, LSIL, ASC-H, AGC, HSIL, AIS, carcinoma.
PAP_PERCENTS = {
    Histology.NEGATIVE: (92, 5.5, 1.9, 0.2, 0.1, 0.3),
    Histology.CIN1: (30, 26, 40, 1, 0, 3),
    Histology.CIN2: (14, 13, 20, 5, 0, 48),
    Histology.CIN3: (8, 6, 9, 6, 1, 70),
    Histology.AIS: (15, 5, 0, 0, 35, 10, 35),
    Histology.CANCER: (4, 3, 3, 4, 3, 38, 0, 45),
}
_PAPS = {state: Choice(dict(zip(Pap, row, strict=False))) for state, row in PAP_PERCENTS.items()}
_WITHOUT_DISEASE = {Histology.NEGATIVE: 0.83, Histology.CIN1: 0.17}
_WITH_DISEASE = {
    Histology.CIN2: 0.45,
    Histology.CIN3: 0.47,
    Histology.AIS: 0.02,
    Histology.CANCER: 0.06,
}
_OTHER_HIGH_RISK = Choice(
    {18: 11, 31: 16, 33: 8, 35: 4, 39: 5, 45: 6, 51: 12, 52: 11, 53: 9, 56: 5, 58: 7, 59: 3, 66: 3}
)
_LOW_RISK = Choice({6: 4, 11: 1, 42: 3, 61: 2})
_SECOND_TYPE, _LOW_RISK_TYPE = 0.18, 0.06


class Woman(NamedTuple):
    """One visit: the truth, and what working assays show."""

    truth: Histology
    pap: Pap
    high_risk_types: tuple[int, ...]
    low_risk_types: tuple[int, ...]
    nasba: bool
    flow_percent: float
    p16: bool

    def values(self, pooled: bool) -> tuple[Value, ...]:
        """The five reports. A pooled HPV test names only 16 and 18, and seeks no low-risk type."""
        types: list[int | str] = [*self.high_risk_types, *self.low_risk_types]
        if pooled:
            types = [each if each in (16, 18) else "other_hr" for each in self.high_risk_types]
        expressed = [each for each in self.high_risk_types if self.nasba and each in NASBA_TYPES]
        return (
            read_value(Assay.PAP, self.pap),
            read_value(Assay.HPV_DNA, ", ".join(map(str, types)) or Detection.NEGATIVE),
            read_value(Assay.NASBA, ", ".join(map(str, expressed)) or Detection.NEGATIVE),
            read_value(Assay.FLOW, None, percent=self.flow_percent),
            read_value(Assay.P16, Detection.POSITIVE if self.p16 else Detection.NEGATIVE),
        )


class Population:
    def __init__(self, prevalence: float) -> None:
        """`prevalence` is that of CIN2+."""
        self._truth = Choice(
            {state: part * (1 - prevalence) for state, part in _WITHOUT_DISEASE.items()}
            | {state: part * prevalence for state, part in _WITH_DISEASE.items()}
        )

    def draw(self, random: Random) -> Woman:
        truth, chance = self._truth.draw(random), random.random
        profile = PROFILES[truth]
        infected = chance() < profile.high_risk_hpv
        flow_positive = chance() < profile.flow[infected]
        return Woman(
            truth,
            _PAPS[truth].draw(random),
            _high_risk_types(profile, random) if infected else (),
            (_LOW_RISK.draw(random),) if chance() < _LOW_RISK_TYPE else (),
            chance() < profile.nasba,
            (16 + int(100 * chance() ** 2) if flow_positive else int(15 * chance())) / 10,
            chance() < profile.p16[infected],
        )


def _high_risk_types(profile: Profile, random: Random) -> tuple[int, ...]:
    types = {16 if random.random() < profile.hpv_16 else _OTHER_HIGH_RISK.draw(random)}
    if random.random() < _SECOND_TYPE:
        types.add(_OTHER_HIGH_RISK.draw(random))
    return tuple(sorted(types))
