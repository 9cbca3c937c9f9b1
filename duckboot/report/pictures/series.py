"""A metric along time, as lines with bands."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from duckboot.report.lines import Line, Section
from duckboot.report.pictures.forests import forest, value_scale
from duckboot.report.pictures.shapes import MOST_SERIES, Band, Chart, Point, Rule, Series
from duckboot.report.pictures.timelines import Timeline, axis_for, timeline_of, usual_step
from duckboot.report.readout import Readout
from duckboot.support.arrays import Floats

FEWEST = 3  # periods that make a series
Placed = list[tuple[float, Line]]


def along_time(readout: Readout, section: Section) -> tuple[Chart | None, list[Line]]:
    """The chart, if a `by` column is a time, and the lines that have no place on it."""
    lines = section.lines
    found = (
        timeline_of(name, [line.place[name] for line in lines], readout.spec.inference.simultaneous)
        for name in readout.by
    )
    timeline = next((each for each in found if each and len(each.places) >= FEWEST), None)
    if timeline is None:
        return None, lines
    paths = _paths(readout, lines, timeline)
    if max(map(len, paths.values())) < FEWEST:
        return None, lines
    drawn = largest(paths, [sum(_units(line) for _, line in path) for path in paths.values()])
    places = np.array([place for path in drawn.values() for place, _ in path])
    shown = [line for path in drawn.values() for _, line in path]
    step = usual_step(places)
    chart = Chart(
        section.heading,
        axis_for(places, timeline.dated, readout.by_names[readout.by.index(timeline.column)]),
        value_scale(readout, section.relative, shown, readout.compares, upright=True),
        [series_of(name, colour, path, 1.5 * step) for colour, (name, path) in enumerate(drawn.items())],
        rules_of(readout, section),
        [each for path in drawn.values() for each in untrusted(path)],
        remark=cut(len(paths)),
        figures=[forest(readout, [replace(section, lines=_in_order(paths))], section.metric)],
    )
    return chart, [line for line in lines if line.place[timeline.column] not in timeline.places]


def _paths(readout: Readout, lines: Sequence[Line], timeline: Timeline) -> dict[str, Placed]:
    """By the name of each arm and other group."""
    paths: dict[str, Placed] = {}
    axis = readout.by.index(timeline.column)
    with_arms = readout.compares and len({(line.row.variant, line.row.control) for line in lines}) > 1
    for line in lines:
        if (place := timeline.places.get(line.place[timeline.column])) is not None:
            names = [name for column, name in enumerate(readout.labels(line.row)) if column != axis]
            names += [readout.arm(line.row)] if with_arms else []
            paths.setdefault(", ".join(names), []).append((place, line))
    return {name: sorted(path, key=lambda each: each[0]) for name, path in paths.items()}


def _in_order(paths: dict[str, Placed]) -> list[Line]:
    return [line for _, line in sorted((each for path in paths.values() for each in path), key=lambda each: each[0])]


def _units(line: Line) -> int:
    return line.row.variant_units if "verdict" in line.cells else line.row.units


def largest(paths: dict[str, Placed], sizes: Sequence[float]) -> dict[str, Placed]:
    """They keep their order, so that a group has one colour in every chart."""
    names = list(paths)
    kept = np.sort(np.argsort(-np.array(sizes), kind="stable")[:MOST_SERIES])
    return {names[place]: paths[names[place]] for place in kept}


def cut(count: int) -> str:
    return f"The largest {MOST_SERIES} of {count:,} series are drawn." if count > MOST_SERIES else ""


def columns_of(path: Placed, widest: float = np.inf) -> Floats:
    """The places, estimates, lows and highs, with a break wherever two places are more than `widest` apart."""
    columns = np.array([(place, *line.span) for place, line in path], dtype=float).T
    return np.insert(columns, np.flatnonzero(np.diff(columns[0]) > widest) + 1, np.nan, axis=1)


def series_of(name: str, colour: int, path: Placed, widest: float = np.inf) -> Series:
    x, y, low, high = columns_of(path, widest)
    return Series(name, colour, x, y, [Band(x, low, high)])


def rules_of(readout: Readout, section: Section) -> list[Rule]:
    rules = [Rule(0)] if readout.compares else []
    if section.relative and section.margin is not None:
        rules.append(Rule(section.margin, f"margin of {section.tolerance}", "bad"))
    elif (margin := section.lines[-1].margin) is not None:
        rules.append(Rule(margin, f"margin of {section.tolerance} of the last control", "bad"))
    return rules


def untrusted(path: Placed) -> list[Point]:
    known = ((place, line.span[0]) for place, line in path if line.invalid)
    return [Point(place, value, "invalid", "caution") for place, value in known if value is not None]
