"""Plans a query: binds it until it is known which tables hold the unit, and decides each SELECT's and UNION's level."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Cte, Node
from duckboot.notes import Note
from duckboot.queries.aggregations import plan_across_units
from duckboot.queries.binder import FEEDBACK, QueryBinder
from duckboot.queries.expressions import BoundSelect, bind_clauses
from duckboot.queries.from_clause import bind_from
from duckboot.queries.halves import HalvesPlan, plan_halves, runnable_text
from duckboot.queries.levels import plan_above_units, plan_fixed, plan_within_unit
from duckboot.queries.relations import (
    BoundQuery,
    QueryColumn,
    RowDependence,
    Scope,
    UnitEquality,
    UnitLevel,
    distinct_names,
)
from duckboot.queries.resolver.calls import reads_other_rows
from duckboot.queries.resolver.catalog import Catalog, is_number
from duckboot.queries.resolver.expansion import recursive_sql
from duckboot.queries.resolver.parsing import Refusal, parse_query
from duckboot.queries.resolver.tables import UnitColumns, UnitKind, combine_unit_parts
from duckboot.queries.unit_checks import (
    apply_where_to_unmatched,
    are_tied_by_unit,
    check_same_unit,
    covers_unit,
    equated_pairs,
    find_unit_equalities,
    keys_include_unit,
    keys_stay_within_unit,
)
from duckboot.request.query import QueryRequest
from duckboot.support.caching import cached_property
from duckboot.support.records import record


@record
class QueryPlan:
    """A query taken apart into the aggregations to resample, which its binder holds, and the query over them."""

    binder: QueryBinder
    result: BoundQuery
    text: str  # the user's own query, as DuckDB can run it

    @cached_property
    def names(self) -> list[str]:
        """Return the names of the result's columns, as DuckDB gives them."""
        return distinct_names(name for name, _ in self.binder.catalog.describe(self.text))

    @property
    def metrics(self) -> list[int]:
        """Return the positions of the columns that depend on the sample."""
        return [position for position, column in enumerate(self.result.columns) if column.measures]

    @property
    def labels(self) -> list[int]:
        """Return the positions of the columns that are the same in every resample."""
        return [position for position, column in enumerate(self.result.columns) if not column.measures]

    @property
    def keys(self) -> list[int]:
        """Return the positions of the columns by which a row is found again in a resample."""
        return self.labels

    @property
    def is_plain(self) -> bool:
        """Return whether the query is a GROUP BY whose figures are all metrics of `ci`."""
        return all(self.result.columns[position].direct for position in self.metrics)

    @property
    def notes(self) -> list[Note]:
        """Return the notes that every row of the result gets."""
        tables = list(self.binder.unlinked)
        return [Note("fixed_tables", tables=tables)] if tables else []


def plan_either_way(request: QueryRequest, catalog: Catalog) -> QueryPlan | HalvesPlan:
    """Return the plan that takes a query apart or, if there is none, the plan that runs it whole on halves."""
    if not request.spec.tuning.by_halves:
        with suppress(Refusal):
            return plan_query(request, catalog)
    return plan_halves(request, catalog)


def plan_query(request: QueryRequest, catalog: Catalog) -> QueryPlan:
    """Return the plan of a query, or raise a Refusal if it cannot be taken apart."""
    catalog.describe(runnable_text(request, catalog))  # DuckDB reports any mistake in the query in its own words
    plan = outline_query(request, catalog)
    _check_unit_was_found(plan)
    _check_result(plan)
    return plan


def outline_query(request: QueryRequest, catalog: Catalog) -> QueryPlan:
    """Return the plan of a query without the final checks, for which DuckDB must see all its tables.

    With no `unit`, rows are the units. They are numbered if a row must be drawn alike in several places: in several
    aggregations or grouping sets, or in its stratum.
    """
    query, spec = parse_query(request.text, "The query"), request.spec
    plan_with = partial(_bind_until_settled, runnable_text(request, catalog), query, catalog)
    if spec.sampling.unit:
        return plan_with(UnitColumns(UnitKind.NAMED, request.names, request.mapped))
    plan = plan_with(UnitColumns(UnitKind.ROW, mapped=request.mapped))
    if plan.binder.aggregating_selects > 1 and not spec.sampling.independent:
        raise Refusal("The query aggregates more than once, and names no unit.")
    resampled = [aggregation for aggregation in plan.binder.aggregations if aggregation.measures]
    if (
        len(resampled) > 1
        or spec.sampling.strata
        or any(len(aggregation.grouping_sets) > 1 for aggregation in resampled)
    ):
        return plan_with(UnitColumns(UnitKind.NUMBERED, mapped=request.mapped))
    return plan


def _bind_until_settled(text: str, query: Node, catalog: Catalog, units: UnitColumns) -> QueryPlan:
    """Bind a query again and again, until a pass learns nothing new about which tables hold the unit.

    A join late in the query may show that an earlier table has the unit. So a Refusal too stands only if its pass
    learnt nothing.
    """
    while True:
        binder, progress = QueryBinder(catalog, units, bind_query), units.progress
        try:
            result = bind_query(binder, query, Scope(), is_result=True)
        except Refusal:
            if units.progress == progress:
                raise
            continue
        if units.progress == progress:
            _guess_missing_unit(binder)
        if units.progress == progress:
            return QueryPlan(binder, result, text)


def _guess_missing_unit(binder: QueryBinder) -> None:
    """Record a guess at where the unit is, for the next pass, if this pass left something without one.

    A named unit that no table has may be worked out by a SELECT. Where rows are the units, a table that is aggregated
    is numbered: of several that are joined, the largest, which holds the facts that the others describe.
    """
    units = binder.units
    if units.kind is UnitKind.NAMED and units.names and not binder.sampled_tables:
        units.is_computed = True
    elif units.kind is UnitKind.NUMBERED and binder.unlinked_aggregates:
        tables = sorted(binder.unlinked_aggregates[0])
        if len(tables) > 1:
            tables.sort(key=lambda name: -binder.catalog.count_rows(binder.stored_tables[name]))
        units.numbered.append(tables[0])


def _check_unit_was_found(plan: QueryPlan) -> None:
    """Raise a Refusal if `unit` names nothing that the query reads, or if a table without the unit is aggregated.

    Either would leave an aggregate with no units to resample, and so with no error.
    """
    binder, units = plan.binder, plan.binder.units
    has_units = binder.sampled_tables or (units.names and binder.aggregations)
    if (units.kind is UnitKind.NAMED and not has_units) or binder.unlinked_aggregates or units.followed:
        raise Refusal("The query reads a table whose units are not known.")


def _check_result(plan: QueryPlan) -> None:
    """Raise a Refusal unless the result has columns that aggregate the sample, and all of those are numbers."""
    columns = plan.binder.catalog.describe(plan.text)
    is_aggregated = plan.result.level is not UnitLevel.WITHIN and plan.metrics
    if not is_aggregated or len(columns) != len(plan.result.columns):
        raise Refusal("The result's columns are not labels and aggregates of the sample.")
    if not all(is_number(columns[position][1]) for position in plan.metrics):
        raise Refusal("A column depends on the sample and is not a number.")


def bind_query(binder: QueryBinder, query: Node, scope: Scope, is_result: bool = False) -> BoundQuery:
    """Return any query bound, and rewritten for its level: fixed, within a unit, or above the aggregations.

    `is_result` says that it is the outermost query. Its aggregations across units are recorded in the binder.
    """
    for cte in syntax.ctes(query):
        scope = replace(scope, ctes={**scope.ctes, cte.name.lower(): cache(partial(_bind_cte, binder, cte, scope))})
    query = syntax.without_ctes(query)
    syntax.map_modifiers(query, _check_constant_limit, "LIMIT")  # called only for its Refusal
    if syntax.kind(query) == "SET_OPERATION_NODE":
        return _bind_set_operation(binder, query, scope)
    if syntax.select(query).sampled:
        raise Refusal("USING SAMPLE picks other rows each time.")
    source = bind_from(binder, syntax.select(query).source, scope)
    select = bind_clauses(binder, query, source, scope.enter(source.bindings, source.star_columns))
    equalities = source.equalities + find_unit_equalities(binder, equated_pairs(select.where))
    if source.level is UnitLevel.FIXED and binder.units.is_computed:
        select = _find_computed_unit(binder, select)
    if select.source.level is UnitLevel.WITHIN:
        return _plan_select_of_sample(binder, select, equalities, is_result)
    expressions = [*select.after_grouping, *select.keys, *filter(None, [select.where])]
    if (
        source.level is UnitLevel.ABOVE
        or binder.subquery_reads_aggregation(expressions)
        or binder.measures(*expressions)
    ):
        return plan_above_units(binder, select, is_result)
    return plan_fixed(binder, select)


def _check_constant_limit(limit: Node) -> Node:
    """Return the expression of a LIMIT or an OFFSET as it is. Raise a Refusal if it reads the data."""
    if any(syntax.kind(node) in ("SUBQUERY", "COLUMN_REF") for node in syntax.walk(limit)):
        raise Refusal("A LIMIT is worked out from the data.")
    return limit


def _bind_cte(binder: QueryBinder, cte: Cte, scope: Scope) -> BoundQuery:
    """Return a CTE's query, bound. A recursive one is fixed if it reads no table, and else goes to halves."""
    if syntax.kind(cte.query) != "RECURSIVE_CTE_NODE":
        return bind_query(binder, cte.query, scope).rename_columns(cte.columns)
    tables = list(filter(syntax.is_table, syntax.walk_parts(cte.query)))
    other_names = {".".join(syntax.table_path(table)).lower() for table in tables} - {"", cte.name.lower()}
    if other_names or cte.is_keyed or any(syntax.kind(table) == "TABLE_FUNCTION" for table in tables):
        raise Refusal("A recursive CTE reads a table, or has USING KEY.")
    sql = recursive_sql(cte.name, cte.columns, cte.query)
    columns = tuple(QueryColumn(column_name) for column_name, _ in binder.catalog.describe(sql))
    return BoundQuery(syntax.parse_query(sql, "A query"), columns, UnitLevel.FIXED)


def _find_computed_unit(binder: QueryBinder, select: BoundSelect) -> BoundSelect:
    """Return the SELECT with its source marked as a sample, if its items work out the unit that no table has.

    They do if they have the unit's names, as `lower(email) AS user_id` has. Otherwise the SELECT comes back as it is.
    """
    source = select.source
    items = dict(zip(map(str.lower, select.names), select.items, strict=True))
    candidates = [items.get(name.lower()) for name in binder.units.names]
    parts = [item for item in candidates if item and not reads_other_rows(item)]
    if len(parts) < len(candidates) or not source.dependence.unlinked:
        return select
    origins = [column.origin for column in map(binder.column, parts) if column and column.origin]
    if len(origins) == len(parts):  # the SELECT only renames stored columns, so their tables have the unit after all
        for part, origin in enumerate(origins):
            binder.units.link(origin, part)
    for table in source.dependence.unlinked:
        binder.unlinked.pop(table, None)
    sample = replace(source, level=UnitLevel.WITHIN, unit=combine_unit_parts(parts), computed_unit=tuple(parts))
    return replace(select, source=sample)


def _plan_select_of_sample(
    binder: QueryBinder, select: BoundSelect, equalities: Sequence[UnitEquality], is_result: bool
) -> BoundQuery:
    """Return a SELECT over the sample's rows, planned as within a unit or as an aggregation across units.

    `equalities` are those on the unit in its joins and its WHERE. Raise a Refusal if a join mixes units, or if WHERE
    reads an aggregate of the whole sample.
    """
    source = select.source
    for join in source.unchecked_joins:
        check_same_unit(binder, join, equalities, source.table, select.where)
    if binder.measures(select.where):
        raise Refusal(FEEDBACK)
    outer_aliases = frozenset(table.alias for table, _ in binder.references(select.query())) - source.sampled_aliases
    if are_tied_by_unit(binder, equalities, source.sampled_aliases, outer_aliases):
        return _plan_subquery_of_one_unit(binder, select)
    select = _distinct_as_group_by(apply_where_to_unmatched(binder, select))
    if select.is_aggregating and not _groups_stay_within_unit(binder, select, is_result):
        return plan_across_units(binder, select, is_result)
    return plan_within_unit(binder, select)


def _plan_subquery_of_one_unit(binder: QueryBinder, select: BoundSelect) -> BoundQuery:
    """Return a subquery that is tied to the outer row's unit, planned as fixed: no other unit can change it.

    An example is (SELECT count(*) FROM orders AS o WHERE o.user_id = u.user_id). Raise a Refusal if it reads an
    aggregate of the whole sample.
    """
    if binder.measures(*select.after_grouping):
        raise Refusal(FEEDBACK)
    binder.steady_counts |= select.source.dependence.counts
    source = replace(select.source, level=UnitLevel.FIXED, dependence=RowDependence())
    return plan_fixed(binder, replace(select, source=source))


def _distinct_as_group_by(select: BoundSelect) -> BoundSelect:
    """Return a plain SELECT DISTINCT as a GROUP BY of all its items, so that one rule serves both. Others stay."""
    if not select.modifiers.distinct or select.distinct_on or select.is_aggregating or select.windows:
        return select
    # A bare constant in GROUP BY would be read as a position.
    keys = [
        syntax.from_template("coalesce(key)", key=key) if syntax.kind(key) == "CONSTANT" else key
        for key in select.items
    ]
    without_distinct = syntax.without_modifiers(select.modifier_holder, "DISTINCT")
    return replace(select, modifier_holder=without_distinct, keys=keys, grouping_sets=[list(range(len(keys)))])


def _groups_stay_within_unit(binder: QueryBinder, select: BoundSelect, is_result: bool) -> bool:
    """Return whether each group of a GROUP BY lies within one unit, so that it can run once, before any resampling.

    Keys that lack the unit are checked against the data, but only for a plain GROUP BY that is not the outermost.
    """
    key_sets = [[select.keys[position] for position in positions] for positions in select.grouping_sets or [[]]]
    include_unit = [keys_include_unit(binder, select.source, keys) for keys in key_sets]
    if all(include_unit):
        return True
    if any(include_unit):
        raise Refusal("GROUP BY has the unit in only some of its grouping sets.")
    if is_result or len(key_sets) > 1 or select.source.keeps_unmatched or binder.measures(*select.keys):
        return False
    return keys_stay_within_unit(binder, select, key_sets[0])


def _bind_set_operation(binder: QueryBinder, query: Node, scope: Scope) -> BoundQuery:
    """Return a UNION, an INTERSECT or an EXCEPT, bound.

    Raise a Refusal if only some branches have units, or if it compares the rows of different units.
    """
    operation, modifiers = syntax.set_operation(query), syntax.modifiers(query)
    if modifiers.orders or modifiers.limited:
        unordered = syntax.without_modifiers(query, "ORDER", "LIMIT")
        if not modifiers.limited:
            return bind_query(binder, unordered, scope)
        # Its ORDER BY and LIMIT are bound as those of a SELECT round it.
        outer = syntax.new_select([syntax.from_template("*")], syntax.query_as_table(unordered, ""))
        return bind_query(binder, syntax.with_modifiers_of(outer, query), scope)
    branches = [bind_query(binder, branch, scope) for branch in operation.branches]
    operator = operation.operator.removesuffix("_BY_NAME")
    stacks = _align_columns(branches, by_name=operation.operator.endswith("_BY_NAME"))
    columns = tuple(_merge_columns(binder, stack, len(branches)) for stack in stacks)
    bound = syntax.with_branches(query, [branch.query for branch in branches])
    levels = {branch.level for branch in branches}
    if UnitLevel.WITHIN in levels:
        if len(levels) > 1:
            raise Refusal("A set operation mixes rows that have a unit with rows that have none.")
        is_union_all = operator == "UNION" and operation.keeps_duplicates
        if not is_union_all and not covers_unit(binder, columns):
            raise Refusal("A set operation compares the rows of different units.")
        return BoundQuery(bound, columns, UnitLevel.WITHIN)

    dependence, unpicked = RowDependence(), None
    for branch in branches:
        dependence |= branch.dependence
    if operator != "UNION":  # INTERSECT and EXCEPT pick rows by all their values
        dependence |= RowDependence(deciding=dependence.counts.union(*(column.measures for column in columns)))
    elif any(branch.unpicked for branch in branches):
        unpicked = syntax.with_branches(query, [branch.unpicked or branch.query for branch in branches])
    level = UnitLevel.ABOVE if UnitLevel.ABOVE in levels else UnitLevel.FIXED
    return BoundQuery(bound, columns, level, dependence, unpicked)


def _align_columns(branches: list[BoundQuery], by_name: bool) -> list[Sequence[QueryColumn]]:
    """Return, for each column of a set operation, the branches' columns that fill it."""
    if not by_name:
        return list(zip(*(branch.columns for branch in branches), strict=True))
    stacks: dict[str, list[QueryColumn]] = {}
    for branch in branches:
        for column in branch.columns:
            stacks.setdefault(column.name.lower(), []).append(column)
    return list(stacks.values())


def _merge_columns(binder: QueryBinder, stack: Sequence[QueryColumn], branch_count: int) -> QueryColumn:
    """Return what is known of a set operation's column, from the branches' columns that fill it.

    It is the unit only if every branch has the unit there. A column that is stacked on the unit is recorded as its own
    table's unit, for the next pass. `stack` has those columns, and is shorter than `branch_count` if some branch of a
    UNION BY NAME lacks the name.
    """
    first = stack[0]
    for one in stack:
        for other in stack:
            binder.link_equal_columns(one, other)
    is_same_part = len(stack) == branch_count and all(column.unit_part == first.unit_part for column in stack)
    return QueryColumn(
        first.name,
        unit_part=first.unit_part if is_same_part else None,
        may_be_padded=any(column.may_be_padded for column in stack),
        origin=first.origin if all(column.origin == first.origin for column in stack) else None,
        measures=first.measures.union(*(column.measures for column in stack)),
    )
