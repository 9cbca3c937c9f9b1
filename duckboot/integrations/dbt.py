"""A dbt-duckdb plugin that lets SQL models select from duckboot's functions."""

from dbt.adapters.duckdb.plugins import BasePlugin
from dbt_common.events.contextvars import get_node_info
from duckdb import DuckDBPyConnection

from duckboot.frontends.sql.registry import register, register_udfs
from duckboot.support.sql_text import failure, identifier

_MACROS = """
SELECT DISTINCT ON (function_name) function_name, function_type, parameters
FROM duckdb_functions()
WHERE database_name = 'temp' AND starts_with(function_name, 'boot_')
"""


class Plugin(BasePlugin):
    """dbt-duckdb makes one of these when a profile lists this module among its plugins."""

    def configure_connection(self, conn: DuckDBPyConnection) -> None:
        """Create the UDFs, which belong to the whole database, once for all of dbt's threads."""
        register_udfs(conn)

    def configure_cursor(self, cursor: DuckDBPyConnection) -> None:
        """Create the macros for one model. dbt opens a cursor for each, and temporary macros belong to one cursor."""
        register(cursor)
        if (node := get_node_info()).get("materialized") == "view":
            _refuse_in_view(cursor, node["node_name"])


def _refuse_in_view(cursor: DuckDBPyConnection, model: str) -> None:
    """Replace every `boot_` macro on this cursor by one that raises, because the model is a view.

    A view would build, and then fail for every reader outside dbt. This way it fails at once, and names the cure.
    """
    for name, kind, parameters in cursor.execute(_MACROS).fetchall():
        message = (
            f"model {model!r} calls {name}, which exists only while dbt runs, so it must be a table and not a view. "
            "Add {{ config(materialized='table') }}."
        )
        # Reading a parameter puts the error off until the macro is called.
        body = f"FROM query(concat({failure(message)}, {identifier(parameters[-1])}))"
        signature = ", ".join(f"{identifier(parameter)} := NULL" for parameter in parameters)
        definition = f"TABLE {body}" if kind == "table_macro" else f"({body})"
        cursor.execute(f"CREATE OR REPLACE TEMP MACRO {name}({signature}) AS {definition}")
