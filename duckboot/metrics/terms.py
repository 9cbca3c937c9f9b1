"""One aggregate call of a metric, and the cell columns that it reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from duckboot.metrics.aggregates import Formula, Product


@dataclass(frozen=True, kw_only=True)
class Term:
    present: str | None  # SQL that is NULL where the term leaves a row out; None if the term is a constant
    per_unit: bool = False
    valued: str | None = None  # the column that counts its rows, if it skips NULLs without having been asked to
    kept: str | None = None  # the column that counts the rows not lost to a NULL, if a zero would give another value


@dataclass(frozen=True, kw_only=True)
class SumsTerm(Term):
    formula: Formula
    sums: dict[Product, str]
    rows: str  # the unweighted count
    centres: tuple[str, ...] = ()
    null_when_empty: bool = False
    distinct: str | None = None  # for count(DISTINCT), the true count, which the rows add up to only if it is valid


@dataclass(frozen=True, kw_only=True)
class OrderedTerm(Term):
    name: str
    shares: tuple[float, ...]
    points: str  # a list of values, or of STRUCT(value, label, weight) with the last two optional
    nonzero: bool = False  # whether the caps of a winsorized mean are quantiles of the values other than zero


@dataclass(frozen=True, kw_only=True)
class FixedTerm(Term):
    value: str
    invalid: str | None  # the aggregate's name, unless the term is a true constant


@dataclass(frozen=True, kw_only=True)
class RowsTerm(Term):
    """Evaluated on each resample's rows, by DuckDB or by a Python function."""

    points: str  # a list of STRUCT(value, whole): a row's hash, and the row
    sql: str | None = None
    function: Callable[..., Any] | None = None


def columns_of(term: Term) -> list[str]:
    """The columns whose values tell one cell from another."""
    match term:
        case SumsTerm():
            return [*term.sums.values(), term.rows]
        case OrderedTerm() | RowsTerm():
            return [term.points]
    return []
