"""Charts along time are made here: a metric by period, a forecast's fan, a sequential test, and a survival curve."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from duckboot.metrics.plan import metric_name
from duckboot.report.pictures.forests import forest_plot, quantity_name, value_scale
from duckboot.report.pictures.scales import (
    TimeAxis,
    days_of,
    find_timeline,
    number_scale,
    read_timeline,
    time_scale,
    usual_step,
)
from duckboot.report.pictures.shapes import MOST_COHORTS, MOST_SERIES, Band, Chart, ChartSeries, Point, Rule
from duckboot.report.readout import Readout
from duckboot.report.sections import Line, Section
from duckboot.report.wording import isolate_name, label
from duckboot.request import times
from duckboot.request.errors import UsageError
from duckboot.results.rows import Fan
from duckboot.support.arrays import Floats

FEWEST_PERIODS = 3  # periods that make a series
PlacedLines = list[tuple[float, Line]]  # a path: the lines of one series, each with its place on the axis
_BOUNDARY_REACH = 6  # the last day's standard errors within which a boundary is kept on the scale
_BREAK = 1.5  # a line breaks where two places are more than this many usual steps apart


def time_chart(readout: Readout, section: Section) -> tuple[Chart | None, list[Line]]:
    """Return a chart of the metric along a `by` column that is a time, and the lines that have no place on it.

    The chart is None if no column is a time, or if no series has enough periods. The lines that have no place are those
    whose label is not a time, such as a total's. Without a chart, they are all the lines.
    """
    lines = section.lines
    columns = {name: [line.place[name] for line in lines] for name in readout.by}
    timeline = find_timeline(columns, readout.spec.inference.simultaneous, FEWEST_PERIODS)
    if timeline is None:
        return None, lines
    with_arms = readout.compares and len({(line.row.variant, line.row.control) for line in lines}) > 1
    paths = _paths_by_name(readout, lines, timeline, with_arms)
    if max(map(len, paths.values())) < FEWEST_PERIODS:
        return None, lines
    headings = dict(zip(readout.by, map(isolate_name, readout.by_names), strict=True))
    others = [name for name in readout.by if name not in timeline.columns]
    are_cohorts = len(others) == 1 and not with_arms and read_timeline(others[0], columns[others[0]])
    most = MOST_COHORTS if are_cohorts else MOST_SERIES
    drawn = largest_paths(paths, [sum(_units(line) for _, line in path) for path in paths.values()], most)
    places = np.array([place for path in drawn.values() for place, _ in path])
    shown = [line for path in drawn.values() for _, line in path]
    placed = [line for line in lines if timeline.place(line.place) is not None]
    step = usual_step(places)
    naming = [headings[name] for name in others]
    if with_arms:
        naming.append(label(readout.spec.population.variant))
    chart = Chart(
        section.heading,
        timeline.scale(places, " and ".join(headings[name] for name in timeline.columns)),
        value_scale(readout, section.relative, shown, readout.compares, upright=True),
        [series_of(name, colour, path, _BREAK * step) for colour, (name, path) in enumerate(drawn.items())],
        reference_rules(readout, section),
        [point for path in drawn.values() for point in invalid_points(path)],
        remark=omission_remark(len(paths), most),
        figures=[forest_plot(readout, [replace(section, lines=placed)], section.metric)],
        naming=", ".join(naming),
    )
    return chart, [line for line in lines if timeline.place(line.place) is None]


def _paths_by_name(
    readout: Readout, lines: Sequence[Line], timeline: TimeAxis, with_arms: bool
) -> dict[str, PlacedLines]:
    """Return the series of a chart along time: for each one's name, its lines in order, with their places on the axis.

    A line whose labels have no place on the `timeline` is left out. A series is named by its other `by` labels and,
    `with_arms`, by its arm.
    """
    paths: dict[str, PlacedLines] = {}
    for line in lines:
        if (place := timeline.place(line.place)) is not None:
            labels = zip(readout.by, readout.labels(line.row), strict=False)
            names = [text for column, text in labels if column not in timeline.columns]
            if with_arms:
                names.append(readout.arm(line.row))
            paths.setdefault(", ".join(names), []).append((place, line))
    return {name: sorted(path, key=lambda placed: placed[0]) for name, path in paths.items()}


def _units(line: Line) -> int:
    """Return the units behind a line, which in a comparison are the variant's, to rank a chart's series by size."""
    return line.row.variant_units if "verdict" in line.cells else line.row.units


def largest_paths(
    paths: dict[str, PlacedLines], sizes: Sequence[float], most: int = MOST_SERIES
) -> dict[str, PlacedLines]:
    """Return the series that a chart draws: the `most` with the largest `sizes`, since colours are few.

    A path is the lines of one series, each with its place on the axis. Those that are kept stay in their order.
    """
    names = list(paths)
    kept = np.sort(np.argsort(-np.array(sizes), kind="stable")[:most])
    return {names[index]: paths[names[index]] for index in kept}


def omission_remark(count: int, most: int = MOST_SERIES) -> str:
    """Return a sentence that says that only some of `count` series are drawn, or "" if all are."""
    return f"The largest {most} of {count:,} series are drawn." if count > most else ""


def path_coordinates(path: PlacedLines, widest: float = np.inf) -> Floats:
    """Return the points of one series of a chart, as [4, point]: their places on the axis, estimates, lows and highs.

    A column of NaN is put in wherever two places are more than `widest` apart, so that the drawn line has a gap there.
    """
    columns = np.array([(place, *line.span) for place, line in path], dtype=float).T
    return np.insert(columns, np.flatnonzero(np.diff(columns[0]) > widest) + 1, np.nan, axis=1)


def series_of(name: str, colour: int, path: PlacedLines, widest: float = np.inf) -> ChartSeries:
    x, y, low, high = path_coordinates(path, widest)
    return ChartSeries(name, colour, x, y, [Band(x, low, high)])


def reference_rules(readout: Readout, section: Section) -> list[Rule]:
    """Return the horizontal lines to read a chart against: zero for a comparison, and a guardrail's margin.

    A margin is a share of the control's estimate. On a chart of differences it therefore varies along the axis, and the
    one for the last line is drawn.
    """
    rules = [Rule(0)] if readout.compares else []
    if section.relative and section.margin is not None:
        rules.append(Rule(section.margin, f"margin of {section.tolerance}", "bad"))
    elif (margin := section.lines[-1].margin) is not None:
        rules.append(Rule(margin, f"margin of {section.tolerance} of the last control", "bad"))
    return rules


def invalid_points(path: PlacedLines) -> list[Point]:
    """Return a marker for each of the path's comparisons that is invalid."""
    known = ((place, line.span[0]) for place, line in path if line.invalid)
    return [Point(place, value, "invalid", "caution") for place, value in known if value is not None]


# A forecast as a fan after its history.


def fan_chart(readout: Readout, section: Section) -> Chart | None:
    """Return a chart of each group's history and then its forecast and range, or None if no group has a forecast."""
    fans: dict[str, Fan] = {}
    paths: dict[str, PlacedLines] = {}
    for start, line in enumerate(section.lines):
        if fan := readout.result.fans.get(line.position):
            name = ", ".join(readout.labels(line.row))
            # A fan (a group's history and coming periods) belongs to the first of the group's lines, one a period.
            fans[name], paths[name] = fan, list(zip(_period_positions(fan.coming), section.lines[start:], strict=False))
    if not fans:
        return None
    drawn = largest_paths(paths, [fmean([abs(line.span[0] or 0) for _, line in path]) for path in paths.values()])
    series = [part for colour, name in enumerate(drawn) for part in _fan_series(name, colour, fans[name], paths[name])]
    bounds = [ends for part in series for band in part.bands for ends in (band.low, band.high)]
    values = np.concatenate([*(part.y for part in series), *bounds])
    values = values[np.isfinite(values)]
    dated = next(iter(fans.values())).past.dtype.kind == "M"
    return Chart(
        section.heading,
        time_scale(np.concatenate([part.x for part in series]), dated, str(readout.spec.sampling.time)),
        number_scale(
            values.min(), values.max(), f"History, then the forecast with its {readout.interval}", upright=True
        ),
        series,
        remark=f"The darker part is the middle half of the range. {omission_remark(len(fans))}".rstrip(),
        figures=[forest_plot(readout, [section], section.metric)],
        naming=_group_columns(readout),
    )


def _group_columns(readout: Readout) -> str:
    return ", ".join(map(isolate_name, readout.by_names))


def _period_positions(periods: np.ndarray) -> Floats:
    """Return the periods' places on an axis: dates as days since 1970, and numbers as they are."""
    is_dated = periods.dtype.kind == "M"
    return (periods - np.datetime64(0, "s")) / np.timedelta64(1, "D") if is_dated else periods.astype(float)


def _fan_series(name: str, colour: int, fan: Fan, path: PlacedLines) -> list[ChartSeries]:
    """Return the two series that a chart draws for one group's forecast: its history, and its coming periods.

    `fan` has the history and the forecast's quartiles, and `path` the result's line for each coming period. The second
    series has a band for the range, and one between the quartiles. An infinite bound is drawn at its quartile.
    """
    x, y, low, high = path_coordinates(path)
    quartiles = fan.quartiles[:, : len(x)]
    bands = [Band(x, *np.where(np.isinf([low, high]), quartiles, [low, high])), Band(x, *quartiles)]
    return [
        ChartSeries(name, colour, _period_positions(fan.past), fan.values),
        ChartSeries("", colour, x, y, bands, dashed=True),
    ]


# A sequential test day by day: the estimate's path, and what it must pass for a verdict.


def sequential_charts(readout: Readout, section: Section) -> list[Chart]:
    """Return a chart of a sequential test day by day, for each group and pair of arms in the section.

    One with no estimate yet gets no chart, since the line at zero would pass for its path.
    """
    paths: dict[str, PlacedLines] = {}
    for line in section.lines:
        paths.setdefault(readout.phrase(line.row), []).append((days_of(line.row.look), line))
    start = min(days_of(row.look) for row in readout.rows)
    return [
        _sequential_chart(
            readout, section, ": ".join([section.heading, name] if len(paths) > 1 else [section.heading]), path, start
        )
        for name, path in paths.items()
        if any(line.span[0] is not None for _, line in path)
    ]


def _sequential_chart(readout: Readout, section: Section, title: str, path: PlacedLines, start: float) -> Chart:
    """Return a chart of one comparison's estimate at each daily look, and of what it must pass for a verdict.

    A guardrail shows its interval against its margin. Any other metric shows the boundary within which the estimate
    could be chance. The axis runs from `start` to the plan's end, so that a young test looks young. `path` has the
    comparison's line at each look, with its day. Those days and `start` are counted since 1970.
    """
    lines = [line for _, line in path]
    section = replace(section, lines=lines)
    chart = Chart(
        title,
        time_scale(start + np.arange(readout.spec.population.planned_days), dated=True, caption="the planned days"),
        # The first third of the looks do not set the scale: they are very wide, and would flatten the others.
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
    # In a test's first days the boundary is so far out that it would flatten the path, so it runs off the scale.
    last = lines[-1].row
    error = (last.std_error or np.inf) / (last.control_estimate if section.relative and last.control_estimate else 1)
    later[1:] = np.clip(later[1:], -_BOUNDARY_REACH * error, _BOUNDARY_REACH * error)
    ends = [0, *later[np.isfinite(later)]]
    # An early estimate widens the scale only if it is less than twice as far from zero as the later values reach.
    reach = 2 * max(map(abs, ends))
    ends += list(y[abs(y) < reach])
    caption = quantity_name(readout, section.relative)
    scale = number_scale(min(ends), max(ends), caption, percent=section.relative, signed=True, upright=True)
    corrected = any(line.row.p_adjusted not in (None, line.row.p_value) for line in lines)
    remark = "With several comparisons, a verdict takes a little more than crossing the boundary." if corrected else ""
    return replace(chart, y=scale, series=[replace(chart.series[0], bands=())], boundary=boundary, remark=remark)


def _verdict_points(path: PlacedLines) -> list[Point]:
    """Return a marker for a sequential test's chart, on the day when the present verdict began, or [] if there is none.

    `path` has one comparison's line at each daily look, with its place on the axis.
    """
    last = path[-1][1]
    return [
        Point(place, line.span[0], f"{last.cells['verdict']} since {line.row.look}", last.tone)
        for place, line in path
        if line.row.look == last.row.decided_on and line.span[0] is not None
    ]


# A survival curve, from the rows that one call gives for a list of times.


_SURVIVAL_CALL = re.compile(r"\s*survival\s*\(", re.IGNORECASE)


def survival_charts(readout: Readout) -> list[tuple[Chart, list[Section]]]:
    """Return a curve for each metric that calls survival() at several times, with the sections that it stands for.

    Such a call gives a section for each time, named for the metric and the time, as in "kept.30". There are no curves
    for a sequential test's history, a forecast or a whole query.
    """
    if readout.is_history or readout.is_forecast or readout.result.query:
        return []
    charts = []
    calls = [metric for metric in readout.spec.metrics if isinstance(metric, str) and _SURVIVAL_CALL.match(metric)]
    for name in map(metric_name, calls):
        at = {row_name: output for row_name, (call, output) in readout.result.outputs.items() if call == name}
        sections = [section for section in readout.sections if _metric(section) in at]
        places, caption = _survival_times([at[_metric(section)] for section in sections])
        if len(places) > 1:
            ordered = sorted(zip(places, sections, strict=True), key=lambda placed: placed[0])
            charts.append((_survival_chart(readout, readout.title(name), ordered, caption), sections))
    return charts


def _metric(section: Section) -> str:
    return section.lines[0].row.metric


def _survival_times(names: list[str]) -> tuple[list[float], str]:
    """Return the times that the names spell, as numbers or as lengths in days, and a caption for their axis.

    If the names are neither, there are no times.
    """
    try:
        return list(map(float, names)), "time"
    except ValueError:
        pass
    try:
        return [times.duration(name, "at", may_be_zero=True) / times.DAY for name in names], "days"
    except UsageError:
        return [], ""


def _survival_chart(readout: Readout, title: str, sections: Sequence[tuple[float, Section]], caption: str) -> Chart:
    """Return a chart of the share that survives, with a curve for each group and arm.

    `sections` has each time with its section. A comparison has no interval for an arm's own share, so its curves have
    no bands.
    """
    paths: dict[str, PlacedLines] = {}
    shares: dict[str, dict[float, float | None]] = {}
    for place, section in sections:
        for line in section.lines:
            for side in ("control", "variant") if readout.compares else ("",):
                name = ", ".join(filter(None, [readout.group(line.row), side and label(line.row[side])]))
                paths.setdefault(name, []).append((place, line))
                shares.setdefault(name, {})[place] = line.row[f"{side}_estimate" if side else "estimate"]
    sizes = [_units(path[0][1]) for path in paths.values()]
    series = [
        ChartSeries(name, colour, *np.array(list(shares[name].items()), dtype=float).T)
        if readout.compares
        else series_of(name, colour, path)
        for colour, (name, path) in enumerate(largest_paths(paths, sizes).items())
    ]
    quantity = "Share that outlasts the time" + ("" if readout.compares else f", with {readout.interval}")
    values = np.concatenate([[0, 1], *(curve.y for curve in series)])
    variant = readout.spec.population.variant
    is_share = bool(np.nanmax(values) <= 1)
    return Chart(
        title,
        time_scale(np.array([place for place, _ in sections]), dated=False, caption=caption),
        number_scale(np.nanmin(values), np.nanmax(values), quantity, percent=is_share, padding=0.03, upright=True),
        series,
        remark=f"Straight lines join the times that were asked for. {omission_remark(len(paths))}".rstrip(),
        figures=[] if readout.compares else [forest_plot(readout, [section for _, section in sections])],
        naming=", ".join(filter(None, [_group_columns(readout), label(variant) if variant else ""])),
    )
