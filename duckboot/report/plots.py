"""The plots of a result, for the page, for image files and for `result.plot()`."""

import datetime
import io
import math
import textwrap
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from duckboot.report.fans import draw_fan, fans_of, largest
from duckboot.report.readout import Line, Readout, Section
from duckboot.report.verdicts import decisions, leaders, withheld
from duckboot.report.wording import label, shortened
from duckboot.request.errors import UsageError, counted, suggestion
from duckboot.results.result_rows import ResultRows
from duckboot.results.rows import Forecast

KINDS = ("intervals", "distribution")
MOST_PANELS = 24
MOST_LABELS = 40
MOST_DRAWN = 1_000
COLOURS = {"good": "#157347", "bad": "#b42318", "clear": "#1d5fbf", "unclear": "#737b87", "caution": "#b86e00"}
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's, for colour blindness
INK, RULE = "#1f2630", "#dde1e7"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # for any text that holds a user's label
# For ticks that are years, months, days, hours, minutes and seconds apart.
DATES: dict[str, Any] = {
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"],
    "zero_formats": ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"],
    "offset_formats": ["", "", "%Y", "%Y", "%d %b %Y", "%d %b %Y %H:%M"],
}


class Chart(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        save(self, image, "png")
        return image.getvalue()


def figure(result: ResultRows[Any], kind: str = "intervals", ax: Axes | Iterable[Axes] | None = None) -> Figure:
    """A panel for each metric: in a new figure, or on the caller's axes. A single one takes all the metrics."""
    if kind not in KINDS:
        raise UsageError(f"kind cannot be {kind!r}. {suggestion(kind, KINDS)}")
    readout = Readout(result)
    if ax is None:
        sections = readout.sections[:MOST_PANELS]
        height = _height if kind == "intervals" else _histograms_height
        panels = _panels(readout, [height(section) + 0.3 for section in sections])
    else:
        panels = list(np.array(list(ax), object).flat) if isinstance(ax, Iterable) else [ax]
        sections = readout.sections if panels[1:] else [_merged(readout)]
        if len(panels) != len(sections) or not all(isinstance(each, Axes) for each in panels):
            wanted = counted(len(readout.sections), "metric")
            raise UsageError(f"ax must be a matplotlib Axes, or a list with one for each of the {wanted}.")
    if kind == "distribution" and max(len(section.lines) for section in sections) > MOST_LABELS:
        raise UsageError(f"A panel shows up to {MOST_LABELS} distributions. Ask for fewer groups, or leave kind out.")
    for axes, section in zip(panels, sections, strict=True):
        if kind == "intervals":
            _intervals(axes, readout, section)
        else:
            _histograms(axes, readout, section, replicates_in(result, readout, section))
            _mark_intervals(axes, readout, section)
        axes.set_title(shortened(section.heading, 70), loc="left", fontsize=10, fontweight="bold", **LITERAL)
    return panels[0].figure.figure


def _panels(readout: Readout, heights: list[float]) -> list[Any]:
    """Those of a new figure, under its title."""
    said = [*(f"{each.claim} {each.detail}" for each in decisions(readout)), *withheld(readout)]
    causes = [line for sentence in said for line in textwrap.wrap(sentence, 80)]
    chart = Chart(figsize=(7, sum(heights) + 0.4 + 0.2 * len(causes)), layout="constrained")
    panels = chart.subplots(len(heights), squeeze=False, height_ratios=[each - 0.8 for each in heights])[:, 0]
    cut = f" (first {MOST_PANELS} of {len(readout.sections)} metrics)" if len(readout.sections) > MOST_PANELS else ""
    title = shortened(readout.subject(), 70 - len(cut)) + cut
    chart.suptitle("\n".join([title, *causes]), fontsize=11, **LITERAL)
    return list(panels)


def _merged(readout: Readout) -> Section:
    """All the metrics on one scale, as for a regression's coefficients."""
    first, *others = readout.sections
    if not others:
        return first
    if (
        readout.spec.periods
        or any(map(_series, readout.sections))
        or any(each.relative != first.relative for each in others)
    ):
        raise UsageError(f"These {len(readout.sections)} metrics cannot share a panel. Give ax a list, one for each.")
    lines = [
        replace(line, name=", ".join(filter(None, [_tail(section.metric), line.name])), standings=[])
        for section in readout.sections
        for line in section.lines
    ]
    return Section("", relative=first.relative, lines=lines)


def _tail(metric: str) -> str:
    """Without a long call before it, a coefficient's name fits beside its line."""
    return metric.rpartition(").")[2]


def replicates_in(result: ResultRows[Any], readout: Readout, section: Section) -> list[np.ndarray]:
    """Each line's, on the section's scale."""
    positions = {id(row): position for position, row in enumerate(result.long)}
    column = "lift" if section.relative else "difference" if readout.compares else "estimate"
    return [result.distribution(positions[id(line.row)])[column] for line in section.lines]


def intervals(readout: Readout, section: Section, width: float) -> Figure:
    """One metric's panel."""
    chart = Chart(figsize=(width, _height(section)), layout="constrained")
    _intervals(chart.subplots(), readout, section)
    return chart


def distributions(readout: Readout, section: Section, replicates: list[np.ndarray], width: float) -> Figure:
    chart = Chart(figsize=(width, _forest_height(section)), layout="constrained")
    _histograms(chart.subplots(), readout, section, replicates)
    return chart


def _histograms(axes: Axes, readout: Readout, section: Section, replicates: list[np.ndarray]) -> None:
    """One of each line's replicates, darker inside its interval."""
    for place, (line, values) in enumerate(zip(section.lines, replicates, strict=True)):
        values = values[np.isfinite(values)]
        least, most = np.quantile(values, [0.001, 0.999]) if len(values) else (0, 0)
        if not most - least > 1e-12 * abs(most):
            continue
        counts, edges = np.histogram(values, _edges(values, least, most))
        tops, (_, low, high) = place + 0.42 - 0.84 * counts / counts.max(), line.span
        axes.stairs(tops, edges, baseline=place + 0.42, fill=True, color=COLOURS[line.tone], alpha=0.25, linewidth=0)
        if low is not None and high is not None:
            inside = np.clip(edges, low, high)
            axes.stairs(
                tops, inside, baseline=place + 0.42, fill=True, color=COLOURS[line.tone], alpha=0.6, linewidth=0
            )
    _name_lines(axes, section.lines)
    _scale(axes, axes.xaxis, readout, section, "in each resample")


def _mark_intervals(axes: Axes, readout: Readout, section: Section) -> None:
    """Under each histogram. An interval can reach past the replicates, and an open bound runs to the edge."""
    if not axes.patches:
        axes.set_title("no spread, or too many replicates to keep", loc="right", fontsize=9, color=INK)
    point, low, high = _spans(section.lines)
    places = np.arange(len(point)) + 0.42
    axes.scatter(point, places, 30, INK, linewidths=0, zorder=4)
    axes.scatter([low, high], [places, places], 40, INK, marker="|", zorder=4)
    limits = axes.get_xlim()
    start, end = np.clip([low, high], *limits)
    axes.hlines(places, start, end, INK, linewidth=1.2, zorder=4)
    axes.set_xlim(limits)
    axes.xaxis.label.set_text(f"{axes.get_xlabel()}, with the {readout.interval}")


def _histograms_height(section: Section) -> float:
    return 1.8 + 0.4 * len(section.lines)


def save(chart: Figure, file: BinaryIO, kind: str) -> None:
    """As "png" or "svg". An SVG keeps its text as text, so the reader's fonts draw any alphabet."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "duckboot"}), warnings.catch_warnings():
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        chart.savefig(file, format=kind, dpi=150, metadata=metadata)


def _edges(values: np.ndarray, least: float, most: float) -> np.ndarray:
    """About 48 bins. Those for a rate, whose replicates lie on a lattice, each span the same number of its steps."""
    distinct = np.unique(np.round((values[(values >= least) & (values <= most)] - least) / (most - least), 9))
    step = max(float(np.diff(distinct).min()) if len(distinct) > 1 else 1, 1e-3)
    size = step * math.ceil(1 / 48 / step)
    return least + (most - least) * np.arange(-step / 2, 1 + size, size)


def _height(section: Section) -> float:
    is_forecast = isinstance(section.lines[0].row, Forecast)
    return 2.8 if is_forecast or _series(section) or len(section.lines) > MOST_LABELS else _forest_height(section)


def _forest_height(section: Section) -> float:
    return 0.95 + 0.26 * len(section.lines)


def _intervals(axes: Axes, readout: Readout, section: Section) -> None:
    if readout.spec.periods:
        _fans(axes, readout, section)
        return
    least, most = section.extent()
    if readout.compares:
        least, most = min(least, 0), max(most, 0)
    room = 0.08 * (max(most - least, 1e-11 * abs(most)) or 1)
    limits = least - room, most + room
    if series := _series(section):
        _bands(axes, series, limits)
    else:
        _forest(axes, section.lines, limits)
    caption = f"with {readout.interval}"
    if not readout.by and leaders(section, section.lines):
        first = section.lines[0].standings[:2]
        caption += "\nP(best): " + ", ".join(f"{shortened(each['arm'], 12)} {each['best']}" for each in first)
    _scale(axes, axes.yaxis if series else axes.xaxis, readout, section, caption)


def _spans(lines: list[Line]) -> np.ndarray:
    """Estimates, lows and highs, with NaN for what is missing."""
    return np.array([line.span for line in lines], dtype=float).reshape(-1, 3).T


def _forest(axes: Axes, lines: list[Line], limits: tuple[float, float]) -> None:
    """Too many lines to label are ranked by their estimates, and too many to tell apart are thinned."""
    crowded = len(lines) > MOST_LABELS
    if crowded:
        ranked = sorted((line for line in lines if line.span[0] is not None), key=lambda line: -(line.span[0] or 0))
        picks = np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_DRAWN)).round().astype(int)
        lines = [ranked[pick] for pick in picks]
        drawn = f"{len(lines):,} of " if len(lines) < len(ranked) else ""
        axes.set(yticks=[], ylim=(1.02 * len(lines) + 1, -0.02 * len(lines) - 1))
        axes.set_ylabel(f"{drawn}{counted(len(ranked), 'row')}, ranked", fontsize=9, color=INK)
    else:
        _name_lines(axes, lines)
    point, low, high = _spans(lines)
    places, colours = np.arange(len(lines)), np.array([COLOURS[line.tone] for line in lines])
    start, end = np.clip([low, high], *limits)
    axes.hlines(places, start, end, list(colours), linewidth=0.6 if crowded else 2.2, alpha=0.4 if crowded else 1)
    axes.scatter(point, places, 6 if crowded else 38, colours, linewidths=0, zorder=3)
    for beyond, edge, marker in ((low < limits[0], limits[0], "<"), (high > limits[1], limits[1], ">")):
        if beyond.any() and not crowded:
            axes.scatter(np.full(beyond.sum(), edge), places[beyond], 30, colours[beyond], marker=marker, clip_on=False)
    axes.set_xlim(limits)


def _name_lines(axes: Axes, lines: list[Line]) -> None:
    room = 34 if any(line.standings for line in lines) else 22  # for a pair of arms, or for one
    names = [shortened(line.name, room) + (" (invalid)" if line.invalid else "") for line in lines]
    axes.set_yticks(range(len(lines)), names, **LITERAL)
    axes.set_ylim(len(lines) - 0.4, -0.6)


def _series(section: Section) -> dict[str, dict[Any, Line]]:
    """The lines by date, for each arm and other group, if they make a few series."""
    groups = [line.place for line in section.lines]
    dated = (name for name in groups[0] if any(isinstance(group[name], datetime.date) for group in groups))
    if (axis := next(dated, None)) is None:
        return {}
    series: dict[str, dict[Any, Line]] = {}
    for line in section.lines:
        date = line.place[axis]
        if isinstance(date, datetime.date) and 1000 <= date.year < 3000:  # warehouses write 0001 or 9999 for "none"
            others = [label(value) for name, value in line.place.items() if name != axis]
            name = ", ".join(filter(None, (*others, line.cells.get("arm"))))
            series.setdefault(name, {})[date] = line
    return series if 0 < len(series) <= len(SERIES) and max(map(len, series.values())) > 2 else {}


def _bands(axes: Axes, series: dict[str, dict[Any, Line]], limits: tuple[float, float]) -> None:
    handles = []
    for lines, colour in zip(series.values(), SERIES, strict=False):
        dates = sorted(lines)
        point, low, high = _spans([lines[date] for date in dates])
        axes.fill_between(dates, np.clip(low, *limits), np.clip(high, *limits), color=colour, alpha=0.18, linewidth=0)
        handles += axes.plot(dates, point, color=colour, linewidth=1.5, marker="." if len(dates) <= 100 else "")
        invalid = np.array([lines[date].invalid for date in dates])
        if invalid.any():
            axes.scatter(np.array(dates)[invalid], point[invalid], 40, COLOURS["caution"], marker="x", zorder=3)
    _dates(axes)
    axes.set_ylim(limits)
    if len(series) > 1:
        _legend(axes, handles, list(series))


def _fans(axes: Axes, readout: Readout, section: Section) -> None:
    fans = fans_of(readout, section)
    drawn = largest(fans, len(SERIES))
    handles = [draw_fan(axes, fan, lines, colour) for (fan, lines), colour in zip(drawn, SERIES, strict=False)]
    _scale(axes, axes.yaxis, readout, section, f"with {readout.interval}")
    if not fans:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "No forecast; see the notes.", ha="center", color=INK, transform=axes.transAxes)
    elif drawn[0][0].past.dtype.kind == "M":
        _dates(axes)
    if fans and readout.by:
        _legend(axes, handles, [", ".join(map(label, lines[0].row.group.values())) for _, lines in drawn])
    if len(fans) > len(drawn):
        axes.set_title(f"the largest {len(drawn)} of {len(fans):,}", loc="right", fontsize=9, color=INK)


def _dates(axes: Axes) -> None:
    locator = AutoDateLocator(minticks=2, maxticks=7)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, **DATES))
    axes.xaxis.get_offset_text().set(fontsize=9, color=INK)


def _legend(axes: Axes, handles: list[Any], names: list[str]) -> None:
    """The names are set afterwards, since a legend skips one that starts with an underscore."""
    legend = axes.legend(
        handles, ["-"] * len(names), loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3, frameon=False
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shortened(name, 16), fontsize=9, **LITERAL)


def _scale(axes: Axes, axis: Axis, readout: Readout, section: Section, caption: str) -> None:
    """Dresses the axis that carries the values."""
    quantity = "Lift" if section.relative else "Difference" if readout.compares else "Estimate"
    axis.set_label_text(f"{quantity} {caption}", fontsize=9, color=INK, **LITERAL)
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if section.relative:
        axis.set_major_formatter(lambda value, _: f"{100 * value:+,.8g}%" if abs(value) > 1e-14 else "0")
    axis.grid(color=RULE, linewidth=0.6)
    if readout.compares:
        (axes.axvline if axis is axes.xaxis else axes.axhline)(0, color=INK, linewidth=1)
    axes.set_axisbelow(True)
    axes.tick_params(length=0, labelsize=9, labelcolor=INK)
    axes.spines[:].set_visible(False)
