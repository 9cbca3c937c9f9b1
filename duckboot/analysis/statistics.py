"""A metric bound to one sample: the statistic that the resampling sees."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from duckboot.analysis.evaluated import Evaluated
from duckboot.analysis.job import Job
from duckboot.analysis.pieces import Constant, Piece, Regression, Sums, ordered
from duckboot.analysis.samples import Sample
from duckboot.metrics.plan import Metric
from duckboot.metrics.terms import FixedTerm, OrderedTerm, RowsTerm, SumsTerm, Term
from duckboot.resampling.auc import Auc
from duckboot.resampling.ordered import Ordered, by_ranks
from duckboot.resampling.regression import Coefficients
from duckboot.resampling.winsorized import Winsorized
from duckboot.support.arrays import Floats, Integers, joined, spans
from duckboot.support.caching import cached_property

_SORTED = Ordered | Winsorized | Auc


class MetricStatistic:
    def __init__(
        self, job: Job, metric: Metric, sample: Sample, seed: tuple[int, ...], names: tuple[str, ...] | None = None
    ) -> None:
        self.job, self.metric, self.sample, self.seed = job, metric, sample, seed
        self.pieces = [self._piece(term, names) for term in metric.terms]
        self.evaluated = [each for each in self.pieces if isinstance(each, Evaluated)]
        self.names = metric.outputs or (self.evaluated[0].names if self.evaluated else ("",))
        self._spans: list[slice] = []

    def _piece(self, term: Term, names: tuple[str, ...] | None) -> Piece:
        match term:
            case SumsTerm():
                kind = Regression if term.formula.family == "regression" else Sums
                return kind(term, self.sample, bool(self.job.spec.weight))
            case OrderedTerm():
                return ordered(self.job, term, self.sample, self.seed)
            case RowsTerm():
                return Evaluated(self.job, term, self.sample, names)
        assert isinstance(term, FixedTerm)
        return Constant(self.sample.arm_constant(term.value), len(self.sample))

    @cached_property
    def terms(self) -> list[Floats]:
        """Each term's estimate. A distinct count is DuckDB's own, even where the units' counts do not add up to it."""
        return [
            piece.estimate() if (true := self.overcounted(term)) is None else np.array([true])
            for term, piece in zip(self.metric.terms, self.pieces, strict=True)
        ]

    def overcounted(self, term: Term) -> float | None:
        """The true value of a distinct count in which some value spans units."""
        if (
            isinstance(term, SumsTerm)
            and term.distinct
            and self.sample.total(term.rows) > self.sample.arm_constant(term.distinct)
        ):
            return self.sample.arm_constant(term.distinct)
        return None

    @cached_property
    def estimate(self) -> Floats:
        return self._combined(self.terms)[:, 0]

    @cached_property
    def linear(self) -> bool:
        sorts = any(isinstance(each, _SORTED) for each in self.pieces)
        return not self.evaluated and not (sorts and self.job.spec.exact)

    @cached_property
    def columns(self) -> Floats:
        return self._stacked([each.columns() for each in self.pieces])

    @property
    def width(self) -> int:
        sorted_values = (len(each.points.values) for each in self.pieces if isinstance(each, _SORTED))
        return max(len(self.sample), *(each.width for each in self.evaluated), *sorted_values, 1)

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        return self._stacked(
            [
                each.reduced(weights, order) if isinstance(each, Evaluated) else each.reduced(weights)
                for each in self.pieces
            ]
        )

    def shared(self, sums: Floats) -> dict[object, Floats]:
        pieces = zip(self.pieces, self._spans, strict=True)
        return {piece.caps: piece.pool_masses(sums[span]) for piece, span in pieces if isinstance(piece, Winsorized)}

    def value(self, sums: Floats, resampled: bool = True, shared: Mapping[object, Floats] | None = None) -> Floats:
        return self._combined(
            [
                piece.value(sums[span], resampled, shared[piece.caps])
                if shared and isinstance(piece, Winsorized)
                else piece.value(sums[span], resampled)
                for piece, span in zip(self.pieces, self._spans, strict=True)
            ]
        )

    @property
    def has_leverage(self) -> bool:
        return not self.is_total

    @cached_property
    def weights(self) -> Floats:
        mass = self.job.plan.mass
        weights = self.sample.numbers(mass if mass and mass in self.sample.cells else "_size", 1.0)
        return weights if self.sample.factors is None else weights * self.sample.factors

    @cached_property
    def masses(self) -> Floats:
        found: list[Floats] = []
        for position, piece in enumerate(self.pieces) if self.has_leverage else ():
            for each in self._denominators(piece, position in self.metric.divisors):
                if each.any() and not any(
                    np.allclose(each / each.sum(), other / other.sum(), 1e-9, 0) for other in found
                ):
                    found.append(each)
        return np.array(found or [self.weights], float)

    def _denominators(self, piece: Piece, divides: bool) -> list[Floats]:
        match piece:
            case Sums():
                return [] if (own := piece.denominator(divides)) is None else [own]
            case Auc():
                return list(piece.points.tally(piece.positive > 0, 2))
            case Ordered() | Winsorized():
                return [piece.points.cell_masses()]
            case Evaluated():
                return [piece.sizes.astype(float)]
        return []

    @cached_property
    def quantiles(self) -> list[Ordered]:
        return [each for each in self.pieces if isinstance(each, Ordered) and not each.summed]

    @property
    def is_trimmed(self) -> bool:
        """Whether it is a smooth function of trimmed or winsorized means, and perhaps of sums."""
        cut = [each for each in self.pieces if not isinstance(each, Sums | Constant)]
        return (
            self.metric.family == "other" and bool(cut) and all(isinstance(each, Ordered | Winsorized) for each in cut)
        )

    @cached_property
    def scores(self) -> Floats | None:
        return self.quantiles[0].scores(self.quantiles[0].shares[0]) if self.quantiles else None

    def regression(self, placed: Callable[[Floats], Floats], counts: Floats) -> Coefficients | None:
        if self.metric.family != "regression":
            return None
        places = [place for place, piece in enumerate(self.pieces) if isinstance(piece, Regression)]
        fits = [
            each.coefficients(placed, placed(self.weights), counts)
            for each in self.pieces
            if isinstance(each, Regression)
        ]
        if self.metric.expression.bare:
            return fits[0]
        slopes = [self._slope(place, fit.influence**2 @ counts) for place, fit in zip(places, fits, strict=True)]
        return Coefficients.combined(fits, slopes)

    def _slope(self, place: int, variance: Floats) -> float:
        """The expression's derivative with respect to one term."""
        step = 1e-3 * float(np.sqrt(variance[0])) + 1e-9 * abs(float(self.terms[place][0])) or 1
        moved = [each + np.array([step, -step]) * (i == place) for i, each in enumerate(self.terms)]
        above, below = self._combined(moved)[0]
        return float(above - below) / (2 * step)

    @cached_property
    def independent_quantiles(self) -> list[Ordered]:
        """The pieces, if all are quantiles of the same values, and each value is a unit of its own."""
        spec, quantiles = self.job.spec, [each for each in self.pieces if isinstance(each, Ordered)]
        if (
            len(self.metric.quantiles) != len(self.pieces)
            or len(quantiles) != len(self.pieces)
            or len(self.metric.columns) > 1
        ):
            return []
        alone = quantiles[0].points.weights is None and not (spec.time or spec.strata)
        return quantiles if alone and quantiles[0].ecdf.total == self.sample.total(self.metric.units) else []

    def by_ranks(self, rng: np.random.Generator, count: int) -> Floats | None:
        if self.job.spec.exact or not self.independent_quantiles:
            return None
        return self._combined(by_ranks(self.independent_quantiles, rng, count))

    @cached_property
    def is_total(self) -> bool:
        """Whether it grows with the sample. Rows that are evaluated whole show that only by being doubled."""
        if (grows := self.metric.grows(self.job.evaluator)) or not self.evaluated:
            return grows
        doubled = self.value(self.reduced(2 * self.sample.frequencies[None], None), False)[:, 0]
        return bool(((abs(doubled / self.estimate - 2) < 1e-6) & (self.sample.units > 1)).any())

    def _stacked(self, parts: list[Floats]) -> Floats:
        self._spans = spans(map(len, parts))
        return joined(parts)

    def _combined(self, terms: Sequence[Floats]) -> Floats:
        expression = self.metric.expression
        if expression.bare:
            return terms[0] if terms[0].ndim == 2 else terms[0][None]
        return expression.value([each.ravel() for each in terms], self.job.evaluator)[None]
