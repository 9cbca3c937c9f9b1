"""A curve gives each group's bounds at any level, and so its p-value too: the level at which a bound reaches zero.

Every interval method returns a curve, which keeps an interval and its p-value from disagreeing about zero.
"""

from dataclasses import field, replace
from typing import ClassVar, Protocol, Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from duckboot.inference.formulas import TINY
from duckboot.support.arrays import Floats, Integers, count_true
from duckboot.support.records import record

_RANK_ROUNDING = 1e-9  # keeps a level × count that should be whole, such as 0.025 × 1,000, from being rounded up
_ALMOST_ONE = 1 - 1e-16  # the greatest share whose normal quantile is finite
# A mid-p value counts a tie as half. Resampled quantiles of whole numbers also spread more than the estimate does,
# since they are rounded anew. A third is our own choice, which leaves false findings under 5% in the coverage study.
_TIE_WEIGHT = 1 / 3


class Curve(Protocol):
    """A curve is a confidence interval at every level at once, for each group."""

    simulated: ClassVar[bool]  # whether its p-value has Monte Carlo noise

    def bounds(self, tail: float) -> Floats:
        """Return the bounds that each miss with chance `tail`, as [lower or upper, group]."""

    def tails(self) -> Floats:
        """Return the one-sided p-values, as [lower or upper, group]: the tails at which each bound reaches zero."""


def open_one_side(bounds: Floats, alternative: str) -> Floats:
    """Return the bounds with the lower one infinite for the alternative "less", or the upper one for "greater"."""
    return np.where([[alternative == "less"], [alternative == "greater"]], [[-np.inf], [np.inf]], bounds)


def p_value(tails: Floats, alternative: str) -> Floats:
    """Return each group's p-value from a curve's `tails`. A two-sided one is twice the smaller, and at most 1."""
    greater, less = tails
    return np.minimum({"greater": greater, "less": less}.get(alternative, 2 * np.minimum(greater, less)), 1)


@record
class BcaLevels:
    """These levels say what share of the replicates lies below a lower bound that is to miss with a given chance.

    1. Hesterberg's (2015) expansion for a small sample gives q = √inflation × t⁻¹(tail, degrees of freedom).
    2. Efron's (1987) BCa then gives the share Φ(bias + z / (1 − acceleration × z)), where z = bias + q.

    With the defaults, the share is the tail itself, as in the percentile interval.
    """

    bias: Floats | float = 0  # BCa's z0
    acceleration: Floats | float = 0
    inflation: Floats | float = 1  # the factor by which the bootstrap's variance falls short
    degrees_of_freedom: Floats | float = np.inf

    def share_at(self, tail: float) -> Floats:
        """Return the share of the replicates below the bound that misses with chance `tail`.

        Past the formula's pole, where its denominator is no longer positive, the share stays at its limit of 0 or 1.
        """
        z = self.bias + np.sqrt(self.inflation) * stdtrit(self.degrees_of_freedom, tail)
        denominator = 1 - self.acceleration * z
        return np.where(denominator > 0, ndtr(self.bias + z / denominator), np.where(z > 0, 1.0, 0.0))

    def tail_at(self, share: Floats) -> Floats:
        """Return the tail whose bound has `share` of the replicates below it. This is the inverse of `share_at`."""
        z = ndtri(np.minimum(share, _ALMOST_ONE)) - self.bias
        denominator = 1 + self.acceleration * z
        t = (z / denominator - self.bias) / np.sqrt(self.inflation)
        tail = np.where(denominator > 0, stdtr(self.degrees_of_freedom, t), np.where(z > 0, 1.0, 0.0))
        return np.where(share >= 1, 1, tail)

    def mirrored(self) -> "BcaLevels":
        """Return the levels of the negated estimate, which place an upper bound by counting from the top."""
        return replace(self, bias=-self.bias, acceleration=-self.acceleration)


@record
class RankCurve:
    """This curve's bounds are order statistics of the replicates, as in the percentile and BCa intervals."""

    values: Floats  # [group, resample], sorted, with any NaN last
    counts: Integers  # how many of each group's values are not NaN
    levels: BcaLevels = BcaLevels()
    simulated: ClassVar[bool] = True

    def bounds(self, tail: float) -> Floats:
        from_bottom = _rank_of_bound(self.levels.share_at(tail), self.counts)
        from_top = _rank_of_bound(self.levels.mirrored().share_at(tail), self.counts)
        return self.values[np.arange(len(self.values)), [from_bottom, self.counts - 1 - from_top]]

    def tails(self) -> Floats:
        """Return the one-sided p-values, as [lower or upper, group].

        With k of B replicates at or beyond zero, the share is (k + 1) / (B + 1) (Phipson and Smyth, 2010), and the
        levels turn that into a tail. No p-value is below 1 / (B + 1), and with k = 0 it is just that: the interval ends
        at the last replicate, beyond which the levels have nothing to go on.
        """
        return self._tails_counting_ties(1)

    def _tails_counting_ties(self, weight: float) -> Floats:
        """Return the one-sided p-values, where a replicate that is exactly zero counts as `weight` of one."""
        below = np.array([row.searchsorted(0, "left") for row in self.values])
        ties = np.array([row.searchsorted(0, "right") for row in self.values]) - below
        above = self.counts - below - ties
        counted_ties = np.where(ties == self.counts, ties, weight * ties)  # nothing but ties is no sign of an effect
        at_most_zero, at_least_zero = below + counted_ties, above + counted_ties
        least = 1 / (self.counts + 1)
        tails = []
        for levels, beyond in ((self.levels, at_most_zero), (self.levels.mirrored(), at_least_zero)):
            tail = np.maximum(levels.tail_at((beyond + 1) * least), least)
            tails.append(np.where(beyond > 0, tail, least))
        return np.array(tails)


@record
class TiedRankCurve(RankCurve):
    """This rank curve is for a difference between quantiles, many of whose replicates may be exactly zero.

    Whole numbers tie in that way. If each tie counted against an effect, a 5% test would be a 1% test, with much less
    power. So a tie counts in part, as in a mid-p value, and a bound leaves zero once that p-value is below the tail.
    """

    def bounds(self, tail: float) -> Floats:
        """Return the ranked bounds. One that rests on ties which the test rejects moves towards the next replicate."""
        bounds, tails = super().bounds(tail), self.tails()
        leaves_zero = (bounds == 0) & (tails < tail)
        if not leaves_zero.any():
            return bounds
        above = np.where(self.values > 0, self.values, np.inf).min(axis=-1)
        below = np.where(self.values < 0, self.values, -np.inf).max(axis=-1)
        moved = np.array([above, below]) * (tail - tails) / (super().tails() - tails)
        return np.where(leaves_zero & np.isfinite(moved), moved, bounds)

    def tails(self) -> Floats:
        return self._tails_counting_ties(_TIE_WEIGHT)


@record
class PivotCurve:
    """This curve is a bootstrap-t: its bounds are the estimate plus its error times order statistics of the pivots.

    A pivot is minus one resample's t. The pivots are in no order, and are shuffled in place as the order statistics are
    picked, which is far quicker than sorting them.
    """

    estimate: Floats
    error: Floats
    values: Floats  # [group, resample]: the pivots
    counts: Integers  # how many of each group's pivots are not NaN
    _critical_values: dict[float, Floats] = field(default_factory=dict)  # the order statistics so far, by tail
    simulated: ClassVar[bool] = True

    def bounds(self, tail: float) -> Floats:
        if tail not in self._critical_values:
            self._critical_values[tail] = self._order_statistics(tail)
        return self.estimate + self.error * self._critical_values[tail]

    def tails(self) -> Floats:
        """Return the one-sided p-values: (k + 1) / (B + 1), where k of B pivots take the bound to zero or beyond."""
        pivot_at_zero = (-self.estimate / self.error).astype(self.values.dtype)[:, None]
        beyond = np.array([count_true(self.values <= pivot_at_zero), count_true(self.values >= pivot_at_zero)])
        return (beyond + 1) / (self.counts + 1)

    def stretched(self, factor: Floats | float) -> Self:
        """Return the curve with every bound `factor` times as far from the estimate."""
        return replace(self, error=self.error * factor)

    def _order_statistics(self, tail: float) -> Floats:
        """Return the pivots that cut off `tail` at each end, as [lower or upper, group].

        A pivot is minus one resample's t, so these are the critical values of the bootstrap-t interval. Picking them
        reorders `values` in place.
        """
        from_end = _rank_of_bound(tail, self.counts)
        ranks = np.array([from_end, self.counts - 1 - from_end])
        if (self.counts == self.counts[0]).all():
            _partition(self.values, *sorted(ranks[:, 0].tolist()))
        else:
            for row, row_ranks in zip(self.values, ranks.T.tolist(), strict=True):
                _partition(row, *sorted(row_ranks))
        return self.values[np.arange(len(from_end)), ranks]


@record
class StudentCurve:
    """This curve is Student's t interval, with its own error on each side.

    With infinite degrees of freedom it is the normal interval.
    """

    estimate: Floats
    errors: tuple[Floats, Floats]  # for the lower bound and for the upper
    degrees_of_freedom: Floats | float = np.inf
    simulated: ClassVar[bool] = False

    def bounds(self, tail: float) -> Floats:
        t = -stdtrit(self.degrees_of_freedom, tail)
        return np.array([self.estimate - t * self.errors[0], self.estimate + t * self.errors[1]])

    def tails(self) -> Floats:
        t = np.divide([-self.estimate, self.estimate], self.errors)
        return np.maximum(stdtr(self.degrees_of_freedom, t), TINY)


@record
class WidenedCurve:
    """This curve has the bounds of a rank curve, moved out to Student's wherever those lie farther.

    Student's bounds know nothing of the values that are possible, so they are cut to the replicates' range.
    """

    ranked: RankCurve
    student: StudentCurve
    extremes: Floats  # the least and the greatest replicate, as [least or greatest, group]
    simulated: ClassVar[bool] = True

    def bounds(self, tail: float) -> Floats:
        ranked, student = self.ranked.bounds(tail), np.clip(self.student.bounds(tail), *self.extremes)
        return np.array([np.minimum(ranked[0], student[0]), np.maximum(ranked[1], student[1])])

    def tails(self) -> Floats:
        """Return the larger of the two curves' p-values, on each side on which the replicates reach zero."""
        reaches_zero = np.array([self.extremes[0] <= 0, self.extremes[1] >= 0])
        return np.maximum(self.ranked.tails(), np.where(reaches_zero, self.student.tails(), 0))


def _rank_of_bound(share: Floats | float, counts: Integers) -> Integers:
    """Return the rank, from 0 at either end, of the bound that cuts off `share` of `counts` replicates.

    The bound is the k-th of B for the largest k with k / (B + 1) < share. So an interval leaves out zero exactly when
    the p-value, which counts replicates in the same way, is below the tail.
    """
    k = np.ceil(share * (counts + 1) - _RANK_ROUNDING).astype(int) - 1
    return np.clip(k - 1, 0, counts - 1)


def _partition(values: Floats, first: int, last: int) -> None:
    """Reorder each row in place so that the ranks `first` and `last` hold what they would if it were sorted.

    NumPy is several times as quick with one rank at a time as with both.
    """
    values.partition(first)
    if last > first:
        values[..., first + 1 :].partition(last - first - 1)
