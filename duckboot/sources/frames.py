"""Reads the sources that live in Python: relations, Arrow data, pandas and Polars frames, arrays, and dicts of them."""

import itertools
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import duckdb

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.times import time_zone
from duckboot.sources.names import Source
from duckboot.support import private

VALUE = "value"  # the name of a lone column that has none
# Past this many rows, a stored row number is cheaper than row_number(), which scans on one thread.
_MOST_UNNUMBERED_ROWS = 100_000
_ITEMS_EXAMINED = 100  # of a list, to tell whether it holds numbers
_POSITION_COLUMN = "duckboot_position"
_view_numbers = itertools.count()


def is_instance(source: Any, module: str, kind: str) -> bool:
    """Return whether the source is of a library's class, without importing that library.

    If the library is not loaded yet, the source cannot be one of its objects.
    """
    return isinstance(source, getattr(sys.modules.get(module), kind, ()))


def is_frame(source: Any) -> bool:
    """Return whether the source is a table that lives in Python: a data frame, a relation or Arrow data."""
    is_lazy = is_instance(source, "polars", "LazyFrame") or is_instance(source, "pyarrow.dataset", "Dataset")
    return is_lazy or hasattr(type(source), "__arrow_c_stream__")


def is_series(source: Any) -> bool:
    """Return whether the source is a pandas or Polars Series."""
    return is_instance(source, "pandas", "Series") or is_instance(source, "polars", "Series")


def series_name(series: Any) -> str:
    """Return the name of the column that a Series becomes: its own, or 'value' if it has none."""
    return VALUE if series.name is None or series.name == "" else str(series.name)


def column_zone(source: Any, column: str | None) -> str | None:
    """Return the name of the time zone of a frame's column, which DuckDB does not keep, or None if it has none."""
    with suppress(AttributeError, LookupError, UsageError):  # no such column, no times, or a mere offset such as +01:00
        if is_instance(source, "pandas", "DataFrame"):
            return time_zone(str(source[column].dt.tz)).key
        if is_instance(source, "polars", "DataFrame") or is_instance(source, "polars", "LazyFrame"):
            return time_zone(str(source.collect_schema()[column].time_zone)).key
        if is_frame(source):
            return time_zone(str(source.schema.field(column).type.tz)).key
    return None


def is_array(source: Any) -> bool:
    """Return whether the source holds values with no column names: a list of numbers, or a NumPy or Arrow array.

    Records have names, and a list of text is more likely to be a list of files.
    """
    if isinstance(source, list | tuple | range):
        return bool(source) and all(each is None or isinstance(each, Real) for each in source[:_ITEMS_EXAMINED])
    if is_instance(source, "numpy", "ndarray"):
        return source.dtype.names is None
    if is_instance(source, "pyarrow", "Array") or is_instance(source, "pyarrow", "ChunkedArray"):
        return source.type.num_fields == 0
    return False


def _with_column_names(source: Any) -> Any:
    """Return an array or a Series as a frame or a dict of named columns, and any other source as it is."""
    if is_series(source):
        return source.to_frame(series_name(source))
    if is_instance(source, "numpy", "ndarray") and source.dtype.names:
        return {name: source[name] for name in source.dtype.names}
    if not is_array(source):
        return source
    dimensions = getattr(source, "ndim", 1)
    if dimensions not in (1, 2):
        raise UsageError(f"An array as the source must have one dimension or two, not {dimensions}.")
    return {VALUE: source} if dimensions == 1 else {f"x{place}": column for place, column in enumerate(source.T)}


def connection_of(source: Any) -> duckdb.DuckDBPyConnection | None:
    """Return a DuckDB relation's own connection, where it can be read without a copy; None for any other source."""
    # DuckDB gives no public name to it.
    own = getattr(source, "_con", None) if isinstance(source, duckdb.DuckDBPyRelation) else None
    return own if isinstance(own, duckdb.DuckDBPyConnection) else None


def rereadable_frame(source: Any) -> Any:
    """Return a source in a form that can be read twice: a lazy frame or a stream in full, an array as named columns."""
    source = _with_column_names(source)
    if is_instance(source, "polars", "LazyFrame"):
        with _errors_explained():
            return source.collect()
    is_stream = hasattr(type(source), "__arrow_c_stream__") and not hasattr(type(source), "shape")
    if is_stream:
        return _as_arrow_table(source)
    return source


@contextmanager
def registered(source: Any, connection: duckdb.DuckDBPyConnection) -> Iterator[Source]:
    """Make a frame, a relation or Arrow data a view on the connection until the block ends, and yield its source."""
    name = f"duckboot_frame_{next(_view_numbers)}"
    if connection_of(source) is connection or is_instance(source, "pyarrow.dataset", "Dataset"):
        described = Source(name, rescan=False)
    else:
        source = _as_arrow_table(source)
        described = _source_for(name, source)
        if len(source) > _MOST_UNNUMBERED_ROWS and _POSITION_COLUMN not in source.column_names:
            import numpy as np

            described = replace(described, position=_POSITION_COLUMN)
            source = source.append_column(_POSITION_COLUMN, [np.arange(len(source))])
    with _errors_explained():
        connection.register(name, source)
    try:
        yield described
    finally:
        # In an aborted transaction nothing can be dropped, and the rollback drops the view.
        # A cursor of our own drops it for free when it is closed.
        if not private.is_ours(connection):
            with suppress(duckdb.Error):
                connection.unregister(name)


def _source_for(name: str, table: Any) -> Source:
    """Return the source for an Arrow table under this view's name, with what the table tells of its columns.

    Knowing its length and which columns are numbers lets the statement leave out some counts and checks.
    """
    import pyarrow as pa

    columns = table.column_names
    if len({each.lower() for each in columns}) < len(columns):  # DuckDB renames some of these
        return Source(name, rows=len(table))
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    numbers = {each.name.lower() for each in table.schema if any(test(each.type) for test in tests)}
    return Source(name, rows=len(table), columns=tuple(columns), numbers=frozenset(numbers))


def _as_arrow_table(source: Any) -> Any:
    """Return a frame, a dict of columns or Arrow data as an Arrow table. A named pandas index becomes a column."""
    import pyarrow as pa

    if not isinstance(source, Mapping) and not hasattr(type(source), "__arrow_c_stream__"):
        raise UsageError(
            "source must be a table's name, a path, a query, a data frame, an array or a dict of arrays, "
            f"not {type(source).__name__}."
        )
    with _errors_explained():
        if isinstance(source, pa.Table):
            table = source
        elif is_instance(source, "pandas", "DataFrame"):
            index = [name for name in source.index.names if name is not None and name not in source.columns]
            table = _table_of_columns(
                [*source.items(), *((name, source.index.get_level_values(name)) for name in index)]
            )
        elif isinstance(source, Mapping):
            table = _table_of_columns(list(source.items()))
        else:
            table = pa.table(source)
    if not table.num_columns:
        raise DuckbootError("The source has no columns.")
    return table


def _table_of_columns(columns: list[tuple[Any, Any]]) -> Any:
    """Return an Arrow table from pairs of a name and its values, which must be flat and equally long."""
    import pyarrow as pa

    for name, values in columns:
        if isinstance(values, str | bytes) or getattr(values, "ndim", 1) != 1 or not hasattr(values, "__len__"):
            raise UsageError(f"Column {name!r} must be a list or a one-dimensional array.")
        if len(values) != len(columns[0][1]):
            raise DuckbootError(
                f"Column {name!r} has {len(values):,} values, but {columns[0][0]!r} has {len(columns[0][1]):,}."
            )
    return pa.Table.from_arrays([_as_arrow_array(values) for _, values in columns], [str(name) for name, _ in columns])


def _as_arrow_array(values: Any) -> Any:
    """Return a column's values as an Arrow array that DuckDB can read. Values that have no such type become text.

    NaN in a pandas column becomes NULL.
    """
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    with suppress(pa.ArrowException, OverflowError):
        array = pa.array(values)
        kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
        if not getattr(kind, "extension_name", "").startswith("pandas."):
            return array.cast(pa.float32()) if kind == pa.float16() else array
    # NaN is the one value that differs from itself.
    missing = values.isna() if hasattr(values, "isna") else (each is None or each != each for each in values)
    return pa.array([None if absent else str(each) for each, absent in zip(values, missing, strict=True)], pa.string())


@contextmanager
def _errors_explained() -> Iterator[None]:
    """Turn any error that a data frame library raises inside the block into one of ours."""
    try:
        yield
    except (DuckbootError, MemoryError):
        raise
    except Exception as error:  # each library has errors of its own
        raise DuckbootError(f"Cannot read the source: {error}") from error
