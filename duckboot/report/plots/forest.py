"""A forest plot on matplotlib's axes."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from duckboot.report.pictures.scales import Scale
from duckboot.report.pictures.shapes import Forest, Mark
from duckboot.report.plots.axes import dress, lay_out
from duckboot.report.plots.lettering import INK, LINE, SOFT, TONES, lettered, wrapped
from duckboot.request.errors import counted

MOST_LABELS = 60
MOST_DRAWN = 1_000
NAME, MOST_LINES = 32, 5  # characters in a line of a name, and lines
_GAP = 0.7  # lines between two rows


@dataclass(frozen=True)
class _Row:
    """A mark, or a block's heading."""

    lines: list[str]
    mark: Mark | None = None

    @property
    def height(self) -> float:
        return len(self.lines) + _GAP + (3 if self.mark and self.mark.histogram else 0)


def is_crowded(forest: Forest) -> bool:
    return len(forest.marks) > MOST_LABELS


def height_of(forest: Forest) -> float:
    """Of the axes, in inches."""
    return 2.4 if is_crowded(forest) else LINE * sum(row.height for row in _rows(forest))


def _rows(forest: Forest) -> list[_Row]:
    rows = []
    for block in forest.blocks:
        rows += [_Row(wrapped(block.heading, NAME))] if block.heading and forest.blocks[1:] else []
        for number, mark in enumerate(block.marks, 1):
            lines = wrapped(mark.name, NAME)
            # The number keeps apart two names that are cut to the same text.
            rows.append(_Row([*lines[: MOST_LINES - 1], f"… (row {number})"] if lines[MOST_LINES:] else lines, mark))
    return rows


def draw(axes: Axes, forest: Forest) -> None:
    title = ": ".join(filter(None, [forest.title, "" if forest.blocks[1:] else forest.blocks[0].heading]))
    if is_crowded(forest):
        _ranked(axes, forest)
    else:
        _labelled(axes, forest)
    if forest.has_zero:
        axes.axvline(0, color=INK, linewidth=1)
    lay_out(axes.xaxis, forest.scale, wrapped(forest.scale.caption, 60))
    axes.set_xlim(forest.scale.low, forest.scale.high)
    dress(axes, title)


def _labelled(axes: Axes, forest: Forest) -> None:
    rows = _rows(forest)
    heights = np.array([row.height for row in rows])
    middles = heights.cumsum() - heights / 2
    _intervals(axes, forest, forest.marks, middles[[row.mark is not None for row in rows]], 2.2)
    axes.set_yticks(middles, ["\n".join(row.lines) for row in rows])
    for text, row, middle in zip(axes.get_yticklabels(), rows, middles, strict=True):
        is_bold = row.mark is None or row.mark.is_total
        text.set(**lettered(row.lines, fontweight="bold" if is_bold else "normal"))
        if row.mark:
            _beside(axes, forest.scale, row.mark, middle, row.height)
    axes.set_ylim(heights.sum(), 0)


def _beside(axes: Axes, scale: Scale, mark: Mark, middle: float, height: float) -> None:
    """A row's margin, replicates and words."""
    colour, top, bottom = TONES[mark.tone], middle - height / 2, middle + height / 2
    if mark.margin is not None:
        far = scale.high if mark.margin > 0 else scale.low
        axes.fill_betweenx([top, bottom], mark.margin, far, color=TONES["bad"], alpha=0.1, linewidth=0)
        axes.plot([mark.margin] * 2, [top, bottom], color=TONES["bad"], linewidth=1, dashes=(3, 2))
    if mark.histogram:
        edges, (_, low, high) = mark.histogram.edges, mark.span
        tops = middle - 0.48 * height * mark.histogram.heights
        for own, alpha in [(edges, 0.25)] + ([] if low is None else [(np.clip(edges, low, high), 0.4)]):
            axes.stairs(tops, own, baseline=middle, fill=True, color=colour, alpha=alpha, linewidth=0)
    words = "  ".join(filter(None, [mark.figure, mark.verdict]))
    words += " (in doubt)" if mark.doubts and mark.tone == "caution" and mark.verdict != "invalid" else ""
    style = lettered([words], color=colour if mark.verdict else INK, va="center", annotation_clip=False)
    axes.annotate(
        xy=(1, middle), xycoords=("axes fraction", "data"), xytext=(8, 0), textcoords="offset points", **style
    )


def _ranked(axes: Axes, forest: Forest) -> None:
    """Too many rows to label are ranked by their estimates, and too many to tell apart are thinned."""
    ranked = sorted((mark for mark in forest.marks if mark.span[0] is not None), key=lambda mark: -(mark.span[0] or 0))
    picks = np.linspace(0, len(ranked) - 1, min(len(ranked), MOST_DRAWN)).round().astype(int)
    _intervals(axes, forest, [ranked[pick] for pick in picks], np.arange(len(picks)), 0.8)
    drawn = f"{len(picks):,} of " if len(picks) < len(forest.marks) else ""
    axes.set(yticks=[], ylim=(1.02 * len(picks) + 1, -0.02 * len(picks) - 1))
    axes.set_ylabel(f"{drawn}{counted(len(forest.marks), 'row')}, ranked by estimate", fontsize=9, color=SOFT)


def _intervals(axes: Axes, forest: Forest, marks: list[Mark], places: np.ndarray, width: float) -> None:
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
