"""A `Sample` is one arm's cells, in each group of a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckboot.resampling.batch import only_group, uniform_or_split
from duckboot.resampling.points import Points
from duckboot.samples.cells import Cells
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property


@dataclass(frozen=True, eq=False)
class Sample:
    """A sample picks out one arm's cells, and gives their columns as arrays of [group, cell].

    A short group is padded with repeats of one of its cells, at a frequency of 0. A flat position counts through all
    the groups of such an array, as `np.take` does.
    """

    cells: Cells
    groups: Integers  # the positions of the sample's groups among `cells.groups`
    index: Integers  # [group, cell]: the positions of the sample's cells among all the cells
    frequencies: Floats  # [group, cell]: how many identical cells each one stands for
    label: str | None = None  # the arm's name
    factors: Floats | None = None  # [group, cell]: the weights that give all the arms the same mix of strata
    common: Mapping[Any, Any] | None = None  # for a term such as a cap, what all the arms that are compared share
    _numbers: dict[str, Floats] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, cells: Cells, groups: Integers, index: Integers, lengths: Integers, counts: str | None, label: str | None
    ) -> "Sample":
        """Return the sample of the cells at `index`, which lists so many `lengths` for each of the groups in turn.

        `counts` names a column that says how many identical cells each stands for.
        """
        positions, real = _padded_positions(lengths)
        index = index[None] if len(groups) == 1 else index[positions]
        frequencies = np.where(real, cells.numbers[counts][index], 0) if counts else real.astype(float)
        return cls(cells, groups, index, frequencies, label)

    @property
    def length(self) -> int:
        """Return the number of cells in the group that has most."""
        return self.index.shape[1]

    def numbers(self, name: str) -> Floats:
        """Return one of the numeric columns that the metrics asked for, as [group, cell]."""
        if name not in self._numbers:
            self._numbers[name] = self.cells.numbers[name].take(self.index)
        return self._numbers[name]

    def column_or_default(self, column: NDArray[Any] | None, default: Any) -> NDArray[Any]:
        """Return this sample's part of a column of `Cells`, as [group, cell], or `default` throughout if it is None."""
        return np.full(self.index.shape, default) if column is None else column.take(self.index)

    def total(self, name: str) -> Floats:
        """Return each group's sum of a numeric column."""
        return np.vecdot(self.numbers(name), self.frequencies)

    def arm_constant(self, name: str) -> Floats:
        """Return each group's value of a column that is the same in all of an arm's cells."""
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
        """Return whether the units are hashed into buckets."""
        return self.cells.buckets is not None and bool(uniform_or_split(self.buckets.any(axis=-1)))

    @cached_property
    def dated(self) -> bool:
        """Return whether the units are points in time."""
        return self.cells.moments is not None and bool(uniform_or_split(np.isfinite(self.moments).any(axis=-1)))

    @cached_property
    def units(self) -> Floats:
        """Return each group's number of units."""
        counted = self.frequencies.sum(axis=-1) if self.cells.sizes is None else np.vecdot(self.sizes, self.frequencies)
        return counted.round()

    @property
    def calendar(self) -> Floats:
        """Return the moments at which other groups have rows, if the sample's one group lacks some of them."""
        if self.cells.calendars is None:
            return np.zeros(0)
        return np.asarray(self.cells.calendars.take(only_group(self.index)).flatten())

    def of_groups(self, positions: Integers) -> "Sample":
        """Return the sample of only the groups at these positions, without padding that none of them needs."""
        frequencies = self.frequencies[positions]
        length = int(np.flatnonzero(frequencies.any(axis=0)).max(initial=-1)) + 1
        return Sample(
            self.cells, self.groups[positions], self.index[positions, :length], frequencies[:, :length], self.label
        )

    def where(self, kept: NDArray[np.bool_]) -> "Sample":
        """Return the sample of the cells for which kept[group, cell] is true.

        An empty group has no cell to be padded with, so the batch is split unless all its groups keep some or none do.

        Here "split" means that `GroupsDiffer` is raised, and the caller's work starts again on each kind of group.
        """
        kept = kept & (self.frequencies > 0)
        lengths = np.count_nonzero(kept, axis=-1)
        if len(lengths) == 1:
            return self.take(np.flatnonzero(kept)[None])
        uniform_or_split(lengths == 0)  # called only to raise, if some groups are empty and others are not
        positions, real = _padded_positions(lengths)
        return self.take(np.flatnonzero(kept)[positions], real)

    def take(self, positions: Integers, real: NDArray[np.bool_] | None = None) -> "Sample":
        """Return the sample of the cells at flat positions[group, cell]. Any that are not `real` become padding.

        A flat position counts through all the groups' cells, as `np.take` does. Padding has a frequency of 0, and only
        fills a short group's row.
        """
        frequencies = self.frequencies.take(positions)
        return replace(
            self,
            index=self.index.take(positions),
            frequencies=frequencies if real is None else np.where(real, frequencies, 0),
            factors=None if self.factors is None else self.factors.take(positions),
        )

    def elements(self, name: str) -> tuple[pa.Array, Integers]:
        """Return all the elements of a list column, and the flat position of each element's cell."""
        pieces = self._list_pieces(name)
        if len(pieces) == 1:
            return pieces[0]
        return pa.concat_arrays([elements for elements, _ in pieces]), np.concatenate([owners for _, owners in pieces])

    def points(self, name: str) -> Points:
        """Return the values in a list column, without NULLs, as the points of an ordered statistic such as a median."""
        frequencies = self.frequencies.ravel()
        pieces = [_to_points(elements, owners, frequencies) for elements, owners in self._list_pieces(name)]
        return Points.joined(pieces or [Points(np.zeros(0), np.zeros(0, int), frequencies)])

    def _list_pieces(self, name: str) -> list[tuple[pa.Array, Integers]]:
        """Return this sample's part of a list column, in pieces of (elements, the flat position of each one's cell).

        The column may arrive as a list in each cell, as one gathered list for each arm, or as both. A gathered list may
        hold points of cells that are not in this sample, and those are left out.
        """
        pieces: list[tuple[pa.Array, Integers]] = []
        if name in self.cells.lists and len(self.cells.lists[name].values):
            lists = self.cells.lists[name].take(self.index.ravel())
            pieces.append((lists.values, np.repeat(np.arange(self.index.size), np.diff(lists.offsets.to_numpy()))))
        for group in self.groups.tolist():
            for gathered in self.cells.gathered.get((name, group), ()):
                position_in_sample = np.full(self.cells.offsets[-1], -1)  # −1 for a cell that the sample lacks
                position_in_sample[only_group(self.index)] = np.arange(self.length)
                positions = position_in_sample[gathered.cells]
                if positions.max() < 0:
                    continue
                owners = positions[gathered.owners]
                if positions.min() >= 0:
                    pieces.append((gathered.points, owners))
                else:
                    in_sample = owners >= 0
                    pieces.append((gathered.points.filter(in_sample), owners[in_sample]))
        return pieces


def combine_arms(samples: list[Sample]) -> Sample:
    """Return one sample with the cells of several arms of a single group, end to end."""
    index = np.concatenate([only_group(sample.index) for sample in samples])
    frequencies = np.concatenate([only_group(sample.frequencies) for sample in samples])
    return Sample(samples[0].cells, samples[0].groups, index[None], frequencies[None], common=samples[0].common)


def _to_points(elements: pa.Array, owners: Integers, frequencies: Floats) -> Points:
    """Return the elements of a list column as `Points`, without those whose value is NULL.

    An element is a plain value, or a struct of a `value` and such fields as its weight. `owners` has the position of
    each element's cell, and `frequencies` has each cell's frequency.
    """
    if pa.types.is_struct(elements.type):
        fields = {member.name: elements.field(member.name) for member in elements.type}
    else:
        fields = {"value": elements}
    arrays = {name: array.to_numpy(zero_copy_only=False) for name, array in fields.items()}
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


def _padded_positions(lengths: Integers) -> tuple[Integers, NDArray[np.bool_]]:
    """Return the positions in runs of these lengths, laid end to end, as [run, longest], and which of them are real.

    A short run is padded with repeats of its first position.
    """
    steps = np.arange(lengths.max())
    real = steps < lengths[:, None]
    starts = np.cumsum(lengths) - lengths
    return starts[:, None] + np.where(real, steps, 0), real
