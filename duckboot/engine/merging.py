"""Gathers the runs of several sources into one, before any is judged."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from duckboot.analysis.experiment.readout import with_every_metric
from duckboot.analysis.job import Group
from duckboot.engine.context import Context
from duckboot.engine.runs import Run


def merged(whole: Run, runs: Sequence[Run]) -> None:
    """Gives `whole`, whose request has all the metrics, the others' rows. Equal labels make the same group."""
    places = {(each.name, each.outputs): place for place, each in enumerate(whole.job.plan.metrics)}
    for run in runs:
        own = [places[each.name, each.outputs] for each in run.job.plan.metrics]
        for number, group in run.groups.items():
            into = whole.groups.setdefault(number, Group([], look=group.look, series=group.series))
            into.answers += [replace(answer, metric=own[answer.metric]) for answer in group.answers]
    for group in whole.groups.values():
        with_every_metric(whole.job, group)
    tables = [run.context.groups for run in runs if run.context.groups is not None]
    whole.context = Context(_distinct(tables) if tables else None)


def _distinct(tables: list[pa.Table]) -> pa.Table:
    """Labels that the sources hold in different types become text."""
    if len({each.schema for each in tables}) > 1:
        mixed = {field.name for field in tables[0].schema if any(field != each.field(field.name) for each in tables)}
        schema = pa.schema(field.with_type(pa.string()) if field.name in mixed else field for field in tables[0].schema)
        tables = [each.cast(schema) for each in tables]
    every = pa.concat_tables(tables)
    return every.take(list({group: place for place, group in enumerate(every["_group"].to_pylist())}.values()))
