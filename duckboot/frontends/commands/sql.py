"""The `sql` command, which runs statements with the boot_ functions, and `install`, which stores portable macros."""

import os
import re
import sys
from functools import partial
from typing import Any

import click

import duckboot
from duckboot.frontends.commands.connections import Database, database_options
from duckboot.frontends.commands.output import Output, output_options, read_text
from duckboot.report.wording import visible
from duckboot.request.errors import UsageError
from duckboot.support.messages import speaking

# Statements that change no database, and those that return rows.
READ_ONLY_KINDS = {"SELECT", "EXPLAIN", "PRAGMA", "SET", "VARIABLE_SET", "LOAD", "ATTACH", "DETACH"}
KINDS_WITH_ROWS = {"SELECT", "EXPLAIN", "PRAGMA", "CALL", "EXECUTE"}

SQL_EXAMPLES = """\b
Examples:
  duckboot sql -c "FROM boot_ci('orders.parquet', 'avg(revenue)')"
  duckboot sql readout.sql --db shop.duckdb -o readout.csv
"""


@click.command("sql", epilog=SQL_EXAMPLES)
@click.argument("script", required=False, type=click.Path(readable=False, allow_dash=True))
@click.option("-c", "--command", "texts", multiple=True, metavar="SQL", help="Statements to run. Repeatable.")
@output_options()
@database_options
@speaking("sql")
def sql_command(script: str | None, texts: tuple[str, ...], output: Output, database: Database) -> None:
    """Run SQL with the boot_ functions loaded.

    The statements come from -c, the file SCRIPT or standard input. Each query's rows are printed; -o and --into take
    the last one's. --db is opened for writing only if a statement may write.
    """
    if texts and script is not None:
        raise UsageError("Give the statements with -c or in a file, not both.")
    if not texts and script is None and sys.stdin.isatty():
        raise UsageError("There is nothing to run. Give -c 'SQL', a file, or statements on standard input.")
    statements = [each for text in texts or [read_text(script or "-")] for each in _parse_statements(text)]
    queries = [
        each for each in statements if _statement_kind(each) in KINDS_WITH_ROWS or "RETURNING" in _keywords(each.query)
    ]
    if not queries and (output.paths or output.into):
        raise UsageError("-o and --into write a query's rows, and none of the statements is a query.")

    from duckboot.engine.execution import watched
    from duckboot.frontends.sql.running import meters
    from duckboot.report.document import Document, Exhibit

    writes = any(_statement_kind(each) not in READ_ONLY_KINDS for each in statements)
    sources = [each.query for each in statements]
    with output.opened(database, sources, also_read=filter(None, [script]), writes=writes) as connection:
        duckboot.register(connection)
        for statement in statements:
            work = partial(_execute, connection, statement, statement in queries)
            rows = watched(connection, work, meters)
            if rows is None:
                continue
            document = Document([Exhibit(rows)])
            if statement is not queries[-1]:
                document.show(output.printed)
                if output.printed in ("table", "md"):
                    click.echo()
        if queries:
            output.deliver(document, connection)


def _parse_statements(text: str) -> list[Any]:
    """Return the statements in the text as DuckDB parses them, or raise a UsageError for a syntax error."""
    import duckdb

    from duckboot.engine.failures import explained

    try:
        return duckdb.extract_statements(text)
    except duckdb.Error as error:
        raise UsageError(str(explained(error))) from None


def _execute(connection: Any, statement: Any, has_rows: bool) -> Any:
    """Run one statement, and return its rows as an Arrow table, or None if it is of a kind that has none."""
    if not has_rows:
        connection.execute(statement)
        return None
    from duckboot.results.listing import fetched

    return fetched(connection.sql(statement))


def _statement_kind(statement: Any) -> str:
    """Return the kind of a statement, such as SELECT or INSERT, which tells whether it writes or has rows.

    DuckDB calls any statement with a PIVOT in it MULTI, so there the keywords decide.
    """
    if statement.type.name != "MULTI":
        return statement.type.name
    writing = {"CREATE", "INSERT", "UPDATE", "DELETE", "MERGE", "ALTER", "COPY"} & _keywords(statement.query)
    # Any one of the writing keywords will do, and `min` always picks the same.
    return min(writing, default="SELECT")


def _keywords(query: str) -> set[str]:
    """Return the SQL keywords in a statement, in upper case. Words in strings and comments do not count."""
    import duckdb

    data = query.encode()  # tokens are placed in bytes
    starts = (start for start, kind in duckdb.tokenize(query) if kind == duckdb.token_type.keyword)
    # DuckDB gives only where a token starts, so the keyword is read from there. 32 bytes hold the longest.
    return {re.split(rb"\W", data[start : start + 32])[0].decode().upper() for start in starts}


INSTALL_EXAMPLES = """\b
Example:
  duckboot install shop.duckdb
  duckdb shop.duckdb "FROM portable_mean('orders', 'revenue')"
"""


@click.command("install", epilog=INSTALL_EXAMPLES)
@click.argument("db", type=click.Path(dir_okay=False))
def install_command(db: str) -> None:
    """Store the macros that need no Python in a database.

    They are named portable_*, and work in the DuckDB shell and in any SQL client. DB is created if it does not exist.
    """
    from duckboot.sql import portable

    # The client that will use the macros may be older than our DuckDB. A file that exists keeps its own format.
    with Database(db, storage=None if os.path.exists(db) else "v1.5.0").connect(writes=True) as connection:
        # DuckDB opens a CSV or Parquet file as a view in memory, where the macros would be lost.
        [(path,)] = connection.sql(
            "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
        ).fetchall()
        if not path:
            raise UsageError(f"{db!r} is not a DuckDB database file. Name one, such as shop.duckdb.")
        connection.execute(";\n".join(["BEGIN", *portable(), "COMMIT"]))
    click.echo(visible(f"Stored the portable_ macros in {db}."), err=True)
