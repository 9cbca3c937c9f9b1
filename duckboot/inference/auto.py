"""The default intervals. `rule` picks the method, and this applies it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from duckboot.inference import effects, formulas, methods, residuals, rule
from duckboot.inference.distribution import Distribution, Joint
from duckboot.inference.events import Score, matched
from duckboot.inference.methods import Curve, Ranked
from duckboot.inference.summary import MetricSummary, Quantile
from duckboot.support.arrays import Floats

# How many times as far as the normal interval a bootstrap-t bound may reach. More would still add coverage, but would
# take the median width past 1.7 times BCa's in the smallest samples.
REACH = {"mean": 3, "spread": 2.3}

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Effect:
    method: str
    curve: Curve
    bounds: Bounds
    lift: Bounds


def studentizes(family: str, scheme: str) -> bool:
    return family in ("mean", "spread") and scheme != "bayesian"


def interval(d: Distribution, summary: MetricSummary, tail: float) -> tuple[str, Bounds]:
    events, labels = summary.events, summary.labels
    method = _method(d, [summary], events.rarer if events else math.inf, False)
    match method:
        case "jeffreys":
            assert events
            return method, events.bounds(tail)
        case "newcombe":
            assert labels
            variance = 0 if d.constant else (d.corrected_error * formulas.student_factor(d.degrees_of_freedom)) ** 2
            low, high = formulas.newcombe(d.estimate, *labels, variance, tail)
            return method, (float(low), float(high))
        case "order_statistics":
            return method, _around(d.estimate, _order_statistics(summary.quantiles[0], tail))
        case "student" | "studentized":
            return method, _around(d.estimate, _in_range(_t_bounds(method, d, summary, tail), d, summary, tail))
    return method, (d.estimate, d.estimate) if d.constant else _curve(method, d, [summary]).bounds(tail)


def effect(arms: Joint, d: Distribution, summaries: list[MetricSummary], independent: bool, tail: float) -> Effect:
    """The difference's curve, and a lift interval that agrees with it about zero."""
    pair = matched(*(each.events for each in summaries))
    count = min(each.rarer for each in pair) if pair else math.inf
    if pair and not independent:
        # Of paired outcomes, only those that differ are events.
        count = min(count, d.corrected_error / pair[0].step * d.corrected_error / pair[1].step)
    method = _method(d, summaries, count, independent)
    if pair and method == "score":
        score = Score(*pair)
        if not score.applies:
            method = "bonett_price"
        elif pair[0].low == 0 or pair[0].high == 0:
            return Effect(method, score, score.bounds(tail), score.lift(tail))
    if pair and method in ("score", "bonett_price"):
        estimates, covariance = effects.with_added_trials(arms, pair)
        error = effects.error_of_difference(covariance)
        added = methods.Student(estimates[0] - estimates[1], (error, error), d.degrees_of_freedom)
        if method == "score":
            return _with_lift(method, score, arms.estimate, covariance, summaries, tail)
        return _with_lift(method, added, estimates, covariance, summaries, tail)
    if method == "pooled_t":
        covariance = _covariance(arms, d, summaries[0].family)
        pooled = residuals.pooled_t(d, effects.error_of_difference(covariance), summaries)
        return _with_lift(method, _at_least_students(d, pooled), arms.estimate, covariance, summaries, tail)
    curve = _curve(method, d, summaries)
    if d.constant:
        lift = float(effects.lifts(*arms.estimate))
        return Effect(method, curve, curve.bounds(tail), (lift, lift))
    if method in ("student", "symmetric_t"):
        return _with_lift(method, curve, arms.estimate, arms.corrected_covariance, summaries, tail)
    assert isinstance(curve, Ranked)
    return Effect(method, curve, curve.bounds(tail), effects.ranked_lift(arms, d, curve, tail))


def gap(d: Distribution, summaries: list[MetricSummary]) -> Curve:
    """For any function of more than two arms."""
    return _curve(_method(d, summaries, math.inf, False), d, summaries)


def prediction(
    d: Distribution, futures: Floats, summary: MetricSummary, tail: float, size: int, is_total: bool
) -> tuple[str, Bounds]:
    """`d` holds the estimate plus each resample's error in foretelling its own future sample of `size` units."""
    if summary.events and summary.events.rarer < rule.FEW_EVENTS:
        return "jeffreys", summary.events.prediction_bounds(size, is_total, tail)
    if d.constant:
        return "percentile", (d.estimate, d.estimate)
    floor, cap = summary.limits or (-math.inf, math.inf)
    if summary.limits is None and np.nanmin(futures) >= 0:
        floor = 0
    if _near(d.error, d) and np.isfinite(bounds := _widened(d, methods.studentized(d)).bounds(tail)).all():
        method, (low, high) = "studentized", bounds
    else:
        method, (low, high) = "basic", replace(methods.basic(d), levels=methods.expanded(d).levels).bounds(tail)
    return method, (max(low, floor), min(high, cap))


def _method(d: Distribution, summaries: list[MetricSummary], events: float, independent: bool) -> str:
    summary, designs = summaries[0], [part.design for part in d.parts]
    compared = len(summaries) > 1
    units, strata = sum(each.units for each in designs), sum(len(each.strata) for each in designs)
    case = rule.Case(
        family=summary.family,
        compared=compared,
        independent=independent,
        adjusted=d.covariates > 0,
        bayesian=summary.scheme == "bayesian",
        constant=d.constant,
        events=events,
        labels=min(summary.labels or [math.inf]),
        # Independent arms pool their residuals, and one sample's bootstrap-t is capped.
        per_stratum=units if independent else units / strata if compared or strata > 1 else math.inf,
        has_errors=_near(d.corrected_error if independent and summary.family in rule.POOLED else d.error, d),
        by_rank=summary.by_rank,
    )
    return str(rule.methods(case))


def _covariance(arms: Joint, d: Distribution, family: str) -> Floats:
    """The jackknife sees little of the noise in a cap, which the resamples do."""
    if family == "trimmed" and d.spread * math.sqrt(d.small_sample[0]) > d.corrected_error:
        return np.cov(arms.replicates[:, np.isfinite(arms.replicates).all(axis=0)]) * d.small_sample[0]
    return arms.corrected_covariance


def _near(error: float | None, d: Distribution) -> bool:
    """An error by the delta method that is far from the bootstrap's own means a kink or a pole, and is no guide."""
    return error is not None and 0.2 * d.spread < error < 5 * d.spread


def _curve(method: str, d: Distribution, summaries: list[MetricSummary]) -> Curve:
    if d.constant:
        return methods.constant(d)
    match method:
        case "student":
            return methods.student(d)
        case "symmetric_t":
            return _at_least_students(d, _widened(d, methods.symmetric_t(d)))
        case "expanded_bca":
            curve = methods.expanded_bca(d)
            # The jackknife of a metric that is evaluated whole may move in steps, which would pass for heavy tails.
            if all(part.design.linear for part in d.parts):
                freedom = min(curve.levels.freedom, d.variance_freedom)
                return replace(curve, levels=replace(curve.levels, freedom=freedom))
            return curve
    return methods.METHODS[method](d)


def _t_bounds(method: str, d: Distribution, summary: MetricSummary, tail: float) -> Bounds:
    if method == "student":
        return methods.student(d).bounds(tail)
    low, high = _at_least_students(d, _widened(d, methods.studentized(d))).bounds(tail)
    margin = _student_margin(d, tail)
    if summary.contrast:
        low, high = min(low, d.estimate - margin), max(high, d.estimate + margin)
    reach = max(REACH[summary.family] * abs(float(ndtri(tail))) * d.spread, margin)
    return max(low, d.estimate - reach), min(high, d.estimate + reach)


def _student_margin(d: Distribution, tail: float) -> float:
    error = d.corrected_error if d.uneven or d.error is None else d.error
    return abs(float(stdtrit(d.degrees_of_freedom, tail))) * error


def _at_least_students(d: Distribution, curve: Ranked) -> Ranked:
    """A resampled t has the tails of equal, independent units. Where they are worth fewer, it is stretched to fit."""
    if not d.uneven:
        return curve
    low, high = curve.bounds(0.025)
    return curve.stretched(d.estimate, max(2 * _student_margin(d, 0.025) / (high - low), 1)) if high > low else curve


def _widened(d: Distribution, curve: Ranked) -> Ranked:
    """For the variance that blocks miss."""
    variance_bias = max((part.design.series.variance_bias for part in d.parts if part.design.series), default=0)
    return curve.stretched(d.estimate, 1 / math.sqrt(1 - variance_bias))


def _with_lift(
    method: str, curve: Curve, estimates: Floats, covariance: Floats, summaries: list[MetricSummary], tail: float
) -> Effect:
    """A t interval knows nothing of the metric's range. Where it cannot be negative, no lift is below −100%."""
    low, high = curve.bounds(tail)
    least, most = effects.inverted_lift(estimates, covariance, (low, high))
    if estimates[0] == covariance[0, 0] == 0:
        # A variant that is all zeros shows no noise, and Fieller's method would take it at its word.
        least, most = min(least, low / abs(estimates[1])), max(most, high / abs(estimates[1]))
    if estimates[1] > 0 and not summaries[0].signed:
        least = max(least, -1)
    variant, control = (each.limits for each in summaries)
    if variant and control:
        span = max(variant[1], control[1]) - min(variant[0], control[0])
        low, high = max(low, -span), min(high, span)
    return Effect(method, curve, (low, high), (least, most))


def _in_range(bounds: Bounds, d: Distribution, summary: MetricSummary, tail: float) -> Bounds:
    """Keeps t bounds to the values that the metric can take or, where those are unknown, that a resample can."""
    low, high = bounds
    floor, cap = summary.limits or (-math.inf, math.inf)
    if summary.limits is None or (summary.family == "mean" and not summary.contrast):
        # Within known limits, a mean may go as far as Student's bound.
        free = _student_margin(d, tail) if summary.limits else 0
        if low < min(d.estimate - free, d.replicates.min()) or high > max(d.estimate + free, d.replicates.max()):
            least, most = d.extremes
            low, high = max(low, min(least, d.estimate - free)), min(high, max(most, d.estimate + free))
    return max(low, floor), min(high, cap)


def _around(estimate: float, bounds: Bounds) -> Bounds:
    return min(bounds[0], estimate), max(bounds[1], estimate)


def _order_statistics(quantile: Quantile, tail: float) -> Bounds:
    ecdf = quantile.ecdf
    ranks = formulas.quantile_ranks(quantile.share, quantile.size, ecdf.total, tail)
    below = np.floor(ranks)
    lower, upper = ecdf.at(below + 0.5), ecdf.at(below + 1.5)
    low, high = lower + (upper - lower) * (ranks - below)
    return float(low), float(high)
