"""The default intervals. `rule` picks the method, and this applies it. Bounds are [lower or upper, group]."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from duckboot.inference import effects, formulas, methods, pooled_t, rule
from duckboot.inference.curves import Curve, PivotCurve, RankCurve, StudentCurve
from duckboot.inference.distribution import Distribution, MetricSummary, QuantileSummary
from duckboot.inference.estimates import Estimates
from duckboot.inference.events import ScoreCurve, match_events
from duckboot.resampling.batch import agreed
from duckboot.support.arrays import Floats

# How many times as far as the normal interval a bootstrap-t bound may reach. More would still add coverage, but would
# take the median width past 1.7 times BCa's in the smallest samples.
REACH = {"mean": 3, "spread": 2.3}


@dataclass(frozen=True)
class Effect:
    method: str
    curve: Curve
    bounds: Floats
    lift: Floats


def studentizes(family: str, scheme: str) -> bool:
    return family in ("mean", "spread") and scheme != "bayesian"


def interval(d: Distribution, summary: MetricSummary, tail: float) -> tuple[str, Floats]:
    method, bounds = _interval(d, summary, tail)
    if summary.has_pole and method in ("student", "studentized", "expanded_bca"):
        # These go by a linear approximation, which a weak denominator bends. The replicates' ranks need none.
        bounds = _at_least(bounds, *methods.expanded(d).bounds(tail))
    return method, bounds


def _interval(d: Distribution, summary: MetricSummary, tail: float) -> tuple[str, Floats]:
    events, labels = summary.events, summary.labels
    method = _method(d, [summary], events.rarer if events else math.inf, False, tail)
    match method:
        case "jeffreys":
            assert events
            return method, events.bounds(tail)
        case "newcombe":
            assert labels
            variance = 0 if d.constant else (d.corrected_error * formulas.student_factor(d.degrees_of_freedom)) ** 2
            return method, formulas.newcombe(d.estimate, *labels, variance, tail)
        case "order_statistics":
            return method, _at_least(_order_statistics(summary.quantiles[0], tail), d.estimate, d.estimate)
        case "cheap":
            bounds = _cheap_curve(d, summary, tail).bounds(tail)
            return method, at_most(bounds, *summary.limits) if summary.limits else bounds
        case "student" | "studentized":
            bounds = _in_range(_t_bounds(method, d, summary, tail), d, summary, tail)
            return method, _at_least(bounds, d.estimate, d.estimate)
    return method, np.array([d.estimate, d.estimate]) if d.constant else _curve(method, d).bounds(tail)


def effect(arms: Estimates, d: Distribution, summaries: list[MetricSummary], independent: bool, tail: float) -> Effect:
    """The difference's curve, and a lift interval that agrees with it about zero."""
    pair = match_events(*(each.events for each in summaries))
    count = np.minimum(pair[0].rarer, pair[1].rarer) if pair else math.inf
    if pair and not independent:
        # Of paired outcomes, only those that differ are events.
        count = np.fmin(count, d.corrected_error / pair[0].step * d.corrected_error / pair[1].step)
    method = _method(d, summaries, count, independent, tail)
    if pair and method == "score":
        score = ScoreCurve(*pair)
        if not score.applies:
            method = "bonett_price"
        elif agreed(np.equal(pair[0].low, 0) | np.equal(pair[0].high, 0)):
            return Effect(method, score, score.bounds(tail), score.lift(tail))
    if pair and method in ("score", "bonett_price"):
        estimates, covariance = effects.with_added_trials(arms, pair)
        if method == "score":
            return _with_lift(method, score, arms.estimate, covariance, summaries, tail)
        error = effects.error_of_difference(covariance)
        added = StudentCurve(estimates[0] - estimates[1], (error, error), d.degrees_of_freedom)
        return _with_lift(method, added, estimates, covariance, summaries, tail)
    if method == "pooled_t":
        covariance = _covariance(arms, d, summaries[0].family)
        pooled = pooled_t.pooled_t(d, effects.error_of_difference(covariance), summaries)
        return _with_lift(method, _at_least_students(d, pooled), arms.estimate, covariance, summaries, tail)
    curve = _cheap_curve(d, summaries[0], tail) if method == "cheap" else _curve(method, d)
    if d.constant:
        return Effect(method, curve, curve.bounds(tail), np.array([effects.lifts(*arms.estimate)] * 2))
    if method == "cheap":
        return _with_lift(method, curve, arms.estimate, arms.resampled_covariance, summaries, tail)
    if method in ("student", "symmetric_t"):
        return _with_lift(method, curve, arms.estimate, arms.corrected_covariance, summaries, tail)
    assert isinstance(curve, RankCurve)
    return Effect(method, curve, curve.bounds(tail), effects.ranked_lift(arms, d, curve, tail))


def gap_curve(d: Distribution, summaries: list[MetricSummary], tail: float) -> Curve:
    """For any function of more than two arms."""
    method = _method(d, summaries, math.inf, False, tail)
    return _cheap_curve(d, summaries[0], tail) if method == "cheap" else _curve(method, d)


def _cheap_curve(d: Distribution, summary: MetricSummary, tail: float) -> Curve:
    """The jackknife shows a skew only where it is quick, and where the metric has no steps."""
    is_quick = all(part.design.linear for part in d.parts)
    return methods.cheap_curve(d, tail, is_quick and summary.family not in ("quantile", "steps"))


def _method(
    d: Distribution, summaries: list[MetricSummary], events: Floats | float, independent: bool, tail: float
) -> str:
    summary, designs = summaries[0], [part.design for part in d.parts]
    compared = len(summaries) > 1
    units, strata = sum(each.units for each in designs), sum(len(each.strata) for each in designs)
    case = rule.MethodCase(
        family=summary.family,
        compared=compared,
        independent=independent,
        adjusted=np.greater(d.origin.covariates, 0),
        bayesian=summary.scheme == "bayesian",
        constant=d.constant,
        events=events,
        labels=min(summary.labels or [math.inf]),
        # Independent arms pool their residuals, and one sample's bootstrap-t is capped.
        per_stratum=units if independent else units / strata if compared or strata > 1 else math.inf,
        has_errors=near(d.corrected_error if independent and summary.family in rule.POOLED else d.error, d),
        by_rank=summary.by_rank,
        few_resamples=rule.few_resamples(d.resamples, tail),
    )
    return str(agreed(rule.choose_methods(case)))


def _covariance(arms: Estimates, d: Distribution, family: str) -> Floats:
    """The jackknife sees little of the noise in a cap, which the resamples do."""
    if family == "trimmed" and agreed(d.spread * np.sqrt(d.small_sample[0]) > d.corrected_error):
        return arms.resampled_covariance * d.small_sample[0]
    return arms.corrected_covariance


def near(error: Floats | None, d: Distribution) -> NDArray[np.bool_]:
    """An error by the delta method that is far from the bootstrap's own means a kink or a pole, and is no guide."""
    return np.zeros(1, bool) if error is None else (0.2 * d.spread < error) & (error < 5 * d.spread)


def _curve(method: str, d: Distribution) -> Curve:
    if d.constant:
        return methods.constant(d)
    match method:
        case "student":
            return methods.student(d)
        case "symmetric_t":
            return _at_least_students(d, widened(d, methods.symmetric_t(d)))
        case "expanded_bca":
            curve = methods.expanded_bca(d)
            # The jackknife of a metric that is evaluated whole may move in steps, which would pass for heavy tails.
            if all(part.design.linear for part in d.parts):
                fewer = np.minimum(curve.levels.degrees_of_freedom, d.jackknife_degrees_of_freedom)
                return replace(curve, levels=replace(curve.levels, degrees_of_freedom=fewer))
            return curve
    return methods.METHODS[method](d)


def _t_bounds(method: str, d: Distribution, summary: MetricSummary, tail: float) -> Floats:
    if method == "student":
        return methods.student(d).bounds(tail)
    bounds = _at_least_students(d, widened(d, methods.studentized(d))).bounds(tail)
    margin = _student_margin(d, tail)
    if summary.contrast:
        bounds = _at_least(bounds, d.estimate - margin, d.estimate + margin)
    reach = np.maximum(REACH[summary.family] * abs(ndtri(tail)) * d.spread, margin)
    return at_most(bounds, d.estimate - reach, d.estimate + reach)


def _student_margin(d: Distribution, tail: float) -> Floats:
    if d.error is None:
        error = d.corrected_error
    else:
        error = np.where(d.uneven, d.corrected_error, d.error) if d.uneven.any() else d.error
    return abs(stdtrit(d.degrees_of_freedom, tail)) * error


def _at_least_students(d: Distribution, curve: PivotCurve) -> PivotCurve:
    """A resampled t has the tails of equal, independent units. Where they are worth fewer, it is stretched to fit."""
    if not d.uneven.any():
        return curve
    low, high = curve.bounds(0.025)
    factor = np.fmax(2 * _student_margin(d, 0.025) / (high - low), 1)
    return curve.stretched(np.where(d.uneven & (high > low), factor, 1))


def widened(d: Distribution, curve: PivotCurve) -> PivotCurve:
    """For the variance that blocks miss."""
    missed = max((part.design.series.variance_bias for part in d.parts if part.design.series), default=0)
    return curve.stretched(1 / math.sqrt(1 - missed))


def _with_lift(
    method: str, curve: Curve, estimates: Floats, covariance: Floats, summaries: list[MetricSummary], tail: float
) -> Effect:
    """A t interval knows nothing of the metric's range. Where it cannot be negative, no lift is below −100%."""
    bounds = curve.bounds(tail)
    lift = effects.inverted_lift(estimates, covariance, bounds)
    # A variant that is all zeros shows no noise, and Fieller's method would take it at its word.
    silent = (estimates[0] == 0) & (covariance[0, 0] == 0)
    lift = np.where(silent, _at_least(lift, *bounds / abs(estimates[1])), lift)
    lift = at_most(lift, np.where((estimates[1] > 0) & ~summaries[0].signed, -1, -math.inf), math.inf)
    variant, control = (each.limits for each in summaries)
    if variant and control:
        span = np.maximum(variant[1], control[1]) - np.minimum(variant[0], control[0])
        bounds = at_most(bounds, -span, span)
    return Effect(method, curve, bounds, lift)


def _in_range(bounds: Floats, d: Distribution, summary: MetricSummary, tail: float) -> Floats:
    """Keeps t bounds to the values that the metric can take or, where those are unknown, that a resample can."""
    if summary.limits is None or (summary.family == "mean" and not summary.contrast):
        # Within known limits, a mean may go as far as Student's bound.
        free = _student_margin(d, tail) if summary.limits else 0
        least, most = _at_least(d.range, d.estimate - free, d.estimate + free)
        if (bounds[0] < least).any() or (bounds[1] > most).any():
            bounds = at_most(bounds, *_at_least(d.extremes, least, most))
    return at_most(bounds, *summary.limits) if summary.limits else bounds


def _at_least(bounds: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """Widened to reach from low to high."""
    return np.array([np.where(low < bounds[0], low, bounds[0]), np.where(high > bounds[1], high, bounds[1])])


def at_most(bounds: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """Cut so as to reach no further."""
    return np.array([np.where(low > bounds[0], low, bounds[0]), np.where(high < bounds[1], high, bounds[1])])


def _order_statistics(quantile: QuantileSummary, tail: float) -> Floats:
    ecdfs = quantile.ecdfs
    ranks = formulas.quantile_ranks(np.full(len(ecdfs.totals), quantile.share), quantile.size, ecdfs.totals, tail).T
    below = np.floor(ranks)
    lower, upper = ecdfs.at(below + 0.5), ecdfs.at(below + 1.5)
    return (lower + (upper - lower) * (ranks - below)).T


# The range of a metric over a future sample of independent units.


def prediction_interval(
    d: Distribution, futures: Floats, summary: MetricSummary, tail: float, size: int, is_total: bool
) -> tuple[str, Floats]:
    """`d` holds the estimate plus each resample's error in predicting its own future sample of `size` units."""
    if summary.events and agreed(summary.events.rarer < rule.FEW_EVENTS):
        return "jeffreys", summary.events.prediction_bounds(size, is_total, tail)
    if d.constant:
        return "percentile", np.array([d.estimate, d.estimate])
    floor, cap = summary.limits or (np.where(np.fmin.reduce(futures, axis=-1) >= 0, 0, -math.inf), math.inf)
    if rule.few_resamples(d.resamples, tail):
        return "cheap", at_most(methods.cheap_curve(d, tail, False).bounds(tail), floor, cap)
    if agreed(near(d.error, d)):
        bounds = widened(d, methods.studentized(d)).bounds(tail)
        if agreed(np.isfinite(bounds).all(axis=0)):
            return "studentized", at_most(bounds, floor, cap)
    bounds = replace(methods.basic(d), levels=methods.expanded(d).levels).bounds(tail)
    return "basic", at_most(bounds, floor, cap)
