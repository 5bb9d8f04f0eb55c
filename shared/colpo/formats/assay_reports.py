"""All that one message says of one assay of one specimen, as values with their statuses."""

from collections.abc import Sequence
from typing import NamedTuple

from colpo.domain.errors import Unusable, quoted
from colpo.domain.genotypes import HIGH_RISK_SOUGHT
from colpo.domain.rules import urgent_reason
from colpo.domain.values import Value
from colpo.domain.vocabulary import Assay, Detection, Histology, Pap, Status
from colpo.formats import hpv_panels, narratives
from colpo.formats.answers import read_answer
from colpo.formats.codes import LabTest, Role
from colpo.formats.hpv_panels import Part, is_low_risk
from colpo.formats.mapping import SenderMapping
from colpo.formats.observations import Concept, Observation

_SEVERITY: dict[Assay, list[str]] = {
    Assay.PAP: [Pap.UNSATISFACTORY, *Pap],
    Assay.HISTOLOGY: [*Histology],
}
_DECISIVE = Role.RESULT, Role.GENOTYPING
_LOW_GRADE = {Pap.ASC_US, Pap.LSIL, Histology.CIN1}
_HIGH_GRADE_HISTOLOGY = {
    Histology.CIN2,
    Histology.CIN2_3,
    Histology.CIN3,
    Histology.AIS,
    Histology.CANCER,
}

Tested = tuple[LabTest, Observation]
Report = tuple[Status, Value | None]


class _Unread(NamedTuple):
    test: LabTest
    observation: Observation
    answer: Concept
    cause: str


def read_reports(tested: Sequence[Tested], mapping: SenderMapping) -> list[Report]:
    """Empty if there is nothing to report yet. Raises `Unusable`."""
    by_status: dict[Status | str | None, list[Tested]] = {}
    for each in tested:
        by_status.setdefault(each[1].status, []).append(each)
    for status in by_status.keys() - {None, *Status}:
        raise Unusable(f"{quoted(status)} is not a result status")
    final = by_status.get(Status.FINAL, []) + by_status.get(Status.CORRECTED, [])
    early = by_status.get(Status.PRELIMINARY, [])
    cancelled = by_status.get(Status.CANCELLED, [])
    if cancelled and not _has_result([x for x in final + early if not is_low_risk(x[0])]):
        return _cancellations(cancelled, mapping)
    if _has_result(final):
        values = _values(final, mapping)
        reports: list[Report] = [(_status(value, tested, by_status), value) for value in values]
        return reports + [(Status.PRELIMINARY, value) for value in urgent_values(early, mapping)]
    if _has_result(early):
        return [(Status.PRELIMINARY, value) for value in _values(early + final, mapping)]
    if early or None in by_status:
        return []
    return [(_status(value, tested, by_status), value) for value in _values(final, mapping)]


def urgent_values(tested: Sequence[Tested], mapping: SenderMapping) -> list[Value]:
    """What would refer the woman, among answers that cannot be taken as her result."""
    live = [each for each in tested if each[1].status is not Status.CANCELLED]
    urgent = [part for part in _read(live, mapping)[0] if urgent_reason(part[1].finding)]
    return _combined(urgent) if urgent else []


def _has_result(tested: Sequence[Tested]) -> bool:
    return any(test.role is not Role.ADEQUACY and each.answers for test, each in tested)


def _status(
    value: Value, tested: Sequence[Tested], statuses: dict[Status | str | None, list[Tested]]
) -> Status:
    finding = value.finding
    is_typed = finding.assay in HIGH_RISK_SOUGHT
    awaits_more = None in statuses or Status.PRELIMINARY in statuses
    if is_typed and awaits_more and not (finding.high_risk or finding.rules_out_high_risk):
        return Status.PRELIMINARY
    if Status.CORRECTED not in statuses and not _replaces_a_part(tested):
        return Status.FINAL
    # A correction replaces the assay's whole result. That of a reflex alone would wipe out the
    # pooled positive before it, so it stands beside what is there, and conflicts if it differs.
    is_part = is_typed and not hpv_panels.is_screening([test for test, _ in tested])
    return Status.FINAL if is_part and not finding.hpv_16_18 else Status.CORRECTED


def _replaces_a_part(tested: Sequence[Tested]) -> bool:
    """Whether a part is retracted and the rest stands in its place, as in a correction."""
    gone = [test for test, each in tested if each.status is Status.CANCELLED]
    gone = [test for test in gone if test.role in _DECISIVE and not is_low_risk(test)]
    # Beside a pooled result, a cancelled reflex is only one that was not needed.
    is_pooled = any(not test.tested for test, _ in tested)
    return any(not (test.tested and is_pooled) for test in gone)


def _cancellations(cancelled: Sequence[Tested], mapping: SenderMapping) -> list[Report]:
    tests = [test for test, _ in cancelled]
    if all(test.role is Role.ADEQUACY or is_low_risk(test) for test in tests):
        return []
    if tests[0].assay in HIGH_RISK_SOUGHT and not hpv_panels.is_screening(tests):
        raise Unusable(
            "a test for only some HPV types is cancelled; if its result was reported,"
            " record the specimen's whole HPV result as a correction"
        )
    try:
        named = [value for value in _values(cancelled, mapping) if value.finding.informative]
    except Unusable:  # Such as "test not performed", which names no value.
        named = []
    return [(Status.CANCELLED, value) for value in named] or [(Status.CANCELLED, None)]


def _values(tested: Sequence[Tested], mapping: SenderMapping) -> list[Value]:
    parts, unread, coded = _read(tested, mapping)
    for each in unread:
        if not (parts and _is_commentary(each, parts, coded)):
            raise Unusable(f"test {each.observation.test}: {each.cause}")
    if parts:
        return _combined(parts)
    for test, observation in tested:
        if test.role is not Role.ADEQUACY:
            raise Unusable(f"test {observation.test} has no result that can be read")
    return []


def _read(
    tested: Sequence[Tested], mapping: SenderMapping
) -> tuple[list[Part], list[_Unread], set[LabTest]]:
    """The answers that can be read, those that cannot, and the tests that have a coded one."""
    parts, unread, coded = [], [], set()
    for test, observation in tested:
        for answer in observation.answers:
            try:
                if value := read_answer(test, answer, mapping):
                    parts.append((test, value))
                    coded |= {test} if answer.codings else set()
            except Unusable as error:
                unread.append(_Unread(test, observation, answer, str(error)))
    return parts, unread, coded


def _is_commentary(unread: _Unread, parts: Sequence[Part], coded: set[LabTest]) -> bool:
    """Whether an answer that cannot be read only puts into words a result that was."""
    if _says_worse(unread, parts):
        return False
    if unread.test.role is Role.CATEGORY:
        results = {value.finding.result for _, value in parts}
        is_abnormal = "abnormal" in " ".join(unread.answer.words()).lower()
        return not is_abnormal or bool(results - {Pap.NILM, Pap.UNSATISFACTORY})
    return not unread.answer.codings and (unread.observation.is_heading or unread.test in coded)


def _says_worse(unread: _Unread, parts: Sequence[Part]) -> bool:
    findings = [value.finding for _, value in parts]
    results = {finding.result for finding in findings}
    if unread.test.assay not in _SEVERITY:
        worse = None if Detection.POSITIVE in results else narratives.DETECTED
    elif any(map(urgent_reason, findings)) or results & _HIGH_GRADE_HISTOLOGY:
        worse = None
    else:
        worse = narratives.URGENT if results & _LOW_GRADE else narratives.ABNORMAL
    return worse is not None and narratives.asserts(worse, unread.answer.words())


def _combined(parts: Sequence[Part]) -> list[Value]:
    assay = parts[0][0].assay
    if assay in HIGH_RISK_SOUGHT:
        return hpv_panels.combine(frozenset(parts))
    values = [value for _, value in parts]
    results = {value.finding.result for value in values}
    if len(results) == 1:
        return [max(values, key=lambda value: value.percent is not None)]
    if assay not in _SEVERITY or Pap.NILM in results:
        raise Unusable(f"{assay} is reported as both {' and '.join(sorted(results))}")
    return [max(values, key=lambda value: _SEVERITY[assay].index(value.finding.result))]
