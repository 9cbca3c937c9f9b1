"""Sources that live in Python: relations, Arrow data, pandas and Polars frames, and dicts of arrays."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import duckdb

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.sources.arrays import is_instance, with_names
from duckboot.sources.source import Source
from duckboot.support import private

# Past this many rows, a stored row number is cheaper than row_number(), which scans on one thread.
_NUMBERED = 100_000
_MANY, _WIDE = 10_000, 32  # rows from which ties are worth looking for, and columns up to which
_POSITION = "duckboot_position"
_serial = itertools.count()


def connection_of(source: Any) -> duckdb.DuckDBPyConnection | None:
    """A relation's own connection, on which it is read in place. On any other it is copied."""
    # DuckDB gives no public name to it.
    own = getattr(source, "_con", None) if isinstance(source, duckdb.DuckDBPyRelation) else None
    return own if isinstance(own, duckdb.DuckDBPyConnection) else None


def collected(source: Any) -> Any:
    """A lazy frame, or a stream, which has no shape yet, as a table; an array with named columns."""
    source = with_names(source)
    if is_instance(source, "polars", "LazyFrame"):
        with _reading():
            return source.collect()
    if hasattr(type(source), "__arrow_c_stream__") and not hasattr(type(source), "shape"):
        return _table(source)
    return source


@contextmanager
def registered(source: Any, connection: duckdb.DuckDBPyConnection) -> Iterator[Source]:
    name = f"duckboot_frame_{next(_serial)}"
    if connection_of(source) is connection or is_instance(source, "pyarrow.dataset", "Dataset"):
        described = Source(name, rescan=False)
    else:
        source = _table(source)
        described = _described(name, source)
        if len(source) > _NUMBERED and _POSITION not in source.column_names:
            import numpy as np

            described = replace(described, position=_POSITION)
            source = source.append_column(_POSITION, [np.arange(len(source))])
    with _reading():
        connection.register(name, source)
    try:
        yield described
    finally:
        # In an aborted transaction nothing can be dropped, and the rollback drops the view.
        # A cursor of our own drops it for free when it is closed.
        if not private.is_ours(connection):
            with suppress(duckdb.Error):
                connection.unregister(name)


def _described(name: str, table: Any) -> Source:
    import pyarrow as pa

    columns = table.column_names
    if len({each.lower() for each in columns}) < len(columns):  # DuckDB renames some of these
        return Source(name, rows=len(table))
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    numbers = {each.name.lower(): each.name for each in table.schema if any(test(each.type) for test in tests)}
    worth_a_look = _MANY <= len(table) <= _NUMBERED and len(numbers) <= _WIDE
    tied = [key for key, column in numbers.items() if _seems_tied(table[column])] if worth_a_look else []
    return Source(name, rows=len(table), columns=tuple(columns), numbers=frozenset(numbers), tied=frozenset(tied))


def _seems_tied(column: Any) -> bool:
    return len(set(column[:48].to_pylist())) <= 8


def _table(source: Any) -> Any:
    import pyarrow as pa

    if not isinstance(source, Mapping) and not hasattr(type(source), "__arrow_c_stream__"):
        raise UsageError(
            "source must be a table's name, a path, a query, a data frame, an array or a dict of arrays, "
            f"not {type(source).__name__}."
        )
    with _reading():
        if isinstance(source, pa.Table):
            table = source
        elif is_instance(source, "pandas", "DataFrame"):
            index = [name for name in source.index.names if name is not None and name not in source.columns]
            table = _from_columns([*source.items(), *((name, source.index.get_level_values(name)) for name in index)])
        elif isinstance(source, Mapping):
            table = _from_columns(list(source.items()))
        else:
            table = pa.table(source)
    if not table.num_columns:
        raise DuckbootError("The source has no columns.")
    return table


def _from_columns(columns: list[tuple[Any, Any]]) -> Any:
    import pyarrow as pa

    for name, values in columns:
        if isinstance(values, str | bytes) or getattr(values, "ndim", 1) != 1 or not hasattr(values, "__len__"):
            raise UsageError(f"Column {name!r} must be a list or a one-dimensional array.")
        if len(values) != len(columns[0][1]):
            raise DuckbootError(
                f"Column {name!r} has {len(values):,} values, but {columns[0][0]!r} has {len(columns[0][1]):,}."
            )
    return pa.Table.from_arrays([_array(values) for _, values in columns], [str(name) for name, _ in columns])


def _array(values: Any) -> Any:
    """Arrow takes NaN in a pandas column as NULL. What DuckDB has no type for becomes labels."""
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(values)
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if not getattr(kind, "extension_name", "").startswith("pandas."):
            return array.cast(pa.float32()) if kind == pa.float16() else array
    missing = values.isna() if hasattr(values, "isna") else (each is None or each != each for each in values)
    return pa.array([None if absent else str(each) for each, absent in zip(values, missing, strict=True)], pa.string())


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (DuckbootError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own
        raise DuckbootError(f"Cannot read the source: {error}") from error
