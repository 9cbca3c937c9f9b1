"""The caller's macros, which a UDF cannot reach and so has to copy."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial

import duckdb

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.aggregates.extremes import EXTREMES
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.support import private
from duckboot.support.quoting import identifier

# Rows of name, schema, parameters and body. Of two macros with one name, the one that SQL would call comes first.
LISTING = """(
    SELECT to_json(list(
        json_array(lower(function_name), database_name || '.' || schema_name, parameters, macro_definition)
        ORDER BY database_name <> 'temp' ASC, schema_name <> current_schema() ASC
    ))
    FROM duckdb_functions()
    WHERE function_type = 'macro' AND NOT internal AND in_search_path(database_name, schema_name)
)"""
_OF_LISTS = ("list_max", "list_min", "list_distinct", "list_unique")


@dataclass
class Macros:
    overloads: dict[str, list[tuple[list[str], str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, listing: list[tuple[str, str, list[str], str]]) -> "Macros":
        macros, homes = cls(), dict[str, str]()
        for name, schema, parameters, body in listing:
            if homes.setdefault(name, schema) == schema and not name.startswith(("boot_", "duckboot_")):
                macros.overloads.setdefault(name, []).append((parameters, body))
        return macros

    def create(self, cursor: duckdb.DuckDBPyConnection) -> None:
        """A macro fails while one that it calls is missing, and for good if it reads the caller's tables."""
        waiting = list(self.overloads)
        while len(left := [name for name in waiting if not self._created(cursor, name)]) < len(waiting):
            waiting = left

    def _created(self, cursor: duckdb.DuckDBPyConnection, name: str) -> bool:
        forms = (f"({', '.join(map(identifier, parameters))}) AS {body}" for parameters, body in self.overloads[name])
        with suppress(duckdb.Error):
            cursor.execute(f"CREATE TEMP MACRO {identifier(name)}{', '.join(forms)}")
            return True
        return False

    def extreme_in(self, sql: str) -> str | None:
        """An aggregate that cannot be resampled as rows, in the expression or in the macros that it calls."""
        for node in syntax.walk(self.expanded(syntax.parse(sql, "metric"))):
            name = syntax.function(node)
            if name and (syntax.is_distinct(node) or name in EXTREMES or name in _OF_LISTS):
                return f"{name}(DISTINCT)" if syntax.is_distinct(node) else name
        return None

    def expanded(self, node: Node, inside: tuple[str, ...] = ()) -> Node:
        """The expression with each macro written out. `inside` names those that are being written out already."""
        node = syntax.mapped(node, partial(self.expanded, inside=inside))
        name = syntax.function(node) or ""
        if name in self.overloads and name not in inside:
            arguments, names = syntax.arguments(node), syntax.argument_names(node)
            # A call that leaves defaults out fits no overload exactly, and takes the shortest that is long enough.
            for parameters, body in sorted(self.overloads[name], key=lambda each: len(each[0])):
                if len(parameters) >= len(arguments):
                    named = zip(names, parameters, arguments, strict=False)
                    given = {own or usual.lower(): each for own, usual, each in named}
                    with suppress(UsageError):
                        inner = self.expanded(syntax.parse(body, "macro"), (*inside, name))
                        return syntax.substituted(inner, given)
        return node


@lru_cache(maxsize=1024)
def is_built_in(function: str, clause: str = "SELECT") -> bool:
    """Listing the functions takes a tenth of a second, and asking for one a thousandth."""
    if function in REGISTRY or not function.isidentifier():
        return True
    with private.cursor(sealed=True) as cursor:
        try:
            cursor.execute(f"DESCRIBE {clause} {identifier(function)}(NULL)").fetchall()
        except duckdb.Error as error:
            return not isinstance(error, duckdb.CatalogException)
    return True
