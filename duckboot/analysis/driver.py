"""From the cells of some groups to their result rows, for `ci` and `compare` alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from duckboot.analysis.design import effort
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.batches import Batch, batches_of, in_agreeing_parts
from duckboot.analysis.design.contrasts import Labels, MetricArms
from duckboot.analysis.design.designs import scheme_for, shared
from duckboot.analysis.design.resampled import Resampled
from duckboot.analysis.forecast.forecasts import SeriesAnalysis
from duckboot.analysis.forecast.history import Calendars
from duckboot.analysis.job import Group, Job
from duckboot.analysis.rows import cautions
from duckboot.analysis.rows.answers import Answers
from duckboot.analysis.rows.comparisons import Comparisons
from duckboot.analysis.rows.future_units import FutureUnits
from duckboot.analysis.rows.gaps import add_gaps
from duckboot.analysis.rows.intervals import Intervals
from duckboot.inference.flag_rules import Evidence, raised
from duckboot.metrics.names import refuse_clashes
from duckboot.metrics.plan import Metric
from duckboot.samples.cells import Cells

_IN_FLIGHT = 1 << 22  # sums, over all the resamples and groups that are worked out at once


def analyse(job: Job, cells: Cells, keep: bool = False) -> dict[int, Group]:
    """Each group's rows, by its id. They `keep` their replicates only if asked."""
    refuse_clashes({name for each in job.plan.metrics for name in each.contested}, job.evaluator.macros.overloads)
    found: dict[int, Group] = {}
    series = partial(SeriesAnalysis, calendars=Calendars(), keep=keep)
    for batch in batches_of(job, cells):
        groups = batch.records()
        found |= zip(batch.seeds.groups, groups, strict=True)
        for position, metric in enumerate(job.plan.metrics):
            for part in batch.parts(_groups_at_once(job, metric)):
                own = batch.of_groups(part)
                _add_answers(
                    MetricAnalysis(effort.fitted(job, metric, own), metric, position, series), own, found, keep
                )
    return found


def _groups_at_once(job: Job, metric: Metric) -> int:
    """A resample's standard error takes the sums' products too."""
    if job.spec.models_series or metric.costly:
        return 1
    sums = len(metric.columns) + 2 * len(metric.covariates)
    return max(_IN_FLIGHT // (job.spec.inference.resamples * (1 + sums * (sums + 3) // 2)), 1)


def _add_answers(analysis: "MetricAnalysis", batch: Batch, found: dict[int, Group], keep: bool) -> None:
    # Each variant meets the same control, which is then resampled once.
    prepared = lru_cache(None)(partial(analysis.prepared, batch))
    share = 1 / len(analysis.job.plan.metrics) / max(len(batch.contrasts), 1)
    for labels in batch.contrasts:

        def work(part: tuple[int, ...], labels: Labels = labels) -> None:
            own = prepared(part)
            for output in analysis.answers(own, labels, share * len(part)):
                for group, answer in zip(own.batch.seeds.groups, output.each, strict=True):
                    found[group].answers.append(answer)
                    answer.replicates = answer.replicates if keep else None

        in_agreeing_parts(work, len(batch))


@dataclass(frozen=True)
class Prepared:
    batch: Batch
    arms: MetricArms
    rest: MetricArms  # with heterogeneity, those outside the segment


@dataclass(frozen=True)
class MetricAnalysis:
    job: Job
    metric: Metric
    position: int  # among the metrics
    series: Callable[[Arm, int], SeriesAnalysis]

    def prepared(self, batch: Batch, part: tuple[int, ...]) -> Prepared:
        own = batch.of_groups(part)
        arms = MetricArms(self.job, self.metric, own.samples, own.seeds)
        return Prepared(own, arms, MetricArms(self.job, self.metric, own.rest, own.seeds.numbered(1)))

    def answers(self, prepared: Prepared, labels: Labels, share: float) -> list[Answers[Any]]:
        """The rows of each of the metric's outputs. `share` is how many groups' work this is."""
        job = self.job
        recurring = shared(job, [prepared.arms.samples[label] for label in labels])
        contrast = prepared.arms.contrast(labels, bool(recurring))
        arms, scheme = contrast.arms, scheme_for(job, contrast.arms, bool(recurring))
        if job.spec.models_series and (coming := self.series(arms[0], self.position).answers()):
            job.advance(share)
            return coming
        alone = FutureUnits if job.spec.inference.future else Intervals
        verb: Intervals | Comparisons = Comparisons(arms, recurring) if arms[1:] else alone(arms[0])
        notes = [*(arm.obstacle for arm in arms if arm.obstacle), *contrast.notes]
        remarks = [*cautions.of_sharing(arms, recurring), *cautions.of_arms(arms)]
        outputs: list[Any] = verb.begun(self.position, scheme)
        for answers in outputs:
            answers.mark(notes)
            answers.mark_groups(remarks)
        if any(arm.obstacle for arm in arms) or any(note.flag == "invalid_design" for note in notes):
            job.advance(share)
        else:
            run = Resampled.of(job, [contrast], scheme, bool(recurring), share)
            self._fill(verb, outputs, run)
        if labels[1:] and set(labels) <= set(prepared.rest.samples):
            add_gaps(outputs, contrast, prepared.arms, prepared.rest, labels)
        verb.finish(outputs)
        return outputs

    def _fill(self, verb: Intervals | Comparisons, outputs: list[Any], run: Resampled) -> None:
        arms, tail = run.arms, self.job.spec.inference.tail
        for output, answers in enumerate(outputs):
            summaries, alone = run.summaries(output), run.alone(output)
            hindrances = [arm.hindrance(output, d, own) for arm, d, own in zip(arms, alone, summaries, strict=True)]
            answers.set(block_length=run.block_length)
            for answer in answers.each:
                answer.random_count = run.parts[0].random_count
                answer.by_weights = not all(part.design.linear for part in run.parts)
            answers.mark([*hindrances, *run.notes, arms[0].remark(output)])
            if not verb.fill(answers, run, output, run.valid and not any(hindrances)):
                continue
            for arm, d, summary in zip(arms, alone, summaries, strict=True):
                units = run.units(arm) if len(arms) == 1 else arm.units
                answers.mark_groups(raised(Evidence(d, summary, units, tail, len(arms) > 1), arm.label))
            if run.scheme == "poisson":
                answers.mark_groups(cautions.of_total(arms, [d.spread for d in alone]))
