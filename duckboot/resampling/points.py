"""Values that belong to cells, and their tallies by bin."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

_ARRAYS = ("values", "owners", "weights", "labels", "counts", "means", "exact", "evenness")


@dataclass
class Points:
    """Values, each in the cell that `owners` gives. Cell i stands for `frequencies[i]` such cells."""

    values: Floats
    owners: Integers
    frequencies: Floats
    weights: Floats | None = None
    labels: Floats | None = None

    # In a large group a point stands for several values of one cell. Its weight is then their average.
    counts: Floats | None = None
    means: Floats | None = None  # of those values, which the point's own may only be near
    exact: NDArray[np.bool_] | None = None  # whether it lies in a window, where nothing is rounded
    evenness: Floats | None = None  # Kish's size of their weights, over their count
    placed: bool = False  # whether the values are placements, as `auc.PlacedAuc` reads them

    @classmethod
    def joined(cls, parts: list["Points"]) -> "Points":
        """Points of the same cells. Whole ones may stand beside merged ones."""
        if len(parts) == 1:
            return parts[0]
        arrays = {}
        for name in _ARRAYS:
            if any(getattr(each, name) is not None for each in parts):
                arrays[name] = np.concatenate([each._filled(name) for each in parts])
        return replace(parts[0], **arrays, placed=any(each.placed for each in parts))

    @cached_property
    def masses(self) -> Floats | None:
        if (self.frequencies == 1).all():
            return self._cell_weights
        return self.frequencies[self.owners] * (1 if self._cell_weights is None else self._cell_weights)

    @property
    def mean_weight(self) -> float:
        if self.weights is None or not len(self.weights):
            return 1
        return np.average(self.weights, weights=self.counts).item() or math.nan

    @property
    def summands(self) -> Floats:
        """What to add up in place of the values."""
        return self.values if self.means is None else self.means

    def where(self, kept: NDArray[np.bool_]) -> "Points":
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return replace(self, **{name: array[kept] for name, array in arrays.items() if array is not None})

    def scaled(self, factor: float) -> "Points":
        """With any weights multiplied by the factor."""
        return self if self.weights is None else replace(self, weights=self.weights * factor)

    def cell_masses(self) -> Floats:
        """The weight of each cell's values."""
        return np.bincount(self.owners, self._cell_weights, len(self.frequencies)).astype(float, copy=False)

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

    @cached_property
    def _cell_weights(self) -> Floats | None:
        """What each point weighs in one of its cell."""
        return _product(self.weights, self.counts)

    def _weighted(self, amounts: Floats | None) -> Floats | None:
        return _product(amounts, self._cell_weights)

    def _filled(self, name: str) -> NDArray[Any]:
        if (array := getattr(self, name)) is not None:
            return np.asarray(array)
        return self.values if name == "means" else np.ones(len(self.values), bool if name == "exact" else float)


def _product(these: Floats | None, those: Floats | None) -> Floats | None:
    """None stands for ones."""
    return these if those is None else those if these is None else these * those
