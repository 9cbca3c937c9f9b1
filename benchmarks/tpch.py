"""python -m benchmarks.tpch DATA QUERIES: what `query` makes of TPC-H's 22 queries, beside brute force.

DATA is a folder from `tpchgen-cli parquet -s 0.02`, and QUERIES has the benchmark's queries as q01.sql to q22.sql.
"""

from functools import partial
from pathlib import Path

import click
import duckdb

from benchmarks.coverage.analysts import RESAMPLES, Case, outcomes
from benchmarks.coverage.schemas import Schema

# Each unit has its tables' columns, and the numbers of the queries for which it is what was sampled.
UNITS = {
    "order": ({"orders": "o_orderkey", "lineitem": "l_orderkey"}, [1, *range(3, 11), 12, 14, 15, *range(17, 22)]),
    "customer": ({"customer": "c_custkey", "orders": "o_custkey"}, [13, 22]),
    "supplier": ({"supplier": "s_suppkey", "partsupp": "ps_suppkey"}, [2, 11, 16]),
}
LISTS = (2, 3, 18, 20)  # these list single units, or have no figure


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("queries", type=click.Path(exists=True, path_type=Path))
@click.option("--resamples", default=RESAMPLES, help="For brute force.")
def main(data: Path, queries: Path, resamples: int) -> None:
    print("| Query | Figures with an interval | Median error over brute force's | Methods and flags, or the refusal |")
    print("|---|--:|--:|---|")
    for name, (unit, numbers) in UNITS.items():
        title = f"{data.name} by {name}"
        cases = [
            Case(title, str(number), (queries / f"q{number:02}.sql").read_text(), number not in LISTS)
            for number in numbers
        ]
        for outcome in outcomes(Schema(partial(_load, data), unit, unit, list(unit.values())), cases, resamples):
            print(outcome, flush=True)


def _load(data: Path) -> duckdb.DuckDBPyConnection:
    """Return a database with a table for each file, less the wide columns of lines that no query reads."""
    connection = duckdb.connect(config={"threads": 1})
    for path in data.glob("*.parquet"):
        connection.read_parquet(str(path)).project("COLUMNS(lambda name: name <> 'l_comment')").create(path.stem)
    return connection


if __name__ == "__main__":
    main()
