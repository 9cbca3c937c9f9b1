"""Which pictures a result gets, and in what order."""

from collections.abc import Sequence
from dataclasses import replace

from duckboot.report.pictures.charts import fan_chart, sequential_charts, survival_charts, time_chart
from duckboot.report.pictures.forests import forest_plot, leaderboard
from duckboot.report.pictures.shapes import Chapter, Chart, Picture
from duckboot.report.readout import ROLES, Readout
from duckboot.report.sections import Section
from duckboot.request.errors import counted

MOST_HISTOGRAMS = 24
MOST_PATHS = 24
_HEADINGS = {"primary": "Primary metrics", "guardrail": "Guardrails", "secondary": "Exploratory metrics"}


def chapters(readout: Readout, histograms: bool = False) -> list[Chapter]:
    """With `histograms`, a result of few rows has each one's replicates behind its interval."""
    histograms &= len(readout.rows) <= MOST_HISTOGRAMS and not (
        readout.spec.population.sequential or readout.spec.inference.periods
    )
    found = []
    has_roles = readout.spec.decision.goals or readout.spec.decision.primary
    for role in ROLES:
        if sections := [section for section in readout.sections if section.role == role]:
            latest = [_latest(readout, section) for section in sections] if readout.spec.decision.history else sections
            pictures = _pictures(readout, [section for section in latest if section.lines], histograms)
            found.append(Chapter(_HEADINGS[role] if has_roles else "", _lead(readout, sections), pictures))
    if readout.spec.decision.history:
        charts = [chart for section in readout.sections for chart in sequential_charts(readout, section)]
        cut = f"The first {MOST_PATHS} of {len(charts):,} are drawn; a CSV holds them all." * (len(charts) > MOST_PATHS)
        found.append(Chapter("Day by day", cut, charts[:MOST_PATHS]))
    return found


def picture_of(readout: Readout, section: Section) -> Picture:
    """The one that says most about a metric."""
    if readout.spec.decision.history and len(charts := sequential_charts(readout, section)) == 1:
        return charts[0]
    section = _latest(readout, section) if readout.spec.decision.history else section
    return _split_off_chart(readout, section)[0] or forest_plot(readout, [section], section.heading)


def _latest(readout: Readout, section: Section) -> Section:
    return replace(section, lines=readout.current(section))


def _split_off_chart(readout: Readout, section: Section) -> tuple[Chart | None, Section]:
    """With what the chart leaves of the section."""
    if readout.spec.inference.periods:
        chart = fan_chart(readout, section)
        return chart, replace(section, lines=[]) if chart else section
    chart, rest = time_chart(readout, section)
    return chart, replace(section, lines=rest)


def _pictures(readout: Readout, sections: Sequence[Section], histograms: bool) -> list[Picture]:
    """Lifts share a forest, as do the values of one call. Anything else has units, and so a scale, of its own."""
    pictures: list[Picture] = []
    in_curves = set()
    for curve, own in survival_charts(readout):
        if any(own[0] is section for section in sections):
            pictures.append(curve)
            in_curves |= set() if readout.compares else set(map(id, own))
    sharing: dict[str, list[Section]] = {}
    for section in (each for each in sections if id(each) not in in_curves):
        chart, rest = _split_off_chart(readout, section)
        pictures += [chart] if chart else [leaderboard(readout, section)] if readout.ranks else []
        if rest.lines:
            sharing.setdefault(_scale_key(readout, rest), []).append(rest)
    for own in sharing.values():
        title = own[0].metric if not readout.compares and len(own) == 1 else ""
        pictures.append(forest_plot(readout, own, title, histograms))
    return pictures


def _scale_key(readout: Readout, section: Section) -> str:
    """Sections with the same answer share a scale."""
    metric = section.lines[0].row.metric
    if section.relative or (readout.compares and all(line.span[0] is None for line in section.lines)):
        return ""
    call, _, output = metric.rpartition(".")
    return call if call and output[:1].isalpha() and output.count("(") == output.count(")") else metric


def _lead(readout: Readout, sections: Sequence[Section]) -> str:
    lines = [line for section in sections for line in readout.current(section)]
    if sections[0].role == "guardrail":
        return "A guardrail is cleared when its whole interval stays out of the shaded zone beyond its margin."
    tested = sum(line.row.p_value is not None and not line.invalid for line in lines) if readout.compares else 0
    if sections[0].role == "secondary" and tested:
        return (
            f"Leads to follow up, not results: {sum(line.is_clear for line in lines):,} of "
            f"{counted(tested, 'comparison')} stand out. They are not corrected for their number, so chance alone "
            f"would give about {tested * readout.spec.inference.alpha:,.1f}."
        )
    return ""
