"""The rows of a result, with the request that they answer."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from duckboot.metrics.groups import group_names
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.results.listing import Listing, python_value
from duckboot.results.rows import REPLICATE_COLUMNS, ROWS, Comparison, Fan, R, by_columns
from duckboot.results.wide import records, wide_table
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property
from duckboot.support.records import record

_COPIED_REPLICATES = 4_000_000  # the values, 32 MB of them, past which a copy leaves out the replicates of later rows


@record
class OnDemand:
    """These functions make the parts of a result that are costly, and so are made only if they are asked for."""

    sql: Callable[[], str]
    replicates: Callable[[], pa.Table]  # the joint ones, of every row
    distribution: Callable[[int], dict[str, Floats]]  # by column, those behind one row's interval


@record
class ReportFacts:
    """These are what a report needs to know of a result besides its table. A position is that of a long row."""

    row_fields: Sequence[Mapping[str, Any]]  # for each row, the fields that the table may lack
    groups: Sequence[Hashable] = ()  # for each row, a value that it shares with the others of its group
    fans: Mapping[int, Fan] = field(default_factory=dict)  # in a forecast, each series', by its first row's position
    query: str | None = None  # the user's own, if the result is of one
    subtotals: Mapping[int, Collection[int]] = field(default_factory=dict)  # by position, the `by` columns summed over
    # For each row name such as "fit.intercept", the metric that it is one value of, and that value's own name.
    outputs: Mapping[str, tuple[str, str]] = field(default_factory=dict)


class ResultRows(Listing[R]):
    """This is a result as a sequence of rows. `spec` is the request, and `sql` the statement that answers it.

    `table` has a row for each metric in each group. With `wide`, those rows are the result `long`, and this one has a
    row for each group.
    """

    def __init__(self, spec: Spec, table: pa.Table, on_demand: OnDemand, facts: ReportFacts) -> None:
        self._long: Any = None
        if spec.wide:
            self._long = type(self)(spec.changed(wide=False), table, on_demand, facts)
            labels = table.select(by_columns(spec)).rename_columns(group_names(spec))
            wide = wide_table(labels, list(self._long), facts.groups)
            super().__init__(partial(records, wide), wide)
        else:
            super().__init__(partial(_rows, spec, table, facts.row_fields), table)
        self.spec, self._on_demand = spec, on_demand
        self.groups, self.fans, self.query, self.subtotals = facts.groups, facts.fans, facts.query, facts.subtotals
        self.outputs = facts.outputs
        self.titles: dict[str, str] = {}  # what a report calls a metric, in place of its name

    @property
    def long(self) -> Self:
        """Return the result with a row for each metric in each group, which is this one unless it is wide."""
        return self if self._long is None else self._long

    @property
    def sql(self) -> str:
        return self._on_demand.sql()

    @property
    def decisions(self) -> dict[Any, str]:
        """Return each variant's decision. With `by`, a key is a tuple of the group's values and then the variant.

        With `heterogeneity`, the decision is the overall one. Among all pairs, it is the one against the first arm.
        """
        if not self.spec.decision.goals:
            raise UsageError("A decision needs goals: which way is better for each metric that it rests on.")
        rows, population = self._rows_behind_decisions(), self.spec.population
        if population.heterogeneity:
            overall = [row for row in rows if "overall" in row.flags]
            if population.experiment:
                return {(self._experiment_of(row), row.variant): row.decision for row in overall}
            return {row.variant: row.decision for row in overall}
        if population.by:
            return {_group_and_variant(row): row.decision for row in rows}
        return {row.variant: row.decision for row in rows}

    def _rows_behind_decisions(self) -> list[Any]:
        """Return the last look's rows, and among all pairs only those against the first arm."""
        rows: list[Any] = self.latest()
        if self.spec.decision.against == "all":
            first_arms = {self._experiment_of(row): row.control for row in reversed(rows)}
            return [row for row in rows if row.control == first_arms[self._experiment_of(row)]]
        return rows

    def _experiment_of(self, row: Any) -> Any:
        """Return the label of a row's experiment, or None if the result is of one test."""
        return row.group[by_columns(self.spec)[0]] if self.spec.population.experiment else None

    @cached_property
    def _relative_metrics(self) -> set[str]:
        """The metrics of a comparison that are to be read as lifts, and not as differences.

        A share of the control means something only for a positive quantity. So the metric must not be able to be
        negative, every control's estimate must be above zero, and most rows must have a lift.
        """
        compared: dict[str, list[Any]] = {}
        for row in self:
            if isinstance(row, Comparison) and row.difference is not None:
                compared.setdefault(row.metric, []).append(row)
        return {
            metric
            for metric, rows in compared.items()
            if all(not row.signed and row.control_estimate > 0 for row in rows)
            and 2 * sum(row.has_whole_lift for row in rows) > len(rows)
        }

    def reads_as_lift(self, metric: str) -> bool:
        """Return whether a metric's comparisons are to be read as lifts, and not as differences."""
        return metric in self._relative_metrics

    def uneven_segments(self) -> list[tuple[float, R]]:
        """Return the rows whose change is unlike the other segments', each after the p-value of that gap.

        A gap is tested on the scale that its metric is read on. The gaps' p-values are not corrected, so each must pass
        Bonferroni's level. Exploratory metrics and invalid rows do not count.
        """
        gaps = []
        for row in self._rows_behind_decisions():
            p = row.lift_gap_p_value if self.reads_as_lift(row.metric) else row.gap_p_value
            if p is not None and row.metric_role != "secondary" and row.verdict != "invalid":
                gaps.append((p, row))
        return [(p, row) for p, row in gaps if p < self.spec.inference.alpha / len(gaps)]

    def latest(self) -> list[R]:
        """Return the rows of a sequential test's last look, or all the rows of any other result."""
        rows: list[Any] = list(self)
        if not self.spec.decision.history:
            return rows
        # Each experiment has its own last look, unless it could not be read.
        dated = sorted((row for row in rows if row.look), key=lambda row: row.look)
        last = {self._experiment_of(row): row.look for row in dated}
        return [row for row in rows if row.look == last.get(self._experiment_of(row))]

    def replicates(self) -> pa.Table:
        """Return a row for each resample of each result row. One resample number is one set of weights in them all."""
        return self._on_demand.replicates()

    def distribution(self, position: int) -> dict[str, Floats]:
        """Return, by column, the replicates that the long row at this position got its interval from."""
        return self._on_demand.distribution(position)

    def __getstate__(self) -> dict[str, Any]:
        """Return what `pickle` and `copy` keep: plain data, without the connection, the sources or any function."""
        spec = self.spec
        metrics = tuple(metric if isinstance(metric, str) else metric.__name__ for metric in spec.metrics)
        assignments = spec.population.assignments
        if not isinstance(assignments, str | None):
            assignments = "assignments"
        distribution = partial(_copied_distribution, spec.verb, self._first_distributions())
        return vars(self) | {
            "spec": spec.changed(metrics=metrics, assignments=assignments, model=None),
            "_row_source": self._rows,
            "_on_demand": OnDemand(partial(str, self.sql), _no_replicates, distribution),
        }

    def _first_distributions(self) -> list[dict[str, Floats]]:
        """Return the first rows' replicates, to be stored in a pickled or copied result so that it can be plotted.

        Rows are added until `_COPIED_REPLICATES` values are reached, which bounds the size of a pickle. A wide result
        stores none, since its plots are drawn from its `long` form.
        """
        kept: list[dict[str, Floats]] = []
        size = 0
        while self._long is None and len(kept) < len(self) and size < _COPIED_REPLICATES:
            kept.append(self.distribution(len(kept)))
            size += sum(map(len, kept[-1].values()))
        return kept


def _group_and_variant(row: Any) -> tuple[Any, ...]:
    return (*row.group.values(), row.variant)


def _copied_distribution(verb: str, kept: list[dict[str, Floats]], position: int) -> dict[str, Floats]:
    """Return a row's replicates in a pickled or copied result. Only the first rows' are `kept`; the rest are empty."""
    return kept[position] if position < len(kept) else dict.fromkeys(REPLICATE_COLUMNS[verb], np.zeros(0))


def _no_replicates() -> pa.Table:
    raise UsageError(
        "A pickled or copied result has no connection to draw its replicates on. Call replicates() on the original."
    )


def _rows(spec: Spec, table: pa.Table, report_fields: Sequence[Mapping[str, Any]]) -> list[Any]:
    """Return a long table as typed rows, each with the fields that reports read and the table lacks.

    A long table has a row for each metric in each group. `report_fields` has each row's extra fields, such as its
    notes.
    """
    by = by_columns(spec)
    labels = {name: list(map(python_value, table[name])) for name in by}
    row_class: Any = ROWS[spec.verb]
    row_values = table.drop_columns([*by, "note"]).to_pylist()  # a row words its note from its notes
    rows = []
    for position, (values, fields) in enumerate(zip(row_values, report_fields, strict=True)):
        rows.append(row_class(group={name: labels[name][position] for name in by}, **values))
        for name, value in fields.items():
            setattr(rows[-1], name, value)
    return rows
