"""Output tables in the user's database."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support.quoting import identifier

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection


def _quoted(name: str) -> str:
    from duckboot.sources.names import table

    with suppress(UsageError):
        if name.strip():
            return table(name).sql
    raise UsageError(f"--into takes a table's name, such as results or reports.results, not {name!r}.")


def check_table(connection: "DuckDBPyConnection", name: str, may_exist: bool, sources: Iterable[str]) -> None:
    """Refuses a table that exists without leave to change it, or that one of the sources reads."""
    import duckdb

    from duckboot.sources.names import strings

    target = _quoted(name).lower()
    existing = connection.execute("SELECT table_catalog, table_schema, table_name FROM information_schema.tables")
    spellings = next((each for row in existing.fetchall() if target in (each := _spellings(*row))), None)
    if spellings is None:
        return
    for source in [text for each in sources for text in (each, *strings(each))]:  # boot_ci() takes a name in quotes
        read = set()
        for query in (source, f"FROM {source}", f"FROM {identifier(source)}"):
            with suppress(duckdb.Error, UsageError):  # a file, or the wrong one of these readings
                read |= {_quoted(each).lower() for each in connection.get_table_names(query, qualified=True)}
        if read & spellings:
            raise UsageError(f"The table {name!r} is an input. Choose another name for --into.")
    if not may_exist:
        raise DuckbootError(f"The table {name!r} exists. Add --replace to replace it, or --append to add to it.")


def _spellings(catalog: str, schema: str, table: str) -> set[str]:
    qualifiers = [[schema], [catalog, schema], *([[], [catalog]] if schema == "main" else [])]
    return {".".join(map(identifier, [*each, table])).lower() for each in qualifiers}


def store(
    connection: "DuckDBPyConnection",
    tables: Mapping[str, "pa.Table"],
    replace: bool,
    append: bool,
    first: str | None = None,
) -> None:
    """Writes all the tables in one transaction, which closing the connection rolls back after an error.

    `first` is a statement that opens the transaction.
    """
    connection.begin()
    if first:
        connection.execute(first)
    for name, rows in tables.items():
        connection.register("duckboot_output", rows)
        if append:
            _append(connection, name)
        else:
            connection.execute(f"CREATE {'OR REPLACE ' * replace}TABLE {_quoted(name)} AS FROM duckboot_output")
        connection.unregister("duckboot_output")
    connection.commit()


def _append(connection: "DuckDBPyConnection", name: str) -> None:
    """Adds the rows of `duckboot_output`, and any of their columns that the table lacks."""
    target = _quoted(name)
    connection.execute(f"CREATE TABLE IF NOT EXISTS {target} AS FROM duckboot_output LIMIT 0")
    held = {column.lower(): kind for column, kind in _types(connection, target).items()}
    given = _types(connection, "duckboot_output")
    keys = _keys(list(given))
    for column, kind in given.items():
        stored = held.get(column.lower())
        if stored is None and column in keys:
            raise DuckbootError(
                f"The table {name!r} has no column {column!r}, so it holds another kind of result. "
                "Nothing was added. Choose another table, or add the column with ALTER TABLE."
            )
        if stored is None:
            connection.execute(f"ALTER TABLE {target} ADD COLUMN {identifier(column)} {kind}")
        elif stored != kind and (column in keys or kind != "DOUBLE"):  # a table may round the figures, but no label
            _check_cast(connection, name, column, kind, stored)
    connection.execute(f"INSERT INTO {target} BY NAME FROM duckboot_output")


def _types(connection: "DuckDBPyConnection", table: str) -> dict[str, str]:
    return {column: kind for column, kind, *_ in connection.execute(f"DESCRIBE {table}").fetchall()}


def _keys(columns: list[str]) -> list[str]:
    """The columns that say what a row is: its groups, then the two that open a result or a sketch.

    In any other query's rows, that may be any column.
    """
    openings = [place for place, column in enumerate(columns) if column in ("metric", "duckboot_part")]
    return columns[: openings[0] + 2] if openings else columns


def _check_cast(connection: "DuckDBPyConnection", name: str, column: str, kind: str, stored: str) -> None:
    """INSERT casts without a word, which would file the labels 1.5 and '002' under 2."""
    value = identifier(column)
    changed = connection.execute(
        f"SELECT {value}::VARCHAR FROM duckboot_output "
        f"WHERE TRY_CAST(TRY_CAST({value} AS {stored}) AS {kind}) IS DISTINCT FROM {value} LIMIT 1"
    ).fetchall()
    if changed:
        raise DuckbootError(
            f"Column {column!r} of the table {name!r} is {stored}, which cannot hold {changed[0][0]!r} as it is. "
            f"Nothing was added. Choose another table, or run: ALTER TABLE {_quoted(name)} ALTER {value} TYPE {kind}"
        )
