"""Each kind of term, bound to one sample's cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from duckboot.analysis.job import Job
from duckboot.analysis.samples import Sample
from duckboot.metrics.aggregates import FORMULAS, Moments, regression
from duckboot.metrics.plan import Metric
from duckboot.metrics.terms import OrderedTerm, SumsTerm
from duckboot.request.errors import DuckbootError
from duckboot.resampling.auc import Auc
from duckboot.resampling.design import Stream, generator
from duckboot.resampling.ordered import Ordered
from duckboot.resampling.points import Points
from duckboot.resampling.regression import Coefficients, coefficients, redundant
from duckboot.resampling.winsorized import Caps, Winsorized
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property


class Piece(Protocol):
    """A term's sums, and its value from them."""

    def columns(self) -> Floats: ...

    def reduced(self, weights: Floats) -> Floats: ...

    def estimate(self) -> Floats: ...

    def value(self, sums: Floats, resampled: bool) -> Floats: ...


class Sums:
    def __init__(self, term: SumsTerm, sample: Sample, weighted: bool) -> None:
        self.term, self.sample = term, sample
        self.centres = tuple(map(sample.arm_constant, term.centres))
        self.rows = sample.total(term.rows)
        # Survey weights say nothing of the sample's size, which the corrections for small samples need.
        self.counts_rows = weighted and bool(self.centres) and term.rows != term.sums[()]
        self.empty = term.null_when_empty and not self.rows

    @cached_property
    def _columns(self) -> Floats:
        sample, term = self.sample, self.term
        sums = {product: sample.numbers(name) for product, name in term.sums.items()}
        for variable, (name, centre) in enumerate(zip(term.centres, self.centres, strict=True)):
            if (shift := np.nan_to_num(sample.numbers(name) - centre)).any():
                sums = {product: _shifted(sums, product, variable, shift) for product in sums}
        columns = np.array([*sums.values(), *([sample.numbers(term.rows)] if self.counts_rows else [])])
        return columns if sample.factors is None else columns * sample.factors

    def columns(self) -> Floats:
        return self._columns

    def reduced(self, weights: Floats) -> Floats:
        return self._columns @ weights.T

    def estimate(self) -> Floats:
        return self.value((self._columns * self.sample.frequencies).sum(axis=1, keepdims=True), False)

    def value(self, sums: Floats, resampled: bool) -> Floats:
        value = self.term.formula.value(self._moments(sums))
        return value * np.nan if self.empty else value

    def denominator(self, divides: bool) -> Floats | None:
        """What each cell adds to the sum that this term divides by or, if it `divides`, that it is."""
        products = list(self.term.sums)
        if self.term.formula.growth > 0 and not divides:
            return None
        return abs(self._columns[products.index(()) if () in products else -1])

    def _moments(self, sums: Floats) -> Moments:
        by_product = dict(zip(self.term.sums, sums, strict=False))
        return Moments(by_product, self.centres, sums[-1] if self.counts_rows else sums[0])


class Regression(Sums):
    """Least squares of variable 0 on the others. A predictor that adds nothing to those before it is left out."""

    @cached_property
    def predictors(self) -> list[int]:
        moments, every = self._moments(self._columns @ self.sample.frequencies), range(1, len(self.centres))
        dropped = redundant(np.array([[moments.co(i, j) for j in every] for i in every]))
        return [each for each, is_dropped in zip(every, dropped, strict=True) if not is_dropped]

    @property
    def _is_ols(self) -> bool:
        return (0, 0) in self.term.sums

    def value(self, sums: Floats, resampled: bool) -> Floats:
        if not self._is_ols or len(self.predictors) == len(self.centres) - 1:
            return super().value(sums, resampled)
        kept, moments = [0, *self.predictors], self._moments(sums)
        formula = regression(len(kept))
        own = {product: moments.sums[tuple(kept[i] for i in product)] for product in formula.products}
        fewer = Moments(own, tuple(self.centres[i] for i in kept), moments.n)
        values = np.full((len(self.centres), sums.shape[1]), np.nan)
        values[kept] = formula.value(fewer) if self.predictors else fewer.mean()
        return values

    def has_outcome(self) -> np.ndarray:
        """Which cells have an outcome other than zero."""
        moments = self._moments(self._columns)
        return abs(moments.sums[0,] + self.centres[0] * moments.weight) > 1e-9 * abs(self.centres[0]) * moments.weight

    def coefficients(self, placed: Callable[[Floats], Floats], weights: Floats, counts: Floats) -> Coefficients:
        """A predictor that was left out gets the figures of the intercept, and no estimate to go with them."""
        rows = {product: row for row, product in enumerate(self.term.sums)}
        columns, terms = placed(self._columns), [(), *((each,) for each in self.predictors)]
        places = np.array([[rows[tuple(sorted(one + other))] for other in terms] for one in terms])
        contrasts = np.eye(len(terms))
        contrasts[0, 1:] = [-self.centres[each] for each in self.predictors]
        if self._is_ols:
            contrasts = contrasts[[terms.index((i,)) if (i,) in terms else 0 for i in range(len(self.centres))]]
        else:
            contrasts = contrasts[-1:] if self.term.formula is FORMULAS["regr_slope"] else contrasts[:1]
        outcomes = columns[[rows[(0, *each)] for each in terms]]
        return coefficients(columns, places, outcomes, contrasts, weights, counts)


@dataclass
class Constant:
    number: float
    cells: int

    def columns(self) -> Floats:
        return np.zeros((0, self.cells))

    def reduced(self, weights: Floats) -> Floats:
        return np.zeros((0, len(weights)))

    def estimate(self) -> Floats:
        return np.array([self.number])

    def value(self, sums: Floats, resampled: bool) -> Floats:
        return np.full(sums.shape[1], self.number)


@dataclass(frozen=True)
class Pool:
    """The caps of a winsorized mean, and the factor on the survey weights of the values that they come from."""

    caps: Caps
    scale: float


def capped(metric: Metric) -> list[OrderedTerm]:
    return [term for term in metric.terms if isinstance(term, OrderedTerm) and term.name == "winsorized_mean"]


def pool(job: Job, term: OrderedTerm, points: Points) -> Pool:
    usable = np.isfinite(points.values if points.weights is None else points.values * points.weights)
    points = points if usable.all() else points.where(usable)
    scale = len(points.weights) / points.weights.sum() if points.weights is not None and job.spec.weight else 1
    return Pool(Caps(term.shares, points.scaled(scale), term.nonzero, job.spec.exact), scale)


def ordered(
    job: Job, term: OrderedTerm, sample: Sample, seed: tuple[int, ...]
) -> Ordered | Winsorized | Auc | Constant:
    given = sample.points(term.points)
    points = given if given.weights is None and sample.factors is None else replace(given)
    if points.weights is not None and job.spec.weight:
        points.weights = points.weights * (len(points.weights) / points.weights.sum())
    if sample.factors is not None:
        factors = sample.factors[points.owners]
        points.weights = factors if points.weights is None else points.weights * factors
    if not len(points.values) or (points.weights is not None and not points.weights.sum() > 0):
        return Constant(math.nan, len(sample))
    if not _finite(points):
        return Constant(math.inf, len(sample))
    if term.name == "auc":
        assert points.labels is not None
        if not np.isin(points.labels, (-1, 0, 1)).all():
            raise DuckbootError(
                "auc(label, score) needs a label that is true or false, 0 or 1. Write a condition for it."
            )
        return Auc(points, job.spec.exact)
    if term.name == "winsorized_mean":
        common = sample.caps[term] if sample.caps else pool(job, term, given)
        return Winsorized(points, common.caps, given.scaled(common.scale), job.spec.exact)
    smooth = job.spec.smooth and term.name.startswith("quantile")
    piece = Ordered(
        term.name, term.shares, points, job.spec.exact, generator(*seed, Stream.SMOOTHING) if smooth else None
    )
    spec = job.spec
    if points.weights is None and not (spec.time or spec.future or spec.test == "permutation"):
        # Six standard deviations, even if all of a cell's values fell on one side together.
        piece.reach = 3 * math.sqrt(sample.numbers(job.plan.rows) ** 2 @ sample.frequencies) + 10
    return piece


def _finite(points: Points) -> bool:
    return all(each is None or np.isfinite([each.min(), each.max()]).all() for each in (points.values, points.labels))


def _shifted(sums: dict[tuple[int, ...], Floats], product: tuple[int, ...], variable: int, shift: Floats) -> Floats:
    """The sum of a product after `shift` is added to one variable, by the binomial theorem."""
    power, others = product.count(variable), [each for each in product if each != variable]
    lower = (sums[tuple(sorted(others + [variable] * k))] for k in range(power + 1))
    return np.sum([math.comb(power, k) * each * shift ** (power - k) for k, each in enumerate(lower)], axis=0)
