"""What `power` returns, and how it is shown: as text, and as a sheet with a power curve for each row."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from duckboot.engine.tables import TYPES
from duckboot.notes import Note
from duckboot.notes.flags import name_of
from duckboot.report.footnotes import NotedRow, gather_footnotes, mark_text
from duckboot.report.pictures.scales import number_scale
from duckboot.report.pictures.shapes import Chapter, Chart, ChartSeries, Point, TextTable
from duckboot.report.readout import describe_filter
from duckboot.report.sheet import Sheet
from duckboot.report.summary import Summary
from duckboot.report.wording import MISSING, Sentence, figure, isolate_name, label, list_names, percent
from duckboot.request.errors import count_noun
from duckboot.results.listing import Listing, python_value
from duckboot.results.rows import types_of
from duckboot.tools.power.request import Planning
from duckboot.tools.power.sizing import PowerRow

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_SPELT_OUT = 6  # plans that each get a sentence; a longer list is left to the table
MOST_CURVES = 12  # curves that still fit a page


class PowerResult(Listing[PowerRow]):
    """What `power` returns: a plan for each metric in each group."""

    def __init__(self, rows: list[PowerRow], groups: dict[str, Any], planning: Planning) -> None:
        """Build the result's table. `groups` holds each `by` column, as an Arrow array with a value for each row."""
        kinds = types_of(PowerRow, last=["flags", "note"])
        if not (planning.units_per_day or planning.exposed_at):
            del kinds["days"]
        columns = {name: pa.array([row[name] for row in rows], TYPES[kind][1]) for name, kind in kinds.items()}
        labels = {f"by_{name}" if name.lower() in columns else name: values for name, values in groups.items()}
        for position, row in enumerate(rows):
            row.group = {name: python_value(values[position]) for name, values in labels.items()}
        super().__init__(rows, pa.table(labels | columns))
        self._planning = replace(planning, assignments=None)  # a source may hold a connection, which cannot be pickled

    def text(self, width: int = 80) -> str:
        """Return a block of labelled lines for each plan, followed by the numbered notes wrapped to `width`."""
        notes = gather_footnotes([NotedRow(row.notes, _name(row)) for row in self])
        numbered = notes.marks()
        blocks = [f"Planned on the rows {describe_filter(self._planning.where)}"] if self._planning.where else []
        for position, row in enumerate(self):
            heading = f"{_name(row)} {mark_text(numbered.get(position, ()))}".rstrip()
            blocks.append("\n".join([heading, *(f"  {name:<10}{words}" for name, words in _lines(row))]))
        blocks += [textwrap.fill(note, width, subsequent_indent="    ") for note in notes.paragraphs()]
        return "\n\n".join(blocks)

    def sheet(self) -> Sheet:
        """Return the plans as a sheet: cautions and sentences, a table without its empty columns, and power curves."""
        notes = gather_footnotes([NotedRow(row.notes, _name(row)) for row in self])
        numbered = notes.marks()
        cells = [_cells(row, mark_text(numbered.get(position, ()))) for position, row in enumerate(self)]
        headings = [name for name in cells[0] if any(line[name] for line in cells)]
        table = TextTable(
            headings, [name != "metric" for name in headings], [[line[name] for name in headings] for line in cells]
        )
        curves = [curve for row in self if (curve := _power_curve(row))]
        caption = f"The first {MOST_CURVES} of {len(curves):,} curves are drawn." if len(curves) > MOST_CURVES else ""
        findings = [_sentence(row) for row in self if row.units and row.lift] if len(self) <= MOST_SPELT_OUT else []
        return Sheet(
            "Plan for an experiment",
            describe_filter(self._planning.where),
            Summary(doubts=list(_cautions(self)), findings=findings),
            [Chapter(table=table), Chapter("Power curves" if curves else "", caption, curves[:MOST_CURVES])],
            notes,
            f"Units are counted over all arms. Level {self._planning.level:g}, seed {self._planning.seed}.",
            ["Power is the chance of a verdict if the lift is real. In an A/A split, any verdict is a false one."],
        )

    def plot(self, *, ax: "Axes | Iterable[Axes] | None" = None) -> "Figure":
        """Return a figure of power against the number of units. `ax` has an Axes for each row that has a plan."""
        from duckboot.report.plots import sheet_figure

        return sheet_figure(self.sheet(), ax)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        from duckboot.report.page import fragment

        return fragment(self.sheet())


def _cautions(rows: Sequence[PowerRow]) -> Iterator[Sentence]:
    """Yield a sentence that names the plans with too little power, and then one for each flag that some plan has."""
    if weak := [row for row in rows if _low_power_note(row)]:
        cure = str(_low_power_note(weak[0])) if len(weak) == 1 else "See the notes."
        yield Sentence(f"Caution on {list_names([_name(row) for row in weak])}: too little power.", cure)
    for flag in dict.fromkeys(flag for row in rows for flag in row.flags):
        flagged = [_name(row) for row in rows if flag in row.flags]
        yield Sentence(f"Caution on {list_names(flagged)}: {name_of(flag)}.", "See the notes.")


def _low_power_note(row: PowerRow) -> Note | None:
    return next((note for note in row.notes if note.code == "low_power"), None)


def _name(row: PowerRow) -> str:
    """Return the row's metric and, if it has one, its group."""
    group = ", ".join(f"{isolate_name(name)} = {label(value)}" for name, value in row.group.items())
    return isolate_name(row.metric) + (f" for {group}" if group else "")


def _lift(row: PowerRow) -> str:
    return f"{_three_digits(100 * row.lift, '+')}%" if row.lift else MISSING


def _power(row: PowerRow) -> str:
    return percent(row.power, 2, "")


def _false_positives(row: PowerRow) -> tuple[str, str]:
    """Return, as text, the share of A/A splits that found a difference, and the interval for that share."""
    rate, low, high = (
        percent(each, 3, "") for each in (row.false_positive_rate, row.false_positive_low, row.false_positive_high)
    )
    return rate, f"({low} to {high})"


def _lines(row: PowerRow) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line that a plan has in plain text."""
    yield "baseline", f"{_three_digits(row.baseline)} in {row.past_units:,} past units"
    yield "lift", f"{_lift(row)}, or {_three_digits(row.difference, '+')}" if row.lift else MISSING
    arms = f"{row.control_units or 0:,} in the control, {row.variant_units or 0:,} in a variant"
    yield "units", f"{row.units:,} in all: {arms}" if row.units else MISSING
    if row.days:
        yield "days", f"{row.days:,}"
    yield "power", f"{_power(row)} at level {row.level:g}"
    if row.splits:
        rate, interval = _false_positives(row)
        yield "A/A", f"{rate} false positives {interval} in {row.splits:,} splits of {row.split_units:,} units"


def _cells(row: PowerRow, marks: str) -> dict[str, str]:
    """Return a plan's line of the table, by heading. `marks` are the numbers of its footnotes."""
    return {
        "metric": f"{_name(row)} {marks}".rstrip(),
        "baseline": _three_digits(row.baseline),
        "lift": _lift(row),
        "difference": _three_digits(row.difference, "+"),
        "units": figure(row.units, 0),
        "in the control": figure(row.control_units, 0),
        "in a variant": figure(row.variant_units, 0),
        "days": figure(row.days, 0) if row.days else "",
        "power": _power(row),
        "false positives in A/A splits": " ".join(_false_positives(row)) if row.splits else "",
    }


def _sentence(row: PowerRow) -> Sentence:
    """Return the sentence that sums up a plan, in a tone of caution if the plan has flags or too little power."""
    days = f" in {count_noun(row.days, 'day')}" if row.days else ""
    return Sentence(
        f"{_name(row)}: {row.units:,} units{days} give {_power(row)} power for a change of {_lift(row)}.",
        f"That is {row.control_units:,} in the control, and {row.variant_units:,} in a variant.",
        "caution" if row.flags or _low_power_note(row) else "clear",
    )


def _power_curve(row: PowerRow) -> Chart | None:
    """Return a chart of power against the number of units, with the plan marked on it, or None without a plan."""
    if not (row.curve and row.units and row.power is not None):
        return None
    weakness = _low_power_note(row)  # the axis then reaches the units that would be enough
    units = np.linspace(0, max(2.5 * row.units, 1.25 * weakness.values["units"] if weakness else 0), 81)
    return Chart(
        _name(row),
        number_scale(0, units[-1], "units in all", padding=0.02, finest=1),
        number_scale(0, 1, f"Power for a change of {_lift(row)}", percent=True, padding=0.03, upright=True),
        [ChartSeries("", 0, units, np.array([row.curve(size) for size in units]))],
        points=[Point(row.units, row.power, f"the plan: {row.units:,} units, {_power(row)} power", "clear")],
    )


def _three_digits(value: float | None, sign: str = "") -> str:
    return figure(value and float(f"{value:.3g}"), sign=sign)
