import os

import click

from duckboot.frontends.commands.database import Database
from duckboot.report.wording import visible
from duckboot.request.errors import UsageError

EXAMPLES = """\b
Example:
  duckboot install shop.duckdb
  duckdb shop.duckdb "FROM portable_mean('orders', 'revenue')"
"""


@click.command("install", epilog=EXAMPLES)
@click.argument("db", type=click.Path(dir_okay=False))
def command(db: str) -> None:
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
