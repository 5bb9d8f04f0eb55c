"""A file's table as result events, and a held row of it read again."""

from collections.abc import Iterator
from pathlib import Path

import orjson
from pydantic import TypeAdapter, ValidationError

from colpo.domain.errors import Unusable
from colpo.domain.events import Held, Ignored, Intake
from colpo.formats.columns import read_layout
from colpo.formats.mapping import SenderMapping
from colpo.formats.result_cells import FlowDoubt
from colpo.formats.row_events import KeptRow, RowEvents
from colpo.formats.row_reader import RowReader, open_results
from colpo.formats.tables import Row, Table, about_file, listed


def read_table(path: Path, mapping: SenderMapping) -> Iterator[Intake]:
    table, reader = open_results(path, mapping, dated=True)
    with about_file(table.name):
        if "specimen_id" not in reader.layout.fields:
            raise Unusable(f"no column is specimen_id; found {listed(table.columns)}")
    return _items(table, RowEvents(table.columns, reader))


def reread_row(held: Held, mapping: SenderMapping) -> list[Intake]:
    try:
        kept = TypeAdapter(KeptRow).validate_python(orjson.loads(held.payload))
        if len(kept.row) < len(kept.header):
            raise Unusable("the held row is shorter than its header")
        layout = read_layout(kept.header, mapping)
    except (orjson.JSONDecodeError, ValidationError):
        return [held._replace(cause="not a held row of a table")]
    except Unusable as error:
        return [held._replace(cause=str(error))]
    doubt = FlowDoubt.__members__.get(kept.flow_doubt or "")
    reader = RowReader(layout, mapping, kept.date_order or mapping.date_order, doubt)
    return RowEvents(kept.header, reader, kept.column).of(Row(0, kept.row, kept.fault))


def _items(table: Table, events: RowEvents) -> Iterator[Intake]:
    for name in table.unread_sheets:
        yield Ignored(f"sheet {name}", "not the sheet that was read")
    for name in events.reader.layout.unread:
        yield Ignored(f"column {name}", "not a column that Colpo reads")
    for row in table.rows():
        yield from events.of(row)
