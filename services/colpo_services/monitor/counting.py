"""From the audit's tallies to the daily counts that the charts are drawn from."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple, SupportsInt

import numpy as np
from sqlalchemy import Connection

from colpo.audit import rules
from colpo.domain.vocabulary import Assay
from colpo.quality.charts import DISEASED, HEALTHY, RECOMMENDATION, UNVERIFIED
from colpo.quality.roc import Floats
from colpo.store.audit.filters import Filters
from colpo.store.audit.profiles import PAP_CATEGORIES
from colpo.store.audit.settings import AuditSettings
from colpo.store.audit.tallies import tally
from colpo.store.monitor_queries import waiting_by_day

# Positive cases often take longer, so one of the latest days is not charted while more of its
# cases than this are open.
MOST_WAITING, LATEST_DAYS = 0.05, 30

_HPV_CATEGORIES = {True: "HPV positive", False: "HPV negative", None: "HPV unknown"}
_TRUTHS = {True: DISEASED, False: HEALTHY, None: UNVERIFIED}
_SCREENING_COLUMNS = ("pap", "hpv_dna", "nasba", "flow", "p16")


class Subject(NamedTuple):
    """What one or two charts watch: a test's result, given a category."""

    name: str
    rule: rules.Rule

    @property
    def categories(self) -> Sequence[str]:
        return list(_HPV_CATEGORIES.values()) if self.name == Assay.PAP else PAP_CATEGORIES

    @property
    def columns(self) -> Sequence[str]:
        return ("pap", "action", "histology") if self.name == RECOMMENDATION else _SCREENING_COLUMNS

    def tabulate(
        self, rows: Iterable[tuple[int, Any]], size: int, categories: Iterable[str]
    ) -> Floats:
        """Place × category × cell, from tallies that each have a place, such as a day."""
        wanted = {name: place for place, name in enumerate(categories)}
        counts = np.zeros((size, len(wanted), 6 if self.name == RECOMMENDATION else 2))
        for place, row in rows:
            category, cell = wanted.get(self._category(row)), self._cell(row)
            if category is not None and cell is not None:
                counts[place, category, cell] += int(row.cases)
        return counts

    def _category(self, row: Any) -> str:
        return _HPV_CATEGORIES[row.hpv_dna] if self.name == Assay.PAP else str(row.pap)

    def _cell(self, row: Any) -> int | None:
        if (positive := self.rule.says(getattr(row, self.rule.column))) is None:
            return None
        if self.name != RECOMMENDATION:
            return 0 if positive else 1
        return (0 if positive else 3) + _TRUTHS[rules.ENDPOINTS["CIN2+"].says(row.histology)]


SUBJECTS = {
    name: Subject(name, rule)
    for name, rule in {
        RECOMMENDATION: rules.RECOMMENDATION,
        "pap": rules.SINGLE_ASSAYS["pap_asc_us"],
        **{assay: rules.SINGLE_ASSAYS[assay] for assay in _SCREENING_COLUMNS[1:]},
    }.items()
}


class Days:
    """A period's settled days. For accuracy, only those old enough for their biopsies to be in."""

    def __init__(self, connection: Connection, first: date, last: date, today: date) -> None:
        self.first, self._size = first, max((last - first).days + 1, 0)
        period = Filters().within(first, last)
        mature = period.within(until=AuditSettings.load().followed_up_by(today))
        self._assays = tally(connection, period, _SCREENING_COLUMNS, per="day")
        self._outcomes = tally(connection, mature, SUBJECTS[RECOMMENDATION].columns, per="day")
        self._unsettled = self._unsettled_days(waiting_by_day(connection))

    def day(self, place: SupportsInt) -> date:
        return self.first + timedelta(days=int(place))

    def counts(self, subject: Subject, categories: Iterable[str]) -> Floats:
        rows = self._outcomes if subject.name == RECOMMENDATION else self._assays
        placed = (((row.start - self.first).days, row) for row in rows)
        counts = subject.tabulate(placed, self._size, categories)
        counts[self._unsettled] = 0
        return counts

    def _unsettled_days(self, waiting: Counter[date]) -> list[int]:
        triaged: Counter[date] = Counter()
        for row in self._assays:
            triaged[row.start] += row.cases
        return [
            (day - self.first).days
            for day in sorted(triaged)[-LATEST_DAYS:]
            if waiting[day] > MOST_WAITING * (triaged[day] + waiting[day])
        ]
