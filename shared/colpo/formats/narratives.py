"""What free text asserts. It never gives a result: it only shows that a person must look."""

import re
from collections.abc import Iterable

_HIGH_GRADE = (
    r"\b(hg?sil|asc-?h|agc|agus|ais|cin\W?(2|3|ii+))\b|atypical (glandular|endocervical) cells"
    r"|high.grade squamous intra"
)
_LOW_GRADE = r"\b(lg?sil|asc-?us|cin\W?[1i])\b|atypical squamous cells|low.grade squamous intra"
_CANCER = r"(squamous.cell |invasive |adeno)carcinoma"

# Findings that other organs have too are left out of the first.
CERVICAL_GRADE = re.compile(rf"{_HIGH_GRADE}|{_LOW_GRADE}|\bnilm\b", re.IGNORECASE)
URGENT = re.compile(f"{_HIGH_GRADE}|{_CANCER}", re.IGNORECASE)
ABNORMAL = re.compile(f"{_HIGH_GRADE}|{_LOW_GRADE}|{_CANCER}", re.IGNORECASE)
DETECTED = re.compile(r"\b(positive|detected|reactive)\b(?! (result|control|predictive))", re.I)

_CLAUSE = re.compile(r"[^.;\n]+")
_DENIED_OR_PAST = re.compile(
    r"\b(no|not|negative for|without|previous(ly)?|prior|history|hx|if)\b", re.IGNORECASE
)


def asserts(finding: re.Pattern[str], texts: Iterable[str]) -> bool:
    """Whether a clause names the finding, with no denial or word of the past before it."""
    return any(
        (found := finding.search(clause[0]))
        and not _DENIED_OR_PAST.search(clause[0], 0, found.start())
        for text in texts
        for clause in _CLAUSE.finditer(text)
    )
