"""The request of `query`, which puts intervals on a whole SELECT, as `Spec` is the request of `ci`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from duckboot.request.errors import UsageError, suggestion
from duckboot.request.options import Option, options_declared_by
from duckboot.request.spec import Spec, build_spec

_OPTIONS = "unit independent strata level resamples seed alternative simultaneous wide".split()
_UNIT = "Column whose rows are resampled together; or a table with its own column for it, or with NULL if it is fixed."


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
        """
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise UsageError(f"query takes the text of one SELECT, not {text!r:.60}.")
        # The first unknown option raises. `tuning` holds the engine's thresholds, which tests may set.
        for name in options.keys() - {*_OPTIONS, "tuning"}:
            cure = "Write it in the query." if name in ("by", "where") else suggestion(name, _OPTIONS)
            raise UsageError(f"query has no option {name!r}. {cure}")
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
