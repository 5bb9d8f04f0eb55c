"""The triage events that were issued, each with the verdict that it carried."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, Executable, Select, select

from colpo.domain.findings import Finding
from colpo.domain.revisions import Issued
from colpo.domain.rules import Action
from colpo.domain.triage import TriageEvent, Verdict
from colpo.domain.vocabulary import SCREENING_ASSAYS
from colpo.store import outbox
from colpo.store.batches import among, dialect_of, insert_batch, packed
from colpo.store.tables import cases, predictions, verdicts


class NewPrediction(NamedTuple):
    event: TriageEvent
    verdict: Verdict
    shadow: Verdict | None
    reported_at: datetime


def issue(connection: Connection, new: Sequence[NewPrediction]) -> None:
    """Record the predictions and post their events."""
    if not new:
        return
    dialect = dialect_of(connection)
    _add_verdicts(connection, {each.verdict for each in new} | {each.shadow for each in new})
    rows = [
        (
            event.specimen_id,
            event.revision,
            event.event_id,
            event.patient_id,
            verdict.id,
            shadow and shadow.id,
            reported_at,
            event.issued_at,
        )
        for event, verdict, shadow, reported_at in new
    ]
    connection.execute(_insert_predictions(dialect), packed(rows))
    outbox.post(connection, "triage", [each.event.to_json() for each in new])


def last_issued(connection: Connection, specimen_ids: Collection[str]) -> dict[str, Issued]:
    if not specimen_ids:
        return {}
    rows = connection.execute(_latest(dialect_of(connection)), packed(specimen_ids))
    return {event.specimen_id: _issued(event) for event in map(TriageEvent._make, rows)}


def triage_events_of(connection: Connection, specimen_id: str) -> list[TriageEvent]:
    query = _events().where(predictions.c.specimen_id == specimen_id)
    return list(map(TriageEvent._make, connection.execute(query.order_by(predictions.c.revision))))


def triage_events_since(connection: Connection, since: datetime) -> Iterator[list[TriageEvent]]:
    """Batches of the events issued from then on, each specimen's in the order of revision."""
    query = _events().where(predictions.c.issued_at >= since).order_by(*predictions.primary_key)
    for rows in connection.execute(query.execution_options(yield_per=1000)).partitions():
        yield list(map(TriageEvent._make, rows))


def _issued(event: TriageEvent) -> Issued:
    said = orjson.loads(event.verdict_json)
    return Issued(event.patient_id, Action(said["action"]), said["results"])


def _add_verdicts(connection: Connection, used: Collection[Verdict | None]) -> None:
    rows = map(_verdict_row, sorted(filter(None, used), key=lambda verdict: verdict.id))
    connection.execute(_insert_verdicts(dialect_of(connection)), packed(rows))


def _verdict_row(verdict: Verdict) -> tuple[object, ...]:
    fields = verdict.fields
    return (
        verdict.id,
        verdict.model_id,
        *(fields[name] for name in ("basis", "action", "predicted_histology", "cin2_plus_risk")),
        *map(fields["results"].get, SCREENING_ASSAYS),
        _high_risk(verdict.evidence.results.hpv_dna),
        verdict.json,
    )


def _high_risk(hpv: Finding | None) -> bool | None:
    return hpv.high_risk if hpv and (hpv.high_risk or hpv.rules_out_high_risk) else None


def _events() -> Select[*tuple[Any, ...]]:
    head = (predictions.c[name] for name in TriageEvent._fields[:-1])
    return select(*head, verdicts.c.json).join_from(
        predictions, verdicts, verdicts.c.id == predictions.c.verdict_id
    )


@cache
def _latest(dialect: str) -> Executable:
    current = (cases.c.specimen_id == predictions.c.specimen_id) & (
        cases.c.revision == predictions.c.revision
    )
    return _events().join(cases, current).where(among(dialect, cases.c.specimen_id))


@cache
def _insert_verdicts(dialect: str) -> Executable:
    return insert_batch(dialect, verdicts).on_conflict_do_nothing()


@cache
def _insert_predictions(dialect: str) -> Executable:
    return insert_batch(dialect, predictions)
