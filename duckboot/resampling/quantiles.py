"""Statistics of the sorted values, as functions of sums.

The values are cut into bins, narrow near the ranks that matter. A resample's mass in each bin is a sum over cells, so
every scheme and design serves these statistics too. Within a bin, the resample is taken to lie as the sample does;
with a bin for each distinct value, that is exact.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from duckboot.request.errors import DuckbootError
from duckboot.resampling.points import Points
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

_FEW = 96  # distinct values that each get a bin of their own


class WeightedEcdf:
    """The sample in order. A position is the mass below a point, from 0 to `total`."""

    def __init__(self, values: Floats, masses: Floats | None, means: Floats | None = None) -> None:
        """Where values are rounded, `means` has what each really averages."""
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
        found = positions.astype(int) if self.edges is None else np.searchsorted(self.edges, positions, "right") - 1
        return np.clip(found, 0, len(self.values) - 1)

    def edge(self, index: Integers) -> Floats:
        return index.astype(float) if self.edges is None else self.edges[index]

    def at(self, positions: Floats) -> Floats:
        return self.values[self.index(positions)]

    def below(self, values: Floats) -> Floats:
        """The position at which each value starts."""
        return self.edge(np.searchsorted(self.values, values))

    @cached_property
    def middle(self) -> float:
        return float(self.at(np.array([self.total / 2]))[0])

    @cached_property
    def _heights(self) -> Floats:
        """The values about the middle. Those that were rounded alike have their common mean, whatever their order."""
        if self._means is None or self.edges is None:
            return self.values - self.middle
        starts, masses = np.flatnonzero(np.diff(self.values, prepend=-math.inf)), np.diff(self.edges)
        means = np.add.reduceat((self._means - self.middle) * masses, starts) / np.add.reduceat(masses, starts)
        return np.repeat(np.nan_to_num(means), np.diff(starts, append=len(masses)))

    @cached_property
    def _areas(self) -> Floats:
        """Summed outwards from the middle, so that an outlier's rounding stays in its own tail."""
        steps = self._heights * (1 if self.edges is None else np.diff(self.edges))
        below = int(np.searchsorted(self.values, self.middle))
        return np.concatenate([-np.cumsum(steps[:below][::-1])[::-1], [0], np.cumsum(steps[below:])])

    def area(self, positions: Floats) -> Floats:
        """An integral of value minus `middle` over position."""
        index = self.index(positions)
        return self._areas[index] + self._heights[index] * (positions - self.edge(index))

    def smoothed(self) -> "WeightedEcdf":
        """Each value spread over a normal kernel of width s / sqrt(n), with a robust s."""
        low, high = self.at(np.array([0.25, 0.75]) * self.total)
        spread = min(float(self.values.std()), (high - low) / 1.349 or math.inf)
        count = min(max(2, 20_000 // len(self.values)), 200)
        offsets = ndtri((np.arange(count) + 0.5) / count) * spread / math.sqrt(self.total)
        masses = np.ones(len(self.values)) if self.edges is None else np.diff(self.edges)
        return WeightedEcdf((self.values[:, None] + offsets).ravel(), np.repeat(masses / count, count))

    def cuts(self, shares: tuple[float, ...], growth: float, reach: float, exact: bool) -> Integers:
        """Where each bin starts, and the end. Bins widen by `growth` away from each share, as far as `reach`."""
        if exact or len(self.values) < 100_000:
            starts = np.flatnonzero(np.diff(self.values, prepend=-math.inf, append=math.inf))
            if exact or len(starts) <= _FEW:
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
    """As DuckDB defines it. `at` gives the value at a position of the resample."""
    if name == "quantile_disc":
        return at(np.maximum(share * total * (1 - 1e-13) - 1e-6, 1e-6))
    rank = share * np.maximum(total - 1, 0)
    below = np.floor(rank + 1e-9)
    lower, upper = at(np.minimum(below + 0.5, total - 1e-6)), at(np.minimum(below + 1.5, total - 1e-6))
    between = upper - lower
    between *= np.maximum(rank - below, 0)
    between += lower
    return between


class Binned:
    """Resamples of an ECDF, known by their mass in each bin. Bins run down the first axis."""

    def __init__(self, ecdf: WeightedEcdf, edges: Floats, masses: Floats) -> None:
        self.ecdf, self.edges, self.masses = ecdf, edges, masses
        self.ends, self.widths, self.each = np.cumsum(masses, axis=0), np.diff(edges), np.arange(masses.shape[1])
        self.total = self.ends[-1].round(6)

    def located(self, positions: Floats) -> tuple[Integers, Floats]:
        """The bin, and the matching position in the sample."""
        bins = np.minimum((self.ends <= positions).sum(axis=0), len(self.widths) - 1)
        left = np.nan_to_num((self.ends[bins, self.each] - positions) / self.masses[bins, self.each])
        return bins, self.edges[bins + 1] - np.clip(left, 1e-9, 1 - 1e-9) * self.widths[bins]

    def at(self, positions: Floats) -> Floats:
        return self.ecdf.at(self.located(positions)[1])

    def below(self, values: Floats) -> Floats:
        """Each resample's mass below its value."""
        positions = self.ecdf.below(values)
        bins = np.minimum(np.searchsorted(self.edges, positions, "right") - 1, len(self.widths) - 1)
        left = np.nan_to_num((self.edges[bins + 1] - positions) / self.widths[bins])
        return self.ends[bins, self.each] - left * self.masses[bins, self.each]

    def between(self, low: Floats, high: Floats, sums: Floats) -> Floats:
        """The sum of the values from one position to another, about the middle, given each bin's such sum."""
        (first, start), (last, stop) = self.located(low), self.located(high)
        order = np.arange(len(self.widths))[:, None]
        inner = np.where((order > first) & (order < last), sums, 0).sum(axis=0)
        head = self._part(first, start, np.where(first == last, stop, self.edges[first + 1]), sums)
        return inner + head + np.where(first == last, 0, self._part(last, self.edges[last], stop, sums))

    def _part(self, bins: Integers, start: Floats, stop: Floats, sums: Floats) -> Floats:
        """The sum over part of a bin: as in the sample, with its share of what the whole bin's sum differs by."""
        area, widths = self.ecdf.area, self.widths[bins]
        density = np.nan_to_num(self.masses[bins, self.each] / widths)
        excess = sums[bins, self.each] - density * np.diff(area(self.edges))[bins]
        return density * (area(stop) - area(start)) + np.nan_to_num((stop - start) / widths) * excess


class OrderStatistic:
    """One group's quantile or trimmed mean. `jitter` draws the noise of the smoothed bootstrap."""

    def __init__(
        self,
        name: str,
        shares: tuple[float, ...],
        points: Points,
        exact: bool,
        jitter: np.random.Generator | None,
        ecdf: WeightedEcdf | None = None,
    ) -> None:
        self.name, self.points, self.exact, self.jitter = name, points, exact, jitter
        self.shares = (shares[0], 1 - shares[0]) if name == "trimmed_mean" else shares
        self.ecdf = ecdf or WeightedEcdf.of(points)
        self.reach = math.inf  # how far a resample's ranks can stray, in mass
        self.summed = not name.startswith("quantile")

    def check_windows(self) -> None:
        """The estimate must not read a rounded value. The windows come from a sample, so that could be, by chance."""
        if self.points.exact is None:
            return
        total, values = self.ecdf.total, self.points.values
        for share in self.shares:
            low, high = self.ecdf.at(np.array([share * total - 1.5, share * total + 1.5]))
            if not self.points.exact[(values >= low) & (values <= high)].all():
                raise DuckbootError("A quantile lies outside the window that a sample gave it. Give [[exact=true]].")

    @cached_property
    def _cuts(self) -> Integers:
        cells = len(self.points.frequencies)
        return self.ecdf.cuts(self.shares, 1.25 if cells <= 2000 else 1.6, self.reach, self.exact)

    @property
    def count(self) -> int:
        """The number of bins."""
        return len(self._cuts) - 1

    def bins_of(self, values: Floats) -> Integers:
        """Most values lie beyond all the narrow bins, and need no search."""
        cuts = self.ecdf.values[self._cuts[1:-1]]
        if self.exact or not len(cuts):
            return np.searchsorted(cuts, values, "right")
        above = values >= cuts[-1]
        bins, inner = above * np.uint16(len(cuts)), np.flatnonzero((values >= cuts[0]) & ~above)
        bins[inner] = np.searchsorted(cuts, values[inner], "right")
        return bins

    @cached_property
    def _bins(self) -> Integers:
        return self.bins_of(self.points.values)

    @cached_property
    def smoothed(self) -> WeightedEcdf:
        return self.ecdf.smoothed()

    def _stacked(self, tally: Callable[..., Floats]) -> Floats:
        masses = tally(self._bins, self.count)
        if not self.summed:
            return masses
        return np.vstack([masses, tally(self._bins, self.count, self.points.summands - self.ecdf.middle)])

    def columns(self) -> Floats:
        return self._stacked(self.points.tally)

    def reduced(self, weights: Floats) -> Floats:
        return self._stacked(lambda *given: self.points.tally_weighted(weights, *given))

    def binned(self, masses: Floats) -> Binned:
        return Binned(self.ecdf, self.ecdf.edge(self._cuts), masses)

    def estimate(self) -> Floats:
        if self.summed:
            edges = self.ecdf.edge(self._cuts)
            return self.value(np.concatenate([np.diff(edges), np.diff(self.ecdf.area(edges))])[:, None], False)
        return quantile(self.name, self.shares[0], np.array([round(self.ecdf.total, 6)]), self.ecdf.at)

    def scores(self, share: float) -> Floats:
        """What each cell adds to the error of the share below a quantile, per standard deviation of one value's.

        The quantile's own values count as lying on the side that has less.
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
        binned = self.binned(sums[: self.count])
        total = binned.total

        def smoothed(positions: Floats) -> Floats:
            assert self.jitter
            return self.smoothed.at(binned.located(positions + self.jitter.uniform(-0.5, 0.5, len(total)))[1])

        if self.summed:
            cut = np.floor(self.shares[0] * total + 1e-9)
            value = self.ecdf.middle + binned.between(cut, total - cut, sums[self.count :]) / (total - 2 * cut)
        else:
            value = quantile(self.name, self.shares[0], total, smoothed if self.jitter and resampled else binned.at)
        return np.where(total > 0, value, np.nan)
