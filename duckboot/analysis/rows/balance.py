"""Whether two arms are alike in what should not differ: their covariates and, for a permutation test, their spreads."""

from dataclasses import replace

import numpy as np

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.resampled import Resampled
from duckboot.analysis.job import Balance
from duckboot.inference import diagnostics
from duckboot.inference.distribution import Distribution
from duckboot.inference.estimates import Estimates
from duckboot.resampling.batch import only_group
from duckboot.resampling.bootstrap import Bootstrap
from duckboot.resampling.linearisation import Linearisation
from duckboot.support.arrays import Floats


def of_covariates(run: Resampled) -> list[list[Balance]]:
    """For each group, a test of each covariate's mean, and of its share of NULLs, that varies.

    Strata are already allowed for.
    """
    arm = run.arms[0]
    estimates, first = run.estimates, len(arm.statistic.names)
    if not all(part.design.linear for part in run.parts):
        estimates, first = _covariates_alone(run), 0
    sizes = [size for part in estimates.origin.parts for size in part.linearisation.sizes]
    found: list[list[Balance]] = [[] for _ in arm.units]
    for position, covariate in enumerate(arm.covariates):
        rows = [each * (first + len(arm.covariates)) + first + position for each in range(len(run.arms))]
        means, units = estimates.select(rows), np.array([sizes[row].units for row in rows])
        t = diagnostics.balance_t(means.estimate.T, means.corrected_covariance.T, units.T)
        degrees_of_freedom = np.min([sizes[row].degrees_of_freedom for row in rows], axis=0)
        varies = means.corrected_covariance.any(axis=(0, 1)) | (means.estimate[0] != means.estimate[1])
        for group in np.flatnonzero(varies):
            test = Balance(covariate.metric.name, bool(position % 2), float(t[group]), float(degrees_of_freedom[group]))
            found[group].append(test)
    return found


def _covariates_alone(run: Resampled) -> Estimates:
    """Their jackknife follows from sums, where the metric's would evaluate it hundreds of times."""
    covariates, parts = [each for arm in run.arms for each in arm.covariates], []
    for design in (part.design for part in run.parts):
        members = tuple(each for each in design.members if any(each.statistic is own for own in covariates))
        parts.append(Bootstrap(Linearisation(replace(design, members=members)), np.zeros((len(members), 1, 0))))
    return Estimates.of(parts)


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
