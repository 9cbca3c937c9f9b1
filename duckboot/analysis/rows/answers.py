"""The result rows of a batch of groups, filled in a column at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from numpy.typing import ArrayLike

from duckboot.analysis.job import Answer, Job
from duckboot.inference import methods
from duckboot.inference.curves import Curve
from duckboot.inference.distribution import Distribution
from duckboot.inference.flag_rules import GroupNote
from duckboot.metrics.plan import Metric
from duckboot.notes import Note
from duckboot.resampling.batch import uniform_or_split
from duckboot.results.rows import R
from duckboot.support.arrays import Floats


def first_columns(job: Job, metric: Metric, output: str, scheme: str) -> dict[str, Any]:
    """The columns that any row starts with. One that gets no interval keeps the plainest method's name."""
    spec = job.spec
    return {
        "metric": f"{metric.name}.{output}" if output else metric.name,
        "method": "percentile" if spec.inference.method == "auto" else spec.inference.method,
        "scheme": scheme,
        "level": spec.inference.level,
        "resamples": spec.inference.resamples,
        "seed": spec.inference.seed,
    }


@dataclass(frozen=True)
class Answers(Generic[R]):
    """One for each group, all of the same output of a metric."""

    each: list[Answer[R]]

    def set(self, where: ArrayLike = True, **columns: Any) -> None:
        """Each column is an array with a value for each group, or one value for them all."""
        groups = range(len(self.each)) if where is True else self._groups(where)
        for name, column in columns.items():
            values = column.tolist() if isinstance(column, np.ndarray) else [column] * len(self.each)
            for group in groups:
                setattr(self.each[group].row, name, values[group])

    def set_figures(self, **columns: Floats) -> None:
        """A figure that is not finite does not exist."""
        self.set(**{name: np.where(np.isfinite(each), each + 0.0, None) for name, each in columns.items()})  # type: ignore[call-overload]

    def keep(self, replicates: Floats) -> None:
        """They are [column, group, resample]."""
        for group, answer in enumerate(self.each):
            answer.resampled, answer.replicates = True, replicates[:, group]

    def mark(self, notes: Iterable[Note | None], where: ArrayLike = True) -> None:
        if found := [note for note in notes if note]:
            self.mark_groups((group, note) for group in self._groups(where) for note in found)

    def mark_groups(self, notes: Iterable[GroupNote]) -> None:
        for group, note in notes:
            self.each[group].row.add(note)

    def usable(self, d: Distribution, tail: float) -> bool:
        """Notes undefined resamples, and says whether enough are left."""
        if not uniform_or_split(np.isfinite(d.estimate)):
            self.mark([Note("undefined", reason="this value cannot be worked out from these rows.")])
        elif uniform_or_split(np.isinf(d.spread)):
            self.mark([Note("too_large")])
        else:
            lost = 1 - d.defined / d.resamples
            self.mark_groups((group, Note("undefined_resamples", share=lost[group])) for group in self._groups(lost))
        return d.is_usable(tail)

    def named_curve(self, d: Distribution, method: str) -> Curve:
        """The textbook method that the user named."""
        if d.constant:
            return methods.constant(d)
        if method == "studentized" and (d.error is None or not uniform_or_split((d.error > 0) & np.isfinite(d.error))):
            method = "bca"
            self.mark([Note("method_changed")])
            self.set(method=method)
        return methods.METHODS[method](d)

    def _groups(self, where: ArrayLike) -> list[int]:
        groups: list[int] = np.flatnonzero(np.logical_and(where, np.ones(len(self.each), bool))).tolist()
        return groups
