"""Rows that must hold together: `simultaneous` bands, `max_t` and `prob_best`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
from scipy.special import ndtri

import duckboot
from benchmarks.coverage.simulation import RESAMPLES, Target, analysed, generator, numbers, percent, within
from duckboot.inference.multiplicity import correct_p_values
from duckboot.support.arrays import Floats

POINTS = 30
_CURVES = 50  # in one call, each as a metric of its own


@dataclass(frozen=True)
class Outcome:
    shape: Callable[[Floats], Floats]  # from a standard normal value
    aggregate: str
    truth: float


NORMAL = Outcome(lambda z: z, "avg", 0)
SKEWED = Outcome(np.exp, "avg", float(np.exp(0.5)))
SHARE = Outcome(lambda z: (z > ndtri(0.95)) * 1.0, "avg", 0.05)


def drifting(rng: np.random.Generator, shape: tuple[int, ...], correlation: float) -> Floats:
    """Standard normal values, with that correlation between neighbours along the first axis."""
    z = rng.normal(size=shape)
    for place in range(1, len(z)):
        z[place] = correlation * z[place - 1] + np.sqrt(1 - correlation**2) * z[place]
    return z


def band_coverage(name: str, outcome: Outcome, units: int, correlation: float, curves: int) -> float:
    """With no correlation, each point has units of its own."""
    rng, covered = generator(f"band {name}"), []
    keys = {"point": np.repeat(np.arange(POINTS), units), "user": np.tile(np.arange(units), POINTS)}
    metrics = [f"{outcome.aggregate}(x{each})" for each in range(_CURVES)]
    options: dict[str, Any] = {"unit": "user"} if correlation else {"independent": True}
    with duckdb.connect(config={"threads": 1}) as connection:
        for seed in range(-(-curves // _CURVES)):
            values = outcome.shape(drifting(rng, (POINTS, units, _CURVES), correlation)).reshape(-1, _CURVES)
            data = keys | {f"x{each}": column for each, column in enumerate(values.T.copy())}
            options |= {"by": "point", "simultaneous": True, "resamples": 2 * RESAMPLES, "seed": seed}
            low, high = numbers(duckboot.ci(data, metrics, connection=connection, **options).to_arrow(), "low", "high")
            covered += list(((low <= outcome.truth) & (outcome.truth <= high)).reshape(POINTS, _CURVES).all(axis=0))
    return percent(covered)


# Each has its outcome, its units at a point, the correlation of neighbouring points, and the number of curves.
BANDS = {
    "means of 200, independent": (NORMAL, 200, 0, 250),
    "means of 200 shared units": (NORMAL, 200, 0.9, 250),
    "means of 15 shared units": (NORMAL, 15, 0.9, 150),
    "5% shares of 200 shared units": (SHARE, 200, 0.9, 150),
    "lognormal means of 200, independent": (SKEWED, 200, 0, 150),
    "lognormal means of 30 shared units": (SKEWED, 30, 0.9, 150),
}


def bands(scale: float) -> Iterator[Target]:
    for name, (outcome, units, correlation, curves) in BANDS.items():
        covered = band_coverage(name, outcome, units, correlation, round(curves * scale))
        yield within(f"Band over {POINTS} {name}", covered, 93, 97)


def findings(name: str, outcome: Outcome, units: int, effect: float, samples: int) -> Floats:
    """The percentage of tests in which max_t, and Holm, find anything among 8 metrics that correlate at 0.8."""
    rng, found = generator(f"max_t {name}"), []
    arm, metrics = np.repeat([0, 1], units), [f"{outcome.aggregate}(x{each})" for each in range(8)]
    options: dict[str, Any] = {"variant": "arm", "control": 0, "correction": "max_t", "resamples": RESAMPLES}
    with duckdb.connect(config={"threads": 1}) as connection:
        for seed in range(samples):
            z = 0.8**0.5 * rng.normal(size=len(arm)) + 0.2**0.5 * rng.normal(size=(len(metrics), len(arm)))
            data = {"arm": arm} | {f"x{each}": row for each, row in enumerate(outcome.shape(z + effect * arm))}
            result = duckboot.compare(data, metrics, connection=connection, seed=seed, **options)
            own, adjusted = numbers(result.to_arrow(), "p_value", "p_adjusted")
            found.append([adjusted.min() < 0.05, correct_p_values(own, "holm").min() < 0.05])
    return 100 * np.mean(found, axis=0)


NULLS = {
    "means of 200": (NORMAL, 200),
    "5% shares of 200": (SHARE, 200),
}


def max_t(scale: float) -> Iterator[Target]:
    """The target is 5%, and two standard errors of the simulation."""
    samples = round(150 * scale)
    for name, (outcome, units) in NULLS.items():
        ours, holm = findings(name, outcome, units, 0, samples)
        yield within(f"max_t, false findings, {name} (Holm: {holm:.1f}%)", ours, None, 7.5)
    ours, holm = findings("effect", NORMAL, 200, 0.2, samples // 2)
    yield within(f"max_t, finds an effect of 0.2 deviations, against Holm ({holm:.1f}%)", ours, holm + 1, None)


def prob_best(scale: float) -> Iterator[Target]:
    """Where the true values are drawn at random, the leader should be the best arm as often as it claims."""
    samples, units = round(1000 * scale), 200
    for name in ("means", "rare shares", "models on one test set"):
        rng = generator(f"prob_best {name}")
        data: dict[str, Any] = {"arm": np.arange(3)[:, None], "user": np.arange(units)}
        if name == "rare shares":
            truth = rng.uniform(0, 0.05, (samples, 3, 1))
            data["x"] = (rng.random((samples, 3, units)) < truth) * 1.0
        else:
            truth = rng.normal(0, 0.3, (samples, 3, 1))
            data["x"] = truth + rng.normal(size=(samples, 3, units))
        options: dict[str, Any] = {"independent": True}
        if name == "models on one test set":
            data["x"] += rng.normal(0, 5, (samples, 1, units))
            data["user"] = data["user"] + units * np.arange(samples)[:, None, None]
            options = {"unit": "user"}
        result = analysed(data, "avg(x)", against="all", **options)
        own, controls = numbers(result, "prob_best", "control_prob_best").reshape(2, samples, 3)
        chances = np.column_stack([controls[:, 0], own[:, :2]])
        claimed, right = 100 * chances.max(axis=1).mean(), chances.argmax(axis=1) == truth[..., 0].argmax(axis=1)
        yield within(
            f"prob_best, {name}: the leader is best (claimed: {claimed:.1f}%)", percent(right), claimed - 3, claimed + 3
        )
