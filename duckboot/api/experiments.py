"""Several experiments from one log. Each is read as a test of its own, and their rows are set one after another."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import duckdb
import pyarrow as pa

from duckboot.analysis.job import Answer
from duckboot.engine.context import Context
from duckboot.engine.execution import connected, watched
from duckboot.engine.experiments import listing_sql, request_of_one, unread_rows, with_experiment_as_group
from duckboot.engine.failures import explained
from duckboot.engine.readout import FinishedRun
from duckboot.metrics.maturity import ASSIGNMENTS
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import Spec
from duckboot.results.listing import fetched
from duckboot.sources import opened
from duckboot.support.sql_text import identifier, literal, recoverable

T = TypeVar("T")


class Experiments(NamedTuple):
    """These are the experiments that a log holds, in order."""

    labels: pa.ChunkedArray  # in the type of their column
    texts: list[str]  # each label as the engine prints it
    unnamed_rows: int  # the rows of the log whose experiment is NULL


def list_experiments(
    spec: Spec, source: Any, reading: FileOptions, connection: duckdb.DuckDBPyConnection | None
) -> Experiments:
    """Return the experiments in a request's assignments, or else in its source, that `where` does not rule out."""
    log = source if spec.population.assignments is None else spec.population.assignments
    with connected(connection) as chosen, opened(log, chosen, reading) as rows:
        try:
            listed = watched(chosen, lambda: fetched(chosen.sql(recoverable(listing_sql(spec, rows)))))
        except duckdb.Error as error:
            raise explained(error, spec.given()) from None
    count = len(listed) - listed["text"].null_count
    named, unnamed = listed[:count], listed[count:]
    return Experiments(named["label"], named["text"].to_pylist(), sum(unnamed["size"].to_pylist()))


def try_each(spec: Spec, experiments: Experiments, read_one: Callable[[Spec], T]) -> list[T | DuckbootError]:
    """Return what `read_one` gives for each experiment's own request, or the error that it raised.

    If no experiment can be read, the fault is likely the request's, and the first error is raised.
    """
    column = identifier(spec.population.experiment or "")
    if spec.population.assignments is not None:
        column = f"{ASSIGNMENTS}.{column}"
    outcomes: list[T | DuckbootError] = []
    for text in experiments.texts:
        try:
            outcomes.append(read_one(request_of_one(spec, f"{column}::VARCHAR = {literal(text)}")))
        except UsageError:
            raise
        except DuckbootError as error:
            outcomes.append(error)
    errors = [outcome for outcome in outcomes if isinstance(outcome, DuckbootError)]
    if len(errors) == len(outcomes):
        raise errors[0]
    return outcomes


def read_each(spec: Spec, experiments: Experiments, read_one: Callable[[Spec], FinishedRun]) -> FinishedRun:
    """Return one run with the rows of every experiment, in which the column `experiment` is the first of `by`.

    `read_one` gives the finished run of a request whose `where` picks one experiment. One that cannot be read gets
    flagged rows. The groups get new ids, and each experiment's name before their labels.
    """
    outcomes = try_each(spec, experiments, read_one)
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
            answers += [(len(owners), answer) for answer in unread_rows(model.spec, outcome)]
            labels.append(model.context.groups and model.context.groups.take(pa.nulls(1, pa.int64())))
            owners.append(position)
    if experiments.unnamed_rows:
        for _, answer in answers:
            answer.row.add(Note("null_in_rows", rows=experiments.unnamed_rows, column=spec.population.experiment))
    by = model.spec.population.by
    columns = {"_group": pa.array(range(len(owners))), "_by0": experiments.labels.take(owners)}
    for position in range(len(by)):
        columns[f"_by{position + 1}"] = pa.concat_tables(labels)[f"_by{position}"]
    whole = with_experiment_as_group(spec.changed(by=by))
    return FinishedRun(replace(model.job, spec=whole), answers, Context(pa.table(columns)), model.budget, None)
