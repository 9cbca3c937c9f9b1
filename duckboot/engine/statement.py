"""The sources of cells that lie in DuckDB, and the one SQL statement that answers a request on them.

Python runs the statement only as far as its cells. The SQL macros run all of it: its UDFs push the cells into a run,
and its last step unpacks the run's rows.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from duckboot.cells.clauses import cte, select, statement
from duckboot.cells.logs.exposures import ASSIGNED
from duckboot.cells.population import named
from duckboot.cells.reduction import Reduction, reduction
from duckboot.engine.arm_days import DateColumns
from duckboot.engine.budget import cells_fit
from duckboot.engine.cell_source import CellSource
from duckboot.ids.columns import checks_ids
from duckboot.ids.sampling import IdSample
from duckboot.metrics import groups
from duckboot.metrics.evaluation import LISTING
from duckboot.metrics.groups import group_names
from duckboot.metrics.plan import Plan, plan
from duckboot.notes import Note
from duckboot.request.spec import Population, Spec
from duckboot.results.rows import REPLICATE_COLUMNS, by_columns, columns, naming
from duckboot.results.wide import wide_columns
from duckboot.sources import Source
from duckboot.sources.access import CALLER
from duckboot.support.caching import cached_property
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal, struct_of, succeeded, value_of

# This CTE has a row for each element of the list that the last UDF gave.
RESULT = cte(
    "duckboot_result",
    select(["unnest(_rows['value']) AS _row"], "FROM duckboot_finished", f"WHERE {succeeded('_rows')}"),
)


@record
class Statement(CellSource):
    """A statement makes a request's cells from rows in DuckDB: those of a table, a query, a file or a frame."""

    source: Source
    assignments: Source | None = None
    ids: tuple[str, ...] | None = ()  # the columns to check for repeats; None leaves the statement to find them
    ids_cleared: str = ""  # a condition under which those that it finds need no sample
    dates: DateColumns | None = None  # the columns in which the arms may be runs of days
    evaluated: Mapping[str, str] | None = None  # if the source has the chosen rows' inputs, each one's column
    own_notes: tuple[Note, ...] = ()  # besides those of its sources
    guard: str = ""  # a condition that stops the statement over what only it can see

    @property
    def notes(self) -> list[Note]:
        of_sources = self.source.notes + (self.assignments.notes if self.assignments else ())
        return [*of_sources, *self.own_notes]

    @property
    def checked_source(self) -> Source:
        """Return the source whose ids and dates are checked: any assignments, since those list every unit."""
        return self.assignments or self.source

    @cached_property
    def reduction(self) -> Reduction:
        """Return the CTEs from the source's rows to their cells. One scan also samples any ids that may repeat."""
        planned = plan(self.spec)
        inputs, reading = dict(planned.layout.inputs), self.spec
        if self.evaluated is not None:
            reading = replace(
                reading, population=Population(by=reading.population.by, variant=reading.population.variant)
            )
            inputs = {self.evaluated[sql]: name for sql, name in inputs.items()}
        else:
            check_windows(self.spec, planned)
            # A column known to hold numbers needs no check. Beside assignments, its name might be one of theirs.
            if self.assignments is None:
                inputs = planned.layout.inputs_with_plain_casts(self.source.numbers)
        if self._id_sample:
            inputs |= self._id_sample.inputs()
        dates = {} if self.assignments or not self.dates else self.dates.inputs()
        inputs |= dates
        planned = replace(planned, layout=replace(planned.layout, inputs=inputs))
        fit = partial(cells_fit, self.spec)
        cells = reduction(reading, planned, self.source, self.assignments, fit, is_read_again=bool(dates))
        if self._id_sample:
            return replace(cells, ctes=[*cells.ctes, *self._id_sample.ctes()])
        return cells

    def guard_clause(self) -> str:
        conditions = " AND ".join(filter(None, (self.guard, self.reduction.guard)))
        return f"WHERE {conditions}" if conditions else ""

    def context_fields(self, labels: list[str]) -> dict[str, str]:
        fields = super().context_fields(labels)
        if self._id_sample:
            fields["ids"] = self._id_sample.value()
        if self.dates:
            rows = "duckboot_all" if self.spec.population.heterogeneity else "duckboot_rows"
            if self.assignments:
                rows = self.dates.rows_of(ASSIGNED, self.spec)
            fields["arm_days"] = self.dates.counts_sql(rows)
        return fields

    def sql(self, *, replicates: bool = False) -> str:
        """Return the whole statement, which a connection with duckboot's functions can run.

        Its UDFs begin a run, stream the cells into it, and read its rows. `replicates` asks for each resample's value
        in place of the intervals.
        """
        if self.source.copy_of:  # a copy does not outlive its call
            return replace(self, source=self.source.copy_of).sql(replicates=replicates)
        if self.assignments and self.assignments.copy_of:
            return replace(self, assignments=self.assignments.copy_of).sql(replicates=replicates)
        spec = self.spec
        request = literal(json.dumps(self._request(replicates)))
        groups = "(SELECT count(*) FROM duckboot_groups)" if spec.population.has_groups else "1"
        origin = f"json_array({CALLER}, current_query_id())"
        begin = value_of(f"duckboot_begin({request}, {groups}, {macro_listing(spec) or 'NULL'}, {origin})")

        fields = self.cell_fields()
        if not self.reduction.groups and "_size" not in fields:
            # The count holds unpooled cells back until the scan is over, so one that fails leaves none with its run.
            fields["_cells"] = "count(*) OVER ()"
        collect = value_of(f"duckboot_collect(_run, {struct_of(fields)})")

        # The statement joins the labels to the rows itself, so the run needs them only to work out a window.
        labels = named("by", spec.population.by) if plan(spec).has_windows else []
        context = struct_of(self.context_fields(labels) or {"account": "NULL"})
        kind = "replicates" if replicates else "wide" if spec.wide else spec.verb
        finish = f"duckboot_finish_{kind}((SELECT _run FROM duckboot_run), count(_collected), {context})"
        ctes = [
            *self.reduction.ctes,
            cte("duckboot_run", select([f"{begin} AS _run"], self.guard_clause()), kept=True),
            cte("duckboot_collected", select([f"{collect} AS _collected"], "FROM duckboot_cells, duckboot_run")),
            cte("duckboot_finished", select([f"{finish} AS _rows"], "FROM duckboot_collected")),
            RESULT,
        ]
        return statement(ctes, self._result_query(replicates))

    def _request(self, replicates: bool) -> dict[str, Any]:
        """Return the request as plain data, from which the first UDF builds it again.

        A Python function cannot travel as JSON, so it leaves only a mark, and the UDF refuses the statement. A run
        needs to know that there are assignments, but not what they are.
        """
        options = self.spec.given()
        if "assignments" in options:
            options["assignments"] = True
        metrics = [metric if isinstance(metric, str) else None for metric in self.spec.metrics]
        extras = {
            "notes": [(note.code, note.values) for note in self.notes],
            "replicates": replicates,
            "model": self.spec.inference.model is not None,
        }
        present = {name: value for name, value in extras.items() if value}
        return {"verb": self.spec.verb, "metrics": metrics, "options": options} | present

    def _result_query(self, replicates: bool) -> str:
        """Return the last SELECT, which spreads each row's struct into columns beside its group's labels.

        With `replicates`, it gives a row for each resample in place of the intervals. With `wide`, each group's metrics
        lie side by side.
        """
        spec = self.spec
        by = named("by", spec.population.by)
        items = [f"{column} AS {identifier(name)}" for column, name in zip(by, by_columns(spec), strict=True)]
        order = "ORDER BY _row.position ASC"
        if replicates:
            items += map(self._result_column, naming(spec))
            items.append("unnest(range(1, len(_row.values[1]) + 1)) AS resample")
            items += [f"unnest(_row.values[{i}]) AS {name}" for i, name in enumerate(REPLICATE_COLUMNS[spec.verb], 1)]
            order += ", resample ASC"
        elif spec.wide:
            names = wide_columns(group_names(spec), plan(spec).row_names)
            tail = ["_row.flags", "_row.note"]
            figures = (f"_row.figures[{i + 1}]" for i in range(len(names) - len(by) - len(tail)))
            items = [f"{sql} AS {identifier(name)}" for sql, name in zip([*by, *figures, *tail], names, strict=True)]
        else:
            items += map(self._result_column, columns(spec))
        if not by:
            return select(items, "FROM duckboot_result")
        # An inner join with no groups would be skipped whole, and with it the error that says there are no rows.
        return select(items, "FROM duckboot_result", "LEFT JOIN duckboot_groups ON _group = _row.group_id", order)

    def _result_column(self, name: str) -> str:
        """Return SQL for one of the result's columns. A forecast's period comes as text, and gets its type back."""
        if name == "period":
            return f"cast_to_type(_row.period, ({self.period_type_sql()})) AS period"
        return f"_row.{name}"

    def period_type_sql(self) -> str:
        """Return a query without rows whose column has the type of a forecast's periods.

        That is the time column's type, unless it has no room for the coming periods.
        """
        sql = f"coalesce({identifier(self.spec.sampling.time or '')}, '')"  # an ENUM becomes text; other types stay
        for narrow in ("TINYINT", "UTINYINT", "SMALLINT", "USMALLINT"):
            sql = f"replace_type({sql}, NULL::{narrow}, NULL::INTEGER)"
        return f"SELECT {sql} FROM {self.source.sql} LIMIT 0"

    @cached_property
    def _id_sample(self) -> IdSample | None:
        if self.ids == () or (self.ids is None and not checks_ids(self.spec)):
            return None
        return IdSample(self.spec, self.source, self.ids, self.ids_cleared)


class SketchStatement(Statement):
    """This statement's source holds sketches, whose buckets it merges into cells."""

    @cached_property
    def reduction(self) -> Reduction:
        from duckboot.cells.sketches import merging  # few calls need it, and it would slow every command's start

        planned = plan(self.spec)
        check_windows(self.spec, planned)
        return merging.reduction(self.spec, planned, self.source, self.assignments)


def check_windows(spec: Spec, planned: Plan) -> None:
    """Raise an error if a metric has a window that cannot run over this request's groups."""
    for metric in planned.metrics:
        if metric.over_groups:
            groups.check_window_metric(spec, metric.name, metric.over_groups, group_names(spec))


def macro_listing(spec: Spec) -> str | None:
    """Return SQL that lists the caller's macros, or None if no metric calls one or might be meant to."""
    return LISTING if any(metric.calls_macros or metric.contested for metric in plan(spec).metrics) else None
