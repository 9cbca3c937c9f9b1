"""Forest plots: of one metric's rows, of many metrics together, of shares, and of a leaderboard."""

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
from duckboot.report.sections import NOT_CLEARED, Line, Section, doubtful_flags, extent_of
from duckboot.report.wording import MISSING, column_decimals, interval_text, isolate_name, percent, with_relation
from duckboot.support.arrays import Floats

_SIDES = ("control", "variant")


def forest_plot(readout: Readout, sections: Sequence[Section], title: str = "", histograms: bool = False) -> Forest:
    """The sections share one scale. With a line each, they make one block."""
    lines = [line for section in sections for line in section.lines]
    controls, variants = ({line.row[side] for line in lines} if readout.compares else () for side in _SIDES)
    one_pair = len(controls) == len(variants) == 1
    dated = len({line.place.get("look") for line in lines}) > 1 and readout.spec.decision.history
    blocks = [
        Block(each.metric, [_mark(readout, each, line, dated, histograms) for line in each.lines], _aim(each))
        for each in sections
    ]
    naming = _name_heading(readout, dated, len(variants) > 1)
    if not naming and len(lines) == len(sections) and (readout.compares or sections[1:]):
        blocks = [Block("", [replace(each.marks[0], name=each.heading, aim=each.aim) for each in blocks])]
        naming = "metric"
    elif title:
        blocks = [replace(each, heading="") if each.heading == title else each for each in blocks]
    levels = [] if readout.spec.inference.periods or readout.ranks else ["units"]
    if readout.compares and not readout.ranks:
        first = lines[0]
        levels = [first.control["arm"] if len(controls) == 1 else "baseline"]
        levels += [first.cells["arm"] if one_pair else "variant"]
    scale = value_scale(readout, sections[0].relative, lines, with_zero=readout.compares or len(sections) > 1)
    has_zero = readout.compares or scale.low < 0 < scale.high
    drawn = Forest(title, scale, blocks, naming, levels, _quantity(readout, sections[0].relative), has_zero)
    return _as_shares(drawn, lines) if not readout.compares and not sections[1:] and _are_shares(lines) else drawn


def _name_heading(readout: Readout, dated: bool, with_arms: bool) -> str:
    spec = readout.spec
    names = [
        *group_names(spec),
        "look" * dated,
        spec.sampling.time if spec.inference.periods else "",
        spec.population.variant if with_arms else "",
    ]
    return ", ".join(map(isolate_name, filter(None, names)))


def _quantity(readout: Readout, relative: bool) -> str:
    return "Lift" if relative else "Difference" if readout.compares else "Estimate"


def value_scale(
    readout: Readout, relative: bool, lines: Sequence[Line], with_zero: bool, upright: bool = False
) -> AxisScale:
    """It takes in any margin."""
    ends = [*extent_of(lines), *(line.margin for line in lines if line.margin is not None), *[0] * with_zero]
    caption = f"{_quantity(readout, relative)} with {readout.interval}"
    return number_scale(min(ends), max(ends), caption, percent=relative, signed=readout.compares, upright=upright)


def _aim(section: Section) -> str:
    if section.margin is not None:
        return f"must stay {'above' if section.margin < 0 else 'below'} {section.tolerance}"
    return f"{section.goal} is better" if section.goal else ""


def _mark(readout: Readout, section: Section, line: Line, dated: bool, with_histogram: bool) -> Mark:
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
        histogram=histogram_of(readout, section, line) if with_histogram else None,
    )
    if not readout.compares:
        return replace(mark, levels=[SideFigure("units", cells["units"])] if "units" in cells else [])
    # A p-value tests for no change, and beside a verdict about a margin it would seem to contradict that.
    p = "" if cells["verdict"] in ("cleared", NOT_CLEARED) else cells["p"]
    tests = {"p": p, "gap p": cells["gap"], "P(higher)": cells["chance"]}
    known = {name: with_relation(p) for name, p in tests.items() if p not in ("", MISSING)}
    arms = () if readout.ranks else (line.control, cells)
    return replace(
        mark,
        verdict=cells["verdict"],
        difference=cells["difference"] if cells["change"].endswith("%") else "",
        tests=", ".join(f"{name} {p}".replace(" ", "\xa0") for name, p in known.items()),
        levels=[SideFigure(each["arm"], each["estimate"], each["units"]) for each in arms],
    )


def _are_shares(lines: Sequence[Line]) -> bool:
    """Whether the estimates add up to 1: over all the rows, or within each value of one `by` column."""
    parts = [line for line in lines if not line.is_total]
    if len(parts) < 2 or not all(0 <= (line.row.estimate or 0) <= 1 for line in parts):
        return False
    for column in (None, *parts[0].place):
        sums: dict[str, float] = {}
        for line in parts:
            whole = str(line.place.get(column or ""))
            sums[whole] = sums.get(whole, 0) + (line.row.estimate or 0)
        if len(sums) < len(parts) and all(math.isclose(each, 1, abs_tol=1e-6) for each in sums.values()):
            return True
    return False


def _as_shares(drawn: Forest, lines: Sequence[Line]) -> Forest:
    marks = []
    for mark, decimals in zip(drawn.marks, column_decimals([line.span for line in lines]), strict=True):
        show = partial(percent, decimals=decimals, sign="")
        marks.append(replace(mark, figure=show(mark.span[0]), interval=interval_text(mark.span, show)))
    caption = drawn.scale.caption.replace("Estimate", "Share")
    scale = number_scale(0, 1.04 * min(extent_of(lines)[1], 1), caption, percent=True, padding=0)
    blocks = [replace(drawn.blocks[0], marks=marks)]
    return replace(drawn, scale=scale, blocks=blocks, quantity="Share", has_zero=False, has_bars=True)


def leaderboard(readout: Readout, section: Section) -> Forest:
    """In each group, the arms from the likeliest to be best. Where a pair has no verdict, no arm is a favourite."""
    blocks = []
    invalid = {line.cells["group"] for line in section.lines if line.invalid}
    for line in (line for line in section.lines if line.standings):
        marks = []
        for place, each in enumerate(line.standings):
            cells = each.cells
            tone = "caution" if cells["group"] in invalid else "unclear" if place else "clear"
            levels = [SideFigure("estimate", cells["estimate"], cells["units"])]
            marks.append(Mark(cells["arm"], (each.chance, None, None), cells["best"], tone=tone, levels=levels))
        blocks.append(Block(line.cells["group"], marks))
    chance = f"P({section.top})"
    scale = number_scale(0, 1, f"{chance}: the share of resamples in which an arm leads", percent=True, padding=0)
    naming = isolate_name(str(readout.spec.population.variant))
    return Forest(f"Leaderboard: {section.metric}", scale, blocks, naming, ["estimate"], chance, has_bars=True)


# A row's replicates, in bins.


BINS = 40


def histogram_of(readout: Readout, section: Section, line: Line) -> ReplicateHistogram | None:
    """On the section's scale. There is none if the replicates are all alike, or were too many to keep."""
    column = "lift" if section.relative else "difference" if readout.compares else "estimate"
    values = readout.result.distribution(line.position)[column]
    values = values[np.isfinite(values)]
    least, most = np.quantile(values, [0.001, 0.999]) if len(values) else (0, 0)
    if line.lacks_lift or not most - least > 1e-12 * abs(most):
        return None
    counts, edges = np.histogram(values, _bin_edges(values, least, most))
    return ReplicateHistogram(edges, counts / counts.max())


def _bin_edges(values: Floats, least: float, most: float) -> Floats:
    """The bins for a rate, whose replicates lie on a lattice, each span the same number of its steps."""
    distinct = np.unique(np.round((values[(values >= least) & (values <= most)] - least) / (most - least), 9))
    step = max(float(np.diff(distinct).min()) if len(distinct) > 1 else 1, 1e-3)
    size = step * math.ceil(1 / BINS / step)
    return least + (most - least) * np.arange(-step / 2, 1 + size, size)
