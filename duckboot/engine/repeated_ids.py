"""Applies the id check in `ids/` to a request: tells its statement the candidates, and widens its rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.analysis.design.contrasts import Contrast
from duckboot.analysis.design.joint import JointResamples
from duckboot.analysis.job import Answer, Group
from duckboot.analysis.rows.id_widening import widen_for_id
from duckboot.cells.sql_fragments import unit_key
from duckboot.engine.cell_source import decode_cells
from duckboot.engine.runs import AnalysedRun, Keep, analyse_source
from duckboot.engine.statement import Statement
from duckboot.ids.columns import candidates, leaves_ids_open, unreadable_columns
from duckboot.ids.judging import AssignedId, IdEffect, Replicates, ResultKey, assigned_ids, judge_ids
from duckboot.ids.screening import ids_assigned_whole, ids_in_doubt
from duckboot.metrics.groups import group_names, resolve_groups
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.resampling.design import Design
from duckboot.results.rows import Comparison
from duckboot.samples.cells import Cells
from duckboot.sources import Source
from duckboot.support import private
from duckboot.support.arrays import Floats
from duckboot.support.sql_text import identifier

IdEffects = Mapping[ResultKey, IdEffect]


def with_ids(connection: duckdb.DuckDBPyConnection, statement: Statement, types: Mapping[str, str]) -> Statement:
    """Return the statement, told which columns may be ids, and with a note on any that cannot be read.

    `types` has the columns of the statement's `checked_source`.
    """
    ids = candidates(statement.spec, types) if leaves_ids_open(statement.spec) else []
    if unreadable := unreadable_columns(connection, statement.checked_source, ids):
        statement = replace(statement, own_notes=(*statement.own_notes, Note("unreadable_ids", columns=unreadable)))
    return replace(statement, ids=tuple(name for name in ids if name not in unreadable))


def screened(connection: duckdb.DuckDBPyConnection, statement: Statement) -> Statement:
    """Return the statement, with only those of its ids that a cheap look leaves in doubt."""
    spec, ids = statement.spec, statement.ids
    if not ids:
        return statement
    if statement.assignments:
        return replace(statement, ids=ids_assigned_whole(connection, spec, statement.assignments, ids))
    return replace(statement, ids=ids_in_doubt(connection, spec, statement.source, ids))


def find_id_effects(run: AnalysedRun) -> IdEffects:
    """Return an id's effect on each row whose interval the run's sample of ids shows to be too narrow.

    A sequential test is sampled as of its last look, and each group's earlier looks take the same effect.
    """
    ids, sample = run.context.ids, run.context.id_sample
    if ids is None or sample is None:
        return {}
    with np.errstate(all="ignore"):
        effects = judge_ids(run.job.spec, run.groups, ids, sample, partial(_resample, run))
    looks, sampled = run.context.looks, set(ids["_group"].to_pylist())
    for (group, metric, arms), effect in list(effects.items()):
        if group in sampled and group in looks:
            effects |= {(other, metric, arms): effect for other in looks if looks[other][1] == looks[group][1]}
    return effects


def find_assigned_id(run: AnalysedRun, effects: IdEffects) -> AssignedId | None:
    """Return the id whose values the check of the arms' sizes must count, or None if it is to count rows or units.

    A `unit` is believed to be what was dealt to the arms, unless an id that holds several has widened some row.
    """
    spec, ids, sample = run.job.spec, run.context.ids, run.context.id_sample
    if ids is None or sample is None or not spec.population.variant:
        return None
    widening = {column for effect in effects.values() for column in effect.columns}
    assigned = assigned_ids(spec, ids, sample)
    return next((each for each in assigned if each.column in widening or not spec.sampling.unit), None)


def widen_rows(spec: Spec, groups: Mapping[int, Group], effects: IdEffects) -> None:
    """Give each row on which an id has an effect the id's wider interval."""
    if not effects:
        return
    for number, group in groups.items():
        for answer in group.answers:
            if effect := effects.get(_result_key(number, answer)):
                with np.errstate(all="ignore"):
                    widen_for_id(answer, effect, spec)


def _result_key(group: int, answer: Answer[Any]) -> ResultKey:
    row = answer.row
    return group, row.metric, (row.variant, row.control) if isinstance(row, Comparison) else ()


def _resample(
    run: AnalysedRun, spec: Spec, sample: pa.Table, column: str, fixes_count: bool
) -> tuple[Replicates, Replicates]:
    """Return the replicates of each row of `spec` by its own rows or units, and then by the id `column`.

    The sample holds that as `_id`, and the inputs of `run`'s metrics. Units stay as they are, so that a metric of their
    own aggregates keeps its meaning, and the units of one id share their weights. `fixes_count` takes out of a
    total the noise in its number of such units.
    """
    if plan(spec).has_windows:
        spec, sample = _with_labels(run, spec, sample)
    if not spec.sampling.unit:
        sample, as_unit = sample.rename_columns({"_id": column}), spec.changed(unit=(column,))
        return _replicates_as_asked(run, spec, sample), _replicates_as_asked(run, as_unit, sample)
    again = _run_on_sample(run, spec, sample, Keep.CELLS)
    with private.cursor(sealed=True) as cursor:
        cursor.register("sample", sample)
        key, id_key = unit_key([identifier(name) for name in spec.sampling.unit]), unit_key(["_id"])
        owners = cursor.sql(f"SELECT {key} AS key, min({id_key}) AS id FROM sample GROUP BY 1 ORDER BY 1").fetchnumpy()
    by_unit, by_id = _kept_cells(again), {}
    for group, cells in by_unit.items():
        assert cells.keys is not None
        by_id[group] = replace(cells, keys=owners["id"][np.searchsorted(owners["key"], cells.keys)])
    kind = _FixedCountResamples if fixes_count else JointResamples
    return _joint_replicates(again, by_unit, kind), _joint_replicates(again, by_id, kind)


def _run_on_sample(run: AnalysedRun, spec: Spec, sample: pa.Table, keep: Keep) -> AnalysedRun:
    job, source = run.job, Source("sample", rows=len(sample))
    statement = Statement(spec, source, evaluated=job.plan.layout.inputs, macros=job.evaluator.macros)
    with private.cursor(sealed=True) as cursor:
        cursor.register("sample", sample)
        return analyse_source(cursor, statement, run.scheduler, keep)


def _kept_cells(run: AnalysedRun) -> dict[int, Cells]:
    assert run.cells is not None
    return {group: decode_cells({group: list(chunks)}) for group, chunks in run.cells.items()}


def _apply_windows(run: AnalysedRun, joint: JointResamples) -> None:
    """Put each windowed metric's rows in place of its aggregates', in the groups of these joint resamples."""
    from duckboot.engine.over_groups import replace_aggregates_with_windows  # it would slow every command's start

    replace_aggregates_with_windows(run.job, joint, run.context, run.scheduler.map)


def _replicates_as_asked(run: AnalysedRun, spec: Spec, sample: pa.Table) -> Replicates:
    """Return the replicates that each row of `spec` has from its own run on the sample."""
    again = _run_on_sample(run, spec, sample, Keep.OWN_REPLICATES)
    if again.job.plan.has_windows:
        _apply_windows(again, JointResamples(again.job, _kept_cells(again), again.groups))
    draws = {
        number: [answer.derived()[:, :-1] if answer.derived else answer.replicates for answer in group.answers]
        for number, group in again.groups.items()
    }
    return _by_result_key(again, draws)


class _FixedCountResamples(JointResamples):
    """These joint resamples take out of a total the noise in its number of units, however unevenly ids hold them."""

    def design(self, group: int, contrast: Contrast) -> Design:
        design, members = super().design(group, contrast), []
        for member in design.members:
            if member.is_total:
                sizes = design.placed(member, np.ones(member.columns.shape[1:]))
                member = replace(member, sizes=sizes, surplus=sizes)
            members.append(member)
        return replace(design, members=tuple(members))


def _joint_replicates(run: AnalysedRun, cells: dict[int, Cells], kind: type[JointResamples]) -> Replicates:
    """Return the replicates of each of a run's rows when the cells that share a key get the same weights."""
    groups = {number: replace(group, answers=list(group.answers)) for number, group in run.groups.items()}
    joint = kind(run.job, cells, groups)
    if run.job.plan.has_windows:
        _apply_windows(run, joint)
    draws = {number: [row.replicates if row else None for row in joint.group_replicates(number)] for number in groups}
    return _by_result_key(replace(run, groups=groups), draws)


def _by_result_key(run: AnalysedRun, draws: Mapping[int, list[Floats | None]]) -> Replicates:
    """Return the finite ones of the `draws`, which has each group's rows in order, by the keys of the whole result."""
    named, replicates = run.context.groups, {}
    assert named is not None
    for number, label in zip(named["_group"].to_pylist(), named["_by0"].to_pylist(), strict=True):
        for answer, row_draws in zip(run.groups[number].answers, draws[number], strict=True):
            if answer.row.std_error is not None and row_draws is not None:
                replicates[_result_key(label, answer)] = row_draws[:, np.isfinite(row_draws).all(axis=0)]
    return replicates


def _with_labels(run: AnalysedRun, spec: Spec, sample: pa.Table) -> tuple[Spec, pa.Table]:
    """Return a sample's request and rows with the groups' own labels, by which a window may order or partition."""
    names, labels = group_names(run.job.spec), run.context.groups
    if labels is None:
        return spec, sample
    row_of_group = {group: row for row, group in enumerate(run.context.order)}
    labels = labels.drop_columns("_group").take([row_of_group[group] for group in sample["_group"].to_pylist()])
    for name, column in zip(names, labels.columns, strict=True):
        sample = sample.append_column(name, column)
    return resolve_groups(spec.changed(by=("_group", *names)), set(map(str.lower, sample.column_names))), sample
