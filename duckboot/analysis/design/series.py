"""What the dependence along a metric's series calls for."""

import numpy as np

from duckboot.analysis.design.arms import Arm
from duckboot.resampling.design import Design, SeriesCorrection
from duckboot.resampling.linearisation import Jackknife
from duckboot.resampling.seeds import Stream
from duckboot.resampling.time_series import Blocks, cosine_terms, measure_dependence, measure_persistence
from duckboot.support.arrays import Floats

_SHORT = 5000  # periods up to which the cosine waves may show more variance than the blocks do


def series_of(design: Design, arms: list[Arm], block_length: float | None) -> SeriesCorrection:
    """Suits the most persistent of the outputs' series. The block length is estimated, unless it is given."""
    scheme, periods = design.strata[0].scheme, design.rows
    series = [np.nan_to_num(each) for each in _series(design, arms)]
    found = [measure_dependence(each) for each in series]
    length = block_length or max((each.block_length(scheme) for each in found), default=1)
    length = min(length, max(periods / 2, 1))
    length = length if scheme == "stationary" else max(1, round(length))
    variance_bias = max((each.variance_bias(length) for each in found), default=0)
    slow = measure_persistence(np.array(series or [np.zeros(periods)]))
    terms, bias, inflation = int(slow.terms.min()), float(slow.bias.max()), 1 / (1 - variance_bias)
    if periods <= _SHORT and not arms[0].metric.smooth:
        blocks = Blocks(periods, length, scheme, design.seeds.generator(Stream.RESAMPLES), design.exact, periods)
        for each in series:
            resampled = blocks.covariance(each[None, None], np.ones((1, 1, 1))).item()
            if resampled > 0:
                inflation = max(inflation, bias * (cosine_terms(each, terms) ** 2).sum() / resampled)
    return SeriesCorrection(length, variance_bias, float(slow.periods.min()), terms, bias, inflation)


def _series(design: Design, arms: list[Arm]) -> list[Floats]:
    """What each period adds to the metric or, for two arms, to their difference."""
    if not arms[0].metric.smooth:
        # Their influence is too rough to show the dependence, so their variables stand in.
        members = {member.statistic: member for member in design.members}
        return [
            design.placed(members[arm.statistic], each)
            for arm in arms
            for estimator in arm.statistic.estimators
            for each in estimator.levels()
        ]
    influence = Jackknife(design).centred[0]
    by_arm = influence.reshape(len(arms), -1, design.rows)[:, : len(arms[0].statistic.names)]
    return list(np.tensordot([1, -1, -1, 1][: len(arms)], by_arm, 1))
