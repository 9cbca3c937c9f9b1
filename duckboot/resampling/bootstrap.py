"""From a design to its replicates and their standard errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duckboot.resampling.design import Design, Stream
from duckboot.resampling.draws import Draws, batches
from duckboot.resampling.iid import IidSampler
from duckboot.resampling.linearisation import Linearisation
from duckboot.resampling.statistic import snapped
from duckboot.support.arrays import Floats, joined

Progress = Callable[[float], None]  # told of each batch, with its share of the whole; it may raise to stop the work
_MOST_AXES = 16  # past this many, a resample's standard error keeps the sample's gradient


@dataclass
class Bootstrap:
    """One design, resampled. Values run down the first axis and resamples along the last."""

    linearisation: Linearisation
    replicates: Floats
    covariance: Floats | None = None  # of the estimates, by the delta method
    covariances: Floats | None = None  # the same within each resample

    @property
    def design(self) -> Design:
        return self.linearisation.design


def bootstrap(design: Design, count: int, studentize: bool, progress: Progress) -> Bootstrap:
    if not studentize:
        return Bootstrap(Linearisation(design), replicates(design, count, progress))
    draws = design.draws(Stream.RESAMPLES)
    axes, steps = _principal_axes(design, draws)
    gradient = _Gradient(design, steps)
    at_estimate = gradient(design.totals)
    fixed = len(axes) > _MOST_AXES
    if fixed:
        axes = at_estimate[..., 0] @ axes
    own = sum(each.covariance(design.columns[:, rows], axes) for rows, each in draws)
    values, covariances = [], []
    for batch in batches(count, design.width + len(axes) ** 2):
        sums, scatter = _sums(design, draws, batch, axes)
        # Rounding is all that is left of the spread in a resample that repeats one value.
        np.copyto(scatter, 0, where=np.einsum("iib->b", scatter) < 1e-12 * np.trace(own))
        values.append(design.value(sums))
        covariances.append(scatter if fixed else _sandwich(gradient(sums), scatter))
        progress(batch / count)
    covariance = own if fixed else _sandwich(at_estimate, np.asarray(own)[..., None])[..., 0]
    return Bootstrap(Linearisation(design), joined(values, -1), np.asarray(covariance), joined(covariances, -1))


def wild(design: Design, count: int, progress: Progress) -> Bootstrap:
    """Keeps the predictors as they are, and gives each unit's corrected residual a random weight.

    Drawing the units themselves can lose a rare predictor, or make the others nearly collinear.
    """
    linearisation = Linearisation(design)
    influence, counts = linearisation.influence
    sampler = IidSampler(counts, "poisson", design.rng(Stream.RESAMPLES), design.exact)
    start, values = (design.estimate - influence @ counts)[:, None], []
    for batch in batches(count, max(len(influence), len(counts) // 4 * design.exact)):
        values.append(start + sampler.sums(influence, batch, None)[0])
        progress(batch / count)
    return Bootstrap(linearisation, joined(values, -1))


def replicates(design: Design, count: int, progress: Progress, size: int = 0) -> Floats:
    """Values on resamples of `size` units, if that differs from the sample's."""
    draws = design.draws(Stream.FUTURE if size else Stream.RESAMPLES, size)
    if [each.scheme for each in design.strata] == ["multinomial"] and not (size or design.members[1:]):
        shortcut = design.members[0].statistic.by_ranks(design.rng(Stream.RESAMPLES), count)
        if shortcut is not None:
            progress(1)
            return shortcut
    values = []
    for batch in batches(count, design.width * (1 if design.linear else max(1, size // design.units))):
        if design.linear:
            values.append(design.value(_sums(design, draws, batch, None)[0]))
        else:
            drawn = [each.weights(batch) for _, each in draws]
            values.append(design.weighted(np.hstack([weights for weights, _ in drawn], dtype=float), drawn[0][1]))
        progress(batch / count)
    return joined(values, -1)


def _sums(design: Design, draws: list[tuple[slice, Draws]], count: int, axes: Floats | None) -> tuple[Floats, Floats]:
    sums: Floats | None = None
    scatter: Floats = np.zeros(0)
    for rows, each in draws:
        part, spread = each.sums(design.columns[:, rows], count, axes)
        if spread is not None:
            scatter = spread if sums is None else scatter + spread
        sums = part if sums is None else sums + part
    assert sums is not None
    return snapped(sums, design.noise), scatter


def _principal_axes(design: Design, draws: list[tuple[slice, Draws]]) -> tuple[Floats, Floats]:
    """Coordinates in which the sums vary independently, with unit variance, and the sums' change along each.

    Variances taken in these coordinates do not cancel, however large an offset the columns share. Gram-Schmidt drops
    the columns that are constant, or that repeat others.
    """
    columns, frequencies = design.columns, design.frequencies
    deviations = joined([each.deviations(columns[:, rows]) for rows, each in draws], -1)
    floors = 1e-14 * np.sqrt(columns**2 @ frequencies)
    scores: list[Floats] = []
    axes: list[Floats] = []
    for column, axis, floor in zip(deviations, np.eye(len(columns)), floors, strict=True):
        for score, earlier in zip(scores, axes, strict=True):
            overlap = (column * score) @ frequencies
            column, axis = column - overlap * score, axis - overlap * earlier
        norm = np.sqrt(column**2 @ frequencies)
        if norm > 20 * floor:
            scores.append(column / norm)
            axes.append(axis / norm)
    steps = np.reshape(scores, (len(scores), len(frequencies))) * frequencies @ deviations.T
    return np.reshape(axes, (len(axes), len(columns))), steps


class _Gradient:
    """Central differences along each axis, with a step just long enough to stand clear of rounding."""

    def __init__(self, design: Design, steps: Floats) -> None:
        self.design, self.steps, self.length = design, steps[..., None], 0.25
        spread = np.sqrt((self(design.totals) ** 2).sum(axis=(1, 2)))
        clearance = max((each for each in (abs(design.estimate) / spread).tolist() if math.isfinite(each)), default=0)
        self.length = min(max(2e-5 * clearance, 1e-3), 0.5)

    def __call__(self, sums: Floats) -> Floats:
        value, slopes = self.design.value, np.empty((len(self.design.estimate), len(self.steps), sums.shape[1]))
        for axis, move in enumerate(self.steps * self.length):
            np.subtract(value(sums + move), value(sums - move), out=slopes[:, axis])
        slopes *= 0.5 / self.length
        return slopes


def _sandwich(gradient: Floats, scatter: Floats) -> Floats:
    if gradient.shape[:2] == (1, 1):
        return gradient**2 * scatter
    return np.einsum("isb,jsb->ijb", np.einsum("irb,rsb->isb", gradient, scatter), gradient)
