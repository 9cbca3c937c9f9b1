"""Times sketches on a simulated month of events, and prints the figures of docs/pipelines.md.

python -m benchmarks.pipeline [ROWS_A_DAY]
"""

import pickle
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

import duckboot
from benchmarks.measure import duration, print_row, reporting_failure, seconds
from duckboot.api.dask import reduced, request_of
from duckboot.cells.sketches.building import sketch_request

DAYS, USERS = 30, 2_000_000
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

    for work, source, job in (
        ("Add a day and read out the month", "sketches", add_and_read),
        ("Read out the month from its rows", "rows", recompute),
    ):
        elapsed = seconds(job)
        row = results[source][0]
        interval = f"{row.difference:.5f} [{row.difference_low:.5f}, {row.difference_high:.5f}]"
        print_row(work, f"{duration(elapsed)}, for a difference of {interval}")


def rate(connection: duckdb.DuckDBPyConnection, file: str, rows: int, id_type: str, threads: int) -> float:
    source = file if id_type == "integer" else f"SELECT * REPLACE ('u' || user_id AS user_id) FROM '{file}'"
    connection.execute(f"SET threads = {threads}")
    return rows / seconds(lambda: duckboot.sketch(source, METRICS, connection=connection, by="day", **DESIGN))


def throughput(connection: duckdb.DuckDBPyConnection, file: str, rows: int, id_type: str) -> None:
    """Print the rows that are sketched in a second."""
    one, two = (rate(connection, file, rows, id_type, threads) for threads in (1, 2))
    print_row(f"Rows a second, {id_type} ids", f"{one:,.0f} on one core, {two:,.0f} on two")


def traffic(connection: duckdb.DuckDBPyConnection, file: str) -> None:
    """Print the bytes that a Dask worker sends for a file."""
    request = request_of(sketch_request(METRICS, {"by": "day", **DESIGN}), connection)
    moved = len(pickle.dumps(reduced(request, file, f"read_parquet('{file}')")))
    print_row("Bytes moved for a file", f"{moved:,}, of the file's {Path(file).stat().st_size:,}")


def main(rows: int) -> None:
    with TemporaryDirectory() as folder, duckdb.connect(f"{folder}/shop.duckdb") as connection:
        duckboot.register(connection).execute("SET threads = 2; SET memory_limit = '4GB'")
        connection.execute("SET enable_progress_bar = false")
        files = simulate(connection, Path(folder), rows)
        print(f"{DAYS} simulated days of {rows:,} rows, {USERS:,} users, DuckDB {duckdb.__version__}")
        print("\n| Work | Result |\n|---|---|")
        with reporting_failure("The nightly readout"):
            nightly(connection, files)
        for id_type in ("integer", "text"):
            with reporting_failure(f"Rows a second, {id_type} ids"):
                throughput(connection, files[0], rows, id_type)
        with reporting_failure("Bytes moved for a file"):
            traffic(connection, files[0])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2_000_000)
