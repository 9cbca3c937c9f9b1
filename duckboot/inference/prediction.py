"""The range of a metric over a future sample of independent units."""

import math
from dataclasses import replace

import numpy as np

from duckboot.inference import auto, cheap, methods, rule
from duckboot.inference.distribution import Distribution
from duckboot.inference.summary import MetricSummary
from duckboot.resampling.batch import agreed
from duckboot.support.arrays import Floats


def prediction(
    d: Distribution, futures: Floats, summary: MetricSummary, tail: float, size: int, is_total: bool
) -> tuple[str, Floats]:
    """`d` holds the estimate plus each resample's error in predicting its own future sample of `size` units."""
    if summary.events and agreed(summary.events.rarer < rule.FEW_EVENTS):
        return "jeffreys", summary.events.prediction_bounds(size, is_total, tail)
    if d.constant:
        return "percentile", np.array([d.estimate, d.estimate])
    floor, cap = summary.limits or (np.where(np.fmin.reduce(futures, axis=-1) >= 0, 0, -math.inf), math.inf)
    if rule.few_resamples(d.resamples, tail):
        return "cheap", auto.at_most(cheap.curve(d, tail, False).bounds(tail), floor, cap)
    if agreed(auto.near(d.error, d)):
        bounds = auto.widened(d, methods.studentized(d)).bounds(tail)
        if agreed(np.isfinite(bounds).all(axis=0)):
            return "studentized", auto.at_most(bounds, floor, cap)
    bounds = replace(methods.basic(d), levels=methods.expanded(d).levels).bounds(tail)
    return "basic", auto.at_most(bounds, floor, cap)
