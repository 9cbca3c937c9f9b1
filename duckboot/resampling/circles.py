"""Lays each group's units round a circle, in random order, for the shifts of a few draws to weigh."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from duckboot.resampling import weights
from duckboot.resampling.seeds import Seeds
from duckboot.resampling.shifts import quick_length
from duckboot.support.arrays import Floats, Integers

EXPANDED = 1 << 22  # the most values that tied cells are written out to
_BLANKS_FROM, _BLANKS_TO = 70, 1 << 17  # units between which blanks pay, and add at most a ninth
_FEWEST_DRAWN = 40  # units, below which the blanks would vary a resample's size too much


@dataclass(frozen=True)
class Resample:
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
        return np.where(takes, quick_length(filled), filled)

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
            draws = self.draw(weights.poisson_shifts, (length, self.size, count), single)
            return draws.sums(flat).reshape(columns, groups, count), draws.sizes
        if not columns:
            return np.zeros((0, groups, count)), None
        shifts = weights.bayesian_shifts if scheme == "bayesian" else weights.multinomial_shifts
        draws = self.draw(shifts, (length, self.size, count), single)
        sums = draws.sums(flat).reshape(columns, groups, count)
        factors: dict[int, Floats] = {}
        for group, filled in enumerate(self.filled.tolist()):
            if filled < length:
                if filled not in factors:
                    factors[filled] = self.size * filled / length / draws.totals(filled)
                sums[:, group] *= factors[filled]
        return sums, None


def common_circles(
    centred: Floats, frequencies: Floats, groups: Integers, resample: Resample, seeds: Seeds
) -> Iterator[Circles]:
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
        yield Circles(groups[own], circles[:, own, :length], filled[own], size, scales[own], seeds.common)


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

    groups, filled = np.array([group]), np.array([len(order)])
    lengths = resample.lengths(groups, filled)
    [size], scales = resample.places(groups, lengths)
    circle = _with_blanks(centred.take(order, axis=1)[:, None], filled, lengths)
    return Circles(groups, circle, filled, int(size), scales, draw)


def _with_blanks(circles: Floats, filled: Integers, lengths: Integers) -> Floats:
    if (filled == lengths).all():
        return circles
    padded = np.zeros((*circles.shape[:2], lengths.max()), circles.dtype)
    width = circles.shape[-1]
    np.copyto(padded[..., :width], circles, where=np.arange(width) < filled[:, None])
    return padded
