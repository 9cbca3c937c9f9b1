"""Judges a sample of ids, wherever it was drawn: if it looks suspect, the request is run on it by row and by id."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.ids import clustering
from duckboot.ids.columns import is_id, is_named_key, unit_parts, with_judged_metrics
from duckboot.ids.sampling import MOST_ROWS, SAMPLE_ROWS
from duckboot.ids.screening import stand_in_terms
from duckboot.metrics.numbers import checked_amount
from duckboot.metrics.plan import plan
from duckboot.request.spec import Decision, Spec
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

_RESAMPLES = 2_000  # enough for a standard error
_SHARE_OF_WORK = 0.1  # of that which a costly metric's own interval may take, for each run on the sample
MOST_STEPS = 32  # the values that a measure such as years of schooling may have, and still be mistaken for an id
ResultKey = tuple[Any, str, Any]  # a result row's group, its metric, and the labels of any arms that it compares
Replicates = Mapping[ResultKey, Floats]  # each row's finite ones, as [estimate or arm, resample]
# Runs a request on a sample, and gives the replicates by its own rows or units, and then those by the named id. The
# last argument says whether a total's number of units is held fixed.
Resampler = Callable[[Spec, pa.Table, str, bool], tuple[Replicates, Replicates]]


@record
class Widening:
    """How many times as wide a metric's intervals are once rows that belong together are resampled together."""

    metric: str
    arms: Any
    factor: float
    everywhere: bool  # whether it holds for the groups as a whole, and so for those outside the sample too
    groups: frozenset[Any]  # the groups in which it is known to hold


@record
class IdEffect:
    """This holds what it takes to turn one result row's interval into the one that resampling by an id would give."""

    columns: tuple[str, ...]  # the id that widens most, and any that cut across it
    factor: float  # on the standard error: the root of the design effect
    degrees_of_freedom: float
    covariance: Floats  # by id, as [arm, arm] and on any scale, which shapes a lift's bounds
    error: float = 0  # by id, if the row's own group was sampled. It serves where ties leave a bound at the estimate.


@record
class AssignedId:
    """This id holds several rows and keeps to one arm, so it may have been its values that were dealt to the arms."""

    column: str
    counts: dict[str, int]  # of its sampled values, by the arm's label
    design_effect: float  # how many times as much the arms' sizes vary as if each row had been dealt alone


def judge_ids(
    spec: Spec, groups: Collection[int], candidates: pa.Table, sample: pa.Table, resample: Resampler
) -> dict[ResultKey, IdEffect]:
    """Return the effect of the ids on each row, in the result's `groups`, that some id widens.

    `candidates` has a row for each `_candidate` in each sampled `_group`, and `sample` has the rows that were drawn for
    them.
    """
    effects: dict[ResultKey, list[IdEffect]] = {}
    samples = {}
    for draws, rows in _each_candidate(spec, candidates, sample):
        unsampled = [group for group in groups if group not in draws]
        for key, effect in _judge_candidate(spec, draws, rows, unsampled, resample):
            effects.setdefault(key, []).append(effect)
            samples[effect.columns[0]] = rows

    @cache
    def are_nested(*columns: str) -> bool:
        one, other = ({name: samples[column][name].to_numpy() for name in ("_id", "_draw")} for column in columns)
        return clustering.lies_within(one, other) or clustering.lies_within(other, one)

    return {key: _combined_effect(row_effects, are_nested) for key, row_effects in effects.items()}


def assigned_ids(spec: Spec, candidates: pa.Table, sample: pa.Table) -> list[AssignedId]:
    """Return the ids by which a comparison's rows may have been dealt to its arms, the coarsest first.

    An id's m rows are dealt together, so the variance of an arm's size goes by Σm² in place of Σm (Kish, 1965).
    """
    assigned = []
    for draws, rows in _each_candidate(spec, candidates, sample):
        share_kept = 1.0
        if spec.sampling.frequency:
            rows, share_kept = _expanded(spec, rows)
        rows = rows.take(np.unique(rows["_draw"].to_numpy(), return_index=True)[1])  # one for each unit
        ids, (arms, labels) = clustering.codes(rows["_id"].to_numpy()), _coded_arms(rows)
        if clustering.strays(ids, arms) or not clustering.has_enough_ids(ids, arms, is_compared=True):
            continue
        sizes = np.bincount(ids)
        share_of_rows = share_kept * min(draw["_share_of_rows"] for draw in draws.values())
        design_effect = 1 + float(sizes @ sizes / sizes.sum() - 1) / share_of_rows
        counts = dict(zip(labels, clustering.count_distinct(arms, ids).tolist(), strict=True))
        if design_effect >= clustering.MATERIAL**2:
            assigned.append(AssignedId(next(iter(draws.values()))["_name"], counts, design_effect))
    return sorted(assigned, key=lambda each: -each.design_effect)


def _each_candidate(
    spec: Spec, candidates: pa.Table, sample: pa.Table
) -> Iterator[tuple[dict[int, dict[str, Any]], pa.Table]]:
    """Yield how each group was drawn, and the sampled rows, for each id that holds several whole rows or units."""
    listed = candidates.to_pylist()
    for number in sorted({row["_candidate"] for row in listed}):
        draws = {row["_group"]: row for row in listed if row["_candidate"] == number}
        column, kind = (next(iter(draws.values()))[name] for name in ("_name", "_type"))
        rows = sample.filter(sample["_candidate"].to_numpy() == number)
        ids, units = rows["_id"].to_numpy(), rows["_draw"].to_numpy()
        if is_id(spec, column, kind) and clustering.holds_several(ids, units) and not clustering.strays(units, ids):
            yield draws, rows


def _coded_arms(sample: pa.Table) -> tuple[Integers, list[str]]:
    """Return a code for each sampled row's arm, and the label of each code."""
    coded = sample["_arm"].cast(pa.string()).combine_chunks().dictionary_encode()
    return coded.indices.to_numpy().astype(int), coded.dictionary.to_pylist()


def _combined_effect(effects: list[IdEffect], are_nested: Callable[[str, str], bool]) -> IdEffect:
    """Return the effect of several ids on one row.

    Of nested ids the one that widens most counts, since it holds the other. Ids that cut across each other, as raters
    and items do, add their excess variances (Cameron, Gelbach and Miller, 2011). The degrees of freedom are then
    Satterthwaite's.
    """
    crossed: list[IdEffect] = []
    for effect in sorted(effects, key=lambda effect: -effect.factor):
        if not any(are_nested(effect.columns[0], wider.columns[0]) for wider in crossed):
            crossed.append(effect)
    variances = np.array([effect.factor**2 for effect in crossed])
    total = 1 + (variances - 1).sum()
    degrees = total**2 / (variances**2 / [effect.degrees_of_freedom for effect in crossed]).sum()
    columns = tuple(effect.columns[0] for effect in crossed)
    return replace(crossed[0], columns=columns, factor=float(total**0.5), degrees_of_freedom=float(degrees))


def _judge_candidate(
    spec: Spec,
    draws: Mapping[int, Mapping[str, Any]],
    sample: pa.Table,
    unsampled: list[int],
    resample: Resampler,
) -> Iterator[tuple[ResultKey, IdEffect]]:
    """Yield the rows that widen when one candidate's sample is resampled by id, each with that effect.

    `draws` says how each sampled group was drawn. If those groups widen as a whole, the `unsampled` ones are taken to.
    """
    column = next(iter(draws.values()))["_name"]
    groups, hashes, units = (sample[name].to_numpy() for name in ("_group", "_id", "_draw"))
    in_group = {group: groups == group for group in np.array([*draws], groups.dtype)}
    repeating = [group for group, rows in in_group.items() if clustering.holds_several(hashes[rows], units[rows])]
    if not repeating:
        return
    sample, share_kept = sample.filter(np.isin(groups, repeating)), 1.0
    if spec.sampling.frequency:
        sample, share_kept = _expanded(spec, sample)
        spec = spec.changed(frequency=None)
    groups, ids = sample["_group"].to_numpy(), clustering.codes(sample["_id"].to_numpy())
    arms, labels = _coded_arms(sample) if spec.population.variant else (np.zeros(len(sample), int), [])
    if not _is_suspect(spec, column, sample, ids, arms):
        return

    request = _sample_request(spec, _usable_strata(spec, sample, ids))

    @cache
    def measure(fixes_count: bool) -> tuple[dict[ResultKey, IdEffect], dict[ResultKey, int]]:
        """Return the id's effect on each row within the sample, and the number of replicates that it rests on."""
        by_row, by_id = resample(request, _with_sample_units(spec, sample), column, fixes_count)
        effects = {}
        for key in (key for key in by_row if key in by_id):
            group, _, compared = key
            chosen = groups == np.array(group, groups.dtype)
            if compared:
                chosen &= np.isin(arms, [labels.index(label) for label in compared])
            effects[key] = _sample_effect(column, by_row[key], by_id[key], ids[chosen], arms[chosen])
        return effects, {key: by_id[key].shape[1] for key in effects}

    # Beside a unit, any id at all would widen a total, since there are fewer ids than units to be counted. So the
    # likeness is tested at a fixed number of units. Once it is shown, the total gets the id's whole error.
    effects, resamples = measure(bool(spec.sampling.unit))
    totals = {metric.name for metric in plan(request).metrics if metric.degree}
    degrees = dict[Any, float]()
    for (group, _, _), effect in effects.items():
        degrees[group] = min(degrees.get(group, np.inf), effect.degrees_of_freedom)
    ratios = {key: effect.factor for key, effect in effects.items()}
    for widening in find_widenings(ratios, degrees, resamples):
        name = widening.metric, widening.arms
        in_sample = effects | measure(False)[0] if widening.metric in totals else effects
        whole = {key[0]: _for_all_rows(in_sample[key], draws[key[0]], share_kept) for key in effects if key[1:] == name}
        if np.median([whole[group].factor for group in widening.groups or whole]) < clustering.MATERIAL:
            continue
        if widening.everywhere:
            whole |= dict.fromkeys(unsampled, _typical_effect(list(whole.values())))
        for group in whole if widening.everywhere else widening.groups:
            yield (group, *name), whole[group]


def _with_sample_units(spec: Spec, sample: pa.Table) -> pa.Table:
    """Return the sample in a fixed order, with the columns of the request's `unit`."""
    # The sample's order varies with the threads, and a large sample is pooled by position.
    sample = sample.take(np.lexsort([sample[name].to_numpy() for name in ("_id", "_draw")]))
    if not spec.sampling.unit:
        return sample
    import pyarrow.compute as pc  # here, since it would slow every command's start

    labels = pc.binary_join_element_wise("unit", sample["_draw"].cast(pa.string()), " ")  # a number could be a date
    for name in spec.sampling.unit:
        sample = sample.append_column(name, labels)
    return sample


def _expanded(spec: Spec, sample: pa.Table) -> tuple[pa.Table, float]:
    """Return counted rows as the single rows that they stand for, thinned if too many, and the share that was kept."""
    sample = sample.take(np.argsort(sample["_draw"].to_numpy()))
    counts = sample[plan(spec).layout.inputs[checked_amount("frequency", spec.sampling.frequency or "")]].to_numpy()
    share = min(SAMPLE_ROWS / counts.sum(), 1.0)
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(len(sample)), rng.binomial(counts.astype(np.int64), share))
    return sample.drop_columns("_draw").take(rows).append_column("_draw", [rng.permutation(len(rows))]), share


def _is_suspect(spec: Spec, column: str, sample: pa.Table, ids: Integers, arms: Integers) -> bool:
    """Return False if arithmetic on a candidate's sample is enough to clear it, which spares resampling it.

    It is cleared if it has so few values that it merely labels the rows, if it is a measure with an id's name, or if
    the metrics' inputs are not alike within its ids, in any group or in them all.
    """
    if not clustering.has_enough_ids(ids, arms, bool(spec.population.variant)):
        return False
    names, groups = plan(spec).layout.inputs_of_type("DOUBLE").values(), clustering.codes(sample["_group"].to_numpy())
    values = np.reshape([sample[name].to_numpy() for name in names], (len(names), len(sample)))
    samples = clustering.codes(arms, groups)
    may_be_measure = not (column.lower() in unit_parts(spec) or is_named_key(column)) and ids.max() < MOST_STEPS
    if may_be_measure and clustering.follows_numbering(ids, sample["_number"].to_numpy(), samples, values):
        return False
    units = clustering.codes(sample["_draw"].to_numpy()) if spec.sampling.unit else None
    terms = stand_in_terms(spec, sample, samples, units)
    if terms is None:
        return True
    return any(each.is_suspect for each in clustering.excess_variances(ids, arms, groups, terms, units))


def _usable_strata(spec: Spec, sample: pa.Table, ids: Integers) -> tuple[str, ...]:
    """Return the sample's column of strata, unless it has none or some id lies in several, and so in no one of them."""
    if not spec.sampling.strata:
        return ()
    units = clustering.codes(ids, sample["_group"].to_numpy())
    return ("_stratum",) if clustering.codes(units, sample["_stratum"].to_numpy()).max() == units.max() else ()


def _sample_effect(column: str, by_row: Floats, by_id: Floats, ids: Integers, arms: Integers) -> IdEffect:
    """Return an id's effect on one result row within the sample, from its replicates and its rows' ids and arms."""
    narrow, wide = _figure(by_row), _figure(by_id)
    degrees_of_freedom, inflation = clustering.ids_worth(ids, arms)
    factor = clustering.spread_ratio(narrow, wide) * inflation**0.5
    return IdEffect((column,), factor, degrees_of_freedom, np.cov(by_id), float(wide.std()))


def _figure(replicates: Floats) -> Floats:
    """Return a row's estimate, or the difference of its two arms, in each resample."""
    return replicates[0] - replicates[1] if len(replicates) == 2 else replicates[0]


def _for_all_rows(effect: IdEffect, draw: Mapping[str, Any], share_kept: float) -> IdEffect:
    """Return the effect on all of a group's rows, given that on its sample and the shares drawn and then kept.

    A design effect's excess over 1 grows in proportion to the rows that an id has (Kish, 1965).
    """
    excess = max(effect.factor**2 - 1, 0) / (draw["_share_of_rows"] * share_kept)
    return replace(effect, factor=(1 + excess) ** 0.5, error=effect.error * draw["_share_of_ids"] ** 0.5)


def _typical_effect(effects: list[IdEffect]) -> IdEffect:
    """Return the effect to assume outside the sampled groups: their mean design effect, and their fewest ids."""
    factor = float(np.mean([effect.factor**2 for effect in effects]) ** 0.5)
    return replace(min(effects, key=lambda effect: effect.degrees_of_freedom), factor=factor, error=0)


def _sample_request(spec: Spec, strata: tuple[str, ...]) -> Spec:
    """Return the request as it is run on a sample, whose rows are chosen and grouped already, for replicates alone."""
    tuning = replace(spec.tuning, costly_work=int(spec.tuning.costly_work * _SHARE_OF_WORK))
    if spec.sampling.unit:  # a bucket would hide which id each of its units has
        tuning = replace(tuning, pooled_past=MOST_ROWS)
    return with_judged_metrics(spec).changed(
        by=("_group",),
        where=None,
        strata=strata,
        variant=spec.population.variant and "_arm",
        method="percentile",
        resamples=min(spec.inference.resamples, _RESAMPLES),
        tuning=tuning,
        exact=False,
        test="bootstrap",
        heterogeneity=False,
        sequential=None,
        min_days=Decision.min_days,
        history=False,
    )


def find_widenings(
    ratios: Mapping[ResultKey, float], degrees: Mapping[Any, float], resamples: Mapping[ResultKey, int]
) -> list[Widening]:
    """Return the metrics whose standard errors grow beyond chance, in some groups or in all together.

    `ratios` has each row's error by cluster over its error by row, and `degrees` the degrees of freedom of each group's
    variance by cluster. A widening's factor is the median ratio of the groups that it holds in.
    """
    by_metric: dict[tuple[str, Any], dict[Any, float]] = {}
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
            widenings.append(Widening(metric, variant, factor, together, groups))
    return widenings
