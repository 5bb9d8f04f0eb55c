"""Deriving the audit's rows for some specimens, and for all others that they bear on."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from sqlalchemy import Connection

from colpo.domain.linking import Biopsy, Link, Screen, follows, link, read_biopsy
from colpo.store.audit import rows
from colpo.store.audit.profiles import Profiles
from colpo.store.audit.record import Record, Triaged
from colpo.store.audit.rows import CaseRow

_Owned = TypeVar("_Owned", Biopsy, Screen)


def relink(record: Record, audit: Connection, keys: Collection[str], window_days: int) -> None:
    """Bring the tables in `audit` up to date with what the record holds for these specimens."""
    cases = record.triaged(keys)
    old_cases = rows.read_cases(audit, "specimen_id", keys)
    biopsies = _read_biopsies(record, keys, cases)
    old_biopsies = rows.read_biopsies(audit, "specimen_id", keys)

    screens = [case.screen for case in cases.values()]
    patients = _patients(screens, old_cases.values(), biopsies.values(), old_biopsies.values())
    theirs = rows.read_biopsies(audit, "patient_id", patients)
    biopsies |= {key: biopsy for key, biopsy in theirs.items() if key not in old_biopsies}

    # A woman's screens bear on each other only through her biopsies.
    biopsied = _patients(biopsies.values(), old_biopsies.values())
    others = rows.read_cases(audit, "patient_id", biopsied)
    cases |= record.triaged(others.keys() - old_cases.keys())

    links = _link(cases, biopsies, window_days)
    rows.replace_cases(audit, old_cases | others, _case_rows(record, audit, cases, links))
    rows.replace_biopsies(audit, old_biopsies, biopsies, _matched(biopsies, cases, window_days))


def _read_biopsies(
    record: Record, keys: Collection[str], cases: Mapping[str, Triaged]
) -> dict[str, Biopsy]:
    read = (
        read_biopsy(events, cases[key].screen if key in cases else None)
        for key, events in record.histology(keys).items()
    )
    return {biopsy.specimen_id: biopsy for biopsy in read if biopsy}


def _link(
    cases: Mapping[str, Triaged], biopsies: Mapping[str, Biopsy], window_days: int
) -> dict[str, Link]:
    by_patient = _by_patient(biopsies.values())
    links = {}
    for key, (screen, *_) in cases.items():
        hers = by_patient.get(screen.patient_id, [])
        near = [*hers, biopsies[key]] if key in biopsies else hers
        links[key] = link(screen, near, window_days) if near else Link(screen.revisions[-1])
    return links


def _matched(
    biopsies: Mapping[str, Biopsy], cases: Mapping[str, Triaged], window_days: int
) -> set[str]:
    screens = _by_patient(case.screen for case in cases.values())
    return {
        key
        for key, biopsy in biopsies.items()
        if biopsy.direct
        or any(follows(biopsy, each, window_days) for each in screens.get(biopsy.patient_id, ()))
    }


def _case_rows(
    record: Record, audit: Connection, cases: Mapping[str, Triaged], links: Mapping[str, Link]
) -> dict[str, CaseRow]:
    revisions = [each.revision for each in links.values()]
    verdict_ids = {each.verdict_id for each in revisions}.union(
        each.shadow_verdict_id for each in revisions if each.shadow_verdict_id is not None
    )
    profiles = Profiles(record.verdicts(verdict_ids))
    made = {key: _case_row(case, links[key], profiles) for key, case in cases.items()}
    profiles.store(audit)
    return made


def _case_row(case: Triaged, linked: Link, profiles: Profiles) -> CaseRow:
    screen = case.screen
    revision, outcome, eventual = linked
    return CaseRow(
        screen.specimen_id,
        screen.patient_id,
        screen.collected_at,
        screen.collected_at.date().replace(day=1),
        revision.number,
        revision.verdict_id,
        *profiles.ids(case, linked),
        outcome.specimen_id if outcome else None,
        eventual.specimen_id if eventual else None,
    )


def _patients(*groups: Iterable[Screen | CaseRow | Biopsy]) -> set[str]:
    return {patient for group in groups for each in group if (patient := each.patient_id)}


def _by_patient(owned: Iterable[_Owned]) -> dict[str | None, list[_Owned]]:
    grouped: dict[str | None, list[_Owned]] = {}
    for each in owned:
        if patient := each.patient_id:
            grouped.setdefault(patient, []).append(each)
    return grouped
