"""Joint resamples: one resample number is one set of weights, in every group, arm and metric.

A result's rows are each resampled on their own, with every shortcut that suits them. This draws them again, together.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from duckboot.analysis.design import effort, layouts
from duckboot.analysis.design.arms import Arm, in_order, used
from duckboot.analysis.design.batches import batches_of
from duckboot.analysis.design.contrasts import Contrast, Labels, MetricArms
from duckboot.analysis.design.designs import for_strata, with_bayesian_weights
from duckboot.analysis.design.joint_rows import Component, components
from duckboot.analysis.design.resampled import adjusted
from duckboot.analysis.driver import analyse
from duckboot.analysis.job import Answer, Group, Job
from duckboot.inference.distribution import Origin
from duckboot.inference.estimates import Estimates
from duckboot.resampling.batch import only_group
from duckboot.resampling.bootstrap import draw_replicates
from duckboot.resampling.design import Design, Member, SeriesCorrection, Sharing, Stratum
from duckboot.resampling.seeds import Seeds, Stream, draw_cache
from duckboot.samples.cells import Cells
from duckboot.support.arrays import Floats, Integers, spans, sums_by


@dataclass(frozen=True)
class JointReplicates:
    """Of one result row. The first axis has the estimate or, in a comparison, the variant's and the control's."""

    estimate: Floats
    replicates: Floats  # [estimate, resample]


@dataclass(frozen=True)
class _Places:
    """For each of a group's cells, its component and its row there."""

    components: Integers
    rows: Integers


class JointResamples:
    """`cells` has each group's on their own, and `groups` the rows that they gave."""

    def __init__(self, job: Job, cells: dict[int, Cells], groups: dict[int, Group]) -> None:
        self.groups, self._cells = groups, cells
        self._batches = {group: next(batches_of(job, cells[group])) for group in sorted(groups)}
        drawn = [answer for group in groups.values() for answer in group.answers if _is_by_weights(answer)]
        # All rows share their weights, so the row that could afford fewest sets the count.
        self.count: int = min((answer.row.resamples for answer in drawn), default=job.spec.inference.resamples)
        self.job = effort.with_resamples(job, self.count)
        self._by_weights = any(answer.by_weights for answer in drawn)
        schemes = {answer.row.scheme for answer in drawn} - {"multinomial", "wild"}
        self.scheme: str = schemes.pop() if schemes else "multinomial"
        self._block_length = max((answer.row.block_length or 1 for answer in drawn), default=1)
        self._random_count = any(answer.random_count for answer in drawn)
        fixed_total = any(answer.follows_size and not answer.random_count for answer in drawn)
        matched = bool(job.spec.sampling.strata and job.spec.population.variant) and any(
            each.row.scheme != "poisson" for each in drawn
        )

        metrics = [*job.plan.metrics, *job.plan.covariates]
        arms = {
            group: [in_order(job, sample, metrics, True) for sample in batch.samples.values()]
            for group, batch in self._batches.items()
        }
        self._bayesian_count = self.scheme == "bayesian" and self._random_count
        laid_out_for = "poisson" if self._bayesian_count else self.scheme
        self.components = components(job.spec, list(arms.values()), laid_out_for, fixed_total, matched)
        self._places = {group: _Places(*np.full((2, cells[group].offsets[-1]), -1)) for group in groups}
        for number, component in enumerate(self.components):
            for sample, rows in zip(component.samples, component.layout.places, strict=True):
                places, index = self._places[sample.cells.groups[0]], only_group(sample.index)
                places.components[index], places.rows[index] = number, np.asarray(rows)
        self._sharing = self._sharing_of(sum(each.total(job.plan.rows)[0] for each in own) for own in arms.values())
        self._seeds = Seeds((job.spec.inference.seed, Stream.JOINT), drawn=draw_cache(self.count))

    def of_group(self, group: int) -> list[JointReplicates | None]:
        """For each of its rows; None if it was not resampled."""
        found = self._from_paths(group)
        for contrast, answers in self.contrasts(group):
            design = self.design(group, contrast)
            values = self.replicates(design)
            for answer in answers:
                found[id(answer)] = self.of_row(contrast, answer.output, design.estimate, values)
        for answer in self.groups[group].answers:
            if answer.derived and answer.resampled:
                draws = answer.derived()
                found[id(answer)] = JointReplicates(draws[:, -1], draws[:, :-1])
        return [found.get(id(answer)) for answer in self.groups[group].answers]

    def contrasts(self, group: int) -> Iterator[tuple[Contrast, list[Answer[Any]]]]:
        """The arms behind a group's rows, with the rows of each of their outputs."""
        batch = self._batches[group]
        drawn = sorted(
            (each for each in self.groups[group].answers if _is_by_weights(each) and not each.derived), key=_identity
        )
        for (position, labels), answers in groupby(drawn, _identity):
            arms = MetricArms(self.job, self.job.plan.metrics[position], batch.samples, batch.seeds)
            yield arms.contrast(labels, True), list(answers)

    def arm(self, group: int, position: int, label: str | None) -> Arm:
        """One arm of a group on its own, for the metric at this position."""
        batch, metric = self._batches[group], self.job.plan.metrics[position]
        whole = batch.samples[label]
        return Arm(self.job, metric, whole, used(self.job, metric, whole), batch.seeds, True)

    def design(self, group: int, contrast: Contrast) -> Design:
        """Over the components that the arms have cells in. Each of those gets the same weights in every design."""
        spec, places = self.job.spec, self._places[group]
        arms = [*contrast.arms, *filter(None, [contrast.others])]
        numbers = np.unique(np.concatenate([places.components[only_group(arm.sample.index)] for arm in arms]))
        own = [self.components[number] for number in numbers]
        starts = np.array([span.start for span in spans(len(each.layout.frequencies) for each in own)])
        frequencies = np.concatenate([each.layout.frequencies for each in own])
        strata = tuple(
            Stratum(slice(start + each.rows.start, start + each.rows.stop), each.scheme, (number << 32) + position)
            for number, start, component in zip(numbers.tolist(), starts.tolist(), own, strict=True)
            for position, each in enumerate(component.strata)
        )
        members = []
        for arm in arms:
            index = only_group(arm.sample.index)
            rows = starts[np.searchsorted(numbers, places.components[index])] + places.rows[index]
            member = self._member(arm, rows, frequencies, own)
            members += [replace(member, statistic=each) for each in arm.statistics]
        design = Design(
            tuple(members), frequencies[None], strata, self._seeds, spec.inference.exact, sharing=self._sharing
        )
        if spec.sampling.time:
            return replace(design, series=SeriesCorrection(self._block_length))
        if self._bayesian_count:
            return with_bayesian_weights(design)
        return (
            for_strata(spec, design, self.job.plan.metrics, arms[0].metric, self.scheme)
            if spec.sampling.strata
            else design
        )

    def of_row(self, contrast: Contrast, output: int, estimate: Floats, values: Floats) -> JointReplicates:
        """From the values of a contrast's design, on the sample and on each resample."""
        estimates = Estimates(estimate, values, Origin(), np.zeros((len(estimate), 0, 1)), None, None)
        own = adjusted(estimates, contrast.arms, output)
        return JointReplicates(own.estimate[:, 0], own.replicates[:, 0])

    def _from_paths(self, group: int) -> dict[int, JointReplicates]:
        """By the id of each row whose own replicates are joint. They are drawn again, since few runs keep them."""
        answers = self.groups[group].answers
        if not any(answer.from_paths for answer in answers):
            return {}
        # The rows may be those of only some of the metrics.
        metrics = {answer.metric for answer in answers}
        again = [each for each in analyse(self.job, self._cells[group], True)[group].answers if each.metric in metrics]
        return {
            id(answer): JointReplicates(np.array([answer.row.estimate]), own.replicates)
            for answer, own in zip(answers, again, strict=True)
            if answer.from_paths and own.replicates is not None
        }

    def _member(self, arm: Arm, rows: Integers, frequencies: Floats, own: list[Component]) -> Member:
        """Where a stratum's or a total's count of units is fixed but its rows differ in size, that noise comes out."""
        spec, repeats = self.job.spec, only_group(arm.sample.frequencies) / frequencies[rows]
        one_to_one = (repeats == 1).all() and np.bincount(rows).max() == 1
        member = Member(arm.statistic, rows, None if one_to_one else repeats)
        hashed, is_total = any(each.hashed for each in own), arm.statistic.is_total
        if (
            spec.inference.scheme == "poisson"
            or (is_total and self._random_count)
            or not (spec.sampling.strata or (hashed and is_total))
        ):
            return member
        if not (hashed or spec.population.variant):
            return member
        sizes = sums_by(rows, only_group(arm.sample.sizes) * repeats, len(frequencies))[None]
        if spec.population.variant or not spec.sampling.strata:
            return replace(member, sizes=sizes, surplus=sizes)
        [component] = own
        if component.disjoint:
            return replace(
                member, sizes=component.sizes[None], surplus=component.sizes[None] * component.layout.size_noise_removed
            )
        # Buckets do not tell how many of their units several groups share, so each group goes by its own.
        own_sizes, stratum_units = layouts.sizes_of(arm.sample)
        _, strata = np.unique(only_group(arm.sample.strata), return_inverse=True)
        size_noise_removed = layouts.evened_share(sums_by(strata, own_sizes, 1)[strata], stratum_units)
        surplus = sums_by(rows, own_sizes * size_noise_removed, len(frequencies))[None]
        return replace(member, sizes=sizes, surplus=surplus)

    def replicates(self, design: Design) -> Floats:
        job, spec = self.job, self.job.spec

        def drawn(design: Design, size: int | None = None) -> Floats:
            return draw_replicates(design, spec.inference.resamples, lambda done: job.advance(0), size)

        if not spec.inference.future:
            return drawn(design)
        # The estimate, and the error of each resample in predicting a future resample.
        scaled = (
            replace(design, scale=spec.inference.future / design.units[0]) if design.members[0].is_total else design
        )
        return scaled.estimate[..., None] + drawn(design, spec.inference.future) - drawn(scaled)

    def _sharing_of(self, rows: Iterator[float]) -> Sharing:
        """`rows` counts each group's."""
        job = self.job
        if not (job.spec.inference.exact or self._by_weights):
            return Sharing(width=64, by_weights=False)
        longest = max((len(each.layout.frequencies) for each in self.components), default=1)
        return Sharing(width=2 * max(longest, *map(int, rows), job.spec.inference.future or 0), by_weights=True)


def _is_by_weights(answer: Answer[Any]) -> bool:
    return answer.resampled and not answer.from_paths


def _identity(answer: Answer[Any]) -> tuple[int, Labels]:
    row = answer.row
    return answer.metric, (row.variant, row.control) if hasattr(row, "variant") else (None,)
