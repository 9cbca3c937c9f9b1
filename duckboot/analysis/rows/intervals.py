"""This is the one builder of intervals, so that a rule that holds for one kind of figure holds for them all.

An aggregate, a window over groups and a column of a query each hand it a `Draws`: the figure's replicates, with what
else is known of it. The steps are, in order:

1. `set_estimates` fills in a comparison's estimates, which a row has even if it gets no interval.
2. `build_interval` decides whether there can be an interval, and gives its method, bounds, p-value and lift.
3. `add_flags` says why an interval may be rough.
4. `round_figures` applies the user's own round().

A derived figure that proves to be just one aggregate takes that aggregate's interval, by `copy_interval`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from duckboot.analysis.job import Answer
from duckboot.analysis.rows.answers import Answers
from duckboot.inference import auto, effects, methods
from duckboot.inference.auto import Effect
from duckboot.inference.curves import Curve, open_one_side, p_value
from duckboot.inference.distribution import DerivedSummary, Distribution, MetricSummary
from duckboot.inference.estimates import Estimates
from duckboot.inference.flag_rules import CONSTANT, TIED, Evidence, GroupNote, bias_notes, flag_notes
from duckboot.inference.gaps import SegmentArms
from duckboot.metrics.plan import round_like_duckdb
from duckboot.notes import Note
from duckboot.request.spec import Inference
from duckboot.resampling.batch import uniform_or_split
from duckboot.results.rows import Comparison, Interval
from duckboot.support.arrays import Floats, count_true
from duckboot.support.records import record

# If more than this share of the replicates lies on one side of the estimate, and none on the other, they miss it.
_ONE_SIDED_SHARE = 0.9

_COPIED_COLUMNS = {
    Interval: "low high std_error bias n units method scheme resamples block_length".split(),
    Comparison: (
        "difference_low difference_high std_error lift_low lift_high p_value prob_greater verdict signed method scheme "
        "resamples block_length"
    ).split(),
}


@record
class ArmFacts:
    """These are the facts about one arm of an aggregate. The sample of a `ci` counts as a single arm."""

    label: str | None
    distribution: Distribution  # the arm's own, before any adjustment for covariates
    summary: MetricSummary
    units: Floats  # as counted, for each group
    long_tailed: np.ndarray  # for each group, whether the metric has a variance of values that are far from normal


@record
class AggregateFacts:
    """These are the facts about a metric that is resampled from its own group's cells."""

    arms: Sequence[ArmFacts] = ()  # the variant first; none if the user brought the replicates and named the method
    independent: bool = False  # whether the arms share no unit, period or stratum
    has_ties: bool = False  # whether the metric moves in steps, so that ties may hide a change
    is_total: bool = False
    futures: Floats | None = None  # with `future`, the metric on future resamples, as [group, resample]

    @property
    def summaries(self) -> list[MetricSummary]:
        return [arm.summary for arm in self.arms]


@record
class DerivedFacts:
    """These are the facts about a batch of figures that are worked out from several aggregates, found by probing."""

    summary: DerivedSummary
    notes: Sequence[GroupNote]  # those of the flagged aggregates that each rests on
    is_blocked: bool  # whether they rest on aggregates whose error is unknown
    is_whole: np.ndarray  # whether each is the whole of some shares, which is meant to be the same in every resample
    # If they hang on near ties, their range over a band round the aggregates, as [lower or upper, arm, figure].
    tie_bounds: Floats | None


@record
class Draws:
    """Draws are all that the builder needs for one figure in each group of a batch."""

    distribution: Distribution  # of the figure or, in a comparison, of the difference
    facts: AggregateFacts | DerivedFacts
    arms: Estimates | None = None  # in a comparison, the variant's and the control's joint replicates


@record
class BuiltInterval:
    """A built interval tells the caller that the rows got their bounds. A comparison's also has its curve."""

    curve: Curve | None = None


def set_estimates(answers: Answers[Comparison], estimates: Floats) -> None:
    """Set the arms' estimates, their difference and their lift, from estimates[variant or control, group]."""
    variant, control = estimates
    answers.set_figures(variant_estimate=variant, control_estimate=control)
    answers.set_figures(difference=variant - control, lift=effects.lifts(variant, control))
    answers.add_notes([Note("zero_control", state="is", missing="value")], (control == 0) & np.isfinite(variant))


def build_interval(answers: Answers[Any], draws: Draws, inference: Inference) -> BuiltInterval | None:
    """Give the rows their method, standard error and bounds and, in a comparison, their p-value and lift's bounds.

    Return None, leaving a note that says why, if the draws cannot bound the figure.
    """
    distribution = draws.distribution
    if not _can_be_bounded(answers, draws, inference.tail):
        return None
    answers.set(std_error=0.0 if distribution.constant else distribution.spread)
    if draws.arms is None:
        answers.set(bias=0.0 if distribution.constant else distribution.bias)
        bounds = _bounds_of_one_figure(answers, draws, inference)
        answers.add_notes([Note("unbounded")], ~np.isfinite(bounds).all(axis=0))
        low, high = open_one_side(bounds, inference.alternative)
        answers.set(low=low, high=high)
        return BuiltInterval()
    effect = _effect_of_two_arms(answers, draws, draws.arms, inference)
    _set_difference(answers, distribution, effect, inference)
    _set_lift_bounds(answers, effects.lifts(*draws.arms.estimate), effect, inference)
    if distribution.constant and isinstance(draws.facts, AggregateFacts):
        note = Note("no_variation", subject="difference", reason=TIED if draws.facts.has_ties else CONSTANT)
        answers.add_notes([note], effect.bounds[0] == effect.bounds[1])
    return BuiltInterval(effect.curve)


def add_flags(answers: Answers[Any], draws: Draws, inference: Inference) -> None:
    """Flag the rows whose interval may be rough.

    An aggregate is judged arm by arm. A derived figure has inherited its aggregates' flags already, so it is judged
    only on what its own replicates show.
    """
    facts, distribution = draws.facts, draws.distribution
    if isinstance(facts, AggregateFacts):
        for arm in facts.arms:
            compared = draws.arms is not None
            evidence = Evidence(arm.distribution, arm.summary, arm.units, inference.tail, compared, arm.long_tailed)
            answers.add_group_notes(flag_notes(evidence, arm.label))
    elif facts.tie_bounds is not None:
        answers.add_notes([Note("near_ties")])  # its bounds allow for its bias
    elif not distribution.constant:
        answers.add_group_notes(bias_notes(distribution))
    else:
        reason = "Its interval has no width, which is right for a share of the whole or a clear first place."
        answers.add_notes([Note("no_variation", subject="figure", reason=reason)], ~facts.is_whole)


def round_figures(answers: Answers[Any], decimals: int | None) -> None:
    """Round the columns that are on the figure's own scale, if the user's text ends in round(..., decimals).

    The figure is resampled unrounded, since rounding would make it move in steps. Its bounds are rounded outwards, so
    that they still hold all that they held.
    """
    if decimals is None:
        return
    for row in (answer.row for answer in answers.by_group):
        is_compared = isinstance(row, Comparison)
        for column in ("variant_estimate", "control_estimate") if is_compared else ("estimate",):
            setattr(row, column, round_like_duckdb(row[column], decimals))
        if not is_compared:
            row.low, row.high = _round_outwards(row.low, decimals, -1), _round_outwards(row.high, decimals, 1)


def _round_outwards(bound: float | None, decimals: int, direction: int) -> float | None:
    """Return a bound rounded down if `direction` is −1, and up if it is 1. One that is round already stays."""
    nearest = round_like_duckdb(bound, decimals)
    if bound is None or nearest is None or math.isclose(nearest, bound, rel_tol=1e-12):
        return nearest
    is_inside = direction * (bound - nearest) > 0
    return round_like_duckdb(nearest + direction * 10.0**-decimals, decimals) if is_inside else nearest


def copy_interval(answer: Answer[Any], source: Answer[Any]) -> None:
    """Give a derived figure the interval and notes of the aggregate that it equals, so that the two get one answer."""
    for column in _COPIED_COLUMNS[type(answer.row)]:
        setattr(answer.row, column, source.row[column])
    for note in source.row.notes:
        answer.row.add(note)
    answer.simulated = source.simulated


def build_gap(answers: Answers[Comparison], arms: SegmentArms, inference: Inference, of_lifts: bool) -> None:
    """Fill in the gap between a segment's difference, or its lift, and the other segments', with bounds and a p-value.

    A gap is always two-sided, whatever the side on which the effect itself is tested.
    """
    column, gap = ("lift_gap", effects.lift_distribution(arms.estimates)) if of_lifts else ("gap", arms.gap)
    if not gap.is_usable(inference.tail):
        return
    if inference.method == "auto":
        curve = auto.gap_curve(gap, arms, of_lifts, inference.tail)
    else:
        curve = _named_curve(answers, gap, inference.method)
    low, high = curve.bounds((1 - inference.level) / 2)
    columns = {"": gap.estimate, "_low": low, "_high": high, "_p_value": p_value(curve.tails(), "two-sided")}
    answers.set(where=True, **{column + ending: values for ending, values in columns.items()})


# Whether there can be an interval


def _can_be_bounded(answers: Answers[Any], draws: Draws, tail: float) -> bool:
    """Return whether the draws can bound the figure at this tail, and note on the rows anything that is amiss.

    Enough replicates must be finite. A derived figure, which is worked out from several aggregates, must also depend on
    none whose error is unknown, and its replicates must not all miss its estimate.
    """
    facts, distribution = draws.facts, draws.distribution
    if isinstance(facts, AggregateFacts):
        return _has_enough_replicates(answers, distribution, tail)
    answers.add_group_notes(facts.notes)
    if facts.is_blocked or not _has_enough_replicates(answers, distribution, tail):
        return False
    reason = _why_bootstrap_fails(draws, facts.tie_bounds)
    if reason:
        answers.add_notes([Note("invalid_bootstrap", reason=reason)])
    return reason is None


def _why_bootstrap_fails(draws: Draws, tie_bounds: Floats | None) -> str | None:
    """Return why a derived figure's replicates cannot bound it, with the cure, or None if they can.

    `tie_bounds` is given only for a figure that hangs on groups which are nearly tied.
    """
    if tie_bounds is not None and uniform_or_split(np.isinf(tie_bounds).all(axis=0).any(axis=0)):
        return (
            "This figure turns sharply near its estimate, as the range of nearly tied groups does, so noise alone "
            "may account for it and the bootstrap cannot bound it. Take signed differences of groups that you name."
        )
    if tie_bounds is not None and draws.arms is not None:
        return (
            "This figure hangs on groups that are nearly tied, so the bootstrap cannot bound a difference in it. "
            "Compare the groups' own values."
        )
    if not draws.distribution.constant and uniform_or_split(_misses_estimate(draws.distribution)):
        return (
            "No resample comes near the estimate, as with a count of groups, so the bootstrap cannot bound it. "
            "Use larger groups, or make the group the unit."
        )
    return None


def _has_enough_replicates(answers: Answers[Any], distribution: Distribution, tail: float) -> bool:
    """Return whether the estimate and enough replicates are finite, and note on the rows those that are not."""
    if not uniform_or_split(np.isfinite(distribution.estimate)):
        answers.add_notes([Note("undefined", reason="this value cannot be worked out from these rows.")])
    elif uniform_or_split(np.isinf(distribution.spread)):
        answers.add_notes([Note("too_large")])
    else:
        lost = 1 - distribution.defined / distribution.resamples
        for group in answers.positions(lost):
            answers.by_group[group].row.add(Note("undefined_resamples", share=lost[group]))
    return distribution.is_usable(tail)


def _misses_estimate(distribution: Distribution) -> np.ndarray:
    """Return whether each group's replicates lie wholly to one side of its estimate, apart from a few ties."""
    replicates, estimate = distribution.replicates, distribution.estimate[:, None]
    below, above = count_true(replicates < estimate), count_true(replicates > estimate)
    return (np.minimum(below, above) == 0) & (np.maximum(below, above) > _ONE_SIDED_SHARE * distribution.resamples)


# The method and its bounds


def _bounds_of_one_figure(answers: Answers[Interval], draws: Draws, inference: Inference) -> Floats:
    """Return the bounds of a figure that is no comparison, as [lower or upper, group], and name the rows' method."""
    facts, distribution, tail = draws.facts, draws.distribution, inference.tail
    if isinstance(facts, DerivedFacts):
        method, curve = auto.derived_curve(distribution, facts.summary, tail)
        bounds = curve.bounds(tail)
        if facts.tie_bounds is not None:
            method = "projection"
            lowest, highest = facts.tie_bounds[:, 0]
            bounds = np.array([np.fmin(bounds[0], lowest), np.fmax(bounds[1], highest)])
    elif facts.futures is not None and inference.future:
        method, bounds = auto.prediction_interval(
            distribution, facts.futures, facts.summaries[0], tail, inference.future, facts.is_total
        )
    elif inference.method == "auto":
        method, bounds = auto.interval(distribution, facts.summaries[0], tail)
    else:
        return _named_curve(answers, distribution, inference.method).bounds(tail)
    answers.set(method=method)
    return bounds


def _effect_of_two_arms(answers: Answers[Comparison], draws: Draws, arms: Estimates, inference: Inference) -> Effect:
    """Return the difference's curve and bounds with the lift's bounds, and name the rows' method."""
    facts, difference, tail = draws.facts, draws.distribution, inference.tail
    if isinstance(facts, DerivedFacts):
        effect = auto.derived_effect(arms, difference, facts.summary, tail)
    elif inference.method == "auto":
        fixed_and_independent = facts.independent and facts.summaries[0].scheme == "multinomial"
        effect = auto.effect(arms, difference, facts.summaries, fixed_and_independent, tail)
    else:
        curve = _named_curve(answers, difference, inference.method)
        return Effect(inference.method, curve, curve.bounds(tail), _named_lift_bounds(answers, arms, tail))
    answers.set(method=effect.method)
    return effect


def _named_curve(answers: Answers[Any], distribution: Distribution, method: str) -> Curve:
    """Return the curve of the textbook method that the user named.

    A bootstrap-t divides by the sample's standard error. If there is none, BCa stands in, and the rows say so.
    """
    if distribution.constant:
        return methods.constant(distribution)
    error = distribution.error
    if method == "studentized" and (error is None or not uniform_or_split((error > 0) & np.isfinite(error))):
        method = "bca"
        answers.add_notes([Note("method_changed")])
        answers.set(method=method)
    return methods.METHODS[method](distribution)


def _named_lift_bounds(answers: Answers[Comparison], arms: Estimates, tail: float) -> Floats:
    """Return the lift's bounds by the named method that the difference ended up with, or NaN if it has none."""
    lift = effects.lift_distribution(arms)
    if not uniform_or_split(np.isfinite(lift.estimate)) or not _has_enough_replicates(answers, lift, tail):
        return np.full((2, len(lift.estimate)), np.nan)
    return _named_curve(answers, lift, answers.by_group[0].row.method or "").bounds(tail)


# The columns of a comparison


def _set_difference(
    answers: Answers[Comparison], difference: Distribution, effect: Effect, inference: Inference
) -> None:
    """Set the difference's bounds and p-value and, under Bayesian weights, its chance of being positive."""
    for answer in answers.by_group:
        answer.simulated = effect.curve.simulated and not difference.constant
    answers.add_notes([Note("unbounded")], ~np.isfinite(effect.bounds).all(axis=0))
    low, high = open_one_side(effect.bounds, inference.alternative)
    answers.set(difference_low=low, difference_high=high, p_value=p_value(effect.curve.tails(), inference.alternative))
    if inference.scheme == "bayesian":
        answers.set(prob_greater=_chance_above_zero(difference))


def _set_lift_bounds(answers: Answers[Comparison], lift: Floats, effect: Effect, inference: Inference) -> None:
    """Set the lift's bounds where it has any, and flag those that are infinite because the control may be zero."""
    bounds = effect.lift
    exists = np.isfinite(lift) & ~np.isnan(bounds).any(axis=0)
    if inference.scheme == "bayesian":
        # A prior may move the whole posterior past the observed lift, which the interval should still hold.
        bounds = np.array([np.minimum(bounds[0], lift), np.maximum(bounds[1], lift)])
    low, high = open_one_side(bounds, inference.alternative)
    answers.set(where=exists, lift_low=low, lift_high=high)
    only_lift_is_infinite = exists & np.isfinite(effect.bounds).all(axis=0) & ~np.isfinite(bounds).all(axis=0)
    answers.add_notes([Note("zero_control", state="may be", missing="bound")], only_lift_is_infinite)


def _chance_above_zero(difference: Distribution) -> Floats:
    """Return the share of the replicates above zero, counting a tie as half.

    Half a replicate is added to each side, so that a chance that resamples can only bound never reads as a certainty.
    """
    ordered = difference.ordered
    above = np.count_nonzero(ordered > 0, axis=-1) + np.count_nonzero(ordered == 0, axis=-1) / 2
    return (above + 0.5) / (difference.defined + 1)
