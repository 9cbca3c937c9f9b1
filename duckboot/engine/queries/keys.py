"""This finds the columns by which a query tells rows apart, so that a file's long ids are not rounded and merged."""

from collections.abc import Iterator
from contextlib import suppress

import duckdb

from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.resolver.parsing import parse_query
from duckboot.request.query import QueryRequest
from duckboot.sources import Source, files, files_of, paths


def key_columns(request: QueryRequest) -> frozenset[str]:
    """Return the names, in lower case, of the query's unit and strata, and of the columns it joins on or groups by."""
    nodes = list(syntax.walk_parts(parse_query(request.text, "The query")))
    grouped = []
    for select in (syntax.select(node) for node in nodes if syntax.kind(node) == "SELECT_NODE"):
        if select.keys or select.groups_by_all:
            # A bare column among the items is grouped by, whether by name, by position or by ALL.
            grouped += [syntax.column_path(item)[-1] for item in select.keys + select.items if syntax.is_column(item)]
    return frozenset(map(str.lower, [*_linking_columns(request, nodes), *request.spec.sampling.strata, *grouped]))


def check_keys_of_files(request: QueryRequest, connection: duckdb.DuckDBPyConnection) -> None:
    """Raise an error if the query names a CSV file in which DuckDB would round the unit or a join's column."""
    nodes = list(syntax.walk_parts(parse_query(request.text, "The query")))
    _check_files(nodes, set(map(str.lower, _linking_columns(request, nodes))), connection)


def check_keys_of_source(source: Source, keys: frozenset[str], connection: duckdb.DuckDBPyConnection) -> None:
    """Raise an error if a source is a query over a CSV file in which DuckDB would round a key or a join's column."""
    if source.query and any(paths.kind_of(str(path)) == "text" for path in files_of(source.query)):
        nodes = list(syntax.walk_parts(parse_query(source.query, "The source query")))
        renamed = [
            syntax.column_path(node)[-1]
            for node in filter(syntax.is_expression, nodes)
            if syntax.is_column(node) and syntax.alias(node).lower() in keys
        ]
        _check_files(nodes, set(map(str.lower, [*keys, *renamed, *_joined_columns(nodes)])), connection)


def _check_files(nodes: list[Node], keys: set[str], connection: duckdb.DuckDBPyConnection) -> None:
    """Raise an error if DuckDB would round one of these columns in a CSV file that the query's nodes name."""
    if not keys:
        return
    for table in filter(syntax.is_table, nodes):
        path = _path_of(table)
        if paths.kind_of(path) != "text":
            continue
        # The check is skipped for a file that only the query's own options or variables make readable.
        with suppress(duckdb.Error), connection.cursor() as cursor:
            bare = syntax.render(syntax.with_column_aliases(syntax.with_alias(table, ""), []))
            for column, kind, *_ in cursor.execute(f"DESCRIBE FROM {bare}").fetchall():
                if kind == "DOUBLE" and column.lower() in keys:
                    files.check_ids_keep_their_digits(path, column, cursor)


def _linking_columns(request: QueryRequest, nodes: list[Node]) -> Iterator[str]:
    """Yield the names of the unit's columns, and of those that the query joins on."""
    yield from request.spec.sampling.unit
    yield from filter(None, request.mapped.values())
    yield from _joined_columns(nodes)


def _joined_columns(nodes: list[Node]) -> Iterator[str]:
    """Yield the names of the columns in a USING, and of each two columns that are equated."""
    for node in nodes:
        if syntax.kind(node) == "JOIN":
            yield from syntax.join(node).using
        elif syntax.is_expression(node) and syntax.operation(node) == "COMPARE_EQUAL":
            sides = [syntax.column_path(side) for side in syntax.children(node)]
            if all(sides):
                yield from (side[-1] for side in sides)


def _path_of(table: Node) -> str:
    """Return the name of an item of FROM, or the first string in its call if it is a table function; otherwise ''."""
    if syntax.kind(table) == "TABLE_FUNCTION":
        return next(filter(None, map(syntax.text, syntax.walk(syntax.table_call(table)))), "")
    return ".".join(syntax.table_path(table))
