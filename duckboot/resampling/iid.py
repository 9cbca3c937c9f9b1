"""Resamples of independent units."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duckboot.resampling import draws
from duckboot.resampling.batch import combined, cross_products, only_group
from duckboot.resampling.draws import batches, pair_products
from duckboot.resampling.seeds import Generators, Seeds, Stream
from duckboot.resampling.shifts import (
    MOST_EXPANDED_VALUES,
    ResampleSizes,
    ShuffledUnits,
    shuffle_large_group,
    shuffle_small_groups,
)
from duckboot.support.arrays import Floats, Integers, joined
from duckboot.support.caching import cached_property

_COMMON = 1 << 13  # units up to which groups of one size share their draws


@dataclass
class IidSampler:
    """Each cell stands for `frequencies[group, cell]` identical units. A resample draws `size`: by default, all.

    With `common` seeds, groups of one size share their draws. Each still lays its cells out in its own random order.
    """

    frequencies: Floats
    scheme: str
    generators: Generators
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
        return draws.fresh_weights(frequencies, self.scheme, self.generators[0], int(self.sizes[0]), count), None

    def deviations(self, columns: Floats) -> Floats:
        return columns if self.scheme == "poisson" else columns - self._means(columns)

    def covariance(self, columns: Floats, axes: Floats) -> Floats:
        scores = combined(axes, self.deviations(columns))
        return cross_products(scores, scores, self.frequencies) * self._unbiasing

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        if axes is None:
            return self.plain_sums(columns, count), None
        axes = axes * np.sqrt(self._unbiasing)
        squares = pair_products(combined(axes, self.deviations(columns)))
        both = self.plain_sums(np.concatenate([columns, squares]), count)
        sums, scatter = both[: len(columns)], both[len(columns) :]
        if self.scheme != "poisson":
            # Each resample's spread is about its own mean.
            axes = axes / np.sqrt(self.sizes)
            moves = combined(axes, sums)
            moves -= combined(axes, self._means(columns) * self.sizes[:, None])
            scatter -= pair_products(moves)
        return sums, scatter

    @property
    def _unbiasing(self) -> Floats | float:
        return 1 if self.scheme == "poisson" else self.sizes / np.maximum(self.sizes - 1, 1)

    def _means(self, columns: Floats) -> Floats:
        return (np.vecdot(columns, self.frequencies) / self.units)[..., None]

    def plain_sums(self, columns: Floats, count: int, single: bool = False) -> Floats:
        """Without their covariance. `single` asks for speed: in single precision, and on circles with blanks."""
        sums = np.empty((len(columns), len(self.units), count), np.float32 if single else float)
        afresh = self._is_quicker_afresh(count) | self.exact
        for group in np.flatnonzero(afresh).tolist():
            sums[:, group] = self._fresh_sums(columns[:, group], group, count)
        if not afresh.all():
            self._add_shifted_sums(columns, np.flatnonzero(~afresh), sums)
        self._rounds += 1
        return sums

    def _is_quicker_afresh(self, count: int) -> NDArray[np.bool_]:
        """It weighs a binomial for each distinct cell against the transforms, in nanoseconds, roughly."""
        cells = np.count_nonzero(self.frequencies, axis=-1)
        fresh, shifted = 35 * (cells - 1) * count, 20 * count + 45 * np.minimum(self.units, MOST_EXPANDED_VALUES)
        return (self.units < 8) | (fresh < shifted) | ((self.units > MOST_EXPANDED_VALUES) & (cells <= 200))

    def _fresh_sums(self, columns: Floats, group: int, count: int) -> Floats:
        real, size, rng = self.frequencies[group] > 0, int(self.sizes[group]), self.generators[group]
        columns, frequencies = (
            (columns, self.frequencies[group]) if real.all() else (columns[:, real], self.frequencies[group, real])
        )
        by_cell = draws.counts_by_cell(len(frequencies), int(self.units[group]), size)
        counts = batches(count, len(frequencies) if by_cell else max(len(frequencies), size))
        drawn = (draws.fresh_weights(frequencies, self.scheme, rng, size, each) for each in counts)
        return joined([columns @ each.T.astype(float) for each in drawn], -1)

    def _add_shifted_sums(self, columns: Floats, groups: Integers, sums: Floats) -> None:
        """Only the columns that vary, less their means, go round the circle."""
        varies = (columns != columns[..., :1]).any(axis=-1, keepdims=True)
        means = np.where(varies, self._means(columns), columns[..., :1])
        is_varying = varies.any(axis=(1, 2))
        varying, count = np.flatnonzero(is_varying), sums.shape[-1]
        centred = (columns[varying] - means[varying]).astype(sums.dtype, copy=False)
        if self.scheme != "poisson":
            means *= self.sizes[:, None]
        means = means.astype(sums.dtype, copy=False)
        for circles in self._circles(centred, groups):
            own, (moves, counts) = _as_slice(circles.groups), circles.shifted_sums(self.scheme, count)
            for row, place in enumerate(np.cumsum(is_varying).tolist()):
                if not is_varying[row]:
                    sums[row, own] = means[row, own]
                elif isinstance(own, slice):
                    np.add(moves[place - 1], means[row, own], out=sums[row, own])
                else:
                    sums[row, own] = moves[place - 1] + means[row, own]
            if counts is not None:
                sums[:, own] *= counts

    def _circles(self, centred: Floats, groups: Integers) -> Iterator[ShuffledUnits]:
        """Small groups of one size come together, and each large one alone."""
        common = self.common and self.common.numbered(self._rounds)
        is_small = (self.units[groups] <= _COMMON) & (common is not None)
        takes_blanks = centred.dtype == np.float32 and self.scheme == "multinomial"
        frequencies, resample = self.frequencies, ResampleSizes(self.scheme, self.units, self.sizes, takes_blanks)
        for group in groups[~is_small].tolist():
            yield shuffle_large_group(
                centred, frequencies, group, resample, self.generators[group], self.width or len(centred)
            )
        if common and is_small.any():
            yield from shuffle_small_groups(centred, frequencies, groups[is_small], resample, common)


def _as_slice(groups: Integers) -> slice | Integers:
    """Neighbours can be written in place."""
    first, last = int(groups[0]), int(groups[-1])
    return slice(first, last + 1) if last - first + 1 == len(groups) else groups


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
    """Dirichlet weights times a gamma total. That makes them independent, so a total's count of units varies too."""

    def __init__(self, sampler: IidSampler) -> None:
        self.sampler, self.units = sampler, sampler.units
        self.covariance, self.deviations = sampler.covariance, sampler.deviations

    def weights(self, count: int) -> tuple[Any, None]:
        return self.sampler.weights(count)[0] * self._scales(count).T, None

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        sums, scatter = self.sampler.sums(columns, count, axes)
        return sums * self._scales(count), scatter

    def _scales(self, count: int) -> Floats:
        generators = self.sampler.generators
        return np.array(
            [generators[group].standard_gamma(units, count) / units for group, units in enumerate(self.units)]
        )
