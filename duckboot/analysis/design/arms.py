"""One arm's data for one metric, in a batch of groups: what it holds, and what would block an interval."""

from dataclasses import replace

import numpy as np

from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.analysis.job import Job
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.metrics.plan import Metric
from duckboot.notes import Note
from duckboot.resampling.batch import only_group, uniform_or_split
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.samples.sample import Sample
from duckboot.samples.sorting import sort_and_merge

_PROBES = 12  # uneven weightings that a metric must ignore, to be taken for an extreme
_TELLING_REPLICATES = 200  # from so many, the share of replicates that move is telling
_LACKS_THE_LARGEST = (0.3, 0.42)  # around 1/e, the share of resamples that lack the largest value
_TELLING_BIAS = 3  # in standard errors


def cells_to_resample(job: Job, metric: Metric, sample: Sample) -> Sample:
    """Return the cells of an arm that a metric's resamples draw.

    Cells in which the metric has no rows are dropped, unless the number of units matters: in a total, a series, a
    future sample or a stratified one, and where covariates are measured on every unit.
    """
    if metric.eligible:  # only the units whose window has closed
        sample = replace(sample, cells=replace(sample.cells, sizes=sample.cells.numbers[metric.eligible]))
        sample = sample.where(sample.sizes > 0)
    if job.study.counts_every_unit or metric.covariates or metric.grows(job.evaluator):
        return sample
    counts = sample.numbers(metric.units)
    return sample if counts.all() else sample.where(counts > 0)


def sort_cells(job: Job, sample: Sample, metrics: list[Metric], keyed: bool) -> Sample:
    """Return the sample with its cells sorted by the metrics' columns, so that the source's order moves no result.

    Equal cells are merged, unless `keyed` keeps each unit's cell apart, to be matched with its cells elsewhere.
    """
    columns = [name for metric in metrics for name in metric.columns]
    if job.plan.mass and job.plan.mass in sample.cells.numbers:
        columns.append(job.plan.mass)
    keyed = keyed or job.study.keeps_units_apart
    return sort_and_merge(sample, list(dict.fromkeys(columns)), keyed, job.study.has_unit_column)


class Arm:
    """One arm's cells in a batch of groups, with a metric and its covariates bound to them.

    `whole` has all the arm's cells, and `sample` those that are resampled. `arm_blocker` says why the arm can have no
    interval, if it cannot. Making an arm splits a batch whose groups differ in that.
    """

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
        """Bind the metric. `keyed` keeps each unit's cell apart, and `names` are those that its outputs must have."""
        self.job, self.metric, self.whole, self.label = job, metric, whole, whole.label
        self.seeds = seeds.named(self.label)
        self.rows, self.units = sample.total(metric.rows).round(), sample.total(metric.units).round()
        # With no row to use, SQL still has an answer, such as a count of 0.
        self.sample = sort_cells(job, sample if sample.length else whole, [metric, *metric.covariates], keyed)
        self.statistic = job.statistic(metric, self.sample, self.seeds, names)
        self.covariates = [job.statistic(covariate, self.sample, self.seeds) for covariate in metric.covariates]
        self.statistics = [self.statistic, *self.covariates]
        self.waits = bool(metric.eligible) and not sample.length  # whether no unit's window has closed yet
        if self.statistic.is_total and not self.waits:
            self.units = self.sample.units
        self.arm_blocker = Note("windows_still_open") if self.waits else self.blocker_apart_from(None)

    def blocker_apart_from(self, fault: str | None) -> Note | None:
        """Return why the arm can have no interval, or None if it can, overlooking an estimator's fault of this code."""
        return self._blocker_in_values(fault) or self._blocker_in_design()

    def _blocker_in_values(self, ignored: str | None) -> Note | None:
        """Return the first thing in the data that rules out an interval, apart from the `ignored` fault, or None."""
        statistic, sample, label, mass = self.statistic, self.sample, self.label, self.job.plan.mass
        if uniform_or_split(self.rows == 0):
            is_empty_total = statistic.is_total and uniform_or_split(np.isfinite(statistic.estimate).all(axis=0))
            if not is_empty_total:
                return Note("no_data", arm=label)
        if mass and mass in sample.cells.numbers and uniform_or_split(np.isnan(sample.total(mass))):
            reason = f"[[weight]] column {self.job.spec.sampling.weight!r} must hold a number of 0 or more. "
            return Note("not_finite", arm=label, reason=reason + "Mend those rows or leave them out.")
        faults = [fault for each in self.statistics for estimator in each.estimators for fault in estimator.faults()]
        first_reasons = dict(reversed(faults))  # reversed, so that each code keeps its first reason
        for code in ("not_finite", "invalid_bootstrap", "separation"):
            if code in first_reasons and code != ignored:
                return Note(code, arm=label, reason=first_reasons[code])
        if uniform_or_split(np.minimum(sample.units, self.units) < 2):
            return Note("single_unit", arm=label, subject="There is")
        if "erased_by_cap" in first_reasons:
            return Note("erased_by_cap")
        if not all(uniform_or_split(np.isfinite(each.estimate).any(axis=0)) for each in self.statistics):
            reason = statistic.failure or "a denominator is zero, or a part of it has no rows."
            return Note("undefined", arm=label, reason=reason)
        return None

    def _blocker_in_design(self) -> Note | None:
        """Return why the data cannot be resampled in the way that was asked for, or None if it can."""
        sample, spec, study = self.sample, self.job.spec, self.job.study
        if study.is_series and not only_group(sample.keys).all():
            reason = f"Some rows have a NULL {spec.sampling.time!r}. Leave them out with [[where]]."
            return Note("invalid_design", reason=reason)
        if study.is_stratified and only_group(sample.column_or_default(sample.cells.straddles, False)).any():
            reason = "Some units lie in several strata. Give each unit one stratum, such as its first; if units are "
            return Note("invalid_design", reason=reason + "numbered within strata, add the strata to [[unit]].")
        if self.metric.whole_rows and spec.inference.future and self.statistic.is_total:
            return Note("invalid_bootstrap", reason="[[future]] cannot scale this total. Write it with sum or count.")
        return None

    def remark(self, output: int) -> Note | None:
        """Return what a reader of one of the metric's outputs needs to know, if anything."""
        return self.statistic.estimators[0].remark(output)

    def output_blocker(self, output: int, distribution: Distribution, summary: MetricSummary) -> Note | None:
        """Return why one of the metric's outputs can have no interval, though the others may, or None if it can."""
        if fault := self.statistic.estimators[0].undefined(output, self.statistic.names[output]):
            return Note(fault.code, arm=self.label, reason=fault.reason)
        if summary.family == "regression" and uniform_or_split(summary.units == 1):
            return Note("single_unit", arm=self.label, subject="This coefficient rests on")
        if summary.has_pole:
            reason = "This metric divides by a figure that may be zero, so it has no bounds. Look at its numerator and "
            return Note("invalid_bootstrap", reason=reason + "its denominator apart.")
        if self.metric.whole_rows and _hides_extreme(self.statistic, output, distribution, self.job.study.is_series):
            reason = "No resample passes the estimate, as with a maximum or a count of distinct values, so the "
            return Note("invalid_bootstrap", reason=reason + "bootstrap cannot bound it. Use a quantile or an average.")
        return None


def _hides_extreme(statistic: MetricStatistic, output: int, distribution: Distribution, is_series: bool) -> bool:
    """Return whether an output of an opaque metric, such as a Python function, acts as a maximum or a distinct count.

    A resample can lose a row but never gain one, so their replicates all lie on one side of the estimate, and the
    bootstrap cannot bound them. The test is our own.
    """
    if distribution.constant or distribution.defined[0] < 2:
        return False
    replicates, estimate = only_group(distribution.ordered)[: distribution.defined[0]], distribution.estimate
    rarer_side, moved = sorted([(replicates < estimate).mean(), (replicates > estimate).mean()])
    if rarer_side > 0:
        return False
    # Blocks change a series' order, and with it a metric of the order, on one side only.
    if not is_series:
        are_many = len(replicates) >= _TELLING_REPLICATES
        if moved == 1 and (are_many or abs(distribution.bias[0]) > _TELLING_BIAS * distribution.spread[0]):
            return True
        if are_many and _LACKS_THE_LARGEST[0] < moved < _LACKS_THE_LARGEST[1]:
            return True
    return _ignores_weights(statistic, output, distribution)


def _ignores_weights(statistic: MetricStatistic, output: int, distribution: Distribution) -> bool:
    """Return whether an output depends only on which rows are there, and not on how often, as an extreme does.

    A quantile of tied values may also move one way only, but it fails this test. Each probe keeps every row, and gives
    a few cells half of all the weight, which is far more uneven than any resample.

    The bootstrap cannot bound such an output, so it is refused an interval.
    """
    frequencies = statistic.sample.frequencies
    cells, rng = frequencies.shape[1], statistic.setting.seeds.generator(Stream.PROBES)
    heavy = max(cells // 100, 1)
    for _ in range(_PROBES):
        weights = frequencies.copy()
        weights[0, rng.choice(cells, heavy, replace=False)] += np.ceil(frequencies.sum() / heavy)
        value = statistic.value(statistic.reduced(weights, order=None), resampled=False)[output, 0, 0]
        if not abs(value - distribution.estimate[0]) <= distribution.tolerance[0]:
            return False
    return True
