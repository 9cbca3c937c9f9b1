"""`Estimates` holds several estimates with their joint replicates: the arms of a comparison, or functions of them."""

from dataclasses import dataclass, replace

import numpy as np

from duckboot.inference.distribution import Distribution, Origin
from duckboot.resampling.batch import cross_products, linear_combinations
from duckboot.resampling.bootstrap import Bootstrap
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property


@dataclass
class Estimates:
    """These estimates share their resamples, so any function of them has replicates and a standard error too."""

    estimate: Floats  # [value, group]
    replicates: Floats  # [value, group, resample]
    origin: Origin
    gradient: Floats  # [value, origin's value, group]: the derivatives in the values of all the origin's parts
    covariance: Floats | None  # [value, value, group], by the delta method
    covariances: Floats | None  # [value, value, group, resample]: the same within each resample

    @classmethod
    def of(cls, parts: list[Bootstrap]) -> "Estimates":
        """Return the values of independent bootstraps, laid end to end, with no covariance between two bootstraps.

        Each part's replicates become a view of the joined array, so that they are not held in memory twice.

        Each of the `parts` is the bootstrap of one design: one arm, or several arms that share units. Joined, they give
        the replicates of a difference or a lift.
        """
        estimate, origin = np.concatenate([part.design.estimate for part in parts]), Origin(parts)
        size, groups = estimate.shape
        gradient = np.repeat(np.eye(size)[..., None], groups, axis=-1)
        if len(parts) == 1:
            [part] = parts
            return cls(estimate, part.replicates, origin, gradient, part.covariance, part.covariances)
        replicates = np.concatenate([part.replicates for part in parts])
        for part, span in zip(parts, origin.spans, strict=True):
            part.replicates = replicates[span]
        if parts[0].covariances is None:
            return cls(estimate, replicates, origin, gradient, None, None)
        covariance, covariances = np.zeros((size, *estimate.shape)), np.zeros((size, *replicates.shape))
        for part, span in zip(parts, origin.spans, strict=True):
            covariance[span, span], covariances[span, span] = part.covariance, part.covariances
        return cls(estimate, replicates, origin, gradient, covariance, covariances)

    @classmethod
    def of_replicates(cls, estimate: Floats, replicates: Floats) -> "Estimates":
        """Return estimates of which only the replicates are known, with no bootstrap behind them."""
        size, groups = estimate.shape
        return cls(estimate, replicates, Origin(), np.zeros((size, 0, groups)), None, None)

    def select(self, rows: list[int]) -> "Estimates":
        """Return only the estimates at these positions, so that a NaN among the others cannot spoil their sums."""
        if rows == list(range(len(self.estimate))):
            return self
        square = np.ix_(rows, rows)
        return replace(
            self,
            estimate=self.estimate[rows],
            replicates=self.replicates[rows],
            gradient=self.gradient[rows],
            covariance=None if self.covariance is None else self.covariance[square],
            covariances=None if self.covariances is None else self.covariances[square],
        )

    @cached_property
    def corrected_covariance(self) -> Floats:
        """Return the covariance, as [value, value, group], from the cross products of the units' influence values.

        Like `Distribution.corrected_error`, it allows for the units' leverage and for any covariates' fit.
        """
        covariance = np.zeros((len(self.estimate), *self.estimate.shape))
        for part, span in zip(self.origin.parts, self.origin.spans, strict=True):
            part_influence, counts = part.linearisation.influence
            slope = self.gradient[:, span]
            used = slope.any(axis=(0, 2))
            influence = linear_combinations(slope[:, used], part_influence[used])
            covariance += cross_products(influence, influence, counts)
        overfit_factor, _ = self.origin.overfit
        return covariance * overfit_factor

    @property
    def resampled_covariance(self) -> Floats:
        """Return the replicates' covariance, as [value, value, group], over the resamples in which all are finite."""
        defined = np.isfinite(self.replicates).all(axis=0)
        counts = defined.sum(axis=-1)
        values = np.where(defined, self.replicates, 0)
        values = np.where(defined, values - (values.sum(axis=-1) / counts)[..., None], 0)
        return cross_products(values, values, np.ones(1)) / (counts - 1)

    def transform(
        self, estimate: Floats, replicates: Floats, slope: Floats, slopes: Floats | None = None
    ) -> "Estimates":
        """Return functions of these estimates, given their values on the sample and on each resample.

        `slope` has their derivatives J on the sample, as [new value, old value, group]. `slopes` adds an axis of
        resamples, if the derivatives differ between those. Each covariance Σ becomes J Σ Jᵀ, by the delta method.
        """
        # In the subscripts, v and w are new values, a and c old ones, t the origin's, g a group and b a resample.
        covariance = covariances = None
        if self.covariance is not None and self.covariances is not None:
            covariance = np.einsum("vag,acg,wcg->vwg", slope, self.covariance, slope)
            if slopes is None:
                slopes = slope[..., None]
            covariances = np.einsum("vcgb,wcgb->vwgb", np.einsum("vagb,acgb->vcgb", slopes, self.covariances), slopes)
        gradient = np.einsum("vag,atg->vtg", slope, self.gradient)
        return Estimates(estimate, replicates, self.origin, gradient, covariance, covariances)

    def contrast(self, *coefficients: float) -> Distribution:
        """Return the distribution of a linear combination of the estimates: (1, −1) gives a difference."""
        slope = np.repeat(np.array([coefficients], float)[..., None], self.estimate.shape[1], axis=-1)
        combination = self.transform(
            (slope * self.estimate).sum(axis=1), linear_combinations(slope, self.replicates), slope
        )
        return combination.distribution(0, magnitude=abs(self.estimate).max(axis=0))

    def distribution(self, row: int = 0, magnitude: Floats | None = None) -> Distribution:
        """Return the distribution of one estimate.

        `magnitude` sets the size of its rounding errors, where it was worked out from figures larger than itself.
        """
        return Distribution(
            estimate=self.estimate[row],
            values=self.replicates[row],
            magnitude=abs(self.estimate[row]) if magnitude is None else magnitude,
            error=None if self.covariance is None else np.sqrt(np.maximum(self.covariance[row, row], 0)),
            variances=None if self.covariances is None else self.covariances[row, row],
            origin=self.origin,
            gradient=self.gradient[row],
        )
