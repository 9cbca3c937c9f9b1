"""Times many groups through Python and SQL: beside foostrap, beside an earlier duckboot, and on one core and two.

The inputs are simulated from --seed. Each figure comes from a process of its own. The slower side of a race runs a
tenth of the groups, and its time is scaled up.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from foostrap import foostrap

from benchmarks.measure import prepare, process, seconds

JOBS: dict[str, tuple[str, dict[str, Any]]] = {
    "a mean": ("avg(x)", {}),
    "a ratio by unit": ("sum(x) / sum(y)", {"unit": "unit"}),
    "a median": ("median(x)", {}),
    "an A/B test": ("avg(x)", {"variant": "arm"}),
}
TIMED = """
import json, sys, time
folder, interface, threads, path, metric, options = json.loads(sys.argv[1])
sys.path.insert(0, folder)
import duckdb, duckboot
con = duckboot.register(duckdb.connect(config={"threads": threads}))
con.execute("CREATE TABLE t AS FROM read_parquet(?)", [path]).execute("CREATE TABLE few AS FROM t LIMIT 3000")
verb = "compare" if "variant" in options else "ci"
call = f"FROM boot_{verb}(?, ?" + "".join(f', "{name}" := ?' for name in options) + ")"
for source in ("few", "t"):
    start = time.perf_counter()
    if interface == "SQL":
        con.sql(call, params=[source, metric, *options.values()]).to_arrow_table()
    else:
        list(getattr(duckboot, verb)(source, metric, connection=con, **options))
print(time.perf_counter() - start)
"""


def simulated(folder: Path, rng: np.random.Generator, groups: int, fewest: int, most: int) -> Path:
    """Rows in no order. A unit has two or three of them, on average."""
    sizes = rng.integers(fewest, most + 1, groups)
    g = rng.permutation(np.repeat(np.arange(groups), sizes))
    columns = {"g": g, "x": rng.lognormal(size=len(g)), "y": 1 + rng.exponential(size=len(g))}
    columns |= {"unit": g * most + rng.integers(sizes[g] // 2), "arm": rng.choice(["control", "b"], len(g))}
    pq.write_table(pa.table(columns), path := folder / f"groups-{groups}-{most}.parquet")
    return path


def timed(path: Path, job: str, interface: str, folder: str = ".", threads: int = 2, **given: Any) -> float:
    metric, options = JOBS[job]
    request = [folder, interface, threads, str(path), metric, options | given | {"by": "g"}]
    return float(process("-c", TIMED, json.dumps(request))[2].split()[-1])


def show(work: str, ours: float, peer: str, theirs: float, target: float) -> None:
    missed = " **missed**" * (theirs / ours < target)
    print(
        f"| {work} | {ours:.2f} s | {peer} | {theirs:.1f} s | {theirs / ours:.1f}× | {target:g}×{missed} |", flush=True
    )


@click.command(help=__doc__)
@click.option("--seed", default=0, help="Seed of the simulated inputs.")
@click.option("--baseline", type=click.Path(exists=True), help="A checkout of version 0.2.0.")
def main(seed: int, baseline: str | None) -> None:
    prepare()
    rng = np.random.default_rng(seed)
    print("| Work | duckboot | Peer | Its time | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        path, samples = (
            simulated(folder, rng, 1000, 500, 1500),
            [rng.lognormal(size=n) for n in rng.integers(500, 1501, 100)],
        )
        theirs = 10 * seconds(lambda: [foostrap(each) for each in samples])
        for interface in ("Python", "SQL"):
            ours = timed(path, "a mean", interface, resamples=10_000)
            show(f"1,000 groups of 500 to 1,500 rows, {interface}", ours, "foostrap", theirs, 20)
        path, tenth = (simulated(folder, rng, groups, 50, 150) for groups in (10_000, 1000))
        for job in JOBS if baseline else ():
            for interface in ("Python", "SQL"):
                ours, theirs = timed(path, job, interface), 10 * timed(tenth, job, interface, str(baseline))
                show(f"10,000 groups of 50 to 150 rows, {job}, {interface}", ours, "duckboot 0.2.0", theirs, 6)
        two, one = (timed(path, "a mean", "Python", threads=threads) for threads in (2, 1))
        show("10,000 groups, a mean, on two cores", two, "one core", one, 1.5)


if __name__ == "__main__":
    main()
