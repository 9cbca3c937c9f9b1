"""Asks the database about a query's columns, types, views and macros, and whether some row exists."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import duckdb

from duckboot.metrics import syntax
from duckboot.metrics.evaluation import LISTING, Macros, is_built_in
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.sources.names import check_streams
from duckboot.support.caching import cached_property
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal
from duckboot.support.versions import hidden_scan

FRAME = r"SELECT \* FROM \w+_scan\w*\(\)"  # matches the body of the view that stands for a registered frame
_NAME = r'(?:"(?:[^"]|"")*"|[^\s".(]+)'
_CREATE_VIEW = re.compile(
    rf"CREATE (?:\w+ )*?VIEW {_NAME}(?:\.{_NAME})* ?(?:\((?P<columns>.*?)\) )?AS (?P<body>.*)", re.S
)
_LISTED_NAME = re.compile(r'"(?:[^"]|"")*"|[^\s,]+')
# The views come in the order in which DuckDB looks a name up.
_LIST_VIEWS = """
    SELECT database_name, schema_name, view_name, sql, in_search_path(database_name, schema_name)
    FROM duckdb_views() WHERE NOT internal
    ORDER BY database_name <> 'temp' ASC, schema_name <> current_schema() ASC"""


@record
class View:
    """The definition of a view."""

    text: str  # its query
    columns: list[str]  # the column names in brackets after the view's name
    home: list[str]  # its database and schema; empty if those are on the search path


@dataclass
class Catalog:
    """Answers questions about one database. It remembers its answers, since a query is bound several times."""

    connection: duckdb.DuckDBPyConnection
    given: Mapping[str, str] = field(default_factory=dict)  # the SQL of the caller's `tables`, by name in lower case
    _descriptions: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    _results: dict[str, list[tuple[str, ...]]] = field(default_factory=dict)

    def describe(self, query: str) -> list[tuple[str, str]]:
        """Return the name and type of each column of a query, without running it."""
        if query not in self._descriptions:
            relation = self.connection.sql(query)
            self._descriptions[query] = list(zip(relation.columns, map(str, relation.types), strict=True))
        return self._descriptions[query]

    def columns(self, table: Node) -> dict[str, str]:
        """Return the SQL type of each column of an item of FROM, by its name."""
        return dict(self.describe(f"FROM {syntax.render(table)}"))

    def types(self, query: str, expressions: list[Node]) -> list[str]:
        """Return a query's column types. A subclass that cannot see the tables guesses them from its `expressions`."""
        return [column_type for _, column_type in self.describe(query)]

    def fetch_rows(self, query: str) -> list[tuple[str, ...]]:
        if query not in self._results:
            self._results[query] = self.connection.sql(query).fetchall()
        return self._results[query]

    def has_rows(self, query: str, presumed: bool) -> bool:
        """Return whether a query gives any row. A subclass that cannot see the tables answers with `presumed`."""
        return bool(self.fetch_rows(f"{query} LIMIT 1"))

    def count_rows(self, table: Node) -> int:
        return int(self.fetch_rows(f"SELECT count(*) FROM {syntax.render(table)}")[0][0])

    def has_table(self, path: list[str]) -> bool:
        """Return whether a table or a view exists under this name, which may have qualifiers."""
        try:
            self.describe(f"FROM {'.'.join(map(identifier, path))}")
        except duckdb.CatalogException:
            return False
        return True

    def view(self, path: list[str]) -> View | None:
        """Return the view that a name stands for, or None if it is no view or only stands for a registered frame.

        `path` is the name with any qualifiers. The caller plans the view's query in the name's place, since it may hide
        an aggregate.
        """
        *qualifiers, wanted = map(str.lower, path)
        for database, schema, name, sql, is_on_search_path in self.fetch_rows(_LIST_VIEWS):
            home = [database.lower(), schema.lower()]
            is_reachable = qualifiers in (home, home[:1], home[1:]) if qualifiers else is_on_search_path
            if name.lower() != wanted or not is_reachable:
                continue
            if not sql:
                self._check_is_frame(database, schema, name)
                return None
            if definition := _CREATE_VIEW.match(sql):
                if re.match(FRAME, definition["body"]):
                    return None
                listed = _LISTED_NAME.findall(definition["columns"] or "")
                columns = [syntax.column_path(syntax.parse(column, "A view"))[0] for column in listed]
                return View(definition["body"], columns, [] if is_on_search_path else [database, schema])
        return None

    def _check_is_frame(self, *path: str) -> None:
        """Raise UsageError unless a view that shows no SQL is a registered frame that can be read again.

        A view made from a relation might hide an aggregate, which would then wrongly be held fixed.
        """
        if not hidden_scan(self.connection, *path):
            raise UsageError(
                f"{path[-1]!r} is a relation, and DuckDB 1.5 does not show what it reads. "
                "Make it with CREATE VIEW, or store it as a table."
            )
        check_streams(path[-1], self.connection)

    def is_frame(self, name: str) -> bool:
        """Return whether the name is that of a registered frame."""
        definitions = [sql for _, _, view, sql, _ in self.fetch_rows(_LIST_VIEWS) if view.lower() == name.lower()]
        return any(not sql or re.search(f" AS {FRAME}", sql) for sql in definitions)

    @cached_property
    def macros(self) -> Macros:
        """Return the user's scalar macros."""
        return Macros.of(json.loads(self.fetch_rows(f"SELECT {LISTING}")[0][0] or "[]"))

    def table_macros(self, name: str) -> list[tuple[list[str], str]]:
        """Return the parameters and the body of each overload of the user's table macro of this name."""
        if is_built_in(name, "FROM"):
            return []
        condition = f"function_type = 'table_macro' AND lower(function_name) = {literal(name)}"
        query = f"SELECT to_json(parameters), macro_definition FROM duckdb_functions() WHERE {condition}"
        return [(json.loads(parameters), body) for parameters, body in self.fetch_rows(query)]


def is_temporal(sql_type: str) -> bool:
    return bool(re.fullmatch(r"DATE|TIME[\w ]*", sql_type))


def is_integer(sql_type: str) -> bool:
    return bool(re.fullmatch(r"U?(INTEGER|[A-Z]+INT)|BIGNUM", sql_type))


def is_number(sql_type: str) -> bool:
    """Return whether values of a type can be resampled. An INTERVAL can, as its seconds."""
    return is_integer(sql_type) or bool(re.fullmatch(r"DOUBLE|FLOAT|INTERVAL|DECIMAL\([\d, ]*\)", sql_type))
