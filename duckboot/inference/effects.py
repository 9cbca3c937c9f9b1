"""Differences and lifts between two arms. `Estimates` here hold the variant's estimate, then the control's."""

from dataclasses import replace

import numpy as np

from duckboot.inference import formulas
from duckboot.inference.curves import RankCurve
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.inference.estimates import Estimates
from duckboot.inference.events import Events, match_events
from duckboot.inference.rule import FEW_EVENTS
from duckboot.resampling.batch import agreed
from duckboot.resampling.seeds import Stream
from duckboot.support.arrays import Floats


def lifts(variant: Floats, control: Floats) -> Floats:
    return (variant - control) / abs(control)


def error_of_difference(covariance: Floats) -> Floats:
    return np.sqrt(np.maximum(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1], 0))


def lift_distribution(arms: Estimates) -> Distribution:
    """The lift of a pair of arms or, of two pairs, the first's minus the second's."""
    signs = np.array([1, -1])[: len(arms.estimate) // 2, None, None]

    def value(values: Floats) -> Floats:
        return (signs * lifts(values[::2], values[1::2])).sum(axis=0, keepdims=True)

    def slope(values: Floats) -> Floats:
        variant, control = values[::2], values[1::2]
        slopes = np.stack([signs / abs(control), -signs * variant / (control * abs(control))], 1)
        return slopes.reshape(1, *values.shape)

    estimates = arms.estimate[..., None]
    slopes = None if arms.covariances is None else slope(arms.replicates)
    lift = arms.mapped(value(estimates)[..., 0], value(arms.replicates), slope(estimates)[..., 0], slopes)
    return lift.distribution(0, abs(arms.estimate).max(axis=0) / abs(arms.estimate[1::2]).min(axis=0))


def ranked_lift(arms: Estimates, difference: Distribution, curve: RankCurve, tail: float) -> Floats:
    """The lift's replicates at the difference's ranks. Each has its difference's sign, so the two agree about zero."""
    control, gaps = arms.replicates[1], difference.replicates
    values = np.where(abs(gaps) <= difference.tolerance[:, None], 0, gaps / abs(control))
    low, high = replace(curve, values=np.sort(values)).bounds(tail)
    defined = gaps == gaps
    sides = [np.count_nonzero(side & defined, axis=-1) for side in (control <= 0, control >= 0)]
    may_be_zero = np.min(sides, axis=0) > tail * difference.defined
    return np.array([np.where(may_be_zero & (low < 0), -np.inf, low), np.where(may_be_zero & (high > 0), np.inf, high)])


def inverted_lift(estimates: Floats, covariance: Floats, bounds: Floats) -> Floats:
    """Fieller's method: the lifts for which variant − control − lift × |control| may be zero.

    That contrast gets as many of its own standard errors on each side as the difference's `bounds` have of theirs.
    """
    variant, control = estimates
    difference, base, side = variant - control, abs(control), np.array([[-1], [1]])
    own = np.maximum(error_of_difference(covariance) ** 2, 1e-300)
    shared, baseline = np.copysign(1, control) * (covariance[0, 1] - covariance[1, 1]), covariance[1, 1]
    t2 = (bounds - difference) ** 2 / own
    a, b, c = base**2 - t2 * baseline, difference * base - t2 * shared, difference**2 - t2 * own
    root = side * np.sqrt(np.maximum(b * b - a * c, 0))
    # Of the two forms of a quadratic's root, the one that does not cancel.
    ends = np.where(side * b > 0, (b + root) / a, c / np.where(b == root, 1, b - root))
    return np.where(~np.isfinite(bounds) | ((a <= 0) & (side * bounds >= 0)), side * np.inf, ends)


def with_added_trials(arms: Estimates, pair: tuple[Events, Events]) -> tuple[Floats, Floats]:
    """The estimates and their covariance after Bonett and Price's adjustment."""
    lows, highs, trials = (np.array([getattr(each, name) for each in pair]) for name in ("low", "high", "trials"))
    ranges = highs - lows
    scale = ranges * ranges[:, None]
    shares, covariance = formulas.bonett_price(
        ((arms.estimate - lows) / ranges).T, (arms.corrected_covariance / scale).T, trials.T
    )
    return lows + ranges * shares.T, covariance.T * scale


def add_jeffreys_prior(arms: Estimates, summaries: list[MetricSummary]) -> Estimates:
    """Bayesian weights alone rule out an event in an arm that had none, so few events get Jeffreys' prior.

    In mostly-zero data, the prior's event has the average size of both arms' events.
    """
    pair = match_events(*(each.events for each in summaries))
    counts, units = np.array([each.nonzero for each in summaries]), np.array([each.units for each in summaries])
    total = counts.sum(axis=0)
    mostly_zero = (total > 0) & (total < units.sum(axis=0) / 2)
    if pair:
        counts = np.array([each.rarer for each in pair])
    elif summaries[0].family == "mean" and not summaries[0].contrast and agreed(mostly_zero):
        size = (arms.estimate * units).sum(axis=0) / total
        pair = Events(counts[0], units[0], 0, size), Events(counts[1], units[1], 0, size)
    if not pair or agreed(counts.min(axis=0) >= FEW_EVENTS):
        return arms
    each = zip(pair, arms.replicates, summaries, strict=True)
    replicates = [events.with_prior(own, arm.seeds.generators(Stream.PRIOR)) for events, own, arm in each]
    return replace(arms, replicates=np.array(replicates))
