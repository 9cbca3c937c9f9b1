"""Lays each group's units round a circle, in random order, for the shifts of a few draws to weigh."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from duckboot.resampling import weights
from duckboot.resampling.seeds import Seeds
from duckboot.support.arrays import Floats, Integers

EXPANDED = 1 << 22  # the most values that tied cells are written out to
_BLANKS_FROM, _BLANKS_TO = 70, 1 << 17  # units between which blanks pay, and add at most a ninth


@dataclass(frozen=True)
class Resample:
    """Each group draws `sizes` of its `units`."""

    scheme: str
    units: Floats
    sizes: Floats

    def places(self, groups: Integers, lengths: Integers) -> tuple[Integers, Floats]:
        """How many places that is on circles of these lengths, and the scales that make up for rounding it."""
        wanted = self.sizes[groups] if self.scheme == "poisson" else self.sizes[groups] * lengths / self.units[groups]
        drawn = np.maximum(wanted.round(), 1)
        return drawn.astype(int), np.sqrt(wanted / drawn)


@dataclass(frozen=True)
class Circles:
    """Of groups that have as many places, and draw as many."""

    groups: Integers
    centred: Floats  # [column, group, place]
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
            draws = self.draw(weights.poisson_shifts, (length, self.size, count), single)
            return draws.sums(flat).reshape(columns, groups, count), draws.sizes
        if not columns:
            return np.zeros((0, groups, count)), None
        shifts = weights.bayesian_shifts if scheme == "bayesian" else weights.multinomial_shifts
        return self.draw(shifts, (length, self.size, count), single).sums(flat).reshape(columns, groups, count), None


def with_blanks(centred: Floats, frequencies: Floats) -> tuple[Floats, Floats]:
    """Adds a cell of zeros to each group, often enough to give its circle a length that transforms quickly.

    Far more groups then have one length, and share their draws. A resample draws more places in proportion. The
    centred sums keep their second and third cumulants, and their kurtosis moves by under 1 / (3 × units drawn).
    """
    units = frequencies.sum(axis=-1).astype(int).tolist()
    blanks = [fft.next_fast_len(each, real=True) - each if _BLANKS_FROM < each < _BLANKS_TO else 0 for each in units]
    if not any(blanks):
        return centred, frequencies
    zeros = np.zeros((*centred.shape[:2], 1), centred.dtype)
    return np.concatenate([centred, zeros], axis=-1), np.column_stack([frequencies, blanks])


def common_circles(
    centred: Floats, frequencies: Floats, groups: Integers, resample: Resample, seeds: Seeds
) -> Iterator[Circles]:
    """Groups of one size share their draws, and each has its own order."""
    counts = frequencies[groups].astype(int)
    lengths = counts.sum(axis=-1)
    cells = (groups[:, None] * frequencies.shape[1] + np.arange(frequencies.shape[1])).repeat(counts.ravel())
    places = seeds.of_groups(groups).shuffles(lengths) + (np.cumsum(lengths) - lengths)[:, None]
    circles = centred.reshape(len(centred), frequencies.size).take(cells.take(places, mode="clip"), axis=1)
    sizes, scales = resample.places(groups, lengths)
    alike = defaultdict(list)
    for position, key in enumerate(zip(lengths.tolist(), sizes.tolist(), strict=True)):
        alike[key].append(position)
    for (length, size), positions in alike.items():
        yield Circles(groups[positions], circles[:, positions, :length], size, scales[positions], seeds.common)


def own_circle(
    centred: Floats, frequencies: Floats, group: int, resample: Resample, rng: np.random.Generator, width: int
) -> Circles:
    """`width` is the number of columns to leave room for."""
    centred, frequencies = centred[:, group], frequencies[group]
    cells, units, pieces = np.count_nonzero(frequencies), int(frequencies.sum()), frequencies
    if cells < units and units * width > EXPANDED:
        # Past the budget, a piece stands for several units, scaled to give their variance.
        pieces = np.minimum(frequencies, max(1, EXPANDED // (width * int(cells))))
        scaled = centred * np.sqrt(frequencies / np.maximum(pieces, 1))
        centred = (scaled - (scaled @ pieces / pieces.sum())[:, None]).astype(centred.dtype, copy=False)
    order: Integers = np.arange(len(pieces))
    if not len(pieces) == cells == units:
        order = order.repeat(pieces.astype(int))
    rng.shuffle(order)

    def draw(make: Callable[..., Any], sizes: tuple[int, ...], *options: Any) -> Any:
        return make(rng, *sizes, *options)

    groups = np.array([group])
    [size], scales = resample.places(groups, np.array([len(order)]))
    return Circles(groups, centred.take(order, axis=1)[:, None], int(size), scales, draw)
