"""Whether everything received is accounted for."""

from collections import Counter, defaultdict
from datetime import date

from sqlalchemy import Connection

from colpo.audit.scope import Report, written
from colpo.store.audit.filters import Filters
from colpo.store.audit.overview import intake_counts

OUTCOMES = ("used", "repeated", "ignored", "held")


def intake(connection: Connection, filters: Filters) -> Report:
    """Day by day of arrival, in UTC. Of the filters only the period applies."""
    days: dict[date, Counter[str]] = defaultdict(Counter)
    codes: Counter[str] = Counter()
    for day, outcome, code, count in intake_counts(connection, filters.first_day, filters.last_day):
        days[day][outcome] += count
        if outcome == "ignored":
            codes[code] += count
    return {
        "days": [{"day": written(day), **_reconcile(counts)} for day, counts in days.items()],
        "total": _reconcile(sum(days.values(), Counter())),
        "balanced": not any(_reconcile(counts)["unaccounted"] for counts in days.values()),
        "ignored_codes": [{"code": code, "count": count} for code, count in codes.most_common()],
    }


def _reconcile(counts: Counter[str]) -> dict[str, int]:
    outcomes = {outcome: counts[outcome] for outcome in OUTCOMES}
    received = counts["received"]
    return {"received": received, **outcomes, "unaccounted": received - sum(outcomes.values())}
