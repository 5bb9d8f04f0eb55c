"""A ROC report, as tables."""

from collections.abc import Mapping
from typing import Any

from colpo.quality.intervals import Estimate
from colpo_services.cli.console import out, print_table, printable

Report = Mapping[str, Any]

_ERRORS = {
    "delong": "DeLong",
    "sampling_weights": "with sampling weights",
    "hanley_mcneil_empirical_q": "Hanley-McNeil, empirical Q",
    "hanley_mcneil_exponential_q": "Hanley-McNeil, exponential Q",
}
_FULLY_SHOWN = ("sensitivity", "specificity")
_BRIEFLY_SHOWN = {
    "ppv": "PPV",
    "npv": "NPV",
    "accuracy": "accuracy",
    "positive_likelihood_ratio": "LR+",
    "negative_likelihood_ratio": "LR−",
}


def print_roc_report(report: Report) -> None:
    for name, analysis in report["scores"].items():
        _print_score(name, analysis)
    if rows := [
        (" − ".join(each["scores"]), _full(each["difference"]), _p_value(each["p_value"]))
        for each in report["comparisons"]
    ]:
        print_table(("paired comparison", "difference in AUC", "p"), rows)


def _print_score(name: str, score: Report) -> None:
    auc, missing = score["auc"], score["missing"]
    out.print(printable(f"{name}: AUC {_full(auc)}"), style="bold")
    out.print(
        f"{score['diseased']:,} with the disease, {score['healthy']:,} without"
        + (f", {missing:,} with no score" if missing else "")
        + f"; {score['disease_is']} scores mean disease."
    )
    for remark in filter(None, (auc["reason"], score.get("warning"))):
        out.print(f"Note: {remark}.")
    if "thresholds" in score:
        print_table(("area", ""), _areas(score))
        out.print(f"\nThresholds, and levels, at a prevalence of {score['prevalence']:.3g}")
        _print_thresholds(score["thresholds"])
        out.print()
        _print_levels(score["levels"])
    out.print()


def _areas(score: Report) -> list[tuple[str, str]]:
    errors = [
        (f"standard error, {_ERRORS[method]}", _number(error, ".4f"))
        for method, error in score["standard_errors"].items()
    ]
    fits = [
        (f"binormal, {method.replace('_', ' ')}", _fit(fit))
        for method, fit in score["binormal"].items()
    ]
    partial = [
        (
            "partial, {focus} {range[0]:g} to {range[1]:g}".format(**each),
            f"{each['raw']:.4f}; McClish {_number(each['mcclish'])}",
        )
        for each in score["partial_auc"]
    ]
    return errors + fits + partial


def _print_thresholds(points: list[Report]) -> None:
    rows = [
        (
            point["rule"].replace("_", " "),
            f"{point['threshold']:.6g}",
            *(_full(point[name]) for name in _FULLY_SHOWN),
            *(_number(point[name]["estimate"]) for name in _BRIEFLY_SHOWN),
        )
        for point in points
    ]
    print_table(("rule", "threshold", *_FULLY_SHOWN, *_BRIEFLY_SHOWN.values()), rows)


def _print_levels(levels: list[Report]) -> None:
    rows = [
        (
            " to ".join(dict.fromkeys(f"{level[end]:.6g}" for end in ("lowest", "highest"))),
            level["diseased"],
            level["healthy"],
            _full(level["likelihood_ratio"]),
            _full(level["post_test_probability"]),
        )
        for level in levels
    ]
    print_table(("level", "diseased", "healthy", "likelihood ratio", "post-test probability"), rows)


def _fit(fit: Report) -> str:
    if fit["a"] is None:
        return f"not estimable: {fit['auc']['reason']}"
    return f"{_full(fit['auc'])}; a {fit['a']:.3f}, b {fit['b']:.3f}"


def _full(figure: Report) -> str:
    return str(Estimate(**figure))


def _number(value: float | None, form: str = ".3f") -> str:
    return "undefined" if value is None else format(value, form)


def _p_value(p: float | None) -> str:
    return "< 1e-15" if p is not None and p < 1e-15 else _number(p, ".3g")
