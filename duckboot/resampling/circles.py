"""Lays each group's units round a circle, in random order, for the shifts of a few draws to weigh."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from duckboot.resampling import weights
from duckboot.resampling.seeds import Seeds
from duckboot.support.arrays import Floats, Integers

EXPANDED = 1 << 22  # the most values that tied cells are written out to


@dataclass(frozen=True)
class Circles:
    """Of groups that have as many units, and draw as many."""

    groups: Integers
    centred: Floats  # [column, group, place]
    units: int  # more than the places, where each of those stands for several
    size: int
    draw: Callable[..., Any]  # as `Seeds.common`

    def shifted_sums(self, scheme: str, count: int) -> tuple[Floats, Floats | None]:
        """The columns' sums, as [column, group, resample].

        Poisson resamples differ in size. Their sums are for each unit drawn, and come with the numbers of those.
        """
        columns, groups, length = self.centred.shape
        flat, single = self.centred.reshape(-1, length), self.centred.dtype == np.float32
        if scheme == "poisson":
            draws = self.draw(weights.poisson_shifts, (length, self.size, count), single)
            return draws.sums(flat).reshape(columns, groups, count), draws.sizes
        if not columns:
            return np.zeros((0, groups, count)), None
        wanted = self.size * length / self.units
        size = max(1, round(wanted))
        shifts = weights.bayesian_shifts if scheme == "bayesian" else weights.multinomial_shifts
        sums = self.draw(shifts, (length, size, count), single).sums(flat).reshape(columns, groups, count)
        return sums * math.sqrt(wanted / size) if length < self.units else sums, None


def common_circles(
    centred: Floats, frequencies: Floats, groups: Integers, sizes: Floats, seeds: Seeds
) -> Iterator[Circles]:
    """Groups of one size share their draws, and each has its own order."""
    counts = frequencies[groups].astype(int)
    units = counts.sum(axis=-1)
    cells = (groups[:, None] * frequencies.shape[1] + np.arange(frequencies.shape[1])).repeat(counts.ravel())
    places = seeds.of_groups(groups).shuffles(units) + (np.cumsum(units) - units)[:, None]
    circles = centred.reshape(len(centred), frequencies.size).take(cells.take(places, mode="clip"), axis=1)
    alike = defaultdict(list)
    for position, key in enumerate(zip(units.tolist(), sizes[groups].astype(int).tolist(), strict=True)):
        alike[key].append(position)
    for (length, size), positions in alike.items():
        yield Circles(groups[positions], circles[:, positions, :length], length, size, seeds.common)


def own_circle(
    centred: Floats, frequencies: Floats, group: int, size: float, rng: np.random.Generator, width: int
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

    return Circles(np.array([group]), centred.take(order, axis=1)[:, None], units, int(size), draw)
