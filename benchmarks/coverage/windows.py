"""Coverage where a group is large enough for its values to be rounded away from the quantile, or its scores placed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from benchmarks.coverage.simulation import Data, Target, analysed, bounds, coverage, generator, within

ROWS = 102_000
_AT_A_TIME = 20  # samples
_CORRELATION = 0.2


@dataclass(frozen=True)
class Case:
    name: str
    draw: Callable[[np.random.Generator], Data]
    metric: str
    truth: float
    options: dict[str, Any] = field(default_factory=dict)


def _in_units(count: int) -> Callable[[np.random.Generator], Data]:
    """Lognormal values, whose logarithms are correlated within a unit. The units' sizes are lognormal too."""

    def draw(rng: np.random.Generator) -> Data:
        sizes = rng.lognormal(sigma=0.7, size=count)
        unit = rng.choice(count, ROWS, p=sizes / sizes.sum())
        shared, own = rng.normal(size=(_AT_A_TIME, count))[:, unit], rng.normal(size=(_AT_A_TIME, ROWS))
        return {"x": np.exp(math.sqrt(_CORRELATION) * shared + math.sqrt(1 - _CORRELATION) * own), "unit": unit}

    return draw


def _weighted_arms(rng: np.random.Generator) -> Data:
    shape = (_AT_A_TIME, ROWS)
    return {"x": rng.lognormal(size=shape), "w": rng.lognormal(size=shape), "arm": np.arange(ROWS) % 2}


def _scores(rng: np.random.Generator) -> Data:
    label = rng.random((_AT_A_TIME, ROWS)) < 0.02
    return {"x": rng.normal(size=label.shape) + label, "label": label}


_BY_UNIT = {"unit": "unit"}
CASES = [
    Case("0.999 quantile, 2,000 units", _in_units(2000), "quantile_cont(x, 0.999)", math.exp(ndtri(0.999)), _BY_UNIT),
    Case("Median, 50 units", _in_units(50), "median(x)", 1, _BY_UNIT),
    Case("Difference of weighted winsorized means", _weighted_arms, "winsorized_mean(x, 0, 0.99)", 0, {"weight": "w"}),
    Case("AUC, 2% positives", _scores, "auc(label, x)", float(ndtr(math.sqrt(0.5)))),
]


def windows(scale: float) -> Iterator[Target]:
    rounds = max(round(140 * scale / _AT_A_TIME), 1)
    for case in CASES:
        rng = generator(case.name)
        intervals = np.hstack([bounds(analysed(case.draw(rng), case.metric, **case.options)) for _ in range(rounds)])
        yield within(
            f"{case.name}: coverage in {intervals.shape[1]:,} samples", coverage(intervals, case.truth), 93, 97
        )
