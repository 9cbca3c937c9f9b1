"""The pooled t is the default for two independent arms: Welch's t, resampled from both arms' residuals together.

Resampling each arm alone mistakes a chance difference in skew for a real one, and finds false winners in mostly-zero
data. So both arms are drawn from one pool of residuals, as they could be if the treatment did nothing. The residuals of
a ratio or any other smooth metric are its influence values. The allowance for arms whose spreads do differ is our own,
and its constants rest on the coverage study. As in `PivotCurve`, a pivot is minus one resample's t.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from duckboot.inference import methods
from duckboot.inference.curves import PivotCurve
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.inference.rule import FEW_TO_STUDENTIZE
from duckboot.resampling.batch import uniform_or_split
from duckboot.resampling.draws import batch_sizes
from duckboot.resampling.iid import IidSampler
from duckboot.resampling.means import SINGLE_FLOOR
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.support.arrays import Floats, Integers, concatenate_parts, count_true
from duckboot.support.records import record

_UNLIKE_SPREADS = 0.2  # two arms' spreads may differ if the test of them gives a p-value below this
_SPARSE_EVENTS = 20  # the test of the spreads has no power in an arm with fewer events
_LIKE_CELL_SIZE = 1.5  # buckets whose sizes are within this factor have residuals of much the same shape
_FEWEST_BUCKETS = 30  # an arm that borrows larger buckets draws at least so many, so that t keeps degrees of freedom
_STUDENT_KNOTS = 200  # at most so many quantiles of each half of Student's t are worked out exactly
_SINGLE_TIE, _DOUBLE_TIE = 1e-6, 1e-9  # scaled variances this close are tied, in single and in double precision
_LEAST_VARIANCE = 1e-30  # stands in for a resample's variance of zero, and fits in single precision


def pooled_t(difference: Distribution, error: Floats, summaries: list[MetricSummary]) -> PivotCurve:
    """Return the curve of a difference between two independent arms, whose standard error is `error`.

    1. Both arms are drawn from the pool of residuals. That gives the pivots, and a p-value for equal spreads.
    2. Pooling is wrong if the arms' shapes differ. So each arm is also drawn alone, and the pivots are moved outwards
       to those, if the spreads may differ, if the test of them has no power, or if the metric is itself a spread.
    3. With a tiny arm, the pivots are moved outwards to Student's t. That arm's own t is often infinite, so only a
       spread, whose t has far longer tails than Student's, still takes step 2.

    docs/methods.md gives the formulas.
    """
    arms, resamples = _residuals_of_arms(difference, summaries), difference.resamples
    is_tiny = np.minimum(arms[0].cells, arms[1].cells) < FEW_TO_STUDENTIZE
    is_sparse = arms[0].sparse | arms[1].sparse
    resampler = _ResidualResampler(resamples, difference.parts[0].design.exact)
    pivots, spreads_p = resampler.draw_precisely_enough(_ResidualResampler.draw_pooled, arms, is_tiny | is_sparse)

    may_differ = (spreads_p < _UNLIKE_SPREADS) | is_sparse
    if len(groups := np.flatnonzero((may_differ & ~is_tiny) | (summaries[0].family == "spread"))):
        unlike_arms = [arm.of_groups(groups) for arm in arms]
        separate, _ = resampler.draw_precisely_enough(_ResidualResampler.draw_apart, unlike_arms, is_sparse[groups])
        pivots[groups] = _outermost(pivots[groups], separate)
    if len(groups := np.flatnonzero(is_tiny)):
        students = [_student_quantiles(degrees, resamples) for degrees in difference.degrees_of_freedom[groups]]
        pivots[groups] = _outermost(pivots[groups], np.array(students))
    cap = methods.t_cap(difference).astype(np.float32)
    np.clip(pivots, -cap, cap, out=pivots)
    return PivotCurve(difference.estimate, error, pivots, np.full(len(pivots), resamples))


def _outermost(pivots: Floats, others: Floats) -> Floats:
    """Return, at each rank of two sets of resampled t statistics, the one that lies further from the middle.

    So the interval that they give holds both sets' intervals, at every level. Both sets are [group, resample], and are
    overwritten to save memory.
    """
    pivots.sort()
    others.sort()
    half = pivots.shape[1] // 2
    pivots[:, :half] = np.minimum(pivots[:, :half], others[:, :half])
    pivots[:, -half:] = np.maximum(pivots[:, -half:], others[:, -half:])
    return pivots


def _student_quantiles(degrees_of_freedom: float, count: int) -> Floats:
    """Return Student's t at the levels k / (count + 1), for k from 1 to `count`.

    It is slow to invert, so it is worked out at ranks that crowd towards both ends, and interpolated between them.

    They stand in for the sorted t statistics of `count` resamples, where an arm is too small for its own to be finite.
    """
    knots = np.unique(np.geomspace(1, (count + 1) / 2, _STUDENT_KNOTS).round())
    knots = np.union1d(knots, count + 1 - knots)
    return np.interp(np.arange(1, count + 1), knots, stdtrit(degrees_of_freedom, knots / (count + 1)))


@record
class _ArmResiduals:
    """These are one arm's residuals, centred on zero and measured in standard errors of the difference."""

    residuals: Floats  # [group, cell]
    frequencies: Floats  # [group, cell]: how many identical cells each stands for
    sparse: NDArray[np.bool_]  # whether few units, and under half, differ from zero or from the commonest value
    seeds: Seeds
    sign: int  # the arm's sign in the difference: 1 for the variant and −1 for the control
    cell_size: float  # the units in a cell, which is more than 1 where they are hashed into buckets
    varies: bool  # whether any residual is more than rounding

    @property
    def cells(self) -> Floats:
        return self.frequencies.sum(axis=-1).round()

    @property
    def unit_variance(self) -> Floats:
        """Return the variance of one unit's residual, which is that of a cell's times the units in a cell."""
        return np.vecdot(self.residuals**2, self.frequencies) / self.cells * self.cell_size

    def of_groups(self, groups: Integers) -> "_ArmResiduals":
        """Return the residuals of only the groups at these positions."""
        return replace(
            self,
            residuals=self.residuals[groups],
            frequencies=self.frequencies[groups],
            sparse=self.sparse[groups],
            seeds=self.seeds.of_groups(groups),
        )


def _residuals_of_arms(difference: Distribution, summaries: list[MetricSummary]) -> list[_ArmResiduals]:
    """Return both arms' residuals, in the order of their seeds, so that swapping the arms mirrors every draw.

    A cell's influence on the difference is its residual over the number of cells, with its arm's sign. That is undone
    here, so that the two arms' residuals are on one scale and can be pooled.
    """
    arms = []
    influences = difference.corrected_influence
    for (influence, frequencies), sign, summary in zip(influences, (1, -1), summaries, strict=False):
        cells = frequencies.sum(axis=-1).round()
        centred = influence - (np.vecdot(influence, frequencies) / cells)[:, None]
        residuals = centred * (sign * cells / difference.spread)[:, None]
        # The units that are not zero or, if they are fewer, those that differ from the commonest value.
        events = np.minimum(summary.nonzero, cells - frequencies.max(axis=-1))
        sparse = events < np.minimum(_SPARSE_EVENTS, summary.units / 2)
        varies = bool((abs(centred).max(axis=-1) > difference.tolerance).any())
        cell_size = uniform_or_split(summary.cell_size)
        arms.append(_ArmResiduals(residuals, frequencies, sparse, summary.seeds, sign, cell_size, varies))
    return sorted(arms, key=lambda arm: arm.seeds)


class _ResidualDraws(NamedTuple):
    """These are the results of resampling two arms' residuals."""

    pivots: Floats  # [group, resample]
    spreads_p: Floats  # from pooled draws, the p-value for the arms' having equal spreads
    least_variance: Floats  # the least of any resample's difference, where the sample's is about 1


@record
class _ResidualResampler:
    """This resampler draws two arms' residuals with replacement, and works out Welch's t in each resample."""

    resamples: int
    exact: bool  # whether the user has turned shortcuts off
    single: bool = False  # whether the sums are in single precision

    def draw_precisely_enough(
        self,
        draw: Callable[["_ResidualResampler", list[_ArmResiduals]], _ResidualDraws],
        arms: list[_ArmResiduals],
        needs_double: NDArray[np.bool_],
    ) -> tuple[Floats, Floats]:
        """Return the pivots and the spreads' p-values from `draw`, in single precision where that is safe.

        Single precision is twice as fast, but fails in a resample with next to no spread. So groups that turn out to
        have one, and those that `needs_double` says are likely to, are drawn in double precision.
        """
        needs_double = needs_double | self.exact
        if needs_double.all():
            draws = draw(self, arms)
            return draws.pivots.astype(np.float32), draws.spreads_p
        pivots, spreads_p, least_variance = draw(replace(self, single=True), arms)
        if len(groups := np.flatnonzero(needs_double | ~(least_variance > SINGLE_FLOOR))):
            pivots[groups], spreads_p[groups], _ = draw(self, [arm.of_groups(groups) for arm in arms])
        return pivots, spreads_p

    def draw_pooled(self, arms: list[_ArmResiduals]) -> _ResidualDraws:
        """Return resamples in which both arms are drawn from one pool of residuals.

        Buckets of unlike sizes have residuals of unlike shapes, so then only the larger buckets go into the pool. The
        other arm draws as many of them as would hold its units, but at least `_FEWEST_BUCKETS` if it has that many.
        """
        varying_arms = [arm for arm in arms if arm.varies] or arms
        largest = max(arm.cell_size for arm in varying_arms)
        residual_pool, sizes = [], []
        for arm in arms:
            relative_size = arm.cell_size / largest
            if 1 / _LIKE_CELL_SIZE < relative_size < _LIKE_CELL_SIZE:
                residual_pool.append(arm)
            if relative_size > 1 / _LIKE_CELL_SIZE:
                sizes.append(arm.cells)
            else:
                sizes.append(np.minimum(arm.cells, np.maximum((arm.cells * relative_size).round(), _FEWEST_BUCKETS)))
        return self._draw(arms, [residual_pool, residual_pool], sizes, Stream.POOLED_RESIDUALS)

    def draw_apart(self, arms: list[_ArmResiduals]) -> _ResidualDraws:
        """Return resamples in which each arm is drawn from its own residuals, with the draws of its own bootstrap."""
        return self._draw(arms, [[arm] for arm in arms], [arm.cells for arm in arms], Stream.RESAMPLES)

    def _draw(
        self, arms: list[_ArmResiduals], pools: list[list[_ArmResiduals]], sizes: list[Floats], stream: Stream
    ) -> _ResidualDraws:
        """Return Welch's t for resamples in which each arm draws its entry of `sizes` from its entry of `pools`.

        Pooled draws also test the spreads. The two-sided p-value is twice the smaller share of resamples whose ratio of
        the arms' variances lies on one side of the sample's. The ratios are cross-multiplied, as a variance may be 0.
        """
        dtype, tie = (np.float32, _SINGLE_TIE) if self.single else (np.float64, _DOUBLE_TIE)
        batches_by_arm = [self._draw_means(*each, stream) for each in zip(arms, pools, sizes, strict=True)]
        # Each scale turns the variance of an arm's mean into a unit's, times the other arm's in the sample.
        observed = [arm.unit_variance for arm in arms]
        scales = [
            (other * size / sum(observed) ** 2)[:, None].astype(dtype)
            for other, size in zip(observed[::-1], sizes, strict=True)
        ]
        groups = len(observed[0])
        pivots, on_each_side, least_variance = [], np.zeros((2, groups)), np.full(groups, np.inf)
        # The arrays are large, so each batch's are overwritten as the work goes on.
        for (first_mean, first_variance), (second_mean, second_variance) in zip(*batches_by_arm, strict=True):
            variance = first_variance + second_variance
            least_variance = np.minimum(least_variance, variance.min(axis=-1))
            if least_variance.min() < _LEAST_VARIANCE:
                np.maximum(variance, _LEAST_VARIANCE, out=variance)
            minus_difference = np.add(first_mean, second_mean, out=first_mean)
            pivots.append(minus_difference / np.sqrt(variance, out=variance))
            if stream == Stream.POOLED_RESIDUALS:
                first_variance *= scales[0]
                second_variance *= scales[1]
                excess = np.subtract(first_variance, second_variance, out=first_variance)
                on_each_side += [count_true(excess > -tie), count_true(excess < tie)]
        return _ResidualDraws(
            concatenate_parts(pivots, -1), 2 * on_each_side.min(axis=0) / self.resamples, least_variance
        )

    def _draw_means(
        self, arm: _ArmResiduals, residual_pool: list[_ArmResiduals], size: Floats, stream: Stream
    ) -> Iterator[tuple[Floats, Floats]]:
        """Yield, in batches of [group, resample], the mean of `size` residuals drawn from the pool, and its variance.

        The mean has minus the arm's sign, so that the two arms' means add up to a pivot's numerator. For n residuals r
        with mean m, the variance is Σr² / (n (n − 1)) − m² / (n − 1).
        """
        residuals = concatenate_parts([source.residuals for source in residual_pool], -1)
        frequencies = concatenate_parts([source.frequencies for source in residual_pool], -1)
        sampler = IidSampler.seeded(frequencies, "multinomial", arm.seeds.numbered(0), stream, self.exact, size)
        n = size[:, None]
        columns = np.array([residuals * (-arm.sign / n), residuals**2 / (n * (n - 1))])
        for count in batch_sizes(self.resamples, 2):
            mean, variance = sampler.plain_sums(columns, count, self.single)
            squared_mean = mean**2
            squared_mean *= (1 / (n - 1)).astype(squared_mean.dtype)
            variance -= squared_mean
            yield mean, variance
