"""The LOINC test codes and SNOMED CT answer codes that Colpo knows.

LOINC is copyright Regenstrief Institute, Inc., and SNOMED CT is copyright SNOMED International.
What each code means to Colpo is model-labelled.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from colpo.domain.events import Ignored
from colpo.domain.vocabulary import Assay, Detection, Histology, Pap


class Role(Enum):
    RESULT = auto()
    # An HPV test whose answer names every type found, so that the others sought are absent.
    GENOTYPING = auto()
    # Parts of a Pap report that decide it only where there is no interpretation.
    CATEGORY = auto()
    ADEQUACY = auto()
    IGNORED = auto()


class LabTest(NamedTuple):
    assay: Assay
    role: Role = Role.RESULT
    # The HPV types that it seeks, if not every high-risk one.
    tested: str | None = None


IGNORED = LabTest(Assay.PAP, Role.IGNORED)
CONTROL = Ignored("control", "a control, not a patient's specimen")

_DNA_TESTS = {
    None: "30167-1 38372-9 59420-0 82675-0 91852-4 91855-7",
    "16, 18, 31, 33, 35, 45, 51, 52, 56": "21440-3",
    "other_hr": "71431-1 77375-4",
    "low_risk": "55299-2",
    "33, 58": "95538-5",
    "35, 39, 68": "95537-7",
    "56, 59, 66": "95533-6",
    "6": "61393-5",
    "11": "61394-3",
    "16": "59263-4 61372-9 77399-4 91856-5",
    "18": "59264-2 61373-7 77400-0 91854-0",
    "26": "61374-5",
    "31": "61375-2 95539-3",
    "33": "61376-0",
    "35": "61377-8",
    "39": "61378-6",
    "42": "61395-0",
    "44": "61379-4",
    "45": "61380-2 95536-9",
    "51": "61381-0 95535-1",
    "52": "61382-8 95534-4",
    "53": "61383-6",
    "56": "61396-8",
    "58": "61384-4",
    "59": "61385-1",
    "66": "61386-9",
    "67": "61387-7",
    "68": "61388-5",
    "69": "61389-3",
    "70": "61390-1",
    "73": "61391-9",
    "82": "61392-7",
}
_TESTS = {
    LabTest(Assay.PAP): "10524-7 18500-9 19765-7 19766-5 33717-0 47527-7 47528-5",
    LabTest(Assay.PAP, Role.CATEGORY): "19762-4",
    LabTest(Assay.PAP, Role.ADEQUACY): "19764-0",
    IGNORED: "19774-9",  # The Pap report's comment.
    **{LabTest(Assay.HPV_DNA, tested=types): codes for types, codes in _DNA_TESTS.items()},
    LabTest(Assay.HPV_DNA, Role.GENOTYPING): "77379-6 91851-6",
    LabTest(Assay.HPV_DNA, Role.GENOTYPING, "16, 18"): "70061-7",
    LabTest(Assay.NASBA): "69002-4 94425-6 50121000237101",
    LabTest(Assay.NASBA, tested="16"): "82456-5",
    LabTest(Assay.NASBA, tested="18, 45"): "75694-0",
    LabTest(Assay.NASBA, Role.GENOTYPING, "16, 18, 45"): "82354-2",
    LabTest(Assay.HISTOLOGY): "65753-6",
}
TESTS: Mapping[str, LabTest] = {
    code: test for test, codes in _TESTS.items() for code in codes.split()
}

# The meaning of an answer that adds to a report without being its result.
REMARK = ""

_PAP = {
    Pap.NILM: "373887005 416032004",
    Pap.ASC_US: "441087007",
    Pap.ASC_H: "441088002",
    Pap.LSIL: "62051000119105",
    Pap.HSIL: "62061000119107 416033009 22725004",
    Pap.AGC: "441219009 441094005 103646000 103639009 373883009 373882004",
    Pap.AIS: "254890008 447760009 51642000",
    Pap.CARCINOMA: "1162767002 1187332001",
    Pap.UNSATISFACTORY: "126481000119106 125154007 112631006 123836007 123837003 125162004"
    " 125161006 373880007",
    REMARK: "125152006 412716005 50110003 125155008 373885002",
}
_HISTOLOGY: dict[str, str] = {
    Histology.NEGATIVE: "165324008 309162003 30389008",
    Histology.CIN1: "285836003 400002005",
    Histology.CIN2: "285838002 400049009",
    Histology.CIN2_3: "22725004",
    Histology.CIN3: "20365006 252991009 92564006 1162893000",
    Histology.AIS: "254890008 447760009 51642000 1157180003 1157186009",
    Histology.CANCER: "363354003 285432005 254886006 254887002 254888007 123842006 1162767002"
    " 12478003 783212001 783213006 1157177004 1187332001 59367005",
    Histology.INADEQUATE: "125154007",
}
_DETECTION: dict[str, str] = {
    Detection.POSITIVE: "10828004 260373001",
    Detection.NEGATIVE: "260385009 260415000",
    Detection.INVALID: "455371000124106 125154007 373880007 419984006 42425007",
}
_HPV = {
    Detection.POSITIVE: "720005005",
    Detection.NEGATIVE: "787724008 77851000146104",
    "16": "115326008 708298003",
    "18": "115327004 708299006",
    "31": "1269503003 708301004",
    "33": "1269504009",
    "35": "1269505005",
    "39": "1269506006",
    "45": "1269507002",
    "51": "1269508007",
    "52": "1269509004",
    "56": "1269510009",
    "58": "1269511008",
    "59": "1269512001",
    "66": "1269513006",
    "68": "1269514000",
}


def _by_code(*lists: Mapping[str, str]) -> dict[str, str]:
    return {code: word for each in lists for word, codes in each.items() for code in codes.split()}


# The same code may be a Pap or a histology result: the test decides.
ANSWERS: Mapping[Assay, Mapping[str, str]] = {
    Assay.PAP: _by_code(_PAP),
    Assay.HPV_DNA: _by_code(_DETECTION, _HPV),
    Assay.NASBA: _by_code(_DETECTION, _HPV),
    Assay.FLOW: _by_code(_DETECTION),
    Assay.P16: _by_code(_DETECTION),
    Assay.HISTOLOGY: _by_code(_HISTOLOGY),
}
# Answers that mean something to some assay, and those that only a cervical test can give.
SPECIFIC_ANSWERS = frozenset(_by_code(_PAP, _HISTOLOGY, _HPV)) - set(_by_code(_DETECTION))
_CERVICAL_GRADES = (
    "373887005 416032004 441087007 441088002 62051000119105 62061000119107 416033009 441219009 "
    "441094005 373882004 254890008 447760009 285836003 285838002 252991009 92564006 363354003 "
    "285432005 254886006 254887002 254888007 123842006 "
)
CERVICAL_ANSWERS = frozenset([*_by_code(_HPV), *_CERVICAL_GRADES.split()])
