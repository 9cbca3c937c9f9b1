"""Queries that are run again on halves: their coverage, their flags, and their time beside the same runs by hand."""

import math
import time
from collections.abc import Iterator

import duckdb
import numpy as np
from scipy import stats

import duckboot
from benchmarks.coverage.simulation import Target

_TRIALS_A_CALL = 250
_PAIRS = 30  # the fewest that a query gets
_DECILES = (1, 5, 9, 10)

CONCENTRATION = f"""
    WITH ranked AS (
        SELECT id, trial, x, ntile(10) OVER w AS decile, row_number() OVER w AS k
        FROM t WINDOW w AS (PARTITION BY trial ORDER BY x))
    SELECT trial, decile, avg(x) AS mean, max(x) AS edge, sum(x) / sum(sum(x)) OVER own AS share,
        (2 * sum(sum(k * x)) OVER own / sum(sum(x)) OVER own - 1) / sum(count(*)) OVER own - 1 AS gini
    FROM ranked GROUP BY trial, decile WINDOW own AS (PARTITION BY trial) QUALIFY decile IN {_DECILES}"""


def truths(sigma: float) -> dict[tuple[str, int], float]:
    """Return the lognormal's own figures, by the query's column and decile."""
    edges = stats.norm.ppf(np.linspace(0, 1, 11))
    shares = np.diff(stats.norm.cdf(edges - sigma))
    found = {("mean", decile): 10 * math.exp(sigma**2 / 2) * shares[decile - 1] for decile in _DECILES}
    found |= {("edge", decile): math.exp(sigma * edges[decile]) for decile in _DECILES[:-1]}
    return found | {("share", 10): shares[-1], ("gini", 10): math.erf(sigma / 2)}


def sample(rng: np.random.Generator, trials: int, size: int, sigma: float) -> duckdb.DuckDBPyConnection:
    ids = np.arange(trials * size)
    values = {"id": ids, "trial": ids // size, "x": rng.lognormal(0, sigma, len(ids))}
    connection = duckdb.connect(config={"threads": 1})
    connection.register("drawn", values).execute("CREATE TABLE t AS FROM drawn")
    return connection


def halves(scale: float) -> Iterator[Target]:
    """Yield the coverage of deciles, a top tenth's share and a Gini, among the samples that get an interval."""
    rng, true = np.random.default_rng(26), truths(1)
    covered: dict[tuple[str, int], list[bool]] = {key: [] for key in true}
    calls = math.ceil(2000 * scale / _TRIALS_A_CALL)
    for seed in range(calls):
        connection = sample(rng, _TRIALS_A_CALL, 2000, 1)
        for row in duckboot.query(CONCENTRATION, unit="id", connection=connection, resamples=_PAIRS, seed=seed):
            if (key := (row.metric, row.decile)) in true and row.low is not None and row.high is not None:
                covered[key].append(row.low <= true[key] <= row.high)
    for (metric, decile), hits in covered.items():
        share = float(np.mean(hits))
        name = "gini" if metric == "gini" else f"{metric} of decile {decile}"
        figure = f"{share:.1%} of {len(hits):,} intervals, from {calls * _TRIALS_A_CALL:,} samples"
        yield Target(name, figure, "92% to 97%", 0.92 <= share <= 0.97)


def halves_flags(scale: float) -> Iterator[Target]:
    """Yield how often the top tenth's share of a small sample with a heavy tail is flagged, and misses unflagged."""
    rng, truth, trials = np.random.default_rng(27), truths(1.5)["share", 10], math.ceil(200 * scale)
    rows = []
    for _ in range(trials):
        result = duckboot.query(CONCENTRATION, unit="id", connection=sample(rng, 1, 200, 1.5), resamples=_PAIRS)
        rows += [row for row in result if (row.metric, row.decile) == ("share", 10)]
    flagged = float(np.mean([bool(row.flags) for row in rows]))
    unwarned = float(np.mean([not row.flags and not row["low"] <= truth <= row["high"] for row in rows]))
    yield Target(f"Flagged, of {trials} samples", f"{flagged:.1%}", "at least 80%", flagged >= 0.8)
    yield Target("Missed with no flag", f"{unwarned:.1%}", "at most 8%", unwarned <= 0.08)


def halves_time(scale: float) -> Iterator[Target]:
    """Yield the processor time of a query by halves, over that of the query and its halves run by hand."""
    small = sample(np.random.default_rng(28), 1, 200, 1)
    duckboot.query(CONCENTRATION, unit="id", connection=small, resamples=_PAIRS)  # the first call imports the package
    for size in (2000, round(300_000 * scale)):
        connection = sample(np.random.default_rng(28), 1, size, 1)
        start = time.process_time()
        pairs = duckboot.query(CONCENTRATION, unit="id", connection=connection)[0].resamples
        middle = time.process_time()
        connection.execute(CONCENTRATION).fetchall()
        for pair in range(pairs):
            for half in (0, 1):
                halved = (
                    f"WITH t AS (FROM main.t WHERE hash(xor(hash(id), {pair})) >> 63 = {half}) FROM ({CONCENTRATION})"
                )
                connection.execute(halved).fetchall()
        ratio = (middle - start) / (time.process_time() - middle)
        yield Target(
            f"{size:,} rows, {pairs} pairs: {middle - start:.1f} s", f"{ratio:.2f}×", "at most 1.3×", ratio <= 1.3
        )
