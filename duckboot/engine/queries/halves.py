"""This gives a query its intervals by running the whole of it again on halves of the units.

1. Each table is copied once to a temporary table, with a hash of each row's unit.
2. A *pair* deals the units into two halves by that hash, and runs the query on each.
3. For a figure of degree d, 2^d (A − B) / 2 varies from pair to pair as the estimate does from sample to sample
   (McCarthy 1969). The interval is Student's t on those errors.
4. A figure keeps its interval only if the halves, scaled by 2^d, agree with the whole.
"""

import itertools
import math
from contextlib import ExitStack, suppress
from dataclasses import replace

import duckdb
import numpy as np

from duckboot.analysis.derived.inputs import blank_row, check_size
from duckboot.analysis.job import Answer
from duckboot.analysis.rows import intervals
from duckboot.analysis.rows.answers import Answers
from duckboot.analysis.rows.intervals import DerivedFacts, Draws
from duckboot.cells.clauses import cte, grouped_by_first, statement
from duckboot.engine.queries.groups import drop_table
from duckboot.engine.queries.rows import QueryRows
from duckboot.engine.queries.shown import NOT_TOLD_APART, ShownRows, column_name, fetch_shown, labels_hash
from duckboot.engine.runs import Meter
from duckboot.inference.distribution import DerivedSummary, Distribution
from duckboot.metrics import syntax
from duckboot.metrics.numbers import as_number
from duckboot.notes import Note
from duckboot.queries.halves import HalvesPlan, hash_of_columns, without_pick
from duckboot.queries.resolver.expansion import NOT_WITH_HALVES
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.resolver.sample import KEY
from duckboot.queries.resolver.scope import CrossUnitGrouping
from duckboot.queries.resolver.values import DOES_NOT_SCALE, ValueFacts
from duckboot.request.spec import Inference, Spec
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats
from duckboot.support.records import record
from duckboot.support.sql_text import identifier

_FEWEST_PAIRS, _MOST_PAIRS = 30, 100  # with 30, an interval is on average 4% wider than with very many
_ROWS_IN_ALL_PAIRS = 10_000_000  # a sample gets as many pairs as read this many rows
_MOST_SHIFT = 0.5  # standard errors, by which the scaled halves may differ from the whole on average
_MOST_MISSING = 0.1  # the share of pairs in which a half may lack a row; a group of under six units passes it
_ROUNDING = 1e-9  # two values that differ by this share differ only by rounding
_ENOUGH_UNITS = 20  # as for any other interval
_DOMINANT_SHARE = 0.2  # of a group's variance, from which one unit is suspected of driving it
_FAR_OUT = 6  # standard deviations of all the units, beyond which that unit must lie too
_UNITS_TO_SEE_A_TAIL = 10
_LARGEST = 1e100  # the variance of larger values may overflow

_RESTS_ON_FEW = "Many halves of the sample lack this figure, since it rests on very few units. Use larger groups."
_DOES_NOT_MOVE = (
    "In every split of the sample, one half gives this very value, as with a maximum, a count of groups or many tied "
    "values, so resampling cannot bound it."
)
_serial = itertools.count()


@record
class _Size:
    """The size of a group, or of all that a figure rests on."""

    rows: int
    units: int
    dominance: float = 0  # the share of the variance that one extreme unit makes up, if there is such a unit


class HalvesRun:
    """This is one run of a query on halves. Its temporary tables are dropped when `cleanup` closes."""

    def __init__(self, plan: HalvesPlan, spec: Spec, meter: Meter, cleanup: ExitStack) -> None:
        self.plan, self.spec, self.meter, self.cleanup = plan, spec, meter, cleanup
        self.sample = plan.lineage.sample
        self.connection = self.sample.catalog.connection
        self.copies = {source: self._copy(source) for source in self.sample.sources}

    def rows(self) -> QueryRows:
        """Run the query on the whole sample and on the halves, and return its rows with their intervals."""
        plan, inference = self.plan, self.spec.inference
        shown = fetch_shown(self.connection, plan)
        keys = shown.keys
        if len(set(keys.tolist())) < len(keys):
            raise Refusal(NOT_TOLD_APART)
        keyed = (f"SELECT {KEY} FROM {copy}" for source, copy in self.copies.items() if self.sample.is_sampled(source))
        counts = f"SELECT count(*), count(DISTINCT {KEY}) FROM ({' UNION ALL '.join(keyed)})"
        whole = _Size(*self.connection.sql(counts).fetchall()[0])
        pairs = (
            inference.resamples
            if inference.resamples_given
            else min(_ROWS_IN_ALL_PAIRS // max(whole.rows, 1), _MOST_PAIRS)
        )
        inference = replace(inference, resamples=max(pairs, _FEWEST_PAIRS))
        check_size(shown.figures.size, inference.resamples)
        try:
            picked, drops_rows = self._store_picks()
            halves = self._run_halves(plan.half_sql(plan.lineage.expanded.query, picked), keys, inference)
        except (duckdb.BinderException, duckdb.CatalogException):
            raise Refusal(
                f"A CTE, a LIMIT or a HAVING inside a correlated subquery {NOT_WITH_HALVES} Use a join."
            ) from None
        sizes = _GroupSizes(self, shown, whole)
        replicates = np.full(halves.shape[1:], np.nan)
        by_metric = []
        for metric, position in enumerate(plan.metrics):
            figure, rows = plan.figure(position), []
            pointwise = inference
            if inference.simultaneous:  # Bonferroni's band, since so few pairs cannot show how the rows move together
                pointwise = replace(inference, level=1 - (1 - inference.level) / len(keys))
            for place, estimate in enumerate(shown.figures[metric].tolist()):
                row = blank_row(inference, plan.names[position])
                row.estimate, row.method, row.scheme = (
                    estimate if math.isfinite(estimate) else None,
                    "cheap",
                    "half_sample",
                )
                size, decimals = sizes.of(figure, place), plan.decimals(position)
                replicates[metric, place] = _build_row(row, figure, halves[:, metric, place], size, pointwise, decimals)
                rows.append(row)
            answers = Answers([Answer(row, metric) for row in rows])
            intervals.round_figures(answers, plan.decimals(position))
            answers.add_notes([Note("selected")], figure.is_selected and drops_rows)
            answers.add_notes(plan.notes)
            by_metric.append(rows)
        by_figure = replicates.reshape(-1, inference.resamples)
        spec = self.spec.changed(resamples=inference.resamples)
        return QueryRows(spec, plan, shown, keys, by_figure.__getitem__, {}, by_metric)

    def _store(self, sql: str) -> str:
        """Return the name of a new temporary table with a query's rows."""
        name = f"duckboot_halved{next(_serial)}"
        self.cleanup.callback(drop_table, self.connection, name)
        self.connection.execute(f"CREATE TEMP TABLE {name} AS {sql}")
        return name

    def _prepare(self, sql: str) -> str:
        """Return the name of a new prepared statement. On a small sample, planning a query takes as long as a run."""
        name = f"duckboot_half{next(_serial)}"

        def deallocate() -> None:
            with suppress(duckdb.Error):  # as in an aborted transaction
                self.connection.execute(f"DEALLOCATE {name}")

        self.cleanup.callback(deallocate)
        self.connection.execute(f"PREPARE {name} AS {sql}")
        return name

    def _copy(self, source: str) -> str:
        """Store a source, so that a file is read only once, with KEY if it is sampled. Columns never read are NULL."""
        table, nodes = self.sample.sources[source], self.sample.expanded.nodes
        joins = [syntax.join(node) for node in nodes if syntax.kind(node) == "JOIN"]
        reads_all = any(join.form == "NATURAL" for join in joins) or any(
            syntax.kind(node) == "STAR" or (syntax.kind(node) == "BASE_TABLE" and syntax.column_aliases(node))
            for node in nodes
        )
        read = {name.lower() for node in filter(syntax.is_expression, nodes) for name in syntax.column_path(node)}
        read |= {name.lower() for join in joins for name in join.using} | set(self.sample.unit_columns(source))
        items = [
            identifier(name) if reads_all or name.lower() in read else f"NULL::BOOLEAN AS {identifier(name)}"
            for name in table.columns
        ]
        if self.sample.is_sampled(source):
            return self._store(f"SELECT {', '.join(items)}, {KEY} FROM ({self.sample.keyed(source)})")
        return self._store(f"SELECT {', '.join(items)} FROM {syntax.render(table.node)}")

    def on_units(self, body: str, condition: str = "true") -> str:
        """Return SQL that runs `body` with each sampled source cut down to the units whose KEY meets a condition."""
        sources = []
        for source, copy in self.copies.items():
            is_sampled = self.sample.is_sampled(source)
            rows = f"SELECT * EXCLUDE ({KEY}) FROM {copy} WHERE {condition}" if is_sampled else f"FROM {copy}"
            sources.append(cte(source, rows, False))
        return statement(sources, body)

    def _store_picks(self) -> tuple[dict[int, str], bool]:
        """Store the labels that the whole sample picks, and return the tables and whether any group is left out."""
        picked, drops_rows = dict[int, str](), False
        for number, pick in self.plan.lineage.picks.items():
            hashes = f"SELECT {hash_of_columns(pick.labels)} FROM"
            picked[number] = self._store(self.on_units(f"{hashes} (\n{self.sample.expanded.sql(pick.query)}\n)"))
        for number, pick in self.plan.lineage.picks.items():
            with_pick = self.plan.half_sql(pick.query, picked)
            without = self.sample.expanded.sql(without_pick(pick.query, pick))
            counted = [picked[number], f"(\n{with_pick}\n)", f"(\n{without}\n)"]
            counts = "SELECT " + ", ".join(f"(SELECT count(*) FROM {rows})" for rows in counted)
            [(kept, found, offered)] = self.connection.sql(self.on_units(counts)).fetchall()
            if found != kept:
                raise Refusal(NOT_TOLD_APART)
            drops_rows = drops_rows or offered > kept
        return picked, drops_rows

    def _run_halves(self, sql: str, keys: np.ndarray, inference: Inference) -> Floats:
        """Return the figures of the rows with these keys, as [half, metric, row, pair], with NaN for no value."""
        plan, places = self.plan, {key: place for place, key in enumerate(keys.tolist())}
        figures = ", ".join(f"{as_number(column_name(position))} AS figure{position}" for position in plan.metrics)
        names = ", ".join(map(column_name, range(len(plan.names))))
        body = f"SELECT {labels_hash(plan.keys)} AS row_key, {figures} FROM (\n{sql}\n) AS duckboot_result({names})"
        halves = np.full((2, len(plan.metrics), len(keys), inference.resamples), np.nan)
        salts = np.random.default_rng(inference.seed).integers(2**63, size=inference.resamples)
        self.meter.done, self.meter.groups = 0, 1
        one_half = self._prepare(self.on_units(body, f"hash(xor({KEY}, $1::UBIGINT)) >> 63 = $2::UBIGINT"))
        for (pair, salt), half in itertools.product(enumerate(salts.tolist()), (0, 1)):
            self.meter.advance(0.5 / inference.resamples)
            found, *columns = self.connection.execute(f"EXECUTE {one_half}({salt}, {half})").fetchnumpy().values()
            rows = np.array([places.get(key, -1) for key in found.tolist()], int)
            is_single = np.bincount(rows + 1, minlength=1)[rows + 1] == 1
            is_shown = (rows >= 0) & is_single
            for metric, column in enumerate(columns):
                halves[half, metric, rows[is_shown], pair] = np.ma.filled(column, np.nan)[is_shown]
        return halves


class _GroupSizes:
    """This counts the rows and the units behind each figure, which the halves themselves are too few to show."""

    def __init__(self, run: HalvesRun, shown: ShownRows, whole: _Size) -> None:
        self.whole, self.shown = whole, shown
        self.by_labels = [self._count(run, number, each) for number, each in enumerate(run.plan.lineage.groupings)]

    def _count(
        self, run: HalvesRun, number: int, grouping: CrossUnitGrouping
    ) -> tuple[list[int], dict[tuple[str | None, ...], _Size]]:
        """Return the result's key columns that show an aggregation's keys, and the size of each value of those."""
        columns, shown_keys = run.plan.lineage.result.columns, dict[int, int]()
        for place, position in enumerate(run.plan.keys):
            shown_keys |= {key: place for aggregation, key in columns[position].keys if aggregation == number}
        keys = [syntax.from_template("key::VARCHAR", key=grouping.keys[key]) for key in shown_keys]
        # Where the unit is not in sight, each row counts as one. A random key keeps the rows apart.
        grouped = [*keys, *(grouping.unit or [syntax.from_template("uuid()")])]
        by_unit = syntax.new_select(
            [syntax.with_alias(item, "") for item in [*keys, syntax.from_template("count(*)"), *grouping.totals]],
            grouping.source,
            where=grouping.where,
            keys=[syntax.with_alias(key, "") for key in grouped],
            grouping_sets=[list(range(len(grouped)))],
        )
        labels = [f"key{place}" for place in range(len(keys))]
        totals = [f"total{place}" for place in range(len(grouping.totals))]
        rows = f"(\n{run.sample.expanded.sql(by_unit)}\n) AS units({', '.join([*labels, 'size', *totals])})"
        numbers = [
            f"CASE WHEN abs({as_number(name)}) < {_LARGEST} THEN {as_number(name)} END AS {name}" for name in totals
        ]
        scores = [
            f"({name} - avg({name}) OVER ()) / nullif(stddev_pop({name}) OVER (), 0) AS {name}" for name in totals
        ]
        for items in (numbers, scores):
            rows = f"(SELECT {', '.join([*labels, 'size', *items])} FROM {rows})"
        shares = [
            f"CASE WHEN max(abs({name})) > {_FAR_OUT} AND count({name}) >= {_UNITS_TO_SEE_A_TAIL} THEN "
            f"pow(arg_max({name}, abs({name})) - avg({name}), 2) / nullif(var_pop({name}) * count({name}), 0) END"
            for name in totals
        ]
        items = [*labels, "coalesce(sum(size), 0)", "count(*)", f"greatest({', '.join(['0', *shares])})"]
        sql = run.on_units(f"SELECT {', '.join(items)} FROM {rows} {grouped_by_first(len(labels))}")
        sizes = {}
        with suppress(duckdb.BinderException):  # a correlated query cannot be run alone
            sizes = {row[:-3]: _Size(*row[-3:]) for row in run.connection.sql(sql).fetchall()}
        return list(shown_keys.values()), sizes

    def of(self, figure: ValueFacts, place: int) -> _Size:
        """Return the size of the smallest group that a figure rests on in one of the result's rows."""
        sizes = []
        for number in figure.aggregations:
            columns, by_labels = self.by_labels[number]
            if size := by_labels.get(tuple(self.shown.texts[place][column] for column in columns)):
                sizes.append(size)
        smallest = min(sizes, key=lambda size: size.units, default=self.whole)
        dominance = max((size.dominance for size in sizes), default=0)
        return _Size(smallest.rows, min(smallest.units, self.whole.units), dominance)


def _build_row(
    row: Interval, figure: ValueFacts, halves: Floats, size: _Size, inference: Inference, decimals: int | None
) -> Floats:
    """Give a row its interval and flags from its values in the halves, as [half, pair], and return its replicates."""
    row.n, row.units = size.rows, size.units
    nothing = np.full(halves.shape[1], np.nan)
    if row.estimate is None:
        row.add(Note("undefined", reason="the query gives none for this row."))
        return nothing
    rounding = 0 if decimals is None else 0.5 * 10.0**-decimals
    errors = figure.blocker or _errors_of_pairs(row.estimate, halves, figure.degrees, rounding)
    if isinstance(errors, str):
        row.add(Note("invalid_bootstrap", reason=errors))
        return nothing
    estimate, freedom = np.array([row.estimate]), np.array([max(size.units - 1.0, 1)])
    distribution = Distribution(estimate=estimate, values=(estimate + errors)[None], magnitude=abs(estimate))
    summary = DerivedSummary(
        deleted=np.zeros((1, 0)),
        shortfall=np.zeros(1),
        degrees_of_freedom=freedom,
        contrast=np.array([False]),
        costly=True,
        signed=np.array([True]),
    )
    facts = DerivedFacts(summary, notes=[], is_blocked=False, is_whole=np.array([False]), tie_bounds=None)
    if intervals.build_interval(Answers([Answer(row, 0)]), Draws(distribution, facts), inference):
        row.bias = None  # the errors of pairs are symmetric by design, and show no bias
        if rounding and row.low is not None and row.high is not None:  # the estimate was rounded already
            row.low, row.high = row.low - rounding, row.high + rounding
        if size.units < _ENOUGH_UNITS:
            row.add(Note("few_units", count=f"{size.units} units", needed=_ENOUGH_UNITS))
        if size.dominance > _DOMINANT_SHARE:
            row.add(Note("heavy_tails", share=size.dominance))
    return estimate + errors


def _errors_of_pairs(estimate: float, halves: Floats, degrees: frozenset[float], rounding: float) -> Floats | str:
    """Return each pair's error from a figure's values as [half, pair], or else the reason why they cannot bound it.

    Just one of the figure's possible `degrees` must scale the halves to the estimate, which is off by up to `rounding`.
    """
    is_complete = np.isfinite(halves).all(axis=0)
    if is_complete.mean() < 1 - _MOST_MISSING:
        return _RESTS_ON_FEW
    complete = halves[:, is_complete]
    slack = _ROUNDING * abs(complete).max()
    spread = math.sqrt(np.mean(np.square(complete[0] - complete[1]))) / 2
    if spread <= slack or (abs(complete - estimate) <= slack).any(axis=0).all():
        return _DOES_NOT_MOVE
    fitting = [
        scale
        for scale in (2**degree for degree in degrees)
        if abs(scale * complete.mean() - estimate) <= _MOST_SHIFT * scale * spread + rounding
    ]
    if len(fitting) != 1:
        return DOES_NOT_SCALE
    return np.where(is_complete, fitting[0] * (halves[0] - halves[1]) / 2, np.nan)
