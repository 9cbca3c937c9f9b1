"""The one statement that answers a request, in every interface."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from duckboot.cells import spellings
from duckboot.cells.clauses import cte, select, statement
from duckboot.cells.ids import IdSample, assumes_independence
from duckboot.cells.population import group_columns, named
from duckboot.cells.printing import CELLS_IN_GROUP
from duckboot.cells.reduction import LABEL, Reduction, reduction
from duckboot.engine.budget import cells_fit
from duckboot.metrics import over_groups
from duckboot.metrics.groups import group_names
from duckboot.metrics.macros import LISTING
from duckboot.metrics.numbers import unchecked
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.results.rows import REPLICATE_COLUMNS, by_columns, columns, naming
from duckboot.results.wide import wide_columns
from duckboot.sources import Source
from duckboot.sources.access import CALLER
from duckboot.support.caching import cached_property
from duckboot.support.quoting import identifier, literal
from duckboot.support.stopping import succeeded, value_of

CONTEXT = "_context"  # the column, NULL in a cell, that holds what a run needs besides its cells
# A row for each element of the outcome that the last UDF gave.
RESULT = cte(
    "duckboot_result",
    select(["unnest(_rows['value']) AS _row"], "FROM duckboot_finished", f"WHERE {succeeded('_rows')}"),
)


def request(spec: Spec, **extras: Any) -> dict[str, Any]:
    """What the UDFs need in order to rebuild the spec."""
    options = spec.given() | ({"assignments": True} if spec.population.assignments is not None else {})
    metrics = [each if isinstance(each, str) else None for each in spec.metrics]
    extras["model"] = spec.inference.model is not None
    return {"verb": spec.verb, "metrics": metrics, "options": options} | {k: v for k, v in extras.items() if v}


def macros_of(spec: Spec) -> str | None:
    """SQL for the caller's macros, if a metric calls any or might be meant to."""
    return LISTING if any(metric.calls_macros or metric.contested for metric in plan(spec).metrics) else None


@dataclass
class Statement:
    spec: Spec
    source: Source
    assignments: Source | None = None
    ids: tuple[str, ...] | None = ()  # the columns to check for repeats; None leaves the statement to find them
    evaluated: Mapping[str, str] | None = None  # if the source holds the metrics' inputs, each one's column
    as_text: frozenset[str] = frozenset()  # the `by` columns, in lower case, whose labels `cells` gives as text
    own_notes: tuple[Note, ...] = ()  # besides those of its sources
    guard: str = ""  # a condition that stops the statement over what only it can see

    def sql(self, *, replicates: bool = False) -> str:
        """Streams the cells into a run, which resamples each group once it has it whole, then reads the run's rows.

        `replicates` asks for those in place of the intervals.
        """
        spec, cells = self.spec, self._reduction
        notes = [(note.code, note.values) for note in self.notes]
        asked = literal(json.dumps(request(spec, notes=notes, replicates=replicates)))
        groups = "(SELECT count(*) FROM duckboot_groups)" if spec.population.has_groups else "1"
        origin = f"json_array({CALLER}, current_query_id())"
        begin = value_of(f"duckboot_begin({asked}, {groups}, {macros_of(spec) or 'NULL'}, {origin})")
        fields = self._fields()
        if not cells.groups and "_size" not in fields:
            # The count holds unpooled cells back until the scan is over, so one that fails leaves none with its run.
            fields["_cells"] = "count(*) OVER ()"
        collect = value_of(f"duckboot_collect(_run, {_packed(fields)})")
        context = _packed(
            self._context(["_group", *named("by", spec.population.by) * plan(spec).has_windows]) or {"account": "NULL"}
        )
        kind = "replicates" if replicates else "wide" if spec.wide else spec.verb
        finish = f"duckboot_finish_{kind}((SELECT _run FROM duckboot_run), count(_collected), {context})"
        ctes = [
            *cells.ctes,
            cte("duckboot_run", select([f"{begin} AS _run"], self._guard), True),
            cte("duckboot_collected", select([f"{collect} AS _collected"], "FROM duckboot_cells, duckboot_run")),
            cte("duckboot_finished", select([f"{finish} AS _rows"], "FROM duckboot_collected")),
            RESULT,
        ]
        return statement(ctes, _result(spec, replicates, self.source))

    def cells(self) -> str:
        """The statement as far as the cells, for Python to fetch. If the run needs more, one row has it as CONTEXT."""
        cells = self._reduction
        items = (sql if sql == name else f"{sql} AS {name}" for name, sql in self._fields().items())
        body = select(items, "FROM duckboot_cells", self._guard)
        labels = [
            f"{each} := {each}::VARCHAR" if name.lower() in self.as_text else each
            for each, name in zip(named("by", self.spec.population.by), self.spec.population.by, strict=True)
        ]
        if context := self._context(["_group", *labels]):
            body = f"{select([f'{_packed(context)} AS {CONTEXT}'])}\nUNION ALL BY NAME\n{body}"
        return statement(cells.ctes, body)

    @property
    def notes(self) -> list[Note]:
        texts = self.source.notes + (self.assignments.notes if self.assignments else ())
        return [*(Note("reading", text=text) for text in texts), *self.own_notes]

    @cached_property
    def _id_sample(self) -> IdSample | None:
        wanted = self.ids != () and assumes_independence(self.spec)
        return IdSample(self.spec, self.source, self.ids) if wanted else None

    @cached_property
    def _reduction(self) -> Reduction:
        planned = plan(self.spec)
        for metric in planned.metrics if self.evaluated is None else ():
            if metric.over_groups:
                over_groups.check(self.spec, metric.name, metric.over_groups, group_names(self.spec))
        if self.spec.population.sketched:
            from duckboot.cells.sketches.merging import reduction as merged

            return merged(self.spec, planned, self.source, self.assignments)
        inputs = dict(planned.layout.inputs)
        if self.evaluated is not None:
            inputs = {self.evaluated[sql]: name for sql, name in inputs.items()}
        elif self.assignments is None:  # or a name might be one of theirs
            inputs = {unchecked(sql, self.source.numbers): name for sql, name in inputs.items()}
        inputs |= self._id_sample.inputs() if self._id_sample else {}
        planned = replace(planned, layout=replace(planned.layout, inputs=inputs))
        cells = reduction(self.spec, planned, self.source, self.assignments, partial(cells_fit, self.spec))
        return replace(cells, ctes=[*cells.ctes, *self._id_sample.ctes()]) if self._id_sample else cells

    @property
    def _guard(self) -> str:
        """A clause that stops the statement early on a request that cannot be met."""
        conditions = " AND ".join(filter(None, (self.guard, self._reduction.guard)))
        return conditions and f"WHERE {conditions}"

    def _fields(self) -> dict[str, str]:
        """What a run is told of each cell."""
        fields = {name: LABEL if name == "_arm" else name for name in self._reduction.columns}
        if self.spec.decision.against == "previous":
            fields["_turn"] = "dense_rank() OVER (ORDER BY duckboot_cells._arm ASC)"
        # Ranking the arms scatters any groups that the cells had together.
        if self._reduction.groups and ("_cells" not in fields or "_turn" in fields):
            fields["_cells"] = CELLS_IN_GROUP
        return fields

    def _context(self, labels: list[str]) -> dict[str, str]:
        """What a run is told once. It gets the columns `labels` of each group, in the result's order."""
        spec, cells = self.spec, self._reduction
        context = {"account": cells.account, "arm_units": cells.arm_units}
        if spec.population.has_groups:
            order = ["_overall DESC"] * spec.population.heterogeneity + [
                f"{each} ASC NULLS LAST" for each in group_columns(spec)
            ]
            if spec.population.sequential:
                labels = [*labels, "_look", f"_series := {spellings.group_key(named('by', spec.population.by))}"]
            listed = f"list(struct_pack({', '.join(labels)}) ORDER BY {', '.join(order)})"
            context["groups"] = f"(SELECT {listed} FROM duckboot_groups)"
        if self._id_sample:
            context["ids"] = self._id_sample.value()
        return {name: sql for name, sql in context.items() if sql != "NULL"}


def _packed(fields: dict[str, str]) -> str:
    return f"struct_pack({', '.join(f'{name} := {sql}' for name, sql in fields.items())})"


def _column(spec: Spec, name: str, source: Source) -> str:
    if name != "period":
        return f"_row.{name}"
    return f"cast_to_type(_row.period, ({period_type(spec, source)})) AS period"


def period_type(spec: Spec, source: Source) -> str:
    """A query without rows, of the time column's type unless that has no room for the coming periods."""
    sql = f"coalesce({identifier(spec.sampling.time or '')}, '')"  # an ENUM becomes text, and any other type stays
    for narrow in ("TINYINT", "UTINYINT", "SMALLINT", "USMALLINT"):
        sql = f"replace_type({sql}, NULL::{narrow}, NULL::INTEGER)"
    return f"SELECT {sql} FROM {source.sql} LIMIT 0"


def _result(spec: Spec, replicates: bool, source: Source) -> str:
    by = named("by", spec.population.by)
    items = [f"{each} AS {identifier(name)}" for each, name in zip(by, by_columns(spec), strict=True)]
    if replicates:
        items += [_column(spec, name, source) for name in naming(spec)]
        items.append("unnest(range(1, len(_row.values[1]) + 1)) AS resample")
        items += [f"unnest(_row.values[{i + 1}]) AS {name}" for i, name in enumerate(REPLICATE_COLUMNS[spec.verb])]
    elif spec.wide:
        names = wide_columns(group_names(spec), plan(spec).row_names)
        figures = (f"_row.figures[{place}]" for place in range(1, len(names) - len(by) - 1))
        values = [*by, *figures, "_row.flags", "_row.note"]
        items = [f"{sql} AS {identifier(name)}" for sql, name in zip(values, names, strict=True)]
    else:
        items += [_column(spec, name, source) for name in columns(spec)]
    if not by:
        return select(items, "FROM duckboot_result")
    # An inner join with no groups would be skipped whole, and with it the error that says there are no rows.
    join = "LEFT JOIN duckboot_groups ON _group = _row.group_id"
    return select(items, "FROM duckboot_result", join, "ORDER BY _row.position ASC" + ", resample ASC" * replicates)
