"""Who was verified, who is awaited and who is lost, stratum by stratum."""

from collections import Counter, defaultdict
from typing import Literal, get_args

from sqlalchemy import Connection, or_

from colpo.audit.rules import REFERRED, UNVERIFIED, VERIFIED
from colpo.audit.scope import Report, Scope
from colpo.audit.strata import STRATIFIERS
from colpo.domain.vocabulary import Histology
from colpo.store.audit.filters import Filters
from colpo.store.audit.listing import Segment
from colpo.store.audit.tables import audit_profiles

State = Literal["verified", "pending", "lost", "unexamined"]
# Among the verified, and among the pending and lost.
_NOTED = (Histology.COLPOSCOPY_NEGATIVE.value, Histology.INADEQUATE.value)
_COLUMNS = ("cases", *get_args(State), *_NOTED)
_EXPECTED = or_(REFERRED, audit_profiles.c.histology.is_not(None))


def follow_up(connection: Connection, filters: Filters) -> Report:
    """Of all the period's cases, young ones too."""
    scope = Scope(connection, filters)
    strata: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for state in get_args(State):
        period, conditions = in_state(scope, filters, state)
        for action, pap, histology, cases in scope.tally(period, STRATIFIERS, *conditions):
            counted = ["cases", state, *{histology}.intersection(_NOTED)]
            strata[action, pap].update(dict.fromkeys(counted, cases))
    total: Counter[str] = sum(strata.values(), Counter())
    rows = [
        {"action": action, "pap": pap, **_counts(strata[action, pap])}
        for action, pap in sorted(strata)
    ]
    return {**_counts(total), "strata": rows, "scope": scope.describe()}


def in_state(scope: Scope, filters: Filters, state: State) -> Segment:
    """A diagnosis is expected after a referral or a biopsy, until the linking window closes."""
    closed, still_open = scope.by_window(filters)
    return {
        "verified": Segment(filters, [VERIFIED]),
        "pending": Segment(still_open, [UNVERIFIED, _EXPECTED]),
        "lost": Segment(closed, [UNVERIFIED, _EXPECTED]),
        "unexamined": Segment(filters, [~_EXPECTED]),
    }[state]


def _counts(counted: Counter[str]) -> dict[str, int]:
    return {column: counted[column] for column in _COLUMNS}
