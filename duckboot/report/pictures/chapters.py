"""A result's pictures are chosen here, and put in order."""

from collections.abc import Sequence
from dataclasses import replace

from duckboot.report.pictures.charts import fan_chart, sequential_charts, survival_charts, time_chart
from duckboot.report.pictures.forests import forest_plot, leaderboard
from duckboot.report.pictures.shapes import Chapter, Chart, Picture
from duckboot.report.readout import ROLES, Readout
from duckboot.report.sections import Section
from duckboot.request.errors import count_noun

MOST_HISTOGRAMS = 24
MOST_PATHS = 24
_HEADINGS = {"primary": "Primary metrics", "guardrail": "Guardrails", "secondary": "Exploratory metrics"}


def chapters(readout: Readout, histograms: bool = False) -> list[Chapter]:
    """Return a result's pictures in chapters, each of which is a heading and what a page shows under it.

    There is one for each role of metric (primary, guardrail, exploratory) and, with `history`, one for a sequential
    test's daily looks. With `histograms`, each row's replicates are drawn behind its interval, unless the result is a
    forecast or a sequential test, or has more than MOST_HISTOGRAMS rows.
    """
    if len(readout.rows) > MOST_HISTOGRAMS or readout.last_look or readout.is_forecast:
        histograms = False
    has_roles = readout.has_goals or readout.spec.decision.primary
    pictured = []
    for role in ROLES:
        if sections := [section for section in readout.sections if section.role == role]:
            latest = [_latest(readout, section) for section in sections] if readout.is_history else sections
            pictures = _pictures(readout, [section for section in latest if section.lines], histograms)
            pictured.append(Chapter(_HEADINGS[role] if has_roles else "", _lead(readout, sections), pictures))
    with_history = readout.sections if readout.is_history else []
    if charts := [chart for section in with_history for chart in sequential_charts(readout, section)]:
        lead = ""
        if len(charts) > MOST_PATHS:
            lead = f"The first {MOST_PATHS} of {len(charts):,} are drawn; a CSV holds them all."
        pictured.append(Chapter("Day by day", lead, charts[:MOST_PATHS]))
    return pictured


def picture_of(readout: Readout, section: Section) -> Picture:
    """Return the one picture that says most about a metric: a chart if it has one, and else a forest plot.

    This is for `plot()` when the caller has given one Axes for each metric.
    """
    if readout.is_history and len(charts := sequential_charts(readout, section)) == 1:
        return charts[0]
    section = _latest(readout, section)
    return _split_off_chart(readout, section)[0] or forest_plot(readout, [section], section.heading)


def _latest(readout: Readout, section: Section) -> Section:
    return replace(section, lines=readout.current(section))


def _split_off_chart(readout: Readout, section: Section) -> tuple[Chart | None, Section]:
    """Return the section's chart along time, or None, and a section of the lines that the chart does not show.

    The caller draws those lines, such as an overall row, in a forest plot. Without a chart, they are all the lines.
    """
    if readout.is_forecast:
        chart = fan_chart(readout, section)
        return chart, replace(section, lines=[]) if chart else section
    chart, rest = time_chart(readout, section)
    return chart, replace(section, lines=rest)


def _pictures(readout: Readout, sections: Sequence[Section], histograms: bool) -> list[Picture]:
    """Return the pictures of some metrics: survival curves, then charts or leaderboards, then forest plots.

    The forest plots have the lines that no curve or chart shows. Lifts share one, as do the outputs of one call, such
    as a regression's coefficients. Any other metric has its own units, and so its own plot. `histograms` puts each
    row's replicates behind its interval.
    """
    pictures: list[Picture] = []
    in_curves: set[int] = set()
    for curve, members in survival_charts(readout):
        if any(members[0] is section for section in sections):
            pictures.append(curve)
            if not readout.compares:  # a curve has no differences, so a comparison still needs its forest plot
                in_curves.update(map(id, members))
    by_scale: dict[str, list[Section]] = {}
    for section in sections:
        if id(section) in in_curves:
            continue
        chart, rest = _split_off_chart(readout, section)
        if chart:
            pictures.append(chart)
        elif readout.ranks:
            pictures.append(leaderboard(readout, section))
        if rest.lines:
            by_scale.setdefault(_scale_key(readout, rest), []).append(rest)
    for members in by_scale.values():
        title = members[0].metric if not readout.compares and len(members) == 1 else ""
        pictures.append(forest_plot(readout, members, title, histograms))
    return pictures


def _scale_key(readout: Readout, section: Section) -> str:
    """Return a key that is the same for metrics that can share an axis, and so a forest plot.

    All lifts have the key "", as do comparisons with no estimate to draw. The outputs of one call, such as a
    regression's coefficients, have the name of that call's metric. Any other metric's key is its own name.
    """
    metric = section.lines[0].row.metric
    if section.relative or (readout.compares and all(line.span[0] is None for line in section.lines)):
        return ""
    return readout.result.outputs.get(metric, (metric, ""))[0]


def _lead(readout: Readout, sections: Sequence[Section]) -> str:
    """Return the sentence that tells how to read a chapter of guardrails or of exploratory metrics, or else ""."""
    lines = [line for section in sections for line in readout.current(section)]
    if sections[0].role == "guardrail":
        return "A guardrail is cleared when its whole interval is on the safe side of its margin, the dashed line."
    tested = sum(line.row.p_value is not None and not line.invalid for line in lines) if readout.compares else 0
    if sections[0].role == "secondary" and tested:
        return (
            f"Leads to follow up, not results: {sum(line.is_clear for line in lines):,} of "
            f"{count_noun(tested, 'comparison')} stand out. They are not corrected for their number, so chance alone "
            f"would give about {tested * readout.alpha:,.1f}."
        )
    return ""
