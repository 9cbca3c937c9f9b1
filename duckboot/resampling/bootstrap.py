"""The bootstrap itself: a design's replicates, their moments and, by the delta method, their standard errors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from duckboot.resampling.batch import cross_products, uniform_or_split
from duckboot.resampling.design import Design, restore_zeros
from duckboot.resampling.draws import Sampler, batch_sizes, square_positions, unpack_pairs
from duckboot.resampling.iid import IidSampler
from duckboot.resampling.linearisation import Linearisation
from duckboot.resampling.seeds import Stream
from duckboot.support.arrays import Floats, Integers, concatenate_parts


class ReplicateMoments(NamedTuple):
    """The number of finite replicates in each group, with their mean and variance."""

    defined: Integers
    mean: Floats
    variance: Floats


def replicate_moments(replicates: Floats) -> ReplicateMoments:
    """Return the count, mean and variance of the finite values in each row of replicates[group, resample].

    A metric can be undefined in some resamples. NumPy's `nanmean` and `nanvar` take several times as long as this.
    """
    count, total = np.full(len(replicates), replicates.shape[1]), replicates.sum(axis=-1)
    if np.isfinite(total).all():
        mean = total / count
        centred = replicates - mean[:, None]
    else:
        defined = np.isfinite(replicates)
        count = np.count_nonzero(defined, axis=-1)
        mean = np.where(defined, replicates, 0).sum(axis=-1) / count
        centred = np.where(defined, replicates - mean[:, None], 0)
    return ReplicateMoments(count, mean, np.where(count > 1, np.vecdot(centred, centred) / (count - 1), np.nan))


Progress = Callable[[float], None]  # told of each batch, with its share of the whole; it may raise to stop the work
_MOST_AXES = 16  # past this many, a resample's standard error keeps the sample's gradient
_NO_SPREAD = 1e-12  # a resample's variance below this share of the sample's is rounding
_NO_VARIATION = 2e-13  # a column whose own variation is below this share of its size adds no axis
_SAME_SLOPE = 1e-8  # slopes that differ by less than this share are those of a linear statistic
# A step of central differences, in standard errors. It clears rounding by being a share of estimate / error.
_STEP_SHARE, _SHORTEST_STEP, _LONGEST_STEP = 2e-5, 1e-3, 0.5


@dataclass
class Bootstrap:
    """The replicates of one design's values, with whatever standard errors were found for them."""

    linearisation: Linearisation
    replicates: Floats  # [value, group, resample]
    covariance: Floats | None = None  # of the estimates, by the delta method: [value, value, group]
    covariances: Floats | None = None  # the same within each resample
    t: Floats | None = None  # in place of those, a single value's t in each resample
    known: dict[int, ReplicateMoments] = field(default_factory=dict)  # the moments of each value, so far

    def moments(self, value: int) -> ReplicateMoments:
        """Return the mean and variance of one value's replicates, which are worked out only once."""
        if value not in self.known:
            self.known[value] = replicate_moments(self.replicates[value])
        return self.known[value]

    @property
    def design(self) -> Design:
        return self.linearisation.design


def studentized_bootstrap(linearisation: Linearisation, count: int, progress: Progress) -> Bootstrap:
    """Return `count` replicates, each with its own covariance, as the bootstrap-t interval needs.

    Each resample estimates the covariance of its own sums, and the delta method turns that into the covariance of its
    values, so no inner bootstrap is needed. A statistic that is linear, or has very many sums, keeps the sample's
    gradient in every resample.
    """
    design = linearisation.design
    samplers = design.samplers(Stream.RESAMPLES)
    axes, steps = principal_axes(design, samplers)
    gradient = Gradient(design, steps)
    has_fixed_gradient = len(axes) > _MOST_AXES or gradient.is_constant
    if has_fixed_gradient:
        axes = np.einsum("vag,asg->vsg", gradient.at_estimate, axes)
    axes_covariance = np.sum(
        [sampler.covariance(design.columns[..., rows], axes) for rows, sampler in samplers], axis=0
    )
    floor = _NO_SPREAD * np.trace(axes_covariance)[:, None]
    values, covariances = [], []
    for batch in batch_sizes(count, design.width + len(axes) ** 2):
        sums, scatter = _sum_strata(design, samplers, batch, axes)
        _zero_rounded_scatter(scatter, len(axes), floor)
        values.append(design.value(sums))
        covariances.append(
            unpack_pairs(scatter, len(axes)) if has_fixed_gradient else sandwich(gradient(sums), scatter)
        )
        progress(batch / count)
    covariance = (
        axes_covariance
        if has_fixed_gradient
        else np.einsum("vag,abg,wbg->vwg", gradient.at_estimate, axes_covariance, gradient.at_estimate)
    )
    return Bootstrap(linearisation, concatenate_parts(values, -1), covariance, concatenate_parts(covariances, -1))


def wild_bootstrap(linearisation: Linearisation, count: int, progress: Progress) -> Bootstrap:
    """Return `count` replicates that keep the predictors, and give each unit's corrected residual a random weight.

    Drawing the units themselves can lose a rare predictor, or make the others nearly collinear. The weights are
    Poisson(1) less 1, which have the mean, variance and skewness that Mammen (1993) asks for.

    This is the wild bootstrap of regression coefficients. A replicate is the estimate plus the randomly weighted sum of
    the units' influences, so nothing is fitted again.
    """
    design = linearisation.design
    influence, counts = linearisation.influence
    sampler = IidSampler(counts, "poisson", design.seeds.generators(Stream.RESAMPLES), design.exact)
    start, values = (design.estimate - np.vecdot(influence, counts))[..., None], []
    # This sizes the batches. With `exact`, every unit gets a fresh weight, and four are counted as one value.
    width = max(len(influence), counts.shape[1] // 4) if design.exact else len(influence)
    for batch in batch_sizes(count, width):
        values.append(start + sampler.sums(influence, batch, None)[0])
        progress(batch / count)
    return Bootstrap(linearisation, concatenate_parts(values, -1))


def draw_replicates(design: Design, count: int, progress: Progress, size: int | None = None) -> Floats:
    """Return a design's values in `count` resamples, as [value, group, resample], with no standard errors.

    Give `size` to resample another number of units than the sample has, as a prediction does. The quickest route that
    serves is taken: order statistics for plain quantiles, then the kernels' sums, and last explicit weights.
    """
    is_plain = len(design.members) == 1 and [stratum.scheme for stratum in design.strata] == ["multinomial"]
    # A design with `sharing` must use the same weights as other designs, and order statistics use none.
    if is_plain and not size and not design.sharing:
        shortcut = design.members[0].statistic.rank_replicates(count)
        if shortcut is not None:
            progress(1)
            return shortcut
    samplers, values = design.samplers(Stream.FUTURE if size else Stream.RESAMPLES, size), []
    width = design.width
    if size and not design.linear and not design.sharing:  # a larger resample takes more room
        width *= max(1, size // int(design.units[0]))
    for batch in batch_sizes(count, width):
        if design.linear:
            values.append(design.value(_sum_strata(design, samplers, batch, None)[0]))
        else:
            drawn = [sampler.weights(batch) for _, sampler in samplers]
            order = drawn[0][1]  # of the periods, in a series
            values.append(design.weighted(np.hstack([weights for weights, _ in drawn], dtype=float), order))
        progress(batch / count)
    return concatenate_parts(values, -1)


def _sum_strata(
    design: Design, samplers: list[tuple[slice, Sampler]], count: int, axes: Floats | None
) -> tuple[Floats, Floats]:
    """Return the sums of `count` resamples, and each resample's covariance of `axes @ sums`, added up over the strata.

    Strata are drawn independently, so their covariances add. Without axes, the covariance is an empty array.

    `axes` are the linear combinations of the sums from which a resample's own standard error is found.
    """
    sums: Floats | None = None
    scatter: Floats = np.zeros(0)
    for rows, sampler in samplers:
        stratum_sums, stratum_scatter = sampler.sums(design.columns[..., rows], count, axes)
        if stratum_scatter is not None:
            scatter = stratum_scatter if sums is None else scatter + stratum_scatter
        sums = stratum_sums if sums is None else sums + stratum_sums
    assert sums is not None
    return restore_zeros(sums, design.noise), scatter


def _zero_rounded_scatter(scatter: Floats, axes: int, floor: Floats) -> None:
    """Set to zero, in place, the covariance of each resample whose total variance is below `floor`.

    A resample that repeats one value has no spread, and the rounding that is left would give it a huge but finite t.
    """
    if axes and (scatter[0].min(axis=-1, keepdims=True) < floor).any():
        np.copyto(scatter, 0, where=scatter[square_positions(axes)].sum(axis=0) < floor)


def principal_axes(design: Design, samplers: list[tuple[slice, Sampler]]) -> tuple[Floats, Floats]:
    """Return coordinates in which the sums vary independently, with unit variance, and the sums' change along each.

    Both are [axis, sum, group]. Variances taken in these coordinates do not cancel, however large an offset the columns
    share. Gram-Schmidt finds them, and drops the columns that are constant, or that repeat others.

    The bootstrap-t needs a covariance in every resample, and takes it along these axes.
    """
    columns, frequencies = design.columns, design.frequencies
    deviations = concatenate_parts([sampler.deviations(columns[..., rows]) for rows, sampler in samplers], -1)
    floors = _NO_VARIATION * np.sqrt(np.vecdot(columns**2, frequencies))
    scores: list[Floats] = []
    axes: list[Floats] = []
    for column, axis, floor in zip(deviations, np.eye(len(columns))[..., None], floors, strict=True):
        for score, earlier in zip(scores, axes, strict=True):
            overlap = np.vecdot(column * score, frequencies)
            column, axis = column - overlap[:, None] * score, axis - overlap * earlier
        norm = np.sqrt(np.vecdot(column**2, frequencies))
        if uniform_or_split(norm > floor):
            scores.append(column / norm[:, None])
            axes.append(axis / norm)
    steps = cross_products(np.reshape(scores, (len(scores), *frequencies.shape)), deviations, frequencies)
    return np.reshape(axes, steps.shape), steps


class Gradient:
    """The derivatives of a design's values along the principal axes of its sums, by central differences.

    `steps` is the sums' change along each axis, as [axis, sum, group]. `at_estimate` is the gradient at the sample, as
    [value, axis, group], and `is_constant` says whether every resample has that same gradient.
    """

    def __init__(self, design: Design, steps: Floats) -> None:
        """Choose a step just long enough to stand clear of rounding, and test whether the gradient is constant."""
        self.design, self.steps = design, steps
        spread = np.sqrt((self._slopes_at(design.totals, np.full(steps.shape[-1], 0.25)) ** 2).sum(axis=(1, 3)))
        clearances = abs(design.estimate) / spread
        clearance = np.where(np.isfinite(clearances), clearances, 0).max(axis=0)
        self.length = np.clip(_STEP_SHARE * clearance, _SHORTEST_STEP, _LONGEST_STEP)
        # The sample, and a far resample on each side of it. Unlike strides keep the axes' curvatures from cancelling.
        stride = np.tensordot(3 / np.sqrt(np.arange(len(steps)) + 1.0), steps, 1)
        slopes = self._slopes_at(design.totals + stride[..., None] * [0, 1, -1], self.length)
        self.at_estimate = slopes[..., 0]
        change = abs(slopes - slopes[..., :1]).max(axis=(1, 3), initial=0)
        size = abs(slopes).max(axis=(1, 3), initial=0)
        self.is_constant = bool(uniform_or_split((change <= _SAME_SLOPE * size).all(axis=0)))

    def __call__(self, sums: Floats) -> Floats:
        """Return the gradient at each resample's sums[sum, group, resample], as [value, axis, group, resample].

        It is found by moving the sums a little each way along each axis. The delta method needs it to turn the
        covariance of a resample's sums into that resample's standard error.
        """
        value = self.design.value
        slopes = np.empty((len(self.design.estimate), len(self.steps), *sums.shape[1:]))
        moved = np.empty_like(sums)
        for axis, move in enumerate((self.steps * self.length)[..., None]):
            slopes[:, axis] = value(np.add(sums, move, out=moved))
            slopes[:, axis] -= value(np.subtract(sums, move, out=moved))
        slopes *= 0.5 / self.length[:, None]
        return slopes

    def _slopes_at(self, sums: Floats, length: Floats) -> Floats:
        """Return the gradient at a few sums[sum, group, point], as [value, axis, group, point], by steps of `length`.

        All the moved points go to the statistic in one call, which is quicker than a call for each axis.
        """
        (count, groups, points), axes = sums.shape, len(self.steps)
        if not axes:
            return np.zeros((len(self.design.estimate), 0, groups, points))
        moves = (self.steps * length).transpose(1, 2, 0)[..., None, None] * [[1], [-1]]
        moved = sums[:, :, None, None] + moves
        values = self.design.value(moved.reshape(count, groups, -1)).reshape(-1, groups, axes, 2, points)
        return ((values[:, :, :, 0] - values[:, :, :, 1]) / (2 * length[:, None, None])).transpose(0, 2, 1, 3)


def sandwich(gradient: Floats, scatter: Floats) -> Floats:
    """Return the values' covariance in each resample by the delta method, as [value, value, group, resample].

    That is gradient × scatter × gradient'. `gradient` is [value, axis, group, resample], and `scatter` is the
    covariance of the axes, in the order of `pair_products`. A single value is worked out in place, which is quicker.
    """
    values, axes = gradient.shape[:2]
    if values > 1 or not axes:
        half = np.einsum("vagb,acgb->vcgb", gradient, unpack_pairs(scatter, axes))
        return np.einsum("vcgb,wcgb->vwgb", half, gradient)
    [slopes] = gradient
    variance = slopes[0] ** 2
    variance *= scatter[0]
    for i in range(1, axes):
        *crossed, square = scatter[i * (i + 1) // 2 :][: i + 1]
        term = slopes[0] * crossed[0]
        for j in range(1, i):
            term += slopes[j] * crossed[j]
        term *= 2
        term += slopes[i] * square
        term *= slopes[i]
        variance += term
    return variance[None, None]
