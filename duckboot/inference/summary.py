"""What is known of one arm's metric, beside its distribution."""

import math
from dataclasses import dataclass

from duckboot.inference.events import Events
from duckboot.resampling.ordered import WeightedEcdf


@dataclass(frozen=True)
class Quantile:
    share: float
    ecdf: WeightedEcdf
    size: float  # the number of independent values that would place it as precisely
    support: float  # the same if each unit's values were all alike, which bounds what its tail can show


@dataclass(frozen=True)
class MetricSummary:
    family: str  # mean, spread, regression, trimmed, quantile, steps or other
    scheme: str
    seed: tuple[int, ...]
    units: float  # the effective number
    nonzero: float = math.inf  # the effective number that have an event, or a value other than zero
    cell_size: float = 1  # units in a cell, on average
    limits: tuple[float, float] | None = None  # the values that it can take, where those are known
    contrast: bool = False  # whether it sets some rows against others, so that either tail may be the long one
    signed: bool = False  # in a comparison, whether it can be negative
    events: Events | None = None  # where the data has two values
    labels: tuple[float, float] | None = None  # for an AUC, the effective numbers of positives and negatives
    quantiles: tuple[Quantile, ...] = ()
    by_rank: bool = False  # whether it is one quantile, whose bounds are values of the sample
