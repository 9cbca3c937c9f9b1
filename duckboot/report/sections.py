"""A readout is made of the parts here: a section for each metric, and a line for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from duckboot.notes.flags import FLAGS
from duckboot.report.wording import (
    NO_SPAN,
    Span,
    chance,
    column_decimals,
    divide_span,
    extent,
    figure,
    interval_text,
    label,
    lift_of,
    percent,
    probability,
)
from duckboot.support.records import record

_TONES = {"better": "good", "non_inferior": "good", "worse": "bad", "higher": "clear", "lower": "clear"}
ALL = "(all)"
_DWARFS = 3  # times the largest part, from which a grand total or an intercept runs off the scale


def doubtful_flags(row: Any) -> list[str]:
    """Return the flags that a reader should weigh before believing the row."""
    return [flag for flag in row.flags if not FLAGS[flag].casts_no_doubt]


@record
class DisplayColumn:
    """A table for people has these columns. `key` picks a column's cell from a line's cells."""

    key: str
    heading: str
    numeric: bool = True
    spare: int = 0  # where room is short, the column with the highest goes first; 0 always stays


@record
class Standing:
    """A Standing is one arm's entry in a ranking of all arms: its chance of being best, and its cells."""

    chance: float | None
    cells: dict[str, str]


@dataclass
class Line:
    """A Line holds one result row and its cells as text, by column key."""

    row: Any
    position: int  # among the result's rows
    place: dict[str, Any]  # its value of each `by` column and, in a history, its look
    cells: dict[str, str]
    span: Span  # on the section's scale
    is_total: bool = False  # an overall row or a subtotal
    is_grand_total: bool = False  # a query's total over all its groups
    role: str = "primary"  # its metric's
    is_intercept: bool = False
    shows_lift: bool = False  # whether its change is given in percent
    margin: float | None = None  # a guardrail's, on the section's scale
    lacks_lift: bool = False  # among lifts, its span is its difference over the control's estimate
    control: dict[str, str] = field(default_factory=dict)  # the control's arm, units and estimate
    baseline: dict[str, str] | None = None  # cells of a line for the control, unless a line above shows that arm
    standings: list[Standing] = field(default_factory=list)  # if it opens a group of all pairs, the arms in rank

    @property
    def invalid(self) -> bool:
        return getattr(self.row, "verdict", None) == "invalid"

    @property
    def is_exploratory(self) -> bool:
        return self.role == "secondary"

    @property
    def is_uncleared(self) -> bool:
        """Return whether this is a guardrail that may be past its margin."""
        return self.role == "guardrail" and self.row.verdict == "inconclusive"

    @property
    def is_untested(self) -> bool:
        """Return whether this comparison is inconclusive only for want of an interval and a p-value."""
        has_no_test = self.row.difference_low is None and self.row.p_value is None
        return self.row.verdict == "inconclusive" and has_no_test and not self.is_uncleared

    @property
    def has_interval(self) -> bool:
        _, low, high = self.span
        return low is not None and high is not None

    @property
    def is_clear(self) -> bool:
        return self.row.verdict in _TONES

    @property
    def tone(self) -> str:
        """Return the name of the line's colour: "good", "bad", "caution", "unclear" or the neutral "clear".

        A comparison is "caution" if it is invalid, if it is a guardrail that may be past its margin, or if flags put
        its verdict in doubt. Only a metric that has a goal and is not exploratory can be "good" or "bad".
        """
        if "verdict" not in self.cells:
            return "clear"
        if self.invalid or self.is_uncleared or (self.is_clear and doubtful_flags(self.row)):
            return "caution"
        if not self.is_clear:
            return "unclear"
        return "clear" if self.is_exploratory else _TONES[self.row.verdict]


@dataclass
class Section:
    """A Section holds the lines of one metric, which share a scale. `metric` is the metric's title."""

    metric: str
    role: str = "primary"
    goal: str | None = None
    margin: float | None = None  # the lift that a guardrail must not pass
    relative: bool = False  # whether the spans are lifts
    lines: list[Line] = field(default_factory=list)

    @property
    def tolerance(self) -> str:
        """Return a guardrail's margin in percent, or "" for any other metric."""
        return "" if self.margin is None else f"{100 * self.margin:+.6g}%"

    @property
    def top(self) -> str:
        """Return the word for a leading arm. Without a goal the highest may be the worst, as for a delay."""
        return "best" if self.goal else "highest"

    @property
    def heading(self) -> str:
        remark = {"guardrail": f" (guardrail, margin {self.tolerance})", "secondary": " (exploratory)"}
        return self.metric + remark.get(self.role, "")


def extent_of(lines: Sequence[Line]) -> tuple[float, float]:
    """Return the least and greatest values of an axis that shows the lines' intervals.

    Three kinds of line would squeeze the others together, and so may run off the axis: a grand total or a regression's
    intercept that is more than _DWARFS times the largest other estimate, and a comparison whose control is too near
    zero for a lift.
    """
    others = [line for line in lines if not (line.is_grand_total or line.is_intercept)]
    if others and len(others) < len(lines):
        largest = max(abs(line.span[0] or 0) for line in others)
        lines = [line for line in lines if abs(line.span[0] or 0) <= _DWARFS * largest]
    spans = [line.span for line in lines if not line.lacks_lift] or [line.span for line in lines]
    return extent(spans, about_zero=any("verdict" in line.cells for line in lines))


def table_rows(section: Section) -> Iterator[tuple[dict[str, str], Line | None]]:
    """Yield the cells of each row of one metric's table, for a terminal or Markdown, with the Line that they come from.

    A Line is a row of the result. The table also has rows for a control and for a ranking of arms, which come with
    None. Only a group's first arm shows the group's name.
    """
    previous_group = None
    for line in section.lines:
        rows: list[tuple[dict[str, str], Line | None]] = [(standing.cells, None) for standing in line.standings]
        if line.baseline:
            rows.append((line.baseline, None))
        rows.append((line.cells, line))
        for cells, owner in rows:
            repeats_group = "arm" in cells and cells["group"] == previous_group
            yield (cells | {"group": ""} if repeats_group else cells), owner
            previous_group = cells["group"]


# The cells of a comparison's lines.


def fill_in_comparisons(section: Section, decimals: list[int | None]) -> None:
    """Add a comparison's cells of text to each line of one metric's section, changing the section in place.

    Each line arrives with its difference and bounds as its `span`, and `decimals` has the decimal places for each. If
    the metric is better read in percent, the spans become lifts. A line also gets a guardrail's margin on that scale,
    and a `baseline` row for its control unless a line above shows that arm. All the arms of a group get the same
    decimal places.
    """
    lifts = [lift_of(line.row) for line in section.lines]
    group_decimals: dict[str, int] = {}
    for line, places in zip(section.lines, decimals, strict=True):
        if places is not None:
            group_decimals[line.cells["group"]] = max(places, group_decimals.get(line.cells["group"], places))
    arms_shown = set()
    for line, lift, lift_decimals in zip(section.lines, lifts, column_decimals(lifts), strict=True):
        row, group = line.row, line.cells["group"]
        in_units = partial(figure, decimals=group_decimals.get(group))
        span, show = line.span, partial(in_units, sign="+")
        if section.relative and lift != NO_SPAN:
            span, show = lift, partial(percent, decimals=lift_decimals)
            line.span, line.shows_lift = lift, lift[0] is not None
        elif section.relative and row.difference is not None:
            line.span, line.lacks_lift = divide_span(span, row.control_estimate), True
        if section.margin is not None and (section.relative or row.control_estimate):
            line.margin = section.margin * (1 if section.relative else abs(row.control_estimate))
        line.control, variant = (
            {
                "arm": label(row[side]),
                "units": f"{row[f'{side}_units']:,}",
                "estimate": in_units(row[f"{side}_estimate"]),
            }
            for side in ("control", "variant")
        )
        if (group, *line.control.values()) not in arms_shown:
            line.baseline = {"group": group, **line.control}
        arms_shown |= {(group, *line.control.values()), (group, *variant.values())}
        gap_p = gap_p_value(section, row)
        line.cells |= variant | {
            "difference": in_units(row.difference, sign="+"),
            "change": show(span[0]),
            "interval": interval_text(span, show),
            "p": probability(shown_p_value(row)),
            "chance": probability(row.prob_greater),
            "gap": "" if gap_p is None else probability(gap_p),
            "verdict": _verdict_text(line),
        }


def gap_p_value(section: Section, row: Any) -> float | None:
    """Return the p-value of a segment's gap from the other segments, on the scale that the section shows."""
    return row.lift_gap_p_value if section.relative else row.gap_p_value


def shown_p_value(row: Any) -> float | None:
    """Return the p-value that a report shows, which is the corrected one if there is one."""
    return row.p_value if row.p_adjusted is None else row.p_adjusted


def _verdict_text(line: Line) -> str:
    """Return a verdict in a report's words, which tell apart the three cases that the result calls inconclusive."""
    if line.is_uncleared:
        return "not cleared"
    if line.is_untested:
        return "not compared"
    return "cleared" if line.row.verdict == "non_inferior" else line.row.verdict


def pair_name(row: Any) -> str:
    return f"{label(row.variant)} vs {label(row.control)}"


def rank_arms(section: Section) -> None:
    """Give the first line of each group a ranking of its arms, from the likeliest to be best.

    This is for a comparison of all pairs. The ranking shows each arm's units and estimate, so the lines lose those
    cells and are named by their pair. The section, which has one metric's lines, is changed in place.
    """
    for group, group_lines in groupby(section.lines, lambda line: line.cells["group"]):
        lines, arms, merits = list(group_lines), dict[str, Standing](), dict[str, float]()
        for line in lines:
            row, variant = line.row, {key: line.cells.pop(key) for key in ("arm", "units", "estimate")}
            for cells, share, estimate in (
                (line.control, row.control_prob_best, row.control_estimate),
                (variant, row.prob_best, row.variant_estimate),
            ):
                if cells["arm"] not in arms or arms[cells["arm"]].chance is None:
                    arms[cells["arm"]] = Standing(share, cells | {"group": group, "best": chance(share)})
                    merits[cells["arm"]] = (-1 if section.goal == "lower" else 1) * (estimate or 0)
            line.baseline, line.cells["arm"] = None, pair_name(row)
        # Arms that never lead tie at a chance of 0, so they are first sorted by estimate, which breaks those ties.
        by_merit = [arms[arm] for arm in sorted(arms, key=merits.__getitem__, reverse=True)]
        lines[0].standings = sorted(by_merit, key=lambda standing: (standing.chance is None, -(standing.chance or 0)))
