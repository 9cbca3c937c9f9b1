"""A run is one execution of a statement. It gathers cells, and analyses each group as soon as it is whole."""

import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from duckboot.analysis.comparisons import comparisons
from duckboot.analysis.intervals import intervals
from duckboot.analysis.job import Answer, Group, Job
from duckboot.analysis.readout import read_out
from duckboot.engine.budget import Budget
from duckboot.engine.context import Context, without_views
from duckboot.engine.decoding import decoded
from duckboot.engine.process import reuse_freed_memory, single_threaded_blas
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.plan import plan
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec

KEPT = 4_000_000  # replicates that a run holds on to unasked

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
    """`memory` gives DuckDB's limit, and is called only for large work.

    It keeps its replicates while they number at most `room`, or all of them if they are to be `returned`.
    """

    def __init__(
        self,
        spec: Spec,
        meter: Meter,
        evaluator: Evaluator,
        memory: Callable[[], int],
        executor: Executor | None = None,
        returned: bool = False,
        room: float | None = None,
    ) -> None:
        self.meter, self.memory, self._returned = meter, memory, returned
        self._room = math.inf if returned else room or KEPT
        self.job = Job(spec, plan(spec), evaluator, meter.advance, executor)
        self.notes: list[str] = []
        self.groups: dict[int, Group] = {}
        self.answers: list[tuple[int, Answer]] = []  # each with its group, once the run is read out
        self._replicates = 0
        self._waiting: dict[int, list[pa.StructArray]] = {}
        self._counts: dict[int, int] = {}
        self._lock = threading.Lock()
        self._turn = threading.Lock()  # large groups take turns
        self._budget = Budget(spec, self.job.plan, memory)
        reuse_freed_memory()

    @property
    def has_replicates(self) -> bool:
        return self._replicates <= self._room

    def completed_by(self, cells: pa.StructArray) -> Iterator[int]:
        """Takes a chunk of cells, and gives the groups that are now whole.

        The cells of one group are adjacent, and each says how many its group has.
        """
        self.meter.advance(0)
        if "_view" in str(cells.type):
            cells = cells.cast(without_views(pa.field("cells", cells.type)).type)
        columns = cells.type.num_fields
        if cells.type.get_field_index("_group") < 0:
            self._budget.check_cells(self._add(0, cells), columns)
            return
        groups, sizes = cells.field("_group").to_numpy(), cells.field("_cells").to_numpy()
        self._budget.check_cells(int(sizes.max()), columns)
        starts = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist()]
        for start, stop in zip(starts, [*starts[1:], len(cells)], strict=True):
            if self._add(int(groups[start]), cells[start:stop]) == sizes[start]:
                yield int(groups[start])

    def analyse(self, group: int) -> None:
        analyse = intervals if self.job.spec.verb == "ci" else comparisons
        chunks = self._waiting.pop(group)
        small = self._budget.check_group(chunks, self.meter.groups, self._returned)
        with nullcontext() if small else self._turn, single_threaded_blas(), np.errstate(all="ignore"):
            self.meter.advance(0)
            found = analyse(self.job, group, decoded(chunks))
        with self._lock:
            self.groups[group] = found
            self._replicates += len(found.answers) * self.job.spec.resamples
        if not self.has_replicates:
            for answer in found.answers:
                answer.replicates = None

    def analyse_rest(self) -> None:
        """Without `by`, the one group is whole only when the cells end."""
        for group in list(self._waiting):
            self.analyse(group)

    def read_out(self, context: Context) -> None:
        notes = [*self.notes, *_unmatched(*context.matches)]
        groups = {group: self.groups[group] for group in context.order if group in self.groups}
        with np.errstate(all="ignore"):
            read_out(self.job, groups, context.arm_units)
        self.answers = [(group, answer) for group, each in groups.items() for answer in each.answers]
        for (_, answer), note in itertools.product(self.answers, notes):
            answer.row.remark(note)
        logger.info("%s: %d rows for %d groups", self.job.spec.verb, len(self.answers), len(groups))

    def _add(self, group: int, cells: pa.StructArray) -> int:
        """The number of cells that the group now has."""
        with self._lock:
            self._waiting.setdefault(group, []).append(cells)
            self._counts[group] = count = self._counts.get(group, 0) + len(cells)
        return count


def _unmatched(events: int, assigned: int) -> list[str]:
    if events and not assigned:
        raise DuckbootError("No event's unit is in the assignments. Check that both write the ids the same way.")
    if events == assigned:
        return []
    return [f"Left out: {events - assigned:,} of {events:,} events, whose unit has no assignment."]
