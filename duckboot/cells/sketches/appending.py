"""What must hold before a batch joins a table of sketches."""

from collections.abc import Sequence

import duckdb

from duckboot.cells.sketches.dates import is_date
from duckboot.cells.sketches.survey import check_together
from duckboot.metrics.groups import group_names
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.quoting import identifier

_MISSED = 10  # rows, from which a group's absence is not put down to corrections


def making_room(
    connection: duckdb.DuckDBPyConnection, spec: Spec, table: str, batch: str, on_conflict: str
) -> str | None:
    """Refuses a batch that would count rows twice. Returns the statement that deletes what it replaces, if any."""
    types = {name.lower(): kind for name, kind, *_ in connection.execute(f"DESCRIBE {table}").fetchall()}
    keys = [*group_names(spec), *filter(None, [spec.population.variant])]
    if any(name.lower() not in types for name in [*keys, "duckboot_part"]):
        return None  # another kind of table, which the insert refuses
    dates = [name for name in group_names(spec) if is_date(name, _example(connection, batch, name))]
    if on_conflict == "replace" and not dates:
        raise DuckbootError(
            "--on-conflict replace needs a date among the --by columns, to tell which rows it replaces."
        )
    of_its_dates = _among(batch, dates, types, "=")
    if dates and on_conflict != "add":
        _check_dates(connection, table, batch, {name: types[name.lower()] for name in dates}, on_conflict)
    rivals = _among(batch, keys, types, "IS NOT DISTINCT FROM")
    if on_conflict == "replace":
        _check_groups(connection, table, batch, keys, dates, types)
        rivals += f" AND NOT {of_its_dates}"
    both = Source(f"(FROM {table} AS held WHERE {rivals} UNION ALL BY NAME FROM {batch})")
    check_together(both, connection)
    return f"DELETE FROM {table} AS held WHERE {of_its_dates}" if on_conflict == "replace" else None


def _check_dates(
    connection: duckdb.DuckDBPyConnection, table: str, batch: str, dates: dict[str, str], on_conflict: str
) -> None:
    texts = [f"TRY_CAST({identifier(name)} AS {kind})::VARCHAR" for name, kind in dates.items()]
    label = " || ' ' || ".join(texts)
    held, new = (
        f"(SELECT {label} AS date, sum(duckboot_sums[1]) AS n FROM {each} GROUP BY 1)" for each in (table, batch)
    )
    query = f"SELECT date, held.n, batch.n FROM {held} AS held JOIN {new} AS batch USING (date) ORDER BY 1"
    for date, before, after in connection.execute(query).fetchall():
        named = f"{', '.join(dates)} {date!r}"
        if on_conflict == "refuse":
            raise DuckbootError(
                f"The table already holds {named}. Give --on-conflict replace if this batch has all of that date's "
                "rows, or --on-conflict add if they are new rows."
            )
        # A day's file often holds a few stragglers from the day before, and they must not take its place.
        if 2 * after < before:
            raise DuckbootError(
                f"This would replace the {before:,.0f} rows of {named} with {after:,.0f}. Leave that date out with "
                "--where, give --on-conflict add, or delete its rows from the table first."
            )


def _check_groups(
    connection: duckdb.DuckDBPyConnection,
    table: str,
    batch: str,
    keys: list[str],
    dates: list[str],
    types: dict[str, str],
) -> None:
    """A rerun for some countries or arms must not delete the others. A renamed group leaves its date as many rows."""
    same_date = [
        f"held.{identifier(name)} = TRY_CAST(batch.{identifier(name)} AS {types[name.lower()]})" for name in dates
    ]
    names = ", ".join(map(identifier, keys))
    held = f"""
        SELECT {names}, sum(duckboot_sums[1]) AS duckboot_rows,
            sum(duckboot_rows) OVER (PARTITION BY {", ".join(map(identifier, dates))}) AS duckboot_total
        FROM {table} AS held WHERE {_among(batch, dates, types, "=")} GROUP BY {names}"""
    query = f"""
        SELECT duckboot_rows, [{", ".join(f"{identifier(name)}::VARCHAR" for name in keys)}] FROM ({held}) AS held
        WHERE duckboot_rows >= {_MISSED} AND NOT {_among(batch, keys, types, "IS NOT DISTINCT FROM")}
            AND duckboot_total > (SELECT sum(duckboot_sums[1]) FROM {batch} AS batch WHERE {" AND ".join(same_date)})
        ORDER BY 1 DESC, 2 ASC LIMIT 1"""
    for rows, values in connection.execute(query).fetchall():
        named = ", ".join(f"{name} {value!r}" for name, value in zip(keys, values, strict=True))
        raise DuckbootError(
            f"This would delete the {rows:,.0f} rows of {named}, and the batch has none. Sketch all of that date's "
            "rows, or delete that group from the table first."
        )


def _example(connection: duckdb.DuckDBPyConnection, batch: str, column: str) -> str | None:
    text: str | None = connection.execute(f"SELECT max({identifier(column)}::VARCHAR) FROM {batch}").fetchall()[0][0]
    return text


def _among(batch: str, columns: Sequence[str], types: dict[str, str], equals: str) -> str:
    """SQL for whether the row `held` has values in these columns that the batch has too."""
    names = {identifier(name): types[name.lower()] for name in columns}
    same = [f"held.{name} {equals} TRY_CAST(batch.{name} AS {kind})" for name, kind in names.items()]
    distinct = f"SELECT DISTINCT {', '.join(names) or 1} FROM {batch}"
    return f"EXISTS (FROM ({distinct}) AS batch WHERE {' AND '.join(same) or 'true'})"
