"""One draw of weights serves many resamples.

Exchangeable weights, shifted round a circle, are again a valid draw, and one FFT cross-correlation gives the weighted
sums for every shift. The shifts of a draw share its spread, which alone makes them noisier than fresh draws. With
draws whose spreads are `balancing_swaps`, they are not.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from duckboot.resampling.draws import fresh_weights
from duckboot.resampling.seeds import Seeds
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
        self._padded = int(fast_fft_length(self.length + repeated)) if repeated else self.length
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
    """The draws' numbers, some twice, for `balancing_swaps`. A quarter of one draw's shifts need no balancing."""
    spares = min(draws, 2 * math.isqrt(draws) + 1) if 4 * count > length else 0
    return np.arange(draws + spares) % draws


def balancing_swaps(weights: Any, squares: Floats | float, draws: int) -> Integers:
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


def fast_fft_length(lengths: Any) -> Any:
    """The next that has no prime factor above 5. SciPy's own takes longer to import than a small job takes to run."""
    return _QUICK[np.searchsorted(_QUICK, lengths)]


def _transforms_quickly(length: int) -> bool:
    """With a larger prime factor, a transform takes longer than one of twice the length."""
    return math.gcd(length, _SMOOTH) == length


def multinomial_shifts(rng: np.random.Generator, length: int, size: int, count: int, single: bool) -> Shifts:
    return _balanced_shifts("multinomial", _squares(size, length), rng, length, size, count, single)


def bayesian_shifts(rng: np.random.Generator, length: int, size: int, count: int, single: bool) -> Shifts:
    return _balanced_shifts("bayesian", 2 * size**2 / (length + 1), rng, length, size, count, single)


def _balanced_shifts(
    scheme: str, squares: float, rng: np.random.Generator, length: int, size: int, count: int, single: bool
) -> Shifts:
    draws, _ = draws_and_shifts(length, count)
    drawn = fresh_weights(np.ones(length), scheme, rng, size, len(with_spares(draws, length, count)))
    drawn = drawn.astype(np.float32 if single else float)
    swapped = balancing_swaps(drawn, squares, draws)
    drawn[swapped] = drawn[draws + swapped]
    return Shifts(drawn[:draws], count, single)


@dataclass(frozen=True)
class PoissonShifts:
    """Shifts of a draw share its total, so resamples of about one size share a draw, and scaling does the rest."""

    shifts: Shifts  # of weights that add up to 1, from the smallest resample to the largest
    order: Integers  # which of those each resample is
    sizes: Floats

    def sums(self, centred: Floats) -> Floats:
        """For each unit drawn."""
        return self.shifts.sums(centred).take(self.order, axis=1)


def poisson_shifts(rng: np.random.Generator, length: int, size: int, count: int, single: bool) -> PoissonShifts:
    """`length` is less than `size` where each place on the circle stands for several units."""
    sizes, order = np.sort(rng.poisson(size, count)), rng.permutation(count)
    draws, shifts = draws_and_shifts(length, count)
    firsts = with_spares(draws, length, count) * shifts
    middles = sizes[(firsts + np.minimum(firsts + shifts, count)) // 2]
    totals = np.maximum(middles * (length / size), 1).round().astype(int)
    picks = np.repeat(np.arange(len(totals)) * length, totals) + rng.integers(length, size=totals.sum())
    drawn = np.bincount(picks, minlength=len(totals) * length).reshape(-1, length)
    kept = np.arange(draws)
    kept[balancing_swaps(drawn, _squares(totals, length), draws)] += draws
    weights = drawn[kept] * (length / size / totals[kept][:, None])
    return PoissonShifts(Shifts(weights, count, single), order, sizes[order].astype(np.float32 if single else float))


def _squares(size: Any, cells: int) -> Any:
    """The expected sum of a multinomial draw's squared weights."""
    return size + size * (size - 1) / cells


# Lays each group's units round a circle, in random order, for the shifts of a few draws to weigh.


MOST_EXPANDED_VALUES = 1 << 22  # the most values that tied cells are written out to
_BLANKS_FROM, _BLANKS_TO = 70, 1 << 17  # units between which blanks pay, and add at most a ninth
_FEWEST_DRAWN = 40  # units, below which the blanks would vary a resample's size too much


@dataclass(frozen=True)
class ResampleSizes:
    """Each group draws `sizes` of its `units`."""

    scheme: str
    units: Floats
    sizes: Floats
    takes_blanks: bool

    def lengths(self, groups: Integers, filled: Integers) -> Integers:
        """Of circles with so many places filled. Blanks round a length up to one that transforms quickly.

        Far more groups then have one length, and share their draws. A resample draws more places in proportion, and is
        made of those that are not blank. So its size varies a little, and its weights are scaled to make up for that.
        """
        takes = (filled > _BLANKS_FROM) & (filled < _BLANKS_TO) & (self.sizes[groups] >= _FEWEST_DRAWN)
        if not (self.takes_blanks and takes.any()):
            return filled
        return np.where(takes, fast_fft_length(filled), filled)

    def places(self, groups: Integers, lengths: Integers) -> tuple[Integers, Floats]:
        """How many places that is on circles of these lengths, and the scales that make up for rounding it."""
        wanted = self.sizes[groups] if self.scheme == "poisson" else self.sizes[groups] * lengths / self.units[groups]
        drawn = np.maximum(wanted.round(), 1)
        return drawn.astype(int), np.sqrt(wanted / drawn)


@dataclass(frozen=True)
class ShuffledUnits:
    """Of groups that have as many places, and draw as many."""

    groups: Integers
    centred: Floats  # [column, group, place]
    filled: Integers  # for each group, the places before the blanks, which hold zeros
    size: int  # the places that a resample draws; with Poisson weights, the units that it draws on average
    scales: Floats  # for each group, as `Resample.places` gives them
    draw: Callable[..., Any]  # as `Seeds.common`

    def shifted_sums(self, scheme: str, count: int) -> tuple[Floats, Floats | None]:
        """The columns' sums, as [column, group, resample].

        Poisson resamples differ in size. Their sums are for each unit drawn, and come with the numbers of those.
        """
        columns, groups, length = self.centred.shape
        kind = self.centred.dtype
        centred = self.centred if (self.scales == 1).all() else self.centred * self.scales[:, None].astype(kind)
        flat, single = centred.reshape(-1, length), kind == np.float32
        if scheme == "poisson":
            draws = self.draw(poisson_shifts, (length, self.size, count), single)
            return draws.sums(flat).reshape(columns, groups, count), draws.sizes
        if not columns:
            return np.zeros((0, groups, count)), None
        shifts = bayesian_shifts if scheme == "bayesian" else multinomial_shifts
        draws = self.draw(shifts, (length, self.size, count), single)
        sums = draws.sums(flat).reshape(columns, groups, count)
        factors: dict[int, Floats] = {}
        for group, filled in enumerate(self.filled.tolist()):
            if filled < length:
                if filled not in factors:
                    factors[filled] = self.size * filled / length / draws.totals(filled)
                sums[:, group] *= factors[filled]
        return sums, None


def shuffle_small_groups(
    centred: Floats, frequencies: Floats, groups: Integers, resample: ResampleSizes, seeds: Seeds
) -> Iterator[ShuffledUnits]:
    """Groups of one size share their draws, and each has its own order."""
    counts = frequencies[groups].astype(int)
    filled = counts.sum(axis=-1)
    cells = (groups[:, None] * frequencies.shape[1] + np.arange(frequencies.shape[1])).repeat(counts.ravel())
    places = seeds.of_groups(groups).shuffles(filled) + (np.cumsum(filled) - filled)[:, None]
    circles = centred.reshape(len(centred), frequencies.size).take(cells.take(places, mode="clip"), axis=1)
    lengths = resample.lengths(groups, filled)
    circles = _with_blanks(circles, filled, lengths)
    sizes, scales = resample.places(groups, lengths)
    alike = defaultdict(list)
    for position, key in enumerate(zip(lengths.tolist(), sizes.tolist(), strict=True)):
        alike[key].append(position)
    for (length, size), own in alike.items():
        yield ShuffledUnits(groups[own], circles[:, own, :length], filled[own], size, scales[own], seeds.common)


def shuffle_large_group(
    centred: Floats, frequencies: Floats, group: int, resample: ResampleSizes, rng: np.random.Generator, width: int
) -> ShuffledUnits:
    """`width` is the number of columns to leave room for."""
    centred, frequencies = centred[:, group], frequencies[group]
    cells, units, pieces = np.count_nonzero(frequencies), int(frequencies.sum()), frequencies
    if cells < units and units * width > MOST_EXPANDED_VALUES:
        # Past the budget, a piece stands for several units, scaled to give their variance.
        pieces = np.minimum(frequencies, max(1, MOST_EXPANDED_VALUES // (width * int(cells))))
        scaled = centred * np.sqrt(frequencies / np.maximum(pieces, 1))
        centred = (scaled - (scaled @ pieces / pieces.sum())[:, None]).astype(centred.dtype, copy=False)
    order: Integers = np.arange(len(pieces))
    if not len(pieces) == cells == units:
        order = order.repeat(pieces.astype(int))
    rng.shuffle(order)

    def draw(make: Callable[..., Any], sizes: tuple[int, ...], *options: Any) -> Any:
        return make(rng, *sizes, *options)

    groups, filled = np.array([group]), np.array([len(order)])
    lengths = resample.lengths(groups, filled)
    [size], scales = resample.places(groups, lengths)
    circle = _with_blanks(centred.take(order, axis=1)[:, None], filled, lengths)
    return ShuffledUnits(groups, circle, filled, int(size), scales, draw)


def _with_blanks(circles: Floats, filled: Integers, lengths: Integers) -> Floats:
    if (filled == lengths).all():
        return circles
    padded = np.zeros((*circles.shape[:2], lengths.max()), circles.dtype)
    width = circles.shape[-1]
    np.copyto(padded[..., :width], circles, where=np.arange(width) < filled[:, None])
    return padded
