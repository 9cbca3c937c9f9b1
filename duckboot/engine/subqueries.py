"""A subquery in a metric is worked out once, as a constant. So it must not read the rows that are resampled."""

import re
from collections.abc import Iterator
from contextlib import suppress

import duckdb

from duckboot.engine.statement import Statement
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.catalog import Catalog
from duckboot.request.errors import UsageError
from duckboot.sources import files_of


def check_subqueries(connection: duckdb.DuckDBPyConnection, statement: Statement) -> None:
    texts = [each for each in statement.spec.metrics if isinstance(each, str) and re.search("select|from", each, re.I)]
    catalog = Catalog(connection)
    for text in texts:
        for node in (each for each in syntax.walk(syntax.parse(text, "metric")) if syntax.kind(each) == "SUBQUERY"):
            sources = (f"FROM {each.sql}" for each in (statement.source, statement.assignments) if each)
            if set(_read(catalog, syntax.render(syntax.inner_query(node)))) & {
                r for s in sources for r in _read(catalog, s)
            }:
                raise UsageError(
                    f"The subquery in metric {text!r} reads the source, so its value would be held fixed while the "
                    "rest is resampled. Use a window, as in sum(x) / sum(sum(x)) OVER (), or give the whole SELECT to "
                    "query."
                )


def _read(catalog: Catalog, query: str, inside: tuple[str, ...] = ()) -> Iterator[object]:
    """Its files and its tables, through any views. A frame has no name of its own, so it is known by its columns."""
    yield from (path.resolve() for path in files_of(query))
    tables: list[Node] = []
    with suppress(UsageError):  # too long to parse, as the SQL that reads a wide CSV file is
        tables = [each for each in syntax.walk_parts(syntax.parse_query(query, "A query")) if syntax.is_table(each)]
    for table in (each for each in tables if syntax.table_path(each)):
        path = syntax.table_path(table)
        yield path[-1].lower()
        if view := path[-1] not in inside and catalog.view(path):
            yield from _read(catalog, view.text, (*inside, path[-1]))
        elif catalog.is_frame(path[-1]):
            yield frozenset(catalog.columns(table)) - {"duckboot_position"}
