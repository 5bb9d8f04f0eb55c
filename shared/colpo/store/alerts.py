"""Alerts: stored and published once, and open until someone acknowledges them."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache

from sqlalchemy import Connection, Executable, RowMapping, bindparam, func, select, update

from colpo.domain.alerts import ALERT_FIELDS, Alert, AlertKind, alert_json
from colpo.domain.errors import ColpoError, quoted
from colpo.store import outbox
from colpo.store.batches import among, dialect_of, insert_batch, packed
from colpo.store.tables import alerts

_OPEN = alerts.c.acknowledged_at.is_(None)


def raise_alerts(connection: Connection, raised: Iterable[Alert], now: datetime) -> int:
    """Store and post the alerts whose cause is new, and count them."""
    by_id = {alert.event_id: alert for alert in raised}
    if not by_id:
        return 0
    rows = [
        (event_id, alert.kind, alert.specimen_id, alert.patient_id, alert.message, now)
        for event_id, alert in sorted(by_id.items())
    ]
    new = connection.execute(_insert(dialect_of(connection)), packed(rows)).mappings().all()
    outbox.post(connection, "alerts", [alert_json(row) for row in new])
    return len(new)


def open_alerts(
    connection: Connection,
    kinds: Collection[AlertKind] = (),
    limit: int | None = None,
    offset: int = 0,
) -> list[RowMapping]:
    """Oldest first, of the given kinds or of all."""
    query = select(alerts).where(_OPEN, alerts.c.kind.in_(kinds or list(AlertKind)))
    page = query.order_by(alerts.c.raised_at, alerts.c.event_id).limit(limit).offset(offset)
    return list(connection.execute(page).mappings())


def alerts_of(connection: Connection, specimen_id: str) -> list[RowMapping]:
    query = select(alerts).where(alerts.c.specimen_id == specimen_id).order_by(alerts.c.raised_at)
    return list(connection.execute(query).mappings())


def alerts_since(connection: Connection, since: datetime) -> Iterator[list[bytes]]:
    """Batches of the alerts raised from then on, as they were published."""
    query = select(alerts).where(alerts.c.raised_at >= since).order_by(alerts.c.raised_at)
    for rows in connection.execute(query.execution_options(yield_per=1000)).mappings().partitions():
        yield [alert_json(row) for row in rows]


def count_open_alerts(connection: Connection) -> dict[AlertKind, int]:
    counts = select(alerts.c.kind, func.count()).where(_OPEN).group_by(alerts.c.kind)
    return {AlertKind(kind): count for kind, count in connection.execute(counts)}


def acknowledge(connection: Connection, event_id: str, by: str, note: str | None = None) -> None:
    if not acknowledge_if_open(connection, event_id, by, note):
        raise ColpoError(f"no open alert has the id {quoted(event_id)}")


def acknowledge_if_open(connection: Connection, event_id: str, by: str, note: str | None) -> bool:
    signed = {"acknowledged_by": by, "acknowledged_at": datetime.now(UTC), "note": note}
    statement = update(alerts).where(alerts.c.event_id == event_id, _OPEN).values(signed)
    return bool(connection.execute(statement).rowcount)


def close_alerts(
    connection: Connection, kind: AlertKind, specimen_ids: Collection[str], why: str, now: datetime
) -> None:
    """Close these specimens' alerts of a kind whose cause has gone, so that live ones stand out."""
    if specimen_ids:
        given = packed(specimen_ids) | {"of_kind": kind, "acknowledged_at": now, "note": why}
        connection.execute(_close(dialect_of(connection)), given)


@cache
def _close(dialect: str) -> Executable:
    # A concatenation keeps the planner off the index of all open alerts, which can be long.
    of_kind = alerts.c.kind + "" == bindparam("of_kind")
    stale = update(alerts).where(among(dialect, alerts.c.specimen_id), of_kind, _OPEN)
    return stale.values(acknowledged_by="colpo")


@cache
def _insert(dialect: str) -> Executable:
    statement = insert_batch(dialect, alerts, *ALERT_FIELDS).on_conflict_do_nothing()
    return statement.returning(*(alerts.c[name] for name in ALERT_FIELDS))
