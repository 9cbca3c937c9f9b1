"""The rows of a plan, and their readable form."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from duckboot.engine.tables import TYPES
from duckboot.report.notes import gathered
from duckboot.report.wording import MISSING, figure, label, percent, visible
from duckboot.results.listing import Listing, plain
from duckboot.results.rows import Row, types_of


@dataclass(slots=True, kw_only=True)
class PowerRow(Row):
    """A row of `power`. `units` is the total; `variant_units` is that of the smallest variant."""

    baseline: float | None = None
    lift: float | None = None
    difference: float | None = None
    units: int | None = None
    control_units: int | None = None
    variant_units: int | None = None
    power: float | None = None
    days: int | None = None
    level: float
    past_units: int = 0
    false_positive_rate: float | None = None
    false_positive_low: float | None = None
    false_positive_high: float | None = None
    splits: int = 0
    split_units: int | None = None


class PowerResult(Listing[PowerRow]):
    def __init__(self, rows: list[PowerRow], groups: dict[str, Any], with_days: bool = False) -> None:
        """`groups` holds each `by` column, with a value for each row."""
        kinds = types_of(PowerRow, last=["flags", "note"])
        kinds = {name: kind for name, kind in kinds.items() if with_days or name != "days"}
        own = {name: pa.array([row[name] for row in rows], TYPES[kind][1]) for name, kind in kinds.items()}
        named = {f"by_{name}" if name.lower() in own else name: values for name, values in groups.items()}
        for place, row in enumerate(rows):
            row.group = {name: plain(values[place]) for name, values in named.items()}
        super().__init__(rows, pa.table(named | own))

    def text(self, width: int = 80) -> str:
        notes = gathered([row.note for row in self])
        blocks = []
        for place, row in enumerate(self):
            group = ", ".join(f"{visible(name)} = {label(value)}" for name, value in row.group.items())
            marks = "".join(f" [{note.number}]" for note in notes if note.number and place in note.rows)
            heading = visible(row.metric) + (f" for {group}" if group else "") + marks
            blocks.append("\n".join([heading, *(f"  {name:<10}{words}" for name, words in _lines(row))]))
        for note in notes:
            lead = f"[{note.number}]" if note.number else "Note:"
            blocks.append(textwrap.fill(f"{lead} {note.text}", width, subsequent_indent="    "))
        return "\n\n".join(blocks)

    def __repr__(self) -> str:
        return self.text()


def _lines(row: PowerRow) -> Iterator[tuple[str, str]]:
    yield "baseline", f"{_short(row.baseline)} in {row.past_units:,} past units"
    yield "lift", f"{_short(100 * row.lift, '+')}%, or {_short(row.difference, '+')}" if row.lift else MISSING
    arms = f"{row.control_units or 0:,} in the control, {row.variant_units or 0:,} in a variant"
    yield "units", f"{row.units:,} in all: {arms}" if row.units else MISSING
    if row.days:
        yield "days", f"{row.days:,}"
    yield "power", f"{percent(row.power, 2, '')} at level {row.level:g}"
    if row.splits:
        rate, low, high = (
            percent(each, 3, "") for each in (row.false_positive_rate, row.false_positive_low, row.false_positive_high)
        )
        yield "A/A", f"{rate} false positives ({low} to {high}) in {row.splits:,} splits of {row.split_units:,} units"


def _short(value: float | None, sign: str = "") -> str:
    return figure(value and float(f"{value:.3g}"), sign=sign)
