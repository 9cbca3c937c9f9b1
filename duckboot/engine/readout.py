"""The steps that see all of a run's rows at once: the checks across groups, joint resamples and the verdicts.

AnalysedRun ─check_run─▶ CheckedRun ─conclude_run─▶ FinishedRun

The checked runs of several sources can be merged in between, so that one correction covers them all.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from duckboot.analysis.design import periods
from duckboot.analysis.design.joint import JointResamples
from duckboot.analysis.driver import analyse
from duckboot.analysis.experiment.readout import complete_merged_group, read_out
from duckboot.analysis.experiment.verdicts import conclude
from duckboot.analysis.job import Answer, Group, Job, by_look
from duckboot.analysis.rows import bands
from duckboot.analysis.rows.answers import Answers
from duckboot.analysis.rows.intervals import round_figures
from duckboot.analysis.rows.joint_columns import are_ranked, draw_together, joint_subsets, needs_joint
from duckboot.engine.account import Account
from duckboot.engine.arm_days import runs_of_days_note
from duckboot.engine.budget import Budget
from duckboot.engine.cell_source import decode_cells
from duckboot.engine.context import Context
from duckboot.engine.health import check_health
from duckboot.engine.repeated_ids import IdEffects, find_assigned_id, find_id_effects, widen_rows
from duckboot.engine.runs import AnalysedRun, GroupChunks, Scheduler
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.request.times import DAY
from duckboot.results.rows import Forecast
from duckboot.support.arrays import Floats
from duckboot.support.records import record

if TYPE_CHECKING:
    from duckboot.engine.over_groups import WindowedMetric

logger = logging.getLogger("duckboot")


@record
class JointDraws:
    """This draws a run's rows again from its kept cells, with one set of weights for all of them in each resample."""

    job: Job
    groups: dict[int, Group]
    cells: GroupChunks
    scheduler: Scheduler
    budget: Budget
    id_effects: IdEffects
    windowed: Mapping[str, "WindowedMetric"] = field(default_factory=dict)  # the metrics that have a window, by name
    of_windows: JointResamples | None = None  # the resamples that those were worked out on, which all rows must share

    def resamples(self, groups: dict[int, Group] | None = None) -> JointResamples:
        """Return the joint resamples of every row, or of just the rows in `groups`."""
        if self.of_windows:
            return self.of_windows
        cells = {group: decode_cells({group: list(chunks)}) for group, chunks in self.cells.items()}
        with np.errstate(all="ignore"):
            return JointResamples(self.job, cells, groups or self.groups)

    def apply_windows(self, context: Context) -> "JointDraws":
        """Put each windowed metric's rows in place of its aggregates', and return draws that cover the new rows."""
        from duckboot.engine.over_groups import replace_aggregates_with_windows  # it would slow every command's start

        resamples = self.resamples()
        with np.errstate(all="ignore"):
            windowed = replace_aggregates_with_windows(self.job, resamples, context, self.scheduler.map)
        return replace(self, windowed=windowed, of_windows=resamples)

    def relate_rows(self) -> None:
        """Tell each row how it moves with the others, as bands, max_t, ranked arms and daily looks need to know.

        With `simultaneous`, the intervals are then widened until they hold together.
        """
        job, groups = self.job, self.groups
        rows = sum(answer.resampled for group in groups.values() for answer in group.answers)
        if not rows:
            return
        if job.spec.inference.simultaneous:
            bands.check_band(max(map(len, bands.families_by_metric(job, groups).values()), default=0))
        if are_ranked(job.spec):
            self.budget.check_ranked(rows)
        for family in joint_subsets(job, groups):
            self.scheduler.map(partial(draw_together, self.resamples(family)), list(groups))
        if job.spec.inference.simultaneous:
            bands.widen_metrics(job, groups, self._analyse_again)

    def _analyse_again(self, job: Job) -> dict[int, Group]:
        """Return every group's rows for a job of one metric, at the stricter level that its band needs.

        A band is a set of intervals that all hold at once, as `simultaneous` asks.
        """
        windowed = self.windowed.get(job.plan.metrics[0].name)
        groups = windowed.groups(job) if windowed else self._analyse_cells(job)
        widen_rows(job.spec, groups, self.id_effects)
        return groups

    def _analyse_cells(self, job: Job) -> dict[int, Group]:
        """Return every group's rows for a job, from the kept cells."""

        def analyse_batch(groups: list[int]) -> dict[int, Group]:
            batch = {group: list(self.cells[group]) for group in groups}
            # Every group is checked, and refused if it is too large. The batch is small only if they all are.
            with self.scheduler.turn(is_small=min(map(self.budget.check_group, batch.values()))):
                return analyse(job, decode_cells(batch))

        batches = self.scheduler.map(analyse_batch, self.scheduler.batches(self.cells, job.spec.tuning))
        return {number: group for batch in batches for number, group in batch.items()}


@record
class CheckedRun:
    """A checked run has had all of the readout that one source can have alone. It lacks only its verdicts."""

    job: Job
    groups: dict[int, Group]  # by id, in the result's order
    context: Context
    budget: Budget
    draws: JointDraws | None  # None if the cells were not kept


def check_run(run: AnalysedRun) -> CheckedRun:
    """Return the run with its groups in order, its windows and bands worked out, and the flags that span its rows.

    A band is the wider intervals that `simultaneous` asks for. The steps change the run's rows in place, and raise an
    error if the source left nothing to analyse.
    """
    job, context = run.job, run.context
    context.account.check(job.spec)
    groups = {number: run.groups[number] for number in context.order if number in run.groups}
    for number, (look, series) in context.looks.items():
        groups[number].look, groups[number].series = look, series

    draws, effects = None, find_id_effects(run)
    if run.cells is not None:  # as they always are for a request that needs these steps
        draws = JointDraws(job, groups, run.cells, run.scheduler, run.budget, effects)
        if job.plan.has_windows and any(group.answers for group in groups.values()):
            draws = draws.apply_windows(context)
    widen_rows(job.spec, groups, effects)
    if draws and needs_joint(job.spec):
        draws.relate_rows()
    _round_rows(job, groups)
    with np.errstate(all="ignore"):
        read_out(job, groups, context.arm_units, find_assigned_id(run, effects))
        check_health(job, groups, context.account)
    _add_source_notes(run, groups)
    for group in groups.values():
        periods.withhold_verdicts(job.spec, [answer.row for answer in group.answers])
    return CheckedRun(job, groups, context, run.budget, draws)


def _round_rows(job: Job, groups: dict[int, Group]) -> None:
    """Apply each metric's own round(), now that nothing more will widen its intervals. A forecast rounds its own."""
    for position, metric in enumerate(job.plan.metrics):
        decimals = metric.over_groups.decimals if metric.over_groups else metric.decimals
        if decimals is not None:
            answers = (answer for group in groups.values() for answer in group.answers if answer.metric == position)
            round_figures(Answers([answer for answer in answers if not isinstance(answer.row, Forecast)]), decimals)


def _add_source_notes(run: AnalysedRun, groups: dict[int, Group]) -> None:
    """Give each row the notes on how its source was read and which units were left out, and the day of the test."""
    spec, account = run.job.spec, run.context.account
    runs_of_days = runs_of_days_note(spec, run.context.arm_days, has_time=not run.context.is_from_warehouse)
    for look, look_groups in by_look(groups).items():
        notes = [[*run.notes, *account.notes(spec, metric.name, look)] for metric in run.job.plan.metrics]
        progress = _test_progress(spec, account, look)
        for group in look_groups.values():
            for answer in group.answers:
                for note in notes[answer.metric]:
                    answer.row.add(note)
                # If the unit is a date too, it has made the arms a series, or flagged them already.
                if runs_of_days and answer.row.scheme != "stationary" and "date_variant" not in answer.row.flags:
                    answer.row.add(runs_of_days)
                if spec.verb == "compare":
                    answer.row.test_day, answer.row.is_past_end = progress
                if look:
                    answer.row.look = account.day(look)


def _test_progress(spec: Spec, account: Account, look: int) -> tuple[int, bool]:
    """Return the day that a test has reached, and whether it has been read past `ended_at`.

    The day is a sequential test's `look`. Any other test from logs counts from its first exposure to the last moment
    that was read, or to its last exposure if its events have no times. Without logs the day is 0.
    """
    end, read_until = spec.population.end, account.end_of(look) or account.until
    is_past_end = end is not None and (not read_until or end <= read_until)
    exposure_days = [entry.moment // DAY for entry in account.ledger("enrolled") if entry.moment is not None]
    if look or not exposure_days:
        return look, is_past_end
    if not read_until:
        return exposure_days[-1] - exposure_days[0] + 1, is_past_end
    # A test that is read as of midnight has not begun the next day.
    return max(math.ceil((read_until - 1) / DAY) - exposure_days[0], 1), is_past_end


def merge_runs(spec: Spec, runs: Sequence[CheckedRun]) -> CheckedRun:
    """Return one run with the rows of several sources' runs. `spec` has all their metrics.

    Equal labels make the same group. The sources were not resampled together, so the result has no joint draws.
    """
    job = replace(runs[0].job, spec=spec, plan=plan(spec), failures=[], groups=1)
    positions = {(metric.name, metric.outputs): position for position, metric in enumerate(job.plan.metrics)}
    groups: dict[int, Group] = {}
    for run in runs:
        merged_position = [positions[metric.name, metric.outputs] for metric in run.job.plan.metrics]
        for number, group in run.groups.items():
            merged = groups.setdefault(number, Group([], look=group.look, series=group.series))
            merged.answers += [replace(answer, metric=merged_position[answer.metric]) for answer in group.answers]
    for group in groups.values():
        complete_merged_group(job, group)
    labels = [run.context.groups for run in runs if run.context.groups is not None]
    return CheckedRun(job, groups, Context(_merge_labels(labels) if labels else None), runs[0].budget, draws=None)


def _merge_labels(tables: list[pa.Table]) -> pa.Table:
    """Return one row of labels for each group of any source. A label whose type differs between them becomes text."""
    if len({table.schema for table in tables}) > 1:
        columns = []
        for column in tables[0].schema:
            is_mixed = any(column != table.field(column.name) for table in tables)
            columns.append(column.with_type(pa.string()) if is_mixed else column)
        tables = [table.cast(pa.schema(columns)) for table in tables]
    stacked = pa.concat_tables(tables)
    row_of_group = {group: row for row, group in enumerate(stacked["_group"].to_pylist())}
    return stacked.take(list(row_of_group.values()))


@record
class FinishedRun:
    """A finished run has the result's rows, in order, and what is needed to draw their replicates."""

    job: Job
    answers: list[tuple[int, Answer]]  # each with the id of its group
    context: Context
    budget: Budget
    draws: JointDraws | None

    @property
    def spec(self) -> Spec:
        return self.job.spec

    @property
    def has_replicates(self) -> bool:
        """Return True if enough was kept for `replicates`. Otherwise the request must be run again for them."""
        return self.draws is not None or self._lone_replicates is not None

    def replicates(self) -> list[Floats | None]:
        """Return each row's replicates, as [estimate or arm, resample], or None for a row that has no interval.

        Those of several rows are drawn jointly, so that a resample's number means one set of weights in them all.
        """
        counts = [answer.row.resamples for _, answer in self.answers if answer.resampled]
        self.budget.check_returned(len(counts), min(counts, default=0))
        if self._lone_replicates is not None:
            return [self._lone_replicates]
        assert self.draws is not None
        groups = list(dict.fromkeys(group for group, _ in self.answers))
        by_group = self.draws.scheduler.map(self.draws.resamples().group_replicates, groups)
        return [row.replicates if row else None for rows in by_group for row in rows]

    @property
    def _lone_replicates(self) -> Floats | None:
        """Return the replicates of a result's only row, which has no other to be drawn jointly with."""
        return self.answers[0][1].replicates if len(self.answers) == 1 else None


def conclude_run(run: CheckedRun) -> FinishedRun:
    """Give a comparison its corrected p-values, verdicts and decisions, and return the rows that the result shows."""
    spec, groups = run.job.spec, run.groups
    if spec.verb == "compare":
        with np.errstate(all="ignore"):
            conclude(run.job, groups)
    if spec.population.sequential and not spec.decision.history:
        groups = list(by_look(groups).values())[-1]
    answers = [(number, answer) for number, group in groups.items() for answer in group.answers]
    logger.info("%s: %d rows for %d groups", spec.verb, len(answers), len(groups))
    return FinishedRun(run.job, answers, run.context, run.budget, run.draws)
