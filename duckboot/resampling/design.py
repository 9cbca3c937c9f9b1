"""Which cells are drawn together, and within which strata."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from duckboot.resampling.blocks import Blocks
from duckboot.resampling.draws import Draws
from duckboot.resampling.iid import IidSampler, RandomCount, Rescaled
from duckboot.resampling.statistic import Statistic, rounding
from duckboot.support.arrays import Floats, Integers, joined, spans
from duckboot.support.caching import cached_property


class Stream(IntEnum):
    """What a random stream is for. Each purpose has its own, so that none moves another's draws."""

    RESAMPLES = 0
    FUTURE = 1
    JACKKNIFE = 2
    POOLED_RESIDUALS = 3
    SMOOTHING = 4
    PERMUTATIONS = 5
    OWN_RESIDUALS = 6
    PRIOR = 7


@dataclass(frozen=True, eq=False)
class Member:
    """An arm's statistic, and where its cells lie among the design's rows."""

    statistic: Statistic
    places: Integers | None = None  # the row of each cell; None means the same order
    repeats: Floats | None = None  # how many of each cell its row holds, where a row may hold several
    sample_ends: tuple[int, int] | None = None  # its rows, where the design joins independent samples
    surplus: Floats | None = None  # for buckets, the units beyond the usual number that a resample must not gain
    sizes: Floats | None = None  # and all the units in each

    @property
    def sample(self) -> slice:
        return slice(*self.sample_ends or (None, None))

    def counts(self, frequencies: Floats) -> Floats:
        """The design's frequencies, with none outside this arm's sample."""
        if self.sample_ends is None:
            return frequencies
        counts = np.zeros(len(frequencies))
        counts[self.sample] = frequencies[self.sample]
        return counts

    def picked(self, weights: Floats, order: Integers | None) -> tuple[Floats, Integers | None]:
        """A draw over the design's rows, as a draw over this arm's cells. -1 marks a period that it lacks."""
        if self.places is None:
            return weights, order
        cells = np.full(weights.shape[1], -1)
        cells[self.places] = np.arange(len(self.places))
        own = weights[:, self.places]
        return own if self.repeats is None else own * self.repeats, None if order is None else cells[order]


@dataclass(frozen=True)
class Stratum:
    rows: slice
    scheme: str


@dataclass(frozen=True)
class Series:
    """What the dependence along a series calls for."""

    block_length: float
    variance_bias: float  # the share of the variance that blocks of this length miss
    periods: float  # the number of independent periods that the series is worth
    terms: int  # the cosine waves that are slow enough to show its long-run variance
    bias: float  # the factor by which they still fall short of it
    inflation: float  # their variance over that of the blocks, where that is more


@dataclass(frozen=True, eq=False)
class Design:
    """Arms that share units, periods, strata or a cap. Independent arms each have a design of their own.

    Its rows are what a resample draws: units, periods, buckets or whole strata. A row in which no arm has a cell
    stands for units outside the group, or for empty periods.
    """

    members: tuple[Member, ...]
    frequencies: Floats
    strata: tuple[Stratum, ...]
    seed: tuple[int, ...]
    exact: bool = False
    series: Series | None = None
    scale: float = 1  # on every sum, to give a total the size of another sample
    rescaled: bool = False  # whether strata are drawn one unit short, and scaled up
    units_in_row: float = 0  # on average, where Bayesian weights must let the count of units vary
    damped: bool = False  # whether a resample moves the sums half as far, and its values are moved twice as far

    @property
    def block_length(self) -> float:
        return self.series.block_length if self.series else 0

    @cached_property
    def linear(self) -> bool:
        return all(member.statistic.linear for member in self.members)

    @property
    def width(self) -> int:
        """About how many values one resample occupies. It sets the batches, between which work can be stopped."""
        if not self.linear:
            return max(len(self.frequencies), *(member.statistic.width for member in self.members))
        return max(len(self.columns), len(self.frequencies) // 4 * self.exact)

    @cached_property
    def units(self) -> int:
        return int(self.frequencies.sum())

    @cached_property
    def starts(self) -> Integers:
        """The first row of each stratum."""
        return np.array([each.rows.start or 0 for each in self.strata])

    @cached_property
    def fixed(self) -> Floats:
        """1 for each stratum whose number of units is the same in every resample, and 0 for the others."""
        return np.array([each.scheme != "poisson" for each in self.strata], float)

    @cached_property
    def spans(self) -> list[slice]:
        """Each member's rows of `columns`."""
        return spans(len(member.statistic.columns) for member in self.members)

    def placed(self, member: Member, values: Any) -> Floats:
        """A member's values for each cell, along the last axis, as values for each of the design's rows."""
        if member.places is None:
            return np.asarray(values)
        placed = np.zeros((*values.shape[:-1], len(self.frequencies)))
        if member.repeats is None:
            placed[..., member.places] = values
        else:
            np.add.at(placed.T, member.places, (values * member.repeats).T)
        return placed

    @cached_property
    def columns(self) -> Floats:
        return joined([self._columns(member) for member in self.members])

    def _columns(self, member: Member) -> Floats:
        columns = self.placed(member, member.statistic.columns)
        if member.sizes is None:
            return columns
        sizes, surplus = self.placed(member, member.sizes), self.placed(member, member.surplus)
        lengths = np.diff(self.starts, append=len(sizes))
        per_unit = np.add.reduceat(columns, self.starts, axis=1) / np.maximum(np.add.reduceat(sizes, self.starts), 1)
        surplus -= np.repeat(np.add.reduceat(surplus, self.starts) / lengths, lengths)
        return columns - np.repeat(per_unit, lengths, axis=1) * surplus

    @cached_property
    def totals(self) -> Floats:
        return (self.columns @ self.frequencies)[:, None]

    @cached_property
    def noise(self) -> Floats:
        return rounding(self.columns, self.frequencies)

    @cached_property
    def estimate(self) -> Floats:
        if self.scale != 1:
            return self.weighted(self.frequencies[None], None, False)[:, 0]
        return joined([member.statistic.estimate for member in self.members])

    def value(self, sums: Floats, resampled: bool = True) -> Floats:
        if not (self.damped and resampled):
            return self._values([sums[span] for span in self.spans], resampled)
        # Fay's method. Strata of two or three change so much that a ratio's curvature would add to its error.
        return 2 * self.value((sums + self.totals) / 2, False) - self.estimate[:, None]

    def weighted(self, weights: Floats, order: Integers | None, resampled: bool = True) -> Floats:
        """The values under explicit weights."""
        return self._values([each.statistic.reduced(*each.picked(weights, order)) for each in self.members], resampled)

    def _values(self, parts: list[Floats], resampled: bool) -> Floats:
        parts = parts if self.scale == 1 else [each * self.scale for each in parts]
        shared: dict[object, Floats] = {}
        for member, sums in zip(self.members, parts, strict=True):
            for key, own in member.statistic.shared(sums).items():
                shared[key] = shared[key] + own if key in shared else own
        return joined([m.statistic.value(sums, resampled, shared) for m, sums in zip(self.members, parts, strict=True)])

    def rng(self, stream: Stream) -> np.random.Generator:
        return generator(*self.seed, stream)

    def draws(self, stream: Stream, size: int = 0) -> list[tuple[slice, Draws]]:
        """Each stratum's rows, and fresh draws from them."""
        rng = self.rng(stream)
        if self.series:
            scheme, periods = self.strata[0].scheme, len(self.frequencies)
            return [(slice(None), Blocks(periods, self.block_length, scheme, rng, self.exact, size or periods))]
        samplers = (
            (each.rows, IidSampler(self.frequencies[each.rows], each.scheme, rng, self.exact, size))
            for each in self.strata
        )
        return [(rows, self._adapted(sampler)) for rows, sampler in samplers]

    def _adapted(self, sampler: IidSampler) -> Draws:
        if self.units_in_row:
            return RandomCount(sampler, sampler.units * self.units_in_row)
        return Rescaled(sampler) if self.rescaled and sampler.scheme == "multinomial" and sampler.units > 1 else sampler


def generator(*seed: int) -> np.random.Generator:
    """Each part takes two words, so that no two seeds run together into the same stream."""
    words = np.array([word for part in seed for word in divmod(part, 1 << 32)], np.uint32)
    return np.random.Generator(np.random.SFC64(words))
