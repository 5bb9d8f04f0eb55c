"""The reference cohort: 740 made-up women who together give the paper's tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import Any, NamedTuple, TypeVar

from colpo.domain.errors import ColpoError, quoted
from colpo.domain.findings import Results
from colpo.domain.genotypes import LOW_RISK, NASBA_TYPES, PAPER_HIGH_RISK
from colpo.domain.values import read_value
from colpo.domain.vocabulary import (
    CIN2_PLUS,
    GRADE_OF,
    SCREENING_ASSAYS,
    Detection,
    Grade,
    Histology,
    Pap,
)
from colpo.model.cases import SPLITS, LabelledCase, LabelledCases
from colpo.model.features import PAP_SCALE
from colpo.model.paper import clinically_negative, data_file, published_cases
from colpo.model.reconstruction import Cell, reconstruct

_Item = TypeVar("_Item")


class CohortRow(NamedTuple):
    """A row of a case table."""

    specimen_id: str
    patient_id: str
    pap: str
    hpv_dna: str
    nasba: str
    flow: str
    p16: str
    histology: str
    split: str

    def labelled(self) -> LabelledCase:
        findings = (read_value(assay, getattr(self, assay)).finding for assay in SCREENING_ASSAYS)
        results, grade = Results(*findings), GRADE_OF[self.histology]
        return LabelledCase(results, grade, self.patient_id, 1.0, self.split, self.specimen_id)


@dataclass(eq=False)
class _Woman:
    cell: Cell
    grade: Grade
    biopsied: bool = True
    hpv_16: bool = False
    split: str = ""


def assumption_names() -> list[str]:
    return list(data_file("assumptions.toml"))


@cache
def cohort_rows(assumptions: str = "default") -> tuple[CohortRow, ...]:
    sets = data_file("assumptions.toml")
    if assumptions not in sets:
        raise ColpoError(f"no assumptions are named {quoted(assumptions)}; use {', '.join(sets)}")
    return tuple(_Drawing(sets["default"] | sets[assumptions]).rows())


def reference_cohort(assumptions: str = "default") -> LabelledCases:
    cases = (row.labelled() for row in cohort_rows(assumptions))
    return LabelledCases.collect(cases, cohort_name(assumptions), reconstructed=True)


def cohort_name(assumptions: str) -> str:
    return "the reference cohort" + ("" if assumptions == "default" else f" ({assumptions})")


class _Drawing:
    """Draws what the tables leave open: the grade within a pair, the genotypes and the split."""

    def __init__(self, assumed: Mapping[str, Any]) -> None:
        self.assumed = assumed
        # Of Random's methods, only this one is promised to stay the same in later Pythons.
        self.chance = Random(assumed["seed"]).random

    def rows(self) -> Iterator[CohortRow]:
        women = [
            woman
            for pair in ((Grade.NEGATIVE, Grade.CIN1), (Grade.CIN2_3, Grade.CANCER))
            for pap in PAP_SCALE
            for woman in self._graded(pap, *pair)
        ]
        for grade in Grade:
            self._give_hpv_16([woman for woman in women if woman.grade is grade], grade)
        self._split(self._drawn(women))
        normal = [w for w in women if (w.grade, w.cell.pap) == (Grade.NEGATIVE, Pap.NILM)]
        for woman in self._drawn(normal)[: clinically_negative()]:
            woman.biopsied = False
        for number, woman in enumerate(self._drawn(women), start=1):
            yield self._row(number, woman)

    def _drawn(
        self, items: Iterable[_Item], odds: Callable[[_Item], float] = lambda _: 1
    ) -> list[_Item]:
        """In the order of a draw without replacement."""
        return sorted(items, key=lambda item: -(self.chance() ** (1 / odds(item))))

    def _graded(self, pap: Pap, milder: Grade, worse: Grade) -> list[_Woman]:
        odds = self.assumed["odds_of_worse_grade"]
        women = self._drawn(
            (_Woman(cell, milder) for cell in reconstruct(worse in CIN2_PLUS) if cell.pap is pap),
            lambda woman: odds ** (woman.cell.hpv_any + woman.cell.biomarkers),
        )
        if (pap, worse) == (Pap.LSIL, Grade.CANCER):
            # The paper's text gives one of the two no positive biomarker, but its Table 18 leaves
            # no such woman with LSIL. She gets the fewest that the tables allow.
            least_marked = min(women, key=lambda woman: woman.cell.biomarkers)
            women.sort(key=lambda woman: woman is not least_marked)
        cases = published_cases()
        for woman in women[: sum(cases[split, worse, pap] for split in SPLITS)]:
            woman.grade = worse
        return women

    def _give_hpv_16(self, women: Sequence[_Woman], grade: Grade) -> None:
        count = round(self.assumed["hpv_16_share"][grade] * sum(w.cell.hpv_any for w in women))
        odds = self.assumed["odds_of_hpv_16_with_nasba"]
        high_risk = (woman for woman in women if woman.cell.hpv_hr)
        for woman in self._drawn(high_risk, lambda woman: odds**woman.cell.nasba)[:count]:
            woman.hpv_16 = True

    def _split(self, women: Iterable[_Woman]) -> None:
        places = published_cases()
        for woman in women:
            woman.split = next(s for s in SPLITS if places[s, woman.grade, woman.cell.pap])
            places[woman.split, woman.grade, woman.cell.pap] -= 1

    def _row(self, number: int, woman: _Woman) -> CohortRow:
        dna = self._dna_types(woman)
        return CohortRow(
            f"REF-S{number:03}",
            f"REF-P{number:03}",
            woman.cell.pap,
            _listed(dna),
            _listed(self._nasba_types(woman, dna)),
            Detection.POSITIVE if woman.cell.flow else Detection.NEGATIVE,
            Detection.POSITIVE if woman.cell.p16 else Detection.NEGATIVE,
            woman.grade if woman.biopsied else Histology.COLPOSCOPY_NEGATIVE,
            woman.split,
        )

    def _dna_types(self, woman: _Woman) -> set[int]:
        if not woman.cell.hpv_hr:
            return {self._type(woman, LOW_RISK)} if woman.cell.hpv_any else set()
        concordant = woman.cell.nasba and self.chance() < self.assumed["nasba_concordance"]
        first = NASBA_TYPES if concordant else PAPER_HIGH_RISK
        types = {16 if woman.hpv_16 else self._type(woman, first)}
        while self.chance() < self.assumed["further_high_risk_type"]:
            types.add(self._type(woman, PAPER_HIGH_RISK))
        if self.chance() < self.assumed["low_risk_coinfection"]:
            types.add(self._type(woman, LOW_RISK))
        return types

    def _nasba_types(self, woman: _Woman, dna: set[int]) -> set[int]:
        if not woman.cell.nasba:
            return set()
        if dna & NASBA_TYPES:
            return dna & NASBA_TYPES
        is_16 = self.chance() < self.assumed["hpv_16_share"][woman.grade]
        return {16 if is_16 else self._type(woman, NASBA_TYPES)}

    def _type(self, woman: _Woman, among: frozenset[int]) -> int:
        """One type other than 16, whose share is already given out."""
        frequency, column = self.assumed["type_frequency"], woman.grade in CIN2_PLUS
        others = sorted(among - {16})
        return self._drawn(others, lambda number: frequency.get(str(number), (1, 1))[column])[0]


def _listed(types: set[int]) -> str:
    return ", ".join(map(str, sorted(types))) or Detection.NEGATIVE
