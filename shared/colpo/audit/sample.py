"""A random sample of unreferred women to verify, without which sensitivity cannot be known."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from sqlalchemy import Connection

from colpo.audit.listing import describe_cases
from colpo.audit.rules import ENDPOINTS, RECOMMENDATION
from colpo.audit.scope import Report, Scope, as_json, written
from colpo.audit.strata import STRATIFIERS, Strata
from colpo.domain.events import fingerprint
from colpo.quality.precision import verifications_needed
from colpo.store.audit.filters import Filters
from colpo.store.audit.listing import CaseIds, Segment
from colpo.store.audit.record import in_parts
from colpo.store.audit.tables import audit_profiles

DEFAULT_WIDTH = 0.15
_DAYS_TO_ATTEND = 28


def sample(
    connection: Connection,
    filters: Filters,
    width: float = DEFAULT_WIDTH,
    seed: int = 0,
    size: int | None = None,
) -> Report:
    """As many women as give sensitivity an interval of this width, or `size` of them.

    Only those are drawn whose biopsy could still fall in the linking window.
    """
    scope, plan = Scope(connection, filters), None
    if size is None:
        rows = scope.tally(filters, STRATIFIERS)
        strata = Strata(rows, RECOMMENDATION, ENDPOINTS[filters.endpoint])
        plan = verifications_needed(strata.tallies(), width)
        size = plan.verifications
    days = scope.window_days - min(_DAYS_TO_ATTEND, scope.window_days // 2)
    period = filters.within(since=scope.today - timedelta(days=days))
    unexamined = [RECOMMENDATION.where(False), audit_profiles.c.histology.is_(None)]
    pool = CaseIds(scope.tables, [Segment(period, unexamined)])
    women = list(islice(_shuffled(scope, pool, seed), size))
    return {
        "wanted": size,
        "drawn": len(women),
        "eligible": pool.total,
        "eligible_since": written(period.first_day),
        "seed": seed,
        "plan": as_json(plan) if plan else None,
        "rows": women,
        "scope": scope.describe(),
    }


def _shuffled(scope: Scope, pool: CaseIds, seed: int) -> Iterator[Report]:
    """Each woman once. A hash sets the order, so a larger sample extends a smaller one."""
    order = sorted(pool.read(0, pool.total), key=lambda specimen_id: fingerprint(seed, specimen_id))
    drawn = set()
    for part in in_parts(order, 500):
        for case in describe_cases(scope, part):
            # Without a patient id, she can still be traced by her specimen.
            if (woman := case["patient_id"] or (case["specimen_id"],)) not in drawn:
                drawn.add(woman)
                yield case
