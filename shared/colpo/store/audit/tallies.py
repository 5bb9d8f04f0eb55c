"""Counting cases from the tallies: whole months, and single days at a period's edges."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Subquery,
    Table,
    cast,
    func,
    literal,
    select,
    union_all,
)

from colpo.store.audit import tables
from colpo.store.audit.filters import Filters
from colpo.store.audit.tables import WHOLE_LAB, AnyRow, AnySelect, audit_sources

Span = Literal["day", "month"]
Condition = ColumnElement[bool]
_DAY = timedelta(days=1)


class Tallied(NamedTuple):
    profiles: Table
    tallies: Table


OUTCOMES = Tallied(tables.audit_profiles, tables.audit_tallies)
TURNAROUNDS = Tallied(tables.audit_turnarounds, tables.audit_turnaround_tallies)


def tally(
    connection: Connection,
    filters: Filters,
    by: Iterable[str],
    *where: Condition,
    per: Span | None = None,
    of: Tallied = OUTCOMES,
) -> Sequence[AnyRow]:
    """Rows of `start` (if `per`), the profile's columns `by`, and `cases`, in no set order."""
    if (rows := tally_rows(filters, *where, per=per, of=of)) is None:
        return []
    *starts, _, cases = rows.c
    if columns := [of.profiles.c[name] for name in dict.fromkeys(by)]:
        # Summed by profile first, as sorting numbers is far quicker than sorting words.
        *starts, profile_id, cases = _summed(*rows.c).subquery().c
        query = _summed(*starts, *columns, cases).where(of.profiles.c.id == profile_id)
    else:
        query = _summed(*starts, cases)
    return connection.execute(query).all()


def tally_rows(
    filters: Filters, *where: Condition, per: Span | None = None, of: Tallied = OUTCOMES
) -> Subquery | None:
    """`start` (if `per`), `profile_id` and `cases`, not yet summed. None for an empty period."""
    pieces = []
    for span, first, last in _pieces(filters, per):
        start = of.tallies.c.start if span == per else literal(first.replace(day=1))
        columns = [start.label("start")] if per else []
        matching = _matching(of, filters, span, first, last, *where)
        pieces.append(matching.add_columns(*columns, *of.tallies.c["profile_id", "cases"]))
    return union_all(*pieces).subquery() if pieces else None


def has_cases(connection: Connection, filters: Filters) -> bool:
    return any(
        connection.scalar(
            _matching(OUTCOMES, filters, *piece).add_columns(OUTCOMES.tallies.c.cases).limit(1)
        )
        for piece in _pieces(filters, None)
    )


def monthly_profiles(filters: Filters, first: date, last: date, *where: Condition) -> AnySelect:
    """The pairs of month and profile in which there are such cases."""
    query = _matching(OUTCOMES, filters, "month", first, last, *where)
    return query.add_columns(OUTCOMES.tallies.c.start, OUTCOMES.tallies.c.profile_id)


def profile_among(
    profile_id: ColumnElement[int], filters: Filters, *where: Condition, of: Tallied = OUTCOMES
) -> list[Condition]:
    """Not a join, which would test a profile again for each row that has it."""
    profiles = of.profiles
    wanted = {"pap": filters.pap, "model_id": filters.model, "basis": filters.basis}
    conditions = [*(profiles.c[name] == x for name, x in wanted.items() if x), *where]
    return [profile_id.in_(select(profiles.c.id).where(*conditions))] if conditions else []


def source_conditions(sources_id: ColumnElement[int], filters: Filters) -> list[Condition]:
    """A case matches a site, an instrument and a lot if it has a report from each."""
    of_assay = [audit_sources.c.assay == filters.assay] if filters.assay else []
    matching = [
        select(audit_sources.c.id).where(audit_sources.c[column] == name, *of_assay)
        for column, name in filters.sources.items()
    ]
    return [sources_id.in_(matching[0].intersect(*matching[1:]))] if matching else []


def _matching(
    of: Tallied, filters: Filters, span: Span, first: date, last: date, *where: Condition
) -> AnySelect:
    tallies = of.tallies
    sources = source_conditions(tallies.c.sources_id, filters)
    return (
        select()
        .where(*sources or [tallies.c.sources_id == WHOLE_LAB])
        .where(tallies.c.span == span, tallies.c.start.between(first, last))
        .where(*profile_among(tallies.c.profile_id, filters, *where, of=of))
    )


def _summed(*columns: ColumnElement[Any]) -> AnySelect:
    """The last column, by all the others."""
    *keys, cases = columns
    total = cast(func.sum(cases), BigInteger)
    return select(*keys, total.label("cases")).group_by(*keys).having(total > 0)


def _pieces(filters: Filters, per: Span | None) -> Iterator[tuple[Span, date, date]]:
    """Unless it is counted per day, no piece of days crosses the end of a month."""
    first, last = filters.first_day, filters.last_day
    if per == "day":
        yield "day", first, last
        return
    if first <= last and first.day > 1:
        yield "day", first, min(last, next_month(first) - _DAY)
        first = next_month(first)
    if first <= last and (last + _DAY).day > 1:
        yield "day", last.replace(day=1), last
        last = last.replace(day=1) - _DAY
    if first <= last:
        yield "month", first, last


def next_month(day: date) -> date:
    return (day.replace(day=28) + timedelta(days=4)).replace(day=1)
