"""What the fast kernels add to an interval's Monte Carlo noise. One sample is analysed under many seeds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.coverage.populations import EXPONENTIAL
from benchmarks.coverage.simulation import Target, analysed, bounds, generator, numbers, within


def _against_exact(name: str, x: np.ndarray, metric: str, runs: int, **options: Any) -> Iterator[Target]:
    data = {"x": np.broadcast_to(x, (runs, *x.shape)), "unit": np.arange(len(x))[:, None]}
    fast, exact = (bounds(analysed(data, metric, exact=each, **options)) for each in (False, True))
    width = np.diff(fast, axis=0).mean() / np.diff(exact, axis=0).mean()
    noise = np.sqrt(fast.var(axis=1).sum() / exact.var(axis=1).sum())
    yield within(f"{name}: width ÷ `exact`", width, 0.98, 1.02, "{:.3f}")
    yield within(f"{name}: the bounds' spread over seeds ÷ `exact`", noise, None, 1.3, "{:.2f}")


def shortcuts(scale: float) -> Iterator[Target]:
    rng, runs = generator("shortcuts"), max(round(150 * scale), 5)
    yield from _against_exact("Shifts, mean of 300", EXPONENTIAL.draw(rng, 300, 1), "avg(x)", runs)
    clustered = EXPONENTIAL.draw(rng, 100, 1) + EXPONENTIAL.draw(rng, 100, 4)
    yield from _against_exact("Bins, median of 100 units", clustered, "median(x)", runs, unit="unit", method="expanded")
    x = EXPONENTIAL.draw(rng, 1, 200_000)
    results = (analysed({"x": x}, "avg(x)", resamples=15_000, seed=seed) for seed in range(runs // 2))
    errors = np.array([numbers(each, "std_error") for each in results]) / (x.std() / np.sqrt(x.size))
    yield within("Pooling, mean of 200,000: standard error ÷ the formula's", errors.mean(), 0.99, 1.01, "{:.3f}")
    yield within("Pooling: its spread over seeds", 100 * errors.std(), None, 1.5)
