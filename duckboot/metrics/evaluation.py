"""Evaluates the SQL that is left once the data is in NumPy: outer expressions, and aggregates over resampled rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.metrics import syntax
from duckboot.metrics.degree import degree
from duckboot.metrics.macros import Macros
from duckboot.metrics.names import unknown_function
from duckboot.metrics.spelling import has_column
from duckboot.metrics.syntax import Node
from duckboot.metrics.terms import SqlEvaluator
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support import private
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

Arithmetic = Callable[[Sequence[Floats]], Any]

# A round trip to DuckDB costs more than a small group's whole bootstrap, so plain arithmetic stays in NumPy.
_OPERATORS: dict[tuple[str | None, int], Callable[..., Any]] = {
    ("+", 2): np.add,
    ("-", 2): np.subtract,
    ("-", 1): np.negative,
    ("*", 2): np.multiply,
    ("/", 2): np.divide,
    ("sqrt", 1): np.sqrt,
    ("nullif", 2): lambda value, other: np.where(value == other, np.nan, value),
}
_CURES = {
    "does not support the supplied arguments": "DuckDB does not reveal a macro's defaults, so give every argument.",
    "Cannot access file": "A macro that holds an aggregate cannot read files. Join the file in the source.",
    "inside the TRY": "A macro cannot be the outer aggregate of two; write it out.",
}
_DIVISIONS = {"/", "//", "divide", "fdiv"}
_STEPS = {"round", "round_even", "roundbankers", "floor", "ceil", "ceiling", "trunc", "sign", "even", "//", "%"}


@dataclass
class Evaluator:
    """Runs SQL on a private connection that has copies of the caller's macros."""

    macros: Macros = field(default_factory=Macros)
    _degrees: dict[str, float] = field(default_factory=dict)

    def degree(self, sql: str) -> float:
        """The degree of a metric that calls macros. It holds for this run alone, since they may be redefined."""
        if sql not in self._degrees:
            self._degrees[sql] = degree(self.macros.expanded(syntax.parse(sql, "metric")))
        return self._degrees[sql]

    def extreme_in(self, sql: str) -> str | None:
        return self.macros.extreme_in(sql)

    def numbers(self, sql: str, table: pa.Table) -> Floats:
        """The columns of a query over `batch`, with NaN for NULL."""
        with private.cursor(sealed=True) as cursor:
            self.macros.create(cursor)
            cursor.register("batch", table)
            try:
                columns = cursor.sql(sql).fetchnumpy().values()
            except duckdb.Error as error:
                if unknown := unknown_function(str(error)):
                    raise UsageError(unknown) from None
                reason = " ".join(str(error).split("\n\n")[0].splitlines()[:2]).partition("Error: ")[2]
                cure = next((f" {cure}" for sign, cure in _CURES.items() if sign in reason), "")
                raise DuckbootError(f"A metric cannot be evaluated: {reason}{cure}") from error
        return np.array([np.ma.filled(each, np.nan) for each in columns], dtype=float)


@dataclass(frozen=True)
class Expression:
    """A metric with each aggregate replaced by a column t0, t1, ..."""

    node: Node

    @cached_property
    def _arithmetic(self) -> Arithmetic | None:
        return _compiled(self.node)

    @cached_property
    def sql(self) -> str:
        return syntax.render(self.node)

    @property
    def bare(self) -> bool:
        return syntax.is_column(self.node)

    @property
    def plain(self) -> bool:
        return self._arithmetic is not None

    @cached_property
    def smooth(self) -> bool:
        """Whether it has a derivative that says how it moves."""
        return _is_smooth(self.node)

    @cached_property
    def divisors(self) -> frozenset[int]:
        quotients = (each for each in syntax.walk(self.node) if syntax.function(each) in _DIVISIONS)
        below = (each for quotient in quotients for each in syntax.walk(syntax.arguments(quotient)[-1]))
        return frozenset(_position(each) for each in below if syntax.is_column(each))

    def value(self, terms: Sequence[Floats], evaluator: SqlEvaluator) -> Floats:
        if self._arithmetic:
            return np.asarray(self._arithmetic(terms))
        table = pa.table({f"t{i}": pa.array(each.ravel(), from_pandas=True) for i, each in enumerate(terms)})
        return evaluator.numbers(f"SELECT TRY(({self.sql})::DOUBLE) FROM batch", table)[0].reshape(terms[0].shape)


def _is_smooth(node: Node) -> bool:
    """A condition may guard a smooth value, but one that is the value, or picks among constants, makes steps."""
    if not has_column(node):
        return True
    rounds = syntax.kind(node) == "CAST" and not syntax.is_cast(node, "DOUBLE", "FLOAT", "REAL")
    if rounds or syntax.function(node) in _STEPS or syntax.is_condition(node):
        return False
    parts = syntax.outcomes(node)
    return (syntax.is_column(node) or any(map(has_column, parts))) and all(map(_is_smooth, parts))


def _position(term: Node) -> int:
    return int(syntax.column_path(term)[0].removeprefix("t"))


def _compiled(node: Node) -> Arithmetic | None:
    if syntax.is_column(node):
        position = _position(node)
        return lambda terms: terms[position]
    if (constant := syntax.number(node)) is not None:
        return lambda terms: constant
    parts = [each for each in map(_compiled, syntax.children(node)) if each]
    if len(parts) != len(syntax.children(node)):
        return None
    if syntax.is_cast(node, "DOUBLE"):
        return parts[0]
    operator = _OPERATORS.get((syntax.function(node), len(parts)))
    return None if operator is None else lambda terms: operator(*(part(terms) for part in parts))
