"""Several experiments from one log. Each is read as a test of its own, and their rows are set one after another."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.analysis.job import Answer
from duckboot.cells.clauses import select, where
from duckboot.cells.logs.column_ownership import conjuncts, paths
from duckboot.engine.context import Context
from duckboot.engine.execution import connected, watched
from duckboot.engine.failures import explained
from duckboot.engine.readout import FinishedRun
from duckboot.metrics import syntax
from duckboot.metrics.groups import as_column
from duckboot.metrics.maturity import ASSIGNMENTS
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import Spec
from duckboot.results.listing import fetched
from duckboot.results.rows import Comparison
from duckboot.sources import opened
from duckboot.support.sql_text import identifier, literal, recoverable


def read_each(
    spec: Spec,
    source: Any,
    reading: FileOptions,
    connection: duckdb.DuckDBPyConnection | None,
    read_one: Callable[[Spec], FinishedRun],
) -> FinishedRun:
    """Return one run with the rows of every experiment, in which the column `experiment` is the first of `by`.

    `read_one` gives the finished run of a request whose `where` picks one experiment. One that cannot be read gets
    flagged rows. If none can, the first one's error is raised.
    """
    population = spec.population
    column = identifier(population.experiment or "")
    if population.assignments is not None:
        source, column = population.assignments, f"{ASSIGNMENTS}.{column}"
    names = _list_experiments(spec, source, reading, connection)
    outcomes: list[FinishedRun | DuckbootError] = []
    for name in names["text"].to_pylist():
        conditions = [f"{column}::VARCHAR = {literal(name)}", *map(syntax.render, conjuncts(population.where))]
        try:
            outcomes.append(read_one(spec.changed(experiment=None, where=" AND ".join(conditions))))
        except UsageError:
            raise
        except DuckbootError as error:
            outcomes.append(error)
    errors = [outcome for outcome in outcomes if isinstance(outcome, DuckbootError)]
    if len(errors) == len(outcomes):
        raise errors[0]
    return _joined(spec, names["label"], outcomes)


def _list_experiments(
    spec: Spec, source: Any, reading: FileOptions, connection: duckdb.DuckDBPyConnection | None
) -> pa.Table:
    """Return each experiment's `label` and its `text`, in order, if `where` does not rule it out by name."""
    name = spec.population.experiment or ""
    column = identifier(name)
    conditions = [f"{column} IS NOT NULL"]
    for conjunct in conjuncts(spec.population.where):
        if paths(conjunct) and all(path in ([name.lower()], [ASSIGNMENTS, name.lower()]) for path in paths(conjunct)):
            conditions.append(syntax.render(conjunct))
    with connected(connection) as chosen, opened(source, chosen, reading) as rows:
        values = select([f"DISTINCT {column} AS label"], f"FROM {rows.sql} AS {ASSIGNMENTS}", where(conditions))
        query = f"SELECT label, label::VARCHAR AS text FROM ({values}) ORDER BY 1 ASC LIMIT {limits.EXPERIMENTS + 1}"
        try:
            names = watched(chosen, lambda: fetched(chosen.sql(recoverable(query))))
        except duckdb.Error as error:
            raise explained(error, spec.given()) from None
    if not len(names):
        raise DuckbootError(f"No row names an experiment in {name!r}. Check that column, and [[where]].")
    if len(names) > limits.EXPERIMENTS:
        raise DuckbootError(
            f"[[experiment]] column {name!r} has over {limits.EXPERIMENTS:,} values. Pick some of them with [[where]]."
        )
    return names


def _joined(spec: Spec, names: pa.ChunkedArray, outcomes: list[FinishedRun | DuckbootError]) -> FinishedRun:
    """Return the experiments' runs as one. Their groups get new ids, and each experiment's name before their labels."""
    model = next(outcome for outcome in outcomes if isinstance(outcome, FinishedRun))
    answers: list[tuple[int, Answer[Any]]] = []
    labels, owners = [], list[int]()
    for position, outcome in enumerate(outcomes):
        if isinstance(outcome, FinishedRun):
            ids = {group: len(owners) + offset for offset, group in enumerate(outcome.context.order)}
            answers += [(ids[group], answer) for group, answer in outcome.answers]
            labels.append(outcome.context.groups)
            owners += [position] * len(ids)
        else:
            answers += [(len(owners), answer) for answer in _unread_rows(model, outcome)]
            labels.append(model.context.groups and model.context.groups.take(pa.nulls(1, pa.int64())))
            owners.append(position)
    by = model.spec.population.by
    columns = {"_group": pa.array(range(len(owners))), "_by0": names.take(owners)}
    for position in range(len(by)):
        columns[f"_by{position + 1}"] = pa.concat_tables(labels)[f"_by{position}"]
    whole = spec.changed(by=(as_column(spec.population.experiment or ""), *by))
    return FinishedRun(replace(model.job, spec=whole), answers, Context(pa.table(columns)), model.budget, None)


def _unread_rows(model: FinishedRun, error: DuckbootError) -> list[Answer[Comparison]]:
    """Return an empty row for each metric of an experiment that could not be read, with the error as its note."""
    usual, answers = model.answers[-1][1].row, []  # a report needs every row to have a control, and a look's date
    settings: dict[str, Any] = {"level": usual.level, "resamples": usual.resamples, "seed": usual.seed}
    for position, name in dict.fromkeys((answer.metric, answer.row.metric) for _, answer in model.answers):
        row = Comparison(metric=name, variant="", control=usual.control, look=usual.look, **settings)
        row.invalidate(Note("unreadable_experiment", reason=str(error)))
        if model.spec.decision.goals:
            row.set_decision("invalid", row.notes.copy())
        answers.append(Answer(row, position))
    return answers
