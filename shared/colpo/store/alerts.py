"""Alerts: stored and published once, and open until someone acknowledges them."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from functools import cache

from sqlalchemy import Connection, Executable, RowMapping, func, select, update

from colpo.domain.alerts import Alert, AlertKind
from colpo.domain.errors import ColpoError, quoted
from colpo.store import outbox
from colpo.store.batches import dialect_of, insert_batch, packed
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
    new = set(connection.scalars(_insert(dialect_of(connection)), packed(rows)))
    events = [alert.to_json(now) for event_id, alert in by_id.items() if event_id in new]
    outbox.post(connection, "alerts", events)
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


def count_open_alerts(connection: Connection) -> dict[AlertKind, int]:
    counts = select(alerts.c.kind, func.count()).where(_OPEN).group_by(alerts.c.kind)
    return {AlertKind(kind): count for kind, count in connection.execute(counts)}


def acknowledge(connection: Connection, event_id: str, by: str, note: str | None = None) -> None:
    signed = {"acknowledged_by": by, "acknowledged_at": datetime.now(UTC), "note": note}
    statement = update(alerts).where(alerts.c.event_id == event_id, _OPEN).values(signed)
    if not connection.execute(statement).rowcount:
        raise ColpoError(f"no open alert has the id {quoted(event_id)}")


@cache
def _insert(dialect: str) -> Executable:
    names = ("event_id", "kind", "specimen_id", "patient_id", "message", "raised_at")
    return (
        insert_batch(dialect, alerts, *names).on_conflict_do_nothing().returning(alerts.c.event_id)
    )
