"""A bootstrap distribution for each group: what every interval method and flag reads."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from duckboot.inference import formulas, rule
from duckboot.inference.events import Events
from duckboot.resampling.batch import agreed, combined
from duckboot.resampling.bootstrap import Bootstrap
from duckboot.resampling.effective import satterthwaite
from duckboot.resampling.linearisation import EffectiveSize
from duckboot.resampling.ranks import Ecdfs
from duckboot.resampling.seeds import Seeds
from duckboot.resampling.spread import Spread, spread_of
from duckboot.support.arrays import Floats, Integers, spans
from duckboot.support.caching import cached_property

_AMPLE = 100  # degrees of freedom beyond which their number no longer matters


@dataclass(frozen=True)
class Origin:
    """The independent bootstraps that some estimates are functions of."""

    parts: list[Bootstrap] = field(default_factory=list)
    covariates: Floats | int = 0  # how many were fitted to the same data
    imbalance: Floats | float = 0  # the chi-squared of their differences between the arms

    @property
    def spans(self) -> list[slice]:
        return spans(len(part.replicates) for part in self.parts)

    @cached_property
    def overfit(self) -> tuple[Floats | float, Floats | float]:
        """What the covariates multiply a variance by, and the share of the degrees of freedom that they leave."""
        if not np.any(self.covariates):
            return 1, 1
        samples = ((len(part.linearisation.samples), part.linearisation.sizes[0].units) for part in self.parts)
        degrees_of_freedom = sum(count * (units - 1) for count, units in samples)
        return formulas.overfit(np.maximum(degrees_of_freedom, 1), self.covariates, self.imbalance)


class Influence(NamedTuple):
    """What each unit adds to the error, as [group, unit], and how many units share each such value."""

    values: Floats
    counts: Floats


@dataclass(frozen=True)
class _Dependence:
    """How an estimate hangs on the values of one bootstrap."""

    part: Bootstrap
    used: NDArray[np.bool_]
    slope: Floats  # [used value, group]

    def of(self, values: Floats) -> Floats:
        return combined(self.slope[None], values if self.used.all() else values[self.used])[0]

    @property
    def sizes(self) -> list[EffectiveSize]:
        return [size for size, is_used in zip(self.part.linearisation.sizes, self.used, strict=True) if is_used]

    @property
    def variance(self) -> Floats:
        if len(self.slope) == 1:
            return self.slope[0] ** 2 * self.part.moments(int(self.used.argmax())).variance
        return spread_of(self.of(self.part.replicates)).variance


@dataclass(kw_only=True)
class Distribution:
    """Arrays have a value for each group, or are [group, resample]."""

    estimate: Floats
    values: Floats  # in each resample, defined or not
    magnitude: Floats  # of the figures that it was worked out from, which sets the size of its rounding errors
    error: Floats | None = None  # the sample's standard error by the delta method
    variances: Floats | None = None  # and each resample's, squared
    origin: Origin = field(default_factory=Origin)
    gradient: Floats = field(default_factory=lambda: np.zeros((0, 1)))

    @property
    def parts(self) -> list[Bootstrap]:
        return self.origin.parts

    @property
    def resamples(self) -> int:
        return self.values.shape[1]

    @cached_property
    def moments(self) -> Spread:
        return self._source[0].moments(self._source[1]) if self._source else spread_of(self.values)

    @property
    def t(self) -> Floats | None:
        """Each resample's, if the bootstrap has already worked that out."""
        return self._source[0].t if self._source else None

    @property
    def defined(self) -> Integers:
        """The number of resamples in which it has a value."""
        return self.moments.defined

    @cached_property
    def replicates(self) -> Floats:
        """With NaN wherever it has no value."""
        if (self.defined == self.resamples).all():
            return self.values
        return np.where(np.isfinite(self.values), self.values, np.nan)

    @cached_property
    def ordered(self) -> Floats:
        """The replicates in order, NaN last. Any that differ from the estimate or zero by rounding are put right."""
        ordered = np.sort(self.replicates)
        for row, estimate, tolerance in zip(ordered, self.estimate.tolist(), self.tolerance.tolist(), strict=True):
            for value in (estimate, 0):
                low, high = row.searchsorted([value - tolerance, value + tolerance])
                row[low:high] = value
        return ordered

    @cached_property
    def spread(self) -> Floats:
        """The bootstrap standard error."""
        return np.sqrt(self.moments.variance)

    @property
    def bias(self) -> Floats:
        return self.moments.mean - self.estimate

    @cached_property
    def tolerance(self) -> Floats:
        """A denominator that misses zero only by rounding gives a huge replicate, which must not set the scale."""
        scale = self.spread.copy()
        for group in np.flatnonzero(scale > 1e6 * self.magnitude):
            scale[group] = min(scale[group], 1e3 * np.nanquantile(abs(self.replicates[group]), 0.9))
        return 3e-14 * self.magnitude + 1e-11 * scale

    @cached_property
    def constant(self) -> bool:
        return bool(agreed(self.spread <= 3e-14 * self.magnitude))

    def is_usable(self, tail: float) -> bool:
        """Whether it has an estimate, and enough replicates that one lies beyond a bound, unless few were drawn."""
        if rule.few_resamples(self.resamples, tail):
            enough = self.defined >= max(self.resamples / 2, 2)
        else:
            enough = (self.defined > 1) & ((self.defined + 1) * tail > 1)
        return bool(agreed(np.isfinite(self.estimate) & ~np.isinf(self.spread) & enough))

    @cached_property
    def influence(self) -> list[Influence]:
        """By the jackknife, for each part."""
        centred = ((each, each.part.linearisation.jackknife.centred) for each in self._dependences)
        return [Influence(each.of(values), counts) for each, (values, counts) in centred]

    @cached_property
    def corrected_influence(self) -> list[Influence]:
        """The same for each independent sample, allowing for the units' leverage."""
        found: list[Influence] = []
        for each in self._dependences:
            values, counts = each.part.linearisation.influence
            influence = each.of(values)
            found += [Influence(influence[:, rows], counts[:, rows]) for rows in each.part.linearisation.samples]
        return found

    @cached_property
    def corrected_error(self) -> Floats:
        variance = sum(np.vecdot(values**2, counts) for values, counts in self.corrected_influence)
        return np.sqrt(variance * self.origin.overfit[0])

    @property
    def skewness(self) -> Floats:
        """Of the estimate, from the units as one sample: within a stratum of two, residuals are always symmetric."""
        second, third = np.zeros((2, len(self.estimate)))
        for each in self._dependences:
            counts = each.part.design.frequencies
            influence = each.of(each.part.linearisation.uncentred) / self.spread[:, None]
            influence -= (np.vecdot(influence, counts) / counts.sum(axis=-1))[:, None]
            second += np.vecdot(influence**2, counts)
            third += np.vecdot(influence**2 * influence, counts)
        return np.where(second > 0, third / second**1.5, 0)

    @cached_property
    def acceleration(self) -> Floats:
        """From the jackknife, as in SciPy, summed over independent samples; 0 where the jackknife does not move."""
        scaled, moves = self._scaled_influence
        second = sum(np.vecdot(values**2, counts) for values, counts in scaled)
        third = sum(np.vecdot(values**2 * values, counts) for values, counts in scaled)
        return np.where(moves, third / (6 * second**1.5), 0)

    @cached_property
    def jackknife_degrees_of_freedom(self) -> Floats:
        """Satterthwaite's, for the jackknife's variance: about n, and fewer under heavy tails."""
        scaled, moves = self._scaled_influence
        variance, noise = np.zeros((2, len(self.estimate)))
        for values, counts in scaled:
            squares = values**2
            total = np.vecdot(squares, counts)
            variance += total
            noise += np.vecdot((squares - (total / counts.sum(axis=-1))[:, None]) ** 2, counts)
        return np.where(moves & (noise > 0), np.maximum(2 * variance**2 / noise, 2), np.inf)

    @cached_property
    def range(self) -> Floats:
        """The least and the greatest replicate."""
        if (self.defined == self.resamples).all():
            return np.array([self.values.min(axis=-1), self.values.max(axis=-1)])
        return np.array([np.fmin.reduce(self.replicates, axis=-1), np.fmax.reduce(self.replicates, axis=-1)])

    @cached_property
    def extremes(self) -> Floats:
        """The range of one sample's replicates, with the resamples that repeat a single unit."""
        [each] = self._dependences
        design = each.part.design
        values = np.hstack([each.of(design.value(design.columns * design.units[:, None], False)), self.range.T])
        values[~np.isfinite(values)] = np.nan
        return np.array([np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)])

    @cached_property
    def small_sample(self) -> tuple[Floats, Floats]:
        """The factor by which the bootstrap's variance falls short, and Satterthwaite's degrees of freedom."""
        parts = self._dependences
        inflations = np.array([np.max([size.inflation for size in each.sizes], axis=0) for each in parts])
        degrees = np.array([np.min([size.degrees_of_freedom for size in each.sizes], axis=0) for each in parts])
        if len(parts) == 1:
            inflation, degrees_of_freedom = inflations[0], degrees[0]
        else:
            variances = np.fmax([each.variance for each in parts], 1e-150)
            inflation = (variances * inflations).sum(axis=0) / variances.sum(axis=0)
            degrees_of_freedom = satterthwaite((variances * inflations).T, degrees.T)
        factor, left = self.origin.overfit
        return inflation * factor, np.maximum(degrees_of_freedom * left, 1)

    @property
    def degrees_of_freedom(self) -> Floats:
        return self.small_sample[1]

    @cached_property
    def uneven(self) -> NDArray[np.bool_]:
        """Whether weights, leverage, strata, covariates or dependence cost degrees of freedom that matter."""
        costly = np.greater(self.origin.covariates, np.zeros(len(self.estimate)))
        for each in self._dependences:
            for size in each.sizes:
                costly |= size.degrees_of_freedom < 0.9 * (each.part.design.units - 1)
        return costly & (self.degrees_of_freedom <= _AMPLE) if costly.any() else costly

    @cached_property
    def _source(self) -> tuple[Bootstrap, int] | None:
        """The bootstrap and the value of it that these replicates are, unless they were derived."""
        for part, span in zip(self.parts, self.origin.spans, strict=True):
            rows = np.flatnonzero(self.gradient[span, 0])
            if len(rows) == 1 and np.may_share_memory(self.values, part.replicates[rows[0]]):
                return part, int(rows[0])
        return None

    @cached_property
    def _scaled_influence(self) -> tuple[list[Influence], NDArray[np.bool_]]:
        """Over its largest value, so that its powers cannot overflow, and whether that is more than rounding."""
        largest = np.max([abs(values).max(axis=-1) for values, _ in self.influence], axis=0)
        scaled = [Influence(values / largest[:, None], counts) for values, counts in self.influence]
        return scaled, np.isfinite(largest) & (largest > 1e-15 * self.magnitude)

    @cached_property
    def _dependences(self) -> list[_Dependence]:
        used = agreed(self.gradient != 0)
        parts = zip(self.parts, self.origin.spans, strict=True)
        return [
            _Dependence(part, used[span], self.gradient[span][used[span]]) for part, span in parts if used[span].any()
        ]


# What is known of one arm's metric, beside its distribution. Arrays have a value for each group.


@dataclass(frozen=True)
class QuantileSummary:
    share: float
    ecdfs: Ecdfs
    size: Floats  # the number of independent values that would place it as precisely
    support: Floats  # the same if each unit's values were all alike, which bounds what its tail can show


@dataclass(frozen=True, kw_only=True)
class MetricSummary:
    family: str  # mean, spread, regression, trimmed, quantile, steps, biased or other
    scheme: str
    seeds: Seeds
    units: Floats  # the effective number
    nonzero: Floats  # the effective number that have an event, or a value other than zero
    cell_size: Floats  # units in a cell, on average
    limits: tuple[Floats | float, Floats | float] | None  # the values that it can take, where those are known
    contrast: bool  # whether it sets some rows against others, so that either tail may be the long one
    has_pole: bool  # whether it divides by a figure that noise can take near zero
    signed: NDArray[np.bool_]  # in a comparison, whether it can be negative
    events: Events | None  # where the data has two values
    labels: tuple[float, float] | None  # for an AUC, the effective numbers of positives and negatives
    quantiles: tuple[QuantileSummary, ...]
    by_rank: bool  # whether it is one quantile, whose bounds are values of the sample
