"""Assembling cases in SQL: note which assays have arrived, and find the cases worth judging.

Most results leave their case plainly waiting for the others, and cost one upsert. This only
decides when the scoring worker looks at a case; what the case amounts to is for the domain.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import Connection, Executable, case, func, or_

from colpo.domain.events import ResultEvent
from colpo.domain.history import makes_history
from colpo.domain.panels import Panel
from colpo.domain.rules import urgent_reason
from colpo.domain.values import Value
from colpo.domain.vocabulary import SCREENING_ASSAYS, Assay, Status
from colpo.store.batches import dialect_of, insert_batch, packed
from colpo.store.tables import cases

_BITS = {assay: 1 << place for place, assay in enumerate(SCREENING_ASSAYS)}
# The case is more than a plain run of different assays, so each of its events needs a look.
_NOTABLE = 1 << len(_BITS)
_NOTABLE_NOW = _NOTABLE << 1  # Only this event needs one, and the next clears the bit.


def note_arrivals(
    connection: Connection, events: Iterable[ResultEvent], panel: Panel, now: datetime
) -> list[str]:
    """Bring the cases of these screening events up to date, and return those to be judged."""
    opened_at = now.astimezone(UTC).isoformat()
    rows: dict[str, list[Any]] = {}
    for specimen_id, assay, value, reported_at, status, patient_id, collected_at, *_ in events:
        bits = _bits(assay, value, status, panel.reflex)
        row = rows.get(specimen_id)
        if row is None:
            rows[specimen_id] = [
                specimen_id,
                patient_id,
                collected_at or reported_at,
                opened_at,
                bits,
            ]
            continue
        row[1] = row[1] or patient_id
        unusual = row[4] & _BITS[assay] or patient_id not in (None, row[1])
        row[4] |= bits | _NOTABLE if unusual else bits
    if not rows:
        return []
    # In key order, so that workers cannot deadlock. The row lock makes the last of them see all.
    batch = packed(rows[specimen_id] for specimen_id in sorted(rows))
    noted = connection.execute(_upsert(dialect_of(connection), panel), batch).all()
    return [specimen_id for specimen_id, due in noted if due]


@lru_cache(maxsize=4096)
def _bits(assay: Assay, value: Value | None, status: Status, reflex: bool) -> int:
    finding = value and value.finding
    notable = (
        not finding
        or status is Status.CANCELLED
        or urgent_reason(finding)
        or Panel(reflex=reflex).closed_by(finding)
    )
    notable_now = finding and makes_history(finding)
    return _BITS[assay] | (_NOTABLE if notable else 0) | (_NOTABLE_NOW if notable_now else 0)


@cache
def _upsert(dialect: str, panel: Panel) -> Executable:
    statement = insert_batch(
        dialect, cases, "specimen_id", "patient_id", "collected_at", "opened_at", "arrived"
    )
    old, new = cases.c, statement.excluded
    unusual = or_(
        old.arrived.bitwise_and(new.arrived).bitwise_and(_NOTABLE - 1) != 0,
        old.patient_id != new.patient_id,
    )
    wanted = sum(_BITS[assay] for assay in panel.assays)
    due = or_(
        old.arrived >= _NOTABLE,
        old.arrived.bitwise_and(wanted) == wanted,
        old.revision > 0,
        old.overdue,
    )
    return statement.on_conflict_do_update(
        index_elements=[old.specimen_id],
        set_={
            "patient_id": func.coalesce(old.patient_id, new.patient_id),
            "arrived": old.arrived.bitwise_and(_NOTABLE_NOW - 1)
            .bitwise_or(new.arrived)
            .bitwise_or(case((unusual, _NOTABLE), else_=0)),
        },
    ).returning(old.specimen_id, due)
