"""A bootstrap distribution: what every interval method and flag reads."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from duckboot.inference import formulas
from duckboot.resampling.bootstrap import Bootstrap
from duckboot.resampling.effective import satterthwaite
from duckboot.support.arrays import Floats, spans
from duckboot.support.caching import cached_property

_AMPLE = 100  # degrees of freedom beyond which their number no longer matters


@dataclass
class Joint:
    """Several estimates and their replicates, as functions of independent bootstraps.

    `gradient` is their derivative with respect to the values of all the `parts`, in order.
    """

    estimate: Floats
    replicates: Floats
    parts: list[Bootstrap]
    gradient: Floats
    covariance: Floats | None
    covariances: Floats | None
    covariates: int = 0  # how many were fitted to the same data
    imbalance: float = 0  # the chi-squared of their differences between the arms

    @classmethod
    def of(cls, parts: list[Bootstrap]) -> "Joint":
        estimate = np.concatenate([part.design.estimate for part in parts])
        if len(parts) == 1:
            [part] = parts
            return cls(estimate, part.replicates, parts, np.eye(len(estimate)), part.covariance, part.covariances)
        replicates, size = np.vstack([part.replicates for part in parts]), len(estimate)
        for part, span in zip(parts, _spans(parts), strict=True):
            part.replicates = replicates[span]  # not held twice
        if parts[0].covariances is None:
            return cls(estimate, replicates, parts, np.eye(size), None, None)
        covariance, covariances = np.zeros((size, size)), np.zeros((size, *replicates.shape))
        for part, span in zip(parts, _spans(parts), strict=True):
            covariance[span, span], covariances[span, span] = part.covariance, part.covariances
        return cls(estimate, replicates, parts, np.eye(size), covariance, covariances)

    def taken(self, rows: list[int]) -> "Joint":
        """Some of the estimates. An undefined one that is left out cannot spoil them."""
        if rows == list(range(len(self.estimate))):
            return self
        square = np.ix_(rows, rows)
        covariance, covariances = (
            each if each is None else each[square] for each in (self.covariance, self.covariances)
        )
        own = replace(self, estimate=self.estimate[rows], replicates=self.replicates[rows])
        return replace(own, gradient=self.gradient[rows], covariance=covariance, covariances=covariances)

    @cached_property
    def corrected_covariance(self) -> Floats:
        """From the units' influences, allowing for their leverage."""
        covariance = np.zeros((len(self.estimate), len(self.estimate)))
        for part, span in zip(self.parts, _spans(self.parts), strict=True):
            (values, counts), slope = part.linearisation.influence, self.gradient[:, span]
            used = slope.any(axis=0)
            influence = slope[:, used] @ values[used]
            covariance += (influence * counts) @ influence.T
        return covariance * _overfit(self.parts, self.covariates, self.imbalance)[0]

    def mapped(self, estimate: Floats, replicates: Floats, slope: Floats, slopes: Floats | None = None) -> "Joint":
        """A function of the estimates, given its derivative on the sample and, if that differs, on each resample."""
        covariance = covariances = None
        if self.covariance is not None and self.covariances is not None:
            each = np.broadcast_to(slope[..., None] if slopes is None else slopes, (*slope.shape, replicates.shape[1]))
            covariance = slope @ self.covariance @ slope.T
            covariances = np.einsum("isb,jsb->ijb", np.einsum("irb,rsb->isb", each, self.covariances), each)
        gradient = slope @ self.gradient
        return Joint(
            estimate, replicates, self.parts, gradient, covariance, covariances, self.covariates, self.imbalance
        )

    def contrast(self, *coefficients: float) -> "Distribution":
        slope = np.array([coefficients], dtype=float)
        return self.mapped(slope @ self.estimate, slope @ self.replicates, slope).scalar(0, abs(self.estimate).max())

    def scalar(self, row: int = 0, magnitude: float | None = None) -> "Distribution":
        values, estimate = self.replicates[row], float(self.estimate[row])
        defined = np.isfinite(values)
        kept = slice(None) if defined.all() else defined
        errors = None if self.covariances is None else np.sqrt(np.maximum(self.covariances[row, row, kept], 0))
        error = None if self.covariance is None else math.sqrt(max(self.covariance[row, row], 0))
        size = abs(estimate) if magnitude is None else magnitude
        origin = self.parts, self.gradient[row], self.covariates, self.imbalance
        return Distribution(estimate, values[kept], len(values), size, error, errors, *origin)


@dataclass
class Distribution:
    estimate: float
    replicates: Floats  # those that are defined
    resamples: int
    magnitude: float  # of the figures that it was worked out from, which sets the size of its rounding errors
    error: float | None  # the sample's standard error by the delta method
    errors: Floats | None  # and each resample's
    parts: list[Bootstrap]
    gradient: Floats
    covariates: int = 0
    imbalance: float = 0

    @cached_property
    def ordered(self) -> Floats:
        """The replicates in order, with those that differ from the estimate or from zero only by rounding put right."""
        ordered = np.sort(self.replicates)
        for value in (self.estimate, 0):
            low, high = np.searchsorted(ordered, [value - self.tolerance, value + self.tolerance])
            ordered[low:high] = value
        return ordered

    @cached_property
    def spread(self) -> float:
        """The bootstrap standard error."""
        return math.sqrt(_variance(self.replicates)) if len(self.replicates) > 1 else math.nan

    @cached_property
    def tolerance(self) -> float:
        return 3e-14 * self.magnitude + 1e-11 * self.spread

    @property
    def constant(self) -> bool:
        return self.spread <= 3e-14 * self.magnitude

    @cached_property
    def influence(self) -> list[tuple[Floats, Floats]]:
        """For each part, what each of its units adds to the error, and how many units share each value."""
        centred = ((part.linearisation.jackknife.centred, used, slope) for part, used, slope in self._slopes)
        return [(slope @ values[used], counts) for (values, counts), used, slope in centred]

    @cached_property
    def corrected_influence(self) -> list[tuple[Floats, Floats]]:
        """The same for each independent sample, allowing for the units' leverage."""
        found: list[tuple[Floats, Floats]] = []
        for part, used, slope in self._slopes:
            values, counts = part.linearisation.influence
            influence = slope @ values[used]
            found += [(influence[rows], counts[rows]) for rows in part.linearisation.samples]
        return found

    @cached_property
    def corrected_error(self) -> float:
        variance = sum(influence**2 @ counts for influence, counts in self.corrected_influence)
        return math.sqrt(variance * _overfit(self.parts, self.covariates, self.imbalance)[0])

    @property
    def skewness(self) -> float:
        """Of the estimate, from the units as one sample: within a stratum of two, residuals are always symmetric."""
        second = third = 0.0
        for part, used, slope in self._slopes:
            influence, counts = slope @ part.linearisation.uncentred[used] / self.spread, part.design.frequencies
            influence -= influence @ counts / counts.sum()
            second, third = second + float(influence**2 @ counts), third + float(influence**3 @ counts)
        return third / second**1.5 if second > 0 else 0

    @cached_property
    def acceleration(self) -> float:
        """From the jackknife, as in SciPy, summed over independent samples; 0 where the jackknife does not move."""
        largest = max(abs(values).max() for values, _ in self.influence)
        if not math.isfinite(largest) or largest <= 1e-15 * self.magnitude:
            return 0
        second, third = (sum((u / largest) ** power @ counts for u, counts in self.influence) for power in (2, 3))
        return float(third / (6 * second**1.5))

    @cached_property
    def variance_freedom(self) -> float:
        """Satterthwaite's degrees of freedom for the jackknife's variance: about n, and fewer under heavy tails."""
        largest = max(abs(values).max() for values, _ in self.influence)
        variance = noise = 0.0
        for values, counts in self.influence:
            squares = (values / largest) ** 2
            variance += squares @ counts
            noise += (squares - squares @ counts / counts.sum()) ** 2 @ counts
        return max(float(2 * variance**2 / noise), 2) if noise > 0 and largest > 1e-15 * self.magnitude else math.inf

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The range of one sample's replicates, with the resamples that repeat a single unit."""
        [(part, used, slope)] = self._slopes
        alone = slope @ part.design.value(part.design.columns * part.design.units, False)[used]
        values = np.concatenate([self.replicates, alone[np.isfinite(alone)]])
        return float(values.min()), float(values.max())

    @cached_property
    def small_sample(self) -> tuple[float, float]:
        """The factor by which the bootstrap's variance falls short, and Satterthwaite's degrees of freedom."""
        variances, freedoms, resampled = [], [], 0.0
        for part, used, slope in self._slopes:
            sizes = [size for size, is_used in zip(part.linearisation.sizes, used, strict=True) if is_used]
            variance = 1 if len(self._slopes) == 1 else _variance(np.dot(slope, part.replicates[used]))
            variance = variance if variance > 0 else 1e-150
            resampled += variance
            variances.append(variance * max(size.inflation for size in sizes))
            freedoms.append(min(size.degrees_of_freedom for size in sizes))
        freedom = float(satterthwaite(np.array(variances), np.array(freedoms))) if freedoms[1:] else freedoms[0]
        factor, left = _overfit(self.parts, self.covariates, self.imbalance)
        return sum(variances) / resampled * factor, max(freedom * left, 1)

    @property
    def degrees_of_freedom(self) -> float:
        return self.small_sample[1]

    @cached_property
    def uneven(self) -> bool:
        """Whether weights, leverage, strata, covariates or dependence cost degrees of freedom that matter."""
        costly = self.covariates > 0 or any(
            size.degrees_of_freedom < 0.9 * (part.design.units - 1)
            for part, used, _ in self._slopes
            for size, is_used in zip(part.linearisation.sizes, used, strict=True)
            if is_used
        )
        return costly and self.degrees_of_freedom <= _AMPLE

    @cached_property
    def _slopes(self) -> list[tuple[Bootstrap, NDArray[np.bool_], Floats]]:
        slopes = ((part, self.gradient[span]) for part, span in zip(self.parts, _spans(self.parts), strict=True))
        return [(part, slope != 0, slope[slope != 0]) for part, slope in slopes if slope.any()]


def _overfit(parts: list[Bootstrap], covariates: int, imbalance: float) -> tuple[float, float]:
    if not covariates:
        return 1, 1
    freedom = sum(len(part.linearisation.samples) * (part.linearisation.sizes[0].units - 1) for part in parts)
    factor, left = formulas.overfit(max(freedom, 1), covariates, imbalance)
    return float(factor), float(left)


def _spans(parts: list[Bootstrap]) -> list[slice]:
    return spans(len(part.replicates) for part in parts)


def _variance(values: Floats) -> float:
    """Of those that are defined. NumPy's own takes several times as long."""
    centred = values - values.sum() / len(values)
    if math.isnan(squares := float(centred @ centred)) and not (defined := np.isfinite(values)).all():
        return _variance(values[defined]) if defined.any() else math.nan
    return squares / max(len(values) - 1, 1)
