"""Forest plots and charts are drawn here on matplotlib's axes, laid out in a figure, and saved."""

import io
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from duckboot.report.pictures.scales import AxisScale
from duckboot.report.pictures.shapes import Band, Chart, Forest, Mark, Picture, unbroken_runs
from duckboot.report.plots.lettering import INK, LINE_HEIGHT, RULE, SERIES, SOFT, TONES, text_properties, wrap_text
from duckboot.request.errors import UsageError, count_noun
from duckboot.support.records import record

TITLE_WIDTH = 45  # characters


def style_axes(axes: Axes, title: str) -> None:
    """Give the axes their title, and the plain look that all our plots share."""
    axes.set_axisbelow(True)
    axes.tick_params(length=0, labelsize=9, labelcolor=INK)
    axes.spines[:].set_visible(False)
    style = text_properties(wrap_text(title, TITLE_WIDTH), fontsize=10, fontweight="bold")
    axes.set_title(style.pop("text"), loc="left", **style)


def label_axis(axis: Axis, scale: AxisScale, caption: list[str], with_grid: bool = True) -> None:
    """Give one axis the scale's ticks, the lines of its caption and, if asked, a grid."""
    axis.set_ticks([tick.value for tick in scale.ticks], [tick.text for tick in scale.ticks])
    axis.label.set(**text_properties(caption, color=SOFT))
    if with_grid:
        axis.grid(color=RULE, linewidth=0.6)


# A forest plot on matplotlib's axes.


MOST_LABELS = 60
MOST_DRAWN = 1_000
NAME_WIDTH, MOST_LINES = 32, 5  # characters in a line of a name, and lines
_GAP = 0.7  # lines between two rows


@record
class _ForestRow:
    """A _ForestRow is a mark with the lines of its name or, without a mark, a block's heading."""

    lines: list[str]
    mark: Mark | None = None

    @property
    def height(self) -> float:
        """The row's height in lines of text: its name, the gap to the next row, and three more for a histogram."""
        return len(self.lines) + _GAP + (3 if self.mark and self.mark.histogram else 0)


def is_crowded(forest: Forest) -> bool:
    return len(forest.marks) > MOST_LABELS


def forest_height(forest: Forest) -> float:
    """Return the height that a forest plot's axes need, in inches."""
    return 2.4 if is_crowded(forest) else LINE_HEIGHT * sum(row.height for row in _rows(forest))


def _rows(forest: Forest) -> list[_ForestRow]:
    """Return a forest plot's rows from the top, from which its height is worked out and its labels are drawn.

    Each interval has a row, with its name wrapped and cut to MOST_LINES. If the plot has several blocks of intervals,
    each block's heading has a row too.
    """
    rows = []
    for block in forest.blocks:
        if block.heading and len(forest.blocks) > 1:
            rows.append(_ForestRow(wrap_text(block.heading, NAME_WIDTH)))
        for number, mark in enumerate(block.marks, 1):
            lines = wrap_text(mark.name, NAME_WIDTH)
            if len(lines) > MOST_LINES:
                # The number keeps apart two names that are cut to the same text.
                lines = [*lines[: MOST_LINES - 1], f"… (row {number})"]
            rows.append(_ForestRow(lines, mark))
    return rows


def draw_forest(axes: Axes, forest: Forest) -> None:
    """Draw a forest plot on the axes: with a label on each row, or ranked without labels if the rows are too many."""
    title = ": ".join(filter(None, [forest.title, "" if len(forest.blocks) > 1 else forest.blocks[0].heading]))
    if is_crowded(forest):
        _draw_ranked(axes, forest)
    else:
        _draw_labelled(axes, forest)
    if forest.has_zero:
        axes.axvline(0, color=INK, linewidth=1)
    label_axis(axes.xaxis, forest.scale, wrap_text(forest.scale.caption, 60))
    axes.set_xlim(forest.scale.low, forest.scale.high)
    style_axes(axes, title)


def _draw_labelled(axes: Axes, forest: Forest) -> None:
    """Draw a forest plot's intervals, each with its name on the left and its figure on the right."""
    rows = _rows(forest)
    heights = np.array([row.height for row in rows])
    middles = heights.cumsum() - heights / 2
    _draw_intervals(axes, forest, forest.marks, middles[[row.mark is not None for row in rows]], width=2.2)
    axes.set_yticks(middles, ["\n".join(row.lines) for row in rows])
    for text, row, middle in zip(axes.get_yticklabels(), rows, middles, strict=True):
        is_bold = row.mark is None or row.mark.is_total
        text.set(**text_properties(row.lines, fontweight="bold" if is_bold else "normal"))
        if row.mark:
            _annotate_row(axes, forest.scale, row.mark, middle, row.height)
    axes.set_ylim(heights.sum(), 0)


def _annotate_row(axes: Axes, scale: AxisScale, mark: Mark, middle: float, height: float) -> None:
    """Draw what goes with one row's interval: the zone beyond its margin, its histogram, and its figure and verdict.

    `middle` and `height` place the row on the upright axis.
    """
    colour, top, bottom = TONES[mark.tone], middle - height / 2, middle + height / 2
    if mark.margin is not None:
        far = scale.high if mark.margin > 0 else scale.low
        axes.fill_betweenx([top, bottom], mark.margin, far, color=TONES["bad"], alpha=0.1, linewidth=0)
        axes.plot([mark.margin] * 2, [top, bottom], color=TONES["bad"], linewidth=1, dashes=(3, 2))
    if mark.shrunk is not None and mark.span[0] is not None:
        below = middle + 0.3 * height
        axes.plot([mark.span[0], mark.shrunk], [below, below], color=SOFT, linewidth=1)
        axes.plot(mark.shrunk, below, ">" if mark.shrunk > mark.span[0] else "<", color=colour, markersize=4)
    if mark.histogram:
        edges, (_, low, high) = mark.histogram.edges, mark.span
        tops = middle - 0.48 * height * mark.histogram.heights
        layers = [(edges, 0.25)]
        if low is not None:
            layers.append((np.clip(edges, low, high), 0.4))  # the part within the interval is darker
        for layer_edges, alpha in layers:
            axes.stairs(tops, layer_edges, baseline=middle, fill=True, color=colour, alpha=alpha, linewidth=0)
    words = "  ".join(filter(None, [mark.figure, mark.verdict]))
    if mark.part is not None:
        words = "  ".join(
            filter(None, [words, *(level.value and f"{level.name} {level.value}" for level in mark.levels)])
        )
        words += f" ({mark.doubts})" if mark.doubts else ""
    elif mark.doubts and mark.tone == "caution" and not mark.is_invalid:
        words += " (in doubt)"
    style = text_properties([words], color=colour if mark.verdict else INK, va="center", annotation_clip=False)
    axes.annotate(
        xy=(1, middle), xycoords=("axes fraction", "data"), xytext=(8, 0), textcoords="offset points", **style
    )


def _draw_ranked(axes: Axes, forest: Forest) -> None:
    """Draw a forest plot that has too many rows to label, with its intervals in order of their estimates.

    Rows without an estimate are left out. If more than MOST_DRAWN remain, that many are picked at evenly spaced ranks.
    """
    ranked = sorted((mark for mark in forest.marks if mark.span[0] is not None), key=lambda mark: -(mark.span[0] or 0))
    picks = np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_DRAWN)).round().astype(int)
    _draw_intervals(axes, forest, [ranked[pick] for pick in picks], np.arange(len(picks)), width=0.8)
    drawn = f"{len(picks):,} of " if len(picks) < len(forest.marks) else ""
    axes.set(yticks=[], ylim=(1.02 * len(picks) + 1, -0.02 * len(picks) - 1))
    axes.set_ylabel(f"{drawn}{count_noun(len(forest.marks), 'row')}, ranked by estimate", fontsize=9, color=SOFT)


def _draw_intervals(axes: Axes, forest: Forest, marks: list[Mark], places: np.ndarray, width: float) -> None:
    """Draw each mark's interval at its place on the upright axis, with a dot or a bar for its estimate.

    An arrow shows where an interval runs off the scale. `width` is that of the lines, in points.
    """
    scale = forest.scale
    point, low, high = np.array([mark.span for mark in marks], dtype=float).reshape(-1, 3).T
    colours = np.array([TONES[mark.tone] for mark in marks])
    start, end = np.clip([low, high], scale.low, scale.high)
    axes.hlines(places, start, end, list(colours), linewidth=width, alpha=min(width / 2, 1), zorder=3)
    if forest.has_bars:
        axes.barh(places, np.nan_to_num(point), min(width / 2, 1), color=colours, alpha=0.4)
    else:
        axes.scatter(point, places, 8 * width**2, colours, linewidths=0, zorder=4)
    for beyond, edge, marker in ((low < scale.low, scale.low, "<"), (high > scale.high, scale.high, ">")):
        if beyond.any():
            ends = np.full(beyond.sum(), edge)
            axes.scatter(ends, places[beyond], 6 * width**2, colours[beyond], marker=marker, clip_on=False)


# Series and bands on matplotlib's axes.


CHART_HEIGHT = 2.3  # of the axes, in inches
LEGEND_WIDTH, LEGEND_COLUMNS = 36, 2  # characters in a line of the legend, and its columns
REMARK_WIDTH = 70


def legend_height(chart: Chart) -> float:
    """Return the inches that a chart's legend and remark take below it.

    A new figure is made that much taller, so that the legend takes no room from the chart.
    """
    names = [item.name for item in chart.series] + [item.text for item in chart.rules]
    names += [item.text for item in chart.points]
    # Each entry takes its lines of text, and 0.4 of a line as a gap.
    lines = sum(len(wrap_text(name, LEGEND_WIDTH)) + 0.4 for name in set(names) if name)
    if chart.boundary:
        lines += 1
    captions = sum(len(wrap_text(text, REMARK_WIDTH)) for text in (chart.remark, chart.naming) if text)
    return LINE_HEIGHT * (math.ceil(lines / LEGEND_COLUMNS) + captions + 1)


def draw_chart(axes: Axes, chart: Chart) -> None:
    """Draw a chart on the axes: its boundary, series, rules and marked points, and then its labels and legend.

    The boundary is the band within which a sequential test's estimate could be chance. A rule is a horizontal line,
    such as zero or a guardrail's margin.
    """
    legend_entries: dict[str, Any] = {}
    if edge := chart.boundary:
        legend_entries["within the boundary: could be chance"] = _draw_band(axes, edge, chart.y, SOFT, alpha=0.15)
        for side in (edge.low, edge.high):
            axes.plot(edge.x, side, color=SOFT, linewidth=1, dashes=(3, 2))
    colours = _series_colours(len({series.colour for series in chart.series}))
    for series in chart.series:
        colour = colours[series.colour]
        for band in series.bands:
            _draw_band(axes, band, chart.y, colour, alpha=0.18 if len(colours) == len(SERIES) else 0.08)
        style, dots = "--" if series.dashed else "-", series.dots
        [legend_entries[series.name]] = axes.plot(
            series.x, series.y, style, color=colour, lw=1.4, marker=".", markevery=dots
        )
    for rule in chart.rules:
        colour, style = (TONES[rule.tone], "--") if rule.text else (INK, "-")
        legend_entries[rule.text] = axes.axhline(rule.y, color=colour, linestyle=style, linewidth=1)
    for text, tone in dict.fromkeys((point.text, point.tone) for point in chart.points):
        x, y = np.array([(point.x, point.y) for point in chart.points if point.text == text]).T
        legend_entries[text] = axes.scatter(
            x, np.clip(y, chart.y.low, chart.y.high), 60, TONES[tone], zorder=4, clip_on=False
        )
    under = [line for text in (chart.x.caption, chart.remark) if text for line in wrap_text(text, REMARK_WIDTH)]
    label_axis(axes.xaxis, chart.x, under, with_grid=False)
    label_axis(axes.yaxis, chart.y, wrap_text(chart.y.caption, 32))
    axes.set(xlim=(chart.x.low, chart.x.high), ylim=(chart.y.low, chart.y.high))
    style_axes(axes, chart.title)
    # Series and rules without a name stay out of the legend.
    legend_entries.pop("", None)
    if legend_entries:
        _draw_legend(axes, legend_entries, chart.naming, len(under))


def _series_colours(count: int) -> Sequence[str]:
    """Return a colour for each of `count` series. Only cohorts outnumber the usual colours, and they get a ramp."""
    if count <= len(SERIES):
        return SERIES
    return [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 0.85, count))]


def _draw_band(axes: Axes, band: Band, scale: AxisScale, colour: str, alpha: float) -> Any:
    """Shade a band, and return the shading for a legend. A lone value has no area, so it gets a whisker."""
    height = scale.high - scale.low
    # An infinite bound cannot be drawn, so it is moved to far outside the axes.
    low, high = np.clip([band.low, band.high], scale.low - 50 * height, scale.high + 50 * height)
    filled = axes.fill_between(band.x, low, high, color=colour, alpha=alpha, linewidth=0)
    if lone := [run.start for run in unbroken_runs(band.x, low, high) if run.stop - run.start == 1]:
        axes.vlines(band.x[lone], low[lone], high[lone], color=colour, alpha=alpha, linewidth=6)
    return filled


def _draw_legend(axes: Axes, entries: dict[str, Any], title: str, lines_above: int) -> None:
    """Draw a legend of the entries, by name, with its title, under the axes and `lines_above` lines of caption.

    The names are set afterwards, since matplotlib skips one that starts with an underscore.
    """
    legend = axes.legend(
        list(entries.values()),
        ["-"] * len(entries),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=2 + 1.3 * lines_above,
        ncols=LEGEND_COLUMNS if max(map(len, entries)) > 12 else 2 * LEGEND_COLUMNS,
        frameon=False,
        fontsize=9,
    )
    if title:
        legend.set_title("-")
        legend.get_title().set(**text_properties(wrap_text(title, REMARK_WIDTH), color=SOFT))
    for text, name in zip(legend.get_texts(), entries, strict=True):
        text.set(**text_properties(wrap_text(name, LEGEND_WIDTH)))


# Pictures laid out in a figure, and the figure in a file.


MOST_PANELS = 24
WIDTH = 8  # inches


class Plot(Figure):
    """A Plot is a figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        save(self, image, "png")
        return image.getvalue()


def given_axes(ax: Axes | Iterable[Axes], count: int, noun: str, may_share: bool = True) -> list[Axes]:
    """Return the caller's `ax` as a flat list, or raise UsageError unless it has `count` axes.

    If `may_share`, a single one will do too. `noun` is what the error calls the things to be drawn.
    """
    panels = list(np.array(list(ax), object).flat) if isinstance(ax, Iterable) else [ax]
    if len(panels) not in (count, 1 if may_share else count) or not all(isinstance(panel, Axes) for panel in panels):
        single = "a matplotlib Axes, or " if may_share or count == 1 else ""
        raise UsageError(f"ax must be {single}a list with one for each of the {count_noun(count, noun)}.")
    return panels


def draw_pictures(pictures: Sequence[Picture], sentences: Sequence[str], panels: Sequence[Axes] = ()) -> Figure:
    """Draw each picture on its panel, and return the figure.

    With no `panels`, a new figure is made, headed by the sentences.
    """
    panels = panels or _new_panels(pictures, sentences)
    for axes, picture in zip(panels, pictures, strict=False):
        if isinstance(picture, Chart):
            draw_chart(axes, picture)
        else:
            draw_forest(axes, picture)
    # Axes may belong to a subfigure, whose own `figure` is the whole one.
    return panels[0].figure.figure


def _new_panels(pictures: Sequence[Picture], sentences: Sequence[str]) -> list[Axes]:
    """Return axes for the first MOST_PANELS pictures, stacked under the sentences in a figure that fits them."""
    if len(pictures) > MOST_PANELS:
        sentences = [*sentences, f"The first {MOST_PANELS} of {len(pictures):,} plots are drawn."]
    pictures = pictures[:MOST_PANELS]
    lines = [line for sentence in sentences for line in wrap_text(sentence, 92)]
    heights = [CHART_HEIGHT if isinstance(picture, Chart) else forest_height(picture) for picture in pictures]
    # The inches around each picture: a fixed 0.7 for its ticks and caption, then its title and any legend.
    margins = [
        0.7
        + LINE_HEIGHT * len(wrap_text(picture.title, TITLE_WIDTH))
        + (legend_height(picture) if isinstance(picture, Chart) else 0)
        for picture in pictures
    ]
    height = sum(heights) + sum(margins) + 0.3 + 0.18 * len(lines)
    plot = Plot(figsize=(WIDTH, height), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.1, hspace=0))
    style = text_properties(lines, fontsize=10)
    plot.suptitle(style.pop("text"), x=0.012, ha="left", **style)
    return list(plot.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])


def save(plot: Figure, file: BinaryIO, kind: str) -> None:
    """Write the figure as "png" or "svg".

    An SVG keeps its text as text, so that the reader's fonts draw any alphabet, and has no date, so that the same
    result gives the same file.
    """
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "duckboot"}), warnings.catch_warnings():
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        plot.savefig(file, format=kind, dpi=150, metadata=metadata)
