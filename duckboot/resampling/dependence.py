"""A series' autocovariances, how long they say that its blocks should be, and how many periods it is worth."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy  # which loads its fft only when a series needs it
from numpy.lib.stride_tricks import sliding_window_view

from duckboot.support.arrays import Floats, Integers

_MOST_BIAS, _FEWEST_TERMS = 1.2, 4


def lagged(rows: Floats, most: int, circular: bool) -> Floats:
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
class Dependence:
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


def dependence(series: Floats) -> Dependence:
    n = len(series)
    centred = series - series.mean()
    run = max(5, int(math.log10(max(n, 1))))
    most = min(math.ceil(math.sqrt(n)) + run, n - 1)
    if n < 4 or not centred.any():
        return Dependence(0, n)
    centred = centred / abs(centred).max()
    covariances = lagged(centred[None], most, circular=False)[0, 0]
    # Each lag is scaled by the energy of the periods that overlap, as arch does.
    head, tail = (covariances[0] - np.cumsum(each[: most + 1] ** 2) for each in (centred, centred[::-1]))
    quiet = covariances**2 < 4 * math.log10(n) / n * head * tail
    first = next((lag for lag in range(most - run + 1) if quiet[lag : lag + run].all()), None)
    width = most if first is None else min(2 * max(first, 1), most)
    lags = np.arange(1, width + 1)
    tapered = np.minimum(1, 2 * (1 - lags / width)) * covariances[lags]
    variance = covariances[0] + 2 * tapered.sum()
    return Dependence(float(2 * lags @ tapered / variance) if abs(variance) > 1e-12 else 0, n)


@dataclass(frozen=True)
class Persistence:
    """Arrays with a value for each series."""

    terms: Integers  # the cosine waves that are slow enough to show its long-run variance
    bias: Floats  # the factor by which they still fall short of it
    periods: Floats  # the number of independent periods that it is worth


def persistence(series: Floats) -> Persistence:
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
