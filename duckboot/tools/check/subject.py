"""The request under examination, which the checks query and run again with changes."""

import re
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from duckboot.api import verbs
from duckboot.api.result import Result
from duckboot.cells.clauses import statement
from duckboot.cells.population import rows
from duckboot.engine.execution import watched
from duckboot.engine.id_screen import unreadable
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.caching import cached_property
from duckboot.support.stopping import recoverable


@dataclass
class Subject:
    """The spec's `assignments`, if any, are an opened Source too."""

    connection: duckdb.DuckDBPyConnection
    spec: Spec
    source: Source

    @cached_property
    def types(self) -> dict[str, str]:
        """The source's columns. Only duckboot's own are left out, and those of a file that cannot be read."""
        relation = self.connection.sql(f"FROM {self.source.sql}")
        pairs = zip(relation.columns, relation.types, strict=True)
        faulty = unreadable(self.connection, self.source, relation.columns)
        return {name: str(kind) for name, kind in pairs if not name.startswith("duckboot_") and name not in faulty}

    def result(self, **changes: Any) -> Result[Any]:
        """None sets an option back to its default."""
        verb = verbs.ci if self.spec.verb == "ci" else verbs.compare
        options = self.spec.changed(wide=False).given() | changes
        options["independent"] = not (options.get("unit") or options.get("time"))  # ids have a check of their own
        return verb(self.source, self.spec.metrics, connection=self.connection, **options)

    def narrowed(self, condition: str) -> str:
        """The request's `where`, and the condition too."""
        return " AND ".join(f"({each}\n)" for each in (self.spec.population.where, condition) if each)

    def variables(self) -> list[str]:
        """SQL over a source row for each number that the metrics read."""
        inputs = plan(self.spec.changed(covariates=())).layout.inputs
        return [sql for sql in inputs if sql.endswith(("::DOUBLE", "::BOOLEAN"))]

    def read_columns(self) -> list[str]:
        """The columns that those numbers come from."""
        text = " ".join(self.variables()).replace('""', '"')
        return [name for name in self.types if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.I)]

    def rows(self, values: list[str]) -> str:
        """A subquery of the rows that the request reads, with the compiler's _by, _unit and _arm columns.

        `values` are expressions over a source row, and come out as v0, v1 and so on.
        """
        spec = self.spec.changed(heterogeneity=False)
        planned = plan(spec)
        layout = replace(planned.layout, inputs=dict(planned.layout.inputs))
        items = ["*", *(f"{layout.input(sql)} AS v{i}" for i, sql in enumerate(values))]
        ctes = rows(spec, replace(planned, layout=layout), self.source, spec.population.assignments, False, False)
        return "(" + statement(ctes, f"SELECT {', '.join(items)} FROM duckboot_rows") + ")"

    def one(self, items: list[str], source: str) -> tuple[Any, ...]:
        return self.fetched(f"SELECT {', '.join(items)} FROM {source}")[0]

    def fetched(self, sql: str) -> list[tuple[Any, ...]]:
        return watched(self.connection, lambda: self.connection.sql(recoverable(sql)).fetchall())
