"""Quantiles and trimmed means, as functions of sums.

The values are cut into bins, narrow near the ranks that matter. A resample's mass in each bin is a sum over cells, so
every scheme and design serves these statistics too. Within a bin, the resample is taken to lie as the sample does; with
a bin for each distinct value, that is exact. The method is our own.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from duckboot.request.errors import DuckbootError
from duckboot.resampling.points import Points, TalliedStatistic
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

_FEW_VALUES = 96  # distinct values that each get a bin of their own
_IQR_OF_NORMAL = 1.349  # in standard deviations
_HAIR = 1e-6  # of a row: it keeps a position off the edge between two values, where rounding would pick either
_WHOLE = 1e-9  # a rank so near to a whole number is that number


class WeightedEcdf:
    """A sample's weighted values in order. A position is the mass below a point, from 0 to `total`."""

    def __init__(self, values: Floats, masses: Floats | None, means: Floats | None = None) -> None:
        """Sort the values, whose `masses` are all 1 if None. If they are rounded, `means` has their true averages."""
        self.edges = self._means = None
        if masses is None:
            self.values = np.sort(values)
        else:
            order = np.argsort(values)
            self.values, self.edges = values[order], np.concatenate([[0], np.cumsum(masses[order])])
            self._means = None if means is None else means[order]
        self.total = float(len(values) if self.edges is None else self.edges[-1])

    @classmethod
    def of(cls, points: Points) -> "WeightedEcdf":
        return cls(points.values, points.masses, points.means)

    def index(self, positions: Floats) -> Integers:
        """Return the index, among the sorted values, of the one that lies at each position."""
        indices = positions.astype(int) if self.edges is None else np.searchsorted(self.edges, positions, "right") - 1
        return np.clip(indices, 0, len(self.values) - 1)

    def edge(self, index: Integers) -> Floats:
        """Return the position at which the sorted value with each index starts."""
        return index.astype(float) if self.edges is None else self.edges[index]

    def at(self, positions: Floats) -> Floats:
        return self.values[self.index(positions)]

    def below(self, values: Floats) -> Floats:
        """Return the mass that lies strictly below each of these values."""
        return self.edge(np.searchsorted(self.values, values))

    @cached_property
    def middle(self) -> float:
        """Return a median, which is subtracted before values are summed so that a large offset costs no digits."""
        return float(self.at(np.array([self.total / 2]))[0])

    @cached_property
    def _heights(self) -> Floats:
        """Return the sorted values less the median, for sums to be made of.

        Values that were rounded alike all get their common true mean, so that their order cannot matter.
        """
        if self._means is None or self.edges is None:
            return self.values - self.middle
        starts, masses = np.flatnonzero(np.diff(self.values, prepend=-math.inf)), np.diff(self.edges)
        means = np.add.reduceat((self._means - self.middle) * masses, starts) / np.add.reduceat(masses, starts)
        return np.repeat(np.nan_to_num(means), np.diff(starts, append=len(masses)))

    @cached_property
    def _areas(self) -> Floats:
        """Return the integral of value minus median over position, up to the start of each sorted value.

        It is summed outwards from the middle, so that an outlier's rounding stays in its own tail.
        """
        steps = self._heights * (1 if self.edges is None else np.diff(self.edges))
        below = int(np.searchsorted(self.values, self.middle))
        return np.concatenate([-np.cumsum(steps[:below][::-1])[::-1], [0], np.cumsum(steps[below:])])

    def area(self, positions: Floats) -> Floats:
        """Return the integral of value minus `middle` up to each position. Its differences are sums of values."""
        index = self.index(positions)
        return self._areas[index] + self._heights[index] * (positions - self.edge(index))

    def smoothed(self) -> "WeightedEcdf":
        """Return the distribution that the smoothed bootstrap draws from, in which a quantile moves without jumps.

        Each value is spread over evenly spaced quantiles of a normal kernel of width s / sqrt(n), with a robust s.
        """
        low, high = self.at(np.array([0.25, 0.75]) * self.total)
        quartile_spread = (high - low) / _IQR_OF_NORMAL if high != low else math.inf  # tied quartiles give no scale
        spread = min(float(self.values.std()), quartile_spread)
        # Each value becomes from 2 to 200 points, aiming at 20,000 in all.
        count = min(max(2, 20_000 // len(self.values)), 200)
        offsets = ndtri((np.arange(count) + 0.5) / count) * spread / math.sqrt(self.total)
        masses = np.ones(len(self.values)) if self.edges is None else np.diff(self.edges)
        return WeightedEcdf((self.values[:, None] + offsets).ravel(), np.repeat(masses / count, count))

    def cuts(self, shares: tuple[float, ...], growth: float, reach: float, exact: bool) -> Integers:
        """Return the index among the sorted values at which each bin starts, followed by the end.

        With `exact`, or with few distinct values, each has a bin. Otherwise bins are narrowest at each of the `shares`,
        where a resample's quantile is likely to fall. They widen by the factor `growth` on each side, as far as the
        mass `reach`, and never split tied values.

        A resample is then known by its weight in each bin, so a few sums are enough to find its quantiles. `shares` are
        the quantiles' levels, such as 0.5 for a median.
        """
        # Among very many values, it is not worth a pass to see whether few are distinct.
        if exact or len(self.values) < 100_000:
            starts = np.flatnonzero(np.diff(self.values, prepend=-math.inf, append=math.inf))
            if exact or len(starts) <= _FEW_VALUES:
                return starts
        wanted = [np.zeros(0)]
        for share in shares:
            first = max(1, math.sqrt(self.total * share * (1 - share)) * (growth - 1) / 2)
            steps = np.cumsum(first * growth ** np.arange(math.log(self.total) / math.log(growth)))
            steps = steps[: np.searchsorted(steps, reach) + 1]
            wanted.append(share * self.total + np.concatenate([-steps, [0], steps]))
        positions = np.concatenate(wanted)
        positions = positions[(positions > 0) & (positions < self.total)]
        below, above = (np.searchsorted(self.values, self.at(positions), side) for side in ("left", "right"))
        nearest = np.where(positions - self.edge(below) <= self.edge(above) - positions, below, above)
        return np.unique(np.concatenate([[0, len(self.values)], nearest]))


def quantile(name: str, share: float, total: Floats, at: Callable[[Floats], Floats]) -> Floats:
    """Return a quantile of each resample, as DuckDB's `quantile_disc` or, for any other name, `quantile_cont` has it.

    `total` is each resample's mass, and `at` gives each resample's value at a position, which is the mass below a
    point.
    """
    if name == "quantile_disc":
        return at(np.maximum(share * total * (1 - 1e-13) - _HAIR, _HAIR))
    rank = share * np.maximum(total - 1, 0)
    below = np.floor(rank + _WHOLE)
    lower, upper = at(np.minimum(below + 0.5, total - _HAIR)), at(np.minimum(below + 1.5, total - _HAIR))
    between = upper - lower
    between *= np.maximum(rank - below, 0)
    between += lower
    return between


class BinnedResamples:
    """Resamples of an ECDF that are known only by their masses[bin, resample].

    `edges` has the positions in the sample at which the bins start, and the end.
    """

    def __init__(self, ecdf: WeightedEcdf, edges: Floats, masses: Floats) -> None:
        """Find where each bin ends in each resample, and each resample's total mass, cleared of rounding."""
        self.ecdf, self.edges, self.masses = ecdf, edges, masses
        self.ends, self.widths = np.cumsum(masses, axis=0), np.diff(edges)
        self.resamples = np.arange(masses.shape[1])
        self.total = self.ends[-1].round(6)

    def locate(self, positions: Floats) -> tuple[Integers, Floats]:
        """Return the bin in which each resample's position lies, and the matching position in the sample."""
        bins = np.minimum((self.ends <= positions).sum(axis=0), len(self.widths) - 1)
        share_above = np.nan_to_num((self.ends[bins, self.resamples] - positions) / self.masses[bins, self.resamples])
        return bins, self.edges[bins + 1] - np.clip(share_above, 1e-9, 1 - 1e-9) * self.widths[bins]

    def at(self, positions: Floats) -> Floats:
        """Return each resample's value at its own position."""
        return self.ecdf.at(self.locate(positions)[1])

    def below(self, values: Floats) -> Floats:
        """Return each resample's mass below its own one of these values."""
        positions = self.ecdf.below(values)
        bins = np.minimum(np.searchsorted(self.edges, positions, "right") - 1, len(self.widths) - 1)
        share_above = np.nan_to_num((self.edges[bins + 1] - positions) / self.widths[bins])
        return self.ends[bins, self.resamples] - share_above * self.masses[bins, self.resamples]

    def between(self, low: Floats, high: Floats, sums: Floats) -> Floats:
        """Return each resample's sum of its values, less the median, from position `low` to position `high`.

        `sums` has that sum for each whole bin, as [bin, resample]. Only the two bins at the ends need estimating.

        This is the sum in a trimmed or a winsorized mean. A position is the weight below a point, in that resample.
        """
        (first, start), (last, stop) = self.locate(low), self.locate(high)
        order = np.arange(len(self.widths))[:, None]
        inner = np.where((order > first) & (order < last), sums, 0).sum(axis=0)
        head = self._partial_bin_sum(first, start, np.where(first == last, stop, self.edges[first + 1]), sums)
        return inner + head + np.where(first == last, 0, self._partial_bin_sum(last, self.edges[last], stop, sums))

    def _partial_bin_sum(self, bins: Integers, start: Floats, stop: Floats, sums: Floats) -> Floats:
        """Return each resample's sum over part of one bin, from position `start` to `stop` in the sample.

        It is the sample's sum there, scaled to the resample's mass, plus a share of what the whole bin's sum differs
        by.
        """
        area, widths = self.ecdf.area, self.widths[bins]
        density = np.nan_to_num(self.masses[bins, self.resamples] / widths)
        excess = sums[bins, self.resamples] - density * np.diff(area(self.edges))[bins]
        return density * (area(stop) - area(start)) + np.nan_to_num((stop - start) / widths) * excess


class OrderStatistic(TalliedStatistic):
    """One group's quantile or trimmed mean, as a function of sums over bins of its sorted values.

    `name` is the aggregate's, and `shares` has the quantile's level, or the share that is trimmed. With `exact`, each
    distinct value has a bin. `jitter` draws the noise of the smoothed bootstrap, if that is wanted. `reach` is how far
    from a quantile, in mass, a resample's ranks can stray, and so how far narrow bins are needed.
    """

    def __init__(
        self,
        name: str,
        shares: tuple[float, ...],
        points: Points,
        exact: bool,
        jitter: np.random.Generator | None,
        ecdf: WeightedEcdf | None = None,
        reach: float = math.inf,
    ) -> None:
        """Sort the points, unless their `ecdf` is given. A trimmed mean reads two shares, one at each end."""
        self.name, self.points, self.exact, self.jitter = name, points, exact, jitter
        self.shares = (shares[0], 1 - shares[0]) if name == "trimmed_mean" else shares
        self.ecdf = ecdf or WeightedEcdf.of(points)
        self.reach = reach
        self.summed = not name.startswith("quantile")

    def check_windows(self) -> None:
        """Raise DuckbootError if the estimate would read a value that was rounded.

        A large group keeps its values exact only in a window round each quantile. The windows come from a sample of the
        rows, so a quantile could lie outside its own by chance.
        """
        if self.points.exact is None:
            return
        total, values = self.ecdf.total, self.points.values
        for share in self.shares:
            low, high = self.ecdf.at(np.array([share * total - 1.5, share * total + 1.5]))
            if not self.points.exact[(values >= low) & (values <= high)].all():
                raise DuckbootError("A quantile lies outside the window that a sample gave it. Give [[exact=true]].")

    @cached_property
    def _cuts(self) -> Integers:
        """Return the indices at which the bins start. Many cells get coarser bins, since each bin is a column."""
        cells = len(self.points.frequencies)
        return self.ecdf.cuts(self.shares, 1.25 if cells <= 2000 else 1.6, self.reach, self.exact)

    @property
    def count(self) -> int:
        """Return the number of bins."""
        return len(self._cuts) - 1

    def bins_of(self, values: Floats) -> Integers:
        """Return the bin of each value. Most values lie beyond all the narrow bins, and are spared a binary search."""
        cuts = self.ecdf.values[self._cuts[1:-1]]
        if self.exact or not len(cuts):
            return np.searchsorted(cuts, values, "right")
        above = values >= cuts[-1]
        # Values above all the cuts are in the last bin, and the others start in bin 0.
        bins, inner = above * np.uint16(len(cuts)), np.flatnonzero((values >= cuts[0]) & ~above)
        bins[inner] = np.searchsorted(cuts, values[inner], "right")
        return bins

    @cached_property
    def _bins(self) -> Integers:
        return self.bins_of(self.points.values)

    @cached_property
    def smoothed(self) -> WeightedEcdf:
        return self.ecdf.smoothed()

    def _stack_tallies(self, tally: Callable[..., Floats]) -> Floats:
        """Return the mass in each bin by `tally`, followed for a trimmed mean by each bin's sum of values."""
        masses = tally(self._bins, self.count)
        if not self.summed:
            return masses
        return np.vstack([masses, tally(self._bins, self.count, self.points.summands - self.ecdf.middle)])

    def binned(self, masses: Floats) -> BinnedResamples:
        return BinnedResamples(self.ecdf, self.ecdf.edge(self._cuts), masses)

    def estimate(self) -> Floats:
        """Return the statistic of the sample itself, in an array of one."""
        if self.summed:
            edges = self.ecdf.edge(self._cuts)
            return self.value(
                np.concatenate([np.diff(edges), np.diff(self.ecdf.area(edges))])[:, None], resampled=False
            )
        return quantile(self.name, self.shares[0], np.array([round(self.ecdf.total, 6)]), self.ecdf.at)

    def scores(self, share: float) -> Floats:
        """Return what each cell adds to the error of the share of values below a quantile.

        A quantile's own influence needs a density, and this stands in for it where only the cells' relative sizes
        matter. The scores are in standard deviations of one value's indicator. Values that tie with the quantile count
        as lying on the side that has less.
        """
        ecdf, values = self.ecdf, self.points.values
        value = ecdf.at(np.array([share * ecdf.total]))[0]
        ends = ecdf.edge(np.array([np.searchsorted(ecdf.values, value, side) for side in ("left", "right")]))
        under, through = ends / ecdf.total
        strictly = abs(under - 0.5) < abs(through - 0.5)
        lower, part = (values < value, under) if strictly else (values <= value, through)
        above, below = self.points.tally(lower, 2) / ecdf.total
        return np.nan_to_num((below * (1 - part) - above * part) / np.sqrt(part * (1 - part)), posinf=0, neginf=0)

    def value(self, sums: Floats, resampled: bool) -> Floats:
        """Return the statistic in each resample from its sums[sum, resample], or NaN for a resample with no values.

        Smoothing applies only if the sums are `resampled`, and not to the sample's or the jackknife's.
        """
        binned = self.binned(sums[: self.count])
        total = binned.total

        def smoothed_at(positions: Floats) -> Floats:
            assert self.jitter
            return self.smoothed.at(binned.locate(positions + self.jitter.uniform(-0.5, 0.5, len(total)))[1])

        if self.summed:
            cut = np.floor(self.shares[0] * total + _WHOLE)
            value = self.ecdf.middle + binned.between(cut, total - cut, sums[self.count :]) / (total - 2 * cut)
        else:
            value = quantile(self.name, self.shares[0], total, smoothed_at if self.jitter and resampled else binned.at)
        return np.where(total > 0, value, np.nan)


# Quantiles of independent values need no weights: a resample's order statistics can be drawn directly.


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
        # The place is a multiplicative hash of the group's id, with the seed, made odd, as the multiplier.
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
