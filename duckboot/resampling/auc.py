"""The area under the ROC curve, as a function of sums."""

from collections.abc import Callable

import numpy as np

from duckboot.resampling.points import Points
from duckboot.support.arrays import Floats

_FEW = 48  # runs that each get a bin of their own


class Auc:
    """The chance that a positive outscores a negative, with ties as half.

    A run of scores with one label is exactly one bin. Where runs are too many and bins join several, two more columns
    carry each point's own share of wins, so that only second-order terms within a bin are lost.
    """

    def __init__(self, points: Points, exact: bool) -> None:
        assert points.labels is not None
        self.points, self.positive = points, (points.labels > 0).astype(float)
        scores = np.unique(points.values, return_inverse=True)[1]
        masses = 1 if points.masses is None else points.masses
        ups, downs = (np.bincount(scores, masses * each) for each in (self.positive, 1 - self.positive))
        kinds = (ups > 0) + 2 * (downs > 0)
        runs = np.cumsum((np.diff(kinds, prepend=-1) != 0) | (kinds == 3)) - 1
        of_score = runs if exact or runs[-1] < _FEW else runs * 16 // (runs[-1] + 1)
        self.count, self.bins = int(of_score[-1]) + 1, of_score[scores]
        self.ups, self.downs = np.bincount(of_score, ups), np.bincount(of_score, downs)
        beaten = np.cumsum(downs) - downs / 2 - (np.cumsum(self.downs) - self.downs)[of_score]
        beating = np.cumsum(self.ups)[of_score] - np.cumsum(ups) + ups / 2
        self.within = np.bincount(of_score, ups * beaten) / np.maximum(self.ups * self.downs, 1e-300)
        self.wins = self.positive * (beaten - (self.within * self.downs)[of_score])[scores] / downs.sum()
        self.losses = (1 - self.positive) * (beating - (self.within * self.ups)[of_score])[scores] / ups.sum()

    def _stacked(self, tally: Callable[..., Floats]) -> Floats:
        one = np.zeros_like(self.bins)
        binned = [tally(self.bins, self.count, each) for each in (self.positive, 1 - self.positive)]
        return np.vstack([*binned, *(tally(one, 1, np.nan_to_num(each)) for each in (self.wins, self.losses))])

    def columns(self) -> Floats:
        return self._stacked(self.points.tally)

    def reduced(self, weights: Floats) -> Floats:
        return self._stacked(lambda *given: self.points.tally_weighted(weights, *given))

    def estimate(self) -> Floats:
        return self.value(np.concatenate([self.ups, self.downs, [0, 0]])[:, None], False)

    def value(self, sums: Floats, resampled: bool) -> Floats:
        ups, downs, (wins, losses) = sums[: self.count], sums[self.count : -2], sums[-2:]
        beaten = np.cumsum(downs, axis=0) - downs * (1 - self.within[:, None])
        up, down = ups.sum(axis=0), downs.sum(axis=0)
        return np.clip((ups * beaten).sum(axis=0) / (up * down) + wins / up + losses / down, 0, 1)


class PlacedAuc:
    """The same from each point's placement: the share of the other label that it is in the right order with.

    A resample's placements are taken to be the sample's. That loses only products of the two labels' errors.
    """

    def __init__(self, points: Points) -> None:
        assert points.labels is not None
        self.points, self.positive = points, (points.labels > 0).astype(float)
        down, up = points.tally(self.positive > 0, 2) @ points.frequencies
        wins = points.tally(self.positive > 0, 2, points.values)[1] @ points.frequencies
        self.area = float(wins / up) if up > 0 and down > 0 else np.nan

    def _stacked(self, tally: Callable[..., Floats]) -> Floats:
        labels = self.positive > 0
        return np.vstack([tally(labels, 2), tally(labels, 2, np.nan_to_num(self.points.values - self.area))])

    def columns(self) -> Floats:
        return self._stacked(self.points.tally)

    def reduced(self, weights: Floats) -> Floats:
        return self._stacked(lambda *given: self.points.tally_weighted(weights, *given))

    def estimate(self) -> Floats:
        return np.array([self.area])

    def value(self, sums: Floats, resampled: bool) -> Floats:
        return np.clip(self.area + (sums[2:] / sums[:2]).sum(axis=0), 0, 1)
