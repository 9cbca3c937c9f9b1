"""Regressions, survival and the classifier metrics, with 200 units: single rows, or clusters of 1 to 9."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import integrate, stats
from scipy.special import expit

from benchmarks.coverage.simulation import Data, Target, analysed_each, bounds, coverage, generator, within
from duckboot.support.arrays import Floats

UNITS, SAMPLES = 200, 2000
_SHARED = 0.5  # of a draw's variance, among the rows of a cluster
_LEVELS, _SHARES, _EFFECTS = np.array(["a", "b", "c"]), (0.5, 0.3, 0.2), np.array([0, 0.5, -0.4])
_INTERCEPT, _SLOPE = -0.7, 0.8
_POSITIVE, _APART, _CUT = 0.3, 1.5, 0.75  # the share of positives, their scores' mean, and the threshold
_TIMES = (0.2, 0.7, 1.6)

Normals = Callable[[], Floats]  # a standard normal draw for each row, alike within a cluster


@dataclass(frozen=True)
class Case:
    """`truths` has a value for each result row."""

    metrics: list[str]
    columns: Callable[[Normals], Data]
    truths: list[float]


def _predictors(normals: Normals) -> tuple[Data, Floats]:
    x, level = normals(), np.searchsorted(np.cumsum(_SHARES), stats.norm.cdf(normals()))
    return {"x": x, "f": _LEVELS[level]}, _INTERCEPT + _SLOPE * x + _EFFECTS[level]


def _linear(normals: Normals) -> Data:
    """The errors grow with the predictor's distance from its mean."""
    data, mean = _predictors(normals)
    return data | {"y": mean + normals() * (0.5 + abs(data["x"]))}


def _binary(normals: Normals) -> Data:
    data, log_odds = _predictors(normals)
    return data | {"y": stats.norm.cdf(normals()) < expit(log_odds)}


def _lifetimes(normals: Normals) -> Data:
    """Exponential, with a third of them censored."""
    life, watched = (-stats.norm.logcdf(normals()) * mean for mean in (1, 2))
    return {"x": np.minimum(life, watched), "event": life <= watched}


def _probability(score: Floats | float) -> Floats:
    """Of a positive, given its score."""
    return expit(math.log(_POSITIVE / (1 - _POSITIVE)) + _APART * (score - _APART / 2))


def _scores(normals: Normals) -> Data:
    label = normals() < stats.norm.ppf(_POSITIVE)
    score = normals() + _APART * label
    return {"label": label, "x": score, "p": _probability(score)}


def _classifier_truths() -> list[float]:
    def hits(cut: float) -> float:
        return float(_POSITIVE * stats.norm.sf(cut - _APART))

    def picked(cut: float) -> float:
        return float(hits(cut) + (1 - _POSITIVE) * stats.norm.sf(cut))

    def expected(of_score: Callable[[float], float], mean: float) -> float:
        return float(integrate.quad(lambda z: of_score(z + mean) * stats.norm.pdf(z), -8, 8)[0])

    log_loss = -_POSITIVE * expected(lambda x: math.log(_probability(x)), _APART)
    log_loss -= (1 - _POSITIVE) * expected(lambda x: math.log1p(-_probability(x)), 0)
    at_cut = [hits(_CUT) / picked(_CUT), hits(_CUT) / _POSITIVE, 2 * hits(_CUT) / (picked(_CUT) + _POSITIVE)]
    return [*at_cut, log_loss, expected(lambda x: hits(x) / picked(x), _APART)]


def cases() -> list[Case]:
    coefficients = [_INTERCEPT, _SLOPE, *_EFFECTS[1:]]
    at_cut = [f"{name}(label, x > {_CUT}) AS {name}" for name in ("precision_score", "recall_score", "f1_score")]
    of_scores = ["log_loss(label, p) AS log_loss", "average_precision(label, x) AS average_precision"]
    return [
        Case(["ols(y, x, factor(f)) AS ols"], _linear, coefficients),
        Case(["logistic(y, x, factor(f)) AS logistic"], _binary, coefficients),
        Case([f"survival(x, event, {list(_TIMES)}) AS survival"], _lifetimes, [math.exp(-at) for at in _TIMES]),
        Case(at_cut + of_scores, _scores, _classifier_truths()),
    ]


def _sample(case: Case, clustered: bool, rng: np.random.Generator) -> Data:
    unit = np.repeat(np.arange(UNITS), rng.integers(1, 10, UNITS) if clustered else 1)

    def normals() -> Floats:
        return math.sqrt(_SHARED) * rng.normal(size=UNITS)[unit] + math.sqrt(1 - _SHARED) * rng.normal(size=len(unit))

    return case.columns(normals) | {"unit": unit}


def covered(case: Case, clustered: bool, count: int) -> dict[str, float]:
    """For each result row, the percentage of samples whose interval holds the truth. No interval is a miss."""
    rng = generator(f"{case.metrics[0]}, {clustered}")
    samples = [_sample(case, clustered, rng) for _ in range(count)]
    result = analysed_each(samples, case.metrics, **{"unit": "unit"} if clustered else {"independent": True})
    names, intervals = result["metric"].to_pylist(), bounds(result).reshape(2, count, len(case.truths))
    return {names[row]: coverage(intervals[..., row], truth) for row, truth in enumerate(case.truths)}


def models(scale: float) -> Iterator[Target]:
    for case in cases():
        for design, clustered in {"rows": False, "clusters": True}.items():
            for name, share in covered(case, clustered, round(SAMPLES * scale)).items():
                yield within(f"Coverage of {name}, {UNITS} {design}", share, 93, 97)
