"""Regressions: `ols` and `logistic`, and DuckDB's slope and intercept."""

from collections.abc import Callable, Mapping
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from duckboot.metrics.aggregate import Aggregate, AggregateCall, from_sums
from duckboot.metrics.estimators.models import Link, coefficient_names, read_model_call
from duckboot.metrics.estimators.sums import Formula, Moments, Product, Sums, positive
from duckboot.metrics.estimators.terms import Fault, Term, redundant_predictor_fault
from duckboot.resampling.batch import only_group
from duckboot.resampling.fitting import fit_least_squares, fit_logistic
from duckboot.resampling.leverage import CoefficientInfluence, coefficient_influence, redundant_predictors
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property


def _slope(m: Moments) -> Floats:
    """Return the least-squares slope of variable 0 on variable 1, as regr_slope does; NaN if variable 1 is constant."""
    return m.cov(0, 1) / positive(m.cov(1, 1))


def _intercept(m: Moments) -> Floats:
    return m.mean(0) - _slope(m) * m.mean(1)


def _ols_coefficients(m: Moments) -> Floats:
    """Return the least-squares coefficients of variable 0 on the others, as [coefficient, group, resample].

    The intercept comes first. The normal equations are solved on correlations, so that scale does not matter. A
    resample whose predictors are collinear gets NaN.
    """
    predictors = range(1, len(m.centres))
    scale = np.stack([np.sqrt(m.cov(i, i)) for i in predictors], axis=-1)
    gram = np.stack([np.stack([m.cov(i, j) for j in predictors], axis=-1) for i in predictors], axis=-1)
    gram = np.nan_to_num(gram / scale[..., None, :] / scale[..., None], posinf=0, neginf=0)
    singular = redundant_predictors(gram).any(axis=-1)
    gram[singular] = np.eye(len(predictors))
    with_outcome = np.stack([m.cov(0, i) for i in predictors], axis=-1) / scale
    solved = np.linalg.solve(gram, with_outcome[..., None])[..., 0] / scale
    slopes = np.where(singular, np.nan, np.moveaxis(solved, -1, 0))
    intercept = m.mean(0) - sum(slopes[i - 1] * m.mean(i) for i in predictors)
    return np.concatenate([intercept[None], slopes])


def _ols_formula(arity: int) -> Formula:
    """Return the formula of a regression with this many variables. It sums their products up to the second degree."""
    products = (each for degree in range(3) for each in combinations_with_replacement(range(arity), degree))
    return Formula(tuple(products), _ols_coefficients, "regression", arity=arity)


_ZERO_TOLERANCE = 1e-9  # a cell's mean outcome this small, beside the centre that was added back, is rounding error
_LINE: tuple[Product, ...] = ((), (0,), (1,), (0, 1), (1, 1))
_SLOPE, _INTERCEPT = Formula(_LINE, _slope, "regression", arity=2), Formula(_LINE, _intercept, "regression", arity=2)


class LeastSquares(Sums):
    """The estimator of a regression of variable 0 on the others, from one group's sums.

    A predictor that adds nothing to those before it is left out.
    """

    @cached_property
    def predictors(self) -> list[int]:
        """The positions of the variables that are kept as predictors, which the sample decides once."""
        moments, candidates = self._moments(self._totals), range(1, len(self.centres))
        covariance = only_group(np.array([[moments.cov(i, j) for j in candidates] for i in candidates]))[..., 0]
        return [
            position
            for position, is_dropped in zip(candidates, redundant_predictors(covariance), strict=True)
            if not is_dropped
        ]

    @property
    def _is_ols(self) -> bool:
        """True for `ols`, and False for regr_slope and regr_intercept, which need no squares of the outcome."""
        return (0, 0) in self.term.sums

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        """Return the coefficients as [coefficient, group, resample], with NaN for a predictor that is left out.

        The others are then fitted from the sums that do not involve it.
        """
        if not self._is_ols or len(self.predictors) == len(self.centres) - 1:
            return super().value(sums, resampled, shared)
        kept, moments = [0, *self.predictors], self._moments(sums)
        formula = _ols_formula(len(kept))
        kept_sums = {product: moments.sums[tuple(kept[i] for i in product)] for product in formula.products}
        kept_moments = Moments(kept_sums, tuple(self.centres[i] for i in kept), moments.n)
        values = np.full((len(self.centres), *sums.shape[1:]), np.nan)
        values[kept] = formula.value(kept_moments) if self.predictors else kept_moments.mean()
        return values

    def undefined(self, output: int, name: str) -> Fault | None:
        return redundant_predictor_fault(name) if output and output not in self.predictors else None

    def nonzero(self) -> NDArray[np.bool_]:
        """Return a mask of the cells whose outcomes sum to other than zero. Having few makes the interval rough."""
        moments, centre = self._moments(self._columns), self.centres[0]
        return abs(moments.sums[0,] + centre * moments.weight) > _ZERO_TOLERANCE * abs(centre) * moments.weight

    def coefficients(self, placed: Callable[[Floats], Floats], weights: Floats, counts: Floats) -> CoefficientInfluence:
        """Return each unit's influence on the reported coefficients, from which their standard errors follow.

        `placed` lays the cells' columns out as `weights` and `counts` are. The sums are of centred variables, so a
        contrast turns the intercept at the centres into the one at zero. A predictor that was left out borrows the
        intercept's figures to keep the shape, and its estimate is NaN.
        """
        rows = {product: row for row, product in enumerate(self.term.sums)}
        columns, regressors = only_group(placed(self._columns)), [(), *((each,) for each in self.predictors)]
        gram_rows = np.array([[rows[tuple(sorted(one + other))] for other in regressors] for one in regressors])
        contrasts = np.eye(len(regressors))
        contrasts[0, 1:] = [-self.centres[each].item() for each in self.predictors]
        if self._is_ols:
            contrasts = contrasts[
                [regressors.index((i,)) if (i,) in regressors else 0 for i in range(len(self.centres))]
            ]
        else:
            contrasts = contrasts[-1:] if self.term.formula is _SLOPE else contrasts[:1]
        outcomes = columns[[rows[(0, *each)] for each in regressors]]
        return coefficient_influence(columns, gram_rows, outcomes, contrasts, only_group(weights), only_group(counts))


def _ols(call: AggregateCall) -> Term:
    """Return the term of `ols`, which is made of sums unless it has a factor, whose levels are not yet known."""
    arguments, predictors = read_model_call(call.node)
    if any(each.is_factor for each in predictors):
        return call.fitted(Link(fit_least_squares))
    return call.summed(_ols_formula(len(arguments)), LeastSquares)


def _logistic(call: AggregateCall) -> Term:
    return call.fitted(Link(fit_logistic, is_binary=True))


AGGREGATES = [
    Aggregate(name="ols", term=_ols, in_duckdb=False, outputs=coefficient_names, known_as=("lm", "linear_regression")),
    Aggregate(
        name="logistic",
        term=_logistic,
        in_duckdb=False,
        outputs=coefficient_names,
        contested=True,
        known_as=("logit", "logistic_regression", "logreg", "glm"),
    ),
    Aggregate(name="regr_slope", term=from_sums(_SLOPE, LeastSquares)),
    Aggregate(name="regr_intercept", term=from_sums(_INTERCEPT, LeastSquares)),
]
