"""The rows of a result. Their fields are the result's columns in every interface."""

import math
from dataclasses import dataclass, field, fields
from datetime import date
from functools import cache
from typing import Any, TypeVar, get_args

import numpy as np

from duckboot.metrics.groups import group_names
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.support.arrays import Floats


@dataclass(slots=True, kw_only=True)
class Row:
    """A result row's columns read as `row.low` or `row["low"]`. So do the `by` columns, which `group` holds."""

    group: dict[str, Any] = field(default_factory=dict)
    metric: str
    flags: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)  # the column `note` is these in words

    def __getattr__(self, name: str) -> Any:
        if name != "group" and name in self.group:
            return self.group[name]
        raise AttributeError(f"a result row has no column {name!r}")

    def __getitem__(self, name: str) -> Any:
        return self.group[name] if name in self.group else getattr(self, name)

    @property
    def note(self) -> str | None:
        """Return the row's notes as text, or None if it has none."""
        return " ".join(filter(None, map(str, self.notes))) or None

    def add(self, note: Note) -> None:
        """Give the row a note, and the flag that goes with it, unless it has them already."""
        if note.flag and note.flag not in self.flags:
            self.flags.append(note.flag)
        if note not in self.notes:
            self.notes.append(note)

    def for_reports(self) -> dict[str, Any]:
        """Return the fields that a report reads and that the result's table may lack."""
        return {"notes": self.notes}

    def notes_of(self, flag: str) -> list[Note]:
        """Return the notes that explain one of the row's flags."""
        return [note for note in self.notes if note.flag == flag]

    def remove_flag(self, flag: str) -> None:
        """Take a flag off the row, if it has it, with the notes that explain it."""
        self.flags = [other for other in self.flags if other != flag]
        self.notes = [note for note in self.notes if note.flag != flag]


@dataclass(slots=True, kw_only=True)
class _ResampledRow(Row):
    """These columns say how a row was resampled, and come after its figures in every verb."""

    method: str | None = None
    scheme: str | None = None
    level: float
    resamples: int
    seed: int
    block_length: float | None = None


@dataclass(slots=True, kw_only=True)
class Interval(_ResampledRow):
    """This is a row of `ci`: one metric's estimate and interval, in one group. `n` counts its source rows."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    std_error: float | None = None
    bias: float | None = None
    n: int = 0
    units: int = 0


@dataclass(slots=True, kw_only=True)
class Forecast(_ResampledRow):
    """This is a row of `forecast`. The `period` is text until it takes the time column's type."""

    period: Any = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Fan:
    """A fan holds what the plot of one series' forecast needs besides its rows."""

    past: np.ndarray  # the latest periods, as dates or numbers
    values: Floats  # the metric in each of those
    coming: np.ndarray  # the forecast's periods
    quartiles: Floats  # [lower or upper, coming period]


@dataclass(slots=True, kw_only=True)
class Comparison(_ResampledRow):
    """This is a row of `compare`: one metric in one arm against its baseline, in one group."""

    variant: str
    control: str
    variant_estimate: float | None = None
    control_estimate: float | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    std_error: float | None = None
    lift: float | None = None
    lift_low: float | None = None
    lift_high: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    verdict: str = "inconclusive"
    variant_units: int = 0
    control_units: int = 0
    prob_greater: float | None = None
    prob_best: float | None = None
    control_prob_best: float | None = None
    gap: float | None = None
    gap_low: float | None = None
    gap_high: float | None = None
    gap_p_value: float | None = None
    lift_gap: float | None = None
    lift_gap_low: float | None = None
    lift_gap_high: float | None = None
    lift_gap_p_value: float | None = None
    look: date | None = None
    decided_on: date | None = None
    metric_role: str | None = None
    decision: str | None = None
    decision_reason: str | None = None
    # These are for reports, and are no columns.
    signed: bool = field(default=False, compare=False, repr=False)  # whether the metric can be negative
    metric_goal: str | None = field(default=None, compare=False, repr=False)
    metric_margin: float | None = field(default=None, compare=False, repr=False)
    reason_notes: list[Note] = field(default_factory=list, compare=False, repr=False)  # `decision_reason` as data
    # The day of a test from logs, counted from 1, or else 0. In a sequential test it is that of the row's look.
    test_day: int = field(default=0, compare=False, repr=False)
    is_past_end: bool = field(default=False, compare=False, repr=False)  # whether the row was read after `ended_at`

    @property
    def has_whole_lift(self) -> bool:
        """True if the lift and its bounds are finite just where the difference's are.

        They are not if the control may be zero.
        """
        lift = self.lift, self.lift_low, self.lift_high
        difference = self.difference, self.difference_low, self.difference_high
        finite = [[end is not None and math.isfinite(end) for end in span] for span in (lift, difference)]
        return finite[0] == finite[1]

    def for_reports(self) -> dict[str, Any]:
        not_columns = (each.name for each in fields(self) if not each.repr)
        # `metric_role` is a column only where there are goals.
        return {name: getattr(self, name) for name in ("notes", "metric_role", *not_columns)}

    def set_decision(self, decision: str, reason: list[Note]) -> None:
        """Give the row the decision about its variant, with the notes that make up the reason."""
        self.decision, self.reason_notes, self.decision_reason = decision, reason, " ".join(map(str, reason))

    def invalidate(self, note: Note) -> None:
        """Flag a fault that leaves the comparison without a verdict. Its figures stay."""
        self.add(note)
        self.verdict = "invalid"


R = TypeVar("R", Interval, Comparison, Forecast)
ROWS: dict[str, type[Row]] = {"ci": Interval, "compare": Comparison, "forecast": Forecast}
REPLICATE_COLUMNS = {
    "ci": ("estimate",),
    "forecast": ("estimate",),
    "compare": ("variant_estimate", "control_estimate", "difference", "lift"),
}
_TAIL = ["method", "scheme", "level", "resamples", "seed", "flags", "note"]
_GAPS = [f"{gap}{end}" for gap in ("gap", "lift_gap") for end in ("", "_low", "_high", "_p_value")]
_BEST = ["prob_best", "control_prob_best"]
_LOOK = ["look", "decided_on"]
_DECISION = ["metric_role", "decision", "decision_reason"]
_OPTIONAL = ["block_length", "prob_greater", *_BEST, *_GAPS, *_LOOK, *_DECISION]


def types_of(row: type[Row], last: list[str]) -> dict[str, Any]:
    """Return the Python type of each column of a class of rows, in order, without the `by` columns.

    The columns named in `last` come last. Any column may be NULL, so `float | None` is given as `float`.
    """
    # A field that is left out of a row's repr is no column.
    types: dict[str, Any] = {each.name: each.type for each in fields(row) if each.repr and each.name != "group"}
    del types["notes"]
    types["note"] = str
    if row is Forecast:
        types["period"] = str
    order = [name for name in types if name not in last] + [name for name in last if name in types]
    return {name: _without_none(types[name]) for name in order}


def _without_none(annotation: Any) -> Any:
    choices = get_args(annotation)
    return choices[0] if type(None) in choices else annotation


@cache
def column_types(verb: str) -> dict[str, Any]:
    """Return the Python type of every column that a verb can return, in order."""
    return types_of(ROWS[verb], _TAIL + _OPTIONAL)


def columns(spec: Spec) -> list[str]:
    """Return the names of this request's columns, after the `by` columns. Some come only with a certain option."""
    optional = (
        (["block_length"], spec.sampling.time and not spec.inference.periods),
        (["prob_greater"], spec.inference.scheme == "bayesian"),
        (_BEST, spec.decision.against == "all"),
        (_GAPS, spec.population.heterogeneity),
        (_LOOK, spec.population.sequential),
        (_DECISION, spec.decision.goals),
    )
    unwanted = {name for names, is_wanted in optional if not is_wanted for name in names}
    return [name for name in column_types(spec.verb) if name not in unwanted]


def naming(spec: Spec) -> list[str]:
    """Return the names of the columns that tell one group's rows apart."""
    names = ["metric"]
    if spec.population.variant:
        names += ["variant", "control"]
    if spec.population.sequential:
        names.append("look")
    if spec.inference.periods:
        names.append("period")
    return names


def by_columns(spec: Spec) -> list[str]:
    """Return the names that the `by` columns take in the result."""
    return unreserved(spec, group_names(spec))


def unreserved(spec: Spec, names: list[str]) -> list[str]:
    """Return the names, with `by_` before any that would clash with one of the result's own columns."""
    taken = {*columns(spec), "resample"}
    return [f"by_{name}" if name.lower() in taken else name for name in names]
