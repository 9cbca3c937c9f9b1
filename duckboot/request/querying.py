"""A validated request for `query`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from duckboot.request.errors import UsageError, suggestion
from duckboot.request.options import Option, declared
from duckboot.request.spec import Spec, build

_OPTIONS = "unit independent strata level resamples seed alternative simultaneous wide".split()
_UNIT = "Column whose rows are resampled together; or a table with its own column for it, or with NULL if it is fixed."


def query_options() -> dict[str, Option]:
    """Those of `ci` that apply. The query itself has the rest."""
    return {name: declared(Spec)[name] for name in _OPTIONS} | {"unit": Option("names", _UNIT, ())}


@dataclass(frozen=True)
class Querying:
    text: str
    spec: Spec  # with the options, and no metrics of its own
    names: tuple[str, ...]  # the unit's columns, in any table that has them
    mapped: dict[str, str | None]  # the part of `unit` that names tables

    @classmethod
    def of(cls, text: Any, options: Mapping[str, Any]) -> "Querying":
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise UsageError(f"query takes the text of one SELECT, not {text!r:.60}.")
        for name in options.keys() - _OPTIONS:
            cure = "Write it in the query." if name in ("by", "where") else suggestion(name, _OPTIONS)
            raise UsageError(f"query has no option {name!r}. {cure}")
        unit = options.get("unit")
        parts = list(unit) if isinstance(unit, list | tuple) else [] if unit is None else [unit]
        mapped = {table: column for each in parts if isinstance(each, Mapping) for table, column in each.items()}
        names = [each for each in parts if not isinstance(each, Mapping)]
        for table, column in mapped.items():
            if not (isinstance(table, str) and (column is None or (isinstance(column, str) and column.strip()))):
                raise UsageError(
                    f"[[unit]] must map a table's name to one column or to NULL, not {table!r} to {column!r}."
                )
        if names[1:] and any(mapped.values()):
            raise UsageError(
                "A unit of several columns cannot be mapped to one. Give its columns one name in each table."
            )
        spec = build("ci", "count(*)", {**options, "unit": names or list(filter(None, mapped.values()))})
        return cls(text, spec, spec.sampling.unit if names else (), mapped)
