"""The monitor: it closes overdue cases, and draws the charts again when their cases change."""

import logging
import time
from contextlib import suppress
from datetime import UTC, date, datetime

from colpo.domain.errors import ColpoError
from colpo.runtime.deadlines import close_overdue
from colpo.runtime.metrics import serving_metrics
from colpo.runtime.publishing import publish_outbox
from colpo.runtime.service import Service, wait_for_servers
from colpo.store.audit.settings import AuditSettings
from colpo.store.monitor import NO_BASELINE, THE_MONITOR, current_period, list_alarms
from colpo.store.monitor_queries import tallies_mark
from colpo_services.monitor.defaults import default_last_day

logger = logging.getLogger(__name__)

ROUND_SECONDS = 2.0
# However large the record, looking for a change takes at most 1/400 of the time; charting, 1/20.
_REST_AFTER_LOOKING, _REST_AFTER_CHARTING = 400, 20
_LONGEST_REST_SECONDS = 60


class Monitor:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._charted: object = ()
        self._due = 0.0
        self._baseline_checked_on: date | None = None

    def run(self) -> None:
        AuditSettings.load()  # A bad setting stops the start, and not the first evaluation.
        wait_for_servers(self._service)
        with serving_metrics(self._service):
            self._service.repeat(self._round)

    def _round(self) -> None:
        service = self._service
        service.heartbeat.beat()
        close_overdue(service.database, service.redis, service.settings)
        if (today := datetime.now(UTC).date()) != self._baseline_checked_on:
            self._keep_a_baseline(today)
            self._baseline_checked_on = today
        if time.monotonic() >= self._due:
            self._keep_charts()
        publish_outbox(service.database, service.redis)
        service.stopping.wait(ROUND_SECONDS)

    def _keep_a_baseline(self, today: date) -> None:
        with self._service.database.read() as connection:
            last_day = default_last_day(connection, today)
        if last_day:
            from colpo_services.monitor.baselines import set_baseline

            with suppress(ColpoError):  # Too few cases yet: tomorrow there may be enough.
                set_baseline(self._service.database, last=last_day, by=THE_MONITOR)
                logger.warning("baseline set", extra={"last_day": str(last_day)})

    def _keep_charts(self) -> None:
        started, rest = time.monotonic(), _REST_AFTER_LOOKING
        if (mark := self._mark()) != self._charted:
            if mark is None:
                logger.info(NO_BASELINE)
            else:
                self._chart()
            self._charted, rest = mark, _REST_AFTER_CHARTING
        ended = time.monotonic()
        self._due = ended + min((ended - started) * rest, _LONGEST_REST_SECONDS)

    def _mark(self) -> object:
        """All that the charts depend on, in brief; None while there is no baseline."""
        with self._service.database.read() as connection:
            if (period := current_period(connection)) is None:
                return None
            acknowledged = sum(not alarm.open for alarm in list_alarms(connection))
            cases = tallies_mark(connection, period.last_day)
        return period.id, acknowledged, cases, datetime.now(UTC).date()

    def _chart(self) -> None:
        from colpo_services.monitor.evaluation import evaluate  # NumPy waits for a baseline.

        for chart in evaluate(self._service.database):
            logger.warning("alarm", extra={"chart": chart})
