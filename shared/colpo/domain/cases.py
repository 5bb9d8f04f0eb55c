"""A case: what one specimen's events amount to."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from colpo.domain.events import ResultEvent
from colpo.domain.findings import Finding, Results, reconcile
from colpo.domain.precedence import counts, standing
from colpo.domain.vocabulary import SCREENING_ASSAYS, Assay, Pap, Status


class Evidence(NamedTuple):
    """All of a case that bears on its action. Many cases have the same."""

    results: Results
    # Every side of every conflict; such an assay has no entry in `results`.
    conflicting: frozenset[Finding] = frozenset()
    unsatisfactory_pap: bool = False
    two_patients: bool = False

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
    by_assay: dict[Assay, list[ResultEvent]] = {}
    for event in screening:
        by_assay.setdefault(event.assay, []).append(event)
    readings = [_read(by_assay.get(assay, ())) for assay in SCREENING_ASSAYS]
    results, conflicting, counted, uncounted = zip(*readings, strict=True)
    counting: list[ResultEvent] = list(chain(*counted))
    others: list[ResultEvent] = list(chain(*uncounted))
    patients = frozenset([event.patient_id for event in counting if event.patient_id])
    unsatisfactory = not counted[0] and any(
        e.status is not Status.PRELIMINARY for e in uncounted[0]
    )
    return Case(
        screening[0].specimen_id,
        Evidence(
            Results(*results), frozenset().union(*conflicting), unsatisfactory, len(patients) > 1
        ),
        patients,
        _preliminary(others, counting),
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


_Reading = tuple[Finding | None, Iterable[Finding], list[ResultEvent], list[ResultEvent]]


def _read(events: Sequence[ResultEvent]) -> _Reading:
    """One assay's result, its conflict, and its standing events that do and do not count."""
    kept, doubted = standing(events)
    counted = [event for event in kept if counts(event)]
    uncounted = [event for event in kept if not counts(event)]
    findings = {event.value.finding for event in counted if event.value}
    result = reconcile(findings) if findings and not any(map(counts, doubted)) else None
    return result, () if result else findings, counted, uncounted


def _preliminary(
    uncounted: Sequence[ResultEvent], counting: Sequence[ResultEvent]
) -> frozenset[Finding]:
    return frozenset(
        event.value.finding
        for event in uncounted
        if event.value
        and event.status is Status.PRELIMINARY
        and not any(
            later.assay is event.assay and later.reported_at > event.reported_at
            for later in counting
        )
    )
