"""A subquery in a metric, `where` or `by` is worked out once. So it must not depend on the rows that are resampled."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import duckdb

from duckboot.engine.statement import Statement
from duckboot.metrics import syntax
from duckboot.metrics.groups import grouping
from duckboot.metrics.macros import Macros, is_built_in
from duckboot.metrics.predictors import is_factor
from duckboot.metrics.spelling import is_aggregate
from duckboot.metrics.syntax import Node
from duckboot.queries.catalog import FRAME, Catalog
from duckboot.request.errors import UsageError
from duckboot.request.querying import Querying
from duckboot.sources import files_of
from duckboot.support.quoting import identifier, literal
from duckboot.support.stopping import failure

_CURES = {
    "metric": "Use a window, as in sum(x) / sum(sum(x)) OVER (), or give the whole SELECT to [[query()]].",
    "where": "Write its value as a number, or give [[unit]] and pick units by their own rows: id IN (SELECT id ...).",
    "by": "A row's group could change with the sample, so use fixed cut points.",
}
_STORED = f"""(
    SELECT lower(table_name) FROM duckdb_tables()
    UNION ALL SELECT lower(view_name) FROM duckdb_views() WHERE regexp_matches(sql, {literal(f" AS {FRAME}")}))"""


@dataclass
class Reads:
    """What some queries read, through any views and table macros."""

    catalog: Catalog
    found: set[object] = field(default_factory=set)  # files, names, and for a frame its columns
    unseen: set[str] = field(default_factory=set)  # the names that the connection does not know

    def add(self, query: str) -> "Reads":
        self.found |= {path.resolve() for path in files_of(query)}
        nodes: list[Node] = []
        with suppress(UsageError):  # too long to parse, as the SQL that reads a wide CSV file is
            nodes = list(syntax.walk_parts(syntax.parse_query(query, "A query")))
        own = {cte.name.lower() for node in nodes if syntax.is_query(node) for cte in syntax.ctes(node)}
        for table in filter(syntax.is_table, nodes):
            if syntax.kind(table) == "TABLE_FUNCTION":
                self._add_call(syntax.table_call(table))
            elif path := syntax.table_path(table):
                self._add_table(table, path, path[-1].lower() in own)
        return self

    def _add_table(self, table: Node, path: list[str], is_cte: bool) -> None:
        name = path[-1].lower()
        if name in self.found:
            return
        self.found.add(name)
        if view := self.catalog.view(path):
            self.add(view.text)
        elif self.catalog.is_frame(name):
            self.found.add(frozenset(self.catalog.columns(table)) - {"duckboot_position"})
        elif not is_cte and not self.catalog.has_table(path):
            self.unseen.add(name)

    def _add_call(self, call: Node) -> None:
        name = syntax.function(call) or ""
        if name in ("query", "query_table"):
            for text in filter(None, map(syntax.text, syntax.walk(call))):
                self.add(text if name == "query" else f"FROM {text}")
        elif (name, "macro") not in self.found:
            for _, body in self.catalog.table_macros(name):
                self.found.add((name, "macro"))
                self.add(body)


def check_subqueries(connection: duckdb.DuckDBPyConnection, statement: Statement, macros: Macros | None = None) -> str:
    """`macros` are the connection's, if they have been listed.

    A cursor cannot see its caller's CTEs and temporary objects. The result is then a condition for the statement, which
    stops it unless each of those is a table or a frame, and so hides no link to the source.
    """
    catalog, guards = Catalog(connection), []
    for option, text, node in _subqueries(catalog, statement, macros):
        inner, sample = Reads(catalog).add(syntax.render(syntax.inner_query(node))), Reads(catalog)
        for source in filter(None, (statement.source, statement.assignments)):
            sample.add(f"FROM {source.sql}")
        subject = f"The subquery in {option} {text!r}"
        is_list = option == "where" and _is_list(node)
        if inner.found & sample.found:
            if option != "where" or not _is_within_units(catalog, statement, presumed=is_list):
                raise UsageError(
                    f"{subject} reads the source, so its value would be held fixed while the rest is resampled. "
                    f"{_CURES[option]}"
                )
        elif inner.found and not is_list:
            guards += [_unless_stored(name, subject) for name in sorted(inner.unseen | sample.unseen)]
    return " AND ".join(guards)


def _subqueries(catalog: Catalog, statement: Statement, macros: Macros | None) -> Iterator[tuple[str, str, Node]]:
    """Each with the option and the text that hold it, be that in a macro."""
    spec = statement.spec
    texts = [("metric", each) for each in spec.metrics if isinstance(each, str)]
    texts += [("where", spec.population.where)] if spec.population.where else []
    expressions = [(option, text, syntax.parse(text, option)) for option, text in texts]
    groupings = [grouping(spec, each) for each in spec.population.by]
    expressions += [("by", each.name, each.expression) for each in groupings if each.expression]
    for option, text, node in expressions:
        called = [syntax.function(each) for each in syntax.walk(node) if not is_factor(each)]
        if not all(map(is_built_in, filter(None, called))):
            node = (macros or catalog.macros).expanded(node)
        yield from ((option, text, each) for each in syntax.walk(node) if syntax.kind(each) == "SUBQUERY")


def _is_list(subquery: Node) -> bool:
    """Whether it is an IN or an EXISTS over rows as they stand."""
    return syntax.subquery_form(subquery) in ("IN", "EXISTS") and not any(
        syntax.modifiers(each).limited
        if syntax.is_query(each)
        else syntax.is_expression(each) and (is_aggregate(each) or syntax.kind(each) == "WINDOW")
        for each in syntax.walk_parts(syntax.inner_query(subquery))
    )


def _is_within_units(catalog: Catalog, statement: Statement, presumed: bool) -> bool:
    """Whether `where` keeps the same rows of a unit in every resample, as `query` judges it.

    `presumed` is the answer for a source that cannot be seen.
    """
    from duckboot.queries.plans import plan_query  # few calls need it, and it would slow every command's start
    from duckboot.queries.resolver.parsing import Refusal

    spec, tables = statement.spec, [statement.source.sql]
    if statement.assignments:
        arms, unit = statement.assignments.sql, ", ".join(map(identifier, spec.sampling.unit))
        tables += [arms, f"{statement.source.sql} JOIN {arms} USING ({unit})"]
    for table in tables:
        request = Querying.of(
            f"SELECT count(*) FROM {table} WHERE (\n{spec.population.where}\n)", {"unit": spec.sampling.unit or None}
        )
        try:
            plan_query(request, catalog)
        except Refusal:
            return False
        except (duckdb.BinderException, duckdb.CatalogException, UsageError):
            continue
        return True
    return presumed


def _unless_stored(name: str, subject: str) -> str:
    message = (
        f"{subject} may read the source through {name!r}, a CTE or temporary view that cannot be seen into. "
        f"Store {name!r} as a table or a lasting view, or write the subquery's value as a number."
    )
    return f"CASE WHEN {literal(name)} IN {_STORED} THEN true ELSE {failure(message)} END"
