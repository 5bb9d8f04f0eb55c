"""The whole ROC toolkit on the audit's cases: the calibrated risk, beside the Pap alone."""

from typing import NamedTuple

from sqlalchemy import Connection

from colpo.audit.risk import describe_roc, reported_risks
from colpo.audit.scope import Report, Scope
from colpo.quality.roc import Roc
from colpo.quality.roc_report import RocOptions, roc_report
from colpo.store.audit.filters import Filters


class RocAnalysis(NamedTuple):
    report: Report
    curves: dict[str, Roc]  # Empty where the verified cases cannot stand for all.


def roc_analysis(connection: Connection, filters: Filters, options: RocOptions) -> RocAnalysis:
    """All that `risk.roc` reports, with the `scores` and `comparisons` of any ROC report."""
    scope = Scope(connection, filters)
    risks, counted = reported_risks(scope)
    report = scope.report(counted | describe_roc(risks))
    if report["auc"]["estimate"] is None:
        unknown = {"scores": {"risk": {"auc": report["auc"]}}, "comparisons": []}
        return RocAnalysis(report | unknown, {})
    curves = {"risk": risks.roc(), "pap": Roc(risks.pap, risks.diseased, risks.cases, risks.weight)}
    return RocAnalysis(report | roc_report(curves, options), curves)
