"""One group's rows of `compare`."""

import math
from dataclasses import dataclass, replace

import numpy as np

from duckboot.analysis import balance, cautions, labels, periods
from duckboot.analysis.arms import Arm
from duckboot.analysis.designs import Resampled, resampled, scheme_for, shared
from duckboot.analysis.intervals import chosen_curve, common, figure, mark, usable
from duckboot.analysis.job import Answer, Group, Job
from duckboot.analysis.pairs import Contestants, Pair
from duckboot.analysis.permutations import permutation_tails
from duckboot.analysis.samples import Cells, Sample, whole
from duckboot.analysis.summaries import summaries
from duckboot.inference import auto, effects, flags, methods
from duckboot.inference.distribution import Distribution, Joint
from duckboot.inference.flags import Evidence, Note, noted
from duckboot.inference.summary import MetricSummary
from duckboot.metrics.plan import Metric
from duckboot.request.errors import counted, listing
from duckboot.results.rows import Comparison


def comparisons(job: Job, group: int, cells: Cells) -> Group:
    spec = job.spec
    _fill_covariates(job, cells)
    inside, unlabelled = _arms(job, cells, False)
    rest = _arms(job, cells, True)[0] if spec.heterogeneity and group else {}
    names = list(inside)
    if spec.against == "previous":
        pairs = list(zip(names[1:], names, strict=False))
    else:
        control = labels.control_among(spec, names)
        pairs = [(name, control) for name in names if control is not None and name != control]
    answers = []
    for position, metric in enumerate(job.plan.metrics):
        own = Contestants(job, metric, inside, (spec.seed, group))
        others = Contestants(job, metric, rest, (spec.seed, group, 1))
        comparison = MetricComparison(job, metric, position, 1 / max(len(pairs), 1) / len(job.plan.metrics))
        for pair in pairs:
            found = comparison.answers(own, pair)
            if set(pair) <= set(rest):
                comparison.add_gaps(found, own, others, pair)
            answers += found
    for answer in answers:
        metric, row = job.plan.metrics[answer.metric], answer.row
        row.variant_estimate, row.control_estimate = map(metric.rounded, (row.variant_estimate, row.control_estimate))
    units = {name: sample.units for name, sample in inside.items()}
    buckets = int(cells["_buckets"][0]) if np.any(cells.get("_estimated", 0)) else 0
    samples, rows = list(inside.values()), None
    if periods.are_shared(spec, samples):
        rows = {name: round(sample.total(job.plan.rows)) for name, sample in inside.items()}
    return Group(answers, units, unlabelled, buckets, periods.are_periods(spec, samples), rows)


def _fill_covariates(job: Job, cells: Cells) -> None:
    """Gives missing values the group's mean. Left at zero, they would swamp the spread of a value such as a year."""
    for pair in zip(job.plan.covariates[::2], job.plan.covariates[1::2], strict=True):
        (count, value, *_), (_, missing, *_) = (each.columns for each in pair)
        if 0 < cells[missing].sum() < cells[count].sum():
            cells[value] = cells[value] + cells[missing] * cells[value].sum() / (cells[count] - cells[missing]).sum()


def _arms(job: Job, cells: Cells, rest: bool) -> tuple[dict[str, Sample], int]:
    """Each arm's cells, in the arms' order, and the number of rows that have no arm."""
    codes, names = cells["_arm"]
    labels.check(job.spec, [name for name in names if name is not None])
    side = cells["_rest"] == rest if "_rest" in cells else True
    samples = {name: whole(job, cells, np.flatnonzero((codes == code) & side), name) for code, name in enumerate(names)}
    unlabelled = round(samples.pop(None).total(job.plan.rows)) if None in samples else 0
    order = labels.in_order(name for name, sample in samples.items() if len(sample))
    if "_turn" in cells:
        order = labels.in_turn(sorted(order, key=lambda name: samples[name].arm_constant("_turn")))
    return {name: samples[name] for name in order}, unlabelled


@dataclass(frozen=True)
class MetricComparison:
    """One metric, for each variant against its control. `share` is each pair's part of the group's work."""

    job: Job
    metric: Metric
    position: int
    share: float

    def answers(self, contestants: Contestants, names: tuple[str, str]) -> list[Answer[Comparison]]:
        job, spec = self.job, self.job.spec
        recurring = shared(job, [contestants.samples[name] for name in names])
        pair = contestants.pair(names, bool(recurring))
        arms, scheme = pair.arms, scheme_for(job, pair.arms, bool(recurring))
        obstacles = [arm.obstacle for arm in arms if arm.obstacle]
        notes = [*obstacles, *pair.notes, *_of_sharing(arms, recurring), *cautions.of_arms(arms)]
        answers = []
        for name, *estimates in zip(arms[0].statistic.names, *(arm.statistic.estimate for arm in arms), strict=True):
            row = Comparison(**common(job, self.metric, name, scheme), variant=names[0], control=names[1])
            row.variant_units, row.control_units = (arm.units for arm in arms)
            mark(row, notes)
            _set_estimates(row, np.array(estimates))
            if "erased_by_cap" in row.flags:
                row.verdict = "invalid"
            answers.append(Answer(row, self.position, follows_size=arms[0].statistic.is_total))
        if obstacles or any(code == "invalid_design" for code, _ in notes):
            job.advance(self.share)
            return answers
        run = self._resampled([pair], scheme, bool(recurring), self.share)
        described = [summaries(arm, part, scheme) for arm, part in zip(arms, run.parts, strict=False)]
        covariates = balance.of_covariates(arms, run)
        permuted, complete = (
            permutation_tails(job, arms, bool(recurring)) if spec.test == "permutation" else ([], False)
        )
        width = len(answers) + len(arms[0].covariates)
        for output, answer in enumerate(answers):
            row, alone = answer.row, [run.joint.scalar(start + output) for start in (0, width)]
            own = [each[output] for each in described]
            row.block_length, row.signed = run.block_length, any(each.signed for each in own)
            hindrances = [arm.hindrance(output, d, each) for arm, d, each in zip(arms, alone, own, strict=True)]
            mark(row, [*filter(None, hindrances), *run.notes])
            if run.valid and not any(hindrances):
                self._fill(answer, _of_output(run.joint, arms, output), own, run.independent)
            if row.p_value is None:
                continue
            if permuted:
                row.p_value, answer.simulated = methods.p_value(permuted[output], spec.alternative), not complete
                if not recurring and balance.spreads_differ(arms, alone):
                    row.flag(*noted("unequal_spreads"))
            if spec.covariates and _adjusts(self.metric, output):
                answer.balance = covariates
                row.remark(_of_adjustment(spec.covariates, row, run.joint.taken([output, width + output])))
            elif spec.covariates:
                row.remark("A slope is not adjusted for covariates. To allow for them, add them to ols as predictors.")
            if scheme == "poisson":
                mark(row, cautions.of_total(arms, [d.spread for d in alone]))
            elif arms[0].statistic.is_total and not recurring and (spec.time or periods.dated(spec, arms[0].whole)):
                row.remark(_of_lengths(arms, run))
            for arm, d, summary in zip(arms, alone, own, strict=True):
                mark(row, flags.raised(Evidence(d, summary, arm.units, spec.tail, True), arm.label))
        return answers

    def add_gaps(
        self, answers: list[Answer[Comparison]], inside: Contestants, rest: Contestants, names: tuple[str, str]
    ) -> None:
        """The segment's difference minus the other segments', and the same for the lift."""
        job, spec = self.job, self.job.spec
        samples = [side.samples[name] for side in (inside, rest) for name in names]
        paired = bool(spec.clusters and samples[0].pooled) or bool(shared(job, samples))
        pairs = [inside.pair(names, paired)]
        pairs.append(rest.pair(names, paired, pairs[0].arms[0].statistic.names))
        arms = [arm for pair in pairs for arm in pair.arms]
        if any(arm.obstacle for arm in arms):
            return
        scheme = scheme_for(job, pairs[0].arms, paired)
        run = self._resampled(pairs, scheme, paired, 0)
        described = [summaries(arm, part, scheme) for arm, part in zip(arms, run.parts, strict=False)]
        for output, answer in enumerate(answers):
            row, four = answer.row, _of_output(run.joint, arms, output)
            if row.p_value is None:
                continue
            own = [each[output] for each in described]
            if arms[0].statistic.is_total:
                row.remark("A total's gap would only measure the segment's size, so only the lift has one.")
            elif found := self._gap(row, four.contrast(1, -1, -1, 1), own):
                row.gap, row.gap_low, row.gap_high, row.gap_p_value = found
            # A lift has no bounds where its control may be zero.
            steady = (np.sign(four.replicates[1::2]) == np.sign(four.estimate[1::2, None])).mean(axis=1).min()
            bounded = four.estimate[1::2].all() and steady > 1 - spec.tail
            if bounded and (found := self._gap(row, effects.lift_distribution(four), own)):
                row.lift_gap, row.lift_gap_low, row.lift_gap_high, row.lift_gap_p_value = found

    def _gap(
        self, row: Comparison, d: Distribution, own: list[MetricSummary]
    ) -> tuple[float, float, float, float] | None:
        spec = self.job.spec
        if not usable(replace(row, flags=[]), d, spec.tail):
            return None
        curve = auto.gap(d, own) if spec.method == "auto" else chosen_curve(row, d, spec.method)
        return d.estimate, *curve.bounds((1 - spec.level) / 2), methods.p_value(curve.tails(), "two-sided")

    def _resampled(self, pairs: list[Pair], scheme: str, paired: bool, share: float) -> Resampled:
        spec, family = self.job.spec, self.metric.family
        arms = [*(arm for pair in pairs for arm in pair.arms), *(pair.others for pair in pairs if pair.others)]
        if spec.method == "auto":
            # Pooled residuals are all that two independent means need.
            plain = len(arms) == 2 and scheme == "multinomial" and not (paired or spec.strata or spec.covariates)
            wanted = auto.studentizes(family, scheme) and not (plain and family == "mean")
        else:
            wanted = spec.method == "studentized" or bool(spec.covariates)
        return resampled(self.job, arms, scheme, paired, wanted and self.metric.smooth, share)

    def _fill(self, answer: Answer[Comparison], both: Joint, own: list[MetricSummary], independent: bool) -> None:
        row, spec = answer.row, self.job.spec
        if spec.scheme == "bayesian":
            both = effects.with_prior(both, own)
        d = both.contrast(1, -1)
        _set_estimates(row, both.estimate)
        answer.replicates = both.replicates
        if not usable(row, d, spec.tail):
            return
        if spec.method == "auto":
            effect = auto.effect(both, d, own, independent and own[0].scheme == "multinomial", spec.tail)
            row.method, curve, bounds, lift = effect.method, effect.curve, effect.bounds, effect.lift
        else:
            curve = chosen_curve(row, d, spec.method)
            bounds, lift = curve.bounds(spec.tail), self._lift(row, both)
        answer.simulated = isinstance(curve, methods.Ranked) and not d.constant
        if not all(map(math.isfinite, bounds)):
            row.flag(*noted("unbounded"))
        row.difference_low, row.difference_high = methods.opened(*bounds, spec.alternative)
        row.std_error, row.p_value = 0 if d.constant else d.spread, methods.p_value(curve.tails(), spec.alternative)
        if row.lift is not None and not any(map(math.isnan, lift)):
            lift = (min(lift[0], row.lift), max(lift[1], row.lift)) if spec.scheme == "bayesian" else lift
            row.lift_low, row.lift_high = methods.opened(*lift, spec.alternative)
            if not all(map(math.isfinite, lift)) and all(map(math.isfinite, bounds)):
                row.flag(*noted("zero_control", state="may be", missing="bound"))
        if d.constant and bounds[0] == bounds[1]:
            row.flag(*noted("no_variation"))
        if spec.scheme == "bayesian":
            # The last term keeps a probability that resamples can only bound from reading as a certainty.
            above = (d.ordered > 0).sum() + (d.ordered == 0).sum() / 2
            row.prob_greater = float((above + 0.5) / (len(d.ordered) + 1))

    def _lift(self, row: Comparison, both: Joint) -> tuple[float, float]:
        d = effects.lift_distribution(both)
        if row.lift is None or not usable(row, d, self.job.spec.tail):
            return math.nan, math.nan
        return chosen_curve(row, d, row.method or "").bounds(self.job.spec.tail)


def _of_sharing(arms: list[Arm], recurring: int) -> list[Note]:
    """Arms that share nearly all their units, or that are periods, do so by design."""
    spec = arms[0].job.spec
    if not recurring or spec.time:
        return []
    samples = [arm.whole for arm in arms]
    notes: list[Note] = [noted("shared_units", count=counted(recurring, "unit"))]
    if recurring < 0.9 * min(each.units for each in samples) and periods.randomised(spec, samples):
        notes.append((None, "If each unit should have one arm, check the assignment."))
    return notes


def _of_lengths(arms: list[Arm], run: Resampled) -> str | None:
    variant, control = (arm.units + round(part.layout.empty) for arm, part in zip(arms, run.parts, strict=False))
    return None if variant == control else f"The totals are over {variant:,} and {control:,} periods."


def _of_adjustment(covariates: tuple[str, ...], row: Comparison, unadjusted: Joint) -> str:
    before = unadjusted.contrast(1, -1).spread
    saved = round(1 - (row.std_error or 0) / before, 2) if before > 0 else 0
    outcome = f"cut the standard error by {saved:.0%}" if saved > 0 else "did not cut the standard error"
    return f"Adjusted for {listing(covariates, 5)} (CUPED), which {outcome}."


def _of_output(joint: Joint, arms: list[Arm], output: int) -> Joint:
    """Each arm's estimate of one output, adjusted for any covariates."""
    outputs = len(arms[0].statistic.names)
    width = outputs + len(arms[0].covariates)
    covariates = range(outputs, width) if _adjusts(arms[0].metric, output) else ()
    own = joint.taken([arm * width + each for arm in range(len(arms)) for each in [output, *covariates]])
    return effects.adjusted(own, [arm.sample.units for arm in arms]) if covariates else own


def _adjusts(metric: Metric, output: int) -> bool:
    """A covariate's mean says nothing of a slope, so adjusting one would only add noise."""
    return metric.family != "regression" or metric.outputs[output : output + 1] == ("intercept",)


def _set_estimates(row: Comparison, estimates: np.ndarray) -> None:
    variant, control = estimates
    row.variant_estimate, row.control_estimate = figure(variant), figure(control)
    row.difference, row.lift = figure(variant - control), figure(effects.lifts(variant, control))
    if control == 0 and row.difference is not None:
        row.flag(*noted("zero_control", state="is", missing="value"))
