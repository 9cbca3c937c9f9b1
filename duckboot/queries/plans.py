"""Reads a query until it is known which tables hold the unit."""

from dataclasses import dataclass

from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.catalog import Catalog, is_number
from duckboot.queries.relations import Level, Relation, distinct_names
from duckboot.queries.resolver.calls import expand_own_aggregates
from duckboot.queries.resolver.parsing import Refusal, parse_query, with_tables
from duckboot.queries.scopes import Scope
from duckboot.queries.selects import read
from duckboot.queries.units import Kind, Units
from duckboot.request.errors import listing, suggestion
from duckboot.request.querying import Querying
from duckboot.support.caching import cached_property


@dataclass(frozen=True)
class QueryPlan:
    reading: QueryBinder
    result: Relation
    text: str  # the user's own, with our aggregates written out

    @cached_property
    def names(self) -> list[str]:
        """Of the result's columns, as DuckDB gives them."""
        return distinct_names(name for name, _ in self.reading.catalog.describe(self.text))

    @property
    def metrics(self) -> list[int]:
        """The positions of the columns that depend on the sample."""
        return [place for place, column in enumerate(self.result.columns) if column.measures]

    @property
    def labels(self) -> list[int]:
        return [place for place, column in enumerate(self.result.columns) if not column.measures]

    @property
    def is_plain(self) -> bool:
        """Whether it is a GROUP BY whose columns are all metrics of `ci`."""
        return all(self.result.columns[place].direct for place in self.metrics)

    @property
    def notes(self) -> list[str]:
        tables = list(self.reading.unlinked)
        return [f"Taken as fixed, having no link to the unit: {listing(tables)}."] if tables else []


def plan_query(request: Querying, catalog: Catalog) -> QueryPlan:
    parse_query(request.text, "The query")  # nothing but one SELECT is handed to DuckDB
    catalog.describe(
        with_tables(expand_own_aggregates(request.text, catalog), catalog.given)
    )  # which then reports any mistake in it
    return _checked(outline_query(request, catalog))


def outline_query(request: Querying, catalog: Catalog) -> QueryPlan:
    """Without the last checks."""
    query, mapped, spec = parse_query(request.text, "The query"), request.mapped, request.spec
    text = with_tables(expand_own_aggregates(request.text, catalog), catalog.given)
    if spec.unit:
        return _settled(text, query, catalog, Units(Kind.NAMED, request.names, mapped))
    plan = _settled(text, query, catalog, Units(Kind.ENTERING, mapped=mapped))
    reading = plan.reading
    if reading.summaries > 1 and not spec.independent:
        raise Refusal(
            "The query aggregates more than once, so it is not clear what to resample. Give [[unit]]: the column whose "
            "rows belong together. If every row stands alone, give [[independent=true]]."
        )
    resampled = [each for each in reading.aggregations if each.measures]
    if resampled[1:] or spec.strata or any(each.grouping_sets[1:] for each in resampled):
        plan = _settled(text, query, catalog, Units(Kind.NUMBERED, mapped=mapped))
    return plan


def _settled(text: str, query: Node, catalog: Catalog, units: Units) -> QueryPlan:
    """A refusal stands only once a reading teaches nothing new."""
    while True:
        reading, known = QueryBinder(catalog, units, read), units.knowledge
        try:
            result = read(reading, query, Scope(is_result=True))
        except Refusal:
            if units.knowledge == known:
                raise
            continue
        if units.knowledge == known:
            _guess(reading)
        if units.knowledge == known:
            return QueryPlan(reading, result, text)


def _guess(reading: QueryBinder) -> None:
    units = reading.units
    if units.kind is Kind.NAMED:
        units.computed |= bool(units.names) and not reading.populations
    elif units.kind is Kind.NUMBERED and reading.summed_alone:
        # Of tables that are joined, the largest holds the facts, and the others describe them.
        tables = sorted(reading.summed_alone[0][0])
        units.numbered.append(
            max(tables, key=lambda name: reading.catalog.count_rows(reading.tables[name]) if tables[1:] else 0)
        )


def _checked(plan: QueryPlan) -> QueryPlan:
    reading, units = plan.reading, plan.reading.units
    if not (units.names or reading.populations) and units.kind is Kind.NAMED:
        named = [table for table, column in units.mapped.items() if column]
        raise Refusal(
            f"[[unit]] names {listing(named)}, but the query reads only {listing(reading.tables)}. Name one of those."
        )
    if units.names and not (reading.populations or reading.aggregations or plan.result.level is Level.WITHIN):
        columns = [name for table in reading.tables.values() for name in reading.catalog.columns(table)]
        missing = next((name for name in units.names if name.lower() not in map(str.lower, columns)), units.names[0])
        raise Refusal(
            f"[[unit]] names the column {missing!r}, which no table of the query has. {suggestion(missing, columns)}"
        )
    for tables, call in reading.summed_alone:
        name = min(tables)
        raise Refusal(
            f"{call} sums up {listing(sorted(tables))} without the unit, so its error is not known. In [[unit]], map "
            f"{name!r} to its column for the unit or, if it is not a sample, to NULL."
        )
    if plan.result.level is Level.WITHIN:
        raise Refusal(
            "Each row of the result belongs to one unit, so there is nothing to resample. Aggregate over the units, "
            "with a GROUP BY that leaves the unit out."
        )
    if not any(column.measures for column in plan.result.columns):
        raise Refusal("No column of the SELECT is an aggregate of the sample. Add one, such as count(*) or avg(x).")
    described = reading.catalog.describe(plan.text)
    if len(described) != len(plan.result.columns):
        raise Refusal("The SELECT has an item that gives several columns, as unnest of a struct does. List them.")
    for name, kind in (described[place] for place in plan.metrics):
        if not is_number(kind):
            raise Refusal(
                f"The column {name!r} depends on the sample and is not a number, so it can have no interval. Leave it "
                "out of the SELECT, or give the number that it comes from."
            )
    return plan
