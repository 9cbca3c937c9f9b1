"""The interval methods. Each turns a distribution into a curve of bounds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtrit

from duckboot.inference import formulas
from duckboot.inference.curves import Curve, Levels, Pivots, Ranked, Student
from duckboot.inference.distribution import Distribution
from duckboot.support.arrays import Floats


def constant(d: Distribution) -> Ranked:
    middle = d.ordered[np.arange(len(d.ordered)), d.defined // 2]
    return Ranked(np.broadcast_to(middle[:, None], d.values.shape), np.full(len(middle), d.resamples))


def percentile(d: Distribution) -> Ranked:
    return Ranked(d.ordered, d.defined)


def basic(d: Distribution) -> Ranked:
    return Ranked(np.sort(2 * d.estimate[:, None] - d.ordered), d.defined)


def normal(d: Distribution) -> Student:
    return Student(d.estimate, (d.spread, d.spread))


def student(d: Distribution) -> Student:
    low, high = formulas.skew_factors(d.skewness, d.degrees_of_freedom)
    return Student(d.estimate, (d.corrected_error * low, d.corrected_error * high), d.degrees_of_freedom)


def expanded(d: Distribution) -> Ranked:
    return Ranked(d.ordered, d.defined, Levels(0, 0, *d.small_sample))


def bias_correction(d: Distribution) -> Floats:
    """BCa's z0. Replicates tied with the estimate count as half, so that negating the data mirrors the interval."""
    each = zip(d.ordered, d.estimate.tolist(), strict=True)
    below = np.array([row.searchsorted(value, "left") + row.searchsorted(value, "right") for row, value in each]) / 2
    return ndtri(np.clip(below, 0.5, d.defined - 0.5) / d.defined)


def bca(d: Distribution) -> Ranked:
    return Ranked(d.ordered, d.defined, Levels(bias_correction(d), d.acceleration))


def expanded_bca(d: Distribution) -> Ranked:
    inflation, degrees_of_freedom = d.small_sample
    curve = bca(d)
    return replace(curve, levels=replace(curve.levels, inflation=inflation, degrees_of_freedom=degrees_of_freedom))


def pivots(d: Distribution) -> Floats:
    """Minus each resample's t. It is infinite in a resample that has no spread of its own."""
    if d.t is not None:
        return -d.t
    assert d.variances is not None
    t = d.estimate[:, None] - d.replicates
    t /= np.sqrt(d.variances)
    for group in np.flatnonzero(~np.isfinite(t.sum(axis=-1))):
        odd = np.flatnonzero(~np.isfinite(t[group]) & np.isfinite(d.values[group]))
        moves = d.estimate[group] - d.values[group, odd]
        t[group, odd] = np.where(abs(moves) <= d.tolerance[group], 0, np.copysign(np.inf, moves))
    return t


def studentized(d: Distribution) -> Pivots:
    assert d.error is not None
    return Pivots(d.estimate, d.error, pivots(d), d.defined)


def farthest_t(d: Distribution) -> Floats:
    """Resamples without spread, whose t is infinite, go no further than Student's t would."""
    return np.maximum(-stdtrit(d.degrees_of_freedom, 1 / (d.resamples + 1)), 8)[:, None]


def symmetric_t(d: Distribution) -> Pivots:
    """For a difference. With no effect its t is near symmetric, and a resample's skew is mostly noise."""
    assert d.error is not None
    # Every second one from the largest down, on each side, so that the two sides hold as many as there are resamples.
    sizes = np.sort(-np.minimum(abs(pivots(d)), farthest_t(d)))[:, ::2]
    return Pivots(d.estimate, d.error, np.hstack([sizes, -sizes]), (d.defined + 1) // 2 * 2)


METHODS: dict[str, Callable[[Distribution], Curve]] = {
    method.__name__: method for method in (percentile, basic, normal, expanded, bca, studentized)
}
