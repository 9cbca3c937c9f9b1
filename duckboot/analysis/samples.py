"""One arm's cells, in an order that depends on nothing but their contents."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from duckboot.analysis.job import Job
from duckboot.metrics.layout import GATHERED
from duckboot.metrics.plan import Metric
from duckboot.resampling.points import Points
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property

# A group's cells by column, named as the compiler names them. Lists stay in Arrow.
Cells = dict[str, Any]


@dataclass
class Gathered:
    """One arm's points in a single list. Each belongs to the cell `cells[owner]`."""

    points: pa.Array
    cells: Integers
    owners: Integers


@dataclass
class Sample:
    cells: Cells
    index: Integers
    frequencies: Floats  # how many identical cells each one stands for
    label: str | None = None
    factors: Floats | None = None  # what brings each cell's stratum to its share of the mix
    caps: Mapping[Any, Any] | None = None  # for each capped term, the pool of all the arms that it is compared with

    def __len__(self) -> int:
        return len(self.index)

    def numbers(self, name: str, default: float = 0) -> Any:
        if name not in self._taken:
            self._taken[name] = self.cells[name].take(self.index) if name in self.cells else None
        return np.full(len(self), default) if self._taken[name] is None else self._taken[name]

    @cached_property
    def _taken(self) -> dict[str, Any]:
        return {}

    def marked(self, name: str) -> bool:
        """Whether any cell has a value other than zero in this column."""
        return name in self.cells and bool(self.numbers(name).any())

    def total(self, name: str) -> float:
        return float(self.numbers(name) @ self.frequencies)

    def arm_constant(self, name: str) -> float:
        return float(self.cells[name][self.index[0]])

    def where(self, kept: Any) -> "Sample":
        factors = None if self.factors is None else self.factors[kept]
        return replace(self, index=self.index[kept], frequencies=self.frequencies[kept], factors=factors)

    @cached_property
    def pooled(self) -> bool:
        return self.marked("_buckets")

    @cached_property
    def units(self) -> int:
        return round(self.total("_size") if "_size" in self.cells else self.frequencies.sum())

    @property
    def dated(self) -> bool:
        """Whether its units are points in time."""
        return "_moment" in self.cells and bool(np.isfinite(self.numbers("_moment")).any())

    @property
    def calendar(self) -> Floats:
        """The moments at which other groups have rows, where this one lacks some."""
        if "_calendar" not in self.cells:
            return np.zeros(0)
        return np.asarray(self.cells["_calendar"].take(self.index).flatten())

    def elements(self, name: str) -> tuple[pa.Array, Integers]:
        """The elements of a list column, and the position of each one's cell in this sample."""
        found = []
        if name in self.cells and len(self.cells[name].values):
            lists = self.cells[name].take(self.index)
            found.append((lists.values, np.repeat(np.arange(len(self)), np.diff(lists.offsets.to_numpy()))))
        for each in self.cells.get(name + GATHERED, ()):
            positions = np.full(len(self.cells["_key"]), -1)
            positions[self.index] = np.arange(len(self))
            own = positions[each.cells]
            if own.max() >= 0:
                owners = own.take(each.owners)
                found.append(
                    (each.points, owners) if own.min() >= 0 else (each.points.filter(owners >= 0), owners[owners >= 0])
                )
        if len(found) == 1:
            return found[0]
        return pa.concat_arrays([each for each, _ in found]), np.concatenate([each for _, each in found])

    def points(self, name: str) -> Points:
        """The values of an ordered statistic, without NULLs."""
        elements, owners = self.elements(name)
        names = [field.name for field in elements.type] if pa.types.is_struct(elements.type) else []
        fields = {each: elements.field(each) for each in names} or {"value": elements}
        values = {each: array.to_numpy(zero_copy_only=False) for each, array in fields.items()}
        if fields["value"].null_count:
            valid = fields["value"].is_valid().to_numpy(zero_copy_only=False)
            owners, values = owners[valid], {each: array[valid] for each, array in values.items()}
        return Points(values["value"], owners, self.frequencies, values.get("weight"), values.get("label"))


def whole(job: Job, cells: Cells, index: Integers, label: str | None = None) -> Sample:
    counted = job.plan.frequency and not job.spec.time
    return Sample(cells, index, cells[job.plan.frequency or ""][index] if counted else np.ones(len(index)), label)


def together(samples: list[Sample]) -> Sample:
    index, frequencies = (
        np.concatenate([getattr(each, name) for each in samples]) for name in ("index", "frequencies")
    )
    return Sample(samples[0].cells, index, frequencies, caps=samples[0].caps)


def arranged(job: Job, sample: Sample, metrics: list[Metric], paired: bool) -> Sample:
    """Sorts the cells by what these metrics read of them, and merges those that are the same.

    A sum over several rows differs in its last bits from run to run, so cells that hold such sums go by their keys.
    """
    if len(sample) < 2:
        return sample
    names = list(dict.fromkeys(name for metric in metrics for name in metric.columns))
    listed = [name for name in names if not isinstance(sample.cells.get(name), np.ndarray)]
    values = [sample.numbers(name) for name in names if name not in listed]
    keyed = bool(paired or sample.pooled or job.spec.time or sample.dated)
    if job.spec.unit and not keyed:
        keyed = bool(listed) or not all(map(_zeros_and_ones, values))
        values = values if keyed else [each.round() for each in values]
    keys = [sample.numbers(name) for name in ("_stratum", "_buckets", "_key")[: 1 + 2 * keyed] if name in sample.cells]
    if not keyed or not (sample.numbers("_key") | sample.numbers("_buckets").astype(np.uint64)).all():
        keys += values + [each for name in listed for each in _firsts(sample, name)]
    keys = [each for each in keys if (each != each[0]).any()]
    if not keys:
        return replace(sample.where([0]), frequencies=sample.frequencies.sum(keepdims=True)) if not keyed else sample
    if len(keys) == 1 and not keyed and (merged := _two_valued(sample, keys[0])):
        return merged
    order = np.argsort(keys[0])
    fresh = _changes(keys[0][order])
    if not fresh.all() and len(keys) > 1:
        order = np.lexsort(keys[::-1])
        fresh = np.logical_or.reduce([_changes(each[order]) for each in keys])
    if keyed or fresh.all():
        return sample.where(order)
    starts = np.flatnonzero(fresh)
    return _merged(sample, order[starts], np.add.reduceat(sample.frequencies[order], starts))


def _two_valued(sample: Sample, values: Floats) -> Sample | None:
    """Conversions are the commonest data, and need no sorting."""
    if len(set(values[:64].tolist())) > 2:
        return None
    ends = np.array([values.argmin(), values.argmax()])
    if not ((low := values == values[ends[0]]) | (values == values[ends[1]])).all():
        return None
    lows = sample.frequencies @ low
    return _merged(sample, ends, np.array([lows, sample.frequencies.sum() - lows]))


def _merged(sample: Sample, firsts: Integers, frequencies: Floats) -> Sample:
    # With two cells, the rarer goes first, so that negating the data mirrors every replicate.
    order = (
        np.argsort(frequencies, kind="stable")
        if len(frequencies) == 2 and "_stratum" not in sample.cells
        else slice(None)
    )
    return replace(sample.where(firsts[order]), frequencies=frequencies[order])


def _changes(ordered: Any) -> Any:
    return np.concatenate([[True], ordered[1:] != ordered[:-1]])


def _zeros_and_ones(values: Floats) -> bool:
    return bool(((values == 0) | (abs(values - 1) < 1e-14)).all())


def _firsts(sample: Sample, name: str) -> list[Floats]:
    """The first element of each cell's list, field by field; it is the only one wherever the order needs it."""
    lists = sample.cells[name]
    elements, starts = lists.values, np.minimum(lists.offsets.to_numpy()[sample.index], len(lists.values) - 1)
    is_struct = pa.types.is_struct(elements.type)
    fields = [elements.field(each.name) for each in elements.type if each.name != "whole"] if is_struct else [elements]
    firsts = [each.to_numpy(zero_copy_only=False)[starts] for each in fields]
    return [np.where(np.isnan(each), np.inf, each) for each in firsts]
