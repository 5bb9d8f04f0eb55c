"""The tests under audit and the endpoints, each as two sets of values in a profile's column."""

from collections.abc import Collection
from typing import Any, NamedTuple

from colpo.domain.rules import Action
from colpo.domain.vocabulary import CIN2_PLUS, GRADE_OF, Grade, Histology, Pap
from colpo.store.audit.tables import audit_profiles
from colpo.store.audit.tallies import Condition


class Rule(NamedTuple):
    """A case with any other value in the column is left out, and counted beside."""

    label: str
    column: str
    positive: frozenset[Any]
    negative: frozenset[Any]

    def says(self, value: object) -> bool | None:
        return True if value in self.positive else False if value in self.negative else None

    def where(self, *sides: bool) -> Condition:
        return one_of(self.column, [v for s in sides for v in (self.negative, self.positive)[s]])

    def is_silent(self) -> Condition:
        return audit_profiles.c[self.column].is_(None) | ~self.where(True, False)


def graded(column: str, grade: Grade) -> Condition:
    return one_of(column, [histology for histology in GRADE_OF if GRADE_OF[histology] is grade])


def one_of(column: str, values: Collection[Any]) -> Condition:
    return audit_profiles.c[column].in_(sorted(values))


def _split(label: str, column: str, positive: Collection[Any], of: Collection[Any]) -> Rule:
    return Rule(label, column, frozenset(positive), frozenset(of).difference(positive))


# On the scale of `Grade`. ASC-H and AGC count as high-grade, as they do in the action rules.
PAP_GRADES = {
    Pap.NILM: 0,
    Pap.ASC_US: 1,
    Pap.LSIL: 1,
    **dict.fromkeys([Pap.ASC_H, Pap.AGC, Pap.HSIL, Pap.AIS], 2),
    Pap.CARCINOMA: 3,
}
DISCREPANT_GRADES = 2
_ADVICE = set(Action) - {Action.REVIEW, Action.WITHDRAWN}
_ABNORMAL = PAP_GRADES.keys() - {Pap.NILM}
_HIGH_GRADE = {pap for pap, grade in PAP_GRADES.items() if grade >= 2}
_ASSAYS = {"hpv_dna": "High-risk HPV DNA", "nasba": "NASBA", "flow": "Flow", "p16": "p16"}

MODEL = _split("Model", "predicted", CIN2_PLUS, set(Grade))
RECOMMENDATION = _split("Recommendation", "action", {Action.COLPOSCOPY}, _ADVICE)
TRIAGE = {"model": MODEL, "recommendation": RECOMMENDATION}
SHADOW = {
    f"shadow_{name}": rule._replace(label=f"Shadow {name}", column=f"shadow_{rule.column}")
    for name, rule in TRIAGE.items()
}
SINGLE_ASSAYS = {
    "pap_asc_us": _split("Pap ASC-US or worse", "pap", _ABNORMAL, PAP_GRADES),
    "pap_lsil": _split("Pap LSIL or worse", "pap", _ABNORMAL - {Pap.ASC_US}, PAP_GRADES),
    "pap_high_grade": _split("Pap high-grade", "pap", _HIGH_GRADE, PAP_GRADES),
    **{name: _split(label, name, {True}, {False}) for name, label in _ASSAYS.items()},
}
RULES = TRIAGE | SINGLE_ASSAYS | SHADOW

ENDPOINTS = {
    "CIN2+": _split(
        "CIN2+", "histology", {h for h, grade in GRADE_OF.items() if grade in CIN2_PLUS}, GRADE_OF
    ),
    "CIN3+": _split(
        "CIN3+",
        "histology",
        {Histology.CIN3, Histology.AIS, Histology.CANCER},
        GRADE_OF.keys() - {Histology.CIN2_3},
    ),
}
VERIFIED = ENDPOINTS["CIN2+"].where(True, False)
UNVERIFIED = ENDPOINTS["CIN2+"].is_silent()
REFERRED = RECOMMENDATION.where(True)
