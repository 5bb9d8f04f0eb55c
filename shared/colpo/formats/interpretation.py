"""A message's observations as result events, held input and ignored codes."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from colpo.domain.errors import Unusable
from colpo.domain.events import MAX_MESSAGE_BYTES, Held, Ignored, Intake, ResultEvent
from colpo.domain.validation import named_specimen, read_event
from colpo.domain.vocabulary import Assay, Status
from colpo.formats import codes, narratives
from colpo.formats.assay_reports import Report, Tested, read_reports, urgent_values
from colpo.formats.dates import read_date
from colpo.formats.hpv_panels import is_low_risk
from colpo.formats.mapping import SenderMapping
from colpo.formats.observations import Observation, Subject
from colpo.formats.result_cells import as_fields

_MAX_HELD_BYTES = 4 * MAX_MESSAGE_BYTES
_MAX_CAUSES = 8
_NOT_THIS_SPECIMEN = "not a result of this specimen"
_EARLIER_SPECIMEN = timedelta(days=30)
_CERVICAL_TEST = re.compile(
    r"hpv|papilloma|\bpap\b|papanic|thinprep|surepath|(gyn|cervi)\w{0,12}\W{1,3}(cyto|smear|biops)"
    r"|p16|nasba|e6\W?e7",
    re.IGNORECASE,
)
_NO_RESULT = re.compile(
    r"comment|note|vacc|control|question|indication|reason|clinical|recommend|disclaim|\?",
    re.IGNORECASE,
)
_DETECTION = re.compile(r"\W*(pos|neg|(not )?detected|invalid|(hpv\W*)?\d[\d, .]{0,20}$)", re.I)


def interpret(
    observations: Iterable[Observation], mapping: SenderMapping, payload: bytes, format: str
) -> list[Intake]:
    """One event for each specimen and assay, and at most one hold for each specimen."""
    message = _Message(mapping)
    for observation in observations:
        message.add(observation)
    items = message.items()
    for count, (specimen_id, causes) in enumerate(message.faults.items()):
        cause = "; ".join(list(dict.fromkeys(causes))[:_MAX_CAUSES])
        # A large message with many bad specimens is not stored once for each.
        kept = payload if count * len(payload) <= _MAX_HELD_BYTES else b""
        cause += "" if kept else " (the message is held with its first specimens)"
        named = named_specimen({"specimen_id": specimen_id})
        items.append(Held(kept, cause, named, format, mapping.name))
    return items


class _Message:
    def __init__(self, mapping: SenderMapping) -> None:
        self.mapping = mapping
        self.assays: dict[tuple[str | None, str | None, Assay], list[Tested]] = {}
        self.faults: dict[str | None, list[str]] = {}
        self.ignored: list[Intake] = []
        self.other_orders: list[Intake] = []
        self.controls: set[str | None] = set()

    def add(self, observation: Observation) -> None:
        subject = observation.subject
        test = self.mapping.test(observation.test)
        if subject.is_control or self.mapping.is_control(subject.specimen_id):
            self.controls.add(subject.specimen_id)
        elif test is None or test.role is codes.Role.IGNORED:
            self._add_other(observation, is_mapped=test is not None)
        elif observation.is_background or observation.test.is_about_the_past():
            self.ignored.append(Ignored(str(observation.test), _NOT_THIS_SPECIMEN))
        else:
            key = self._specimen_id(subject), subject.patient_id, test.assay
            self.assays.setdefault(key, []).append((test, observation))

    def items(self) -> list[Intake]:
        items: list[Intake] = []
        for (specimen_id, _, _), tested in self.assays.items():
            items += self._results(specimen_id, tested)
        items += [*self.ignored, *[codes.CONTROL] * len(self.controls)]
        return items if items or self.faults else self.other_orders

    def _add_other(self, observation: Observation, *, is_mapped: bool) -> None:
        code = str(observation.test)
        if not is_mapped and _looks_cervical(observation):
            # Held and not ignored, as only what is held can be replayed once the code is mapped.
            cause = f"test {code} may be a cervical result, and is in no mapping's [tests]"
            self.faults.setdefault(self._specimen_id(observation.subject), []).append(cause)
        elif observation.is_heading and not observation.answers:
            self.other_orders.append(Ignored(code))
        else:
            self.ignored.append(Ignored(code))

    def _results(self, specimen_id: str | None, tested: list[Tested]) -> Sequence[Intake]:
        code = str(tested[0][1].test)
        if all(is_low_risk(test) for test, _ in tested):
            return [Ignored(code, "low-risk HPV with no high-risk result")]
        try:
            current = self._current(tested)
            fields = self._fields(specimen_id, current)
            reports = self._reports(specimen_id, current)
            events = [_event(fields, report) for report in reports or ()]
        except Unusable as error:
            self.faults.setdefault(specimen_id, []).append(str(error))
            return []
        return [Ignored(code, "no result yet")] if reports == [] else events

    def _reports(self, specimen_id: str | None, tested: list[Tested]) -> list[Report] | None:
        try:
            return read_reports(tested, self.mapping)
        except Unusable as error:
            self.faults.setdefault(specimen_id, []).append(str(error))
        # As preliminary, an urgent finding counts for nothing but raises its alert at once.
        return [(Status.PRELIMINARY, x) for x in urgent_values(tested, self.mapping)] or None

    def _current(self, tested: list[Tested]) -> list[Tested]:
        """Without the results of earlier specimens, which some reports repeat."""
        current = [each for each in tested if not self._predates_specimen(each[1])]
        if not current:
            raise Unusable(f"test {tested[0][1].test} is dated long before its specimen was taken")
        earlier = len(tested) - len(current)
        self.ignored += [Ignored(str(tested[0][1].test), _NOT_THIS_SPECIMEN)] * earlier
        return current

    def _predates_specimen(self, observation: Observation) -> bool:
        observed, collected = observation.observed_at, observation.subject.collected_at
        if not observed or not collected or observed == collected:
            return False
        return self._date(collected) - self._date(observed) > _EARLIER_SPECIMEN

    def _specimen_id(self, subject: Subject) -> str | None:
        if subject.specimen_id or not subject.patient_id:
            return self.mapping.specimen_id(subject.specimen_id)
        try:
            day = self._date(subject.collected_at).date()
        except Unusable:
            return None
        return f"{self.mapping.patient_id(subject.patient_id)}@{day}"

    def _fields(self, specimen_id: str | None, tested: list[Tested]) -> dict[str, Any]:
        observations = [observation for _, observation in tested]
        first = observations[0]
        if first.subject.fault:
            raise Unusable(first.subject.fault)
        if specimen_id is None:
            raise Unusable("there is no specimen id, nor a patient and a date to stand for one")
        if "\ufffd" in f"{specimen_id}{first.subject.patient_id}":
            raise Unusable("an id is not in the declared character set; set the mapping's own")
        collected = [self._date(x) for each in observations if (x := each.subject.collected_at)]
        reported = [self._date(each.reported_at) for each in observations if each.reported_at]
        return {
            "specimen_id": specimen_id,
            "patient_id": self.mapping.patient_id(first.subject.patient_id),
            "assay": tested[0][0].assay,
            "collected_at": min(collected, default=None),
            "reported_at": max(reported or collected or [datetime.now(UTC)]),
            "undated": not (reported or collected),
            "site": _label(first.site),
            "instrument": _label(max(each.instrument for each in observations)),
        }

    def _date(self, text: str) -> datetime:
        return read_date(text[:80], self.mapping.date_order, self.mapping.zone)


def _event(fields: dict[str, Any], report: Report) -> ResultEvent:
    status, value = report
    return read_event(fields | {"status": status} | (as_fields(value) if value else {}))


def _label(text: str) -> str:
    """A site's or an instrument's name is no reason to hold a result."""
    return " ".join(text[:100].split())


def _looks_cervical(observation: Observation) -> bool:
    if observation.is_background or not (observation.answers or observation.is_heading):
        return False
    names = " ".join([*observation.test.codes(), *observation.test.words()])
    answers = [name for each in observation.answers for name in each.names()]
    looks_so = (
        (answers and not names)
        or not codes.CERVICAL_ANSWERS.isdisjoint(answers)
        or narratives.asserts(narratives.CERVICAL_GRADE, answers)
        or (_CERVICAL_TEST.search(names) and _has_outcome(observation, answers))
    )
    return bool(looks_so) and not (observation.test.is_about_the_past() or _NO_RESULT.search(names))


def _has_outcome(observation: Observation, answers: list[str]) -> bool:
    if observation.is_heading:  # No known test stands under it, so its result was not read.
        return observation.status is not None
    return any(map(_DETECTION.match, answers)) or any(
        narratives.asserts(each, answers) for each in (narratives.DETECTED, narratives.ABNORMAL)
    )
