"""Forest plots are made here: of one metric's rows, of many metrics together, of shares, and of a ranking of arms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from duckboot.metrics.groups import group_names
from duckboot.notes.flags import name_of
from duckboot.report.pictures.scales import AxisScale, number_scale
from duckboot.report.pictures.shapes import Block, Forest, Mark, ReplicateHistogram, SideFigure
from duckboot.report.readout import Readout
from duckboot.report.sections import Line, Section, doubtful_flags, extent_of, gap_p_value, shown_p_value
from duckboot.report.wording import column_decimals, interval_text, isolate_name, percent, with_relation
from duckboot.support.arrays import Floats

_SHARES_TOLERANCE = 1e-6  # shares that add up to 1 within this are parts of a whole, but for rounding
_RESAMPLES_SUMMED = 20  # enough that unrelated rates will not sum to 1 in them all
_NO_SPREAD = 1e-12  # replicates whose range is below this share of their size differ only by rounding
_FINEST_STEP = 1e-3  # as a share of the range; replicates on a finer lattice are as good as continuous


def forest_plot(readout: Readout, sections: Sequence[Section], title: str = "", histograms: bool = False) -> Forest:
    """Return a forest plot, which has an interval on each row, of the sections' lines, all on one scale.

    A section has the lines of one metric, and becomes a block of rows. Metrics with one unnamed line each make a single
    block instead. If one metric's estimates are shares that add up to 1, they become bars. `histograms` puts each row's
    replicates behind its interval.
    """
    lines = [line for section in sections for line in section.lines]
    compared = [line.row for line in lines] if readout.compares else []
    controls, variants = {row.control for row in compared}, {row.variant for row in compared}
    one_pair = len(controls) == len(variants) == 1
    dated = len({line.place.get("look") for line in lines}) > 1 and readout.is_history
    blocks = [
        Block(
            section.metric, [_mark(readout, section, line, dated, histograms) for line in section.lines], _aim(section)
        )
        for section in sections
    ]
    naming = _name_heading(readout, dated, len(variants) > 1)
    if not naming and len(lines) == len(sections) and (readout.compares or len(sections) > 1):
        blocks = [Block("", [replace(block.marks[0], name=block.heading, aim=block.aim) for block in blocks])]
        naming = "metric"
    elif title:
        blocks = [replace(block, heading="") if block.heading == title else block for block in blocks]
    # The headings of the figures beside each row: its count of units or, in a comparison, the two arms' estimates.
    levels = [] if readout.is_forecast or readout.ranks else [readout.units_name]
    if readout.compares and not readout.ranks:
        first = lines[0]
        levels = [first.control["arm"] if len(controls) == 1 else "baseline"]
        levels += [first.cells["arm"] if one_pair else "variant"]
    relative = any(section.relative for section in sections)  # a metric with no data has no scale of its own
    scale = value_scale(readout, relative, lines, with_zero=readout.compares or len(sections) > 1)
    has_zero = readout.compares or scale.low < 0 < scale.high
    quantity = quantity_name(readout, relative)
    plot = Forest(title, scale, blocks, naming, levels, quantity, has_zero, interval_name=readout.interval)
    if not readout.compares and len(sections) == 1 and _are_shares(readout, lines):
        return _as_shares(plot, lines)
    return plot


def _name_heading(readout: Readout, dated: bool, with_arms: bool) -> str:
    """Return the heading over a forest plot's row names, which lists the columns that tell its rows apart.

    `dated` says that the rows come from several daily looks of a sequential test, and `with_arms` that they are about
    several variants.
    """
    spec = readout.spec
    names = [
        *group_names(spec),
        "look" if dated else "",
        spec.sampling.time if readout.is_forecast else "",
        spec.population.variant if with_arms else "",
    ]
    return ", ".join(map(isolate_name, filter(None, names)))


def quantity_name(readout: Readout, relative: bool) -> str:
    return "Lift" if relative else "Difference" if readout.compares else "Estimate"


def value_scale(
    readout: Readout, relative: bool, lines: Sequence[Line], with_zero: bool, upright: bool = False
) -> AxisScale:
    """Return an axis that covers the lines' intervals, any guardrail's margin and, if `with_zero`, zero.

    `relative` says that the values are lifts, to be labelled in percent. `upright` says that the axis is vertical, so
    that its labels need not fit side by side.
    """
    ends = [*extent_of(lines), *(line.margin for line in lines if line.margin is not None)]
    if with_zero:
        ends.append(0)
    caption = f"{quantity_name(readout, relative)} with {readout.interval}"
    return number_scale(min(ends), max(ends), caption, percent=relative, signed=readout.compares, upright=upright)


def _aim(section: Section) -> str:
    """Return a metric's goal or margin in words, or "" if it has neither."""
    if section.margin is not None:
        return f"must stay {'above' if section.margin < 0 else 'below'} {section.tolerance}"
    return f"{section.goal} is better" if section.goal else ""


def _mark(readout: Readout, section: Section, line: Line, dated: bool, with_histogram: bool) -> Mark:
    """Return one line of a result as a row of a forest plot: its interval, and the text around it.

    A comparison also gets its verdict, p-values and arms' estimates. `dated` puts the day of a sequential test's look
    in the row's name, and `with_histogram` adds a histogram of the row's replicates.
    """
    cells = line.cells
    mark = Mark(
        readout.name(line.row, dated),
        line.span,
        cells["change" if readout.compares else "estimate"],
        cells["interval"],
        line.tone,
        doubts=", ".join(map(name_of, doubtful_flags(line.row))),
        notes=cells["marks"],
        margin=line.margin,
        is_total=line.is_total,
        is_invalid=line.invalid,
        histogram=histogram_of(readout, section, line) if with_histogram else None,
    )
    if not readout.compares:
        return replace(mark, levels=[SideFigure(readout.units_name, cells["units"])] if "units" in cells else [])
    # A p-value tests for no change, and beside a verdict about a margin it would seem to contradict that.
    is_about_margin = line.row.verdict == "non_inferior" or line.is_uncleared
    tests = {
        "p": None if is_about_margin else shown_p_value(line.row),
        "gap p": gap_p_value(section, line.row),
        "P(higher)": line.row.prob_greater,
    }
    known = {name: with_relation(p) for name, p in tests.items() if p is not None}
    arms = () if readout.ranks else (line.control, cells)
    return replace(
        mark,
        verdict=cells["verdict"],
        difference=cells["difference"] if line.shows_lift else "",
        tests=", ".join(f"{name} {p}".replace(" ", "\xa0") for name, p in known.items()),
        levels=[SideFigure(arm["arm"], arm["estimate"], arm["units"]) for arm in arms],
    )


def _are_shares(readout: Readout, lines: Sequence[Line]) -> bool:
    """Return whether the estimates are shares of a whole: they sum to 1, overall or for each value of a column.

    A forest plot draws such estimates as bars in percent. Totals are left out, and at least two lines must remain. Two
    rates can sum to 1 by chance, but only shares do so in a resample too.
    """
    parts = [line for line in lines if not line.is_total]
    if len(parts) < 2 or not all(0 <= (line.row.estimate or 0) <= 1 for line in parts):
        return False
    # None tries one sum over all the lines. A `by` column tries a sum for each of its values.
    for column in (None, *parts[0].place):
        wholes: dict[str, list[Line]] = {}
        for line in parts:
            wholes.setdefault(str(line.place.get(column or "")), []).append(line)
        if len(wholes) < len(parts) and all(_sum_to_one(readout, whole) for whole in wholes.values()):
            return True
    return False


def _sum_to_one(readout: Readout, lines: Sequence[Line]) -> bool:
    """Return whether the lines' estimates sum to 1, and their first few replicates too, which must have been kept."""
    if not math.isclose(sum(line.row.estimate or 0 for line in lines), 1, abs_tol=_SHARES_TOLERANCE):
        return False
    replicates = [readout.result.distribution(line.position)["estimate"][:_RESAMPLES_SUMMED] for line in lines]
    if any(len(values) < _RESAMPLES_SUMMED for values in replicates):
        return False
    return np.allclose(np.nansum(replicates, axis=0), 1, atol=_SHARES_TOLERANCE)


def _as_shares(plot: Forest, lines: Sequence[Line]) -> Forest:
    """Return the forest plot redrawn for shares of a whole: as bars from zero, with its figures in percent."""
    marks = []
    for mark, decimals in zip(plot.marks, column_decimals([line.span for line in lines]), strict=True):
        show = partial(percent, decimals=decimals, sign="")
        marks.append(replace(mark, figure=show(mark.span[0]), interval=interval_text(mark.span, show)))
    caption = f"Share with {plot.interval_name}"
    scale = number_scale(0, 1.04 * min(extent_of(lines)[1], 1), caption, percent=True, padding=0)
    blocks = [replace(plot.blocks[0], marks=marks)]
    return replace(plot, scale=scale, blocks=blocks, quantity="Share", has_zero=False, has_bars=True)


def leaderboard(readout: Readout, section: Section) -> Forest:
    """Return a bar plot of each arm's chance of being best, with a block for each group.

    The leader is highlighted, unless a comparison in its group is invalid.
    """
    blocks = []
    invalid = {line.cells["group"] for line in section.lines if line.invalid}
    for line in (line for line in section.lines if line.standings):
        marks = []
        for rank, standing in enumerate(line.standings):
            cells = standing.cells
            tone = "caution" if cells["group"] in invalid else "unclear" if rank else "clear"
            levels = [SideFigure("estimate", cells["estimate"], cells["units"])]
            marks.append(Mark(cells["arm"], (standing.chance, None, None), cells["best"], tone=tone, levels=levels))
        blocks.append(Block(line.cells["group"], marks))
    chance = f"P({section.top})"
    scale = number_scale(0, 1, f"{chance}: the share of resamples in which an arm leads", percent=True, padding=0)
    naming = isolate_name(str(readout.spec.population.variant))
    return Forest(f"Leaderboard: {section.metric}", scale, blocks, naming, ["estimate"], chance, has_bars=True)


# A row's replicates, in bins.


BINS = 40


def histogram_of(readout: Readout, section: Section, line: Line) -> ReplicateHistogram | None:
    """Return a histogram of the line's replicates on the section's scale, without the outer 0.1% at each end.

    There is none if the replicates are all alike or were too many to keep, or if the line lacks its section's lift.
    """
    column = "lift" if section.relative else "difference" if readout.compares else "estimate"
    values = readout.result.distribution(line.position)[column]
    values = values[np.isfinite(values)]
    least, most = np.quantile(values, [0.001, 0.999]) if len(values) else (0, 0)
    if line.lacks_lift or not most - least > _NO_SPREAD * abs(most):
        return None
    counts, edges = np.histogram(values, _bin_edges(values, least, most))
    return ReplicateHistogram(edges, counts / counts.max())


def _bin_edges(values: Floats, least: float, most: float) -> Floats:
    """Return the edges of about BINS bins from `least` to `most`, for a histogram of the replicates `values`.

    A rate's replicates take only evenly spaced values, such as multiples of 1/n. So each bin is a whole number of those
    spacings wide, with its edges midway between two values. Otherwise some bins would hold more possible values than
    their neighbours, and the histogram would be jagged.
    """
    distinct = np.unique(np.round((values[(values >= least) & (values <= most)] - least) / (most - least), 9))
    step = max(float(np.diff(distinct).min()) if len(distinct) > 1 else 1, _FINEST_STEP)
    size = step * math.ceil(1 / BINS / step)
    return least + (most - least) * np.arange(-step / 2, 1 + size, size)
