"""CUPED adjusts each arm's metric for how far its covariates lie from those of all the arms (Deng et al., 2013).

    adjusted metric = metric − β · (the arm's covariate means − the covariate means of all the arms)

The coefficients β come from one regression within the arms, which is read from the estimates' covariance. So any metric
that has a covariance with the covariates' means can be adjusted.
"""

from dataclasses import replace

import numpy as np

from duckboot.inference.estimates import Estimates
from duckboot.support.arrays import Floats, spans
from duckboot.support.records import record

_CONSTANT_COVARIATE = 1e-13  # a covariate whose error is under this share of its mean varies only by rounding
_RIDGE = 1e-6  # added to variances of about 1, so that covariates may repeat one another, or be constant in a resample
_RANK_TOLERANCE = 1e-9  # a direction with under this share of the largest variance only repeats other covariates


def adjust_for_covariates(arms: Estimates, sizes: Floats) -> Estimates:
    """Return each arm's adjusted metric, one estimate for each arm.

    `arms` holds, for each arm in turn, its metric and then its covariates' means. `sizes` has the units, as
    [arm, group]. A resample that has its own covariances gets its own coefficients, so their noise is in the interval.

    This is CUPED: the metric less β times the gap between the arm's covariate means and those of all the arms. It
    removes the noise that the covariates explain.
    """
    covariance = arms.resampled_covariance if arms.covariance is None else arms.covariance
    fit = CovariateFit.of(arms.estimate, covariance, sizes)
    sample_slopes = fit.slopes(covariance[..., None])
    resample_slopes = None if arms.covariances is None else fit.slopes(arms.covariances)
    covariates, imbalance = fit.imbalance(arms.estimate, covariance)
    arms = replace(arms, origin=replace(arms.origin, covariates=covariates, imbalance=imbalance))
    estimate = (sample_slopes[..., 0] * arms.estimate).sum(axis=1)
    replicates = ((sample_slopes if resample_slopes is None else resample_slopes) * arms.replicates).sum(axis=1)
    return arms.transform(estimate, replicates, sample_slopes[..., 0], resample_slopes)


@record
class CovariateFit:
    """This is the regression of a metric on its covariates within all the arms, for any covariance of the estimates."""

    arms: list[slice]  # where each arm's metric and covariates lie among the estimates
    shares: Floats  # [arm, group]: each arm's share of the units
    scales: Floats  # [group, covariate]: one over the standard error of the overall mean, or 0 if it does not vary

    @classmethod
    def of(cls, estimate: Floats, covariance: Floats, sizes: Floats) -> "CovariateFit":
        """Return the regression's layout, with scales that make it the same in any units of the covariates.

        `estimate` has, for each arm in turn, its metric and then its covariates' means, and `sizes` has the arms'
        units. A covariate that varies only by rounding gets a scale of 0, which leaves it out of the fit.
        """
        per_arm, shares = len(estimate) // len(sizes), sizes / sizes.sum(axis=0)
        arms, variances = spans([per_arm] * len(sizes)), np.diagonal(covariance).T
        overall_variances = sum(variances[arm] * share**2 for arm, share in zip(arms, shares, strict=True))
        errors = np.sqrt(overall_variances)[1:]
        varies = errors > _CONSTANT_COVARIATE * abs(estimate[1:per_arm])
        return cls(arms, shares, np.where(varies, 1 / errors, 0).T)

    def slopes(self, covariances: Floats) -> Floats:
        """Return the weight of each estimate in each arm's adjusted metric, as [arm, estimate, group, resample].

        1. The arms' covariances of means, each times its squared share of the units, add up to a multiple of the
           units' pooled covariance within the arms.
        2. β solves the normal equations in that covariance, on the scaled covariates and with a small ridge.
        3. An arm's own metric has the weight 1. Each arm's covariates have β × that arm's share, less β for its own.
        """
        arm_count, (groups, covariates), resamples = len(self.arms), self.scales.shape, covariances.shape[-1]
        arms_and_shares = zip(self.arms, self.shares[..., None], strict=True)
        within = np.sum([covariances[arm, arm] * share**2 for arm, share in arms_and_shares], axis=0)

        varying = np.flatnonzero(self.scales.any(axis=0))  # the others keep a β of 0
        scales = self.scales.T[varying, :, None]
        gram = np.nan_to_num(within[np.ix_(1 + varying, 1 + varying)]) * scales * scales[:, None]
        gram[np.diag_indices(len(varying))] += _RIDGE
        beta = np.zeros((covariates, groups, resamples))
        beta[varying] = _solve(gram, np.nan_to_num(within[1 + varying, 0]) * scales) * scales

        own_arm = np.eye(arm_count)
        slopes = np.zeros((arm_count, arm_count, 1 + covariates, groups, resamples))
        slopes[:, :, 0] = own_arm[..., None, None]
        slopes[:, :, 1:] = (self.shares - own_arm[..., None])[:, :, None, :, None] * beta
        return slopes.reshape(arm_count, -1, groups, resamples)

    def imbalance(self, estimate: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """Return each group's number of distinct covariates, and the χ² of their gaps between the first two arms.

        With gaps g of covariance V, the number is the rank of V, and the χ² is gᵀ V⁺ g by the pseudo-inverse. The two
        set the cost of the fit, in `formulas.overfit`.
        """
        first, second = (np.eye(len(estimate))[arm][1:] for arm in self.arms[:2])
        contrasts = (first - second) * self.scales[..., None]
        gaps = np.vecdot(contrasts, estimate.T[:, None])
        gap_covariance = np.nan_to_num(contrasts @ covariance.transpose(2, 0, 1) @ contrasts.mT)
        inverse = np.linalg.pinv(gap_covariance, _RANK_TOLERANCE, hermitian=True)
        rank = np.trace(inverse @ gap_covariance, axis1=1, axis2=2).round()
        return rank, np.vecdot(gaps, np.vecdot(inverse, gaps[:, None]))


def _solve(gram: Floats, targets: Floats) -> Floats:
    """Return x[i, ...] such that gram[i, j, ...] x = targets[i, ...], by Gaussian elimination. Both are overwritten.

    Each resample has a tiny system of its own, which `np.linalg.solve` would hand to LAPACK one at a time. The matrices
    are positive definite, so no pivoting is needed.
    """
    for row in range(len(gram) - 1):
        factors = gram[row + 1 :, row] / gram[row, row]
        gram[row + 1 :, row + 1 :] -= factors[:, None] * gram[row, row + 1 :]
        targets[row + 1 :] -= factors * targets[row]
    for row in reversed(range(len(gram))):
        targets[row] /= gram[row, row]
        targets[:row] -= gram[:row, row] * targets[row]
    return targets
