"""The commands on sensitivity, specificity and predictive values."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import typer

from colpo.audit import accuracy as reports
from colpo.audit.confusion import confusion as confusion_report
from colpo.audit.rules import TRIAGE
from colpo.audit.scope import Report
from colpo.audit.shadow import shadow as shadow_report
from colpo.audit.trend import Period
from colpo.audit.trend import trend as trend_report
from colpo.quality.verification import MEASURES
from colpo_services.cli.audit.request import CASE_FILTERS, Request, filtered_by
from colpo_services.cli.audit.sheets import Sheet, coverage, estimate

_COUNTS = ("tp", "fp", "fn", "tn")
_TWO_MEASURES = ("sensitivity", "specificity")


def summary(request: Request) -> None:
    """Accuracy of the model and of the recommendation, corrected for who was verified."""
    report = reports.summary(request.connection, request.filters)
    groups = {"all": report}
    if all(part["cases"] for part in report["by_basis"].values()):
        groups |= report["by_basis"]
    if report["recent"]:
        groups["recent (provisional)"] = report["recent"]
    if request.as_json or request.as_csv:
        rows = [
            {"group": group, "provisional": report["provisional"] or "recent" in group}
            | _test_row(part[name])
            for group, part in groups.items()
            for name in TRIAGE
        ]
        request.show(report, Sheet("", rows, ()))
    elif report["cases"]:
        whole, *parts = (_side_by_side(group, part) for group, part in groups.items())
        notes = [note for name in TRIAGE for note in _notes(report[name])]
        request.show(report, whole._replace(title=coverage(report)), *parts, *notes)
    else:
        request.show(report, Sheet("No triaged case matches.", [], ()))


def trend(
    request: Request, per: Annotated[Period, typer.Option(help="The periods' length.")] = "month"
) -> None:
    """Accuracy, AUC and the referral rate, period by period."""
    report = trend_report(request.connection, request.filters, per)
    rows = [
        {key: period[key] for key in ("since", "until", "provisional")}
        | _test_row(period[name])
        | {key: period[key] for key in ("auc", "referral_rate")}
        for name in TRIAGE
        for period in report["periods"]
    ]
    columns = ("test", "since", "provisional", "cases", *_TWO_MEASURES, "ppv", "auc")
    title = f"{request.filters.endpoint} by {per}. The AUC is that of the model's risk."
    request.show(report, Sheet(title if rows else "No triaged case matches.", rows, columns))


@filtered_by(*CASE_FILTERS)
def confusion(request: Request) -> None:
    """The model's four classes against histology's."""
    report = confusion_report(request.connection, request.filters)
    columns = ("predicted", *report["classes"])
    counted, estimated = (
        [{"predicted": name} | {k: round(n) for k, n in row.items()} for name, row in table.items()]
        for table in (report["counts"], report["estimated"] or {})
    )
    request.show(
        report,
        Sheet(f"Verified cases by histology. {coverage(report)}", counted, columns),
        Sheet("All cases, estimated", estimated, columns) if estimated else None,
        report["caution"] and f"The counts do not stand for all cases: {report['caution']}.",
    )


def assays(request: Request) -> None:
    """The model and the recommendation beside each single assay."""
    report = reports.assays(request.connection, request.filters)
    rows = [_test_row(test) for test in report["tests"].values()]
    request.show(report, Sheet(coverage(report), rows, ("test", "cases", *MEASURES)))


def shadow(request: Request) -> None:
    """A shadow model beside the active one, on the cases that both scored."""
    report = shadow_report(request.connection, request.filters)
    rows = [
        {"shadow": each["shadow_model_id"], **_test_row(test)}
        | {"auc": each["shadow_auc" if name.startswith("shadow") else "auc"]}
        for each in report["shadows"]
        for name, test in each["tests"].items()
    ]
    title = coverage(report) if rows else "No shadow model has scored these cases."
    sheet = Sheet(title, rows, ("shadow", "test", "cases", *_TWO_MEASURES, "ppv", "auc"))
    request.show(report, sheet, *map(_shadow_note, report["shadows"]))


def _test_row(test: Report) -> Report:
    return {
        "test": test["label"],
        **{name: test[name] for name in ("cases", "left_out", *_COUNTS, *MEASURES)},
        **{f"uncorrected_{name}": test["uncorrected"][name] for name in _TWO_MEASURES},
    }


def _side_by_side(group: str, part: Report) -> Sheet:
    tests = {name: _test_row(part[name]) for name in TRIAGE}
    shown = [*MEASURES, *_COUNTS]
    if group == "all":
        shown += [*(f"uncorrected_{name}" for name in _TWO_MEASURES), "left_out"]
    rows = [
        {"measure": _spelled(measure), **{name: test[measure] for name, test in tests.items()}}
        for measure in shown
    ]
    title = f"{group.capitalize()}: {part['cases']:,} cases, {part['verified']:,} verified"
    return Sheet(title, rows, ("measure", *TRIAGE))


def _spelled(measure: str) -> str:
    return measure.upper() if len(measure) <= 3 else measure.replace("_", " ")


def _notes(test: Report) -> Iterator[str]:
    label = test["label"]
    for reason, names in _by_reason(test).items():
        yield f"{label}: {', '.join(names)} not estimable, as {reason}."
    if test["remedy"]:
        yield f"{label}: {test['remedy']} See `colpo audit sample`."
    for supposed in test["what_if"][:1]:
        if supposed["sensitivity"] is not None:
            yield (
                f"{label}: if verified unreferred women have {supposed['odds_ratio']:g} times the"
                f" others' odds of disease, sensitivity is {supposed['sensitivity']:.3f}."
            )
    if test["counted_apart"]:
        yield f"{label}: {test['counted_apart']:,} cases of CIN2/3 are counted apart."
    if test["colposcopy_negative"]:
        yield f"{label}: {test['colposcopy_negative']:,} negatives rest on colposcopy alone."


def _by_reason(test: Report) -> Mapping[str, list[str]]:
    unknown: dict[str, list[str]] = {}
    for name, bounds in test["bounds"].items():
        told = f"{_spelled(name)} (between {bounds['lower']:.3f} and {bounds['upper']:.3f})"
        unknown.setdefault(test[name]["reason"], []).append(told)
    return unknown


def _shadow_note(compared: Report) -> str:
    note = (
        f"{compared['shadow_model_id']} would add {compared['referrals_added']:,} referrals"
        f" and drop {compared['referrals_dropped']:,}."
    )
    if not (test := compared["shadow_less_active"]):
        return note
    p_value = "" if test["p_value"] is None else f", p = {test['p_value']:.3g}"
    return f"{note} Its AUC less the active model's: {estimate(test['difference'])}{p_value}."
