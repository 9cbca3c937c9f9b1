"""SQL for the arguments of a metric's aggregates: expressions over one row, or over one unit's aggregates.

In `avg(x)` the argument is read from each row. In `avg(sum(x))` it is `per_unit`: the inner aggregate runs over each
unit's rows, and the outer one over the units. With assignments, an idle unit (one with no events) has a stand-in row
whose event columns are all NULL.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Literal

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.layout import ColumnLayout, InputInfo
from duckboot.metrics.numbers import (
    checked_amount,
    checked_number,
    cut_like_decimal,
    decimal_scale,
    decimal_type,
    without_rounding_error,
)
from duckboot.metrics.spelling import (
    canonical_name,
    columns_read,
    has_aggregate,
    has_column,
    is_aggregate,
    is_nested,
    parse_metric,
)
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.support.records import record
from duckboot.support.sql_text import literal

Cast = Literal["DOUBLE", "BOOLEAN"] | None

EVENT = "duckboot_event"  # with assignments: true on an event, NULL on an idle unit's stand-in row
ASSIGNED_COLUMNS = "(SELECT list(lower(column_name)) FROM (DESCRIBE duckboot_assigned))"
_ASKS_ABOUT_NULLS = {"OPERATOR_COALESCE", "OPERATOR_IS_NULL", "ifnull"}
_GIVES_VALUE_FOR_NULL = {
    "CASE_EXPR",
    "if",
    "greatest",
    "least",
    "concat",
    "concat_ws",
    "OPERATOR_IS_NOT_NULL",
    "COMPARE_DISTINCT_FROM",
    "COMPARE_NOT_DISTINCT_FROM",
}
_SKIP_NULLS = {"count", "count_if", "sum", "avg", "min", "max", "bool_or", "bool_and"}
_ZERO_WHEN_EMPTY = ("sum", "count_if", "max", "bool_or")  # inner aggregates that may count as 0 over no values
_ALWAYS_NUMERIC = ("sum", "avg", "count", "count_if", "bool_or", "bool_and")  # as inner aggregates
_CONTINUOUS = {"+", "-", "*", "OPERATOR_COALESCE"}  # operations that a rounding error in their arguments barely moves


@record
class RowFacts:
    """What a request says of its rows, as far as that changes the SQL of a metric."""

    clusters: tuple[str, ...]  # the columns whose rows make one unit; empty if each row is a unit
    weight: str | None  # the column of survey weights
    frequency: str | None  # the column that says how many rows each row stands for
    is_series: bool  # True if the units are periods of time
    has_assignments: bool
    sketched: bool
    keeps_decimals: bool  # True if a quantile of DECIMALs is cut to their places, as DuckDB cuts it


@record
class ArgumentWriter:
    """Writes SQL for the arguments of aggregates, and adds the inputs that this SQL reads to the layout."""

    facts: RowFacts
    layout: ColumnLayout

    def value(self, node: Node, per_unit: bool, cast: Cast = None, is_inner: bool = False) -> str:
        """Return SQL for an argument: the name of a row's input or, if `per_unit`, an expression of unit inputs.

        `per_unit` is True for the outer aggregate of two, as in avg(sum(x)). The value is cast to `cast`, if given, and
        a cast to DOUBLE stops the statement at a value that is no number. The inputs that the SQL reads are added to
        the layout. An argument `is_inner` if its aggregate runs over one unit's rows.
        """
        if any(syntax.kind(part) == "STAR" for part in syntax.walk(node)):
            raise UsageError("A metric cannot hold * or COLUMNS, except in count(*). Give a metric for each column.")
        sql = uncast = f"({syntax.render(self._over_unit(node) if per_unit else node)})"
        if cast == "DOUBLE" and not (syntax.is_condition(node) or _is_numeric_aggregate(node)):
            sql = checked_number(uncast)
        elif cast:
            sql = f"{uncast}::{cast}"
        if per_unit:
            return sql
        if self.facts.has_assignments and not self.facts.sketched and _invents_values(node, is_inner):
            # An idle unit's stand-in row is no event, so only a column of the assignments may give it a value.
            is_real = f"{EVENT} OR {reads_assignments(node)}" if has_column(node) else EVENT
            return self.layout.input(only_if(is_real, sql), InputInfo(columns=columns_read(node)))
        plain_cast = None
        if cast == "DOUBLE" and len(path := syntax.column_path(node)) == 1:
            plain_cast = path[0].lower(), f"CAST({uncast} AS DOUBLE)"
        return self.layout.input(sql, InputInfo(cast, columns_read(node), plain_cast))

    def mask(self, call: Node, values: list[str], per_unit: bool) -> list[str]:
        """Return SQL for each of the values, which is NULL unless the row passes the call's FILTER and has them all."""
        conditions = [f"{value} IS NOT NULL" for value in values] if len(values) > 1 else []
        if condition := syntax.filter_of(call):
            conditions.append(self.value(condition, per_unit, "BOOLEAN"))
        return [only_if(" AND ".join(conditions), value) if conditions else value for value in values]

    def amount(self, option: str, column: str) -> str:
        """Return the name of the input that holds the checked column of the option `weight` or `frequency`."""
        return self.layout.input(checked_amount(option, column), InputInfo(columns=frozenset([column])))

    def weight(self, per_unit: bool) -> str | None:
        """Return the name of the factor that each row, or each unit, counts with; None if all count alike.

        A row with a frequency usually needs no factor, since it is a cell of its own. In a series it shares its cell
        with the period's other rows.
        """
        if self.facts.weight:
            weight = self.amount("weight", self.facts.weight)
        elif self.facts.frequency and self.facts.is_series and not per_unit:
            weight = self.amount("frequency", self.facts.frequency)
        else:
            return None
        return self.layout.unit_input(f"avg({weight})") if per_unit else weight

    def counts_events(self, call: Node) -> bool:
        """Return True for count(*), count(1) or count(unit) when the request has a table of assignments.

        An assigned unit with no events then has a stand-in row, which such a count must skip.
        """
        if canonical_name(call) != "count" or syntax.is_distinct(call) or not self.facts.has_assignments:
            return False
        return all(
            syntax.number(argument) is not None or (syntax.is_column(argument) and self.is_unit(argument))
            for argument in syntax.arguments(call)
        )

    def is_unit(self, node: Node) -> bool:
        """Return True if the expression is the unit column, or a CASE that gives either that column or NULL."""
        if syntax.kind(node) == "CASE":
            return all(self.is_unit(outcome) or syntax.is_null(outcome) for outcome in syntax.outcomes(node))
        path = [name.lower() for name in syntax.column_path(node)]
        return len(path) == 1 and path == [name.lower() for name in self.facts.clusters]

    def type_code(self, node: Node) -> str:
        """Return the name of the input that holds the `decimal_type` of an expression over a row."""
        return self.layout.input(decimal_type(f"({syntax.render(node)})"))

    def _over_unit(self, node: Node, fill_zeros: bool = True, enclosing: frozenset[str] = frozenset()) -> Node:
        """Return a copy of an expression in which each inner aggregate is replaced by its unit input.

        With `fill_zeros`, a sum of no values is 0, so that a user who bought nothing still counts in an average. That
        stops inside a test for NULL. `enclosing` names the operations that the expression stands inside.
        """
        if syntax.is_column(node):
            name = syntax.render(node)
            raise UsageError(f"{name} stands beside an aggregate of each unit. Aggregate it too, as in max({name}).")
        if is_aggregate(node):
            return self._inner_aggregate(node, fill_zeros, enclosing)
        operation = syntax.operation(node)
        if operation in (*_ASKS_ABOUT_NULLS, "OPERATOR_IS_NOT_NULL"):
            fill_zeros = False
        is_filled_ratio = fill_zeros and "/" not in enclosing and syntax.function(node) == "/"
        replace_inner = partial(self._over_unit, fill_zeros=fill_zeros, enclosing=enclosing | {operation})
        changed = syntax.map_children(node, replace_inner)
        if not is_filled_ratio:
            return changed
        # A unit with nothing to divide by has no ratio, where the zeros would make it NaN or infinite.
        guard = "coalesce(plain, CASE WHEN isfinite(TRY_CAST(filled AS DOUBLE)) IS NOT FALSE THEN filled END)"
        plain = self._over_unit(node, fill_zeros=False, enclosing=enclosing)
        return syntax.from_template(guard, plain=plain, filled=changed)

    def _inner_aggregate(self, node: Node, fill_zeros: bool, enclosing: frozenset[str]) -> Node:
        """Add an aggregate over one unit's rows to the layout, and return the expression that reads its value.

        With `fill_zeros`, a sum, max or the like of no values is 0 and not NULL. `enclosing` names the operations that
        the aggregate stands inside, which decide whether a sum keeps its type and whether its rounding error is
        removed.
        """
        if is_nested(node):
            raise UsageError("Aggregates nest two deep at most: one for each unit, and one over the units.")
        name = canonical_name(node)
        if not REGISTRY[name].in_duckdb:
            raise UsageError(f"{name} cannot be the inner aggregate of two. Work it out for each unit in a view.")
        # DuckDB's // rounds down only between integers, so a sum inside it keeps its type.
        keeps_type = name in ("count", "count_if") or (name == "sum" and "//" in enclosing)
        numbers = syntax.arguments(node) if REGISTRY[name].numeric and not keeps_type else []
        call = map_arguments(
            node,
            lambda argument: syntax.column(
                self.value(argument, per_unit=False, cast="DOUBLE" if argument in numbers else None, is_inner=True)
            ),
        )
        if self.counts_events(node):
            events = syntax.from_template(f"count({self.layout.input(EVENT)})")
            call = syntax.with_filter(events, syntax.filter_of(call))
        elif self.facts.has_assignments and not any(map(has_column, syntax.arguments(node))):
            # A constant, as in sum(1), must not count an idle unit's stand-in row either.
            constants = [syntax.column(self.value(argument, False)) for argument in syntax.arguments(node)]
            call = syntax.with_arguments(call, constants)
        sql = syntax.render(_filter_as_case(call))
        if name in ("sum", "avg") and len(numbers) == 1 and not enclosing <= _CONTINUOUS:
            # A test such as sum(x) > 0 must not turn on the error of adding DECIMALs up as DOUBLEs.
            scales = self.layout.input(decimal_scale(f"({syntax.render(numbers[0])})"))
            least_scale = syntax.with_filter(syntax.from_template(f"min({scales})"), syntax.filter_of(call))
            sql = without_rounding_error(sql, syntax.render(_filter_as_case(least_scale)))
        is_one_quantile = name in ("median", "quantile_cont") and len(numbers) == (1 if name == "median" else 2)
        if is_one_quantile and all(syntax.constant(share) is not None for share in numbers[1:]):
            sql = cut_like_decimal(sql, f"max({self.type_code(numbers[0])})")
        value = self.layout.unit_input(sql)
        if fill_zeros and name in _ZERO_WHEN_EMPTY:
            return self._zero_if_null(value, call, name)
        return syntax.column(value)

    def _zero_if_null(self, value: str, call: Node, name: str) -> Node:
        """Return an expression for the unit input `value`, with a zero of its type where the unit had no values.

        A unit that bought nothing then counts in avg(sum(x)). `call` is the inner aggregate and `name` its function.
        Text stays NULL. So does a max without assignments, unless it is a BOOLEAN or every unit's is 0 or 1.
        """
        if name == "bool_or":
            return syntax.from_template(f"coalesce({value}, false)")
        if name != "max":
            return syntax.from_template(f"coalesce({value}, 0)")
        has_zero = f"typeof({value}) <> 'VARCHAR'"
        if not self.facts.has_assignments:
            # A user who never converted has converted 0 times, but one who was never scored has no best score.
            binary = self.layout.unit_input(f"bool_and(TRY_CAST({syntax.render(call)} AS DOUBLE) IN (0, 1)) OVER ()")
            has_zero = f"typeof({value}) = 'BOOLEAN' OR ({has_zero} AND {binary})"
        zero = only_if(has_zero, f"TRY(cast_to_type('0', {value}))")
        return syntax.from_template(f"coalesce({value}, {zero})")


def only_if(condition: str, value: str) -> str:
    """Return SQL that is the value where the condition holds, and NULL elsewhere."""
    return f"CASE WHEN {condition} THEN {value} END"


def map_arguments(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return a copy of an expression with `change` applied to all that it reads from the data. Constants stay.

    An aggregate in the registry has each whole argument changed. Any other function may be a macro that holds an
    aggregate, so only the columns and subqueries inside it are changed.
    """
    if syntax.kind(node) in ("COLUMN_REF", "SUBQUERY"):
        return change(node)
    if is_aggregate(node):
        return syntax.map_children(node, lambda part: change(part) if has_column(part) or has_aggregate(part) else part)
    return syntax.map_children(node, partial(map_arguments, change=change))


def reads_assignments(node: Node, assigned: str = ASSIGNED_COLUMNS) -> str:
    """Return SQL that is true if the expression reads only the assignments' columns, which only binding shows.

    `assigned` is SQL for the list of those columns' names.
    """
    paths = (syntax.column_path(part) or syntax.receiver(part) for part in syntax.walk(node))
    names = [literal(path[0].lower()) for path in paths if path and not path[0].startswith("duckboot_")]
    return f"list_has_all({assigned}, [{', '.join(names)}])"


def _is_numeric_aggregate(node: Node) -> bool:
    """Return True for an inner aggregate whose value needs no check that it is a number.

    A cell's columns repeat that long check many times, and DuckDB would take a second to plan twenty such metrics.
    """
    if not is_aggregate(node):
        return False
    is_of_condition = all(map(syntax.is_condition, syntax.arguments(node)))
    return canonical_name(node) in _ALWAYS_NUMERIC or (canonical_name(node) in ("min", "max") and is_of_condition)


def null_filling_calls(metrics: Iterable[Any]) -> Iterator[Node]:
    """Yield each aggregate over rows, in the metrics that are SQL, whose arguments or FILTER ask about NULLs."""
    texts = [metric for metric in metrics if isinstance(metric, str)]
    for text in texts:
        yield from filter(_asks_about_nulls, _aggregates_over_rows(parse_metric(text)))


def _aggregates_over_rows(node: Node) -> Iterator[Node]:
    """Yield the aggregates of a metric that neither hold another nor lie in one. Those with DISTINCT are left out."""
    if not is_aggregate(node):
        for child in syntax.children(node):
            yield from _aggregates_over_rows(child)
    elif not (syntax.is_distinct(node) or is_nested(node)):
        yield node


def _asks_about_nulls(node: Node) -> bool:
    return any(syntax.operation(part) in _ASKS_ABOUT_NULLS for part in syntax.walk(node))


def _invents_values(node: Node, is_inner: bool) -> bool:
    """Return True if the expression may have a value on a row of NULLs, as a constant or an ELSE has, and should not.

    An expression that asks about NULLs, as coalesce does, means to have one. But the aggregate of one unit's rows sees
    only real events, so there it should not either.
    """
    if _asks_about_nulls(node):
        return is_inner
    return not has_column(node) or any(syntax.operation(part) in _GIVES_VALUE_FOR_NULL for part in syntax.walk(node))


def _filter_as_case(call: Node) -> Node:
    """Return the call with its FILTER as a CASE around its argument, if its aggregate skips NULLs.

    The value is the same, and with many groups DuckDB works it out far faster.
    """
    condition, arguments = syntax.filter_of(call), syntax.arguments(call)
    if not condition or len(arguments) > 1 or canonical_name(call) not in _SKIP_NULLS:
        return call
    [value] = arguments or [syntax.from_template("1")]
    masked = syntax.from_template(only_if("kept", "x"), kept=condition, x=value)
    with_argument = call if arguments else syntax.from_template("count(x)")
    return syntax.with_filter(syntax.with_arguments(with_argument, [masked]), None)
