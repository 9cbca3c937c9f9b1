"""Finds the extremes and the distinct counts that hide in a metric which we cannot see into.

A resample can lose a row but never gain one, so their replicates all lie on one side of the estimate.
"""

import numpy as np

from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.inference.distribution import Distribution
from duckboot.resampling.batch import only_group
from duckboot.resampling.seeds import Stream

_PROBES = 12
_ENOUGH = 200  # replicates, for the share of them that move to be telling


def hides_extreme(statistic: MetricStatistic, output: int, d: Distribution) -> bool:
    if d.constant or d.defined[0] < 2:
        return False
    ordered = only_group(d.ordered)[: d.defined[0]]
    neither, moved = sorted([(ordered < d.estimate).mean(), (ordered > d.estimate).mean()])
    if neither > 0:
        return False
    # Blocks change a series' order, and with it a metric of the order, on one side only.
    if not statistic.setting.spec.sampling.time:
        if moved == 1 and (len(ordered) >= _ENOUGH or abs(d.bias[0]) > 3 * d.spread[0]):
            return True
        # A resample lacks the largest value 37% of the time.
        if len(ordered) >= _ENOUGH and 0.3 < moved < 0.42:
            return True
    return _ignores_weights(statistic, output, d)


def _ignores_weights(statistic: MetricStatistic, output: int, d: Distribution) -> bool:
    """Whether it hangs only on which rows are there. A quantile of tied values may also move one way, but not so.

    Each probe keeps every row, and gives a few cells half of all the weight: far more uneven than any resample.
    """
    frequencies = statistic.sample.frequencies
    cells, rng = frequencies.shape[1], statistic.setting.seeds.generator(Stream.PROBES)
    heavy = max(cells // 100, 1)
    for _ in range(_PROBES):
        weights = frequencies.copy()
        weights[0, rng.choice(cells, heavy, replace=False)] += np.ceil(frequencies.sum() / heavy)
        value = statistic.value(statistic.reduced(weights, None), False)[output, 0, 0]
        if not abs(value - d.estimate[0]) <= d.tolerance[0]:
            return False
    return True
