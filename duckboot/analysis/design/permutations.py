"""The permutation test of two arms: which units may trade labels, and the p-values that follow."""

from collections.abc import Iterator

import numpy as np

from duckboot.analysis.design.arms import Arm, sort_cells
from duckboot.analysis.design.layouts import unit_identities
from duckboot.analysis.job import Job
from duckboot.resampling.batch import only_group
from duckboot.resampling.permutation import Exchange, Shuffle, Swap, permutation_differences
from duckboot.resampling.seeds import Stream
from duckboot.samples.sample import Sample, combine_arms
from duckboot.support.arrays import Floats, Integers

# Rounding must not hide ties. Two differences are equal within these shares of the estimates and of their own spread.
_ESTIMATE_ROUNDING, _SPREAD_ROUNDING = 3e-14, 1e-9


def permutation_tails(job: Job, arms: list[Arm], paired: bool) -> tuple[Floats, bool]:
    """Return one group's one-sided p-values, as [output, side, 1], and whether every relabelling was counted.

    `paired` says that some units are in both arms. Such a unit's two cells can only swap with each other.
    """
    samples = [arm.sample for arm in arms]
    both = combine_arms(samples)
    twins = np.zeros(0, int)
    if paired:
        keys = [unit_identities(sample, position) for position, sample in enumerate(samples)]
        _, in_variant, in_control = np.intersect1d(keys[0], keys[1], return_indices=True)
        twins = np.concatenate([in_variant, samples[0].length + in_control])
    else:
        both = sort_cells(job, both, [arms[0].metric], keyed=False)
    seeds, inference = min(arm.seeds for arm in arms), job.spec.inference
    differences, complete = permutation_differences(
        job.statistic(arms[0].metric, both, seeds, arms[0].statistic.names),
        only_group(both.frequencies),
        list(_exchanges(both, samples, twins)),
        inference.resamples,
        seeds.generator(Stream.PERMUTATIONS),
        inference.exact,
        lambda _: job.advance(0),
    )
    by_output = zip(differences, arms[0].statistic.estimate[:, 0], arms[1].statistic.estimate[:, 0], strict=True)
    tails = [_tail_shares(relabelled, variant, control, complete) for relabelled, variant, control in by_output]
    return np.array(tails)[..., None], complete


def _tail_shares(differences: Floats, variant: float, control: float, complete: bool) -> list[float]:
    """Return the shares of the relabelled `differences` that are at least, and at most, the one observed.

    Unless the relabellings are `complete`, the observed one is counted too, which keeps a test's error rate at its
    level (Phipson and Smyth 2010).
    """
    excesses = differences[np.isfinite(differences)] - (variant - control)
    spread = excesses.std() if len(excesses) else 0
    tolerance = _ESTIMATE_ROUNDING * max(abs(variant), abs(control)) + _SPREAD_ROUNDING * spread
    observed = 0 if complete else 1
    counts = [int((side * excesses >= -tolerance).sum()) for side in (1, -1)]
    return [max(count + observed, 1) / max(len(excesses) + observed, 1) for count in counts]


def _exchanges(both: Sample, samples: list[Sample], twins: Integers) -> Iterator[Exchange]:
    """Yield the ways in which cells may trade labels: in each stratum, units of one arm shuffle and `twins` swap.

    `twins` has the positions in `both` of the variant's cells of the units that are in both arms, then the control's.

    A permutation test draws its relabellings from these. `both` has the cells of the two `samples` together, and each
    exchange keeps the factors that give the arms one mix of strata.
    """
    strata, in_one_arm = only_group(both.strata), np.isin(np.arange(both.length), twins, invert=True)
    for stratum in np.unique(strata):
        arms = [sample.where(sample.strata == stratum) for sample in samples]
        variant_factor, control_factor = (1.0 if arm.factors is None else float(arm.factors[0, 0]) for arm in arms)
        pairs = twins[np.tile(strata[twins[: len(twins) // 2]] == stratum, 2)]
        if len(cells := np.flatnonzero(in_one_arm & (strata == stratum))):
            variant_units = int(arms[0].frequencies.sum()) - len(pairs) // 2
            yield Exchange(Shuffle(cells, both.frequencies[0, cells], variant_units), (variant_factor, control_factor))
        if len(pairs):
            yield Exchange(Swap(pairs), (variant_factor, control_factor))
