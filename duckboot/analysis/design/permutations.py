"""A permutation test of two arms."""

from collections.abc import Iterator

import numpy as np

from duckboot.analysis.design.arms import Arm, in_order
from duckboot.analysis.design.layouts import identities
from duckboot.analysis.job import Job
from duckboot.resampling.batch import only_group
from duckboot.resampling.permutation import Exchange, Shuffle, Swap, permutation_differences
from duckboot.resampling.seeds import Stream
from duckboot.samples.sample import Sample, combine_arms
from duckboot.support.arrays import Floats, Integers


def permutation_tails(job: Job, arms: list[Arm], paired: bool) -> tuple[Floats, bool]:
    """One group's one-sided p-values, as [output, side, 1], and whether every relabelling was counted."""
    samples = [arm.sample for arm in arms]
    both = combine_arms(samples)
    twins = np.zeros(0, int)
    if paired:
        _, first, second = np.intersect1d(identities(samples[0], 0), identities(samples[1], 1), return_indices=True)
        twins = np.concatenate([first, samples[0].length + second])
    else:
        both = in_order(job, both, [arms[0].metric], False)
    seeds, spec = min(arm.seeds for arm in arms), job.spec
    differences, complete = permutation_differences(
        job.statistic(arms[0].metric, both, seeds, arms[0].statistic.names),
        only_group(both.frequencies),
        list(_exchanges(both, samples, twins)),
        spec.inference.resamples,
        seeds.generator(Stream.PERMUTATIONS),
        spec.inference.exact,
        lambda _: job.advance(0),
    )
    tails = []
    for values, variant, control in zip(differences, *(arm.statistic.estimate[:, 0] for arm in arms), strict=True):
        values = values[np.isfinite(values)] - (variant - control)
        # Rounding must not hide ties. A random sample of relabellings also counts the observed one.
        spread = values.std() if len(values) else 0
        tolerance, own = 3e-14 * max(abs(variant), abs(control)) + 1e-9 * spread, not complete
        greater, less = (
            max((side * values >= -tolerance).sum() + own, 1) / max(len(values) + own, 1) for side in (1, -1)
        )
        tails.append((float(greater), float(less)))
    return np.array(tails)[..., None], complete


def _exchanges(both: Sample, samples: list[Sample], twins: Integers) -> Iterator[Exchange]:
    """In each stratum, the units of one arm are shuffled, and the `twins`, which are in both, swap."""
    strata, alone = only_group(both.strata), np.isin(np.arange(both.length), twins, invert=True)
    for stratum in np.unique(strata):
        own = [each.where(each.strata == stratum) for each in samples]
        variant, control = (1.0 if each.factors is None else float(each.factors[0, 0]) for each in own)
        pairs = twins[np.tile(strata[twins[: len(twins) // 2]] == stratum, 2)]
        if len(cells := np.flatnonzero(alone & (strata == stratum))):
            chosen = int(own[0].frequencies.sum()) - len(pairs) // 2
            yield Exchange(Shuffle(cells, both.frequencies[0, cells], chosen), (variant, control))
        if len(pairs):
            yield Exchange(Swap(pairs), (variant, control))
