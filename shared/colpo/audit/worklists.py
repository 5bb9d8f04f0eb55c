"""Lists of women for someone to look into. They cover young cases too, oldest first.

`without` names specimens to leave out, such as those already reviewed.
"""

from collections.abc import Collection, Iterator
from datetime import timedelta
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, or_

from colpo.audit.listing import Listing, describe_cases, list_cases
from colpo.audit.rules import DISCREPANT_GRADES, PAP_GRADES, REFERRED, graded, one_of
from colpo.audit.scope import Report, Scope, written
from colpo.domain.linking import LOOK_BACK_DAYS, worst_of
from colpo.domain.vocabulary import Grade
from colpo.store.audit import rows
from colpo.store.audit.filters import Choices, Filters, Name
from colpo.store.audit.listing import Segment, count_unmatched, unmatched_biopsies
from colpo.store.audit.tables import AnyRow, audit_profiles
from colpo.store.audit.tallies import Condition

_BIOPSY_COLUMNS = ("specimen_id", "patient_id", "collected_at", "histology")


class _Woman(Choices):
    patient_id: Name


def missed(connection: Connection, filters: Filters, without: Collection[str] = ()) -> Listing:
    """Screens that did not refer, with CIN2+ within five years. Cancers come first."""
    segments = [
        Segment(filters, [~REFERRED, graded("eventual_histology", grade)])
        for grade in (Grade.CANCER, Grade.CIN2_3)
    ]
    return list_cases(Scope(connection, filters), segments, without)


def discrepancies(
    connection: Connection, filters: Filters, without: Collection[str] = ()
) -> Listing:
    """Cytology and histology two or more grades apart. Under-calls come first."""
    segments = [Segment(filters, [_discrepant(sign)]) for sign in (1, -1)]
    return list_cases(Scope(connection, filters), segments, without)


def without_follow_up(
    connection: Connection, filters: Filters, without: Collection[str] = (), overdue: bool = False
) -> Listing:
    """Referred women with no diagnosis, however late. `overdue` leaves out the young cases."""
    scope = Scope(connection, filters)
    period = filters.within(until=scope.followed_up_by) if overdue else filters
    undiagnosed = audit_profiles.c.eventual_histology.is_(None)
    return list_cases(scope, [Segment(period, [REFERRED, undiagnosed])], without)


def unmatched(connection: Connection, filters: Filters, without: Collection[str] = ()) -> Listing:
    """Histology that is the outcome of no screen. Only the period filters it, by the biopsy."""
    scope = Scope(connection, filters, about_biopsies=True)

    def read(offset: int, limit: int) -> Iterator[Report]:
        found = unmatched_biopsies(scope.tables, filters, without, offset, limit)
        return ({**_describe_biopsy(row), "cause": _cause(row, scope)} for row in found)

    total = count_unmatched(scope.tables, filters, without)
    return Listing(scope, (*_BIOPSY_COLUMNS, "cause"), total, read)


def look_back(connection: Connection, filters: Filters, patient_id: str) -> Report:
    """A woman's screens in the five years up to her worst diagnosis, and any since.

    With no diagnosis, in the last five years. Of the filters only `as_of` applies.
    """
    patient_id = _Woman.read({"patient_id": patient_id}).patient_id
    scope = Scope(connection, Filters(as_of=filters.as_of), patient_id=patient_id)
    screens = rows.read_cases(scope.tables, "patient_id", [patient_id]).values()
    biopsies = rows.read_biopsies(scope.tables, "patient_id", [patient_id]).values()
    worst = worst_of(each for each in biopsies if each.adequate)
    since = (worst.collected_at.date() if worst else scope.today) - timedelta(days=LOOK_BACK_DAYS)
    order = attrgetter("collected_at", "specimen_id")
    ids = [
        each.specimen_id for each in sorted(screens, key=order) if each.collected_at.date() >= since
    ]
    return {
        "patient_id": patient_id,
        "since": written(since),
        "screens": describe_cases(scope, ids),
        "biopsies": [_describe_biopsy(each) for each in sorted(biopsies, key=order)],
        "scope": scope.describe(),
    }


def _discrepant(sign: int) -> Condition:
    """Histology is well above the Pap (1), or well below it (-1)."""
    paps = {
        grade: [pap for pap, at in PAP_GRADES.items() if sign * (place - at) >= DISCREPANT_GRADES]
        for place, grade in enumerate(Grade)
    }
    return or_(*(graded("histology", g) & one_of("pap", far) for g, far in paps.items() if far))


def _describe_biopsy(biopsy: Any) -> Report:
    described = {name: getattr(biopsy, name) for name in _BIOPSY_COLUMNS}
    return described | {"collected_at": written(biopsy.collected_at)}


def _cause(biopsy: AnyRow, scope: Scope) -> str:
    if biopsy.two_patients:
        return "two patients claim the specimen"
    if biopsy.patient_id is None:
        return "it names no patient"
    return f"she has no triaged screen in the {scope.window_days} days before"
