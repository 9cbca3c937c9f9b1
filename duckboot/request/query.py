"""The request of `query`, which puts intervals on a whole SELECT, as `Spec` is the request of `ci`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from duckboot.request.errors import UsageError, quote_names, suggestion
from duckboot.request.options import Option, options_declared_by
from duckboot.request.spec import Spec, build_spec

_OPTIONS = "unit independent strata level resamples seed alternative simultaneous wide".split()
_UNIT = "Column whose rows are resampled together; or a table with its own column for it, or with NULL if it is fixed."
_PLACEHOLDER = re.compile(r"\?\d*|\$\w++(?!\$)")  # $name$ opens a string


def query_options() -> dict[str, Option]:
    """Return the options of `query`. They are those of `ci` that the query's own text cannot express."""
    return {name: options_declared_by(Spec)[name] for name in _OPTIONS} | {"unit": Option("names", _UNIT, ())}


@dataclass(frozen=True)
class QueryRequest:
    """A checked request for intervals on a whole query: its text, its options, and each table's unit."""

    text: str
    spec: Spec  # holds the options; its metric is a placeholder, since the query has the real ones
    names: tuple[str, ...]  # the unit's columns, in any table that has them
    mapped: dict[str, str | None]  # the unit's column in particular tables, or None for a table that is not sampled

    @classmethod
    def of(cls, text: Any, options: Mapping[str, Any]) -> "QueryRequest":
        """Return the request for this query and these options, or raise if they are wrong.

        `unit` may mix the names of columns with mappings from a table to its own column, and the two are parted here.
        The values of `params` are written into the text.
        """
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise UsageError(f"query takes the text of one SELECT, not {text!r:.60}.")
        # The first unknown option raises. `tuning` holds the engine's thresholds, which tests may set.
        for name in options.keys() - {*_OPTIONS, "params", "tuning"}:
            cure = "Write it in the query." if name in ("by", "where") else suggestion(name, [*_OPTIONS, "params"])
            raise UsageError(f"query has no option {name!r}. {cure}")
        options = dict(options)
        text = _with_params(text, options.pop("params", None))
        unit = options.get("unit")
        if unit is None:
            unit = []
        parts = unit if isinstance(unit, list | tuple) else [unit]
        mapped = {table: column for part in parts if isinstance(part, Mapping) for table, column in part.items()}
        names = [part for part in parts if not isinstance(part, Mapping)]
        for table, column in mapped.items():
            if not (isinstance(table, str) and (column is None or (isinstance(column, str) and column.strip()))):
                raise UsageError(
                    f"[[unit]] must map a table's name to one column or to NULL, not {table!r} to {column!r}."
                )
        if len(names) > 1 and any(mapped.values()):
            raise UsageError(
                "A unit of several columns cannot be mapped to one. Give its columns one name in each table."
            )
        # A Spec checks the options. It needs a metric, so count(*) stands in for those of the query.
        spec = build_spec("ci", "count(*)", {**options, "unit": names or list(filter(None, mapped.values()))})
        return cls(text, spec, spec.sampling.unit if names else (), mapped)


def _with_params(text: str, params: Any) -> str:
    """Return the query with a constant in place of each `$name`, `$1` or `?`, numbered as DuckDB numbers them.

    A query is taken apart and run many times, so its values cannot be bound once, as a prepared statement's are.
    """
    import duckdb  # not at the top, since the command's help loads this file

    if isinstance(params, list | tuple):
        params = dict(enumerate(params, 1))
    elif params is not None and not isinstance(params, Mapping):
        raise UsageError(f"[[params]] must map names to values, or list the values in order, not be {params!r:.60}.")
    values = {str(name).lower(): value for name, value in (params or {}).items()}
    data, pieces, copied, last_number, used = text.encode(), [], 0, 0, set()
    for offset, _ in duckdb.tokenize(text):  # no token starts inside a string or a comment
        if data[offset] not in b"?$" or not (placeholder := _PLACEHOLDER.match(data[offset:].decode())):
            continue
        name = placeholder[0][1:].lower() or str(last_number + 1)
        if name.isdecimal():
            last_number = max(last_number, int(name))
        if name not in values:
            raise UsageError(f"The query's parameter ${name} has no value. Give it one in [[params]].")
        used.add(name)
        pieces += [data[copied:offset].decode(), _constant(name, values[name])]
        copied = offset + len(placeholder[0].encode())
    if unused := [f"${name}" for name in values if name not in used]:
        raise UsageError(
            f"[[params]] has a value for {quote_names(unused)}, which the query lacks. Check its spelling."
        )
    return "".join([*pieces, data[copied:].decode()])


def _constant(name: str, value: Any) -> str:
    """Return the value of the parameter `name` as SQL, in DuckDB's own spelling, so that text stays text."""
    import duckdb

    if type(value).__module__ == "numpy":
        is_time = value.dtype.kind in "mM"  # NumPy would give nanoseconds as a bare number
        value = (value.astype(f"{value.dtype.kind}8[us]") if is_time else value).tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(_constant(name, item) for item in value)}]"  # in brackets, IN would read it as one item
    with suppress(duckdb.Error, TypeError):
        if not isinstance(value, Mapping) and "\0" not in (sql := str(duckdb.ConstantExpression(value))):
            return f"({sql})"
    raise UsageError(f"The parameter ${name} must be a number, text, a time or a list of them, not {value!r:.60}.")
