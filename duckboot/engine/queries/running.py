"""A query from its plan to its rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import duckdb
import numpy as np

from duckboot.analysis.derived import inputs, outputs
from duckboot.analysis.derived.inputs import Input
from duckboot.analysis.derived.outputs import Outputs
from duckboot.engine.execution import Progress, execute, watched
from duckboot.engine.lateral import Lateral
from duckboot.engine.preparation import bind_statement
from duckboot.engine.queries import groups
from duckboot.engine.queries.groups import GroupTable
from duckboot.engine.queries.keys import check_keys_of_files
from duckboot.engine.queries.rows import QueryRows
from duckboot.engine.queries.shown import Matched, column_name, matched, renamed, shown
from duckboot.engine.queries.subtotals import subtotals
from duckboot.engine.readout import CheckedRun
from duckboot.engine.runs import Keep, Scheduler
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.catalog import Catalog, is_integer
from duckboot.queries.plans import QueryPlan, plan_query
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.sampling import Sampling
from duckboot.request import limits
from duckboot.request.querying import Querying
from duckboot.request.spec import build
from duckboot.results.rows import Interval
from duckboot.sources import Source
from duckboot.support.versions import DUCKDB_1

T = TypeVar("T")
_STEADY = 10  # units, with which a group is missing from one resample in 20,000
_LARGE = 1_000_000  # rows
_ON_INTEGERS = ("//", "divide", "&", "|", "<<", ">>", "range", "generate_series", "repeat", "ntile")


@dataclass
class QueryRun:
    catalog: Catalog
    request: Querying
    progress: Progress | None = None
    jointly: bool = False  # whether joint replicates are wanted even if the intervals need none

    def __post_init__(self) -> None:
        self.connection = self.catalog.connection
        self.scheduler = Scheduler.on(self.connection)
        self.meter = self.scheduler.meter

    def rows(self) -> QueryRows:
        spec = self.request.spec
        plan = self._watched(partial(plan_query, self.request, self.catalog))
        self._watched(partial(check_keys_of_files, self.request, self.connection))
        sampling = Sampling(plan.reading, spec.sampling.strata)
        most = limits.GROUPS if plan.is_plain and not self.jointly else limits.QUERY_GROUPS
        with groups.stored(self.connection) as tables:
            self._watched(partial(groups.store, plan.reading, sampling, tables, most))
            given = self._watched(partial(shown, self.connection, plan))
            match = self._watched(partial(matched, plan, tables, given))
            summed = subtotals(self.connection, tables, given, match)
            # A band over some of the groups is narrower than that over them all.
            is_direct = plan.is_plain and not (spec.inference.simultaneous and match.rows > len(match.keys))
            joint = self.jointly or not is_direct
            slots = max(len(each.aggregation.measures) for each in tables)
            if joint:
                inputs.check_size(
                    max(slots * sum(len(each.rows) for each in tables), given.figures.size), spec.inference.resamples
                )
            is_large = not is_direct and sum(values[0] or 0 for each in tables for _, values in each.rows) > _LARGE
            run = self._sampled(sampling, joint, spec.inference.simultaneous and is_direct, is_large)
            self._check_ids(sampling, run)
            each = self._inputs(sampling, tables, slots, run)
            _check_steady(plan, tables, each, slots)
            found = self._watched(partial(self._outputs, plan, tables, match, each, slots, run)) if joint else None
        rows = QueryRows(spec, plan, given, match, tables, each, slots, found, is_direct, sampling.source, summed)
        self._watched(partial(rows.fill, self.scheduler.map))
        return rows

    def _watched(self, work: Callable[[], T]) -> T:
        with np.errstate(all="ignore"):
            return watched(self.connection, np.errstate(all="ignore")(work), lambda: [self.meter], self.progress)

    def _sampled(
        self, sampling: Sampling, joint: bool, simultaneous: bool, is_large: bool = False, **changes: None
    ) -> CheckedRun:
        options = self.request.spec.given() | sampling.options | {"wide": None, "simultaneous": simultaneous} | changes
        options["independent"] = self.request.spec.sampling.independent and not sampling.unit
        metrics = [f"{sql} AS duckboot_metric{place}" for place, sql in enumerate(sampling.metrics)]
        spec = build("ci", metrics, options)
        source = Source(f"(\n{sampling.source}\n)", rescan=False, is_joint=is_large)
        statement = bind_statement(self.connection, spec, source)
        return execute(
            self.connection, statement, self.scheduler, Keep.CELLS if joint else Keep.WHAT_FITS, self.progress
        )

    def _check_ids(self, sampling: Sampling, run: CheckedRun) -> None:
        """Rows that were numbered have a unit of ours, so `ci` has not looked for an id that repeats."""
        spec = self.request.spec
        if (
            spec.sampling.unit
            or spec.sampling.independent
            or not sampling.unit
            or not any(each.ids for each in sampling.aggregations)
        ):
            return
        by_row = self._sampled(sampling, False, False, unit=None, strata=None)
        for number, group in by_row.groups.items():
            for answer, own in zip(group.answers, run.groups[number].answers, strict=True):
                for note in answer.row.notes_of("repeated_id"):
                    own.row.add(note)

    def _inputs(self, sampling: Sampling, tables: list[GroupTable], slots: int, run: CheckedRun) -> list[Input | None]:
        spec, found = self.request.spec, list[Input | None]()
        answers = {(group, answer.metric): answer.row for group, own in run.groups.items() for answer in own.answers}
        for table in tables:
            aggregation = table.aggregation
            for group, values in table.rows:
                for slot, value in enumerate(values):
                    position = sampling.positions[aggregation.number, slot]
                    if row := answers.get((group, position)):
                        row.notes = [note for note in row.notes if note.code != "count_may_be_fixed"]
                    elif values[0] if aggregation.matched is None else any(values[1:]):
                        raise Refusal(_UNSTABLE)
                    estimate = value if value is not None and math.isfinite(value) else None
                    own = row or Interval(
                        metric="",
                        level=spec.inference.level,
                        resamples=spec.inference.resamples,
                        seed=spec.inference.seed,
                    )
                    own.estimate = estimate if estimate is None or own.estimate is None else own.estimate
                    is_read = bool(slot) or aggregation.counts_rows
                    place = (group, position, None) if row else None
                    found.append(Input(own, place, is_integer(aggregation.types[slot]), is_read))
                found += [None] * (slots - len(values))
        return found

    def _outputs(
        self,
        plan: QueryPlan,
        tables: list[GroupTable],
        match: Matched,
        each: list[Input | None],
        slots: int,
        run: CheckedRun,
    ) -> Outputs:
        count = len(plan.metrics) * len(match.keys)
        self.meter.done, self.meter.groups = 0, 1
        body = f"FROM {renamed(plan, syntax.render(match.query))}"
        trees = [match.query, *plan.reading.ctes.values()]
        as_integers = any(syntax.function(e) in _ON_INTEGERS for tree in trees for e in syntax.walk_parts(tree))
        sql = plan.reading.statement(body, {t.aggregation.table: t.drawn(as_integers) for t in tables}, inlined=True)
        if DUCKDB_1:
            _check_for_duckdb_1(plan.reading, match.query, sql, {t.aggregation.table for t in tables})
        assert run.draws
        drawn = inputs.drawn(
            run.draws.resamples(),
            run.job.spec.inference.resamples,
            each,
            slots,
            max(count, match.rows),
            self.scheduler.map,
        )
        vanishing = [t.start + row for t in tables if t.aggregation.may_vanish for row in range(len(t.rows))]
        figures = [column_name(place) for place in plan.metrics]
        function = Lateral(self.connection, sql, match.key, figures, match.keys, np.array(vanishing, int))
        try:
            return outputs.evaluated(drawn, function, count, self.meter.advance)
        except (duckdb.BinderException, duckdb.NotImplementedException, duckdb.InvalidInputException) as error:
            reason = str(error).splitlines()[0].partition("Error: ")[2].rstrip(".!")
            raise Refusal(
                f"The part of the query after its GROUP BY cannot be run on resamples: {reason}. Write it with joins, "
                "windows and arithmetic."
            ) from None


def _check_for_duckdb_1(binder: QueryBinder, query: Node, sql: str, drawn: set[str]) -> None:
    """Inside a LATERAL join it has no FULL JOIN, and binds a correlated subquery to the wrong columns."""
    steps = [step for name, step in binder.ctes.items() if f"{name} AS NOT MATERIALIZED" in sql and name not in drawn]
    for node in (each for tree in (query, *steps) for each in syntax.walk_parts(tree)):
        if syntax.kind(node) == "JOIN" and syntax.join(node).side == "FULL":
            raise Refusal("A FULL JOIN of aggregations needs DuckDB 2. On 1.5, use a LEFT JOIN.")
        if syntax.kind(node) == "SUBQUERY" and binder.is_correlated(syntax.inner_query(node)):
            raise Refusal(
                "Looking up an aggregation's row, by a correlated subquery or by a join before GROUP BY, needs "
                "DuckDB 2. On 1.5, aggregate each side first and then join them, or use a window."
            )


_UNSTABLE = (
    "GROUP BY finds other groups each time that the query is run. Give each window an ORDER BY without ties, and "
    "group by keys that are equal only if they are spelt alike."
)


def _check_steady(plan: QueryPlan, tables: list[GroupTable], each: list[Input | None], slots: int) -> None:
    """A list of the values that occur is as good as fixed only if no resample would lose one. So is a calendar."""
    for table in tables:
        if (table.aggregation.number, 0) in plan.reading.steady_counts and not table.is_calendar:
            counts = each[table.start * slots : (table.start + len(table.rows)) * slots : slots]
            if any(own and own.row.units < _STEADY for own in counts):
                raise Refusal(
                    f"The sample's rows are matched with the values of "
                    f"{', '.join(map(plan.reading.quote, table.aggregation.keys))} that occur in it, and some occur "
                    f"in under {_STEADY} units, so a resample would lose them. List them, or store them in a table."
                )
