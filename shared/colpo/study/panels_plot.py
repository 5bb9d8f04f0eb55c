"""The panels' accuracy against their cost, drawn to a file."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from colpo.domain.errors import ColpoError
from colpo.study.panels import PanelFigures


def save_panels_plot(rows: Sequence[PanelFigures], title: str, cost: str, path: Path) -> None:
    """A line a panel, the cheapest on top, so that all of them can be named."""
    areas = [row.auc for row in rows]
    if any(area.estimate is None for area in areas):
        raise ColpoError(f"there is no AUC to plot: {areas[0].reason}")
    figure = Figure(figsize=(10, 9), dpi=150, layout="constrained")
    accuracy, costs = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    for place, row in enumerate(rows):
        colour = "C0" if row.efficient else "0.65"
        accuracy.hlines(place, row.auc.lower, row.auc.upper, color=colour)
        accuracy.plot(row.auc.estimate, place, "o", color=colour)
        costs.barh(place, row.cost_per_woman, height=0.6, color=colour)
    accuracy.set_yticks(range(len(rows)), [row.panel.replace(",", " + ") for row in rows])
    accuracy.set(xlabel="Cross-validated AUC for CIN2+ (95% interval)", ylim=(len(rows), -1))
    accuracy.grid(color="0.93")
    costs.set(xlabel=cost)
    legend = "Blue: no other panel has a higher AUC for the same cost or less"
    figure.suptitle(f"{title}\n{legend}", parse_math=False, fontsize="medium")
    figure.savefig(path)
