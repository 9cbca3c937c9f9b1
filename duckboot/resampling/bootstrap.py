"""From a design to its replicates and their standard errors."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from duckboot.resampling.delta import Gradient, principal_axes, sandwich
from duckboot.resampling.design import Design
from duckboot.resampling.draws import Draws, batches, diagonal, symmetric
from duckboot.resampling.iid import IidSampler
from duckboot.resampling.linearisation import Linearisation
from duckboot.resampling.seeds import Stream
from duckboot.resampling.spread import Spread, spread_of
from duckboot.resampling.statistic import snapped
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


def studentized(linearisation: Linearisation, count: int, progress: Progress) -> Bootstrap:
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
        covariances.append(symmetric(scatter, len(axes)) if is_fixed else sandwich(gradient(sums), scatter))
        progress(batch / count)
    covariance = own if is_fixed else np.einsum("vag,abg,wbg->vwg", gradient.at_estimate, own, gradient.at_estimate)
    return Bootstrap(linearisation, joined(values, -1), covariance, joined(covariances, -1))


def wild(linearisation: Linearisation, count: int, progress: Progress) -> Bootstrap:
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
    return snapped(sums, design.noise), scatter


def _without_rounding(scatter: Floats, axes: int, floor: Floats) -> None:
    """Rounding is all that is left of the spread in a resample that repeats one value."""
    if axes and (scatter[0].min(axis=-1, keepdims=True) < floor).any():
        np.copyto(scatter, 0, where=scatter[diagonal(axes)].sum(axis=0) < floor)
