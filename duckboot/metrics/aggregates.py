"""The aggregates that duckboot knows, and how each follows from sums. A new one is an entry in `FORMULAS`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np

from duckboot.resampling.regression import redundant
from duckboot.support.arrays import Floats

# A product of variables, by position: () counts the rows, (0,) sums the first variable, (0, 1) sums a cross product.
Product = tuple[int, ...]
# What the default interval needs to know of a metric.
Family = Literal["mean", "spread", "regression", "quantile", "steps", "other"]


@dataclass
class Moments:
    """Weighted sums of products of the variables, taken about `centres`, with a value for each resample."""

    sums: dict[Product, Floats]
    centres: tuple[float, ...]
    n: Floats  # rows, whatever their survey weights

    @property
    def weight(self) -> Floats:
        return self.sums[()]

    def mean(self, i: int = 0) -> Floats:
        mean = self.sums[i,] / self.weight
        return mean + self.centres[i] if self.centres else mean

    def co(self, i: int = 0, j: int = 0) -> Floats:
        """The population covariance. What is left of a complete cancellation is rounding, so it counts as zero."""
        raw = self.sums[min(i, j), max(i, j)]
        centred = raw - self.sums[i,] * self.sums[j,] / self.weight
        return np.where((centred if i == j else abs(centred)) <= 1e-11 * abs(raw), 0, centred) / self.weight

    def sample_co(self, i: int = 0, j: int = 0) -> Floats:
        return self.least(2, self.co(i, j) * self.n / (self.n - 1))

    def standardised(self, order: int) -> Floats:
        shift = -self.sums[0,] / self.weight
        terms = (math.comb(order, k) * self.sums[(0,) * k] * shift ** (order - k) for k in range(order + 1))
        return sum(terms) / self.weight / _positive(self.co()) ** (order / 2)

    def least(self, rows: int, value: Floats) -> Floats:
        return np.where(self.n > rows - 0.5, value, np.nan)


@dataclass(frozen=True)
class Formula:
    products: tuple[Product, ...]
    value: Callable[[Moments], Floats]
    family: Family = "other"
    limits: tuple[float, float] = (-math.inf, math.inf)
    growth: float = 0  # the power of the sample size that the value grows with
    arity: int = 1
    variables: tuple[str, ...] | None = None  # SQL over the arguments, where they are not the arguments themselves
    null_is_zero: bool = False  # whether skipping a NULL gives what a zero in its place would
    domain: str | None = None  # what to say if its sums are not finite, where finite values can be the cause

    @property
    def centred(self) -> bool:
        return any(len(product) > 1 for product in self.products)


def _positive(value: Floats) -> Floats:
    return np.where(value > 0, value, np.nan)


def _powers(order: int) -> tuple[Product, ...]:
    return tuple((0,) * k for k in range(order + 1))


def _slope(m: Moments) -> Floats:
    return m.co(0, 1) / _positive(m.co(1, 1))


def _corr(m: Moments) -> Floats:
    return np.clip(m.co(0, 1) / _positive(np.sqrt(m.co(0, 0)) * np.sqrt(m.co(1, 1))), -1, 1)


def _r2(m: Moments) -> Floats:
    return np.where((m.co(0, 0) == 0) & (m.co(1, 1) > 0), 1, _corr(m) ** 2)


def _skewness(m: Moments) -> Floats:
    return m.least(3, m.standardised(3) * np.sqrt(m.n * (m.n - 1)) / (m.n - 2))


def _kurtosis(m: Moments) -> Floats:
    n = m.n
    return m.least(4, (n - 1) * ((n + 1) * m.standardised(4) - 3 * (n - 1)) / ((n - 2) * (n - 3)))


def _coefficients(m: Moments) -> Floats:
    """Least squares of the first variable on the others, intercept first; NaN where they are collinear."""
    xs = range(1, len(m.centres))
    scale = np.stack([np.sqrt(m.co(i, i)) for i in xs], axis=-1)
    gram = np.stack([np.stack([m.co(i, j) for j in xs], axis=-1) for i in xs], axis=-1)
    gram = np.nan_to_num(gram / scale[:, None] / scale[..., None], posinf=0, neginf=0)
    singular = redundant(gram).any(axis=-1)
    gram[singular] = np.eye(len(xs))
    moments = np.stack([m.co(0, i) for i in xs], axis=-1) / scale
    slopes = np.where(singular, np.nan, (np.linalg.solve(gram, moments[..., None])[..., 0] / scale).T)
    return np.vstack([m.mean(0) - sum(slopes[i - 1] * m.mean(i) for i in xs), slopes])


def regression(arity: int) -> Formula:
    products = (p for degree in range(3) for p in combinations_with_replacement(range(arity), degree))
    return Formula(tuple(products), _coefficients, "regression", arity=arity)


UNSIGNED = (0, math.inf)
_PAIR: tuple[Product, ...] = ((), (0,), (1,), (0, 1))
_COUNT = Formula(((),), lambda m: m.weight, "mean", UNSIGNED, growth=1)

FORMULAS: dict[str, Formula] = {
    "count": _COUNT,
    "count_if": Formula(
        ((0,),), lambda m: m.sums[0,], "mean", UNSIGNED, growth=1, variables=("({0} <> 0)::DOUBLE",), null_is_zero=True
    ),
    "sum": Formula(((0,),), lambda m: m.sums[0,], "mean", growth=1, null_is_zero=True),
    "avg": Formula(_powers(1), Moments.mean, "mean"),
    "weighted_avg": Formula(
        ((0,), (1,)), lambda m: m.sums[0,] / m.sums[1,], "mean", arity=2, variables=("{0} * {1}", "{1}")
    ),
    "geomean": Formula(
        _powers(1),
        lambda m: np.exp(m.mean()),
        "mean",
        UNSIGNED,
        variables=("CASE WHEN {0} > 0 THEN ln({0}) WHEN {0} = 0 THEN '-inf' WHEN {0} < 0 THEN 'nan' END",),
        domain="geomean needs finite values above 0, and one 0 makes it 0. Leave the others out with FILTER.",
    ),
    "var_pop": Formula(_powers(2), Moments.co, "spread", UNSIGNED),
    "var_samp": Formula(_powers(2), Moments.sample_co, "spread", UNSIGNED),
    "stddev_pop": Formula(_powers(2), lambda m: np.sqrt(m.co()), "spread", UNSIGNED),
    "stddev_samp": Formula(_powers(2), lambda m: np.sqrt(m.sample_co()), "spread", UNSIGNED),
    "sem": Formula(_powers(2), lambda m: np.sqrt(m.co() / m.n), "spread", UNSIGNED, growth=-0.5),
    "skewness": Formula(_powers(3), _skewness),
    "kurtosis": Formula(_powers(4), _kurtosis),
    "kurtosis_pop": Formula(_powers(4), lambda m: m.standardised(4) - 3, limits=(-2, math.inf)),
    "covar_pop": Formula(_PAIR, lambda m: m.co(0, 1), "spread", arity=2),
    "covar_samp": Formula(_PAIR, lambda m: m.sample_co(0, 1), "spread", arity=2),
    "corr": Formula((*_PAIR, (0, 0), (1, 1)), _corr, limits=(-1, 1), arity=2),
    "regr_count": Formula(((),), _COUNT.value, "mean", UNSIGNED, growth=1, arity=2),
    "regr_avgy": Formula(((), (0,)), Moments.mean, "mean", arity=2),
    "regr_avgx": Formula(((), (1,)), lambda m: m.mean(1), "mean", arity=2),
    "regr_slope": Formula((*_PAIR, (1, 1)), _slope, "regression", arity=2),
    "regr_intercept": Formula((*_PAIR, (1, 1)), lambda m: m.mean(0) - _slope(m) * m.mean(1), "regression", arity=2),
    "regr_r2": Formula((*_PAIR, (0, 0), (1, 1)), _r2, limits=(0, 1), arity=2),
    "regr_syy": Formula(_powers(2), lambda m: m.co() * m.weight, "spread", UNSIGNED, growth=1, arity=2),
    "regr_sxx": Formula(((), (1,), (1, 1)), lambda m: m.co(1, 1) * m.weight, "spread", UNSIGNED, growth=1, arity=2),
    "regr_sxy": Formula(_PAIR, lambda m: m.co(0, 1) * m.weight, "spread", growth=1, arity=2),
}

# Aggregates of the sorted values: how many variables each takes, and the names of its constant shares.
ORDERED: dict[str, tuple[int, tuple[str, ...]]] = {
    "median": (1, ()),
    "quantile_cont": (1, ("share",)),
    "quantile_disc": (1, ("share",)),
    "trimmed_mean": (1, ("share",)),
    "winsorized_mean": (1, ("low", "high")),
    "auc": (2, ()),
}

# The aggregates whose arguments may be given by name.
PARAMETERS = {
    "weighted_avg": ("value", "weight"),
    "quantile_cont": ("x", "quantile"),
    "quantile_disc": ("x", "quantile"),
    "trimmed_mean": ("x", "share"),
    "winsorized_mean": ("x", "low", "high", "nonzero"),
    "auc": ("label", "score"),
}

ALIASES = {
    "count_star": "count",
    "countif": "count_if",
    "mean": "avg",
    "favg": "avg",
    "fsum": "sum",
    "kahan_sum": "sum",
    "sumkahan": "sum",
    "wavg": "weighted_avg",
    "geometric_mean": "geomean",
    "variance": "var_samp",
    "stddev": "stddev_samp",
    "quantile": "quantile_disc",
    "approx_quantile": "quantile_cont",
}

# Aggregates that hang on one row or on which values occur at all. No resample can pass the sample's own.
EXTREMES = """
    any_value approx_count_distinct approx_top_k arbitrary arg_max arg_max_null arg_max_nulls_last arg_min arg_min_null
    arg_min_nulls_last argmax argmin bit_and bit_or bitstring_agg bool_and bool_or first last max max_by min min_by
""".split()

# DuckDB's other aggregates, which it evaluates itself on each resample's rows.
GENERAL = """
    array_agg bit_xor combine_aggr decimal_average entropy group_concat histogram histogram_exact list listagg lttb mad
    mode product reservoir_quantile string_agg sum_no_overflow variant_group_object
""".split()

KNOWN = frozenset({*FORMULAS, *ORDERED, *ALIASES, *EXTREMES, *GENERAL, "ols"})
