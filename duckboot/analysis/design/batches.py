"""Batches: groups that have the same arms are worked out at once, and a batch is split if its groups differ."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from duckboot.analysis.design import labels, periods
from duckboot.analysis.design.contrasts import ArmLabels
from duckboot.analysis.job import Group, Job
from duckboot.metrics.plan import Metric
from duckboot.resampling.batch import GroupsDiffer
from duckboot.resampling.seeds import Seeds
from duckboot.samples.cells import Cells
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record


def run_in_agreeing_parts(work: Callable[[tuple[int, ...]], None], groups: int) -> None:
    """Call `work` on the positions of all the groups at once and, if it raises GroupsDiffer, on each subset in turn.

    This is the only place that catches GroupsDiffer. `work` starts afresh on each part, so it must leave nothing behind
    until it is done.

    Groups are analysed together for speed. Where they would take different branches of the code, the exception says
    which can stay together.
    """
    waiting = [np.arange(groups)]
    while waiting:
        part = waiting.pop()
        try:
            work(tuple(part.tolist()))
        except GroupsDiffer as differing:
            waiting += [part[positions] for positions in differing.parts()]


@record
class Batch:
    """Groups that have the same arms, and so can be worked out at once. The one arm of `ci` has the label None."""

    job: Job
    seeds: Seeds
    samples: dict[str | None, Sample]  # in the arms' order
    rest: dict[str | None, Sample]  # with heterogeneity, the cells outside the segment
    unlabelled: Floats  # each group's rows with no arm

    def __len__(self) -> int:
        return len(self.unlabelled)

    @property
    def row_labels(self) -> list[ArmLabels]:
        """Return the labels of the arms in each of a metric's result rows."""
        if not self.job.study.has_arms:
            return [(None,)]
        names = [name for name in self.samples if name is not None]
        return list(labels.variant_control_pairs(self.job.spec.decision, names))

    def parts(self, most: int) -> list[Sequence[int]]:
        """Return the positions of the groups, in parts of at most so many whose resamples have one kind of design.

        Parting them here spares the work that would be done before their differences forced a restart.
        """
        if self.job.study.needs_layout or len(self) == 1:
            return [[position] for position in range(len(self))]
        parts: list[Sequence[int]] = []
        for alike in self._alike_in_pooling():
            parts += [part.tolist() for part in np.array_split(alike, math.ceil(len(alike) / most))]
        return parts

    def _alike_in_pooling(self) -> list[Integers]:
        """Return the positions of each set of groups in which the same arms are hashed into buckets."""
        pooled = [sample.buckets.any(axis=-1) for sample in self.samples.values() if sample.cells.buckets is not None]
        if not pooled:
            return [np.arange(len(self))]
        patterns, kinds = np.unique(pooled, axis=-1, return_inverse=True)
        return [np.flatnonzero(kinds.ravel() == kind) for kind in range(patterns.shape[-1])]

    def of_groups(self, positions: Sequence[int]) -> "Batch":
        """Return the batch of only the groups at these positions, which are in order."""
        if len(positions) == len(self):
            return self
        chosen = np.array(positions)
        samples = {name: sample.of_groups(chosen) for name, sample in self.samples.items()}
        rest = {name: sample.of_groups(chosen) for name, sample in self.rest.items()}
        return Batch(self.job, self.seeds.of_groups(chosen), samples, rest, self.unlabelled[chosen])

    def split_off_series(self, cells: Cells) -> list["Batch"]:
        """Return the batch in parts, in which each group whose arms are runs of dates has the job of a series."""
        if not periods.may_be_series(self.job, cells):
            return [self]
        parts, keyed = [], periods.keyed_by_date(cells)
        for position in range(len(self)):
            part = self.of_groups([position])
            if periods.form_series(self.job, list(part.samples.values())):
                samples = {name: replace(sample, cells=keyed) for name, sample in part.samples.items()}
                rest = {name: replace(sample, cells=keyed) for name, sample in part.rest.items()}
                part = replace(part, job=periods.as_series(self.job), samples=samples, rest=rest)
            parts.append(part)
        return parts

    def describe_groups(self) -> list[Group]:
        """Return a `Group` for each group, with no result rows yet, that holds what the checks need of its arms.

        That is each arm's number of units, the rows with no arm, and whether the arms are periods. The check of the
        arms' sizes reads them once all the groups are done.
        """
        if not self.job.study.has_arms:
            return [Group([]) for _ in range(len(self))]
        described: dict[int, Group] = {}
        run_in_agreeing_parts(
            lambda part: described.update(zip(part, self.of_groups(part)._describe_arms(), strict=True)), len(self)
        )
        return [described[position] for position in range(len(self))]

    def _describe_arms(self) -> list[Group]:
        """Return each group's counts of its arms' units and rows, which the sample-ratio check needs.

        They come as `Group`s with no result rows yet. The batch's groups must agree on whether their arms are stretches
        of time, such as this week and last. Rows are counted only where the units are dates that the arms share, since
        the counts of units then say nothing of the split. A sketch only estimates its units, so the number of buckets
        behind that estimate is kept, to tell the check how noisy it is.
        """
        spec, samples, names = self.job.spec, list(self.samples.values()), list(map(str, self.samples))
        are_periods = periods.are_periods(spec.decision, samples)
        share_periods = periods.arms_share_periods(spec, samples)
        units = [sample.units.astype(int).tolist() for sample in samples]
        rows = [arm.total(self.job.plan.rows).round().astype(int).tolist() for arm in samples] if share_periods else []
        estimated_from = np.zeros(len(self), int)
        for sample in samples:
            if sample.cells.estimated is not None:
                is_estimated = sample.column_or_default(sample.cells.estimated, False)
                estimated_from = np.maximum(estimated_from, np.where(is_estimated, sample.buckets, 0).max(axis=-1))

        def by_arm(counts: list[list[int]], position: int) -> dict[str, int]:
            return {name: arm_counts[position] for name, arm_counts in zip(names, counts, strict=True)}

        return [
            Group(
                [],
                units=by_arm(units, position),
                unlabelled=round(self.unlabelled[position]),
                estimated_from=int(estimated_from[position]),
                periods=are_periods,
                rows=by_arm(rows, position) if share_periods else None,
            )
            for position in range(len(self))
        ]


def batches_of(job: Job, cells: Cells) -> Iterator[Batch]:
    """Yield the cells' groups in batches, one for each set of arms that occurs. Without arms they are all one batch.

    A batch's groups are resampled in the same arrays, which is far quicker than one by one. For `heterogeneity`, its
    `rest` has the cells outside each group.
    """
    count = len(cells.groups)
    if not job.study.has_arms:
        index, everyone = np.arange(cells.offsets[-1]), np.arange(count)
        sample = Sample.of(cells, everyone, index, np.diff(cells.offsets), job.counts, None)
        yield Batch(job, job.seeds(cells.groups), {None: sample}, {}, np.zeros(count))
        return
    labels.check_labels(job.spec, [name for name in cells.labels if name is not None])
    arms = _CellsByArm(job, _fill_missing_covariates(job, cells))
    by_arms_present: dict[bytes, list[int]] = defaultdict(list)
    for group, sizes in enumerate(arms.sizes):
        by_arms_present[(sizes > 0).tobytes()].append(group)
    for groups in map(np.array, by_arms_present.values()):
        groups = groups[np.lexsort(arms.sizes[groups, 0].T)]  # those of one size share their draws
        inside = arms.samples(groups, in_rest=False)
        unlabelled = inside.pop(None).total(job.plan.rows) if None in inside else np.zeros(len(groups))
        order = labels.sort_labels(map(str, inside))
        if (turns := cells.turns) is not None:
            order = labels.sort_periods(sorted(order, key=lambda name: turns[inside[name].index[0, 0]]))
        rest = arms.samples(groups, in_rest=True) if job.study.has_segments else {}
        rest.pop(None, None)
        seeds = job.seeds(cells.groups).of_groups(groups)
        yield from Batch(job, seeds, {name: inside[name] for name in order}, rest, unlabelled).split_off_series(cells)


class _CellsByArm:
    """An index of the cells by [group, side, arm], where side 0 is the group itself and side 1 the rest of the data."""

    def __init__(self, job: Job, cells: Cells) -> None:
        """Sort the cells once, so that those of each group, side and arm are one run of `order`.

        Side 0 is the group's own cells. Side 1 is those of all the other groups, which `heterogeneity` compares it
        with.
        """
        assert cells.arms is not None
        self.job, self.cells = job, cells
        groups, arms = len(cells.groups), len(cells.labels)
        codes = cells.arms
        if cells.in_rest is not None:
            codes = codes + np.where(cells.in_rest, arms, 0)
        if groups > 1:
            codes = codes + cells.owners * (2 * arms)
        self.sizes = np.bincount(codes, minlength=groups * 2 * arms).reshape(groups, 2, arms)
        self.starts = np.cumsum(self.sizes).reshape(self.sizes.shape) - self.sizes
        # A stable sort of small integers is a radix sort.
        self.order = np.argsort(codes.astype(np.min_scalar_type(self.sizes.size)), kind="stable")

    def samples(self, groups: Integers, in_rest: bool) -> dict[str | None, Sample]:
        """Return each arm's sample, by its label, in groups that have the same arms, or in the rest outside each."""
        side, samples = 1 if in_rest else 0, {}
        for arm in np.flatnonzero(self.sizes[groups[0], side]):
            starts, sizes = self.starts[groups, side, arm], self.sizes[groups, side, arm]
            runs = [self.order[start : start + size] for start, size in zip(starts, sizes, strict=True)]
            label = self.cells.labels[arm]
            samples[label] = Sample.of(self.cells, groups, np.concatenate(runs), sizes, self.job.counts, label)
        return samples


def _fill_missing_covariates(job: Job, cells: Cells) -> Cells:
    """Return the cells with each missing value of a covariate set to its group's mean.

    Left at zero, they would swamp the spread of a value such as a year. The plan lists each covariate twice: as the
    mean of its value, and as the share that is missing.
    """
    numbers, starts = dict(cells.numbers), cells.offsets[:-1]
    for of_value, of_missing in zip(job.plan.covariates[::2], job.plan.covariates[1::2], strict=True):
        (count, value, *_), (_, missing, *_) = of_value.columns, of_missing.columns
        if numbers[missing].any():
            present = np.add.reduceat(numbers[count] - numbers[missing], starts)
            means = np.where(present > 0, np.add.reduceat(numbers[value], starts) / present, 0)
            numbers[value] = numbers[value] + numbers[missing] * means[cells.owners]
    return replace(cells, numbers=numbers)


# How many resamples a costly metric gets, when the request leaves that open.


_FULL_GROUPS = 10  # past this many, the groups share the work of this many
# Ranks are rough below 2,000 resamples, and the cheap bootstrap gains next to nothing from more than 90.
_COUNTS = (5_000, 2_000, 90, 30)
_RANKED_COUNTS = (5_000, 2_000, 1_000, 500, 200)
_FEWEST_WITH_COVARIATES = 90  # since their coefficients are fitted to the replicates
_AT_EACH_LOOK = 500  # whatever its size, since looks pair their replicates, and a later one must move none before it
_IF_UNREAD = 500  # which give the standard error to 3%, and nothing else is wanted of such a metric
_BEYOND_A_BOUND = 5  # replicates, at the least, where the bounds are ranks


def with_affordable_resamples(job: Job, metric: Metric, batch: Batch) -> Job:
    """Return the job with the number of resamples that a metric can afford in the batch's one group.

    Only a costly metric gets fewer, and only if the user left the number open. It follows from sizes alone, never from
    the clock or from the other metrics, so a result can be repeated. A metric whose interval nobody reads needs few.
    """
    spec, inference = job.spec, job.spec.inference
    if job.is_unread(metric):
        return job.with_resamples(min(_IF_UNREAD, inference.resamples))
    # A forecast's resamples are paths of a model, and never evaluate the metric.
    if not metric.costly or inference.resamples_given or inference.exact or spec.models_series:
        return job
    fewest_ranked = max(_RANKED_COUNTS[-1], math.ceil(round(_BEYOND_A_BOUND / inference.tail, 6)))
    if spec.population.sequential:
        return job.with_resamples(min(max(_AT_EACH_LOOK, fewest_ranked), inference.resamples))
    budget = spec.tuning.costly_work * min(1, _FULL_GROUPS / job.groups)
    affordable = budget / max(_work_of_one_resample(job, metric, batch), 1)
    if affordable >= inference.resamples:
        return job
    counts: tuple[int, ...] = _COUNTS
    fewest = _FEWEST_WITH_COVARIATES if metric.covariates else _COUNTS[-1]
    if spec.needs_ranks:
        counts, fewest = _RANKED_COUNTS, fewest_ranked
    chosen = max([fewest, *(count for count in counts if count <= affordable)])
    return job.with_resamples(min(chosen, inference.resamples))


def _work_of_one_resample(job: Job, metric: Metric, batch: Batch) -> float:
    """Return the cost, in rows copied, of resampling every arm once. A future sample is a second resample."""
    work = 0.0
    for sample in (*batch.samples.values(), *batch.rest.values()):
        arm_work = sum(term.work(sample, job.plan.rows) for term in metric.terms)
        work += arm_work * (1 + (job.spec.inference.future or 0) / max(sample.units[0], 1))
    return work
