"""Terms whose value is a share of trials, though no row is simply a success or a failure."""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from duckboot.metrics.points import OfPoints
from duckboot.resampling.batch import require_one_group
from duckboot.resampling.thresholds import Thresholds
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property


class OfThresholds(OfPoints):
    """Its points have labels of 0 and 1."""

    kernel: Thresholds

    @abstractmethod
    def lack(self) -> str | None:
        """Why these points give no value, if they do not."""

    @property
    @abstractmethod
    def tried(self) -> NDArray[np.bool_]:
        """The points that the share is taken over."""

    def denominators(self, divides: bool) -> list[Floats]:
        return [self.points.tally(self.tried, 2)[1:]]

    def estimate(self) -> Floats:
        require_one_group(len(self.sample.groups))
        self.failure = self.lack()
        return np.full((1, 1), math.nan) if self.failure else super().estimate()

    @cached_property
    def labels(self) -> Floats:
        assert self.points.labels is not None
        return self.points.labels

    @property
    def is_binary(self) -> bool:
        return bool(((self.labels == 0) | (self.labels == 1)).all())

    def weight_of(self, chosen: NDArray[np.bool_]) -> float:
        masses = self.points.masses
        return float(chosen.sum() if masses is None else masses @ chosen)

    def units_with(self, chosen: NDArray[np.bool_]) -> float:
        """Buckets hide their units, so their points are counted."""
        if self.sample.pooled:
            return float(chosen.sum())
        return float((self.points.tally(chosen, 2)[1] > 0) @ self.points.frequencies)
