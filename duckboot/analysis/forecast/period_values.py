"""A metric's value on stretches of one group's series: on each period alone, or on several together."""

import numpy as np

from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.metrics.aggregates.quantiles import Quantile
from duckboot.metrics.estimators.terms import Estimator, Term
from duckboot.resampling.batch import only_group
from duckboot.support.arrays import Floats, Integers

_STEP = 1e-3  # of a central difference


def values_over(statistic: MetricStatistic, starts: Integers, stops: Integers, scale: float = 1) -> Floats:
    """[output, stretch], on the cells from each start to its stop. Sums are multiplied by `scale`."""
    pairs = zip(statistic.metric.terms, statistic.estimators, strict=True)
    terms = [_of_term(statistic, term, estimator, starts, stops, scale)[:, None] for term, estimator in pairs]
    values = statistic.combined(terms)[:, 0]
    return np.where(np.isfinite(values), values, np.nan)


def slopes_over(statistic: MetricStatistic, stretches: Integers, parts: Integers) -> Floats:
    """[output, stretch]: how fast a smooth metric of sums changes with the weight of one part of each stretch.

    Both are given as [start or stop, stretch].
    """
    sums = [(sums_over(each.columns(), *stretches), sums_over(each.columns(), *parts)) for each in statistic.estimators]

    def nudged(step: float) -> Floats:
        pairs = zip(statistic.estimators, sums, strict=True)
        terms = [each.value(whole + step * part, False, {}) for each, (whole, part) in pairs]
        return statistic.combined(terms)[:, 0]

    return (nudged(_STEP) - nudged(-_STEP)) / (2 * _STEP)


def sums_over(columns: Floats, starts: Integers, stops: Integers) -> Floats:
    """Along the last axis."""
    padded = np.concatenate([columns, np.zeros((*columns.shape[:-1], 1))], axis=-1)
    sums = np.add.reduceat(padded, np.column_stack([starts, stops]).ravel(), axis=-1)[..., ::2]
    return np.where(stops > starts, sums, 0)


def _of_term(
    statistic: MetricStatistic, term: Term, estimator: Estimator, starts: Integers, stops: Integers, scale: float
) -> Floats:
    if term.whole_rows:
        cells = np.arange(statistic.sample.length)
        weights = (starts[:, None] <= cells) & (cells < stops[:, None])
        return only_group(estimator.value(estimator.reduced(weights.astype(float), None), False, {}))
    if estimator.points is None and not term.costly:
        return only_group(estimator.value(scale * sums_over(estimator.columns(), starts, stops), False, {}))
    if isinstance(estimator, Quantile) and estimator.points.masses is None:
        return _quantiles(estimator, starts, stops)[None]
    values = np.full((len(estimator.estimate()), len(starts)), np.nan)
    for place in np.flatnonzero(stops > starts):
        statistic.setting.advance(0)
        own = statistic.sample.take(np.arange(starts[place], stops[place])[None])
        values[:, place] = term.estimator(own, statistic.setting).estimate()[:, 0]
    return values


def _quantiles(estimator: Quantile, starts: Integers, stops: Integers) -> Floats:
    """Thirty times as quick as an estimator for each stretch. The points lie in the order of their cells."""
    points, found = estimator.points, np.full(len(starts), np.nan)
    firsts, ends = np.searchsorted(points.owners, [starts, stops])
    filled = np.flatnonzero(ends > firsts)
    ranks: list[Floats] = []

    def noting(positions: Floats) -> Floats:
        ranks.append(positions)
        return positions

    # The definition is run twice: to learn which ranks it reads, and then with the values at those.
    sizes = (ends - firsts)[filled].astype(float)
    estimator.read(sizes, noting)
    stretches = zip(firsts[filled], ends[filled], np.array(ranks, int).T, strict=True)
    values = iter(np.array([np.sort(points.values[first:end])[own] for first, end, own in stretches]).T)
    if len(filled):
        found[filled] = estimator.read(sizes, lambda _: next(values))
    return found
