"""The cells of a batch of groups, as typed columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckboot.support.arrays import Floats, Integers


@dataclass(frozen=True)
class GatheredPoints:
    """One arm's points in a single list. Each belongs to the cell `cells[owner]`."""

    points: pa.Array
    cells: Integers
    owners: Integers


@dataclass(frozen=True, kw_only=True)
class Cells:
    """Group i has the cells from offsets[i] to offsets[i + 1]. A column that the request has no use for is None."""

    groups: tuple[int, ...]  # each one's id, which depends on its labels alone
    offsets: Integers

    # The plan's columns, by name.
    numbers: Mapping[str, Floats]
    lists: Mapping[str, pa.Array] = field(default_factory=dict)
    gathered: Mapping[tuple[str, int], list[GatheredPoints]] = field(
        default_factory=dict
    )  # and by the group's position

    keys: Integers | None = None  # a unit's hash, a period's rank or a bucket's number; 0 for a row with no unit
    ties: Floats | None = None  # the rows that are alike, for which it stands
    sizes: Floats | None = None  # the units in each
    buckets: Integers | None = None  # how many its group is hashed into; 0 unless it is a bucket
    estimated: NDArray[np.bool_] | None = None  # whether its size is a sketch's estimate

    strata: Integers | None = None
    stratum_names: pa.Array | None = None
    stratum_units: Floats | None = None  # in the whole source
    straddles: NDArray[np.bool_] | None = None  # whether a unit in it lies in several strata

    moments: Floats | None = None  # a date, in seconds
    periods: pa.Array | None = None  # the same as text, in a forecast
    calendars: pa.Array | None = None  # the moments at which only other groups have rows

    arms: Integers | None = None  # positions among the labels
    labels: tuple[str | None, ...] = ()
    turns: Integers | None = None  # the arm's place in its column's own order
    shared: Integers | None = None  # the units of its group that are in several arms
    in_rest: NDArray[np.bool_] | None = None  # whether it lies outside its segment

    @property
    def owners(self) -> Integers:
        """The position of each cell's group."""
        return np.repeat(np.arange(len(self.groups)), np.diff(self.offsets))
