"""Statistics that sweep a threshold over the values, as functions of sums.

Kaplan and Meier's curve and average precision both follow from the counts at or above each value at which there is an
event, and share `Thresholds`. The area under the ROC curve has two classes of its own.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from duckboot.resampling.points import Points, TalliedStatistic
from duckboot.support.arrays import Floats, sums_by

_MOST_BINS = 24  # beyond so many thresholds, neighbours share a bin
_FEW_RUNS = 48  # runs of scores with one label that each get a bin of their own
_RUN_BINS = 16  # the bins that more runs than that are shared among


class CountStatistic(Protocol):
    """A statistic of the `events` at each threshold, and of the points that have `reached` it by lying at or above.

    Both arrays run from the highest threshold down.
    """

    def value(self, events: Floats, reached: Floats) -> Floats:
        """Return the statistic. Thresholds run down the first axis, and any further axis is kept."""

    def gradient(self, events: Floats, reached: Floats) -> tuple[Floats, Floats]:
        """Return the statistic's derivatives with respect to `events` and to `reached`, at each threshold."""


class ProductLimit:
    """Kaplan and Meier's (1958) estimate of the share that outlasts all the thresholds, which are times."""

    def value(self, events: Floats, reached: Floats) -> Floats:
        return np.prod(1 - _ratio_or_zero(events, reached), axis=0)

    def gradient(self, events: Floats, reached: Floats) -> tuple[Floats, Floats]:
        on_events = -_ratio_or_zero(self.value(events, reached), reached - events)
        return on_events, -on_events * _ratio_or_zero(events, reached)


class AveragePrecision:
    """The precision at each event's own score, averaged over the events."""

    def value(self, events: Floats, reached: Floats) -> Floats:
        return (events * _ratio_or_zero(np.cumsum(events, axis=0), reached)).sum(axis=0) / events.sum(axis=0)

    def gradient(self, events: Floats, reached: Floats) -> tuple[Floats, Floats]:
        precisions, shares = _ratio_or_zero(np.cumsum(events), reached), _ratio_or_zero(events, reached)
        on_events = precisions + _cumsum_from_end(shares) - self.value(events, reached)
        return on_events / events.sum(), -precisions * shares / events.sum()


class Thresholds(TalliedStatistic):
    """A statistic of the counts at each threshold, as a function of sums over cells that any kernel can resample.

    Where thresholds are many, neighbours share a bin, which is narrow where few points have been reached. One more
    column then carries what the bins miss of each point's influence, so only second-order terms are lost. The method is
    our own.
    """

    def __init__(self, statistic: CountStatistic, points: Points, is_event: NDArray[np.bool_], exact: bool) -> None:
        """Count the events and the points reached at each event's value, and bin those thresholds unless `exact`."""
        self.statistic, self.points, self.is_event = statistic, points, is_event
        masses = np.broadcast_to(1.0, len(is_event)) if points.masses is None else points.masses
        thresholds = np.unique(points.values[is_event])
        # A point belongs to the highest threshold that it reaches. One more place takes those that reach none.
        places = len(thresholds) - thresholds.searchsorted(points.values, "right")
        count = len(thresholds) + 1
        self.events = sums_by(places, masses * is_event, count)
        self.reached = np.cumsum(sums_by(places, masses, count))
        self.bins, self.count, self.missed = places, count, None
        if count > _MOST_BINS and not exact:
            bin_of_place = _merge_thresholds(self.reached)
            self.bins, self.count = bin_of_place[places], int(bin_of_place[-1]) + 1
            events = sums_by(bin_of_place, self.events, self.count)
            reached = np.cumsum(sums_by(self.bins, masses, self.count))
            missed = self._influence(self.events, self.reached, places) - self._influence(events, reached, self.bins)
            self.missed = missed * events.sum() + is_event * (self.estimate() - statistic.value(events, reached))

    def estimate(self) -> Floats:
        """Return the sample's own statistic, with no binning, in an array of one."""
        return np.clip(self.statistic.value(self.events[:, None], self.reached[:, None]), 0, 1)

    def value(self, sums: Floats, resampled: bool) -> Floats:
        """Return the statistic in each resample, from sums[sum, resample] laid out as `_stack_tallies` has them."""
        events, others = sums[: self.count], sums[self.count : 2 * self.count]
        value = self.statistic.value(events, np.cumsum(events + others, axis=0))
        if self.missed is not None:
            value += _ratio_or_zero(sums[-1], events.sum(axis=0))
        return np.clip(value, 0, 1)

    def _influence(self, events: Floats, reached: Floats, places: NDArray[np.intp]) -> Floats:
        """Return each point's first-order effect on the statistic, given the threshold or bin that it belongs to."""
        on_events, on_reached = self.statistic.gradient(events, reached)
        return on_events[places] * self.is_event + _cumsum_from_end(on_reached)[places]

    def _stack_tallies(self, tally: Callable[..., Floats]) -> Floats:
        """Return, by `tally`, each bin's events, each bin's other points, and any influence that the bins miss."""
        parts = [tally(self.bins, self.count, mask.astype(float)) for mask in (self.is_event, ~self.is_event)]
        if self.missed is not None:
            parts.append(tally(np.zeros_like(self.bins), 1, self.missed))
        return np.vstack(parts)


def _merge_thresholds(reached: Floats) -> NDArray[np.intp]:
    """Return the bin of each threshold, given how many points have `reached` it.

    Each bin takes in about the same share of the points reached so far. The first and last places stay apart.

    Each bin costs two columns to resample, so many thresholds are merged into at most `_MOST_BINS`. A point has reached
    a threshold if its value is at or above it.
    """
    inner = np.log(np.maximum(reached[1:-1], reached[-1] * 1e-12))
    edges = np.linspace(inner[0], inner[-1], _MOST_BINS - 1)[1:-1]
    return np.unique(np.concatenate([[-1], edges.searchsorted(inner), [_MOST_BINS]]), return_inverse=True)[1]


def _ratio_or_zero(part: Floats, whole: Floats) -> Floats:
    """Return part / whole, or zero where there is nothing to divide by."""
    return part / np.where(whole > 0, whole, np.inf)


def _cumsum_from_end(values: Floats) -> Floats:
    return np.cumsum(values[::-1])[::-1]


class Auc(TalliedStatistic):
    """The area under the ROC curve, as a function of sums: the chance that a positive outscores a negative.

    Ties count as half. A run of scores with one label is exactly one bin. Where runs are too many and bins join
    several, two more columns carry each point's own share of wins, so that only second-order terms within a bin are
    lost.
    """

    def __init__(self, points: Points, exact: bool) -> None:
        """Cut the sorted scores into bins, and find what the bins miss of each point's wins and losses."""
        assert points.labels is not None
        self.points, self.positive = points, (points.labels > 0).astype(float)
        scores = np.unique(points.values, return_inverse=True)[1]
        masses = 1 if points.masses is None else points.masses
        positives, negatives = (np.bincount(scores, masses * label) for label in (self.positive, 1 - self.positive))
        # A run ends where the label changes. A score that both labels have is a run by itself.
        is_tied = (positives > 0) & (negatives > 0)
        changes_label = np.diff(positives > 0) | np.diff(negatives > 0)
        runs = np.cumsum(np.concatenate([[True], changes_label]) | is_tied) - 1
        bin_of_score = runs if exact or runs[-1] < _FEW_RUNS else runs * _RUN_BINS // (runs[-1] + 1)
        self.count, self.bins = int(bin_of_score[-1]) + 1, bin_of_score[scores]
        self.positives, self.negatives = np.bincount(bin_of_score, positives), np.bincount(bin_of_score, negatives)
        # Within its own bin, each score beats so many negatives, and is beaten by so many positives.
        beaten = np.cumsum(negatives) - negatives / 2 - (np.cumsum(self.negatives) - self.negatives)[bin_of_score]
        beating = np.cumsum(self.positives)[bin_of_score] - np.cumsum(positives) + positives / 2
        # In each bin, this share of the pairs of a positive and a negative are in the right order.
        self.within = np.bincount(bin_of_score, positives * beaten) / np.maximum(
            self.positives * self.negatives, 1e-300
        )
        self.wins = self.positive * (beaten - (self.within * self.negatives)[bin_of_score])[scores] / negatives.sum()
        self.losses = (
            (1 - self.positive) * (beating - (self.within * self.positives)[bin_of_score])[scores] / positives.sum()
        )

    def _stack_tallies(self, tally: Callable[..., Floats]) -> Floats:
        """Return, by `tally`, the positives and the negatives in each bin, and the wins and losses that bins miss."""
        single_bin = np.zeros_like(self.bins)
        binned = [tally(self.bins, self.count, amounts) for amounts in (self.positive, 1 - self.positive)]
        return np.vstack(
            [*binned, *(tally(single_bin, 1, np.nan_to_num(amounts)) for amounts in (self.wins, self.losses))]
        )

    def estimate(self) -> Floats:
        return self.value(np.concatenate([self.positives, self.negatives, [0, 0]])[:, None], resampled=False)

    def value(self, sums: Floats, resampled: bool) -> Floats:
        """Return each resample's area: the share of its pairs of a positive and a negative that are in order.

        A pair is in order if the positive has the higher score. `sums` has the positives in each bin of scores, then
        the negatives, then two corrections for the order within bins. `resampled` makes no difference here.
        """
        positives, negatives, (wins, losses) = sums[: self.count], sums[self.count : -2], sums[-2:]
        beaten = np.cumsum(negatives, axis=0) - negatives * (1 - self.within[:, None])
        all_positives, all_negatives = positives.sum(axis=0), negatives.sum(axis=0)
        return np.clip(
            (positives * beaten).sum(axis=0) / (all_positives * all_negatives)
            + wins / all_positives
            + losses / all_negatives,
            0,
            1,
        )


class PlacedAuc(TalliedStatistic):
    """The area under the ROC curve from each point's placement: the share of the other label that it is in order with.

    A resample's placements are taken to be the sample's, as in DeLong, DeLong and Clarke-Pearson (1988). That loses
    only products of the two labels' errors.
    """

    def __init__(self, points: Points) -> None:
        """Find the sample's area, which is the positives' mean placement, or NaN if either label is absent."""
        assert points.labels is not None
        self.points, self.positive = points, (points.labels > 0).astype(float)
        negatives, positives = points.tally(self.positive > 0, 2) @ points.frequencies
        wins = points.tally(self.positive > 0, 2, points.values)[1] @ points.frequencies
        self.area = float(wins / positives) if positives > 0 and negatives > 0 else np.nan

    def _stack_tallies(self, tally: Callable[..., Floats]) -> Floats:
        """Return, by `tally`, each label's mass and each label's sum of placements less the area."""
        labels = self.positive > 0
        return np.vstack([tally(labels, 2), tally(labels, 2, np.nan_to_num(self.points.values - self.area))])

    def estimate(self) -> Floats:
        return np.array([self.area])

    def value(self, sums: Floats, resampled: bool) -> Floats:
        """Return each resample's area: the sample's, plus the change in each label's mean placement."""
        return np.clip(self.area + (sums[2:] / sums[:2]).sum(axis=0), 0, 1)
