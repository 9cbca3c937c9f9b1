"""This takes a query from its plan to its rows.

1. The user's own text is run for the estimates, and each aggregation is stored.
2. All the aggregates go to `ci` as one request.
3. If any column is more than an aggregate, they are drawn jointly, and the rest of the query runs on every draw.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import duckdb
import numpy as np

from duckboot.analysis.derived.figures import DrawnFigures, draw_figures
from duckboot.analysis.derived.inputs import Address, Input, blank_row, check_size, draw_inputs
from duckboot.engine.execution import Progress, execute, watched
from duckboot.engine.lateral import Lateral
from duckboot.engine.preparation import bind_statement
from duckboot.engine.queries.groups import GroupTable, store_tables
from duckboot.engine.queries.halves import HalvesRun
from duckboot.engine.queries.keys import check_keys_of_files
from duckboot.engine.queries.rows import QueryColumns, QueryRows
from duckboot.engine.queries.shown import (
    RowMatch,
    column_name,
    fetch_shown,
    find_subtotals,
    match_rows,
    with_numbered_columns,
)
from duckboot.engine.readout import CheckedRun
from duckboot.engine.runs import Keep, Scheduler
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.notes import Note
from duckboot.queries.binder import QueryBinder
from duckboot.queries.halves import plan_halves
from duckboot.queries.plans import QueryPlan, plan_either_way
from duckboot.queries.resolver.catalog import Catalog, is_integer
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.resolver.tables import UnitKind
from duckboot.queries.sampling import QuerySampling
from duckboot.request import limits
from duckboot.request.query import QueryRequest
from duckboot.request.spec import build_spec
from duckboot.results.rows import Interval
from duckboot.sources import Source
from duckboot.support.sql_text import identifier
from duckboot.support.versions import DUCKDB_1

T = TypeVar("T")
_STEADY_UNITS = 10  # units, with which a group is missing from one resample in 20,000
_MANY_GROUPS = 10  # of one unit each; fewer may just be small groups
_MANY_ROWS = 1_000_000  # past which a source whose groups are drawn jointly counts as large
# These functions and operators need whole numbers, or give another result for floats.
_ON_INTEGERS = ("//", "divide", "&", "|", "<<", ">>", "range", "generate_series", "repeat", "ntile")


@dataclass
class QueryRun:
    """This is one run of a query, on the catalog's connection."""

    catalog: Catalog
    request: QueryRequest
    progress: Progress | None = None
    jointly: bool = False  # whether joint replicates are wanted even if the intervals need none

    def __post_init__(self) -> None:
        self.connection = self.catalog.connection
        self.scheduler = Scheduler.on(self.connection)
        self.meter = self.scheduler.meter

    def rows(self) -> QueryRows:
        """Run the query, and return its rows with their intervals. One that cannot be taken apart goes by halves."""
        plan = self._watched(partial(plan_either_way, self.request, self.catalog))
        self._watched(partial(check_keys_of_files, self.request, self.connection))
        if isinstance(plan, QueryPlan):
            sampling = QuerySampling(plan.binder, self.request.spec.sampling.strata)
            with suppress(Refusal):
                return self._rows_from_aggregates(plan, sampling)
            plan = self._watched(partial(plan_halves, self.request, self.catalog))
        with ExitStack() as cleanup:
            return self._watched(lambda: HalvesRun(plan, self.request.spec, self.meter, cleanup).rows())

    def _rows_from_aggregates(self, plan: QueryPlan, sampling: QuerySampling) -> QueryRows:
        """Return the rows of a query that has been taken apart, or raise a Refusal if the data do not allow that."""
        spec = self.request.spec
        most_groups = limits.GROUPS if plan.is_plain and not self.jointly else limits.QUERY_GROUPS
        with ExitStack() as cleanup:
            shown = self._watched(partial(fetch_shown, self.connection, plan))
            tables = self._watched(
                partial(store_tables, plan.binder, sampling, most_groups, len(shown.hashes), cleanup)
            )
            match = self._watched(partial(match_rows, plan, tables, shown))
            subtotals = find_subtotals(self.connection, tables, shown, match)
            # A band over some of the groups is narrower than that over them all.
            is_direct = plan.is_plain and not (spec.inference.simultaneous and match.rows > len(match.keys))
            joint = self.jointly or not is_direct
            slots = max(len(table.aggregation.measures) for table in tables)
            if joint:
                check_size(shown.figures.size, spec.inference.resamples)
            # A group's first measure is its count of rows.
            source_rows = sum(measures[0] or 0 for table in tables for _, measures in table.rows)
            is_large = not is_direct and source_rows > _MANY_ROWS
            run = self._run_aggregates(sampling, joint, spec.inference.simultaneous and is_direct, is_large)
            run = self._allow_for_ids(sampling, run, is_direct, is_large)
            inputs = self._inputs(sampling, tables, slots, run)
            _check_steady(plan, tables, inputs, slots)
            if not plan.is_plain:
                _check_groups_are_not_units(tables, match, inputs, slots)
            drawn = None
            if joint:
                drawn = self._watched(partial(self._draw_figures, plan, tables, match, inputs, slots, run))
        units = None
        if drawn and sampling.unit and drawn.sensitivity.is_diffuse.any():
            units = self._watched(partial(self._count_units, sampling))
        columns = QueryColumns(
            spec.inference,
            plan,
            shown,
            match,
            tables,
            inputs,
            slots,
            drawn,
            is_direct,
            subtotals,
            units,
            self.scheduler.map,
        )
        by_metric = self._watched(columns.build)
        replicates = drawn.replicates if drawn else None
        return QueryRows(spec, plan, shown, match.keys, replicates, subtotals, by_metric)

    def _watched(self, work: Callable[[], T]) -> T:
        """Return the result of some work, during which progress is reported and Ctrl-C interrupts DuckDB."""
        with np.errstate(all="ignore"):
            return watched(self.connection, np.errstate(all="ignore")(work), lambda: [self.meter], self.progress)

    def _count_units(self, sampling: QuerySampling) -> int:
        """Return the number of units in all of the query's aggregations together."""
        where = sampling.options["where"] or "true"
        unit = identifier(sampling.unit or "")
        count = f"SELECT count(DISTINCT {unit}) + count_if({unit} IS NULL) FROM (\n{sampling.source}\n) WHERE {where}"
        return int(self.catalog.fetch_rows(count)[0][0])

    def _run_aggregates(
        self, sampling: QuerySampling, joint: bool, simultaneous: bool, is_large: bool = False, **changes: object
    ) -> CheckedRun:
        """Return the finished run of all the query's aggregates, as one request to `ci`.

        `joint` keeps its cells, so that all the aggregates can be drawn again with one set of weights. `simultaneous`
        asks for intervals that hold together. `is_large` marks a source of very many rows that will be drawn in that
        way. `changes` replaces some of the options.
        """
        options = self.request.spec.given() | sampling.options | {"wide": None, "simultaneous": simultaneous} | changes
        options["tuning"] = self.request.spec.tuning
        if options["unit"] == sampling.unit and _has_made_unit(sampling):
            options["independent"] = True  # `_allow_for_ids` makes the check
        names = [f"duckboot_metric{place}" for place in range(len(sampling.metrics))]
        metrics = [f"{sql} AS {name}" for sql, name in zip(sampling.metrics, names, strict=True)]
        # The first metric is count(*), which every aggregation has whether or not the query reads it.
        reads_count = any(aggregation.counts_rows for aggregation in sampling.aggregations)
        spec = build_spec("ci", metrics, options).changed(unread=() if reads_count else (names[0],))
        source = Source(f"(\n{sampling.source}\n)", rescan=False, is_joint=is_large)
        statement = bind_statement(self.connection, spec, source)
        return execute(
            self.connection, statement, self.scheduler, Keep.CELLS if joint else Keep.WHAT_FITS, self.progress
        )

    def _allow_for_ids(self, sampling: QuerySampling, run: CheckedRun, is_plain: bool, is_large: bool) -> CheckedRun:
        """Return the run or, if an id that is not the unit widens an aggregate, a run with that id as the unit.

        `ci` has widened a plain query's rows already. But a figure of several aggregates needs them drawn together by
        id. And `ci` makes no check if its unit is one that we made, from the rows' numbers or from several columns, so
        then the aggregates are first run with no unit, or with the first of those columns named.
        """
        spec = self.request.spec
        has_ids = [bool(aggregation.ids) for aggregation in sampling.aggregations]
        may_have_ids = all(has_ids) if spec.sampling.unit else any(has_ids)
        is_checked = not _has_made_unit(sampling)
        if spec.sampling.independent or not may_have_ids or (is_plain and is_checked):
            return run
        by_row = run
        if not is_checked:
            unit = [spec.sampling.unit[0], sampling.unit] if spec.sampling.unit else None
            by_row = self._run_aggregates(sampling, joint=False, simultaneous=False, unit=unit, strata=None)
        rows = (answer.row for group in by_row.groups.values() for answer in group.answers)
        notes = [note for row in rows for note in row.notes_of("repeated_id")]
        if not notes:
            return run
        column, *crossing = max(notes, key=lambda note: note.values["factor"]).values["columns"]
        # The id cannot take the place of a unit that is counted, or of one that links it to rows without the id.
        counts_units = any(term.per_unit for metric in run.job.plan.metrics for term in metric.terms)
        is_everywhere = all(column in names for names in sampling.id_names)
        if sampling.binder.units.kind is UnitKind.NAMED and (counts_units or not is_everywhere):
            return run
        joint, is_banded = self.jointly or not is_plain, run.job.spec.inference.simultaneous
        by_id = self._run_aggregates(sampling, joint, is_banded, is_large, unit=column, strata=None, independent=True)
        remark = Note("resampled_by_one_id" if crossing else "resampled_by_id", column=column, others=crossing)
        for answer in (answer for group in by_id.groups.values() for answer in group.answers):
            answer.row.add(remark)
        return by_id

    def _inputs(
        self, sampling: QuerySampling, tables: list[GroupTable], slots: int, run: CheckedRun
    ) -> list[Input | None]:
        """Return `slots` inputs for each row of the tables: its measures, each with the row that `ci` gave for it.

        A group that has no rows, as an outer join can make, gets blank ones. If `ci` lacks a group that does have rows,
        the query does not give the same groups twice, and is refused.

        A measure is one aggregate call, and the rest of the query is worked out from these inputs. `slots` is the most
        measures that any table has, and a table with fewer is padded with None.
        """
        inputs: list[Input | None] = []
        rows = {(number, answer.metric): answer.row for number, group in run.groups.items() for answer in group.answers}
        for table in tables:
            aggregation = table.aggregation
            for group, values in table.rows:
                has_rows = bool(values[0]) if aggregation.matched is None else any(values[1:])
                for slot, value in enumerate(values):
                    position = sampling.positions[aggregation.number, slot]
                    if row := rows.get((group, position)):
                        # That note advises an option which a query does not have.
                        row.notes = [note for note in row.notes if note.code != "count_may_be_fixed"]
                        address = Address(group, position, None)
                    elif has_rows:
                        raise Refusal("GROUP BY finds other groups each time that the query is run.")
                    else:
                        row, address = blank_row(self.request.spec.inference), None
                    if value is None or not math.isfinite(value):
                        row.estimate = None
                    elif row.estimate is None:
                        row.estimate = value
                    is_read = slot > 0 or aggregation.counts_rows
                    if slot in aggregation.date_counts and _has_steady_dates(row):
                        row = replace(blank_row(self.request.spec.inference), estimate=value, n=row.n, units=row.units)
                        address, is_read = None, False
                    inputs.append(Input(row, address, is_integer(aggregation.types[slot]), is_read))
                inputs += [None] * (slots - len(values))
        return inputs

    def _draw_figures(
        self,
        plan: QueryPlan,
        tables: list[GroupTable],
        match: RowMatch,
        inputs: list[Input | None],
        slots: int,
        run: CheckedRun,
    ) -> DrawnFigures:
        """Return the query's figures on every joint draw of its aggregates, metric by metric and row by row.

        A figure is one number of the result. In a joint draw a unit has one weight in all the aggregates, and DuckDB
        runs the rest of the query on their values.
        """
        count = len(plan.metrics) * len(match.keys)
        self.meter.done, self.meter.groups = 0, 1
        body = f"FROM {with_numbered_columns(plan, syntax.render(match.unordered))}"
        trees = [match.query, *plan.binder.ctes.values()]
        as_integers = any(syntax.function(node) in _ON_INTEGERS for tree in trees for node in syntax.walk_parts(tree))
        drawn_tables = {table.aggregation.table: table.drawn(as_integers) for table in tables}
        sql = plan.binder.statement(body, drawn_tables, inlined=True)
        if DUCKDB_1:
            _check_for_duckdb_1(plan.binder, match.query, sql, set(drawn_tables))
        assert run.draws
        drawn = draw_inputs(
            run.draws.resamples(),
            run.job.spec.inference.resamples,
            inputs,
            slots,
            max(count, match.rows),
            self.scheduler.map,
        )
        vanishing = [
            table.start + row for table in tables if table.aggregation.may_vanish for row in range(len(table.rows))
        ]
        figures = [column_name(place) for place in plan.metrics]
        function = Lateral(self.connection, sql, match.key, figures, match.keys, np.array(vanishing, int))
        try:
            return draw_figures(drawn, function, count, self.meter.advance)
        except (duckdb.BinderException, duckdb.NotImplementedException, duckdb.InvalidInputException) as error:
            raise Refusal("The part of the query after its GROUP BY cannot be run on resamples.") from error


def _check_for_duckdb_1(binder: QueryBinder, query: Node, sql: str, drawn: set[str]) -> None:
    """Raise a Refusal if the query, or a CTE that it reads, has what DuckDB 1.5 cannot run inside a LATERAL join.

    There it has no FULL JOIN, and it binds a correlated subquery to the wrong columns.
    """
    steps = [step for name, step in binder.ctes.items() if f"{name} AS NOT MATERIALIZED" in sql and name not in drawn]
    for node in (part for tree in (query, *steps) for part in syntax.walk_parts(tree)):
        if syntax.kind(node) == "JOIN" and syntax.join(node).side == "FULL":
            raise Refusal("A FULL JOIN of aggregations needs DuckDB 2.")
        if syntax.kind(node) == "SUBQUERY" and binder.is_correlated(syntax.inner_query(node)):
            raise Refusal("Looking up an aggregation's row by a correlated subquery needs DuckDB 2.")


def _check_steady(plan: QueryPlan, tables: list[GroupTable], inputs: list[Input | None], slots: int) -> None:
    """Raise a Refusal if rows are matched with a list of the values that occur, and a resample could lose one.

    Such a list is held fixed, which is right only if each value is in many units, or the values are dates.
    """
    for table in tables:
        if (table.aggregation.number, 0) in plan.binder.steady_counts and not table.is_calendar:
            counts = inputs[table.start * slots : (table.start + len(table.rows)) * slots : slots]
            if any(count and count.row.units < _STEADY_UNITS for count in counts):
                raise Refusal("Rows are matched with a list of the values that occur, of which some are rare.")


def _check_groups_are_not_units(
    tables: list[GroupTable], match: RowMatch, inputs: list[Input | None], slots: int
) -> None:
    """Raise a Refusal, which hands the query to halves, if it sums up groups that are nearly all single units.

    Such groups are sessions of which two users share a few, or the buyers of `users LEFT JOIN orders`. A unit that is
    drawn twice should then make two groups, but would make one of twice the size. The largest group is left out of the
    test, since it may be the NULL key of all the unmatched rows.
    """
    for table in tables:
        counts = inputs[table.start * slots : (table.start + len(table.rows)) * slots : slots]
        groups = sorted((count.row.n, count.row.units) for count in counts if count)[:-1]
        of_one_unit = [rows for rows, units in groups if units == 1]
        is_summed_up = match.rows < len(table.rows)
        if is_summed_up and len(of_one_unit) >= _MANY_GROUPS and 2 * sum(of_one_unit) > sum(rows for rows, _ in groups):
            raise Refusal("Most groups of a GROUP BY have one unit each, so they cannot be resampled as groups.")


def _has_steady_dates(count: Interval) -> bool:
    """Return whether a count of dates that units share may be held fixed, because the dates have many rows each.

    A resample then has all the dates, or nearly all. Among few rows, or of timestamps, the count is itself a figure.
    """
    is_shared = "invalid_bootstrap" in count.flags
    return is_shared and count.units >= _STEADY_UNITS and count.n >= _STEADY_UNITS * (count.estimate or 0)


def _has_made_unit(sampling: QuerySampling) -> bool:
    """Return True if the unit is a column that we made, from the rows' numbers or from several columns."""
    units = sampling.binder.units
    return bool(sampling.unit) and (units.kind is not UnitKind.NAMED or units.part_count > 1)
