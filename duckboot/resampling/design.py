"""Which cells are drawn together, and within which strata."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from duckboot.resampling.batch import only_group
from duckboot.resampling.draws import Draws
from duckboot.resampling.effective import Coefficients
from duckboot.resampling.iid import IidSampler, RandomCount, Rescaled
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.resampling.time_series import Blocks
from duckboot.support.arrays import Floats, Integers, joined, spans
from duckboot.support.caching import cached_property


class Statistic(Protocol):
    """One arm's metric, in a batch of groups."""

    @property
    def estimate(self) -> Floats:
        """[value, group]"""

    @property
    def linear(self) -> bool:
        """Whether its sums are `columns @ weights`, which opens the fast kernels."""

    @property
    def columns(self) -> Floats:
        """What each cell adds to each sum, as [sum, group, cell]."""

    @property
    def width(self) -> int:
        """About how many values one resample occupies in `reduced`."""

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        """One group's sums under explicit weights[resample, cell], as [sum, 1, resample]."""

    def shared(self, sums: Floats) -> dict[object, Floats]:
        """Its part of any sums that several arms add up, as they do to find one cap."""

    def value(self, sums: Floats, resampled: bool = True, shared: Mapping[object, Floats] | None = None) -> Floats:
        """From [sum, group, resample] to [value, group, resample]."""

    @property
    def has_leverage(self) -> bool:
        """Whether it divides by something that the units add up to. A total does not."""

    @property
    def masses(self) -> Floats:
        """What each cell adds to each of those denominators or, for a total, its weight."""

    @property
    def weights(self) -> Floats:
        """Each cell's survey and stratum weight."""

    @property
    def scores(self) -> Floats | None:
        """For a quantile, what each cell adds to the error of the share of the values that lie below it."""

    def regression(self, placed: Callable[[Floats], Floats], counts: Floats) -> Coefficients | None:
        """If it is made of regression coefficients, their leverages among the rows that its cells are `placed` in."""

    def by_ranks(self, count: int) -> Floats | None:
        """Multinomial replicates without weights, if it reads only a few order statistics of independent values."""


def rounding_bound(columns: Floats, frequencies: Floats) -> Floats:
    """For each column and group, a bound on the error that the kernels leave in its sums."""
    return 1e-13 * np.vecdot(abs(columns), frequencies)


def restore_zeros(sums: Floats, noise: Floats) -> Floats:
    """Restores in place the exact zeros, such as an empty denominator, that the kernels leave as `noise`."""
    for row in np.flatnonzero((sums.min(axis=-1) <= noise).any(axis=-1)):
        np.copyto(sums[row], 0, where=abs(sums[row]) <= noise[row, :, None])
    return sums


@dataclass(frozen=True, eq=False)
class Member:
    """An arm's statistic, and where its cells lie among the design's rows."""

    statistic: Statistic
    places: Integers | None = None  # the row of each cell; None means the same order
    repeats: Floats | None = None  # how many of each cell its row holds, where a row may hold several
    sample_ends: tuple[int, int] | None = None  # its rows, where the design joins independent samples
    sizes: Floats | None = None  # the units in each of the design's rows, where those are buckets
    surplus: Floats | None = None  # and how many of them a resample must not gain beyond the usual number

    @property
    def is_total(self) -> bool:
        return not self.statistic.has_leverage

    @property
    def sample(self) -> slice:
        return slice(*self.sample_ends or (None, None))

    def counts(self, frequencies: Floats) -> Floats:
        """The design's frequencies, with none outside this arm's sample."""
        if self.sample_ends is None:
            return frequencies
        counts = np.zeros(frequencies.shape)
        counts[:, self.sample] = frequencies[:, self.sample]
        return counts

    def placed(self, values: Any, rows: int) -> Floats:
        """Values for each of its cells, along the last axis, as values for each of so many rows."""
        if self.places is None:
            return np.asarray(values)
        placed = np.zeros((*values.shape[:-1], rows))
        if self.repeats is None:
            placed[..., self.places] = values
            return placed
        for into, own in zip(
            placed.reshape(-1, rows), (values * self.repeats).reshape(-1, len(self.places)), strict=True
        ):
            into[:] = np.bincount(self.places, own, rows)
        return placed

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
    number: int = 0  # it seeds the stratum's draws
    gamma_total: bool = False  # whether Bayesian weights must let the count of units vary


@dataclass(frozen=True)
class Series:
    """What the dependence along a series calls for."""

    block_length: float
    variance_bias: float = 0  # the share of the variance that blocks of this length miss
    periods: float = math.inf  # the number of independent periods that the series is worth
    terms: int = 0  # the cosine waves that are slow enough to show its long-run variance
    bias: float = 1  # the factor by which they still fall short of it
    inflation: float = 1  # their variance over that of the blocks, where that is more


@dataclass(frozen=True)
class Sharing:
    """What designs must agree on if a stratum is to get the same weights in them all."""

    width: int  # the values in a resample, by which the draws are cut into batches
    by_weights: bool  # whether every weight is drawn, because some metric needs them


@dataclass(frozen=True, eq=False)
class Design:
    """Arms that share units, periods, strata or a cap. Independent arms each have a design of their own.

    Its rows are what a resample draws: units, periods, buckets or whole strata. A row in which no arm has a cell
    stands for units outside the group, or for empty periods. A design of several groups has a single stratum.
    """

    members: tuple[Member, ...]
    frequencies: Floats  # [group, row]
    strata: tuple[Stratum, ...]
    seeds: Seeds
    exact: bool = False
    series: Series | None = None
    scale: float = 1  # on every sum, to give a total the size of another sample
    rescaled: bool = False  # whether strata are drawn one unit short, and scaled up
    fay_adjusted: bool = False  # whether a resample moves the sums half as far, and its values are moved twice as far
    sharing: Sharing | None = None

    @property
    def block_length(self) -> float:
        return self.series.block_length if self.series else 0

    @cached_property
    def linear(self) -> bool:
        if self.sharing and self.sharing.by_weights:
            return False
        return all(member.statistic.linear for member in self.members)

    @property
    def rows(self) -> int:
        return self.frequencies.shape[1]

    @property
    def width(self) -> int:
        """About how many values a group's resample occupies. It sets the batches, between which work can stop."""
        if self.sharing:
            return self.sharing.width
        if not self.linear:
            return max(self.rows, *(member.statistic.width for member in self.members))
        return max(len(self.columns), only_group(self.frequencies).size // 4 if self.exact else 0)

    @cached_property
    def units(self) -> Floats:
        return self.frequencies.sum(axis=-1)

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
        return member.placed(values, self.rows)

    @cached_property
    def columns(self) -> Floats:
        return joined([columns for columns, _ in self._evened])

    @cached_property
    def _evened(self) -> list[tuple[Floats, Floats]]:
        """Each member's columns without the noise of its surplus, and what that takes from its sums for good."""
        found: list[tuple[Floats, Floats]] = []
        for member in self.members:
            columns, sizes, surplus = self.placed(member, member.statistic.columns), member.sizes, member.surplus
            if sizes is None or surplus is None:
                found.append((columns, np.zeros(columns.shape[:2])))
                continue
            lengths = np.diff(self.starts, append=self.rows)
            totals, units, extra, rows = (
                np.add.reduceat(each * self.frequencies, self.starts, axis=-1) for each in (columns, sizes, surplus, 1)
            )
            per_unit = totals / np.maximum(units, 1)
            # A stratum of fixed size gets its usual surplus back through its rows.
            unusual = surplus - np.repeat(extra / rows * self.fixed, lengths, axis=-1)
            taken = np.vecdot(per_unit, extra * (1 - self.fixed))
            found.append((columns - np.repeat(per_unit, lengths, axis=-1) * unusual, taken))
        return found

    @cached_property
    def _offsets(self) -> Floats | None:
        offsets = joined([taken for _, taken in self._evened])
        return offsets[..., None] if offsets.any() else None

    @cached_property
    def totals(self) -> Floats:
        """The sample's sums, laid out as a single resample."""
        return np.vecdot(self.columns, self.frequencies)[..., None]

    @cached_property
    def noise(self) -> Floats:
        return rounding_bound(self.columns, self.frequencies)

    @cached_property
    def estimate(self) -> Floats:
        if self.scale != 1:
            return self.weighted(self.frequencies, None, False)[..., 0]
        return joined([member.statistic.estimate for member in self.members])

    def value(self, sums: Floats, resampled: bool = True) -> Floats:
        if not (self.fay_adjusted and resampled):
            sums = sums if self._offsets is None else sums + self._offsets
            return self._values([sums[span] for span in self.spans], resampled)
        # Fay's method. Strata of two or three change so much that a ratio's curvature would add to its error.
        return 2 * self.value((sums + self.totals) / 2, False) - self.estimate[..., None]

    def weighted(self, weights: Floats, order: Integers | None, resampled: bool = True) -> Floats:
        """One group's values under explicit weights[resample, row]."""
        return self._values([each.statistic.reduced(*each.picked(weights, order)) for each in self.members], resampled)

    def _values(self, parts: list[Floats], resampled: bool) -> Floats:
        parts = parts if self.scale == 1 else [each * self.scale for each in parts]
        shared: dict[object, Floats] = {}
        for member, sums in zip(self.members, parts, strict=True):
            for key, own in member.statistic.shared(sums).items():
                shared[key] = shared[key] + own if key in shared else own
        return joined([m.statistic.value(sums, resampled, shared) for m, sums in zip(self.members, parts, strict=True)])

    def draws(self, stream: Stream, size: int | None = None) -> list[tuple[slice, Draws]]:
        """Each stratum's rows, and fresh draws from them."""
        return [(each.rows, self._draws(each, stream, size)) for each in self.strata]

    def _draws(self, stratum: Stratum, stream: Stream, size: int | None) -> Draws:
        seeds, frequencies = self.seeds.numbered(stratum.number), self.frequencies[:, stratum.rows]
        width = self.sharing.width if self.sharing else None
        if not self.series:
            sampler = IidSampler.seeded(frequencies, stratum.scheme, seeds, stream, self.exact, size, width)
            return self._adapted(sampler, stratum)
        periods = frequencies.shape[1]
        length = self.block_length
        if stratum.scheme != "stationary":
            length = max(min(round(length), periods // 2), 1)
        return Blocks(periods, length, stratum.scheme, seeds.generator(stream), self.exact, size or periods, width)

    def _adapted(self, sampler: IidSampler, stratum: Stratum) -> Draws:
        if stratum.gamma_total:
            return RandomCount(sampler)
        if self.rescaled and sampler.scheme == "multinomial" and sampler.units[0] > 1:
            return Rescaled(sampler)
        return sampler
