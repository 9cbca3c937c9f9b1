"""A `Distribution` is an estimate with its replicates, and a `MetricSummary` is what else is known of its metric.

Every interval method and flag reads these two. Arrays have a value for each group unless another shape is given.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duckboot.inference import formulas, rule
from duckboot.inference.events import Events
from duckboot.resampling.batch import linear_combinations, uniform_or_split
from duckboot.resampling.bootstrap import Bootstrap, ReplicateMoments, replicate_moments
from duckboot.resampling.leverage import satterthwaite
from duckboot.resampling.linearisation import EffectiveSize
from duckboot.resampling.quantiles import Ecdfs
from duckboot.resampling.seeds import Seeds
from duckboot.support.arrays import Floats, Integers, spans
from duckboot.support.caching import cached_property
from duckboot.support.records import record

_AMPLE_DEGREES = 100  # beyond this many degrees of freedom, a 95% t interval is within about 1% of the normal one
_EVEN_SHARE = 0.9  # a sample that keeps this share of its n − 1 degrees of freedom counts as n equal units

_SUM_ROUNDING = 3e-14  # the relative error that a long sum may gather: about 135 times double precision's
_SPREAD_ROUNDING = 1e-11  # replicates within this share of the standard error are taken as equal
_INFLUENCE_ROUNDING = 1e-15  # a relative influence this small is a few last bits of the estimate
_TINY_VARIANCE = 1e-150  # stands in for a variance of zero, and can still be squared without underflow

# A standard error this many times the figures' size comes of dividing by a rounded zero in some resample. The scale of
# rounding is then at most `_BULK_FACTOR` times the `_BULK_SHARE` quantile of the replicates' sizes.
_EXPLODED_SPREAD = 1e6
_BULK_FACTOR, _BULK_SHARE = 1e3, 0.9


@record
class Origin:
    """An origin holds the independent bootstraps that some estimates are functions of, and any covariates' fit."""

    parts: list[Bootstrap] = field(default_factory=list)
    covariates: Floats | int = 0  # how many covariates were fitted to the same data
    imbalance: Floats | float = 0  # the chi-squared of the covariates' differences between the arms

    @property
    def spans(self) -> list[slice]:
        """Return where each part's values lie when those of all the parts are laid end to end."""
        return spans(len(part.replicates) for part in self.parts)

    @cached_property
    def overfit(self) -> tuple[Floats | float, Floats | float]:
        """Return the cost of fitting covariates: a factor on the variance, and the share of degrees of freedom left.

        Before the fit, each independent sample has its effective units less one as its degrees of freedom.
        """
        if not np.any(self.covariates):
            return 1, 1
        linearisations = [part.linearisation for part in self.parts]
        degrees_of_freedom = sum(len(each.samples) * (each.sizes[0].units - 1) for each in linearisations)
        return formulas.overfit(np.maximum(degrees_of_freedom, 1), self.covariates, self.imbalance)


class Influence(NamedTuple):
    """The influence values are what each unit adds to an estimate's error, to first order."""

    values: Floats  # [group, cell]
    counts: Floats  # [group, cell]: how many units share each value


@record
class _Dependence:
    """A dependence is the linear approximation of an estimate in the values of one bootstrap."""

    part: Bootstrap
    used: NDArray[np.bool_]  # for each of the bootstrap's values, whether the estimate depends on it
    slope: Floats  # [used value, group]: the estimate's derivatives

    def propagate(self, changes: Floats) -> Floats:
        """Return the estimate's changes, as [group, n], given those of the bootstrap's values, as [value, group, n]."""
        return linear_combinations(self.slope[None], changes if self.used.all() else changes[self.used])[0]

    @property
    def sizes(self) -> list[EffectiveSize]:
        """Return the effective size behind each value that the estimate depends on."""
        return [size for size, is_used in zip(self.part.linearisation.sizes, self.used, strict=True) if is_used]

    @property
    def variance(self) -> Floats:
        """Return the part of the estimate's variance that comes from this bootstrap."""
        if len(self.slope) == 1:
            return self.slope[0] ** 2 * self.part.moments(int(self.used.argmax())).variance
        return replicate_moments(self.propagate(self.part.replicates)).variance


@dataclass(kw_only=True)
class Distribution:
    """A distribution holds one estimate in each group, and its value in every resample.

    It offers three standard errors. `spread` is the replicates' standard deviation. `error` is the delta method's, by
    which the bootstrap-t divides. `corrected_error` is the jackknife's, allowing for leverage and covariates.
    """

    estimate: Floats
    values: Floats  # [group, resample], whether finite or not
    magnitude: Floats  # the size of the figures that the estimate was worked out from, and so of its rounding errors
    error: Floats | None = None  # the sample's standard error by the delta method
    variances: Floats | None = None  # [group, resample]: each resample's own variance by the delta method
    origin: Origin = field(default_factory=Origin)
    # [value, group]: the estimate's derivative in each value of the origin's parts
    gradient: Floats = field(default_factory=lambda: np.zeros((0, 1)))

    @property
    def parts(self) -> list[Bootstrap]:
        return self.origin.parts

    @property
    def resamples(self) -> int:
        return self.values.shape[1]

    # What the replicates show

    @cached_property
    def moments(self) -> ReplicateMoments:
        """Return the finite replicates' count, mean and variance, from the bootstrap if it has them already."""
        if self._source is None:
            return replicate_moments(self.values)
        part, row = self._source
        return part.moments(row)

    @property
    def t(self) -> Floats | None:
        """Return each resample's t statistic, as [group, resample], if the bootstrap has already worked it out."""
        return self._source[0].t if self._source else None

    @property
    def defined(self) -> Integers:
        """Return the number of resamples in which the metric has a finite value."""
        return self.moments.defined

    @cached_property
    def replicates(self) -> Floats:
        """Return the resamples' values, as [group, resample], with NaN in place of any that is not finite."""
        if (self.defined == self.resamples).all():
            return self.values
        return np.where(np.isfinite(self.values), self.values, np.nan)

    @cached_property
    def ordered(self) -> Floats:
        """Return the replicates in order with NaN last, as [group, resample].

        A replicate that differs from the estimate or from zero only by rounding is set equal to it. BCa counts ties
        with the estimate and a p-value counts ties with zero, and neither should hang on the last bits of a sum.
        """
        ordered = np.sort(self.replicates)
        for row, estimate, tolerance in zip(ordered, self.estimate.tolist(), self.tolerance.tolist(), strict=True):
            for target in (estimate, 0):
                start, stop = row.searchsorted([target - tolerance, target + tolerance])
                row[start:stop] = target
        return ordered

    @cached_property
    def spread(self) -> Floats:
        """Return the bootstrap standard error, which is the replicates' standard deviation."""
        return np.sqrt(self.moments.variance)

    @property
    def bias(self) -> Floats:
        return self.moments.mean - self.estimate

    @cached_property
    def range(self) -> Floats:
        """Return the least and the greatest finite replicate, as [least or greatest, group]."""
        if (self.defined == self.resamples).all():
            return np.array([self.values.min(axis=-1), self.values.max(axis=-1)])
        return _range_without_nan(self.replicates)

    @cached_property
    def extremes(self) -> Floats:
        """Return the least and the greatest value that a resample of one sample is known to be able to take.

        That is `range`, widened by the resamples that repeat a single unit n times, where a mean is at its extremes.

        A t interval's bounds are cut to these, so that they do not reach values that the data could never give.
        """
        [dependence] = self._dependences
        design = dependence.part.design
        one_unit_resamples = design.value(design.columns * design.units[:, None], resampled=False)
        values = np.hstack([dependence.propagate(one_unit_resamples), self.range.T])
        return _range_without_nan(np.where(np.isfinite(values), values, np.nan))

    @cached_property
    def tolerance(self) -> Floats:
        """Return the distance within which two replicates differ only by rounding.

        It grows with the size of the figures and with the standard error. A denominator that misses zero only by
        rounding gives one huge replicate, so a huge standard error is replaced by a scale from the bulk of them.
        """
        scale = self.spread.copy()
        for group in np.flatnonzero(scale > _EXPLODED_SPREAD * self.magnitude):
            bulk = np.nanquantile(abs(self.replicates[group]), _BULK_SHARE)
            scale[group] = min(scale[group], _BULK_FACTOR * bulk)
        return _SUM_ROUNDING * self.magnitude + _SPREAD_ROUNDING * scale

    @cached_property
    def constant(self) -> bool:
        """Return whether every resample gives the same value, apart from rounding."""
        return bool(uniform_or_split(self.spread <= _SUM_ROUNDING * self.magnitude))

    def is_usable(self, tail: float) -> bool:
        """Return whether there is a finite estimate, and enough finite replicates for bounds that miss by `tail`.

        Methods that rank the replicates need one to lie beyond a bound. The cheap bootstrap, which takes over when few
        resamples were drawn, needs half of them and at least two.
        """
        if rule.few_resamples(self.resamples, tail):
            enough = self.defined >= max(self.resamples / 2, 2)
        else:
            enough = (self.defined > 1) & ((self.defined + 1) * tail > 1)
        return bool(uniform_or_split(np.isfinite(self.estimate) & ~np.isinf(self.spread) & enough))

    # What the units' influence values show

    @cached_property
    def influence(self) -> list[Influence]:
        """Return the jackknife's influence values, for each bootstrap that the estimate depends on."""
        influences = []
        for dependence in self._dependences:
            values, counts = dependence.part.linearisation.jackknife.centred
            influences.append(Influence(dependence.propagate(values), counts))
        return influences

    @cached_property
    def corrected_influence(self) -> list[Influence]:
        """Return influence values that allow for the units' leverage, for each independent sample in turn.

        An influence value is what one unit adds to the estimate's error. Their squares add up to the corrected
        variance, and the pooled t resamples them as residuals.
        """
        influences: list[Influence] = []
        for dependence in self._dependences:
            linearisation = dependence.part.linearisation
            values, counts = linearisation.influence
            influence = dependence.propagate(values)
            influences += [Influence(influence[:, cells], counts[:, cells]) for cells in linearisation.samples]
        return influences

    @cached_property
    def corrected_error(self) -> Floats:
        """Return the standard error from the sum of squared corrected influences, allowing for any covariates' fit."""
        variance = sum(np.vecdot(values**2, counts) for values, counts in self.corrected_influence)
        overfit_factor, _ = self.origin.overfit
        return np.sqrt(variance * overfit_factor)

    @property
    def skewness(self) -> Floats:
        """Return the skewness of the estimate: Σu³ / (Σu²)^1.5 over the units' influences u, or 0 if they are all 0.

        The influences are centred on the whole sample's mean and not on their strata's, because the residuals within a
        stratum of two are always symmetric.
        """
        squares, cubes = np.zeros((2, len(self.estimate)))
        for dependence in self._dependences:
            counts = dependence.part.design.frequencies
            influence = dependence.propagate(dependence.part.linearisation.uncentred) / self.spread[:, None]
            influence -= (np.vecdot(influence, counts) / counts.sum(axis=-1))[:, None]
            squares += np.vecdot(influence**2, counts)
            cubes += np.vecdot(influence**2 * influence, counts)
        return np.where(squares > 0, cubes / squares**1.5, 0)

    @cached_property
    def acceleration(self) -> Floats:
        """Return BCa's acceleration: Σu³ / (6 (Σu²)^1.5) over the jackknife's influences u, or 0 if they are all 0.

        The formula is Efron and Tibshirani's (1993). The sums run over all the independent samples, as in SciPy.
        """
        influences, is_nonzero = self._scaled_influence
        squares = sum(np.vecdot(values**2, counts) for values, counts in influences)
        cubes = sum(np.vecdot(values**2 * values, counts) for values, counts in influences)
        return np.where(is_nonzero, cubes / (6 * squares**1.5), 0)

    @cached_property
    def jackknife_degrees_of_freedom(self) -> Floats:
        """Return the degrees of freedom of the jackknife's variance: about n, and fewer under heavy tails.

        The variance is V = Σu² over the influences u, and its own variance is estimated as Σ(u² − mean u²)².
        Satterthwaite's (1946) rule gives 2V² over that, which is held to at least 2.
        """
        influences, is_nonzero = self._scaled_influence
        variance, noise = np.zeros((2, len(self.estimate)))
        for values, counts in influences:
            squares = values**2
            total = np.vecdot(squares, counts)
            variance += total
            noise += np.vecdot((squares - (total / counts.sum(axis=-1))[:, None]) ** 2, counts)
        return np.where(is_nonzero & (noise > 0), np.maximum(2 * variance**2 / noise, 2), np.inf)

    # What the sample is worth

    @cached_property
    def small_sample(self) -> tuple[Floats, Floats]:
        """Return the factor by which the bootstrap's variance falls short, and the variance's degrees of freedom.

        For a mean of n equal units these are n / (n − 1) and n − 1.

        1. Each bootstrap takes the worst case among the values that the estimate depends on.
        2. Across independent bootstraps, the factors are averaged by variance, and the degrees of freedom are combined
           by Satterthwaite's (1946) rule, as in Welch's test.
        3. Any covariates then take their share of both.
        """
        dependences = self._dependences
        inflations = np.array([np.max([size.inflation for size in each.sizes], axis=0) for each in dependences])
        degrees = np.array([np.min([size.degrees_of_freedom for size in each.sizes], axis=0) for each in dependences])
        if len(dependences) == 1:
            inflation, degrees_of_freedom = inflations[0], degrees[0]
        else:
            variances = np.fmax([each.variance for each in dependences], _TINY_VARIANCE)
            inflation = (variances * inflations).sum(axis=0) / variances.sum(axis=0)
            degrees_of_freedom = satterthwaite((variances * inflations).T, degrees.T)
        overfit_factor, share_left = self.origin.overfit
        return inflation * overfit_factor, np.maximum(degrees_of_freedom * share_left, 1)

    @property
    def degrees_of_freedom(self) -> Floats:
        return self.small_sample[1]

    @cached_property
    def uneven(self) -> NDArray[np.bool_]:
        """Return, for each group, whether it has notably fewer degrees of freedom than as many equal units would.

        Weights, leverage, strata, covariates and dependence all cost some. The loss matters only if few are left.
        """
        has_lost = np.greater(self.origin.covariates, np.zeros(len(self.estimate)))
        for dependence in self._dependences:
            for size in dependence.sizes:
                has_lost |= size.degrees_of_freedom < _EVEN_SHARE * (dependence.part.design.units - 1)
        if not has_lost.any():
            return has_lost
        return has_lost & (self.degrees_of_freedom <= _AMPLE_DEGREES)

    @cached_property
    def _source(self) -> tuple[Bootstrap, int] | None:
        """Return the bootstrap, and the row of it, whose replicates these are; or None if they were derived.

        What that bootstrap has worked out of its replicates need not then be worked out again.
        """
        for part, span in zip(self.parts, self.origin.spans, strict=True):
            rows = np.flatnonzero(self.gradient[span, 0])
            if len(rows) == 1 and np.may_share_memory(self.values, part.replicates[rows[0]]):
                return part, int(rows[0])
        return None

    @cached_property
    def _scaled_influence(self) -> tuple[list[Influence], NDArray[np.bool_]]:
        """Return the influences over their largest, so that no power overflows, and whether that exceeds rounding."""
        largest = np.max([abs(values).max(axis=-1) for values, _ in self.influence], axis=0)
        scaled = [Influence(values / largest[:, None], counts) for values, counts in self.influence]
        return scaled, np.isfinite(largest) & (largest > _INFLUENCE_ROUNDING * self.magnitude)

    @cached_property
    def _dependences(self) -> list[_Dependence]:
        """Return the estimate's linear approximation in each bootstrap that it depends on.

        That is the bootstrap, which of its values the estimate uses, and the derivatives in those. It turns the units'
        influences on the arms into their influences on a difference or a lift.
        """
        used = uniform_or_split(self.gradient != 0)
        return [
            _Dependence(part, used[span], self.gradient[span][used[span]])
            for part, span in zip(self.parts, self.origin.spans, strict=True)
            if used[span].any()
        ]


def _range_without_nan(values: Floats) -> Floats:
    return np.array([np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)])


@record
class QuantileSummary:
    """A quantile's summary holds the sorted values that it is taken from, and how many they are worth."""

    share: float  # 0.5 for a median
    ecdfs: Ecdfs
    size: Floats  # the number of independent values that would place the quantile as precisely
    support: Floats  # the same number if each unit's values were all alike, which bounds what the tail can show


@dataclass(frozen=True, kw_only=True)
class MetricSummary:
    """A metric's summary holds what its text and one arm's data say of it, which replicates cannot show."""

    family: str  # mean, spread, regression, trimmed, quantile, steps, biased or other
    scheme: str
    seeds: Seeds
    units: Floats  # the effective number of units
    nonzero: Floats  # the effective number of units that have an event, or a value other than zero
    cell_size: Floats  # the units in a cell, on average
    limits: tuple[Floats | float, Floats | float] | None  # the least and the most that the metric can be, if known
    contrast: bool  # whether the metric sets some rows against others, so that either tail may be the long one
    bent: bool  # whether the metric is far from a straight line within the reach of its resamples, as at a kink
    has_pole: bool  # whether it divides by a figure that may be zero, as the resamples pass from one sign to the other
    signed: NDArray[np.bool_]  # in a comparison, whether the metric can be negative
    events: Events | None  # the counts, where the data has two values
    labels: tuple[float, float] | None  # for an AUC, the effective numbers of positives and negatives
    quantiles: tuple[QuantileSummary, ...]
    by_rank: bool  # whether the metric is one quantile, whose bounds are values of the sample


@dataclass(frozen=True, kw_only=True)
class DerivedSummary:
    """A derived figure's summary holds what probing has shown of a function of several aggregates, in each group."""

    deleted: Floats  # [group, deletion]: its value without each of some random sets of units
    shortfall: Floats  # the share by which the resamples' variance falls short
    degrees_of_freedom: Floats
    contrast: NDArray[np.bool_]  # whether it sets some aggregates against others, so either tail may be the longer
    costly: bool  # whether a costly aggregate could afford only a few resamples
    signed: NDArray[np.bool_]  # whether it can be negative
    limits: None = None  # its range is never known
