"""Set-based statements. A batch travels as one JSON parameter, which both databases can unpack.

That is one round trip and one statement whatever the batch's size, with no per-row work in Python.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import orjson
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects import postgresql, sqlite

Insert = postgresql.Insert | sqlite.Insert
Batch = dict[str, str]


def dialect_of(connection: Connection) -> str:
    return connection.dialect.name


def packed(rows: Iterable[Any]) -> Batch:
    """The parameters for a statement built on `unpacked` (rows as tuples) or `among` (keys)."""
    return {"batch": orjson.dumps(list(rows)).decode()}


def unpacked(dialect: str, columns: Sequence[ColumnElement[Any]]) -> Select[Any]:
    """The batch's rows in order, with the names and types of `columns`. Times must be in UTC."""
    batch, row = bindparam("batch", type_=Text), literal_column("value", Text)
    cells: list[ColumnElement[Any]]
    if dialect == "sqlite":
        source = func.json_each(batch)
        cells = [
            func.json_extract(row, literal_column(f"'$[{place}]'"), type_=column.type)
            for place, column in enumerate(columns)
        ]
    else:
        source = func.jsonb_array_elements(cast(batch, postgresql.JSONB))
        cells = [
            cast(row.op("->>")(literal_column(str(place))), column.type)
            for place, column in enumerate(columns)
        ]
    named = [cell.label(column.key) for cell, column in zip(cells, columns, strict=True)]
    # Without a WHERE, SQLite would take a following ON CONFLICT for a join.
    return select(*named).select_from(source).where(true())


def among(dialect: str, column: ColumnElement[Any]) -> ColumnElement[bool]:
    """Whether the column holds one of the batch's keys."""
    batch = bindparam("batch", type_=Text)
    if dialect == "sqlite":
        return column.in_(select(literal_column("value")).select_from(func.json_each(batch)))
    key = cast(func.json_array_elements_text(cast(batch, postgresql.JSON)), column.type)
    return column == func.any(func.array(select(key).scalar_subquery()))


def insert_into(dialect: str, table: Table) -> Insert:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def insert_batch(dialect: str, table: Table, *names: str) -> Insert:
    """Insert the batch's rows into the named columns, or into all."""
    columns = [table.c[name] for name in names] or list(table.c)
    return insert_into(dialect, table).from_select(columns, unpacked(dialect, columns))
