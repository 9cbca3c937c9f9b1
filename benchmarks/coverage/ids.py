"""`repeated_id` must stay quiet where rows are independent, and hold the level where an id's rows are alike."""

from collections.abc import Callable, Iterator
from typing import Any

import duckdb
import numpy as np
from scipy import stats

import duckboot
from benchmarks.coverage.simulation import RESAMPLES, Target, generator, percent, within

Draw = Callable[[np.random.Generator], dict[str, Any]]
# Each turns a normal value into an outcome, with the metric that reads it.
OUTCOMES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "normal mean": (lambda z: z, "avg(x)"),
    "lognormal mean": (lambda z: np.exp(2 * z), "avg(x)"),
    "total": (lambda z: z, "sum(x)"),
    "mean of sums": (lambda z: z, "avg(sum(x))"),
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


def unrelated(rows: int, count: int, effect: float = 0, share: float = 0.5) -> Draw:
    """Independent rows, each with one of `count` ids and an arm at random. `effect` is in standard errors."""

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        arm = (rng.random(rows) < share).astype(int)
        z = rng.normal(size=rows) + arm * effect / (rows * share * (1 - share)) ** 0.5
        return {"store_id": rng.integers(count, size=rows), "arm": arm, "x": z}

    return draw


def documents(count: int, questions: int, spread: float) -> Draw:
    """Two equal models answer the same questions, and each has its own skill, of this `spread`, on each document."""

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        arm, document, question = (axis.ravel() for axis in np.indices((2, count, questions)))
        skill = spread * rng.normal(size=(2, count))[arm, document] + rng.normal(size=count)[document] / 2
        return {"doc_id": document, "question": question, "arm": arm, "x": skill + rng.normal(size=len(arm))}

    return draw


def flights(rng: np.random.Generator) -> dict[str, Any]:
    """Independent flights from two airports, which have their own mixes of carriers and destinations."""
    arm, data = rng.integers(2, size=2000), {}
    z = rng.normal(size=len(arm))
    for name, count in (("carrier_id", 12), ("dest_id", 60)):
        mixes = rng.dirichlet(np.ones(count), size=2)
        delays = rng.normal(0, 0.2, count)
        data[name] = np.choose(arm, [rng.choice(count, len(arm), p=mix) for mix in mixes])
        z += delays[data[name]] - (mixes @ delays)[arm]  # so the airports' true means are equal
    return data | {"arm": arm, "x": z}


def raters(rng: np.random.Generator) -> dict[str, Any]:
    """Thirty raters each score thirty items, and raters and items vary as much as the noise does."""
    rater, item = (axis.ravel() for axis in np.indices((30, 30)))
    z = rng.normal(size=30)[rater] + rng.normal(size=30)[item] + rng.normal(size=len(item))
    return {"rater_id": rater, "item_id": item, "x": z}


def stores(likeness: float) -> Draw:
    """Forty stores are assigned to the arms, and each has 25 users of two rows."""

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        user = np.repeat(np.arange(1000), 2)
        z = 1 + likeness * rng.normal(size=40)[user // 25] + rng.normal(size=1000)[user] + rng.normal(size=len(user))
        return {"store_id": user // 25, "user_id": user, "arm": user // 25 % 2, "x": z}

    return draw


def rows_of(name: str, draw: Draw, outcome: str, samples: int, verb: str = "compare", **options: Any) -> list[Any]:
    """Return each sample's result row. A call judges its groups together, so each sample is a call of its own."""
    rng, (shape, metric) = generator(f"ids {name} {outcome} {verb}"), OUTCOMES[outcome]
    if verb == "compare":
        options |= {"variant": "arm", "control": 0}
    rows = []
    with duckdb.connect(config={"threads": 1}) as connection:
        options |= {"resamples": RESAMPLES, "connection": connection}
        for seed in range(samples):
            data = draw(rng)
            rows += getattr(duckboot, verb)(data | {"x": shape(data["x"])}, metric, seed=seed, **options)
    return rows


def ids(scale: float) -> Iterator[Target]:
    """Count the rows that are widened though independent, and the false winners where an id's rows are alike."""
    samples = round(500 * scale)
    healthy = {
        "100 users of 25 unrelated rows": (
            users(100, 25),
            [name for name in OUTCOMES if "sum(" not in OUTCOMES[name][1]],
            "compare",
        ),
        "12 users of 28 unrelated rows": (users(12, 28), ["normal mean"], "compare"),
        "300 uneven users, unrelated rows": (users(300, 5, uneven=True), ["lognormal mean"], "compare"),
        "20 ids in both arms": (unrelated(2000, 20), ["normal mean", "2% share"], "compare"),
        "20 ids in both arms, 50% power": (unrelated(2000, 20, 1.96), ["normal mean"], "compare"),
        "8 ids, split 90/10, 50% power": (unrelated(2000, 8, 1.96, 0.1), ["normal mean"], "compare"),
        "400 ids in both arms, 50% power": (unrelated(2000, 400, 1.96), ["normal mean"], "compare"),
        "ci, 30 users of 20 unrelated rows": (users(30, 20), ["lognormal mean", "2% share"], "ci"),
    }
    pooled: dict[str, list[bool]] = {"no effect": [], "50% power": []}
    for name, (draw, outcomes, verb) in healthy.items():
        for outcome in outcomes:
            rows = rows_of(name, draw, outcome, samples, verb)
            altered = ["repeated_id" in row.flags or (verb == "compare" and row.verdict == "invalid") for row in rows]
            pooled["50% power" if "50% power" in name else "no effect"] += altered
            yield within(f"Widened or invalid: {name}, {outcome}", percent(altered), None, 1)
    for effect, altered in pooled.items():
        highest = 100 * stats.binomtest(sum(altered), len(altered)).proportion_ci().high
        name = f"All with {effect}, {sum(altered)} of {len(altered):,}: the top of the rate's 95% interval"
        yield within(name, highest, None, 1, "{:.2f}%")
    clustered: dict[str, tuple[Draw, str, dict[str, Any]]] = {
        "100 users of 25 rows, correlation 0.5": (users(100, 25, 0.5), "median", {}),
        "300 uneven users, correlation 0.3": (users(300, 5, 0.3, uneven=True), "normal mean", {}),
        "12 users of 28 rows, correlation 0.5": (users(12, 28, 0.5), "normal mean", {}),
        "two models on 40 documents": (documents(40, 50, 0.4), "normal mean", {}),
        "the same, with a list as `unit`": (documents(40, 50, 0.4), "normal mean", {"unit": ["doc_id", "question"]}),
        "the same, barely alike": (documents(40, 50, 0.1), "normal mean", {}),
    }
    for name, (draw, outcome, options) in clustered.items():
        wins = [row.p_value < 0.05 for row in rows_of(name, draw, outcome, samples, **options)]
        yield within(f"False winners: {name}, {outcome}", percent(wins), None, 7)


def more_ids(scale: float) -> Iterator[Target]:
    """Count the misses where ids cut across each other or hold several units, and the verdicts lost on flights."""
    samples = round(500 * scale)
    rows = rows_of("flights", flights, "normal mean", samples)
    widened = percent(["repeated_id" in row.flags for row in rows])
    yield within(
        f"Flights: no verdict (widened: {widened:.1f}%)", percent([row.verdict == "invalid" for row in rows]), None, 1
    )
    yield within("Flights: false winners", percent([row.p_value < 0.05 for row in rows]), None, 7)
    rows = rows_of("raters", raters, "normal mean", samples, "ci")
    yield within("Raters and items: misses", percent([not row.low <= 0 <= row.high for row in rows]), None, 7)
    for outcome in ("mean of sums", "total"):
        rows = rows_of("stores", stores(0.5), outcome, samples, unit="user_id")
        yield within(
            f"False winners: users in stores, {outcome}", percent([row.p_value < 0.05 for row in rows]), None, 7
        )
        rows = rows_of("unrelated stores", stores(0), outcome, samples, unit="user_id")
        yield within(
            f"Widened: unrelated stores, {outcome}", percent(["repeated_id" in row.flags for row in rows]), None, 1
        )
