"""These are the rows of a metric that is resampled within its own group, for `ci` and for `compare`.

Each step gathers what is known of the arms and hands it to the builder in `intervals.py`. It then adds what only such a
metric can have: a permutation test, an adjustment for covariates, an allowance for daily looks, or a segment's gap.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from duckboot.analysis.design import periods
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.contrasts import ArmLabels, Contrast, MetricArms
from duckboot.analysis.design.designs import choose_scheme, count_shared_units
from duckboot.analysis.design.look_correlation import look_replicates
from duckboot.analysis.design.permutations import permutation_tails
from duckboot.analysis.design.resampled import ResampledArms, estimate_rows, is_adjusted
from duckboot.analysis.experiment import looks
from duckboot.analysis.job import Answer, InterimEstimate, Job
from duckboot.analysis.rows import cautions, intervals
from duckboot.analysis.rows.answers import Answers, first_columns
from duckboot.analysis.rows.intervals import AggregateFacts, ArmFacts, Draws
from duckboot.inference import effects
from duckboot.inference.curves import Curve, p_value
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.inference.events import match_events
from duckboot.inference.gaps import SegmentArms
from duckboot.inference.rule import FEW_EVENTS
from duckboot.notes import Note
from duckboot.request.errors import quote_names
from duckboot.resampling.batch import uniform_or_split
from duckboot.resampling.bootstrap import draw_replicates
from duckboot.results.rows import Comparison, Interval
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

# Rows with their estimates


def start_rows(arms: list[Arm], position: int, scheme: str) -> list[Answers[Any]]:
    """Return the rows of each of a metric's outputs, with the estimates and counts that need no resampling.

    `arms` has the one sample of a `ci`, or a variant and its control. `position` is the metric's among the request's.
    """
    first = arms[0]
    outputs: list[Answers[Any]] = []
    for output, name in enumerate(first.statistic.names):
        columns = first_columns(first.job.spec.inference, first.metric, name, scheme)
        rows: list[Any]
        if len(arms) == 1:
            rows = [Interval(**columns) for _ in first.units]
        else:
            rows = [Comparison(**columns, variant=first.label or "", control=arms[1].label or "") for _ in first.units]
        answers = Answers([Answer(row, position, output, first.statistic.is_total) for row in rows])
        if len(arms) == 1:
            answers.set(n=first.rows.astype(int), units=first.units.astype(int))
            if not first.job.spec.inference.future:  # whose estimate is known only once it is scaled to its size
                answers.set_figures(estimate=first.statistic.estimate[output])
        else:
            _start_comparisons(answers, arms, output)
        outputs.append(answers)
    return outputs


def _start_comparisons(answers: Answers[Comparison], arms: list[Arm], output: int) -> None:
    """Set the arms' sizes and estimates. An arm in which no unit's window has closed has no estimate yet."""
    variant, control = arms
    answers.set(variant_units=variant.units.astype(int), control_units=control.units.astype(int))
    estimates = [np.full(len(arm.units), np.nan) if arm.waits else arm.statistic.estimate[output] for arm in arms]
    intervals.set_estimates(answers, np.array(estimates))
    if any(arm.arm_blocker and arm.arm_blocker.flag == "erased_by_cap" for arm in arms):
        answers.set(verdict="invalid")


# Their intervals


class AggregateRows:
    """This fills in the rows of one metric from its resampled arms, which share `shared_units` units or periods."""

    def __init__(self, resampled: ResampledArms, shared_units: int) -> None:
        self.resampled, self.shared_units = resampled, shared_units
        self.arms, self.spec, self.metric = resampled.arms, resampled.job.spec, resampled.arms[0].metric

    def fill(self, answers: Answers[Any], output: int) -> None:
        """Give the rows of one output their intervals and flags, or the notes that say why they can have none."""
        resampled, facts = self.resampled, self._facts(output)
        blockers = [
            arm.output_blocker(output, known.distribution, known.summary)
            for arm, known in zip(self.arms, facts.arms, strict=True)
        ]
        answers.set(block_length=resampled.block_length)
        for answer in answers.by_group:
            answer.random_count = resampled.parts[0].random_count
            answer.by_weights = not all(part.design.linear for part in resampled.parts)
        answers.add_notes([*blockers, *resampled.notes, self.arms[0].remark(output)])
        fill = self._fill_interval if len(self.arms) == 1 else self._fill_comparison
        draws = fill(answers, output, facts, resampled.valid and not any(blockers))
        if draws is None:
            return
        intervals.add_flags(answers, draws, self.spec.inference)
        if resampled.scheme == "poisson":
            spreads = [arm.distribution.spread for arm in facts.arms]
            answers.add_group_notes(cautions.random_count_notes(self.arms, spreads))

    def _facts(self, output: int) -> AggregateFacts:
        """Return what the builder needs to know of one output, besides its replicates."""
        resampled, metric = self.resampled, self.metric
        arms = []
        summaries, distributions = resampled.summaries(output), resampled.arm_distributions(output)
        for arm, summary, distribution in zip(self.arms, summaries, distributions, strict=True):
            units = resampled.units(arm) if len(self.arms) == 1 else arm.units
            arms.append(ArmFacts(arm.label, distribution, summary, units, cautions.has_long_tail(arm)))
        has_ties = bool(metric.quantile_shares) or metric.family == "steps"
        return AggregateFacts(arms, resampled.independent, has_ties, self.arms[0].statistic.is_total)

    def _fill_interval(
        self, answers: Answers[Interval], output: int, facts: AggregateFacts, is_valid: bool
    ) -> Draws | None:
        """Fill in the rows of a `ci`, and return their draws if they got an interval.

        With `future`, each resample predicts a future resample of its own, and the builder gets the estimate plus each
        error of prediction. A row's bias and replicates describe the future value, so those errors are reflected.
        """
        [arm], inference = facts.arms, self.spec.inference
        distribution = arm.distribution
        if inference.future:
            facts = replace(facts, futures=self._futures[output])
            values = distribution.estimate[:, None] + distribution.values - self._futures[output]
            distribution = replace(distribution, values=values)
        answers.set_figures(estimate=distribution.estimate)
        answers.set(units=arm.units.astype(int))
        answers.keep(distribution.values[None])
        draws = Draws(distribution, facts)
        if not is_valid or not intervals.build_interval(answers, draws, inference):
            return None
        if inference.future:
            answers.set(bias=0 if distribution.constant else -distribution.bias)
            answers.add_notes([Note("assumed_stable")], self.spec.models_series)
            answers.keep((2 * distribution.estimate[:, None] - distribution.values)[None])
        return draws

    @cached_property
    def _futures(self) -> Floats:
        """Return the metric on resamples of the future sample's size, as [output, group, resample]."""
        design, inference = replace(self.resampled.parts[0].design, scale=1), self.spec.inference
        advance = self.resampled.job.advance
        return draw_replicates(design, inference.resamples, lambda done: advance(0), inference.future)

    def _fill_comparison(
        self, answers: Answers[Comparison], output: int, facts: AggregateFacts, is_valid: bool
    ) -> Draws | None:
        """Fill in the rows of a `compare`, and return their draws if they got an interval.

        `output` picks one of the metric's values, and `facts` has what is known of each arm. `is_valid` is false if
        something in the data or the design rules out an interval.
        """
        spec, summaries = self.spec, facts.summaries
        answers.set(signed=summaries[0].signed | summaries[1].signed)
        if not is_valid:
            return None
        arms = self.resampled.adjusted_estimates(output)
        if spec.inference.scheme == "bayesian":
            arms = effects.add_jeffreys_prior(arms, summaries)
        if self.metric.covariates:
            intervals.set_estimates(answers, arms.estimate)
        answers.keep(arms.replicates)
        draws = Draws(arms.contrast(1, -1), facts, arms)
        built = intervals.build_interval(answers, draws, spec.inference)
        if built is None:
            return None
        if spec.population.sequential and built.curve:
            self._prepare_for_looks(answers, draws.distribution, built.curve)
        if spec.decision.against == "all" and not self.shared_units:
            _keep_rare_events(answers, summaries)
        if spec.inference.test == "permutation":
            self._test_by_permutation(answers, output)
        self._note_adjustment(answers, output)
        self._note_unequal_periods(answers)
        return draws

    def _prepare_for_looks(self, answers: Answers[Comparison], difference: Distribution, curve: Curve) -> None:
        """Keep what is needed to widen this look's interval, which can be done only once all the looks are in.

        A look is one day's analysis in a sequential test. Each row keeps its bounds at a far smaller tail, and what
        shows its correlation with the other days.
        """
        spec = self.spec
        far_bounds = curve.bounds(looks.far_tail(spec.inference, spec.inference.resamples)).T.tolist()
        # Looks are correlated. Where units span days, joint replicates show by how much; otherwise the errors do.
        joint = look_replicates(difference, bool(spec.sampling.strata)) if spec.clusters else [None] * len(far_bounds)
        if self.metric.smooth and not spec.clusters:
            errors = difference.corrected_error
        else:
            errors = np.full(len(far_bounds), np.nan)
        for group, answer in enumerate(answers.by_group):
            answer.interim = InterimEstimate(far_bounds[group], joint[group], float(errors[group]))

    def _test_by_permutation(self, answers: Answers[Comparison], output: int) -> None:
        """Replace one group's p-value with a permutation test's, and flag unequal spreads, which can mislead that."""
        tails, tried_every_order = self._permutation_tails
        answers.set(p_value=p_value(tails[output], self.spec.inference.alternative))
        answers.by_group[0].simulated = not tried_every_order
        if not self.shared_units and cautions.spreads_differ(self.arms, self.resampled.arm_distributions(output)):
            answers.add_notes([Note("unequal_spreads")])

    @cached_property
    def _permutation_tails(self) -> tuple[Floats, bool]:
        return permutation_tails(self.resampled.job, self.arms, bool(self.shared_units))

    def _note_adjustment(self, answers: Answers[Comparison], output: int) -> None:
        """Say how much the covariates cut the standard error, or why they were not used, and keep their balance."""
        if not self.metric.covariates:
            if self.spec.population.pre_period:
                answers.add_notes([Note("pre_period_not_used")])
            return
        if not is_adjusted(self.arms[0], output):
            answers.add_notes([Note("slope_not_adjusted")])
            return
        unadjusted = self.resampled.estimates.select(estimate_rows(self.arms, output))
        errors_before = unadjusted.contrast(1, -1).spread.tolist()
        # Each covariate is followed by its share of NULLs, which has the same name.
        names = quote_names((covariate.name for covariate in self.metric.covariates[::2]), 5)
        balances = cautions.covariate_balance(self.resampled)
        for answer, balance, before in zip(answers.by_group, balances, errors_before, strict=True):
            saved = round(1 - (answer.row.std_error or 0) / before, 2) if before > 0 else 0
            outcome = f"cut the standard error by {saved:.0%}" if saved > 0 else "did not cut the standard error"
            answer.balance = balance
            answer.row.add(Note("adjusted", covariates=names, outcome=outcome))

    def _note_unequal_periods(self, answers: Answers[Comparison]) -> None:
        """Say so if two totals run over different numbers of periods, since that alone would make them differ."""
        first, resampled = self.arms[0], self.resampled
        if not first.statistic.is_total or resampled.scheme == "poisson" or self.shared_units:
            return
        if periods.units_are_periods(self.spec, first.whole):
            variant, control = (int(resampled.units(arm)[0]) for arm in self.arms)
            if variant != control:
                answers.add_notes([Note("unequal_periods", variant=variant, control=control)])


def _keep_rare_events(answers: Answers[Comparison], summaries: list[MetricSummary]) -> None:
    """Keep the counts of each arm that has few events, since `prob_best` draws such an arm from its posterior."""
    if pair := match_events(*(summary.events for summary in summaries)):
        for group, answer in enumerate(answers.by_group):
            answer.rare = [arm.of_group(group) if arm.rarer[group] < FEW_EVENTS else None for arm in pair]


# Gaps between segments


def add_gaps(
    outputs: list[Answers[Comparison]], contrast: Contrast, segment: MetricArms, rest: MetricArms, labels: ArmLabels
) -> None:
    """Add, for `heterogeneity`, the segment's difference minus that of the `rest`, and the same for the lift.

    `contrast` has the segment's arms as its own row used them. They serve again unless units must be paired.

    A segment is one group of `by`, and the rest is all the other groups together. The gap tells whether the treatment
    works differently in this segment.
    """
    job, inference = segment.job, segment.job.spec.inference
    paired = _may_share_units(job, [side.samples[label] for side in (segment, rest) for label in labels])
    if paired:
        contrast = segment.contrast(labels, paired)
    rest_contrast = rest.contrast(labels, paired, contrast.arms[0].statistic.names)
    if any(arm.arm_blocker for arm in [*contrast.arms, *rest_contrast.arms]):
        return
    resampled = ResampledArms.of(job, [contrast, rest_contrast], choose_scheme(job, contrast.arms, paired), paired, 0)
    for output, answers in enumerate(outputs):
        if answers.by_group[0].row.p_value is None:
            continue
        four_arms, is_total = resampled.adjusted_estimates(output), contrast.arms[0].statistic.is_total
        arms = SegmentArms(four_arms, resampled.arm_distributions(output), resampled.summaries(output), is_total)
        if is_total:
            answers.add_notes([Note("gap_of_total")])
        else:
            intervals.build_gap(answers, arms, inference, of_lifts=False)
        # A lift has no bounds where its control may be zero.
        controls, control_replicates = four_arms.estimate[1::2], four_arms.replicates[1::2]
        same_sign = (np.sign(control_replicates) == np.sign(controls[..., None])).mean(axis=-1).min(axis=0)
        if uniform_or_split(controls.all(axis=0) & (same_sign > 1 - inference.tail)):
            intervals.build_gap(answers, arms, inference, of_lifts=True)


def _may_share_units(job: Job, samples: list[Sample]) -> bool:
    """Return whether a unit may lie in two of the samples, which are a segment's arms and then those of the rest.

    Buckets do not show their units. But the statement gives the rest buckets of its own only if no unit is shared.

    The rest is everything outside the segment. If they share units, all four arms must be resampled together.
    """
    segment, rest = samples[0], samples[-1]
    if not job.spec.clusters:
        return False
    if rest.pooled and uniform_or_split(segment.buckets.max(axis=-1) != rest.buckets.max(axis=-1)):
        return False
    return segment.pooled or bool(count_shared_units(job, samples))
