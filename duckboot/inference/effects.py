"""Differences and lifts between two arms. A `Joint` here holds the variant's estimate, then the control's."""

import math
from dataclasses import replace

import numpy as np

from duckboot.inference import formulas
from duckboot.inference.distribution import Distribution, Joint
from duckboot.inference.events import Events, matched
from duckboot.inference.methods import Ranked
from duckboot.inference.rule import FEW_EVENTS
from duckboot.inference.summary import MetricSummary
from duckboot.resampling.design import Stream, generator
from duckboot.support.arrays import Floats, spans


def lifts(variant: Floats, control: Floats) -> Floats:
    return (variant - control) / abs(control)


def error_of_difference(covariance: Floats) -> float:
    return math.sqrt(max(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1], 0))


def lift_distribution(arms: Joint) -> Distribution:
    """The lift of a pair of arms or, of two pairs, the first's minus the second's."""
    signs = np.array([1, -1])[: len(arms.estimate) // 2, None]

    def value(values: Floats) -> Floats:
        return (signs * lifts(values[::2], values[1::2])).sum(axis=0)

    def slope(values: Floats) -> Floats:
        variant, control = values[::2], values[1::2]
        return np.stack([signs / abs(control), -signs * variant / (control * abs(control))], 1).reshape(
            1, *values.shape
        )

    estimates = arms.estimate[:, None]
    magnitude = float(abs(estimates).max() / abs(estimates[1::2]).min())
    lift = arms.mapped(value(estimates), value(arms.replicates)[None], slope(estimates)[..., 0], slope(arms.replicates))
    return lift.scalar(0, magnitude)


def ranked_lift(arms: Joint, difference: Distribution, curve: Ranked, tail: float) -> tuple[float, float]:
    """The lift's replicates at the difference's ranks. Each has its difference's sign, so the two agree about zero."""
    variant, control = arms.replicates[:, np.isfinite(arms.replicates).all(axis=0)]
    values = np.where(abs(variant - control) <= difference.tolerance, 0, lifts(variant, control))
    low, high = Ranked(np.sort(values), curve.levels).bounds(tail)
    if min((control <= 0).mean(), (control >= 0).mean()) > tail:
        return -math.inf if low < 0 else low, math.inf if high > 0 else high
    return low, high


def inverted_lift(estimates: Floats, covariance: Floats, bounds: tuple[float, float]) -> tuple[float, float]:
    """Fieller's method: the lifts for which variant − control − lift × |control| may be zero.

    That contrast gets as many of its own standard errors on each side as the difference's `bounds` have of theirs.
    """
    variant, control = estimates
    difference, base, sign = variant - control, abs(control), math.copysign(1, control)
    own = max(error_of_difference(covariance) ** 2, 1e-300)
    shared, baseline = sign * (covariance[0, 1] - covariance[1, 1]), covariance[1, 1]
    ends = []
    for side, bound in zip((-1, 1), bounds, strict=True):
        t2 = (bound - difference) ** 2 / own
        a, b, c = base**2 - t2 * baseline, difference * base - t2 * shared, difference**2 - t2 * own
        root = math.sqrt(max(b * b - a * c, 0))
        if not math.isfinite(bound) or (a <= 0 and side * bound >= 0):
            ends.append(side * math.inf)
        else:
            # Of the two forms of a quadratic's root, the one that does not cancel.
            ends.append((b + side * root) / a if side * b > 0 else c / (b - side * root or 1))
    return ends[0], ends[1]


def with_added_trials(arms: Joint, pair: tuple[Events, Events]) -> tuple[Floats, Floats]:
    """The estimates and their covariance after Bonett and Price's adjustment."""
    lows, ranges, trials = np.array([(each.low, each.high - each.low, each.trials) for each in pair]).T
    scale = ranges * ranges[:, None]
    shares, covariance = formulas.bonett_price(
        (arms.estimate - lows) / ranges, arms.corrected_covariance / scale, trials
    )
    return lows + ranges * shares, covariance * scale


def with_prior(arms: Joint, summaries: list[MetricSummary]) -> Joint:
    """Bayesian weights alone rule out an event in an arm that had none, so few events get Jeffreys' prior.

    In mostly-zero data, the prior's event has the average size of both arms' events.
    """
    pair = matched(*(each.events for each in summaries))
    counts, units = np.array([(each.nonzero, each.units) for each in summaries]).T
    if pair:
        counts = np.array([each.rarer for each in pair])
    elif summaries[0].family == "mean" and 0 < counts.sum() < units.sum() / 2 and not summaries[0].contrast:
        size = float(arms.estimate @ units / counts.sum())
        pair = Events(counts[0], units[0], 0, size), Events(counts[1], units[1], 0, size)
    if not pair or counts.min() >= FEW_EVENTS:
        return arms
    each = zip(pair, arms.replicates, summaries, strict=True)
    replicates = [events.with_prior(own, generator(*arm.seed, Stream.PRIOR)) for events, own, arm in each]
    return replace(arms, replicates=np.array(replicates))


def adjusted(arms: Joint, sizes: list[int]) -> Joint:
    """CUPED. Each arm brings its metric, then its covariates' means; what comes back is each arm's metric alone.

    The coefficients are those of one regression within all the arms. A resample that has its own covariances has its
    own coefficients.
    """
    count = len(sizes)
    width = len(arms.estimate) // count
    shares = np.array(sizes) / sum(sizes)
    defined = np.isfinite(arms.replicates).all(axis=0)
    overall = np.cov(arms.replicates[:, defined]) if arms.covariance is None else arms.covariance
    own = spans([width] * count)
    scale = np.sqrt(sum(np.diag(overall)[span] * share**2 for span, share in zip(own, shares, strict=True)))[1:]
    varies = scale > 1e-13 * abs(arms.estimate[1:width])
    inverse_scale = np.where(varies, 1 / scale, 0)

    def slopes(covariances: Floats) -> Floats:
        within = np.sum([covariances[span, span] * share**2 for span, share in zip(own, shares, strict=True)], axis=0)
        within = np.nan_to_num(np.moveaxis(within, -1, 0))
        # The ridge lets covariates repeat one another, or be constant in a resample.
        gram = within[:, 1:, 1:] * inverse_scale * inverse_scale[:, None] + 1e-6 * np.eye(width - 1)
        beta = np.linalg.solve(gram, within[:, 1:, :1] * inverse_scale[:, None])[..., 0] * inverse_scale
        slope = np.zeros((count, count, width, len(beta)))
        slope[:, :, 0] = np.eye(count)[..., None]
        slope[:, :, 1:] = -(np.eye(count) - shares)[..., None, None] * beta.T
        return slope.reshape(count, count * width, -1)

    slope = slopes(overall[..., None])
    each = slope if arms.covariances is None else slopes(arms.covariances)
    replicates = (each * arms.replicates).sum(axis=1)
    first, second = (np.eye(count * width)[span][1:] * inverse_scale[:, None] for span in own[:2])
    gaps, noise = (first - second) @ arms.estimate, np.nan_to_num((first - second) @ overall @ (first - second).T)
    inverse = np.linalg.pinv(noise, 1e-9, hermitian=True)
    arms = replace(arms, covariates=round(np.trace(inverse @ noise)), imbalance=float(gaps @ inverse @ gaps))
    return arms.mapped(slope[..., 0] @ arms.estimate, replicates, slope[..., 0], None if each is slope else each)
