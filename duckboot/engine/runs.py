"""A run is one execution of a statement. It gathers cells, and analyses the groups that are whole in batches."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa

from duckboot.analysis.design.joint import JointResamples
from duckboot.analysis.driver import analyse
from duckboot.analysis.experiment.readout import read_out
from duckboot.analysis.experiment.verdicts import conclude
from duckboot.analysis.job import Answer, Group, Job, by_look
from duckboot.analysis.rows import bands
from duckboot.analysis.rows.together import are_ranked, draw_together, drawn_together, needs_joint
from duckboot.engine.budget import Budget, Resources
from duckboot.engine.context import Context, without_views
from duckboot.engine.decoding import decoded, written_out
from duckboot.engine.over_groups import Windowed, put_in_place
from duckboot.engine.process import reuse_freed_memory, single_threaded_blas
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.support.arrays import Floats
from duckboot.support.interfaces import in_this_interface

T = TypeVar("T")
U = TypeVar("U")

KEPT = 4_000_000  # replicates, or values in cells, that a run holds on to unasked
_WAITING = 1 << 22  # values in the cells of whole groups that wait, so that those of one size can go together
_BATCH_GROUPS, _BATCH_CELLS = 128, 1 << 16

logger = logging.getLogger("duckboot")


@dataclass
class Meter:
    """A run's progress. It stands apart so that the job can report to it without keeping the run's arrays alive."""

    groups: int = 1
    done: float = 0
    stopped_by: str | None = None  # why the work must stop

    def stop(self, cause: str = "The run was stopped.") -> None:
        """The first cause stands, so that every thread reports the same one."""
        self.stopped_by = self.stopped_by or cause

    def advance(self, share: float) -> None:
        if self.stopped_by:
            raise DuckbootError(self.stopped_by)
        self.done += share / self.groups


class Run:
    """`resources` gives DuckDB's settings, and is called only for large work.

    While they fit its `room`, it keeps each row's own replicates, and the cells that joint ones are drawn from. If
    joint ones are sure to be `returned`, or the rows or the caller (`joint`) need them, it keeps all the cells.
    """

    def __init__(
        self,
        spec: Spec,
        meter: Meter,
        evaluator: Evaluator,
        resources: Callable[[], Resources],
        executor: Executor | None = None,
        returned: bool = False,
        room: float | None = None,
        joint: bool = False,
    ) -> None:
        self.meter, self.resources, self._returned, self._room = meter, resources, returned, room or KEPT
        self.job = Job(spec, plan(spec), evaluator, meter.advance, executor)
        self._keeps_cells = returned or joint or needs_joint(spec) or self.job.plan.has_windows
        self._joint: JointResamples | None = None
        self._windowed: dict[str, Windowed] = {}
        self.notes: list[Note] = []
        self.context = Context()
        self.groups: dict[int, Group] = {}
        self.answers: list[tuple[int, Answer]] = []  # each with its group, once the run is read out
        self.periods: pa.Table | None = None  # for Python, each period of a forecast: its text, and its typed value
        self._replicates = self._bytes = self._waiting_values = 0
        self._chunks: dict[int, list[pa.StructArray]] = {}  # of the groups that are not yet analysed
        self._counts: dict[int, int] = {}
        self._whole: list[int] = []
        self._kept: dict[int, list[pa.StructArray]] = {}
        self._lock = threading.Lock()
        self._working = threading.Lock()  # one set of groups is analysed at a time, on every thread
        self._turn = threading.Lock()  # and large groups take turns
        self._budget = Budget(spec, self.job.plan, resources)
        reuse_freed_memory()

    @property
    def has_cells(self) -> bool:
        return self._keeps_cells or self._bytes <= 8 * self._room

    @property
    def has_replicates(self) -> bool:
        """Whether it can give `replicates`."""
        return self.has_cells or self._only_replicates is not None

    @property
    def _only_replicates(self) -> Floats | None:
        return self.answers[0][1].replicates if len(self.answers) == 1 else None

    def add(self, cells: pa.StructArray) -> None:
        """Takes a chunk of cells. Those of one group are adjacent, and each says how many its group has."""
        self.meter.advance(0)
        if "_view" in str(cells.type):
            cells = cells.cast(without_views(pa.field("cells", cells.type)).type)
        with self._lock:
            self._bytes += cells.nbytes
            self._budget.check_cells(self._sort_in(cells), cells.type.num_fields)
            if self._keeps_cells:
                self._budget.check_kept(self._bytes)
            # The number of groups, which costly metrics go by, may arrive after some of the cells.
            if self._waiting_values < _WAITING or self.meter.groups == 1:
                return
            whole, self._whole, self._waiting_values = self._whole, [], 0
        self._analyse(whole)

    def analyse_rest(self) -> None:
        """Without `by`, the one group is whole only when the cells end."""
        self._analyse(list(self._chunks))

    def joint(self, groups: dict[int, Group] | None = None) -> JointResamples:
        """Once the run is read out, if it `has_cells`. `groups` may hold just some of the rows."""
        if self._joint:
            return self._joint
        cells = {group: decoded({group: list(map(written_out, chunks))}) for group, chunks in self._kept.items()}
        with np.errstate(all="ignore"):
            return JointResamples(self.job, cells, groups or self.groups)

    def replicates(self) -> list[Floats | None]:
        """Each row's. Those of several rows are drawn jointly."""
        counts = [answer.row.resamples for _, answer in self.answers if answer.resampled]
        self._budget.check_returned(len(counts), min(counts, default=0))
        if self._only_replicates is not None:
            return [self._only_replicates]
        groups = list(dict.fromkeys(group for group, _ in self.answers))
        return [row.replicates if row else None for rows in self.map(self.joint().of_group, groups) for row in rows]

    def map(self, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Does NumPy's work on as many threads as DuckDB has."""

        def guarded(item: T) -> U:
            try:
                with np.errstate(all="ignore"):
                    self.meter.advance(0)
                    return work(item)
            except Exception as error:
                failures.append(error)
                self.meter.stop(str(error))  # or the pool would wait for the other items
                raise failures[0] from failures[0].__cause__

        failures: list[Exception] = []
        threads = min(self._budget.resources.threads, len(items)) if items[1:] else 1
        with single_threaded_blas():
            if threads == 1:
                return list(map(guarded, items))
            with ThreadPoolExecutor(threads, "duckboot") as pool:
                return list(pool.map(in_this_interface(guarded), items))

    def read_out(self, context: Context) -> None:
        self.check(context)
        self.conclude()

    def check(self, context: Context) -> None:
        """All of the readout that one source can do alone."""
        spec, account, self.context = self.job.spec, context.account, context
        account.check(spec)
        self.groups = {group: self.groups[group] for group in context.order if group in self.groups}
        for number, (look, series) in context.looks.items():
            self.groups[number].look, self.groups[number].series = look, series
        if self.job.plan.has_windows and any(each.answers for each in self.groups.values()):
            # It is kept, since the rows that its scheme comes from are about to be replaced.
            self._joint = self.joint()
            with np.errstate(all="ignore"):
                self._windowed = put_in_place(self.job, self._joint, context, self.map)
        if needs_joint(spec):
            self._hold_together()
        with np.errstate(all="ignore"):
            read_out(self.job, self.groups, context.arm_units)
        for look, groups in by_look(self.groups).items():
            notes = [[*self.notes, *account.notes(spec, each.name, look)] for each in self.job.plan.metrics]
            for answer in (answer for group in groups.values() for answer in group.answers):
                for note in notes[answer.metric]:
                    answer.row.add(note)
                if look:
                    answer.row.look = account.day(look)
        if sum(len(each.answers) for each in self.groups.values()) > 1 or spec.inference.resamples > KEPT:
            self._budget.resources  # noqa: B018 (replicates may be asked for once the connection is closed)

    def conclude(self) -> None:
        spec, groups = self.job.spec, self.groups
        if spec.verb == "compare":
            with np.errstate(all="ignore"):
                conclude(self.job, groups)
        if spec.population.sequential and not spec.decision.history:
            groups = [*by_look(groups).values()][-1]
        self.answers = [(group, answer) for group, each in groups.items() for answer in each.answers]
        logger.info("%s: %d rows for %d groups", self.job.spec.verb, len(self.answers), len(groups))

    def _hold_together(self) -> None:
        spec, groups = self.job.spec, self.groups
        if not (rows := sum(answer.resampled for each in groups.values() for answer in each.answers)):
            return
        if spec.inference.simultaneous:
            bands.check_band(max(map(len, bands.families(self.job, groups).values()), default=0))
        if are_ranked(spec):
            self._budget.check_ranked(rows)
        for own in drawn_together(self.job, groups):
            self.map(partial(draw_together, self.joint(own)), list(groups))
        if spec.inference.simultaneous:
            bands.widen(self.job, groups, self._analysed_again)

    def _analysed_again(self, job: Job) -> dict[int, Group]:
        if windowed := self._windowed.get(job.plan.metrics[0].name):
            return windowed.groups(job)

        def work(groups: list[int]) -> dict[int, Group]:
            chunks = {group: list(self._kept[group]) for group in groups}
            with nullcontext() if min(map(self._budget.check_group, chunks.values())) else self._turn:
                return analyse(job, decoded(chunks))

        parts = self.map(work, list(self._batches(list(self._kept))))
        return {group: each for part in parts for group, each in part.items()}

    def _sort_in(self, cells: pa.StructArray) -> int:
        """Gives the number of cells in the largest of their groups, as far as that is known."""
        if cells.type.get_field_index("_group") < 0:
            return self._append(0, cells)
        groups, sizes = cells.field("_group").to_numpy(), cells.field("_cells").to_numpy()
        starts = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist()]
        runs = zip(groups[starts].tolist(), sizes[starts].tolist(), starts, [*starts[1:], len(cells)], strict=True)
        values = max(cells.nbytes // (8 * len(cells)), 1)
        for group, size, start, stop in runs:
            if self._append(group, cells.slice(start, stop - start)) == size:
                self._whole.append(group)
                self._waiting_values += size * values
        return int(sizes.max())

    def _append(self, group: int, cells: pa.StructArray) -> int:
        """The number of cells that the group now has."""
        self._chunks.setdefault(group, []).append(cells)
        self._counts[group] = self._counts.get(group, 0) + len(cells)
        return self._counts[group]

    def _analyse(self, groups: list[int]) -> None:
        with self._working:
            self.job.groups = self.meter.groups
            self.map(self._analyse_batch, list(self._batches(groups)))

    def _batches(self, groups: list[int]) -> Iterator[list[int]]:
        """Groups of about one size, in enough batches to keep the threads busy."""
        most = min(_BATCH_GROUPS, math.ceil(len(groups) / (2 * self._budget.resources.threads))) if groups[1:] else 1
        batch: list[int] = []
        for group in sorted(groups, key=self._counts.__getitem__, reverse=True):
            if batch and (len(batch) == most or (len(batch) + 1) * self._counts[batch[0]] > _BATCH_CELLS):
                yield batch
                batch = []
            batch.append(group)
        if batch:
            yield batch

    def _analyse_batch(self, groups: list[int]) -> None:
        spec, chunks = self.job.spec, {group: self._chunks.pop(group) for group in groups}
        self._budget.check_forecast(self.meter.groups)
        small = min(map(self._budget.check_group, chunks.values()))
        with self._lock:
            expected = len(groups) * len(self.job.plan.metrics) * spec.inference.resamples
            if self._returned and (
                spec.inference.resamples_given or not any(each.costly for each in self.job.plan.metrics)
            ):
                self._budget.check_returned(self.meter.groups * len(self.job.plan.metrics), spec.inference.resamples)
            if self.job.spec.inference.simultaneous:
                bands.check_band(self.meter.groups)
            self._replicates += expected
            keep = self._replicates <= self._room or self._replicates == spec.inference.resamples
            if self.has_cells:
                self._kept |= {group: list(own) for group, own in chunks.items()}
            else:
                self._kept.clear()
        with nullcontext() if small else self._turn:
            found = analyse(self.job, decoded(chunks), keep and not spec.inference.periods)
        with self._lock:
            self.groups |= found
            self._replicates += max(
                sum(len(each.answers) for each in found.values()) * spec.inference.resamples - expected, 0
            )
