"""Samplers of independent units. Each provides the methods of `draws.Sampler`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duckboot.resampling.batch import cross_products, linear_combinations, only_group
from duckboot.resampling.draws import batch_sizes, counts_by_cell, fresh_weights, pair_products
from duckboot.resampling.seeds import Generators, Seeds, Stream
from duckboot.resampling.shifts import (
    MOST_EXPANDED_VALUES,
    ResampleSizes,
    ShuffledUnits,
    shuffle_large_group,
    shuffle_small_groups,
)
from duckboot.support.arrays import Floats, Integers, concatenate_parts
from duckboot.support.caching import cached_property

_MOST_SHARING_UNITS = 1 << 13  # units up to which groups of one size share their draws
_FEWEST_SHIFTED_UNITS = 8  # a shorter circle has too few shifts to be worth laying out
_FEW_CELLS = 200  # so few are drawn afresh where their units are too many to write out


@dataclass
class IidSampler:
    """A sampler of independent units, with multinomial, Poisson or Bayesian weights.

    Each cell stands for `frequencies[group, cell]` identical units. A resample draws `size` units: by default, all.
    With `exact`, every resample has fresh weights. Otherwise the FFT kernel is used where it is quicker. With `common`
    seeds, groups of one size share their draws, though each still lays its cells out in its own random order.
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
        """Return a sampler that draws from one stream of these seeds, and lets groups of one size share draws."""
        return cls(frequencies, scheme, seeds.generators(stream), exact, size, seeds.numbered(stream), width)

    @cached_property
    def units(self) -> Floats:
        return self.frequencies.sum(axis=-1)

    @cached_property
    def sizes(self) -> Floats:
        """Return the number of units that a resample draws in each group."""
        return self.units if self.size is None else self.size + np.zeros(len(self.units))

    def weights(self, count: int) -> tuple[Any, None]:
        frequencies = only_group(self.frequencies)
        return fresh_weights(frequencies, self.scheme, self.generators[0], int(self.sizes[0]), count), None

    def deviations(self, columns: Floats) -> Floats:
        return columns if self.scheme == "poisson" else columns - self._means(columns)

    def covariance(self, columns: Floats, axes: Floats) -> Floats:
        scores = linear_combinations(axes, self.deviations(columns))
        return cross_products(scores, scores, self.frequencies) * self._bessel_factor

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        """Return the sums as [sum, group, resample] and, given axes, each resample's covariance of `axes @ sums`.

        `axes` has a few linear combinations of the sums, from whose covariance each resample gets the standard error
        that a bootstrap-t needs. A covariance is itself a sum, of the products of each cell's deviations along those
        combinations. So those products are resampled as further columns, under the same weights.
        """
        if axes is None:
            return self.plain_sums(columns, count), None
        axes = axes * np.sqrt(self._bessel_factor)
        squares = pair_products(linear_combinations(axes, self.deviations(columns)))
        both = self.plain_sums(np.concatenate([columns, squares]), count)
        sums, scatter = both[: len(columns)], both[len(columns) :]
        if self.scheme != "poisson":
            # Each resample's spread is about its own mean.
            axes = axes / np.sqrt(self.sizes)
            moves = linear_combinations(axes, sums)
            moves -= linear_combinations(axes, self._means(columns) * self.sizes[:, None])
            scatter -= pair_products(moves)
        return sums, scatter

    @property
    def _bessel_factor(self) -> Floats | float:
        """Return n / (n − 1) for each group, or 1 under Poisson weights, whose variance is not taken about a mean."""
        return 1 if self.scheme == "poisson" else self.sizes / np.maximum(self.sizes - 1, 1)

    def _means(self, columns: Floats) -> Floats:
        return (np.vecdot(columns, self.frequencies) / self.units)[..., None]

    def plain_sums(self, columns: Floats, count: int, single: bool = False) -> Floats:
        """Return the columns' sums in `count` new resamples, as [sum, group, resample], with no covariance.

        Each group gets fresh weights or the FFT kernel, whichever is quicker. `single` asks for more speed, from single
        precision and FFT padding.
        """
        sums = np.empty((len(columns), len(self.units), count), np.float32 if single else float)
        afresh = self._is_quicker_afresh(count) | self.exact
        for group in np.flatnonzero(afresh).tolist():
            sums[:, group] = self._fresh_sums(columns[:, group], group, count)
        if not afresh.all():
            self._write_shifted_sums(columns, np.flatnonzero(~afresh), sums)
        self._rounds += 1
        return sums

    def _is_quicker_afresh(self, count: int) -> NDArray[np.bool_]:
        """Return whether fresh weights would be quicker than the FFT kernel, for each group.

        The costs are rough times in nanoseconds: a binomial for each distinct cell, against the transforms.
        """
        cells = np.count_nonzero(self.frequencies, axis=-1)
        is_heavily_tied = (self.units > MOST_EXPANDED_VALUES) & (cells <= _FEW_CELLS)
        fresh, shifted = 35 * (cells - 1) * count, 20 * count + 45 * np.minimum(self.units, MOST_EXPANDED_VALUES)
        return (self.units < _FEWEST_SHIFTED_UNITS) | (fresh < shifted) | is_heavily_tied

    def _fresh_sums(self, columns: Floats, group: int, count: int) -> Floats:
        """Return one group's sums as [sum, resample], from fresh weights drawn in batches that keep memory small."""
        frequencies, size, rng = self.frequencies[group], int(self.sizes[group]), self.generators[group]
        is_real = frequencies > 0  # the other cells only pad a short group
        if not is_real.all():
            columns, frequencies = columns[:, is_real], frequencies[is_real]
        cells = len(frequencies)
        width = cells if counts_by_cell(cells, int(self.units[group]), size) else max(cells, size)
        drawn = (fresh_weights(frequencies, self.scheme, rng, size, batch) for batch in batch_sizes(count, width))
        return concatenate_parts([columns @ weights.T.astype(float) for weights in drawn], -1)

    def _write_shifted_sums(self, columns: Floats, groups: Integers, sums: Floats) -> None:
        """Write the resampled sums of these groups into sums[sum, group, resample], by the FFT kernel.

        Only the columns that vary go through the kernel, and they are centred first to keep rounding small. The means
        are added back afterwards.

        The kernel shifts one draw of weights round a circle of shuffled units, and each shift is a resample.
        """
        varies = (columns != columns[..., :1]).any(axis=-1, keepdims=True)
        means = np.where(varies, self._means(columns), columns[..., :1])
        is_varying = varies.any(axis=(1, 2))
        varying, count = np.flatnonzero(is_varying), sums.shape[-1]
        centred = (columns[varying] - means[varying]).astype(sums.dtype, copy=False)
        if self.scheme != "poisson":
            means *= self.sizes[:, None]
        means = means.astype(sums.dtype, copy=False)
        for shuffled in self._shuffle_units(centred, groups):
            members = _as_slice(shuffled.groups)
            moves, poisson_sizes = shuffled.shifted_sums(self.scheme, count)
            for row, varying_so_far in enumerate(np.cumsum(is_varying).tolist()):
                if not is_varying[row]:
                    sums[row, members] = means[row, members]
                elif isinstance(members, slice):
                    np.add(moves[varying_so_far - 1], means[row, members], out=sums[row, members])
                else:
                    sums[row, members] = moves[varying_so_far - 1] + means[row, members]
            # Poisson sums are per unit drawn, and each resample has its own number of units.
            if poisson_sizes is not None:
                sums[:, members] *= poisson_sizes

    def _shuffle_units(self, centred: Floats, groups: Integers) -> Iterator[ShuffledUnits]:
        """Yield these groups' units in random order: each large group alone, and small ones of one size together.

        The FFT kernel shifts weights along the units, which is a valid resample only if their order is random.
        `centred` has the columns less their means. Small groups share their weights only if the sampler has `common`
        seeds.
        """
        common = self.common and self.common.numbered(self._rounds)
        is_small = (self.units[groups] <= _MOST_SHARING_UNITS) & (common is not None)
        fft_padding = centred.dtype == np.float32 and self.scheme == "multinomial"
        frequencies, resample = self.frequencies, ResampleSizes(self.scheme, self.units, self.sizes, fft_padding)
        for group in groups[~is_small].tolist():
            yield shuffle_large_group(
                centred, frequencies, group, resample, self.generators[group], self.width or len(centred)
            )
        if common and is_small.any():
            yield from shuffle_small_groups(centred, frequencies, groups[is_small], resample, common)


def _as_slice(groups: Integers) -> slice | Integers:
    """Return sorted group positions as a slice if they are consecutive, since a slice can be written in place."""
    first, last = int(groups[0]), int(groups[-1])
    return slice(first, last + 1) if last - first + 1 == len(groups) else groups


class Rescaled:
    """A sampler for Rao and Wu's (1988) bootstrap of a stratum: one unit fewer is drawn, and the weights scaled up.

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
    """A sampler of Dirichlet weights times a gamma total.

    That makes the weights independent, so that the number of units varies too, as the error of a total requires.
    """

    def __init__(self, sampler: IidSampler) -> None:
        self.sampler, self.units = sampler, sampler.units
        self.covariance, self.deviations = sampler.covariance, sampler.deviations

    def weights(self, count: int) -> tuple[Any, None]:
        return self.sampler.weights(count)[0] * self._scales(count).T, None

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        sums, scatter = self.sampler.sums(columns, count, axes)
        return sums * self._scales(count), scatter

    def _scales(self, count: int) -> Floats:
        """Return each resample's random number of units over the sample's, as [group, resample]."""
        generators = self.sampler.generators
        return np.array(
            [generators[group].standard_gamma(units, count) / units for group, units in enumerate(self.units)]
        )
