"""Assembling cases in SQL: note which assays have arrived, and find the cases worth judging.

Most results leave their case plainly waiting for the others, and cost one upsert. This only
decides when the scoring worker looks at a case; what the case amounts to is for the domain.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache, lru_cache

from sqlalchemy import Connection, Executable, case, func, or_

from colpo.domain.events import ResultEvent
from colpo.domain.history import makes_history
from colpo.domain.panels import Panel
from colpo.domain.rules import urgent_reason
from colpo.domain.values import Value
from colpo.domain.vocabulary import SCREENING_ASSAYS, Assay, Status
from colpo.store.batches import Batch, dialect_of, insert_batch, packed
from colpo.store.tables import cases

_BITS = {assay: 1 << place for place, assay in enumerate(SCREENING_ASSAYS)}
# The case has had an assay twice, or two patients, so every event from now on needs a look.
_IRREGULAR = 1 << len(_BITS)
_NOTABLE = _IRREGULAR << 1  # The latest event needs one for what it says.


def arrivals(events: Iterable[ResultEvent], panel: Panel, now: datetime) -> Batch:
    """One row for each specimen of these screening events."""
    bits_of: dict[str, int] = {}
    patient_of: dict[str, str] = {}
    collected: dict[str, datetime] = {}
    for key, assay, value, reported_at, status, patient_id, collected_at, *_ in events:
        before = bits_of.get(key, 0)
        bits = before | _bits(assay, value, status, panel.reflex)
        if before & _BITS[assay] or (patient_id and patient_of.get(key, patient_id) != patient_id):
            bits |= _IRREGULAR
        bits_of[key] = bits
        collected[key] = collected_at or reported_at
        if patient_id:
            patient_of[key] = patient_id
    opened_at = now.astimezone(UTC).isoformat()
    # In key order, so that workers cannot deadlock.
    return packed(
        (key, patient_of.get(key), collected[key], opened_at, bits_of[key])
        for key in sorted(bits_of)
    )


def note_arrivals(connection: Connection, batch: Batch, panel: Panel) -> list[str]:
    """Return the cases to be judged. The row lock makes the last of several workers see all."""
    noted = connection.execute(_upsert(dialect_of(connection), panel), batch).all()
    return [specimen_id for specimen_id, due in noted if due]


@lru_cache(maxsize=4096)
def _bits(assay: Assay, value: Value | None, status: Status, reflex: bool) -> int:
    finding = value and value.finding
    notable = (
        not finding
        or status is Status.CANCELLED
        or urgent_reason(finding)
        or makes_history(finding)
        or Panel(reflex=reflex).closed_by(finding)
    )
    return _BITS[assay] | (_NOTABLE if notable else 0)


@cache
def _upsert(dialect: str, panel: Panel) -> Executable:
    statement = insert_batch(
        dialect, cases, "specimen_id", "patient_id", "collected_at", "opened_at", "arrived"
    )
    old, new = cases.c, statement.excluded
    irregular = or_(
        old.arrived.bitwise_and(new.arrived).bitwise_and(_IRREGULAR - 1) != 0,
        old.patient_id != new.patient_id,
    )
    wanted = sum(_BITS[assay] for assay in panel.assays)
    due = or_(
        old.arrived >= _IRREGULAR,
        old.arrived.bitwise_and(wanted) == wanted,
        old.revision > 0,
        old.overdue,
    )
    return statement.on_conflict_do_update(
        index_elements=[old.specimen_id],
        set_={
            "patient_id": func.coalesce(old.patient_id, new.patient_id),
            "arrived": old.arrived.bitwise_and(_NOTABLE - 1)
            .bitwise_or(new.arrived)
            .bitwise_or(case((irregular, _IRREGULAR), else_=0)),
        },
    ).returning(old.specimen_id, due)
