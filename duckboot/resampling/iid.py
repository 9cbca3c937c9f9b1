"""Independent units: multinomial, Poisson and Bayesian weights."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from duckboot.resampling.draws import batches, products, symmetric, tallies
from duckboot.resampling.shifts import balanced, draws_and_shifts, shifted_sums, with_spares
from duckboot.support.arrays import Floats, Integers, joined

_EXPANDED = 1 << 22  # the most values that tied cells are written out to


@dataclass
class IidSampler:
    """Cells that each stand for `frequencies` identical units. A resample draws `size` units: all of them, by default."""

    frequencies: Floats
    scheme: str
    rng: np.random.Generator
    exact: bool = False
    size: int = 0
    units: int = field(init=False)

    def __post_init__(self) -> None:
        self.units = int(self.frequencies.sum())
        self.size = self.size or self.units

    def weights(self, count: int) -> tuple[Any, None]:
        cells, rng = len(self.frequencies), self.rng
        if self.scheme == "poisson":
            return rng.poisson(self.frequencies, (count, cells)), None
        if self.scheme == "bayesian":
            gammas = rng.standard_gamma(self.frequencies, (count, cells))
            return gammas * (self.size / gammas.sum(axis=1, keepdims=True)), None
        if 8 * cells < max(self.size, self.units):
            return rng.multinomial(self.size, self.frequencies / self.units, count), None
        picks = rng.integers(self.units, size=(count, self.size))
        if cells < self.units:
            picks = np.repeat(np.arange(cells), self.frequencies.astype(int))[picks]
        return tallies(picks, cells), None

    def deviations(self, columns: Floats) -> Floats:
        return columns if self.scheme == "poisson" else columns - self._means(columns)

    def covariance(self, columns: Floats, axes: Floats) -> Floats:
        scores = axes @ self.deviations(columns)
        return (scores * self.frequencies) @ scores.T * self._unbiasing

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        if axes is None:
            return self._sums(columns, count), None
        width = len(columns)
        sums = self._sums(np.concatenate([columns, products(axes @ self.deviations(columns))]), count)
        scatter = sums[width:]
        if self.scheme != "poisson":
            scatter -= products(axes @ (sums[:width] - self.size * self._means(columns))) / self.size
        return sums[:width], symmetric(scatter * self._unbiasing, len(axes))

    @property
    def _unbiasing(self) -> float:
        return 1 if self.scheme == "poisson" else self.size / max(self.size - 1, 1)

    def _means(self, columns: Floats) -> Floats:
        return (columns @ self.frequencies / self.units)[:, None]

    def _sums(self, columns: Floats, count: int) -> Floats:
        cells = len(self.frequencies)
        # In nanoseconds, roughly: a binomial for each distinct cell, against a transform of each column.
        direct = 35 * (cells - 1) * count
        shifted = (len(columns) + 2) * 5 * max(3 * count, min(self.units, _EXPANDED) * 2)
        if self.exact or self.units < 8 or direct < shifted or (self.units > _EXPANDED and cells <= 200):
            width = cells if 8 * cells < max(self.size, self.units) else max(cells, self.size)
            return joined([columns @ self.weights(each)[0].T.astype(float) for each in batches(count, width)], -1)
        varying = (columns != columns[:, :1]).any(axis=1).nonzero()[0]
        means = columns[:, :1].copy()
        means[varying] = self._means(columns)[varying]
        sizes = np.sort(self.rng.poisson(self.size, count)) if self.scheme == "poisson" else None
        sums = np.multiply(means, self.size if sizes is None else sizes, out=np.empty((len(columns), count)))
        if len(varying):
            centred = columns[varying]
            centred -= means[varying]
            for row, shifted in zip(varying, self._shifted(centred, count, sizes), strict=True):
                sums[row] += shifted
        return sums if sizes is None else sums[:, self.rng.permutation(count)]

    def _shifted(self, centred: Floats, count: int, sizes: Integers | None) -> Floats:
        """Sums of centred columns. Poisson resamples come sorted by size, so that those that share a draw are alike."""
        rng, cells, share = self.rng, len(self.frequencies), self.size / self.units
        if cells == self.units:
            order = rng.permutation(cells)
        else:
            # Past the budget, a piece stands for several units, scaled to give their variance.
            pieces = self.frequencies
            if self.units * len(centred) > _EXPANDED:
                pieces = np.minimum(self.frequencies, max(1, _EXPANDED // (len(centred) * cells)))
                centred = centred * np.sqrt(self.frequencies / pieces)
                centred = centred - (centred @ pieces / pieces.sum())[:, None]
            order = rng.permutation(np.repeat(np.arange(cells), pieces.astype(int)))
        length, shuffled = len(order), centred.take(order, axis=1)
        if sizes is not None and length == self.units:
            return self._poisson_shifted(shuffled, sizes)
        size, bayesian = max(1, round(share * length)), self.scheme == "bayesian"
        whole = IidSampler(np.ones(length), "bayesian" if bayesian else "multinomial", rng, size=size)
        squares = 2 * size**2 / (length + 1) if bayesian else _squares(size, length)

        def weights(start: int, stop: int) -> Any:
            drawn = whole.weights(len(with_spares(stop - start, length, count)))[0]
            return drawn[balanced(drawn, squares, stop - start)]

        sums = shifted_sums(shuffled, count, weights)
        return sums * np.sqrt(share * length / size) if length < self.units else sums

    def _poisson_shifted(self, shuffled: Floats, sizes: Integers) -> Floats:
        """Shifts of a draw share its total. Each has about the size of its resamples, and scaling does the rest."""
        length, count = shuffled.shape[1], len(sizes)
        shifts = draws_and_shifts(length, count)[1]

        def weights(start: int, stop: int) -> Any:
            firsts = (start + with_spares(stop - start, length, count)) * shifts
            totals, many = np.maximum(sizes[(firsts + np.minimum(firsts + shifts, count)) // 2], 1), len(firsts)
            picks = np.repeat(np.arange(many) * length, totals) + self.rng.integers(length, size=totals.sum())
            drawn = np.bincount(picks, minlength=many * length).reshape(many, length)
            kept = balanced(drawn, _squares(totals, length), stop - start)
            return drawn[kept] / totals[kept][:, None]

        return shifted_sums(shuffled, count, weights) * sizes


class Rescaled:
    """Rao and Wu's (1988) bootstrap of a stratum: one unit fewer is drawn, and the weights make up for it.

    Drawing all n gives (n − 1) / n of the variance. That is half of it with two units, however many strata there are.
    """

    def __init__(self, sampler: IidSampler) -> None:
        self.short, self.scale = replace(sampler, size=sampler.units - 1), sampler.units / (sampler.units - 1)
        self.covariance, self.deviations = sampler.covariance, sampler.deviations

    def weights(self, count: int) -> tuple[Any, None]:
        return self.short.weights(count)[0] * self.scale, None

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        sums, scatter = self.short.sums(columns, count, axes)
        return sums * self.scale, None if scatter is None else scatter * self.scale**2


class RandomCount:
    """Dirichlet weights times a gamma total. That makes them independent, so a total's count of `units` varies too."""

    def __init__(self, sampler: IidSampler, units: float) -> None:
        self.sampler, self.units = sampler, units
        self.covariance, self.deviations = sampler.covariance, sampler.deviations

    def weights(self, count: int) -> tuple[Any, None]:
        return self.sampler.weights(count)[0] * self._scales(count)[:, None], None

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        sums, scatter = self.sampler.sums(columns, count, axes)
        return sums * self._scales(count), scatter

    def _scales(self, count: int) -> Floats:
        return self.sampler.rng.standard_gamma(self.units, count) / self.units


def _squares(size: Any, cells: int) -> Any:
    """The expected sum of a multinomial draw's squared weights."""
    return size + size * (size - 1) / cells
