"""What `boot_query` can tell of a query before it runs.

A macro's compiler sees the database through a cursor, which lacks the caller's temporary tables and registered frames.
It guesses at their columns, only to learn which of the result's columns are metrics. The run checks that guess.
"""

from dataclasses import dataclass, field

import duckdb

from duckboot.cells.calendars import is_named_date
from duckboot.metrics import syntax
from duckboot.metrics.spelling import canonical
from duckboot.metrics.syntax import Node
from duckboot.queries.catalog import Catalog
from duckboot.queries.plans import outline_query, plan_query
from duckboot.queries.resolver.calls import PICKING, expand_own_aggregates, find_aggregates
from duckboot.queries.resolver.parsing import parse_query
from duckboot.request.errors import UsageError
from duckboot.request.querying import Querying

CURE = "Use duckboot.query in Python, or duckboot query in the shell."


@dataclass(frozen=True)
class Outline:
    """What `boot_query` must know of a query to write its statement, before any row is read."""

    names: list[str]  # of the result's columns
    metrics: list[int]  # the positions of the columns that depend on the sample
    unseen: list[str]  # the tables that the statement must hand over
    text: str  # the query as DuckDB can run it


@dataclass
class _GuessingCatalog(Catalog):
    """This catalog guesses at the tables that its cursor cannot see, and records their names in `unseen`."""

    guessed: list[str] = field(default_factory=list)
    unseen: dict[str, None] = field(default_factory=dict)

    def columns(self, table: Node) -> list[str]:
        """Return the names of a table's columns. A table that the cursor cannot see is given the guessed ones."""
        try:
            return super().columns(table)
        except duckdb.CatalogException:
            if not (path := syntax.table_path(table)):
                raise
        self.unseen[path[-1].lower()] = None
        return self.guessed

    def types(self, query: str, expressions: list[Node]) -> list[str]:
        try:
            return super().types(query, expressions)
        except duckdb.CatalogException:
            return list(map(_likely_type, expressions))

    def has_rows(self, query: str, presumed: bool) -> bool:
        return presumed if self.unseen else super().has_rows(query, presumed)

    def count_rows(self, table: Node) -> int:
        return 0 if self.unseen else super().count_rows(table)


def outline(cursor: duckdb.DuckDBPyConnection, request: Querying) -> Outline:
    """Return the query's columns, which of them are metrics, and the tables that the cursor cannot see.

    If a table is missing, it may be the caller's temporary one, so the query is read again with its columns guessed.
    """
    try:
        plan = plan_query(request, Catalog(cursor))
        return Outline(plan.names, plan.metrics, [], expand_own_aggregates(request.text, plan.reading.catalog))
    except duckdb.CatalogException as error:
        missing = str(error).splitlines()[0].partition("Error: ")[2].rstrip("!.")
    catalog = _GuessingCatalog(cursor, guessed=_likely_columns(parse_query(request.text, "The query"), request))
    try:
        columns = outline_query(request, catalog).result.columns
    except (UsageError, duckdb.Error) as error:
        reason = f" As far as it can tell: {error}" if isinstance(error, UsageError) else ""
        raise UsageError(f"boot_query cannot see all that this query reads ({missing}). {CURE}{reason}") from None
    if not catalog.unseen:
        raise UsageError(f"boot_query cannot see into a temporary macro ({missing}). {CURE}")
    metrics = [position for position, column in enumerate(columns) if column.measures]
    return Outline(
        [column.name for column in columns], metrics, list(catalog.unseen), expand_own_aggregates(request.text, catalog)
    )


def _likely_columns(query: Node, request: Querying) -> list[str]:
    """Return the columns that an unseen table may have: every name that the query reads, except its own aliases."""
    nodes = list(syntax.walk_parts(query))
    expressions = list(filter(syntax.is_expression, nodes))
    names = [*request.spec.sampling.unit, *request.spec.sampling.strata]
    names += [name for node in nodes if syntax.kind(node) == "JOIN" for name in syntax.join(node).using]
    names += [path[-1] for path in map(syntax.column_path, expressions) if len(path) > 1]
    aliases = {syntax.alias(expression).lower() for expression in expressions}
    for expression in expressions:
        if alias := syntax.alias(expression).lower():  # in `sum(x) AS x`, x is a column as well as an alias
            names += [name for name in _names_in(expression) if name.lower() == alias]
        names += [name for name in syntax.column_path(expression)[:1] if name.lower() not in aliases]
    return list({name.lower(): name for name in names}.values())


def _names_in(node: Node) -> list[str]:
    return [path[-1] for each in syntax.walk(node) if (path := syntax.column_path(each))]


def _likely_type(node: Node) -> str:
    """Guess the SQL type of an aggregate over an unseen table, since only a number can be a metric.

    Aggregates are taken to give numbers, except those that pick one value: `min` or `max` of what is named like a date
    gives a date, and the likes of `any_value` give text.
    """
    name = canonical(node)
    if name not in PICKING or any(find_aggregates(*syntax.children(node))):
        return "DOUBLE"
    if name not in ("min", "max"):
        return "VARCHAR"
    is_date = any(is_named_date(column) or column.lower().endswith(("_at", "ts", "time")) for column in _names_in(node))
    return "DATE" if is_date else "DOUBLE"
