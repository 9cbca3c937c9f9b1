"""Whether two arms are alike in what should not differ: their covariates and, for a permutation test, their spreads."""

import numpy as np

from duckboot.analysis.arms import Arm
from duckboot.analysis.designs import Resampled
from duckboot.analysis.job import Balance
from duckboot.inference import diagnostics
from duckboot.inference.distribution import Distribution
from duckboot.resampling.ordered import Ordered
from duckboot.support.arrays import Floats


def of_covariates(arms: list[Arm], run: Resampled) -> list[Balance]:
    """A test of each covariate's mean, and of its share of NULLs, that varies. Strata are already allowed for."""
    outputs, covariates = len(arms[0].statistic.names), arms[0].covariates
    width, found = outputs + len(covariates), []
    sizes = [size for part in run.joint.parts for size in part.linearisation.sizes]
    for position, covariate in enumerate(covariates):
        rows = [outputs + position, width + outputs + position]
        means, units = run.joint.taken(rows), np.array([sizes[row].units for row in rows])
        if means.corrected_covariance.any() or means.estimate[0] != means.estimate[1]:
            t = diagnostics.balance_t(means.estimate, means.corrected_covariance, units)
            freedom = min(sizes[row].degrees_of_freedom for row in rows)
            found.append(Balance(covariate.metric.name, bool(position % 2), float(t), freedom))
    return found


def spreads_differ(arms: list[Arm], alone: list[Distribution]) -> bool:
    """`alone` has each arm's own distribution."""
    measures = []
    for arm, d in zip(arms, alone, strict=True):
        residuals, counts = _residuals(arm, d)
        size = counts.sum()
        residuals = residuals - np.quantile(residuals, 0.5, weights=counts, method="inverted_cdf")
        measures.append([abs(residuals) @ counts / size, residuals**2 @ counts / size, size])
    return bool(diagnostics.spreads_differ(*np.array(measures).T))


def _residuals(arm: Arm, d: Distribution) -> tuple[Floats, Floats]:
    """The jackknife of a quantile hardly moves, so there the values stand in."""
    piece = arm.statistic.pieces[0]
    if isinstance(piece, Ordered):
        return piece.points.values, piece.points.frequencies[piece.points.owners]
    influence, counts = max(d.corrected_influence, key=lambda each: each[0] ** 2 @ each[1])
    return influence * (1 if arm.statistic.is_total else counts.sum()), counts
