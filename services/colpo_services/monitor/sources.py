"""Which lots, instruments and sites an assay's alarm rests on."""

from dataclasses import dataclass
from datetime import date

from sqlalchemy import Connection

from colpo.quality.charts import CHARTS, RECOMMENDATION, Chart, trials
from colpo.quality.limits import Baseline
from colpo.store.monitor import Alarm
from colpo.store.monitor_queries import tally_by_source
from colpo_services.monitor.baselines import load_baselines
from colpo_services.monitor.counting import SUBJECTS

SOURCES = ("lot", "instrument", "site")


@dataclass(frozen=True)
class Source:
    source: str
    name: str
    cases: int
    positives: int
    expected: float
    # The log likelihood ratio of the chart's change against the baseline.
    evidence: float


def sources_behind(connection: Connection, alarm: Alarm) -> list[Source]:
    chart = next(each for each in CHARTS if each.name == alarm.chart)
    baseline = load_baselines(connection, alarm.baseline_id)[chart.subject]
    days = alarm.first_day, alarm.last_day
    return [each for kind in SOURCES for each in suspects(connection, chart, baseline, kind, days)]


def suspects(
    connection: Connection, chart: Chart, baseline: Baseline, source: str, days: tuple[date, date]
) -> list[Source]:
    """Each lot, instrument or site of those days, from the most evidence of the change."""
    if chart.subject == RECOMMENDATION:
        return []
    subject = SUBJECTS[chart.subject]
    rows = tally_by_source(connection, subject.name, source, days, subject.columns)
    places = {name: place for place, name in enumerate(sorted({row.name for row in rows}))}
    counts = subject.tabulate(
        ((places[row.name], row) for row in rows), len(places), baseline.counts
    )
    seen = trials(chart, baseline.array, counts)
    sums = [each.sum(axis=1) for each in (seen.total, seen.events, seen.expected)]
    found = [
        Source(source, name, int(cases), int(positives), float(expected), float(evidence))
        for name, cases, positives, expected, evidence in zip(
            places, *sums, seen.evidence(chart.factor), strict=True
        )
    ]
    return sorted(found, key=lambda each: -each.evidence)
