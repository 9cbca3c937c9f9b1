"""What is resampled: a statistic, which turns weighted sums into values, and the design that it is drawn in.

A design says which arms' cells are drawn together, within which strata, and by which scheme.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from duckboot.resampling.batch import only_group
from duckboot.resampling.draws import Sampler
from duckboot.resampling.iid import IidSampler, RandomCount, Rescaled
from duckboot.resampling.leverage import CoefficientInfluence
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.resampling.time_series import Blocks, without_season
from duckboot.support.arrays import Floats, Integers, concatenate_parts, spans
from duckboot.support.caching import cached_property
from duckboot.support.records import record

_KERNEL_ROUNDING = 1e-13  # the error of a weighted sum, as a share of the sum of its terms' absolute values


class Statistic(Protocol):
    """One arm's metric in a batch of groups, as the resampling sees it: weights give sums, and sums give values."""

    @property
    def estimate(self) -> Floats:
        """Return the values on the sample itself, as [value, group]."""

    @property
    def linear(self) -> bool:
        """Return whether the statistic's sums are `columns @ weights`, which lets the fast kernels find them."""

    @property
    def columns(self) -> Floats:
        """Return what each cell adds to each sum, as [sum, group, cell]."""

    @property
    def width(self) -> int:
        """Return about how many values one resample occupies in `reduced`, which sets the size of a batch."""

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        """Return one group's sums under explicit weights[resample, cell], as [sum, 1, resample].

        For a series, `order` has each resample's cells in the order in which they were drawn.
        """

    def shared(self, sums: Floats) -> dict[object, Floats]:
        """Return this arm's part of any sums that several arms add up, as they do to find one cap."""

    def value(self, sums: Floats, resampled: bool = True, shared: Mapping[object, Floats] | None = None) -> Floats:
        """Return the values as [value, group, resample], from sums laid out as [sum, group, resample].

        `resampled` is false for sums that are no random draw, such as the jackknife's. `shared` has the sums that the
        arms have added up.
        """

    @property
    def is_total(self) -> bool:
        """Return whether the statistic grows with the sample. A total divides by nothing, so no unit has leverage."""

    @property
    def masses(self) -> Floats:
        """Return what each cell adds to each denominator or, for a total, its weight, as [denominator, group, cell]."""

    @property
    def weights(self) -> Floats:
        """Return each cell's survey and stratum weight."""

    @property
    def scores(self) -> Floats | None:
        """Return what each cell adds to the error of the share of values below a quantile, or None for others."""

    def regression(self, placed: Callable[[Floats], Floats], counts: Floats) -> CoefficientInfluence | None:
        """Return the rows' influence on the statistic's regression coefficients, or None if it is not made of those.

        `placed` turns values for each cell into values for each of the design's rows, which occur `counts` times.
        """

    def rank_replicates(self, count: int) -> Floats | None:
        """Return `count` multinomial replicates that are drawn as order statistics, with no weights.

        That serves only for quantiles of independent values. Any other statistic returns None.
        """


def rounding_bound(columns: Floats, frequencies: Floats) -> Floats:
    """Return a bound on the rounding error that the kernels leave in each column's sums, as [sum, group]."""
    return _KERNEL_ROUNDING * np.vecdot(abs(columns), frequencies)


def restore_zeros(sums: Floats, noise: Floats) -> Floats:
    """Set to zero, in place, the sums[sum, group, resample] that are within rounding `noise` of it, and return them.

    The FFT leaves an empty denominator slightly off zero, which would give a huge ratio in place of an undefined one.
    """
    for row in np.flatnonzero((sums.min(axis=-1) <= noise).any(axis=-1)):
        np.copyto(sums[row], 0, where=abs(sums[row]) <= noise[row, :, None])
    return sums


@dataclass(frozen=True, eq=False)
class Member:
    """One arm's statistic within a design, and where its cells lie among the design's rows."""

    statistic: Statistic
    places: Integers | None = None  # the row of each cell; None means the same order
    repeats: Floats | None = None  # how many of each cell its row holds, where a row may hold several
    sample_ends: tuple[int, int] | None = None  # its rows, where the design joins independent samples
    sizes: Floats | None = None  # the units in each of the design's rows, where those are buckets
    surplus: Floats | None = None  # and how many of them a resample must not gain beyond the usual number
    moments: Floats | None = None  # each cell's time, in a series whose weekly or daily pattern is no part of its error

    @property
    def is_total(self) -> bool:
        return self.statistic.is_total

    @property
    def sample(self) -> slice:
        """Return the design's rows that belong to this arm's sample."""
        return slice(*self.sample_ends or (None, None))

    @cached_property
    def columns(self) -> Floats:
        """Return what each of this arm's cells adds to each sum in a resample, as [sum, group, cell]."""
        if self.moments is None:
            return self.statistic.columns
        return without_season(only_group(self.statistic.columns), self.moments)[:, None]

    def counts(self, frequencies: Floats) -> Floats:
        """Return the design's frequencies[group, row], with zeros outside this arm's sample."""
        if self.sample_ends is None:
            return frequencies
        counts = np.zeros(frequencies.shape)
        counts[:, self.sample] = frequencies[:, self.sample]
        return counts

    def placed(self, values: Any, rows: int) -> Floats:
        """Return values[..., cell] as [..., row], for a design with so many rows, so that the arms' values line up.

        A row in which this arm has no cell gets 0, and a row that holds several of its cells gets their sum.
        """
        if self.places is None:
            return np.asarray(values)
        by_row = np.zeros((*values.shape[:-1], rows))
        if self.repeats is None:
            by_row[..., self.places] = values
            return by_row
        by_cell = (values * self.repeats).reshape(-1, len(self.places))
        for row_values, cell_values in zip(by_row.reshape(-1, rows), by_cell, strict=True):
            row_values[:] = np.bincount(self.places, cell_values, rows)
        return by_row

    def cell_weights(self, weights: Floats, order: Integers | None) -> tuple[Floats, Integers | None]:
        """Return a draw over the design's rows as a draw over this arm's cells: weights[resample, cell], and order.

        Only a series has an `order`, which lists the periods as they were drawn. In the order that comes back, -1 marks
        a period in which this arm has no cell.

        A design's rows are the units or periods of all its arms, while an arm's statistic knows only its own cells.
        """
        if self.places is None:
            return weights, order
        cell_of_row = np.full(weights.shape[1], -1)
        cell_of_row[self.places] = np.arange(len(self.places))
        by_cell = weights[:, self.places]
        if self.repeats is not None:
            by_cell = by_cell * self.repeats
        return by_cell, None if order is None else cell_of_row[order]


@record
class Stratum:
    """A run of a design's rows that is resampled apart from the others, by its own scheme."""

    rows: slice
    scheme: str
    number: int = 0  # it seeds the stratum's draws
    gamma_total: bool = False  # whether Bayesian weights must let the count of units vary


@record
class SeriesCorrection:
    """The block length, and the corrections to the variance, that the dependence along a series calls for."""

    block_length: float
    variance_bias: float = 0  # the share of the variance that blocks of this length miss
    periods: float = math.inf  # the number of independent periods that the series is worth
    terms: int = 0  # the cosine waves that are slow enough to show its long-run variance
    bias: float = 1  # the factor by which they still fall short of it
    inflation: float = 1  # their variance over that of the blocks, where that is more


@record
class Sharing:
    """The settings on which several designs must agree, if a stratum is to get the same weights in them all."""

    width: int  # the values in a resample, by which the draws are cut into batches
    by_weights: bool  # whether every weight is drawn, because some metric needs them


@dataclass(frozen=True, eq=False)
class Design:
    """A plan for resampling the arms that share units, periods, strata or a cap. Independent arms each have their own.

    Its rows are what a resample draws: units, periods, buckets or whole strata. A row in which no arm has a cell stands
    for units outside the group, or for empty periods. A design of several groups has a single stratum.
    """

    members: tuple[Member, ...]
    frequencies: Floats  # [group, row]
    strata: tuple[Stratum, ...]
    seeds: Seeds
    exact: bool = False  # whether every resample gets fresh weights, with no shortcut
    series: SeriesCorrection | None = None
    scale: float = 1  # on every sum, to give a total the size of another sample
    rescaled: bool = False  # whether strata are drawn one unit short, and scaled up
    fay_adjusted: bool = False  # whether a resample moves the sums half as far, and its values are moved twice as far
    sharing: Sharing | None = None

    @property
    def block_length(self) -> float:
        return self.series.block_length if self.series else 0

    @cached_property
    def linear(self) -> bool:
        """Return whether the resamples' sums can come from `columns`, with no explicit weights."""
        if self.sharing and self.sharing.by_weights:
            return False
        return all(member.statistic.linear for member in self.members)

    @property
    def rows(self) -> int:
        return self.frequencies.shape[1]

    @property
    def width(self) -> int:
        """Return about how many values one resample of a group occupies.

        That sets the size of the batches of resamples, which bound the memory, and between which work can stop.
        """
        if self.sharing:
            return self.sharing.width
        if not self.linear:
            return max(self.rows, *(member.statistic.width for member in self.members))
        # With `exact`, every row gets a fresh weight, and four rows are counted as one value.
        return max(len(self.columns), only_group(self.frequencies).size // 4 if self.exact else 0)

    @cached_property
    def units(self) -> Floats:
        return self.frequencies.sum(axis=-1)

    @cached_property
    def starts(self) -> Integers:
        """Return the first row of each stratum."""
        return np.array([stratum.rows.start or 0 for stratum in self.strata])

    @cached_property
    def fixed(self) -> Floats:
        """Return 1 for each stratum whose number of units is the same in every resample, and 0 for the others."""
        return np.array([stratum.scheme != "poisson" for stratum in self.strata], float)

    @cached_property
    def spans(self) -> list[slice]:
        """Return the slice of `columns` that belongs to each member."""
        return spans(len(member.statistic.columns) for member in self.members)

    def placed(self, member: Member, values: Any) -> Floats:
        return member.placed(values, self.rows)

    @cached_property
    def columns(self) -> Floats:
        """Return what each row adds to each of the members' sums, as [sum, group, row]."""
        return concatenate_parts([columns for columns, _ in self._size_noise_removed])

    @cached_property
    def _size_noise_removed(self) -> list[tuple[Floats, Floats]]:
        """Return each member's columns without the noise in its buckets' sizes, and the offsets that restore its sums.

        Where rows are buckets of units, chance gives some buckets more units than others. Drawing buckets would then
        vary the number of units more than drawing units does, and overstate a total's error. So each bucket's `surplus`
        units are taken out, at the stratum's mean value for a unit. The adjustment is our own.

        A member is one arm's statistic, and its columns are what each row adds to each of its sums.
        """
        adjusted: list[tuple[Floats, Floats]] = []
        for member in self.members:
            columns, sizes, surplus = self.placed(member, member.columns), member.sizes, member.surplus
            if sizes is None or surplus is None:
                adjusted.append((columns, np.zeros(columns.shape[:2])))
                continue
            lengths = np.diff(self.starts, append=self.rows)
            totals, units, total_surplus, rows = (
                np.add.reduceat(values * self.frequencies, self.starts, axis=-1)
                for values in (columns, sizes, surplus, 1)
            )
            per_unit = totals / np.maximum(units, 1)
            # A stratum of fixed size gets its usual surplus back through its rows.
            unusual = surplus - np.repeat(total_surplus / rows * self.fixed, lengths, axis=-1)
            offsets = np.vecdot(per_unit, total_surplus * (1 - self.fixed))
            adjusted.append((columns - np.repeat(per_unit, lengths, axis=-1) * unusual, offsets))
        return adjusted

    @cached_property
    def _offsets(self) -> Floats | None:
        """Return what must be added back to the sums after the size noise is removed, or None if that is nothing."""
        offsets = concatenate_parts([offset for _, offset in self._size_noise_removed])
        return offsets[..., None] if offsets.any() else None

    @cached_property
    def totals(self) -> Floats:
        """Return the sample's sums, laid out as a single resample: [sum, group, 1]."""
        return np.vecdot(self.columns, self.frequencies)[..., None]

    @cached_property
    def noise(self) -> Floats:
        """Return a bound on the rounding error in each resampled sum, as [sum, group]."""
        return rounding_bound(self.columns, self.frequencies)

    @cached_property
    def estimate(self) -> Floats:
        """Return the members' values on the sample itself, as [value, group]."""
        if self.scale != 1:
            return self.weighted(self.frequencies, order=None, resampled=False)[..., 0]
        return concatenate_parts([member.statistic.estimate for member in self.members])

    def value(self, sums: Floats, resampled: bool = True) -> Floats:
        """Return the members' values as [value, group, resample], from sums laid out as [sum, group, resample].

        `resampled` is false for sums that are no random draw, such as the jackknife's.
        """
        if self.fay_adjusted and resampled:
            # Fay's method. Strata of two or three change so much that a ratio's curvature would add to its error.
            return 2 * self.value((sums + self.totals) / 2, resampled=False) - self.estimate[..., None]
        if self._offsets is not None:
            sums = sums + self._offsets
        return self._evaluate([sums[span] for span in self.spans], resampled)

    def weighted(self, weights: Floats, order: Integers | None, resampled: bool = True) -> Floats:
        """Return one group's values under explicit weights[resample, row], as [value, 1, resample]."""
        sums = [member.statistic.reduced(*member.cell_weights(weights, order)) for member in self.members]
        return self._evaluate(sums, resampled)

    def _evaluate(self, member_sums: list[Floats], resampled: bool) -> Floats:
        """Return all the members' values, as [value, group, resample], from each member's own sums.

        Sums that the arms share, such as those that find one cap for them all, are added up first.
        """
        if self.scale != 1:
            member_sums = [sums * self.scale for sums in member_sums]
        pairs = list(zip(self.members, member_sums, strict=True))
        shared: dict[object, Floats] = {}
        for member, sums in pairs:
            for key, part in member.statistic.shared(sums).items():
                shared[key] = shared[key] + part if key in shared else part
        return concatenate_parts([member.statistic.value(sums, resampled, shared) for member, sums in pairs])

    def samplers(self, stream: Stream, size: int | None = None) -> list[tuple[slice, Sampler]]:
        """Return each stratum's rows, with a new sampler of them. A resample draws `size` rows: by default, all."""
        return [(stratum.rows, self._sampler(stratum, stream, size)) for stratum in self.strata]

    def _sampler(self, stratum: Stratum, stream: Stream, size: int | None) -> Sampler:
        """Return a sampler for one stratum: of blocks in a series, and otherwise of independent units.

        `stream` picks the random numbers, and `size` is how many units a resample draws: by default, all. A Bayesian
        total also gets a random number of units, and a `rescaled` design draws one unit fewer and scales up.
        """
        seeds, frequencies = self.seeds.numbered(stratum.number), self.frequencies[:, stratum.rows]
        width = self.sharing.width if self.sharing else None
        if self.series:
            periods, length = frequencies.shape[1], self.block_length
            if stratum.scheme != "stationary":  # blocks of a fixed length hold whole periods
                length = max(min(round(length), periods // 2), 1)
            return Blocks(periods, length, stratum.scheme, seeds.generator(stream), self.exact, size or periods, width)
        sampler = IidSampler.seeded(frequencies, stratum.scheme, seeds, stream, self.exact, size, width)
        if stratum.gamma_total:
            return RandomCount(sampler)
        if self.rescaled and sampler.scheme == "multinomial" and sampler.units[0] > 1:
            return Rescaled(sampler)
        return sampler
