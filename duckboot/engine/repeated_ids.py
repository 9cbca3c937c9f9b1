"""Flags the rows whose interval is too narrow because an id repeats and no `unit` is given.

The request is run again on the statement's sample of ids, once by row and once by id.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.cells.ids import is_named_id
from duckboot.engine.runs import AnalysedRun, Keep, analyse_source
from duckboot.engine.statement import Statement
from duckboot.inference import clustering
from duckboot.notes import Note
from duckboot.results.rows import Comparison, Interval
from duckboot.sources import Source
from duckboot.support import private
from duckboot.support.arrays import Floats, Integers

_RESAMPLES = 2_000  # enough for a standard error
Key = tuple[Any, str, str]  # a row's group, metric and variant


@dataclass(frozen=True)
class Widening:
    """How many times as wide a metric's intervals are once resampled by an id."""

    metric: str
    factor: float
    everywhere: bool  # whether it holds for the groups as a whole, and so for those outside the sample too
    groups: frozenset[Any]  # where it holds on the group's own evidence


def flag_repeated_ids(run: AnalysedRun) -> None:
    context = run.context
    if context.ids is None or context.id_sample is None:
        return
    seen = set(context.ids["_group"].to_pylist())
    columns = {each["_candidate"]: each for each in context.ids.to_pylist()}
    found: list[tuple[Widening, str, set[int]]] = []
    for number, column in sorted(columns.items()):
        if not is_named_id(column["_name"], column["_type"]):
            continue
        sample = _repeating(context.id_sample.filter(context.id_sample["_candidate"].to_numpy() == number))
        if len(sample):
            unaffected = seen - set(sample["_group"].unique().to_pylist())
            found += [(each, column["_name"], unaffected) for each in _judged(run, column["_name"], sample)]
    # Of several nested ids, the one that widens most is the unit.
    for widening, name, unaffected in sorted(found, key=lambda each: -each[0].factor):
        for number, group in run.groups.items():
            if number in widening.groups or (widening.everywhere and number not in unaffected):
                for answer in group.answers:
                    _flag(answer.row, name, widening)


def widenings(given: Mapping[Key, float], degrees: Mapping[Any, float], resamples: Mapping[Key, int]) -> list[Widening]:
    """The metrics whose ratios of errors are beyond chance. `degrees` are those of each group's variance by id."""
    ratios: dict[tuple[str, str], dict[Any, float]] = {}
    for (group, metric, variant), ratio in given.items():
        ratios.setdefault((metric, variant), {})[group] = ratio
    tests = sum(len(each) + (len(each) > 1) for each in ratios.values())
    found = []
    for (metric, variant), each in ratios.items():
        factors, fewest = np.array([*each.values()]), min(resamples[group, metric, variant] for group in each)
        alone, together = clustering.widened(factors, np.array([degrees[group] for group in each]), fewest, tests)
        if together or alone.any():
            groups = frozenset(group for group, widens in zip(each, alone, strict=True) if widens)
            found.append(Widening(metric, float(np.median(factors if together else factors[alone])), together, groups))
    return found


def _flag(row: Interval | Comparison, column: str, widening: Widening) -> None:
    if row.metric != widening.metric or row.std_error is None or "repeated_id" in row.flags:
        return
    note = Note("repeated_id", column=column, factor=widening.factor)
    if isinstance(row, Comparison):
        row.invalidate(note)
    else:
        row.add(note)


def _repeating(sample: pa.Table) -> pa.Table:
    """The rows of the groups in which an id repeats."""
    groups, ids = sample["_group"].to_numpy(), sample["_id"].to_numpy()
    repeating = [each for each in np.unique(groups) if clustering.repeats(ids[groups == each])]
    return sample.filter(np.isin(groups, repeating))


def _judged(run: AnalysedRun, column: str, sample: pa.Table) -> Iterator[Widening]:
    spec = run.job.spec
    groups, ids = sample["_group"].to_numpy(), clustering.codes(sample["_id"].to_numpy())
    arms = _coded(sample["_arm"]) if spec.population.variant else np.zeros(len(sample), int)
    if (clustering.values_in(arms, ids) >= clustering.FEWEST_IDS).sum() < (2 if spec.population.variant else 1):
        return
    blocks = clustering.codes(groups)
    # An id that lies in several strata cannot be resampled within them.
    within = clustering.codes(blocks, sample["_stratum"].to_numpy()) if spec.sampling.strata else blocks
    straddles = clustering.values_in(within, ids).sum() > clustering.values_in(blocks, ids).sum()
    stratified = bool(spec.sampling.strata and not straddles)
    if spec.population.variant and not clustering.shares_an_arm(ids, arms, within if stratified else blocks):
        return
    degrees = {
        int(each): clustering.degrees_of_freedom(ids[groups == each], arms[groups == each])
        for each in np.unique(groups)
    }
    # The sample's order varies with the threads, and a large sample is pooled by position.
    sample = sample.take(np.argsort(sample["_draw"].to_numpy())).rename_columns({"_id": column})
    by_row, by_id = (_rerun(run, sample, unit, stratified) for unit in ((), (column,)))
    ratios = {key: clustering.spread_ratio(by_row[key], by_id[key]) for key in by_row if key in by_id}
    yield from widenings(ratios, degrees, {key: len(each) for key, each in by_id.items()})


def _coded(labels: pa.ChunkedArray) -> Integers:
    return labels.cast(pa.string()).combine_chunks().dictionary_encode().indices.to_numpy().astype(int)


def _rerun(run: AnalysedRun, sample: pa.Table, unit: tuple[str, ...], stratified: bool) -> dict[Key, Floats]:
    """The replicates of each row's estimate or difference."""
    job = run.job
    spec = job.spec.changed(
        by=("_group",),
        where=None,
        unit=unit,
        strata=("_stratum",) * stratified,
        variant=job.spec.population.variant and "_arm",
        method="percentile",
        resamples=min(job.spec.inference.resamples, _RESAMPLES),
        exact=False,
        test="bootstrap",
        heterogeneity=False,
        event_time=None,
        as_of=None,
        sequential=None,
    )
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
    values = replicates[0] - replicates[1] if len(replicates) == 2 else replicates[0]
    return values[np.isfinite(values)]
