"""Setting the period of the lab's own history against which the charts compare."""

from datetime import UTC, date, datetime, timedelta

from sqlalchemy import Connection

from colpo.domain.errors import ColpoError
from colpo.quality.limits import Baseline, fit_baseline
from colpo.store.audit.linking import catch_up
from colpo.store.audit.settings import AuditSettings
from colpo.store.database import Database
from colpo.store.monitor import add_baseline, baseline_subjects
from colpo_services.monitor.counting import SUBJECTS, Days

USUAL_DAYS = 365
MOST_DAYS = 3660


def set_baseline(
    database: Database, first: date | None = None, last: date | None = None, *, by: str
) -> None:
    """Both days are included. By default, the latest year whose follow-up is complete."""
    now = datetime.now(UTC)
    last = last or AuditSettings.load().followed_up_by(now.date())
    first = first or last - timedelta(days=USUAL_DAYS - 1)
    _check_period(first, last, now.date())
    catch_up(database)
    with database.read() as connection:
        days = Days(connection, first, last, now.date())
    fitted = {
        name: fit_baseline(name, subject.categories, days.counts(subject, subject.categories))
        for name, subject in SUBJECTS.items()
    }
    if all(baseline.reason for baseline in fitted.values()):
        raise ColpoError(
            f"{first} to {last} has too few triaged cases for any chart:"
            " choose a period with --since and --until"
        )
    with database.write() as connection:
        stored = {name: baseline._asdict() for name, baseline in fitted.items()}
        add_baseline(connection, (first, last), by, stored, now)


def load_baselines(connection: Connection, baseline_id: int) -> dict[str, Baseline]:
    stored = baseline_subjects(connection, baseline_id)
    return {subject: Baseline(**fields) for subject, fields in stored.items()}


def _check_period(first: date, last: date, today: date) -> None:
    if last > today:
        raise ColpoError(f"the baseline cannot end in the future, on {last}")
    if first > last:
        raise ColpoError(f"the baseline would end on {last}, before it starts: give --until")
    if (last - first).days >= MOST_DAYS:
        raise ColpoError(f"a baseline is at most {MOST_DAYS} days long")
