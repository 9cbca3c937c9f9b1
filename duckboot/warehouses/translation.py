"""From DuckDB's SQL to a warehouse's, with the same meaning.

DuckDB parses the expression, gives each part its type, and works out every part that reads no column. Casts that it
would make unasked are written out. A function with no rule in `functions.py` is refused, since one of the same name
may mean something else there.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial

from duckboot.metrics import syntax
from duckboot.metrics.groups import UNSTEADY
from duckboot.metrics.spelling import canonical_name, is_aggregate
from duckboot.metrics.syntax import Node
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support.records import record
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.functions import AGGREGATES, FOLLOW_THEIR_ARGUMENTS, FUNCTIONS, ORDERING, FunctionCall
from duckboot.warehouses.values import CURE, NUMBERS, UNKNOWN, Value, ask_duckdb, cast, constant, scale_of

# What `metrics.numbers.as_number` writes. It repeats its argument so often that it could pass the limit on length.
_AS_NUMBER = re.compile(
    r"CASE WHEN typeof\((.*?)\) = 'INTERVAL' THEN epoch\(TRY_CAST\(\1 AS INTERVAL\)\).*? ELSE TRY_CAST\(\1 AS DOUBLE\) "
    "END::DOUBLE",
    re.S,
)
_NUMBER = "duckboot_number"
# A numeric that declares no places is taken for a DECIMAL(38,6). No quantile may be cut to that guess.
_GUESSED_DIGITS = re.compile(r"\(38,([6-9]|\d\d)\)")


@record
class Operation:
    """A function, cast or aggregate that has been translated, kept so that the server can be tried on it."""

    name: str
    sql: str  # DuckDB's, which calls each argument that is not constant by `argument_name`
    arguments: tuple[Value, ...]
    translate: Callable[[Sequence[Value]], Value] = field(compare=False)  # gives the warehouse's SQL, for any arguments
    is_aggregate: bool = False


def argument_name(place: int | str) -> str:
    return f"duckboot_part{place}_"


@record
class Translator:
    """Rewrites DuckDB's expressions in a warehouse's SQL. Call it with an expression's text to get its value."""

    dialect: Dialect
    column: Callable[[list[str]], Value]  # from a name and its qualifiers
    operations: list[Operation] = field(default_factory=list)  # to which it adds each one that it translates

    @classmethod
    def over(cls, dialect: Dialect, columns: Mapping[str, Value]) -> "Translator":
        return cls(dialect, lambda path: columns[path[0]])

    def __call__(self, sql: str) -> Value:
        return self.value(syntax.parse(_AS_NUMBER.sub(rf"{_NUMBER}(\1)", sql), "An expression"))

    def condition(self, node: Node) -> Value:
        return cast(self.value(node), "BOOLEAN", self.dialect)

    def value(self, node: Node) -> Value:
        """Return a parsed expression in the warehouse's SQL, with its type.

        DuckDB works out any subexpression that reads no column. Raise UsageError for a function that has no
        translation.
        """
        node = syntax.without_receiver(node)
        kind, name, children = syntax.kind(node), syntax.operation(node), syntax.children(node)
        if kind == "COLUMN_REF":
            return self.column(syntax.column_path(node))
        if kind in ("SUBQUERY", "LAMBDA", "STAR", "COLLATE") or name in UNSTEADY:
            raise UsageError(f"{syntax.render(node)[:60]} cannot be used in a warehouse. {CURE}")
        if name == "cast_to_type":
            given, model = map(self.value, children)
            return constant(f"TRY_CAST({given.constant} AS {model.type})", self.dialect)
        if name == "typeof":
            return constant(f"'{_GUESSED_DIGITS.sub('', self.value(children[0]).type)}'", self.dialect)
        if name == _NUMBER:
            return self._number(children[0])
        if kind == "WINDOW" or is_aggregate(node):
            return self._aggregate(node)
        values = [self.value(each) for each in children]
        if all(each.constant is not None for each in values):
            return constant(_duckdb_sql(node, values), self.dialect)
        if kind == "CAST":
            return self._apply(Operation("CAST", _duckdb_sql(node, values), tuple(values), partial(self._cast, node)))
        if name not in FUNCTIONS:
            raise UsageError(f"{name.removeprefix('OPERATOR_').lower()} cannot be used in a warehouse. {CURE}")
        return self._apply(Operation(name, _duckdb_sql(node, values), tuple(values), partial(self._call, name, node)))

    def _apply(self, operation: Operation) -> Value:
        """Translate an operation, record it in `operations` to be tried on the server, and return its value.

        A timestamp made from an instant is marked as one, and so is text picked from an enum. Raise UsageError if the
        operation puts an enum in order, since here it is only text.
        """
        name, arguments = operation.name, operation.arguments
        has_enum = any(each.is_enum for each in arguments)
        if has_enum and name in ORDERING:
            raise UsageError(
                "An enum cannot be put in order in a warehouse, where duckboot reads it as text. "
                "List the values that you mean with IN, or compare them in the source's query."
            )
        value = operation.translate(arguments)
        self.operations.append(operation)
        if name == "CAST":
            return value
        is_zoned = value.kind == "TIMESTAMP" and any(each.is_zoned for each in arguments)
        is_enum = has_enum and value.kind == "VARCHAR" and name in (*FOLLOW_THEIR_ARGUMENTS, "any_value")
        return replace(value, is_zoned=is_zoned, is_enum=is_enum)

    def _call(self, name: str, node: Node, values: Sequence[Value]) -> Value:
        """Return the warehouse's SQL for a call of the function `name`, by its rule in FUNCTIONS."""
        follows = name in FOLLOW_THEIR_ARGUMENTS and any(each.type == UNKNOWN for each in values)
        call = FunctionCall(self.dialect, name, values, UNKNOWN if follows else _type_of(node, values))
        found = FUNCTIONS[name](call)
        return found if isinstance(found, Value) else Value(found, call.type)

    def _number(self, node: Node) -> Value:
        """Return an aggregate's argument as a DOUBLE, with an interval as its seconds. Refuse a date or a time."""
        value = self.value(node)
        if value.kind == "INTERVAL":
            return Value(value.sql, "DOUBLE")
        if value.constant is None and value.kind not in (*NUMBERS, "BOOLEAN", "VARCHAR", UNKNOWN):
            raise DuckbootError(f"{syntax.render(node)} is a {value.kind}. Aggregates need numbers: use epoch.")
        sql = f"CAST({value.constant or argument_name(0)} AS DOUBLE)"
        return self._apply(Operation("CAST", sql, (value,), lambda given: cast(given[0], "DOUBLE", self.dialect)))

    def _cast(self, node: Node, values: Sequence[Value]) -> Value:
        """Return the value cast as the node asks. A fraction is rounded first, so that its DECIMAL is DuckDB's."""
        [value] = values
        target = _type_of(node, [value])
        if target.startswith("DECIMAL") and value.kind != "INTEGER":
            places = constant(str(scale_of(target)), self.dialect)
            kind = "DECIMAL" if value.kind == "DECIMAL" else "DOUBLE"
            rounded = FUNCTIONS["round"](FunctionCall(self.dialect, "round", [value, places], kind))
            return Value(self.dialect.spell("DECIMAL", rounded, places.sql, kind=kind), target)
        return cast(value, target, self.dialect, tries=syntax.render(node).startswith("TRY_CAST"))

    def _aggregate(self, node: Node) -> Value:
        """Return an aggregate of a unit's rows, or refuse it. The only window is the plan's own bool_and."""
        over = syntax.kind(node) == "WINDOW"
        name = syntax.window(node).function if over else canonical_name(node)
        values = [self.value(each) for each in syntax.arguments(node) if syntax.kind(each) != "STAR"]
        plain = syntax.render(node).endswith(" OVER ()") if over else not syntax.orders(node)
        if name not in AGGREGATES or len(values) > 1 or not plain or (over and name != "bool_and"):
            raise UsageError(f"{name} cannot be worked out for each unit, or as a window, in a warehouse. {CURE}")
        [value] = values or [constant("1", self.dialect)]
        if condition := syntax.filter_of(node):
            value = replace(value, sql=f"CASE WHEN {self.condition(condition).sql} THEN {value.sql} END", constant=None)
        distinct = "DISTINCT " if syntax.is_distinct(node) else ""
        if over:
            return AGGREGATES[name](self.dialect, name, value, distinct, " OVER ()")

        def translate(given: Sequence[Value]) -> Value:
            return AGGREGATES[name](self.dialect, name, given[0], distinct, "")

        sql = f"{'max' if name == 'any_value' else name}({distinct}{value.constant or argument_name(0)})"
        return self._apply(Operation(name, sql, (value,), translate, is_aggregate=True))


def _duckdb_sql(node: Node, values: Sequence[Value]) -> str:
    """Return DuckDB's SQL for the node, with constants written in and other arguments named by `argument_name`."""
    places = iter(range(len(values)))
    sql = syntax.render(syntax.map_children(node, lambda _: syntax.column(argument_name(next(places)))))
    parts = ["NULL" if each.type == UNKNOWN else each.constant for each in values]
    return re.sub(r"duckboot_part(\d+)_", lambda found: _bracketed(parts[int(found[1])]) or found[0], sql)


def _bracketed(sql: str | None) -> str | None:
    return sql and f"({sql})"


def _type_of(node: Node, values: Sequence[Value]) -> str:
    """Return the type that DuckDB gives the node over arguments of these types, or `UNKNOWN`."""
    typed = [(place, each) for place, each in enumerate(values) if each.constant is None and each.type != UNKNOWN]
    columns = ", ".join(["1", *(f"NULL::{each.type} AS {argument_name(place)}" for place, each in typed)])
    [found] = ask_duckdb(f"SELECT typeof({_duckdb_sql(node, values)}) FROM (SELECT {columns})")
    return found if found and "NULL" not in found else UNKNOWN
