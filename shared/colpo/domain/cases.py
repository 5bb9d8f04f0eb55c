"""A case: what one specimen's events amount to."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from colpo.domain.events import ResultEvent
from colpo.domain.findings import Finding, Results, reconcile
from colpo.domain.precedence import after_cancellations, counts, standing
from colpo.domain.vocabulary import SCREENING_ASSAYS, Assay, Pap, Status


class Evidence(NamedTuple):
    """All of a case that bears on its action. Many cases have the same."""

    results: Results
    # Every side of every conflict; such an assay has no entry in `results`.
    conflicting: frozenset[Finding] = frozenset()
    unsatisfactory_pap: bool = False
    two_patients: bool = False

    @property
    def in_doubt(self) -> bool:
        return self.two_patients or bool(self.conflicting)

    def findings(self) -> list[Finding]:
        return [*filter(None, self.results), *self.conflicting]

    def as_text(self) -> dict[str, str]:
        """The triage event's `results`."""
        text = self.results.as_text()
        for assay in {finding.assay for finding in self.conflicting}:
            sides = sorted(str(side) for side in self.conflicting if side.assay is assay)
            text[assay] = "conflict: " + " | ".join(sides)
        if self.unsatisfactory_pap:
            text[Assay.PAP] = Pap.UNSATISFACTORY.value
        return {assay.value: text[assay] for assay in SCREENING_ASSAYS if assay in text}


class Case(NamedTuple):
    specimen_id: str
    evidence: Evidence
    # Those whom the results that count name. Failing that, the one who is presumed.
    patients: frozenset[str]
    # Findings that no later result has yet confirmed or overruled.
    preliminary: frozenset[Finding]
    collected_at: datetime
    # The time of the last report, whether it counts or took something away.
    reported_at: datetime

    @property
    def patient_id(self) -> str | None:
        return next(iter(self.patients)) if len(self.patients) == 1 else None


def assemble(events: Iterable[ResultEvent]) -> Case | None:
    """The case of one specimen's events, or None if they hold no screening assay."""
    screening = [event for event in events if event.assay is not Assay.HISTOLOGY]
    if not screening:
        return None
    kept, doubted = standing(screening)
    counting = list(filter(counts, kept))
    others = [event for event in kept if not counts(event)] if len(counting) < len(kept) else []
    results, conflicting = _compare(counting, doubted)
    patients = _patients(counting)
    return Case(
        screening[0].specimen_id,
        Evidence(results, conflicting, _unsatisfactory(others, counting), len(patients) > 1),
        patients or _presumed_patient(others, screening),
        _preliminary(others, counting) if others else frozenset(),
        collection_time(counting, screening),
        max([event.reported_at for event in screening]),
    )


def collection_time(counting: Sequence[ResultEvent], events: Sequence[ResultEvent]) -> datetime:
    """When the specimen was taken; failing any word on that, when it was first reported."""
    return min(
        [event.collected_at for event in counting if event.collected_at]
        or [event.collected_at for event in events if event.collected_at]
        or [event.reported_at for event in events]
    )


def _compare(
    counting: Sequence[ResultEvent], doubted: Sequence[ResultEvent]
) -> tuple[Results, frozenset[Finding]]:
    """Each assay's result, and the sides of the assays that have a conflict instead."""
    findings = [event.value.finding for event in counting if event.value]
    found: dict[Assay, Finding | None] = {finding.assay: finding for finding in findings}
    if len(found) < len(findings):
        found = {
            assay: reconcile({finding for finding in findings if finding.assay is assay})
            for assay in found
        }
    for event in filter(counts, doubted):
        found[event.assay] = None
    conflicting = frozenset([finding for finding in findings if not found[finding.assay]])
    return Results(*map(found.get, SCREENING_ASSAYS)), conflicting


def _patients(events: Sequence[ResultEvent]) -> frozenset[str]:
    return frozenset([event.patient_id for event in events if event.patient_id])


def _presumed_patient(
    others: Sequence[ResultEvent], events: Sequence[ResultEvent]
) -> frozenset[str]:
    """Whom a result that does not count names, or else the last report that named anyone."""
    named = _patients(others)
    if not named and _patients(events):
        reports = [event for event in after_cancellations(events).events if event.patient_id]
        last = max(map(_reported_at, reports), default=None)
        named = _patients([event for event in reports if event.reported_at == last])
    return named if len(named) == 1 else frozenset()


def _unsatisfactory(others: Sequence[ResultEvent], counting: Sequence[ResultEvent]) -> bool:
    for event in others:
        if event.assay is Assay.PAP and event.status is not Status.PRELIMINARY:
            return all(result.assay is not Assay.PAP for result in counting)
    return False


def _preliminary(
    others: Sequence[ResultEvent], counting: Sequence[ResultEvent]
) -> frozenset[Finding]:
    latest = {event.assay: event.reported_at for event in sorted(counting, key=_reported_at)}
    return frozenset(
        event.value.finding
        for event in others
        if event.value
        and event.status is Status.PRELIMINARY
        and event.reported_at >= latest.get(event.assay, event.reported_at)
    )


def _reported_at(event: ResultEvent) -> datetime:
    return event.reported_at
