"""A table's rows as result events. What is held carries all that reading it again needs."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic import TypeAdapter, ValidationError

from colpo.domain.errors import Unusable
from colpo.domain.events import Held, Ignored, Intake, ResultEvent
from colpo.domain.validation import named_specimen, read_event
from colpo.domain.values import Value
from colpo.domain.vocabulary import Assay
from colpo.formats.cells import is_missing
from colpo.formats.codes import CONTROL, IGNORED
from colpo.formats.columns import ResultColumn, read_layout
from colpo.formats.mapping import SenderMapping
from colpo.formats.result_cells import FlowDoubt
from colpo.formats.row_reader import RowReader, open_results
from colpo.formats.settings import DateOrder
from colpo.formats.tables import Row, Table, about_file, listed

FORMAT = "table"

_NO_RESULTS = Ignored("empty row", "a row with no results")
_LABELS = ("site", "instrument", "lot")


class _Kept(NamedTuple):
    """A held row's payload, as a JSON object. Stored rows depend on these names."""

    header: list[str]
    row: list[str]
    # The column at fault, if the rest of the row went through.
    column: str | None = None
    fault: str | None = None
    date_order: DateOrder | None = None
    flow_doubt: str | None = None


def read_table(path: Path, mapping: SenderMapping) -> Iterator[Intake]:
    table, reader = open_results(path, mapping, dated=True)
    with about_file(table.name):
        if "specimen_id" not in reader.layout.fields:
            raise Unusable(f"no column is specimen_id; found {listed(table.columns)}")
    return _items(table, _Events(table.columns, reader))


def reread_row(held: Held, mapping: SenderMapping) -> list[Intake]:
    try:
        kept = TypeAdapter(_Kept).validate_python(orjson.loads(held.payload))
        if len(kept.row) < len(kept.header):
            raise Unusable("the held row is shorter than its header")
        layout = read_layout(kept.header, mapping)
    except (orjson.JSONDecodeError, ValidationError):
        return [held._replace(cause="not a held row of a table")]
    except Unusable as error:
        return [held._replace(cause=str(error))]
    doubt = FlowDoubt.__members__.get(kept.flow_doubt or "")
    reader = RowReader(layout, mapping, kept.date_order or mapping.date_order, doubt)
    return _Events(kept.header, reader, kept.column).of(Row(0, kept.row, kept.fault))


def _items(table: Table, events: "_Events") -> Iterator[Intake]:
    for name in table.unread_sheets:
        yield Ignored(f"sheet {name}", "not the sheet that was read")
    for name in events.reader.layout.unread:
        yield Ignored(f"column {name}", "not a column that Colpo reads")
    for row in table.rows():
        yield from events.of(row)


class _Events:
    def __init__(self, header: list[str], reader: RowReader, only: str | None = None) -> None:
        self.header = header
        self.reader = reader
        self.mapping = reader.mapping
        self.columns = [each for each in reader.layout.results if only in (None, each.name)]
        self.labels = [label for label in _LABELS if label in reader.layout.fields]
        self.named_test = lru_cache(maxsize=256)(self.mapping.named_test)
        self.now = datetime.now(UTC)

    def of(self, row: Row) -> list[Intake]:
        try:
            if row.fault:
                raise Unusable(row.fault)
            if self.mapping.is_control(self.reader.id(row.cells, "specimen_id")):
                return [CONTROL]
            if self.reader.layout.results:
                return self._case(row) or [_NO_RESULTS]
            return [self._event(row.cells)]
        except Unusable as error:
            return [self._held(row, str(error))]

    def _case(self, row: Row) -> list[Intake]:
        items: list[Intake] = []
        found: list[tuple[ResultColumn, Value]] = []
        for column in self.columns:
            try:
                if value := self.reader.value(row.cells, column):
                    found.append((column, value))
            except Unusable as error:
                items.append(self._held(row, f"{column.name}: {error}", column.name))
        if not found:
            return items
        # The row's ids and dates are checked once, in an event that lacks only its value.
        shared = self._fields(row.cells) | {"assay": Assay.PAP, "result": "unsatisfactory"}
        specimen_id, _, _, *rest = read_event(shared)
        for column, value in found:
            event = ResultEvent(specimen_id, column.assay, value, *rest)  # type: ignore[arg-type]
            is_biopsy = column.assay is Assay.HISTOLOGY
            items.append(self._biopsy(row, event, column.name) if is_biopsy else event)
        return items

    def _biopsy(self, row: Row, event: ResultEvent, column: str) -> Intake:
        try:
            if taken := self.reader.date(row.cells, "histology_date"):
                dated = {"collected_at": taken, "reported_at": taken, "undated": False}
                return read_event(event.fields() | dated)
        except Unusable as error:
            return self._held(row, str(error), column)
        return event

    def _event(self, cells: list[str]) -> Intake:
        name, result, genotypes, tested, percent = (
            self.reader.text(cells, field)
            for field in ("assay", "result", "genotypes", "tested", "percent")
        )
        test = self.named_test(name)
        if test is IGNORED:
            return Ignored(name)
        fields = self._fields(cells) | {"assay": test.assay if test else name}
        if not is_missing(percent):
            fields["percent"] = percent
        tested = ("" if is_missing(tested) else tested) or (test and test.tested) or ""
        value = test and self.reader.results.value(test.assay, result, genotypes, tested or None)
        if value:
            fields |= {"result": value.finding.result, "tested": value.tested}
            fields |= {"genotypes": value.genotypes}
            fields.setdefault("percent", value.percent)
        return read_event(fields)

    def _fields(self, cells: list[str]) -> dict[str, Any]:
        reader = self.reader
        collected_at = reader.date(cells, "collected_at")
        reported_at = reader.date(cells, "reported_at") or collected_at
        fields = {
            "specimen_id": self.mapping.specimen_id(reader.id(cells, "specimen_id")) or "",
            "patient_id": self.mapping.patient_id(reader.id(cells, "patient_id")),
            "collected_at": collected_at,
            "reported_at": reported_at or self.now,
            "undated": reported_at is None,
            "status": "" if is_missing(status := reader.text(cells, "status")) else status,
        }
        for label in self.labels:
            fields[label] = None if is_missing(cell := reader.text(cells, label)) else str(cell)
        return fields

    def _held(self, row: Row, cause: str, column: str | None = None) -> Held:
        doubt = self.reader.results.flow_doubt
        kept = _Kept(
            self.header, row.cells, column, row.fault, self.reader.date_order, doubt and doubt.name
        )
        try:
            specimen_id = self.mapping.specimen_id(self.reader.id(row.cells, "specimen_id"))
        except Unusable:
            specimen_id = None
        return Held(
            orjson.dumps(kept._asdict()),
            f"line {row.line}: {cause}" if row.line else cause,
            named_specimen({"specimen_id": specimen_id}),
            FORMAT,
            self.mapping.name,
        )
