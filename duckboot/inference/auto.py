"""These are the default intervals: `rule` picks a method, and this file applies it within some safeguards.

The safeguards are our own, and rest on the coverage study. Bounds are arrays of [lower or upper, group].
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from duckboot.inference import effects, formulas, gaps, methods, rule
from duckboot.inference.curves import Curve, PivotCurve, RankCurve, StudentCurve, TiedRankCurve, WidenedCurve
from duckboot.inference.distribution import DerivedSummary, Distribution, MetricSummary, QuantileSummary
from duckboot.inference.estimates import Estimates
from duckboot.inference.events import Events, ScoreCurve, match_events
from duckboot.inference.pooled_t import pooled_t
from duckboot.resampling.batch import uniform_or_split
from duckboot.support.arrays import Floats
from duckboot.support.records import record

# How many times as far as the normal interval a bootstrap-t bound may reach. More would still add coverage, but would
# take the median width past 1.7 times BCa's in the smallest samples.
_BOOTSTRAP_T_REACH = {"mean": 3, "spread": 2.3}

# A standard error that is off from the bootstrap's by this factor comes of a kink or a pole, and is no guide.
_MOST_ERROR_RATIO = 5


@record
class Effect:
    """An effect is the outcome of comparing two arms: the difference's curve and bounds, and the lift's bounds."""

    method: str
    curve: Curve
    bounds: Floats
    lift: Floats


def studentizes(family: str, scheme: str) -> bool:
    """Return whether `auto` may use a bootstrap-t, for which each resample needs its own standard error."""
    return family in ("mean", "spread") and scheme != "bayesian"


# One sample


def interval(distribution: Distribution, summary: MetricSummary, tail: float) -> tuple[str, Floats]:
    """Return the name of the method that suits one sample's metric, and its bounds.

    Some methods go by a linear approximation, which fails for a metric that bends near its estimate. Their bounds then
    also reach the expanded percentiles, which need no approximation. If the metric has a limit, as a square has at 0,
    they reach Student's too, since no resample gets that far.

    `tail` is the chance by which each bound may miss: 0.025 for a 95% interval. The bounds are [lower or upper, group].
    """
    events = summary.events.rarer if summary.events else math.inf
    method = _choose_method(distribution, [summary], tail, events)
    bounds = _one_sample_bounds(method, distribution, summary, tail)
    if summary.bent and method in ("student", "studentized", "expanded_bca"):
        for rival in (methods.expanded, methods.student) if summary.limits else (methods.expanded,):
            reach = rival(distribution).bounds(tail)
            bounds = _widen_to(bounds, *_cut_to_possible_values(reach, distribution, summary))
    return method, bounds


def _one_sample_bounds(method: str, distribution: Distribution, summary: MetricSummary, tail: float) -> Floats:
    """Return one sample's bounds by the method that the rule chose, with that method's safeguards.

    The safeguards keep t bounds within the values that the metric can take, and make t and quantile bounds hold the
    estimate. `tail` is the chance by which each bound may miss.
    """
    estimate = distribution.estimate
    match method:
        case "jeffreys":
            assert summary.events
            return summary.events.bounds(tail)
        case "newcombe":
            assert summary.labels
            if distribution.constant:
                return formulas.newcombe(estimate, *summary.labels, 0, tail)
            error = distribution.corrected_error * formulas.student_factor(distribution.degrees_of_freedom)
            return formulas.newcombe(estimate, *summary.labels, error**2, tail)
        case "order_statistics":
            return _widen_to(_order_statistic_bounds(summary.quantiles[0], tail), estimate, estimate)
        case "cheap":
            bounds = _curve(method, distribution, summary, tail).bounds(tail)
            return _cut_to(bounds, *summary.limits) if summary.limits else bounds
        case "student":
            bounds = _cut_to_possible_values(methods.student(distribution).bounds(tail), distribution, summary)
            return _widen_to(bounds, estimate, estimate)
        case "studentized":
            bounds = _cut_to_possible_values(_bootstrap_t_bounds(distribution, summary, tail), distribution, summary)
            return _widen_to(bounds, estimate, estimate)
    if distribution.constant:
        return np.array([estimate, estimate])
    return _curve(method, distribution, summary, tail).bounds(tail)


def _bootstrap_t_bounds(distribution: Distribution, summary: MetricSummary, tail: float) -> Floats:
    """Return one sample's bootstrap-t bounds, kept from being too narrow or absurdly wide.

    1. They are stretched for the variance that blocks miss, and for units that are worth fewer than their number.
    2. If the metric sets some rows against others, either tail may be the long one, so both reach Student's bounds.
    3. Resamples with next to no spread have a huge t. So neither bound goes past a multiple of the normal margin, or
       past Student's margin if that is more.
    """
    estimate = distribution.estimate
    curve = _stretch_for_blocks(methods.studentized(distribution), distribution)
    bounds = _stretch_for_uneven_units(curve, distribution).bounds(tail)
    margin = _student_margin(distribution, tail)
    if summary.contrast:
        bounds = _widen_to(bounds, estimate - margin, estimate + margin)
    reach = np.maximum(_BOOTSTRAP_T_REACH[summary.family] * abs(ndtri(tail)) * distribution.spread, margin)
    return _cut_to(bounds, estimate - reach, estimate + reach)


def _cut_to_possible_values(bounds: Floats, distribution: Distribution, summary: MetricSummary) -> Floats:
    """Return t bounds cut to the metric's limits, since a t interval knows nothing of them.

    Where the limits are unknown, the least and the greatest value that a resample can take stand in for them.
    """
    if summary.limits:
        return _cut_to(bounds, *summary.limits)
    least, most = _widen_to(distribution.range, distribution.estimate, distribution.estimate)
    # The extremes take a pass over the units, so they are found only if a bound might lie beyond them.
    if (bounds[0] < least).any() or (bounds[1] > most).any():
        return _cut_to(bounds, *_widen_to(distribution.extremes, least, most))
    return bounds


def _order_statistic_bounds(quantile: QuantileSummary, tail: float) -> Floats:
    """Return a quantile's bounds, each interpolated between the two values on either side of its fractional rank."""
    ecdfs = quantile.ecdfs
    ranks = formulas.quantile_ranks(np.full(len(ecdfs.totals), quantile.share), quantile.size, ecdfs.totals, tail).T
    whole_ranks = np.floor(ranks)
    # The value of rank k holds the cumulative weights from k to k + 1, so it is looked up at their middle.
    before, after = ecdfs.at(whole_ranks + 0.5), ecdfs.at(whole_ranks + 1.5)
    return (before + (after - before) * (ranks - whole_ranks)).T


def prediction_interval(
    distribution: Distribution, futures: Floats, summary: MetricSummary, tail: float, size: int, is_total: bool
) -> tuple[str, Floats]:
    """Return the method's name, and the range of a metric over a future sample of `size` units.

    Each resample predicts a future resample of its own, whose value is in futures[group, resample]. The distribution
    holds the estimate plus each error of prediction. Those errors are studentized where that gives finite bounds, and
    are otherwise taken as they are, at expanded levels. The range keeps to the metric's limits or, where those are
    unknown, stays above zero if every future resample does.
    """
    if summary.events and uniform_or_split(summary.events.rarer < rule.FEW_EVENTS):
        return "jeffreys", summary.events.prediction_bounds(size, is_total, tail)
    if distribution.constant:
        return "percentile", np.array([distribution.estimate, distribution.estimate])
    limits = summary.limits or (np.where(np.fmin.reduce(futures, axis=-1) >= 0, 0, -math.inf), math.inf)
    if rule.few_resamples(distribution.resamples, tail):
        return "cheap", _cut_to(methods.cheap_curve(distribution, tail, smooth=False).bounds(tail), *limits)
    if uniform_or_split(_is_near_spread(distribution.error, distribution)):
        bounds = _stretch_for_blocks(methods.studentized(distribution), distribution).bounds(tail)
        if uniform_or_split(np.isfinite(bounds).all(axis=0)):
            return "studentized", _cut_to(bounds, *limits)
    curve = replace(methods.basic(distribution), levels=methods.expanded(distribution).levels)
    return "basic", _cut_to(curve.bounds(tail), *limits)


# Comparisons


def effect(
    arms: Estimates, difference: Distribution, summaries: list[MetricSummary], independent: bool, tail: float
) -> Effect:
    """Return the difference's interval by the method that suits it, and a lift interval that excludes zero if it does.

    `arms` and `summaries` hold the variant, then the control. Arms are `independent` if they share no units and each
    has a fixed number of them.
    """
    pair = match_events(*(summary.events for summary in summaries))
    events = _count_events(pair, difference, independent) if pair else math.inf
    method = _choose_method(difference, summaries, tail, events, independent)
    if pair and method in ("score", "bonett_price"):
        return _effect_of_few_events(method, pair, arms, difference, summaries, tail)
    if method == "pooled_t":
        covariance = _covariance_for_pooled_t(arms, difference, summaries[0].family)
        pooled = pooled_t(difference, effects.error_of_difference(covariance), summaries)
        pooled = _stretch_for_uneven_units(pooled, difference)
        return _effect_with_fieller_lift(method, pooled, arms.estimate, covariance, summaries, tail)
    curve = _curve(method, difference, summaries[0], tail)
    if isinstance(curve, RankCurve) and summaries[0].family == "quantile" and not difference.constant:
        curve = TiedRankCurve(curve.values, curve.counts, curve.levels)
    if method in ("student", "symmetric_t") and not difference.constant:
        return _effect_with_fieller_lift(method, curve, arms.estimate, arms.corrected_covariance, summaries, tail)
    return _effect_from_replicates(method, curve, arms, difference, summaries, tail)


def _effect_from_replicates(
    method: str,
    curve: Curve,
    arms: Estimates,
    difference: Distribution,
    summaries: Sequence[MetricSummary | DerivedSummary],
    tail: float,
) -> Effect:
    """Return the effect that has the curve's bounds for the difference, with a lift that needs only the replicates.

    The lift is ranked as the difference is, if it is ranked. Otherwise it is Fieller's, on the replicates' covariance.

    The effect is the difference between two arms and its lift, each with bounds. A `RankCurve` takes its bounds at
    ranks of the sorted replicates, and the lift's are then taken at the same ranks, so that both exclude zero or
    neither does. If every resample gives the same difference, the lift's interval has no width.
    """
    if difference.constant:
        lift = effects.lifts(*arms.estimate)
        return Effect(method, curve, curve.bounds(tail), np.array([lift, lift]))
    if isinstance(curve, RankCurve):
        return Effect(method, curve, curve.bounds(tail), effects.ranked_lift(arms, difference, curve, tail))
    return _effect_with_fieller_lift(method, curve, arms.estimate, arms.resampled_covariance, summaries, tail)


def gap_curve(gap: Distribution, arms: gaps.SegmentArms, of_lifts: bool, tail: float) -> Curve:
    """Return the default curve for the gap between two segments' differences or, with `of_lifts`, their lifts.

    The differences decide whether a t serves, since a noisy control throws a few of a lift's replicates far out.
    """
    summaries = arms.summaries
    if _choose_method(arms.gap, summaries, tail) in ("student", "symmetric_t") and not gap.constant:
        return gaps.student_curve(arms, of_lifts)
    return _curve(_choose_method(gap, summaries, tail), gap, summaries[0], tail)


def _count_events(pair: tuple[Events, Events], difference: Distribution, independent: bool) -> Floats:
    """Return the number of events that a comparison of two-valued data rests on, by which `auto` picks its method.

    With few events the interval comes from the counts, since resamples are then a poor guide. For `independent` arms,
    the number is that of the rarer outcome in the arm that has fewer. Otherwise it is at most the number of pairs whose
    outcomes differ. Each such pair adds the product of the arms' `step`s, which are what one event adds to the metric,
    to the difference's variance. So their number is read from the standard error.
    """
    variant, control = pair
    fewest = np.minimum(variant.rarer, control.rarer)
    if independent:
        return fewest
    error = difference.corrected_error
    return np.fmin(fewest, error / variant.step * error / control.step)


def _effect_of_few_events(
    method: str,
    pair: tuple[Events, Events],
    arms: Estimates,
    difference: Distribution,
    summaries: list[MetricSummary],
    tail: float,
) -> Effect:
    """Return the effect for two-valued data with few events, by the score test or by Bonett and Price's adjustment.

    The adjustment also stands in where the score test does not apply. The score test gives the lift too if one of the
    two values is zero. Otherwise the lift is Fieller's, on the adjusted covariance, which is positive with no events.
    """
    score = ScoreCurve(*pair)
    uses_score = method == "score" and score.applies
    if uses_score and uniform_or_split(np.equal(score.variant.low, 0) | np.equal(score.variant.high, 0)):
        return Effect("score", score, score.bounds(tail), score.lift(tail))
    estimates, covariance = effects.with_added_trials(arms, pair)
    if uses_score:
        return _effect_with_fieller_lift("score", score, arms.estimate, covariance, summaries, tail)
    error = effects.error_of_difference(covariance)
    curve = StudentCurve(estimates[0] - estimates[1], (error, error), difference.degrees_of_freedom)
    return _effect_with_fieller_lift("bonett_price", curve, estimates, covariance, summaries, tail)


def _covariance_for_pooled_t(arms: Estimates, difference: Distribution, family: str) -> Floats:
    """Return the arms' covariance, as [arm, arm, group], which is usually the corrected jackknife's.

    A trimmed or winsorized mean takes the resamples' covariance, inflated for a small sample. Its jackknife sees little
    of the noise in the cut-offs, and overstates the error if deleting a unit changes how many values are trimmed.
    """
    if family == "trimmed":
        inflation, _ = difference.small_sample
        return arms.resampled_covariance * inflation
    return arms.corrected_covariance


def _effect_with_fieller_lift(
    method: str,
    curve: Curve,
    estimates: Floats,
    covariance: Floats,
    summaries: Sequence[MetricSummary | DerivedSummary],
    tail: float,
) -> Effect:
    """Return the effect that has the curve's bounds for the difference, and Fieller's for the lift.

    A t interval knows nothing of the metric's range, so both are then cut to what is possible. If the metric cannot be
    negative, no lift is below −100%. If it has limits, no difference is more than the distance between them.
    """
    variant, control = estimates
    bounds = curve.bounds(tail)
    lift = effects.fieller_lift(estimates, covariance, bounds)
    # A variant that is all zeros shows no noise, and Fieller's method would take it at its word.
    is_all_zeros = (variant == 0) & (covariance[0, 0] == 0)
    lift = np.where(is_all_zeros, _widen_to(lift, *bounds / abs(control)), lift)
    least_lift = np.where((control > 0) & ~summaries[0].signed, -1, -math.inf)
    lift = _cut_to(lift, least_lift, math.inf)
    variant_limits, control_limits = (summary.limits for summary in summaries)
    if variant_limits and control_limits:
        span = np.maximum(variant_limits[1], control_limits[1]) - np.minimum(variant_limits[0], control_limits[0])
        bounds = _cut_to(bounds, -span, span)
    return Effect(method, curve, bounds, lift)


# Figures that are derived from several aggregates


def derived_curve(distribution: Distribution, summary: DerivedSummary, tail: float) -> tuple[str, Curve]:
    """Return the name of the method that suits a derived figure, and its curve, under the rules for an aggregate.

    1. With too few resamples to rank, it takes the cheap bootstrap.
    2. If it sets some aggregates against others, as a change does, the skew that resamples show is mostly noise, and
       BCa would chase it. So both bounds reach Student's, as for a metric that sets some rows against others. For two
       counts of few events, that is also close to the score test that a comparison gets.
    """
    shortfall, degrees_of_freedom = summary.shortfall, summary.degrees_of_freedom
    if not distribution.constant and (summary.costly or rule.few_resamples(distribution.resamples, tail)):
        return "cheap", methods.derived_cheap_curve(distribution, shortfall, degrees_of_freedom)
    method, curve = methods.derived_rank_curve(distribution, summary.deleted, shortfall, degrees_of_freedom)
    if method != "expanded_bca" or not uniform_or_split(summary.contrast):
        return method, curve
    error = distribution.spread * np.sqrt(1 + shortfall)
    student = StudentCurve(distribution.estimate, (error, error), degrees_of_freedom)
    return method, WidenedCurve(curve, student, distribution.range)


def derived_effect(arms: Estimates, difference: Distribution, summary: DerivedSummary, tail: float) -> Effect:
    """Return the interval of a derived figure's difference, and a lift interval that agrees with it about zero."""
    method, curve = derived_curve(difference, summary, tail)
    return _effect_from_replicates(method, curve, arms, difference, [summary, summary], tail)


# Choosing and applying a method


def _choose_method(
    distribution: Distribution,
    summaries: list[MetricSummary],
    tail: float,
    events: Floats | float = math.inf,
    independent: bool = False,
) -> str:
    """Return the name of the method that the rule picks, after gathering the facts that it goes by.

    `summaries` has one entry for each arm. `events` counts the rarer outcome of two-valued data.

    Arms are `independent` if they share no units and each has a fixed number of them. `tail` is the chance by which
    each bound may miss, which decides whether there are enough resamples to rank.
    """
    summary, compared = summaries[0], len(summaries) > 1
    units = sum(part.design.units for part in distribution.parts)
    strata = sum(len(part.design.strata) for part in distribution.parts)
    per_stratum: Floats | float
    if independent:
        per_stratum = units  # the arms pool their residuals
    elif compared or strata > 1:
        per_stratum = units / strata
    else:
        per_stratum = math.inf  # one sample's bootstrap-t is capped, so it serves at any size
    pools_residuals = independent and summary.family in rule.POOLED_FAMILIES
    error = distribution.corrected_error if pools_residuals else distribution.error
    case = rule.MethodCase(
        family=summary.family,
        compared=compared,
        independent=independent,
        adjusted=np.greater(distribution.origin.covariates, 0),
        bayesian=summary.scheme == "bayesian",
        constant=distribution.constant,
        events=events,
        labels=min(summary.labels) if summary.labels else math.inf,
        per_stratum=per_stratum,
        has_errors=_is_near_spread(error, distribution),
        by_rank=summary.by_rank,
        few_resamples=rule.few_resamples(distribution.resamples, tail),
    )
    return str(uniform_or_split(rule.choose_methods(case)))


def _is_near_spread(error: Floats | None, distribution: Distribution) -> NDArray[np.bool_]:
    """Return, for each group, whether there is an `error` and it is near enough the bootstrap's own to be trusted."""
    if error is None:
        return np.zeros(1, bool)
    return (distribution.spread / _MOST_ERROR_RATIO < error) & (error < _MOST_ERROR_RATIO * distribution.spread)


def _curve(method: str, distribution: Distribution, summary: MetricSummary, tail: float) -> Curve:
    """Return the curve of a method that needs only the distribution, with the adjustments that `auto` makes to it.

    The cheap bootstrap is stretched for skew, and BCa loses degrees of freedom to heavy tails, only if the metric is a
    function of sums. The jackknife of any other metric is slow, and may move in steps that would pass for either.

    A curve gives a method's bounds at any level, and its p-value.
    """
    is_of_sums = all(part.design.linear for part in distribution.parts)
    if method == "cheap":
        smooth = is_of_sums and summary.family not in ("quantile", "steps")
        return methods.cheap_curve(distribution, tail, smooth)
    if distribution.constant:
        return methods.constant(distribution)
    match method:
        case "student":
            return methods.student(distribution)
        case "symmetric_t":
            symmetric = _stretch_for_blocks(methods.symmetric_t(distribution), distribution)
            return _stretch_for_uneven_units(symmetric, distribution)
        case "expanded_bca":
            curve = methods.expanded_bca(distribution)
            if not is_of_sums:
                return curve
            fewer = np.minimum(curve.levels.degrees_of_freedom, distribution.jackknife_degrees_of_freedom)
            return replace(curve, levels=replace(curve.levels, degrees_of_freedom=fewer))
    return methods.METHODS[method](distribution)


def _student_margin(distribution: Distribution, tail: float) -> Floats:
    """Return the distance from the estimate to Student's bound.

    The delta method's error serves for even units, which saves a jackknife. Otherwise the corrected error is used.

    Units are uneven if weights, leverage, strata, covariates or dependence have cost them many degrees of freedom.
    `auto` uses this margin as a yardstick by which to widen or cut a bootstrap-t interval.
    """
    if distribution.error is None:
        error = distribution.corrected_error
    elif distribution.uneven.any():
        error = np.where(distribution.uneven, distribution.corrected_error, distribution.error)
    else:
        error = distribution.error
    return abs(stdtrit(distribution.degrees_of_freedom, tail)) * error


def _stretch_for_uneven_units(curve: PivotCurve, distribution: Distribution) -> PivotCurve:
    """Return the curve stretched to be as wide at 95% as Student's, in the groups whose units are uneven.

    A resampled t has the tails of equal, independent units, which are too short where the units are worth fewer.
    """
    if not distribution.uneven.any():
        return curve
    low, high = curve.bounds(formulas.USUAL_TAIL)
    factor = np.fmax(2 * _student_margin(distribution, formulas.USUAL_TAIL) / (high - low), 1)
    return curve.stretched(np.where(distribution.uneven & (high > low), factor, 1))


def _stretch_for_blocks(curve: PivotCurve, distribution: Distribution) -> PivotCurve:
    """Return the curve stretched for the share of a series' variance that is lost where resampled blocks join."""
    lost = max((part.design.series.variance_bias for part in distribution.parts if part.design.series), default=0)
    return curve.stretched(1 / math.sqrt(1 - lost))


def _widen_to(bounds: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """Return the bounds, moved out where needed to reach `low` and `high`. A NaN moves nothing, and is not moved."""
    return np.array([np.where(low < bounds[0], low, bounds[0]), np.where(high > bounds[1], high, bounds[1])])


def _cut_to(bounds: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """Return the bounds, moved in where they pass `low` or `high`. A NaN moves nothing, and is not moved."""
    return np.array([np.where(low > bounds[0], low, bounds[0]), np.where(high < bounds[1], high, bounds[1])])
