"""Joint resamples: one resample number is one set of weights, in every group, arm and metric.

A result's rows are each resampled on their own, with every shortcut that suits them. This draws them again, together.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

import numpy as np

from duckboot.analysis.design import periods
from duckboot.analysis.design.arms import Arm, cells_to_resample, sort_cells
from duckboot.analysis.design.batches import batches_of
from duckboot.analysis.design.contrasts import ArmLabels, Contrast, MetricArms
from duckboot.analysis.design.designs import adjust_weights, design_on_layout, scale_to_future
from duckboot.analysis.design.layouts import DrawRule, Layout, Placement, lay_out_jointly
from duckboot.analysis.design.resampled import adjust_estimates
from duckboot.analysis.driver import analyse
from duckboot.analysis.job import Answer, Group, Job, answers_of
from duckboot.analysis.rows.id_widening import stretch_replicates
from duckboot.inference.estimates import Estimates
from duckboot.resampling.batch import only_group
from duckboot.resampling.bootstrap import draw_replicates
from duckboot.resampling.design import Design, SeriesCorrection, Sharing, Stratum
from duckboot.resampling.seeds import Seeds, Stream, draw_cache
from duckboot.samples.cells import Cells
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, spans
from duckboot.support.records import record

_LINEAR_WIDTH = 64  # the values that a resample is taken to occupy when no metric needs its weights
_ROWS_AT_ONCE = 1 << 20  # in all the designs that are drawn side by side, which bounds their memory


@record
class JointReplicates:
    """One result row's joint replicates. The first axis has the estimate, or the variant's and the control's."""

    estimate: Floats
    replicates: Floats  # [estimate, resample]


@record
class _CellPlaces:
    """These arrays give, for each of a group's cells, the number of the layout that it lies in and its row there."""

    layouts: Integers
    rows: Integers


class JointResamples:
    """The joint resamples of a finished result, from each group's `cells` and the rows that its `groups` gave.

    Samples that share no unit lie in separate layouts. Each layout's strata have seeds of their own, so they get the
    same weights in every design that they are part of, and a group can be drawn without the others.
    """

    def __init__(self, job: Job, cells: dict[int, Cells], groups: dict[int, Group]) -> None:
        """Settle the one way of drawing that suits all the rows, and lay out every group's cells for it.

        Joint resamples give a unit one weight in all the result's rows, so the rows must agree on the scheme, the
        number of resamples and any block length. `cells` and `groups` have each group's data and its finished rows, by
        its id.
        """
        self._batches = {group: next(batches_of(job, cells[group])) for group in sorted(groups)}
        if any(batch.job is not job for batch in self._batches.values()):  # some arms proved to be runs of dates
            job, cells = periods.as_series(job), {group: periods.keyed_by_date(own) for group, own in cells.items()}
            self._batches = {group: next(batches_of(job, cells[group])) for group in sorted(groups)}
        self.groups, self._cells = groups, cells
        drawn = [answer for answer in answers_of(groups.values()) if _is_drawn_by_weights(answer)]
        # All rows share their weights, so the row that could afford fewest resamples sets their number.
        afforded = (answer.row.resamples for answer in drawn if not job.is_unread(job.plan.metrics[answer.metric]))
        self.count: int = min(afforded, default=job.spec.inference.resamples)
        self.job = job.with_resamples(self.count)
        self._rule = _common_rule(drawn)
        self.scheme = self._rule.scheme
        self._series = SeriesCorrection(max((answer.row.block_length or 1 for answer in drawn), default=1))
        self._seeds = Seeds((job.spec.inference.seed, Stream.JOINT), drawn=draw_cache(self.count))

        metrics = [*job.plan.metrics, *job.plan.covariates]
        arms = [
            [sort_cells(job, sample, metrics, keyed=True) for sample in batch.samples.values()]
            for batch in self._batches.values()
        ]
        matched = job.study.compares_within_strata and any(answer.row.scheme != "poisson" for answer in drawn)
        laid_out = lay_out_jointly(job, arms, self._rule, matched)
        self._layouts = [layout for _, layout in laid_out]
        self._places = _locate_cells(laid_out, {group: cells[group] for group in groups})
        self._sharing = _sharing(job, arms, self._layouts, any(answer.by_weights for answer in drawn))

    def group_replicates(self, group: int) -> list[JointReplicates | None]:
        """Return the joint replicates of each of a group's result rows, or None for a row that was not resampled.

        Joint means that one resample number is one set of weights in every row of the result. An answer is a result row
        with its working data.
        """
        by_answer = {id(answer): joint for answer, joint in self.row_by_row(group)}
        return [by_answer.get(id(answer)) for answer in self.groups[group].answers]

    def row_by_row(self, group: int) -> Iterator[tuple[Answer[Any], JointReplicates]]:
        """Yield each of a group's resampled rows with its joint replicates, in no set order.

        A row is drawn only when it is asked for, so the replicates of many rows need never be in memory together.
        """
        for answer, joint in self._unstretched_rows(group):
            yield answer, replace(joint, replicates=stretch_replicates(answer, joint.replicates))

    def _unstretched_rows(self, group: int) -> Iterator[tuple[Answer[Any], JointReplicates]]:
        """Yield the rows of `row_by_row` as they are drawn, before any widening for an id that repeats."""
        yield from self._forecast_replicates(group)
        for contrast, answers in self.contrasts(group):
            design = self.design(group, contrast)
            values = self.replicates(design)
            for answer in answers:
                yield answer, self.of_row(contrast, answer.output, design.estimate, values)
        for answer in self.groups[group].answers:
            if answer.derived and answer.resampled:
                draws = answer.derived()
                yield answer, JointReplicates(draws[:, -1], draws[:, :-1])

    def contrasts(self, group: int) -> Iterator[tuple[Contrast, list[Answer[Any]]]]:
        """Yield each set of arms behind a group's result rows, with the rows of its metric's outputs."""
        batch = self._batches[group]
        drawn = [answer for answer in self.groups[group].answers if _is_drawn_by_weights(answer) and not answer.derived]
        for (position, labels), answers in groupby(sorted(drawn, key=_metric_and_arms), _metric_and_arms):
            arms = MetricArms(self.job, self.job.plan.metrics[position], batch.samples, batch.seeds)
            yield arms.contrast(labels, keyed=True), list(answers)

    def arm(self, group: int, position: int, label: str | None) -> Arm:
        """Return one arm of a group on its own, for the metric at this position."""
        batch, metric = self._batches[group], self.job.plan.metrics[position]
        whole = batch.samples[label]
        return Arm(self.job, metric, whole, cells_to_resample(self.job, metric, whole), batch.seeds, keyed=True)

    def span_of_dates(self, group: int, position: int, label: str | None) -> Floats:
        """Return the first and last date with rows for one arm's metric, or NaN unless dates are drawn one by one."""
        sample, metric = self._batches[group].samples[label], self.job.plan.metrics[position]
        return periods.span_of_dates(self.job.spec, sample, metric.rows)[:, 0]

    def design(self, group: int, contrast: Contrast) -> Design:
        """Return the design that gives a contrast's arms the weights which their units have in every other design."""
        job, arms = self.job, contrast.all_arms
        design = design_on_layout(job, arms, self._layout_of(group, arms), self._rule, self._seeds)
        design = replace(design, sharing=self._sharing, series=self._series if job.study.is_series else None)
        return adjust_weights(job, design, self._rule, arms[0].metric, job.plan.metrics)

    def replicates(self, design: Design) -> Floats:
        """Return a design's values as [value, group, resample].

        With `future`, each is the estimate plus the error of one resample in predicting another of the future's size.
        """
        inference = self.job.spec.inference

        def draw(design: Design, size: int | None = None) -> Floats:
            return draw_replicates(design, inference.resamples, lambda done: self.job.advance(0), size)

        if not inference.future:
            return draw(design)
        scaled = scale_to_future(design, inference.future)
        return scaled.estimate[..., None] + draw(design, inference.future) - draw(scaled)

    def replicates_of_each(self, designs: Iterable[Design]) -> Iterator[tuple[Design, Floats]]:
        """Yield each design, in order, with the values that `replicates` gives it.

        Groups that share units get the same weights, and drawing those takes longer than adding up a small group's
        sums. So neighbours that are drawn alike become the members of one design, whose weights are drawn once.
        """
        for alike in _runs_drawn_alike(designs):
            members = tuple(member for design in alike for member in design.members)
            values = self.replicates(alike[0] if len(alike) == 1 else replace(alike[0], members=members))
            for design, span in zip(alike, spans(len(design.estimate) for design in alike), strict=True):
                yield design, values[span]

    def of_row(self, contrast: Contrast, output: int, estimate: Floats, values: Floats) -> JointReplicates:
        """Return one output's replicates, adjusted for any covariates, from the values of its contrast's design."""
        estimates = Estimates.of_replicates(estimate, values)
        adjusted = adjust_estimates(estimates, contrast.arms, output)
        return JointReplicates(adjusted.estimate[:, 0], adjusted.replicates[:, 0])

    def _layout_of(self, group: int, arms: list[Arm]) -> Layout:
        """Return the layouts in which a group's arms have cells, joined end to end, with those arms placed in them.

        A layout lists the units that are drawn together, stratum by stratum. Each stratum keeps a number that seeds its
        draws, so its units get the same weights in every group's design.
        """
        places, indexes = self._places[group], [only_group(arm.sample.index) for arm in arms]
        numbers = np.unique(places.layouts[np.concatenate(indexes)])
        layouts = [self._layouts[number] for number in numbers]
        starts = np.array([span.start for span in spans(len(layout.frequencies) for layout in layouts)])
        frequencies = np.concatenate([layout.frequencies for layout in layouts])
        # A stratum's number has its layout's in the high 32 bits, so that no two strata share a seed.
        strata = tuple(
            Stratum(slice(start + run.rows.start, start + run.rows.stop), run.scheme, (number << 32) + run.number)
            for number, start, layout in zip(numbers.tolist(), starts.tolist(), layouts, strict=True)
            for run in layout.strata
        )
        placements = []
        for arm, index in zip(arms, indexes, strict=True):
            rows = starts[np.searchsorted(numbers, places.layouts[index])] + places.rows[index]
            repeats = only_group(arm.sample.frequencies) / frequencies[rows]
            one_to_one = (repeats == 1).all() and np.bincount(rows).max() == 1
            placements.append(Placement(rows, None if one_to_one else repeats))
        # Where arms or groups are drawn together within strata, an arm has units in only some of a stratum's rows.
        uneven = self.job.study.compares_within_strata or any(layout.uneven for layout in layouts)
        # A domain is part of one stratified sample, which has a single layout.
        return Layout(frequencies, strata, placements, uneven, layouts[0].domain_sizes)

    def _forecast_replicates(self, group: int) -> list[tuple[Answer[Any], JointReplicates]]:
        """Return the rows that come from a model's paths, each with its replicates.

        Those are joint already. Few runs keep them, so the group is analysed again.
        """
        answers = self.groups[group].answers
        if not any(answer.from_paths for answer in answers):
            return []
        metrics = {answer.metric for answer in answers}  # which may be only some of the job's
        again = [
            each for each in analyse(self.job, self._cells[group], keep=True)[group].answers if each.metric in metrics
        ]
        return [
            (answer, JointReplicates(np.array([answer.row.estimate]), redrawn.replicates))
            for answer, redrawn in zip(answers, again, strict=True)
            if answer.from_paths and redrawn.replicates is not None
        ]


def _runs_drawn_alike(designs: Iterable[Design]) -> Iterator[list[Design]]:
    """Yield the designs in runs that can be drawn as one: their values come from sums, over the same strata.

    The designs are made as they are asked for, and a run is short enough to hold in memory.
    """
    for (is_linear, *_), alike in groupby(designs, attrgetter("linear", "strata", "rescaled", "fay_adjusted")):
        for first in alike:
            others = _ROWS_AT_ONCE // first.rows if is_linear else 0
            yield [first, *islice(alike, others)]  # noqa: B031


def _common_rule(answers: list[Answer[Any]]) -> DrawRule:
    """Return a way of drawing that serves all these rows. Multinomial weights give way to any that a row needs."""
    schemes = {answer.row.scheme for answer in answers} - {"multinomial", "wild"}
    return DrawRule(
        schemes.pop() if schemes else "multinomial",
        random_count=any(answer.random_count for answer in answers),
        fixed_total=any(answer.follows_size and not answer.random_count for answer in answers),
    )


def _locate_cells(laid_out: list[tuple[list[Sample], Layout]], cells: dict[int, Cells]) -> dict[int, _CellPlaces]:
    """Return where each group's cells lie among the layouts, so that any metric's choice of cells can be placed.

    A layout lists the units that are drawn together. Each cell gets its layout's number and its row there, or −1 if it
    is in none.
    """
    by_group = {group: _CellPlaces(*np.full((2, own.offsets[-1]), -1)) for group, own in cells.items()}
    for number, (samples, layout) in enumerate(laid_out):
        for sample, placement in zip(samples, layout.placements, strict=True):
            places, index = by_group[sample.cells.groups[0]], only_group(sample.index)
            places.layouts[index], places.rows[index] = number, placement.cell_rows(sample.length)
    return by_group


def _sharing(job: Job, groups: list[list[Sample]], layouts: list[Layout], by_weights: bool) -> Sharing:
    """Return the settings that all the designs share, so that each cuts its draws into the same batches.

    `by_weights` says that some metric needs every weight drawn. A batch must then fit the largest group or layout.

    A batch's size affects the random draws, so designs with different batches would give one unit different weights.
    With `exact`, every weight is drawn too.
    """
    if not (job.spec.inference.exact or by_weights):
        return Sharing(width=_LINEAR_WIDTH, by_weights=False)
    longest = max((len(layout.frequencies) for layout in layouts), default=1)
    group_rows = [int(sum(arm.total(job.plan.rows)[0] for arm in arms)) for arms in groups]
    return Sharing(width=2 * max(longest, *group_rows, job.spec.inference.future or 0), by_weights=True)


def _is_drawn_by_weights(answer: Answer[Any]) -> bool:
    return answer.resampled and not answer.from_paths


def _metric_and_arms(answer: Answer[Any]) -> tuple[int, ArmLabels]:
    row = answer.row
    return answer.metric, (row.variant, row.control) if hasattr(row, "variant") else (None,)
