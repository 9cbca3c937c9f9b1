"""A design's estimates as sums of influences, with a variance that allows for leverage, strata and dependence."""

import math
from dataclasses import dataclass, replace

import numpy as np

from duckboot.resampling import effective
from duckboot.resampling.batch import agreed, only_group
from duckboot.resampling.design import Design, Member, Stratum, restore_zeros
from duckboot.resampling.draws import batches
from duckboot.resampling.effective import Coefficients
from duckboot.resampling.seeds import Stream
from duckboot.resampling.time_series import cosine_terms
from duckboot.support.arrays import Floats, Integers, joined, spans
from duckboot.support.caching import cached_property

_MOST = 500  # deletions, for a statistic that has to be evaluated afresh each time


@dataclass(frozen=True)
class Jackknife:
    """A series loses a block at a time. A statistic that is costly to evaluate loses a random set of units."""

    design: Design

    @property
    def deletions(self) -> Integers | None:
        """The deletion that each row belongs to, if rows are deleted several at a time."""
        return self._sets[0]

    @cached_property
    def counts(self) -> Floats:
        """How many deletions each one stands for."""
        return self.design.frequencies if self.deletions is None else np.ones((1, self.deletions.max() + 1))

    @cached_property
    def changes(self) -> Floats:
        """Each estimate minus its value after each deletion, as [value, group, deletion]."""
        values = self._from_sums() if self.design.linear else self._from_weights()
        changes = self.design.estimate[..., None] - joined(values, -1)
        changes[~np.isfinite(changes)] = 0  # a unit without which there is no value says nothing of the skew
        return changes

    @cached_property
    def centred(self) -> tuple[Floats, Floats]:
        """What each unit adds to each estimate's error, and how many units share each such value."""
        influence, counts = self.changes.copy(), self.counts
        shrinkage = 1 - 1 / counts.sum(axis=-1, keepdims=True)
        for stratum in self._sets[1]:
            if stratum.scheme != "poisson":
                own, weights = influence[..., stratum.rows], counts[:, stratum.rows]
                own -= (np.vecdot(own, weights) / weights.sum(axis=-1))[..., None]
                own *= shrinkage
        return influence, counts

    def _from_sums(self) -> list[Floats]:
        design, removed = self.design, self.design.columns
        if self.deletions is not None:
            removed = np.add.reduceat(removed, np.flatnonzero(np.diff(self.deletions, prepend=-1)), axis=-1)
        values, done = [], 0
        for batch in batches(removed.shape[-1], len(removed)):
            left = restore_zeros(design.totals - removed[..., done : done + batch], design.noise)
            values.append(design.value(left, False))
            done += batch
        return values

    def _from_weights(self) -> list[Floats]:
        design, frequencies = self.design, only_group(self.design.frequencies)
        deletions = np.arange(design.rows) if self.deletions is None else self.deletions
        lost = 1 if self.deletions is None else frequencies
        values, done = [], 0
        for batch in batches(self.counts.size, design.width):
            gone = np.arange(done, done + batch)[:, None] == deletions
            values.append(design.weighted(frequencies - gone * lost, None, False))
            done += batch
        return values

    @cached_property
    def _sets(self) -> tuple[Integers | None, tuple[Stratum, ...]]:
        design, rows = self.design, self.design.rows
        if design.block_length > 1 or (design.series and not design.linear):
            blocks = int(np.clip(rows // design.block_length, 2, _MOST))
            return np.arange(rows) * blocks // rows, (Stratum(slice(None), "multinomial"),)
        if design.linear or rows <= _MOST:
            return None, design.strata
        deletions, strata, rng, start = np.empty(rows, int), [], design.seeds.generator(Stream.JACKKNIFE), 0
        for stratum in design.strata:
            size = len(deletions[stratum.rows])
            count = min(size, max(2, _MOST * size // rows))
            deletions[stratum.rows] = start + rng.permutation(size) % count
            # A set's share of a total is no sign of skew, so sets are centred under Poisson weights too.
            strata.append(Stratum(slice(start, start + count), "multinomial"))
            start += count
        return deletions, tuple(strata)


_NEGLIGIBLE = 0.001  # a leverage below which no correction makes a difference


@dataclass(frozen=True)
class EffectiveSize:
    """What one value's sample is worth, in each group."""

    units: Floats  # Kish's effective size
    degrees_of_freedom: Floats
    inflation: Floats  # the factor by which the bootstrap's variance falls short


@dataclass(frozen=True)
class _Correction:
    sizes: list[EffectiveSize]  # one for each of a member's values
    leverages: Floats | float = 0
    factors: Floats | float = 1  # on each row's influence
    influence: Floats | None = None  # in place of the jackknife's


@dataclass(frozen=True)
class Linearisation:
    design: Design
    skip_jackknife: bool = False  # whether its sizes must be found without evaluating a statistic afresh

    @cached_property
    def jackknife(self) -> Jackknife:
        return Jackknife(self.design)

    @cached_property
    def sizes(self) -> list[EffectiveSize]:
        """One for each of the design's values."""
        sizes = [size for each in self._corrections.values() for size in each.sizes]
        return [self._of_series(each) for each in sizes] if self.design.series else sizes

    @cached_property
    def influence(self) -> tuple[Floats, Floats]:
        """Terms whose products add up to the values' covariance, and how many there are of each.

        They are the units' influences or, in a series, the slowest cosine waves among those of the periods.
        """
        design, counts = self.design, self._by_row.counts
        if self._by_row.deletions is not None:
            influence, counts = self.jackknife.centred
            return influence * math.sqrt(counts.sum() / max(counts.sum() - len(design.strata), 1)), counts
        parts = [self._centred(member, self.uncentred[values]) for member, values in self._values.items()]
        if design.series:
            terms = design.series.terms
            return cosine_terms(joined(parts), terms) * math.sqrt(design.series.bias), np.ones((1, terms))
        return joined(parts), counts

    @cached_property
    def uncentred(self) -> Floats:
        """Each row's corrected influence, before any stratum's mean is taken out."""
        return joined(
            [
                self._by_row.changes[self._values[member]] * ((1 - each.leverages) * each.factors)
                if each.influence is None
                else each.influence
                for member, each in self._corrections.items()
            ]
        )

    @cached_property
    def samples(self) -> list[slice]:
        """Where each independent sample lies in `influence`, in the order of the arms."""
        ends = dict.fromkeys((member.sample.start, member.sample.stop) for member in self.design.members)
        deletions = self._by_row.deletions
        if len(ends) == 1 or deletions is None:
            return [slice(*each) for each in ends]
        return [slice(deletions[start:stop].min(), deletions[start:stop].max() + 1) for start, stop in ends]

    def values_of(self, member: Member) -> slice:
        """Where a member's values lie among the design's."""
        return self._values[member]

    def corrected(self, member: Member, influence: Floats) -> Floats:
        """Corrects an influence that is given for each of a member's cells."""
        return self._centred(member, self.design.placed(member, influence) * self._corrections[member].factors)

    def _centred(self, member: Member, influence: Floats) -> Floats:
        design, paid = self.design, member.statistic.has_leverage
        if len(design.strata) == 1 and paid:
            return influence
        influence = effective.within_strata(influence, design.frequencies, design.starts, design.fixed)
        return influence * np.sqrt(1 - paid / design.frequencies[:, member.sample].sum(axis=-1, keepdims=True))

    @cached_property
    def _by_row(self) -> Jackknife:
        return Jackknife(replace(self.design, series=None)) if self.design.series else self.jackknife

    @cached_property
    def _values(self) -> dict[Member, slice]:
        members = self.design.members
        return dict(zip(members, spans(len(each.statistic.estimate) for each in members), strict=True))

    @cached_property
    def _corrections(self) -> dict[Member, _Correction]:
        return {member: self._correction(member, values) for member, values in self._values.items()}

    def _correction(self, member: Member, values: slice) -> _Correction:
        design, statistic = self.design, member.statistic
        if (fit := statistic.regression(lambda cells: design.placed(member, cells), design.frequencies)) is not None:
            return self._of_regression(member, fit)
        counts, masses = member.counts(design.frequencies), design.placed(member, statistic.masses)
        outputs, n = values.stop - values.start, counts.sum(axis=-1)
        if not statistic.has_leverage:
            variances = masses[0] ** 2
            size = EffectiveSize(
                effective.kish_size(masses[0], counts), effective.kish_size(variances, counts), np.ones(len(n))
            )
            return _Correction([self._stratified(member, size, variances)] * outputs)
        own = masses[0, :, member.sample]
        if len(masses) == 1 and agreed((own == own[:, :1]).all(axis=-1)):
            degrees_of_freedom = np.maximum(n - 1, 1)
            size = EffectiveSize(n, degrees_of_freedom, n / degrees_of_freedom)
            sizes = [self._stratified(member, size, masses[0])] * outputs
            return _Correction(sizes, 1 / n[:, None], np.sqrt(size.inflation)[:, None])
        return self._uneven(member, values, masses, counts)

    def _of_regression(self, member: Member, fit: Coefficients) -> _Correction:
        sizes = []
        for units, degrees_of_freedom, variances in zip(fit.units, fit.degrees_of_freedom, fit.variances, strict=True):
            size = EffectiveSize(units[None], degrees_of_freedom[None], np.ones(1))
            sizes.append(self._stratified(member, size, variances[None]))
        return _Correction(sizes, influence=fit.influence[:, None])

    def _uneven(self, member: Member, values: slice, masses: Floats, counts: Floats) -> _Correction:
        """Each row of `masses` is the denominator of one mean in the metric."""
        outputs, units = values.stop - values.start, effective.kish_size(masses, counts).min(axis=0)
        leverages = masses / effective.sum_over_units(masses, counts)
        largest, weights = leverages.max(axis=0), self.design.placed(member, member.statistic.weights)
        if agreed(largest.max(axis=-1) < _NEGLIGIBLE):
            size = EffectiveSize(units, units - 1, units / (units - 1))
            return _Correction([self._stratified(member, size, largest)] * outputs)
        variances: Floats = leverages * weights
        residuals = self._residuals(member, values)
        if residuals is not None:
            # A ratio's numerator has some noise however small the denominator is.
            variances += 0.2 * (masses > 0) * weights**2 / effective.sum_over_units(weights * (masses > 0), counts)
            variances = effective.working_variances(variances, leverages**2, residuals * np.sqrt(1 - largest), counts)
        factors, inflations, of_each_mean = effective.leverage_correction(leverages, variances, counts)
        own = np.take_along_axis(factors, leverages.argmax(axis=0)[None], axis=0)[0]
        squares = counts if residuals is None else counts * residuals**2
        shares = np.vecdot(masses > 0, squares) + 1e-300
        # The means may share units, so each is taken to add the noise of its units' whole part of the variance.
        whole = shares.min(axis=0) if residuals is None else squares.sum(axis=-1) + 1e-300
        degrees_of_freedom = np.fmax(1 / ((shares / whole) ** 2 / of_each_mean).sum(axis=0), of_each_mean.min(axis=0))
        inflation = np.fmin((inflations * shares).sum(axis=0) / shares.sum(axis=0), 4)
        size = EffectiveSize(units, np.minimum(degrees_of_freedom, counts.sum(axis=-1)), inflation)
        sizes = [self._stratified(member, size, variances.sum(axis=0))] * outputs
        return _Correction(sizes, largest, np.sqrt(np.where(largest > 0, own, 1)))

    def _residuals(self, member: Member, values: slice) -> Floats | None:
        """How far the estimate moves without each row, where that is cheap to know."""
        if member.statistic.scores is not None:
            return self.design.placed(member, member.statistic.scores)
        if self.skip_jackknife and not self.design.linear:
            return None
        return self._by_row.changes[values.start] if self._by_row.deletions is None else None

    def _stratified(self, member: Member, size: EffectiveSize, variances: Floats) -> EffectiveSize:
        """Each stratum of fixed size costs a degree of freedom. A mean's leverage has already paid for one."""
        design, paid = self.design, member.statistic.has_leverage
        if len(design.strata) == 1 and paid:
            return size
        counts = member.counts(design.frequencies)
        n, whole = counts.sum(axis=-1), (np.zeros(1, int), np.ones(1))
        noise = effective.centring_noise(variances, counts, design.starts, design.fixed)
        noise -= paid * effective.centring_noise(variances, counts, *whole)
        strata = 0 if design.rescaled else np.add.reduceat(counts, design.starts, axis=-1).astype(bool) @ design.fixed
        inflation = size.inflation * np.maximum(n - paid, 1) / np.maximum(n - strata, 1)
        degrees_of_freedom = 1 / (1 / size.degrees_of_freedom + np.maximum(noise, 0))
        return EffectiveSize(size.units, np.maximum(degrees_of_freedom, 1), inflation)

    def _of_series(self, size: EffectiveSize) -> EffectiveSize:
        series = self.design.series
        assert series
        degrees_of_freedom = np.minimum(size.degrees_of_freedom, series.terms)
        return EffectiveSize(size.units, degrees_of_freedom, size.inflation * series.inflation)
