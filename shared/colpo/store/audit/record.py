"""What the audit reads of the append-only record: as it stands, or as it stood at an instant."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, literal_column, select

from colpo.domain.cases import assemble
from colpo.domain.events import ResultEvent
from colpo.domain.linking import Revision, Screen
from colpo.domain.vocabulary import Assay
from colpo.store.audit.tables import AnyRow, AnySelect
from colpo.store.batches import among, dialect_of, packed
from colpo.store.results import events_of
from colpo.store.tables import predictions, results, verdicts

# Ids cannot hold control characters.
BETWEEN_FIELDS, BETWEEN_SOURCES = "\x1f", "\x1e"

# A literal, or the planner could not use the index on histology.
IS_HISTOLOGY = results.c.assay == literal_column("'histology'")


class Triaged(NamedTuple):
    screen: Screen
    dated: bool  # Some result says when the sample was collected.
    sources: str  # Each report's assay, site, instrument and lot.


class Record(NamedTuple):
    connection: Connection
    as_of: datetime | None = None

    def triaged(self, specimen_ids: Collection[str]) -> dict[str, Triaged]:
        """Those of the specimens that have a triage event."""
        revisions: dict[str, list[Revision]] = {}
        for specimen_id, *rest in self._rows(_revisions, predictions.c.issued_at, specimen_ids):
            revisions.setdefault(specimen_id, []).append(Revision._make(rest))
        rows = self._rows(_screenings, results.c.received_at, revisions)
        disputed = self.events([row[0] for row in rows if row[1] != row[2]])
        found = {}
        for specimen_id, collected_at, _, reported_at, sources in rows:
            if specimen_id in disputed and (case := assemble(disputed[specimen_id])):
                collected_at = case.collected_at
            screen = Screen(
                specimen_id, collected_at or reported_at, sorted(revisions[specimen_id])
            )
            found[specimen_id] = Triaged(screen, collected_at is not None, sources or "")
        return found

    def histology(self, specimen_ids: Collection[str]) -> dict[str, list[ResultEvent]]:
        """The histology events of those of the specimens that have any."""
        biopsied = {row[0] for row in self._rows(_biopsied, results.c.received_at, specimen_ids)}
        return {
            specimen_id: [event for event in events if event.assay is Assay.HISTOLOGY]
            for specimen_id, events in self.events(biopsied).items()
        }

    def events(self, specimen_ids: Collection[str]) -> dict[str, list[ResultEvent]]:
        return events_of(self.connection, specimen_ids, self.as_of) if specimen_ids else {}

    def events_behind(self, revisions: Mapping[str, int]) -> dict[str, list[ResultEvent]]:
        """Each specimen's events; where its revision is not the latest, those known at the time."""
        rows = self._rows(_issue_times, predictions.c.issued_at, revisions)
        issued = {(specimen_id, revision): at for specimen_id, revision, at in rows}
        events = self.events(revisions)
        for specimen_id, revision in revisions.items():
            if (specimen_id, revision + 1) in issued:
                events |= events_of(self.connection, [specimen_id], issued[specimen_id, revision])
        return events

    def verdicts(self, verdict_ids: Collection[int]) -> dict[int, AnyRow]:
        columns = [column for column in verdicts.c if column.key != "json"]
        query = select(*columns).where(among(dialect_of(self.connection), verdicts.c.id))
        return {row[0]: row for row in self.connection.execute(query, packed(verdict_ids))}

    def _rows(self, build: Any, arrival: ColumnElement[Any], keys: Collection[str]) -> list[Any]:
        if not keys:
            return []
        query = build(dialect_of(self.connection))
        if self.as_of:
            query = query.where(arrival <= self.as_of)
        return list(self.connection.execute(query, packed(keys)).all())


def in_parts(keys: Iterable[Any], size: int = 2000) -> Iterator[list[Any]]:
    rest = iter(keys)
    return iter(lambda: list(islice(rest, size)), [])


@cache
def _revisions(dialect: str) -> AnySelect:
    columns = ("specimen_id", "revision", *Revision._fields[1:])
    return select(*predictions.c[columns]).where(among(dialect, predictions.c.specimen_id))


@cache
def _issue_times(dialect: str) -> AnySelect:
    columns = predictions.c["specimen_id", "revision", "issued_at"]
    return select(*columns).where(among(dialect, predictions.c.specimen_id))


@cache
def _screenings(dialect: str) -> AnySelect:
    """One row a case, so that Python assembles only the few whose collection times differ."""
    source: ColumnElement[str] = results.c.assay
    for column in results.c["site", "instrument", "lot"]:
        source = source + BETWEEN_FIELDS + func.coalesce(column, "")
    return (
        select(
            results.c.specimen_id,
            func.min(results.c.collected_at),
            func.max(results.c.collected_at),
            func.min(results.c.reported_at),
            func.aggregate_strings(source, BETWEEN_SOURCES),
        )
        .where(among(dialect, results.c.specimen_id), ~IS_HISTOLOGY)
        .group_by(results.c.specimen_id)
    )


@cache
def _biopsied(dialect: str) -> AnySelect:
    # Disguised, so that the planner goes by the specimens and not through all histology.
    is_histology = results.c.assay.concat("") == Assay.HISTOLOGY.value
    return select(results.c.specimen_id).where(among(dialect, results.c.specimen_id), is_histology)
