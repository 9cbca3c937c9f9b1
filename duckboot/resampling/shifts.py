"""One draw of weights serves many resamples.

Exchangeable weights, shifted round a circle, are again a valid draw, and one FFT cross-correlation gives the weighted
sums for every shift. The shifts of a draw share its spread, which alone makes them noisier than fresh draws. With
draws whose spreads are `balanced`, they are not.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

_BATCH = 1 << 17  # values in flight: few enough for the processor's cache
# Up to so many cells a matrix product is faster than the transform, and than one that has to be padded.
_SHORT, _SHORT_IF_PADDED = 56, 110
_SMOOTH = 2**24 * 3**15 * 5**10 * 7**4 * 11**2 * 13**2 * 17 * 19 * 23
_QUICK = np.sort(np.outer(np.outer(2 ** np.arange(34), 3 ** np.arange(10)), 5 ** np.arange(7)), axis=None)


class Shifts:
    """`count` resamples, from the shifts of a few draws. `weights` has a row for each draw.

    With `single`, the columns are to be in single precision, and so are the sums.
    """

    def __init__(self, weights: Any, count: int, single: bool = False) -> None:
        kind = np.float32 if single else np.float64
        self.count, self.length = count, weights.shape[1]
        self.draws, self.shifts = draws_and_shifts(self.length, count)
        # A length that transforms slowly is padded, with the start of each draw repeated to close the circle.
        repeated = 0 if _transforms_quickly(self.length) else self.shifts - 1
        self.by_product = self.length <= (_SHORT_IF_PADDED if repeated else _SHORT) * (1 + single / 3)
        self._weights = circles = weights.astype(kind, copy=False)
        if self.by_product:
            self._turns = (np.arange(self.length)[:, None] - np.arange(self.shifts)) % self.length
            return
        self._padded = int(quick_length(self.length + repeated)) if repeated else self.length
        self._spectra = np.fft.rfft(np.hstack([circles, circles[:, :repeated]]) if repeated else circles, self._padded)

    def sums(self, columns: Floats) -> Floats:
        """Each column's weighted sum in each resample.

        The cells must be in random order. Centre the columns first: rounding error grows with their size.
        """
        sums = self._by_product(columns) if self.by_product else self._by_transform(columns)
        return sums.reshape(len(columns), self.draws * self.shifts)[:, : self.count]

    def totals(self, cells: int) -> Floats:
        """The weight that the first so many cells get in each resample."""
        running = self._running
        return (running[:, cells : cells + self.shifts] - running[:, : self.shifts]).ravel()[: self.count]

    @cached_property
    def _running(self) -> Floats:
        weights = self._weights
        return np.hstack([np.zeros_like(weights[:, :1]), weights, weights[:, : self.shifts]]).cumsum(axis=1)

    def _by_product(self, columns: Floats) -> Floats:
        return self._weights @ columns.take(self._turns, axis=1)

    def _by_transform(self, columns: Floats) -> Floats:
        step = max(1, _BATCH // (self.draws * self._padded))
        if len(columns) <= step:
            return self._correlated(columns)
        sums = np.empty((len(columns), self.draws, self.shifts), columns.dtype)
        for start in range(0, len(columns), step):
            sums[start : start + step] = self._correlated(columns[start : start + step])
        return sums

    def _correlated(self, columns: Floats) -> Floats:
        spectra = np.fft.rfft(columns, self._padded).conj()
        return np.fft.irfft(self._spectra * spectra[:, None], self._padded)[..., : self.shifts]


def shifted_sums(columns: Floats, count: int, weights: Callable[[int], Any]) -> Floats:
    """For draws that are used once. `weights(draws)` makes that many."""
    draws, _ = draws_and_shifts(columns.shape[1], count)
    return Shifts(weights(draws), count).sums(columns)


def draws_and_shifts(length: int, count: int) -> tuple[int, int]:
    draws = -(-count // length)
    return draws, -(-count // draws)


def with_spares(draws: int, length: int, count: int) -> Integers:
    """The draws' numbers, and some of them again, for `balanced`. A quarter of one draw's shifts need no balancing."""
    spares = min(draws, 2 * math.isqrt(draws) + 1) if 4 * count > length else 0
    return np.arange(draws + spares) % draws


def balanced(weights: Any, squares: Floats | float, draws: int) -> Integers:
    """The draws to swap for their spares, so that the squared weights add up to nearly the expected `squares` each.

    Either of a pair is as likely to be picked. Dropping the most extreme draws would thin the tails.
    """
    spares, swapped = len(weights) - draws, []
    if spares:
        excess = np.vecdot(weights, weights).astype(float) - squares
        changes = (excess[draws:] - excess[:spares]) / 2
        total, order = float(excess[:draws].sum() + changes.sum()), np.argsort(-abs(changes), kind="stable")
        for first, change in zip(order.tolist(), changes[order].tolist(), strict=True):
            if total * change < 0:
                swapped.append(first)
                total += change
            else:
                total -= change
    return np.array(swapped, int)


def quick_length(lengths: Any) -> Any:
    """The next that has no prime factor above 5. SciPy's own takes longer to import than a small job takes to run."""
    return _QUICK[np.searchsorted(_QUICK, lengths)]


def _transforms_quickly(length: int) -> bool:
    """With a larger prime factor, a transform takes longer than one of twice the length."""
    return math.gcd(length, _SMOOTH) == length
