"""Charts, drawn by pygal as SVG in the page. `assets/charts.css` gives the lines their looks."""

from collections.abc import Iterable, Sequence
from datetime import date
from functools import partial
from math import ceil, floor
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import pygal
from markupsafe import Markup
from pygal.style import Style

_DOT_SIZES = {"main": 3.5, "dots": 4, "hollow": 3.5, "marker": 8, "stops": 1}
_STYLE = Style(label_font_size=11, major_label_font_size=11, title_font_size=12)
# Pygal's own styles, script and tooltips would break the content policy.
_UNWANTED = (
    "defs",
    "desc",
    "title[.='Pygal']",
    "g[@class='plot tooltip-overlay']",
    "g[@class='plot text-overlay']",
)


class Point(NamedTuple):
    x: float
    y: float | None  # None breaks the line.
    tooltip: str | None = None


class Line(NamedTuple):
    look: str  # A class in the stylesheet.
    points: Sequence[Point]


class Axis(NamedTuple):
    low: float
    high: float
    labels: dict[float, str]
    title: str | None = None


def draw(description: str, x: Axis, y: Axis, lines: Sequence[Line], height: int = 240) -> Markup:
    chart = pygal.XY(
        width=540,
        height=height,
        margin=10,
        margin_right=24,
        style=_STYLE,
        css=[],
        js=[],
        no_prefix=True,
        disable_xml_declaration=True,
        show_legend=False,
        truncate_label=-1,
        allow_interruptions=True,
        xrange=(x.low, x.high),
        range=(y.low, y.high),
        x_labels=_labels(x),
        y_labels=_labels(y),
        x_title=x.title,
        y_title=y.title,
    )
    for look, points in lines:
        dots = _DOT_SIZES.get(look, 0)
        joined = look == "main" or not dots
        chart.add(look, list(map(_value, points)), show_dots=dots, dots_size=dots, stroke=joined)
    chart.add_xml_filter(partial(_tidy, description, lines))
    return Markup(chart.render())


def share_axis(shares: Iterable[float] = (0, 1), title: str | None = None) -> Axis:
    """Round percentages that cover the shares."""
    shown = [100 * share for share in shares] or [0, 100]
    step = next(step for step in (1, 2, 5, 10, 20) if max(shown) - min(shown) <= 5 * step)
    high = max(ceil(max(shown) / step), 2) * step
    low = min(floor(min(shown) / step) * step, high - 2 * step)
    labels = {mark / 100: f"{mark}%" for mark in range(low, high + 1, step)}
    return Axis(low / 100, high / 100, labels, title)


def time_axis(days: Sequence[date]) -> Axis:
    """For points whose x is a day's ordinal, with at most six labels."""
    first, last = min(days), max(days)
    months = range(first.year * 12 + first.month - (first.day == 1), last.year * 12 + last.month)
    starts = [date(month // 12, month % 12 + 1, 1) for month in months]
    if len(starts) < 2:
        labels = {float(day.toordinal()): f"{day.day} {day:%b %Y}" for day in (first, last)}
    else:
        shown = starts[:: ceil(len(starts) / 6)]
        labels = {float(day.toordinal()): f"{day:%b %Y}" for day in shown}
    return Axis(first.toordinal() - 1, last.toordinal() + 1, labels)


def _labels(axis: Axis) -> list[dict[str, Any]]:
    return [{"value": value, "label": label} for value, label in axis.labels.items()]


def _value(point: Point) -> dict[str, Any]:
    return {"value": point[:2]} | ({"tooltip": point.tooltip} if point.tooltip else {})


def _tidy(description: str, lines: Sequence[Line], svg: Element) -> Element:
    for path in _UNWANTED:
        for parent in svg.findall(f".//{path}/.."):
            for child in parent.findall(path):
                parent.remove(child)
    for guide in svg.findall(".//g[@class='guides']"):
        guide[:] = [child for child in guide if child.tag != "title"]
    for place, line in enumerate(lines):
        for group in svg.findall(f".//g[@class='series serie-{place} color-{place}']"):
            group.set("class", line.look)
    del svg.attrib["id"]
    svg.attrib.update({"class": "chart", "role": "img", "aria-label": description})
    return svg
