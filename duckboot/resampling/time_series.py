"""A series' autocovariances, how long they say that its blocks should be, and how many periods it is worth."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy  # which loads its fft only when a series needs it
from numpy.lib.stride_tricks import sliding_window_view

from duckboot.resampling.batch import only_group
from duckboot.resampling.draws import batches, count_picks, pair_products
from duckboot.resampling.iid import IidSampler
from duckboot.support.arrays import Floats, Integers

_MOST_BIAS, _FEWEST_TERMS = 1.2, 4


def lagged_products(rows: Floats, most: int, circular: bool) -> Floats:
    """At [i, j, lag], the sum of row i times row j `lag` periods later. Pieces that fit the cache are added up."""
    n = rows.shape[1]
    step = min(n, max(4 * most, 1 << 13))
    pieces, size = -(-n // step), scipy.fft.next_fast_len(step + most, real=True)
    padded = np.zeros((len(rows), pieces * step + most))
    padded[:, :n] = rows
    earlier = np.fft.rfft(padded[:, : pieces * step].reshape(len(rows), pieces, step), size).conj()
    if circular:
        padded[:, n : n + most] = rows[:, :most]
    later = np.fft.rfft(sliding_window_view(padded, step + most, axis=1)[:, ::step], size)
    return np.fft.irfft(np.einsum("ipf,jpf->ijf", earlier, later), size)[..., : most + 1]


@dataclass(frozen=True)
class BlockDependence:
    """What a series' autocovariances say. `lean` is the sum of |lag| × autocovariance over the long-run variance."""

    lean: float
    periods: int

    def block_length(self, scheme: str) -> float:
        """Politis and White (2004), as corrected by Patton, Politis and White (2009)."""
        best = (2 * self.lean**2 / (2 if scheme == "stationary" else 4 / 3) * self.periods) ** (1 / 3)
        return max(1.0, min(best, math.ceil(min(3 * math.sqrt(self.periods), self.periods / 3))))

    def variance_bias(self, length: float) -> float:
        """The share of the variance that blocks of this length miss, by cutting the dependence between them."""
        return min(max(self.lean / (length + self.lean / 2), 0), 0.5) if self.lean > 0 else 0


def measure_dependence(series: Floats) -> BlockDependence:
    n = len(series)
    centred = series - series.mean()
    run = max(5, int(math.log10(max(n, 1))))
    most = min(math.ceil(math.sqrt(n)) + run, n - 1)
    if n < 4 or not centred.any():
        return BlockDependence(0, n)
    centred = centred / abs(centred).max()
    covariances = lagged_products(centred[None], most, circular=False)[0, 0]
    # Each lag is scaled by the energy of the periods that overlap, as arch does.
    head, tail = (covariances[0] - np.cumsum(each[: most + 1] ** 2) for each in (centred, centred[::-1]))
    quiet = covariances**2 < 4 * math.log10(n) / n * head * tail
    first = next((lag for lag in range(most - run + 1) if quiet[lag : lag + run].all()), None)
    width = most if first is None else min(2 * max(first, 1), most)
    lags = np.arange(1, width + 1)
    tapered = np.minimum(1, 2 * (1 - lags / width)) * covariances[lags]
    variance = covariances[0] + 2 * tapered.sum()
    return BlockDependence(float(2 * lags @ tapered / variance) if abs(variance) > 1e-12 else 0, n)


@dataclass(frozen=True)
class Persistence:
    """Arrays with a value for each series."""

    terms: Integers  # the cosine waves that are slow enough to show its long-run variance
    bias: Floats  # the factor by which they still fall short of it
    periods: Floats  # the number of independent periods that it is worth


def measure_persistence(series: Floats) -> Persistence:
    """Periods run along the last axis.

    The working model is AR(1) plus noise. Its forms are averaged by the likelihood of the slower cosine waves, which a
    weekly season does not disturb. The number of terms is at most the one that Lazarus and others (2018) advise.
    """
    n = series.shape[-1]
    usual = min(max(round(0.4 * n ** (2 / 3)), 4), max(n - 1, 1))
    squares = scipy.fft.dct(series, norm="ortho")[..., 1:] ** 2
    slow = squares[..., : max(4 * usual, 24)]
    spectra, long_run = _forms(n, slow.shape[-1])
    scales = slow @ (1 / spectra).T / slow.shape[-1] + 1e-300
    deviances = np.log(spectra).sum(axis=-1) + slow.shape[-1] * np.log(scales)
    likelihoods = np.exp((deviances.min(axis=-1, keepdims=True) - deviances) / 2)
    likelihoods /= likelihoods.sum(axis=-1, keepdims=True)
    biases = likelihoods @ (long_run[:, None] * np.arange(1, usual + 1) / np.cumsum(spectra[:, :usual], axis=-1))
    terms = np.maximum((biases <= _MOST_BIAS).sum(axis=-1), min(_FEWEST_TERMS, usual))
    bias = np.maximum(np.take_along_axis(biases, terms[..., None] - 1, axis=-1)[..., 0], 1)
    typical = np.exp(np.vecdot(likelihoods, np.log(scales * long_run)))
    return Persistence(terms, bias, np.minimum(n * (squares.mean(axis=-1) + 1e-300) / typical, n))


@lru_cache(maxsize=16)
def _forms(periods: int, waves: int) -> tuple[Floats, Floats]:
    """For each form of the working model, the variance of each cosine wave, and that of the mean on the same scale."""
    decays = np.geomspace(min(5, periods), 3 * periods, 12)[:, None, None]
    noise = np.array([0, 0, 0.03, 0.1, 0.3, 1])[:, None]
    rho, frequencies = np.exp(-decays / periods), np.pi * np.arange(1, waves + 1) / periods
    spectra = noise + (1 - noise) * (1 - rho) ** 2 / (1 + rho**2 - 2 * rho * np.cos(frequencies))
    long_run = noise + (1 - noise) * (1 - 2 * rho * (1 - rho**periods) / (periods * (1 - rho**2)))
    return spectra.reshape(-1, waves), long_run.ravel()


def cosine_terms(series: Floats, count: int) -> Floats:
    """The slowest cosine waves in a series, scaled so that their squares add up to the variance of its sum.

    They are nearly independent, so a t made from them has `count` degrees of freedom.
    """
    return scipy.fft.dct(series, norm="ortho")[..., 1 : count + 1] * math.sqrt(series.shape[-1] / count)


# Dependent series: stationary, circular and moving blocks.


_MANY = 100  # past this many blocks in a resample, its exact length no longer matters
_POOL = 1 << 17


@dataclass
class Blocks:
    """Resamples of `size` periods from one group's series of `periods`."""

    periods: int
    length: float
    scheme: str
    rng: np.random.Generator
    exact: bool
    size: int
    width: int | None = None  # columns to plan for, where the draws must not depend on those that are given

    def weights(self, count: int) -> tuple[Integers, Integers]:
        starts, lengths = (each.ravel() for each in self._blocks(count))
        steps = np.arange(count * self.size) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        order = ((np.repeat(starts, lengths) + steps) % self.periods).reshape(count, self.size)
        return count_picks(order.copy(), self.periods), order

    def deviations(self, columns: Floats) -> Floats:
        return columns - columns.mean(axis=-1, keepdims=True)

    def covariance(self, columns: Floats, axes: Floats) -> Floats:
        """The exact bootstrap covariance: autocovariances under the scheme's lag window (Politis and Romano, 1994)."""
        n = self.periods
        # Past 40 block lengths, the stationary window is below rounding.
        lags = np.arange(min(n, math.ceil(self.length * (40 if self.scheme == "stationary" else 1))))
        if self.scheme == "stationary":
            window = (1 - lags / n) * (1 - 1 / self.length) ** lags
        else:
            whole, rest = divmod(n, int(self.length))
            window = (whole * np.maximum(int(self.length) - lags, 0) + np.maximum(rest - lags, 0)) / n
        window[0] /= 2
        ahead = (
            lagged_products(axes[..., 0] @ self.deviations(only_group(columns)), len(lags) - 1, circular=True) @ window
        )
        return (ahead + ahead.T)[..., None]

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        """A resample's covariance comes from its own blocks' sums (Götze and Künsch, 1996)."""
        columns = only_group(columns)
        means = columns.mean(axis=1, keepdims=True)
        varying = np.flatnonzero((columns != columns[:, :1]).any(axis=1))
        prefix = np.zeros((len(varying), 2 * self.periods + 1))
        np.cumsum(np.tile((columns - means)[varying], 2), axis=1, out=prefix[:, 1:])
        scores = None if axes is None else axes[:, varying, 0]
        if self.exact or self.size < _MANY * self.length:
            width = int(self.size / self.length + 10) * (min(self.width, 8) if self.width else len(varying) + 1)
            parts = [self._direct(prefix, each, scores) for each in batches(count, width, 1 << 17)]
            centred = np.hstack([each[0] for each in parts])
            scatter = None if scores is None else np.concatenate([each[1] for each in parts], axis=-1)
        else:
            centred, scatter = self._pooled(prefix, count, scores)
        sums = np.repeat(means * self.size, count, axis=1)
        sums[varying] += centred
        return sums[:, None], None if scatter is None else scatter[:, None]

    def _direct(self, prefix: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats]:
        starts, lengths = self._blocks(count)
        blocks = self._block_sums(prefix, starts, lengths)
        sums = blocks.sum(axis=2)
        if axes is None:
            return sums, sums
        scores = np.tensordot(axes, blocks - sums[..., None] / self.size * lengths, 1)
        return sums, pair_products(scores).sum(axis=2)

    def _pooled(self, prefix: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        """With many blocks in a resample, they are independent draws from the population of all blocks."""
        last = self.periods - (int(self.length) - 1) * (self.scheme == "moving")
        repeats = -(-_POOL // last) if self.scheme == "stationary" else 1
        starts = np.tile(np.arange(last), repeats)
        lengths = self._lengths(starts.shape)
        blocks, number = self._block_sums(prefix, starts, lengths), self.size / lengths.mean()
        mean = blocks.mean(axis=1, keepdims=True)
        blocks -= mean
        # A long series' blocks are pooled into buckets, so long as a resample still draws thousands.
        each = max(1, min(len(starts) // _POOL, int(number) // 2000))
        if each > 1:
            buckets = len(starts) // each
            owners = self.rng.integers(buckets, size=len(starts))
            blocks = np.reshape([np.bincount(owners, row, buckets) for row in blocks], (len(mean), buckets))
        drawn = round(number / each)
        blocks *= math.sqrt(number / each / drawn)
        if self.scheme == "moving":
            blocks += mean * number / drawn
        sampler = IidSampler(np.ones((1, blocks.shape[1])), "multinomial", [self.rng], size=drawn)
        sums, scatter = sampler.sums(blocks[:, None], count, None if axes is None else axes[..., None])
        return sums[:, 0], None if scatter is None else scatter[:, 0]

    def _block_sums(self, prefix: Floats, starts: Integers, lengths: Integers) -> Floats:
        """Whole turns round the circle add nothing to centred columns."""
        ends = starts + (lengths % self.periods if lengths.max() > self.periods else lengths)
        return prefix.take(ends, axis=1) - prefix.take(starts, axis=1)

    def _lengths(self, shape: tuple[int, ...]) -> Integers:
        if self.scheme != "stationary" or self.length == 1:
            return np.full(shape, int(self.length))
        return 1 + (self.rng.standard_exponential(shape) / -math.log1p(-1 / self.length)).astype(int)

    def _blocks(self, count: int) -> tuple[Integers, Integers]:
        """Starts and lengths, a row for each resample. Blocks past the resample's end have length 0."""
        if self.scheme == "stationary":
            expected = self.size / self.length
            number = min(self.size, int(expected + 5 * math.sqrt(expected) + 5))
        else:
            number = -(-self.size // int(self.length))
        ends = np.minimum(np.cumsum(self._lengths((count, number)), axis=1), self.size)
        ends[:, -1] = self.size
        last = self.periods - (int(self.length) - 1) * (self.scheme == "moving")
        return self.rng.integers(last, size=(count, number)), np.diff(ends, axis=1, prepend=0)
