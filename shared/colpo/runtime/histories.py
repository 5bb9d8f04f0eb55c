"""The other screens of a batch's patients, which may arrive in any order."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from colpo.domain.cases import Case, assemble
from colpo.domain.history import MOST_SCREENS, history_matters, history_reasons
from colpo.domain.rules import Reason
from colpo.store.cases import CaseState, screens_of
from colpo.store.results import events_of


class Histories:
    def __init__(
        self, connection: Connection, batch: Mapping[str, Case], states: Sequence[CaseState] = ()
    ) -> None:
        self.to_judge_again: set[str] = set()
        self._batch = batch
        named = {case.patient_id for case in batch.values()} | {s.patient_id for s in states}
        screens = screens_of(connection, [patient for patient in named if patient])
        self._screens = {key: hers for key, hers in screens.items() if len(hers) <= MOST_SCREENS}
        self._placeholders = screens.keys() - self._screens.keys()
        self._cases = self._load(connection)

    def reasons(self, case: Case) -> tuple[Reason, ...]:
        others = self._cases.get(case.patient_id, ())
        if len(others) < 2 or not history_matters(case.evidence):
            return ()
        return history_reasons(case, others)

    def note_judged(self, before: CaseState, after: CaseState) -> None:
        """Mark the later screens of the case's patient, and of its former one, for another look."""
        moved = (before.patient_id, before.collected_at) != (after.patient_id, after.collected_at)
        for state in (before, after) if moved else (after,):
            for specimen_id, collected_at in self._screens.get(state.patient_id or "", ()):
                if collected_at > state.collected_at and specimen_id not in self._batch:
                    self.to_judge_again.add(specimen_id)
        # Until this commits, another worker cannot see whose it is: look again afterwards.
        if after.patient_id not in (None, before.patient_id):
            self.to_judge_again.add(after.specimen_id)

    def _load(self, connection: Connection) -> dict[str | None, list[Case]]:
        """All the cases of each patient who has one in the batch to which history matters."""
        found: dict[str | None, list[Case]] = {
            case.patient_id: []
            for case in self._batch.values()
            if history_matters(case.evidence) and case.patient_id not in self._placeholders
        }
        found.pop(None, None)
        missing = {
            screen.specimen_id for key in found for screen in self._screens.get(key or "", ())
        }
        missing -= self._batch.keys()
        stored = map(assemble, events_of(connection, missing).values()) if missing else ()
        for case in (*self._batch.values(), *stored):
            if case and case.patient_id in found:
                found[case.patient_id].append(case)
        return found
