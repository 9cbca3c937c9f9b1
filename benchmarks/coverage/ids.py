"""`repeated_id` must stay quiet where rows are independent, and speak up where an id's rows are alike."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import duckboot
from benchmarks.coverage.simulation import RESAMPLES, Target, generator, percent, within

Draw = Callable[[np.random.Generator], dict[str, Any]]
# Each turns a normal value into an outcome, with the metric that reads it.
OUTCOMES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "normal mean": (lambda z: z, "avg(x)"),
    "lognormal mean": (lambda z: np.exp(2 * z), "avg(x)"),
    "2% share": (lambda z: z > 2.05, "avg(x)"),
    "median": (lambda z: z, "median(x)"),
    "median of ratings": (lambda z: np.round(z + 0.45), "median(x)"),
    "0.95 quantile": (np.exp, "quantile_cont(x, 0.95)"),
}


def users(count: int, each: int, correlation: float = 0, uneven: bool = False) -> Draw:
    """Users who each stay in one arm, and have `correlation` between any two of their rows."""

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        sizes = np.ceil(each * rng.lognormal(-0.5, 1, count)).astype(int) if uneven else each
        user = np.repeat(np.arange(count), sizes)
        z = correlation**0.5 * rng.normal(size=count)[user] + (1 - correlation) ** 0.5 * rng.normal(size=len(user))
        return {"user_id": user, "arm": user % 2, "x": z}

    return draw


def segments(rng: np.random.Generator) -> dict[str, Any]:
    """Countries that differ in level and in effect, a second name for the arm, and a measurement that repeats."""
    country, arm = rng.integers(20, size=2000), rng.integers(2, size=2000)
    z = rng.normal(size=20)[country] + arm * rng.normal(size=20)[country] + rng.normal(size=2000)
    return {"country_id": country, "variant_id": arm + 7, "pages_per_session": np.rint(z), "arm": arm, "x": z}


def alarms(name: str, draw: Draw, outcome: str, samples: int, verb: str = "compare") -> float:
    rng, (shape, metric) = generator(f"ids {name} {outcome} {verb}"), OUTCOMES[outcome]
    options = {"variant": "arm", "control": 0} if verb == "compare" else {}
    flagged = []
    for seed in range(samples):
        data = draw(rng)
        [row] = getattr(duckboot, verb)(
            data | {"x": shape(data["x"])}, metric, resamples=RESAMPLES, seed=seed, **options
        )
        flagged.append("repeated_id" in row.flags)
    return percent(flagged)


def ids(scale: float) -> Iterator[Target]:
    """A call judges its groups together, so each sample is a call of its own."""
    samples = round(500 * scale)
    healthy = {
        "unique ids": (users(1000, 1), ["normal mean"], "compare"),
        "segments that cross arms": (segments, ["normal mean"], "compare"),
        "100 users of 25 unrelated rows": (users(100, 25), list(OUTCOMES), "compare"),
        "12 users of 28 unrelated rows": (users(12, 28), ["normal mean"], "compare"),
        "300 uneven users, unrelated rows": (users(300, 5, uneven=True), ["lognormal mean"], "compare"),
        "ci, 30 users of 20 unrelated rows": (users(30, 20), ["lognormal mean", "2% share"], "ci"),
    }
    for name, (draw, outcomes, verb) in healthy.items():
        for outcome in outcomes:
            yield within(f"repeated_id, {name}, {outcome}", alarms(name, draw, outcome, samples, verb), None, 1)
    clustered = {
        "100 users of 25 rows, correlation 0.1": (users(100, 25, 0.1), "normal mean"),
        "100 users of 25 rows, correlation 0.5": (users(100, 25, 0.5), "median"),
        "1,000 users of 3 rows, correlation 0.3": (users(1000, 3, 0.3), "normal mean"),
        "300 uneven users, correlation 0.3": (users(300, 5, 0.3, uneven=True), "normal mean"),
    }
    for name, (draw, outcome) in clustered.items():
        yield within(f"repeated_id, {name}, {outcome}", alarms(name, draw, outcome, samples // 5), 95, None)
