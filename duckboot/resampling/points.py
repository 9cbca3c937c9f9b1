"""The individual values behind quantiles and the like, and their tallies by cell and bin."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

_ARRAYS = ("values", "owners", "weights", "labels", "counts", "means", "exact", "evenness")


@dataclass
class Points:
    """One group's values, each in the cell that `owners` gives. Cell i stands for `frequencies[i]` such cells."""

    values: Floats
    owners: Integers
    frequencies: Floats
    weights: Floats | None = None  # survey weights
    labels: Floats | None = None  # a second number for each value, such as its class or whether it is an event

    # In a large group a point stands for several values of one cell. Its weight is then their average.
    counts: Floats | None = None
    means: Floats | None = None  # of those values, which the point's own may only be near
    exact: NDArray[np.bool_] | None = None  # whether it lies in a window, where nothing is rounded
    evenness: Floats | None = None  # Kish's size of their weights, over their count
    placed: bool = False  # whether the values are placements, as `thresholds.PlacedAuc` reads them

    @classmethod
    def joined(cls, parts: list["Points"]) -> "Points":
        """Return several sets of points, which belong to the same cells, as one.

        An optional array that only some of the parts have is filled in for the others, so that points of single values
        can stand beside points that merge several.
        """
        if len(parts) == 1:
            return parts[0]
        arrays = {}
        for name in _ARRAYS:
            if any(getattr(part, name) is not None for part in parts):
                arrays[name] = np.concatenate([part._array_or_default(name) for part in parts])
        return replace(parts[0], **arrays, placed=any(part.placed for part in parts))

    @cached_property
    def masses(self) -> Floats | None:
        """Return each point's weight in the whole sample, or None if they all weigh 1."""
        if (self.frequencies == 1).all():
            return self._cell_weights
        return self.frequencies[self.owners] * (1 if self._cell_weights is None else self._cell_weights)

    @property
    def mean_weight(self) -> float:
        """Return the mean survey weight of a value: 1 if there are no weights, and NaN if they are all zero."""
        if self.weights is None or not len(self.weights):
            return 1
        return np.average(self.weights, weights=self.counts).item() or math.nan

    @property
    def summands(self) -> Floats:
        """Return what to add up in place of the values: their true means, where the values have been rounded."""
        return self.values if self.means is None else self.means

    def where(self, kept: NDArray[np.bool_]) -> "Points":
        """Return only the points that the mask keeps, in the same cells."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return replace(self, **{name: array[kept] for name, array in arrays.items() if array is not None})

    def scaled(self, factor: float) -> "Points":
        """Return the points with any survey weights multiplied by the factor."""
        return self if self.weights is None else replace(self, weights=self.weights * factor)

    def cell_masses(self) -> Floats:
        """Return the total weight of each cell's values."""
        return np.bincount(self.owners, self._cell_weights, len(self.frequencies)).astype(float, copy=False)

    def tally(self, bins: Integers | NDArray[np.bool_], count: int, amounts: Floats | None = None) -> Floats:
        """Return each cell's weight in each of `count` bins, as [bin, cell], given the bin of each point.

        With `amounts`, each point adds its weight times its amount. The rows are columns for a kernel to resample.
        """
        places = np.multiply(bins, len(self.frequencies), dtype=np.int64)
        places += self.owners
        tallies = np.bincount(places, self._weighted_amounts(amounts), len(self.frequencies) * count)
        return tallies.reshape(count, -1).astype(float, copy=False)

    def tally_weighted(self, weights: Floats, bins: Integers, count: int, amounts: Floats | None = None) -> Floats:
        """Return `tally(...) @ weights.T`, as [bin, resample], by a sparse matrix.

        This serves where the bins are too many for a dense array of [bin, cell].
        """
        from scipy.sparse import coo_array

        data = self._weighted_amounts(amounts)
        matrix = coo_array(
            (np.ones(len(bins)) if data is None else data, (bins, self.owners)), (count, len(self.frequencies))
        )
        return np.asarray(matrix @ weights.T).reshape(count, -1)

    @cached_property
    def _cell_weights(self) -> Floats | None:
        """Return what each point weighs in a single copy of its cell, or None if they all weigh 1."""
        return _product(self.weights, self.counts)

    def _weighted_amounts(self, amounts: Floats | None) -> Floats | None:
        return _product(amounts, self._cell_weights)

    def _array_or_default(self, name: str) -> NDArray[Any]:
        """Return the optional array of this name or, if it is absent, what it would hold for plain, single values."""
        if (array := getattr(self, name)) is not None:
            return np.asarray(array)
        return self.values if name == "means" else np.ones(len(self.values), bool if name == "exact" else float)


class TalliedStatistic(ABC):
    """A statistic whose sums are tallies of its points, which it lists once for both ways of resampling."""

    points: Points

    @abstractmethod
    def _stack_tallies(self, tally: Callable[..., Floats]) -> Floats:
        """Return the statistic's sums, one above another, from a `tally` with the arguments of `Points.tally`."""

    def columns(self) -> Floats:
        """Return what each cell adds to each sum, as [sum, cell]."""
        return self._stack_tallies(self.points.tally)

    def reduced(self, weights: Floats) -> Floats:
        """Return the sums under explicit weights[resample, cell], as [sum, resample]."""
        return self._stack_tallies(lambda *given: self.points.tally_weighted(weights, *given))


def _product(these: Floats | None, those: Floats | None) -> Floats | None:
    """Return the product of two arrays, where None stands for an array of ones."""
    if these is None:
        return those
    return these if those is None else these * those
