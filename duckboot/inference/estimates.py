"""Several estimates with their replicates: the arms of a comparison, and functions of them."""

from dataclasses import dataclass, replace

import numpy as np

from duckboot.inference.distribution import Distribution, Origin
from duckboot.resampling.batch import combined, cross_products
from duckboot.resampling.bootstrap import Bootstrap
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property


@dataclass
class Estimates:
    """Arrays are [value, group] and [value, group, resample]. Covariances have two axes of values."""

    estimate: Floats
    replicates: Floats
    origin: Origin
    gradient: Floats  # with respect to the values of all the origin's parts, in order: [value, their value, group]
    covariance: Floats | None
    covariances: Floats | None

    @classmethod
    def of(cls, parts: list[Bootstrap]) -> "Estimates":
        """The values of independent bootstraps."""
        estimate, origin = np.concatenate([part.design.estimate for part in parts]), Origin(parts)
        size, groups = estimate.shape
        gradient = np.repeat(np.eye(size)[..., None], groups, axis=-1)
        if len(parts) == 1:
            [part] = parts
            return cls(estimate, part.replicates, origin, gradient, part.covariance, part.covariances)
        replicates = np.concatenate([part.replicates for part in parts])
        for part, span in zip(parts, origin.spans, strict=True):
            part.replicates = replicates[span]  # not held twice
        if parts[0].covariances is None:
            return cls(estimate, replicates, origin, gradient, None, None)
        covariance, covariances = np.zeros((size, *estimate.shape)), np.zeros((size, *replicates.shape))
        for part, span in zip(parts, origin.spans, strict=True):
            covariance[span, span], covariances[span, span] = part.covariance, part.covariances
        return cls(estimate, replicates, origin, gradient, covariance, covariances)

    def select(self, rows: list[int]) -> "Estimates":
        """Some of the estimates. An undefined one that is left out cannot spoil them."""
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
        """From the units' influences, allowing for their leverage."""
        covariance = np.zeros((len(self.estimate), *self.estimate.shape))
        for part, span in zip(self.origin.parts, self.origin.spans, strict=True):
            (values, counts), slope = part.linearisation.influence, self.gradient[:, span]
            used = slope.any(axis=(0, 2))
            influence = combined(slope[:, used], values[used])
            covariance += cross_products(influence, influence, counts)
        return covariance * self.origin.overfit[0]

    @property
    def resampled_covariance(self) -> Floats:
        """Over the resamples in which all are defined."""
        defined = np.isfinite(self.replicates).all(axis=0)
        counts = defined.sum(axis=-1)
        values = np.where(defined, self.replicates, 0)
        values -= (values.sum(axis=-1) / counts)[..., None]
        return cross_products(values, values, np.ones(1)) / (counts - 1)

    def mapped(self, estimate: Floats, replicates: Floats, slope: Floats, slopes: Floats | None = None) -> "Estimates":
        """A function of the estimates, given its derivative on the sample and, if that differs, on each resample."""
        covariance = covariances = None
        if self.covariance is not None and self.covariances is not None:
            covariance = np.einsum("vag,acg,wcg->vwg", slope, self.covariance, slope)
            each = slope[..., None] if slopes is None else slopes
            covariances = np.einsum("vcgb,wcgb->vwgb", np.einsum("vagb,acgb->vcgb", each, self.covariances), each)
        gradient = np.einsum("vag,atg->vtg", slope, self.gradient)
        return Estimates(estimate, replicates, self.origin, gradient, covariance, covariances)

    def contrast(self, *coefficients: float) -> Distribution:
        slope = np.repeat(np.array([coefficients], float)[..., None], self.estimate.shape[1], axis=-1)
        estimate = (slope * self.estimate).sum(axis=1)
        return self.mapped(estimate, combined(slope, self.replicates), slope).distribution(
            0, abs(self.estimate).max(axis=0)
        )

    def distribution(self, row: int = 0, magnitude: Floats | None = None) -> Distribution:
        return Distribution(
            estimate=self.estimate[row],
            values=self.replicates[row],
            magnitude=abs(self.estimate[row]) if magnitude is None else magnitude,
            error=None if self.covariance is None else np.sqrt(np.maximum(self.covariance[row, row], 0)),
            variances=None if self.covariances is None else self.covariances[row, row],
            origin=self.origin,
            gradient=self.gradient[row],
        )
