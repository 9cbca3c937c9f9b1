"""One draw of weights serves many resamples.

Exchangeable weights, shifted round a circle, are again a valid draw, and one FFT cross-correlation gives the weighted
sums for every shift. The shifts of a draw share its spread, which alone makes them noisier than fresh draws. With
draws whose spreads are `balanced`, they are not.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft

from duckboot.support.arrays import Floats, Integers

_BATCH = 1 << 16  # values in flight: few enough for the processor's cache
_SHORT = 64  # up to this many cells, a matrix product is faster than the transform


def shifted_sums(columns: Floats, count: int, weights: Callable[[int, int], Any]) -> Floats:
    """`count` weighted sums of each column. `weights(start, stop)` gives those draws, one a row.

    The cells must be in random order. Centre the columns first: rounding error grows with their size.
    """
    width, length = columns.shape
    draws, shifts = draws_and_shifts(length, count)
    sums = np.empty((width, draws, shifts))
    fill = (_by_product if length <= _SHORT else _by_transform)(columns, shifts)
    step = max(4, _BATCH // length)
    for start in range(0, draws, step):
        fill(weights(start, min(start + step, draws)), sums[:, start : start + step])
    return sums.reshape(width, draws * shifts)[:, :count]


def draws_and_shifts(length: int, count: int) -> tuple[int, int]:
    draws = -(-count // length)
    return draws, -(-count // draws)


def with_spares(draws: int, length: int, count: int) -> Integers:
    """The draws' numbers, and some of them again, for `balanced`. A quarter of one draw's shifts need no balancing."""
    spares = min(draws, 2 * math.isqrt(draws) + 1) if 4 * count > length else 0
    return np.arange(draws + spares) % draws


def balanced(weights: Any, squares: Floats | float, draws: int) -> list[int]:
    """Picks each draw or its spare, so that the squared weights add up to nearly what is expected: `squares` each.

    Either of a pair is as likely to be picked. Dropping the most extreme draws would thin the tails.
    """
    picked = list(range(draws))
    if len(weights) > draws:
        excess = (np.einsum("ij,ij->i", weights, weights) - squares).tolist()
        spares = len(excess) - draws
        total = sum(excess[spares:draws]) + (sum(excess[:spares]) + sum(excess[draws:])) / 2
        for first in sorted(range(spares), key=lambda first: -abs(excess[first] - excess[draws + first])):
            change = (excess[draws + first] - excess[first]) / 2
            if swaps := total * change < 0:
                picked[first] += draws
            total += change if swaps else -change
    return picked


def _by_product(columns: Floats, shifts: int) -> Callable[[Any, Floats], Any]:
    turned = columns.take(np.arange(columns.shape[1])[:, None] - np.arange(shifts), axis=1)
    return lambda weights, out: np.matmul(weights.astype(float, copy=False), turned, out=out)


def _by_transform(columns: Floats, shifts: int) -> Callable[[Any, Floats], None]:
    """A length that transforms slowly is padded, with the start of each draw repeated to close the circle."""
    length = columns.shape[1]
    repeated = 0 if fft.next_fast_len(length) == length else shifts - 1
    padded = fft.next_fast_len(length + repeated, real=True) if repeated else length
    spectra = np.fft.rfft(columns, padded)
    np.conjugate(spectra, out=spectra)

    def fill(weights: Any, out: Floats) -> None:
        drawn = np.zeros((len(weights), padded))
        drawn[:, :length] = weights
        drawn[:, length : length + repeated] = weights[:, :repeated]
        spectrum = np.fft.rfft(drawn)
        for sums, each in zip(out, spectra, strict=True):
            sums[:] = np.fft.irfft(spectrum * each, padded, out=drawn)[:, :shifts]

    return fill
