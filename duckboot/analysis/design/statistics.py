"""A metric bound to one sample: the statistic that the resampling sees."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from duckboot.metrics.aggregates.quantiles import Quantile
from duckboot.metrics.estimators.terms import Setting
from duckboot.metrics.plan import Metric, Plan
from duckboot.resampling.batch import uniform_or_split
from duckboot.resampling.leverage import CoefficientInfluence
from duckboot.resampling.quantiles import quantile_replicates
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers, concatenate_parts, spans
from duckboot.support.caching import cached_property

_DOUBLING_TOLERANCE = 1e-6  # how nearly a metric must double with its rows, to be taken for a total
_PROPORTION_TOLERANCE = 1e-9  # how nearly two denominators must be in proportion, to count as one
_STEP_IN_ERRORS, _STEP_IN_SIZES = 1e-3, 1e-9  # a numerical derivative's step: small, but well above rounding


class MetricStatistic:
    """A metric on one arm's cells: an estimator for each aggregate (or term) in it, and the expression over them.

    It implements `resampling.design.Statistic`, which describes the members that have no docstring here.
    """

    def __init__(self, plan: Plan, metric: Metric, sample: Sample, setting: Setting) -> None:
        self.plan, self.metric, self.sample, self.setting = plan, metric, sample, setting
        self.estimators = [term.estimator(sample, setting) for term in metric.terms]
        self.names = metric.outputs or self.estimators[0].outputs
        self.linear = all(each.linear for each in self.estimators)

    @cached_property
    def _term_estimates(self) -> list[Floats]:
        """Return each term's estimate, laid out as a single resample: [value, group, 1]."""
        return [each.estimate()[..., None] for each in self.estimators]

    @cached_property
    def estimate(self) -> Floats:
        return self.combined(self._term_estimates)[..., 0]

    @property
    def failure(self) -> str | None:
        """Return why a term has no value, if one knows, as a Python function that raised does."""
        return next((each.failure for each in self.estimators if each.failure), None)

    @property
    def columns(self) -> Floats:
        return self._columns_and_spans[0]

    @cached_property
    def _columns_and_spans(self) -> tuple[Floats, list[slice]]:
        by_term = [estimator.columns() for estimator in self.estimators]
        return concatenate_parts(by_term), spans(map(len, by_term))

    @cached_property
    def _spans(self) -> list[slice]:
        """Return the slice of the sums that belongs to each term. Without columns, only reducing shows their number."""
        if len(self.estimators) == 1:
            return [slice(None)]
        if self.linear:
            return self._columns_and_spans[1]
        return spans(len(estimator.reduced(self.sample.frequencies, None)) for estimator in self.estimators)

    @property
    def width(self) -> int:
        return max(self.sample.length, *(each.width for each in self.estimators), 1)

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        return concatenate_parts([each.reduced(weights, order) for each in self.estimators])

    def shared(self, sums: Floats) -> dict[object, Floats]:
        estimators = zip(self.estimators, self._spans, strict=True)
        return {key: own for each, span in estimators for key, own in each.shared(sums[span]).items()}

    def value(self, sums: Floats, resampled: bool = True, shared: Mapping[object, Floats] | None = None) -> Floats:
        estimators = zip(self.estimators, self._spans, strict=True)
        return self.combined([each.value(sums[span], resampled, shared or {}) for each, span in estimators])

    @cached_property
    def weights(self) -> Floats:
        sample, mass = self.sample, self.plan.mass
        weights = sample.numbers(mass) if mass and mass in sample.cells.numbers else sample.sizes
        return weights if sample.factors is None else weights * sample.factors

    @cached_property
    def masses(self) -> Floats:
        """Return what each cell adds to each distinct denominator, as [denominator, group, cell], or else its weight.

        Denominators that are in proportion count as one. This splits a batch whose groups differ in which those are.

        A cell's share of a denominator is its leverage, from which the effective number of units follows.
        """
        if self.is_total:
            return np.array([self.weights], float)
        distinct: list[Floats] = []
        for position, estimator in enumerate(self.estimators):
            for denominator in estimator.denominators(position in self.metric.divisors):
                if not uniform_or_split(denominator.any(axis=-1)):
                    continue
                if not any(self._in_proportion(denominator, known) for known in distinct):
                    distinct.append(denominator)
        return np.array(distinct or [self.weights], float)

    @cached_property
    def quantiles(self) -> list[Quantile]:
        return [each for each in self.estimators if isinstance(each, Quantile)]

    @cached_property
    def scores(self) -> Floats | None:
        return self.quantiles[0].kernel.scores(self.quantiles[0].share)[None] if self.quantiles else None

    def regression(self, placed: Callable[[Floats], Floats], counts: Floats) -> CoefficientInfluence | None:
        """Return the rows' influence on a regression's coefficients, or None for any other metric.

        An expression over several coefficients combines their influences by its derivatives (the delta method).
        """
        if self.metric.family != "regression":
            return None
        places = [place for place, term in enumerate(self.metric.terms) if term.family]
        fits = [self.estimators[place].coefficients(placed, placed(self.weights), counts) for place in places]
        if self.metric.expression.bare:
            return fits[0]
        slopes = [self._slope(place, fit.influence**2 @ counts[0]) for place, fit in zip(places, fits, strict=True)]
        return CoefficientInfluence.combined(fits, slopes)

    def has_independent_quantiles(self) -> bool:
        """Return whether all the terms are quantiles of the same values, and each value is a unit of its own.

        Their replicates can then be drawn as ranks. This splits a batch whose groups differ in the answer.
        """
        options, quantiles = self.setting.options, self.quantiles
        if len(quantiles) != len(self.estimators) or len(self.metric.columns) > 1:
            return False
        if quantiles[0].points.weights is not None or options.time or options.has_strata:
            return False
        return bool(uniform_or_split(quantiles[0].ecdfs.totals == self.sample.total(self.metric.units)))

    def rank_replicates(self, count: int) -> Floats | None:
        """Return replicates of independent values' quantiles, drawn as order statistics; None for other metrics."""
        if self.setting.options.exact or not self.has_independent_quantiles():
            return None
        wanted = [(each.definition, each.share) for each in self.quantiles]
        drawn = quantile_replicates(wanted, self.quantiles[0].ecdfs, self.setting.seeds, count)
        return self.combined([each[None] for each in drawn])

    @cached_property
    def is_total(self) -> bool:
        """Return whether the metric grows with the sample, as a sum does and an average does not.

        A metric that is evaluated on whole rows, such as a Python function, may not show that in its text. It counts as
        a total if it doubles when every row is doubled.
        """
        if (grows := self.metric.grows(self.setting.evaluator)) or not self.metric.whole_rows:
            return grows
        doubled = self.value(self.reduced(2 * self.sample.frequencies, order=None), resampled=False)[..., 0]
        return bool(((abs(doubled / self.estimate - 2) < _DOUBLING_TOLERANCE) & (self.sample.units > 1)).any())

    def _in_proportion(self, these: Floats, those: Floats) -> bool:
        """Return whether two arrays of [group, cell] differ only by a factor in each group."""
        these, those = (each / np.vecdot(each, self.sample.frequencies)[:, None] for each in (these, those))
        return bool(uniform_or_split((abs(these - those) <= _PROPORTION_TOLERANCE * abs(those)).all(axis=-1)))

    def _slope(self, place: int, variance: Floats) -> float:
        """Return the derivative of the metric's expression with respect to its aggregate at `place`, by differences.

        `regression` uses it to combine the units' influences on several coefficients by the delta method. `variance` is
        that aggregate's sampling variance, and only sets the size of the step.
        """
        step = _STEP_IN_ERRORS * float(np.sqrt(variance[0])) + _STEP_IN_SIZES * abs(self._term_estimates[place].item())
        if step == 0:  # the aggregate is zero and has no variance, so nothing gives a scale
            step = 1
        moved = [np.repeat(term, 2, axis=-1) for term in self._term_estimates]
        moved[place] = self._term_estimates[place] + np.array([step, -step])
        above, below = self.combined(moved).ravel()
        return float(above - below) / (2 * step)

    def combined(self, terms: Sequence[Floats]) -> Floats:
        """Return the metric's values, from those of its terms."""
        expression = self.metric.expression
        return terms[0] if expression.bare else expression.value(terms, self.setting.evaluator)


class TermsStatistic(MetricStatistic):
    """This statistic's values are those of the metric's terms, before its expression combines them."""

    def combined(self, terms: Sequence[Floats]) -> Floats:
        return np.concatenate(terms)
