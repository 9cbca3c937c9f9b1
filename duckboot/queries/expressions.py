"""Binds expressions, expands `*` and COLUMNS, and binds the clauses of a SELECT other than FROM."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.relations import (
    BoundQuery,
    FromClause,
    Scope,
    StarColumn,
    UnitLevel,
    distinct_names,
    extract_fields,
)
from duckboot.queries.resolver.calls import (
    VOLATILE,
    expand_macro,
    find_aggregates,
    find_windows,
    is_aggregate,
    reads_other_rows,
)
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.resolver.scope import item_name
from duckboot.queries.resolver.tables import UnitKind
from duckboot.support.records import record

# Functions that need no brackets, such as current_date, are parsed as columns. Their names begin like this.
_BRACKETLESS_PREFIXES = ("current_", "local", "session_user", "user")
_UNEXPANDABLE_STAR = "The columns of a * or a COLUMNS cannot be listed."


@record
class ExpressionBinder:
    """Binds the expressions of one clause, by the names that the clause can see."""

    binder: QueryBinder
    scope: Scope
    aliases: Mapping[str, Node] = field(default_factory=dict)  # the SELECT's unbound items, by alias in lower case
    is_key: Callable[[Node], bool] | None = None  # for a clause after GROUP BY: whether a column is one of the keys
    parameters: frozenset[str] = frozenset()  # those of the lambdas round the expression

    def bind(self, node: Node) -> Node:
        """Return the expression with each column tied to its table, aliases and macros expanded, subqueries bound."""
        kind = syntax.kind(node)
        if kind == "COLUMN_REF":
            return self._bind_column(node)
        if kind == "SUBQUERY":
            return self._bind_subquery(node)
        if kind == "FUNCTION":
            return self._bind_call(node)
        if kind == "LAMBDA":
            in_body = replace(self, parameters=self.parameters | set(syntax.lambda_parameters(node)))
            return syntax.map_children(node, in_body.bind)
        if position := syntax.position_of(node):
            return self.scope.star_columns[position - 1].node
        if kind == "STAR" and (syntax.star(node).pattern or syntax.star(node).table):
            raise Refusal(_UNEXPANDABLE_STAR)
        return syntax.map_children(node, self.bind)

    def _bind_column(self, node: Node) -> Node:
        """Return what a name stands for, by DuckDB's order: a column here, an alias, then an outer query's column.

        After GROUP BY, an alias comes before a column that is no key. Raise a Refusal for a name that is none of these.
        """
        path = syntax.column_path(node)
        name = path[0].lower()
        if name in self.parameters or path[0] in self.binder.bindings:
            return node
        if name in self.aliases:
            local = self.scope.find_local(path)
            if local is None or (self.is_key and len(path) == 1 and not self.is_key(local)):
                other_aliases = {alias: item for alias, item in self.aliases.items() if alias != name}
                item = replace(self, aliases=other_aliases, is_key=None).bind(self.aliases[name])
                return extract_fields(item, path[1:])
        if column := self.scope.find(path):
            return column
        if name.startswith(_BRACKETLESS_PREFIXES) and not self.scope.has_table(name):
            return node
        raise Refusal("A name is not a column that * would list.")

    def _bind_call(self, call: Node) -> Node:
        """Return a call with its arguments bound, `x.f()` written as `f(x)`, and a macro expanded where it must be.

        Raise a Refusal for a function such as random(), since the query is run more than once.
        """
        name = syntax.function(call)
        if name in VOLATILE:
            raise Refusal("A function differs each time that the query is run.")
        receiver = syntax.receiver(call)
        if receiver and (self.scope.find(receiver) or receiver[0].lower() in {*self.aliases, *self.parameters}):
            call = syntax.without_receiver(call)
        call = expand_macro(self.binder.catalog, call)
        if syntax.function(call) != name:
            return self.bind(call)
        # An aggregate's arguments are worked out before GROUP BY.
        in_arguments = replace(self, is_key=None) if is_aggregate(call) else self
        return syntax.map_children(call, in_arguments.bind)

    def _bind_subquery(self, node: Node) -> Node:
        """Return a subquery as `(SELECT ... FROM (the bound query) AS alias)`, so that its alias says what it reads.

        Raise a Refusal if it reads the rows of other units than the outer row's, which a resample may not draw.
        """
        binder = self.binder
        inner = binder.bind_subquery(syntax.inner_query(node), self.scope)
        with_bound_operand = syntax.map_children(node, self.bind)
        if not self._is_unit_membership(with_bound_operand, inner) and inner.level is UnitLevel.WITHIN:
            raise Refusal("A subquery reads the rows of other units.")
        if syntax.subquery_form(node) == "EXISTS":
            inner = replace(inner, columns=())
        binding = binder.add_binding("", inner)
        items = [binding.reference(column.name) for column in inner.columns] or [syntax.from_template("1")]
        query = syntax.new_select(items, syntax.query_as_table(inner.query, binding.alias))
        return syntax.with_query(with_bound_operand, query)

    def _is_unit_membership(self, subquery: Node, inner: BoundQuery) -> bool:
        """Return whether a subquery is `unit IN (SELECT unit ...)`, which only the row's own unit can make true.

        If just one side is known to be the unit, the other is recorded as its table's unit for the next pass. It is
        then allowed, though it reads a sampled table.
        """
        units = self.binder.units
        if syntax.subquery_form(subquery) != "IN" or units.part_count > 1 or units.kind is not UnitKind.NAMED:
            return False
        operand = self.binder.column(syntax.children(subquery)[0])
        self.binder.link_equal_columns(operand, inner.columns[0])
        return operand is not None and operand.unit_part == inner.columns[0].unit_part == 0


def expand_stars(items: list[Node], scope: Scope) -> Iterator[tuple[str, Node]]:
    """Yield the name and the expression of each column of a SELECT list, with `*` and COLUMNS written out.

    The name is empty where DuckDB would make one up.
    """
    for item in items:
        alias = syntax.alias(item)
        star = next(_find_stars(item), None)
        if star is None:
            yield alias, item
            continue
        if syntax.is_operator(item) and syntax.arguments(item)[0] is star and "~" in syntax.operation(item):
            raise Refusal(_UNEXPANDABLE_STAR)  # this is `* LIKE 'a%'`
        for column, match in _star_columns(star, scope):
            # The alias of a COLUMNS may refer to the groups of its pattern, as \0, \1 and so on.
            name = match.expand(alias.replace("\\0", r"\g<0>")) if match and alias else alias or column.name
            yield name, _replace_stars(item, column.node)


def _find_stars(node: Node) -> Iterator[Node]:
    """Yield each `*` and COLUMNS in an expression, except the `*` of count(*)."""
    if syntax.kind(node) == "STAR":
        yield node
    elif syntax.function(node) == "count" and all(syntax.kind(value) == "STAR" for value in syntax.arguments(node)):
        yield from (star for star in syntax.arguments(node) if syntax.star(star).pattern)
    else:
        for child in syntax.children(node):
            yield from _find_stars(child)


def _replace_stars(node: Node, column: Node) -> Node:
    return (
        column
        if syntax.kind(node) == "STAR"
        else syntax.map_children(node, lambda child: _replace_stars(child, column))
    )


def _star_columns(node: Node, scope: Scope) -> Iterator[tuple[StarColumn, re.Match[str] | None]]:
    """Yield each column that a `*` or a COLUMNS stands for, after EXCLUDE, REPLACE and RENAME.

    With it comes the match of COLUMNS' pattern on the column's name, or None if there is no pattern.
    """
    star = syntax.star(node)
    if star.pattern and syntax.kind(star.pattern) == "STAR":
        yield from _star_columns(star.pattern, scope)
        return
    pattern = syntax.text(star.pattern) if star.pattern else ""
    if star.pattern and not pattern:
        raise Refusal(_UNEXPANDABLE_STAR)
    candidates: Sequence[StarColumn] = scope.star_columns
    if star.table:
        binding = next((binding for binding in scope.bindings if binding.name == star.table), None)
        if binding is None:
            raise Refusal(_UNEXPANDABLE_STAR)
        candidates = binding.star_columns()
    for column in candidates:
        name = column.name.lower()
        if any(excluded == name and (not table or table in column.tables) for table, excluded in star.excluded):
            continue
        if match := re.search(pattern, column.name):
            output = replace(
                column, name=star.renamed.get(name, column.name), node=star.replaced.get(name, column.node)
            )
            yield output, match if star.pattern else None


@record
class BoundSelect:
    """A SELECT with its clauses bound, and with its `*`, its positions in GROUP BY and GROUP BY ALL written out."""

    modifier_holder: Node  # a query that is kept only for its DISTINCT, ORDER BY and LIMIT
    source: FromClause
    names: list[str]  # one for each item
    items: list[Node]
    where: Node | None
    keys: list[Node]
    grouping_sets: list[list[int]]  # positions in `keys`
    having: Node | None
    qualify: Node | None

    @property
    def modifiers(self) -> syntax.Modifiers:
        return syntax.modifiers(self.modifier_holder)

    @property
    def orders(self) -> list[Node]:
        return self._resolve_positions([order.expression for order in self.modifiers.orders])

    @property
    def distinct_on(self) -> list[Node]:
        return self._resolve_positions(self.modifiers.distinct_on)

    @property
    def after_grouping(self) -> list[Node]:
        """Return the expressions that are worked out after any GROUP BY."""
        return [*self.items, *filter(None, [self.having, self.qualify]), *self.orders, *self.distinct_on]

    @property
    def is_aggregating(self) -> bool:
        return bool(self.grouping_sets or self.having) or any(find_aggregates(*self.after_grouping))

    @property
    def windows(self) -> list[Node]:
        return list(find_windows(*self.after_grouping))

    def map_after_grouping(self, change: Callable[[Node], Node]) -> "BoundSelect":
        """Return the SELECT with `change` applied to each expression that is worked out after any GROUP BY."""

        def change_unless_position(node: Node) -> Node:
            return node if syntax.kind(node) in ("CONSTANT", "STAR") else change(node)

        return replace(
            self,
            modifier_holder=syntax.map_modifiers(self.modifier_holder, change_unless_position, "DISTINCT", "ORDER"),
            items=list(map(change, self.items)),
            having=self.having and change(self.having),
            qualify=self.qualify and change(self.qualify),
        )

    def query(self, **extra_columns: Node) -> Node:
        """Return the SELECT as a syntax tree, with any further columns of ours after its items."""
        items = map(syntax.with_alias, [*self.items, *extra_columns.values()], [*self.names, *extra_columns])
        query = syntax.new_select(
            list(items),
            self.source.table,
            where=self.where,
            keys=self.keys,
            grouping_sets=self.grouping_sets,
            having=self.having,
            qualify=self.qualify,
        )
        return syntax.with_modifiers_of(query, self.modifier_holder)

    def _resolve_positions(self, nodes: list[Node]) -> list[Node]:
        """Return the expressions of an ORDER BY or a DISTINCT ON, in which a number is an item, and ALL every item."""
        if any(syntax.kind(node) == "STAR" for node in nodes):
            return self.items
        return [self.items[position - 1] if (position := _as_position(node)) else node for node in nodes]


def bind_clauses(binder: QueryBinder, query: Node, source: FromClause, scope: Scope) -> BoundSelect:
    """Return a SELECT with all its clauses bound. `source` is its FROM, already bound, and `scope` has those tables.

    To bind is to write each column with its table's unique alias, with `*`, aliases and positions in GROUP BY written
    out, so that an expression can be moved and still read the same thing.
    """
    select = syntax.select(query)
    columns = list(expand_stars(select.items, scope))
    before_grouping = ExpressionBinder(binder, scope, {name.lower(): node for name, node in columns if name})
    items = [before_grouping.bind(node) for _, node in columns]
    names = [name or item_name(node) for name, node in columns]

    if select.groups_by_all:
        keys = [item for item in items if _is_implied_key(binder, item)]
        grouping_sets = [list(range(len(keys)))] if keys else []
    else:
        keys = [
            items[position - 1] if (position := _as_position(key)) else before_grouping.bind(key) for key in select.keys
        ]
        grouping_sets = select.grouping_sets
    # A bare number in GROUP BY would be read as a position again.
    keys = [
        syntax.from_template("coalesce(key)", key=key) if _as_position(key) else syntax.with_alias(key, "")
        for key in keys
    ]
    after_grouping = before_grouping
    if grouping_sets or any(find_aggregates(*items)):
        after_grouping = replace(
            before_grouping, is_key=lambda node: any(syntax.same_sql([node], [key]) for key in keys)
        )

    def bind_sort_key(node: Node) -> Node:
        """Return a key of ORDER BY or DISTINCT ON as a position if it names an item, and else bound."""
        path, item_names = syntax.column_path(node), [name.lower() for name in names]
        if len(path) == 1 and path[0].lower() in item_names:
            return syntax.from_template(str(item_names.index(path[0].lower()) + 1))
        if position := syntax.position_of(node):
            return syntax.from_template(str(position))
        return node if syntax.kind(node) == "STAR" else after_grouping.bind(node)

    return BoundSelect(
        modifier_holder=syntax.map_modifiers(query, bind_sort_key, "DISTINCT", "ORDER"),
        source=source,
        names=distinct_names(names),
        items=items,
        where=select.where and before_grouping.bind(select.where),
        keys=keys,
        grouping_sets=grouping_sets,
        having=select.having and after_grouping.bind(select.having),
        qualify=select.qualify and after_grouping.bind(select.qualify),
    )


def _is_implied_key(binder: QueryBinder, item: Node) -> bool:
    """Return whether GROUP BY ALL groups by a SELECT item."""
    calls_grouping = any(syntax.operation(node) == "GROUPING_FUNCTION" for node in syntax.walk(item))
    return any(binder.references(item)) and not reads_other_rows(item) and not calls_grouping


def _as_position(node: Node) -> int | None:
    """Return the item's number that a numeric literal stands for, as in GROUP BY 2, or None for any other node."""
    number = syntax.number(node)
    return None if number is None else int(number)
