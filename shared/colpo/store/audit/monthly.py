"""Every month's tallies at once. SQL would sort them all again for each way of grouping them."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection, Text, cast, func, select

from colpo.store.audit.filters import Filters
from colpo.store.audit.tables import audit_profiles
from colpo.store.audit.tallies import tally_rows


class Monthly:
    """The cases of each month, by the profile's `columns` or any of them."""

    def __init__(self, connection: Connection, filters: Filters, columns: Sequence[str]) -> None:
        self._columns = list(columns)
        self._months = _read_months(connection, filters)
        query = select(*audit_profiles.c[("id", *columns)]).order_by(audit_profiles.c.id)
        ids, *self._values = list(zip(*connection.execute(query).all(), strict=True)) or [()]
        self._ids = np.array(ids, np.int64)

    def tally(self, by: Sequence[str], months: int) -> Mapping[date, list[Any]]:
        """`tallies.tally`'s rows for each period of so many months, by its first day."""
        if not self._months:
            return {}
        places: dict[tuple[Any, ...], int] = {}
        keys = zip(*(self._values[self._columns.index(name)] for name in by), strict=True)
        place_of = np.array([places.setdefault(key, len(places)) for key in keys])
        periods: dict[date, Any] = {}
        for month, (ids, cases) in sorted(self._months.items()):
            start = month.replace(month=month.month - (month.month - 1) % months)
            sums = np.bincount(place_of[np.searchsorted(self._ids, ids)], cases, len(places))
            periods[start] = periods.get(start, 0) + sums.astype(int)
        row = _row_type(*by, "cases")
        return {
            start: [row(*key, n) for key, n in zip(places, sums.tolist(), strict=True) if n]
            for start, sums in periods.items()
        }


@cache
def _row_type(*names: str) -> Any:
    return namedtuple("Row", names)


def _read_months(connection: Connection, filters: Filters) -> dict[date, Any]:
    """Each month's profile ids and their cases. As one text, they cost no Python a row."""
    if (rows := tally_rows(filters, per="month")) is None:
        return {}
    pair = cast(rows.c.profile_id, Text) + "," + cast(rows.c.cases, Text)
    query = select(rows.c.start, func.aggregate_strings(pair, ",")).group_by(rows.c.start)
    return {
        month: np.array(orjson.loads(f"[{pairs}]"), np.int64).reshape(-1, 2).T
        for month, pairs in connection.execute(query)
    }
