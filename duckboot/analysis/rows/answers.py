"""`Answers` holds the result rows of a batch of groups, so that arrays can fill them in a column at a time."""

from collections.abc import Iterable
from typing import Any, Generic

import numpy as np
from numpy.typing import ArrayLike

from duckboot.analysis.job import Answer
from duckboot.inference.flag_rules import GroupNote
from duckboot.metrics.plan import Metric
from duckboot.notes import Note
from duckboot.request.spec import Inference
from duckboot.results.rows import R
from duckboot.support.arrays import Floats
from duckboot.support.records import record


def first_columns(inference: Inference, metric: Metric, output: str, scheme: str) -> dict[str, Any]:
    """Return the columns that any row starts with. A row that gets no interval keeps the plainest method's name."""
    return {
        "metric": f"{metric.name}.{output}" if output else metric.name,
        "method": "percentile" if inference.method == "auto" else inference.method,
        "scheme": scheme,
        "level": inference.level,
        "resamples": inference.resamples,
        "seed": inference.seed,
    }


@record
class Answers(Generic[R]):
    """These are the answers for one output of a metric, one for each group of a batch.

    A method's `where` picks the groups to change: it is one truth value for them all, or an array with one for each.
    """

    by_group: list[Answer[R]]

    def set(self, where: ArrayLike = True, **columns: Any) -> None:
        """Set the named columns, each from an array with a value for each group, or from one value for them all."""
        groups = range(len(self.by_group)) if where is True else self.positions(where)
        for name, column in columns.items():
            values = column.tolist() if isinstance(column, np.ndarray) else [column] * len(self.by_group)
            for group in groups:
                setattr(self.by_group[group].row, name, values[group])

    def set_figures(self, **columns: Floats) -> None:
        """Set columns of numbers, with None for any that is not finite. Adding 0.0 turns a −0.0 into 0.0."""
        self.set(**{name: np.where(np.isfinite(values), values + 0.0, None) for name, values in columns.items()})  # type: ignore[call-overload]

    def keep(self, replicates: Floats) -> None:
        """Give each answer its share of replicates[arm, group, resample], for plots and for `Result.replicates`."""
        for group, answer in enumerate(self.by_group):
            answer.resampled, answer.replicates = True, replicates[:, group]

    def add_notes(self, notes: Iterable[Note | None], where: ArrayLike = True) -> None:
        """Add the same notes to each picked group's row, skipping any None."""
        if given := [note for note in notes if note]:
            self.add_group_notes((group, note) for group in self.positions(where) for note in given)

    def add_group_notes(self, notes: Iterable[GroupNote]) -> None:
        """Add each note to the row of the group that it is paired with."""
        for group, note in notes:
            self.by_group[group].row.add(note)

    def positions(self, where: ArrayLike) -> list[int]:
        """Return the positions of the picked groups."""
        groups: list[int] = np.flatnonzero(np.logical_and(where, np.ones(len(self.by_group), bool))).tolist()
        return groups
