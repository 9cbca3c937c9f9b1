import re
import sys
from functools import partial
from typing import Any

import click

import duckboot
from duckboot.frontends.commands.database import Database, database_options
from duckboot.frontends.commands.files import read_text
from duckboot.frontends.commands.output import Output, output_options
from duckboot.request.errors import UsageError
from duckboot.support.interfaces import speaking

# Statements that change no database, and those that return rows.
READING = {"SELECT", "EXPLAIN", "PRAGMA", "SET", "VARIABLE_SET", "LOAD", "ATTACH", "DETACH"}
WITH_ROWS = {"SELECT", "EXPLAIN", "PRAGMA", "CALL", "EXECUTE"}

EXAMPLES = """\b
Examples:
  duckboot sql -c "FROM boot_ci('orders.parquet', 'avg(revenue)')"
  duckboot sql readout.sql --db shop.duckdb -o readout.csv
"""


@click.command("sql", epilog=EXAMPLES)
@click.argument("script", required=False, type=click.Path(readable=False, allow_dash=True))
@click.option("-c", "--command", "texts", multiple=True, metavar="SQL", help="Statements to run. Repeatable.")
@output_options()
@database_options
@speaking("sql")
def command(script: str | None, texts: tuple[str, ...], output: Output, database: Database) -> None:
    """Run SQL with the boot_ functions loaded.

    The statements come from -c, the file SCRIPT or standard input. Each query's rows are printed; -o and --into take
    the last one's. --db is opened for writing only if a statement may write.
    """
    if texts and script is not None:
        raise UsageError("Give the statements with -c or in a file, not both.")
    if not texts and script is None and sys.stdin.isatty():
        raise UsageError("There is nothing to run. Give -c 'SQL', a file, or statements on standard input.")
    statements = [each for text in texts or [read_text(script or "-")] for each in _statements(text)]
    queries = [each for each in statements if _kind(each) in WITH_ROWS or "RETURNING" in _keywords(each.query)]
    if not queries and (output.paths or output.into):
        raise UsageError("-o and --into write a query's rows, and none of the statements is a query.")

    from duckboot.engine.execution import watched
    from duckboot.frontends.sql.running import meters
    from duckboot.report.document import Document, Exhibit

    writes = any(_kind(each) not in READING for each in statements)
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


def _statements(text: str) -> list[Any]:
    import duckdb

    from duckboot.engine.failures import explained

    try:
        return duckdb.extract_statements(text)
    except duckdb.Error as error:
        raise UsageError(str(explained(error))) from None


def _execute(connection: Any, statement: Any, has_rows: bool) -> Any:
    if not has_rows:
        connection.execute(statement)
        return None
    from duckboot.results.listing import fetched

    return fetched(connection.sql(statement))


def _kind(statement: Any) -> str:
    """DuckDB calls any statement with a PIVOT in it MULTI."""
    if statement.type.name != "MULTI":
        return statement.type.name
    writing = {"CREATE", "INSERT", "UPDATE", "DELETE", "MERGE", "ALTER", "COPY"} & _keywords(statement.query)
    return min(writing, default="SELECT")


def _keywords(query: str) -> set[str]:
    import duckdb

    data = query.encode()  # tokens are placed in bytes
    starts = (start for start, kind in duckdb.tokenize(query) if kind == duckdb.token_type.keyword)
    return {re.split(rb"\W", data[start : start + 32])[0].decode().upper() for start in starts}
