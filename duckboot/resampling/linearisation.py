"""Each unit's influence on a design's estimates, and the effective size that follows from it.

The jackknife finds how each estimate moves when a unit is left out. `Linearisation` corrects those moves for leverage,
strata and dependence, so that their squares add up to a variance with known degrees of freedom.
"""

import math
from dataclasses import replace

import numpy as np

from duckboot.resampling import leverage
from duckboot.resampling.batch import only_group, uniform_or_split
from duckboot.resampling.design import Design, Member, Stratum, restore_zeros
from duckboot.resampling.draws import batch_sizes
from duckboot.resampling.leverage import CoefficientInfluence
from duckboot.resampling.seeds import Stream
from duckboot.resampling.time_series import cosine_terms
from duckboot.support.arrays import Floats, Integers, concatenate_parts, spans
from duckboot.support.caching import cached_property
from duckboot.support.records import record

_MOST_DELETIONS = 500  # deletions, for a statistic that has to be evaluated afresh each time
_NEGLIGIBLE = 0.001  # a leverage below which no correction makes a difference
_NUMERATOR_NOISE = 0.2  # the working variance of a ratio's numerator that does not grow with its denominator
_MOST_INFLATION = 4  # a cap on the correction to a variance, which has no bound as one unit takes all the weight


@record
class Jackknife:
    """The change in a design's estimates as each unit is left out in turn.

    A series loses a block at a time. A statistic that is costly to evaluate loses a random set of units at a time.
    """

    design: Design

    @property
    def deletions(self) -> Integers | None:
        """Return the deletion that each row belongs to, or None if rows are deleted one at a time."""
        return self._deletion_sets[0]

    @cached_property
    def counts(self) -> Floats:
        """Return how many identical deletions each one stands for, as [group, deletion]."""
        return self.design.frequencies if self.deletions is None else np.ones((1, self.deletions.max() + 1))

    @cached_property
    def changes(self) -> Floats:
        """Return each estimate minus its value after each deletion, as [value, group, deletion]."""
        values = self._values_from_sums() if self.design.linear else self._values_from_weights()
        changes = self.design.estimate[..., None] - concatenate_parts(values, -1)
        changes[~np.isfinite(changes)] = 0  # a unit without which there is no value says nothing of the skew
        return changes

    @cached_property
    def centred(self) -> tuple[Floats, Floats]:
        """Return what each unit adds to each estimate's error, and how many units share each such value.

        These are the jackknife's changes about their stratum's mean. A Poisson stratum is not centred, since its number
        of units is noise too.
        """
        influence, counts = self.changes.copy(), self.counts
        shrinkage = 1 - 1 / counts.sum(axis=-1, keepdims=True)
        for stratum in self._deletion_sets[1]:
            if stratum.scheme != "poisson":
                in_stratum, weights = influence[..., stratum.rows], counts[:, stratum.rows]
                in_stratum -= (np.vecdot(in_stratum, weights) / weights.sum(axis=-1))[..., None]
                in_stratum *= shrinkage
        return influence, counts

    def _values_from_sums(self) -> list[Floats]:
        """Return the values after each deletion, in batches, by subtracting the deleted rows from the sample's sums.

        A deletion is one unit, or one set of rows, that the jackknife leaves out. This is the quick way, for a
        statistic that is a function of sums.
        """
        design, removed = self.design, self.design.columns
        if self.deletions is not None:
            removed = np.add.reduceat(removed, np.flatnonzero(np.diff(self.deletions, prepend=-1)), axis=-1)
        values = []
        for batch in spans(batch_sizes(removed.shape[-1], len(removed))):
            remaining = restore_zeros(design.totals - removed[..., batch], design.noise)
            values.append(design.value(remaining, resampled=False))
        return values

    def _values_from_weights(self) -> list[Floats]:
        """Return the values after each deletion, in batches, by evaluating the statistic without those rows.

        This is the slow way, for a statistic whose sums cannot be had by subtraction.
        """
        design, frequencies = self.design, only_group(self.design.frequencies)
        deletions = np.arange(design.rows) if self.deletions is None else self.deletions
        # A row that is deleted alone loses one of its identical units, and a row in a set loses them all.
        lost = 1 if self.deletions is None else frequencies
        values = []
        for batch in spans(batch_sizes(self.counts.size, design.width)):
            is_deleted = np.arange(batch.start, batch.stop)[:, None] == deletions
            values.append(design.weighted(frequencies - np.where(is_deleted, lost, 0), order=None, resampled=False))
        return values

    @cached_property
    def _deletion_sets(self) -> tuple[Integers | None, tuple[Stratum, ...]]:
        """Return the deletion that each row belongs to, and the strata as runs of those deletions.

        A series is deleted in blocks of neighbours. A costly statistic with many rows is deleted in random sets within
        each stratum, to bound the evaluations. Otherwise each row is deleted alone, and the first result is None.
        """
        design, rows = self.design, self.design.rows
        if design.block_length > 1 or (design.series and not design.linear):
            blocks = int(np.clip(rows // design.block_length, 2, _MOST_DELETIONS))
            return np.arange(rows) * blocks // rows, (Stratum(slice(None), "multinomial"),)
        if design.linear or rows <= _MOST_DELETIONS:
            return None, design.strata
        deletions, strata, rng, start = np.empty(rows, int), [], design.seeds.generator(Stream.JACKKNIFE), 0
        for stratum in design.strata:
            size = len(deletions[stratum.rows])
            count = min(size, max(2, _MOST_DELETIONS * size // rows))
            deletions[stratum.rows] = start + rng.permutation(size) % count
            # A set's share of a total is no sign of skew, so sets are centred under Poisson weights too.
            strata.append(Stratum(slice(start, start + count), "multinomial"))
            start += count
        return deletions, tuple(strata)


@record
class EffectiveSize:
    """How many equal, independent units one value's sample is worth. Each array has a number for each group."""

    units: Floats  # Kish's effective size
    degrees_of_freedom: Floats
    inflation: Floats  # the factor by which the bootstrap's variance falls short


@record
class _Correction:
    """How one member's jackknife changes are corrected for leverage, and the effective sizes that result."""

    sizes: list[EffectiveSize]  # one for each of a member's values
    leverages: Floats | float = 0
    factors: Floats | float = 1  # on each row's influence
    influence: Floats | None = None  # in place of the jackknife's


@record
class Linearisation:
    """A design's estimates as sums of influences, with a variance that allows for leverage, strata and dependence."""

    design: Design
    skip_jackknife: bool = False  # whether its sizes must be found without evaluating a statistic afresh

    @cached_property
    def jackknife(self) -> Jackknife:
        return Jackknife(self.design)

    @cached_property
    def sizes(self) -> list[EffectiveSize]:
        """Return the effective size of each of the design's values."""
        sizes = [size for correction in self._corrections.values() for size in correction.sizes]
        return [self._allow_for_series(size) for size in sizes] if self.design.series else sizes

    @cached_property
    def influence(self) -> tuple[Floats, Floats]:
        """Return terms[value, group, term] whose products add up to the values' covariance, and their counts.

        The terms are the units' corrected influences or, in a series, the slowest cosine waves among those of the
        periods.
        """
        design, counts = self.design, self._row_jackknife.counts
        if self._row_jackknife.deletions is not None:
            influence, counts = self.jackknife.centred
            return influence * math.sqrt(counts.sum() / max(counts.sum() - len(design.strata), 1)), counts
        parts = [self._centre_in_strata(member, self.uncentred[values]) for member, values in self._value_spans.items()]
        if design.series:
            terms = design.series.terms
            return cosine_terms(concatenate_parts(parts), terms) * math.sqrt(design.series.bias), np.ones((1, terms))
        return concatenate_parts(parts), counts

    @cached_property
    def uncentred(self) -> Floats:
        """Return each row's influence as [value, group, row], corrected for leverage but not centred in its stratum.

        A row's influence is what it adds to the estimate's error. `influence` centres these to get the variance, and
        the skewness is taken from them as they are.
        """
        parts = []
        for member, correction in self._corrections.items():
            if correction.influence is None:
                changes = self._row_jackknife.changes[self._value_spans[member]]
                parts.append(changes * ((1 - correction.leverages) * correction.factors))
            else:
                parts.append(correction.influence)
        return concatenate_parts(parts)

    @cached_property
    def samples(self) -> list[slice]:
        """Return the slice of the terms of `influence` that each independent sample has, in the order of the arms.

        Arms that share a cap are in one design though their units are independent, and the pooled t needs each arm's
        residuals apart.
        """
        ends = dict.fromkeys((member.sample.start, member.sample.stop) for member in self.design.members)
        deletions = self._row_jackknife.deletions
        if len(ends) == 1 or deletions is None:
            return [slice(*pair) for pair in ends]
        return [slice(deletions[start:stop].min(), deletions[start:stop].max() + 1) for start, stop in ends]

    def values_of(self, member: Member) -> slice:
        """Return the slice of the design's values that belongs to a member."""
        return self._value_spans[member]

    def corrected(self, member: Member, influence: Floats) -> Floats:
        """Return an influence that is given for a member's cells, on the design's rows, with the usual corrections."""
        return self._centre_in_strata(member, self.design.placed(member, influence) * self._corrections[member].factors)

    def _centre_in_strata(self, member: Member, influence: Floats) -> Floats:
        """Return a member's influences about their strata's means, scaled for the degrees of freedom that those cost.

        A mean's leverage correction has already allowed for one degree of freedom, which must not be counted twice.
        """
        design = self.design
        if len(design.strata) == 1 and not member.is_total:
            return influence
        influence = leverage.within_strata(influence, design.frequencies, design.starts, design.fixed)
        if member.is_total:
            return influence
        units = design.frequencies[:, member.sample].sum(axis=-1, keepdims=True)
        return influence * np.sqrt(1 - 1 / units)

    @cached_property
    def _row_jackknife(self) -> Jackknife:
        """Return a jackknife that does not delete a series in blocks, so that each period has its own influence."""
        return Jackknife(replace(self.design, series=None)) if self.design.series else self.jackknife

    @cached_property
    def _value_spans(self) -> dict[Member, slice]:
        members = self.design.members
        return dict(zip(members, spans(len(member.statistic.estimate) for member in members), strict=True))

    @cached_property
    def _corrections(self) -> dict[Member, _Correction]:
        return {member: self._correction(member, values) for member, values in self._value_spans.items()}

    def _correction(self, member: Member, values: slice) -> _Correction:
        """Return a member's correction for leverage, with the effective size of each of its `values`.

        There are four cases: a regression, a total (which has no leverage), a mean of equal units (the usual n − 1),
        and means of unequal units.

        A member is one arm's statistic, and `values` is its slice of the design's estimates. A unit with leverage pulls
        the estimate towards itself, so without the correction the variance would be too small.
        """
        design, statistic = self.design, member.statistic
        if (fit := statistic.regression(lambda cells: design.placed(member, cells), design.frequencies)) is not None:
            return self._regression_correction(member, fit)
        counts, masses = member.counts(design.frequencies), design.placed(member, statistic.masses)
        outputs, n = values.stop - values.start, counts.sum(axis=-1)
        if member.is_total:
            variances = masses[0] ** 2
            size = EffectiveSize(
                leverage.kish_size(masses[0], counts), leverage.kish_size(variances, counts), np.ones(len(n))
            )
            return _Correction([self._allow_for_strata(member, size, variances)] * outputs)
        sample_masses = masses[0, :, member.sample]
        if len(masses) == 1 and uniform_or_split((sample_masses == sample_masses[:, :1]).all(axis=-1)):
            degrees_of_freedom = np.maximum(n - 1, 1)
            size = EffectiveSize(n, degrees_of_freedom, n / degrees_of_freedom)
            sizes = [self._allow_for_strata(member, size, masses[0])] * outputs
            return _Correction(sizes, 1 / n[:, None], np.sqrt(size.inflation)[:, None])
        return self._uneven_correction(member, values, masses, counts)

    def _regression_correction(self, member: Member, fit: CoefficientInfluence) -> _Correction:
        """Return the correction for regression coefficients, whose fit has already allowed for leverage."""
        sizes = []
        for units, degrees_of_freedom, variances in zip(fit.units, fit.degrees_of_freedom, fit.variances, strict=True):
            size = EffectiveSize(units[None], degrees_of_freedom[None], np.ones(1))
            sizes.append(self._allow_for_strata(member, size, variances[None]))
        return _Correction(sizes, influence=fit.influence[:, None])

    def _uneven_correction(self, member: Member, values: slice, masses: Floats, counts: Floats) -> _Correction:
        """Return the correction for a metric made of means whose units weigh unequally, as clusters and weights do.

        Each row of `masses` is the denominator of one mean in the metric. Each mean is corrected as Bell and McCaffrey
        (2002) do, and their degrees of freedom are combined by their shares of the variance. A unit takes its factor
        from the mean in which it has most leverage.
        """
        outputs, units = values.stop - values.start, leverage.kish_size(masses, counts).min(axis=0)
        leverages = masses / leverage.sum_over_units(masses, counts)
        largest, weights = leverages.max(axis=0), self.design.placed(member, member.statistic.weights)
        if uniform_or_split(largest.max(axis=-1) < _NEGLIGIBLE):
            size = EffectiveSize(units, units - 1, units / (units - 1))
            return _Correction([self._allow_for_strata(member, size, largest)] * outputs)
        variances: Floats = leverages * weights
        residuals = self._residuals(member, values)
        if residuals is not None:
            # A ratio's numerator has some noise however small the denominator is.
            variances += (
                _NUMERATOR_NOISE * (masses > 0) * weights**2 / leverage.sum_over_units(weights * (masses > 0), counts)
            )
            variances = leverage.working_variances(variances, leverages**2, residuals * np.sqrt(1 - largest), counts)
        factors, inflations, mean_freedoms = leverage.leverage_correction(leverages, variances, counts)
        row_factors = np.take_along_axis(factors, leverages.argmax(axis=0)[None], axis=0)[0]
        squares = counts if residuals is None else counts * residuals**2
        shares = np.vecdot(masses > 0, squares) + 1e-300
        # The means may share units, so each is taken to add the noise of its units' whole part of the variance.
        whole = shares.min(axis=0) if residuals is None else squares.sum(axis=-1) + 1e-300
        degrees_of_freedom = np.fmax(1 / ((shares / whole) ** 2 / mean_freedoms).sum(axis=0), mean_freedoms.min(axis=0))
        inflation = np.fmin((inflations * shares).sum(axis=0) / shares.sum(axis=0), _MOST_INFLATION)
        size = EffectiveSize(units, np.minimum(degrees_of_freedom, counts.sum(axis=-1)), inflation)
        sizes = [self._allow_for_strata(member, size, variances.sum(axis=0))] * outputs
        return _Correction(sizes, largest, np.sqrt(np.where(largest > 0, row_factors, 1)))

    def _residuals(self, member: Member, values: slice) -> Floats | None:
        """Return how far the estimate moves without each row, as [group, row], or None if that is costly to know.

        The working model of the units' variances is fitted to these. A quantile gives its `scores` in their place, and
        a member with several `values` gives those of its first.
        """
        if member.statistic.scores is not None:
            return self.design.placed(member, member.statistic.scores)
        if self.skip_jackknife and not self.design.linear:
            return None
        return self._row_jackknife.changes[values.start] if self._row_jackknife.deletions is None else None

    def _allow_for_strata(self, member: Member, size: EffectiveSize, variances: Floats) -> EffectiveSize:
        """Return an effective size in which each stratum of fixed size has cost a degree of freedom.

        A mean's leverage correction has already allowed for one. `variances` has each row's working variance.
        """
        design = self.design
        if len(design.strata) == 1 and not member.is_total:
            return size
        counts = member.counts(design.frequencies)
        units = counts.sum(axis=-1)
        noise = leverage.centring_noise(variances, counts, design.starts, design.fixed)
        freedom_before = units
        if not member.is_total:
            noise -= leverage.centring_noise(variances, counts, starts=np.zeros(1, int), fixed=np.ones(1))
            freedom_before = units - 1
        # Count the strata of fixed size in which the arm has units. Rescaled draws have already made up for them.
        strata = 0 if design.rescaled else np.add.reduceat(counts, design.starts, axis=-1).astype(bool) @ design.fixed
        inflation = size.inflation * np.maximum(freedom_before, 1) / np.maximum(units - strata, 1)
        degrees_of_freedom = 1 / (1 / size.degrees_of_freedom + np.maximum(noise, 0))
        return EffectiveSize(size.units, np.maximum(degrees_of_freedom, 1), inflation)

    def _allow_for_series(self, size: EffectiveSize) -> EffectiveSize:
        """Return an effective size with no more degrees of freedom than the series has usable cosine waves."""
        series = self.design.series
        assert series
        degrees_of_freedom = np.minimum(size.degrees_of_freedom, series.terms)
        return EffectiveSize(size.units, degrees_of_freedom, size.inflation * series.inflation)
