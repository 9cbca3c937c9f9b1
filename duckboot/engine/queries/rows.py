"""A query's result: a row for each of its rows and each of its columns that depends on the sample."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from duckboot.analysis.derived import rows as derived
from duckboot.analysis.derived.inputs import UNBOUNDED, Input, Map
from duckboot.analysis.derived.outputs import Outputs
from duckboot.analysis.derived.rows import Figure
from duckboot.analysis.job import Answer
from duckboot.analysis.rows import bands
from duckboot.engine.queries.groups import GroupTable
from duckboot.engine.queries.shown import Matched, Shown
from duckboot.inference.multiplicity import pointwise_level, tail_ranks
from duckboot.metrics.degree import degree
from duckboot.metrics.plan import rounded
from duckboot.metrics.spelling import canonical
from duckboot.notes import Note
from duckboot.queries.plans import QueryPlan
from duckboot.queries.relations import Measure, QueryColumn
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.resampling.seeds import Stream, generator
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

_ROWS_A_TASK = 16


@dataclass
class QueryRows:
    spec: Spec
    plan: QueryPlan
    shown: Shown
    match: Matched
    tables: list[GroupTable]
    inputs: list[Input | None]
    slots: int
    outputs: Outputs | None
    is_direct: bool  # whether `ci` has given all the intervals
    sql: str  # for the rows that were resampled
    subtotals: dict[int, set[int]]
    by_metric: list[list[Interval]] = field(default_factory=list)

    @property
    def rows(self) -> list[Interval]:
        return [row for own in zip(*self.by_metric, strict=True) for row in own]

    def replicates(self, position: int) -> Floats:
        """Of the row at this position. One with no interval has none."""
        row, metric = divmod(position, len(self.by_metric))
        if self.outputs is None or self.by_metric[metric][row].low is None:
            return np.zeros(0)
        place = metric * len(self.match.keys) + row
        return next(derived.figures(self.outputs, range(place, place + 1))).replicates

    def check_returned(self) -> None:
        if self.shown.figures.size * self.spec.inference.resamples > limits.QUERY_REPLICATES:
            raise DuckbootError(
                f"That is past the limit of {limits.QUERY_REPLICATES:,} replicates. Ask for fewer resamples or rows."
            )

    def fill(self, in_parallel: Map) -> None:
        spec, count = self.spec, len(self.match.keys)
        for metric, place in enumerate(self.plan.metrics):
            column, name = self.plan.result.columns[place], self.plan.names[place]
            rows = [self._begun(name, value) for value in self.shown.figures[metric].tolist()]
            self.by_metric.append(rows)
            tasks = [range(start, min(start + _ROWS_A_TASK, count)) for start in range(0, count, _ROWS_A_TASK)]
            in_parallel(partial(self._fill, metric, column), tasks)
            if spec.inference.simultaneous and not self.is_direct:
                self._widen(metric)
            for row in rows:
                self._finish(row, column)

    def _begun(self, name: str, value: float) -> Interval:
        spec, estimate = self.spec, value if math.isfinite(value) else None
        return Interval(
            metric=name,
            estimate=estimate,
            method="percentile",
            level=spec.inference.level,
            resamples=spec.inference.resamples,
            seed=spec.inference.seed,
        )

    def _figures(self, metric: int, rows: range) -> list[Figure]:
        assert self.outputs
        start = metric * len(self.match.keys)
        return list(derived.figures(self.outputs, range(start + rows.start, start + rows.stop)))

    def _fill(self, metric: int, column: QueryColumn, places: range) -> None:
        figures = [] if column.direct else self._figures(metric, places)
        for offset, place in enumerate(places):
            row, figure = self.by_metric[metric][place], figures[offset] if figures else None
            own = figure.same if figure else self._own(column, place)
            if figure and own and own.low is not None and self._unbounded.keys() & (column.measures | self._deciding):
                own = None
            if own:
                derived.copy(row, own)
            elif figure:
                self._derive(row, column, figure, place in self._wholes[metric])
            again = own.estimate if own else figure.estimate if figure else None
            if row.low is not None and not _agrees(row, again, column) or not self.match.keys[place]:
                _withhold(row, Note("unstable_query"))
            if row.estimate is None and not (own and own.flags):
                _withhold(row, Note("undefined", reason="the query gives none for this row."))

    @cached_property
    def _wholes(self) -> list[set[int]]:
        """For each metric, the subtotals that are 1 as the whole of its shares. A rate of 1 is so in its parts too."""
        ones = (set(np.flatnonzero(np.isclose(each, 1, 1e-9, 0)).tolist()) for each in self.shown.figures)
        return [own if own <= self.subtotals.keys() else set() for own in ones]

    def _own(self, column: QueryColumn, place: int) -> Interval | None:
        assert column.direct
        number, slot = column.direct
        position = self._positions.get((number, self.match.groups[place]))
        own = None if position is None else self.inputs[position * self.slots + slot]
        if own and not own.place:
            own.row.add(Note("no_data"))
        return own.row if own else None

    def _derive(self, row: Interval, column: QueryColumn, figure: Figure, is_whole: bool) -> None:
        counts = [each for each in self.inputs[:: self.slots] if each] if figure.leading is None else []
        source = figure.leading or max(counts, key=lambda each: each.row.units)
        row.n, row.units, row.scheme = source.row.n, source.row.units, self._scheme
        if row.estimate is None:
            return
        for measure in sorted(self._unbounded.keys() & (column.measures | self._deciding)):
            derived.copy(row, self._unbounded[measure], ())
            return
        derived.fill(Answer(row, 0), figure, self.spec, is_whole)

    def _widen(self, metric: int) -> None:
        """Each row keeps at least its own interval, which for a rare event is wider than any that resamples give."""
        spec, rows = self.spec, self.by_metric[metric]
        places = [place for place, row in enumerate(rows) if row.low is not None]
        if len(places) < 2:
            return
        bands.check_band(len(places))

        def figure(place: int) -> Figure:
            return self._figures(metric, range(place, place + 1))[0]

        ranked = (
            tail_ranks(figure(p).replicates, spec.inference.alternative, generator(spec.inference.seed, Stream.TIES, p))
            for p in places
        )
        level = pointwise_level(ranked, spec.inference.level)
        pointwise = bands.at_level(spec, level)
        if pointwise.inference.tail * (spec.inference.resamples + 1) <= 1:
            raise DuckbootError(
                f"[[simultaneous]] over {len(places):,} rows needs more resamples. Give "
                f"{pointwise.inference.resamples:,}."
            )
        for place in places:
            row, wider = rows[place], replace(rows[place], flags=[], notes=[], low=None, high=None)
            derived.fill(Answer(wider, 0), figure(place), pointwise)
            if wider.low is not None and wider.high is not None and row.low is not None and row.high is not None:
                row.low, row.high, row.method = min(row.low, wider.low), max(row.high, wider.high), wider.method
            row.add(bands.band_note(len(places), level))

    def _finish(self, row: Interval, column: QueryColumn) -> None:
        row.low, row.high = rounded(row.low, column.decimals), rounded(row.high, column.decimals)
        if self.match.dropped and self._is_selected(column):
            row.add(Note("selected"))
        for text in self.plan.notes:
            row.add(Note("reading", text=text))

    def _is_selected(self, column: QueryColumn) -> bool:
        """A test of a group's size, such as HAVING count(*) > 100, does not favour lucky averages."""
        aggregations, deciding = self.plan.reading.aggregations, self.plan.result.dependence.deciding

        def is_count(measure: Measure) -> bool:
            return canonical(aggregations[measure[0]].measures[measure[1]]) == "count"

        is_average = all(degree(aggregations[number].measures[slot]) == 0 for number, slot in column.measures)
        return bool(deciding) and not (is_average and all(map(is_count, deciding)))

    @cached_property
    def _deciding(self) -> frozenset[Measure]:
        """The measures that still pick rows in a resample, whatever the column."""
        return self.plan.result.dependence.deciding if self.match.query is self.plan.result.query else frozenset()

    @cached_property
    def _positions(self) -> dict[tuple[int, int], int]:
        return {
            (table.aggregation.number, group): table.start + offset
            for table in self.tables
            for offset, (group, _) in enumerate(table.rows)
        }

    @cached_property
    def _unbounded(self) -> dict[Measure, Interval]:
        """The measures that cannot be resampled in some group. They may decide a figure that they do not move."""
        found = {}
        for table in self.tables:
            start = table.start * self.slots
            for offset, own in enumerate(self.inputs[start : start + len(table.rows) * self.slots]):
                if own and set(own.row.flags) & (set(UNBOUNDED) - {"not_finite"}):
                    found[table.aggregation.number, offset % self.slots] = own.row
        return found

    @cached_property
    def _scheme(self) -> str:
        return "poisson" if any(each and each.row.scheme == "poisson" for each in self.inputs) else "multinomial"


def _agrees(row: Interval, again: float | None, column: QueryColumn) -> bool:
    """Ties may fall otherwise on a second run. That is harmless while it moves the figure by well under its error."""
    if row.estimate is None or again is None:
        return row.estimate is None
    rounding = 0 if column.decimals is None else 0.5 * 10.0**-column.decimals
    return abs(again - row.estimate) <= rounding + 1e-6 * abs(row.estimate) + 0.3 * (row.std_error or 0) + 1e-12


def _withhold(row: Interval, note: Note) -> None:
    row.low = row.high = row.std_error = row.bias = None
    row.add(note)
