"""Dependent series: stationary, circular and moving blocks."""

import math
from dataclasses import dataclass

import numpy as np

from duckboot.resampling.batch import only_group
from duckboot.resampling.dependence import lagged
from duckboot.resampling.draws import batches, products, tallies
from duckboot.resampling.iid import IidSampler
from duckboot.support.arrays import Floats, Integers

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
        return tallies(order.copy(), self.periods), order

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
        ahead = lagged(axes[..., 0] @ self.deviations(only_group(columns)), len(lags) - 1, circular=True) @ window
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
        return sums, products(scores).sum(axis=2)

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
