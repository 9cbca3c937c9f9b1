"""A lift is the difference between two arms over the size of the control. This file gives lifts and their intervals.

`Estimates` here hold the variant's estimate, then the control's. Bounds are arrays of [lower or upper, group].
"""

from dataclasses import replace

import numpy as np

from duckboot.inference import formulas
from duckboot.inference.curves import RankCurve
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.inference.estimates import Estimates
from duckboot.inference.events import Events, match_events
from duckboot.inference.rule import FEW_EVENTS
from duckboot.resampling.batch import uniform_or_split
from duckboot.resampling.seeds import Stream
from duckboot.support.arrays import Floats


def lifts(variant: Floats, control: Floats) -> Floats:
    """Return the relative differences. Each has the sign of its difference, even where the control is negative."""
    return (variant - control) / abs(control)


def lift_slopes(values: Floats) -> Floats:
    """Return each pair's lift's derivatives, as [pair, arm, ...], given each pair's variant and control in turn.

    They are 1 / |c| in the variant v, and −v / (c |c|) in the control c.
    """
    variant, control = values[::2], values[1::2]
    return np.stack([1 / abs(control), -variant / (control * abs(control))], axis=1)


def error_of_difference(covariance: Floats) -> Floats:
    """Return the standard error of the difference between two arms, from their covariance[arm, arm, group]."""
    return np.sqrt(np.maximum(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1], 0))


def lift_distribution(arms: Estimates) -> Distribution:
    """Return the distribution of a pair of arms' lift or, given two pairs, of the first's lift minus the second's.

    Standard errors follow by the delta method.
    """
    pairs = len(arms.estimate) // 2
    signs = np.array([1, -1])[:pairs, None, None]

    def value(values: Floats) -> Floats:
        return (signs * lifts(values[::2], values[1::2])).sum(axis=0, keepdims=True)

    def derivatives(values: Floats) -> Floats:
        return (signs[:, None] * lift_slopes(values)).reshape(1, *values.shape)

    estimates = arms.estimate[..., None]
    slopes = None if arms.covariances is None else derivatives(arms.replicates)
    lift = arms.transform(value(estimates)[..., 0], value(arms.replicates), derivatives(estimates)[..., 0], slopes)
    magnitude = abs(arms.estimate).max(axis=0) / abs(arms.estimate[1::2]).min(axis=0)
    return lift.distribution(0, magnitude)


def ranked_lift(arms: Estimates, difference: Distribution, curve: RankCurve, tail: float) -> Floats:
    """Return the lift's bounds, which are its replicates at the ranks where the difference's `curve` has its own.

    Each resample's lift has the sign of its difference, so the two intervals agree about zero. The control may be zero
    if more than `tail` of its replicates lie on each side of zero. A bound that points away from zero is then infinite.

    A lift is the difference over the size of the control. `arms` has the variant and then the control, and `tail` is
    the chance by which each bound may miss.
    """
    control, differences = arms.replicates[1], difference.replicates
    replicates = np.where(abs(differences) <= difference.tolerance[:, None], 0, differences / abs(control))
    low, high = replace(curve, values=np.sort(replicates)).bounds(tail)
    defined = ~np.isnan(differences)
    on_each_side = [np.count_nonzero(side & defined, axis=-1) for side in (control <= 0, control >= 0)]
    may_be_zero = np.min(on_each_side, axis=0) > tail * difference.defined
    return np.array([np.where(may_be_zero & (low < 0), -np.inf, low), np.where(may_be_zero & (high > 0), np.inf, high)])


def fieller_lift(estimates: Floats, covariance: Floats, bounds: Floats) -> Floats:
    """Return Fieller's (1954) bounds: the lifts L for which D − L × C may be zero, with D the difference, C |control|.

    1. Each of the difference's `bounds` lies some number t of standard errors from D. The lift's bound on that side
       uses the same t, so the two intervals agree about zero.
    2. That bound solves (D − L C)² = t² Var(D − L C), which is the quadratic a L² − 2 b L + c = 0.
    3. If a ≤ 0, the control is within t errors of zero, and a bound that points away from zero is infinite.
    """
    variant, control = estimates
    difference, control_size = variant - control, abs(control)
    difference_variance = np.maximum(error_of_difference(covariance) ** 2, formulas.TINY)
    cross_covariance = np.copysign(1, control) * (covariance[0, 1] - covariance[1, 1])  # of D with C
    t_squared = (bounds - difference) ** 2 / difference_variance
    a = control_size**2 - t_squared * covariance[1, 1]
    b = difference * control_size - t_squared * cross_covariance
    c = difference**2 - t_squared * difference_variance
    side = np.array([[-1], [1]])
    root = side * np.sqrt(np.maximum(b * b - a * c, 0))
    # A quadratic's solution has two equal forms. Take the one in which b and the root do not cancel.
    solutions = np.where(side * b > 0, (b + root) / a, c / np.where(b == root, 1, b - root))
    is_unbounded = ~np.isfinite(bounds) | ((a <= 0) & (side * bounds >= 0))
    return np.where(is_unbounded, side * np.inf, solutions)


def with_added_trials(arms: Estimates, pair: tuple[Events, Events]) -> tuple[Floats, Floats]:
    """Return two arms' estimates and their covariance after each arm gains one trial of each outcome.

    The metric is turned into a share, given Bonett and Price's adjustment, and put back on its own scale.

    With few events an arm's own variance may be zero, and an interval from it far too narrow. `pair` has each arm's
    counts, and the `low` and `high` values that its metric has with no events and with all.
    """
    lows, highs = np.array([arm.low for arm in pair]), np.array([arm.high for arm in pair])
    trials = np.array([arm.trials for arm in pair])
    ranges = highs - lows
    scale = ranges * ranges[:, None]
    shares, covariance = (arms.estimate - lows) / ranges, arms.corrected_covariance / scale
    shares, covariance = formulas.bonett_price(shares.T, covariance.T, trials.T)
    return lows + ranges * shares.T, covariance.T * scale


def add_jeffreys_prior(arms: Estimates, summaries: list[MetricSummary]) -> Estimates:
    """Return two arms' Bayesian replicates with Jeffreys' prior if either has few events, and otherwise as they are.

    Bayesian weights alone rule out an event in an arm that had none. A mean of mostly-zero data, such as revenue,
    counts any other value as an event, and the prior's event has the average size of those in both arms.
    """
    pair = match_events(*(summary.events for summary in summaries))
    events = np.array([summary.nonzero for summary in summaries])
    units = np.array([summary.units for summary in summaries])
    all_events = events.sum(axis=0)
    mostly_zero = (all_events > 0) & (all_events < units.sum(axis=0) / 2)
    if pair:
        events = np.array([arm.rarer for arm in pair])
    elif summaries[0].family == "mean" and not summaries[0].contrast and uniform_or_split(mostly_zero):
        event_size = (arms.estimate * units).sum(axis=0) / all_events
        pair = Events(events[0], units[0], 0, event_size), Events(events[1], units[1], 0, event_size)
    if not pair or uniform_or_split(events.min(axis=0) >= FEW_EVENTS):
        return arms
    with_prior = [
        counts.with_prior(replicates, summary.seeds.generators(Stream.PRIOR))
        for counts, replicates, summary in zip(pair, arms.replicates, summaries, strict=True)
    ]
    return replace(arms, replicates=np.array(with_prior))
