"""Whole queries: their coverage, and their errors beside brute force. A call takes many samples, each a `trial`."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

import duckboot
from benchmarks.coverage.shop import QUERIES, BruteForce, composed, shop
from benchmarks.coverage.simulation import RESAMPLES, Target, bounds, coverage, generator, percent, within

Draw = Callable[[np.random.Generator, int], dict[str, Any]]
_TRIALS_A_CALL = 250
_DAYS = 30

SHARE = """
    SELECT trial, sum(x) / sum(sum(x)) OVER (PARTITION BY trial) FROM t GROUP BY trial, kind QUALIFY kind = 0"""
GROWTH = """
    WITH weekly AS (SELECT trial, week, sum(x) AS x FROM t GROUP BY ALL)
    SELECT trial, x / lag(x) OVER (PARTITION BY trial ORDER BY week) - 1 FROM weekly QUALIFY week = 1"""
RETENTION = """
    WITH cohorts AS (SELECT user, trial, min(week) AS cohort FROM t GROUP BY ALL),
    sizes AS (SELECT trial, cohort, count(*) AS size FROM cohorts GROUP BY ALL),
    back AS (SELECT trial, cohort, count(DISTINCT user) AS users FROM t JOIN cohorts USING (user, trial)
             WHERE week = cohort + 1 GROUP BY ALL)
    SELECT trial, users / size FROM back JOIN sizes USING (trial, cohort) WHERE cohort = 0"""
DIFFERENCES = """
    WITH means AS (SELECT trial, user % 2 AS arm, week, avg(x) AS y FROM t GROUP BY ALL)
    SELECT trial, sum(y * (2 * arm - 1) * (2 * week - 1)) FROM means GROUP BY trial"""
CURVE = "SELECT day, avg(avg(x)) OVER (ORDER BY day ROWS 2 PRECEDING) FROM t GROUP BY day"


def orders(rng: np.random.Generator, users: int) -> dict[str, Any]:
    """A user's level of spending holds for all their orders. Kind 0 has 30% of them, and the second week 55%."""
    count = rng.poisson(users)
    user = np.repeat(np.arange(count), rng.poisson(rng.gamma(2, 2, count)))
    x = rng.lognormal(0, 0.6, count)[user] * rng.lognormal(0, 0.5, len(user))
    kind = rng.random(len(user)) > rng.beta(3, 7, count)[user]
    return {"user": user, "kind": kind.astype(int), "week": (rng.random(len(user)) < 0.55).astype(int), "x": x}


def visits(rng: np.random.Generator, users: int) -> dict[str, Any]:
    """Each user starts in one of two weeks, and is back in the next with chance 0.3."""
    count = rng.poisson(users)
    first, back = rng.integers(2, size=count), np.flatnonzero(rng.random(count) < 0.3)
    repeats = 1 + rng.poisson(1, count + len(back))
    user, week = np.append(np.arange(count), back), np.append(first, first[back] + 1)
    return {"user": np.repeat(user, repeats), "week": np.repeat(week, repeats)}


def treated(rng: np.random.Generator, users: int) -> dict[str, Any]:
    """Odd users spend 0.2 more an order in the second week."""
    data = orders(rng, users)
    return data | {"x": data["x"] + 0.2 * (data["user"] % 2) * data["week"]}


CASES: dict[str, tuple[str, Draw, float]] = {
    "share": (SHARE, orders, 0.3),
    "growth rate": (GROWTH, orders, 0.55 / 0.45 - 1),
    "retention rate": (RETENTION, visits, 0.3),
    "difference in differences": (DIFFERENCES, treated, 0.2),
}


def _run(sql: str, table: pa.Table, **options: Any) -> pa.Table:
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.from_arrow(table).create("t")
        return duckboot.query(sql, unit="user", connection=connection, **{"resamples": RESAMPLES, **options}).to_arrow()


def _trials(rng: np.random.Generator, draw: Draw, users: int) -> pa.Table:
    samples = [draw(rng, users) for _ in range(_TRIALS_A_CALL)]
    columns = {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}
    trial = np.repeat(np.arange(len(samples)), [len(each["user"]) for each in samples])
    return pa.table(columns | {"trial": trial, "user": columns["user"] + 100_000 * trial})


def _band_covers(rng: np.random.Generator, seed: int) -> bool:
    """A rolling mean over 30 days, on each of which about 100 of 300 users are active."""
    user, day = np.nonzero(rng.random((300, _DAYS)) < 1 / 3)
    x = 0.6 * rng.normal(size=300)[user] + rng.exponential(size=len(user)) - 1
    table = pa.table({"user": user, "day": day, "x": x})
    low, high = bounds(_run(CURVE, table, simultaneous=True, resamples=2 * RESAMPLES, seed=seed))
    return bool((low <= 0).all() and (high >= 0).all())


def queries(scale: float) -> Iterator[Target]:
    for name, (sql, draw, truth) in CASES.items():
        for users in (60, 500):
            rng, calls = generator(f"queries {name} {users}"), max(round(4 * scale), 1)
            found = np.hstack([bounds(_run(sql, _trials(rng, draw, users), seed=seed)) for seed in range(calls)])
            yield within(f"{name}, {users} users, {found.shape[1]:,} samples", coverage(found, truth), 93, 97)


def query_band(scale: float) -> Iterator[Target]:
    rng, samples = generator("queries band"), round(500 * scale)
    covered = percent([_band_covers(rng, seed) for seed in range(samples)])
    yield within(f"simultaneous band over {_DAYS} points, {samples:,} samples", covered, 93, 97)


def brute_force(scale: float) -> Iterator[Target]:
    """With 400 resamples, brute force's own error has a noise of 3.5%, or more under heavy tails."""
    slow = BruteForce(shop(), round(200 * scale))
    made = [composed(np.random.default_rng(seed)) for seed in range(100, 130)]
    for name, texts in (("as analysts write them", list(QUERIES.values())), ("composed at random", made)):
        results = (duckboot.query(sql, unit="user_id", connection=slow.connection) for sql in texts)
        ratios = np.concatenate(list(map(slow.error_ratios, texts, results)))
        title = f"{len(texts)} queries {name}, {len(ratios):,} errors over brute force's"
        yield within(f"{title}: median", float(np.median(ratios)), 0.95, 1.05, "{:.2f}")
        yield within(f"{title}: least", ratios.min(), 0.85, None, "{:.2f}")
        yield within(f"{title}: most", ratios.max(), None, 1.18, "{:.2f}")


def shares_time(scale: float) -> Iterator[Target]:
    """Yield the processor time of a query of many groups' shares, over that of `ci` on their sums, on one thread."""
    connection = duckdb.connect(config={"threads": 1, "memory_limit": "500MB"})
    options: dict[str, Any] = {"unit": "unit", "connection": connection}

    def times(groups: int) -> tuple[float, float]:
        rng, rows = np.random.default_rng(26), 100 * groups
        units, values = rng.integers(rows // 10, size=rows), rng.exponential(10, rows)
        connection.execute("DROP TABLE IF EXISTS t")
        connection.from_arrow(pa.table({"g": np.arange(rows) % groups, "unit": units, "x": values})).create("t")
        start = time.process_time()
        duckboot.ci("t", "sum(x)", by="g", **options)
        middle = time.process_time()
        duckboot.query("SELECT g, sum(x) / sum(sum(x)) OVER () AS share FROM t GROUP BY g", **options)
        return middle - start, time.process_time() - middle

    times(10)  # the first calls import the package
    for groups in (max(round(size * scale), 10) for size in (1000, 10_000)):
        of_sums, of_shares = times(groups)
        work, ratio = f"Shares of {groups:,} groups: {of_shares:.1f} s, and `ci` {of_sums:.2f} s", of_shares / of_sums
        yield Target(work, f"{ratio:.1f}×", "at most 3×", ratio <= 3)
