"""The two kinds of picture, and the chapters that hold them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duckboot.report.pictures.scales import AxisScale
from duckboot.report.wording import Span
from duckboot.support.arrays import Floats

MOST_SERIES = 6  # as many as there are colours that most readers can tell apart
MOST_DOTS = 45


@dataclass(frozen=True)
class SideFigure:
    """An arm's own estimate, beside a comparison."""

    name: str
    value: str
    units: str = ""


@dataclass(frozen=True)
class ReplicateHistogram:
    edges: Floats
    heights: Floats  # the tallest is 1


@dataclass(frozen=True)
class Mark:
    """A row of a forest plot."""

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
    histogram: ReplicateHistogram | None = None


@dataclass(frozen=True)
class Block:
    """The rows of one metric, or with no heading, a row for each of several."""

    heading: str
    marks: Sequence[Mark]
    aim: str = ""


@dataclass(frozen=True)
class Forest:
    """Intervals on one scale, each on a row of its own."""

    title: str
    scale: AxisScale
    blocks: Sequence[Block]
    naming: str  # the headings of the names, the levels and the figures
    levels: Sequence[str]
    quantity: str
    has_zero: bool = False
    has_bars: bool = False  # from zero, for parts of a whole

    @property
    def marks(self) -> list[Mark]:
        return [mark for block in self.blocks for mark in block.marks]

    @property
    def is_figure(self) -> bool:
        """Whether it holds one number, which needs no table."""
        [mark, *others] = self.marks
        return not (others or mark.verdict) and (mark.is_total or not mark.name)


@dataclass(frozen=True)
class Band:
    x: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class ChartSeries:
    """NaN breaks a line or a band."""

    name: str
    colour: int
    x: Floats
    y: Floats
    bands: Sequence[Band] = ()  # a later one lies within an earlier one
    dashed: bool = False

    @property
    def dots(self) -> list[int]:
        """The values that get one. A long series is a plain line, but a value between two breaks has no line."""
        dotted = [run for run in unbroken_runs(self.x, self.y) if len(self.x) <= MOST_DOTS or run.stop - run.start == 1]
        return [place for run in dotted for place in range(run.start, run.stop)]


@dataclass(frozen=True)
class Rule:
    """A level to read a series against."""

    y: float
    text: str = ""
    tone: str = "unclear"


@dataclass(frozen=True)
class Point:
    """A place worth marking. The legend has its text."""

    x: float
    y: float
    text: str
    tone: str


@dataclass(frozen=True)
class Chart:
    """Series along an ordered axis."""

    title: str
    x: AxisScale
    y: AxisScale
    series: Sequence[ChartSeries]
    rules: Sequence[Rule] = ()
    points: Sequence[Point] = ()
    boundary: Band | None = None  # an estimate within it could be chance
    remark: str = ""
    figures: Sequence[Forest] = ()  # its rows, for a reader who wants the numbers

    @property
    def panels(self) -> list[list[ChartSeries]]:
        """Each colour's series, if the bands would hide one another and so need a panel each where there is room."""
        colours = dict.fromkeys(each.colour for each in self.series)
        if self.points or sum(bool(each.bands) for each in self.series) <= 2:
            return []
        return [[each for each in self.series if each.colour == colour] for colour in colours]


Picture = Forest | Chart


@dataclass(frozen=True)
class TextTable:
    headings: Sequence[str]
    numeric: Sequence[bool]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Chapter:
    heading: str = ""
    lead: str = ""
    pictures: Sequence[Picture] = ()
    table: TextTable | None = None


def unbroken_runs(*columns: Floats) -> list[slice]:
    """The stretches in which no column is NaN."""
    known = np.concatenate([[False], ~np.isnan(columns).any(axis=0), [False]])
    edges = np.flatnonzero(np.diff(known))
    return [slice(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]
