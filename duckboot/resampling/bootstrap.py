"""From a design to its replicates and their standard errors."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from duckboot.resampling.batch import agreed, cross_products
from duckboot.resampling.design import Design, restore_zeros
from duckboot.resampling.draws import Draws, batches, square_positions, unpack_pairs
from duckboot.resampling.iid import IidSampler
from duckboot.resampling.linearisation import Linearisation
from duckboot.resampling.seeds import Stream
from duckboot.resampling.spread import Spread, spread_of
from duckboot.support.arrays import Floats, joined

Progress = Callable[[float], None]  # told of each batch, with its share of the whole; it may raise to stop the work
_MOST_AXES = 16  # past this many, a resample's standard error keeps the sample's gradient


@dataclass
class Bootstrap:
    """One design, resampled."""

    linearisation: Linearisation
    replicates: Floats  # [value, group, resample]
    covariance: Floats | None = None  # of the estimates, by the delta method: [value, value, group]
    covariances: Floats | None = None  # the same within each resample
    t: Floats | None = None  # in place of those, a single value's t in each resample
    known: dict[int, Spread] = field(default_factory=dict)  # the moments of each value, so far

    def moments(self, value: int) -> Spread:
        if value not in self.known:
            self.known[value] = spread_of(self.replicates[value])
        return self.known[value]

    @property
    def design(self) -> Design:
        return self.linearisation.design


def studentized_bootstrap(linearisation: Linearisation, count: int, progress: Progress) -> Bootstrap:
    """Replicates, each with its own standard error."""
    design = linearisation.design
    draws = design.draws(Stream.RESAMPLES)
    axes, steps = principal_axes(design, draws)
    gradient = Gradient(design, steps)
    is_fixed = len(axes) > _MOST_AXES or gradient.is_constant
    if is_fixed:
        axes = np.einsum("vag,asg->vsg", gradient.at_estimate, axes)
    own = np.sum([each.covariance(design.columns[..., rows], axes) for rows, each in draws], axis=0)
    floor = 1e-12 * np.trace(own)[:, None]
    values, covariances = [], []
    for batch in batches(count, design.width + len(axes) ** 2):
        sums, scatter = _sums(design, draws, batch, axes)
        _without_rounding(scatter, len(axes), floor)
        values.append(design.value(sums))
        covariances.append(unpack_pairs(scatter, len(axes)) if is_fixed else sandwich(gradient(sums), scatter))
        progress(batch / count)
    covariance = own if is_fixed else np.einsum("vag,abg,wbg->vwg", gradient.at_estimate, own, gradient.at_estimate)
    return Bootstrap(linearisation, joined(values, -1), covariance, joined(covariances, -1))


def wild_bootstrap(linearisation: Linearisation, count: int, progress: Progress) -> Bootstrap:
    """Keeps the predictors as they are, and gives each unit's corrected residual a random weight.

    Drawing the units themselves can lose a rare predictor, or make the others nearly collinear.
    """
    design = linearisation.design
    influence, counts = linearisation.influence
    sampler = IidSampler(counts, "poisson", design.seeds.generators(Stream.RESAMPLES), design.exact)
    start, values = (design.estimate - np.vecdot(influence, counts))[..., None], []
    for batch in batches(count, max(len(influence), counts.shape[1] // 4 * design.exact)):
        values.append(start + sampler.sums(influence, batch, None)[0])
        progress(batch / count)
    return Bootstrap(linearisation, joined(values, -1))


def replicates(design: Design, count: int, progress: Progress, size: int | None = None) -> Floats:
    """Values on resamples of `size` units, if that differs from the sample's."""
    if [each.scheme for each in design.strata] == ["multinomial"] and not (
        size or design.members[1:] or design.sharing
    ):
        shortcut = design.members[0].statistic.by_ranks(count)
        if shortcut is not None:
            progress(1)
            return shortcut
    draws, values = design.draws(Stream.FUTURE if size else Stream.RESAMPLES, size), []
    growth = 1 if design.linear or design.sharing or not size else max(1, size // int(design.units[0]))
    for batch in batches(count, design.width * growth):
        if design.linear:
            values.append(design.value(_sums(design, draws, batch, None)[0]))
        else:
            drawn = [each.weights(batch) for _, each in draws]
            values.append(design.weighted(np.hstack([weights for weights, _ in drawn], dtype=float), drawn[0][1]))
        progress(batch / count)
    return joined(values, -1)


def _sums(design: Design, draws: list[tuple[slice, Draws]], count: int, axes: Floats | None) -> tuple[Floats, Floats]:
    """The strata's sums, and their scatters, added up."""
    sums: Floats | None = None
    scatter: Floats = np.zeros(0)
    for rows, each in draws:
        part, spread = each.sums(design.columns[..., rows], count, axes)
        if spread is not None:
            scatter = spread if sums is None else scatter + spread
        sums = part if sums is None else sums + part
    assert sums is not None
    return restore_zeros(sums, design.noise), scatter


def _without_rounding(scatter: Floats, axes: int, floor: Floats) -> None:
    """Rounding is all that is left of the spread in a resample that repeats one value."""
    if axes and (scatter[0].min(axis=-1, keepdims=True) < floor).any():
        np.copyto(scatter, 0, where=scatter[square_positions(axes)].sum(axis=0) < floor)


# The delta method, in the sample and in each resample: a statistic's variance from its gradient.


def principal_axes(design: Design, draws: list[tuple[slice, Draws]]) -> tuple[Floats, Floats]:
    """Coordinates in which the sums vary independently, with unit variance, and the sums' change along each.

    Both are [axis, sum, group]. Variances taken in these coordinates do not cancel, however large an offset the columns
    share. Gram-Schmidt drops the columns that are constant, or that repeat others.
    """
    columns, frequencies = design.columns, design.frequencies
    deviations = joined([each.deviations(columns[..., rows]) for rows, each in draws], -1)
    floors = 2e-13 * np.sqrt(np.vecdot(columns**2, frequencies))
    scores: list[Floats] = []
    axes: list[Floats] = []
    for column, axis, floor in zip(deviations, np.eye(len(columns))[..., None], floors, strict=True):
        for score, earlier in zip(scores, axes, strict=True):
            overlap = np.vecdot(column * score, frequencies)
            column, axis = column - overlap[:, None] * score, axis - overlap * earlier
        norm = np.sqrt(np.vecdot(column**2, frequencies))
        if agreed(norm > floor):
            scores.append(column / norm[:, None])
            axes.append(axis / norm)
    steps = cross_products(np.reshape(scores, (len(scores), *frequencies.shape)), deviations, frequencies)
    return np.reshape(axes, steps.shape), steps


class Gradient:
    """Central differences along each axis, with a step just long enough to stand clear of rounding."""

    def __init__(self, design: Design, steps: Floats) -> None:
        self.design, self.steps = design, steps
        spread = np.sqrt((self._near(design.totals, np.full(steps.shape[-1], 0.25)) ** 2).sum(axis=(1, 3)))
        clearances = abs(design.estimate) / spread
        self.length = np.clip(2e-5 * np.where(np.isfinite(clearances), clearances, 0).max(axis=0), 1e-3, 0.5)
        # The sample, and a far resample on each side of it. Unlike strides keep the axes' curvatures from cancelling.
        stride = np.tensordot(3 / np.sqrt(np.arange(len(steps)) + 1.0), steps, 1)
        slopes = self._near(design.totals + stride[..., None] * [0, 1, -1], self.length)
        self.at_estimate = slopes[..., 0]
        change, size = (
            abs(slopes - slopes[..., :1]).max(axis=(1, 3), initial=0),
            abs(slopes).max(axis=(1, 3), initial=0),
        )
        self.is_constant = bool(agreed((change <= 1e-8 * size).all(axis=0)))

    def __call__(self, sums: Floats) -> Floats:
        """[value, axis, group, resample]"""
        value = self.design.value
        slopes = np.empty((len(self.design.estimate), len(self.steps), *sums.shape[1:]))
        moved = np.empty_like(sums)
        for axis, move in enumerate((self.steps * self.length)[..., None]):
            slopes[:, axis] = value(np.add(sums, move, out=moved))
            slopes[:, axis] -= value(np.subtract(sums, move, out=moved))
        slopes *= 0.5 / self.length[:, None]
        return slopes

    def _near(self, sums: Floats, length: Floats) -> Floats:
        """The same for a few points, in one call."""
        (count, groups, points), axes = sums.shape, len(self.steps)
        if not axes:
            return np.zeros((len(self.design.estimate), 0, groups, points))
        moves = (self.steps * length).transpose(1, 2, 0)[..., None, None] * [[1], [-1]]
        moved = sums[:, :, None, None] + moves
        values = self.design.value(moved.reshape(count, groups, -1)).reshape(-1, groups, axes, 2, points)
        return ((values[:, :, :, 0] - values[:, :, :, 1]) / (2 * length[:, None, None])).transpose(0, 2, 1, 3)


def sandwich(gradient: Floats, scatter: Floats) -> Floats:
    """The values' covariance in each resample. `scatter` is that of the axes, listed as by `products`."""
    values, axes = gradient.shape[:2]
    if values > 1 or not axes:
        half = np.einsum("vagb,acgb->vcgb", gradient, unpack_pairs(scatter, axes))
        return np.einsum("vcgb,wcgb->vwgb", half, gradient)
    [slopes] = gradient
    variance = slopes[0] ** 2
    variance *= scatter[0]
    for i in range(1, axes):
        *crossed, own = scatter[i * (i + 1) // 2 :][: i + 1]
        term = slopes[0] * crossed[0]
        for j in range(1, i):
            term += slopes[j] * crossed[j]
        term *= 2
        term += slopes[i] * own
        term *= slopes[i]
        variance += term
    return variance[None, None]
