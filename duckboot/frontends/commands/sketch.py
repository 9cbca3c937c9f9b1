"""The `sketch` command, which stores a small summary of the rows, or prints a warehouse's query for one."""

from typing import TYPE_CHECKING, Any

import click

import duckboot
from duckboot.frontends.commands.connections import Database, dask_client, database_options, scheduler_option
from duckboot.frontends.commands.output import Output, output_options
from duckboot.frontends.commands.parameters import (
    SOURCE_HELP,
    metric_option,
    options_for,
    reading_options,
    source_argument,
)
from duckboot.report.wording import visible
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.options import options_declared_by
from duckboot.request.spec import SKETCH_OPTIONS, Spec

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

SKETCH_EXAMPLES = """\b
Examples:
  duckboot sketch day.parquet -m 'avg(x)' --by day --unit id -o sketch.parquet
  duckboot ci 'sketch*.parquet' --sketched -m 'avg(x)'
"""


@click.command(
    "sketch",
    help=f"Reduce rows to a small table that ci and compare can read.\n\n{SOURCE_HELP}",
    epilog=SKETCH_EXAMPLES,
)
@source_argument
@metric_option
@options_for({name: options_declared_by(Spec)[name] for name in SKETCH_OPTIONS})
@reading_options
@output_options(("parquet",), prints=False)
@click.option(
    "--on-conflict",
    type=click.Choice(["refuse", "replace", "add"]),
    help="What --append does with a date that the table holds.  [default: refuse]",
)
@scheduler_option
@click.option("--dialect", metavar="NAME", help="The warehouse whose SQL --show-sql prints.")
@click.option("--show-sql", is_flag=True, help="Print a query that makes the sketch in a warehouse.")
@database_options
def sketch_command(
    source: str,
    metrics: tuple[str, ...],
    output: Output,
    on_conflict: str | None,
    scheduler: str | None,
    dialect: str | None,
    show_sql: bool,
    database: Database,
    **options: Any,
) -> None:
    """Write a sketch of the source to a file or a table. With --show-sql, only print a warehouse's query for it."""
    if show_sql or dialect:
        if not (show_sql and dialect and output.printed) or scheduler:
            raise UsageError("--dialect and --show-sql go together, and only print a query. Give both, and no output.")
        click.echo(_warehouse_query(source, metrics, options, dialect))
        return
    if output.printed:
        raise UsageError("A sketch is for keeping. Give -o FILE.parquet, or --db FILE with --into TABLE.")
    if on_conflict and not output.append:
        raise UsageError("--on-conflict needs --append. Add it, or leave --on-conflict out.")
    sources = [source, *filter(None, [options["assignments"]])]
    with output.opened(database, sources) as connection, dask_client(scheduler) as client:
        from duckboot.report.document import Document, Exhibit

        table = duckboot.sketch(source, metrics, connection=connection, client=client, **options)
        deletion = None
        if output.append and output.into and len(table):
            deletion = _prepare_append(connection, output.into, table, metrics, options, on_conflict or "refuse")
        output.deliver(Document([Exhibit(table)]), connection, first=deletion)


def _warehouse_query(source: str, metrics: tuple[str, ...], options: dict[str, Any], dialect: str) -> str:
    """Return the query that makes the sketch in a warehouse of this dialect, safe to print in a terminal."""
    from duckboot.cells.sketches.building import sketch_request
    from duckboot.request.file_options import split_file_options
    from duckboot.warehouses.sketching import sketch_query

    reading, others = split_file_options(options)
    return visible(sketch_query(sketch_request(metrics, others), source, reading, dialect), keep="\n\t")


def _prepare_append(
    connection: "DuckDBPyConnection",
    name: str,
    batch: "pa.Table",
    metrics: tuple[str, ...],
    options: dict[str, Any],
    on_conflict: str,
) -> str | None:
    """Return a statement that deletes the stored sketches that a new batch replaces, or None if there are none.

    `batch` is about to be appended to the table `name`, and a job that is run again must not count rows twice. So where
    the table already holds the batch's dates, `on_conflict` says whether to "refuse" by raising, to "replace" the
    stored rows, or to "add" to them.
    """
    import duckdb

    from duckboot.cells.sketches.appending import check_append
    from duckboot.cells.sketches.building import sketch_request
    from duckboot.engine.execution import connected
    from duckboot.metrics.groups import as_column
    from duckboot.request.file_options import split_file_options
    from duckboot.sources.names import table

    target, spec = table(name).sql, sketch_request(metrics, split_file_options(options)[1])
    spec = spec.changed(by=tuple(map(as_column, batch.column_names[: len(spec.population.by)])))
    try:
        connection.execute(f"DESCRIBE {target}").fetchall()
    except duckdb.CatalogException:  # the first batch creates the table
        return None
    connection.register("duckboot_batch", batch)
    try:
        with connected(connection):
            return check_append(connection, spec, target, "duckboot_batch", on_conflict)
    except DuckbootError as error:
        raise DuckbootError(f"Nothing was added to {name!r}. {error}") from None
