"""What is known of one arm's metric, beside its distribution. Arrays have a value for each group."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duckboot.inference.events import Events
from duckboot.resampling.ranks import Ecdfs
from duckboot.resampling.seeds import Seeds
from duckboot.support.arrays import Floats


@dataclass(frozen=True)
class QuantileSummary:
    share: float
    ecdfs: Ecdfs
    size: Floats  # the number of independent values that would place it as precisely
    support: Floats  # the same if each unit's values were all alike, which bounds what its tail can show


@dataclass(frozen=True, kw_only=True)
class MetricSummary:
    family: str  # mean, spread, regression, trimmed, quantile, steps, biased or other
    scheme: str
    seeds: Seeds
    units: Floats  # the effective number
    nonzero: Floats  # the effective number that have an event, or a value other than zero
    cell_size: Floats  # units in a cell, on average
    limits: tuple[Floats | float, Floats | float] | None  # the values that it can take, where those are known
    contrast: bool  # whether it sets some rows against others, so that either tail may be the long one
    has_pole: bool  # whether it divides by a figure that noise can take near zero
    signed: NDArray[np.bool_]  # in a comparison, whether it can be negative
    events: Events | None  # where the data has two values
    labels: tuple[float, float] | None  # for an AUC, the effective numbers of positives and negatives
    quantiles: tuple[QuantileSummary, ...]
    by_rank: bool  # whether it is one quantile, whose bounds are values of the sample
