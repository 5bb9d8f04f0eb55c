"""Small questions about the store as a whole."""

from collections.abc import Sequence
from datetime import date

from sqlalchemy import Connection, func, select

from colpo.store.audit.tables import AnyRow, audit_sources, audit_turnarounds
from colpo.store.jobs import Job
from colpo.store.tables import intake, jobs


def waiting_to_link(connection: Connection) -> int:
    """How many specimens are queued for linking."""
    return int(connection.scalar(select(func.sum(jobs.c.size)).where(jobs.c.kind == Job.LINK)) or 0)


def names_in_use(connection: Connection) -> dict[str, list[str]]:
    """Every site, instrument, lot and model that a case has had."""
    columns = {name: audit_sources.c[name] for name in ("site", "instrument", "lot")}
    columns["model"] = audit_turnarounds.c.model_id
    return {
        name: sorted(filter(None, connection.scalars(select(column).distinct())))
        for name, column in columns.items()
    }


def intake_counts(connection: Connection, first: date, last: date) -> Sequence[AnyRow]:
    query = select(intake).where(intake.c.day.between(first, last))
    return connection.execute(query.order_by(*intake.primary_key)).all()
