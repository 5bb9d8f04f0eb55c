"""The rows that many cases share. Each one's id is the fingerprint of its content."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from sqlalchemy import Connection, Executable, Table

from colpo.domain.events import fingerprint
from colpo.domain.linking import Link
from colpo.domain.vocabulary import GRADE_OF, Pap
from colpo.store.audit.record import BETWEEN_FIELDS, BETWEEN_SOURCES, Triaged
from colpo.store.audit.tables import (
    AnyRow,
    audit_profiles,
    audit_sources,
    audit_turnarounds,
)
from colpo.store.batches import dialect_of, insert_batch, packed

NO_PAP, CONFLICT = "none", "conflict"
PAP_CATEGORIES = (*(pap.value for pap in Pap), CONFLICT, NO_PAP)
LONGEST_TURNAROUND_DAYS = 365


class Profiles:
    """Works out the ids for one batch of cases, and stores the rows that they stand for."""

    def __init__(self, verdicts: Mapping[int, AnyRow]) -> None:
        self._verdicts = verdicts
        self._rows: dict[Table, dict[int, list[tuple[Any, ...]]]] = {
            table: {} for table in (audit_sources, audit_profiles, audit_turnarounds)
        }
        self._profile_id = cache(self._new_profile)
        self._turnaround_id = cache(self._new_turnaround)

    def ids(self, case: Triaged, link: Link) -> tuple[int, int, int]:
        """Of the case's sources, its profile and its turnaround."""
        revision, outcome, eventual = link
        sources_id, rows = _sources(frozenset(case.sources.split(BETWEEN_SOURCES)))
        self._rows[audit_sources][sources_id] = rows
        profile_id = self._profile_id(
            revision.verdict_id,
            revision.shadow_verdict_id,
            outcome and outcome.histology,
            eventual and eventual.histology,
        )
        return sources_id, profile_id, self._turnaround_id(revision.verdict_id, _days_taken(case))

    def store(self, connection: Connection) -> None:
        for table, by_id in self._rows.items():
            if rows := [row for rows in by_id.values() for row in rows]:
                connection.execute(_insert(dialect_of(connection), table), packed(rows))

    def _new_profile(
        self, verdict_id: int, shadow_id: int | None, histology: str | None, eventual: str | None
    ) -> int:
        verdict = self._verdicts[verdict_id]
        shadow = None if shadow_id is None else self._verdicts[shadow_id]
        verified = histology in GRADE_OF
        return self._add(
            audit_profiles,
            *_triage(verdict),
            verdict.predicted_histology,
            verdict.high_risk_hpv,
            *map(_is_positive, (verdict.nasba, verdict.flow, verdict.p16)),
            shadow and shadow.model_id,
            shadow and shadow.action,
            shadow and shadow.predicted_histology,
            histology,
            eventual,
            verdict.cin2_plus_risk if verified else None,
            shadow.cin2_plus_risk if verified and shadow else None,
        )

    def _new_turnaround(self, verdict_id: int, days: int | None) -> int:
        return self._add(audit_turnarounds, *_triage(self._verdicts[verdict_id]), days)

    def _add(self, table: Table, *content: object) -> int:
        row_id = fingerprint(*content)
        self._rows[table][row_id] = [(row_id, *content)]
        return row_id


def _triage(verdict: AnyRow) -> tuple[str, ...]:
    _, model_id, basis, action, _, _, pap, *_ = verdict
    return model_id, basis, (pap or NO_PAP).partition(":")[0], action


def _is_positive(result: str | None) -> bool | None:
    """A conflict, or a negative for only some types, is neither."""
    if result is None or result.startswith((CONFLICT, "negative for")):
        return None
    return result != "negative"


def _days_taken(case: Triaged) -> int | None:
    """From collection to the last report behind the first triage event."""
    screen = case.screen
    days = (screen.revisions[0].reported_at.date() - screen.collected_at.date()).days
    return min(days, LONGEST_TURNAROUND_DAYS) if case.dated and days >= 0 else None


@lru_cache(maxsize=4096)
def _sources(sources: frozenset[str]) -> tuple[int, list[tuple[Any, ...]]]:
    parts = ([field or None for field in each.split(BETWEEN_FIELDS)] for each in sorted(sources))
    known = [fields for fields in parts if any(fields[1:])]
    sources_id = fingerprint(known)
    return sources_id, [(sources_id, place, *fields) for place, fields in enumerate(known)]


@cache
def _insert(dialect: str, table: Table) -> Executable:
    return insert_batch(dialect, table).on_conflict_do_nothing()
