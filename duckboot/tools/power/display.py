"""A plan for people: as text, and as a sheet with a power curve for each row."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from duckboot.notes.flags import name_of
from duckboot.report.pictures.scales import number_scale
from duckboot.report.pictures.shapes import Chapter, Chart, ChartSeries, Point, TextTable
from duckboot.report.readout import describe_filter
from duckboot.report.sections import footnote_marks, gather_footnotes
from duckboot.report.sheet import Sheet
from duckboot.report.summary import Summary
from duckboot.report.wording import MISSING, Sentence, figure, isolate_name, label, list_names, percent
from duckboot.request.errors import counted
from duckboot.tools.power.request import Planning
from duckboot.tools.power.rows import PowerRow

MOST_SPELT_OUT = 6
MOST_CURVES = 12


def text(rows: Sequence[PowerRow], asked: Planning, width: int) -> str:
    notes = gather_footnotes([row.notes for row in rows])
    numbered = footnote_marks(notes)
    blocks = [f"Planned on the rows {describe_filter(asked.where)}"] if asked.where else []
    for place, row in enumerate(rows):
        heading = f"{_name(row)} {numbered.get(place, '')}".rstrip()
        blocks.append("\n".join([heading, *(f"  {name:<10}{words}" for name, words in _lines(row))]))
    blocks += [textwrap.fill(f"{note.lead} {note.text}", width, subsequent_indent="    ") for note in notes]
    return "\n\n".join(blocks)


def sheet(rows: Sequence[PowerRow], asked: Planning) -> Sheet:
    notes = gather_footnotes([row.notes for row in rows])
    numbered = footnote_marks(notes)
    cells = [_cells(row, numbered.get(place, "")) for place, row in enumerate(rows)]
    headings = [name for name in cells[0] if any(each[name] for each in cells)]
    table = TextTable(
        headings, [name != "metric" for name in headings], [[each[name] for name in headings] for each in cells]
    )
    curves = [curve for row in rows if (curve := _curve(row))]
    cut = f"The first {MOST_CURVES} of {len(curves):,} curves are drawn." * (len(curves) > MOST_CURVES)
    flags = dict.fromkeys(flag for row in rows for flag in row.flags)
    doubts = [
        Sentence(
            f"Caution on {list_names([_name(row) for row in rows if flag in row.flags])}: {name_of(flag)}.",
            "See the notes.",
        )
        for flag in flags
    ]
    findings = [_needs(row) for row in rows if row.units and row.lift] if len(rows) <= MOST_SPELT_OUT else []
    return Sheet(
        "Plan for an experiment",
        describe_filter(asked.where),
        Summary(doubts=doubts, findings=findings),
        [Chapter(table=table), Chapter("Power curves" * bool(curves), cut, curves[:MOST_CURVES])],
        notes,
        f"Units are counted over all arms. Level {asked.level:g}, seed {asked.seed}.",
        "Power is the chance of a verdict if the lift is real. In an A/A split, any verdict is a false one.",
    )


def _name(row: PowerRow) -> str:
    group = ", ".join(f"{isolate_name(name)} = {label(value)}" for name, value in row.group.items())
    return isolate_name(row.metric) + (f" for {group}" if group else "")


def _lift(row: PowerRow) -> str:
    return f"{_short(100 * row.lift, '+')}%" if row.lift else MISSING


def _power(row: PowerRow) -> str:
    return percent(row.power, 2, "")


def _false_positives(row: PowerRow) -> tuple[str, str]:
    """Their rate, and its interval."""
    rate, low, high = (
        percent(each, 3, "") for each in (row.false_positive_rate, row.false_positive_low, row.false_positive_high)
    )
    return rate, f"({low} to {high})"


def _lines(row: PowerRow) -> Iterator[tuple[str, str]]:
    yield "baseline", f"{_short(row.baseline)} in {row.past_units:,} past units"
    yield "lift", f"{_lift(row)}, or {_short(row.difference, '+')}" if row.lift else MISSING
    arms = f"{row.control_units or 0:,} in the control, {row.variant_units or 0:,} in a variant"
    yield "units", f"{row.units:,} in all: {arms}" if row.units else MISSING
    if row.days:
        yield "days", f"{row.days:,}"
    yield "power", f"{_power(row)} at level {row.level:g}"
    if row.splits:
        rate, interval = _false_positives(row)
        yield "A/A", f"{rate} false positives {interval} in {row.splits:,} splits of {row.split_units:,} units"


def _cells(row: PowerRow, notes: str) -> dict[str, str]:
    return {
        "metric": f"{_name(row)} {notes}".rstrip(),
        "baseline": _short(row.baseline),
        "lift": _lift(row),
        "difference": _short(row.difference, "+"),
        "units": figure(row.units, 0),
        "days": figure(row.days, 0) if row.days else "",
        "power": _power(row),
        "false positives in A/A splits": " ".join(_false_positives(row)) if row.splits else "",
    }


def _needs(row: PowerRow) -> Sentence:
    days = f" in {counted(row.days, 'day')}" if row.days else ""
    return Sentence(
        f"{_name(row)}: {row.units:,} units{days} give {_power(row)} power for a change of {_lift(row)}.",
        f"That is {row.control_units:,} in the control, and {row.variant_units:,} in a variant.",
        "caution" if row.flags else "clear",
    )


def _curve(row: PowerRow) -> Chart | None:
    if not (row.curve and row.units and row.power is not None):
        return None
    units = np.linspace(0, 2.5 * row.units, 81)
    return Chart(
        _name(row),
        number_scale(0, units[-1], "units in all", padding=0, finest=1),
        number_scale(0, 1, f"Power for a change of {_lift(row)}", percent=True, padding=0.03, upright=True),
        [ChartSeries("", 0, units, np.array([row.curve(each) for each in units]))],
        points=[Point(row.units, row.power, f"the plan: {row.units:,} units, {_power(row)} power", "clear")],
    )


def _short(value: float | None, sign: str = "") -> str:
    return figure(value and float(f"{value:.3g}"), sign=sign)
