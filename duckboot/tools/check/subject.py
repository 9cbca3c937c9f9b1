"""The request under examination, which the checks query and run again with changes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from duckboot.api.calls import Call
from duckboot.api.result import Result
from duckboot.cells.clauses import statement
from duckboot.cells.population import rows
from duckboot.engine.execution import watched
from duckboot.ids.columns import columns_in_use, is_label, is_named_id, is_named_measure, unreadable_columns
from duckboot.metrics.layout import ColumnLayout
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.caching import cached_property
from duckboot.support.sql_text import identifier, recoverable


def is_date(kind: str) -> bool:
    """Return True if a DuckDB type is a date or any kind of timestamp."""
    return bool(re.fullmatch(r"DATE|TIMESTAMP[A-Z_ ]*", kind))


@dataclass
class Subject:
    """A request with its source open. The spec's `assignments`, if any, are an opened Source too."""

    connection: duckdb.DuckDBPyConnection
    spec: Spec
    source: Source

    @cached_property
    def types(self) -> dict[str, str]:
        """The type of each of the source's columns, but for duckboot's own and those of a file that cannot be read."""
        relation = self.connection.sql(f"FROM {self.source.sql}")
        pairs = zip(relation.columns, relation.types, strict=True)
        faulty = unreadable_columns(self.connection, self.source, relation.columns)
        return {name: str(kind) for name, kind in pairs if not name.startswith("duckboot_") and name not in faulty}

    @cached_property
    def spare_columns(self) -> dict[str, str]:
        """The types of the columns that have no part in the request, and so could be given one."""
        taken = columns_in_use(self.spec)
        return {name: kind for name, kind in self.types.items() if name.lower() not in taken}

    @cached_property
    def other_labels(self) -> dict[str, str]:
        """The types of the spare columns of labels that are named like neither an id nor a measure."""
        read = self.metric_columns()
        return {
            name: kind
            for name, kind in self.spare_columns.items()
            if is_label(kind) and not (is_named_id(name, kind) or is_named_measure(name) or name in read)
        }

    def run(self, **changes: Any) -> Result[Any]:
        """Return the request's result with some options changed. None sets an option back to its default.

        A check compares that with the result as asked, to see whether an assumption matters.
        """
        options: dict[str, Any] = self.spec.changed(wide=False).given() | changes | {"tuning": self.spec.tuning}
        options["independent"] = changes.get("independent", not options.get("time"))  # ids have a check of their own
        call = Call.of(self.spec.verb, self.source, self.spec.metrics, options, connection=self.connection)
        return call.result_of_one()

    def where_also(self, condition: str) -> str:
        """Return a condition that holds where both the request's `where` and `condition` do."""
        return " AND ".join(f"({each}\n)" for each in (self.spec.population.where, condition) if each)

    def variables(self) -> list[str]:
        """Return SQL over a source row for each number that the metrics read."""
        return list(self._layout.inputs_of_type("DOUBLE", "BOOLEAN"))

    def metric_columns(self) -> list[str]:
        """Return the columns that the metrics' numbers come from."""
        read = {name.lower() for name in self._layout.source_columns("DOUBLE", "BOOLEAN")}
        return [name for name in self.types if name.lower() in read]

    @property
    def _layout(self) -> ColumnLayout:
        return plan(self.spec.changed(covariates=())).layout

    def rows(self, values: list[str]) -> str:
        """Return a subquery of the rows that the request reads, with the compiler's _by, _unit and _arm columns.

        `values` are expressions over a source row, and come out as v0, v1 and so on.
        """
        spec = self.spec.changed(heterogeneity=False)
        planned = plan(spec)
        layout = replace(planned.layout, inputs=dict(planned.layout.inputs))
        items = ["*", *(f"{layout.input(sql)} AS v{i}" for i, sql in enumerate(values))]
        ctes = rows(
            spec, replace(planned, layout=layout), self.source, spec.population.assignments, numbered=False, kept=False
        )
        return "(" + statement(ctes, f"SELECT {', '.join(items)} FROM duckboot_rows") + ")"

    def columns(self, names: Iterable[str]) -> str:
        """Return a subquery as `rows` does, in which v0, v1 and so on are the named columns."""
        return self.rows([identifier(name) for name in names])

    def fetch_row(self, items: list[str], source: str) -> tuple[Any, ...]:
        """Return the values of some aggregates over a subquery."""
        return self.fetch_all(f"SELECT {', '.join(items)} FROM {source}")[0]

    def fetch_all(self, sql: str) -> list[tuple[Any, ...]]:
        """Return a query's rows. Ctrl-C stops it promptly."""
        return watched(self.connection, lambda: self.connection.sql(recoverable(sql)).fetchall())
