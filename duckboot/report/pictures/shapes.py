"""A picture is a Forest or a Chart. Both are plain data, as are their parts and the chapters that hold them."""

from collections.abc import Sequence

import numpy as np

from duckboot.report.pictures.scales import AxisScale
from duckboot.report.wording import Span
from duckboot.support.arrays import Floats
from duckboot.support.records import record

MOST_SERIES = 6  # as many as there are colours that most readers can tell apart
MOST_COHORTS = 24  # series that have an order in time, which a ramp of colours or a grid can show
MOST_DOTS = 45


@record
class SideFigure:
    """A SideFigure stands beside a row's main figure: an arm's own estimate, or a count of units."""

    name: str
    value: str
    units: str = ""


@record
class ReplicateHistogram:
    """A ReplicateHistogram shows how a row's value varies over the resamples."""

    edges: Floats
    heights: Floats  # the tallest is 1


@record
class Mark:
    """A Mark is one row of a forest plot: the `span` to draw, and the text around it."""

    name: str
    span: Span
    figure: str
    interval: str = ""
    tone: str = "clear"
    verdict: str = ""
    difference: str = ""  # if the figure is a lift
    tests: str = ""  # its p-values
    aim: str = ""  # its goal or margin
    doubts: str = ""
    notes: str = ""  # their numbers
    levels: Sequence[SideFigure] = ()
    margin: float | None = None  # harm lies on the side of it that is away from zero
    is_total: bool = False
    is_invalid: bool = False
    histogram: ReplicateHistogram | None = None
    part: int | None = None  # in an overview, the position of the part of the report that has its detail
    shrunk: float | None = None  # in an overview, the value that shrinkage moves the estimate to


@record
class Block:
    """A Block holds the rows of one metric or, if it has no heading, one row for each of several metrics."""

    heading: str
    marks: Sequence[Mark]
    aim: str = ""


@record
class Forest:
    """A Forest is a forest plot: intervals on one scale, each on a row of its own."""

    title: str
    scale: AxisScale
    blocks: Sequence[Block]
    naming: str  # the headings of the names, the levels and the figures
    levels: Sequence[str]
    quantity: str
    has_zero: bool = False
    has_bars: bool = False  # from zero, for parts of a whole
    interval_name: str = ""  # such as "95% interval"
    verdict_name: str = "verdict"  # the heading of the verdicts

    @property
    def marks(self) -> list[Mark]:
        return [mark for block in self.blocks for mark in block.marks]

    @property
    def is_figure(self) -> bool:
        """Return whether the plot holds a single estimate, which a page shows as a tile and not as a table."""
        [mark, *others] = self.marks
        return not (others or mark.verdict) and (mark.is_total or not mark.name)


@record
class Band:
    """A Band is the shaded area between two curves."""

    x: Floats
    low: Floats
    high: Floats


@record
class ChartSeries:
    """A ChartSeries is one line of a chart, with its bands. NaN breaks a line or a band."""

    name: str
    colour: int
    x: Floats
    y: Floats
    bands: Sequence[Band] = ()  # a later one lies within an earlier one
    dashed: bool = False

    @property
    def dots(self) -> list[int]:
        """Return the indexes of the values that get a dot: all in a short series, or else those with no neighbour."""
        dotted = [run for run in unbroken_runs(self.x, self.y) if len(self.x) <= MOST_DOTS or run.stop - run.start == 1]
        return [index for run in dotted for index in range(run.start, run.stop)]


@record
class Rule:
    """A Rule is a horizontal line to read a series against, such as zero or a margin."""

    y: float
    text: str = ""
    tone: str = "unclear"


@record
class Point:
    """A Point marks one place on a chart. The legend has its text."""

    x: float
    y: float
    text: str
    tone: str


@record
class Chart:
    """A Chart has series along an ordered axis, which is usually time."""

    title: str
    x: AxisScale
    y: AxisScale
    series: Sequence[ChartSeries]
    rules: Sequence[Rule] = ()
    points: Sequence[Point] = ()
    boundary: Band | None = None  # an estimate within it could be chance
    remark: str = ""
    figures: Sequence[Forest] = ()  # its rows, for a reader who wants the numbers
    naming: str = ""  # the columns that its series are named by

    @property
    def panels(self) -> list[list[ChartSeries]]:
        """Return the series of each colour, for a page to draw as separate charts, or [] if one chart will do.

        More than two series with bands would hide one another. A chart with marked points is never split.
        """
        colours = dict.fromkeys(series.colour for series in self.series)
        if self.points or sum(bool(series.bands) for series in self.series) <= 2:
            return []
        return [[series for series in self.series if series.colour == colour] for colour in colours]


Picture = Forest | Chart


@record
class TextTable:
    """A TextTable has cells that are ready to show. `numeric` says which columns align to the right."""

    headings: Sequence[str]
    numeric: Sequence[bool]
    rows: Sequence[Sequence[str]]


@record
class Chapter:
    """A Chapter is one part of a page: a heading, an opening sentence, and pictures or a table."""

    heading: str = ""
    lead: str = ""
    pictures: Sequence[Picture] = ()
    table: TextTable | None = None


def unbroken_runs(*columns: Floats) -> list[slice]:
    """Return a slice for each stretch in which no column is NaN.

    A line or a band is drawn one stretch at a time, so that a missing value leaves a gap.
    """
    known = np.concatenate([[False], ~np.isnan(columns).any(axis=0), [False]])
    edges = np.flatnonzero(np.diff(known))
    return [slice(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]
