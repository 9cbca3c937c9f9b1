"""Times duckboot beside its peers, measures its memory and its scaling, and prints each figure against its target.

Every input is simulated afresh from --seed, except the Verizon and Hillstrom data, which --real points to. A peer
marked "scaled" is timed on a share of the resamples, and its time is scaled up.
"""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import arch.bootstrap
import click
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tea_tasting
from foostrap import foostrap
from scipy import signal, stats
from sklearn.metrics import average_precision_score
from statsmodels.discrete.discrete_model import Logit

import duckboot
from benchmarks.measure import (
    RACE_HEADING,
    Race,
    duration,
    events,
    marked,
    prepare,
    print_row,
    process,
    reporting_failure,
    seconds,
)

RESAMPLES = 10_000
STATED_BUDGET = 1400  # MB at a limit of 500: that for DuckDB, 700 for a group's work and 200 for Python
ci, compare = (partial(verb, resamples=RESAMPLES) for verb in (duckboot.ci, duckboot.compare))
Timing = Callable[[], float]


@dataclass
class Inputs:
    """The inputs are simulated from `seed`, or read from `real`. Files are kept in `scratch`."""

    seed: int
    real: Path
    scratch: Path
    shrink: int

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def events(self, rows: int, units: int) -> str:
        return events(self.scratch, max(rows // self.shrink, 1000), max(units // self.shrink, 100), self.seed)


def timing(work: Callable[..., object], *arguments: Any, budget: float = 1.5, **options: Any) -> Timing:
    """Return a function that times the call when it is first asked, so that several races can share one timing."""
    return cache(partial(seconds, partial(work, *arguments, **options), budget))


def sql_timing(con: duckdb.DuckDBPyConnection, sql: str, budget: float = 1.5) -> Timing:
    return timing(lambda: con.sql(sql).fetchall(), budget=budget)


def scaled(peer: Callable[[int], object], few: int, many: int = RESAMPLES) -> Timing:
    """Return a timing that extends the line through two counts of resamples, so that fixed costs are not scaled."""

    def extended() -> float:
        small, large = (seconds(partial(peer, count), 0) for count in (few // 4, few))
        return large + (large - small) / (few - few // 4) * (many - few)

    return cache(extended)


def means(inputs: Inputs) -> Iterator[Race]:
    rng = inputs.rng()
    x = rng.lognormal(size=500)
    peers = {
        "foostrap": timing(foostrap, x),
        "SciPy": timing(stats.bootstrap, (x,), np.mean, n_resamples=RESAMPLES),
        "arch": timing(arch.bootstrap.IIDBootstrap(x).conf_int, np.mean, RESAMPLES, "bca"),
    }
    ours = timing(ci, pa.table({"x": x}), "avg(x)")
    for peer, theirs in peers.items():
        yield Race("mean, 500 rows", peer, ours, theirs, faster=2.5)
    for rows, default, bca in ((10_000, 30, 10), (100_000, 60, 40), (1_000_000, 1000, 500)):
        x = rng.lognormal(size=rows)
        if rows < 1_000_000:
            peer, theirs = "foostrap", timing(foostrap, x)
        else:
            peer, theirs = "foostrap, scaled", scaled(lambda count, x=x: foostrap(x, boot_samples=count), 600)
        mean = partial(ci, pa.table({"x": x}), "avg(x)")
        yield Race(f"mean, {rows:,} rows", peer, timing(mean), theirs, faster=default)
        yield Race(f"mean, {rows:,} rows, BCa", peer, timing(mean, method="bca"), theirs, faster=bca)


def others(inputs: Inputs) -> Iterator[Race]:
    rng, con = inputs.rng(), duckdb.connect()
    treated, converted = rng.random(100_000) < 0.5, (rng.random(100_000) < 0.12).astype(float)
    table = pa.table({"arm": np.where(treated, "b", "control"), "x": converted})
    work, ours = "conversion A/B, 100,000 rows", timing(compare, table, "avg(x)", variant="arm")
    yield Race(work, "foostrap", ours, timing(foostrap, converted[treated], converted[~treated]), within=1)
    grouped = timing(lambda: con.from_arrow(table).aggregate("arm, count(x), avg(x)", "arm").fetchall())
    yield Race(work, "DuckDB's GROUP BY", ours, grouped, within=3)

    for rows in (100_000, 1_000_000):
        columns = {"arm": rng.choice(["b", "control"], rows), "g": rng.integers(20, size=rows)}
        segments = pa.table(columns | {"x": rng.lognormal(size=rows)})
        segmented = partial(compare, segments, "avg(x)", variant="arm", by="g")
        ours, theirs = timing(segmented, heterogeneity=True), timing(segmented)
        yield Race(f"heterogeneity, 20 segments, {rows:,} rows", "the same call without", ours, theirs, within=2)

    x = rng.lognormal(size=100_000)
    theirs = scaled(lambda count: foostrap(x, statistic="quantile", boot_samples=count), 1000)
    ours = timing(ci, pa.table({"x": x}), "median(x)")
    yield Race("median, 100,000 rows", "foostrap, scaled", ours, theirs, faster=200)

    points = signal.lfilter([1], [1, -0.6], rng.normal(size=100_000))
    series = partial(ci, pa.table({"x": points, "t": np.arange(100_000)}), "avg(x)", time="t")
    blocks = arch.bootstrap.StationaryBootstrap(round(series()[0].block_length), points)
    theirs = scaled(lambda count: blocks.conf_int(np.mean, count, "percentile"), 1000)
    yield Race("stationary blocks, 100,000 points", "arch, scaled", timing(series), theirs, faster=20)

    label = rng.random(100_000) < 0.1
    score = rng.normal(size=100_000) + label
    ours = timing(duckboot.ci, pa.table({"label": label, "score": score}), "average_precision(label, score)")

    def looped(count: int) -> object:
        options = {"paired": True, "vectorized": False, "method": "percentile", "batch": 20}
        return stats.bootstrap((label, score), average_precision_score, n_resamples=count, **options)

    peer = "SciPy with scikit-learn, scaled"
    yield Race("average precision, 100,000 rows", peer, ours, scaled(looped, 100), faster=200)


def real_data(inputs: Inputs) -> Iterator[Race]:
    """Yield the races on Verizon's repair times and Hillstrom's e-mail test, if their folder is there."""
    if not inputs.real.is_dir():
        return
    table = duckdb.read_csv(str(inputs.real / "verizon.csv")).to_arrow_table()
    hours, carrier = (table[name].to_numpy() for name in ("time", "carrier"))
    arms = hours[carrier == "CLEC"], hours[carrier == "ILEC"]
    verizon = partial(compare, table, "avg(time)", variant="carrier", control="ILEC", resamples=500_000)
    theirs = timing(foostrap, *arms, boot_samples=500_000)
    yield Race("Verizon, 500,000 resamples", "foostrap", timing(verizon), theirs, faster=12)

    def permutations(count: int) -> object:
        return stats.permutation_test(
            arms, lambda a, b, axis: a.mean(axis) - b.mean(axis), n_resamples=count, batch=2000
        )

    ours, theirs = timing(verizon, test="permutation", alternative="greater"), scaled(permutations, 40_000, 500_000)
    yield Race("Verizon, 500,000 permutations", "SciPy, scaled", ours, theirs, faster=20)

    table, columns = pq.read_table(inputs.real / "hillstrom.parquet"), ("visit", "conversion", "spend")
    options = {"variant": "segment", "control": "No E-Mail", "by": "zip_code", "covariates": "history"}
    segments = [table.filter(table["zip_code"].to_numpy() == each) for each in set(table["zip_code"].to_pylist())]

    def tasting(count: int) -> object:
        metrics = {
            name: tea_tasting.Bootstrap(name, np.mean, n_resamples=count, method="percentile") for name in columns
        }
        experiment = tea_tasting.Experiment(metrics, variant="segment")
        return [experiment.analyze(each, control="No E-Mail", all_variants=True) for each in segments]

    ours = timing(compare, table, [f"avg({name})" for name in columns], **options)
    yield Race("Hillstrom, 18 comparisons with CUPED", "tea-tasting, scaled", ours, scaled(tasting, 400), faster=50)

    recency, history, channel, visit = (table[name].to_numpy() for name in ("recency", "history", "channel", "visit"))
    x = np.column_stack([np.ones(len(table)), recency, history, channel == "Phone", channel == "Web"])
    ours = timing(duckboot.ci, table, "logistic(visit, recency, history, factor(channel))")
    theirs = timing(lambda: Logit(visit, x).fit(disp=False))
    yield Race("Hillstrom, logistic regression", "one statsmodels fit", ours, theirs, within=5)


def large(inputs: Inputs) -> Iterator[Race]:
    con, path = duckdb.connect(), inputs.events(50_000_000, 3_000_000)
    con.execute("SET enable_progress_bar = false")
    test = partial(compare, path, "avg(x)", variant="arm")
    z_test = sql_timing(con, f"SELECT arm, count(x), avg(x), var_samp(x) FROM '{path}' GROUP BY arm")
    yield Race("A/B, 50 million rows of Parquet", "DuckDB's z-test query", timing(test, budget=3), z_test, within=1.7)
    named = inputs.scratch / f"user-{Path(path).name}"
    if not named.exists():
        con.execute(f"COPY (SELECT unit AS user_id, arm, x FROM '{path}') TO '{named}'")
    checked = timing(compare, named, "avg(x)", variant="arm", budget=3)
    yield Race("the same with a user_id to check", "DuckDB's z-test query", checked, z_test, within=1.8)
    delta = f"""
        SELECT arm, count(*), avg(s), avg(n), var_samp(s), var_samp(n), covar_samp(s, n)
        FROM (SELECT arm, sum(x) AS s, count(x) AS n FROM '{path}' GROUP BY arm, unit) GROUP BY arm"""
    ours, theirs = timing(test, unit="unit", budget=4), sql_timing(con, delta, budget=4)
    yield Race("the same with 3 million units", "DuckDB's delta-method query", ours, theirs, within=1.1)

    path = inputs.events(20_000_000, 1_000_000)
    theirs = sql_timing(con, f"SELECT quantile_cont(x, 0.9) FROM '{path}'")
    limited = duckdb.connect(config={"memory_limit": "300MB"}).execute("SET enable_progress_bar = false")
    for name, unit, connection, most in (
        ("by row, 20 million rows, in 300 MB", None, limited, 1.5),
        ("by unit, 20 million rows", "unit", con, 3),
        ("by unit, 20 million rows, in 300 MB", "unit", limited, 3),
    ):
        ours = timing(ci, path, "quantile_cont(x, 0.9)", unit=unit, connection=connection, budget=2)
        yield Race(f"0.9 quantile {name}", "DuckDB's quantile_cont", ours, theirs, within=most)


def id_check(inputs: Inputs) -> Iterator[Race]:
    """Yield the races of an A/B test whose id makes no difference, beside the same call with `independent`."""
    con, path = duckboot.register(duckdb.connect()), inputs.events(4_000_000, 400_000)
    for kind, user in {"unique": "row_number() OVER ()", "repeating": "hash(step, 7) % 400000"}.items():
        file = inputs.scratch / f"{kind}-{Path(path).name}"
        con.execute(f"CREATE OR REPLACE TABLE t AS SELECT {user} AS user_id, arm, x FROM '{path}'; COPY t TO '{file}'")
        for place, source in {"Parquet": str(file), "a table": "t"}.items():
            call = partial(duckboot.compare, source, "avg(x)", variant="arm", connection=con)
            sql = f"FROM boot_compare('{source}', 'avg(x)', variant := 'arm', independent := {{}})"
            for interface, timings in {
                "Python": [timing(call, independent=each, budget=0.7) for each in (False, True)],
                "SQL": [sql_timing(con, sql.format(each), budget=0.7) for each in (False, True)],
            }.items():
                yield Race(f"a {kind} id, 4 million rows, {place}, {interface}", "independent", *timings, within=1.15)


def costly(inputs: Inputs) -> Iterator[Race]:
    """Yield the races of metrics that are worked out afresh for each resample, whose default number goes by size."""
    rng, rows, con = inputs.rng(), 1_000_000, duckdb.connect()
    labels = rng.choice(["control", "b", "c"], rows)
    table = pa.table({"x": rng.lognormal(size=rows), "k": rng.integers(50, size=rows), "arm": labels})
    con.from_arrow(table).create("t")
    for metric, most in {"mad(x)": 25, "mode(k)": 100, "entropy(arm)": 100, "list_avg(list(x))": 100}.items():
        ours = timing(duckboot.ci, "t", metric, connection=con, budget=0.5)
        theirs = sql_timing(con, f"SELECT {metric} FROM t", budget=0.2)
        yield Race(f"{metric}, 1,000,000 rows", "DuckDB's own", ours, theirs, within=most)
    functions = {
        "0.999 quantile": lambda table: np.quantile(table["x"].to_numpy(), 0.999),
        "mean": lambda table: table["x"].to_numpy().mean(),
    }

    def allowed(function: Callable[[pa.Table], object]) -> float:
        return 100 * seconds(partial(function, table), 0.1) + 0.5

    for name, function in functions.items():
        work = f"{name} in a Python function, 1,000,000 rows"
        ours = timing(duckboot.ci, "t", function, connection=con, budget=0.5)
        yield Race(work, "100 calls and half a second", ours, partial(allowed, function), within=1)


def _share(path: str, groups: int, also: str = "") -> str:
    return f"SELECT step % {groups} AS g{also}, sum(x) / sum(sum(x)) OVER () AS share FROM '{path}' GROUP BY g{also}"


def queries(inputs: Inputs) -> Iterator[Race]:
    """Yield the races of `query`, with 15,000 resamples. A rerun draws its units as it scans, which is cheapest."""
    con, path = duckdb.connect().execute("SET enable_progress_bar = false"), inputs.events(10_000_000, 1_000_000)
    for groups in (10, 100):
        work, sql = f"query: shares of {groups} groups, 10 million rows", _share(path, groups)
        ours = timing(duckboot.query, sql, unit="unit", connection=con, budget=0)
        by_unit = sql_timing(con, f"SELECT max(COLUMNS(*)) FROM ({_share(path, groups, ', unit')})", budget=0)
        yield Race(work, "DuckDB, grouped by the unit too", ours, by_unit, within=2)
        copies = " + ".join(f"(hash(unit, 1) % 1000 >= {each})::INT" for each in (368, 736, 920, 981, 996))  # Poisson
        drawn = sql.replace(f"'{path}'", f"(SELECT step, x, unnest(range({copies})) FROM '{path}')")
        rerun = sql_timing(con, drawn, budget=0)
        yield Race(work, "rerunning it, scaled", ours, lambda rerun=rerun: 15_000 * rerun(), faster=1000)


def start_up(inputs: Inputs) -> Iterator[Race]:
    def fastest(*arguments: str) -> Timing:
        return cache(lambda: min(process(*arguments)[0] for _ in range(7)))

    imports = fastest("-c", "import duckdb, numpy, pyarrow, scipy.special")
    yield Race("duckboot --help", "importing the libraries", fastest("cli.py", "--help"), imports, faster=3)
    small = fastest("cli.py", "ci", inputs.events(1000, 100), "-m", "avg(x)")
    yield Race("a small job from the shell", "importing the libraries", small, imports, within=1.25)


def memory(inputs: Inputs) -> None:
    """Print the time and the peak memory of large commands at a `memory_limit` of 500 MB, start-up included."""
    print("\n| Work, with a memory limit of 500 MB | Time | Peak | Target |\n|---|--:|--:|--:|")
    hundred, ten = inputs.events(100_000_000, 3_000_000), inputs.events(10_000_000, 1_000_000)
    million = inputs.events(1_000_000, 100_000)
    resamples = f"--resamples={RESAMPLES}"
    twenty = [f"-mavg(x * {k} + y) AS m{k}" for k in range(20)]
    arms = [f"SELECT x, step % 50 AS arm FROM '{million}'", "-mavg(x)", "--variant=arm"]
    groups = [f"--by=step % {max(count // inputs.shrink, 2)} AS g" for count in (1000, 10_000)]
    shares = _share(million, max(10_000 // inputs.shrink, 2))
    jobs = [
        ("100 million rows", ["ci", hundred, "-mavg(x)", resamples], 1000),
        ("100 million rows, 20 metrics", ["ci", hundred, *twenty, resamples], 1000),
        ("1,000 groups of 10,000 rows", ["ci", ten, "-mavg(x)", groups[0], resamples], 1000),
        ("10,000 groups of 1,000 rows", ["ci", ten, "-mavg(x)", groups[1], resamples], 1000),
        *(
            (f"{name}, 10 million rows by unit", ["ci", ten, f"-m{metric}", "--unit=unit"], STATED_BUDGET)
            for name, metric in {
                "logistic": "logistic(converted, y, tied)",
                "survival": "survival(x, converted = 0, 10)",
                "ols with a factor": "ols(x, y, factor(step % 4))",
            }.items()
        ),
        ("50 arms against all, with max_t", ["compare", *arms, "--against=all", "--correction=max_t"], STATED_BUDGET),
        ("query: shares of 10,000 groups of 100 rows", ["query", "-c", shares, "--unit=unit"], 1000),
    ]
    for work, command, most in jobs:
        with reporting_failure(work):
            elapsed, peak, _ = process("cli.py", *command, "--memory-limit=500MB", "--format=csv")
            print_row(work, duration(elapsed), f"{peak:,.0f} MB", marked(f"under {most:,} MB", peak < most))


def scaling(inputs: Inputs) -> None:
    """Print the time of each job, and its time with ten times the rows, groups or resamples."""
    print("\n| Work | Time | Ten times the work | Ratio (target: about 10× at most) |\n|---|--:|--:|--:|")

    def timed(rows: int, metric: str = "avg(x)", **options: Any) -> float:
        verb = compare if "variant" in options else ci
        return seconds(partial(verb, inputs.events(rows, rows // 20), metric, **options), budget=1)

    def show(work: str, small_job: dict[str, Any], **tenfold: int) -> None:
        with reporting_failure(work):
            small, big = timed(**small_job), timed(**small_job | tenfold)
            print_row(work, duration(small), duration(big), marked(f"{big / small:.1f}×", big <= 12 * small))

    jobs: dict[str, dict[str, Any]] = {"mean": {}, "median": {"metric": "median(x)"}}
    by_rows = jobs | {"A/B by unit": {"variant": "arm", "unit": "unit"}, "blocks": {"time": "step"}}
    for rows in (10_000, 1_000_000):
        for name, options in by_rows.items():
            show(f"{name}, from {rows:,} rows", {"rows": rows, **options}, rows=10 * rows)
    show("mean, from 1,000 groups of 100 rows", {"rows": 100_000, "by": "step // 100 AS g"}, rows=1_000_000)
    for name, options in (jobs | {"A/B": {"variant": "arm"}}).items():
        show(f"{name}, from 100,000 resamples", {"rows": 10_000, "resamples": 100_000, **options}, resamples=1_000_000)


def draw(results: list[tuple[Race, float]], path: str) -> None:
    """Save a chart of each race's speed-up, which is the peer's time over ours, with a mark at its target."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.3 * len(results) + 1), layout="constrained")
    axes = figure.subplots()
    names = [f"{race.work} · {race.peer}" for race, _ in results]
    ratios, targets = np.array([(ratio, race.least_speedup) for race, ratio in results]).T
    axes.barh(names, ratios - 1, left=1, color=np.where(ratios >= targets, "#2a7f62", "#c8553d"))
    axes.scatter(targets, names, marker="|", s=160, color="black", label="target", zorder=3)
    axes.set(xscale="log", xlabel="peer's time ÷ duckboot's (red: target missed)", ylim=(len(results) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}×")
    figure.legend(loc="outside lower left")
    figure.savefig(path, dpi=110)


RACES = {
    "means": means,
    "others": others,
    "start": start_up,
    "real": real_data,
    "large": large,
    "ids": id_check,
    "costly": costly,
    "queries": queries,
}
TABLES = {"scaling": scaling, "memory": memory}


def run_races(parts: list[str], inputs: Inputs, chart: str | None) -> None:
    """Print a row for each race in these parts of `RACES`, and save their chart if one is asked for."""
    print(f"\n{RACE_HEADING}")
    results = []
    for part in parts:
        with reporting_failure(f"the inputs of {part}"):
            for race in RACES[part](inputs):
                with reporting_failure(race.work):
                    results.append((race, race.run()))
    if chart:
        with reporting_failure("the chart"):
            draw(results, chart)


@click.command(help=__doc__)
@click.option("--seed", default=0, help="Seed of the simulated inputs.")
@click.option("--real", type=click.Path(path_type=Path), default="../shared/data", help="Folder of the real data.")
@click.option("--scratch", type=click.Path(path_type=Path), help="Folder that keeps the large inputs (6 GB).")
@click.option("--only", multiple=True, type=click.Choice([*RACES, *TABLES]), help="A part to run. Repeat it for more.")
@click.option("--chart", type=click.Path(), help="Where to save a chart of the ratios.")
@click.option("--shrink", default=1, help="Divide the rows of every file by this, to check that the benchmark runs.")
def main(seed: int, real: Path, scratch: Path | None, only: tuple[str, ...], chart: str | None, shrink: int) -> None:
    prepare()
    warnings.simplefilter("ignore")
    parts = only or [*RACES, *TABLES]
    print(f"From `python -m benchmarks.targets --seed {seed}`, on {os.cpu_count()} cores.")
    if shrink > 1:
        print(f"Every file has 1/{shrink} of the rows that are stated.")
    with tempfile.TemporaryDirectory() as temporary:
        inputs = Inputs(seed, real, scratch or Path(temporary), shrink)
        if race_parts := [part for part in parts if part in RACES]:
            run_races(race_parts, inputs, chart)
        for part in parts:
            if part in TABLES:
                with reporting_failure(f"the inputs of {part}"):
                    TABLES[part](inputs)


if __name__ == "__main__":
    main()
