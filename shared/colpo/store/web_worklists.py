"""What the worklists have dealt with."""

from collections.abc import Collection

from sqlalchemy import Connection, RowMapping, func, select

from colpo.domain.alerts import AlertKind
from colpo.store.tables import alerts, held

_ACKNOWLEDGED = alerts.c.acknowledged_at.is_not(None)


def acknowledged_alerts(
    connection: Connection, kinds: Collection[AlertKind], limit: int | None = None, offset: int = 0
) -> list[RowMapping]:
    """The last to be acknowledged first."""
    query = select(alerts).where(_ACKNOWLEDGED, alerts.c.kind.in_(kinds))
    ordered = query.order_by(alerts.c.acknowledged_at.desc(), alerts.c.event_id)
    return list(connection.execute(ordered.limit(limit).offset(offset)).mappings())


def count_acknowledged(connection: Connection, kinds: Collection[AlertKind]) -> int:
    query = select(func.count()).where(_ACKNOWLEDGED, alerts.c.kind.in_(kinds))
    return connection.execute(query).scalar_one()


def find_alert(connection: Connection, event_id: str) -> RowMapping:
    return connection.execute(select(alerts).where(alerts.c.event_id == event_id)).mappings().one()


def count_ever_held(connection: Connection) -> int:
    return connection.execute(select(func.count(held.c.id))).scalar_one()
