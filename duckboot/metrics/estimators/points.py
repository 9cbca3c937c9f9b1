"""Terms that read each row's value, as a quantile does. A point is one such value, with any label and weight."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from duckboot.metrics import syntax
from duckboot.metrics.estimators.terms import Constant, Estimator, EstimatorOptions, Family, Setting, Term
from duckboot.metrics.layout import QuantileWindow
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.resampling.batch import require_one_group
from duckboot.resampling.points import Points
from duckboot.resampling.thresholds import Thresholds
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, sums_by
from duckboot.support.caching import cached_property


@dataclass(frozen=True, eq=False)
class PointsMethod:
    """The way in which an aggregate gets from its points to its value."""

    estimator: type["PointsEstimator"]
    family: Family = "other"
    shares: tuple[float, ...] = ()  # the quantiles that it reads or cuts at
    common: Callable[[Points, EstimatorOptions], object] | None = None  # from all arms' points, what they share
    # The next two say what it needs of a large group's values. With neither, it is given them all.
    windows: tuple[QuantileWindow, ...] = ()
    by_placements: bool = False  # how each label's values rank among the other's
    keeps_type: bool = False  # True if DuckDB cuts its value to the places of a DECIMAL argument


@dataclass(frozen=True, kw_only=True)
class PointsTerm(Term):
    """A term whose cells each hold a list of their rows' points."""

    name: str
    points: str  # a list of values, or of STRUCT(value, label, weight) with the last two optional
    label: str | None  # SQL for the label; `present` is that for the value
    method: PointsMethod
    type_columns: tuple[str, str] | None = None  # the sum of `numbers.decimal_type` over the rows, and their count

    def decimal_type(self, sample: Sample) -> tuple[int, int] | None:
        """Return the width and scale of the values, or None unless they are known to be DECIMALs."""
        if self.type_columns is None:
            return None
        total, count = (sample.total(name).sum() for name in self.type_columns)
        return divmod(round(total / count), 100) if total else None

    @property
    def columns(self) -> list[str]:
        return [self.points]

    def common(self, everyone: Callable[[], Sample], options: EstimatorOptions) -> object | None:
        if self.method.common is None:
            return None
        return self.method.common(everyone().points(self.points), options)

    def estimator(self, sample: Sample, setting: Setting) -> Estimator:
        """Return the method's estimator, or a constant: NaN if no point has weight, and infinity if one is not finite.

        Such a constant makes the result say why the group has no value.
        """
        given = sample.points(self.points)
        points = apply_weights(given, sample, setting.options)
        if not len(points.values) or (points.weights is not None and not points.weights.sum() > 0):
            number = math.nan
        elif not (_is_finite(points.values) and _is_finite(points.labels)):
            number = math.inf
        else:
            return self.method.estimator(self, points, given, sample, setting)
        require_one_group(len(sample.groups))
        return Constant(np.array([number]), sample)


def _is_finite(values: Floats | None) -> bool:
    return values is None or bool(np.isfinite([values.min(), values.max()]).all())


def apply_weights(points: Points, sample: Sample, options: EstimatorOptions) -> Points:
    """Return the points with survey weights scaled to an average of 1, and multiplied by each stratum's factor.

    A point is one row's value. After the scaling, a total weight is also a number of points, whatever scale the user's
    weights had. With neither weights nor factors, the points come back unchanged.
    """
    weights = points.weights
    if weights is None and sample.factors is None:
        return points
    require_one_group(len(sample.groups))
    if weights is not None and options.has_survey_weights:
        weights = weights / points.mean_weight
    if sample.factors is not None:
        weights = sample.factors.take(points.owners) * (1 if weights is None else weights)
    return replace(points, weights=weights)


class PointsKernel(Protocol):
    """One group's statistic as a function of sums over its cells, which run down the first axis."""

    def estimate(self) -> Floats:
        """Return the sample's value, as an array of one number."""

    def columns(self) -> Floats:
        """Return what each cell adds to each sum, as [sum, cell]."""

    def reduced(self, weights: Floats) -> Floats:
        """Return `columns() @ weights.T`, without making the columns, which may be too many to hold."""

    def value(self, sums: Floats, resampled: bool) -> Floats:
        """Return a value for each resample, from sums[sum, resample]."""


class PointsEstimator(Estimator):
    """The base of estimators that read one group's points. A subclass supplies the kernel that does the sums.

    `points` have had `apply_weights`, and `given` are the same points before that.
    """

    points: Points

    def __init__(self, term: PointsTerm, points: Points, given: Points, sample: Sample, setting: Setting) -> None:
        self.term, self.points, self.given, self.sample, self.setting = term, points, given, sample, setting
        self.linear = not setting.options.exact  # each distinct value may then have a sum of its own

    @abstractmethod
    def new_kernel(self) -> PointsKernel: ...

    @cached_property
    def kernel(self) -> PointsKernel:
        require_one_group(len(self.sample.groups))
        return self.new_kernel()

    @property
    def width(self) -> int:
        return len(self.points.values)

    def estimate(self) -> Floats:
        return self.kernel.estimate()[None]

    def columns(self) -> Floats:
        return self.kernel.columns()[:, None]

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        return self.kernel.reduced(weights)[:, None]

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        return self.kernel.value(sums[:, 0], resampled)[None, None]

    def denominators(self, divides: bool) -> list[Floats]:
        return [self.points.cell_masses().reshape(self.sample.index.shape)]

    def levels(self) -> list[Floats]:
        """Return each period's sum of centred ranks, since these statistics depend on the values' order."""
        ranks = np.unique(self.points.values, return_inverse=True)[1]
        return [sums_by(self.points.owners, ranks - ranks.mean(), self.sample.length)]


def variables_and_shares(
    call: Node, name: str, variables: tuple[str, ...], shares: tuple[str, ...]
) -> tuple[list[Node], tuple[float, ...]]:
    """Return a call's variable arguments, and the values of its constant shares, which follow them.

    `variables` and `shares` name the arguments that the aggregate takes. WITHIN GROUP may give the first. Raise
    UsageError if their number is wrong, or a share does not lie from 0 to 1.
    """
    arguments, orders = syntax.arguments(call), syntax.orders(call)
    if orders and len(arguments) == len(shares):
        arguments = [orders[0].expression, *arguments]
    constants = map(syntax.constant, arguments[len(variables) :])
    valid_shares = tuple(share for share in constants if share is not None and 0 <= share <= 1)
    if len(arguments) != len(variables) + len(shares) or len(valid_shares) != len(shares):
        rule = f", with {' and '.join(shares)} from 0 to 1" if shares else ""
        raise UsageError(f"{syntax.render(call)} should read {name}({', '.join(variables + shares)}){rule}.")
    return arguments[: len(variables)], valid_shares


def descends(call: Node) -> bool:
    """Return True if the call orders its values from the largest down, as in WITHIN GROUP (ORDER BY x DESC)."""
    orders = syntax.orders(call)
    return bool(orders) and orders[0].descending


class ShareEstimator(PointsEstimator):
    """The base of estimators of a share whose points have labels of 0 and 1, as survival's have."""

    kernel: Thresholds

    @abstractmethod
    def failure_reason(self) -> str | None:
        """Return the reason why these points give no value, or None if they give one."""

    @property
    @abstractmethod
    def is_trial(self) -> NDArray[np.bool_]:
        """A mask of the points that the share is taken over."""

    def denominators(self, divides: bool) -> list[Floats]:
        return [self.points.tally(self.is_trial, 2)[1:]]

    def estimate(self) -> Floats:
        require_one_group(len(self.sample.groups))
        self.failure = self.failure_reason()
        return np.full((1, 1), math.nan) if self.failure else super().estimate()

    @cached_property
    def labels(self) -> Floats:
        assert self.points.labels is not None
        return self.points.labels

    @property
    def is_binary(self) -> bool:
        return bool(((self.labels == 0) | (self.labels == 1)).all())

    def weight_of(self, chosen: NDArray[np.bool_]) -> float:
        """Return the total weight of the points that the mask chooses."""
        masses = self.points.masses
        return float(chosen.sum() if masses is None else masses @ chosen)

    def units_with(self, chosen: NDArray[np.bool_]) -> float:
        """Return the number of units with a chosen point. Buckets hide their units, so there points count."""
        if self.sample.pooled:
            return float(chosen.sum())
        return float((self.points.tally(chosen, 2)[1] > 0) @ self.points.frequencies)
