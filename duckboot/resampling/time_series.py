"""Dependent series: how strong the dependence is, and the block bootstrap that allows for it.

The autocovariances say how long the blocks should be. The slowest cosine waves give the long-run variance, and say how
many independent periods the series is worth. `Blocks` draws stationary, circular or moving blocks.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy  # which loads its fft only when a series needs it
from numpy.lib.stride_tricks import sliding_window_view

from duckboot.resampling.batch import only_group
from duckboot.resampling.calendars import DAY
from duckboot.resampling.draws import batch_sizes, count_picks, pair_products
from duckboot.resampling.iid import IidSampler
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

_MOST_BIAS = 1.2  # the factor by which cosine waves may fall short of the long-run variance, and still be used
_FEWEST_TERMS = 4  # cosine waves that are used whatever their bias, since a t on fewer says next to nothing
_ZERO_VARIANCE = 1e-12  # a long-run variance below this is rounding, in a series that is scaled to at most 1
_CHANCE_OF_SEASON = 0.001  # of finding a weekly or a daily pattern in a series that has none
_MANY_BLOCKS = 100  # past this many blocks in a resample, its exact length no longer matters
_POOL_BLOCKS = 1 << 17  # enough blocks to stand for the population of all blocks


def lagged_products(rows: Floats, max_lag: int, circular: bool) -> Floats:
    """Return, at [i, j, lag], the sum over periods of row i times row j `lag` periods later.

    These give autocovariances up to `max_lag`. With `circular`, the series wraps round from its end to its start. The
    sums are taken by FFT, in pieces that fit the processor's cache.
    """
    n = rows.shape[1]
    step = min(n, max(4 * max_lag, 1 << 13))  # the periods in one piece
    pieces, size = -(-n // step), scipy.fft.next_fast_len(step + max_lag, real=True)
    padded = np.zeros((len(rows), pieces * step + max_lag))
    padded[:, :n] = rows
    earlier = np.fft.rfft(padded[:, : pieces * step].reshape(len(rows), pieces, step), size).conj()
    if circular:
        padded[:, n : n + max_lag] = rows[:, :max_lag]
    later = np.fft.rfft(sliding_window_view(padded, step + max_lag, axis=1)[:, ::step], size)
    return np.fft.irfft(np.einsum("ipf,jpf->ijf", earlier, later), size)[..., : max_lag + 1]


@record
class BlockDependence:
    """The summary of a series' autocovariances that sets its block length.

    `lean` is the sum of |lag| × autocovariance over the long-run variance: G / g(0) in Politis and White (2004).
    """

    lean: float
    periods: int

    def block_length(self, scheme: str) -> float:
        """Return the best block length (Politis and White, 2004, corrected by Patton, Politis and White, 2009)."""
        best = (2 * self.lean**2 / (2 if scheme == "stationary" else 4 / 3) * self.periods) ** (1 / 3)
        return max(1.0, min(best, math.ceil(min(3 * math.sqrt(self.periods), self.periods / 3))))

    def variance_bias(self, length: float) -> float:
        """Return the share of the variance that blocks of this length miss, by cutting the dependence between them."""
        return min(max(self.lean / (length + self.lean / 2), 0), 0.5) if self.lean > 0 else 0


def measure_dependence(series: Floats) -> BlockDependence:
    """Return how far a series' dependence reaches, from which its block length is chosen.

    The autocovariances are summed under the flat-top lag window of Politis and White (2004). A series that is constant,
    or has under four periods, counts as independent.
    """
    n = len(series)
    centred = series - series.mean()
    run = max(5, int(math.log10(max(n, 1))))
    max_lag = min(math.ceil(math.sqrt(n)) + run, n - 1)
    if n < 4 or not centred.any():
        return BlockDependence(0, n)
    centred = centred / abs(centred).max()
    covariances = lagged_products(centred[None], max_lag, circular=False)[0, 0]
    # Each lag is scaled by the energy of the periods that overlap, as arch does.
    head, tail = (covariances[0] - np.cumsum(ordered[: max_lag + 1] ** 2) for ordered in (centred, centred[::-1]))
    is_insignificant = covariances**2 < 4 * math.log10(n) / n * head * tail
    # The window reaches twice as far as the first lag that starts a run of insignificant autocorrelations.
    first = next((lag for lag in range(max_lag - run + 1) if is_insignificant[lag : lag + run].all()), None)
    width = max_lag if first is None else min(2 * max(first, 1), max_lag)
    lags = np.arange(1, width + 1)
    tapered = np.minimum(1, 2 * (1 - lags / width)) * covariances[lags]
    variance = covariances[0] + 2 * tapered.sum()
    return BlockDependence(float(2 * lags @ tapered / variance) if abs(variance) > _ZERO_VARIANCE else 0, n)


@record
class Persistence:
    """How much a series' slow movements limit what it can show. Each array has a value for each series."""

    terms: Integers  # the cosine waves that are slow enough to show its long-run variance
    bias: Floats  # the factor by which they still fall short of it
    periods: Floats  # the number of independent periods that it is worth


def measure_persistence(series: Floats) -> Persistence:
    """Return how many cosine waves can estimate each series' long-run variance, and how many periods it is worth.

    Periods run along the last axis. The working model, which is our own, is AR(1) plus noise. A grid of its forms is
    averaged by the likelihood of the slower cosine waves, which a weekly season does not disturb. The number of waves
    is at most the 0.4 n^(2/3) that Lazarus, Lewis, Stock and Watson (2018) advise.
    """
    n = series.shape[-1]
    most_terms = min(max(round(0.4 * n ** (2 / 3)), 4), max(n - 1, 1))
    squares = scipy.fft.dct(series, norm="ortho")[..., 1:] ** 2
    slow = squares[..., : max(4 * most_terms, 24)]
    spectra, long_run = _model_spectra(n, slow.shape[-1])
    scales = slow @ (1 / spectra).T / slow.shape[-1] + 1e-300
    deviances = np.log(spectra).sum(axis=-1) + slow.shape[-1] * np.log(scales)
    likelihoods = np.exp((deviances.min(axis=-1, keepdims=True) - deviances) / 2)
    likelihoods /= likelihoods.sum(axis=-1, keepdims=True)
    biases = likelihoods @ (
        long_run[:, None] * np.arange(1, most_terms + 1) / np.cumsum(spectra[:, :most_terms], axis=-1)
    )
    terms = np.maximum((biases <= _MOST_BIAS).sum(axis=-1), min(_FEWEST_TERMS, most_terms))
    bias = np.maximum(np.take_along_axis(biases, terms[..., None] - 1, axis=-1)[..., 0], 1)
    typical = np.exp(np.vecdot(likelihoods, np.log(scales * long_run)))
    return Persistence(terms, bias, np.minimum(n * (squares.mean(axis=-1) + 1e-300) / typical, n))


@lru_cache(maxsize=16)
def _model_spectra(periods: int, waves: int) -> tuple[Floats, Floats]:
    """Return the variance of each slow cosine wave, as [form, wave], and that of the mean on the same scale, as [form].

    The forms are a grid of AR(1) processes plus white noise, among which `measure_persistence` weighs a series.
    """
    decays = np.geomspace(min(5, periods), 3 * periods, 12)[:, None, None]
    noise = np.array([0, 0, 0.03, 0.1, 0.3, 1])[:, None]
    rho, frequencies = np.exp(-decays / periods), np.pi * np.arange(1, waves + 1) / periods
    spectra = noise + (1 - noise) * (1 - rho) ** 2 / (1 + rho**2 - 2 * rho * np.cos(frequencies))
    long_run = noise + (1 - noise) * (1 - 2 * rho * (1 - rho**periods) / (periods * (1 - rho**2)))
    return spectra.reshape(-1, waves), long_run.ravel()


def cosine_terms(series: Floats, count: int) -> Floats:
    """Return the `count` slowest cosine waves in a series, scaled so that their squares add up to its sum's variance.

    They are nearly independent, so a t made from them has `count` degrees of freedom.
    """
    return scipy.fft.dct(series, norm="ortho")[..., 1 : count + 1] * math.sqrt(series.shape[-1] / count)


def without_season(columns: Floats, moments: Floats) -> Floats:
    """Return a series' columns[sum, period] less any weekly or daily pattern, with their totals unchanged.

    A pattern that comes round unchanged adds no error to a total over whole cycles, but blocks and cosine waves would
    take it for noise. The periods beyond the whole cycles keep their part of it, since that part does move the total.
    `moments` has each period's time in seconds, in order.
    """
    for length in (7 * DAY, DAY):
        cycles = _whole_cycles(moments, length)
        if min(cycles.shape) < 2:
            continue
        values = columns[:, cycles]
        deviations = values - values.mean(axis=2, keepdims=True)
        pattern = deviations.mean(axis=1, keepdims=True)
        # This is the F test of a two-way analysis of variance, in which each cycle has a level of its own.
        repeats, phases = cycles.shape
        signal, noise = repeats * (pattern**2).sum(axis=(1, 2)), ((deviations - pattern) ** 2).sum(axis=(1, 2))
        critical = scipy.special.fdtri(phases - 1, (repeats - 1) * (phases - 1), 1 - _CHANCE_OF_SEASON)
        if (signal * (repeats - 1) > critical * noise).any():
            adjusted = columns.copy()
            adjusted[:, cycles] -= pattern
            return adjusted
    return columns


def _whole_cycles(moments: Floats, length: float) -> Integers:
    """Return the periods' positions as [cycle, phase], for as many cycles of this length as every phase occurs in."""
    phases = moments % length
    order = np.argsort(phases, kind="stable")
    starts = np.flatnonzero(np.diff(phases[order], prepend=-1))  # of each phase's run in that order
    cycles = np.diff(starts, append=len(order)).min()
    return order[starts + np.arange(cycles)[:, None]]


@dataclass
class Blocks:
    """A sampler of `size` periods from one group's series of `periods`, in blocks that keep neighbours together.

    The scheme is "stationary", whose blocks have random lengths with a mean of `length`, "circular" or "moving". With
    `exact`, every resample is laid out block by block, however long it is.
    """

    periods: int
    length: float
    scheme: str
    rng: np.random.Generator
    exact: bool
    size: int
    width: int | None = None  # columns to plan for, where the draws must not depend on those that are given

    @property
    def _possible_starts(self) -> int:
        """Return how many periods a block can start at. Only moving blocks may not wrap round the end."""
        if self.scheme == "moving":
            return self.periods - (int(self.length) - 1)
        return self.periods

    def weights(self, count: int) -> tuple[Integers, Integers]:
        """Return how often each resample draws each period, and each resample's periods in the order drawn."""
        starts, lengths = (array.ravel() for array in self._draw_blocks(count))
        steps = np.arange(count * self.size) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        order = ((np.repeat(starts, lengths) + steps) % self.periods).reshape(count, self.size)
        return count_picks(order.copy(), self.periods), order

    def deviations(self, columns: Floats) -> Floats:
        return columns - columns.mean(axis=-1, keepdims=True)

    def covariance(self, columns: Floats, axes: Floats) -> Floats:
        """Return the exact bootstrap covariance of `axes @ sums`, as [axis, axis, group].

        It is the sum of the autocovariances under the scheme's lag window (Politis and Romano, 1994).

        `axes` are linear combinations of the columns' sums. This gives the standard error of the sample itself, which
        the bootstrap-t interval is scaled by.
        """
        n = self.periods
        # Past 40 block lengths, the stationary window is below rounding.
        lags = np.arange(min(n, math.ceil(self.length * (40 if self.scheme == "stationary" else 1))))
        if self.scheme == "stationary":
            window = (1 - lags / n) * (1 - 1 / self.length) ** lags
        else:
            whole, rest = divmod(n, int(self.length))
            window = (whole * np.maximum(int(self.length) - lags, 0) + np.maximum(rest - lags, 0)) / n
        # Lag 0 would be counted twice when the transpose is added.
        window[0] /= 2
        ahead = (
            lagged_products(axes[..., 0] @ self.deviations(only_group(columns)), len(lags) - 1, circular=True) @ window
        )
        return (ahead + ahead.T)[..., None]

    def sums(self, columns: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        """Return the sums as [sum, 1, resample] and, given axes, each resample's covariance of `axes @ sums`.

        A block's sum is a difference of two prefix sums, taken over the centred series laid twice end to end. A
        resample's covariance comes from its own blocks' sums (Götze and Künsch, 1996).

        `axes` are the few linear combinations of the sums whose covariance a resample's own standard error needs. A
        resample of very many blocks draws them from a pool, which is quicker, unless `exact` is set.
        """
        columns = only_group(columns)
        means = columns.mean(axis=1, keepdims=True)
        varying = np.flatnonzero((columns != columns[:, :1]).any(axis=1))
        prefix = np.zeros((len(varying), 2 * self.periods + 1))
        np.cumsum(np.tile((columns - means)[varying], 2), axis=1, out=prefix[:, 1:])
        varying_axes = None if axes is None else axes[:, varying, 0]
        if self.exact or self.size < _MANY_BLOCKS * self.length:
            # The batch size affects the random draws, so a given `width` fixes it whatever the columns are.
            planned_columns = min(self.width, 8) if self.width else len(varying) + 1
            width = int(self.size / self.length + 10) * planned_columns
            batches = batch_sizes(count, width, 1 << 17)
            parts = [self._sum_drawn_blocks(prefix, batch, varying_axes) for batch in batches]
            centred = np.hstack([sums for sums, _ in parts])
            scatters = [scatter for _, scatter in parts if scatter is not None]
            scatter = np.hstack(scatters) if scatters else None
        else:
            centred, scatter = self._sum_pooled_blocks(prefix, count, varying_axes)
        sums = np.repeat(means * self.size, count, axis=1)
        sums[varying] += centred
        return sums[:, None], None if scatter is None else scatter[:, None]

    def _sum_drawn_blocks(self, prefix: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        """Return the centred sums of `count` resamples that are laid out block by block, and their scatter.

        The scatter is each resample's own estimate of the covariance of `axes @ sums`, which gives its standard error.
        `prefix` has the columns' running totals. Without axes, the scatter is None.
        """
        starts, lengths = self._draw_blocks(count)
        blocks = self._block_sums(prefix, starts, lengths)
        sums = blocks.sum(axis=2)
        if axes is None:
            return sums, None
        scores = np.tensordot(axes, blocks - sums[..., None] / self.size * lengths, 1)
        return sums, pair_products(scores).sum(axis=2)

    def _sum_pooled_blocks(self, prefix: Floats, count: int, axes: Floats | None) -> tuple[Floats, Floats | None]:
        """Return the centred sums and any scatter of `count` resamples that each hold many blocks.

        So many blocks are as good as independent draws from a pool of all blocks, which the much quicker sampler of
        independent units can make. `prefix` has the columns' prefix sums.

        The scatter is each resample's own estimate of the covariance of `axes @ sums`, or None without axes.
        """
        possible_starts = self._possible_starts
        # Stationary blocks have random lengths, so each start is repeated until the pool is full.
        repeats = -(-_POOL_BLOCKS // possible_starts) if self.scheme == "stationary" else 1
        starts = np.tile(np.arange(possible_starts), repeats)
        lengths = self._draw_lengths(starts.shape)
        blocks, blocks_per_resample = self._block_sums(prefix, starts, lengths), self.size / lengths.mean()
        mean = blocks.mean(axis=1, keepdims=True)
        blocks -= mean
        # A long series' blocks are pooled into buckets, so long as a resample still draws thousands.
        per_bucket = max(1, min(len(starts) // _POOL_BLOCKS, int(blocks_per_resample) // 2000))
        if per_bucket > 1:
            buckets = len(starts) // per_bucket
            owners = self.rng.integers(buckets, size=len(starts))
            blocks = np.reshape([np.bincount(owners, row, buckets) for row in blocks], (len(mean), buckets))
        drawn = round(blocks_per_resample / per_bucket)
        # Rounding the number drawn must not change the variance.
        blocks *= math.sqrt(blocks_per_resample / per_bucket / drawn)
        if self.scheme == "moving":
            blocks += mean * blocks_per_resample / drawn
        sampler = IidSampler(np.ones((1, blocks.shape[1])), "multinomial", [self.rng], size=drawn)
        sums, scatter = sampler.sums(blocks[:, None], count, None if axes is None else axes[..., None])
        return sums[:, 0], None if scatter is None else scatter[:, 0]

    def _block_sums(self, prefix: Floats, starts: Integers, lengths: Integers) -> Floats:
        """Return each column's sum over each block. Whole turns round the series add nothing to centred columns."""
        ends = starts + (lengths % self.periods if lengths.max() > self.periods else lengths)
        return prefix.take(ends, axis=1) - prefix.take(starts, axis=1)

    def _draw_lengths(self, shape: tuple[int, ...]) -> Integers:
        """Return an array of block lengths: geometric under the stationary scheme, and otherwise fixed."""
        if self.scheme != "stationary" or self.length == 1:
            return np.full(shape, int(self.length))
        return 1 + (self.rng.standard_exponential(shape) / -math.log1p(-1 / self.length)).astype(int)

    def _draw_blocks(self, count: int) -> tuple[Integers, Integers]:
        """Return the random starts and the lengths of each resample's blocks, both as [resample, block].

        Every resample gets enough blocks to fill it. The last is cut to fit, and any beyond have a length of 0.
        """
        if self.scheme == "stationary":
            expected = self.size / self.length
            number = min(self.size, int(expected + 5 * math.sqrt(expected) + 5))
        else:
            number = -(-self.size // int(self.length))
        ends = np.minimum(np.cumsum(self._draw_lengths((count, number)), axis=1), self.size)
        ends[:, -1] = self.size
        return self.rng.integers(self._possible_starts, size=(count, number)), np.diff(ends, axis=1, prepend=0)
