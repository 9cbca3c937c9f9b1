"""The jobs that the sweep times. In a job's text, {rows} stands for the input's path, without its extension."""

from dataclasses import dataclass, field
from typing import Any

INTERFACES = ("Python", "SQL", "shell")


@dataclass(frozen=True)
class Job:
    """`verb` may be a whole statement, for SQL alone. The source of `query` is its text."""

    verb: str
    metrics: list[str]
    options: dict[str, Any] = field(default_factory=dict)
    source: str = "{rows}.parquet"
    interfaces: tuple[str, ...] = INTERFACES


def ci(*metrics: str, **options: Any) -> Job:
    return Job("ci", list(metrics), options)


def compare(*metrics: str, **options: Any) -> Job:
    return Job("compare", list(metrics), {"variant": "arm"} | options)


def from_logs(*metrics: str, **options: Any) -> Job:
    logs = {"assignments": "{rows}-exposures.parquet", "exposed_at": "seen_at", "event_time": "happened_at"}
    return Job("compare", list(metrics), {"variant": "arm", "unit": "unit"} | logs | options, "{rows}-log.parquet")


def query(text: str, **options: Any) -> Job:
    return Job("query", [], {"unit": "unit"} | options, text)


def of_mean(verb: str, source: str = "{rows}.parquet", only: tuple[str, ...] = INTERFACES, **options: Any) -> Job:
    return Job(verb, ["avg(x)"], options, source, only)


_TWENTY = [f"avg(x * {k} + y) AS m{k}" for k in range(20)]
_SHARES = "SELECT segment, sum(x) / sum(sum(x)) OVER () AS share FROM '{rows}.parquet' GROUP BY 1"
_ROLLING = """
    SELECT happened_at::DATE AS day, avg(sum(x)) OVER (ORDER BY happened_at::DATE ROWS 6 PRECEDING) AS rolling
    FROM '{rows}-log.parquet' GROUP BY 1"""
_RETENTION = """
    WITH firsts AS (SELECT unit, min(happened_at) AS first_at FROM '{rows}-log.parquet' GROUP BY 1),
    weekly AS (
        SELECT date_diff('week', first_at, happened_at) AS week, count(DISTINCT unit) AS users
        FROM '{rows}-log.parquet' JOIN firsts USING (unit) GROUP BY 1)
    SELECT week, users / first(users) OVER (ORDER BY week) AS retained FROM weekly"""
_DAYS = "{rows}-days.parquet"

JOBS: dict[str, Job] = {
    "mean": ci("avg(x)"),
    "mean of tied values": ci("avg(tied)"),
    "20 metrics": ci(*_TWENTY),
    "ratio by unit": ci("sum(x) / sum(tied)", unit="unit"),
    "total": ci("sum(x)"),
    "standard deviation": ci("stddev(x)"),
    "correlation": ci("corr(x, y)"),
    "ols": ci("ols(x, y, tied)"),
    "ols with a factor": ci("ols(x, y, factor(segment))"),
    "logistic": ci("logistic(converted, y, tied)"),
    "median": ci("median(x)"),
    "0.9 quantile by unit": ci("quantile_cont(x, 0.9)", unit="unit"),
    "winsorized mean": ci("winsorized_mean(x, 0, 0.99)"),
    "smoothed median": ci("median(x)", smooth=True),
    "AUC": ci("auc(converted, y)"),
    "average precision": ci("average_precision(converted, y)"),
    "F1": ci("f1_score(converted, y > 1)"),
    "survival": ci("survival(x, converted = 0, 10)"),
    "per-unit metric": ci("median(sum(x))", unit="unit"),
    "mad": ci("mad(x)"),
    "mode": ci("mode(tied)"),
    "entropy": ci("entropy(tied)"),
    "another aggregate": ci("list_avg(list(x))"),
    "groups of 100 rows (up to 10,000)": ci("avg(x)", by="g"),
    "a window in a metric": ci("sum(x) / sum(sum(x)) OVER ()", by="segment", unit="unit"),
    "simultaneous": ci("avg(x)", by="step % 30 AS point", unit="unit", simultaneous=True),
    "mean, exact, 200 resamples": ci("avg(x)", exact=True, resamples=200),
    "strata": ci("avg(x)", strata="segment"),
    "weight": ci("avg(x)", weight="y"),
    "frequency": ci("avg(x)", frequency="tied"),
    "bayesian": ci("avg(x)", scheme="bayesian"),
    **{f"{each} blocks": ci("avg(x)", time="step", scheme=each) for each in ("stationary", "circular", "moving")},
    **{each: ci("avg(x)", method=each) for each in ("bca", "percentile", "expanded", "basic", "normal")},
    "future": ci("avg(x)", future=500),
    "future, 30 days from 365": Job("ci", ["sum(x)"], {"time": "day", "future": 30}, _DAYS),
    "forecast, 30 days from 365": Job("forecast", ["sum(x)"], {"time": "day", "periods": 30}, _DAYS),
    "A/B conversion": compare("avg(converted)"),
    "A/B mean": compare("avg(x)"),
    "A/B median": compare("median(x)"),
    "A/B ratio by unit": compare("sum(x) / sum(tied)", unit="unit"),
    "A/B with assignments": compare("avg(sum(x))", unit="unit", assignments="{rows}-units.parquet"),
    "A/B with strata": compare("avg(x)", strata="segment"),
    "A/B with CUPED": compare("avg(x)", covariates="y"),
    "A/B permutation": compare("avg(x)", test="permutation"),
    "A/B heterogeneity": compare("avg(x)", by="segment", heterogeneity=True),
    "A/B, max_t over 20 metrics": compare(*_TWENTY, correction="max_t"),
    "four arms against all": compare("avg(x)", variant="segment", against="all"),
    "logs, a window and a pre-period": from_logs("avg(sum(x))", metric_window="7 days", pre_period="14 days"),
    "logs, 28 looks, a window": from_logs("avg(sum(x))", metric_window="7 days", sequential="28 days"),
    "logs, 28 looks, no window": from_logs("avg(sum(x))", sequential="28 days"),
    "logs, 28 looks, a median": from_logs("median(x)", sequential="28 days"),
    "query: shares": query(_SHARES),
    "query: rollup": query("SELECT arm, segment, avg(x) AS mean FROM '{rows}.parquet' GROUP BY ROLLUP (arm, segment)"),
    "query: rolling mean, simultaneous": query(_ROLLING, simultaneous=True),
    "query: retention": query(_RETENTION),
    **{f"mean from {kind}": of_mean("ci", f"{{rows}}.{kind}") for kind in ("csv", "csv.gz", "jsonl")},
    "mean from xlsx": of_mean("ci", "{rows}.xlsx", ("Python", "shell")),
    "sketch": of_mean("sketch", variant="arm", unit="unit"),
    "A/B from a sketch": of_mean("compare", "{rows}-sketch.parquet", variant="arm", sketched=True),
    "replicates": of_mean("replicates", only=("SQL",)),
    "boot_mean": of_mean("SELECT boot_mean(x) FROM read_parquet($1)", only=("SQL",)),
    "portable_mean": of_mean("FROM portable_mean($1, 'x')", only=("SQL",)),
    "portable_total, 4 groups": of_mean("FROM portable_total($1, '2 * x', by := 'segment')", only=("SQL",)),
    "check": of_mean("check", only=("Python", "shell")),
    "power": of_mean("power", only=("Python", "shell"), lift=0.05),
    **{
        f"A/B to {kind}": of_mean("compare", only=("shell",), variant="arm", output=f"{{rows}}-out.{kind}")
        for kind in ("csv", "json", "parquet", "md", "html", "png", "svg")
    },
    "query to html": Job("query", [], {"unit": "unit", "output": "{rows}-out.html"}, _ROLLING, ("shell",)),
}
