"""What is looked up and checked before a statement runs, for Python and for the SQL macros.

The steps tell `by` columns from expressions, find the columns that look like ids, refuse subqueries that depend on the
sample, count a table's rows, and find the dates that the arms may follow. Python takes them on the statement's own
connection. A macro must take them on a cursor, which sees less, so it leaves what it cannot settle to
the statement.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import duckdb
import pyarrow as pa

from duckboot.cells.logs.column_ownership import reads_of
from duckboot.cells.logs.exposures import with_periods
from duckboot.cells.plan import prepares_for_size
from duckboot.engine.arm_days import FIRST_ROWS, DateColumns, date_candidates, dates_in_doubt, leaves_dates_open
from duckboot.engine.repeated_ids import screened, with_ids
from duckboot.engine.statement import SketchStatement, Statement, macro_listing
from duckboot.ids.columns import candidates, leaves_ids_open
from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.aggregates.extremes import EXTREMES
from duckboot.metrics.estimators.models import is_factor
from duckboot.metrics.evaluation import Macros, is_built_in
from duckboot.metrics.groups import check_groups, grouping, has_unresolved_groups, resolve_groups
from duckboot.metrics.plan import plan
from duckboot.metrics.spelling import is_aggregate, parse_metric
from duckboot.metrics.syntax import Node
from duckboot.notes import Note
from duckboot.queries.resolver.catalog import FRAME, Catalog
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.query import QueryRequest
from duckboot.request.spec import Spec
from duckboot.results.listing import fetched
from duckboot.sources import Source, files_of
from duckboot.support import private
from duckboot.support.sql_text import can_fail, failure, identifier, literal

_RANKINGS = ("ntile", "percent_rank", "cume_dist", "rank")
_SUBQUERY_CURES = {
    "metric": "Use a window, as in sum(x) / sum(sum(x)) OVER (), or give the whole SELECT to [[query()]].",
    "where": "Give the whole SELECT to [[query()]]; or, if it picks units by their own rows, give [[unit]].",
    "by": "A row's group could change with the sample, so give the whole SELECT to [[query()]].",
    "strata": "A row's stratum could change with the sample, so give the columns that the sample was drawn by.",
}
# This query lists the tables and frames, which unlike views and CTEs cannot hide a link to another table.
_STORED_NAMES = f"""(
    SELECT lower(table_name) FROM duckdb_tables()
    UNION ALL SELECT lower(view_name) FROM duckdb_views() WHERE regexp_matches(sql, {literal(f" AS {FRAME}")}))"""


def bind_statement(
    connection: duckdb.DuckDBPyConnection, spec: Spec, source: Source, assignments: Source | None = None
) -> Statement:
    """Return a request's statement, fitted to its sources' columns but not to their rows, so that it can be kept."""
    spec = with_groups(connection, spec, source, assignments)
    return _with_candidates(connection, _statement(spec, source, assignments))


def prepare_to_run(connection: duckdb.DuckDBPyConnection, statement: Statement) -> Statement:
    """Return a bound statement, checked and fitted to the rows that its sources hold now, to run on this connection.

    That lists the caller's macros, refuses subqueries that depend on the sample, counts the rows where that is free,
    and checks that any sketches can answer the request.
    """
    macros = _callers_macros(connection, statement.spec)
    check_subqueries(connection, statement, macros)
    source = count_rows(connection, statement) or statement.source
    ready = screened(connection, replace(statement, source=source, macros=macros or Macros()))
    if ready.dates:
        ready = replace(ready, dates=dates_in_doubt(connection, ready.spec, ready.checked_source, ready.dates))
    if labels := _labels_needing_text(connection, statement):
        ready = replace(ready, text_labels=labels)
    if isinstance(ready, SketchStatement):
        from duckboot.cells.sketches.compatibility import check_sketches

        ready = replace(ready, source=check_sketches(ready.spec, ready.source, connection))
    return ready


def prepare_for_macro(
    caller: duckdb.DuckDBPyConnection, spec: Spec, source: Source, assignments: Source | None
) -> Statement:
    """Return the statement that a table macro expands to, as far as it can be fitted from a cursor.

    The caller's connection is busy with the macro, and a cursor sees none of its CTEs, temporary tables or temporary
    macros. So a step that fails is skipped, and the statement meets the fault, if there is one, when it runs.
    """
    spec = with_visible_groups(caller, spec, source, assignments)
    statement = replace(_statement(spec, source, assignments), ids=None)
    with caller.cursor() as cursor, suppress(duckdb.Error):
        statement = replace(statement, guard=check_subqueries(cursor, statement))
    checked = statement.checked_source
    is_file = checked.rows is not None or can_fail(checked.sql)  # and so the same to any cursor
    if leaves_dates_open(spec):
        statement = replace(statement, dates=DateColumns((), is_guess=True))
    with caller.cursor() as cursor, suppress(duckdb.Error):
        seen = _with_candidates(cursor, statement)
        dates = seen.dates and dates_in_doubt(cursor, spec, checked, seen.dates)
        statement = replace(statement, dates=dates and replace(dates, is_guess=not is_file))
        if assignments or is_file:  # the statement cannot pick out the assignments' ids by itself
            statement = screened(cursor, replace(seen, dates=statement.dates))
        elif counted := count_rows(cursor, seen):  # a name, which may mean something else in the calling query
            statement = replace(statement, source=replace(source, likely_rows=counted.rows))
            statement = replace(statement, ids_cleared=_clearance(cursor, replace(seen, source=counted)))
    return statement


def _clearance(cursor: duckdb.DuckDBPyConnection, statement: Statement) -> str:
    """Return a SQL condition that spares the sample of a large table's ids, or '' unless a screen clears them all.

    The table's name may mean other rows to the calling query. So the condition holds only where the name has as many
    rows as it has here, and the same first ones.
    """
    source = statement.source
    is_large = (source.rows or 0) > statement.spec.tuning.screened_past
    if not (is_large and statement.ids) or screened(cursor, statement).ids:
        return ""
    first_rows = f"(SELECT sum(hash(duckboot_row)) FROM (FROM {source.sql} LIMIT {FIRST_ROWS}) AS duckboot_row)"
    [(checksum,)] = cursor.execute(f"SELECT {first_rows}").fetchall()
    return f"(SELECT count(*) FROM {source.sql}) = {source.rows} AND {first_rows} = {checksum}"


def _with_candidates(connection: duckdb.DuckDBPyConnection, statement: Statement) -> Statement:
    """Return the statement, told which columns may be ids and which hold dates, from one look at their types."""
    spec, source = statement.spec, statement.checked_source
    types = dict.fromkeys(source.columns or (), "VARCHAR")
    if source.columns is None or leaves_dates_open(spec) or (leaves_ids_open(spec) and candidates(spec, types)):
        types = dict(Catalog(connection).describe(f"FROM {source.sql} LIMIT 0"))
    check_holds_rows(spec, types)
    needed = {name.lower() for name in (*spec.sampling.unit, spec.population.variant) if name}
    if statement.assignments and not needed <= set(map(str.lower, types)):
        return replace(statement, ids=(), dates=None)  # the statement will say what is missing
    dates = date_candidates(spec, types)
    return with_ids(connection, replace(statement, dates=DateColumns(dates) if dates else None), types)


def check_holds_rows(spec: Spec, columns: Collection[str]) -> None:
    """Raise an error if a source with these columns holds sketches, and the request takes them for rows."""
    if "duckboot_sums" in columns and not spec.population.sketched:
        raise DuckbootError("The source holds sketches, not rows. Give [[sketched=true]], to read them.")


def _statement(spec: Spec, source: Source, assignments: Source | None) -> Statement:
    kind = SketchStatement if spec.population.sketched else Statement
    return kind(with_periods(spec), source, assignments, own_notes=_window_notes(spec, source))


def _window_notes(spec: Spec, source: Source) -> tuple[Note, ...]:
    """Return a flag if the source is a query with a window that ranks or sums up the rows of several units.

    The source is run once, so such a window's own error is missing from the interval. A partition by an id is taken to
    lie within a unit. Numbering rows, looking at a neighbour and finding the first date are how logs are tidied, and a
    series has windows along its time, so those are let be.
    """
    if not source.query or spec.sampling.time or "over" not in source.query.lower():
        return ()
    nodes: list[Node] = []
    with suppress(UsageError):  # too long to parse, or a PIVOT
        nodes = list(syntax.walk_parts(syntax.parse_query(source.query, "The source query")))
    unit = {name.lower() for name in spec.sampling.unit}
    for window in (syntax.window(node) for node in nodes if syntax.kind(node) == "WINDOW"):
        paths = (syntax.column_path(node) for key in window.partitions for node in syntax.walk(key))
        names = {path[-1].lower() for path in paths if path}
        is_within_unit = names & unit or any(name.endswith(("id", "key")) for name in names)
        is_summary = window.function in REGISTRY and window.function not in EXTREMES
        if not is_within_unit and (is_summary or window.function in _RANKINGS):
            return (Note("fixed_window", function=window.function),)
    return ()


def _callers_macros(connection: duckdb.DuckDBPyConnection, spec: Spec) -> Macros | None:
    """Return the connection's macros, or None if the metrics have no use for them. Listing them is slow."""
    if private.is_ours(connection) or not (listing := macro_listing(spec)):
        return None
    [(listed,)] = connection.execute(f"SELECT {listing}").fetchall()
    return Macros.of(json.loads(listed or "[]"))


def count_rows(connection: duckdb.DuckDBPyConnection, statement: Statement) -> Source | None:
    """Return the statement's source with its number of rows, or None unless counting is both free and useful.

    A stored table is counted for free, and a small count spares the statement the steps that only large sources need.
    A large count lets its ids be screened on a part of it.
    """
    spec, source = statement.spec, statement.source
    if source.rows is not None or not source.rescan or statement.assignments or spec.population.sketched:
        return None
    if not (statement.ids or prepares_for_size(spec, plan(spec))):
        return None
    try:
        # Only a stored table has a rowid that is none of its columns.
        if "rowid" in map(str.lower, connection.sql(f"FROM {source.sql} LIMIT 0").columns):
            return None
        [(rows, last_rowid)] = connection.sql(f"SELECT count(*), max(rowid) FROM {source.sql}").fetchall()
    except (duckdb.BinderException, duckdb.CatalogException):
        return None
    has_gaps = last_rowid != rows - 1  # as it has once rows are deleted
    return replace(source, rows=rows, position=None if has_gaps else "rowid")


def _labels_needing_text(connection: duckdb.DuckDBPyConnection, statement: Statement) -> frozenset[str]:
    """Return the entries of `by`, in lower case, that are text or must be fetched as text, lest Arrow garble them."""
    spec = statement.spec
    check_groups(spec)
    if not spec.population.by:
        return frozenset()
    types: dict[str, pa.DataType] = {}
    for source in filter(None, [statement.source, statement.assignments]):
        relation = connection.sql(f"FROM {source.sql} LIMIT 0")
        columns = {name.lower() for name in relation.columns}
        entries = [entry for entry in spec.population.by if columns >= {name.lower() for name in reads_of(spec, entry)}]
        if entries:
            items = (f"{grouping(spec, entry).sql} AS _by{position}" for position, entry in enumerate(entries))
            schema = fetched(relation.project(", ".join(items))).schema
            types |= {entry.lower(): column.type for entry, column in zip(entries, schema, strict=True)}
    return frozenset(name for name, kind in types.items() if kind == pa.string())


def check_subqueries(connection: duckdb.DuckDBPyConnection, statement: Statement, macros: Macros | None = None) -> str:
    """Raise an error if a subquery in a metric, `where` or `by` depends on the rows that are resampled.

    Such a subquery is worked out once, so its own noise would be missing from the interval. `macros` are the
    connection's, if they have been listed already.

    A cursor cannot see into its caller's CTEs and temporary objects. So the return value is a condition for the
    statement, which stops it unless each name that could not be seen is a table or a frame. It is '' if all were seen.
    """
    catalog, guards = Catalog(connection), []
    for option, text, subquery in _subqueries(catalog, statement.spec, macros):
        inner = TableReads(catalog)
        inner.add(syntax.render(syntax.inner_query(subquery)))
        sample = TableReads(catalog)
        for source in filter(None, (statement.source, statement.assignments)):
            sample.add(f"FROM {source.sql}")
        subject = f"The subquery in {option} {text!r}"
        is_lookup = option == "where" and _is_plain_lookup(subquery)
        if inner.tables & sample.tables:
            if option != "where" or not _is_within_units(catalog, statement, if_unseen=is_lookup):
                raise UsageError(
                    f"{subject} reads the source, so its value would be held fixed while the rest is resampled. "
                    f"{_SUBQUERY_CURES[option]}"
                )
        elif inner.tables and not is_lookup:
            guards += [_must_be_stored(name, subject) for name in sorted(inner.unseen | sample.unseen)]
    return " AND ".join(guards)


@dataclass
class TableReads:
    """This collects what some queries read, through any views and table macros, so that overlaps can be found."""

    catalog: Catalog
    tables: set[object] = field(default_factory=set)  # files, names, and for a frame its set of columns
    unseen: set[str] = field(default_factory=set)  # the names that the connection does not know

    def add(self, query: str) -> None:
        """Add every file, table and table macro that a query reads."""
        self.tables |= {path.resolve() for path in files_of(query)}
        nodes: list[Node] = []
        with suppress(UsageError):  # too long to parse, as the SQL that reads a wide CSV file is
            nodes = list(syntax.walk_parts(syntax.parse_query(query, "A query")))
        cte_names = {cte.name.lower() for node in nodes if syntax.is_query(node) for cte in syntax.ctes(node)}
        for table in filter(syntax.is_table, nodes):
            if syntax.kind(table) == "TABLE_FUNCTION":
                self._add_call(syntax.table_call(table))
            elif path := syntax.table_path(table):
                self._add_table(table, path, is_cte=path[-1].lower() in cte_names)

    def _add_table(self, table: Node, path: list[str], is_cte: bool) -> None:
        """Add a named table, and what it reads if it is a view. A frame goes by its columns, not just its name.

        `path` is the table's name in its dotted parts, and `is_cte` says that the query defines that name itself. Any
        other name that the connection does not know goes into `unseen`.
        """
        name = path[-1].lower()
        if name in self.tables:
            return
        self.tables.add(name)
        if view := self.catalog.view(path):
            self.add(view.text)
        elif self.catalog.is_frame(name):
            self.tables.add(frozenset(self.catalog.columns(table)) - {"duckboot_position"})
        elif not is_cte and not self.catalog.has_table(path):
            self.unseen.add(name)

    def _add_call(self, call: Node) -> None:
        """Add what a table function reads: the text given to `query` or `query_table`, or a table macro's body."""
        name = syntax.function(call) or ""
        if name in ("query", "query_table"):
            for text in filter(None, map(syntax.text, syntax.walk(call))):
                self.add(text if name == "query" else f"FROM {text}")
        elif (name, "macro") not in self.tables:
            for _, body in self.catalog.table_macros(name):
                self.tables.add((name, "macro"))
                self.add(body)


def _subqueries(catalog: Catalog, spec: Spec, macros: Macros | None) -> Iterator[tuple[str, str, Node]]:
    """Yield each subquery of a request, even one inside a macro, after the option and the text that hold it."""
    texts = [("metric", metric) for metric in spec.metrics if isinstance(metric, str)]
    if spec.population.where:
        texts.append(("where", spec.population.where))
    expressions = [(option, text, syntax.parse(text, option)) for option, text in texts if _may_query(text, option)]
    for option in ("by", "strata"):
        groupings = [grouping(spec, entry) for entry in spec.option(option)]
        expressions += [(option, entry.name, entry.expression) for entry in groupings if entry.expression]
    for option, text, expression in expressions:
        if _calls_macros(expression):
            expression = (macros or catalog.macros).expanded(expression)
        yield from ((option, text, node) for node in syntax.walk(expression) if syntax.kind(node) == "SUBQUERY")


@lru_cache(maxsize=1024)
def _may_query(text: str, option: str) -> bool:
    """Return True if an expression has a subquery, or calls a macro that might.

    The answer is cached, since finding it would take a tenth of a small call's time.
    """
    expression = parse_metric(text) if option == "metric" else syntax.parse(text, option)
    return _calls_macros(expression) or any(syntax.kind(node) == "SUBQUERY" for node in syntax.walk(expression))


def _calls_macros(expression: Node) -> bool:
    called = [syntax.function(node) for node in syntax.walk(expression) if not is_factor(node)]
    return not all(map(is_built_in, filter(None, called)))


def _is_plain_lookup(subquery: Node) -> bool:
    """Return True for an IN or an EXISTS with no aggregate, window or LIMIT, so that each row of it stands alone.

    Such a subquery in `where` only looks rows up, and works out no figure whose noise the interval would miss.
    """
    if syntax.subquery_form(subquery) not in ("IN", "EXISTS"):
        return False
    for node in syntax.walk_parts(syntax.inner_query(subquery)):
        if syntax.is_query(node):
            if syntax.modifiers(node).limited:
                return False
        elif syntax.is_expression(node) and (is_aggregate(node) or syntax.kind(node) == "WINDOW"):
            return False
    return True


def _is_within_units(catalog: Catalog, statement: Statement, if_unseen: bool) -> bool:
    """Return True if `where` judges each unit by its own rows alone, and so keeps the same ones in every resample.

    The planner of whole queries decides. It is tried on the source, the assignments and their join, since `where` may
    read any of them. `if_unseen` is the answer if it binds to none.

    Only then may a subquery in `where` read the source itself.
    """
    from duckboot.queries.plans import plan_query  # few calls need it, and it would slow every command's start
    from duckboot.queries.resolver.parsing import Refusal

    spec, tables = statement.spec, [statement.source.sql]
    if statement.assignments:
        arms, unit = statement.assignments.sql, ", ".join(map(identifier, spec.sampling.unit))
        tables += [arms, f"{statement.source.sql} JOIN {arms} USING ({unit})"]
    for table in tables:
        query = f"SELECT count(*) FROM {table} WHERE (\n{spec.population.where}\n)"
        request = QueryRequest.of(query, {"unit": spec.sampling.unit or None})
        try:
            plan_query(request, catalog)
        except Refusal:
            return False
        except (duckdb.BinderException, duckdb.CatalogException, UsageError):
            continue
        return True
    return if_unseen


def _must_be_stored(name: str, subject: str) -> str:
    """Return a SQL condition that fails unless `name` is a table or a frame. `subject` opens its message.

    A SQL macro cannot inspect its caller's CTEs and temporary views, which might read the rows that are resampled. So
    the statement itself refuses them when it runs.
    """
    message = (
        f"{subject} may read the source through {name!r}, a CTE or temporary view that cannot be seen into. "
        f"Store {name!r} as a table or a lasting view, or give the whole SELECT to [[query()]]."
    )
    return f"CASE WHEN {literal(name)} IN {_STORED_NAMES} THEN true ELSE {failure(message)} END"


# Tells a `by` column from an expression, by the columns that the sources have.


def with_groups(connection: duckdb.DuckDBPyConnection, spec: Spec, *sources: Source | None) -> Spec:
    """Return the request with each entry of `by` and `strata` settled as a column or an expression."""
    if not has_unresolved_groups(spec):
        return spec
    relations = [connection.sql(f"FROM {source.sql} LIMIT 0") for source in sources if source]
    return resolve_groups(spec, {name.lower() for relation in relations for name in relation.columns})


def with_visible_groups(caller: duckdb.DuckDBPyConnection, spec: Spec, *sources: Source | None) -> Spec:
    """Return `with_groups` for a table macro, or the request as it is if a cursor cannot see the sources."""
    if has_unresolved_groups(spec):
        with caller.cursor() as cursor, suppress(duckdb.Error):
            return with_groups(cursor, spec, *sources)
    return spec
