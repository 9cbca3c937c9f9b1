"""The rows that joint resamples draw: one for each unit, period or bucket, whichever groups and arms have it."""

from dataclasses import dataclass, replace

import numpy as np

from duckboot.analysis.design import layouts, periods
from duckboot.analysis.design.empty_periods import on_calendar
from duckboot.analysis.design.layouts import RowLayout
from duckboot.cells.plan import buckets
from duckboot.request.spec import Spec
from duckboot.resampling.batch import only_group
from duckboot.resampling.design import Stratum
from duckboot.resampling.seeds import Stream, generator
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, spans
from duckboot.support.caching import cached_property

_LONGEST = 1 << 15  # units up to which those that several samples share are kept apart, whatever that costs


@dataclass(frozen=True)
class Component:
    """Samples that are resampled together. Each is one group's arm, or a part of it."""

    samples: list[Sample]
    layout: RowLayout
    strata: tuple[Stratum, ...]

    @property
    def hashed(self) -> bool:
        return bool(self.layout.buckets.any())

    @cached_property
    def sizes(self) -> Floats:
        """The units in each row. One that is in several samples counts in each."""
        sizes = np.zeros(len(self.layout.frequencies))
        for sample, places in zip(self.samples, self.layout.places, strict=True):
            sizes += np.bincount(np.asarray(places), only_group(sample.sizes), len(sizes))
        return sizes

    @cached_property
    def disjoint(self) -> bool:
        """Whether the samples' units are few enough to all be different ones of their strata."""
        strata, places = np.unique(np.hstack([only_group(each.strata) for each in self.samples]), return_inverse=True)
        sizes, totals = np.hstack([layouts.sizes_of(each) for each in self.samples])
        return len(self.samples) == 1 or bool((np.bincount(places, sizes, len(strata))[places] <= totals).all())


def components(
    spec: Spec, groups: list[list[Sample]], scheme: str, fixed_total: bool, matched: bool
) -> list[Component]:
    """From each group's arms. `fixed_total` says that some metric is a total whose count of units is not random.

    `matched` says that arms are compared within strata of fixed sizes.
    """
    samples, thin = [each for arms in groups for each in arms], list[Sample]()
    if matched:
        samples, thin = _apart_from_thin_strata(groups)
    found = [_component(spec, each, scheme, fixed_total) for each in _linked(spec, samples)]
    return [*found, _of_whole_strata(thin, scheme)] if thin else found


def _apart_from_thin_strata(groups: list[list[Sample]]) -> tuple[list[Sample], list[Sample]]:
    """A stratum in which an arm has a single unit is drawn whole, with all its arms, as a matched pair is."""
    others, thin = [], []
    for arms in filter(None, groups):
        strata = layouts.thin_strata(arms)
        for arm in arms:
            in_thin = np.isin(arm.strata, strata)
            thin.append(arm.where(in_thin))
            others.append(arm.where(~in_thin))
    return [each for each in others if each.length], [each for each in thin if each.length]


def _linked(spec: Spec, samples: list[Sample]) -> list[list[Sample]]:
    """Samples belong together if they share units, or may, or are parts of one stratified sample."""
    if len(samples) < 2 or not (
        spec.clusters or spec.population.heterogeneity or (spec.sampling.strata and not spec.population.variant)
    ):
        return [[each] for each in samples]
    if (spec.sampling.strata and not spec.population.variant) or any(each.pooled for each in samples):
        return [samples]
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    keys = np.concatenate([only_group(each.keys) for each in samples])
    owners = np.repeat(np.arange(len(samples)), [each.length for each in samples])[keys > 0]
    _, firsts, units = np.unique(keys[keys > 0], return_index=True, return_inverse=True)
    links = coo_array((np.ones(len(owners)), (owners, owners[firsts][units])), (len(samples), len(samples)))
    count, labels = connected_components(links, directed=False)
    found: list[list[Sample]] = [[] for _ in range(count)]
    for sample, label in zip(samples, labels, strict=True):
        found[label].append(sample)
    if not spec.inference.future:
        return found
    # A future sample has as many units in every group, so only groups with the very same units can share one.
    return [
        part for linked in found for part in ([linked] if _have_same_units(linked) else [[each] for each in linked])
    ]


def _have_same_units(samples: list[Sample]) -> bool:
    return all(np.array_equal(each.keys, samples[0].keys) for each in samples)


def _component(spec: Spec, samples: list[Sample], scheme: str, fixed_total: bool) -> Component:
    keys, pooled, strata, frequencies = (
        np.concatenate([only_group(getattr(each, name)) for each in samples])
        for name in ("keys", "buckets", "strata", "frequencies")
    )
    unnamed = (keys == 0) & (pooled == 0)
    # Unit keys have their top bit set, and neither periods nor buckets come near this one.
    rng = generator(spec.inference.seed, Stream.JOINT)
    keys[unnamed] = rng.permutation(np.count_nonzero(unnamed)).astype(np.uint64) + np.uint64(1 << 62)
    count = _bucket_count(spec, keys, pooled, len(samples))
    firsts, rows = _distinct(strata, keys % np.uint64(count) if count else keys)
    places: list[Integers | None] = [rows[span] for span in spans(each.length for each in samples)]
    layout = RowLayout(frequencies[firsts], strata[firsts], np.full(len(firsts), count), places, [None] * len(samples))
    if spec.sampling.strata and scheme != "poisson":
        if not spec.population.variant:
            totals = np.concatenate([layouts.sizes_of(each)[1] for each in samples])
            sizes = Component(samples, layout, ()).sizes if count else np.ones(len(firsts))
            layout = layouts.as_domain(layout, sizes, totals[firsts])
        layout = layouts.without_lone_units(layout, samples)
    elif fixed_total and (spec.sampling.time or periods.dated(spec, samples[0])):
        other_arms = np.zeros(0) if samples[1:] else periods.moments_of_other_arms(spec, samples)
        layout = on_calendar(spec, layout, samples, other_arms)
    size_noise_removed = np.zeros(len(firsts)) + layout.size_noise_removed
    layout, parts = layouts.stratified(layout, scheme)
    by_row = np.ones(len(layout.frequencies))
    by_row[np.concatenate([np.asarray(each) for each in layout.places])] = size_noise_removed[rows]
    return Component(samples, replace(layout, size_noise_removed=by_row), parts)


def _bucket_count(spec: Spec, keys: Integers, pooled: Integers, samples: int) -> int:
    """0 if the units stay apart. Every sample costs as much as all the rows do, so many are hashed into fewer."""
    if pooled.any():
        return int(pooled[pooled > 0].min())
    if (
        samples == 1
        or spec.inference.exact
        or spec.sampling.time
        or spec.sampling.frequency
        or spec.inference.future
        or len(keys) <= _LONGEST
    ):
        return 0
    return buckets(spec.inference.resamples) if len(np.unique(keys)) > _LONGEST else 0


def _distinct(strata: Integers, keys: Integers) -> tuple[Integers, Integers]:
    """The first cell of each distinct pair, and each cell's place among those."""
    order = np.lexsort([keys, strata])
    fresh = np.concatenate([[True], (np.diff(keys[order]) != 0) | (np.diff(strata[order]) != 0)])
    rows = np.empty(len(order), int)
    rows[order] = np.cumsum(fresh) - 1
    return order[fresh], rows


def _of_whole_strata(samples: list[Sample], scheme: str) -> Component:
    strata, rows = np.unique(np.concatenate([only_group(each.strata) for each in samples]), return_inverse=True)
    places: list[Integers | None] = [rows[span] for span in spans(each.length for each in samples)]
    zeros = np.zeros(len(strata), int)
    layout = RowLayout(np.ones(len(strata)), zeros, zeros, places, [None] * len(samples))
    # One such stratum has no other to trade places with.
    return Component(samples, layout, (Stratum(slice(0, len(strata)), scheme if len(strata) > 1 else "poisson"),))
