"""Plans a query that cannot be taken apart, so that the whole of it can be run again on halves of the units."""

from duckboot.metrics import syntax
from duckboot.metrics.spelling import strip_rounding
from duckboot.metrics.syntax import Node
from duckboot.notes import Note
from duckboot.queries.relations import conjoin, distinct_names
from duckboot.queries.resolver.calls import expand_own_aggregates
from duckboot.queries.resolver.catalog import Catalog, is_number
from duckboot.queries.resolver.expansion import NOT_WITH_HALVES, ExpandedQuery
from duckboot.queries.resolver.lineage import Lineage, Pick
from duckboot.queries.resolver.parsing import Refusal, parse_query, with_tables
from duckboot.queries.resolver.sample import SampledTables
from duckboot.queries.resolver.tables import UnitColumns, UnitKind
from duckboot.queries.resolver.values import Rows, ValueFacts, merged
from duckboot.request.errors import quote_names, suggestion
from duckboot.request.query import QueryRequest
from duckboot.support.records import record


@record
class HalvesPlan:
    """A query whose every table is resolved, with what is known of the columns of its result."""

    lineage: Lineage
    text: str  # the user's own query, as DuckDB can run it
    names: list[str]  # of the result's columns
    metrics: list[int]  # the positions of the figures that are numbers

    @property
    def labels(self) -> list[int]:
        """Return the positions of the columns that get no interval. Text that is made of a figure is among them."""
        return [position for position in range(len(self.names)) if position not in self.metrics]

    @property
    def keys(self) -> list[int]:
        """Return the positions of the columns by which a row is found again in a half."""
        return [position for position, column in enumerate(self.lineage.result.columns) if not column.is_figure]

    @property
    def notes(self) -> list[Note]:
        """Return the notes that every row of the result gets."""
        sample = self.lineage.sample
        tables = list({table.name: None for name, table in sample.sources.items() if sample.is_unlinked(name)})
        return [Note("fixed_tables", tables=tables)] if tables else []

    def figure(self, position: int) -> ValueFacts:
        """Return what a column of the result rests on, together with whatever decides the result's rows."""
        column, choice = self.lineage.result.columns[position], self.lineage.result.choice
        return merged([column, ValueFacts(blocker=choice.blocker, is_selected=choice.is_selected)])

    def decimals(self, position: int) -> int | None:
        """Return the places to which the outermost SELECT rounds a figure, if it does."""
        items = self._outermost_items
        return strip_rounding(items[position], any_value=True)[1] if items else None

    def half_sql(self, query: Node, picked: dict[int, str]) -> str:
        """Return SQL for the expanded query, or a part of it, as a half runs it. The sources are left to the caller.

        `picked` names, for each of the lineage's picks, a table with the hashes of the labels that the whole sample
        keeps. A final `round` is left out, since it would turn a smooth figure into one with steps.
        """
        expanded, picks = self.lineage.expanded, self.lineage.picks

        def freeze(node: Node) -> Node:
            changed = syntax.map_parts(node, freeze)
            if node is expanded.query and self._outermost_items:
                items = list(syntax.select(changed).items)
                for position in self.metrics:
                    exact, _ = strip_rounding(items[position], any_value=True)
                    items[position] = syntax.with_alias(exact, syntax.alias(items[position]))
                changed = syntax.with_clauses(changed, items=items)
            return _with_fixed_pick(changed, picks[id(node)], picked[id(node)]) if id(node) in picks else changed

        return expanded.sql(query, freeze)

    @property
    def _outermost_items(self) -> list[Node]:
        """Return the expression of each column of the result, or nothing if a UNION or a * hides them."""
        query = self.lineage.expanded.query
        items = syntax.select(query).items if syntax.kind(query) == "SELECT_NODE" else []
        return [] if any(syntax.kind(item) == "STAR" for item in items) else items


def hash_of_columns(positions: list[int]) -> str:
    """Return SQL for a hash of the columns at these positions in a query's one table."""
    return f"hash({', '.join([*(f'#{position + 1}::VARCHAR' for position in positions), '1'])})"


def without_pick(query: Node, pick: Pick) -> Node:
    """Return the SELECT of a pick, or a rewritten copy of it, without the clauses that pick among its groups."""
    original, select = syntax.select(pick.query), syntax.select(query)

    def others(before: Node | None, after: Node | None) -> Node | None:
        kept = None
        for old, new in zip(syntax.conjuncts(before), syntax.conjuncts(after), strict=True) if before and after else []:
            if not any(old is condition for condition in pick.conditions):
                kept = conjoin(kept, new)
        return kept

    where, having = others(original.where, select.where), others(original.having, select.having)
    unpicked = syntax.with_clauses(query, where=where, having=having, qualify=None)
    return syntax.without_modifiers(unpicked, "LIMIT", "ORDER")


def _with_fixed_pick(query: Node, pick: Pick, table: str) -> Node:
    """Return a SELECT that keeps the groups listed in `table`, in place of those that its own clauses would pick."""
    rows = syntax.query_as_table(without_pick(query, pick), "duckboot_unpicked")
    is_picked = syntax.from_template(f"{hash_of_columns(pick.labels)} IN (FROM {table})")
    return syntax.new_select([syntax.from_template("*")], rows, where=is_picked)


def plan_halves(request: QueryRequest, catalog: Catalog) -> HalvesPlan:
    """Return the plan for running a query on halves, or raise a Refusal that says why no resample can bound it."""
    text, sampling = runnable_text(request, catalog), request.spec.sampling
    described = catalog.describe(text)
    lineage = trace_lineage(request, catalog)
    _check_units(lineage)
    columns = lineage.result.columns
    if lineage.result.rows is Rows.UNITS:
        raise Refusal(
            "Each row of the result belongs to one unit, so there is nothing to resample. Aggregate over the units, "
            "with a GROUP BY that leaves the unit out."
        )
    if len(described) != len(columns):
        raise Refusal("The SELECT has an item that gives several columns, as unnest of a struct does. List them.")
    metrics = [place for place, column in enumerate(columns) if column.is_figure and is_number(described[place][1])]
    if not metrics:
        raise Refusal(
            "No column of the SELECT is a number that depends on the sample. Add one, such as count(*) or avg(x)."
        )
    if not (sampling.unit or sampling.independent):
        raise Refusal(
            "The query aggregates more than once, or sets rows against each other, so it is not clear what to "
            "resample. Give [[unit]]: the column whose rows belong together. If every row stands alone, give "
            "[[independent=true]]."
        )
    if sampling.strata:
        raise Refusal(f"[[strata]] {NOT_WITH_HALVES} Leave it out, which can only widen the intervals.")
    return HalvesPlan(lineage, text, distinct_names(name for name, _ in described), metrics)


def runnable_text(request: QueryRequest, catalog: Catalog) -> str:
    """Return the user's query as DuckDB can run it, with plain SQL for our own aggregates and CTEs for `tables`."""
    parse_query(request.text, "The query")  # this raises unless the text is one SELECT, so nothing else reaches DuckDB
    return with_tables(expand_own_aggregates(request.text, catalog), catalog.given)


def trace_lineage(request: QueryRequest, catalog: Catalog) -> Lineage:
    """Return the query's lineage, from the first pass over it that learns nothing new about which tables hold the unit.

    Where rows are the units, a table that is aggregated is a sample: of several that are joined, the largest.
    """
    kind = UnitKind.NAMED if request.spec.sampling.unit else UnitKind.NUMBERED
    units = UnitColumns(kind, request.names, request.mapped)
    sample = SampledTables(ExpandedQuery(parse_query(request.text, "The query"), catalog, units))
    sample.follow_mapped_parents()
    sample.check_parents()
    while True:
        progress, lineage = sample.progress, Lineage(sample)
        if sample.progress == progress and units.kind is UnitKind.NUMBERED and lineage.unlinked_aggregates:
            tables = [sample.sources[source] for source in sorted(lineage.unlinked_aggregates[0][0])]
            units.numbered.append(max(tables, key=lambda table: sample.catalog.count_rows(table.node)).name)
        if sample.progress == progress:
            return lineage


def _check_units(lineage: Lineage) -> None:
    """Raise a Refusal if no table has the unit, if one without it is aggregated, or if different units' rows meet."""
    sample, units = lineage.sample, lineage.sample.units
    if units.kind is UnitKind.NAMED and not any(map(sample.is_sampled, sample.sources)):
        if not units.names:
            named = [table for table, column in units.mapped.items() if column]
            read = dict.fromkeys(table.name for table in sample.sources.values())
            raise Refusal(
                f"[[unit]] names {quote_names(named)}, but the query reads only {quote_names(read)}. Name one of those."
            )
        columns = [name for table in sample.sources.values() for name in table.columns]
        missing = next((name for name in units.names if name.lower() not in map(str.lower, columns)), units.names[0])
        expressions = filter(syntax.is_expression, sample.expanded.nodes)
        if any(syntax.alias(expression).lower() == missing.lower() for expression in expressions):
            raise Refusal(
                f"A unit that the query works out, as it does {missing!r}, {NOT_WITH_HALVES} Store the table with "
                "that column added, and query the stored one."
            )
        raise Refusal(
            f"[[unit]] names the column {missing!r}, which no table of the query has. {suggestion(missing, columns)}"
        )
    for sources, call in lineage.unlinked_aggregates:
        names = sorted(sample.sources[source].name for source in sources)
        raise Refusal(
            f"{call} sums up {quote_names(names)} without the unit, so its error is not known. "
            f"{_cure_for_unlinked(sample, min(sources))}"
        )
    for message in lineage.mixtures:
        raise Refusal(message)


def _cure_for_unlinked(sample: SampledTables, source: str) -> str:
    """Return the sentence that says how to link a table to the unit: through an id that it shares, if it has one."""
    table = sample.sources[source]
    for parent, other in sample.sources.items():
        for column in map(str.lower, table.columns):
            is_shared_id = column.endswith(("id", "key")) and column in map(str.lower, other.columns)
            if is_shared_id and sample.is_nested((parent, column)):
                path = f"{other.default_alias}.{column}"
                return f"If it follows {other.name!r}, map {table.name!r} to {path!r} in [[unit]]."
    return (
        f"In [[unit]], map {table.name!r} to its column for the unit, to the id through which it follows another "
        "table, as in 'orders.order_id', or, if it is not a sample, to NULL."
    )
