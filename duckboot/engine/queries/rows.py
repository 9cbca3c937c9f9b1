"""A query's result has a row for each of the query's own rows and each of its columns that depends on the sample."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duckboot.analysis.derived.figures import DrawnFigures
from duckboot.analysis.derived.inputs import BLOCKING_FLAGS, Input, ParallelMap, blank_row
from duckboot.analysis.job import Answer
from duckboot.analysis.rows import bands, intervals
from duckboot.analysis.rows.answers import Answers
from duckboot.engine.queries.groups import GroupTable
from duckboot.engine.queries.shown import RowMatch, ShownRows
from duckboot.inference.multiplicity import tail_ranks
from duckboot.metrics.degree_and_range import degree
from duckboot.metrics.spelling import canonical_name
from duckboot.notes import Note
from duckboot.queries.halves import HalvesPlan
from duckboot.queries.plans import QueryPlan
from duckboot.queries.relations import Measure, QueryColumn
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Inference, Spec
from duckboot.resampling.seeds import Stream, generator
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property
from duckboot.support.records import record

_HARMLESS_SHIFT = 0.3  # standard errors, by which a 95% interval can be off centre and still cover 94%
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-6, 1e-12  # by which two ways of working out one figure may differ
_NEARLY_ONE = 1e-9  # the rounding error allowed in shares that add up to 1


@record
class QueryRows:
    """These are a query's finished rows, with all that an interface needs to label them and to give replicates."""

    spec: Spec
    plan: QueryPlan | HalvesPlan
    shown: ShownRows
    keys: Integers  # by which each of the query's rows is found in another run
    drawn: Callable[[int], Floats] | None  # gives a figure's replicates; None if the query needed no joint resamples
    subtotals: dict[int, set[int]]  # by a subtotal's row, the label columns that it sums over
    by_metric: list[list[Interval]]  # [metric, the query's row]

    @property
    def rows(self) -> list[Interval]:
        """Return the result's rows: for each of the query's rows in turn, one for each metric."""
        return [row for metrics in zip(*self.by_metric, strict=True) for row in metrics]

    def replicates(self, position: int) -> Floats:
        """Return the joint replicates of the row at this position in `rows`. A row with no interval has none."""
        row, metric = divmod(position, len(self.by_metric))
        if self.drawn is None or self.by_metric[metric][row].low is None:
            return np.zeros(0)
        return self.drawn(metric * len(self.keys) + row)

    def check_returned(self) -> None:
        """Raise an error if there are too many replicates to return."""
        if self.shown.figures.size * self.spec.inference.resamples > limits.QUERY_REPLICATES:
            raise DuckbootError(
                f"That is past the limit of {limits.QUERY_REPLICATES:,} replicates. Ask for fewer resamples or rows."
            )


@dataclass
class QueryColumns:
    """This works out the intervals of a query's columns, from its aggregates' own rows and from the joint draws."""

    inference: Inference
    plan: QueryPlan
    shown: ShownRows
    match: RowMatch
    tables: list[GroupTable]
    inputs: list[Input | None]  # `slots` for each row of the tables
    slots: int
    drawn: DrawnFigures | None
    is_direct: bool  # whether `ci` has given all the intervals, and any band
    subtotals: dict[int, set[int]]
    units: int | None  # in all the tables together; None if rows are the units, or no figure needs the number
    in_parallel: ParallelMap

    def build(self) -> list[list[Interval]]:
        """Return the finished rows, as [metric, the query's row]."""
        by_metric = []
        for metric, position in enumerate(self.plan.metrics):
            column = self.plan.result.columns[position]
            rows = self._build_rows(metric, column)
            if self.inference.simultaneous and not self.is_direct:
                self._widen_to_band(metric, rows)
            answers = Answers([Answer(row, metric) for row in rows])
            intervals.round_figures(answers, column.decimals)
            answers.add_notes([Note("selected")], self.match.dropped and self._is_selected(column))
            answers.add_notes(self.plan.notes)
            by_metric.append(rows)
        return by_metric

    def _build_rows(self, metric: int, column: QueryColumn) -> list[Interval]:
        """Return a column's rows, one for each of the query's own.

        The estimate is always what the user's own query gave. It keeps its interval only if the rewritten query, from
        which the interval comes, gives the same value.
        """
        places = range(len(self.match.keys))
        rows = [self._start_row(metric, place) for place in places]
        if column.direct:
            aggregates = [self._direct_aggregate(column, place) for place in places]
            rewritten_estimates = [aggregate.estimate if aggregate else None for aggregate in aggregates]
        else:
            assert self.drawn
            figures = self._figures(metric)
            aggregates = [self._equal_aggregate(column, figure) for figure in figures]
            rewritten_estimates = self.drawn.estimates[figures].tolist()
            derived = {figures[place]: rows[place] for place in places if aggregates[place] is None}
            self._derive(derived, column, [figures[place] for place in self._wholes[metric]])
        for row, key, aggregate, estimate in zip(rows, self.match.keys, aggregates, rewritten_estimates, strict=True):
            if aggregate:
                intervals.copy_interval(Answer(row, metric), Answer(aggregate, metric))
            if not key or (row.low is not None and not _agrees(row, estimate, column.decimals)):
                _withhold_interval(row, Note("unstable_query"))
            if row.estimate is None and not (aggregate and aggregate.flags):
                _withhold_interval(row, Note("undefined", reason="the query gives none for this row."))
        return rows

    def _start_row(self, metric: int, place: int) -> Interval:
        """Return a row with the estimate that the user's query gave, and no interval."""
        row = blank_row(self.inference, self.plan.names[self.plan.metrics[metric]])
        value = float(self.shown.figures[metric, place])
        row.estimate, row.method = value if math.isfinite(value) else None, "percentile"
        return row

    def _figures(self, metric: int) -> range:
        """Return the positions of a column's rows among the drawn figures."""
        return range(metric * len(self.match.keys), (metric + 1) * len(self.match.keys))

    def _direct_aggregate(self, column: QueryColumn, place: int) -> Interval | None:
        """Return the row that `ci` gave for a column that is a plain aggregate, so that both give one interval.

        `place` is the position of the query's row. The inputs lie group by group, with `slots` aggregates in each. One
        with no `address` has no units, so it was never resampled. The result is None if the group is not found.
        """
        assert column.direct
        aggregation, slot = column.direct
        position = self._group_positions.get((aggregation, self.match.groups[place]))
        aggregate = None if position is None else self.inputs[position * self.slots + slot]
        if aggregate is None:
            return None
        if not aggregate.address:
            aggregate.row.add(Note("fixed_dates" if aggregate.row.units else "no_data"))
        return aggregate.row

    def _equal_aggregate(self, column: QueryColumn, figure: int) -> Interval | None:
        """Return the row of the aggregate that a figure equals in every draw, if that can be trusted.

        It cannot be if the column also reads an aggregate that was held fixed for want of a way to resample it.
        """
        assert self.drawn
        aggregate = self.drawn.equal_input(figure)
        if aggregate is None or (aggregate.row.low is not None and self._blocker(column)):
            return None
        return aggregate.row

    def _derive(self, rows: dict[int, Interval], column: QueryColumn, wholes: list[int]) -> None:
        """Give rows, which are listed by their figures, their intervals from the joint draws.

        This is for a column that is worked out from aggregates, such as a share. A row's counts are those of the
        aggregate that moves it most, or else of its own group. The `wholes` are the totals of such shares, for which
        always being 1 is no fault.
        """
        assert self.drawn
        for figure, row in rows.items():
            source = self.drawn.leading_input(figure) or self._own_group(figure) or self._largest_group
            row.n, row.units, row.scheme = source.row.n, source.row.units, self._scheme
        defined = {figure: row for figure, row in rows.items() if row.estimate is not None}
        answers = [Answer(row, 0) for row in defined.values()]
        if blocker := self._blocker(column):
            Answers(answers).add_notes(blocker.notes)
            return
        self.drawn.build(answers, np.array(list(defined))[:, None], self.inference, self.in_parallel, wholes)
        for figure, row in defined.items():
            self._count_all_groups(row, figure)

    def _own_group(self, figure: int) -> Input | None:
        """Return the count of rows of the group that a figure's row comes from, or None if it is no one group's."""
        group = self.match.groups[figure % len(self.match.keys)]
        positions = (self._group_positions.get((table.aggregation.number, group)) for table in self.tables)
        return next((self.inputs[position * self.slots] for position in positions if position is not None), None)

    def _count_all_groups(self, row: Interval, figure: int) -> None:
        """Give a figure that many groups move alike, as they do a daily average, the rows and units of them all.

        Groups may share units, so the sum of theirs is capped at the query's. One small group is then no cause for the
        flag `few_units`.
        """
        assert self.drawn
        sensitivity = self.drawn.sensitivity
        if sensitivity.is_diffuse[figure]:
            row.n, units = sensitivity.rows_and_units[:, figure].astype(int).tolist()
            row.units = min(units, self.units or units)
            notes = row.notes_of("few_units")
            if notes and all(note.values.get("needed", math.inf) <= row.units for note in notes):
                row.remove_flag("few_units")

    def _widen_to_band(self, metric: int, rows: list[Interval]) -> None:
        """Widen those of a column's rows that have an interval, so that they hold together.

        This is what `simultaneous` asks for. `metric` is the column's position among those that depend on the sample.
        """
        places = [place for place, row in enumerate(rows) if row.low is not None]
        bands.check_band(len(places))
        drawn, figures = self.drawn, np.array(self._figures(metric))[places]
        assert drawn

        def build_again(pointwise: Inference) -> list[Interval]:
            answers = [Answer(blank_row(pointwise), metric) for _ in places]
            drawn.build(answers, figures[:, None], pointwise, self.in_parallel)
            return [answer.row for answer in answers]

        alternative, seed = self.inference.alternative, self.inference.seed
        ranks = (
            tail_ranks(drawn.replicates(figure), alternative, generator(seed, Stream.TIES, place))
            for place, figure in zip(places, figures, strict=True)
        )
        family = [rows[place] for place in places]
        bands.widen_rows(family, ranks, self.inference, build_again, drawn.source.resamples)

    def _is_selected(self, column: QueryColumn) -> bool:
        """Return whether the query picks its rows in a way that favours lucky values of this column.

        A test of a group's size, such as HAVING count(*) > 100, does not favour lucky averages.

        The top rows of an ORDER BY with a LIMIT tend to be overestimates, and so get a note.
        """
        aggregations, deciding = self.plan.binder.aggregations, self.plan.result.dependence.deciding
        picks_by_count = all(
            canonical_name(aggregations[number].measures[slot]) == "count" for number, slot in deciding
        )
        is_average = all(degree(aggregations[number].measures[slot]) == 0 for number, slot in column.measures)
        return bool(deciding) and not (is_average and picks_by_count)

    def _blocker(self, column: QueryColumn) -> Interval | None:
        """Return the row of an aggregate that cannot be resampled, if the column reads one or one picks its rows.

        Such an aggregate may decide a figure without moving it when it is probed, so this goes by the query's text.
        """
        measures = column.measures
        if self.match.query is self.plan.result.query:  # a resample runs the query with its picks
            measures = measures | self.plan.result.dependence.deciding
        blocked = self._blocked_measures.keys() & measures
        return self._blocked_measures[min(blocked)] if blocked else None

    @cached_property
    def _blocked_measures(self) -> dict[Measure, Interval]:
        """Return the measures that cannot be resampled in some group, each with such a group's row.

        A measure is one aggregate call of the query, such as a maximum. A column that depends on one of these gets that
        row's notes in place of an interval.
        """
        blocked, flags = {}, set(BLOCKING_FLAGS) - {"not_finite"}
        for table in self.tables:
            start = table.start * self.slots
            for offset, aggregate in enumerate(self.inputs[start : start + len(table.rows) * self.slots]):
                if aggregate and flags.intersection(aggregate.row.flags):
                    blocked[table.aggregation.number, offset % self.slots] = aggregate.row
        return blocked

    @cached_property
    def _wholes(self) -> list[set[int]]:
        """Return, for each metric, the places of the subtotals that are 1 because they are the whole of its shares.

        A rate of 1 is 1 in its parts too, so a metric has no such wholes if any row but a subtotal is 1.

        Such a subtotal is 1 in every resample by design, and so is not flagged for having no variation.
        """
        ones = (
            set(np.flatnonzero(np.isclose(values, 1, rtol=_NEARLY_ONE, atol=0)).tolist())
            for values in self.shown.figures
        )
        return [places if places <= self.subtotals.keys() else set() for places in ones]

    @cached_property
    def _group_positions(self) -> dict[tuple[int, int], int]:
        """Return each group's position among the rows of all the tables, by its aggregation's number and its id.

        The tables hold the query's aggregations, with a row for each group. A column that is a plain aggregate uses the
        position to look up, among `inputs`, the interval that `ci` gave it.
        """
        return {
            (table.aggregation.number, group): table.start + offset
            for table in self.tables
            for offset, (group, _) in enumerate(table.rows)
        }

    @cached_property
    def _largest_group(self) -> Input:
        """Return the count of rows of the group that has the most units."""
        return max(filter(None, self.inputs[:: self.slots]), key=lambda count: count.row.units)

    @cached_property
    def _scheme(self) -> str:
        is_poisson = any(aggregate and aggregate.row.scheme == "poisson" for aggregate in self.inputs)
        return "poisson" if is_poisson else "multinomial"


def _agrees(row: Interval, rewritten_estimate: float | None, decimals: int | None) -> bool:
    """Return whether the rewritten query gave the row's estimate, which is rounded to `decimals`.

    Ties may fall otherwise on a second run. That is harmless while it moves the figure by well under its error.

    The estimate comes from the user's own text, and the interval from a rewritten query. If the two disagree, the
    interval is withheld.
    """
    if row.estimate is None or rewritten_estimate is None:
        return row.estimate is None
    rounding = 0 if decimals is None else 0.5 * 10.0**-decimals
    tolerance = rounding + _RELATIVE_ROUNDING * abs(row.estimate) + _HARMLESS_SHIFT * (row.std_error or 0)
    return abs(rewritten_estimate - row.estimate) <= tolerance + _ABSOLUTE_ROUNDING


def _withhold_interval(row: Interval, note: Note) -> None:
    row.low = row.high = row.std_error = row.bias = None
    row.add(note)
