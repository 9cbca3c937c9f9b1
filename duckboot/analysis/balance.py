"""Whether two arms are alike in what should not differ: their covariates and, for a permutation test, their spreads."""

import numpy as np

from duckboot.analysis.arms import Arm
from duckboot.analysis.job import Balance
from duckboot.analysis.resampled import Resampled, rows_of
from duckboot.inference import diagnostics
from duckboot.inference.distribution import Distribution
from duckboot.resampling.batch import only_group
from duckboot.support.arrays import Floats


def of_covariates(run: Resampled) -> list[list[Balance]]:
    """For each group, a test of each covariate's mean, and of its share of NULLs, that varies.

    Strata are already allowed for.
    """
    arm = run.arms[0]
    sizes = [size for part in run.parts for size in part.linearisation.sizes]
    found: list[list[Balance]] = [[] for _ in arm.units]
    for position, covariate in enumerate(arm.covariates):
        rows = rows_of(run.arms, len(arm.statistic.names) + position)
        means, units = run.estimates.taken(rows), np.array([sizes[row].units for row in rows])
        t = diagnostics.balance_t(means.estimate.T, means.corrected_covariance.T, units.T)
        degrees_of_freedom = np.min([sizes[row].degrees_of_freedom for row in rows], axis=0)
        varies = means.corrected_covariance.any(axis=(0, 1)) | (means.estimate[0] != means.estimate[1])
        for group in np.flatnonzero(varies):
            test = Balance(covariate.metric.name, bool(position % 2), float(t[group]), float(degrees_of_freedom[group]))
            found[group].append(test)
    return found


def spreads_differ(arms: list[Arm], alone: list[Distribution]) -> bool:
    """In one group. `alone` has each arm's own distribution."""
    measures = []
    for arm, d in zip(arms, alone, strict=True):
        residuals, counts = _residuals(arm, d)
        size = counts.sum()
        residuals = residuals - np.quantile(residuals, 0.5, weights=counts, method="inverted_cdf")
        measures.append([abs(residuals) @ counts / size, residuals**2 @ counts / size, size])
    return bool(diagnostics.spreads_differ(*np.array(measures).T))


def _residuals(arm: Arm, d: Distribution) -> tuple[Floats, Floats]:
    """The jackknife of a quantile hardly moves, so there the values stand in."""
    if arm.statistic.quantiles:
        points = arm.statistic.quantiles[0].points
        return points.values, points.frequencies[points.owners]
    influence, counts = map(only_group, max(d.corrected_influence, key=lambda each: np.vdot(each[0] ** 2, each[1])))
    return influence * (1 if arm.statistic.is_total else counts.sum()), counts
