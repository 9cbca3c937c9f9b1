"""A Python function as a metric: what it is handed in place of an Arrow table, and how its answer is read."""

import importlib.util
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa

from duckboot.request import limits
from duckboot.request.errors import UsageError, suggestion
from duckboot.support.records import record

Library = Literal["arrow", "pandas", "polars", "numpy"]

_ANNOTATIONS: dict[Library, str] = {
    "arrow": r"\b(pyarrow|pa)\.",
    "pandas": r"\b(pandas|pd)\.",
    "polars": r"\b(polars|pl)\.",
    "numpy": r"\b(ndarray|NDArray)\b",
}
# A function raises these when it is handed a kind of table that it did not expect.
_WRONG_FORM = (AttributeError, KeyError, IndexError, TypeError)


@record
class Form:
    """The kind of object that a Python function is handed: a table, an array or a series of one library."""

    library: Library = "arrow"
    column: str | None = None  # set if the function takes this one column's values alone

    def __str__(self) -> str:
        kind = "DataFrame" if self.column is None else "Series"
        names = {"arrow": "an Arrow table", "numpy": "a NumPy array", "pandas": f"a pandas {kind}"}
        return names.get(self.library, f"a Polars {kind}")

    def convert(self, table: pa.Table) -> Any:
        """Return an Arrow table in this form. An array is a copy, so that a function may change it."""
        if self.library == "arrow":
            return table
        if self.library == "numpy":
            if self.column is not None or table.num_columns == 1:
                return np.array(table[self.column or 0].to_numpy())
            return np.column_stack([column.to_numpy() for column in table.columns])
        if self.library == "pandas":
            frame = table.to_pandas()
        else:
            import polars

            frame = polars.DataFrame(table)
        return frame if self.column is None else frame[self.column]


ARROW = Form()


class AdaptedFunction:
    """A function of an Arrow table that gives a number or a dict of them.

    The first of the `forms` that the function accepts is kept for every later call.
    """

    def __init__(self, function: Callable[..., Any], forms: tuple[Form, ...]) -> None:
        self.function, self.forms = function, forms
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __call__(self, table: pa.Table) -> Any:
        """Return the function's result on the table, trying each form until it accepts one.

        Raise TypeError, with what went wrong for each form, if it accepts none.
        """
        forms, failures = self.forms, []
        if len(forms) == 1:
            return _as_named_values(self.function(forms[0].convert(table)))
        for form in forms:
            try:
                outcome = self.function(form.convert(table))
            except _WRONG_FORM as error:
                failures.append((form, error))
            else:
                self.forms = (form,)
                return _as_named_values(outcome)
        raise TypeError("; ".join(f"given {form}, {error!r:.200}" for form, error in failures)) from failures[0][1]


def adapt_function(function: Callable[..., Any], source: Form = ARROW, asked: Library | None = None) -> AdaptedFunction:
    """Return a user's function wrapped so that it takes an Arrow table, whatever form it was written for.

    The library in its first parameter's annotation decides, and failing that the one that is `asked` for. With neither,
    it is tried on Arrow and on `source`, the form that the data came in.
    """
    if isinstance(function, AdaptedFunction):
        return function
    if library := _annotated_library(function) or asked:
        if library not in get_args(Library):
            raise UsageError(f"frame cannot be {library!r}. {suggestion(library, get_args(Library))}")
        if library in ("pandas", "polars") and not importlib.util.find_spec(library):
            raise UsageError(
                f"A metric function asks for {library}, which is not installed. Run: pip install {library}"
            )
        column = None if "DataFrame" in _first_annotation(function) else source.column
        return AdaptedFunction(function, (Form(library, column),))
    if source.library == "arrow":
        return AdaptedFunction(function, (source,))
    # NumPy would take a table of one column for a matrix without complaint, so bare values must be tried first.
    is_bare = source.column is not None or source.library == "numpy"
    return AdaptedFunction(function, (source, ARROW) if is_bare else (ARROW, source))


def _first_annotation(function: Callable[..., Any]) -> str:
    """Return the annotation of a function's first parameter as text, or "" if it has no signature."""
    with suppress(TypeError, ValueError, StopIteration):
        return str(next(iter(inspect.signature(function).parameters.values())).annotation)
    return ""


def _annotated_library(function: Callable[..., Any]) -> Library | None:
    """Return the library that a function's first annotation names, if it names just one."""
    annotation = _first_annotation(function)
    named = [library for library, pattern in _ANNOTATIONS.items() if re.search(pattern, annotation)]
    return named[0] if len(named) == 1 else None


def _as_named_values(outcome: Any) -> Any:
    """Return a function's result with several values as a dict, keyed by their labels or else positions.

    A single value comes back as a scalar. Anything that is not an array stays as it is, for the caller to check.
    """
    if isinstance(outcome, float | int | np.generic | str | bytes | Mapping | pa.Scalar) or outcome is None:
        return outcome
    if hasattr(outcome, "_asdict"):
        return outcome._asdict()
    if not hasattr(outcome, "__len__"):
        return outcome
    values = np.asarray(outcome)
    if values.size > limits.METRICS:
        raise ValueError(f"it gave {values.size:,} values, past the limit of {limits.METRICS}. Sum the rows up.")
    labels = _labels(outcome, values.shape)
    if labels is None and values.size == 1:
        return values.item()
    names = labels or [".".join(map(str, index)) for index in np.ndindex(values.shape)]
    if len(set(names)) < len(names):
        raise ValueError("it gave two values the same label. Give each its own.")
    return dict(zip(names, values.ravel().tolist(), strict=True))


def _labels(outcome: Any, shape: tuple[int, ...]) -> list[str] | None:
    """Return a label for each value of a pandas Series or of a frame, row by row; None for a plain array.

    A frame's labels are "row.column". One row without a label of its own needs only the columns' names.
    """
    index = getattr(outcome, "index", None)
    rows = None if index is None or callable(index) else list(map(_label, index))
    if len(shape) != 2 or not hasattr(outcome, "columns"):
        return rows
    columns = list(map(_label, getattr(outcome, "column_names", outcome.columns)))
    rows = rows or list(map(str, range(shape[0])))
    return columns if rows == ["0"] else [f"{row}.{column}" for row in rows for column in columns]


def _label(label: Any) -> str:
    return ".".join(map(str, label)) if isinstance(label, tuple) else str(label)
