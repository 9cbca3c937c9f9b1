"""Times 20 metrics with windows and a pre-period on simulated logs, against a query written by hand.

python -m benchmarks.logs FOLDER [JOB ...]
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb

import duckboot

EVENTS, USERS, DAYS = 20_000_000, 1_000_000, 28
START = "TIMESTAMP '2026-11-02'"
KINDS = ("view", "search", "cart", "buy", "share")
# Each metric's aggregate for one user, the events that it takes, and the days of its window.
VALUES = [
    (value, f"kind = '{kind}'", days)
    for kind in KINDS
    for value, days in [("sum(amount)", 7), ("count(1)", 7), ("sum(seconds)", 3), ("max(amount > 10)", 1)]
]


def simulated(folder: Path) -> tuple[str, str]:
    """Events over the test and as long before it, and a log that sees each user one and a half times."""
    uniform = [f"(((hash(hash(i, {k})) >> 11) + 0.5) / 2 ** 53)" for k in range(5)]
    queries = {
        "log-events": f"""
            SELECT floor({uniform[0]} * {USERS})::BIGINT AS user_id,
                {START} + to_seconds(floor((2 * i / {EVENTS} - 1) * {DAYS} * 86400)) AS happened_at,
                {list(KINDS)}[1 + floor({uniform[1]} * {len(KINDS)})::INT] AS kind,
                round(-ln({uniform[2]}) * (5 + user_id % 10), 2) AS amount, ceil(-ln({uniform[3]}) * 30)::INT AS seconds
            FROM range({EVENTS}) AS t(i)""",
        "log-exposures": f"""
            SELECT i % {USERS} AS user_id, if(hash(hash(user_id, 9)) % 2 = (i % 499 > 0)::INT, 'b', 'control') AS arm,
                {START} + to_seconds(floor({uniform[4]} * {DAYS} * 86400)) AS seen_at
            FROM range({USERS * 3 // 2}) AS t(i)""",
    }
    paths = [folder / f"{name}-{EVENTS}.parquet" for name in queries]
    for path, query in zip(paths, queries.values(), strict=True):
        if not path.exists():
            duckdb.execute(f"COPY ({query}) TO '{path}.part' (FORMAT parquet)")
            Path(f"{path}.part").rename(path)
    return str(paths[0]), str(paths[1])


def by_hand(events: str, exposures: str) -> object:
    """Each user's 20 values, and the same before exposure. It stops short of any statistics."""
    items = []
    for value, chosen, days in VALUES:
        inside = f"happened_at >= seen_at AND happened_at < seen_at + INTERVAL {days} DAY"
        closed = f"seen_at + INTERVAL {days} DAY <= (FROM latest)"
        # CASE is far faster here than FILTER.
        after, before = (
            f"coalesce({value.replace('(', f'(CASE WHEN {chosen} AND {period} THEN ')[:-1]} END)::DOUBLE, 0)"
            for period in (inside, "happened_at < seen_at")
        )
        items += [f"CASE WHEN {closed} THEN {after} END", before]
    return duckdb.connect().execute(f"""
        CREATE TABLE per_user AS
        WITH latest AS (SELECT max(happened_at) FROM '{events}'),
        users AS (
            SELECT user_id, min(seen_at) AS seen_at, min(arm) AS arm FROM '{exposures}'
            GROUP BY user_id HAVING min(arm) = max(arm)
        )
        SELECT users.user_id, arm, {", ".join(items)}
        FROM users LEFT JOIN '{events}' AS e ON e.user_id = users.user_id
            AND happened_at >= seen_at - INTERVAL {DAYS} DAY AND happened_at < seen_at + INTERVAL 7 DAY
        GROUP BY users.user_id, arm, seen_at
    """)


def compared(events: str, exposures: str, **options: object) -> object:
    metrics = [f"avg({value} FILTER ({chosen})) AS m{i}" for i, (value, chosen, _) in enumerate(VALUES)]
    windows = {f"m{i}": f"{days} days" for i, (*_, days) in enumerate(VALUES)}
    design = {"unit": "user_id", "variant": "arm", "exposed_at": "seen_at", "event_time": "happened_at"}
    options = design | {"metric_window": windows, "pre_period": f"{DAYS} days", "as_of": "2026-11-30"} | options
    return duckboot.compare(events, metrics, assignments=exposures, **options)


def many_tests(events: str, exposures: str) -> object:
    """Twelve experiments in one log, each of which exposes its own random quarter of the users."""
    log = f"FROM '{exposures}', range(12) AS tests(test) WHERE hash(hash(user_id, test, 'in')) % 4 = 0"
    return compared(events, log, experiment="test")


JOBS: dict[str, Callable[[str, str], object]] = {
    "hand": by_hand,
    "compare": compared,
    "experiments": many_tests,
    "looks": partial(compared, sequential=f"{DAYS} days"),
}

if __name__ == "__main__":
    files = simulated(Path(sys.argv[1]))
    for name in sys.argv[2:] or JOBS:
        start, used = time.perf_counter(), time.process_time()
        JOBS[name](*files)
        print(f"{name}: {time.perf_counter() - start:.1f} s, {time.process_time() - used:.1f} s of CPU")
