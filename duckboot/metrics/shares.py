"""Terms whose value is a share of trials, though no row is simply a success or a failure."""

import math
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from duckboot.metrics.points import PointsEstimator
from duckboot.resampling.batch import require_one_group
from duckboot.resampling.thresholds import Thresholds
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property


class ShareEstimator(PointsEstimator):
    """The base of estimators of a share whose points have labels of 0 and 1, as survival's have."""

    kernel: Thresholds

    @abstractmethod
    def failure_reason(self) -> str | None:
        """Return the reason why these points give no value, or None if they give one."""

    @property
    @abstractmethod
    def is_trial(self) -> NDArray[np.bool_]:
        """A mask of the points that the share is taken over."""

    def denominators(self, divides: bool) -> list[Floats]:
        return [self.points.tally(self.is_trial, 2)[1:]]

    def estimate(self) -> Floats:
        require_one_group(len(self.sample.groups))
        self.failure = self.failure_reason()
        return np.full((1, 1), math.nan) if self.failure else super().estimate()

    @cached_property
    def labels(self) -> Floats:
        assert self.points.labels is not None
        return self.points.labels

    @property
    def is_binary(self) -> bool:
        return bool(((self.labels == 0) | (self.labels == 1)).all())

    def weight_of(self, chosen: NDArray[np.bool_]) -> float:
        """Return the total weight of the points that the mask chooses."""
        masses = self.points.masses
        return float(chosen.sum() if masses is None else masses @ chosen)

    def units_with(self, chosen: NDArray[np.bool_]) -> float:
        """Return the number of units with a chosen point. Buckets hide their units, so there points count."""
        if self.sample.pooled:
            return float(chosen.sum())
        return float((self.points.tally(chosen, 2)[1] > 0) @ self.points.frequencies)
