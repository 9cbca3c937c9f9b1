"""A sample's distinct values, with the weight that each has in each resample."""

from dataclasses import dataclass

import numpy as np

from duckboot.resampling.quantiles import quantile
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property


@dataclass
class Histogram:
    """A sample's distinct values, and their weights in each resample.

    A weight counts rows, and may be 0 or a fraction. The sample itself is laid out as a single resample.
    """

    values: Floats  # from least to greatest
    weights: Floats  # [resample, value]

    @cached_property
    def total(self) -> Floats:
        """Return each resample's total weight."""
        return self.weights.sum(axis=-1)

    @cached_property
    def shares(self) -> Floats:
        """Return the weights, scaled to add up to 1 in each resample."""
        return self.weights / self.total[:, None]

    def quantile(self, share: float) -> Floats:
        """Return each resample's quantile, as DuckDB's `quantile_cont` defines it."""
        return quantile("quantile_cont", share, self.total.round(6), self.at)

    def at(self, positions: Floats) -> Floats:
        """Return each resample's value at its own position. A position is the weight below a point."""
        ends, starts = self._end_to_end
        indices = np.searchsorted(ends, starts + positions, "right") - np.arange(len(starts)) * len(self.values)
        return self.values.take(indices, mode="clip")

    @cached_property
    def _end_to_end(self) -> tuple[Floats, Floats]:
        """Return the running weight at which each value ends, and each resample starts, with the resamples end to end.

        One binary search then serves all the resamples.
        """
        ends = np.cumsum(self.weights)
        return ends, np.concatenate([[0], ends[len(self.values) - 1 : -1 : len(self.values)]])
