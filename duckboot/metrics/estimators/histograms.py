"""Terms that are a function of the distinct values and their weights, as a mode or a Gini coefficient is."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from duckboot.metrics.estimators.points import apply_weights
from duckboot.metrics.estimators.terms import Constant, Estimator, Family, Setting, Term
from duckboot.metrics.numbers import exact_hash
from duckboot.resampling.batch import only_group, require_one_group
from duckboot.resampling.histogram import Histogram
from duckboot.resampling.points import Points
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, sums_by
from duckboot.support.caching import cached_property

_FEW_VALUES = 128  # distinct values that each get a sum of their own, which opens the fast kernels
_MOST_TALLIES = 1 << 24  # the most that those values times the group's cells may come to
_FIRST_LOOK = 10_000  # points that usually show that there are many values, which saves sorting them all
_WHOLE_TOLERANCE = 1e-3  # an unweighted count this near a whole number is off only by the kernels' rounding
_POINT, _SUM = 0.5, 1  # the work of weighing one point, and of drawing one sum, where that of copying a row is 1


@dataclass(frozen=True, eq=False)
class HistogramMethod:
    """The way in which an aggregate gets from its histogram to its value."""

    function: Callable[..., Floats]  # of a Histogram and the constants: a value for each resample
    constants: tuple[float, ...] = ()
    family: Family = "other"
    estimator: type["HistogramEstimator"] | None = None  # a subclass, for an aggregate that knows its own faults
    empty: float = math.nan  # its value over no rows
    # If it takes more than numbers: from SQL for the argument, and the argument as written, to the fields of a point.
    fields: Callable[[str, str], dict[str, str]] | None = None


def as_category(sql: str) -> str:
    """Return SQL for a number that is the same for equal values of any type, and otherwise differs.

    It is the top 53 bits of a hash, which a DOUBLE holds exactly. An INTERVAL of a month equals one of 30 days.
    """
    key = f"CASE WHEN typeof({sql}) = 'INTERVAL' THEN hash({sql}) ELSE {exact_hash(sql)} END"
    return f"CASE WHEN {sql} IS NOT NULL THEN ({key} >> 11)::DOUBLE END"


@dataclass(frozen=True, kw_only=True)
class HistogramTerm(Term):
    """A term whose cells each hold a list of their rows' values, which its estimator tallies."""

    # A list of STRUCT(value, label, weight, whole), with all but the first optional. Where there is a label, that is
    # the number, and the value only tells points apart. `whole` is the argument in its own type.
    points: str
    method: HistogramMethod
    costly: bool = True

    @property
    def columns(self) -> list[str]:
        return [self.points]

    def work(self, sample: Sample, rows: str) -> float:
        """Return the cost of one resample: a sum for each distinct value if they are few, or else every point."""
        values = _field(sample.elements(self.points)[0], "value")
        if len(np.unique(values[:_FIRST_LOOK])) <= _FEW_VALUES:
            distinct = len(np.unique(values))
            if _has_few_values(distinct, sample):
                return _SUM * (distinct + 2)
        return _POINT * len(values)

    def estimator(self, sample: Sample, setting: Setting) -> Estimator:
        """Return one group's estimator, or a constant if no point has weight or a value is not finite.

        The constant is the aggregate's value over no rows in the first case, and infinity in the second, which makes
        the result say why there is no interval.
        """
        require_one_group(len(sample.groups))
        elements, owners = sample.elements(self.points)
        if elements.field("value").null_count:
            valid = elements.field("value").is_valid()
            elements, owners = elements.filter(valid), owners[valid.to_numpy(zero_copy_only=False)]
        fields = {name: _field(elements, name) for name in elements.type.names if name != "whole"}
        points = Points(
            fields["value"], owners, only_group(sample.frequencies), fields.get("weight"), fields.get("label")
        )
        if not len(owners) or (points.weights is not None and not points.weights.sum() > 0):
            return Constant(np.array([self.method.empty]), sample)
        if not np.isfinite(points.values).all():
            return Constant(np.array([math.inf]), sample)
        points = apply_weights(points, sample, setting.options)
        return (self.method.estimator or HistogramEstimator)(self.method, points, elements, sample, setting)


def _field(elements: pa.StructArray, name: str) -> Floats:
    return np.asarray(elements.field(name).to_numpy(zero_copy_only=False))


def _has_few_values(distinct: int, sample: Sample) -> bool:
    """Return True if each distinct value can have a sum of its own.

    The whole group's cells are counted, so that the answer is the same however they are merged or filtered.
    """
    [cells] = np.diff(sample.cells.offsets)[sample.groups]
    return distinct <= _FEW_VALUES and bool(distinct * cells <= _MOST_TALLIES)


class HistogramEstimator(Estimator):
    """The estimator of a function of one group's distinct values and their weights.

    Where the values are few, its sums are their weights. Where they are many, it tallies each resample's points itself,
    and its only "sum" is the finished value.
    """

    def __init__(
        self, method: HistogramMethod, points: Points, elements: pa.StructArray, sample: Sample, setting: Setting
    ) -> None:
        """Sort the points, and find where each distinct value starts among them.

        `elements` are the points as they came from the cells, with any `whole` field.
        """
        self.method, self.sample, self.elements = method, sample, elements
        self.order = np.argsort(points.values)
        ordered = points.values.take(self.order)
        self.starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
        self.values = ordered.take(self.starts) if points.labels is None else points.labels[self.order[self.starts]]
        self.owners = points.owners.take(self.order)
        self.factors = None if points.weights is None else points.weights.take(self.order)
        self.masses = points.cell_masses()
        self.linear = _has_few_values(len(self.values), sample) and not setting.options.exact
        # Categories arrive in the order of their hashes, and a Histogram needs its values in their own order.
        self.ranking = None if points.labels is None else np.argsort(self.values, kind="stable")

    @cached_property
    def weights(self) -> Floats:
        """The total weight of each distinct value in the sample."""
        return self._tally(self.sample.frequencies)[0]

    @cached_property
    def units_by_value(self) -> Floats:
        """The number of units that have each distinct value. A bucket counts as one."""
        pairs = np.sort(self._bins * self.sample.length + self.owners)
        bins, owners = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], self.sample.length)
        return sums_by(bins, only_group(self.sample.frequencies).take(owners), len(self.values))

    @property
    def lone_share(self) -> float:
        """The share of the weight on values that one unit alone has.

        It is also about the chance that the next value is one that the sample lacks (Good and Turing).
        """
        return float(self.weights[self.units_by_value == 1].sum() / self.weights.sum())

    @property
    def width(self) -> int:
        return len(self.owners)

    def evaluate(self, histogram: Histogram) -> Floats:
        """Return the aggregate's value for each resample in the histogram."""
        return self.method.function(histogram, *self.method.constants)

    def estimate(self) -> Floats:
        return self._evaluate_weights(self.weights[None])[None]

    def columns(self) -> Floats:
        places, count = self._bins * self.sample.length + self.owners, len(self.values)
        return np.bincount(places, self.factors, count * self.sample.length).astype(float).reshape(count, 1, -1)

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        if self.linear:
            return (self._columns @ weights.T)[:, None]
        return self._evaluate_weights(self._tally(weights))[None, None]

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        """Return each resample's value as [1, 1, resample], from the weights of the distinct values.

        Where the values are many, `reduced` has already given the finished values.
        """
        if not self.linear:
            return sums
        # The kernels leave rounding errors, which would break ties and make an absent value's weight negative.
        weights = np.maximum(only_group(sums).T, 0, order="C")
        if self.factors is None:
            whole = weights.round()
            np.copyto(weights, whole, where=abs(weights - whole) < _WHOLE_TOLERANCE)
        return self._evaluate_weights(weights)[None, None]

    def denominators(self, divides: bool) -> list[Floats]:
        return [self.masses[None]]

    def limits(self, low: float, high: float) -> tuple[float, float]:
        return low, high

    def levels(self) -> list[Floats]:
        """Return, for each of the `scores`, each period's sum of its points' centred scores."""
        point_scores = (score.take(self._bins) for score in self.scores())
        return [sums_by(self.owners, score - score.mean(), self.sample.length) for score in point_scores]

    def scores(self) -> list[Floats]:
        """Return numbers for each distinct value, whose autocorrelation in a time series stands for the metric's.

        By default they are the value's rank as a share, and that rank's distance from the middle.
        """
        below = np.cumsum(self.weights) / self.weights.sum()
        return [below, abs(below - 0.5)]

    @cached_property
    def _bins(self) -> Integers:
        """The position of each sorted point's value among the distinct ones."""
        return np.repeat(np.arange(len(self.starts)), np.diff(self.starts, append=len(self.owners)))

    @cached_property
    def _columns(self) -> Floats:
        return only_group(self.columns())

    def _tally(self, weights: Floats) -> Floats:
        """Return the weights[resample, distinct value] that follow from weights[resample, cell].

        Each point takes its cell's weight, times any weight of its own, and the points of one value are added up.
        """
        point_weights = weights.take(self.owners, axis=1)
        if self.factors is not None:
            point_weights *= self.factors
        if len(self.starts) == len(self.owners):  # no two points have one value
            return point_weights
        return np.add.reduceat(point_weights, self.starts, axis=1)

    def _evaluate_weights(self, weights: Floats) -> Floats:
        """Return each resample's value from weights[resample, distinct value]; NaN if empty."""
        if self.ranking is None:
            histogram = Histogram(self.values, weights)
        else:
            histogram = Histogram(self.values.take(self.ranking), weights.take(self.ranking, axis=1))
        return np.where(histogram.total > 0, self.evaluate(histogram), np.nan)
