"""A permutation test of two arms."""

from collections.abc import Iterator

import numpy as np

from duckboot.analysis.arms import Arm
from duckboot.analysis.job import Job
from duckboot.analysis.layouts import identities
from duckboot.analysis.samples import Sample, arranged, together
from duckboot.analysis.statistics import MetricStatistic
from duckboot.resampling.design import Stream, generator
from duckboot.resampling.permutation import Exchange, Shuffle, Swap, permuted
from duckboot.support.arrays import Integers


def permutation_tails(job: Job, arms: list[Arm], paired: bool) -> tuple[list[tuple[float, float]], bool]:
    """Each output's one-sided p-values, and whether every relabelling was counted."""
    samples = [arm.sample for arm in arms]
    both = together(samples)
    twins = np.zeros(0, int)
    if paired:
        _, first, second = np.intersect1d(identities(samples[0], 0), identities(samples[1], 1), return_indices=True)
        twins = np.concatenate([first, len(samples[0]) + second])
    else:
        both = arranged(job, both, [arms[0].metric], False)
    seed, spec = min(arm.seed for arm in arms), job.spec
    differences, complete = permuted(
        MetricStatistic(job, arms[0].metric, both, seed, arms[0].statistic.names),
        both.frequencies,
        list(_exchanges(both, samples, twins)),
        spec.resamples,
        generator(*seed, Stream.PERMUTATIONS),
        spec.exact,
        lambda _: job.advance(0),
    )
    tails = []
    for values, variant, control in zip(differences, *(arm.statistic.estimate for arm in arms), strict=True):
        values = values[np.isfinite(values)] - (variant - control)
        # Rounding must not hide ties. A random sample of relabellings also counts the observed one.
        tolerance, own = 3e-14 * max(abs(variant), abs(control)) + 1e-9 * values.std(), not complete
        greater, less = (
            max((side * values >= -tolerance).sum() + own, 1) / max(len(values) + own, 1) for side in (1, -1)
        )
        tails.append((float(greater), float(less)))
    return tails, complete


def _exchanges(both: Sample, samples: list[Sample], twins: Integers) -> Iterator[Exchange]:
    """In each stratum, the units of one arm are shuffled, and the `twins`, which are in both, swap."""
    strata, alone = both.numbers("_stratum"), np.isin(np.arange(len(both)), twins, invert=True)
    for stratum in np.unique(strata):
        own = [each.where(each.numbers("_stratum") == stratum) for each in samples]
        variant, control = (1.0 if each.factors is None else float(each.factors[0]) for each in own)
        pairs = twins[np.tile(strata[twins[: len(twins) // 2]] == stratum, 2)]
        if len(cells := np.flatnonzero(alone & (strata == stratum))):
            chosen = int(own[0].frequencies.sum()) - len(pairs) // 2
            yield Exchange(Shuffle(cells, both.frequencies[cells], chosen), (variant, control))
        if len(pairs):
            yield Exchange(Swap(pairs), (variant, control))
