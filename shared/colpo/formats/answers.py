"""What one observation's answer means. A known code wins over the words beside it."""

import re
from functools import lru_cache

from colpo.domain.errors import Unusable, quoted
from colpo.domain.genotypes import HIGH_RISK_SOUGHT
from colpo.domain.values import Value, read_value
from colpo.domain.vocabulary import Assay, Detection, Pap
from colpo.formats import codes
from colpo.formats.codes import LabTest, Role
from colpo.formats.mapping import SenderMapping
from colpo.formats.observations import Concept
from colpo.formats.result_cells import read_flow

_MAX_ANSWER_LENGTH = 300
_PERCENT_UNITS = ("", "%", "percent")
_TYPES_FOUND = re.compile(r"(?:positive|detected)(?: for|:) (.+)|(.+) (?:positive|detected)", re.I)


def read_answer(test: LabTest, answer: Concept, mapping: SenderMapping) -> Value | None:
    """None for a remark, such as that the specimen was satisfactory. Raises `Unusable`."""
    for name in answer.names() if mapping.answers else ():
        if (meaning := mapping.answer(test.assay, name)) is not None:
            return _meant(test, meaning)
    if sum(map(len, answer.words())) > _MAX_ANSWER_LENGTH:
        # A narrative is never read, and must not stay in the cache.
        return _read_standard.__wrapped__(test, answer)
    return _read_standard(test, answer)


@lru_cache(maxsize=4096)
def _read_standard(test: LabTest, answer: Concept) -> Value | None:
    known = codes.ANSWERS[test.assay]
    if meanings := {known[code] for code in answer.codes() if code in known}:
        return _agreed(answer, {_meant(test, each) for each in _without_general(meanings)})
    if codes.SPECIFIC_ANSWERS.intersection(answer.codes()):
        raise Unusable(f"the answer {_shown(answer)} belongs to another kind of test")
    if answer.unit is not None:
        return _read_measurement(test, answer)
    if test.role is Role.ADEQUACY:
        words = " ".join([*answer.words(), *answer.codes()])
        is_unsatisfactory = re.search("unsat|inadeq|not satis|reject", words, re.I)
        return _meant(test, Pap.UNSATISFACTORY if is_unsatisfactory else codes.REMARK)
    values = {_read_text(test, text) for text in _texts(answer)} - {None}
    if values and not _is_cut_sentence(test, answer):
        return _agreed(answer, values)
    raise Unusable(f"the answer {_shown(answer)} is not a known {test.assay} result")


def _meant(test: LabTest, meaning: str) -> Value | None:
    return None if meaning == codes.REMARK else read_value(test.assay, meaning, None, test.tested)


def _without_general(meanings: set[str]) -> set[str]:
    """A code for HPV 16 and one for "positive" say the same thing."""
    return meanings - {Detection.POSITIVE} if any(map(str.isdigit, meanings)) else meanings


def _agreed(answer: Concept, values: set[Value | None]) -> Value | None:
    if len(values) > 1:
        raise Unusable(f"the answer {_shown(answer)} contradicts itself")
    return values.pop()


def _read_measurement(test: LabTest, answer: Concept) -> Value:
    # Never for HPV: a cycle threshold of 31 is not a genotype.
    if test.assay is not Assay.FLOW or (answer.unit or "").lower() not in _PERCENT_UNITS:
        raise Unusable(
            f"{quoted(f'{answer.text} {answer.unit}'.strip())} is no {test.assay} result"
        )
    return read_flow(answer.text)


def _texts(answer: Concept) -> list[str]:
    """The answer's words, and those of its codes that may be words themselves."""
    return [*answer.words(), *(code for code in answer.codes() if not code.isdigit())]


def _is_cut_sentence(test: LabTest, answer: Concept) -> bool:
    """`Negative^but see below` is text with an unescaped ^, of which only half can be read."""
    return any(
        each.code and each.display and not each.system and not _read_text(test, each.display)
        for each in answer.codings
    )


def _read_text(test: LabTest, text: str) -> Value | None:
    if len(text) > _MAX_ANSWER_LENGTH:
        return None
    text = " ".join(text.split())
    try:
        if test.assay in HIGH_RISK_SOUGHT:
            return _read_typed(test, text)
        return read_flow(text) if test.assay is Assay.FLOW else read_value(test.assay, text)
    except Unusable:
        return None


def _read_typed(test: LabTest, text: str) -> Value | None:
    if text.isdigit() and test.role is not Role.GENOTYPING:
        return None
    try:
        return read_value(test.assay, text, None, test.tested)
    except Unusable:
        found = _TYPES_FOUND.fullmatch(text)
        types = found and (found[1] or found[2])
        return read_value(test.assay, Detection.POSITIVE, types, test.tested) if types else None


def _shown(answer: Concept) -> str:
    return quoted(" ".join(dict.fromkeys([*answer.codes(), *answer.words()]))[:200])
