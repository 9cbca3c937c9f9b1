"""The rows of a metric with a window. Its aggregates are drawn jointly, and DuckDB runs the window on every draw."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.analysis.derived import comparisons, inputs, outputs
from duckboot.analysis.derived import rows as derived
from duckboot.analysis.derived.inputs import Input, Map
from duckboot.analysis.derived.outputs import Outputs
from duckboot.analysis.design.joint import JointResamples
from duckboot.analysis.job import Answer, Group, Job
from duckboot.analysis.rows.answers import first_columns
from duckboot.engine.context import Context
from duckboot.engine.lateral import DRAWS, OWN_DRAW, PLACE, Lateral
from duckboot.metrics import syntax
from duckboot.metrics.groups import group_names
from duckboot.metrics.over_groups import OverGroups
from duckboot.metrics.plan import rounded
from duckboot.metrics.syntax import Node
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.results.rows import Comparison, Interval
from duckboot.support import private
from duckboot.support.arrays import Floats
from duckboot.support.quoting import identifier, literal

_ARM = "duckboot_arm"
_OF_AGGREGATES = ("zero_control", "no_variation", "undefined_resamples")  # flags of their comparison, not of their arms


@dataclass(frozen=True)
class Windowed:
    position: int  # of its count of rows among the plan's metrics. Its other aggregates follow.
    over: OverGroups
    counts: list[tuple[int, Answer[Any]]]  # that count's rows, each with its group
    outputs: Outputs

    def groups(self, job: Job) -> dict[int, Group]:
        """Its rows, at this job's level."""
        found: dict[int, Group] = {}
        each = len(comparisons.OUTPUTS) if job.spec.population.variant else 1
        figures = derived.figures(self.outputs, range(each * len(self.counts)))
        for place, (group, count) in enumerate(self.counts):
            own = [next(figures) for _ in range(each)]
            answer = (
                self._compared(job, count, own) if job.spec.population.variant else self._estimated(job, count, own[0])
            )
            answer.follows_size, answer.random_count = self.over.degree != 0, count.random_count
            answer.resampled = answer.row.std_error is not None
            answer.derived = partial(self._draws, range(each * place, each * place + min(each, 2)))
            answer.row.resamples = self.outputs.inputs.resamples
            found.setdefault(group, Group([])).answers.append(answer)
        return found

    def _draws(self, places: range) -> Floats:
        return np.array([[*each.replicates, each.estimate] for each in derived.figures(self.outputs, places)])

    def _first_columns(self, job: Job, count: Answer[Any]) -> dict[str, Any]:
        columns = first_columns(job, job.plan.metrics[0], "", count.row.scheme)
        return columns | {"metric": count.row.metric, "block_length": count.row.block_length}

    def _estimated(self, job: Job, count: Answer[Interval], figure: derived.Figure) -> Answer[Interval]:
        row = Interval(**self._first_columns(job, count), n=count.row.n, units=count.row.units)
        answer = Answer(row, self.position)
        row.estimate = figure.estimate if np.isfinite(figure.estimate) else None
        if row.estimate is None:
            row.add(Note("undefined", reason="its window gives none for this group."))
        elif (own := figure.same) and own.level == job.spec.inference.level:
            derived.copy(row, own)
        else:
            derived.fill(answer, figure, job.spec)
        row.estimate, row.low, row.high = (
            rounded(each, self.over.decimals) for each in (row.estimate, row.low, row.high)
        )
        return answer

    def _compared(self, job: Job, count: Answer[Comparison], figures: list[derived.Figure]) -> Answer[Comparison]:
        arms = {name: count.row[name] for name in ("variant", "control", "variant_units", "control_units")}
        answer = Answer(Comparison(**self._first_columns(job, count), **arms), self.position)
        comparisons.fill(answer, figures, job.spec)
        row = answer.row
        row.variant_estimate = rounded(row.variant_estimate, self.over.decimals)
        row.control_estimate = rounded(row.control_estimate, self.over.decimals)
        return answer


def put_in_place(job: Job, joint: JointResamples, context: Context, in_parallel: Map) -> dict[str, Windowed]:
    """Each windowed metric's rows take the place of its aggregates' among the groups' answers."""
    found = {}
    for position, metric in enumerate(job.plan.metrics):
        if metric.over_groups:
            found[metric.name] = _drawn(job, joint, context, position, metric.over_groups, in_parallel)
    for windowed in found.values():
        own = range(windowed.position, windowed.position + len(windowed.over.aggregates))
        for number, group in windowed.groups(job).items():
            kept = [each for each in joint.groups[number].answers if each.metric not in own]
            joint.groups[number].answers = sorted([*kept, *group.answers], key=lambda each: each.metric)
    return found


def _drawn(
    job: Job, joint: JointResamples, context: Context, position: int, over: OverGroups, in_parallel: Map
) -> Windowed:
    groups, slots = joint.groups, len(over.aggregates)
    arms = [
        (number, arm)
        for number, group in groups.items()
        for arm in (group.units if job.spec.population.variant else [None])
    ]
    if len(arms) > limits.QUERY_GROUPS:
        raise DuckbootError(
            f"A window takes up to {limits.QUERY_GROUPS:,} groups, not {len(arms):,}. Use coarser ones."
        )
    each: list[Input | None] = [
        _input(joint, group, position + slot, arm) for group, arm in arms for slot in range(slots)
    ]
    for own in filter(None, each[::slots]):
        own.is_read, own.is_whole = (
            over.counts_rows,
            not job.spec.sampling.weight and job.spec.inference.scheme != "bayesian",
        )
    counts = [(number, a) for number, group in groups.items() for a in group.answers if a.metric == position]
    count = len(counts) * (len(comparisons.OUTPUTS) if job.spec.population.variant else 1)
    drawn = inputs.drawn(joint, job.spec.inference.resamples, each, slots, count, in_parallel)
    places = np.arange(len(arms))
    with private.cursor(sealed=True) as cursor:
        job.evaluator.macros.create(cursor)
        labels = _labels(job, context, arms)
        cursor.register("duckboot_labels", labels)
        # With assignments a group has its idle units, whether or not any has events.
        may_vanish = places if job.spec.population.by and job.spec.population.assignments is None else places[:0]
        function: outputs.Function = Lateral(cursor, _sql(over, labels), PLACE, ["duckboot_value"], places, may_vanish)
        if job.spec.population.variant:
            index = {arm: place for place, arm in enumerate(arms)}
            pairs = [(index[group, each.row.variant], index[group, each.row.control]) for group, each in counts]
            function = partial(comparisons.compared, function, np.array(pairs, int).reshape(-1, 2))
        return Windowed(position, over, counts, outputs.evaluated(drawn, function, count, lambda _: job.advance(0)))


def _input(joint: JointResamples, group: int, position: int, label: str | None) -> Input:
    spec, rows = joint.job.spec, [each.row for each in joint.groups[group].answers if each.metric == position]
    if label is None:
        return Input(rows[0], (group, position, None))
    arm = joint.arm(group, position, label)
    estimate = float(arm.statistic.estimate[0, 0])
    own = Interval(
        metric="",
        level=spec.inference.level,
        resamples=spec.inference.resamples,
        seed=spec.inference.seed,
        units=int(arm.units[0]),
    )
    own.estimate = estimate if np.isfinite(estimate) else None
    if arm.obstacle:
        own.add(arm.obstacle)
    for row in (each for each in rows if label in (each.variant, each.control) and each.std_error is not None):
        for note in row.notes:
            if note.flag and note.flag not in _OF_AGGREGATES:
                own.add(note)
    return Input(own, (group, position, label))


def _labels(job: Job, context: Context, arms: list[tuple[int, str | None]]) -> pa.Table:
    columns = {PLACE: pa.array(range(len(arms)), pa.int64()), _ARM: pa.array([arm for _, arm in arms], pa.string())}
    if context.groups is not None:
        places = {group: place for place, group in enumerate(context.order)}
        own = context.groups.drop_columns("_group").take([places[group] for group, _ in arms])
        columns |= dict(zip(group_names(job.spec), own.columns, strict=True))
    return pa.table(columns)


def _sql(over: OverGroups, labels: pa.Table) -> str:
    """An ENUM comes through Arrow as text with a dictionary, and must get its order back."""
    items = []
    for name, column in zip(labels.column_names, labels.columns, strict=True):
        words = column.chunk(0).dictionary.to_pylist() if pa.types.is_dictionary(column.type) else []
        cast = f"::ENUM({', '.join(map(literal, words))})" if words else ""
        items.append(f"{identifier(name)}{cast} AS {identifier(name)}")
    groups = f"(SELECT {', '.join(items)} FROM duckboot_labels) JOIN {DRAWS} USING ({PLACE})"
    return f"SELECT {PLACE}, {syntax.render(_by_arm(over.expression))} AS duckboot_value FROM {groups} WHERE {OWN_DRAW}"


def _by_arm(node: Node) -> Node:
    node = syntax.mapped(node, _by_arm)
    if syntax.kind(node) != "WINDOW":
        return node
    return syntax.with_partitions(node, [syntax.reference(_ARM), *syntax.window(node).partitions])
