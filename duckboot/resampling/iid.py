"""Resamples of independent units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from duckboot.resampling import weights
from duckboot.resampling.batch import combined, cross_products, only_group
from duckboot.resampling.draws import batches, products
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.support.arrays import Floats, Integers, joined
from duckboot.support.caching import cached_property

T = TypeVar("T")
_EXPANDED = 1 << 22  # the most values that tied cells are written out to
_COMMON = 1 << 13  # units up to which groups of one size share their draws


@dataclass
class IidSampler:
    """Each cell stands for `frequencies[group, cell]` identical units. A resample draws `size`: by default, all.

    With `common` seeds, groups of one size share their draws. Each still lays its cells out in its own random order.
    """

    frequencies: Floats
    scheme: str
    generators: Sequence[np.random.Generator]  # one for each group
    exact: bool = False
    size: Floats | int | None = None
    common: Seeds | None = None
    width: int | None = None  # columns to plan for, where the draws must not depend on those that are given
    _rounds: int = field(default=0, init=False)  # calls for sums so far, each of which needs new draws

    @classmethod
    def seeded(
        cls,
        frequencies: Floats,
        scheme: str,
        seeds: Seeds,
        stream: Stream,
        exact: bool,
        size: Floats | int | None,
        width: int | None = None,
    ) -> "IidSampler":
        return cls(frequencies, scheme, seeds.generators(stream), exact, size, seeds.numbered(stream), width)

    @cached_property
    def units(self) -> Floats:
        return self.frequencies.sum(axis=-1)

    @cached_property
    def sizes(self) -> Floats:
        return self.units if self.size is None else self.size + np.zeros(len(self.units))

    def weights(self, count: int) -> tuple[Any, None]:
        frequencies = only_group(self.frequencies)
        return weights.fresh_weights(frequencies, self.scheme, self.generators[0], int(self.sizes[0]), count), None

    def deviations(self, columns: Floats) -> Floats:
        return columns if self.scheme == "poisson" else columns - self._means(columns)

    def covariance(self, columns: Floats, axes: Floats) -> Floats:
        scores = combined(axes, self.deviations(columns))
        return cross_products(scores, scores, self.frequencies) * self._unbiasing

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        if axes is None:
            return self._sums(columns, count), None
        axes = axes * np.sqrt(self._unbiasing)
        squares = products(combined(axes, self.deviations(columns)))
        both = self._sums(np.concatenate([columns, squares]), count)
        sums, scatter = both[: len(columns)], both[len(columns) :]
        if self.scheme != "poisson":
            # Each resample's spread is about its own mean.
            axes = axes / np.sqrt(self.sizes)
            moves = combined(axes, sums)
            moves -= combined(axes, self._means(columns) * self.sizes[:, None])
            scatter -= products(moves)
        return sums, scatter

    def single_sums(self, columns: Floats, count: int) -> Floats:
        """The sums in single precision."""
        return self._sums(columns, count, np.float32)

    @property
    def _unbiasing(self) -> Floats | float:
        return 1 if self.scheme == "poisson" else self.sizes / np.maximum(self.sizes - 1, 1)

    def _means(self, columns: Floats) -> Floats:
        return (np.vecdot(columns, self.frequencies) / self.units)[..., None]

    def _sums(self, columns: Floats, count: int, kind: type[np.floating] = np.float64) -> Floats:
        varies = (columns != columns[..., :1]).any(axis=-1, keepdims=True)
        means = np.where(varies, self._means(columns), columns[..., :1])
        is_varying = varies.any(axis=(1, 2))
        varying, steady = np.flatnonzero(is_varying), np.flatnonzero(~is_varying)
        centred = (columns[varying] - means[varying]).astype(kind, copy=False)
        sums = np.empty((len(columns), len(self.units), count), kind)
        if self.scheme != "poisson":
            means *= self.sizes[:, None]
        means = means.astype(kind, copy=False)
        if self.scheme != "poisson":
            sums[steady] = means[steady]
        common = self.common and self.common.numbered(self._rounds)
        self._rounds += 1
        cells = np.count_nonzero(self.frequencies, axis=-1).tolist()
        for group, (units, size) in enumerate(zip(self.units.tolist(), self.sizes.tolist(), strict=True)):
            own = _Group(
                self.frequencies[group],
                cells[group],
                int(units),
                int(size),
                self.generators[group],
                common,
                self.width or len(varying),
            )
            if self.exact or own.is_quicker_afresh(count):
                sums[:, group] = own.fresh_sums(columns[:, group], self.scheme, count)
            elif self.scheme == "poisson":
                circle = own.circle(centred[:, group])
                draws = own.draws(weights.poisson_shifts, circle, own.size, count)
                sums[varying, group] = draws.sums(circle, means[varying, group])
                sums[steady, group] = means[steady, group] * draws.sizes
            elif len(varying):
                shifted = own.shifted_sums(centred[:, group], self.scheme, count)
                for row, moves in zip(varying.tolist(), shifted, strict=True):
                    np.add(moves, means[row, group], out=sums[row, group])
        return sums


@dataclass(slots=True)
class _Group:
    frequencies: Floats
    cells: int  # without the padding
    units: int
    size: int
    rng: np.random.Generator
    common: Seeds | None
    width: int

    def is_quicker_afresh(self, count: int) -> bool:
        """It weighs a binomial for each distinct cell against the transforms, in nanoseconds, roughly."""
        fresh, shifted = 35 * (self.cells - 1) * count, 20 * count + 45 * min(self.units, _EXPANDED)
        return self.units < 8 or fresh < shifted or (self.units > _EXPANDED and self.cells <= 200)

    def fresh_sums(self, columns: Floats, scheme: str, count: int) -> Floats:
        frequencies = self.frequencies
        if self.cells < len(frequencies):
            columns, frequencies = columns[:, frequencies > 0], frequencies[frequencies > 0]
        by_cell = weights.counts_by_cell(self.cells, self.units, self.size)
        counts = batches(count, self.cells if by_cell else max(self.cells, self.size))
        drawn = (weights.fresh_weights(frequencies, scheme, self.rng, self.size, each) for each in counts)
        return joined([columns @ each.T.astype(float) for each in drawn], -1)

    def shifted_sums(self, centred: Floats, scheme: str, count: int) -> Floats:
        circle = self.circle(centred)
        length = circle.shape[1]
        wanted = self.size * length / self.units
        size = max(1, round(wanted))
        draw = weights.bayesian_shifts if scheme == "bayesian" else weights.multinomial_shifts
        sums = self.draws(draw, circle, size, count).sums(circle)
        return sums * np.sqrt(wanted / size) if length < self.units else sums

    def circle(self, centred: Floats) -> Floats:
        """A column for each unit, in random order."""
        pieces = self.frequencies
        if self.cells < self.units and self.units * self.width > _EXPANDED:
            # Past the budget, a piece stands for several units, scaled to give their variance.
            pieces = np.minimum(pieces, max(1, _EXPANDED // (self.width * self.cells)))
            centred = centred * np.sqrt(self.frequencies / np.maximum(pieces, 1))
            centred -= (centred @ pieces / pieces.sum())[:, None]
        order: Integers = np.arange(len(pieces))
        if not len(pieces) == self.cells == self.units:
            order = order.repeat(pieces.astype(int))
        self.rng.shuffle(order)
        return centred.take(order, axis=1)

    def draws(self, draw: Callable[..., T], circle: Floats, size: int, count: int) -> T:
        length, single = circle.shape[1], circle.dtype == np.float32
        if self.common and length <= _COMMON:
            return self.common.common(draw, (length, size, count), single)
        return draw(self.rng, length, size, count, single)


class Rescaled:
    """Rao and Wu's (1988) bootstrap of a stratum: one unit fewer is drawn, and the weights make up for it.

    Drawing all n gives (n − 1) / n of the variance. That is half of it with two units, however many strata there are.
    """

    def __init__(self, sampler: IidSampler) -> None:
        units = only_group(sampler.frequencies).sum()
        self.short, self.scale = replace(sampler, size=sampler.units - 1), units / (units - 1)
        self.covariance, self.deviations = sampler.covariance, sampler.deviations

    def weights(self, count: int) -> tuple[Any, None]:
        return self.short.weights(count)[0] * self.scale, None

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        sums, scatter = self.short.sums(columns, count, axes)
        return sums * self.scale, None if scatter is None else scatter * self.scale**2


class RandomCount:
    """Dirichlet weights times a gamma total. That makes them independent, so a total's count of `units` varies too."""

    def __init__(self, sampler: IidSampler, units: Floats) -> None:
        self.sampler, self.units = sampler, units
        self.covariance, self.deviations = sampler.covariance, sampler.deviations

    def weights(self, count: int) -> tuple[Any, None]:
        return self.sampler.weights(count)[0] * self._scales(count).T, None

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        sums, scatter = self.sampler.sums(columns, count, axes)
        return sums * self._scales(count), scatter

    def _scales(self, count: int) -> Floats:
        each = zip(self.sampler.generators, self.units, strict=True)
        return np.array([rng.standard_gamma(units, count) / units for rng, units in each])
