"""Evaluates the SQL that is left once the data is in NumPy: outer expressions, and aggregates over resampled rows.

That runs on a private connection, since a UDF cannot reach the caller's. So the caller's macros are copied to it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.aggregates.extremes import EXTREMES
from duckboot.metrics.degree_and_range import degree
from duckboot.metrics.estimators.terms import SqlEvaluator
from duckboot.metrics.spelling import has_column, unknown_function_advice
from duckboot.metrics.syntax import Node
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support import private
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property
from duckboot.support.records import record
from duckboot.support.sql_text import identifier

# Rows of name, schema, parameters and body. Of two macros with one name, the one that SQL would call comes first.
LISTING = """(
    SELECT to_json(list(
        json_array(lower(function_name), database_name || '.' || schema_name, parameters, macro_definition)
        ORDER BY database_name <> 'temp' ASC, schema_name <> current_schema() ASC
    ))
    FROM duckdb_functions()
    WHERE function_type = 'macro' AND NOT internal AND in_search_path(database_name, schema_name)
)"""
_OF_LISTS = ("list_max", "list_min", "list_distinct", "list_unique")


@dataclass
class Macros:
    """The user's macros: for each name, the parameters and the body of each of its overloads."""

    overloads: dict[str, list[tuple[list[str], str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, listing: list[tuple[str, str, list[str], str]]) -> "Macros":
        """Return the macros in the rows of `LISTING`, without our own.

        Each name keeps only the schema that SQL would use.
        """
        macros, schemas = cls(), dict[str, str]()
        for name, schema, parameters, body in listing:
            if schemas.setdefault(name, schema) == schema and not name.startswith(("boot_", "duckboot_")):
                macros.overloads.setdefault(name, []).append((parameters, body))
        return macros

    def create(self, cursor: duckdb.DuckDBPyConnection) -> None:
        """Create the macros on another connection, in as many passes as make progress.

        A macro fails while one that it calls is still missing. One that reads the caller's tables never succeeds, and
        is left out.
        """
        waiting = list(self.overloads)
        while len(left := [name for name in waiting if not self._try_create(cursor, name)]) < len(waiting):
            waiting = left

    def _try_create(self, cursor: duckdb.DuckDBPyConnection, name: str) -> bool:
        """Create one macro with all its overloads, and return False if DuckDB refuses it."""
        forms = (f"({', '.join(map(identifier, parameters))}) AS {body}" for parameters, body in self.overloads[name])
        with suppress(duckdb.Error):
            cursor.execute(f"CREATE TEMP MACRO {identifier(name)}{', '.join(forms)}")
            return True
        return False

    def expanded(self, node: Node, inside: tuple[str, ...] = ()) -> Node:
        """Return the expression with each call of a macro replaced by the macro's body.

        A macro can hide an aggregate, which must be seen to tell whether a metric is a total or holds an extreme.

        `inside` names the macros that are already being written out, so that one that calls itself ends.
        """
        node = syntax.map_children(node, partial(self.expanded, inside=inside))
        name = syntax.function(node) or ""
        if name in self.overloads and name not in inside:
            arguments, names = syntax.arguments(node), syntax.argument_names(node)
            # A call that leaves defaults out fits no overload exactly, and takes the shortest that is long enough.
            for parameters, body in sorted(self.overloads[name], key=lambda overload: len(overload[0])):
                if len(parameters) >= len(arguments):
                    named = zip(names, parameters, arguments, strict=False)
                    given = {given_name or parameter.lower(): value for given_name, parameter, value in named}
                    with suppress(UsageError):
                        inner = self.expanded(syntax.parse(body, "macro"), (*inside, name))
                        return syntax.substitute_columns(inner, given)
        return node


@lru_cache(maxsize=1024)
def is_built_in(function: str, clause: str = "SELECT") -> bool:
    """Return True if the function is DuckDB's or ours, and so no macro. `clause` is FROM for a table function.

    It binds a call on a fresh connection, which has none of the user's macros, and sees whether the name is missing.
    That takes a thousandth of a second, where listing the functions takes a tenth.
    """
    if function in REGISTRY or not function.isidentifier():
        return True
    with private.cursor(sealed=True) as cursor:
        try:
            cursor.execute(f"DESCRIBE {clause} {identifier(function)}(NULL)").fetchall()
        except duckdb.Error as error:
            return not isinstance(error, duckdb.CatalogException)
    return True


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
# The terms and fields that are declared to bind a metric without data, beyond one for each of its terms.
_SPARE_COLUMNS = 100
_STEPS = {"round", "round_even", "roundbankers", "floor", "ceil", "ceiling", "trunc", "sign", "even", "//", "%"}


@dataclass
class Evaluator:
    """Runs SQL on a private connection that has copies of the caller's macros."""

    macros: Macros = field(default_factory=Macros)
    _degrees: dict[str, float] = field(default_factory=dict)

    def degree(self, sql: str) -> float:
        """Return the power of the sample size that a metric grows with, once its macros are written out.

        The answer is cached on this evaluator and not for the process, since macros can change between runs.
        """
        if sql not in self._degrees:
            self._degrees[sql] = degree(self.macros.expanded(syntax.parse(sql, "metric")))
        return self._degrees[sql]

    def extreme_in(self, sql: str) -> str | None:
        """Return the name of a function in the SQL, or in its macros, that resampled rows get wrong; else None.

        Those are the extremes, which no resample can pass, and DISTINCT, to which a row drawn twice counts once.
        """
        for node in syntax.walk(self.macros.expanded(syntax.parse(sql, "metric"))):
            name = syntax.function(node)
            if name and (syntax.is_distinct(node) or name in EXTREMES or name in _OF_LISTS):
                return f"{name}(DISTINCT)" if syntax.is_distinct(node) else name
        return None

    def numbers(self, sql: str, table: pa.Table) -> Floats:
        """Run a query that reads `table` as `batch`, and return its result as [column, row], with NaN for NULL."""
        with private.cursor(sealed=True) as cursor:
            self.macros.create(cursor)
            cursor.register("batch", table)
            try:
                columns = cursor.sql(sql).fetchnumpy().values()
            except duckdb.Error as error:
                if unknown := unknown_function_advice(str(error)):
                    raise UsageError(unknown) from None
                reason = " ".join(str(error).split("\n\n")[0].splitlines()[:2]).partition("Error: ")[2]
                cure = next((f" {cure}" for sign, cure in _CURES.items() if sign in reason), "")
                raise DuckbootError(f"A metric cannot be evaluated: {reason}{cure}") from error
        return np.array([np.ma.filled(column, np.nan) for column in columns], dtype=float)


@record
class Expression:
    """A metric with each term replaced by a column t0, t1, ..., to be evaluated on the terms' resampled values."""

    node: Node

    @cached_property
    def _arithmetic(self) -> Arithmetic | None:
        return _compile(self.node)

    @cached_property
    def sql(self) -> str:
        return syntax.render(self.node)

    @property
    def bare(self) -> bool:
        """True if the metric is a single term and nothing else."""
        return syntax.is_column(self.node)

    @property
    def plain(self) -> bool:
        """True if NumPy can evaluate the expression, with no call to DuckDB."""
        return self._arithmetic is not None

    @cached_property
    def smooth(self) -> bool:
        """True if the expression has a derivative that says how it moves with its terms."""
        return _is_smooth(self.node)

    @cached_property
    def straight(self) -> bool:
        """True if the expression only adds, scales and divides its terms, with no difference in a denominator."""
        return _is_straight(self.node)

    @cached_property
    def divisors(self) -> frozenset[int]:
        """The positions of the terms that stand in a denominator: {1} for `t0 / t1`."""
        quotients = (node for node in syntax.walk(self.node) if syntax.function(node) in _DIVISIONS)
        in_denominators = (node for quotient in quotients for node in syntax.walk(syntax.arguments(quotient)[-1]))
        return frozenset(_term_position(node) for node in in_denominators if syntax.is_column(node))

    def value(self, terms: Sequence[Floats], evaluator: SqlEvaluator) -> Floats:
        """Return the metric's values from its terms' values, which are arrays of one shape. A failure gives NaN."""
        if self._arithmetic:
            return np.asarray(self._arithmetic(terms))
        table = pa.table({f"t{i}": pa.array(values.ravel(), from_pandas=True) for i, values in enumerate(terms)})
        return evaluator.numbers(f"SELECT TRY(({self.sql})::DOUBLE) FROM batch", table)[0].reshape(terms[0].shape)


def calls_macros(text: str, expression: Expression, term_count: int, general_calls: list[str]) -> bool:
    """Return True if a metric names a function that DuckDB lacks, which must then be one of the user's macros.

    This binds the metric's outer `expression`, and the SQL of the `general_calls` that DuckDB evaluates on whole rows,
    over a row of NULLs. That also brings out mistakes before any scan, as a UsageError that quotes the metric's `text`.
    """
    if expression.plain and not general_calls:
        return False
    nulls = ", ".join(f"NULL::DOUBLE AS t{i}, NULL AS a{i}" for i in range(_SPARE_COLUMNS + term_count))
    outer_query = f"SELECT TRY(({expression.sql})::DOUBLE) FROM (SELECT {nulls})"
    general_queries = [f"SELECT {sql}, count(*) FROM (SELECT {nulls})" for sql in general_calls]
    with private.cursor(sealed=True) as cursor:
        for query in (outer_query, *general_queries):
            try:
                cursor.execute(f"DESCRIBE {query}").fetchall()
            except duckdb.CatalogException:
                return True
            except duckdb.Error as error:
                if "GROUP BY" in str(error):
                    raise not_aggregate_error(text, "x") from None
                if query is outer_query:  # any other error may come from the NULLs' having no type
                    raise UsageError(f"metric {text!r}: {str(error).splitlines()[0].partition(': ')[2]}") from None
    return False


def not_aggregate_error(text: str, column: str) -> UsageError:
    """Return the error for a metric that reads a column outside any aggregate."""
    return UsageError(
        f"metric {text!r} must sum up many rows in one number. Put each column in an aggregate, as in avg({column})."
    )


def _is_smooth(node: Node) -> bool:
    """Return True if an expression of terms has no jumps, so that its derivative can give a standard error.

    Rounding makes jumps. So does a condition that is itself the value, and a CASE whose outcomes are all constants. A
    CASE with a smooth outcome counts as smooth, since its condition is taken to be a guard, as against dividing by 0.
    """
    if not has_column(node):
        return True
    rounds = syntax.kind(node) == "CAST" and not syntax.is_cast(node, "DOUBLE", "FLOAT", "REAL")
    if rounds or syntax.function(node) in _STEPS or syntax.is_condition(node):
        return False
    parts = syntax.outcomes(node)
    return (syntax.is_column(node) or any(map(has_column, parts))) and all(map(_is_smooth, parts))


def _is_straight(node: Node, is_divisor: bool = False) -> bool:
    """Return True if an expression can have no kink, and no pole unless a term that it divides by changes sign."""
    if syntax.is_column(node) or not has_column(node):
        return True
    name, parts = syntax.operation(node), syntax.children(node)
    if name == "/":
        return _is_straight(parts[0], is_divisor) and _is_straight(parts[1], is_divisor=True)
    is_linear = name == "+" or (name == "-" and not is_divisor) or (name == "*" and not all(map(has_column, parts)))
    is_guard = name in ("nullif", "OPERATOR_COALESCE") or syntax.is_cast(node, "DOUBLE")
    return (is_linear or is_guard) and all(_is_straight(part, is_divisor) for part in parts)


def _term_position(term: Node) -> int:
    return int(syntax.column_path(term)[0].removeprefix("t"))


def _compile(node: Node) -> Arithmetic | None:
    """Return a NumPy function of the terms' values that evaluates the expression, or None if it needs DuckDB.

    That saves a round trip to DuckDB for each batch of resamples. It handles numbers, casts to DOUBLE and `_OPERATORS`.
    """
    if syntax.is_column(node):
        position = _term_position(node)
        return lambda terms: terms[position]
    if (constant := syntax.number(node)) is not None:
        return lambda terms: constant
    parts = [part for part in map(_compile, syntax.children(node)) if part]
    if len(parts) != len(syntax.children(node)):
        return None
    if syntax.is_cast(node, "DOUBLE"):
        return parts[0]
    operator = _OPERATORS.get((syntax.function(node), len(parts)))
    return None if operator is None else lambda terms: operator(*(part(terms) for part in parts))
