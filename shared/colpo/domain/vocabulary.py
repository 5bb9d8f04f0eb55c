"""The names of assays, results and statuses, with the spellings that labs use for them."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import TypeVar


class Assay(StrEnum):
    PAP = "pap"
    HPV_DNA = "hpv_dna"
    NASBA = "nasba"
    FLOW = "flow"
    P16 = "p16"
    HISTOLOGY = "histology"


class Status(StrEnum):
    FINAL = "final"
    PRELIMINARY = "preliminary"
    CORRECTED = "corrected"
    CANCELLED = "cancelled"


class Pap(StrEnum):
    NILM = "NILM"
    ASC_US = "ASC-US"
    LSIL = "LSIL"
    ASC_H = "ASC-H"
    AGC = "AGC"
    HSIL = "HSIL"
    AIS = "AIS"
    CARCINOMA = "carcinoma"
    UNSATISFACTORY = "unsatisfactory"


class Detection(StrEnum):
    POSITIVE = "positive"
    NEGATIVE = "negative"
    INVALID = "invalid"


class Histology(StrEnum):
    """From the least to the worst."""

    INADEQUATE = "inadequate"
    COLPOSCOPY_NEGATIVE = "colposcopy_negative"
    NEGATIVE = "negative"
    CIN1 = "CIN1"
    CIN2 = "CIN2"
    CIN2_3 = "CIN2/3"
    CIN3 = "CIN3"
    AIS = "AIS"
    CANCER = "cancer"


class Grade(StrEnum):
    """The paper's four classes, from the least to the worst."""

    NEGATIVE = "negative"
    CIN1 = "CIN1"
    CIN2_3 = "CIN2/3"
    CANCER = "cancer"


SCREENING_ASSAYS = (Assay.PAP, Assay.HPV_DNA, Assay.NASBA, Assay.FLOW, Assay.P16)
CIN2_PLUS = frozenset({Grade.CIN2_3, Grade.CANCER})
GRADE_OF: Mapping[str, Grade] = {
    Histology.COLPOSCOPY_NEGATIVE: Grade.NEGATIVE,
    Histology.NEGATIVE: Grade.NEGATIVE,
    Histology.CIN1: Grade.CIN1,
    Histology.CIN2: Grade.CIN2_3,
    Histology.CIN2_3: Grade.CIN2_3,
    Histology.CIN3: Grade.CIN2_3,
    Histology.AIS: Grade.CIN2_3,
    Histology.CANCER: Grade.CANCER,
}

_Word = TypeVar("_Word", bound=StrEnum)
_DASH = re.compile(r"[\u2010-\u2015]")
_BETWEEN_NUMERALS = re.compile(r"(?<=[i\d])[\s_.-]+(?=(?:i+|\d)\b)")  # CIN I-II is not CIN III.
_SEPARATORS = re.compile(r"[\s_.]+|(?<=\w)-+|-+(?=\s*\w)")


def plain(text: str) -> str:
    """Text without case or separators. Signs that carry meaning, as in `CIN2+` or `?HSIL`, stay."""
    folded = _DASH.sub("-", text.casefold())
    return _SEPARATORS.sub("", _BETWEEN_NUMERALS.sub("/", folded))


def _spellings(others: Mapping[_Word, str]) -> dict[str, _Word]:
    return {
        plain(spelling): word
        for word, spellings in others.items()
        for spelling in f"{word}; {spellings}".split(";")
    }


_CANCERS = (
    "cancer; carcinoma; SCC; squamous cell carcinoma; adenocarcinoma; Adeno-Ca; SCC/Adeno-Ca;"
    "endocervical adenocarcinoma; invasive adenocarcinoma;"
    "invasive carcinoma; invasive cancer; invasive squamous cell carcinoma"
)
_IN_SITU = "adenocarcinoma in situ; endocervical adenocarcinoma in situ"

ASSAYS = _spellings(
    {
        Assay.PAP: "pap test; pap smear; cytology; LBC",
        Assay.HPV_DNA: "HPV; hrHPV; HPV DNA test",
        Assay.NASBA: "NASBA mRNA; mRNA; HPV mRNA",
        Assay.FLOW: "flow cytometry",
        Assay.P16: "p16INK4a",
        Assay.HISTOLOGY: "biopsy; histopathology",
    }
)
STATUSES = _spellings(
    {
        Status.FINAL: "F",
        Status.PRELIMINARY: "P; prelim",
        Status.CORRECTED: "C; correction; amended",
        Status.CANCELLED: "X; canceled",
    }
)
_PAPS = _spellings(
    {
        Pap.NILM: "WNL; normal; negative; neg; within normal limits;"
        "negative for intraepithelial lesion or malignancy",
        Pap.ASC_US: "atypical squamous cells of undetermined significance",
        Pap.LSIL: "LGSIL; low-grade SIL; low-grade squamous intraepithelial lesion",
        Pap.ASC_H: "atypical squamous cells, cannot exclude HSIL;"
        "atypical squamous cells cannot exclude HSIL",
        Pap.AGC: "AGUS; AGC-NOS; AGC-FN; AGC favor neoplastic; AGC, favor neoplastic;"
        " atypical glandular cells",
        Pap.HSIL: "HGSIL; high-grade SIL; high-grade squamous intraepithelial lesion",
        Pap.AIS: _IN_SITU,
        Pap.CARCINOMA: _CANCERS,
        Pap.UNSATISFACTORY: "unsat; inadequate; invalid; unsatisfactory for evaluation",
    }
)
_DETECTIONS = _spellings(
    {
        Detection.POSITIVE: "pos; detected; reactive; present; +; +ve",
        Detection.NEGATIVE: "neg; -ve; not detected; undetected; none detected; non-reactive;"
        "absent",
        Detection.INVALID: "failed; inadequate; insufficient; unsatisfactory; indeterminate;"
        "inconclusive; equivocal; QNS",
    }
)
_HISTOLOGIES = _spellings(
    {
        Histology.INADEQUATE: "unsatisfactory; insufficient; invalid; non-diagnostic",
        Histology.COLPOSCOPY_NEGATIVE: "negative colposcopy; clinically negative",
        Histology.NEGATIVE: "neg; normal; benign; no CIN; no dysplasia",
        Histology.CIN1: "CIN I; LSIL; LSIL (CIN1); mild dysplasia",
        Histology.CIN2: "CIN II; HSIL (CIN2); moderate dysplasia",
        Histology.CIN2_3: "CIN II/III; CIN2/CIN3; HSIL; HSIL (CIN2/3)",
        Histology.CIN3: "CIN III; HSIL (CIN3); severe dysplasia; CIS; carcinoma in situ",
        Histology.AIS: _IN_SITU,
        Histology.CANCER: _CANCERS,
    }
)
RESULTS: Mapping[Assay, Mapping[str, StrEnum]] = {
    Assay.PAP: _PAPS,
    Assay.HPV_DNA: _DETECTIONS,
    Assay.NASBA: _DETECTIONS,
    Assay.FLOW: _DETECTIONS,
    Assay.P16: _DETECTIONS,
    Assay.HISTOLOGY: _HISTOLOGIES,
}
