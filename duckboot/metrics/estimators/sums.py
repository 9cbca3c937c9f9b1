"""Terms that are a function of sums of products of their variables, as a mean, a variance and a correlation are."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from duckboot.metrics.estimators.terms import NOT_FINITE, Estimator, Family, Fault, Setting, Term
from duckboot.resampling.batch import uniform_or_split
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property
from duckboot.support.records import record

# A product of variables, by position: () counts the rows, (0,) sums the first variable, (0, 1) sums a cross product.
Product = tuple[int, ...]
_CANCELLED = 1e-11  # a centred sum this small, beside the raw sum that it came from, is only rounding error


@dataclass
class Moments:
    """Weighted sums of products of the variables, taken about `centres`, as [group, resample]."""

    sums: dict[Product, Floats]
    centres: tuple[Floats, ...]
    n: Floats  # rows, whatever their survey weights

    @property
    def weight(self) -> Floats:
        return self.sums[()]

    def mean(self, i: int = 0) -> Floats:
        mean = self.sums[i,] / self.weight
        return mean + self.centres[i] if self.centres else mean

    def cov(self, i: int = 0, j: int = 0) -> Floats:
        """Return the population covariance of two variables, or the variance of one. Rounding error counts as 0."""
        raw = self.sums[min(i, j), max(i, j)]
        centred = raw - self.sums[i,] * self.sums[j,] / self.weight
        return np.where((centred if i == j else abs(centred)) <= _CANCELLED * abs(raw), 0, centred) / self.weight

    def sample_cov(self, i: int = 0, j: int = 0) -> Floats:
        """Return the covariance with Bessel's correction, which is NaN for fewer than two rows."""
        return self.nan_below(2, self.cov(i, j) * self.n / (self.n - 1))

    def standardised(self, order: int) -> Floats:
        """Return the first variable's central moment of this order, over its standard deviation to that power.

        The central moment comes from the raw sums by the binomial theorem.
        """
        shift = -self.sums[0,] / self.weight
        terms = (math.comb(order, k) * self.sums[(0,) * k] * shift ** (order - k) for k in range(order + 1))
        return sum(terms) / self.weight / positive(self.cov()) ** (order / 2)

    def nan_below(self, rows: int, value: Floats) -> Floats:
        """Return the value where there are at least this many rows, and NaN elsewhere."""
        return np.where(self.n > rows - 0.5, value, np.nan)


@record
class Formula:
    """An aggregate that is a function of sums: the products to sum, and how the value follows from those sums."""

    products: tuple[Product, ...]
    value: Callable[[Moments], Floats]
    family: Family = "other"
    limits: tuple[float, float] = (-math.inf, math.inf)
    growth: float = 0  # the power of the sample size that the value grows with
    arity: int = 1  # the number of arguments
    variables: tuple[str, ...] | None = None  # SQL over the arguments, where they are not the arguments themselves
    null_is_zero: bool = False  # True if skipping a NULL gives what a zero in its place would
    domain: str | None = None  # what to say if its sums are not finite, where finite values can be the cause

    @property
    def centred(self) -> bool:
        """True if the formula multiplies variables together, so that they must be centred to keep their digits."""
        return any(len(product) > 1 for product in self.products)


def positive(value: Floats) -> Floats:
    """Return the values with NaN in place of any that is not above zero, for use as a denominator."""
    return np.where(value > 0, value, np.nan)


COUNT = Formula(((),), lambda m: m.weight, "mean", (0, math.inf), growth=1)
SUM = Formula(((0,),), lambda m: m.sums[0,], "mean", growth=1, null_is_zero=True)
MEAN = Formula(((), (0,)), Moments.mean, "mean")


@dataclass(frozen=True, kw_only=True)
class SumsTerm(Term):
    """A term whose cells hold the sums of products that its formula needs."""

    formula: Formula
    estimator_type: type["Sums"]
    sums: dict[Product, str]  # the column that sums each product
    rows: str  # the column that counts the rows, whatever their survey weights
    centres: tuple[str, ...] = ()  # the arm constant that each variable is taken about, if the formula is centred
    null_when_empty: bool = False  # True if it has no value over no rows, as SQL's sum has none
    distinct: str | None = None  # for count(DISTINCT), the true count, which the rows add up to only if it is valid
    counts_every_unit: bool = False  # True for count(DISTINCT unit), with no FILTER or CASE
    smooth: bool = True

    @property
    def columns(self) -> list[str]:
        return [*self.sums.values(), self.rows]

    def estimator(self, sample: Sample, setting: Setting) -> Estimator:
        return self.estimator_type(self, sample, setting.options.has_survey_weights)


class Sums(Estimator):
    """The estimator of a `SumsTerm`, which applies the term's formula to the resampled sums of many groups at once."""

    def __init__(self, term: SumsTerm, sample: Sample, weighted: bool) -> None:
        """Bind the term to a sample, and read each group's centres. `weighted` is True with survey weights."""
        self.term, self.sample = term, sample
        self.centres = tuple(sample.arm_constant(name)[:, None] for name in term.centres)
        # Survey weights say nothing of the sample's size, which the corrections for small samples need.
        self.counts_rows = weighted and bool(self.centres) and term.rows != term.sums[()]
        self.empty = term.null_when_empty and uniform_or_split(sample.total(term.rows) == 0)

    def estimate(self) -> Floats:
        """Return the formula's value as [value, group]. A distinct count is DuckDB's, even if units share values."""
        if self.term.distinct and self._overcounts:
            return self.sample.arm_constant(self.term.distinct)[None]
        return self.value(self._totals, resampled=False, shared={})[..., 0]

    def columns(self) -> Floats:
        return self._columns

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        value = self.term.formula.value(self._moments(sums))
        value = value if value.ndim == 3 else value[None]
        return value * np.nan if self.empty else value

    def faults(self) -> Iterator[Fault]:
        """Yield a fault if a sum is not finite, or if units share the values of a count(DISTINCT)."""
        if not uniform_or_split(np.isfinite(self._columns.sum(axis=(0, 2)))):
            yield Fault("not_finite", self.term.formula.domain or NOT_FINITE.reason)
        if self._overcounts:
            yield Fault(
                "invalid_bootstrap",
                "count(DISTINCT ...) can be resampled only if each value lies within one unit, and here some "
                "span several. Give the counted column as [[unit]].",
            )

    def denominators(self, divides: bool) -> list[Floats]:
        """Return what each cell adds to the term's denominator, as a list of one [group, cell] array or of none.

        It shows how many units the value really rests on. It is the cell's weight or, if the formula sums no weight,
        the size of its last sum, as for weighted_avg. A total has no denominator, unless the metric `divides` by it.
        """
        products = list(self.term.sums)
        if self.term.formula.growth > 0 and not divides:
            return []
        return [abs(self._columns[products.index(()) if () in products else -1])]

    def deviations(self) -> Floats | None:
        """Return each cell's sum of distances from the mean, for the first variable of a variance or a covariance."""
        if self.term.formula.family != "spread":
            return None
        (weights, sums), (weight, total) = self._columns[:2], self._totals[:2]
        return sums - weights * (total / weight)

    def limits(self, low: float, high: float) -> tuple[Floats | float, Floats | float] | None:
        """Return the least and greatest value that each group's term can take, for clipping its interval, or None.

        `low` and `high` hold for any data. The sample narrows them for a plain mean or sum, which keeps a sign that all
        its cells have. A mean whose cells all lie within 1 of zero is taken as a rate, and stays within 1 too.
        """
        formula = self.term.formula
        if formula.family != "mean" or formula.variables or formula.limits[0] == 0:
            return (low, high) if low > -math.inf or formula.family != "mean" else None
        sums, counts = self._columns[-1], self._columns[0]
        largest = np.where((abs(sums) <= counts).all(axis=-1) & (not formula.growth), 1, math.inf)
        never_negative, never_positive = sums.min(axis=-1) >= 0, sums.max(axis=-1) <= 0
        least = np.where(never_negative, 0, np.where(never_positive, -largest, -math.inf))
        most = np.where(never_negative, largest, np.where(never_positive, 0, math.inf))
        return np.maximum(low, least), np.minimum(high, most)

    @cached_property
    def _columns(self) -> Floats:
        """Each cell's sums, as [sum, group, cell], all about one centre and with any stratum's factor applied.

        Cells from different arms or sketches were summed about centres of their own, and are shifted to the sample's.
        """
        sample, term = self.sample, self.term
        sums = {product: sample.numbers(name) for product, name in term.sums.items()}
        for variable, (name, centre) in enumerate(zip(term.centres, self.centres, strict=True)):
            if (shift := np.nan_to_num(sample.numbers(name) - centre)).any():
                sums = {product: _shifted_sum(sums, product, variable, shift) for product in sums}
        columns = np.array([*sums.values(), *([sample.numbers(term.rows)] if self.counts_rows else [])])
        return columns if sample.factors is None else columns * sample.factors

    @property
    def _totals(self) -> Floats:
        """The sample's sums, as [sum, group, 1]. Pairwise summation is nearer to DuckDB's than a dot product is."""
        return (self._columns * self.sample.frequencies).sum(axis=-1, keepdims=True)

    @cached_property
    def _overcounts(self) -> bool:
        """True if the units' distinct counts add up to more than the true one, because units share values."""
        distinct = self.term.distinct
        return distinct is not None and uniform_or_split(
            self.sample.total(self.term.rows) > self.sample.arm_constant(distinct)
        )

    def _moments(self, sums: Floats) -> Moments:
        by_product = dict(zip(self.term.sums, sums, strict=False))
        return Moments(by_product, self.centres, sums[-1] if self.counts_rows else sums[0])


def _shifted_sum(sums: dict[Product, Floats], product: Product, variable: int, shift: Floats) -> Floats:
    """Return the sum of a product after `shift` is added to one of its variables, by the binomial theorem."""
    power, others = product.count(variable), [factor for factor in product if factor != variable]
    lower_sums = (sums[tuple(sorted(others + [variable] * k))] for k in range(power + 1))
    return np.sum([math.comb(power, k) * lower * shift ** (power - k) for k, lower in enumerate(lower_sums)], axis=0)
