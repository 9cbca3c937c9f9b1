"""Sources whose columns may have no names: arrays, lists of numbers, and Series."""

import sys
from numbers import Real
from typing import Any

from duckboot.request.errors import UsageError

VALUE = "value"  # the name of a lone column that has none


def is_instance(source: Any, module: str, kind: str) -> bool:
    """isinstance that imports nothing: an object's own library is already loaded."""
    return isinstance(source, getattr(sys.modules.get(module), kind, ()))


def is_series(source: Any) -> bool:
    return is_instance(source, "pandas", "Series") or is_instance(source, "polars", "Series")


def series_name(series: Any) -> str:
    return VALUE if series.name is None or series.name == "" else str(series.name)


def is_array(source: Any) -> bool:
    """Whether it holds values alone. Records have names, and a list of text is more likely to be one of files."""
    if isinstance(source, list | tuple | range):
        return bool(source) and all(each is None or isinstance(each, Real) for each in source[:100])
    if is_instance(source, "numpy", "ndarray"):
        return source.dtype.names is None
    if is_instance(source, "pyarrow", "Array") or is_instance(source, "pyarrow", "ChunkedArray"):
        return not source.type.num_fields
    return False


def with_names(source: Any) -> Any:
    """An array or a Series as a frame or a dict of columns; anything else as it is."""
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
