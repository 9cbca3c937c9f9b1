"""CUPED: each arm's metric, adjusted for how far its covariates lie from those of all the arms."""

from dataclasses import dataclass, replace

import numpy as np

from duckboot.inference.estimates import Estimates
from duckboot.support.arrays import Floats, spans


def adjust_for_covariates(arms: Estimates, sizes: Floats) -> Estimates:
    """Each arm brings its metric, then its covariates' means; what comes back is each arm's metric alone.

    `sizes` is [arm, group]. A resample that has its own covariances has its own coefficients.
    """
    overall = arms.resampled_covariance if arms.covariance is None else arms.covariance
    fit = CovariateFit.of(arms.estimate, overall, sizes)
    slope = fit.slopes(overall[..., None])
    each = slope if arms.covariances is None else fit.slopes(arms.covariances)
    covariates, imbalance = fit.imbalance(arms.estimate, overall)
    arms = replace(arms, origin=replace(arms.origin, covariates=covariates, imbalance=imbalance))
    estimate, replicates = (slope[..., 0] * arms.estimate).sum(axis=1), (each * arms.replicates).sum(axis=1)
    return arms.mapped(estimate, replicates, slope[..., 0], None if each is slope else each)


@dataclass(frozen=True)
class CovariateFit:
    """One regression within all the arms."""

    arms: list[slice]  # where each one's metric and covariates lie among the estimates
    shares: Floats  # [arm, group]
    scales: Floats  # [group, covariate]: one over its error, or 0 if it does not vary

    @classmethod
    def of(cls, estimate: Floats, covariance: Floats, sizes: Floats) -> "CovariateFit":
        width, shares = len(estimate) // len(sizes), sizes / sizes.sum(axis=0)
        arms, variances = spans([width] * len(sizes)), np.diagonal(covariance).T
        errors = np.sqrt(sum(variances[arm] * share**2 for arm, share in zip(arms, shares, strict=True)))[1:]
        return cls(arms, shares, np.where(errors > 1e-13 * abs(estimate[1:width]), 1 / errors, 0).T)

    def slopes(self, covariances: Floats) -> Floats:
        """The adjusted metrics' derivatives, as [arm, estimate, group, resample]."""
        count, scales = len(self.arms), self.scales[:, None, :]
        each = zip(self.arms, self.shares[..., None], strict=True)
        within = np.sum([covariances[arm, arm] * share**2 for arm, share in each], axis=0)
        within = np.nan_to_num(within.transpose(2, 3, 0, 1), copy=False)
        # The ridge lets covariates repeat one another, or be constant in a resample.
        gram = within[..., 1:, 1:] * scales[..., None] * scales[..., None, :] + 1e-6 * np.eye(scales.shape[-1])
        beta = np.linalg.solve(gram, within[..., 1:, :1] * scales[..., None])[..., 0] * scales
        slope = np.zeros((count, count, 1 + beta.shape[-1], *beta.shape[:2]))
        slope[:, :, 0] = np.eye(count)[..., None, None]
        slope[:, :, 1:] = (self.shares - np.eye(count)[..., None])[:, :, None, :, None] * beta.transpose(2, 0, 1)
        return slope.reshape(count, -1, *beta.shape[:2])

    def imbalance(self, estimate: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The number of covariates that count, and the chi-squared of their gaps between the first two arms."""
        first, second = (np.eye(len(estimate))[arm][1:] for arm in self.arms[:2])
        contrasts = (first - second) * self.scales[..., None]
        gaps = np.vecdot(contrasts, estimate.T[:, None])
        noise = np.nan_to_num(contrasts @ covariance.transpose(2, 0, 1) @ contrasts.mT)
        inverse = np.linalg.pinv(noise, 1e-9, hermitian=True)
        return np.trace(inverse @ noise, axis1=1, axis2=2).round(), np.vecdot(gaps, np.vecdot(inverse, gaps[:, None]))
