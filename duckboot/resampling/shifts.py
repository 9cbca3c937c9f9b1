"""The FFT kernel, in which one draw of weights serves many resamples.

Lay the units round a circle in random order. Exchangeable weights, shifted round that circle, are again a valid draw,
and one FFT cross-correlation gives the weighted sums for every shift. The shifts of a draw share its spread, which
alone makes them noisier than fresh draws. `balancing_swaps` takes that noise out. The method is our own.

`Shifts` is the kernel. The functions after it draw each scheme's weights, and `ShuffledUnits` lays out the units.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from duckboot.resampling.draws import fresh_weights
from duckboot.resampling.seeds import Seeds
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property
from duckboot.support.records import record

_CACHE_VALUES = 1 << 17  # values in flight: few enough for the processor's cache
# Up to so many cells a matrix product is faster than the transform, and than one that has to be padded.
_SHORT, _SHORT_IF_PADDED = 56, 110
# A length that divides this number has only small prime factors.
_SMALL_PRIME_POWERS = 2**24 * 3**15 * 5**10 * 7**4 * 11**2 * 13**2 * 17 * 19 * 23
_FAST_LENGTHS = np.sort(np.outer(np.outer(2 ** np.arange(34), 3 ** np.arange(10)), 5 ** np.arange(7)), axis=None)

MOST_EXPANDED_VALUES = 1 << 22  # the most values that tied cells are written out to
_PADDING_FROM, _PADDING_TO = 70, 1 << 17  # units between which FFT padding pays, and adds at most a ninth
_FEWEST_DRAWN = 40  # units, below which FFT padding would vary a resample's size too much


class Shifts:
    """A set of `count` resamples, made by shifting a few draws of weights[draw, cell] round a circle.

    Each rotation of a draw is one resample. With `single`, the columns and their sums are in single precision.
    """

    def __init__(self, weights: Any, count: int, single: bool = False) -> None:
        """Prepare the weights for a matrix product if the circle is short, and otherwise take their FFT."""
        dtype = np.float32 if single else np.float64
        self.count, self.length = count, weights.shape[1]
        self.draws, self.shifts = draws_and_shifts(self.length, count)
        # A length that transforms slowly is padded, with the start of each draw repeated to close the circle.
        repeated = 0 if _transforms_quickly(self.length) else self.shifts - 1
        longest_product: float = _SHORT_IF_PADDED if repeated else _SHORT
        if single:  # single precision speeds the product more than it does the transform
            longest_product *= 4 / 3
        self.by_product = self.length <= longest_product
        self._weights = circles = weights.astype(dtype, copy=False)
        if self.by_product:
            self._rotations = (np.arange(self.length)[:, None] - np.arange(self.shifts)) % self.length
            return
        self._fft_length = int(fast_fft_length(self.length + repeated)) if repeated else self.length
        if repeated:
            circles = np.hstack([circles, circles[:, :repeated]])
        self._spectra = np.fft.rfft(circles, self._fft_length)

    def sums(self, columns: Floats) -> Floats:
        """Return the weighted sums of columns[column, cell], as [column, resample].

        The cells must be in random order. Centre the columns first: rounding error grows with their size.
        """
        sums = self._by_product(columns) if self.by_product else self._by_transform(columns)
        return sums.reshape(len(columns), self.draws * self.shifts)[:, : self.count]

    def totals(self, cells: int) -> Floats:
        """Return the total weight that the first so many cells get in each resample."""
        running = self._cumulative_weights
        return (running[:, cells : cells + self.shifts] - running[:, : self.shifts]).ravel()[: self.count]

    @cached_property
    def _cumulative_weights(self) -> Floats:
        weights = self._weights
        return np.hstack([np.zeros_like(weights[:, :1]), weights, weights[:, : self.shifts]]).cumsum(axis=1)

    def _by_product(self, columns: Floats) -> Floats:
        return self._weights @ columns.take(self._rotations, axis=1)

    def _by_transform(self, columns: Floats) -> Floats:
        """Return the weighted sums as [column, draw, shift], by FFTs of as many columns at once as fit the cache."""
        step = max(1, _CACHE_VALUES // (self.draws * self._fft_length))
        if len(columns) <= step:
            return self._cross_correlate(columns)
        sums = np.empty((len(columns), self.draws, self.shifts), columns.dtype)
        for start in range(0, len(columns), step):
            sums[start : start + step] = self._cross_correlate(columns[start : start + step])
        return sums

    def _cross_correlate(self, columns: Floats) -> Floats:
        spectra = np.fft.rfft(columns, self._fft_length).conj()
        return np.fft.irfft(self._spectra * spectra[:, None], self._fft_length)[..., : self.shifts]


def shifted_sums(columns: Floats, count: int, weights: Callable[[int], Any]) -> Floats:
    """Return the columns' sums as [column, resample], under the shifts of the n draws that `weights(n)` makes."""
    draws, _ = draws_and_shifts(columns.shape[1], count)
    return Shifts(weights(draws), count).sums(columns)


def draws_and_shifts(length: int, count: int) -> tuple[int, int]:
    """Return how many draws, and how many shifts of each, give `count` resamples on a circle of this length."""
    draws = -(-count // length)
    return draws, -(-count // draws)


def with_spares(draws: int, length: int, count: int) -> Integers:
    """Return the index of each draw, followed by those of the draws that get a spare for `balancing_swaps`.

    Resamples that use under a quarter of one draw's shifts need no balancing, and get no spares.
    """
    spares = min(draws, 2 * math.isqrt(draws) + 1) if 4 * count > length else 0
    return np.arange(draws + spares) % draws


def balancing_swaps(weights: Any, squares: Floats | float, draws: int) -> Integers:
    """Return the draws to swap for their spares, so that the sum of squared weights averages nearly `squares`.

    All the shifts of a draw share its sum of squares, so chance in those few sums would move the bootstrap's variance.
    The first `draws` rows of `weights` are the draws, and row `draws + i` is the spare of draw i. Pairs are settled
    greedily, the largest difference first, and either of a pair is as likely to be picked. Dropping the most extreme
    draws would thin the tails.
    """
    spares, swapped = len(weights) - draws, []
    if spares:
        excess = np.vecdot(weights, weights).astype(float) - squares
        changes = (excess[draws:] - excess[:spares]) / 2
        total, order = float(excess[:draws].sum() + changes.sum()), np.argsort(-abs(changes), kind="stable")
        for draw, change in zip(order.tolist(), changes[order].tolist(), strict=True):
            if total * change < 0:
                swapped.append(draw)
                total += change
            else:
                total -= change
    return np.array(swapped, int)


def fast_fft_length(lengths: Any) -> Any:
    """Return the least length, at or above each one given, that has no prime factor above 5.

    SciPy's `next_fast_len` takes longer to import than a small job takes to run.
    """
    return _FAST_LENGTHS[np.searchsorted(_FAST_LENGTHS, lengths)]


def _transforms_quickly(length: int) -> bool:
    """Return whether a length has only small prime factors. Otherwise an FFT of twice the length is quicker."""
    return math.gcd(length, _SMALL_PRIME_POWERS) == length


def balanced_shifts(rng: np.random.Generator, length: int, size: int, count: int, scheme: str, single: bool) -> Shifts:
    """Return `count` multinomial or Bayesian resamples, as the shifts of a few fresh draws of the scheme's weights.

    A shift is a rotation of one draw round a circle of `length` places. Each draw's weights add up to `size`, and
    `single` asks for single precision. Chance in so few draws would move the bootstrap's variance, so some are swapped
    for spares, to bring their sums of squared weights near to what the scheme expects.
    """
    squares = 2 * size**2 / (length + 1) if scheme == "bayesian" else _expected_squares(size, length)
    draws, _ = draws_and_shifts(length, count)
    weights = fresh_weights(np.ones(length), scheme, rng, size, len(with_spares(draws, length, count)))
    weights = weights.astype(np.float32 if single else float)
    swapped = balancing_swaps(weights, squares, draws)
    weights[swapped] = weights[draws + swapped]
    return Shifts(weights[:draws], count, single)


@record
class PoissonShifts:
    """Poisson resamples, made from shifted draws.

    The shifts of a draw share its total, but Poisson resamples differ in size. So resamples of about one size share a
    draw, and each is then scaled to its own size.
    """

    shifts: Shifts  # of weights that add up to 1, from the smallest resample to the largest
    order: Integers  # which of those each resample is
    sizes: Floats  # the number of units in each resample

    def sums(self, centred: Floats) -> Floats:
        """Return the centred columns' sums per unit drawn, as [column, resample]."""
        return self.shifts.sums(centred).take(self.order, axis=1)


def poisson_shifts(rng: np.random.Generator, length: int, size: int, count: int, single: bool) -> PoissonShifts:
    """Return `count` Poisson resamples, of `size` units on average, on a circle of `length` places.

    The resamples' sizes are drawn first and sorted. Each run of neighbouring sizes then shares one multinomial draw, of
    the run's middle size. `length` is less than `size` where each place stands for several units.

    A resample is a rotation of its run's draw round the circle. `single` asks for single precision.
    """
    sizes, order = np.sort(rng.poisson(size, count)), rng.permutation(count)
    draws, shifts = draws_and_shifts(length, count)
    first_resamples = with_spares(draws, length, count) * shifts
    middle_sizes = sizes[(first_resamples + np.minimum(first_resamples + shifts, count)) // 2]
    totals = np.maximum(middle_sizes * (length / size), 1).round().astype(int)
    picks = np.repeat(np.arange(len(totals)) * length, totals) + rng.integers(length, size=totals.sum())
    drawn = np.bincount(picks, minlength=len(totals) * length).reshape(-1, length)
    kept = np.arange(draws)
    # Row `draws + i` is the spare of draw i, which replaces it if that brings the weights' spread nearer to its
    # expected value.
    kept[balancing_swaps(drawn, _expected_squares(totals, length), draws)] += draws
    weights = drawn[kept] * (length / size / totals[kept][:, None])
    return PoissonShifts(Shifts(weights, count, single), order, sizes[order].astype(np.float32 if single else float))


def _expected_squares(size: Any, cells: int) -> Any:
    """Return the expected sum of the squared weights in a multinomial draw of `size` among equally likely cells."""
    return size + size * (size - 1) / cells


@record
class ResampleSizes:
    """How many of its `units` each group draws (`sizes`), and what that comes to on the group's circle."""

    scheme: str
    units: Floats
    sizes: Floats
    fft_padding: bool

    def lengths(self, groups: Integers, filled: Integers) -> Integers:
        """Return the length of each group's circle: its `filled` places, padded to a length that the FFT is fast at.

        Far more groups then have one length, and share their draws. A resample draws more places in proportion, and is
        made of those that are not padding. So its size varies a little, and its weights are scaled to make up for that.
        """
        is_padded = (filled > _PADDING_FROM) & (filled < _PADDING_TO) & (self.sizes[groups] >= _FEWEST_DRAWN)
        if not (self.fft_padding and is_padded.any()):
            return filled
        return np.where(is_padded, fast_fft_length(filled), filled)

    def places(self, groups: Integers, lengths: Integers) -> tuple[Integers, Floats]:
        """Return how many places each group draws on a circle of its length, and a scale that undoes the rounding."""
        wanted = self.sizes[groups] if self.scheme == "poisson" else self.sizes[groups] * lengths / self.units[groups]
        drawn = np.maximum(wanted.round(), 1)
        return drawn.astype(int), np.sqrt(wanted / drawn)


@record
class ShuffledUnits:
    """The units of groups that can share draws, each group in its own random order round a circle of one length."""

    groups: Integers
    centred: Floats  # [column, group, place]
    filled: Integers  # for each group, the places before the padding, which holds zeros
    size: int  # the places that a resample draws; with Poisson weights, the units that it draws on average
    scales: Floats  # for each group, as `ResampleSizes.places` gives them
    draw: Callable[..., Any]  # as `Seeds.common`

    def shifted_sums(self, scheme: str, count: int) -> tuple[Floats, Floats | None]:
        """Return the centred columns' sums in `count` resamples, as [column, group, resample], and any sizes.

        Poisson resamples differ in size, so their sums are per unit drawn, and come with each resample's number of
        units. The other schemes give None for the sizes.
        """
        columns, groups, length = self.centred.shape
        dtype = self.centred.dtype
        centred = self.centred if (self.scales == 1).all() else self.centred * self.scales[:, None].astype(dtype)
        flat, single = centred.reshape(-1, length), dtype == np.float32
        if scheme == "poisson":
            draws = self.draw(poisson_shifts, (length, self.size, count), single)
            return draws.sums(flat).reshape(columns, groups, count), draws.sizes
        if not columns:
            return np.zeros((0, groups, count)), None
        draws = self.draw(balanced_shifts, (length, self.size, count), scheme, single)
        sums = draws.sums(flat).reshape(columns, groups, count)
        # Weight that fell on padding is lost, so each resample is scaled back to the size that it should have.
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
    """Yield the units of these groups in random order, in sets of groups that can share their draws.

    `centred` is [column, group, cell], and a cell is written out once for each of its `frequencies`. Groups share draws
    if their circles have one length and they draw as many places. Each still has its own order.

    The FFT kernel makes resamples by rotating one draw of weights round a circle of units, which is valid only if their
    order is random. Sharing the draws saves making them for every group.
    """
    counts = frequencies[groups].astype(int)
    filled = counts.sum(axis=-1)
    cells = (groups[:, None] * frequencies.shape[1] + np.arange(frequencies.shape[1])).repeat(counts.ravel())
    places = seeds.of_groups(groups).shuffles(filled) + (np.cumsum(filled) - filled)[:, None]
    circles = centred.reshape(len(centred), frequencies.size).take(cells.take(places, mode="clip"), axis=1)
    lengths = resample.lengths(groups, filled)
    circles = _pad_with_zeros(circles, filled, lengths)
    sizes, scales = resample.places(groups, lengths)
    by_size = defaultdict(list)
    for position, key in enumerate(zip(lengths.tolist(), sizes.tolist(), strict=True)):
        by_size[key].append(position)
    for (length, size), positions in by_size.items():
        yield ShuffledUnits(
            groups[positions], circles[:, positions, :length], filled[positions], size, scales[positions], seeds.common
        )


def shuffle_large_group(
    centred: Floats, frequencies: Floats, group: int, resample: ResampleSizes, rng: np.random.Generator, width: int
) -> ShuffledUnits:
    """Return one group's units in random order, with a generator of its own for the draws.

    `centred` is [column, group, cell]. A cell is written out once for each of its `frequencies`, so far as memory
    allows for `width` columns.

    The FFT kernel makes resamples by rotating one draw of weights round a circle of units, which is valid only if their
    order is random.
    """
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
    circle = _pad_with_zeros(centred.take(order, axis=1)[:, None], filled, lengths)
    return ShuffledUnits(groups, circle, filled, int(size), scales, draw)


def _pad_with_zeros(circles: Floats, filled: Integers, lengths: Integers) -> Floats:
    """Return circles[column, group, place] at the longest of the `lengths`, with zeros after each one's `filled`."""
    if (filled == lengths).all():
        return circles
    padded = np.zeros((*circles.shape[:2], lengths.max()), circles.dtype)
    width = circles.shape[-1]
    np.copyto(padded[..., :width], circles, where=np.arange(width) < filled[:, None])
    return padded
