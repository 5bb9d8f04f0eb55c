"""The commands on the calibrated risk."""

from colpo.audit import risk as reports
from colpo_services.cli.audit.request import CASE_FILTERS, Request, filtered_by
from colpo_services.cli.audit.sheets import Sheet, coverage, estimate


def roc(request: Request) -> None:
    """The risk's AUC, and the referrals and misses at each threshold."""
    report = reports.roc(request.connection, request.filters)
    columns = ("threshold", "sensitivity", "specificity", "referrals", "misses")
    request.show(report, Sheet(coverage(report), report["curve"], columns))


@filtered_by(*CASE_FILTERS)
def calibration(request: Request) -> None:
    """Predicted against observed CIN2+, in bands of risk."""
    report = reports.calibration(request.connection, request.filters)
    columns = ("risk_from", "risk_to", "women", "verified", "predicted", "observed")
    overall, caution = report["overall"], report["caution"]
    request.show(
        report,
        Sheet(coverage(report), report["bins"], columns),
        overall
        and f"Overall: {overall['predicted']:.3f} predicted, {estimate(overall['observed'])} seen.",
        caution and f"These women do not stand for all cases: {caution}.",
    )
