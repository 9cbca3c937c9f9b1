"""The parts of a readout: a section for each metric, and a line for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

from duckboot.notes import Note, distinct_sentences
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
    prose,
    reads_as_lifts,
)

_TONES = {"better": "good", "non_inferior": "good", "worse": "bad", "higher": "clear", "lower": "clear"}
NOT_CLEARED = "not cleared"
ALL = "(all)"
_DWARFS = 3  # times the largest part, from which a grand total runs off the scale


def doubtful_flags(row: Any) -> list[str]:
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
        if self.invalid or self.cells["verdict"] == NOT_CLEARED or (self.is_clear and doubtful_flags(self.row)):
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


def table_rows(section: Section) -> Iterator[tuple[dict[str, str], Line | None]]:
    """A section's table, line by line. A control's cells come with no Line, and an arm under it with no group."""
    group = None
    for line in section.lines:
        above = [*(each.cells for each in line.standings), line.baseline]
        for cells, owner in (*((each, None) for each in above), (line.cells, line)):
            if cells:
                yield cells | {"group": ""} if "arm" in cells and cells["group"] == group else cells, owner
                group = cells["group"]


# The cells of a comparison's lines.


def fill_in_comparisons(section: Section, decimals: list[int | None]) -> None:
    """The lines come with their differences as spans, and `decimals` suits those."""
    lifts = [lift_of(line.row) for line in section.lines]
    section.relative = reads_as_lifts([line.row for line in section.lines])
    group_decimals: dict[str, int] = {}
    for line, each in zip(section.lines, decimals, strict=True):
        if each is not None:
            group_decimals[line.cells["group"]] = max(each, group_decimals.get(line.cells["group"], each))
    above = set()
    for line, lift, lift_decimals in zip(section.lines, lifts, column_decimals(lifts), strict=True):
        row, group = line.row, line.cells["group"]
        plain = partial(figure, decimals=group_decimals.get(group))
        span, show = line.span, partial(plain, sign="+")
        if section.relative and lift != NO_SPAN:
            span, show = lift, partial(percent, decimals=lift_decimals)
            line.span = lift
        elif section.relative and row.difference is not None:
            line.span, line.lacks_lift = divide_span(span, row.control_estimate), True
        if section.margin is not None and (section.relative or row.control_estimate):
            line.margin = section.margin * (1 if section.relative else abs(row.control_estimate))
        line.control, variant = (
            {"arm": label(row[side]), "units": f"{row[f'{side}_units']:,}", "estimate": plain(row[f"{side}_estimate"])}
            for side in ("control", "variant")
        )
        if (group, *line.control.values()) not in above:
            line.baseline = {"group": group, **line.control}
        above |= {(group, *line.control.values()), (group, *variant.values())}
        gap_p = gap_p_value(section, row)
        line.cells |= variant | {
            "difference": plain(row.difference, sign="+"),
            "change": show(span[0]),
            "interval": interval_text(span, show),
            "p": probability(row.p_value if row.p_adjusted is None else row.p_adjusted),
            "chance": probability(row.prob_greater),
            "gap": "" if gap_p is None else probability(gap_p),
            "verdict": _verdict_text(section, row),
        }


def gap_p_value(section: Section, row: Any) -> float | None:
    """For the scale that is shown."""
    return row.lift_gap_p_value if section.relative else row.gap_p_value


def _verdict_text(section: Section, row: Any) -> str:
    """The column's inconclusive covers three cases that call for different actions."""
    if row.verdict != "inconclusive":
        return "cleared" if row.verdict == "non_inferior" else row.verdict
    if section.role == "guardrail":
        return NOT_CLEARED
    return "not compared" if row.difference_low is None and row.p_value is None else "inconclusive"


def pair_name(row: Any) -> str:
    return f"{label(row.variant)} vs {label(row.control)}"


def rank_arms(section: Section) -> None:
    """Lists each group's arms first, from the likeliest to be best. Its lines then show only the pairs."""
    for group, own in groupby(section.lines, lambda line: line.cells["group"]):
        lines, arms, merits = list(own), dict[str, Standing](), dict[str, float]()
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
        # Arms that never lead tie at a chance of 0.
        by_merit = [arms[arm] for arm in sorted(arms, key=merits.__getitem__, reverse=True)]
        lines[0].standings = sorted(by_merit, key=lambda each: (each.chance is None, -(each.chance or 0)))


# The notes of a result's rows, each said once.


@dataclass(frozen=True)
class Footnote:
    text: str
    rows: tuple[int, ...]
    number: int | None  # None for a note on every row, which needs no mark in a table

    @property
    def lead(self) -> str:
        return f"[{self.number}]" if self.number else "Note:"


def gather_footnotes(notes: Sequence[Sequence[Note]]) -> list[Footnote]:
    """Rows share some sentences and not others, so a note is all the sentences that belong to the same rows."""
    rows: dict[str, list[int]] = {}
    for index, of_row in enumerate(notes):
        for sentence in distinct_sentences(of_row):
            rows.setdefault(sentence, []).append(index)
    sentences: dict[tuple[int, ...], list[str]] = {}
    for sentence, indexes in rows.items():
        sentences.setdefault(tuple(indexes), []).append(prose(sentence))
    everywhere = tuple(range(len(notes)))
    general = [Footnote(" ".join(sentences.pop(everywhere)), everywhere, None)] if everywhere in sentences else []
    return general + [
        Footnote(" ".join(text), where, number) for number, (where, text) in enumerate(sentences.items(), 1)
    ]


def footnote_marks(notes: Sequence[Footnote]) -> dict[int, str]:
    """By a row's position, the numbers of its notes, as in [1,3]."""
    numbers: dict[int, list[str]] = {}
    for note in notes:
        for index in note.rows if note.number else ():
            numbers.setdefault(index, []).append(str(note.number))
    return {index: f"[{','.join(own)}]" for index, own in numbers.items()}
