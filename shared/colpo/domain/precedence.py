"""Which of a specimen's events still stand. The answer depends only on the set of events."""

from collections.abc import Collection, Sequence
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from colpo.domain.events import ResultEvent
from colpo.domain.findings import UNINFORMATIVE, reconcile
from colpo.domain.vocabulary import Assay, Status

AMENDING = frozenset({Status.CORRECTED, Status.CANCELLED})


class Standing(NamedTuple):
    """The events that no correction has replaced and no cancellation has removed."""

    events: Sequence[ResultEvent]
    # Those that a cancellation with no value meets at the same instant: either may be the later.
    doubted: Sequence[ResultEvent] = ()


def standing(events: Sequence[ResultEvent]) -> Standing:
    """Apply each assay's corrections, then its cancellations, to the events of one specimen."""
    if AMENDING.isdisjoint([event.status for event in events]):
        return Standing(events)
    return after_cancellations(_after_corrections(events))


def after_cancellations(events: Sequence[ResultEvent]) -> Standing:
    reports = [event for event in events if event.status is not Status.CANCELLED]
    named = {(event.assay, event.patient_id) for event in reports}
    # Of cancellations that are alike, the latest does all that the others do.
    latest = {
        (event.assay, event.value and event.value.finding, event.patient_id): event
        for event in sorted(events, key=attrgetter("reported_at"))
        if event.status is Status.CANCELLED
    }
    kept, doubted = [], []
    for event in reports:
        against = [each for each in latest.values() if _is_aimed_at(each, event, named)]
        if any(each.value or each.reported_at > event.reported_at for each in against):
            continue
        kept.append(event)
        if against:
            doubted.append(event)
    return Standing(kept, doubted)


def counts(event: ResultEvent) -> bool:
    """Whether a standing event is a result: neither preliminary nor invalid."""
    return (
        event.value is not None
        and event.value.finding.result not in UNINFORMATIVE
        and event.status is not Status.PRELIMINARY
    )


def _after_corrections(events: Sequence[ResultEvent]) -> Sequence[ResultEvent]:
    latest: dict[Assay, datetime] = {}
    for event in events:
        if event.status is Status.CORRECTED:
            latest[event.assay] = max(event.reported_at, latest.get(event.assay, event.reported_at))
    return [
        event
        for event in events
        if event.assay not in latest
        or event.reported_at > latest[event.assay]
        or (event.reported_at == latest[event.assay] and event.status is not Status.FINAL)
    ]


def _is_aimed_at(
    cancellation: ResultEvent, event: ResultEvent, named: Collection[tuple[Assay, str | None]]
) -> bool:
    if cancellation.assay is not event.assay or cancellation.reported_at < event.reported_at:
        return False
    # An instrument's result names nobody. It is the one that is meant, unless another names her.
    her = cancellation.patient_id
    if her and event.patient_id != her and (event.patient_id or (event.assay, her) in named):
        return False
    if cancellation.value is None or event.value is None:
        return True
    # Cancelling "positive" cancels "16" too; cancelling "16" leaves a pooled positive.
    meant, found = cancellation.value.finding, event.value.finding
    return meant.result == found.result and reconcile([meant, found]) == found
