"""The parts of a readout: a section for each metric, and a line for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from duckboot.notes.flags import FLAGS
from duckboot.report.spans import Span, extent

_TONES = {"better": "good", "non_inferior": "good", "worse": "bad", "higher": "clear", "lower": "clear"}
NOT_CLEARED = "not cleared"
ALL = "(all)"
_DWARFS = 3  # times the largest part, from which a grand total runs off the scale


def doubts_on(row: Any) -> list[str]:
    """The flags that a reader should weigh before believing the row."""
    return [flag for flag in row.flags if not FLAGS[flag].casts_no_doubt]


@dataclass(frozen=True)
class DisplayColumn:
    key: str
    heading: str
    numeric: bool = True
    spare: int = 0  # where room is short, the column with the highest goes first; 0 always stays


@dataclass(frozen=True)
class Standing:
    """An arm's place among all the arms."""

    chance: float | None
    cells: dict[str, str]


@dataclass
class Line:
    """A row as text. In a comparison, `baseline` holds the cells of a line for its control, if that is not above."""

    row: Any
    position: int  # among the result's rows
    name: str
    place: dict[str, Any]
    cells: dict[str, str]
    span: Span  # on the section's scale
    is_total: bool = False  # an overall row or a subtotal
    is_exploratory: bool = False
    margin: float | None = None  # a guardrail's, on the section's scale
    lacks_lift: bool = False  # among lifts, its span is its difference over the control's estimate
    control: dict[str, str] = field(default_factory=dict)
    baseline: dict[str, str] | None = None
    standings: list[Standing] = field(default_factory=list)  # if it opens a group of all pairs, the arms in rank

    @property
    def invalid(self) -> bool:
        return self.cells.get("verdict") == "invalid"

    @property
    def is_clear(self) -> bool:
        return self.row.verdict in _TONES

    @property
    def tone(self) -> str:
        """Only a verdict that can be acted on gets the colour of a win."""
        if "verdict" not in self.cells:
            return "clear"
        if self.invalid or self.cells["verdict"] == NOT_CLEARED or (self.is_clear and doubts_on(self.row)):
            return "caution"
        if not self.is_clear:
            return "unclear"
        return "clear" if self.is_exploratory else _TONES[self.row.verdict]


@dataclass
class Section:
    metric: str
    role: str = "primary"
    goal: str | None = None
    margin: float | None = None  # the lift that a guardrail must not pass
    relative: bool = False  # whether the spans are lifts
    lines: list[Line] = field(default_factory=list)

    @property
    def tolerance(self) -> str:
        return "" if self.margin is None else f"{100 * self.margin:+.6g}%"

    @property
    def top(self) -> str:
        """What a leading arm is. Without a goal it may be the worst, as it is for a loss or a delay."""
        return "best" if self.goal else "highest"

    @property
    def heading(self) -> str:
        remark = {"guardrail": f" (guardrail, margin {self.tolerance})", "secondary": " (exploratory)"}
        return self.metric + remark.get(self.role, "")


def extent_of(lines: Sequence[Line]) -> tuple[float, float]:
    """A control near zero makes a huge lift, which would flatten the other lines. So would their sum."""
    parts = [line for line in lines if not (line.is_total and line.cells["group"] == ALL)]
    if parts and len(parts) < len(lines):
        largest = max(abs(line.span[0] or 0) for line in parts)
        lines = [line for line in lines if abs(line.span[0] or 0) <= _DWARFS * largest]
    return extent([line.span for line in lines if not line.lacks_lift] or [line.span for line in lines])


def grid(section: Section) -> Iterator[tuple[dict[str, str], Line | None]]:
    """A section's table, line by line. A control's cells come with no Line, and an arm under it with no group."""
    group = None
    for line in section.lines:
        above = [*(each.cells for each in line.standings), line.baseline]
        for cells, owner in (*((each, None) for each in above), (line.cells, line)):
            if cells:
                yield cells | {"group": ""} if "arm" in cells and cells["group"] == group else cells, owner
                group = cells["group"]
