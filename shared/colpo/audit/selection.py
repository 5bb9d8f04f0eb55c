"""The cases behind any count in a report."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from sqlalchemy import Connection

from colpo.audit.follow_up import State, in_state
from colpo.audit.listing import Listing, list_cases
from colpo.audit.rules import ENDPOINTS, RULES, Rule, graded
from colpo.audit.scope import Scope
from colpo.domain.rules import Action
from colpo.domain.vocabulary import Grade
from colpo.store.audit.filters import Choices, Filters, Name
from colpo.store.audit.listing import Segment
from colpo.store.audit.tables import audit_profiles
from colpo.store.audit.tallies import Condition

Risk = Annotated[float, Field(ge=0, le=1)]
# What the test says, and what histology does.
_CELLS = {"tp": (True, True), "fp": (True, False), "fn": (False, True), "tn": (False, False)}


class Selection(Choices):
    """All that is set must hold."""

    # Those that a report on accuracy covers, those too young for it, or both.
    cohort: Literal["reported", "recent", "all"] = "reported"
    rule: str = "model"
    cell: Literal["tp", "fp", "fn", "tn", "left_out"] | None = None
    predicted: Grade | None = None
    histology: Grade | None = None
    action: Action | None = None
    follow_up: State | None = None
    shadow_model: Name | None = None
    # Of verified cases: from the first, up to but not including the second, unless that is 1.
    risk_from: Risk | None = None
    risk_to: Risk | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rule not in RULES:
            raise ValueError(f"rule: use one of {', '.join(RULES)}")
        return self


def cases(connection: Connection, filters: Filters, selection: Selection) -> Listing:
    """Oldest first."""
    scope = Scope(connection, filters)
    cohort = filters if selection.cohort == "all" else getattr(scope, selection.cohort)
    period, in_its_state = (
        in_state(scope, cohort, selection.follow_up) if selection.follow_up else Segment(cohort)
    )
    conditions = [*in_its_state, *_conditions(selection, ENDPOINTS[filters.endpoint])]
    return list_cases(scope, [Segment(period, conditions)])


def _conditions(selection: Selection, endpoint: Rule) -> Iterator[Condition]:
    profile, rule = audit_profiles.c, RULES[selection.rule]
    if selection.cell == "left_out":
        yield rule.is_silent()
    elif selection.cell:
        positive, diseased = _CELLS[selection.cell]
        yield rule.where(positive) & endpoint.where(diseased)
    if selection.histology:
        yield graded("histology", selection.histology)
    for column, wanted in (
        (profile.predicted, selection.predicted),
        (profile.action, selection.action),
        (profile.shadow_model_id, selection.shadow_model),
    ):
        if wanted:
            yield column == str(wanted)
    if selection.risk_from is not None:
        yield profile.risk >= selection.risk_from
    if selection.risk_to is not None:
        yield (
            profile.risk.is_not(None)
            if selection.risk_to == 1
            else profile.risk < selection.risk_to
        )
