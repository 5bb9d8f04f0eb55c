"""A synthetic screening lab, for the demo, the benchmarks and checks of the audit."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from operator import attrgetter
from random import Random
from typing import Any, NamedTuple

from colpo.domain.cases import Evidence
from colpo.domain.events import ResultEvent
from colpo.domain.findings import Results
from colpo.domain.rules import Action, Policy
from colpo.domain.triage import Judge
from colpo.domain.values import read_value
from colpo.domain.vocabulary import CIN2_PLUS, GRADE_OF, SCREENING_ASSAYS, Assay, Histology, Status
from colpo.study.simulation_population import Choice, Population

SITES = {"north": 0.45, "south": 0.35, "east": 0.2}
POOLING_SITE = "east"
LOT_DAYS = 60

_DAY = timedelta(days=1)
_RETURN_AFTER = timedelta(days=370)
# The least and the most days from collection to each report, and to a biopsy and its report.
_TURNAROUND = ((2, 5), (1, 3), (1, 4), (0.5, 2), (2, 5))
_TO_BIOPSY, _TO_HISTOLOGY = (14, 80), (3, 10)


@dataclass(frozen=True)
class Lab:
    """A lab that collects `cases` specimens, evenly, in the `days` before `end`."""

    cases: int
    seed: int = 0
    days: float = 730
    end: datetime = field(default_factory=lambda: datetime.now(UTC))
    prevalence: float = 0.12
    # The shares of referred and of other women who get a biopsy.
    referred_verified: float = 0.90
    others_verified: float = 0.05
    returning: float = 0.15
    # The last p16 lot finds only half of what it should.
    failing_lot: bool = False
    prefix: str = ""
    # Whose referrals lead to biopsies; by default the bundled model's.
    judge: Judge | None = None

    @property
    def start(self) -> datetime:
        return self.end - self.days * _DAY

    @property
    def last_p16_lot(self) -> str:
        return self.lots(self.end)[-1]

    def lots(self, moment: datetime) -> tuple[str, ...]:
        """Each assay's lot. All change every `LOT_DAYS`, and the last ones end with the period."""
        return _lots(int(self.days // LOT_DAYS) + 1 - (self.end - moment).days // LOT_DAYS)


class SimulatedCase(NamedTuple):
    specimen_id: str
    patient_id: str
    collected_at: datetime
    truth: Histology
    results: Results
    referred: bool
    # The five results, and then the histology if it is reported by the lab's `end`.
    events: list[ResultEvent]

    @property
    def diseased(self) -> bool:
        return GRADE_OF[self.truth] in CIN2_PLUS


def simulate_lab(cases: int, **options: Any) -> Iterator[ResultEvent]:
    """The events of `Lab(cases, **options)`, in the order of their reports."""
    due: defaultdict[int, list[ResultEvent]] = defaultdict(list)
    today = 0
    for case in simulate_cases(Lab(cases, **options)):
        if (day := case.collected_at.toordinal()) > today:
            today = day
            yield from _reported_before(today, due)
        for event in case.events:
            due[event.reported_at.toordinal()].append(event)
    yield from _reported_before(max(due, default=0) + 1, due)


def simulate_cases(lab: Lab) -> Iterator[SimulatedCase]:
    """The same lab case by case, with the truth, in the order of collection."""
    clinic = _Clinic(lab)
    # Collection stops early enough for every case to be complete by the end.
    longest = max(most for _, most in _TURNAROUND) * _DAY
    span = max(lab.days * _DAY - longest, timedelta())
    first = (lab.end - longest - span).astimezone(UTC).replace(microsecond=0)
    step = span.total_seconds() / max(lab.cases, 1)
    for number in range(lab.cases):
        yield clinic.screen(number + 1, first + timedelta(seconds=int(number * step)))


class _Clinic:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._random = Random(lab.seed)
        self._population = Population(lab.prevalence)
        self._sites = Choice(SITES)
        self._failing = lab.last_p16_lot if lab.failing_lot else None
        judge = lab.judge or _bundled_judge()
        self._refers = cache(
            lambda results: judge.verdict(Evidence(results)).decision.action is Action.COLPOSCOPY
        )
        # When each returning woman is due, her id, and whether she had high-risk HPV.
        self._recall: deque[tuple[datetime, str, bool]] = deque()

    def screen(self, number: int, collected_at: datetime) -> SimulatedCase:
        lab, chance = self._lab, self._random.random
        specimen, patient, had_hpv = f"{lab.prefix}S{number:07}", f"{lab.prefix}P{number:07}", False
        if self._recall and self._recall[0][0] <= collected_at:
            _, patient, had_hpv = self._recall.popleft()
        site, lots = self._sites.draw(self._random), lab.lots(collected_at)
        woman = self._population.draw(self._random)
        if chance() < 0.5 and lots[-1] == self._failing:
            woman = woman._replace(p16=False)
        values = woman.values(pooled=site == POOLING_SITE)
        results = Results(*[value.finding for value in values])
        has_hpv = bool(woman.high_risk_types)
        referred = self._refers(results) or (had_hpv and has_hpv)
        source = (Status.FINAL, patient, collected_at, site)
        events = [
            ResultEvent(specimen, assay, value, self._after(collected_at, days), *source, by, lot)
            for assay, value, days, by, lot in zip(
                SCREENING_ASSAYS, values, _TURNAROUND, _instruments(site), lots, strict=True
            )
        ]
        case = SimulatedCase(
            specimen, patient, collected_at, woman.truth, results, referred, events
        )
        events += self._follow_up(case, number)
        if chance() < lab.returning and not case.diseased:
            self._recall.append((collected_at + _RETURN_AFTER, patient, has_hpv))
        return case

    def _follow_up(self, case: SimulatedCase, number: int) -> list[ResultEvent]:
        lab = self._lab
        examined = self._random.random() < (
            lab.referred_verified if case.referred else lab.others_verified
        )
        # Drawn for everyone, so that the same seed gives the same women whoever is referred.
        taken = self._after(case.collected_at, _TO_BIOPSY)
        reported = self._after(taken, _TO_HISTOLOGY)
        if not examined or reported > lab.end:
            return []
        value = read_value(Assay.HISTOLOGY, case.truth)
        biopsy = ResultEvent(f"{lab.prefix}B{number:07}", Assay.HISTOLOGY, value, reported)
        return [biopsy._replace(patient_id=case.patient_id, collected_at=taken)]

    def _after(self, moment: datetime, days: tuple[float, float]) -> datetime:
        least, most = days
        return moment + timedelta(0, int((least + (most - least) * self._random.random()) * 86_400))


def _reported_before(day: int, due: dict[int, list[ResultEvent]]) -> Iterator[ResultEvent]:
    for past in sorted(each for each in due if each < day):
        yield from sorted(due.pop(past), key=attrgetter("reported_at"))


@cache
def _lots(number: int) -> tuple[str, ...]:
    return tuple(f"{assay.upper()}-L{number:02}" for assay in SCREENING_ASSAYS)


@cache
def _instruments(site: str) -> tuple[str, ...]:
    return tuple(f"{assay}-{site}" for assay in SCREENING_ASSAYS)


def _bundled_judge() -> Judge:
    from colpo.model.files import bundled_model

    return Judge(bundled_model(), Policy())
