"""Pushdown against Postgres's own queries, on simulated events: python -m benchmarks.warehouse URL [CASE ...]

It makes the table duckboot_benchmark in that database if it is not there, and leaves it for the next run.
"""

import sys
import time
from collections.abc import Callable

import psutil
import psycopg

import duckboot
from benchmarks.measure import process

TABLE, ROWS, UNITS = "duckboot_benchmark", 10_000_000, 1_000_000
EVENTS = f"""
    SELECT unit, CASE WHEN hashint8(unit) % 2 = 0 THEN 'control' ELSE 'b' END AS arm, -ln(1 - random()) * 10 AS x
    FROM (SELECT floor(random() * {UNITS})::bigint AS unit FROM generate_series(1, {ROWS})) AS drawn"""
DELTA = f"""
    SELECT arm, count(*), avg(s), avg(n), var_samp(s), var_samp(n), covar_samp(s, n)
    FROM (SELECT arm, sum(x) AS s, count(x)::float8 AS n FROM {TABLE} GROUP BY unit, arm) AS units GROUP BY arm"""
# Each case's metric and options, and the query that Postgres would answer it with alone.
CASES = {
    "by unit": ("avg(x)", {"unit": "unit"}, DELTA),
    "by row": ("avg(x)", {}, f"SELECT arm, count(x), avg(x), var_samp(x) FROM {TABLE} GROUP BY arm"),
    "median by unit": (
        "median(x)",
        {"unit": "unit"},
        f"SELECT arm, percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM {TABLE} GROUP BY arm",
    ),
}


def measured(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds, and the megabytes that this machine received. Keep its network quiet otherwise."""
    start, received = time.perf_counter(), psutil.net_io_counters().bytes_recv
    work()
    return time.perf_counter() - start, (psutil.net_io_counters().bytes_recv - received) / 1e6


def main(url: str, *chosen: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        if connection.execute(f"SELECT to_regclass('{TABLE}')").fetchall() == [(None,)]:
            connection.execute(f"CREATE TABLE {TABLE} AS {EVENTS}")
            connection.execute(f"VACUUM ANALYZE {TABLE}")
        for name in chosen or CASES:
            compare(connection, url, name)


def compare(connection: psycopg.Connection, url: str, name: str) -> None:
    metric, options, own = CASES[name]
    few = f"SELECT * FROM {TABLE} LIMIT 1000"
    duckboot.compare(few, metric, variant="arm", warehouse=connection, **options)  # which loads the libraries
    theirs, _ = measured(lambda: connection.execute(own).fetchall())
    ours, moved = measured(lambda: duckboot.compare(TABLE, metric, variant="arm", warehouse=connection, **options))
    print(f"{name}: Postgres {theirs:.1f} s, duckboot {ours:.1f} s ({ours / theirs:.2f}x), {moved:.1f} MB", flush=True)
    flags = [f"--{option}={value}" for option, value in options.items()]
    shell, peak, _ = process("cli.py", "compare", TABLE, "-m", metric, "--variant=arm", *flags, "--warehouse", url)
    print(f"    from the shell {shell:.1f} s ({shell / theirs:.2f}x), peak {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
