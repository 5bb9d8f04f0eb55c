"""How well the calibrated risk ranks women, and whether it means what it says."""

from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection

from colpo.audit.rules import ENDPOINTS, MODEL, Rule
from colpo.audit.scope import Report, Scope, as_json
from colpo.audit.strata import STRATIFIERS, Strata, head_count
from colpo.quality.intervals import Estimate
from colpo.quality.roc import Floats, Roc
from colpo.quality.verification import corrected_share
from colpo.quality.weighted import Part
from colpo.store.audit.filters import Filters

RISK_COLUMNS = (*STRATIFIERS, "predicted", "risk")
# Most women's risks are tiny, so both scales are finer there.
THRESHOLDS = (*(step / 1000 for step in range(10)), *(step / 100 for step in range(1, 101)))
BIN_EDGES = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)


class Risks(NamedTuple):
    """Tallies of the verified cases that have a risk, as columns, and their strata."""

    strata: Strata
    stratum: Floats  # A number for each.
    risk: Floats
    diseased: Floats
    cases: Floats
    weight: Floats

    @classmethod
    def of(cls, rows: Sequence[Any], endpoint: Rule, column: str = "risk") -> "Risks":
        strata = Strata(rows, MODEL, endpoint)
        known = {key: (place, w) for place, (key, w) in enumerate(sorted(strata.weights().items()))}
        fields = attrgetter(*STRATIFIERS, "predicted", "risk", column, "cases")
        table = []
        for action, pap, histology, predicted, risk, score, cases in map(fields, rows):
            if risk is not None and (diseased := endpoint.says(histology)) is not None:
                place, weight = known[action, pap, predicted in MODEL.positive]
                table.append((place, diseased, cases, risk, score, weight))
        # In order, so that sums come out the same every time and two scores pair up.
        stratum, diseased, cases, _, score, weight = np.array(sorted(table)).reshape(-1, 6).T
        return cls(strata, stratum, score, diseased, cases, weight)

    def roc(self) -> Roc:
        return Roc(self.risk, self.diseased, self.cases, self.weight)

    def auc(self) -> Estimate:
        return Estimate.unknown(reason) if (reason := self.strata.obstacle()) else self.roc().auc()


def reported_risks(scope: Scope) -> Risks:
    return Risks.of(scope.tally(scope.reported, RISK_COLUMNS), ENDPOINTS[scope.filters.endpoint])


def roc(connection: Connection, filters: Filters) -> Report:
    """The AUC, and what referring at each threshold of risk would have led to."""
    scope = Scope(connection, filters)
    rows = scope.tally(scope.reported, RISK_COLUMNS)
    risks = Risks.of(rows, ENDPOINTS[filters.endpoint])
    auc = risks.auc()
    return scope.report(
        {
            **head_count(rows),
            "auc": as_json(auc),
            "uncorrected": {"auc": as_json(Roc(risks.risk, risks.diseased, risks.cases).auc())},
            "curve": [] if auc.estimate is None else _curve(risks.roc()),
        }
    )


def calibration(connection: Connection, filters: Filters) -> Report:
    """Predicted against observed CIN2+ in bands of risk, whatever the filter's endpoint."""
    scope = Scope(connection, filters.model_copy(update={"endpoint": "CIN2+"}))
    rows = scope.tally(scope.reported, RISK_COLUMNS)
    risks = Risks.of(rows, ENDPOINTS["CIN2+"])
    bands = np.digitize(risks.risk, BIN_EDGES[1:-1])
    bins = [
        {"risk_from": low, "risk_to": high, **_agreement(risks, bands == place)}
        for place, (low, high) in enumerate(pairwise(BIN_EDGES))
        if place in bands
    ]
    overall = _agreement(risks, bands >= 0) if bins else None
    body = {"bins": bins, "overall": overall, "caution": risks.strata.obstacle()}
    return scope.report({**head_count(rows), **body})


def _curve(curve: Roc) -> list[Report]:
    """A risk at the threshold refers, as in the action rules."""
    diseased, healthy = curve.diseased_at.sum(), curve.healthy_at.sum()
    places = np.searchsorted(curve.levels, THRESHOLDS)
    return [
        {
            "threshold": threshold,
            "sensitivity": float(found),
            "specificity": float(spared),
            "referrals": float(found * diseased + (1 - spared) * healthy),
            "misses": float((1 - found) * diseased),
        }
        for threshold, found, spared in zip(
            THRESHOLDS, curve.sensitivity[places], curve.specificity[places], strict=True
        )
    ]


def _agreement(risks: Risks, chosen: Any) -> Report:
    women, verified = (risks.cases * risks.weight)[chosen], risks.cases[chosen]
    columns = (women, verified, verified * risks.diseased[chosen])
    sums = (np.bincount(risks.stratum[chosen].astype(int), each).tolist() for each in columns)
    parts = [Part(*each) for each in zip(*sums, strict=True)]
    return {
        "women": float(women.sum()),
        "verified": int(verified.sum()),
        "predicted": float(np.average(risks.risk[chosen], weights=women)),
        "observed": as_json(corrected_share(parts)),
    }
