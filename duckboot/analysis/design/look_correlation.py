"""Resamples that show how the daily looks of a sequential test correlate, from fixed weights on hashed buckets.

A bucket has the same weights in every look, on every day that the test is run. So a look needs no other's cells, and an
earlier one does not move when later rows arrive.
"""

from functools import cache
from typing import cast

import numpy as np

from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.inference.distribution import Distribution
from duckboot.resampling.batch import only_group
from duckboot.resampling.design import Design
from duckboot.resampling.draws import batch_sizes
from duckboot.support.arrays import Floats, Integers, concatenate_parts, spans

_BUCKETS = 1_024  # it divides every number of buckets that units are pooled into
_RESAMPLES = 512


def look_replicates(distribution: Distribution, stratified: bool) -> Floats:
    """Return the estimate's errors under the weights that all looks share, as [group, resample].

    The arms' values are combined by the estimate's gradient. `stratified` keeps each stratum at its size.

    A look is one day's analysis in a sequential test. Only the correlation between the looks' errors is used, to set
    each day's threshold.
    """
    values = concatenate_parts([_replicates(part.design, stratified) for part in distribution.parts])
    slopes = distribution.gradient[..., None]
    replicates = np.where(slopes != 0, slopes * values, 0).sum(axis=0)
    return (replicates - distribution.estimate[:, None]).astype(np.float32)


@cache
def _weights() -> Floats:
    """Return the weights as [resample, bucket]. Their sum is fixed, since a bucket's size already varies by chance."""
    return np.random.default_rng(0).multinomial(_BUCKETS, np.full(_BUCKETS, 1 / _BUCKETS), _RESAMPLES).astype(float)


def _replicates(design: Design, stratified: bool) -> Floats:
    """Return a design's values under the fixed weights, as [value, group, resample].

    A linear statistic's columns are summed by bucket first, for many groups at once. Otherwise each of one group's
    rows takes its bucket's weight.

    Units are hashed into buckets whose weights are the same on every day of a sequential test, so these values show how
    the days' results correlate. `stratified` rescales the weights to keep each stratum at its size.
    """
    buckets = _row_buckets(design)
    if design.linear:
        columns = design.columns * design.frequencies
        return design.value(_stratified_sums(design, columns, buckets) if stratified else _sums(columns, buckets))
    row_buckets, frequencies = only_group(buckets), only_group(design.frequencies)
    values = []
    for batch in spans(batch_sizes(_RESAMPLES, max(design.width, design.rows))):
        weights = _weights()[batch, row_buckets] * frequencies
        values.append(design.weighted(_within_strata(design, weights) if stratified else weights, None))
    return concatenate_parts(values, -1)


def _sums(columns: Floats, buckets: Integers) -> Floats:
    """Return the sums of columns[sum, group, row] under the weights of the rows' buckets, as [sum, group, resample]."""
    groups = len(buckets)
    places = (buckets + _BUCKETS * np.arange(groups)[:, None]).ravel()
    by_bucket = [np.bincount(places, column.ravel(), groups * _BUCKETS) for column in columns]
    return (np.reshape(by_bucket, (-1, _BUCKETS)) @ _weights().T).reshape(-1, groups, _RESAMPLES)


def _stratified_sums(design: Design, columns: Floats, buckets: Integers) -> Floats:
    """Return what `_sums` does, with the sums of each stratum of fixed size scaled back to that size."""
    counted = np.concatenate([columns, design.frequencies[None]])
    sums = np.zeros((*columns.shape[:2], _RESAMPLES))
    for stratum, is_fixed in zip(design.strata, design.fixed, strict=True):
        drawn = _sums(counted[..., stratum.rows], buckets[:, stratum.rows])
        size, drawn_sizes = design.frequencies[:, stratum.rows].sum(axis=-1, keepdims=True), drawn[-1]
        sums += drawn[:-1] * np.where((is_fixed > 0) & (drawn_sizes > 0), size / drawn_sizes, 1)
    return sums


def _row_buckets(design: Design) -> Integers:
    """Return the bucket of each of the design's rows, from its unit's key, as [group, row]."""
    buckets = np.zeros(design.frequencies.shape, int)
    for member in design.members:
        keys = cast(MetricStatistic, member.statistic).sample.keys
        buckets[:, slice(None) if member.places is None else member.places] = keys % np.uint64(_BUCKETS)
    return buckets


def _within_strata(design: Design, weights: Floats) -> Floats:
    """Return weights[resample, row], scaled so that each stratum of fixed size keeps that size."""
    lengths = np.diff(design.starts, append=design.rows)
    drawn, sizes = (np.add.reduceat(each, design.starts, axis=-1) for each in (weights, design.frequencies))
    scales = np.where((design.fixed > 0) & (drawn > 0), sizes / drawn, 1)
    return weights * np.repeat(scales, lengths, axis=-1)
