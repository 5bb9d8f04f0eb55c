"""A table of results: what it shows as a whole, and then the cells of each row."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from itertools import islice
from pathlib import Path

from colpo.domain.errors import Unusable
from colpo.domain.values import Value
from colpo.domain.vocabulary import Assay
from colpo.formats.cells import is_blank, is_missing, read_id
from colpo.formats.columns import Layout, ResultColumn, known_names, read_layout
from colpo.formats.date_order import settle_order
from colpo.formats.dates import read_date
from colpo.formats.mapping import SenderMapping
from colpo.formats.result_cells import FlowDoubt, ResultCells, flow_doubt
from colpo.formats.settings import DateOrder
from colpo.formats.tables import Row, Table, about_file, open_table

_DATES = ("collected_at", "reported_at", "histology_date")
_SAMPLE_ROWS = 100
_SAYS_PERCENT = re.compile("%|percent|pct", re.IGNORECASE)


class RowReader:
    """Reads the cells of one table's rows, with what was learnt from the table as a whole."""

    def __init__(
        self,
        layout: Layout,
        mapping: SenderMapping,
        date_order: DateOrder | None,
        doubt: FlowDoubt | None,
    ) -> None:
        self.layout = layout
        self.mapping = mapping
        self.date_order = date_order
        self.results = ResultCells(mapping, doubt)
        self._genotypes = {each.position: layout.genotypes_of(each) for each in layout.results}

    def text(self, cells: list[str], field: str) -> str:
        position = self.layout.fields.get(field)
        return "" if position is None else cells[position]

    def filled(self, cells: list[str], field: str) -> str | None:
        position = self.layout.fields.get(field)
        return None if position is None or is_missing(cells[position]) else str(cells[position])

    def id(self, cells: list[str], field: str) -> str | None:
        position = self.layout.fields.get(field)
        return None if position is None else read_id(field, cells[position])

    def date(self, cells: list[str], field: str) -> datetime | None:
        if is_blank(cell := self.text(cells, field)):
            return None
        try:
            return read_date(cell, self.date_order, self.mapping.zone)
        except Unusable as error:
            raise Unusable(f"{field}: {error}") from None

    def value(self, cells: list[str], column: ResultColumn) -> Value | None:
        _, position, assay, tested = column
        beside = self._genotypes[position]
        return self.results.value(
            assay, cells[position], "" if beside is None else cells[beside], tested
        )


def open_results(path: Path, mapping: SenderMapping, *, dated: bool) -> tuple[Table, RowReader]:
    """A table of results of either shape. With `dated`, all of it has been read through once."""
    names = known_names(mapping)
    table = open_table(path, names, sheet=mapping.sheet, encoding=mapping.character_set)
    with about_file(table.name):
        sample = list(islice(_sound_rows(table), _SAMPLE_ROWS))
        layout = read_layout(table.columns, mapping, [row.cells for row in sample])
        order = settle_order(_dates(table, layout), mapping.date_order) if dated else None
    return table, RowReader(layout, mapping, order, _flow_doubt(table, layout, mapping))


def _sound_rows(table: Table) -> Iterator[Row]:
    return (row for row in table.rows() if not row.fault)


def _dates(table: Table, layout: Layout) -> Iterator[tuple[int, str]]:
    positions = [layout.fields[field] for field in _DATES if field in layout.fields]
    return ((row.line, row.cells[at]) for row in _sound_rows(table) for at in positions)


def _flow_doubt(table: Table, layout: Layout, mapping: SenderMapping) -> FlowDoubt | None:
    rows = (row.cells for row in _sound_rows(table))
    if layout.results:
        position = next((x.position for x in layout.results if x.assay is Assay.FLOW), None)
    else:
        position = layout.fields.get("result")
        is_flow = cache(
            lambda name: (test := mapping.named_test(name)) and test.assay is Assay.FLOW
        )
        rows = (cells for cells in rows if is_flow(cells[layout.fields["assay"]]))
    if position is None or (table.shows_percent and _SAYS_PERCENT.search(table.columns[position])):
        return None
    return flow_doubt((cells[position] for cells in rows), shows_percent=table.shows_percent)
