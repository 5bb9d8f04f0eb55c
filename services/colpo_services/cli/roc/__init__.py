"""`colpo roc`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from colpo.domain.errors import ColpoError, quoted
from colpo.formats.tables import open_table
from colpo.quality.roc import Roc
from colpo.quality.roc_report import RocOptions, roc_report
from colpo_services.cli.console import JsonOption, command_app, out, print_json
from colpo_services.cli.roc import columns
from colpo_services.cli.roc.printing import print_roc_report

__all__ = ["app", "print_roc_report"]

MOST_SCORES = 50

app = command_app()


def _reading(words: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(help=words, metavar=metavar, rich_help_panel="Reading the table")


def _analysis(words: str) -> Any:
    return typer.Option(help=words, rich_help_panel="The analysis")


Names = list[str] | None


@app.command()
def run(
    file: Annotated[Path, typer.Argument(help="A CSV or Excel table, or - for standard input.")],
    truth: Annotated[str, _reading("0/1, yes/no, positive/negative, or histology for CIN2+.")],
    score: Annotated[list[str], _reading("Higher means disease. Repeat it to compare scores.")],
    reverse: Annotated[Names, _reading("A score in which lower means disease.")] = None,
    positive: Annotated[Names, _reading("A truth that means disease.", "VALUE")] = None,
    negative: Annotated[Names, _reading("A truth that means none.", "VALUE")] = None,
    order: Annotated[str, _reading("A score's words, from the lowest.", "LOW,...,HIGH")] = "",
    count: Annotated[str | None, _reading("How many cases a row holds.")] = None,
    weight: Annotated[str | None, _reading("How many women a sampled case stands for.")] = None,
    stratum: Annotated[Names, _reading("What decides who has a truth; weights follow.")] = None,
    sheet: Annotated[str | None, _reading("The workbook's sheet.", "NAME")] = None,
    prevalence: Annotated[float | None, _analysis("For predictive values and costs.")] = None,
    cost: Annotated[float, _analysis("Of a miss, in false positives.")] = RocOptions.cost,
    rule_out: Annotated[float, _analysis("The sensitivity to rule out.")] = RocOptions.rule_out,
    rule_in: Annotated[float, _analysis("The specificity to rule in.")] = RocOptions.rule_in,
    partial: Annotated[tuple[float, float], _analysis("The partial areas' range.")] = (0.9, 1.0),
    threshold: Annotated[list[float] | None, _analysis("One of your own; repeatable.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw to a .png, .svg or .pdf.")] = None,
    curve: Annotated[bool, typer.Option("--curve", help="Put every point in the JSON.")] = False,
    as_json: JsonOption = False,
) -> None:
    """ROC analysis of any table: areas, comparisons, thresholds and likelihood ratios."""
    options = RocOptions(prevalence, cost, rule_out, rule_in, partial, (*(threshold or ()),), curve)
    _check_choices(score, reverse or [], both_weights=bool(weight and stratum))
    named = [name for name in (truth, *score, count, weight, *(stratum or [])) if name]
    table = open_table(file, named, sheet=sheet)
    table.load(named)
    diseased = columns.read_truth(table, truth, positive or [], negative or [])
    if not (known := ~np.isnan(diseased)).any():
        raise ColpoError(f"{file}: no row has a {truth}")
    ones = np.ones_like(diseased)
    counts = columns.read_amounts(table, count, ones, whole=True) if count else ones
    weights = columns.read_amounts(table, weight, diseased) if weight else ones
    if stratum:
        weights = columns.stratum_weights(table, stratum, diseased, counts)
    cases, words = (diseased[known], counts[known], weights[known]), order.split(",")
    rocs = {
        name: Roc(columns.read_score(table, name, words)[known], *cases, name in (reverse or []))
        for name in score
    }
    report = roc_report(rocs, options) | {"without_truth": int(counts[~known].sum())}
    if stratum:
        report["in_unverified_strata"] = int(counts[weights == 0].sum())
    if plot:
        from colpo.quality.plots import save_roc_plot

        save_roc_plot(rocs, plot)
    if as_json:
        print_json(report)
        return
    print_roc_report(report)
    if report["without_truth"] and not (stratum or weight):
        out.print(
            f"{report['without_truth']:,} cases have no truth and were left out. Unless they are"
            " missing at random, that biases every figure: correct for it with --stratum."
        )
    if unseen := report.get("in_unverified_strata"):
        out.print(f"{unseen:,} cases are in strata with nobody verified, and were left out.")


def _check_choices(scores: list[str], reversed_scores: list[str], both_weights: bool) -> None:
    if len(scores) > MOST_SCORES:
        raise ColpoError(f"at most {MOST_SCORES} scores can be compared at once")
    if stray := [name for name in reversed_scores if name not in scores]:
        raise ColpoError(f"--reverse {quoted(stray[0])} is not among the --score columns")
    if both_weights:
        raise ColpoError("--stratum makes the weights, so it cannot go with --weight")
