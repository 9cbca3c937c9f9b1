"""Pictures' coordinates are turned into SVG paths here. All are in percent, so that a picture fits any width."""

import numpy as np

from duckboot.report.pictures.scales import AxisScale
from duckboot.report.pictures.shapes import Band, Chart, ChartSeries, ReplicateHistogram, unbroken_runs
from duckboot.support.arrays import Floats


def at(scale: AxisScale, value: float) -> float:
    """Return how far along the axis a value lies, in percent."""
    return round(100 * scale.share(value), 2)


def _points(chart: Chart, x: Floats, y: Floats) -> list[str]:
    """Return each point as "x,y" for an SVG path, in percent of the chart's width and height from its top left.

    A point beyond the scale stays beyond it, so that a line leaves at its true slope. It is kept within 50 chart
    heights of the top, so that an infinite bound has a coordinate.
    """
    across = (x - chart.x.low) / (chart.x.high - chart.x.low)
    down = np.clip((chart.y.high - y) / (chart.y.high - chart.y.low), -50, 50)
    return [f"{100 * a:.2f},{100 * b:.1f}" for a, b in zip(across, down, strict=True)]


def line(chart: Chart, x: Floats, y: Floats) -> str:
    """Return the SVG path of a line, which breaks at NaN."""
    return "".join(f"M{' '.join(_points(chart, x[run], y[run]))}" for run in unbroken_runs(x, y))


def dots(chart: Chart, series: ChartSeries) -> str:
    """Return an SVG path of strokes without length, which round caps turn into the series' dots."""
    return "".join(f"M{point}h0" for point in _points(chart, series.x[series.dots], series.y[series.dots]))


def area(chart: Chart, band: Band) -> str:
    """Return the SVG path that encloses a band."""
    return "".join(f"M{' '.join(outline)}z" for outline in _outlines(chart, band) if len(outline) > 2)


def whiskers(chart: Chart, band: Band) -> str:
    """Return the SVG path of an upright stroke for each of the band's lone values, which have no area."""
    return "".join(f"M{' '.join(outline)}" for outline in _outlines(chart, band) if len(outline) == 2)


def _outlines(chart: Chart, band: Band) -> list[list[str]]:
    """Return the points around each unbroken stretch of the band: along its lows, and back along its highs."""
    return [
        _points(chart, band.x[run], band.low[run]) + _points(chart, band.x[run], band.high[run])[::-1]
        for run in unbroken_runs(band.x, band.low, band.high)
    ]


def silhouette(scale: AxisScale, histogram: ReplicateHistogram) -> str:
    """Return the SVG path of a histogram's outline, which stands on the middle of its row.

    The row is 100 high and is measured downwards, so the outline rises from 50 and its tallest bin ends at 4.
    """
    edges = [at(scale, edge) for edge in histogram.edges]
    steps = (f"V{50 - 46 * height:.0f}H{edge}" for height, edge in zip(histogram.heights, edges[1:], strict=True))
    return f"M{edges[0]},50{''.join(steps)}V50z"
