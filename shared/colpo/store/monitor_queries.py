"""What the monitor asks of the audit's tallies beyond what the reports do."""

from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Any

from sqlalchemy import Connection, func, select, true

from colpo.store.audit.tables import WHOLE_LAB, audit_profiles, audit_sources, audit_tallies
from colpo.store.monitor_tables import baselines
from colpo.store.tables import cases, intake

_tallies = audit_tallies.c


def tallies_mark(connection: Connection, since: date) -> tuple[Any, ...]:
    """A cheap checksum, which changes when a case from that month on comes, goes or changes."""
    mixed = _tallies.cases * (_tallies.profile_id % 1_000_003)
    query = select(func.count(), func.sum(_tallies.cases), func.sum(mixed)).where(
        _tallies.sources_id == WHOLE_LAB,
        _tallies.span == "month",
        _tallies.start >= since.replace(day=1),
    )
    return tuple(connection.execute(query).one())


def first_arrival(connection: Connection) -> date | None:
    first_day: date | None = connection.scalar(select(func.min(intake.c.day)))
    return first_day


def first_baseline_end(connection: Connection) -> date:
    last_day: date = connection.execute(select(func.min(baselines.c.last_day))).scalar_one()
    return last_day


def waiting_by_day(connection: Connection) -> Counter[date]:
    """The cases that are not yet triaged, by their day of collection."""
    times = connection.scalars(select(cases.c.collected_at).where(cases.c.waiting == true()))
    return Counter(moment.date() for moment in times)


def tally_by_source(
    connection: Connection, assay: str, source: str, days: tuple[date, date], by: Sequence[str]
) -> Sequence[Any]:
    """Rows of an assay's site, instrument or lot, the profile's columns `by`, and `cases`."""
    name = audit_sources.c[source]
    named = select(audit_sources.c.id, name.label("name")).where(audit_sources.c.assay == assay)
    sources = named.where(name.is_not(None)).distinct().subquery()
    keys = [sources.c.name, *(audit_profiles.c[column] for column in by)]
    query = (
        select(*keys, func.sum(_tallies.cases).label("cases"))
        .join_from(sources, audit_tallies, _tallies.sources_id == sources.c.id)
        .join(audit_profiles, audit_profiles.c.id == _tallies.profile_id)
        .where(_tallies.span == "day", _tallies.start.between(*days))
        .group_by(*keys)
    )
    return connection.execute(query).all()
