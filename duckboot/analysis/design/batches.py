"""Sorts groups into batches that have the same arms, and splits a batch whose groups turn out to differ."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from duckboot.analysis.design import labels, periods
from duckboot.analysis.design.contrasts import Labels
from duckboot.analysis.job import Group, Job
from duckboot.resampling.batch import GroupsDiffer
from duckboot.resampling.seeds import Seeds
from duckboot.samples.cells import Cells
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers


def in_agreeing_parts(work: Callable[[tuple[int, ...]], None], groups: int) -> None:
    """Does the work on all the groups at once or, where they differ, on parts of them."""
    waiting = [np.arange(groups)]
    while waiting:
        part = waiting.pop()
        try:
            work(tuple(part.tolist()))
        except GroupsDiffer as differing:
            waiting += [part[each] for each in differing.parts()]


@dataclass(frozen=True)
class Batch:
    """Groups that have the same arms. The one arm of `ci` has the label None."""

    job: Job
    seeds: Seeds
    samples: dict[str | None, Sample]  # in the arms' order
    rest: dict[str | None, Sample]  # with heterogeneity, the cells outside the segment
    unlabelled: Floats  # each group's rows with no arm

    def __len__(self) -> int:
        return len(self.unlabelled)

    @property
    def contrasts(self) -> list[Labels]:
        spec, names = self.job.spec, [name for name in self.samples if name is not None]
        return [(None,)] if spec.verb != "compare" else [*labels.pairs(spec, names)]

    def parts(self, most: int) -> list[Sequence[int]]:
        """Of about one size."""
        return [each.tolist() for each in np.array_split(np.arange(len(self)), -(-len(self) // most))]

    def of_groups(self, positions: Sequence[int]) -> "Batch":
        if len(positions) == len(self):
            return self
        own = np.array(positions)
        samples = {name: sample.of_groups(own) for name, sample in self.samples.items()}
        rest = {name: sample.of_groups(own) for name, sample in self.rest.items()}
        return Batch(self.job, self.seeds.of_groups(own), samples, rest, self.unlabelled[own])

    def records(self) -> list[Group]:
        """What the readout needs to know of each group's arms."""
        found = [Group([]) for _ in range(len(self))]
        if self.job.spec.verb == "compare":
            in_agreeing_parts(lambda part: self.of_groups(part)._describe([found[each] for each in part]), len(self))
        return found

    def _describe(self, groups: list[Group]) -> None:
        spec, samples, names = self.job.spec, list(self.samples.values()), list(map(str, self.samples))
        are_periods, are_shared = periods.are_periods(spec, samples), periods.are_shared(spec, samples)
        units = [each.units.astype(int).tolist() for each in samples]
        rows = [each.total(self.job.plan.rows).round().astype(int).tolist() for each in samples if are_shared]
        buckets = np.zeros(len(self), int)
        for each in samples if samples and samples[0].cells.estimated is not None else ():
            buckets = np.maximum(
                buckets, (each.buckets.astype(int) * each.column_or_default(each.cells.estimated, 0)).max(axis=-1)
            )
        for position, group in enumerate(groups):
            group.units = {name: own[position] for name, own in zip(names, units, strict=True)}
            group.rows = {name: own[position] for name, own in zip(names, rows, strict=True)} if are_shared else None
            group.unlabelled, group.estimated_from = round(self.unlabelled[position]), int(buckets[position])
            group.periods = are_periods


def batches_of(job: Job, cells: Cells) -> Iterator[Batch]:
    count = len(cells.groups)
    if job.spec.verb != "compare":
        index, everyone = np.arange(cells.offsets[-1]), np.arange(count)
        sample = Sample.of(cells, everyone, index, np.diff(cells.offsets), job.counts, None)
        yield Batch(job, job.seeds(cells.groups), {None: sample}, {}, np.zeros(count))
        return
    labels.check(job.spec, [name for name in cells.labels if name is not None])
    arms = _Arms(job, _with_covariates_filled(job, cells))
    alike: dict[bytes, list[int]] = defaultdict(list)
    for group, sizes in enumerate(arms.sizes):
        alike[(sizes > 0).tobytes()].append(group)
    for groups in map(np.array, alike.values()):
        groups = groups[np.lexsort(arms.sizes[groups, 0].T)]  # those of one size share their draws
        inside = arms.samples(groups, False)
        unlabelled = inside.pop(None).total(job.plan.rows) if None in inside else np.zeros(len(groups))
        order = labels.in_order(map(str, inside))
        if (turns := cells.turns) is not None:
            order = labels.in_turn(sorted(order, key=lambda name: turns[inside[name].index[0, 0]]))
        rest = arms.samples(groups, True) if job.spec.population.heterogeneity else {}
        rest.pop(None, None)
        seeds = job.seeds(cells.groups).of_groups(groups)
        yield Batch(job, seeds, {name: inside[name] for name in order}, rest, unlabelled)


class _Arms:
    """The cells by group, side and arm."""

    def __init__(self, job: Job, cells: Cells) -> None:
        assert cells.arms is not None
        self.job, self.cells = job, cells
        shape = (len(cells.groups), 2, len(cells.labels))
        codes = cells.arms if cells.in_rest is None else cells.arms + cells.in_rest * shape[2]
        codes = codes + cells.owners * (2 * shape[2]) if shape[0] > 1 else codes
        self.sizes = np.bincount(codes, minlength=np.prod(shape)).reshape(shape)
        self.starts = np.cumsum(self.sizes).reshape(shape) - self.sizes
        # A stable sort of small integers is a radix sort.
        self.order = np.argsort(codes.astype(np.min_scalar_type(self.sizes.size)), kind="stable")

    def samples(self, groups: Integers, in_rest: bool) -> dict[str | None, Sample]:
        found = {}
        for arm in np.flatnonzero(self.sizes[groups[0], int(in_rest)]):
            starts, sizes = self.starts[groups, int(in_rest), arm], self.sizes[groups, int(in_rest), arm]
            index = np.concatenate(
                [self.order[start : start + size] for start, size in zip(starts, sizes, strict=True)]
            )
            label = self.cells.labels[arm]
            found[label] = Sample.of(self.cells, groups, index, sizes, self.job.counts, label)
        return found


def _with_covariates_filled(job: Job, cells: Cells) -> Cells:
    """Gives missing values the group's mean. Left at zero, they would swamp the spread of a value such as a year."""
    numbers, starts = dict(cells.numbers), cells.offsets[:-1]
    for of_value, of_missing in zip(job.plan.covariates[::2], job.plan.covariates[1::2], strict=True):
        (count, value, *_), (_, missing, *_) = of_value.columns, of_missing.columns
        if numbers[missing].any():
            present = np.add.reduceat(numbers[count] - numbers[missing], starts)
            means = np.where(present > 0, np.add.reduceat(numbers[value], starts) / present, 0)
            numbers[value] = numbers[value] + numbers[missing] * means[cells.owners]
    return replace(cells, numbers=numbers)
