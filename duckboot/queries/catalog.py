"""What the analysis asks of the database: columns, types, views, macros, and whether some row exists."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import duckdb

from duckboot.metrics import syntax
from duckboot.metrics.macros import LISTING, Macros, is_built_in
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.sources.names import check_streams
from duckboot.support.caching import cached_property
from duckboot.support.quoting import identifier, literal
from duckboot.support.versions import hidden_scan

_NAME = r'(?:"(?:[^"]|"")*"|[^\s".(]+)'
_VIEW = re.compile(rf"CREATE (?:\w+ )*?VIEW {_NAME}(?:\.{_NAME})* ?(?:\((.*?)\) )?AS (.*)", re.S)
FRAME = r"SELECT \* FROM \w+_scan\w*\(\)"  # the view that stands for a registered frame
_VIEWS = """
    SELECT database_name, schema_name, view_name, sql, in_search_path(database_name, schema_name)
    FROM duckdb_views() WHERE NOT internal
    ORDER BY database_name <> 'temp' ASC, schema_name <> current_schema() ASC"""


@dataclass(frozen=True)
class View:
    text: str
    columns: list[str]  # the names in brackets after its own
    home: list[str]  # its database and schema, unless names are looked up there anyway


@dataclass
class Catalog:
    connection: duckdb.DuckDBPyConnection
    given: Mapping[str, str] = field(default_factory=dict)  # SQL for the sources that the caller named, in lower case
    _described: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    _found: dict[str, list[tuple[str, ...]]] = field(default_factory=dict)

    def describe(self, query: str) -> list[tuple[str, str]]:
        """Each column's name and type."""
        if query not in self._described:
            relation = self.connection.sql(query)
            self._described[query] = list(zip(relation.columns, map(str, relation.types), strict=True))
        return self._described[query]

    def columns(self, table: Node) -> list[str]:
        return [name for name, _ in self.describe(f"FROM {syntax.render(table)}")]

    def rows(self, query: str) -> list[tuple[str, ...]]:
        if query not in self._found:
            self._found[query] = self.connection.sql(query).fetchall()
        return self._found[query]

    def types(self, query: str, expressions: list[Node]) -> list[str]:
        """Of a query that selects these expressions."""
        return [kind for _, kind in self.describe(query)]

    def has_rows(self, query: str, presumed: bool) -> bool:
        """`presumed` is the likelier answer, for a catalogue that cannot look."""
        return bool(self.rows(f"{query} LIMIT 1"))

    def count_rows(self, table: Node) -> int:
        return int(self.rows(f"SELECT count(*) FROM {syntax.render(table)}")[0][0])

    def view(self, path: list[str]) -> View | None:
        *qualifiers, name = map(str.lower, path)
        for database, schema, own, sql, searched in self.rows(_VIEWS):
            home = [database.lower(), schema.lower()]
            is_there = qualifiers in (home, home[:1], home[1:]) if qualifiers else searched
            if own.lower() == name and is_there and not sql:
                self._check_frame(database, schema, own)
                return None
            if own.lower() == name and is_there and (parts := _VIEW.match(sql)):
                if re.match(FRAME, parts[2]):
                    return None
                columns = [syntax.column_path(syntax.parse(each, "A view"))[0] for each in _names(parts[1])]
                return View(parts[2], columns, [] if searched else [database, schema])
        return None

    def _check_frame(self, *path: str) -> None:
        """Of a view without SQL. A relation's might hide an aggregate, which would then be held fixed."""
        if not hidden_scan(self.connection, *path):
            raise UsageError(
                f"{path[-1]!r} is a relation, and DuckDB 1.5 does not show what it reads. "
                "Make it with CREATE VIEW, or store it as a table."
            )
        check_streams(path[-1], self.connection)

    def is_frame(self, name: str) -> bool:
        texts = [sql for _, _, own, sql, _ in self.rows(_VIEWS) if own.lower() == name.lower()]
        return any(not sql or re.search(f" AS {FRAME}", sql) for sql in texts)

    def has_table(self, path: list[str]) -> bool:
        try:
            self.describe(f"FROM {'.'.join(map(identifier, path))}")
        except duckdb.CatalogException:
            return False
        return True

    @cached_property
    def macros(self) -> Macros:
        return Macros.of(json.loads(self.rows(f"SELECT {LISTING}")[0][0] or "[]"))

    def table_macros(self, name: str) -> list[tuple[list[str], str]]:
        """The parameters and body of each overload."""
        if is_built_in(name, "FROM"):
            return []
        chosen = f"function_type = 'table_macro' AND lower(function_name) = {literal(name)}"
        listed = self.rows(f"SELECT to_json(parameters), macro_definition FROM duckdb_functions() WHERE {chosen}")
        return [(json.loads(parameters), body) for parameters, body in listed]


def is_temporal(kind: str) -> bool:
    return bool(re.fullmatch(r"DATE|TIME[\w ]*", kind))


def is_integer(kind: str) -> bool:
    return bool(re.fullmatch(r"U?(INTEGER|[A-Z]+INT)|BIGNUM", kind))


def is_number(kind: str) -> bool:
    """An INTERVAL counts, as its seconds."""
    return is_integer(kind) or bool(re.fullmatch(r"DOUBLE|FLOAT|INTERVAL|DECIMAL\([\d, ]*\)", kind))


def _names(listed: str | None) -> list[str]:
    return re.findall(r'"(?:[^"]|"")*"|[^\s,]+', listed or "")
