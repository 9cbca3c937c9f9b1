"""Times sketches on a simulated month of events, and prints the figures of docs/pipelines.md.

python benchmarks/pipeline.py [ROWS_A_DAY]
"""

import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

import duckboot
from duckboot.api.dask import reduced, request_of
from duckboot.cells.sketches.building import sketch_request

DAYS, USERS, PLANNED = 30, 2_000_000, 100e9
METRICS = ["avg(revenue)", "avg(converted)"]
DESIGN = {"unit": "user_id", "variant": "arm"}


def simulate(connection: duckdb.DuckDBPyConnection, folder: Path, rows: int) -> list[str]:
    """A Parquet file for each day. Each row's user is drawn from the same USERS, so users return."""
    files = [str(folder / f"day{day:02}.parquet") for day in range(DAYS)]
    for day, file in enumerate(files):
        connection.execute(f"""
            COPY (
                SELECT
                    DATE '2026-11-01' + {day} AS day,
                    (hash(hash(range, {day})) % {USERS})::BIGINT AS user_id,
                    CASE WHEN hash(hash(user_id, 1)) % 2 = 0 THEN 'control' ELSE 'variant' END AS arm,
                    (hash(hash(range, {day}, 2)) % 20 = 0)::INTEGER AS converted,
                    converted * (hash(hash(range, {day}, 3)) % 10000) / 100 AS revenue
                FROM range({rows})
            ) TO '{file}'
        """)
    return files


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def nightly(connection: duckdb.DuckDBPyConnection, files: list[str]) -> None:
    def sketch_of(file: str) -> str:
        return f"FROM boot_sketch('{file}', {METRICS}, by := 'day', unit := 'user_id', variant := 'arm')"

    connection.execute(f"CREATE TABLE sketches AS {sketch_of(files[0])}")
    for file in files[1:-1]:
        connection.execute(f"INSERT INTO sketches {sketch_of(file)}")
    connection.execute("CHECKPOINT")
    results = {}

    def add_and_read() -> None:
        connection.execute("DELETE FROM sketches WHERE day = DATE '2026-11-30'")
        connection.execute(f"INSERT INTO sketches {sketch_of(files[-1])}")
        results["sketches"] = duckboot.compare("sketches", METRICS, connection=connection, sketched=True, **DESIGN)

    def recompute() -> None:
        month = Path(files[0]).with_name("day*.parquet")
        results["rows"] = duckboot.compare(month, METRICS, connection=connection, progress=lambda _: None, **DESIGN)

    quick, slow = seconds(add_and_read), seconds(recompute, 2)
    print(f"Add a day and read out the month: {quick:.2f} s. Recompute: {slow:.2f} s. Ratio: {slow / quick:.1f}")
    for name, (row, _) in results.items():
        print(f"  from {name}: {row.difference:.5f} [{row.difference_low:.5f}, {row.difference_high:.5f}]")


def rate(connection: duckdb.DuckDBPyConnection, file: str, rows: int, id_type: str, threads: int) -> float:
    source = file if id_type == "integer" else f"SELECT * REPLACE ('u' || user_id AS user_id) FROM '{file}'"
    connection.execute(f"SET threads = {threads}")
    return rows / seconds(lambda: duckboot.sketch(source, METRICS, connection=connection, by="day", **DESIGN), 2)


def main(rows: int) -> None:
    with TemporaryDirectory() as folder, duckdb.connect(f"{folder}/shop.duckdb") as connection:
        duckboot.register(connection).execute("SET threads = 2; SET memory_limit = '4GB'")
        files = simulate(connection, Path(folder), rows)
        print(f"{DAYS} simulated days of {rows:,} rows, {USERS:,} users, DuckDB {duckdb.__version__}")
        nightly(connection, files)
        rates = {}
        for id_type in ("integer", "text"):
            rates[id_type], two = (rate(connection, files[0], rows, id_type, threads) for threads in (1, 2))
            print(f"Rows a second, {id_type} ids: {rates[id_type]:,.0f} on one core, {two:,.0f} on two")
        request = request_of(sketch_request(METRICS, {"by": "day", **DESIGN}), connection)
        moved = len(pickle.dumps(reduced(request, files[0], f"read_parquet('{files[0]}')")))
        print(f"Bytes moved for a file: {moved:,}, of the file's {Path(files[0]).stat().st_size:,}")
        for id_type, one in rates.items():
            hours = PLANNED / one / 3600
            print(f"{PLANNED:,.0f} rows, {id_type} ids: {hours:.1f} core hours, {hours * 60 / 64:.1f} min on 64 cores")
        print(f"In files of 100 million rows: {PLANNED / 1e8 * moved / 1e9:.1f} GB moved to the first merges")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2_000_000)
