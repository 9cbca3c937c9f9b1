"""The delta method, in the sample and in each resample: a statistic's variance from its gradient."""

import numpy as np

from duckboot.resampling.batch import agreed, cross_products
from duckboot.resampling.design import Design
from duckboot.resampling.draws import Draws, symmetric
from duckboot.support.arrays import Floats, joined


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
        half = np.einsum("vagb,acgb->vcgb", gradient, symmetric(scatter, axes))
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
