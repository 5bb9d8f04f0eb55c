"""The scoring worker's loop: triage first, and link the audit when there is a lull."""

import logging
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from colpo.bus.doorbell import Doorbell
from colpo.bus.streams import ALERTS, TRIAGE
from colpo.bus.trimming import trim
from colpo.domain.panels import Panel
from colpo.runtime.publishing import publish_outbox
from colpo.runtime.service import Service, wait_for_servers
from colpo.runtime.serving import Judges, Serving
from colpo.store import jobs, outbox
from colpo.store.audit.linking import link_queued
from colpo.store.database import Database
from colpo_services.scoring.triage import triage_cases, triage_one_by_one

logger = logging.getLogger(__name__)

LULL_SECONDS = 1.0
CHORE_SECONDS = 10.0


class Triaged(NamedTuple):
    cases: int
    # Read in the same transaction, which saves each event a round of its own.
    oldest_parcels: list[outbox.Parcel]


def triage_queued(
    database: Database, serving: Serving, panel: Panel, now: datetime | None = None
) -> Triaged:
    """Triage one batch of the queued cases."""
    try:
        return _take_and(triage_cases, database, serving, panel, now)
    except DBAPIError:
        raise
    except Exception:
        logger.exception("a batch failed, and is tried case by case")
        return _take_and(triage_one_by_one, database, serving, panel, now)


def _take_and(
    triage: Callable[[Connection, Collection[str], Judges, Panel, datetime], None],
    database: Database,
    serving: Serving,
    panel: Panel,
    now: datetime | None,
) -> Triaged:
    with database.write() as connection:
        specimen_ids = jobs.take(connection, jobs.Job.SCORE)
        if specimen_ids:
            judges = serving.judges(connection)
            triage(connection, specimen_ids, judges, panel, now or datetime.now(UTC))
        return Triaged(len(specimen_ids), outbox.oldest_parcels(connection))


class ScoringWorker:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._serving = Serving(service.settings.risk_threshold)
        self._doorbell = Doorbell(service.redis)
        self._more_to_triage = self._more_to_link = False
        self._chores_due = 0.0

    def run(self) -> None:
        wait_for_servers(self._service)
        self._service.repeat(self._round)

    def _round(self) -> None:
        database = self._service.database
        busy = self._more_to_triage or self._more_to_link
        rung = self._doorbell.wait(0 if busy else LULL_SECONDS)
        if rung or self._more_to_triage or self._cases_wait():
            triaged = triage_queued(database, self._serving, self._service.panel)
            publish_outbox(database, self._service.redis, triaged.oldest_parcels)
            self._more_to_triage, self._more_to_link = self._cases_wait(), False
        else:
            publish_outbox(database, self._service.redis)  # What others posted or a crash left.
            self._more_to_link = link_queued(database)
        if time.monotonic() >= self._chores_due:
            self._do_chores()

    def _cases_wait(self) -> bool:
        with self._service.database.read() as connection:
            return jobs.is_queued(connection, jobs.Job.SCORE)

    def _do_chores(self) -> None:
        service = self._service
        for stream in (TRIAGE, ALERTS):
            trim(service.redis, stream, timedelta(days=service.settings.retention_days))
        link_queued(service.database)  # So that the audit moves on even without a lull.
        self._chores_due = time.monotonic() + CHORE_SECONDS
