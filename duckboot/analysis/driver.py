"""The driver takes the cells of some groups to their result rows, for `ci`, `compare` and `forecast` alike."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from duckboot.analysis.design import periods
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.batches import Batch, batches_of, run_in_agreeing_parts, with_affordable_resamples
from duckboot.analysis.design.contrasts import ArmLabels, MetricArms
from duckboot.analysis.design.designs import choose_scheme, count_shared_units
from duckboot.analysis.design.resampled import ResampledArms
from duckboot.analysis.job import Group, Job
from duckboot.analysis.rows import cautions
from duckboot.analysis.rows.aggregates import AggregateRows, add_gaps, start_rows
from duckboot.analysis.rows.answers import Answers
from duckboot.inference.distribution import MetricSummary
from duckboot.metrics.plan import Metric
from duckboot.metrics.spelling import refuse_clashes
from duckboot.samples.cells import Cells
from duckboot.support.records import record

if TYPE_CHECKING:
    from duckboot.analysis.forecast.forecasts import SeriesAnalysis

_SUMS_AT_ONCE = 1 << 22  # over all the resamples and groups that are worked out together: 32 MB


def analyse(job: Job, cells: Cells, keep: bool = False) -> dict[int, Group]:
    """Return each group's rows, by the group's id. Replicates are large, so the rows `keep` them only if asked.

    `cells` has the sums of each group's units. Groups with the same arms are resampled together in batches, one metric
    at a time.
    """
    contested = {name for metric in job.plan.metrics for name in metric.contested}
    # This raises an error if a metric calls a name that is both ours and one of the user's macros.
    refuse_clashes(contested, job.evaluator.macros.overloads)
    groups: dict[int, Group] = {}
    series = _series_analysis(keep) if job.spec.models_series else None
    for batch in batches_of(job, cells):
        records = batch.describe_groups()
        groups |= zip(batch.seeds.groups, records, strict=True)
        for position, metric in enumerate(job.plan.metrics):
            for part in batch.parts(_groups_at_once(batch.job, metric)):
                smaller_batch = batch.of_groups(part)
                analysis = MetricAnalysis(
                    with_affordable_resamples(batch.job, metric, smaller_batch), metric, position, series
                )
                _add_answers(analysis, smaller_batch, groups, keep)
    return groups


def _series_analysis(keep: bool) -> Callable[[Arm, int], "SeriesAnalysis"]:
    """Return what makes the analysis of each series. Its models are imported here, as they slow a command's start."""
    from duckboot.analysis.forecast.forecasts import SeriesAnalysis
    from duckboot.analysis.forecast.history import Calendars

    return partial(SeriesAnalysis, calendars=Calendars(), keep=keep)


def _groups_at_once(job: Job, metric: Metric) -> int:
    """Return how many groups can be resampled together for this metric, within a fixed amount of memory.

    A resample holds its value, its k sums and, for its standard error, their k (k + 1) / 2 products.
    """
    if job.spec.models_series or metric.costly:
        return 1
    sums = len(metric.columns) + 2 * len(metric.covariates)
    return max(_SUMS_AT_ONCE // (job.spec.inference.resamples * (1 + sums * (sums + 3) // 2)), 1)


def _add_answers(analysis: "MetricAnalysis", batch: Batch, groups: dict[int, Group], keep: bool) -> None:
    """Append one metric's result rows to the batch's `groups`, for the one sample or for each pair of arms.

    The groups are analysed all at once. If they turn out to need different treatment, the work starts again on each
    `part`, which is a tuple of their positions in the batch. Unless `keep` is set, the rows' replicates are dropped to
    save memory.
    """
    # Each variant meets the same control, which is then resampled only once.
    arms_of_part = lru_cache(None)(partial(analysis.arms_of, batch))
    work_per_group = 1 / len(analysis.job.plan.metrics) / max(len(batch.row_labels), 1)
    for labels in batch.row_labels:

        def analyse_part(part: tuple[int, ...], labels: ArmLabels = labels) -> None:
            arms = arms_of_part(part)
            for output in analysis.answers(arms, labels, work_per_group * len(part)):
                for group, answer in zip(arms.batch.seeds.groups, output.by_group, strict=True):
                    groups[group].answers.append(answer)
                    if not keep:
                        answer.replicates = None

        run_in_agreeing_parts(analyse_part, len(batch))


def _keep_limits(answers: Answers[Any], summary: MetricSummary) -> None:
    """Tell each row its metric's range, if that is known, so that an interval which is widened later keeps to it."""
    if summary.limits:
        lows, highs = (np.broadcast_to(limit, len(answers.by_group)).tolist() for limit in summary.limits)
        for answer, low, high in zip(answers.by_group, lows, highs, strict=True):
            answer.limits = low, high


@record
class BatchArms:
    """These are all the arms of a batch of groups, for one metric."""

    batch: Batch
    inside: MetricArms  # the groups' own
    rest: MetricArms  # with `heterogeneity`, the units outside each group


@record
class MetricAnalysis:
    """This is the analysis of one metric, which can be applied to any batch of groups."""

    job: Job
    metric: Metric
    position: int  # among the request's metrics
    series: Callable[[Arm, int], "SeriesAnalysis"] | None  # makes a forecast's analysis, from an arm and that position

    def arms_of(self, batch: Batch, part: tuple[int, ...]) -> BatchArms:
        """Return the arms of the groups at these positions in the batch."""
        chosen = batch.of_groups(part)
        inside = MetricArms(self.job, self.metric, chosen.samples, chosen.seeds)
        return BatchArms(chosen, inside, MetricArms(self.job, self.metric, chosen.rest, chosen.seeds.numbered(1)))

    def answers(self, batch_arms: BatchArms, labels: ArmLabels, work: float) -> list[Answers[Any]]:
        """Return the finished rows of each of the metric's outputs, for the arms with these labels.

        `work` is how many groups' work this is, for the progress bar. Arms that can have no interval are not resampled,
        and their rows keep just the estimates and the reason.
        """
        job, inside = self.job, batch_arms.inside
        shared_units = count_shared_units(job, [inside.samples[label] for label in labels])
        paired = bool(shared_units)
        contrast = inside.contrast(labels, paired)
        arms, scheme = contrast.arms, choose_scheme(job, contrast.arms, paired)
        if self.series and (forecasts := self.series(arms[0], self.position).answers()):
            job.advance(work)
            return forecasts
        notes = [*(arm.arm_blocker for arm in arms if arm.arm_blocker), *contrast.notes]
        if switchback := periods.switchback_note(job.spec, [arm.whole for arm in arms]):
            notes.append(switchback)
        group_notes = [*cautions.shared_unit_notes(arms, shared_units), *cautions.data_notes(arms)]
        outputs = start_rows(arms, self.position, scheme)
        for answers in outputs:
            answers.add_notes(notes)
            answers.add_group_notes(group_notes)
        if any(arm.arm_blocker for arm in arms) or any(note.flag == "invalid_design" for note in notes):
            job.advance(work)
        else:
            rows = AggregateRows(ResampledArms.of(job, [contrast], scheme, paired, work), shared_units)
            for output, answers in enumerate(outputs):
                rows.fill(answers, output)
                if len(arms) == 1:
                    _keep_limits(answers, rows.resampled.summaries(output)[0])
        if len(labels) > 1 and set(labels) <= set(batch_arms.rest.samples):
            add_gaps(outputs, contrast, inside, batch_arms.rest, labels)
        return outputs
