"""Times every feature through Python, SQL and the command line, at three sizes, with peak memory.

Each figure comes from a process of its own, with default resamples. Python and SQL times are of a second call, unless
the first takes over a second; the command's include start-up. A dash marks an interface that lacks the feature.
"""

import json
import os
import re
import tempfile
from pathlib import Path

import click
import duckdb
import openpyxl

from benchmarks.features import INTERFACES, JOBS, Job
from benchmarks.measure import events, prepare, print_row, process, reporting_failure

SIZES = (1_000, 100_000, 1_000_000)
TIMED = """
import json, sys, time, duckdb, duckboot
interface, verb, given, options = json.loads(sys.argv[1])
con = duckboot.register(duckdb.connect())
marks = ["?" for _ in given] + [f'"{name}" := ?' for name in options]
call = verb if "$1" in verb else f"FROM boot_{verb}({', '.join(marks)})"
values = given[:1] if "$1" in verb else [*given, *options.values()]
if "portable" in verb:
    con.execute(open("sql/portable.sql").read())
for _ in range(2):
    start = time.perf_counter()
    if interface == "SQL":
        con.sql(call, params=values).to_arrow_table()
    else:
        getattr(duckboot, verb)(*given, **options)
    if (elapsed := time.perf_counter() - start) > 1:
        break
print(elapsed)
"""


def measured(interface: str, job: Job, stem: str) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    source = job.source.format(rows=stem)
    options = {name: each.format(rows=stem) if isinstance(each, str) else each for name, each in job.options.items()}
    if interface != "shell":
        given = [source] if job.verb == "query" else [source, job.metrics]
        _, peak, printed = process("-c", TIMED, json.dumps([interface, job.verb, given, options]))
        return float(printed.split()[-1]), peak  # DuckDB may have printed a progress bar
    words = ["-c", source] if job.verb == "query" else [source, *(f"-m{each}" for each in job.metrics)]
    for name, value in options.items():
        words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    words += [f"--output={stem}-made.parquet"] * (job.verb == "sketch")
    return process("cli.py", job.verb, *words)[:2]


def table_cell(job: Job, stem: str, interfaces: tuple[str, ...]) -> str:
    """Run a job through each interface that has it, and return the milliseconds of each with the highest peak."""
    found = {way: measured(way, job, stem) for way in interfaces if way in job.interfaces}
    times = (f"{found[way][0] * 1000:,.0f}" if way in found else "–" for way in interfaces)
    return f"{' / '.join(times)} ({max(peak for _, peak in found.values()):,.0f} MB)"


def _logs(con: duckdb.DuckDBPyConnection, stem: str, rows: int) -> None:
    """The rows as a year of days, and as six weeks of events, whose last four have the units' exposures."""
    start, source = "TIMESTAMP '2026-01-05'", f"FROM '{stem}.parquet'"
    tables = {
        "days": f"SELECT DATE '2026-01-01' + (step * 365 // {rows})::INT AS day, x {source}",
        "log": f"SELECT unit, x, {start} + to_seconds(step * 42 * 86400 // {rows}) AS happened_at {source}",
        "exposures": f"SELECT DISTINCT unit, arm, {start} + to_hours(14 * 24 + unit % 500) AS seen_at {source}",
    }
    for name, query in tables.items():
        con.execute(f"COPY ({query}) TO '{stem}-{name}.parquet'")


def inputs(folder: Path, rows: int, seed: int) -> str:
    """Writes the same rows in each format, with their units and their sketch, and gives the paths' common start."""
    stem, con = str(folder / f"sweep-{rows}-{seed}"), duckdb.connect()
    if Path(f"{stem}.xlsx").exists():
        return stem
    query = f"SELECT *, step // 100 AS g, unit % 4 AS segment FROM '{events(folder, rows, rows // 5, seed)}'"
    for kind in ("parquet", "csv", "csv.gz", "jsonl"):
        con.execute(f"COPY ({query}) TO '{stem}.{kind}'")
    con.execute(f"COPY (SELECT DISTINCT unit, arm FROM '{stem}.parquet') TO '{stem}-units.parquet'")
    _logs(con, stem, rows)
    process(
        "cli.py", "sketch", f"{stem}.parquet", "-mavg(x)", "--unit=unit", "--variant=arm", f"-o{stem}-sketch.parquet"
    )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [("arm", "x"), *con.execute(f"SELECT arm, x FROM '{stem}.parquet'").fetchall()]:
        sheet.append(row)
    book.save(f"{stem}.xlsx")
    return stem


@click.command(help=__doc__)
@click.option("--seed", default=0, help="Seed of the simulated inputs.")
@click.option("--only", default="", help="Only the features whose name matches this pattern.")
@click.option("--interface", "interfaces", multiple=True, type=click.Choice(INTERFACES))
@click.option("--scratch", type=click.Path(path_type=Path), help="Folder that keeps the inputs (300 MB).")
@click.option("--rows", "sizes", multiple=True, default=SIZES, help="A number of rows to try. Repeat it for more.")
def main(seed: int, only: str, interfaces: tuple[str, ...], scratch: Path | None, sizes: tuple[int, ...]) -> None:
    prepare()
    interfaces = interfaces or INTERFACES
    print(f"# Every feature\n\nFrom `python -m benchmarks.sweep --seed {seed}`, on {os.cpu_count()} cores.\n")
    print(f"Milliseconds through {' / '.join(interfaces)}, and the highest peak of memory.\n")
    print_row("Feature", *(f"{rows:,} rows" for rows in sizes))
    print_row("---", *("--:" for _ in sizes))
    with tempfile.TemporaryDirectory() as temporary:
        stems = [inputs(scratch or Path(temporary), rows, seed) for rows in sizes]
        for name, job in JOBS.items():
            if re.search(only, name) and set(job.interfaces) & set(interfaces):
                with reporting_failure(name):
                    print_row(name, *(table_cell(job, stem, interfaces) for stem in stems))


if __name__ == "__main__":
    main()
