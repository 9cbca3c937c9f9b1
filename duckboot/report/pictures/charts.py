"""A metric along time, as lines with bands."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from duckboot.metrics.plan import name_of
from duckboot.report.pictures.forests import forest_plot, value_scale
from duckboot.report.pictures.scales import TimeColumn, days_of, number_scale, read_time_column, time_scale, usual_step
from duckboot.report.pictures.shapes import MOST_SERIES, Band, Chart, ChartSeries, Point, Rule
from duckboot.report.readout import Readout
from duckboot.report.sections import Line, Section
from duckboot.report.wording import label
from duckboot.request import times
from duckboot.request.errors import UsageError
from duckboot.results.rows import Fan
from duckboot.support.arrays import Floats

FEWEST_PERIODS = 3  # periods that make a series
PlacedLines = list[tuple[float, Line]]


def time_chart(readout: Readout, section: Section) -> tuple[Chart | None, list[Line]]:
    """The chart, if a `by` column is a time, and the lines that have no place on it."""
    lines = section.lines
    found = (
        read_time_column(name, [line.place[name] for line in lines], readout.spec.inference.simultaneous)
        for name in readout.by
    )
    timeline = next((each for each in found if each and len(each.places) >= FEWEST_PERIODS), None)
    if timeline is None:
        return None, lines
    paths = _paths_by_name(readout, lines, timeline)
    if max(map(len, paths.values())) < FEWEST_PERIODS:
        return None, lines
    drawn = largest_paths(paths, [sum(_units(line) for _, line in path) for path in paths.values()])
    places = np.array([place for path in drawn.values() for place, _ in path])
    shown = [line for path in drawn.values() for _, line in path]
    step = usual_step(places)
    chart = Chart(
        section.heading,
        time_scale(places, timeline.dated, readout.by_names[readout.by.index(timeline.column)]),
        value_scale(readout, section.relative, shown, readout.compares, upright=True),
        [series_of(name, colour, path, 1.5 * step) for colour, (name, path) in enumerate(drawn.items())],
        reference_rules(readout, section),
        [each for path in drawn.values() for each in invalid_points(path)],
        remark=omission_remark(len(paths)),
        figures=[forest_plot(readout, [replace(section, lines=_in_order(paths))], section.metric)],
    )
    return chart, [line for line in lines if line.place[timeline.column] not in timeline.places]


def _paths_by_name(readout: Readout, lines: Sequence[Line], timeline: TimeColumn) -> dict[str, PlacedLines]:
    """By the name of each arm and other group."""
    paths: dict[str, PlacedLines] = {}
    axis = readout.by.index(timeline.column)
    with_arms = readout.compares and len({(line.row.variant, line.row.control) for line in lines}) > 1
    for line in lines:
        if (place := timeline.places.get(line.place[timeline.column])) is not None:
            names = [name for column, name in enumerate(readout.labels(line.row)) if column != axis]
            names += [readout.arm(line.row)] if with_arms else []
            paths.setdefault(", ".join(names), []).append((place, line))
    return {name: sorted(path, key=lambda each: each[0]) for name, path in paths.items()}


def _in_order(paths: dict[str, PlacedLines]) -> list[Line]:
    return [line for _, line in sorted((each for path in paths.values() for each in path), key=lambda each: each[0])]


def _units(line: Line) -> int:
    return line.row.variant_units if "verdict" in line.cells else line.row.units


def largest_paths(paths: dict[str, PlacedLines], sizes: Sequence[float]) -> dict[str, PlacedLines]:
    """They keep their order, so that a group has one colour in every chart."""
    names = list(paths)
    kept = np.sort(np.argsort(-np.array(sizes), kind="stable")[:MOST_SERIES])
    return {names[place]: paths[names[place]] for place in kept}


def omission_remark(count: int) -> str:
    return f"The largest {MOST_SERIES} of {count:,} series are drawn." if count > MOST_SERIES else ""


def path_coordinates(path: PlacedLines, widest: float = np.inf) -> Floats:
    """The places, estimates, lows and highs, with a break wherever two places are more than `widest` apart."""
    columns = np.array([(place, *line.span) for place, line in path], dtype=float).T
    return np.insert(columns, np.flatnonzero(np.diff(columns[0]) > widest) + 1, np.nan, axis=1)


def series_of(name: str, colour: int, path: PlacedLines, widest: float = np.inf) -> ChartSeries:
    x, y, low, high = path_coordinates(path, widest)
    return ChartSeries(name, colour, x, y, [Band(x, low, high)])


def reference_rules(readout: Readout, section: Section) -> list[Rule]:
    rules = [Rule(0)] if readout.compares else []
    if section.relative and section.margin is not None:
        rules.append(Rule(section.margin, f"margin of {section.tolerance}", "bad"))
    elif (margin := section.lines[-1].margin) is not None:
        rules.append(Rule(margin, f"margin of {section.tolerance} of the last control", "bad"))
    return rules


def invalid_points(path: PlacedLines) -> list[Point]:
    known = ((place, line.span[0]) for place, line in path if line.invalid)
    return [Point(place, value, "invalid", "caution") for place, value in known if value is not None]


# A forecast as a fan after its history.


def fan_chart(readout: Readout, section: Section) -> Chart | None:
    """None if no series has a forecast."""
    fans: dict[str, Fan] = {}
    paths: dict[str, PlacedLines] = {}
    for start, line in enumerate(section.lines):
        if own := readout.result.fans.get(line.position):
            name = ", ".join(readout.labels(line.row))
            fans[name], paths[name] = own, list(zip(_period_positions(own.coming), section.lines[start:], strict=False))
    if not fans:
        return None
    drawn = largest_paths(paths, [fmean([abs(line.span[0] or 0) for _, line in path]) for path in paths.values()])
    series = [each for colour, name in enumerate(drawn) for each in _fan_series(name, colour, fans[name], paths[name])]
    bounds = [ends for each in series for band in each.bands for ends in (band.low, band.high)]
    values = np.concatenate([*(each.y for each in series), *bounds])
    values = values[np.isfinite(values)]
    dated = next(iter(fans.values())).past.dtype.kind == "M"
    return Chart(
        section.heading,
        time_scale(np.concatenate([each.x for each in series]), dated, str(readout.spec.sampling.time)),
        number_scale(
            values.min(), values.max(), f"History, then the forecast with its {readout.interval}", upright=True
        ),
        series,
        remark=f"The darker part is the middle half of the range. {omission_remark(len(fans))}".rstrip(),
        figures=[forest_plot(readout, [section], section.metric)],
    )


def _period_positions(periods: np.ndarray) -> Floats:
    is_dated = periods.dtype.kind == "M"
    return (periods - np.datetime64(0, "s")) / np.timedelta64(1, "D") if is_dated else periods.astype(float)


def _fan_series(name: str, colour: int, own: Fan, path: PlacedLines) -> list[ChartSeries]:
    """An open side of the range ends where the middle half does."""
    x, y, low, high = path_coordinates(path)
    quartiles = own.quartiles[:, : len(x)]
    bands = [Band(x, *np.where(np.isinf([low, high]), quartiles, [low, high])), Band(x, *quartiles)]
    return [
        ChartSeries(name, colour, _period_positions(own.past), own.values),
        ChartSeries("", colour, x, y, bands, dashed=True),
    ]


# A sequential test day by day: the estimate's path, and what it must pass for a verdict.


def sequential_charts(readout: Readout, section: Section) -> list[Chart]:
    """One for each group and pair of arms."""
    found: dict[str, PlacedLines] = {}
    for line in section.lines:
        found.setdefault(readout.name(line.row, dated=False), []).append((days_of(line.row.look), line))
    start = min(days_of(row.look) for row in readout.rows)
    return [
        _sequential_chart(
            readout, section, ": ".join([section.heading, name] if len(found) > 1 else [section.heading]), own, start
        )
        for name, own in found.items()
    ]


def _sequential_chart(readout: Readout, section: Section, title: str, path: PlacedLines, start: float) -> Chart:
    """The axis runs to the plan's end, so that a young test looks young."""
    lines = [line for _, line in path]
    section = replace(section, lines=lines)
    chart = Chart(
        title,
        time_scale(start + np.arange(readout.spec.population.planned_days), True, "the planned days"),
        # The first looks are very wide, and would flatten the ones that matter.
        value_scale(readout, section.relative, lines[len(lines) // 3 :], with_zero=True, upright=True),
        [series_of("", 0, path)],
        reference_rules(readout, section),
        [*invalid_points(path), *_verdict_points(path)],
        remark="The guardrail is cleared once the whole band is on the safe side of the margin.",
        figures=[forest_plot(readout, [section], section.metric)],
    )
    if section.role == "guardrail":
        return chart
    # An interval leaves out zero just when the estimate is further from zero than from that bound.
    x, y, low, high = path_coordinates(path)
    boundary = Band(x, y - high, y - low)
    later = np.array([y, boundary.low, boundary.high])[:, len(lines) // 3 :]
    ends = [0, *later[np.isfinite(later)]]
    reach = 2 * max(map(abs, ends))
    ends += list(y[abs(y) < reach])
    caption = chart.y.caption.split()[0]
    scale = number_scale(min(ends), max(ends), caption, percent=section.relative, signed=True, upright=True)
    corrected = any(line.row.p_adjusted not in (None, line.row.p_value) for line in lines)
    remark = "With several comparisons, a verdict takes a little more than crossing the boundary." * corrected
    return replace(chart, y=scale, series=[replace(chart.series[0], bands=())], boundary=boundary, remark=remark)


def _verdict_points(path: PlacedLines) -> list[Point]:
    last = path[-1][1]
    return [
        Point(place, line.span[0], f"{last.cells['verdict']} since {line.row.look}", last.tone)
        for place, line in path
        if line.row.look == last.row.decided_on and line.span[0] is not None
    ]


# A survival curve, from the rows that one call gives for a list of times.


_SURVIVAL_CALL = re.compile(r"\s*survival\s*\(", re.IGNORECASE)


def survival_charts(readout: Readout) -> list[tuple[Chart, list[Section]]]:
    """Each curve, with the sections that it stands for."""
    if readout.spec.decision.history or readout.spec.inference.periods or readout.result.query:
        return []
    found = []
    for name in (
        name_of(each) for each in readout.spec.metrics if isinstance(each, str) and _SURVIVAL_CALL.match(each)
    ):
        own = {
            _metric(each)[len(name) + 1 :]: each for each in readout.sections if _metric(each).startswith(f"{name}.")
        }
        places, caption = _survival_times(list(own))
        if len(places) > 1:
            ordered = sorted(zip(places, own.values(), strict=True), key=lambda each: each[0])
            found.append((_survival_chart(readout, readout.title(name), ordered, caption), list(own.values())))
    return found


def _metric(section: Section) -> str:
    return section.lines[0].row.metric


def _survival_times(names: list[str]) -> tuple[list[float], str]:
    """From the ends of the rows' names, which are numbers or lengths of time."""
    try:
        return list(map(float, names)), "time"
    except ValueError:
        pass
    try:
        return [times.duration(each, "at", may_be_zero=True) / times.DAY for each in names], "days"
    except UsageError:
        return [], ""


def _survival_chart(readout: Readout, title: str, sections: Sequence[tuple[float, Section]], caption: str) -> Chart:
    """A comparison has no interval for an arm's own share, so its curves have no bands."""
    paths: dict[str, PlacedLines] = {}
    shares: dict[str, dict[float, float | None]] = {}
    for place, section in sections:
        for line in section.lines:
            for side in ("control", "variant") if readout.compares else ("",):
                name = ", ".join(filter(None, [readout.group(line.row), side and label(line.row[side])]))
                paths.setdefault(name, []).append((place, line))
                shares.setdefault(name, {})[place] = line.row[f"{side}_estimate" if side else "estimate"]
    sizes = [path[0][1].row["variant_units" if readout.compares else "units"] for path in paths.values()]
    series = [
        ChartSeries(name, colour, *np.array(list(shares[name].items()), dtype=float).T)
        if readout.compares
        else series_of(name, colour, path)
        for colour, (name, path) in enumerate(largest_paths(paths, sizes).items())
    ]
    quantity = "Share that outlasts the time" + ("" if readout.compares else f", with {readout.interval}")
    values = np.concatenate([[0, 1], *(each.y for each in series)])
    is_share = bool(np.nanmax(values) <= 1)
    return Chart(
        title,
        time_scale(np.array([place for place, _ in sections]), False, caption),
        number_scale(np.nanmin(values), np.nanmax(values), quantity, percent=is_share, padding=0.03, upright=True),
        series,
        remark=f"Straight lines join the times that were asked for. {omission_remark(len(paths))}".rstrip(),
        figures=[] if readout.compares else [forest_plot(readout, [section for _, section in sections])],
    )
