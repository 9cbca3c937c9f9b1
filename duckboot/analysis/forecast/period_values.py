"""A metric's value on stretches of one group's series: on each period alone, or on several together."""

import numpy as np

from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.metrics.aggregates.quantiles import Quantile
from duckboot.metrics.estimators.terms import Estimator, Term
from duckboot.resampling.batch import only_group
from duckboot.support.arrays import Floats, Integers


def values_over(statistic: MetricStatistic, starts: Integers, stops: Integers, scale: float) -> Floats:
    """Return the metric on the cells from each start to its stop, as [output, stretch]. `scale` multiplies sums."""
    pairs = zip(statistic.metric.terms, statistic.estimators, strict=True)
    terms = [_term_values(statistic, term, estimator, starts, stops, scale)[:, None] for term, estimator in pairs]
    values = statistic.combined(terms)[:, 0]
    return np.where(np.isfinite(values), values, np.nan)


def sums_over(columns: Floats, starts: Integers, stops: Integers) -> Floats:
    """Return the sums from each start to its stop along the last axis, as [..., stretch]."""
    padded = np.concatenate([columns, np.zeros((*columns.shape[:-1], 1))], axis=-1)
    sums = np.add.reduceat(padded, np.column_stack([starts, stops]).ravel(), axis=-1)[..., ::2]
    return np.where(stops > starts, sums, 0)


def _term_values(
    statistic: MetricStatistic, term: Term, estimator: Estimator, starts: Integers, stops: Integers, scale: float
) -> Floats:
    """Return one aggregate of the metric on each stretch of cells, as [output, stretch], by the quickest way it has."""
    if term.whole_rows:
        cells = np.arange(statistic.sample.length)
        weights = (starts[:, None] <= cells) & (cells < stops[:, None])
        return only_group(estimator.value(estimator.reduced(weights.astype(float), None), False, {}))
    if estimator.points is None and not term.costly:
        return only_group(estimator.value(scale * sums_over(estimator.columns(), starts, stops), False, {}))
    values = np.full((len(estimator.estimate()), len(starts)), np.nan)
    for stretch in np.flatnonzero(stops > starts):
        statistic.setting.advance(0)
        start, stop = starts[stretch], stops[stretch]
        if isinstance(estimator, Quantile) and estimator.points.masses is None:
            values[:, stretch] = _quantile(estimator, start, stop)
        else:
            sample = statistic.sample.take(np.arange(start, stop)[None])
            values[:, stretch] = term.estimator(sample, statistic.setting).estimate()[:, 0]
    return values


def _quantile(estimator: Quantile, start: int, stop: int) -> Floats | float:
    """Return the quantile of a stretch of cells, far sooner than a new estimator would. Points are in cell order."""
    first, end = np.searchsorted(estimator.points.owners, [start, stop])
    if end == first:
        return np.nan
    ordered = np.sort(estimator.points.values[first:end])
    return estimator.read(np.array([len(ordered)], float), lambda ranks: ordered[ranks.astype(int)])
