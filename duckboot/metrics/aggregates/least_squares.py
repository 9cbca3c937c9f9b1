"""Least squares: `ols`, and DuckDB's slope and intercept."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from duckboot.metrics.aggregate import Aggregate, Call
from duckboot.metrics.models import Link
from duckboot.metrics.moments import Formula, Moments, Product, positive
from duckboot.metrics.predictors import coefficient_names, written
from duckboot.metrics.sums import Sums
from duckboot.metrics.terms import Fault, Term, left_out
from duckboot.resampling.batch import only_group
from duckboot.resampling.fitting import fit_least_squares
from duckboot.resampling.leverage import CoefficientInfluence, coefficient_influence, redundant_predictors
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property


def _slope(m: Moments) -> Floats:
    return m.co(0, 1) / positive(m.co(1, 1))


def _intercept(m: Moments) -> Floats:
    return m.mean(0) - _slope(m) * m.mean(1)


def _fitted(m: Moments) -> Floats:
    """Least squares of the first variable on the others, intercept first; NaN where they are collinear."""
    xs = range(1, len(m.centres))
    scale = np.stack([np.sqrt(m.co(i, i)) for i in xs], axis=-1)
    gram = np.stack([np.stack([m.co(i, j) for j in xs], axis=-1) for i in xs], axis=-1)
    gram = np.nan_to_num(gram / scale[..., None, :] / scale[..., None], posinf=0, neginf=0)
    singular = redundant_predictors(gram).any(axis=-1)
    gram[singular] = np.eye(len(xs))
    moments = np.stack([m.co(0, i) for i in xs], axis=-1) / scale
    solved = np.linalg.solve(gram, moments[..., None])[..., 0] / scale
    slopes = np.where(singular, np.nan, np.moveaxis(solved, -1, 0))
    intercept = m.mean(0) - sum(slopes[i - 1] * m.mean(i) for i in xs)
    return np.concatenate([intercept[None], slopes])


def _of_several(arity: int) -> Formula:
    products = (each for degree in range(3) for each in combinations_with_replacement(range(arity), degree))
    return Formula(tuple(products), _fitted, "regression", arity=arity)


_LINE: tuple[Product, ...] = ((), (0,), (1,), (0, 1), (1, 1))
_SLOPE, _INTERCEPT = Formula(_LINE, _slope, "regression", arity=2), Formula(_LINE, _intercept, "regression", arity=2)


class LeastSquares(Sums):
    """Variable 0 on the others, in one group. A predictor that adds nothing to those before it is left out."""

    @cached_property
    def predictors(self) -> list[int]:
        moments, every = self._moments(self._totals), range(1, len(self.centres))
        covariance = only_group(np.array([[moments.co(i, j) for j in every] for i in every]))[..., 0]
        return [
            each for each, is_dropped in zip(every, redundant_predictors(covariance), strict=True) if not is_dropped
        ]

    @property
    def _is_ols(self) -> bool:
        return (0, 0) in self.term.sums

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        if not self._is_ols or len(self.predictors) == len(self.centres) - 1:
            return super().value(sums, resampled, shared)
        kept, moments = [0, *self.predictors], self._moments(sums)
        formula = _of_several(len(kept))
        own = {product: moments.sums[tuple(kept[i] for i in product)] for product in formula.products}
        fewer = Moments(own, tuple(self.centres[i] for i in kept), moments.n)
        values = np.full((len(self.centres), *sums.shape[1:]), np.nan)
        values[kept] = formula.value(fewer) if self.predictors else fewer.mean()
        return values

    def undefined(self, output: int, name: str) -> Fault | None:
        return left_out(name) if output and output not in self.predictors else None

    def nonzero(self) -> NDArray[np.bool_]:
        moments, centre = self._moments(self._columns), self.centres[0]
        return abs(moments.sums[0,] + centre * moments.weight) > 1e-9 * abs(centre) * moments.weight

    def coefficients(self, placed: Callable[[Floats], Floats], weights: Floats, counts: Floats) -> CoefficientInfluence:
        """A predictor that was left out gets the figures of the intercept, and no estimate to go with them."""
        rows = {product: row for row, product in enumerate(self.term.sums)}
        columns, terms = only_group(placed(self._columns)), [(), *((each,) for each in self.predictors)]
        places = np.array([[rows[tuple(sorted(one + other))] for other in terms] for one in terms])
        contrasts = np.eye(len(terms))
        contrasts[0, 1:] = [-self.centres[each].item() for each in self.predictors]
        if self._is_ols:
            contrasts = contrasts[[terms.index((i,)) if (i,) in terms else 0 for i in range(len(self.centres))]]
        else:
            contrasts = contrasts[-1:] if self.term.formula is _SLOPE else contrasts[:1]
        outcomes = columns[[rows[(0, *each)] for each in terms]]
        return coefficient_influence(columns, places, outcomes, contrasts, only_group(weights), only_group(counts))


def _line(formula: Formula, call: Call) -> Term:
    return call.summed(formula, LeastSquares)


def _ols(call: Call) -> Term:
    arguments, predictors = written(call.node)
    if any(each.is_factor for each in predictors):
        return call.fitted(Link(fit_least_squares))
    return call.summed(_of_several(len(arguments)), LeastSquares)


AGGREGATES = [
    Aggregate(name="ols", term=_ols, in_duckdb=False, outputs=coefficient_names, known_as=("lm", "linear_regression")),
    Aggregate(name="regr_slope", term=partial(_line, _SLOPE)),
    Aggregate(name="regr_intercept", term=partial(_line, _INTERCEPT)),
]
