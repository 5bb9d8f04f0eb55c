"""Lists that are counted at once and read a page at a time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from colpo.audit.scope import Report, Scope, written
from colpo.store.audit.listing import CaseIds, Segment, case_details
from colpo.store.audit.record import in_parts

PAGE_SIZE = 50
CASE_COLUMNS = (
    *("specimen_id", "patient_id", "collected_at", "days_since", "revision", "model_id", "basis"),
    *("pap", "hpv_dna", "nasba", "flow", "p16", "action", "predicted_histology", "cin2_plus_risk"),
    *("histology", "biopsy_id", "biopsied_at"),
    *("eventual_histology", "eventual_biopsy_id", "eventual_biopsied_at"),
)
_TIMES = [name for name in CASE_COLUMNS if name.endswith("_at")]
_FROM_VERDICT = ("pap", "hpv_dna", "nasba", "flow", "p16", "predicted_histology", "cin2_plus_risk")


@dataclass(frozen=True)
class Listing:
    """Good for as long as the connection that it was made on."""

    scope: Scope
    columns: Sequence[str]
    total: int
    _read: Callable[[int, int], Iterator[Report]]

    def rows(self, limit: int | None = None, offset: int = 0) -> Iterator[Report]:
        """Streamed, so that a list of any length can be exported."""
        left = self.total - max(offset, 0)
        size = left if limit is None else min(limit, left)
        return self._read(max(offset, 0), size) if size > 0 else iter(())

    def page(self, limit: int | None = PAGE_SIZE, offset: int = 0) -> Report:
        rows = list(self.rows(limit, offset))
        return {"total": self.total, "offset": offset, "rows": rows, "scope": self.scope.describe()}


def list_cases(scope: Scope, segments: Sequence[Segment], without: Collection[str] = ()) -> Listing:
    ids = CaseIds(scope.tables, segments, without)

    def read(offset: int, limit: int) -> Iterator[Report]:
        for some in in_parts(ids.read(offset, limit)):
            yield from describe_cases(scope, some)

    return Listing(scope, CASE_COLUMNS, ids.total, read)


def describe_cases(scope: Scope, specimen_ids: Sequence[str]) -> list[Report]:
    rows = case_details(scope.tables, specimen_ids)
    names = rows[0]._fields if rows else ()  # Each row would work them out again.
    cases = [dict(zip(names, row, strict=True)) for row in rows]
    verdicts = {
        key: {name: getattr(verdict, name) for name in _FROM_VERDICT}
        for key, verdict in scope.record.verdicts({case["verdict_id"] for case in cases}).items()
    }
    return [_describe(case | verdicts[case["verdict_id"]], scope.today) for case in cases]


def _describe(case: Report, today: date) -> Report:
    case["days_since"] = (today - case["collected_at"].date()).days
    for name in _TIMES:
        case[name] = written(case[name])
    return {name: case[name] for name in CASE_COLUMNS}
