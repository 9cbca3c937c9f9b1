"""Times portable_mean on 120 simulated groups of 3,000 rows, beside `ci` from a checkout of duckboot 0.2.0."""

from pathlib import Path

import click

from benchmarks.measure import prepare, process

ROOT = Path(__file__).parents[1]
TARGET = 3
TIMED = """
import sys
from benchmarks.measure import seconds
sys.path.insert(0, sys.argv[1])
import duckdb, duckboot
con = duckdb.connect().execute("SET enable_progress_bar = false").execute(open(sys.argv[2]).read())
con.execute("SELECT setseed(0); CREATE TABLE t AS SELECT range % 120 AS g, -ln(1 - random()) AS x FROM range(360000)")
print(seconds(lambda: duckboot.ci("t", "avg(x)", by="g", connection=con), budget=3))
print(seconds(lambda: con.sql("FROM portable_mean('t', 'x', by := 'g')").fetchall(), budget=3))
"""


@click.command(help=__doc__)
@click.argument("checkout", type=click.Path(exists=True, file_okay=False))
def main(checkout: str) -> None:
    prepare()
    ci, portable = map(float, process("-c", TIMED, checkout, str(ROOT / "sql" / "portable.sql"))[2].split()[-2:])
    click.echo(f"portable_mean {portable:.2f} s, ci {ci:.2f} s: {portable / ci:.1f} times as long (target {TARGET})")
    raise SystemExit(portable > TARGET * ci)


if __name__ == "__main__":
    main()
