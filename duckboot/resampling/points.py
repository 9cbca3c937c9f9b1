"""Values that belong to cells, and their tallies by bin."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property


@dataclass
class Points:
    """Values, each in the cell that `owners` gives. Cell i stands for `frequencies[i]` such cells."""

    values: Floats
    owners: Integers
    frequencies: Floats
    weights: Floats | None = None
    labels: Floats | None = None

    @cached_property
    def masses(self) -> Floats | None:
        if (self.frequencies == 1).all():
            return self.weights
        return self.frequencies[self.owners] * (1 if self.weights is None else self.weights)

    def where(self, kept: NDArray[np.bool_]) -> "Points":
        weights, labels = (each if each is None else each[kept] for each in (self.weights, self.labels))
        return Points(self.values[kept], self.owners[kept], self.frequencies, weights, labels)

    def scaled(self, factor: float) -> "Points":
        """With any weights multiplied by the factor."""
        return self if self.weights is None else replace(self, weights=self.weights * factor)

    def cell_masses(self) -> Floats:
        """The weight of each cell's values."""
        return np.bincount(self.owners, self.weights, len(self.frequencies)).astype(float, copy=False)

    def tally(self, bins: Integers | NDArray[np.bool_], count: int, amounts: Floats | None = None) -> Floats:
        """Each cell's weight in each bin, a row for each bin."""
        places = np.multiply(bins, len(self.frequencies), dtype=np.int64)
        places += self.owners
        tallies = np.bincount(places, self._weighted(amounts), len(self.frequencies) * count)
        return tallies.reshape(count, -1).astype(float, copy=False)

    def tally_weighted(self, weights: Floats, bins: Integers, count: int, amounts: Floats | None = None) -> Floats:
        """`tally(...) @ weights.T`, for more bins than a dense array can hold."""
        from scipy.sparse import coo_array

        data = self._weighted(amounts)
        matrix = coo_array(
            (np.ones(len(bins)) if data is None else data, (bins, self.owners)), (count, len(self.frequencies))
        )
        return np.asarray(matrix @ weights.T).reshape(count, -1)

    def _weighted(self, amounts: Floats | None) -> Floats | None:
        return amounts if self.weights is None else self.weights if amounts is None else amounts * self.weights
