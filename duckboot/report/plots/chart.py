"""Series and bands on matplotlib's axes."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from duckboot.report.pictures.scales import Scale
from duckboot.report.pictures.shapes import Band, Chart, runs
from duckboot.report.plots.axes import dress, lay_out
from duckboot.report.plots.lettering import INK, LINE, SERIES, SOFT, TONES, lettered, wrapped

HEIGHT = 2.3  # of the axes, in inches
KEY, COLUMNS = 36, 2  # characters in a line of the legend, and its columns
REMARK = 70


def below(chart: Chart) -> float:
    """The inches that the legend and the remark take."""
    names = [each.name for each in chart.series] + [each.text for each in chart.rules]
    names += [each.text for each in chart.points]
    lines = sum(len(wrapped(name, KEY)) + 0.4 for name in set(names) if name) + bool(chart.boundary)
    return LINE * (math.ceil(lines / COLUMNS) + len(wrapped(chart.remark, REMARK)))


def draw(axes: Axes, chart: Chart) -> None:
    keys: dict[str, Any] = {}
    if edge := chart.boundary:
        keys["within the boundary: could be chance"] = _band(axes, edge, chart.y, SOFT, 0.15)
        for side in (edge.low, edge.high):
            axes.plot(edge.x, side, color=SOFT, linewidth=1, dashes=(3, 2))
    for series in chart.series:
        colour = SERIES[series.colour]
        for band in series.bands:
            _band(axes, band, chart.y, colour, 0.18)
        style, dots = "--" if series.dashed else "-", series.dots
        [keys[series.name]] = axes.plot(series.x, series.y, style, color=colour, lw=1.4, marker=".", markevery=dots)
    for rule in chart.rules:
        colour, style = (TONES[rule.tone], "--") if rule.text else (INK, "-")
        keys[rule.text] = axes.axhline(rule.y, color=colour, linestyle=style, linewidth=1)
    for text, tone in dict.fromkeys((each.text, each.tone) for each in chart.points):
        x, y = np.array([(each.x, each.y) for each in chart.points if each.text == text]).T
        keys[text] = axes.scatter(x, np.clip(y, chart.y.low, chart.y.high), 60, TONES[tone], zorder=4, clip_on=False)
    under = [line for text in (chart.x.caption, chart.remark) if text for line in wrapped(text, REMARK)]
    lay_out(axes.xaxis, chart.x, under, with_grid=False)
    lay_out(axes.yaxis, chart.y, wrapped(chart.y.caption, 32))
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    dress(axes, chart.title)
    keys.pop("", None)
    if keys:
        _legend(axes, keys, len(under))


def _band(axes: Axes, band: Band, scale: Scale, colour: str, alpha: float) -> Any:
    """A lone value has no area, so it gets a whisker."""
    height = scale.high - scale.low
    low, high = np.clip([band.low, band.high], scale.low - 50 * height, scale.high + 50 * height)
    filled = axes.fill_between(band.x, low, high, color=colour, alpha=alpha, linewidth=0)
    if lone := [run.start for run in runs(band.x, low, high) if run.stop - run.start == 1]:
        axes.vlines(band.x[lone], low[lone], high[lone], color=colour, alpha=alpha, linewidth=6)
    return filled


def _legend(axes: Axes, keys: dict[str, Any], lines_above: int) -> None:
    """The names are set afterwards, since a legend skips one that starts with an underscore."""
    legend = axes.legend(
        list(keys.values()),
        ["-"] * len(keys),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=2 + 1.3 * lines_above,
        ncols=COLUMNS if max(map(len, keys)) > 12 else 2 * COLUMNS,
        frameon=False,
        fontsize=9,
    )
    for text, name in zip(legend.get_texts(), keys, strict=True):
        text.set(**lettered(wrapped(name, KEY)))
