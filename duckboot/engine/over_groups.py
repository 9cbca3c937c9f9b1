"""These are the rows of a metric with a window, such as sum(x) / sum(sum(x)) OVER ().

The plan holds the metric's aggregates as metrics of their own, led by a count of rows, and they have been analysed as
usual. Here they are drawn jointly, DuckDB runs the window on every draw, and the window's rows take their place.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.analysis.derived.figures import DrawnFigures, FigureFunction, draw_figures
from duckboot.analysis.derived.inputs import Address, Input, ParallelMap, blank_row, draw_inputs
from duckboot.analysis.design.joint import JointResamples
from duckboot.analysis.job import Answer, Group, Job
from duckboot.analysis.rows import intervals
from duckboot.analysis.rows.answers import Answers, first_columns
from duckboot.engine.context import Context
from duckboot.engine.lateral import DRAWS, OWN_DRAW, PLACE, Lateral
from duckboot.metrics import syntax
from duckboot.metrics.groups import OverGroups, group_names
from duckboot.metrics.syntax import Node
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Inference
from duckboot.results.rows import Comparison, Interval
from duckboot.support import private
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal

_ARM = "duckboot_arm"
_FIGURES_PER_COMPARISON = 3  # the variant's, the control's and their difference
_FLAGS_OF_COMPARISON = ("zero_control", "no_variation", "undefined_resamples")  # these are not about a single arm
_NO_VALUE = Note("undefined", reason="its window gives none for this group.")

GroupArm = tuple[int, str | None]  # a group's id and, in a comparison, the label of one of its arms


@record
class WindowedMetric:
    """This is a metric with a window, drawn jointly, from which its rows can be built at any level."""

    position: int  # of its count of rows among the plan's metrics. Its other aggregates follow.
    over: OverGroups
    counts: list[tuple[int, Answer[Any]]]  # that count's rows, each with its group. The window has a row for each.
    aggregates: dict[int, list[Answer[Any]]]  # by group, the rows of all its aggregates
    figures: DrawnFigures  # each row's value or, in a comparison, the variant's, the control's and their difference
    in_parallel: ParallelMap

    def groups(self, job: Job) -> dict[int, Group]:
        """Return the window's rows, by their group's id, at this job's level."""
        groups: dict[int, Group] = {}
        inference, is_compared = job.spec.inference, bool(job.spec.population.variant)
        per_row, arms = (_FIGURES_PER_COMPARISON, 2) if is_compared else (1, 1)
        answers, unfinished = list[Answer[Any]](), []
        for index, (_, count) in enumerate(self.counts):
            columns = first_columns(inference, job.plan.metrics[0], "", count.row.scheme)
            columns |= {"metric": count.row.metric, "block_length": count.row.block_length}
            answer: Answer[Any]
            if is_compared:
                columns |= {name: count.row[name] for name in ("variant", "control", "variant_units", "control_units")}
                answer = Answer(Comparison(**columns), self.position)
                is_finished = self._start_comparison(answer, per_row * index, inference)
            else:
                answer = Answer(Interval(**columns, n=count.row.n, units=count.row.units), self.position)
                is_finished = self._start_interval(answer, index, inference)
            if not is_finished:
                unfinished.append(index)
            answer.follows_size, answer.random_count = self.over.degree != 0, count.random_count
            answer.derived = partial(self._draws, range(per_row * index, per_row * index + arms))
            answers.append(answer)
        # The builder takes a difference before its arms.
        figures = per_row * np.array(unfinished, int)[:, None] + ([2, 0, 1] if is_compared else [0])
        self.figures.build([answers[index] for index in unfinished], figures, inference, self.in_parallel)
        for (group, _), answer in zip(self.counts, answers, strict=True):
            answer.resampled, answer.row.resamples = answer.row.std_error is not None, self.figures.source.resamples
            groups.setdefault(group, Group([])).answers.append(answer)
        return groups

    def _draws(self, positions: range) -> Floats:
        """Return a row for each of these figures: its replicates, and last its estimate."""
        return np.array([np.append(self.figures.replicates(each), self.figures.estimates[each]) for each in positions])

    def _start_interval(self, answer: Answer[Interval], figure: int, inference: Inference) -> bool:
        """Give a row of `ci` its estimate, and return True if it needs no interval from the figure's draws."""
        Answers([answer]).set_figures(estimate=self.figures.estimates[figure : figure + 1])
        aggregate = self.figures.equal_input(figure)
        if answer.row.estimate is None:
            answer.row.add(_NO_VALUE)
        elif aggregate and aggregate.row.level == inference.level:
            intervals.copy_interval(answer, Answer(aggregate.row, answer.metric))
        else:
            return False
        return True

    def _start_comparison(self, answer: Answer[Comparison], variant: int, inference: Inference) -> bool:
        """Give a row of `compare` its estimates, and return True if it needs no interval from the figures' draws.

        `variant` is the position of the variant's figure, which the control's follows.
        """
        row, control = answer.row, variant + 1
        intervals.set_estimates(Answers([answer]), self.figures.estimates[[variant, control], None])
        aggregate = self._equal_comparison(row, variant, control)
        if row.difference is None:
            row.add(_NO_VALUE)
        elif aggregate and aggregate.row.level == inference.level:
            intervals.copy_interval(answer, aggregate)
        else:
            return False
        return True

    def _equal_comparison(self, row: Comparison, variant: int, control: int) -> Answer[Comparison] | None:
        """Return an aggregate's own comparison of the row's arms, if the window gives just that aggregate in both.

        The window's row then copies that comparison's interval, so that the two agree.
        """
        first, second = self.figures.equal_input(variant), self.figures.equal_input(control)
        if not (first and first.address and second and second.address == first.address._replace(arm=row.control)):
            return None
        wanted = first.address.metric, row.variant, row.control
        candidates = self.aggregates[first.address.group]
        return next((own for own in candidates if (own.metric, own.row.variant, own.row.control) == wanted), None)


def replace_aggregates_with_windows(
    job: Job, joint: JointResamples, context: Context, in_parallel: ParallelMap
) -> dict[str, WindowedMetric]:
    """Replace the rows of each windowed metric's aggregates with the metric's own, in the groups of `joint`.

    Return those metrics by name, so that a band can build their rows again.
    """
    windows = {}
    for position, metric in enumerate(job.plan.metrics):
        if metric.over_groups:
            windows[metric.name] = _draw_window(job, joint, context, position, metric.over_groups, in_parallel)
    for window in windows.values():
        replaced = range(window.position, window.position + len(window.over.aggregates))
        for number, group in window.groups(job).items():
            kept = [answer for answer in joint.groups[number].answers if answer.metric not in replaced]
            joint.groups[number].answers = sorted([*kept, *group.answers], key=lambda answer: answer.metric)
    return windows


def _draw_window(
    job: Job, joint: JointResamples, context: Context, position: int, over: OverGroups, in_parallel: ParallelMap
) -> WindowedMetric:
    """Return the windowed metric whose aggregates start at this position, with its value on every joint draw.

    The metric is one such as sum(x) / sum(sum(x)) OVER (). In a joint draw a unit has one weight in all the groups, so
    DuckDB can run the window over each draw's aggregates.
    """
    population = job.spec.population
    arms = [
        (number, arm)
        for number, group in joint.groups.items()
        for arm in (group.units if population.variant else [None])
    ]
    if len(arms) > limits.QUERY_GROUPS:
        raise DuckbootError(
            f"A window takes up to {limits.QUERY_GROUPS:,} groups, not {len(arms):,}. Use coarser ones."
        )
    answers = {number: list(group.answers) for number, group in joint.groups.items()}
    counts = [(number, answer) for number in answers for answer in answers[number] if answer.metric == position]
    figure_count = len(counts) * (_FIGURES_PER_COMPARISON if population.variant else 1)
    inputs = _window_inputs(joint, arms, position, over)
    drawn = draw_inputs(joint, job.spec.inference.resamples, inputs, len(over.aggregates), figure_count, in_parallel)
    places = np.arange(len(arms))
    # A draw may leave a group with no rows. With assignments it stays, since its units count even without events.
    may_vanish = places if population.by and population.assignments is None else places[:0]
    with private.cursor(sealed=True) as cursor:
        job.evaluator.macros.create(cursor)
        labels = _labels_table(job, context, arms)
        cursor.register("duckboot_labels", labels)
        sql = _window_sql(over, labels)
        function: FigureFunction = Lateral(cursor, sql, PLACE, ["duckboot_value"], places, may_vanish)
        if population.variant:
            place_of = {arm: place for place, arm in enumerate(arms)}
            pairs = [
                (place_of[group, count.row.variant], place_of[group, count.row.control]) for group, count in counts
            ]
            function = partial(_with_differences, function, np.array(pairs, int).reshape(-1, 2))
        figures = draw_figures(drawn, function, figure_count, lambda _: job.advance(0))
    return WindowedMetric(position, over, counts, answers, figures, in_parallel)


def _with_differences(function: FigureFunction, pairs: Integers, values: Floats) -> Floats:
    """Return the variant's figure, the control's and their difference for each pair in turn, as [figure, draw].

    `pairs` has the positions of each variant and its control among the figures of `function`.
    """
    variant, control = function(values)[pairs.T]
    return np.stack([variant, control, variant - control], axis=1).reshape(-1, values.shape[-1])


def _window_inputs(joint: JointResamples, arms: list[GroupArm], position: int, over: OverGroups) -> list[Input | None]:
    """Return the window's aggregates for each arm in turn. An arm's first is its count of rows.

    The window is run on draws of these. `position` is that of the first among the plan's metrics. The count tells
    whether a group is present in a draw, even if the window does not read it.
    """
    spec = joint.job.spec
    counts_are_whole = not spec.sampling.weight and spec.inference.scheme != "bayesian"
    inputs: list[Input | None] = []
    for group, arm in arms:
        addresses = [Address(group, position + slot, arm) for slot in range(len(over.aggregates))]
        count, *others = (Input(_aggregate_row(joint, address), address) for address in addresses)
        inputs += [replace(count, is_integer=counts_are_whole, is_read=over.counts_rows), *others]
    return inputs


def _aggregate_row(joint: JointResamples, address: Address) -> Interval:
    """Return an aggregate's row as `ci` gives it.

    One arm of a comparison has no such row, so it gets one with its estimate and the flags of its comparisons.

    A window over the aggregate takes its flags and its number of units from this row.
    """
    rows = [answer.row for answer in joint.groups[address.group].answers if answer.metric == address.metric]
    if address.arm is None:
        return rows[0]
    arm = joint.arm(*address)
    estimate = float(arm.statistic.estimate[0, 0])
    row = blank_row(joint.job.spec.inference)
    row.estimate, row.units = estimate if np.isfinite(estimate) else None, int(arm.units[0])
    if arm.arm_blocker:
        row.add(arm.arm_blocker)
    for comparison in rows:
        if address.arm in (comparison.variant, comparison.control) and comparison.std_error is not None:
            for note in comparison.notes:
                if note.flag and note.flag not in _FLAGS_OF_COMPARISON:
                    row.add(note)
    return row


def _labels_table(job: Job, context: Context, arms: list[GroupArm]) -> pa.Table:
    """Return each arm's place, its label and its group's `by` columns, by which a window may order or partition."""
    columns = {PLACE: pa.array(range(len(arms)), pa.int64()), _ARM: pa.array([arm for _, arm in arms], pa.string())}
    if context.groups is not None:
        row_of_group = {group: row for row, group in enumerate(context.order)}
        keys = context.groups.drop_columns("_group").take([row_of_group[group] for group, _ in arms])
        columns |= dict(zip(group_names(job.spec), keys.columns, strict=True))
    return pa.table(columns)


def _window_sql(over: OverGroups, labels: pa.Table) -> str:
    """Return the query that gives the window's value for each group and arm in one draw.

    An ENUM comes through Arrow as text with a dictionary, so it is cast back, to get its order again.
    """
    items = []
    for name, column in zip(labels.column_names, labels.columns, strict=True):
        words = column.chunk(0).dictionary.to_pylist() if pa.types.is_dictionary(column.type) else []
        cast = f"::ENUM({', '.join(map(literal, words))})" if words else ""
        items.append(f"{identifier(name)}{cast} AS {identifier(name)}")
    groups = f"(SELECT {', '.join(items)} FROM duckboot_labels) JOIN {DRAWS} USING ({PLACE})"
    value = syntax.render(_partition_by_arm(over.expression))
    return f"SELECT {PLACE}, {value} AS duckboot_value FROM {groups} WHERE {OWN_DRAW}"


def _partition_by_arm(node: Node) -> Node:
    """Return the expression with each of its windows partitioned by arm too, so that no window mixes the arms."""
    node = syntax.map_children(node, _partition_by_arm)
    if syntax.kind(node) != "WINDOW":
        return node
    return syntax.with_partitions(node, [syntax.reference(_ARM), *syntax.window(node).partitions])
