"""Times portable_mean on 120 simulated groups of 3,000 rows, beside `ci` on the same groups."""

from pathlib import Path

import duckdb

import duckboot
from benchmarks.measure import duration, prepare, print_row, reporting_failure, seconds

MACROS = Path(__file__).parents[1] / "sql" / "portable.sql"


def main() -> None:
    prepare()
    con = duckdb.connect().execute("SET enable_progress_bar = false").execute(MACROS.read_text())
    con.execute("SELECT setseed(0)")
    con.execute("CREATE TABLE t AS SELECT range % 120 AS g, -ln(1 - random()) AS x FROM range(360000)")
    jobs = {
        "portable_mean": lambda: con.sql("FROM portable_mean('t', 'x', by := 'g')").fetchall(),
        "ci": lambda: duckboot.ci("t", "avg(x)", by="g", connection=con),
    }
    print("| 120 groups of 3,000 rows | Time |\n|---|--:|")
    for name, job in jobs.items():
        with reporting_failure(name):
            print_row(f"`{name}`", duration(seconds(job, budget=3)))


if __name__ == "__main__":
    main()
