"""Applies the id check in `ids/` to a request: tells its statement the candidates, and widens its rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.analysis.design.joint import JointResamples
from duckboot.analysis.job import Answer, Group
from duckboot.analysis.rows.id_widening import widen_for_id
from duckboot.engine.cell_source import decode_cells
from duckboot.engine.over_groups import replace_aggregates_with_windows
from duckboot.engine.runs import AnalysedRun, Keep, analyse_source
from duckboot.engine.statement import Statement
from duckboot.ids.columns import candidates, checks_ids, unreadable_columns
from duckboot.ids.judging import IdEffect, ResultKey, judge_ids
from duckboot.ids.screening import ids_in_doubt
from duckboot.metrics.groups import group_names, resolve_groups
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison
from duckboot.sources import Source
from duckboot.support import private
from duckboot.support.arrays import Floats

IdEffects = Mapping[ResultKey, IdEffect]


def with_ids(connection: duckdb.DuckDBPyConnection, statement: Statement) -> Statement:
    """Return the statement, told which columns of its source may be ids, and with a note on any that cannot be read."""
    spec, source = statement.spec, statement.source
    if source.columns is not None and not candidates(spec, dict.fromkeys(source.columns, "VARCHAR")):
        return replace(statement, ids=())  # no name is an id's, whatever its type
    if not checks_ids(spec):
        return statement
    relation = connection.sql(f"FROM {source.sql}")
    ids = candidates(spec, dict(zip(relation.columns, map(str, relation.types), strict=True)))
    if unreadable := unreadable_columns(connection, source, ids):
        statement = replace(statement, own_notes=(Note("unreadable_ids", columns=unreadable),))
    return replace(statement, ids=tuple(name for name in ids if name not in unreadable))


def screened(connection: duckdb.DuckDBPyConnection, statement: Statement) -> Statement:
    """Return the statement, with only those of its ids that a cheap look leaves in doubt."""
    if not statement.ids:
        return statement
    return replace(statement, ids=ids_in_doubt(connection, statement.spec, statement.source, statement.ids))


def find_id_effects(run: AnalysedRun) -> IdEffects:
    """Return an id's effect on each row whose interval the run's sample of ids shows to be too narrow.

    A sequential test is sampled as of its last look, and each group's earlier looks take the same effect.
    """
    ids, sample = run.context.ids, run.context.id_sample
    if ids is None or sample is None:
        return {}
    effects = judge_ids(run.job.spec, run.groups, ids, sample, partial(_resample, run))
    looks, sampled = run.context.looks, set(ids["_group"].to_pylist())
    for (group, metric, arms), effect in list(effects.items()):
        if group in sampled and group in looks:
            effects |= {(other, metric, arms): effect for other in looks if looks[other][1] == looks[group][1]}
    return effects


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


def _resample(run: AnalysedRun, spec: Spec, sample: pa.Table) -> dict[ResultKey, Floats]:
    """Return the finite replicates of each row of `spec`, run on a sample that holds the inputs of `run`'s metrics."""
    job = run.job
    if plan(spec).has_windows:
        spec, sample = _with_labels(run, spec, sample)
    statement = Statement(
        spec, Source("sample", rows=len(sample)), evaluated=job.plan.layout.inputs, macros=job.evaluator.macros
    )
    with private.cursor(sealed=True) as cursor:
        cursor.register("sample", sample)
        again = analyse_source(cursor, statement, run.scheduler, Keep.OWN_REPLICATES)
    if again.job.plan.has_windows:
        assert again.cells is not None
        cells = {group: decode_cells({group: list(chunks)}) for group, chunks in again.cells.items()}
        with np.errstate(all="ignore"):
            joint = JointResamples(again.job, cells, again.groups)
            replace_aggregates_with_windows(again.job, joint, again.context, run.scheduler.map)
    named, replicates = again.context.groups, {}
    assert named is not None
    for number, label in zip(named["_group"].to_pylist(), named["_by0"].to_pylist(), strict=True):
        for answer in again.groups[number].answers:
            draws = answer.derived()[:, :-1] if answer.derived else answer.replicates
            if answer.row.std_error is not None and draws is not None:
                replicates[_result_key(label, answer)] = draws[:, np.isfinite(draws).all(axis=0)]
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
