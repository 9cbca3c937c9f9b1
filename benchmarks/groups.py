"""Times many groups through Python and SQL: beside foostrap, and on one core and two.

The inputs are simulated from --seed. Each figure comes from a process of its own, and is the best of up to five calls
after a small one to warm up. foostrap runs a tenth of the groups, and its time is scaled up.
"""

import json
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from foostrap import foostrap

from benchmarks.measure import RACE_HEADING, Race, duration, prepare, print_row, process, reporting_failure, seconds

INTERFACES = ("Python", "SQL")
JOBS: dict[str, tuple[str, dict[str, Any]]] = {
    "a mean": ("avg(x)", {}),
    "a ratio by unit": ("sum(x) / sum(y)", {"unit": "unit"}),
    "a median": ("median(x)", {}),
    "an A/B test": ("avg(x)", {"variant": "arm"}),
}
TIMED = """
import json, sys, time
interface, threads, path, metric, options = json.loads(sys.argv[1])
import duckdb, duckboot
con = duckboot.register(duckdb.connect(config={"threads": threads}))
con.execute("CREATE TABLE t AS FROM read_parquet(?)", [path]).execute("CREATE TABLE few AS FROM t LIMIT 3000")
verb = "compare" if "variant" in options else "ci"
call = f"FROM boot_{verb}(?, ?" + "".join(f', "{name}" := ?' for name in options) + ")"
def timed(source):
    start = time.perf_counter()
    if interface == "SQL":
        con.sql(call, params=[source, metric, *options.values()]).to_arrow_table()
    else:
        list(getattr(duckboot, verb)(source, metric, connection=con, **options))
    return time.perf_counter() - start
timed("few")
times = []
while len(times) < 5 and sum(times) < 2:
    times.append(timed("t"))
print(min(times))
"""


def simulated(folder: Path, rng: np.random.Generator, groups: int, fewest: int, most: int) -> Path:
    """Rows in no order. A unit has two or three of them, on average."""
    sizes = rng.integers(fewest, most + 1, groups)
    g = rng.permutation(np.repeat(np.arange(groups), sizes))
    columns = {"g": g, "x": rng.lognormal(size=len(g)), "y": 1 + rng.exponential(size=len(g))}
    columns |= {"unit": g * most + rng.integers(sizes[g] // 2), "arm": rng.choice(["control", "b"], len(g))}
    pq.write_table(pa.table(columns), path := folder / f"groups-{groups}-{most}.parquet")
    return path


def timed(path: Path, job: str, interface: str, threads: int = 2, **given: Any) -> float:
    """Return the seconds that one of the `JOBS` takes over all the groups, in a process of its own."""
    metric, options = JOBS[job]
    request = [interface, threads, str(path), metric, options | given | {"by": "g"}]
    return float(process("-c", TIMED, json.dumps(request))[2].split()[-1])


def races(large: Path, small: Path, groups: int, rng: np.random.Generator) -> Iterator[Race]:
    """Yield the races on a file of `groups` large groups, and on one of ten times as many small groups."""
    samples = [rng.lognormal(size=size) for size in rng.integers(500, 1501, groups // 10)]
    theirs = cache(lambda: 10 * seconds(lambda: [foostrap(sample) for sample in samples]))
    for interface in INTERFACES:
        ours = partial(timed, large, "a mean", interface, resamples=10_000)
        yield Race(f"{groups:,} groups of 500 to 1,500 rows, {interface}", "foostrap, scaled", ours, theirs, faster=50)
    two, one = (partial(timed, small, "a mean", "Python", threads) for threads in (2, 1))
    yield Race(f"{10 * groups:,} groups, a mean, on two cores", "one core", two, one, faster=1.5)


@click.command(help=__doc__)
@click.option("--seed", default=0, help="Seed of the simulated inputs.")
@click.option("--groups", default=1000, help="The number of large groups. There are ten times as many small ones.")
def main(seed: int, groups: int) -> None:
    prepare()
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as temporary:
        large = simulated(Path(temporary), rng, groups, 500, 1500)
        small = simulated(Path(temporary), rng, 10 * groups, 50, 150)
        print(RACE_HEADING)
        for race in races(large, small, groups, rng):
            with reporting_failure(race.work):
                race.run()
        print(f"\n| {10 * groups:,} groups of 50 to 150 rows | {' | '.join(INTERFACES)} |\n|---|--:|--:|")
        for job in JOBS:
            with reporting_failure(job):
                print_row(job, *(duration(timed(small, job, interface)) for interface in INTERFACES))


if __name__ == "__main__":
    main()
