"""python -m benchmarks.tpch DATA QUERIES: what `query` makes of TPC-H's 22 queries, beside brute force.

DATA is a folder from `tpchgen-cli parquet -s 0.02`, and QUERIES has the benchmark's queries as q01.sql to q22.sql.
"""

import re
from pathlib import Path

import click
import duckdb
import numpy as np

import duckboot
from benchmarks.coverage.shop import BruteForce

BY_ORDER = {"orders": "o_orderkey", "lineitem": "l_orderkey"}
BY_CUSTOMER = {"customer": "c_custkey", "orders": "o_custkey"}
OF_CUSTOMERS = (13, 22)


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("queries", type=click.Path(exists=True, path_type=Path))
@click.option("--resamples", default=100, help="For brute force.")
def main(data: Path, queries: Path, resamples: int) -> None:
    print("| Query | Unit | Rows | Error over brute force's: least, median, most | Flags, or the refusal |")
    print("|--:|---|--:|---|---|")
    for name, unit in (("order", BY_ORDER), ("customer", BY_CUSTOMER)):
        connection = duckdb.connect(config={"threads": 1})
        for path in data.glob("*.parquet"):
            connection.read_parquet(str(path)).create(path.stem)
        brute_force = BruteForce(connection, resamples, unit, list(unit.values()))
        for number in (each for each in range(1, 23) if (each in OF_CUSTOMERS) == (unit is BY_CUSTOMER)):
            sql = (queries / f"q{number:02}.sql").read_text()
            print(f"| {number} | {name} | {_outcome(brute_force, sql, unit)} |", flush=True)


def _outcome(brute_force: BruteForce, sql: str, unit: dict[str, str]) -> str:
    try:
        result = duckboot.query(sql, unit=unit, connection=brute_force.connection)
    except duckboot.DuckbootError as error:
        return f"| | Refused: {error}"
    flags = ", ".join(sorted({flag for row in result for flag in row.flags}))
    ratios = brute_force.error_ratios(sql, result, re.sub(r"(?i)LIMIT \d+", "", sql))
    shown = ", ".join(f"{each:.2f}" for each in np.quantile(ratios, [0, 0.5, 1])) if len(ratios) else ""
    return f"{len(result)} | {shown} | {flags}"


if __name__ == "__main__":
    main()
