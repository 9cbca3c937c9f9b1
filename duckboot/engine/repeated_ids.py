"""Applies the id check in `ids/` to a request: tells its statement the candidates, and flags its rows."""

from dataclasses import replace
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.engine.runs import AnalysedRun, Keep, analyse_source
from duckboot.engine.statement import Statement
from duckboot.ids.columns import assumes_independence, candidates, unreadable_columns
from duckboot.ids.judging import ResultKey, judge_ids
from duckboot.ids.screening import ids_in_doubt
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison
from duckboot.sources import Source
from duckboot.support import private
from duckboot.support.arrays import Floats


def with_ids(connection: duckdb.DuckDBPyConnection, statement: Statement) -> Statement:
    """Return the statement, told which columns of its source may be ids, and with a note on any that cannot be read."""
    spec, source = statement.spec, statement.source
    if not assumes_independence(spec):
        return statement
    if source.columns is not None and not candidates(spec, dict.fromkeys(source.columns, "VARCHAR")):
        return statement  # no name is an id's, whatever its type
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


def flag_repeated_ids(run: AnalysedRun) -> None:
    """Flag each row whose interval the run's sample of ids shows to be too narrow. A comparison loses its verdict."""
    ids, sample = run.context.ids, run.context.id_sample
    if ids is None or sample is None:
        return
    for column, widening in judge_ids(run.job.spec, run.groups, ids, sample, partial(_resample, run)):
        note = Note("repeated_id", column=column, factor=widening.factor)
        for row in (
            answer.row for number in run.groups.keys() & widening.groups for answer in run.groups[number].answers
        ):
            if row.metric != widening.metric or row.std_error is None or "repeated_id" in row.flags:
                continue
            if isinstance(row, Comparison):
                row.invalidate(note)
            else:
                row.add(note)


def _resample(run: AnalysedRun, spec: Spec, sample: pa.Table) -> dict[ResultKey, Floats]:
    """Return the replicates of each row of `spec`, run on a sample that holds the inputs of `run`'s metrics."""
    job = run.job
    statement = Statement(
        spec, Source("sample", rows=len(sample)), evaluated=job.plan.layout.inputs, macros=job.evaluator.macros
    )
    with private.cursor(sealed=True) as cursor:
        cursor.register("sample", sample)
        again = analyse_source(cursor, statement, run.scheduler, Keep.OWN_REPLICATES)
    named = again.context.groups
    assert named is not None
    return {
        (label, answer.row.metric, getattr(answer.row, "variant", "")): _effect(answer.replicates)
        for number, label in zip(named["_group"].to_pylist(), named["_by0"].to_pylist(), strict=True)
        for answer in again.groups[number].answers
        if answer.row.std_error is not None and answer.replicates is not None
    }


def _effect(replicates: Floats) -> Floats:
    """Return the finite replicates of an estimate or, given those of two arms, of their difference."""
    values = replicates[0] - replicates[1] if len(replicates) == 2 else replicates[0]
    return values[np.isfinite(values)]
