"""Times duckboot beside its peers in one run, and prints each ratio against its target.

Every input is simulated afresh from --seed, except the Verizon and Hillstrom data, which --real points to. A peer
marked "scaled" is timed on a share of the resamples or groups, and its time is scaled up.
"""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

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
from benchmarks.measure import events, prepare, process, seconds

RESAMPLES = 10_000
ci, compare = (partial(verb, resamples=RESAMPLES) for verb in (duckboot.ci, duckboot.compare))


@dataclass
class Race:
    """`target` is the least that the peer's time over ours may be."""

    work: str
    peer: str
    ours: float
    theirs: float
    target: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def scaled(peer: Callable[[int], object], few: int, many: int = RESAMPLES) -> float:
    """Extends the line through two counts of resamples, so that the peer's fixed costs are not scaled too."""
    small, large = (seconds(partial(peer, count), 0) for count in (few // 4, few))
    return large + (large - small) / (few - few // 4) * (many - few)


def means(rng: np.random.Generator) -> Iterator[Race]:
    x = rng.lognormal(size=500)
    peers = {
        "foostrap": seconds(lambda: foostrap(x)),
        "SciPy": seconds(lambda: stats.bootstrap((x,), np.mean, n_resamples=RESAMPLES)),
        "arch": seconds(lambda: arch.bootstrap.IIDBootstrap(x).conf_int(np.mean, RESAMPLES, "bca")),
    }
    ours = seconds(partial(ci, pa.table({"x": x}), "avg(x)"))
    yield from (Race("mean, 500 rows", name, ours, theirs, 2.5) for name, theirs in peers.items())
    for rows, default, bca in ((10_000, 15, 10), (100_000, 60, 40), (1_000_000, 1000, 500)):
        x = rng.lognormal(size=rows)
        if rows < 1_000_000:
            peer, theirs = "foostrap", seconds(partial(foostrap, x))
        else:
            peer, theirs = "foostrap, scaled", scaled(lambda count, x=x: foostrap(x, boot_samples=count), 1000)
        mean = partial(ci, pa.table({"x": x}), "avg(x)")
        yield Race(f"mean, {rows:,} rows", peer, seconds(mean), theirs, default)
        yield Race(f"mean, {rows:,} rows, BCa", peer, seconds(partial(mean, method="bca")), theirs, bca)


def others(rng: np.random.Generator) -> Iterator[Race]:
    treated, converted = rng.random(100_000) < 0.5, (rng.random(100_000) < 0.12).astype(float)
    table, a, b = (
        pa.table({"arm": np.where(treated, "b", "control"), "x": converted}),
        converted[treated],
        converted[~treated],
    )
    ours = seconds(lambda: compare(table, "avg(x)", variant="arm"))
    yield Race("conversion A/B, 100,000 rows", "foostrap", ours, seconds(lambda: foostrap(a, b)), 1)

    con = duckdb.connect()
    theirs = seconds(lambda: con.from_arrow(table).aggregate("arm, count(x), avg(x)", "arm").fetchall())
    yield Race("conversion A/B, 100,000 rows", "DuckDB's GROUP BY", ours, theirs, 1 / 2.5)

    for rows in (100_000, 1_000_000):
        columns = {"arm": rng.choice(["b", "control"], rows), "g": rng.integers(20, size=rows)}
        segmented = partial(
            compare, pa.table(columns | {"x": rng.lognormal(size=rows)}), "avg(x)", variant="arm", by="g"
        )
        ours, theirs = seconds(partial(segmented, heterogeneity=True)), seconds(segmented)
        yield Race(f"heterogeneity, 20 segments, {rows:,} rows", "the same call without", ours, theirs, 1 / 2)

    x = rng.lognormal(size=100_000)
    theirs = scaled(lambda count: foostrap(x, statistic="quantile", boot_samples=count), 1000)
    yield Race(
        "median, 100,000 rows", "foostrap, scaled", seconds(partial(ci, pa.table({"x": x}), "median(x)")), theirs, 200
    )

    x = signal.lfilter([1], [1, -0.6], rng.normal(size=100_000))
    series = partial(ci, pa.table({"x": x, "t": np.arange(100_000)}), "avg(x)", time="t")
    blocks = arch.bootstrap.StationaryBootstrap(round(series()[0].block_length), x)
    theirs = scaled(lambda count: blocks.conf_int(np.mean, count, "percentile"), 1000)
    yield Race("stationary blocks, 100,000 points", "arch, scaled", seconds(series), theirs, 20)


def real_data(folder: Path) -> Iterator[Race]:
    table = duckdb.read_csv(str(folder / "verizon.csv")).to_arrow_table()
    hours, carrier = (table[name].to_numpy() for name in ("time", "carrier"))
    arms = hours[carrier == "CLEC"], hours[carrier == "ILEC"]
    verizon = partial(compare, table, "avg(time)", variant="carrier", control="ILEC", resamples=500_000)
    yield Race(
        "Verizon, 500,000 resamples",
        "foostrap",
        seconds(verizon),
        seconds(lambda: foostrap(*arms, boot_samples=500_000)),
        12,
    )

    def permutations(count: int) -> object:
        return stats.permutation_test(
            arms, lambda a, b, axis: a.mean(axis) - b.mean(axis), n_resamples=count, batch=2000
        )

    ours = seconds(partial(verizon, test="permutation", alternative="greater"))
    yield Race("Verizon, 500,000 permutations", "SciPy, scaled", ours, scaled(permutations, 40_000, 500_000), 20)

    table, columns = pq.read_table(folder / "hillstrom.parquet"), ("visit", "conversion", "spend")
    options = {"variant": "segment", "control": "No E-Mail", "by": "zip_code", "covariates": "history"}
    segments = [table.filter(table["zip_code"].to_numpy() == each) for each in set(table["zip_code"].to_pylist())]

    def tasting(count: int) -> object:
        metrics = {
            name: tea_tasting.Bootstrap(name, np.mean, n_resamples=count, method="percentile") for name in columns
        }
        experiment = tea_tasting.Experiment(metrics, variant="segment")
        return [experiment.analyze(each, control="No E-Mail", all_variants=True) for each in segments]

    ours = seconds(partial(compare, table, [f"avg({name})" for name in columns], **options))
    yield Race("Hillstrom, 18 comparisons with CUPED", "tea-tasting, scaled", ours, scaled(tasting, 1000), 50)


def models(rng: np.random.Generator, folder: Path) -> Iterator[Race]:
    """With the default number of resamples."""
    label = rng.random(100_000) < 0.1
    score = rng.normal(size=100_000) + label
    ours = seconds(partial(duckboot.ci, pa.table({"label": label, "score": score}), "average_precision(label, score)"))

    def looped(count: int) -> object:
        options = {"paired": True, "vectorized": False, "method": "percentile", "batch": 20}
        return stats.bootstrap((label, score), average_precision_score, n_resamples=count, **options)

    yield Race("average precision, 100,000 rows", "SciPy with scikit-learn, scaled", ours, scaled(looped, 100), 200)
    if not folder.is_dir():
        return
    table = pq.read_table(folder / "hillstrom.parquet")
    recency, history, channel, visit = (table[name].to_numpy() for name in ("recency", "history", "channel", "visit"))
    x = np.column_stack([np.ones(len(table)), recency, history, channel == "Phone", channel == "Web"])
    ours = seconds(partial(duckboot.ci, table, "logistic(visit, recency, history, factor(channel))"))
    theirs = seconds(lambda: Logit(visit, x).fit(disp=False))
    yield Race("Hillstrom, logistic regression", "one statsmodels fit", ours, theirs, 1 / 5)


def large(folder: Path, seed: int) -> Iterator[Race]:
    con, path = duckdb.connect(), events(folder, 50_000_000, 3_000_000, seed)
    test = partial(compare, path, "avg(x)", variant="arm")
    theirs = seconds(
        lambda: con.sql(f"SELECT arm, count(x), avg(x), var_samp(x) FROM '{path}' GROUP BY arm").fetchall()
    )
    yield Race("A/B, 50 million rows of Parquet", "DuckDB's z-test query", seconds(test, 3), theirs, 1 / 1.7)
    named = folder / f"user-{Path(path).name}"
    if not named.exists():
        con.execute(f"COPY (SELECT unit AS user_id, arm, x FROM '{path}') TO '{named}'")
    checked = partial(compare, named, "avg(x)", variant="arm")
    yield Race("the same with a user_id to check", "DuckDB's z-test query", seconds(checked, 3), theirs, 1 / 1.7)
    delta = f"""
        SELECT arm, count(*), avg(s), avg(n), var_samp(s), var_samp(n), covar_samp(s, n)
        FROM (SELECT arm, sum(x) AS s, count(x) AS n FROM '{path}' GROUP BY arm, unit) GROUP BY arm"""
    ours, theirs = seconds(partial(test, unit="unit"), 6), seconds(lambda: con.sql(delta).fetchall(), 6)
    yield Race("the same with 3 million units", "DuckDB's delta-method query", ours, theirs, 1 / 1.1)
    path = events(folder, 20_000_000, 1_000_000, seed)
    theirs = seconds(lambda: con.sql(f"SELECT quantile_cont(x, 0.9) FROM '{path}'").fetchall())
    limited = duckdb.connect(config={"memory_limit": "300MB"})
    for name, unit in (("row", None), ("unit", "unit")):
        ours = seconds(partial(ci, path, "quantile_cont(x, 0.9)", unit=unit, connection=limited), 2)
        yield Race(
            f"0.9 quantile by {name}, 20 million rows, in 300 MB", "DuckDB's quantile_cont", ours, theirs, 1 / 1.5
        )


def costly(rng: np.random.Generator) -> Iterator[Race]:
    """With the default number of resamples, which for these goes by size."""
    rows, con = 1_000_000, duckdb.connect()
    labels = rng.choice(["control", "b", "c"], rows)
    table = pa.table({"x": rng.lognormal(size=rows), "k": rng.integers(50, size=rows), "arm": labels})
    con.from_arrow(table).create("t")
    for metric, most in {"mad(x)": 25, "mode(k)": 100, "entropy(arm)": 100, "list_avg(list(x))": 100}.items():
        ours = seconds(partial(duckboot.ci, "t", metric, connection=con), 0.5)
        theirs = seconds(lambda metric=metric: con.sql(f"SELECT {metric} FROM t").fetchall(), 0.2)
        yield Race(f"{metric}, 1,000,000 rows", "DuckDB's own", ours, theirs, 1 / most)
    functions = {
        "0.999 quantile": lambda table: np.quantile(table["x"].to_numpy(), 0.999),
        "mean": lambda table: table["x"].to_numpy().mean(),
    }
    for name, function in functions.items():
        ours = seconds(partial(duckboot.ci, "t", function, connection=con), 0.5)
        allowed = 100 * seconds(partial(function, table), 0.1) + 0.5
        yield Race(f"{name} in a Python function, 1,000,000 rows", "100 calls and half a second", ours, allowed, 1)


def _share(path: str, groups: int, also: str = "") -> str:
    return f"SELECT step % {groups} AS g{also}, sum(x) / sum(sum(x)) OVER () AS share FROM '{path}' GROUP BY g{also}"


def queries(folder: Path, seed: int) -> Iterator[Race]:
    """With 15,000 resamples. A rerun draws its units as it scans the rows, which is the cheapest way to."""
    con, path = duckdb.connect(), events(folder, 10_000_000, 1_000_000, seed)
    for groups in (10, 100):
        work, sql = f"query: shares of {groups} groups, 10 million rows", _share(path, groups)
        ours = seconds(partial(duckboot.query, sql, unit="unit", connection=con), 0)
        by_unit = f"SELECT max(COLUMNS(*)) FROM ({_share(path, groups, ', unit')})"
        theirs = seconds(lambda by_unit=by_unit: con.sql(by_unit).fetchall(), 0)
        yield Race(work, "DuckDB, grouped by the unit too", ours, theirs, 1 / 2)
        copies = " + ".join(f"(hash(unit, 1) % 1000 >= {each})::INT" for each in (368, 736, 920, 981, 996))  # Poisson
        drawn = sql.replace(f"'{path}'", f"(SELECT step, x, unnest(range({copies})) FROM '{path}')")
        rerun = seconds(lambda drawn=drawn: con.sql(drawn).fetchall(), 0)
        yield Race(work, "rerunning it, scaled", ours, 15_000 * rerun, 1000)


def start_up(folder: Path, seed: int) -> Iterator[Race]:
    def fastest(*arguments: str) -> float:
        return min(process(*arguments)[0] for _ in range(7))

    imports = fastest("-c", "import duckdb, numpy, pyarrow, scipy.special")
    yield Race("duckboot --help", "importing the libraries", fastest("cli.py", "--help"), imports, 3)
    small = fastest("cli.py", "ci", events(folder, 1000, 100, seed), "-m", "avg(x)")
    yield Race("a small job from the shell", "importing the libraries", small, imports, 1 / 1.5)


def memory(folder: Path, seed: int) -> Iterator[tuple[str, float, float]]:
    hundred, ten = (events(folder, rows, 3_000_000, seed) for rows in (100_000_000, 10_000_000))
    twenty = [f"-mavg(x * {k} + y) AS m{k}" for k in range(20)]
    jobs = {
        "100 million rows": [hundred, "-mavg(x)"],
        "100 million rows, 20 metrics": [hundred, *twenty],
        "1,000 groups of 10,000 rows": [f"SELECT x, step % 1000 AS g FROM '{ten}'", "-mavg(x)", "--by=g"],
        "10,000 groups of 1,000 rows": [f"SELECT x, step % 10000 AS g FROM '{ten}'", "-mavg(x)", "--by=g"],
    }
    for name, job in jobs.items():
        yield (
            name,
            *process("cli.py", "ci", *job, f"--resamples={RESAMPLES}", "--memory-limit=500MB", "--format=csv")[:2],
        )
    million = events(folder, 1_000_000, 100_000, seed)
    command = ["query", "-c", _share(million, 10_000), "--unit=unit", "--memory-limit=500MB", "--format=csv"]
    yield "query: shares of 10,000 groups of 100 rows, 15,000 resamples", *process("cli.py", *command)[:2]


def scaling(folder: Path, seed: int) -> Iterator[tuple[str, float, float]]:
    """A job's time, and its time with ten times the rows, groups or resamples."""

    def timed(rows: int, metric: str = "avg(x)", size: int = 0, **options: object) -> float:
        path = events(folder, rows, rows // 20, seed)
        grouping = {"by": "g"} if size else {}
        source = f"SELECT x, step // {size} AS g FROM '{path}'" if size else path
        return seconds(partial(compare if "variant" in options else ci, source, metric, **grouping, **options))

    for rows in (10_000, 1_000_000):
        for name, options in {
            "mean": {},
            "median": {"metric": "median(x)"},
            "A/B by unit": {"variant": "arm", "unit": "unit"},
            "blocks": {"time": "step"},
        }.items():
            yield f"{name}, from {rows:,} rows", timed(rows, **options), timed(10 * rows, **options)
    yield "mean, from 1,000 groups of 100 rows", timed(100_000, size=100), timed(1_000_000, size=100)
    for name, options in {"mean": {}, "median": {"metric": "median(x)"}, "A/B": {"variant": "arm"}}.items():
        few, many = (timed(10_000, resamples=count, **options) for count in (100_000, 1_000_000))
        yield f"{name}, from 100,000 resamples", few, many


def draw(races: list[Race], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.3 * len(races) + 1), layout="constrained")
    axes = figure.subplots()
    names, ratios = [f"{race.work} · {race.peer}" for race in races], np.array([race.ratio for race in races])
    axes.barh(
        names, ratios - 1, left=1, color=["#2a7f62" if race.ratio >= race.target else "#c8553d" for race in races]
    )
    axes.scatter([race.target for race in races], names, marker="|", s=160, color="black", label="target", zorder=3)
    axes.set(xscale="log", xlabel="peer's time ÷ duckboot's (red: target missed)", ylim=(len(races) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


@click.command(help=__doc__)
@click.option("--seed", default=0, help="Seed of the simulated inputs.")
@click.option("--real", type=click.Path(path_type=Path), default="../shared/data", help="Folder of the real data.")
@click.option("--scratch", type=click.Path(path_type=Path), help="Folder that keeps the large inputs (4 GB).")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice("means others real models large costly queries start scaling memory".split()),
)
@click.option("--chart", type=click.Path(), help="Where to save a chart of the ratios.")
def main(seed: int, real: Path, scratch: Path | None, only: tuple[str, ...], chart: str | None) -> None:
    prepare()
    warnings.simplefilter("ignore")
    rng, races = np.random.default_rng(seed), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = scratch or Path(temporary)
        parts = {
            "means": means(rng),
            "others": others(rng),
            "real": real_data(real) if real.is_dir() else (),
            "models": models(rng, real),
            "large": large(folder, seed),
            "costly": costly(rng),
            "queries": queries(folder, seed),
            "start": start_up(folder, seed),
        }
        print(f"{os.cpu_count()} cores\n")
        print("| Work | duckboot | Peer | Its time | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
        for race in (race for name, part in parts.items() if name in (only or parts) for race in part):
            races.append(race)
            times = f"{race.ours * 1000:,.1f} ms | {race.peer} | {race.theirs * 1000:,.0f} ms"
            ratio, missed = float(f"{race.ratio:.3g}"), " **missed**" * (race.ratio < race.target)
            print(
                f"| {race.work} | {times} | {ratio:,g}× | {race.target:,.4g}×{missed} |",
                flush=True,
            )
        if chart:
            draw(races, chart)
        if "scaling" in (only or ["scaling"]):
            print("\n| Work | Time | Ten times the work | Ratio (target: about 10× at most) |\n|---|--:|--:|--:|")
            for name, small, big in scaling(folder, seed):
                ratio = f"{big / small:.1f}×{' **missed**' * (big > 12 * small)}"
                print(f"| {name} | {small * 1000:,.0f} ms | {big * 1000:,.0f} ms | {ratio} |", flush=True)
        if "memory" in (only or ["memory"]):
            print("\n| Work, with a memory limit of 500 MB | Time | Peak (target: under 1,000 MB) |\n|---|--:|--:|")
            for name, elapsed, peak in memory(folder, seed):
                print(f"| {name} | {elapsed:.1f} s | {peak:,.0f} MB{' **missed**' * (peak >= 1000)} |", flush=True)


if __name__ == "__main__":
    main()
