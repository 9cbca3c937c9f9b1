"""Statistics of the counts at or above each value at which there is an event, as functions of sums.

Kaplan and Meier's curve is one, since those at risk are the times at or above. Average precision is another.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from duckboot.resampling.points import Points
from duckboot.support.arrays import Floats, sums_by

_BINS = 24


class OfCounts(Protocol):
    """The arguments run from the highest threshold down. `reached` counts every point at or above each."""

    def value(self, events: Floats, reached: Floats) -> Floats:
        """Any further axis is kept."""

    def gradient(self, events: Floats, reached: Floats) -> tuple[Floats, Floats]:
        """With respect to each argument."""


class ProductLimit:
    """Kaplan and Meier's share that outlasts all the thresholds."""

    def value(self, events: Floats, reached: Floats) -> Floats:
        return np.prod(1 - _share(events, reached), axis=0)

    def gradient(self, events: Floats, reached: Floats) -> tuple[Floats, Floats]:
        on_events = -_share(self.value(events, reached), reached - events)
        return on_events, -on_events * _share(events, reached)


class AveragePrecision:
    """The precision at each event's own score, averaged over the events."""

    def value(self, events: Floats, reached: Floats) -> Floats:
        return (events * _share(np.cumsum(events, axis=0), reached)).sum(axis=0) / events.sum(axis=0)

    def gradient(self, events: Floats, reached: Floats) -> tuple[Floats, Floats]:
        precisions, shares = _share(np.cumsum(events), reached), _share(events, reached)
        on_events = precisions + _from_end(shares) - self.value(events, reached)
        return on_events / events.sum(), -precisions * shares / events.sum()


class Thresholds:
    """Where thresholds are many, neighbours share a bin, which is narrow where few points have been reached.

    One more column then carries what the bins miss of each point's influence, so only second-order terms are lost.
    """

    def __init__(self, statistic: OfCounts, points: Points, is_event: NDArray[np.bool_], exact: bool) -> None:
        self.statistic, self.points, self.is_event = statistic, points, is_event.astype(float)
        masses = np.ones(len(is_event)) if points.masses is None else points.masses
        thresholds = np.unique(points.values[is_event])
        # A point belongs to the highest threshold that it reaches. One more place takes those that reach none.
        places = len(thresholds) - thresholds.searchsorted(points.values, "right")
        count = len(thresholds) + 1
        self.events = sums_by(places, masses * is_event, count)
        self.reached = np.cumsum(sums_by(places, masses, count))
        self.bins, self.count, self.missed = places, count, None
        if count > _BINS and not exact:
            of_place = _bins(self.reached)
            self.bins, self.count = of_place[places], int(of_place[-1]) + 1
            events = sums_by(of_place, self.events, self.count)
            reached = np.cumsum(sums_by(self.bins, masses, self.count))
            missed = self._influence(self.events, self.reached, places) - self._influence(events, reached, self.bins)
            self.missed = missed * events.sum() + is_event * (self.estimate() - statistic.value(events, reached))

    def estimate(self) -> Floats:
        return np.clip(self.statistic.value(self.events[:, None], self.reached[:, None]), 0, 1)

    def columns(self) -> Floats:
        return self._stacked(self.points.tally)

    def reduced(self, weights: Floats) -> Floats:
        return self._stacked(lambda *given: self.points.tally_weighted(weights, *given))

    def value(self, sums: Floats, resampled: bool) -> Floats:
        events, others = sums[: self.count], sums[self.count : 2 * self.count]
        value = self.statistic.value(events, np.cumsum(events + others, axis=0))
        if self.missed is not None:
            value += _share(sums[-1], events.sum(axis=0))
        return np.clip(value, 0, 1)

    def _influence(self, events: Floats, reached: Floats, places: NDArray[np.intp]) -> Floats:
        on_events, on_reached = self.statistic.gradient(events, reached)
        return on_events[places] * self.is_event + _from_end(on_reached)[places]

    def _stacked(self, tally: Callable[..., Floats]) -> Floats:
        parts = [tally(self.bins, self.count, each) for each in (self.is_event, 1 - self.is_event)]
        if self.missed is not None:
            parts.append(tally(np.zeros_like(self.bins), 1, self.missed))
        return np.vstack(parts)


def _bins(reached: Floats) -> NDArray[np.intp]:
    """Each takes in about the same share of the points reached so far. The first and last places stay apart."""
    inner = np.log(np.maximum(reached[1:-1], reached[-1] * 1e-12))
    edges = np.linspace(inner[0], inner[-1], _BINS - 1)[1:-1]
    return np.unique(np.concatenate([[-1], edges.searchsorted(inner), [_BINS]]), return_inverse=True)[1]


def _share(part: Floats, whole: Floats) -> Floats:
    """Zero where there is nothing to divide by."""
    return part / np.where(whole > 0, whole, np.inf)


def _from_end(values: Floats) -> Floats:
    return np.cumsum(values[::-1])[::-1]


# The area under the ROC curve, as a function of sums.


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
