"""Pushdown against Postgres's own queries, on simulated events: python -m benchmarks.warehouse URL [CASE ...]

It makes the tables whose names start with duckboot_benchmark if they are not there, and leaves them for the next run.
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
ORDERS, EXPOSURES = f"{TABLE}_orders", f"{TABLE}_exposures"
TABLES = {
    TABLE: EVENTS,
    # Six weeks of orders, and a test that enrols its users over the last four. Each user is logged twice.
    ORDERS: f"""
        SELECT floor(random() * {UNITS})::bigint AS unit, floor(random() * 10)::int AS kind,
            -ln(1 - random()) * 10 AS x, TIMESTAMP '2026-01-01' + i * INTERVAL '42 days' / {ROWS} AS ordered_at
        FROM generate_series(1, {ROWS}) AS i""",
    EXPOSURES: f"""
        SELECT unit::bigint, CASE WHEN hashint8(unit) % 2 = 0 THEN 'control' ELSE 'b' END AS arm,
            TIMESTAMP '2026-01-15' + random() * INTERVAL '28 days' AS seen_at
        FROM generate_series(1, {UNITS}) AS unit, generate_series(1, 2) AS visit""",
}
UNIT_VALUES = [
    f"{aggregate} FILTER (WHERE kind = {kind})" for kind in range(10) for aggregate in ("sum(x)", "count(*)")
]
USERS_VALUES = f"""
    SELECT arm, count(*), {", ".join(f"avg(coalesce(v{i}, 0))" for i in range(len(UNIT_VALUES)))} FROM (
        SELECT arm, {", ".join(f"{value} AS v{i}" for i, value in enumerate(UNIT_VALUES))}
        FROM (SELECT DISTINCT ON (unit) * FROM {EXPOSURES} ORDER BY unit, seen_at) AS firsts
        LEFT JOIN {ORDERS} AS orders ON orders.unit = firsts.unit
            AND ordered_at >= seen_at AND ordered_at < seen_at + INTERVAL '7 days'
        WHERE seen_at + INTERVAL '7 days' <= TIMESTAMP '2026-02-12' GROUP BY firsts.unit, arm
    ) AS users GROUP BY arm"""
# The least that a readout with health checks must ask: the events by hour, and one join that gives the users' values
# together with their events of the day before exposure, and of that day a week earlier.
AGES = {"day": ("-1 day", "0 days"), "week": ("-8 days", "-7 days"), "inside": ("0 days", "7 days")}
AT_AGE = {name: f"ordered_at - seen_at BETWEEN '{start}' AND '{end}'" for name, (start, end) in AGES.items()}
WITH_CHECKS = f"""
    SELECT date_trunc('hour', ordered_at), count(*), count(unit), max(ordered_at) FROM {ORDERS} GROUP BY 1;
    SELECT arm, enrolled, count(*), sum(ln(1 + day_before)), sum(ln(1 + week_before)),
        {", ".join(f"sum(v{i})" for i in range(len(UNIT_VALUES)))}
    FROM (
        SELECT arm, enrolled, count(*) FILTER (WHERE age = 'day') AS day_before,
            count(*) FILTER (WHERE age = 'week') AS week_before,
            {", ".join(f"{value} AS v{i}" for i, value in enumerate(UNIT_VALUES))}
        FROM (
            SELECT unit, arm, seen_at::date AS enrolled, x, CASE WHEN {AT_AGE["inside"]} THEN kind END AS kind,
                CASE WHEN {AT_AGE["day"]} THEN 'day' WHEN {AT_AGE["week"]} THEN 'week' END AS age
            FROM (SELECT DISTINCT ON (unit) * FROM {EXPOSURES} ORDER BY unit, seen_at) AS firsts
            LEFT JOIN {ORDERS} USING (unit) OFFSET 0
        ) AS events GROUP BY unit, arm, enrolled
    ) AS users GROUP BY arm, enrolled"""
# For some cases, the barest SQL that does the work which duckboot adds to Postgres's own query.
FLOORS = {
    "by row": f"SELECT arm, hashtid(ctid) & 8191, count(x), sum(x) FROM {TABLE} GROUP BY 1, 2",
    "readout": WITH_CHECKS,
}
LOGS = {"assignments": EXPOSURES, "unit": "unit", "exposed_at": "seen_at", "event_time": "ordered_at"}
# Each case's table, metrics and options, and the query that Postgres would answer it with alone.
CASES = {
    "by unit": (TABLE, ["avg(x)"], {"unit": "unit"}, DELTA),
    "by row": (TABLE, ["avg(x)"], {}, f"SELECT arm, count(x), avg(x), var_samp(x) FROM {TABLE} GROUP BY arm"),
    "median by unit": (
        TABLE,
        ["median(x)"],
        {"unit": "unit"},
        f"SELECT arm, percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM {TABLE} GROUP BY arm",
    ),
    "readout": (ORDERS, [f"avg({value})" for value in UNIT_VALUES], LOGS | {"metric_window": "7 days"}, USERS_VALUES),
}


def measured(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds, and the megabytes that this machine received. Keep its network quiet otherwise."""
    start, received = time.perf_counter(), psutil.net_io_counters().bytes_recv
    work()
    return time.perf_counter() - start, (psutil.net_io_counters().bytes_recv - received) / 1e6


def main(url: str, *chosen: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        for table, rows in TABLES.items():
            if connection.execute(f"SELECT to_regclass('{table}')").fetchall() == [(None,)]:
                connection.execute(f"CREATE TABLE {table} AS {rows}")
                connection.execute(f"VACUUM ANALYZE {table}")
        for name in chosen or CASES:
            compare(connection, url, name)


def compare(connection: psycopg.Connection, url: str, name: str) -> None:
    table, metrics, options, own = CASES[name]
    few = f"SELECT * FROM {TABLE} LIMIT 1000"
    duckboot.compare(few, "avg(x)", variant="arm", warehouse=connection)  # which loads the libraries
    theirs, _ = measured(lambda: connection.execute(own).fetchall())
    ours, moved = measured(lambda: duckboot.compare(table, metrics, variant="arm", warehouse=connection, **options))
    print(f"{name}: Postgres {theirs:.1f} s, duckboot {ours:.1f} s ({ours / theirs:.2f}x), {moved:.1f} MB", flush=True)
    if name in FLOORS:
        floor, _ = measured(lambda: connection.execute(FLOORS[name]).fetchall())
        print(f"    the same work by hand {floor:.1f} s ({floor / theirs:.2f}x)", flush=True)
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    flags += [f"--metric={metric}" for metric in metrics]
    shell, peak, _ = process("cli.py", "compare", table, "--variant=arm", *flags, "--warehouse", url)
    print(f"    from the shell {shell:.1f} s ({shell / theirs:.2f}x), peak {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
