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
    """The user's macros: for each name, the parameters and the body of each of its overloads."""

    overloads: dict[str, list[tuple[list[str], str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, listing: list[tuple[str, str, list[str], str]]) -> "Macros":
        """Return the macros in the rows of `LISTING`, without our own.

        Each name keeps only the schema that SQL would use.
        """
        macros, schemas = cls(), dict[str, str]()
        for name, schema, parameters, body in listing:
            if schemas.setdefault(name, schema) == schema and not name.startswith(("boot_", "duckboot_")):
                macros.overloads.setdefault(name, []).append((parameters, body))
        return macros

    def create(self, cursor: duckdb.DuckDBPyConnection) -> None:
        """Create the macros on another connection, in as many passes as make progress.

        A macro fails while one that it calls is still missing. One that reads the caller's tables never succeeds, and
        is left out.
        """
        waiting = list(self.overloads)
        while len(left := [name for name in waiting if not self._try_create(cursor, name)]) < len(waiting):
            waiting = left

    def _try_create(self, cursor: duckdb.DuckDBPyConnection, name: str) -> bool:
        """Create one macro with all its overloads, and return False if DuckDB refuses it."""
        forms = (f"({', '.join(map(identifier, parameters))}) AS {body}" for parameters, body in self.overloads[name])
        with suppress(duckdb.Error):
            cursor.execute(f"CREATE TEMP MACRO {identifier(name)}{', '.join(forms)}")
            return True
        return False

    def extreme_in(self, sql: str) -> str | None:
        """Return the name of a function in the SQL, or in its macros, that resampled rows get wrong; else None.

        Those are the extremes, which no resample can pass, and DISTINCT, to which a row drawn twice counts once.
        """
        for node in syntax.walk(self.expanded(syntax.parse(sql, "metric"))):
            name = syntax.function(node)
            if name and (syntax.is_distinct(node) or name in EXTREMES or name in _OF_LISTS):
                return f"{name}(DISTINCT)" if syntax.is_distinct(node) else name
        return None

    def expanded(self, node: Node, inside: tuple[str, ...] = ()) -> Node:
        """Return the expression with each call of a macro replaced by the macro's body.

        `inside` names the macros that are already being written out, so that one that calls itself ends.
        """
        node = syntax.mapped(node, partial(self.expanded, inside=inside))
        name = syntax.function(node) or ""
        if name in self.overloads and name not in inside:
            arguments, names = syntax.arguments(node), syntax.argument_names(node)
            # A call that leaves defaults out fits no overload exactly, and takes the shortest that is long enough.
            for parameters, body in sorted(self.overloads[name], key=lambda overload: len(overload[0])):
                if len(parameters) >= len(arguments):
                    named = zip(names, parameters, arguments, strict=False)
                    given = {given_name or parameter.lower(): value for given_name, parameter, value in named}
                    with suppress(UsageError):
                        inner = self.expanded(syntax.parse(body, "macro"), (*inside, name))
                        return syntax.substituted(inner, given)
        return node


@lru_cache(maxsize=1024)
def is_built_in(function: str, clause: str = "SELECT") -> bool:
    """Return True if the function is DuckDB's or ours, and so no macro. `clause` is FROM for a table function.

    It binds a call on a fresh connection. That takes a thousandth of a second, and listing the functions a tenth.
    """
    if function in REGISTRY or not function.isidentifier():
        return True
    with private.cursor(sealed=True) as cursor:
        try:
            cursor.execute(f"DESCRIBE {clause} {identifier(function)}(NULL)").fetchall()
        except duckdb.Error as error:
            return not isinstance(error, duckdb.CatalogException)
    return True
