"""Resampling the arms of a result row: which designs they need, and which kind of bootstrap draws each."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from duckboot.analysis.design import layouts
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.contrasts import Contrast, Memo
from duckboot.analysis.design.designs import PreparedDesign, prepare_design
from duckboot.analysis.design.summaries import summarise
from duckboot.analysis.job import Job
from duckboot.inference import auto, cuped
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.inference.estimates import Estimates
from duckboot.notes import Note
from duckboot.resampling import bootstrap
from duckboot.resampling.bootstrap import Bootstrap, Progress
from duckboot.resampling.means import bootstrap_mean
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

_MANY_RESAMPLES = 100_000  # past which a single group's work is large enough for single precision


@dataclass
class ResampledArms:
    """The arms of a result row with their designs. The resamples are drawn when they are first read."""

    job: Job
    arms: list[Arm]  # variant and control, pair by pair
    scheme: str
    independent: bool  # whether the arms share no unit, period or stratum
    studentize: bool  # whether each resample gets a standard error of its own
    share: float  # how many groups' work it is, for the report of progress
    parts: list[PreparedDesign]  # one design for each arm, or a single one for them all
    memo: Memo

    @classmethod
    def of(cls, job: Job, contrasts: list[Contrast], scheme: str, paired: bool, share: float) -> "ResampledArms":
        """Return the contrasts' arms with their designs. `paired` says that the arms share units.

        Arms are drawn in one design if they share units or a cap, or if one has a single unit in some stratum (a thin
        one). Other arms each have their own. `share` is how many groups' work this is, for the progress bar.
        """
        arms, memo = [arm for contrast in contrasts for arm in contrast.arms], contrasts[0].memo
        everyone = [*arms, *(contrast.others for contrast in contrasts if contrast.others)]
        thin: Integers = np.zeros(0, np.uint64)
        if job.study.compares_within_strata and not paired and scheme != "poisson":
            thin = layouts.thin_strata([arm.sample for arm in arms])
        independent = not (paired or len(thin))
        if len(arms) > 1 and (not independent or any(arm.sample.common for arm in arms)):
            parts = [prepare_design(job, everyone, scheme, paired, thin)]
        else:
            parts = [
                memo.recall(arm, scheme, partial(prepare_design, job, [arm], scheme, paired=False, thin=thin))
                for arm in arms
            ]
        return cls(job, arms, scheme, independent, _studentizes(job, everyone, scheme, paired), share, parts, memo)

    @cached_property
    def estimates(self) -> Estimates:
        """Draw the resamples, and return each arm's outputs and then its covariates, arm by arm."""
        return Estimates.of([self._bootstrap(part) for part in self.parts])

    @property
    def block_length(self) -> float | None:
        return max(part.design.block_length for part in self.parts) or None

    @property
    def notes(self) -> list[Note]:
        return [note for part in self.parts for note in part.notes]

    @property
    def valid(self) -> bool:
        return all(note.flag != "invalid_design" for note in self.notes)

    def part_of(self, arm: Arm) -> PreparedDesign:
        """Return the design in which an arm is drawn."""
        return self.parts[self.arms.index(arm)] if len(self.parts) > 1 else self.parts[0]

    def units(self, arm: Arm) -> Floats:
        """Return an arm's number of units in each group. A total's include its empty periods."""
        if arm.statistic.is_total and not self.job.study.is_stratified:
            return arm.units + round(self.part_of(arm).empty)
        return arm.units

    def summaries(self, output: int) -> list[MetricSummary]:
        """Return what each arm's data says of one output."""
        return [outputs[output] for outputs in self._summaries]

    def arm_distributions(self, output: int) -> list[Distribution]:
        """Return each arm's own bootstrap distribution of one output, with no adjustment for covariates."""
        return self._distributions[output]

    def adjusted_estimates(self, output: int) -> Estimates:
        """Return each arm's estimate of one output, adjusted for any covariates."""
        return adjust_estimates(self.estimates, self.arms, output)

    @cached_property
    def _summaries(self) -> list[list[MetricSummary]]:
        return [summarise(arm, self.part_of(arm), self.scheme, self._bootstrap) for arm in self.arms]

    @cached_property
    def _distributions(self) -> list[list[Distribution]]:
        outputs = range(len(self.arms[0].statistic.names))
        return [[self.estimates.distribution(row) for row in estimate_rows(self.arms, output)] for output in outputs]

    def _bootstrap(self, part: PreparedDesign) -> Bootstrap:
        """Return a design's resamples, which are drawn only once, and report the progress that they make."""

        def progress(done: float) -> None:
            self.job.advance(done * (self.share / len(self.parts)))

        if self.memo.has(part, self.studentize):
            progress(1)
        return self.memo.recall(part, self.studentize, partial(self._draw, part, progress))

    def _draw(self, part: PreparedDesign, progress: Progress) -> Bootstrap:
        """Draw a design's resamples by the kind of bootstrap that the scheme and the interval method call for."""
        count = self.job.spec.inference.resamples
        if self.scheme == "wild":
            return bootstrap.wild_bootstrap(part.linearisation, count, progress)
        if self._is_plain_mean(part):
            # Single precision shows in the replicates' last digits, so it is kept for where the work is large.
            single = bool(self.job.spec.population.by) or count > _MANY_RESAMPLES
            if by_shortcut := bootstrap_mean(part.linearisation, count, self.studentize, single, progress):
                return by_shortcut
        if self.studentize:
            return bootstrap.studentized_bootstrap(part.linearisation, count, progress)
        return Bootstrap(part.linearisation, bootstrap.draw_replicates(part.design, count, progress))

    def _is_plain_mean(self, part: PreparedDesign) -> bool:
        """Return whether a design is one arm's mean, ratio or total under default settings, which has a shortcut."""
        inference, design, metric = self.job.spec.inference, part.design, self.arms[0].metric
        if inference.method != "auto" or inference.exact or inference.future or self.job.study.needs_layout:
            return False
        if metric.family != "mean" or not metric.expression.plain or (self.studentize and len(self.arms) > 1):
            return False
        member = design.members[0]
        if len(design.members) > 1 or member.places is not None or member.sizes is not None:
            return False
        usual_scheme = "poisson" if member.is_total else "multinomial"
        return self.scheme == usual_scheme and [stratum.scheme for stratum in design.strata] == [usual_scheme]


def estimate_rows(arms: list[Arm], value: int) -> list[int]:
    """Return where each arm's `value` lies among the arms' estimates. Values count outputs, and then covariates."""
    width = len(arms[0].statistic.names) + len(arms[0].covariates)
    return [position * width + value for position in range(len(arms))]


def is_adjusted(arm: Arm, output: int) -> bool:
    """Return whether an output is adjusted for covariates. Their means say nothing of a slope, so a slope is not."""
    is_slope = arm.metric.family == "regression" and arm.statistic.names[output] != "intercept"
    return bool(arm.covariates) and not is_slope


def adjust_estimates(estimates: Estimates, arms: list[Arm], output: int) -> Estimates:
    """Return each arm's estimate of one output, picked from all their values and adjusted for any covariates."""
    if not is_adjusted(arms[0], output):
        return estimates.select(estimate_rows(arms, output))
    outputs = len(arms[0].statistic.names)
    values = [output, *range(outputs, outputs + len(arms[0].covariates))]
    rows = sorted(row for value in values for row in estimate_rows(arms, value))
    return cuped.adjust_for_covariates(estimates.select(rows), np.array([arm.sample.units for arm in arms]))


def _studentizes(job: Job, arms: list[Arm], scheme: str, paired: bool) -> bool:
    """Return whether each resample needs a standard error of its own, which only a smooth metric can have.

    The bootstrap-t divides by that error, and the adjustment for covariates fits each resample's coefficients from it.
    `paired` says that the arms share units.
    """
    method, metric = job.spec.inference.method, arms[0].metric
    if not metric.smooth:
        return False
    if method != "auto":
        return method == "studentized" or bool(metric.covariates)
    # Pooled residuals are all that two independent means need.
    are_independent = len(arms) == 2 and not (paired or job.study.is_stratified or metric.covariates)
    if are_independent and scheme == "multinomial" and metric.family == "mean":
        return False
    return auto.studentizes(metric.family, scheme)
