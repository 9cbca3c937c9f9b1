"""One arm's cells, in each group of a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckboot.resampling.batch import agreed, only_group
from duckboot.resampling.points import Points
from duckboot.samples.cells import Cells
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property


@dataclass(frozen=True, eq=False)
class Sample:
    """Its arrays are [group, cell], padded as `resampling.batch` describes."""

    cells: Cells
    groups: Integers  # positions among those of the cells
    index: Integers
    frequencies: Floats  # how many identical cells each one stands for
    label: str | None = None
    factors: Floats | None = None  # what brings each cell's stratum to its share of the mix
    common: Mapping[Any, Any] | None = None  # for a term such as a cap, what all the arms that are compared share
    _numbers: dict[str, Floats] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, cells: Cells, groups: Integers, index: Integers, lengths: Integers, counts: str | None, label: str | None
    ) -> "Sample":
        """`index` lists the groups' cells end to end. The column `counts`, if any, says how many each stands for."""
        places, real = _padded(lengths)
        index = index[None] if len(groups) == 1 else index[places]
        copies = cells.numbers[counts] if counts else cells.ties
        return cls(cells, groups, index, real * (1.0 if copies is None else copies[index]), label)

    @property
    def length(self) -> int:
        """The cells of the group that has most."""
        return self.index.shape[1]

    def numbers(self, name: str) -> Floats:
        """One of the plan's columns."""
        if name not in self._numbers:
            self._numbers[name] = self.cells.numbers[name].take(self.index)
        return self._numbers[name]

    def column_or_default(self, column: NDArray[Any] | None, default: Any) -> NDArray[Any]:
        return np.full(self.index.shape, default) if column is None else column.take(self.index)

    def total(self, name: str) -> Floats:
        return np.vecdot(self.numbers(name), self.frequencies)

    def arm_constant(self, name: str) -> Floats:
        return self.cells.numbers[name][self.index[:, 0]]

    @cached_property
    def keys(self) -> Integers:
        return self.column_or_default(self.cells.keys, np.uint64(0))

    @cached_property
    def sizes(self) -> Floats:
        return self.column_or_default(self.cells.sizes, 1.0)

    @cached_property
    def buckets(self) -> Integers:
        return self.column_or_default(self.cells.buckets, np.uint64(0))

    @cached_property
    def strata(self) -> Integers:
        return self.column_or_default(self.cells.strata, np.uint64(0))

    @cached_property
    def moments(self) -> Floats:
        return self.column_or_default(self.cells.moments, np.nan)

    @cached_property
    def pooled(self) -> bool:
        """Whether its units are hashed into buckets."""
        return self.cells.buckets is not None and bool(agreed(self.buckets.any(axis=-1)))

    @cached_property
    def dated(self) -> bool:
        """Whether its units are points in time."""
        return self.cells.moments is not None and bool(agreed(np.isfinite(self.moments).any(axis=-1)))

    @cached_property
    def units(self) -> Floats:
        counted = self.frequencies.sum(axis=-1) if self.cells.sizes is None else np.vecdot(self.sizes, self.frequencies)
        return counted.round()

    @property
    def calendar(self) -> Floats:
        """The moments at which other groups have rows, where this one lacks some."""
        if self.cells.calendars is None:
            return np.zeros(0)
        return np.asarray(self.cells.calendars.take(only_group(self.index)).flatten())

    def of_groups(self, positions: Integers) -> "Sample":
        frequencies = self.frequencies[positions]
        length = int(np.flatnonzero(frequencies.any(axis=0)).max(initial=-1)) + 1
        return Sample(
            self.cells, self.groups[positions], self.index[positions, :length], frequencies[:, :length], self.label
        )

    def where(self, kept: NDArray[np.bool_]) -> "Sample":
        """The cells that are kept. Either every group is left with some, or none is."""
        kept = kept & (self.frequencies > 0)
        lengths = np.count_nonzero(kept, axis=-1)
        if len(lengths) == 1:
            return self.take(np.flatnonzero(kept)[None])
        agreed(lengths == 0)
        places, real = _padded(lengths)
        return self.take(np.flatnonzero(kept)[places], real)

    def take(self, places: Integers, real: NDArray[np.bool_] | None = None) -> "Sample":
        """The cells at these places, counted through all the groups. Those that are not `real` are padding."""
        frequencies = self.frequencies.take(places)
        return replace(
            self,
            index=self.index.take(places),
            frequencies=frequencies if real is None else frequencies * real,
            factors=None if self.factors is None else self.factors.take(places),
        )

    def elements(self, name: str) -> tuple[pa.Array, Integers]:
        """The elements of a list column, and the place of each one's cell, counted through all the groups."""
        found = self._lists(name)
        if len(found) == 1:
            return found[0]
        return pa.concat_arrays([each for each, _ in found]), np.concatenate([each for _, each in found])

    def points(self, name: str) -> Points:
        """The values of an ordered statistic, without NULLs."""
        parts = [_points(*each, self.frequencies.ravel()) for each in self._lists(name)]
        return Points.joined(parts or [Points(np.zeros(0), np.zeros(0, int), self.frequencies.ravel())])

    def _lists(self, name: str) -> list[tuple[pa.Array, Integers]]:
        found: list[tuple[pa.Array, Integers]] = []
        if name in self.cells.lists and len(self.cells.lists[name].values):
            lists = self.cells.lists[name].take(self.index.ravel())
            found.append((lists.values, np.repeat(np.arange(self.index.size), np.diff(lists.offsets.to_numpy()))))
        gathered = [each for group in self.groups.tolist() for each in self.cells.gathered.get((name, group), ())]
        for each in gathered:
            places = np.full(self.cells.offsets[-1], -1)
            places[only_group(self.index)] = np.arange(self.length)
            own = places[each.cells]
            if own.max() >= 0:
                owners = own.take(each.owners)
                inside = owners >= 0
                found.append((each.points, owners) if own.min() >= 0 else (each.points.filter(inside), owners[inside]))
        return found


def _points(elements: pa.Array, owners: Integers, frequencies: Floats) -> Points:
    names = [each.name for each in elements.type] if pa.types.is_struct(elements.type) else []
    fields = {each: elements.field(each) for each in names} or {"value": elements}
    arrays = {each: array.to_numpy(zero_copy_only=False) for each, array in fields.items()}
    points = Points(
        arrays["value"],
        owners,
        frequencies,
        weights=arrays.get("weight"),
        labels=arrays.get("label"),
        counts=arrays.get("count"),
        means=arrays.get("mean"),
        exact=arrays.get("exact"),
        evenness=arrays.get("evenness"),
        placed="placed" in arrays,
    )
    if not fields["value"].null_count:
        return points
    return points.where(fields["value"].is_valid().to_numpy(zero_copy_only=False))


def combine_arms(samples: list[Sample]) -> Sample:
    """Several arms of one group, as one."""
    index = np.concatenate([only_group(each.index) for each in samples])
    frequencies = np.concatenate([only_group(each.frequencies) for each in samples])
    return Sample(samples[0].cells, samples[0].groups, index[None], frequencies[None], common=samples[0].common)


def _padded(lengths: Integers) -> tuple[Integers, NDArray[np.bool_]]:
    """For runs of these lengths, laid end to end: a row of each one's places, and which of those are real."""
    steps = np.arange(lengths.max())
    real = steps < lengths[:, None]
    return (np.cumsum(lengths) - lengths)[:, None] + steps * real, real
