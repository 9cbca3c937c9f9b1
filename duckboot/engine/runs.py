"""A run gathers a request's cells as they arrive, and analyses the groups that are whole in batches, on threads.

`analyse_source` makes a run and feeds it from a `CellSource`. The SQL functions push cells into a `Run` themselves.
"""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, partial
from typing import Any, TypeVar

import duckdb
import numpy as np
import pyarrow as pa
from threadpoolctl import ThreadpoolController

from duckboot.analysis.driver import analyse
from duckboot.analysis.job import Group, Job
from duckboot.analysis.rows import bands
from duckboot.analysis.rows.joint_columns import needs_joint
from duckboot.engine.budget import Budget, Resources, resources_of
from duckboot.engine.cell_source import CellSource, decode_cells, longest_list
from duckboot.engine.context import Context, without_views
from duckboot.engine.experiments import with_own_split
from duckboot.metrics.evaluation import Evaluator, Macros
from duckboot.metrics.layout import GATHERED
from duckboot.metrics.plan import plan
from duckboot.notes import Note
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.request.tuning import Tuning
from duckboot.support.messages import in_this_interface
from duckboot.support.records import record

T = TypeVar("T")
U = TypeVar("U")
GroupChunks = dict[int, list[pa.StructArray]]  # each group's cells, as they arrived, by the group's id

_VALUE_BYTES = 8
_WAITING_VALUES = 1 << 22  # in the cells of whole groups that wait, so that those of one size can share a batch
_BATCHES_A_THREAD = 2  # so that a thread which ends early finds more work


@dataclass
class Meter:
    """A meter holds a run's progress, and is the way to stop the run from another thread.

    It stands apart from the run so that the job can report to it without keeping the run's arrays alive.
    """

    groups: int = 1  # in the whole run
    done: float = 0  # the share of the work, from 0 to 1
    stopped_by: str | None = None  # why the work must stop

    def stop(self, cause: str = "The run was stopped.") -> None:
        """Make the next `advance` raise. The first cause stands, so that every thread reports the same one."""
        self.stopped_by = self.stopped_by or cause

    def advance(self, share: float) -> None:
        """Count this share of one group's work as done, or raise an error if the run has been stopped."""
        if self.stopped_by:
            raise DuckbootError(self.stopped_by)
        self.done += share / self.groups


@record
class Scheduler:
    """A scheduler spreads NumPy's work over as many threads as DuckDB has."""

    resources: Callable[[], Resources]  # DuckDB's settings; reading them takes a query, so only large work does
    meter: Meter = field(default_factory=Meter)
    executor: Executor | None = None  # the caller's, for metrics that are Python functions
    _large_work: AbstractContextManager[Any] = field(default_factory=threading.Lock)

    @classmethod
    def on(cls, connection: duckdb.DuckDBPyConnection, executor: Executor | None = None) -> "Scheduler":
        """Return a scheduler with the threads and the memory that this connection is allowed."""
        return cls(cache(partial(resources_of, connection)), executor=executor)

    def map(self, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Return `work` done on each item, in order. The first failure stops the rest, and is the one raised."""
        failures: list[Exception] = []

        def attempt(item: T) -> U:
            try:
                with np.errstate(all="ignore"):
                    self.meter.advance(0)  # this raises if the run has been stopped
                    return work(item)
            except Exception as error:
                failures.append(error)
                self.meter.stop(str(error))  # or the pool would wait for the other items
                raise failures[0] from failures[0].__cause__

        threads = min(self.resources().threads, len(items)) if len(items) > 1 else 1
        with single_threaded_blas():
            if threads == 1:
                return list(map(attempt, items))
            with ThreadPoolExecutor(threads, "duckboot") as pool:
                return list(pool.map(in_this_interface(attempt), items))

    def batches(self, groups: GroupChunks, tuning: Tuning) -> list[list[int]]:
        """Return the groups' ids in batches, largest first, and in enough batches to keep the threads busy.

        A batch is padded to its largest group, so it holds groups of about one size.
        """
        if len(groups) == 1:
            return [list(groups)]
        sizes = {group: sum(map(len, chunks)) for group, chunks in groups.items()}
        batches: list[list[int]] = []
        for group in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if batches and self._has_room(batches[-1], sizes, tuning):
                batches[-1].append(group)
            else:
                batches.append([group])
        return batches

    def _has_room(self, batch: list[int], sizes: Mapping[int, int], tuning: Tuning) -> bool:
        """Return True if a batch can take one more group, which is no larger than its first."""
        fair_share = math.ceil(len(sizes) / (_BATCHES_A_THREAD * self.resources().threads))
        padded_cells = (len(batch) + 1) * sizes[batch[0]]
        return len(batch) < min(tuning.batch_groups, fair_share) and padded_cells <= tuning.batch_cells

    def turn(self, is_small: bool) -> AbstractContextManager[Any]:
        """Return a context in which to analyse a batch. Large batches take turns, lest their memory add up."""
        return nullcontext() if is_small else self._large_work


class CellBuffer:
    """A buffer sorts chunks of cells into groups, and holds each group until it is taken. It has no lock of its own."""

    def __init__(self) -> None:
        self.bytes_seen = 0
        self.waiting_values = 0  # in the groups that are whole
        self.most_points = 0  # in the lists of any one group
        self._points: Counter[int] = Counter()
        self._chunks: GroupChunks = {}
        self._counts: dict[int, int] = {}
        self._whole: list[int] = []

    def add(self, cells: pa.StructArray) -> int:
        """File a chunk's cells under their groups, and return the size of the largest of those, as far as it is known.

        The cells of one group are adjacent, and each says how many its group has in all. Without `by` there is one
        group, which is whole only when the cells end.
        """
        self.bytes_seen += cells.nbytes
        has_points = any(name.endswith(GATHERED) for name in cells.type.names)
        if cells.type.get_field_index("_group") < 0:
            return self._append(0, cells, has_points)
        groups, sizes = cells.field("_group").to_numpy(), cells.field("_cells").to_numpy()
        starts = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist()]
        stops = [*starts[1:], len(cells)]
        values_a_cell = max(cells.nbytes // (_VALUE_BYTES * len(cells)), 1)
        for group, size, start, stop in zip(
            groups[starts].tolist(), sizes[starts].tolist(), starts, stops, strict=True
        ):
            if self._append(group, cells.slice(start, stop - start), has_points) == size:
                self._whole.append(group)
                self.waiting_values += size * values_a_cell
        return int(sizes.max())

    def take_whole(self) -> GroupChunks:
        """Remove and return the groups whose cells have all arrived."""
        whole, self._whole, self.waiting_values = self._whole, [], 0
        return {group: self._chunks.pop(group) for group in whole}

    def take_all(self) -> GroupChunks:
        """Remove and return every group that is left."""
        chunks, self._chunks, self._whole, self.waiting_values = self._chunks, {}, [], 0
        return chunks

    def _append(self, group: int, cells: pa.StructArray, has_points: bool) -> int:
        """Add cells to a group, and return the number that it now has. `has_points` says that they have lists."""
        if has_points:
            self._points[group] += longest_list(cells)
            self.most_points = max(self.most_points, self._points[group])
        self._chunks.setdefault(group, []).append(cells)
        self._counts[group] = self._counts.get(group, 0) + len(cells)
        return self._counts[group]


class Keep(Enum):
    """This says what a run holds on to for later: each row's own replicates, and the cells for joint resamples.

    Whatever is asked here, a request whose own intervals need joint resamples keeps its cells.
    """

    NOTHING = auto()  # nobody can ask for replicates later
    WHAT_FITS = auto()  # both, while they stay within `Tuning.kept_values`
    OWN_REPLICATES = auto()  # every row's, however many
    CELLS = auto()  # all of them, since the caller will draw joint resamples
    CELLS_FOR_TABLE = auto()  # the same, and the table of all those replicates must fit in memory


@record
class AnalysedRun:
    """An analysed run has every group's rows, each worked out alone. No check has yet looked across them."""

    job: Job
    groups: dict[int, Group]  # by id, in no set order
    context: Context
    notes: Sequence[Note]  # on how the source was read
    cells: GroupChunks | None  # None if they were not kept
    scheduler: Scheduler
    budget: Budget


def analyse_source(
    connection: duckdb.DuckDBPyConnection, source: CellSource, scheduler: Scheduler, keep: Keep
) -> AnalysedRun:
    """Read all of a source's cells on this connection, and return every group's rows."""
    run = Run(source.spec, scheduler, keep, source.macros, source.notes)
    context = Context()
    with closing(source.read(connection)) as parts:
        for part in parts:
            if isinstance(part, Context):
                context = part
                if context.groups is not None:
                    run.meter.groups = max(run.meter.groups, len(context.groups))
            else:
                run.add(part)
            del part  # or the last chunk would stay in memory beside its decoded copy
    return run.finish(context)


class Run:
    """A run in progress takes cells from any number of threads, and analyses groups while later ones still arrive."""

    def __init__(self, spec: Spec, scheduler: Scheduler, keep: Keep, macros: Macros, notes: Sequence[Note]) -> None:
        """Set up an empty run of this request, with its memory budget.

        `keep` says what to hold on to for later replicates, `macros` are the caller's SQL macros, and `notes` go on
        every result row.
        """
        self.spec, self.meter = spec, scheduler.meter
        self._job = Job(spec, plan(spec), Evaluator(macros), self.meter.advance, scheduler.executor)
        self._scheduler, self._keep, self._notes = scheduler, keep, notes
        self._budget = Budget(spec, self._job.plan, scheduler.resources)
        self._buffer = CellBuffer()
        self._groups: dict[int, Group] = {}

        self._needs_cells = (
            keep in (Keep.CELLS, Keep.CELLS_FOR_TABLE) or needs_joint(spec) or self._job.plan.has_windows
        )
        self._room = {Keep.NOTHING: 0, Keep.OWN_REPLICATES: math.inf}.get(keep, spec.tuning.kept_values)
        self._kept_cells: GroupChunks = {}
        self._replicate_count = 0  # of the rows that have been begun

        self._state_lock = threading.Lock()
        self._analysis_lock = threading.Lock()  # one set of groups is analysed at a time, since it takes every thread
        reuse_freed_memory()

    def add(self, cells: pa.StructArray) -> None:
        """Take a chunk of cells, and analyse the complete groups once enough of them are waiting.

        A group is complete when all its cells have arrived. Analysing those early keeps a source of many groups from
        being in memory all at once. An error is raised if the cells would not fit.
        """
        self.meter.advance(0)  # this raises if the run has been stopped
        if "_view" in str(cells.type):
            cells = cells.cast(without_views(pa.field("cells", cells.type)).type)
        with self._state_lock:
            self._budget.check_cells(self._buffer.add(cells), cells.type.num_fields)
            self._budget.check_listed(self._buffer.most_points)
            if self._needs_cells:
                self._budget.check_kept(self._buffer.bytes_seen)
            # The number of groups, which sets a costly metric's resamples, may arrive after some of the cells.
            if self._buffer.waiting_values < _WAITING_VALUES or self.meter.groups == 1:
                return
            whole = self._buffer.take_whole()
        self._analyse(whole)

    def finish(self, context: Context) -> AnalysedRun:
        """Analyse the groups that still wait, now that the cells have ended, and return all the groups' rows."""
        self._analyse(self._buffer.take_all())
        if self.spec.population.experiment:
            self._job.spec = with_own_split(self.spec, {arm for group in self._groups.values() for arm in group.units})
        cells = self._kept_cells if self._keeps_cells() else None
        return AnalysedRun(self._job, self._groups, context, self._notes, cells, self._scheduler, self._budget)

    def _keeps_cells(self) -> bool:
        return self._needs_cells or self._buffer.bytes_seen <= _VALUE_BYTES * self._room

    def _analyse(self, groups: GroupChunks) -> None:
        with self._analysis_lock:
            self._job.groups = self.meter.groups
            batches = self._scheduler.batches(groups, self._job.spec.tuning)
            self._scheduler.map(self._analyse_batch, [{group: groups[group] for group in batch} for batch in batches])

    def _analyse_batch(self, batch: GroupChunks) -> None:
        """Work out one batch of groups' rows, and keep their cells and replicates for later if there is room."""
        inference = self._job.spec.inference
        is_small = self._check_batch(batch)
        chunks = {group: list(group_chunks) for group, group_chunks in batch.items()} if self._keeps_cells() else {}
        with self._scheduler.turn(is_small):
            cells = decode_cells(batch)
            rows = len(batch) * len(self._job.plan.metrics) * self._budget.pairs(len(set(cells.labels) - {None}))
            expected = rows * inference.resamples
            with self._state_lock:
                self._replicate_count += expected
                # A lone row's replicates are kept whatever their number, since they then stand in for joint ones.
                has_room = self._replicate_count <= self._room or self._replicate_count == inference.resamples
                if self._keeps_cells():
                    self._kept_cells |= chunks
                else:
                    self._kept_cells.clear()
            groups = analyse(self._job, cells, keep=has_room and not inference.periods)
        # A metric with several values gives more rows than were expected.
        drawn = sum(len(group.answers) for group in groups.values()) * inference.resamples
        with self._state_lock:
            self._groups |= groups
            self._replicate_count += max(drawn - expected, 0)

    def _check_batch(self, batch: GroupChunks) -> bool:
        """Raise an error if this batch, or the whole run, is sure to be too large, before any time is spent on it.

        Return True if the batch is small enough to be analysed beside others.
        """
        inference, metrics = self._job.spec.inference, self._job.plan.metrics
        self._budget.check_forecast(self.meter.groups)
        # Every group is checked, and refused if it is too large. The batch is small only if they all are.
        is_small = min(map(self._budget.check_group, batch.values()))
        may_get_fewer_resamples = not inference.resamples_given and any(metric.costly for metric in metrics)
        if self._keep is Keep.CELLS_FOR_TABLE and not may_get_fewer_resamples:
            self._budget.check_returned(self.meter.groups * len(metrics), inference.resamples)
        if inference.simultaneous:
            bands.check_band(self.meter.groups)
        return is_small


_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_users = 0
_blas_controller = cache(ThreadpoolController)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold NumPy's linear algebra to one thread within this block.

    DuckDB has a thread on every core, and BLAS's own would wait on them, making a dot product 100 times slower. The
    setting is the whole process's, so the first thread in makes it and the last one out undoes it.
    """
    global _blas_users
    with _blas_lock:
        _blas_users += 1
        if _blas_users == 1:
            _blas_limit.enter_context(_blas_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.close()


@cache
def reuse_freed_memory() -> None:
    """Make the allocator keep freed arrays for reuse, which spares page faults that take a third of a job's time.

    glibc hands freed memory back to the system, unless it has seen a larger block freed (M_MMAP_THRESHOLD in mallopt).
    This block is never touched, so it costs nothing there or elsewhere.
    """
    np.empty(30 << 20, np.uint8)
