"""Judges a sample of ids, wherever it was drawn: the request is run on it once by row and once by id."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.ids import clustering
from duckboot.ids.columns import is_named_id
from duckboot.request.spec import Spec
from duckboot.support.arrays import Floats

_RESAMPLES = 2_000  # enough for a standard error
ResultKey = tuple[Any, str, str]  # a result row's group, metric and variant
# Runs a request on a sample, and gives the replicates of each row's estimate or difference.
Resampler = Callable[[Spec, pa.Table], Mapping[ResultKey, Floats]]


@dataclass(frozen=True)
class Widening:
    """How many times as wide a metric's intervals are once rows that belong together are resampled together."""

    metric: str
    factor: float
    everywhere: bool  # whether it holds for the groups as a whole, and so for those outside the sample too
    groups: frozenset[Any]  # the groups in which it is known to hold


def judge_ids(
    spec: Spec, groups: Collection[int], candidates: pa.Table, sample: pa.Table, resample: Resampler
) -> list[tuple[str, Widening]]:
    """Return each id that widens a metric, with the widening and all those of the result's `groups` that it holds in.

    The widest come first, since of several nested ids that one is the unit. `candidates` has the `_name` and `_type` of
    each `_candidate` in each sampled `_group`, and `sample` the rows that were drawn for them.
    """
    sampled_groups = set(candidates["_group"].to_pylist())
    columns = {row["_candidate"]: (row["_name"], row["_type"]) for row in candidates.to_pylist()}
    judged = []
    for number, (name, kind) in sorted(columns.items()):
        rows = sample.filter(sample["_candidate"].to_numpy() == number)
        row_groups, ids = rows["_group"].to_numpy(), rows["_id"].to_numpy()
        repeating = [group for group in np.unique(row_groups) if clustering.repeats(ids[row_groups == group])]
        if not (repeating and is_named_id(name, kind)):
            continue
        not_cleared = frozenset(groups) - (sampled_groups - set(map(int, repeating)))
        for widening in _judge_candidate(spec, name, rows.filter(np.isin(row_groups, repeating)), resample):
            judged.append((name, replace(widening, groups=not_cleared) if widening.everywhere else widening))
    return sorted(judged, key=lambda entry: -entry[1].factor)


def _judge_candidate(spec: Spec, column: str, sample: pa.Table, resample: Resampler) -> list[Widening]:
    """Return the metrics that widen when one candidate's sample is resampled by id, and not by row.

    A column with few values merely labels the rows. In a comparison, an id counts only if its rows keep to an arm.
    """
    variant = spec.population.variant
    groups, ids = sample["_group"].to_numpy(), clustering.codes(sample["_id"].to_numpy())
    arms = np.zeros(len(sample), int)
    if variant:
        arms = sample["_arm"].cast(pa.string()).combine_chunks().dictionary_encode().indices.to_numpy().astype(int)
    if (clustering.count_distinct(arms, ids) >= clustering.FEWEST_IDS).sum() < (2 if variant else 1):
        return []
    blocks, strata = clustering.codes(groups), tuple[str, ...]()
    if spec.sampling.strata:
        within_strata = clustering.codes(blocks, sample["_stratum"].to_numpy())
        # An id that lies in several strata cannot be resampled within them.
        if clustering.count_distinct(within_strata, ids).sum() == clustering.count_distinct(blocks, ids).sum():
            blocks, strata = within_strata, ("_stratum",)
    if variant and not clustering.shares_an_arm(ids, arms, blocks):
        return []
    degrees = {
        int(group): clustering.degrees_of_freedom(ids[groups == group], arms[groups == group])
        for group in np.unique(groups)
    }
    # The sample's order varies with the threads, and a large sample is pooled by position.
    sample = sample.take(np.argsort(sample["_draw"].to_numpy())).rename_columns({"_id": column})
    by_row, by_id = (resample(_sample_request(spec, unit, strata), sample) for unit in ((), (column,)))
    ratios = {key: clustering.spread_ratio(by_row[key], by_id[key]) for key in by_row if key in by_id}
    return find_widenings(ratios, degrees, {key: len(replicates) for key, replicates in by_id.items()})


def _sample_request(spec: Spec, unit: tuple[str, ...], strata: tuple[str, ...]) -> Spec:
    """Return the request as it is run on a sample, whose rows are chosen and grouped already, for replicates alone."""
    return spec.changed(
        by=("_group",),
        where=None,
        unit=unit,
        strata=strata,
        variant=spec.population.variant and "_arm",
        method="percentile",
        resamples=min(spec.inference.resamples, _RESAMPLES),
        exact=False,
        test="bootstrap",
        heterogeneity=False,
        event_time=None,
        as_of=None,
        sequential=None,
    )


def find_widenings(
    ratios: Mapping[ResultKey, float], degrees: Mapping[Any, float], resamples: Mapping[ResultKey, int]
) -> list[Widening]:
    """Return the metrics whose standard errors grow beyond chance, in some groups or in all together.

    `ratios` has each row's error by cluster over its error by row, and `degrees` the degrees of freedom of each group's
    variance by cluster. A widening's factor is the median ratio of the groups that it holds in.
    """
    by_metric: dict[tuple[str, str], dict[Any, float]] = {}
    for (group, metric, variant), ratio in ratios.items():
        by_metric.setdefault((metric, variant), {})[group] = ratio
    # Each group is tested alone, and several are tested together too.
    tests = len(ratios) + sum(len(by_group) > 1 for by_group in by_metric.values())
    widenings = []
    for (metric, variant), by_group in by_metric.items():
        factors, group_degrees = np.array([*by_group.values()]), np.array([degrees[group] for group in by_group])
        fewest = min(resamples[group, metric, variant] for group in by_group)
        alone, together = clustering.significant_ratios(factors, group_degrees, fewest, tests)
        if together or alone.any():
            groups = frozenset(group for group, widens in zip(by_group, alone, strict=True) if widens)
            factor = float(np.median(factors if together else factors[alone]))
            widenings.append(Widening(metric, factor, together, groups))
    return widenings
