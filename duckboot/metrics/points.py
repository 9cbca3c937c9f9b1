"""Terms that read each row's value, as a quantile does."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from duckboot.metrics import syntax
from duckboot.metrics.layout import Window
from duckboot.metrics.syntax import Node
from duckboot.metrics.terms import Constant, Estimator, Family, Setting, Term
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.resampling.batch import require_one_group
from duckboot.resampling.points import Points
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, sums_by
from duckboot.support.caching import cached_property


@dataclass(frozen=True, eq=False)
class PointsMethod:
    """How an aggregate gets from its points to its value."""

    estimator: type["OfPoints"]
    family: Family = "other"
    shares: tuple[float, ...] = ()  # the quantiles that it reads or cuts at
    common: Callable[[Points, Spec], object] | None = None  # from all the arms' points, what they must share
    # What it needs of a large group's values. With neither, it is given them all.
    windows: tuple[Window, ...] = ()
    by_placements: bool = False  # how each label's values rank among the other's
    keeps_type: bool = False  # whether DuckDB cuts its value to the places of a DECIMAL argument


@dataclass(frozen=True, kw_only=True)
class PointsTerm(Term):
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

    def common(self, everyone: Callable[[], Sample], spec: Spec) -> object | None:
        return self.method.common and self.method.common(everyone().points(self.points), spec)

    def estimator(self, sample: Sample, setting: Setting) -> Estimator:
        given = sample.points(self.points)
        points = weighted(given, sample, setting.spec)
        if not len(points.values) or (points.weights is not None and not points.weights.sum() > 0):
            number = math.nan
        elif not all(
            each is None or np.isfinite([each.min(), each.max()]).all() for each in (points.values, points.labels)
        ):
            number = math.inf
        else:
            return self.method.estimator(self, points, given, sample, setting)
        require_one_group(len(sample.groups))
        return Constant(np.array([number]), sample)


def weighted(points: Points, sample: Sample, spec: Spec) -> Points:
    """With survey weights scaled to an average of 1, and with each stratum's factor."""
    weights = points.weights
    if weights is None and sample.factors is None:
        return points
    require_one_group(len(sample.groups))
    if weights is not None and spec.sampling.weight:
        weights = weights / points.mean_weight
    if sample.factors is not None:
        weights = sample.factors.take(points.owners) * (1 if weights is None else weights)
    return replace(points, weights=weights)


class Kernel(Protocol):
    """One group's statistic as a function of sums over its cells, which run down the first axis."""

    def estimate(self) -> Floats:
        """An array of one number."""

    def columns(self) -> Floats:
        """[sum, cell]"""

    def reduced(self, weights: Floats) -> Floats:
        """`columns() @ weights.T`, where the columns may be too many to hold."""

    def value(self, sums: Floats, resampled: bool) -> Floats:
        """From [sum, resample] to a value for each resample."""


class OfPoints(Estimator):
    """A subclass supplies the kernel. `given` has the points before they were weighted."""

    points: Points

    def __init__(self, term: PointsTerm, points: Points, given: Points, sample: Sample, setting: Setting) -> None:
        self.term, self.points, self.given, self.sample, self.setting = term, points, given, sample, setting
        self.linear = not setting.spec.inference.exact  # each distinct value may then have a sum of its own

    @abstractmethod
    def new_kernel(self) -> Kernel: ...

    @cached_property
    def kernel(self) -> Kernel:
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
        ranks = np.unique(self.points.values, return_inverse=True)[1]
        return [sums_by(self.points.owners, ranks - ranks.mean(), self.sample.length)]


def variables_and_shares(
    call: Node, name: str, variables: tuple[str, ...], shares: tuple[str, ...]
) -> tuple[list[Node], tuple[float, ...]]:
    """A call's arguments, checked against their names. WITHIN GROUP may give the first."""
    arguments, orders = syntax.arguments(call), syntax.orders(call)
    if orders and len(arguments) == len(shares):
        arguments = [orders[0].expression, *arguments]
    constants = map(syntax.constant, arguments[len(variables) :])
    valid = tuple(each for each in constants if each is not None and 0 <= each <= 1)
    if len(arguments) != len(variables) + len(shares) or len(valid) != len(shares):
        rule = f", with {' and '.join(shares)} from 0 to 1" if shares else ""
        raise UsageError(f"{syntax.render(call)} should read {name}({', '.join(variables + shares)}){rule}.")
    return arguments[: len(variables)], valid


def descends(call: Node) -> bool:
    orders = syntax.orders(call)
    return bool(orders) and orders[0].descending
