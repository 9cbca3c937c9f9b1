"""The tables that `--into` writes in the user's database. All are written or none, and no input is replaced."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.support.sql_text import identifier

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection


def _table_sql(name: str) -> str:
    """Return a table's name, which may include its schema, quoted for SQL. Raise if it is not a table's name."""
    from duckboot.sources.names import table

    with suppress(UsageError):
        if name.strip():
            return table(name).sql
    raise UsageError(f"--into takes a table's name, such as results or reports.results, not {name!r}.")


def check_table(connection: "DuckDBPyConnection", name: str, may_exist: bool, sources: Iterable[str]) -> None:
    """Raise if the output table is one that a source reads, or if it exists and `may_exist` is false.

    This runs before the work starts, so that --into cannot destroy an input. A source may be a query, a table's name or
    a file, so each is tried in every reading.
    """
    import duckdb

    from duckboot.sources.names import strings

    target = _table_sql(name).lower()
    existing = connection.execute("SELECT table_catalog, table_schema, table_name FROM information_schema.tables")
    names_by_table = (_qualified_names(*row) for row in existing.fetchall())
    spellings = next((names for names in names_by_table if target in names), None)
    if spellings is None:
        return
    for source in [text for each in sources for text in (each, *strings(each))]:  # boot_ci() takes a name in quotes
        read = set()
        for query in (source, f"FROM {source}", f"FROM {identifier(source)}"):
            with suppress(duckdb.Error, UsageError):  # a file, or the wrong one of these readings
                read |= {_table_sql(each).lower() for each in connection.get_table_names(query, qualified=True)}
        if read & spellings:
            raise UsageError(f"The table {name!r} is an input. Choose another name for --into.")
    if not may_exist:
        raise DuckbootError(f"The table {name!r} exists. Add --replace to replace it, or --append to add to it.")


def definitions_behind(connection: "DuckDBPyConnection", sources: Iterable[str]) -> list[str]:
    """Return the SQL of each view and macro that the sources name, at any depth, since it may read a file."""
    listing = """
        SELECT view_name, sql FROM duckdb_views() WHERE NOT internal
        UNION SELECT function_name, macro_definition FROM duckdb_functions() WHERE NOT internal"""
    unseen, found = [(name, sql) for name, sql in connection.execute(listing).fetchall() if sql], list(sources)
    given = len(found)
    for text in found:  # which grows as definitions are found
        named = [(name, sql) for name, sql in unseen if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.I)]
        unseen = [each for each in unseen if each not in named]
        found += [sql for _, sql in named]
    return found[given:]


def _qualified_names(catalog: str, schema: str, table: str) -> set[str]:
    """Return every way to name one table in SQL, with and without its catalog and schema, quoted and in lower case."""
    qualifiers = [[schema], [catalog, schema]]
    if schema == "main":
        qualifiers += [[], [catalog]]
    return {".".join(map(identifier, [*qualifier, table])).lower() for qualifier in qualifiers}


def store_tables(
    connection: "DuckDBPyConnection",
    tables: Mapping[str, "pa.Table"],
    replace: bool,
    append: bool,
    first: str | None = None,
) -> None:
    """Write all the tables in one transaction, which closing the connection rolls back after an error.

    `first` is a statement to run before them in that transaction, such as one that deletes the rows they replace.
    `replace` overwrites a table that exists, and `append` adds to it. With neither, the table must be new.
    """
    connection.begin()
    if first:
        connection.execute(first)
    for name, rows in tables.items():
        connection.register("duckboot_output", rows)
        if append:
            _append(connection, name)
        else:
            create = "CREATE OR REPLACE" if replace else "CREATE"
            connection.execute(f"{create} TABLE {_table_sql(name)} AS FROM duckboot_output")
        connection.unregister("duckboot_output")
    connection.commit()


def _append(connection: "DuckDBPyConnection", name: str) -> None:
    """Append the rows of the view `duckboot_output` to a table, adding any columns of figures that it lacks.

    Raise if the table lacks a column that identifies a row, or if its types would change a label.
    """
    target = _table_sql(name)
    connection.execute(f"CREATE TABLE IF NOT EXISTS {target} AS FROM duckboot_output LIMIT 0")
    stored_types = {column.lower(): kind for column, kind in _column_types(connection, target).items()}
    new_types = _column_types(connection, "duckboot_output")
    keys = _key_columns(list(new_types))
    for column, kind in new_types.items():
        stored = stored_types.get(column.lower())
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


def _column_types(connection: "DuckDBPyConnection", table: str) -> dict[str, str]:
    return {column: kind for column, kind, *_ in connection.execute(f"DESCRIBE {table}").fetchall()}


def _key_columns(columns: list[str]) -> list[str]:
    """Return the columns that identify a row, which --append may neither add to a table nor let it round.

    In a result or a sketch they are the groups, then `metric` or `duckboot_part`, and the column after that. In any
    other query's rows, all the columns count.
    """
    openings = [index for index, column in enumerate(columns) if column in ("metric", "duckboot_part")]
    return columns[: openings[0] + 2] if openings else columns


def _check_cast(connection: "DuckDBPyConnection", name: str, column: str, kind: str, stored: str) -> None:
    """Raise if a value of `duckboot_output` would change when cast from its type, `kind`, to the table's, `stored`.

    INSERT casts silently, which would file the labels 1.5 and '002' under 2.
    """
    value = identifier(column)
    changed = connection.execute(
        f"SELECT {value}::VARCHAR FROM duckboot_output "
        f"WHERE TRY_CAST(TRY_CAST({value} AS {stored}) AS {kind}) IS DISTINCT FROM {value} LIMIT 1"
    ).fetchall()
    if changed:
        raise DuckbootError(
            f"Column {column!r} of the table {name!r} is {stored}, which cannot hold {changed[0][0]!r} as it is. "
            f"Nothing was added. Choose another table, or run: ALTER TABLE {_table_sql(name)} ALTER {value} TYPE {kind}"
        )
