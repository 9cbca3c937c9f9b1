"""A sequential test day by day: the estimate's path, and what it must pass for a verdict."""

from dataclasses import replace

import numpy as np

from duckboot.report.lines import Section
from duckboot.report.pictures.forests import forest, value_scale
from duckboot.report.pictures.scales import numbers
from duckboot.report.pictures.series import Placed, columns_of, rules_of, series_of, untrusted
from duckboot.report.pictures.shapes import Band, Chart, Point
from duckboot.report.pictures.timelines import axis_for, days_of
from duckboot.report.readout import Readout


def paths(readout: Readout, section: Section) -> list[Chart]:
    """One for each group and pair of arms."""
    found: dict[str, Placed] = {}
    for line in section.lines:
        found.setdefault(readout.name(line.row, dated=False), []).append((days_of(line.row.look), line))
    start = min(days_of(row.look) for row in readout.rows)
    return [
        _path(readout, section, ": ".join([section.heading, name] if len(found) > 1 else [section.heading]), own, start)
        for name, own in found.items()
    ]


def _path(readout: Readout, section: Section, title: str, path: Placed, start: float) -> Chart:
    """The axis runs to the plan's end, so that a young test looks young."""
    lines = [line for _, line in path]
    section = replace(section, lines=lines)
    chart = Chart(
        title,
        axis_for(start + np.arange(readout.spec.population.planned_days), True, "the planned days"),
        # The first looks are very wide, and would flatten the ones that matter.
        value_scale(readout, section.relative, lines[len(lines) // 3 :], with_zero=True, upright=True),
        [series_of("", 0, path)],
        rules_of(readout, section),
        [*untrusted(path), *_decided(path)],
        remark="The guardrail is cleared once the whole band is on the safe side of the margin.",
        figures=[forest(readout, [section], section.metric)],
    )
    if section.role == "guardrail":
        return chart
    # An interval leaves out zero just when the estimate is further from zero than from that bound.
    x, y, low, high = columns_of(path)
    boundary = Band(x, y - high, y - low)
    later = np.array([y, boundary.low, boundary.high])[:, len(lines) // 3 :]
    ends = [0, *later[np.isfinite(later)]]
    reach = 2 * max(map(abs, ends))
    ends += list(y[abs(y) < reach])
    caption = chart.y.caption.split()[0]
    scale = numbers(min(ends), max(ends), caption, percent=section.relative, signed=True, upright=True)
    corrected = any(line.row.p_adjusted not in (None, line.row.p_value) for line in lines)
    remark = "With several comparisons, a verdict takes a little more than crossing the boundary." * corrected
    return replace(chart, y=scale, series=[replace(chart.series[0], bands=())], boundary=boundary, remark=remark)


def _decided(path: Placed) -> list[Point]:
    last = path[-1][1]
    return [
        Point(place, line.span[0], f"{last.cells['verdict']} since {line.row.look}", last.tone)
        for place, line in path
        if line.row.look == last.row.decided_on and line.span[0] is not None
    ]
