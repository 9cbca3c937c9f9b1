"""One item of FROM: a table, a file, a CTE, a view, a subquery or a table function."""

from dataclasses import replace
from functools import partial
from pathlib import PurePath

from duckboot.cells.clauses import text_of
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import Population, QueryBinder
from duckboot.queries.catalog import View
from duckboot.queries.expressions import Binder
from duckboot.queries.relations import UNIT, Column, Dependence, Level, Relation, distinct_names
from duckboot.queries.resolver.parsing import parse_query
from duckboot.queries.rows import Rows
from duckboot.queries.scopes import Binding, Listed, Scope
from duckboot.queries.units import Kind
from duckboot.support.quoting import identifier

_GENERATORS = "range generate_series unnest repeat repeat_row json_each json_tree".split()  # they read no table
_OPAQUE = ("query", "query_table", "json_execute_serialized_sql")


def rows_of(reading: QueryBinder, table: Node, scope: Scope) -> Rows:
    """`scope` has the tables to its left, which it may read."""
    if syntax.is_sampled(table):
        reading.refuse("TABLESAMPLE in", table, "picks other rows each time. Filter by a hash of the unit.")
    match syntax.kind(table):
        case "EMPTY":
            return Rows(table, Level.FIXED)
        case "BASE_TABLE":
            return _named(reading, table, scope)
        case "SUBQUERY":
            return of_relation(reading, reading.read(reading, syntax.inner_query(table), scope), table, "")
        case "TABLE_FUNCTION":
            return _called(reading, table, scope)
        case "EXPRESSION_LIST":
            return _generated(reading, table, scope, "")
    return reading.refuse("FROM", table, "is not something that can be resampled. Store its rows in a table first.")


def of_relation(reading: QueryBinder, relation: Relation, table: Node, name: str) -> Rows:
    """A query that has been read, under the alias and the column names that `table` gives it."""
    relation = renamed(relation, syntax.column_aliases(table))
    binding = reading.bind(syntax.alias(table) or name, relation)
    names = [each.name for each in relation.columns]

    def as_table(query: Node) -> Node:
        if reading.is_correlated(query):
            return syntax.with_column_aliases(syntax.bracketed(query, binding.alias), names)
        return syntax.with_column_aliases(syntax.named_table(stored(reading, query), binding.alias), names)

    unit = binding.reference(UNIT) if relation.level is Level.WITHIN else None
    return _rows(as_table(relation.query), binding, unit, relation.unpicked and as_table(relation.unpicked))


def stored(reading: QueryBinder, query: Node) -> str:
    """The name of the query's CTE."""
    return next((name for name, each in reading.ctes.items() if each is query), None) or reading.step(query)


def renamed(relation: Relation, names: list[str]) -> Relation:
    given = distinct_names([*names, *(each.name for each in relation.columns[len(names) :])])
    pairs = zip(relation.columns, given, strict=False)
    return replace(relation, columns=tuple(replace(each, name=name, direct=None) for each, name in pairs))


def packed(parts: list[Node]) -> Node:
    """The unit as one value, which is NULL if any of its columns is."""
    if len(parts) == 1:
        return parts[0]
    given = {f"part{position}": each for position, each in enumerate(parts)}
    whole = " AND ".join(f"{name} IS NOT NULL" for name in given)
    return syntax.filled(f"CASE WHEN {whole} THEN {text_of(given)} END", **given)


def _rows(table: Node, binding: Binding, unit: Node | None, unpicked: Node | None = None) -> Rows:
    relation = binding.relation
    listed = tuple(Listed(c.name, binding.reference(c.name), frozenset([binding.name])) for c in relation.columns)
    return Rows(table, relation.level, (binding,), listed, relation.dependence, unpicked, unit)


def _named(reading: QueryBinder, table: Node, scope: Scope) -> Rows:
    path, units = syntax.table_path(table), reading.units
    name = path[-1]
    if not path[1:] and name.lower() in scope.ctes:
        return of_relation(reading, _as_mapped(reading, scope.ctes[name.lower()](), name), table, name)
    if not path[1:] and name.lower() in reading.catalog.given:
        return _stored_table(reading, _respelt(table, reading.catalog.given[name.lower()]), name.lower(), name)
    if scope.home and not path[1:] and reading.catalog.has_table([*scope.home, name]):
        path = [*scope.home, name]
        table = _respelt(table, ".".join(map(identifier, path)))
    is_file = "." in name or "/" in name
    view = None if is_file or units.is_fixed(name) else reading.catalog.view(path)
    if view:
        return of_relation(reading, _as_mapped(reading, _of_view(reading, view, name), name), table, name)
    called = PurePath(name).name.partition(".")[0] if is_file else name
    return _stored_table(reading, table, name if is_file else name.lower(), called)


def _respelt(table: Node, sql: str) -> Node:
    other = syntax.select(syntax.parse_query(f"FROM {sql}", "A table")).source
    return syntax.with_column_aliases(syntax.aliased(other, syntax.alias(table)), syntax.column_aliases(table))


def _of_view(reading: QueryBinder, view: View, name: str) -> Relation:
    query = parse_query(view.text, f"The view {name!r}")
    return renamed(reading.read(reading, query, Scope(home=tuple(view.home))), view.columns)


def _as_mapped(reading: QueryBinder, relation: Relation, name: str) -> Relation:
    """`unit` may name a column of a view or a CTE, and so of the table that it comes from."""
    wanted = reading.units.column_for(name)
    if wanted is None:
        return relation
    column = next((each for each in relation.columns if each.name.lower() == wanted.lower()), None)
    if column and column.origin and column.unit_part is None:
        reading.units.link(column.origin, 0)
    if column is None or column.unit_part is None:
        reason = f"maps {name!r} to {wanted!r}, which is not a column that it takes from a table. Name the table's own."
        reading.refuse("unit", None, reason)
    return relation


def _called(reading: QueryBinder, table: Node, scope: Scope) -> Rows:
    call = syntax.table_call(table)
    name = syntax.function(call) or ""
    if name in _GENERATORS:
        return _generated(reading, table, scope, name)
    holds_query = any(syntax.kind(each) == "SUBQUERY" for each in syntax.walk(call))
    if name in _OPAQUE or name.startswith("boot_") or holds_query:
        reading.refuse("FROM", table, "hides the query that it runs. Write that query out.")
    if overloads := [] if reading.units.is_fixed(name) else reading.catalog.table_macros(name):
        query = _of_macro(reading, table, overloads)
        return of_relation(reading, _as_mapped(reading, reading.read(reading, query, Scope()), name), table, name)
    first = next(filter(None, map(syntax.text, syntax.walk(call))), "")
    return _stored_table(reading, table, first or name, name)


def _of_macro(reading: QueryBinder, table: Node, overloads: list[tuple[list[str], str]]) -> Node:
    call = syntax.table_call(table)
    arguments, names = syntax.arguments(call), syntax.argument_names(call)
    fitting = [each for each in overloads if len(each[0]) == len(arguments)]
    if len(fitting) != 1 or any(syntax.is_column(each) for argument in arguments for each in syntax.walk(argument)):
        reading.refuse("FROM", table, "is a macro that can be seen into only if each argument is given as a constant.")
    [(parameters, body)] = fitting
    given = {own or usual.lower(): each for own, usual, each in zip(names, parameters, arguments, strict=True)}

    def substituted(node: Node) -> Node:
        if syntax.is_expression(node) and syntax.is_column(node):
            return syntax.aliased(syntax.substituted(node, given), syntax.alias(node))
        return syntax.mapped_parts(node, substituted)

    return substituted(parse_query(body, "A table macro"))


def _generated(reading: QueryBinder, table: Node, scope: Scope, name: str) -> Rows:
    """Rows made of constants, or of the columns to the left."""
    bind = Binder(reading, scope).bound
    if syntax.kind(table) == "TABLE_FUNCTION":
        bound = syntax.mapped_parts(table, partial(syntax.mapped, change=bind))
    else:
        bound = syntax.mapped_parts(table, bind)
    if reading.measures(*syntax.parts(bound)):
        reading.refuse("FROM", table, "makes its rows from values that depend on the sample. Use UNION ALL.")
    names = _generated_names(reading, bound)
    is_above = reading.reads_above(syntax.parts(bound))
    binding = reading.bind(syntax.alias(table) or name, _leaf(names, Level.ABOVE if is_above else Level.FIXED))
    return _rows(syntax.with_column_aliases(syntax.aliased(bound, binding.alias), names), binding, None)


def _generated_names(reading: QueryBinder, table: Node) -> list[str]:
    """Its arguments cannot be bound without the tables that they read, so a list of NULLs stands in for one."""
    if reading.is_correlated(table):
        call = syntax.table_call(table) if syntax.kind(table) == "TABLE_FUNCTION" else None
        if call is None:
            return [f"col{position}" for position in range(len(syntax.parts(table)))]
        stand_in = {"unnest": "[NULL]", "json_each": "'[]'", "json_tree": "'[]'"}.get(syntax.function(call) or "", "1")
        table = syntax.mapped_parts(table, lambda _: syntax.called_with(call, [syntax.filled(stand_in)]))
    query = syntax.render(syntax.new_select([syntax.filled("*")], table))
    return [name for name, _ in reading.catalog.describe(reading.statement(query))]


def _leaf(names: list[str], level: Level) -> Relation:
    return Relation({}, tuple(map(Column, names)), level)


def _stored_table(reading: QueryBinder, table: Node, name: str, called: str) -> Rows:
    """`name` is what `unit` knows it by, and `called` what the query does unless it has an alias."""
    units, bare = reading.units, syntax.with_column_aliases(syntax.aliased(table, ""), [])
    own = reading.catalog.columns(bare)
    if "duckboot_sums" in own:
        reading.refuse(
            "FROM", table, "holds sketches, not rows. Read them with [[ci()]], whose metrics may have windows."
        )
    reading.tables.setdefault(name, bare)
    names = distinct_names([*syntax.column_aliases(table), *own[len(syntax.column_aliases(table)) :]])
    parts = units.columns_of(name, own) or []
    is_fixed = units.is_fixed(name)
    is_sampled = bool(parts) or (units.kind is Kind.ENTERING and not is_fixed) or name in units.numbered
    columns = [
        Column(shown, parts.index(each) if each in parts else None, origin=(name, each))
        for shown, each in zip(names, own, strict=True)
    ]
    unlinked = [] if is_sampled or is_fixed else [name]
    reading.unlinked |= dict.fromkeys(unlinked)
    level = Level.WITHIN if is_sampled else Level.FIXED
    relation = Relation({}, tuple(columns), level, Dependence(unlinked=frozenset(unlinked)))
    binding = reading.bind(syntax.alias(table) or called, relation)
    if name in units.numbered:
        table = syntax.with_column_aliases(syntax.named_table(_numbered(reading, bare), ""), names)
        unit = binding.reference(UNIT)
    elif parts:
        unit = packed([binding.reference(names[own.index(each)]) for each in parts])
    else:
        unit = syntax.filled("NULL")
    table = syntax.aliased(table, binding.alias)
    if is_sampled:
        reading.populations.append(Population(table, unit, binding))
    return _rows(table, binding, unit if is_sampled else None)


def _numbered(reading: QueryBinder, table: Node) -> str:
    """One CTE for all the table's uses, in which no two tables share a number."""
    key = syntax.render(table)
    if key not in reading.numbered:
        number = f"row_number() OVER () + {len(reading.numbered) << 40}"
        items = [syntax.filled("*"), syntax.aliased(syntax.filled(number), UNIT)]
        reading.numbered[key] = reading.step(syntax.new_select(items, table))
    return reading.numbered[key]
