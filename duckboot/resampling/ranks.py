"""Quantiles of independent values need no weights: a resample's order statistics can be drawn directly."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from duckboot.resampling.quantiles import WeightedEcdf, quantile
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.support.arrays import Floats, Integers


class Picks(NamedTuple):
    """The places in the sorted sample of some order statistics of each resample, as [order statistic, resample]."""

    positions: Floats
    ranks: Integers  # the same, rounded down


class Ecdfs(Protocol):
    """Each group's values in order. A position is the mass below a point."""

    @property
    def totals(self) -> Floats: ...

    def at(self, positions: Floats) -> Floats:
        """Return each group's values at positions[group, :]."""

    def drawn(self, group: int, picks: Picks) -> Floats:
        """Return the values that one group's resamples draw, as [order statistic, resample]."""


class OneEcdf:
    """The ordered values of one group, of any size and weights. A smoothed bootstrap has its own `population`."""

    def __init__(self, ecdf: WeightedEcdf, population: WeightedEcdf | None = None) -> None:
        self.totals, self.at, self._population = np.array([ecdf.total]), ecdf.at, population or ecdf

    def drawn(self, group: int, picks: Picks) -> Floats:
        return self._population.at(picks.positions)


class SortedGroups:
    """The ordered values of many small groups that have one value in each cell, written out as often as they occur."""

    def __init__(self, values: Floats, frequencies: Floats) -> None:
        """Sort values[group, cell] within each group, repeat each by its frequency, and lay the groups end to end."""
        order = np.argsort(values, axis=-1)
        values, counts = np.take_along_axis(values, order, -1), np.take_along_axis(frequencies.astype(int), order, -1)
        self.totals, self._values = frequencies.sum(axis=-1), values.repeat(counts.ravel())
        self._lengths = counts.sum(axis=-1)
        self._starts = np.cumsum(self._lengths) - self._lengths

    def at(self, positions: Floats) -> Floats:
        return self._values[self._starts[:, None] + np.clip(positions.astype(int), 0, self._lengths[:, None] - 1)]

    def drawn(self, group: int, picks: Picks) -> Floats:
        group_values = self._values[self._starts[group] :][: self._lengths[group]]
        return group_values.take(picks.ranks, mode="clip")


def quantile_replicates(quantiles: Sequence[tuple[str, float]], ecdfs: Ecdfs, seeds: Seeds, count: int) -> list[Floats]:
    """Return `count` bootstrap replicates of each quantile, given by its name and share, as [group, resample].

    The k-th smallest value of a resample is the sample's value at the k-th smallest of n uniform draws. So only the few
    order statistics that the quantiles read are drawn, and the cost does not grow with n. `quantile` runs twice: once
    to note which ranks it reads, and once on the values that were drawn for them.
    """
    totals, wanted_ranks = ecdfs.totals[:, None], []

    def note_ranks(positions: Floats) -> Floats:
        wanted_ranks.append(positions[:, 0].astype(int))
        return positions

    for name, share in quantiles:
        quantile(name, share, totals, note_ranks)
    values = np.empty((len(wanted_ranks), len(totals), count))
    rank_seeds = seeds.numbered(Stream.RESAMPLES)
    for group, ranks in enumerate(np.transpose(wanted_ranks).tolist()):
        picks = rank_seeds.common(_uniform_order_statistics, (count, int(totals[group, 0]), *ranks))
        # Groups of one size share these. Each starts at its own place among them, so that their noise differs.
        start = (seeds.groups[group] * (seeds.shared[-1] | 1) >> 32) % count
        drawn = ecdfs.drawn(group, picks)
        values[:, group, : count - start], values[:, group, count - start :] = drawn[:, start:], drawn[:, :start]
    next_values = iter(values)
    return [quantile(name, share, totals, lambda _: next(next_values)) for name, share in quantiles]


def _uniform_order_statistics(rng: np.random.Generator, count: int, total: int, *ranks: int) -> Picks:
    """Return the order statistics of these `ranks`, counted from 0, among `total` uniform draws on (0, total).

    There are `count` independent sets. Uniform order statistics are scaled partial sums of exponentials (Devroye, 1986,
    chapter 5), so the gap between two ranks is one gamma draw.
    """
    distinct, places = np.unique(ranks, return_inverse=True)
    gaps = np.diff(distinct, prepend=-1, append=total)
    sums = np.cumsum([rng.standard_gamma(gap, count) for gap in gaps], axis=0)
    positions = (sums[:-1] * (total / sums[-1]))[places]
    return Picks(positions, positions.astype(int))
