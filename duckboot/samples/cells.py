"""`Cells` holds what the SQL returns for a batch of groups, as typed columns with an entry for each cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record


@record
class GatheredPoints:
    """These are the values of one arm's ordered statistic, in a single list in place of a list for each cell."""

    points: pa.Array
    cells: Integers  # the positions of the arm's cells among all the cells
    owners: Integers  # for each point, the position of its cell in `cells`


@dataclass(frozen=True, kw_only=True)
class Cells:
    """These are the cells of several groups, end to end. Group i has those from offsets[i] to offsets[i + 1].

    A column that the request has no use for is None.
    """

    groups: tuple[int, ...]  # each group's id, which depends on its labels alone
    offsets: Integers

    # The columns that the metrics asked for, by name. Gathered points go by the group's position too.
    numbers: Mapping[str, Floats]
    lists: Mapping[str, pa.Array] = field(default_factory=dict)
    gathered: Mapping[tuple[str, int], list[GatheredPoints]] = field(default_factory=dict)

    keys: Integers | None = None  # a unit's hash, a period's rank or a bucket's number; 0 for a row with no unit
    sizes: Floats | None = None  # how many units the cell holds
    buckets: Integers | None = None  # how many buckets the cell's group is hashed into; 0 unless it is a bucket
    estimated: NDArray[np.bool_] | None = None  # whether the cell's size is a sketch's estimate

    strata: Integers | None = None
    stratum_names: pa.Array | None = None
    stratum_units: Floats | None = None  # the units of the cell's stratum in the whole source
    straddles: NDArray[np.bool_] | None = None  # whether a unit in the cell lies in several strata

    moments: Floats | None = None  # the cell's date or time, in seconds
    periods: pa.Array | None = None  # that date as text, in a forecast
    calendars: pa.Array | None = None  # the moments at which only other groups have rows

    arms: Integers | None = None  # the position of the cell's arm among the labels
    labels: tuple[str | None, ...] = ()  # the arms' names
    turns: Integers | None = None  # the arm's rank in the sort order of the variant column
    shared: Integers | None = None  # how many units of the cell's group are in several arms
    in_rest: NDArray[np.bool_] | None = None  # whether the cell lies outside its segment

    @property
    def owners(self) -> Integers:
        """Return the position of each cell's group."""
        return np.repeat(np.arange(len(self.groups)), np.diff(self.offsets))
