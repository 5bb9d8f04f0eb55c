"""The scoring worker's loop: triage first, and the chores when no case waits."""

import time
from datetime import UTC, datetime, timedelta

from colpo.runtime.serving import Serving

from colpo.bus.doorbell import Doorbell
from colpo.bus.streams import ALERTS, TRIAGE
from colpo.bus.trimming import trim
from colpo.domain.panels import Panel
from colpo.runtime.publishing import publish_outbox
from colpo.runtime.service import Service, wait_for_servers
from colpo.store import jobs
from colpo.store.audit.linking import link_queued
from colpo.store.database import Database
from colpo_services.scoring.triage import triage_cases

CHORE_SECONDS = 1.0
TRIM_SECONDS = 60.0


def triage_queued(
    database: Database, serving: Serving, panel: Panel, now: datetime | None = None
) -> int:
    """Triage one batch of the queued cases, and count them."""
    with database.write() as connection:
        specimen_ids = jobs.take(connection, jobs.Job.SCORE)
        if specimen_ids:
            judges = serving.judges(connection)
            triage_cases(connection, specimen_ids, judges, panel, now or datetime.now(UTC))
    return len(specimen_ids)


class ScoringWorker:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._serving = Serving(service.settings.risk_threshold)
        self._doorbell = Doorbell(service.redis)
        self._chores_due = self._trim_due = 0.0

    def run(self) -> None:
        wait_for_servers(self._service)
        self._service.repeat(self._round)

    def _round(self) -> None:
        service = self._service
        rung = self._doorbell.wait(max(0.0, self._chores_due - time.monotonic()))
        if rung or self._cases_wait():
            triage_queued(service.database, self._serving, service.panel)
            publish_outbox(service.database, service.redis)
        if time.monotonic() >= self._chores_due and not self._cases_wait():
            self._do_chores()

    def _cases_wait(self) -> bool:
        with self._service.database.read() as connection:
            return jobs.is_queued(connection, jobs.Job.SCORE)

    def _do_chores(self) -> None:
        service = self._service
        publish_outbox(service.database, service.redis)  # What a crashed process left behind.
        if time.monotonic() >= self._trim_due:
            for stream in (TRIAGE, ALERTS):
                trim(service.redis, stream, timedelta(days=service.settings.retention_days))
            self._trim_due = time.monotonic() + TRIM_SECONDS
        link_queued(service.database)
        with service.database.read() as connection:
            more = jobs.is_queued(connection, jobs.Job.LINK)
        self._chores_due = time.monotonic() + (0 if more else CHORE_SECONDS)
