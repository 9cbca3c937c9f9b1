"""Arms, resampled."""

from dataclasses import dataclass

import numpy as np

from duckboot.analysis.design import layouts
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.contrasts import Contrast
from duckboot.analysis.design.designs import Part, part_of
from duckboot.analysis.design.summaries import summaries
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

_MANY_RESAMPLES = 100_000


@dataclass
class Resampled:
    """The designs are settled when it is made. The resamples are drawn when they are first read."""

    job: Job
    arms: list[Arm]  # variant and control, pair by pair
    scheme: str
    independent: bool  # whether the arms share no unit, period or stratum
    studentize: bool
    share: float  # how many groups' work it is
    parts: list[Part]

    @classmethod
    def of(cls, job: Job, contrasts: list[Contrast], scheme: str, paired: bool, share: float) -> "Resampled":
        arms = [arm for contrast in contrasts for arm in contrast.arms]
        everyone = [*arms, *(contrast.others for contrast in contrasts if contrast.others)]
        thin: Integers = np.zeros(0, np.uint64)
        if job.spec.sampling.strata and arms[1:] and not paired and scheme != "poisson":
            thin = layouts.thin_strata([arm.sample for arm in arms])
        independent = not (paired or len(thin))
        if arms[1:] and (not independent or any(arm.sample.common for arm in arms)):
            parts = [part_of(job, everyone, scheme, paired, thin)]
        else:
            for arm in (each for each in arms if scheme not in each.parts):
                arm.parts[scheme] = part_of(job, [arm], scheme, False, thin)
            parts = [arm.parts[scheme] for arm in arms]
        return cls(job, arms, scheme, independent, _studentizes(job, everyone, scheme, paired), share, parts)

    @cached_property
    def estimates(self) -> Estimates:
        """Each arm's outputs and then its covariates, arm by arm."""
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

    def part_of(self, arm: Arm) -> Part:
        return self.parts[self.arms.index(arm) if self.parts[1:] else 0]

    def units(self, arm: Arm) -> Floats:
        """A total's include its empty periods."""
        counts_empty = arm.statistic.is_total and not self.job.spec.sampling.strata
        return arm.units + round(self.part_of(arm).empty) * counts_empty

    def summaries(self, output: int) -> list[MetricSummary]:
        return [each[output] for each in self._summaries]

    def alone(self, output: int) -> list[Distribution]:
        """Each arm's own distribution."""
        return self._alone[output]

    def adjusted(self, output: int) -> Estimates:
        return adjusted(self.estimates, self.arms, output)

    @cached_property
    def _summaries(self) -> list[list[MetricSummary]]:
        return [summaries(arm, self.part_of(arm), self.scheme, self._bootstrap) for arm in self.arms]

    @cached_property
    def _alone(self) -> list[list[Distribution]]:
        outputs = range(len(self.arms[0].statistic.names))
        return [[self.estimates.distribution(row) for row in rows_of(self.arms, output)] for output in outputs]

    def _bootstrap(self, part: Part) -> Bootstrap:
        share, count = self.share / len(self.parts), self.job.spec.inference.resamples

        def progress(done: float) -> None:
            self.job.advance(done * share)

        if self.studentize in part.bootstraps:
            progress(1)
        elif self.scheme == "wild":
            part.bootstraps[self.studentize] = bootstrap.wild_bootstrap(part.linearisation, count, progress)
        elif found := self._of_plain_mean(part, progress):
            part.bootstraps[self.studentize] = found
        elif self.studentize:
            part.bootstraps[True] = bootstrap.studentized_bootstrap(part.linearisation, count, progress)
        else:
            part.bootstraps[False] = Bootstrap(
                part.linearisation, bootstrap.draw_replicates(part.design, count, progress)
            )
        return part.bootstraps[self.studentize]

    def _of_plain_mean(self, part: Part, progress: Progress) -> Bootstrap | None:
        """By the shortcut, if it serves."""
        spec, design, metric = self.job.spec, part.design, self.arms[0].metric
        if (
            spec.inference.method != "auto"
            or spec.inference.exact
            or spec.sampling.time
            or spec.inference.future
            or spec.sampling.strata
        ):
            return None
        if metric.family != "mean" or not metric.expression.plain or (self.studentize and self.arms[1:]):
            return None
        member, schemes = design.members[0], [each.scheme for each in design.strata]
        if design.members[1:] or member.places is not None or member.sizes is not None:
            return None
        if not schemes == [self.scheme] == ["poisson" if member.is_total else "multinomial"]:
            return None
        # Single precision shows in the replicates' last digits, so it is kept for where the work is large.
        single = bool(spec.population.by) or spec.inference.resamples > _MANY_RESAMPLES
        return bootstrap_mean(part.linearisation, spec.inference.resamples, self.studentize, single, progress)


def rows_of(arms: list[Arm], value: int) -> list[int]:
    """Where each arm's output or, after those, covariate lies among their estimates."""
    width = len(arms[0].statistic.names) + len(arms[0].covariates)
    return [position * width + value for position in range(len(arms))]


def adjusts(arm: Arm, output: int) -> bool:
    """A covariate's mean says nothing of a slope, so adjusting one would only add noise."""
    is_slope = arm.metric.family == "regression" and arm.statistic.names[output] != "intercept"
    return bool(arm.covariates) and not is_slope


def adjusted(estimates: Estimates, arms: list[Arm], output: int) -> Estimates:
    """Each arm's estimate of one output, adjusted for any covariates."""
    if not adjusts(arms[0], output):
        return estimates.select(rows_of(arms, output))
    outputs = len(arms[0].statistic.names)
    values = [output, *range(outputs, outputs + len(arms[0].covariates))]
    rows = sorted(row for value in values for row in rows_of(arms, value))
    return cuped.adjust_for_covariates(estimates.select(rows), np.array([arm.sample.units for arm in arms]))


def _studentizes(job: Job, arms: list[Arm], scheme: str, paired: bool) -> bool:
    """Whether each resample needs a standard error of its own."""
    spec, metric = job.spec, arms[0].metric
    if not metric.smooth:
        return False
    if spec.inference.method != "auto":
        return spec.inference.method == "studentized" or bool(metric.covariates)
    # Pooled residuals are all that two independent means need.
    plain = len(arms) == 2 and scheme == "multinomial" and not (paired or spec.sampling.strata or metric.covariates)
    return auto.studentizes(metric.family, scheme) and not (plain and metric.family == "mean")
