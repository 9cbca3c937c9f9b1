"""The columns of `compare`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from duckboot.analysis.design import periods
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.circle import on_the_circle
from duckboot.analysis.design.permutations import permutation_tails
from duckboot.analysis.design.resampled import Resampled, adjusts, rows_of
from duckboot.analysis.experiment import looks
from duckboot.analysis.job import Answer, Outlook
from duckboot.analysis.rows import balance
from duckboot.analysis.rows.answers import Answers, first_columns
from duckboot.inference import auto, effects
from duckboot.inference.curves import Curve, open_one_side, p_value
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.inference.estimates import Estimates
from duckboot.inference.events import match_events
from duckboot.inference.flag_rules import CONSTANT, TIED
from duckboot.inference.rule import FEW_EVENTS
from duckboot.notes import Note
from duckboot.request.errors import listing
from duckboot.resampling.batch import uniform_or_split
from duckboot.results.rows import Comparison
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property


@dataclass
class Comparisons:
    arms: list[Arm]  # the variant and its control
    recurring: int  # the units that they share

    def __post_init__(self) -> None:
        self.job, self.spec, self.metric = self.arms[0].job, self.arms[0].job.spec, self.arms[0].metric

    def begun(self, position: int, scheme: str) -> list[Answers[Comparison]]:
        """For each output, rows with the estimates."""
        variant, control = self.arms
        is_total, outputs = variant.statistic.is_total, list[Answers[Comparison]]()
        for name, estimates in zip(variant.statistic.names, self._estimates.swapaxes(0, 1), strict=True):
            columns = first_columns(self.job, self.metric, name, scheme)
            columns |= {"variant": variant.label, "control": control.label}
            answers = Answers([Answer(Comparison(**columns), position, len(outputs), is_total) for _ in variant.units])
            answers.set(variant_units=variant.units.astype(int), control_units=control.units.astype(int))
            _set_estimates(answers, estimates)
            if any(arm.obstacle and arm.obstacle.flag == "erased_by_cap" for arm in self.arms):
                answers.set(verdict="invalid")
            outputs.append(answers)
        return outputs

    def fill(self, answers: Answers[Comparison], run: Resampled, output: int, valid: bool) -> bool:
        """Says whether the rows got an interval."""
        spec, summaries = self.spec, run.summaries(output)
        answers.set(signed=summaries[0].signed | summaries[1].signed)
        if not valid or not self._add_effect(answers, run.adjusted(output), summaries, run.independent):
            return False
        if spec.decision.against == "all" and not self.recurring:
            _keep_rare(answers, summaries)
        if spec.inference.test == "permutation":
            tails, complete = self._permuted
            answers.set(p_value=p_value(tails[output], spec.inference.alternative))
            answers.each[0].simulated = not complete
            if not self.recurring and balance.spreads_differ(self.arms, run.alone(output)):
                answers.mark([Note("unequal_spreads")])
        if self.metric.covariates and adjusts(self.arms[0], output):
            self._note_adjustment(answers, run, output)
        elif self.metric.covariates:
            answers.mark([Note("slope_not_adjusted")])
        elif spec.population.pre_period:
            answers.mark([Note("pre_period_not_used")])
        if self.arms[0].statistic.is_total and run.scheme != "poisson" and not self.recurring:
            self._note_lengths(answers, run)
        return True

    def finish(self, outputs: list[Answers[Comparison]]) -> None:
        metric = self.metric
        for row in (answer.row for answers in outputs for answer in answers.each if metric.decimals is not None):
            row.variant_estimate, row.control_estimate = map(
                metric.rounded, (row.variant_estimate, row.control_estimate)
            )

    @property
    def _estimates(self) -> Floats:
        return np.array([arm.statistic.estimate * (np.nan if arm.waits else 1) for arm in self.arms])

    @cached_property
    def _permuted(self) -> tuple[Floats, bool]:
        return permutation_tails(self.job, self.arms, bool(self.recurring))

    def _add_effect(
        self, answers: Answers[Comparison], both: Estimates, summaries: list[MetricSummary], independent: bool
    ) -> bool:
        spec = self.spec
        if spec.inference.scheme == "bayesian":
            both = effects.add_jeffreys_prior(both, summaries)
        d = both.contrast(1, -1)
        if self.metric.covariates:
            _set_estimates(answers, both.estimate)
        answers.keep(both.replicates)
        if not answers.usable(d, spec.inference.tail):
            return False
        if spec.inference.method == "auto":
            effect = auto.effect(
                both, d, summaries, independent and summaries[0].scheme == "multinomial", spec.inference.tail
            )
            curve, bounds, lift = effect.curve, effect.bounds, effect.lift
            answers.set(method=effect.method)
        else:
            curve = answers.named_curve(d, spec.inference.method)
            bounds, lift = curve.bounds(spec.inference.tail), self._named_lift(answers, both)
        if spec.population.sequential:
            self._add_outlook(answers, d, curve)
        for answer in answers.each:
            answer.simulated = curve.simulated and not d.constant
        bounded = np.isfinite(bounds).all(axis=0)
        answers.mark([Note("unbounded")], ~bounded)
        low, high = open_one_side(bounds, spec.inference.alternative)
        answers.set(difference_low=low, difference_high=high, std_error=0 if d.constant else d.spread)
        answers.set(p_value=p_value(curve.tails(), spec.inference.alternative))
        self._add_lift(answers, effects.lifts(*both.estimate), lift, bounded)
        if d.constant:
            reason = TIED if self.metric.quantile_shares or self.metric.family == "steps" else CONSTANT
            answers.mark([Note("no_variation", subject="difference", reason=reason)], bounds[0] == bounds[1])
        if spec.inference.scheme == "bayesian":
            answers.set(prob_greater=_chance_above_zero(d))
        return True

    def _add_outlook(self, answers: Answers[Comparison], d: Distribution, curve: Curve) -> None:
        spec = self.spec
        far = curve.bounds(looks.far_tail(spec, spec.inference.resamples)).T.tolist()
        replicates = on_the_circle(d, bool(spec.sampling.strata)) if spec.clusters else [None] * len(far)
        errors = d.corrected_error if self.metric.smooth and not spec.clusters else d.estimate * np.nan
        for group, answer in enumerate(answers.each):
            answer.outlook = Outlook(far[group], replicates[group], float(errors[group]))

    def _add_lift(self, answers: Answers[Comparison], lift: Floats, bounds: Floats, bounded: ArrayLike) -> None:
        exists = np.isfinite(lift) & ~np.isnan(bounds).any(axis=0)
        if self.spec.inference.scheme == "bayesian":
            bounds = np.array([np.minimum(bounds[0], lift), np.maximum(bounds[1], lift)])
        low, high = open_one_side(bounds, self.spec.inference.alternative)
        answers.set(exists, lift_low=low, lift_high=high)
        open_ended = exists & np.asarray(bounded) & ~np.isfinite(bounds).all(axis=0)
        answers.mark([Note("zero_control", state="may be", missing="bound")], open_ended)

    def _named_lift(self, answers: Answers[Comparison], both: Estimates) -> Floats:
        d = effects.lift_distribution(both)
        if not uniform_or_split(np.isfinite(d.estimate)) or not answers.usable(d, self.spec.inference.tail):
            return np.full((2, len(d.estimate)), np.nan)
        return answers.named_curve(d, answers.each[0].row.method or "").bounds(self.spec.inference.tail)

    def _note_adjustment(self, answers: Answers[Comparison], run: Resampled, output: int) -> None:
        before, names = (
            run.estimates.select(rows_of(self.arms, output)).contrast(1, -1).spread.tolist(),
            listing((each.name for each in self.metric.covariates[::2]), 5),
        )
        for answer, checks, error in zip(answers.each, balance.of_covariates(run), before, strict=True):
            saved = round(1 - (answer.row.std_error or 0) / error, 2) if error > 0 else 0
            outcome = f"cut the standard error by {saved:.0%}" if saved > 0 else "did not cut the standard error"
            answer.balance = checks
            answer.row.add(Note("adjusted", covariates=names, outcome=outcome))

    def _note_lengths(self, answers: Answers[Comparison], run: Resampled) -> None:
        if self.spec.sampling.time or periods.dated(self.spec, self.arms[0].whole):
            variant, control = (int(arm.units[0] + round(run.part_of(arm).empty)) for arm in self.arms)
            if variant != control:
                answers.mark([Note("unequal_periods", variant=variant, control=control)])


def _keep_rare(answers: Answers[Comparison], summaries: list[MetricSummary]) -> None:
    if pair := match_events(*(each.events for each in summaries)):
        for group, answer in enumerate(answers.each):
            answer.rare = [arm.of_group(group) if arm.rarer[group] < FEW_EVENTS else None for arm in pair]


def _chance_above_zero(d: Distribution) -> Floats:
    """The last half keeps a probability that resamples can only bound from reading as a certainty."""
    above = np.count_nonzero(d.ordered > 0, axis=-1) + np.count_nonzero(d.ordered == 0, axis=-1) / 2
    return (above + 0.5) / (d.defined + 1)


def _set_estimates(answers: Answers[Comparison], estimates: Floats) -> None:
    variant, control = estimates
    answers.set_figures(variant_estimate=variant, control_estimate=control)
    answers.set_figures(difference=variant - control, lift=effects.lifts(variant, control))
    answers.mark([Note("zero_control", state="is", missing="value")], (control == 0) & np.isfinite(variant))
