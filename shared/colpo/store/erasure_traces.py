"""Mentions of a patient that an erasure must leave, as they stand in what is another's."""

from collections.abc import Iterator

from sqlalchemy import Connection, Table, or_, select

from colpo.store.catalogue import metadata
from colpo.store.erasure_scope import Scope, searchable

# Every column that takes a person's or a sender's own words.
FREE_TEXT = ("message", "note", "cause", "reason", "label", "title", "html", "payload")


def rows_mentioning(connection: Connection, scope: Scope) -> list[str]:
    return [row for table in metadata.sorted_tables for row in _rows(connection, table, scope)]


def _rows(connection: Connection, table: Table, scope: Scope) -> Iterator[str]:
    if not (columns := [table.c[name] for name in FREE_TEXT if name in table.c]):
        return
    mention, key = scope.any_spelling(), next(iter(table.primary_key))
    query = select(key, *columns).where(or_(*(column.is_not(None) for column in columns)))
    for name, *values in connection.execute(query.execution_options(yield_per=100)):
        texts = (searchable(x) if isinstance(x, bytes) else x for x in values if x)
        if any(map(mention.search, texts)):
            yield f"{table.name}, {key.name} {name}"
