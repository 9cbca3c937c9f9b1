"""Resolves each table of a query and its unit, expands views and table macros, and lists a PIVOT's columns."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import reduce
from pathlib import PurePath

from duckboot.cells.clauses import text_of
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node, Pivot, PivotAxis
from duckboot.queries.relations import conjoin
from duckboot.queries.resolver.calls import is_aggregate
from duckboot.queries.resolver.catalog import Catalog
from duckboot.queries.resolver.parsing import PIVOT_PLACEHOLDER, parse_query, refuse
from duckboot.request import limits
from duckboot.request.errors import UsageError, suggestion
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal

GENERATORS = "range generate_series unnest repeat repeat_row json_each json_tree".split()  # they read no table
_RUN_HIDDEN_QUERIES = ("query", "query_table", "json_execute_serialized_sql")


class UnitKind(Enum):
    """The ways in which a query's unit of resampling is defined."""

    NAMED = "named"  # the user names its columns in `unit`
    ROW = "row"  # each row that enters the query's one aggregation is a unit, and needs no id
    NUMBERED = "numbered"  # each row of some tables is a unit, numbered so that several aggregations draw it alike


@dataclass
class UnitColumns:
    """Records which tables hold the unit, and in which columns.

    It starts from the `unit` option and learns more as a query is bound, such as from a join on the unit. A unit may
    have several columns, which are called its parts.
    """

    kind: UnitKind
    names: tuple[str, ...] = ()  # the unit's columns, in any table that has them
    mapped: Mapping[str, str | None] = field(default_factory=dict)  # the user's column for a table; None if it is fixed
    linked: dict[str, dict[int, str]] = field(default_factory=dict)  # by table, the column learnt for each part
    numbered: list[str] = field(default_factory=list)  # the tables whose rows are numbered as units
    followed: dict[str, tuple[str, str]] = field(
        default_factory=dict
    )  # by table, the parent and the id it is mapped to
    is_computed: bool = False  # whether no table has the unit, so that a SELECT must work it out

    @property
    def part_count(self) -> int:
        return len(self.names) or 1

    @property
    def progress(self) -> tuple[int, int, bool]:
        """Return a value that changes whenever more is learnt of where the unit is, which calls for another pass."""
        return sum(map(len, self.linked.values())), len(self.numbered), self.is_computed

    def columns_in(self, table: str, columns: Sequence[str]) -> list[str]:
        """Return the columns that hold the unit among a table's `columns`, or an empty list if it lacks any part.

        The user's mapping of the table comes first, then the unit's own names, then what was learnt from joins.
        """
        spellings = {name.lower(): name for name in columns}
        if (key := self._mapping_key(table)) is not None:
            name = self.mapped[key]
            if name is None:
                return []
            if name.lower() not in spellings and "." in name:
                parent, _, column = name.rpartition(".")
                self.followed[table] = (parent, column)
                return []
            if name.lower() not in spellings:
                raise UsageError(
                    f"[[unit]] names the column {name!r}, which {table!r} lacks. {suggestion(name, columns)}"
                )
            return [spellings[name.lower()]]
        if self.names and all(name.lower() in spellings for name in self.names):
            return [spellings[name.lower()] for name in self.names]
        links = {part: name for part, name in self.linked.get(table, {}).items() if name.lower() in spellings}
        return [links[part] for part in range(self.part_count)] if len(links) == self.part_count else []

    def mapped_column(self, table: str) -> str | None:
        """Return the column that `unit` maps a table, a view or a CTE to, if there is one."""
        key = self._mapping_key(table)
        return None if key is None else self.mapped[key]

    def is_fixed(self, table: str) -> bool:
        """Return whether `unit` maps the table to NULL, which says that it is no sample."""
        key = self._mapping_key(table)
        return key is not None and self.mapped[key] is None

    def link(self, origin: tuple[str, str], part: int) -> None:
        """Record that a (table, column) holds one part of the unit, unless the table already has a column for it."""
        table, column = origin
        self.linked.setdefault(table, {}).setdefault(part, column)

    def _mapping_key(self, table: str) -> str | None:
        """Return the key under which the `unit` option mentions a table, or None if it does not."""
        return next((key for key in self.mapped if self.is_named(table, key)), None)

    @staticmethod
    def is_named(table: str, name: str) -> bool:
        """Return whether a name in `unit` means a table, with or without its schema, or a file's folder and ending."""
        path = PurePath(table.lower())
        names = (table.lower(), path.name, path.name.partition(".")[0])
        return name.lower() in names or name.lower().rpartition(".")[2] == table.lower()


def combine_unit_parts(parts: list[Node]) -> Node:
    """Return one expression that identifies a unit from its columns. It is NULL if any of them is."""
    if len(parts) == 1:
        return parts[0]
    named_parts = {f"part{position}": part for position, part in enumerate(parts)}
    is_complete = " AND ".join(f"{name} IS NOT NULL" for name in named_parts)
    return syntax.from_template(f"CASE WHEN {is_complete} THEN {text_of(named_parts)} END", **named_parts)


@record
class StoredTable:
    """An item of FROM that has rows of its own: a table, a file, a frame or a function that reads one."""

    node: Node  # with any alias and column names that the query gives it
    name: str  # what the `unit` option knows it by
    default_alias: str  # what the query calls it, if it has no alias
    columns: list[str]  # under the table's own names
    unit_columns: list[str]  # empty if it lacks the unit


@record
class TableDefinition:
    """An item of FROM that stands for a query: a view or a table macro."""

    query: Node
    name: str
    column_aliases: Sequence[str] = ()  # the names that a view gives its query's columns
    home: tuple[str, ...] = ()  # the database and schema in which the query's tables are looked up first


def resolve_table_name(
    catalog: Catalog, units: UnitColumns, table: Node, home: tuple[str, ...]
) -> StoredTable | TableDefinition:
    """Return the stored table or the view that a name in FROM stands for. The name must not be a CTE's.

    The caller's `tables` come first, then `home`, which is the schema of the view that the name stands in, then the
    search path. A view that `unit` declares fixed is not expanded, since what it reads does not matter.
    """
    path = syntax.table_path(table)
    name, is_qualified = path[-1], len(path) > 1
    if not is_qualified and name.lower() in catalog.given:
        return _describe_table(catalog, units, _redirect(table, catalog.given[name.lower()]), name.lower(), name)
    if home and not is_qualified and catalog.has_table([*home, name]):
        path = [*home, name]
        table = _redirect(table, ".".join(map(identifier, path)))
    is_file = "." in name or "/" in name
    if is_file:
        return _describe_table(catalog, units, table, name, PurePath(name).name.partition(".")[0])
    if not units.is_fixed(name) and (view := catalog.view(path)):
        return TableDefinition(parse_query(view.text, f"The view {name!r}"), name, view.columns, tuple(view.home))
    return _describe_table(catalog, units, table, name.lower(), name)


def resolve_table_function(catalog: Catalog, units: UnitColumns, table: Node) -> StoredTable | TableDefinition:
    """Return the query of a table macro, or else the table that a function such as `read_parquet` reads.

    Raise a Refusal for a function that runs a query of its own, whose use of the sample cannot be seen.
    """
    call = syntax.table_call(table)
    name = syntax.function(call) or ""
    holds_query = any(syntax.kind(node) == "SUBQUERY" for node in syntax.walk(call))
    if name in _RUN_HIDDEN_QUERIES or name.startswith("boot_") or holds_query:
        refuse("FROM", table, "hides the query that it runs. Write that query out.")
    if not units.is_fixed(name) and (overloads := catalog.table_macros(name)):
        return TableDefinition(_expand_table_macro(table, overloads), name)
    # The `unit` option knows a reader of files by its first string, which is the path.
    first_string = next(filter(None, map(syntax.text, syntax.walk(call))), "")
    return _describe_table(catalog, units, table, first_string or name, name)


def without_aliases(table: Node) -> Node:
    return syntax.with_column_aliases(syntax.with_alias(table, ""), [])


def _describe_table(catalog: Catalog, units: UnitColumns, table: Node, name: str, default_alias: str) -> StoredTable:
    """Look up a stored table's columns and its unit. Raise a Refusal if it holds sketches, which have no rows."""
    columns = list(catalog.columns(without_aliases(table)))
    if "duckboot_sums" in columns:
        refuse("FROM", table, "holds sketches, not rows. Read them with [[ci()]], whose metrics may have windows.")
    return StoredTable(table, name, default_alias, columns, units.columns_in(name, columns))


def _redirect(table: Node, sql: str) -> Node:
    """Return the table that `sql` names, under the alias and the column names of `table`.

    It serves a name in FROM that stands for something else, such as one of the caller's `tables`.
    """
    target = syntax.select(syntax.parse_query(f"FROM {sql}", "A table")).source
    return syntax.with_column_aliases(syntax.with_alias(target, syntax.alias(table)), syntax.column_aliases(table))


def _expand_table_macro(table: Node, overloads: list[tuple[list[str], str]]) -> Node:
    """Return the query of a table macro, with the call's arguments in place of its parameters.

    Each of `overloads` is a list of parameters and a body. Raise a Refusal unless just one has as many parameters as
    the call has arguments, and no argument reads a column.
    """
    call = syntax.table_call(table)
    arguments = syntax.arguments(call)
    fitting = [(parameters, body) for parameters, body in overloads if len(parameters) == len(arguments)]
    reads_column = any(syntax.is_column(node) for argument in arguments for node in syntax.walk(argument))
    if len(fitting) != 1 or reads_column:
        refuse("FROM", table, "is a macro that can be seen into only if each argument is given as a constant.")
    [(parameters, body)] = fitting
    values = {
        keyword or parameter.lower(): argument
        for keyword, parameter, argument in zip(syntax.argument_names(call), parameters, arguments, strict=True)
    }

    def substitute(node: Node) -> Node:
        if syntax.is_expression(node) and syntax.is_column(node):
            return syntax.with_alias(syntax.substitute_columns(node, values), syntax.alias(node))
        return syntax.map_parts(node, substitute)

    return substitute(parse_query(body, "A table macro"))


def pivot_expressions(pivot: Pivot) -> list[Node]:
    """Return a PIVOT's aggregates and the expressions after its ON. Any column that they do not read is a key."""
    return [*pivot.aggregates, *(expression for axis in pivot.axes for expression in axis.expressions)]


def pivot_as_group_by(
    catalog: Catalog, pivot: Pivot, source: Node, unread: list[str], select_from_source: Callable[[Node], str]
) -> Node:
    """Return a PIVOT as a GROUP BY over the table `source`, with one filtered aggregate for each new column.

    `unread` names the source's columns that `pivot_expressions` do not read. The keys and the columns' names are those
    that DuckDB would choose.
    """
    aggregates = pivot.aggregates or [syntax.from_template("count(*)")]
    keys = [syntax.reference(name) for name in pivot.groups or unread]
    axes = [_pivot_columns(catalog, axis, select_from_source) for axis in pivot.axes]
    if math.prod(map(len, axes)) * len(aggregates) > limits.METRICS:
        refuse("PIVOT", None, f"gives more than the limit of {limits.METRICS} columns. Use GROUP BY.")
    items = list(keys)
    for combination, aggregate in itertools.product(itertools.product(*axes), aggregates):
        condition = reduce(conjoin, (test for _, test in combination), None)
        name_parts = [name for name, _ in combination]
        if syntax.alias(aggregate) or len(aggregates) > 1:
            name_parts.append(syntax.alias(aggregate) or syntax.render(aggregate))
        items.append(syntax.with_alias(_filter_aggregates(aggregate, condition), "_".join(name_parts)))
    return syntax.new_select(items, source, keys=keys, grouping_sets=[list(range(len(keys)))] if keys else [])


def _filter_aggregates(node: Node, condition: Node | None) -> Node:
    """Return the expression with the condition added to the FILTER of each of its aggregates."""
    if is_aggregate(node):
        return syntax.with_filter(node, conjoin(syntax.filter_of(node), condition))
    return syntax.map_children(node, lambda child: _filter_aggregates(child, condition))


def _pivot_columns(
    catalog: Catalog, axis: PivotAxis, select_from_source: Callable[[Node], str]
) -> list[tuple[str, Node]]:
    """Return the name of each column that one axis of a PIVOT makes, and the condition that picks its rows.

    An axis without IN gets the values that occur in the data, so that every resample has the same columns.
    `select_from_source` returns the SQL that selects an expression from the rows that are pivoted.
    """
    if len(axis.expressions) != 1 or not axis.values or not all(entry.values for entry in axis.values):
        refuse("PIVOT ON", axis.expressions[0], "needs one expression, and constants after any IN.")
    [expression] = axis.expressions
    if syntax.text(axis.values[0].values[0]) == PIVOT_PLACEHOLDER:
        as_text = select_from_source(syntax.from_template("value::VARCHAR", value=expression))
        distinct = f"SELECT DISTINCT #1 FROM ({as_text}) WHERE #1 IS NOT NULL ORDER BY 1 ASC LIMIT {limits.METRICS + 1}"
        names = [name for (name,) in catalog.fetch_rows(distinct)]
        return [(name, syntax.from_template(f"value::VARCHAR = {literal(name)}", value=expression)) for name in names]
    columns = []
    for entry in axis.values:
        [value] = entry.values
        if syntax.is_column(value):  # a bare word is text here
            value = syntax.from_template(literal(syntax.column_path(value)[-1]))
        [(default_name,)] = catalog.fetch_rows(f"SELECT coalesce(({syntax.render(value)})::VARCHAR, 'NULL')")
        condition = syntax.from_template("one IS NOT DISTINCT FROM other", one=expression, other=value)
        columns.append((entry.name or default_name, condition))
    return columns
