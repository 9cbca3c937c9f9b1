"""The rows of a result. Their fields are the result's columns in every interface."""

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
    """Columns read as `row.low` or `row["low"]`; so do the `by` columns, which `group` holds."""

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
        """The row's notes as text, or None if it has none."""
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


@dataclass(slots=True, kw_only=True)
class _Tail(Row):
    method: str | None = None
    scheme: str | None = None
    level: float
    resamples: int
    seed: int
    block_length: float | None = None


@dataclass(slots=True, kw_only=True)
class Interval(_Tail):
    """A row of `ci`."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    std_error: float | None = None
    bias: float | None = None
    n: int = 0
    units: int = 0


@dataclass(slots=True, kw_only=True)
class Forecast(_Tail):
    """A row of `forecast`. The `period` is text until it takes the time column's type."""

    period: Any = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Fan:
    """What the plot of one series' forecast needs besides its rows."""

    past: np.ndarray  # the latest periods, as dates or numbers
    values: Floats
    coming: np.ndarray
    quartiles: Floats  # [lower or upper, coming period]


@dataclass(slots=True, kw_only=True)
class Comparison(_Tail):
    """A row of `compare`."""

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

    def for_reports(self) -> dict[str, Any]:
        names = ("notes", "signed", "metric_role", "metric_goal", "metric_margin")
        return {name: getattr(self, name) for name in names}

    def invalidate(self, note: Note) -> None:
        """Flags a fault that leaves the comparison without a verdict. Its figures stay."""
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
    """The Python type of each of a row's columns, after the `by` columns. Those named in `last` come last."""
    # A field that is left out of a row's repr is no column.
    types: dict[str, Any] = {each.name: each.type for each in fields(row) if each.repr and each.name != "group"}
    del types["notes"]
    types["note"] = str
    types |= {"period": str} if row is Forecast else {}
    order = [name for name in types if name not in last] + [name for name in last if name in types]
    return {name: get_args(types[name])[0] if type(None) in get_args(types[name]) else types[name] for name in order}


@cache
def column_types(verb: str) -> dict[str, Any]:
    """Of every column that a verb can return."""
    return types_of(ROWS[verb], _TAIL + _OPTIONAL)


def columns(spec: Spec) -> list[str]:
    """The columns that this request returns, after the `by` columns."""
    wanted = {
        "block_length": bool(spec.sampling.time and not spec.inference.periods),
        "prob_greater": spec.inference.scheme == "bayesian",
    }
    wanted |= dict.fromkeys(_GAPS, spec.population.heterogeneity) | dict.fromkeys(_DECISION, bool(spec.decision.goals))
    wanted |= dict.fromkeys(_LOOK, bool(spec.population.sequential))
    wanted |= dict.fromkeys(_BEST, spec.decision.against == "all")
    return [name for name in column_types(spec.verb) if wanted.get(name, True)]


def naming(spec: Spec) -> list[str]:
    """The columns that tell a group's rows apart."""
    wanted = {"metric": True, "variant": spec.population.variant, "control": spec.population.variant}
    return [
        name
        for name, given in (wanted | {"look": spec.population.sequential, "period": spec.inference.periods}).items()
        if given
    ]


def by_columns(spec: Spec) -> list[str]:
    """The names that the `by` columns take in the result."""
    return unreserved(spec, group_names(spec))


def unreserved(spec: Spec, names: list[str]) -> list[str]:
    taken = {*columns(spec), "resample"}
    return [f"by_{name}" if name.lower() in taken else name for name in names]
