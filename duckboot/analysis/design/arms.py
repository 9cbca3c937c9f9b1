"""One arm's data for one metric, in a batch of groups: what it holds, and what stands in the way of an interval."""

from dataclasses import replace
from typing import Any

import numpy as np

from duckboot.analysis.design.extremes import hides_extreme
from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.analysis.job import Job
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.metrics.plan import Metric
from duckboot.notes import Note
from duckboot.resampling.batch import only_group, uniform_or_split
from duckboot.resampling.seeds import Seeds
from duckboot.samples.sample import Sample
from duckboot.samples.sorting import sort_and_merge
from duckboot.support.caching import cached_property


def used(job: Job, metric: Metric, sample: Sample) -> Sample:
    """The cells to resample. Those that the metric leaves out still count where the number of units matters."""
    spec = job.spec
    if metric.eligible:
        sample = replace(sample, cells=replace(sample.cells, sizes=sample.cells.numbers[metric.eligible]))
        sample = sample.where(sample.sizes > 0)
    if (
        spec.sampling.time
        or spec.inference.future
        or metric.covariates
        or (spec.sampling.strata and not spec.population.variant)
        or metric.grows(job.evaluator)
    ):
        return sample
    counts = sample.numbers(metric.units)
    return sample if counts.all() else sample.where(counts > 0)


def in_order(job: Job, sample: Sample, metrics: list[Metric], keyed: bool) -> Sample:
    """`keyed` keeps each unit's cell apart, so that it can be matched with its cells elsewhere."""
    columns = [name for metric in metrics for name in metric.columns]
    if job.plan.mass and job.plan.mass in sample.cells.numbers:
        columns.append(job.plan.mass)
    spec = job.spec
    keyed = keyed or bool(spec.sampling.time or (spec.population.sequential and spec.clusters))
    return sort_and_merge(sample, list(dict.fromkeys(columns)), keyed, bool(spec.sampling.unit))


class Arm:
    """`sample` has the cells that are resampled, and `whole` all of the arm's."""

    def __init__(
        self,
        job: Job,
        metric: Metric,
        whole: Sample,
        sample: Sample,
        seeds: Seeds,
        keyed: bool = False,
        names: tuple[str, ...] | None = None,
    ) -> None:
        self.job, self.metric, self.whole, self.label = job, metric, whole, whole.label
        self.seeds = seeds.named(self.label)
        self.rows, self.units = sample.total(metric.rows).round(), sample.total(metric.units).round()
        # With no row to use, SQL still has an answer, such as a count of 0.
        self.sample = in_order(job, sample if sample.length else whole, [metric, *metric.covariates], keyed)
        self.statistic = job.statistic(metric, self.sample, self.seeds, names)
        self.covariates = [job.statistic(each, self.sample, self.seeds) for each in metric.covariates]
        self.parts: dict[str, Any] = {}  # by scheme, its own design and resamples, for a control to use again
        self.waits = bool(metric.eligible) and not sample.length  # for any unit's window to close
        if self.statistic.is_total and not self.waits:
            self.units = self.sample.units

    @property
    def statistics(self) -> list[MetricStatistic]:
        return [self.statistic, *self.covariates]

    @cached_property
    def obstacle(self) -> Note | None:
        """Why there can be no interval, if there cannot."""
        if self.waits:
            return Note("windows_still_open")
        return self.obstacle_apart_from(None)

    def obstacle_apart_from(self, fault: str | None) -> Note | None:
        return self._of_values(fault) or self._of_design()

    def _of_values(self, ignored: str | None) -> Note | None:
        statistic, sample, label, mass = self.statistic, self.sample, self.label, self.job.plan.mass
        if uniform_or_split(self.rows == 0) and not (
            statistic.is_total and uniform_or_split(np.isfinite(statistic.estimate).all(axis=0))
        ):
            return Note("no_data", arm=label)
        if mass and mass in sample.cells.numbers and uniform_or_split(np.isnan(sample.total(mass))):
            reason = f"[[weight]] column {self.job.spec.sampling.weight!r} must hold a number of 0 or more. "
            return Note("not_finite", arm=label, reason=reason + "Mend those rows or leave them out.")
        found = [fault for each in self.statistics for estimator in each.estimators for fault in estimator.faults()]
        faults = dict(reversed(found))
        for code in ("not_finite", "invalid_bootstrap", "separation"):
            if code in faults and code != ignored:
                return Note(code, arm=label, reason=faults[code])
        if uniform_or_split(np.minimum(sample.units, self.units) < 2):
            return Note("single_unit", arm=label, subject="There is")
        if "erased_by_cap" in faults:
            return Note("erased_by_cap")
        if not all(uniform_or_split(np.isfinite(each.estimate).any(axis=0)) for each in self.statistics):
            reason = statistic.failure or "a denominator is zero, or a part of it has no rows."
            return Note("undefined", arm=label, reason=reason)
        return None

    def _of_design(self) -> Note | None:
        sample, spec = self.sample, self.job.spec
        if spec.sampling.time and not only_group(sample.keys).all():
            return Note(
                "invalid_design", reason=f"Some rows have a NULL {spec.sampling.time!r}. Leave them out with [[where]]."
            )
        if spec.sampling.strata and only_group(sample.column_or_default(sample.cells.straddles, False)).any():
            reason = "Some units lie in several strata. Give each unit one stratum, such as its first; if units are "
            return Note("invalid_design", reason=reason + "numbered within strata, add the strata to [[unit]].")
        if self.metric.whole_rows and spec.inference.future and self.statistic.is_total:
            return Note("invalid_bootstrap", reason="[[future]] cannot scale this total. Write it with sum or count.")
        return None

    def remark(self, output: int) -> Note | None:
        return self.statistic.estimators[0].remark(output)

    def hindrance(self, output: int, d: Distribution, summary: MetricSummary) -> Note | None:
        """Why one of the metric's outputs can have no interval, if it cannot."""
        if fault := self.statistic.estimators[0].undefined(output, self.statistic.names[output]):
            return Note(fault.code, arm=self.label, reason=fault.reason)
        if summary.family == "regression" and uniform_or_split(summary.units == 1):
            return Note("single_unit", arm=self.label, subject="This coefficient rests on")
        if self.metric.whole_rows and hides_extreme(self.statistic, output, d):
            reason = "No resample passes the estimate, as with a maximum or a count of distinct values, so the "
            return Note("invalid_bootstrap", reason=reason + "bootstrap cannot bound it. Use a quantile or an average.")
        return None
