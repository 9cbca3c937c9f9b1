"""A metric bound to one sample: the statistic that the resampling sees."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from duckboot.metrics.aggregates.quantiles import Quantile
from duckboot.metrics.plan import Metric, Plan
from duckboot.metrics.terms import Setting
from duckboot.resampling.batch import uniform_or_split
from duckboot.resampling.leverage import CoefficientInfluence
from duckboot.resampling.quantiles import quantile_replicates
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, joined, spans
from duckboot.support.caching import cached_property


class MetricStatistic:
    def __init__(self, plan: Plan, metric: Metric, sample: Sample, setting: Setting) -> None:
        self.plan, self.metric, self.sample, self.setting = plan, metric, sample, setting
        self.estimators = [term.estimator(sample, setting) for term in metric.terms]
        self.names = metric.outputs or self.estimators[0].outputs
        self.linear = all(each.linear for each in self.estimators)
        self._spans: list[slice] = []

    @cached_property
    def terms(self) -> list[Floats]:
        """Each term's estimate, laid out as a single resample."""
        return [each.estimate()[..., None] for each in self.estimators]

    @cached_property
    def estimate(self) -> Floats:
        return self.combined(self.terms)[..., 0]

    @property
    def failure(self) -> str | None:
        return next((each.failure for each in self.estimators if each.failure), None)

    @cached_property
    def columns(self) -> Floats:
        return self._stacked([each.columns() for each in self.estimators])

    @property
    def width(self) -> int:
        return max(self.sample.length, *(each.width for each in self.estimators), 1)

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        return self._stacked([each.reduced(weights, order) for each in self.estimators])

    def shared(self, sums: Floats) -> dict[object, Floats]:
        estimators = zip(self.estimators, self._spans, strict=True)
        return {key: own for each, span in estimators for key, own in each.shared(sums[span]).items()}

    def value(self, sums: Floats, resampled: bool = True, shared: Mapping[object, Floats] | None = None) -> Floats:
        estimators = zip(self.estimators, self._spans, strict=True)
        return self.combined([each.value(sums[span], resampled, shared or {}) for each, span in estimators])

    @property
    def has_leverage(self) -> bool:
        return not self.is_total

    @cached_property
    def weights(self) -> Floats:
        sample, mass = self.sample, self.plan.mass
        weights = sample.numbers(mass) if mass and mass in sample.cells.numbers else sample.sizes
        return weights if sample.factors is None else weights * sample.factors

    @cached_property
    def masses(self) -> Floats:
        found: list[Floats] = []
        for position, estimator in enumerate(self.estimators) if self.has_leverage else ():
            for each in estimator.denominators(position in self.metric.divisors):
                if uniform_or_split(each.any(axis=-1)) and not any(self._in_proportion(each, other) for other in found):
                    found.append(each)
        return np.array(found or [self.weights], float)

    @cached_property
    def quantiles(self) -> list[Quantile]:
        return [each for each in self.estimators if isinstance(each, Quantile)]

    @cached_property
    def scores(self) -> Floats | None:
        return self.quantiles[0].kernel.scores(self.quantiles[0].share)[None] if self.quantiles else None

    def regression(self, placed: Callable[[Floats], Floats], counts: Floats) -> CoefficientInfluence | None:
        if self.metric.family != "regression":
            return None
        places = [place for place, term in enumerate(self.metric.terms) if term.family]
        fits = [self.estimators[place].coefficients(placed, placed(self.weights), counts) for place in places]
        if self.metric.expression.bare:
            return fits[0]
        slopes = [self._slope(place, fit.influence**2 @ counts[0]) for place, fit in zip(places, fits, strict=True)]
        return CoefficientInfluence.combined(fits, slopes)

    @cached_property
    def has_independent_quantiles(self) -> bool:
        """Whether all its terms are quantiles of the same values, and each value is a unit of its own."""
        spec, quantiles = self.setting.spec, self.quantiles
        if len(quantiles) != len(self.estimators) or len(self.metric.columns) > 1:
            return False
        if quantiles[0].points.weights is not None or spec.sampling.time or spec.sampling.strata:
            return False
        return bool(uniform_or_split(quantiles[0].ecdfs.totals == self.sample.total(self.metric.units)))

    def rank_replicates(self, count: int) -> Floats | None:
        if self.setting.spec.inference.exact or not self.has_independent_quantiles:
            return None
        wanted = [(each.definition, each.share) for each in self.quantiles]
        drawn = quantile_replicates(wanted, self.quantiles[0].ecdfs, self.setting.seeds, count)
        return self.combined([each[None] for each in drawn])

    @cached_property
    def is_total(self) -> bool:
        """Whether it grows with the sample. Rows that are evaluated whole show that only by being doubled."""
        if (grows := self.metric.grows(self.setting.evaluator)) or not self.metric.whole_rows:
            return grows
        doubled = self.value(self.reduced(2 * self.sample.frequencies, None), False)[..., 0]
        return bool(((abs(doubled / self.estimate - 2) < 1e-6) & (self.sample.units > 1)).any())

    def _in_proportion(self, these: Floats, those: Floats) -> bool:
        these, those = (each / np.vecdot(each, self.sample.frequencies)[:, None] for each in (these, those))
        return bool(uniform_or_split((abs(these - those) <= 1e-9 * abs(those)).all(axis=-1)))

    def _slope(self, place: int, variance: Floats) -> float:
        """The expression's derivative with respect to one term."""
        step = 1e-3 * float(np.sqrt(variance[0])) + 1e-9 * abs(self.terms[place].item()) or 1
        moved = [each + np.array([step, -step]) * (i == place) for i, each in enumerate(self.terms)]
        above, below = self.combined(moved).ravel()
        return float(above - below) / (2 * step)

    def _stacked(self, parts: list[Floats]) -> Floats:
        self._spans = spans(map(len, parts))
        return joined(parts)

    def combined(self, terms: Sequence[Floats]) -> Floats:
        """The metric, from the values of its terms."""
        expression = self.metric.expression
        return terms[0] if expression.bare else expression.value(terms, self.setting.evaluator)
