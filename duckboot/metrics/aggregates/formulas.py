"""The aggregates that are made of sums. A new one is an entry in `FORMULAS`."""

import math

import numpy as np

from duckboot.metrics.aggregate import ANY, UNSIGNED, Aggregate, Range, always, from_sums, within_values
from duckboot.metrics.estimators.sums import COUNT, MEAN, SUM, Formula, Moments, Product, positive
from duckboot.support.arrays import Floats


def _powers(order: int) -> tuple[Product, ...]:
    """Return the products that sum the first variable's powers, from 0 up to this order."""
    return tuple((0,) * k for k in range(order + 1))


def _corr(m: Moments) -> Floats:
    return np.clip(m.cov(0, 1) / positive(np.sqrt(m.cov(0, 0)) * np.sqrt(m.cov(1, 1))), -1, 1)


def _r2(m: Moments) -> Floats:
    """Return the squared correlation.

    As in SQL's regr_r2, it is 1 where the outcome is constant and the predictor is not.
    """
    return np.where((m.cov(0, 0) == 0) & (m.cov(1, 1) > 0), 1, _corr(m) ** 2)


def _skewness(m: Moments) -> Floats:
    """Return the sample skewness that DuckDB gives: G1 of Joanes and Gill (1998)."""
    return m.nan_below(3, m.standardised(3) * np.sqrt(m.n * (m.n - 1)) / (m.n - 2))


def _kurtosis(m: Moments) -> Floats:
    """Return the sample excess kurtosis that DuckDB gives: G2 of Joanes and Gill (1998)."""
    n = m.n
    return m.nan_below(4, (n - 1) * ((n + 1) * m.standardised(4) - 3 * (n - 1)) / ((n - 2) * (n - 3)))


_PAIR: tuple[Product, ...] = ((), (0,), (1,), (0, 1))

FORMULAS: dict[str, Formula] = {
    "count": COUNT,
    "count_if": Formula(
        ((0,),), lambda m: m.sums[0,], "mean", UNSIGNED, growth=1, variables=("({0} <> 0)::DOUBLE",), null_is_zero=True
    ),
    "sum": SUM,
    "avg": MEAN,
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
    "var_pop": Formula(_powers(2), Moments.cov, "spread", UNSIGNED),
    "var_samp": Formula(_powers(2), Moments.sample_cov, "spread", UNSIGNED),
    "stddev_pop": Formula(_powers(2), lambda m: np.sqrt(m.cov()), "spread", UNSIGNED),
    "stddev_samp": Formula(_powers(2), lambda m: np.sqrt(m.sample_cov()), "spread", UNSIGNED),
    "sem": Formula(_powers(2), lambda m: np.sqrt(m.cov() / m.n), "spread", UNSIGNED, growth=-0.5),
    "skewness": Formula(_powers(3), _skewness),
    "kurtosis": Formula(_powers(4), _kurtosis),
    "kurtosis_pop": Formula(_powers(4), lambda m: m.standardised(4) - 3, limits=(-2, math.inf)),
    "covar_pop": Formula(_PAIR, lambda m: m.cov(0, 1), "spread", arity=2),
    "covar_samp": Formula(_PAIR, lambda m: m.sample_cov(0, 1), "spread", arity=2),
    "corr": Formula((*_PAIR, (0, 0), (1, 1)), _corr, limits=(-1, 1), arity=2),
    "regr_count": Formula(((),), COUNT.value, "mean", UNSIGNED, growth=1, arity=2),
    "regr_avgy": Formula(((), (0,)), Moments.mean, "mean", arity=2),
    "regr_avgx": Formula(((), (1,)), lambda m: m.mean(1), "mean", arity=2),
    "regr_r2": Formula((*_PAIR, (0, 0), (1, 1)), _r2, limits=(0, 1), arity=2),
    "regr_syy": Formula(_powers(2), lambda m: m.cov() * m.weight, "spread", UNSIGNED, growth=1, arity=2),
    "regr_sxx": Formula(((), (1,), (1, 1)), lambda m: m.cov(1, 1) * m.weight, "spread", UNSIGNED, growth=1, arity=2),
    "regr_sxy": Formula(_PAIR, lambda m: m.cov(0, 1) * m.weight, "spread", growth=1, arity=2),
}

_ALIASES = {
    "count": ("count_star",),
    "count_if": ("countif",),
    "sum": ("fsum", "kahan_sum", "sumkahan"),
    "avg": ("mean", "favg"),
    "weighted_avg": ("wavg",),
    "geomean": ("geometric_mean",),
    "var_samp": ("variance",),
    "stddev_samp": ("stddev",),
}


def _limits_of_sum(values: Range) -> Range:
    """Return the range of a sum, which keeps its values' sign and is otherwise unbounded."""
    return 0 if values[0] >= 0 else ANY[0], 0 if values[1] <= 0 else ANY[1]


AGGREGATES = [
    Aggregate(
        name=name,
        term=from_sums(formula),
        aliases=_ALIASES.get(name, ()),
        parameters=("value", "weight") if name == "weighted_avg" else (),
        limits={"avg": within_values, "sum": _limits_of_sum}.get(name, always(formula.limits)),
        growth=formula.growth,
    )
    for name, formula in FORMULAS.items()
]
