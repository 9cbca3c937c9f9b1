"""A forecast as a fan after its history."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from duckboot.report.readout import Line, Readout, Section
from duckboot.results.rows import Fan


def fans_of(readout: Readout, section: Section) -> list[tuple[Fan, list[Line]]]:
    """Each series that has a forecast, with its lines."""
    return [
        (fan, section.lines[place : place + len(fan.coming)])
        for place, line in enumerate(section.lines)
        if (fan := readout.fans.get(id(line.row)))
    ]


def largest(fans: list[tuple[Fan, list[Line]]], count: int) -> list[tuple[Fan, list[Line]]]:
    """They keep their order, so that a group has one colour in every panel."""
    sizes = np.array([np.mean([abs(line.span[0] or 0) for line in lines]) for _, lines in fans])
    return [fans[place] for place in np.sort(np.argsort(-sizes)[:count])]


def draw_fan(axes: Axes, fan: Fan, lines: list[Line], colour: str) -> Line2D:
    """The range is light and its middle half darker. An open side ends where the middle half does."""
    point, low, high = np.array([line.span for line in lines], dtype=float).T
    low, high = np.where(np.isinf([low, high]), fan.quartiles, [low, high])
    known = np.isfinite(fan.values)
    alone = known & ~np.append(known[1:], False) & ~np.append(False, known[:-1])
    [history] = axes.plot(fan.past, fan.values, color=colour, linewidth=1.1, marker=".", markevery=alone.tolist())
    for ends, alpha in (((low, high), 0.16), (fan.quartiles, 0.24)):
        if len(lines) > 1:
            axes.fill_between(fan.coming, *ends, color=colour, alpha=alpha, linewidth=0)
        else:
            axes.vlines(fan.coming, *ends, color=colour, alpha=alpha, linewidth=9)
    axes.plot(fan.coming, point, color=colour, linewidth=1.3, dashes=(3, 1), marker="." if len(lines) < 4 else "")
    return history
