"""Records what duckboot answers to several hundred small, seeded requests, to show that a change moves nothing.

    python -m benchmarks.record write FILE [WORD...]    stores the answers as JSON
    python -m benchmarks.record check FILE [WORD...]    asks again and lists the differences, with status 1 if any

With words, only the requests whose names contain one of them run, and `write` keeps the file's other answers.

All the data is simulated, and only documented names are used, so one copy of this file can ask any checkout:
`PYTHONPATH=CHECKOUT python benchmarks/record.py write FILE`. Most requests go through the command line, since one run
of it gives the rows, the terminal's text, the Markdown and the page. Generated SQL and versions are not recorded.
A record holds only for the versions of DuckDB and NumPy that made it.
"""

import argparse
import gc
import hashlib
import io
import json
import math
import os
import re
import runpy
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, redirect_stderr, redirect_stdout
from difflib import SequenceMatcher
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import duckboot

Answer = dict[str, Any]  # A field's name, such as "row 2 low" or "markdown", and its value.

COMMAND = Path(duckboot.__file__).resolve().parents[1] / "cli.py"
RESAMPLES = 400
RELATIVE_TOLERANCE = 1e-9
ROUNDING_NOISE = 1e-12  # A figure that is zero in theory may differ by this much.
DIFFERENCES_SHOWN = 5  # For each request.
REQUESTS: dict[str, Callable[[], Answer]] = {}


# The simulated data

USERS, EVENTS, ODD, DAYS, LARGE = "users.parquet", "events.parquet", "odd.parquet", "days.parquet", "large.parquet"
ORDERS, EXPOSURES = "orders.parquet", "exposures.parquet"
START = np.datetime64("2026-03-02")

TEXT_FILES = {
    "german.csv": "Bericht\n\nOrt;Umsatz\nKöln;1.250,5\nBonn;980\nKöln;NA\nBonn;1.320\nKöln;75\nGesamt;3.625,5\n",
    "labels.csv": "code,channel,day,x\n007,Web,31/01/2026,1\n7,web,01/02/2026,2\n007,Web,31/01/2026,4\n7,Web,,8\n",
    "bare.tsv": "1.5\t2\n2.5\t3\n4.5\t9\n3.5\t1\n",
    "ragged.csv": "a,x\n1,2\n3,4,5\n6,7\n",
    "words.csv": "x\n" + "".join(f"{value}\n" for value in range(40)) + "#DIV/0!\n",
    "lines.jsonl": "".join(f'{{"kind": "{"ab"[value % 2]}", "x": {value**2}}}\n' for value in range(30)),
    "parts/day=2026-01-01/a.csv": "x,y\n1,2\n3,5\n4,4\n",
    "parts/day=2026-01-02/a.csv": "x\n6\n9\n7\n",
    "saved.toml": """
        title = "Simulated test"
        defaults = { source = "users.parquet", resamples = 400 }
        analyses.readout = { variant = "arm", metrics = ["avg(score) AS score"], goals = { score = "higher" } }
        analyses.countries = { metrics = "median(score)", by = "country" }
        analyses.ahead = { source = "days.parquet", metrics = "sum(sales)", time = "day", periods = 3 }
    """,
    "catalogue.toml": """
        metrics.spend = { sql = "avg(sum(amount))", title = "Spend", goal = "higher", metric_window = "3 days" }
        [metrics.load]
        sql = "avg(seconds)"
        source = "SELECT user_id, ordered_at AS loaded_at, 3 + sin(amount) AS seconds FROM 'orders.parquet'"
        event_time = "loaded_at"
        goal = "lower"
        margin = 0.2
        [analyses.checkout]
        source = "orders.parquet"
        metrics = ["spend", "load"]
        assignments = "exposures.parquet"
        where = "experiment = 'checkout'"
        unit = "user_id"
        variant = "arm"
        exposed_at = "seen_at"
        event_time = "ordered_at"
        resamples = 400
    """,
}


def simulated_users(count: int = 360) -> pd.DataFrame:
    """Returns a row for each user of an experiment, which has two arms in `arm` and three in `plan`."""
    rng = np.random.default_rng(1)
    treated = rng.permutation(count) % 2
    before = rng.normal(10, 2, count)
    converted = rng.random(count) < 0.25 + 0.12 * treated
    return pd.DataFrame(
        {
            "user_id": np.arange(count),
            "arm": np.where(treated, "new", "control"),
            "plan": rng.choice(["control", "b", "c"], count),
            "country": rng.choice(["DE", "FR", "US"], count),
            "device": rng.choice(["phone", "desk"], count),
            "before": before,
            "score": before + 0.7 * treated + rng.normal(0, 1, count),
            "converted": converted.astype(int),
            "revenue": converted * rng.lognormal(3, 0.7, count).round(2),
            "sessions": 1 + rng.poisson(3, count),
            "chance": np.clip(0.3 + 0.2 * converted + rng.normal(0, 0.15, count), 0.01, 0.99),
            "tenure": rng.exponential(20, count).round(),
            "share": rng.uniform(0.5, 3, count),
        }
    )


def simulated_events(users: pd.DataFrame) -> pd.DataFrame:
    """Returns several alike rows for most of the users, over two weeks."""
    rng = np.random.default_rng(2)
    events = users.loc[users.index.repeat(rng.poisson(3, len(users))), ["user_id", "arm", "plan", "country", "before"]]
    return events.assign(
        day=START + rng.integers(0, 14, len(events)),
        kind=rng.choice(["view", "buy"], len(events)),
        amount=(users.score[events.index] + rng.normal(0, 0.7, len(events))).round(2),
        clicks=rng.poisson(2, len(events)),
    )


def simulated_oddities(count: int = 200) -> pd.DataFrame:
    """Returns columns that each raise some flag."""
    rng = np.random.default_rng(3)
    row, x = np.arange(count), rng.normal(10, 1, count)
    return pd.DataFrame(
        {
            "i": row,
            "arm": np.where(row % 2, "new", "control"),
            "lopsided": np.where(row % 5, "control", "new"),
            "x": x,
            "centred": rng.normal(0, 1, count),
            "outlier": np.where(row == 7, 900, x),
            "rare": np.where(row < 5, x, 0),
            "holed": np.where((row % 2 == 1) & (row < 120), np.nan, x),
            "infinite": np.where(row == 3, np.inf, x),
            "leaked": x + 2 * (row % 2),
            "spread": np.where(row % 5, x, 10 + 6 * (x - 10)),
            "label": rng.choice(["<b>&", "a|b", "NULL", "", "北京", None], count),
        }
    )


def simulated_days(count: int = 120) -> pd.DataFrame:
    """Returns daily series for two shops: a stable one, one with a trend and a season, and a random walk."""
    rng = np.random.default_rng(4)
    step = np.tile(np.arange(count), 2)
    noise = np.convolve(rng.normal(0, 1, 2 * count), 0.6 ** np.arange(12), "same")
    return pd.DataFrame(
        {
            "day": START + step,
            "step": step,
            "shop": np.repeat(["control", "new"], count),
            "stable": 50 + 3 * noise,
            "sales": 200 + 0.8 * step + 30 * (step % 7 >= 5) + rng.normal(0, 6, 2 * count),
            "walk": 100 + rng.normal(0, 2, 2 * count).cumsum(),
            "visits": rng.poisson(40, 2 * count),
        }
    )


def simulated_logs(count: int = 400) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns raw orders and exposures, with repeats, crossovers, strangers and a second experiment."""
    rng = np.random.default_rng(5)
    hour = np.timedelta64(1, "h")
    treated, keenness = rng.permutation(count) % 2, rng.gamma(3, 1 / 3, count)
    first = pd.DataFrame(
        {
            "user_id": np.arange(count),
            "experiment": "checkout",
            "arm": np.where(treated, "new", "control"),
            "seen_at": START + rng.integers(0, 8 * 24, count) * hour,
            "country": rng.choice(["DE", "US"], count),
            "age": np.where(rng.random(count) < 0.1, np.nan, 30 + 10 * keenness),
        }
    )
    later = first.assign(seen_at=first.seen_at + 30 * hour)
    exposures = [first, later[:80], later[80:92].assign(arm="new"), later.assign(experiment="search")]
    buyer = np.repeat(np.arange(count), rng.poisson(9 * keenness))
    ordered_at = START + rng.integers(-7 * 24, 12 * 24, len(buyer)) * hour
    lifted = treated[buyer] * (ordered_at >= first.seen_at.to_numpy()[buyer])
    orders = {
        "user_id": np.where(rng.random(len(buyer)) < 0.03, buyer + count, buyer),
        "ordered_at": ordered_at,
        "amount": (rng.gamma(9, 1, len(buyer)) * (1 + 0.6 * lifted)).round(2),
    }
    return pd.DataFrame(orders), pd.concat([*exposures, first[:3].assign(seen_at=pd.NaT)])


def simulated_crowd(count: int = 130_000) -> pd.DataFrame:
    """Returns enough units to be pooled into buckets, and enough rows for a quantile to keep only a window."""
    rng = np.random.default_rng(6)
    person = np.arange(count) % 110_000
    x, arm = rng.lognormal(0, 0.6, count), np.where(person % 2, "new", "control")
    return pd.DataFrame({"person": person, "arm": arm, "zone": person % 3, "x": x, "y": x + rng.normal(1, 1, count)})


def write_data() -> None:
    """Writes every table and text file into the current folder."""
    users, (orders, exposures) = simulated_users(), simulated_logs()
    tables = {USERS: users, EVENTS: simulated_events(users), ODD: simulated_oddities(), DAYS: simulated_days()}
    tables |= {ORDERS: orders, EXPOSURES: exposures, LARGE: simulated_crowd()}
    for path, frame in tables.items():
        table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
        if "day" in frame:
            table = table.set_column(table.column_names.index("day"), "day", table["day"].cast(pa.date32()))
        pq.write_table(table, path)
    for path, text in TEXT_FILES.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="utf-8")


# Asking, in each interface


def plain(value: Any) -> Any:
    """Returns the value as JSON can hold it. Only a finite number stays a number."""
    if isinstance(value, list):
        return [plain(each) for each in value]
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value)


def table_fields(table: pa.Table, label: str = "row") -> Answer:
    """Returns a table's column names and types, and every cell."""
    table = table.flatten()
    answer: Answer = {f"{label} columns": "\n".join(f"{field.name} {field.type}" for field in table.schema)}
    for number, row in enumerate(table.to_pylist()):
        answer |= {f"{label} {number} {column}": plain(value) for column, value in row.items()}
    return answer


def long_table_fields(table: pa.Table, label: str) -> Answer:
    """Returns a long table's first rows, its length, and for each float column a sum that depends on its order."""
    answer = table_fields(table.slice(0, 3), label) | {f"{label} count": table.num_rows}
    for name in table.column_names:
        if pa.types.is_floating(table[name].type):
            values = np.nan_to_num(table[name].to_numpy(), posinf=0, neginf=0)
            answer[f"{label} checksum {name}"] = float(np.abs(values) @ np.linspace(1, 2, len(values)))
    return answer


def stable_page(html: str) -> str:
    """Returns a page without its generated SQL and its versions, and with a digest in place of its style sheet."""
    html = re.sub(r"(?s)<details><summary>SQL</summary>.*?</details>", "", html)
    html = re.sub(r"(?i)\b(duckboot|DuckDB|NumPy|Python) \d+\.\d[\w.+-]*", r"\1", html)
    return re.sub(r"(?s)<style.*?</style>", lambda style: hashlib.sha256(style[0].encode()).hexdigest(), html)


def run_command(*arguments: str) -> Answer:
    """Runs the command line in this process, and returns its status, its text and the files named out.*."""
    output, errors = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    answer: Answer = {}
    # The command expects a process of its own, so it adds an import hook and freezes the garbage collector.
    own_process = mock.patch.multiple(sys, argv=["duckboot", *arguments], meta_path=list(sys.meta_path))
    with own_process, redirect_stdout(output), redirect_stderr(errors):
        try:
            runpy.run_path(str(COMMAND), run_name="__main__")
        except SystemExit as stop:
            answer["status"] = stop.code
    gc.unfreeze()
    for path in sorted(Path().glob("out.*")):
        if path.suffix == ".parquet":
            answer |= table_fields(pq.read_table(path))
        elif path.suffix == ".html":
            answer["page"] = stable_page(path.read_text(encoding="utf-8"))
        else:
            answer["markdown" if path.suffix == ".md" else path.name] = path.read_text(encoding="utf-8")
        path.unlink()
    answer["terminal"] = output.buffer.getvalue().decode()
    answer["stderr"] = errors.buffer.getvalue().decode().replace(str(Path.cwd()), ".")
    return answer


def shell_options(options: dict[str, Any]) -> Iterator[str]:
    """Yields Python's keyword options as the command line spells them."""
    for name, value in options.items():
        option = "--" + name.replace("_", "-")
        if value is True:
            yield option
        elif isinstance(value, dict):
            yield from (f"{option}={key}={each}" for key, each in value.items())
        else:
            yield from (f"{option}={each}" for each in (value if isinstance(value, list) else [value]))


def run_verb(verb: str, *arguments: Any, replicates: bool = False, page: bool = False, **options: Any) -> Answer:
    """Calls a verb from Python, and returns its rows and its text, or its refusal."""
    try:
        result = getattr(duckboot, verb)(*arguments, **{"resamples": RESAMPLES} | options)
    except duckboot.DuckbootError as error:
        kind = "UsageError" if isinstance(error, duckboot.UsageError) else "DuckbootError"
        return {"error": f"{kind}: {error}"}
    answer = table_fields(result.to_arrow()) | {"terminal": str(result)}
    if "goals" in options and verb == "compare":
        answer["decisions"] = str(result.decisions)
    if replicates:
        answer |= long_table_fields(result.replicates(), "replicate")
    if page:
        answer["page"] = stable_page(result._repr_html_())
    return answer


def run_sql(statements: str) -> Answer:
    """Runs statements with the SQL functions loaded, and returns the last one's rows, or the refusal."""
    with closing(duckboot.register(duckdb.connect())) as connection:
        try:
            return table_fields(connection.sql(statements).to_arrow_table())
        except duckdb.InvalidInputException as error:
            return {"error": str(error).partition("\n\n")[0]}  # DuckDB goes on to quote the statement.


def run_on_sketch(verb: str, metrics: Any, design: dict[str, Any], copies: int, source: str, **options: Any) -> Answer:
    """Sketches the source by the design, and returns a summary of the sketch and the verb's answer from it."""
    sketch = duckboot.sketch(source, metrics, **design)
    answer = run_verb(verb, pa.concat_tables([sketch] * copies), metrics, sketched=True, **options)
    with duckdb.connect() as connection:
        ordered = connection.from_arrow(sketch).order("ALL").to_arrow_table()
    return answer | long_table_fields(ordered, "sketch")


def run_in_warehouse(verb: str, path: str, metrics: Any, **options: Any) -> Answer:
    """Returns the verb's answer for a file that ClickHouse reads, in this process."""
    import chdb.dbapi

    source = f"SELECT * FROM file('{Path(path).resolve()}') SETTINGS max_threads = 1"
    with closing(chdb.dbapi.connect()) as warehouse:
        return run_verb(verb, source, metrics, warehouse=warehouse, **options)


def add(name: str, run: Callable[..., Answer], /, *arguments: Any, **options: Any) -> None:
    """Lists a request under its name."""
    if name in REQUESTS:
        raise ValueError(f"Two requests are named {name}.")
    REQUESTS[name] = partial(run, *arguments, **options)


def ask(verb: str, name: str, source: str, metrics: Any = (), page: bool = False, **options: Any) -> None:
    """Lists a request to the command line, for its rows, text and Markdown, and with `page` its page too."""
    arguments = [verb, source, *shell_options({"resamples": RESAMPLES} | options)]
    for metric in [metrics] if isinstance(metrics, str) else metrics:
        arguments += ["-m", metric]
    arguments += ["--format", "table", "-o", "out.parquet", "-o", "out.md"]
    add(name, run_command, *arguments, *(["-o", "out.html"] if page else []))


def ask_query(name: str, sql: str, **options: Any) -> None:
    """Lists a request for intervals on a query, which the command line reads from a file."""
    path = f"{name}.sql"
    TEXT_FILES[path] = sql
    ask("query", name, path, **options)


def python(name: str, verb: str, *arguments: Any, **options: Any) -> None:
    """Lists a request to a verb in Python."""
    add(name, run_verb, verb, *arguments, **options)


def sql(name: str, statements: str) -> None:
    """Lists a request to the SQL functions."""
    add(name, run_sql, statements)


def shell(name: str, line: str) -> None:
    """Lists a command as it is typed."""
    add(name, run_command, *shlex.split(line))


ci, forecast, check = partial(ask, "ci"), partial(ask, "forecast"), partial(ask, "check")
compare = partial(ask, "compare", variant="arm")
power = partial(ask, "power", splits=0)


# The requests

MEAN, MEDIAN, TOTAL, RATIO = "avg(score)", "median(score)", "sum(revenue)", "sum(revenue) / sum(sessions)"
BASICS = [MEAN, MEDIAN, TOTAL, RATIO]
OF_EVENTS = ["avg(amount)", "median(amount)", "sum(amount)", "sum(amount) / count(DISTINCT user_id)"]
PER_UNIT = ["avg(sum(amount))", "median(max(amount))", "avg(bool_or(kind = 'buy'))", "avg(count(*) > 2)"]
NAMED = ["avg(score) AS score", "avg(converted) AS conversion", "avg(sessions) AS sessions"]
SHARE = "sum(amount) / sum(sum(amount)) OVER () AS share"
GOALS = {"score": "higher", "conversion": "higher", "sessions": "higher"}
BY_USER = {"unit": "user_id"}
ASSIGNED = {"assignments": USERS, "unit": "user_id"}
LOGS = {"assignments": EXPOSURES, "unit": "user_id", "exposed_at": "seen_at", "event_time": "ordered_at"}
LOGS |= {"where": "experiment = 'checkout'"}
SPEND = "avg(sum(amount)) AS spend"
MEAN_COMMAND = f"ci {USERS} -m '{MEAN}'"
FAMILIES = {
    "totals": ["count(*)", "count_if(converted = 1)", TOTAL, "regr_count(score, before)"],
    "means": [MEAN, "weighted_avg(score, share)", "geomean(sessions)", "regr_avgx(score, before)", RATIO],
    "spread": ["var_pop(score)", "stddev(score)", "sem(score)", "covar_samp(score, before)", "regr_sxy(score, before)"],
    "shape": ["skewness(revenue)", "kurtosis(score)", "corr(score, before)", "regr_slope(score, before)"],
    "quantiles": [MEDIAN, "quantile_disc(sessions, 0.7)", "quantile_cont(score, [0.1, 0.9]) AS score"],
    "quantile-arithmetic": ["quantile_cont(score, 0.75) - quantile_cont(score, 0.25)", "median(score) / avg(before)"],
    "caps": [
        "trimmed_mean(score, 0.1)",
        "winsorized_mean(revenue, 0, 0.95)",
        "winsorized_mean(revenue, 0, 0.9, nonzero := true)",
    ],
    "ranking": ["auc(converted, chance)", "average_precision(converted, chance)"],
    "classifier": ["f1_score(converted, chance > 0.4)", "recall_score(converted, chance > 0.4)"],
    "log-loss": ["log_loss(converted, chance)", "precision_score(converted, chance > 0.4)"],
    "survival": ["survival(tenure, sessions > 2, [7, 14, 30]) AS retained"],
    "ols": ["ols(score, before, factor(country)) AS fit"],
    "logistic": ["logistic(converted, before, factor(device, 'phone')) AS fit"],
    "mad-mode-entropy": ["mad(score)", "mode(sessions)", "entropy(country)"],
    "other-aggregates": ["product(1 + score / 1000)"],
    "filter-and-round": ["avg(score) FILTER (country = 'DE')", "round(avg(score), 1)", "avg(to_days(sessions))"],
}


def list_intervals() -> None:
    """Lists the requests to `ci` for independent rows and units."""
    for family, metrics in FAMILIES.items():
        ci(f"ci/{family}", USERS, metrics, page=family in ("ols", "survival"))
    for method in "bca percentile expanded studentized basic normal".split():
        ci(f"ci/method-{method}", USERS, BASICS, method=method)
    for scheme in "multinomial poisson bayesian".split():
        ci(f"ci/scheme-{scheme}", USERS, BASICS, scheme=scheme)
    ci("ci/default-resamples", USERS, [MEAN, "avg(converted)"], resamples=15_000)
    ci("ci/level-seed-less", USERS, BASICS, level=0.8, seed=7, alternative="less")
    ci("ci/exact-greater", USERS, BASICS, exact=True, alternative="greater")
    ci("ci/smooth", USERS, [MEDIAN, "quantile_cont(sessions, 0.8)"], smooth=True)
    ci("ci/groups", USERS, BASICS, by=["country", "device"], where="sessions > 1")
    ci("ci/group-expression-wide", USERS, NAMED, by="sessions > 3 AS keen", wide=True)
    ci("ci/mean-median-by-unit", EVENTS, OF_EVENTS, **BY_USER)
    ci("ci/per-unit", EVENTS, PER_UNIT, by="country", **BY_USER)
    ci("ci/two-column-unit", EVENTS, OF_EVENTS[:3], unit=["user_id", "kind"])
    ci("ci/models-by-unit", EVENTS, ["ols(amount, before)", "auc(clicks > 1, amount)", "mad(amount)"], **BY_USER)
    ci("ci/studentized-by-unit", EVENTS, OF_EVENTS, method="studentized", **BY_USER)
    ci("ci/strata", USERS, BASICS, strata="country")
    ci("ci/strata-groups-unit", EVENTS, OF_EVENTS, strata="country", by="kind", **BY_USER)
    ci("ci/weight", USERS, [*BASICS, "stddev(score)", "auc(converted, chance)"], weight="share")
    ci("ci/survey", EVENTS, OF_EVENTS[:3], weight="before", strata="country", **BY_USER)
    ci("ci/frequency", USERS, [*BASICS, "trimmed_mean(score, 0.1)", "mad(score)"], frequency="sessions")
    ci("ci/small-samples", USERS, [*BASICS, "corr(score, before)"], where="user_id < 24", by="device")
    ci("ci/large-rows", LARGE, ["avg(x)", "median(x)", "winsorized_mean(x, 0, 0.99)"])
    ci("ci/large-units", LARGE, ["sum(x) / sum(y)", "quantile_cont(x, 0.9)", "auc(y > 2, x)"], unit="person")
    python("ci/large-strata-weight", "ci", LARGE, "avg(y)", strata="zone", weight="x")
    python("ci/python-replicates", "ci", USERS, MEAN, replicates=True)
    python("ci/python-list", "ci", [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487], "avg(value)")


def list_flags() -> None:
    """Lists the requests that raise the flags of a single row."""
    ci("ci/flag-tails-and-events", ODD, ["avg(outlier)", "avg(rare)", "avg(7.5)", "quantile_cont(x, 0.99)"])
    ci("ci/flag-no-value", ODD, ["avg(infinite)", "avg(x) FILTER (i < 0)", "ln(avg(x) - 50)", "sum(holed) / sum(x)"])
    ci("ci/flag-no-interval", ODD, ["max(x)", "count(DISTINCT label)", "mode(x)", "mode(arm)", "entropy(x)"])
    ci("ci/flag-biased", ODD, ["abs(avg(centred) - median(centred)) + var_pop(i % 2)", "entropy(i % 70)"])
    ci("ci/flag-undefined-resamples", ODD, ["sum(x) / count_if(i < 2)", "winsorized_mean(rare, 0, 0.9)"])
    ci("ci/flag-tiny-groups", ODD, ["avg(x)", "median(x)", "stddev(x)"], by="least(i // 2 + sign(i), 2) AS size")
    ci("ci/flag-unbounded", ODD, "avg(rare > 0)", where="i BETWEEN 4 AND 12", method="studentized")
    ci("ci/flag-null-unit", ODD, "avg(x)", unit="label")
    ci("ci/flag-merged-strata", f"SELECT *, least(i, 2) AS layer FROM '{ODD}'", "avg(x)", strata="layer")
    ci("ci/flag-separation", ODD, ["logistic(x > 10, x)", "ols(x, centred, 2 * centred)"])
    ci("ci/flag-unit-spans-strata", EVENTS, "avg(amount)", strata="kind", **BY_USER)
    ci("ci/flag-negative-weight", ODD, "avg(x)", weight="centred")
    compare("compare/flag-values", ODD, ["avg(holed)", "avg(centred)", "avg(outlier)", "avg(rare)", "avg(1)"])
    compare("compare/flag-cap-and-max", ODD, ["winsorized_mean(rare, 0, 0.9)", "max(x)", "quantile_cont(x, 0.99)"])
    compare("compare/flag-sample-ratio", ODD, ["avg(x)", "sum(x)"], variant="lopsided")
    compare("compare/flag-stated-split", ODD, "avg(x)", variant="lopsided", split="equal", goals={"avg(x)": "higher"})
    compare("compare/flag-imbalance", ODD, "avg(x)", covariates="leaked")
    compare("compare/flag-spreads", ODD, "avg(spread)", variant="lopsided", split="any", test="permutation")
    compare("compare/flag-few-resamples", USERS, BASICS, by="country", test="permutation", resamples=100)
    compare("compare/flag-dropped-strata", f"SELECT *, least(i, 9) AS layer FROM '{ODD}'", "avg(x)", strata="layer")
    compare("compare/flag-dates", EVENTS, "avg(clicks)", variant="day", against="previous", where="day < '2026-03-05'")
    compare("compare/flag-missing-arm", ODD, "avg(x)", by="least(i, 2) AS size")


def list_comparisons() -> None:
    """Lists the requests to `compare` for tables of users or events."""
    for family, metrics in FAMILIES.items():
        compare(f"compare/{family}", USERS, metrics, page=family == "survival")
    for method in "bca percentile expanded studentized basic normal".split():
        compare(f"compare/method-{method}", USERS, BASICS, method=method)
    for scheme in "multinomial poisson bayesian".split():
        compare(f"compare/scheme-{scheme}", USERS, BASICS, scheme=scheme)
    for correction in ("bh", "none"):
        compare(f"compare/correction-{correction}", USERS, NAMED, variant="plan", correction=correction)
    compare("compare/one-sided-exact", USERS, BASICS, alternative="greater", exact=True, level=0.9, seed=3)
    compare("compare/smooth-less", USERS, "median(sessions)", smooth=True, alternative="less")
    compare("compare/small-samples", USERS, [*BASICS, "avg(converted)"], where="user_id < 24")
    compare("compare/by-unit", EVENTS, OF_EVENTS, **BY_USER)
    compare("compare/per-unit", EVENTS, PER_UNIT, by="country", **BY_USER)
    compare("compare/paired", EVENTS, OF_EVENTS, variant="kind", control="view", **BY_USER)
    compare("compare/assignments", EVENTS, [*OF_EVENTS, *PER_UNIT], **ASSIGNED)
    compare("compare/assignments-where", EVENTS, SPEND, where="kind = 'buy' AND sessions > 2", by="device", **ASSIGNED)
    compare("compare/assignments-covariates", EVENTS, OF_EVENTS, covariates="before", strata="device", **ASSIGNED)
    compare("compare/strata", USERS, BASICS, strata=["country", "device"])
    compare("compare/weight", USERS, BASICS, weight="share")
    compare("compare/frequency", USERS, [*BASICS, "avg(converted)"], frequency="sessions", split="any")
    compare("compare/covariates", USERS, [*BASICS, "winsorized_mean(score, 0, 0.9)"], covariates=["before", "tenure"])
    compare("compare/permutation", USERS, BASICS, test="permutation")
    compare("compare/permutation-strata-unit", EVENTS, OF_EVENTS, test="permutation", strata="country", **BY_USER)
    compare("compare/permutation-frequency", USERS, "avg(converted)", test="permutation", frequency="sessions")
    compare("compare/previous", USERS, MEAN, variant="country", against="previous")
    compare("compare/planned-split", ODD, ["avg(x)", "sum(x)"], variant="lopsided", split={"control": 0.8, "new": 0.2})
    compare("compare/decision-ship", USERS, NAMED, goals=GOALS, margins={"sessions": 0.2}, primary="score", page=True)
    compare("compare/decision-reject", USERS, NAMED, goals=GOALS | {"score": "lower"}, margins={"score": 0.01})
    compare("compare/decision-open", USERS, NAMED, goals=GOALS, margins={"sessions": 0.001}, by="country", page=True)
    compare("compare/large-rows", LARGE, ["avg(x)", "median(x)"])
    compare("compare/large-units", LARGE, ["avg(x)", "winsorized_mean(x, 0, 0.99)"], unit="person", covariates="zone")
    python("compare/python-decisions", "compare", USERS, NAMED, variant="plan", goals=GOALS, by="device")
    python("compare/python-replicates", "compare", USERS, MEAN, variant="arm", covariates="before", replicates=True)
    python("compare/python-flags", "compare", ODD, ["avg(holed)", "sum(x)"], variant="lopsided")


def list_functions() -> None:
    """Lists the requests whose metric is a Python function or a macro."""

    def trend(frame: pd.DataFrame) -> pd.Series:
        return pd.Series(np.polyfit(frame["before"], frame["amount"], 1), index=["slope", "intercept"])

    def mean(table: pa.Table) -> float:
        return table["x"].to_numpy().mean()

    def largest(table: pa.Table) -> float:
        return table["x"].to_numpy().max()

    xs = f"SELECT x, i, arm FROM '{ODD}' WHERE i < 60"
    python("ci/function", "ci", xs, mean, resamples=120, replicates=True)
    python("ci/function-of-array", "ci", np.arange(30.0) ** 2, np.std, resamples=120)
    python("ci/function-by-unit", "ci", EVENTS, trend, unit="user_id", resamples=40)
    python("ci/function-maximum", "ci", xs, largest, resamples=120)
    python("compare/function", "compare", xs, mean, variant="arm", resamples=120)
    python("series/function", "ci", xs, mean, time="i", resamples=120)
    macro = "CREATE MACRO cv(x) AS stddev(x) / avg(x); CREATE MACRO twice(x) AS 2 * x;"
    sql("sql/macros", f"{macro} FROM boot_ci('{USERS}', ['cv(score)', 'avg(twice(score))'], resamples := 200)")


def list_ids() -> None:
    """Lists the requests on rows whose ids repeat."""
    ci("ids/ci", EVENTS, [*OF_EVENTS[:3], "avg(clicks)"], page=True)
    ci("ids/groups", EVENTS, "avg(amount)", by="country")
    ci("ids/independent", EVENTS, "avg(amount)", independent=True)
    ci("ids/weight-strata", EVENTS, "avg(amount)", weight="before", strata="country")
    compare("ids/compare", EVENTS, ["avg(amount)", "avg(clicks)"], goals={"avg(amount)": "higher"}, page=True)
    compare("ids/arms-within-ids", EVENTS, "avg(amount)", variant="kind", control="view")
    python("ids/python", "compare", EVENTS, "median(amount)", variant="arm")
    python("ids/large", "ci", f"SELECT person % 9000 AS shop_id, x + person % 9 AS x FROM '{LARGE}'", "avg(x)")
    ask_query("ids/query", f"SELECT country, avg(amount) AS amount FROM '{EVENTS}' GROUP BY 1 ORDER BY 1")
    sql("ids/sql", f"FROM boot_compare('{EVENTS}', 'avg(amount)', variant := 'arm', resamples := 400)")
    sql("ids/sql-cte", f"WITH e AS (FROM '{EVENTS}') FROM boot_ci('e', 'avg(amount)', resamples := 400)")


def list_joint() -> None:
    """Lists the requests whose rows are resampled together."""
    rolling = "avg(avg(amount)) OVER (ORDER BY day ROWS 2 PRECEDING) AS rolling"
    ci("joint/share", EVENTS, SHARE, by="kind", page=True, **BY_USER)
    ci("joint/rolling", EVENTS, rolling, by="day", **BY_USER)
    ci("joint/rank", USERS, ["rank() OVER (ORDER BY median(score))", MEAN], by="country", strata="device")
    compare("joint/compare-share", EVENTS, SHARE, by="country", **BY_USER)
    ci("joint/simultaneous", EVENTS, OF_EVENTS[:2], by="day", simultaneous=True, page=True, **BY_USER)
    ci("joint/simultaneous-values", USERS, "quantile_cont(score, [0.25, 0.5, 0.75])", simultaneous=True)
    compare("joint/simultaneous-compare", USERS, NAMED, variant="plan", by="device", simultaneous=True)
    compare("joint/max_t", USERS, BASICS, correction="max_t", by="device")
    compare("joint/max_t-covariates", EVENTS, OF_EVENTS, correction="max_t", covariates="before", **ASSIGNED)
    compare("joint/all-pairs", USERS, NAMED, variant="plan", against="all", goals=GOALS, page=True)
    compare("joint/all-pairs-max_t", USERS, MEAN, variant="country", against="all", correction="max_t")
    compare("joint/heterogeneity", USERS, BASICS, by="country", heterogeneity=True, page=True)
    compare("joint/heterogeneity-by-unit", EVENTS, OF_EVENTS[:2], by="kind", heterogeneity=True, **BY_USER)
    segments = {"by": "device", "heterogeneity": True, "goals": GOALS, "margins": {"sessions": 0.1}}
    compare("joint/heterogeneity-goals", USERS, NAMED, covariates="before", **segments)
    python("joint/replicates", "ci", EVENTS, OF_EVENTS, by="kind", replicates=True, **BY_USER)
    python("joint/replicates-rows", "ci", USERS, BASICS, by="device", strata="country", replicates=True)
    python("joint/replicates-compare", "compare", USERS, BASICS, variant="plan", replicates=True)
    python("joint/replicates-series", "ci", DAYS, "avg(stable)", by="shop", time="day", replicates=True)
    python("joint/large", "ci", LARGE, "sum(x) / sum(sum(x)) OVER ()", by="zone", unit="person")


def list_series() -> None:
    """Lists the requests on dependent series, and the forecasts."""
    metrics, gapped = ["avg(stable)", "median(stable)", "sum(visits)"], "step NOT BETWEEN 40 AND 70"
    ci("series/blocks", DAYS, metrics, time="day", by="shop")
    for scheme in ("stationary", "circular", "moving"):
        ci(f"series/{scheme}", DAYS, metrics, time="day", scheme=scheme, block_length=6)
    ci("series/few-blocks", DAYS, "avg(walk)", time="step", block_length=90)
    ci("series/trend-and-periods", DAYS, ["avg(sales)", "avg(max(stable))", "ols(sales, step)"], time="day")
    ci("series/calendar-gap", DAYS, metrics, time="day", where=gapped)
    ci("series/studentized", DAYS, metrics, time="day", method="studentized")
    ci("series/unheeded", DAYS, "avg(walk)")
    compare("series/compare", DAYS, metrics, variant="shop", time="day")
    periods = f"SELECT *, if(step < 70, 'before', 'after') AS phase FROM '{DAYS}'"
    compare("series/before-after", periods, metrics, variant="phase", control="before", time="day")
    ci("forecast/future-rows", USERS, BASICS, future=50)
    ci("forecast/future-units", EVENTS, OF_EVENTS, future=1000, **BY_USER)
    ci("forecast/future-periods", DAYS, ["sum(sales)", "avg(walk)", "median(stable)"], time="day", future=14)
    ci("forecast/future-blocks", DAYS, "sum(visits)", time="day", future=14, block_length=5)
    ci("forecast/future-regression", DAYS, "ols(sales, visits)", time="day", future=30)
    daily = partial(forecast, time="day", periods=4)
    daily("forecast/season", DAYS, "sum(sales)", page=True)
    daily("forecast/groups", DAYS, ["avg(walk)", "sum(sales) / sum(visits)"], by="shop", simultaneous=True)
    daily("forecast/gap", DAYS, "sum(visits)", where=gapped, alternative="less", level=0.8)
    daily("forecast/business-days", DAYS, "sum(sales)", where="step % 7 < 5", weight="visits")
    daily("forecast/short", DAYS, "sum(sales)", where="step < 5")
    daily("forecast/far-ahead", DAYS, "avg(stable)", where="step < 10", periods=12)
    daily("forecast/partial", f"SELECT date_trunc('week', day) AS day, sales FROM '{DAYS}'", "sum(sales)")
    daily("forecast/raw-times", f"SELECT day + to_seconds(walk * 97) AS day, sales FROM '{DAYS}'", "sum(sales)")
    ahead = {"time": "step", "periods": 3, "replicates": True}
    python("forecast/replicates", "forecast", DAYS, "median(stable)", **ahead)
    python("forecast/model", "forecast", DAYS, "sum(sales)", model=lambda past, n: np.resize(past[-7:], n), **ahead)


def list_logs() -> None:
    """Lists the requests on raw logs, and the tests that are looked at every day."""
    metrics = [SPEND, "avg(count(*) > 0) AS bought", "median(amount) AS basket"]
    logs, goals = partial(compare, **LOGS), {"spend": "higher"}
    logs("logs/plain", ORDERS, metrics)
    logs("logs/window", ORDERS, metrics, metric_window="3 days", as_of="2026-03-10", page=True)
    logs("logs/window-each", ORDERS, metrics, metric_window={"spend": "2 days", "bought": "1 day to 2 days"})
    logs("logs/pre-period", ORDERS, [*metrics, "sum(amount) / count(*)"], pre_period="7 days")
    logs("logs/covariates-strata", ORDERS, SPEND, covariates="age", strata="country")
    logs("logs/segments", ORDERS, SPEND, by="country", heterogeneity=True)
    logs("logs/since-exposure", ORDERS, SPEND, by="date_part('day', since_exposure) // 3 AS span")
    logs("logs/waiting", ORDERS, "avg(count_if(since_exposure < INTERVAL 5 DAY))")
    logs("logs/dates", f"SELECT * REPLACE (ordered_at::DATE AS ordered_at) FROM '{ORDERS}'", SPEND)
    logs("logs/where-arm", ORDERS, SPEND, where="experiment = 'checkout' AND seen_at >= '2026-03-04' AND amount > 8")
    logs("logs/sequential", ORDERS, metrics, sequential="14 days", goals=goals, split="equal")
    logs("logs/sequential-history", ORDERS, SPEND, sequential="10 days", history=True, goals=goals, page=True)
    guarded = {"goals": goals | {"bought": "higher"}, "margins": {"bought": 0.05}, "as_of": "2026-03-08"}
    logs("logs/sequential-guardrail", ORDERS, metrics[:2], sequential="21 days", metric_window="2 days", **guarded)
    logs("logs/sequential-pre-period", ORDERS, SPEND, sequential="7 days", pre_period="7 days", by="country")
    compare("logs/sequential-events", EVENTS, "avg(amount)", event_time="day", sequential="7 days", **BY_USER)
    compare("logs/sequential-assigned", EVENTS, SPEND, event_time="day", sequential="20 days", **ASSIGNED)
    python("logs/python", "compare", ORDERS, SPEND, variant="arm", metric_window="3 days", replicates=True, **LOGS)


def list_queries() -> None:
    """Lists the requests for intervals on whole queries."""
    users, events = f"'{USERS}'", f"'{EVENTS}'"
    weekly = f"WITH w AS (SELECT date_trunc('week', day) AS week, sum(amount) AS total FROM {events} GROUP BY 1)"
    grouped = f"SELECT country, avg(score) AS mean, median(score) AS middle FROM {users} GROUP BY 1 ORDER BY 1"
    growth = f"{weekly} SELECT week, total / lag(total) OVER (ORDER BY week) - 1 AS growth FROM w ORDER BY 1"
    joined = f"SELECT device, sum(amount) / count(DISTINCT user_id) AS spend FROM {users} LEFT JOIN {events}"
    rollup = f"SELECT country, arm, sum(amount) AS total FROM {events} GROUP BY ROLLUP (1, 2) ORDER BY 1, 2"
    of_users = {
        "growth": growth,
        "join": f"{joined} USING (user_id) GROUP BY 1 ORDER BY 1",
        "pivot": f"PIVOT {events} ON arm USING avg(amount) GROUP BY country ORDER BY country",
        "top": f"SELECT day, avg(amount) AS mean FROM {events} GROUP BY 1 ORDER BY 2 DESC LIMIT 3",
        "having": f"SELECT kind, count(*) AS n FROM {events} GROUP BY 1 HAVING count(*) > 10 ORDER BY 1",
        "per-unit": f"SELECT median(s) AS m FROM (SELECT user_id, sum(amount) AS s FROM {events} GROUP BY 1)",
        "two-tables": f"SELECT (SELECT sum(amount) FROM {events}) / (SELECT count(*) FROM {users}) AS spend",
        "first-touch": f"""SELECT kind, count(*) AS n FROM (FROM {events} QUALIFY
            row_number() OVER (PARTITION BY user_id ORDER BY day, amount, kind) = 1) GROUP BY 1 ORDER BY 1""",
        "fixed-table": f"""SELECT sum(amount * rate) AS total FROM {events}
            JOIN (VALUES ('DE', 1.1), ('US', 1.0)) rates(country, rate) USING (country)""",
        "maximum": f"SELECT max(amount) / avg(amount) AS peak, count(DISTINCT day) AS days FROM {events}",
        "aggregate-of-groups": f"{weekly} SELECT avg(total) AS mean, max(total) AS best FROM w",
        "own-aggregates": f"SELECT auc(converted, chance) - 0.5 AS edge, trimmed_mean(score, 0.1) AS mean FROM {users}",
    }
    for name, text in of_users.items():
        ask_query(f"query/{name}", text, **BY_USER)
    ask_query("query/subtotals", rollup, page=True, **BY_USER)
    ask_query("query/rows-wide", grouped, wide=True)
    ask_query("query/strata-simultaneous", grouped, strata="device", simultaneous=True, **BY_USER)
    python("query/replicates", "query", growth, replicates=True, alternative="greater", **BY_USER)
    python("query/tables", "query", "SELECT avg(x) AS x FROM t", tables={"t": ODD}, unit={"t": "i"})


def list_sketches() -> None:
    """Lists the requests that are answered from sketches, and from a warehouse where chDB is installed."""

    def sketch(name: str, verb: str, metrics: Any, design: dict[str, Any], **options: Any) -> None:
        add(f"sketch/{name}", run_on_sketch, verb, metrics, design, **{"copies": 1, "source": EVENTS} | options)

    daily, sums = {"by": ["day", "country"], "variant": "arm", **BY_USER}, ["avg(amount)", "sum(amount)"]
    arm, spend = {"variant": "arm"}, OF_EVENTS[3]
    sketch("ci", "ci", [*sums, "corr(amount, clicks)"], daily, by="country", where="day > '2026-03-04'")
    sketch("rows-weight", "ci", sums, {"weight": "before"}, weight="before")
    sketch("compare", "compare", sums, daily, replicates=True, **arm)
    sketch("segments", "compare", sums, daily, by="country", heterogeneity=True, **arm)
    sketch("assignments", "compare", spend, daily | ASSIGNED, covariates="before", **arm, **ASSIGNED)
    sketch("sequential", "compare", sums[0], daily, event_time="day", sequential="7 days", **arm)
    sketch("simultaneous", "ci", sums, daily, by="country", simultaneous=True)
    sketch("twice", "ci", sums, daily, copies=2)
    sketch("large", "compare", "avg(x)", {"unit": "person", **arm}, source=LARGE, **arm)
    made = f"CREATE TABLE s AS FROM boot_sketch('{EVENTS}', 'sum(amount)', by := 'kind', unit := 'user_id');"
    sql("sketch/sql-window", f"{made} FROM boot_ci('s', '{SHARE}', by := 'kind', sketched := true, resamples := 400)")
    shell("sketch/shell", f"sketch {ODD} -m 'avg(x)' --by arm --unit i --where 'i < 4' -o out.parquet")
    shell("sketch/median", f"sketch {ODD} -m 'median(x)' -o out.parquet")
    if find_spec("chdb"):
        add("warehouse/ci", run_in_warehouse, "ci", USERS, BASICS, by="device", where="sessions > 1")
        add("warehouse/units", run_in_warehouse, "compare", EVENTS, [*OF_EVENTS, PER_UNIT[0]], **arm, **BY_USER)
        add("warehouse/covariates", run_in_warehouse, "compare", USERS, MEAN, covariates="before", **arm)
        add("warehouse/ids", run_in_warehouse, "compare", EVENTS, "avg(amount)", **arm)
        add("warehouse/large", run_in_warehouse, "ci", LARGE, "avg(x)", unit="person")
        add("warehouse/refused", run_in_warehouse, "ci", USERS, "mad(score)")


def list_tools() -> None:
    """Lists the requests to `check` and `power`."""
    check("check/clean", USERS, MEAN)
    check("check/repeated-id", EVENTS, OF_EVENTS[:2], page=True)
    check("check/arms", EVENTS, "avg(amount)", variant="arm")
    check("check/autocorrelation", DAYS, "avg(walk)", by="shop")
    check("check/duplicates", f"FROM '{USERS}' UNION ALL FROM '{USERS}' WHERE user_id < 40 ORDER BY 1", MEAN)
    check("check/influential", ODD, "avg(outlier)")
    crossed = f"SELECT * REPLACE (if(user_id < 40 AND kind = 'buy', 'new', arm) AS arm) FROM '{EVENTS}'"
    check("check/crossed", crossed, "avg(amount)", variant="arm", **BY_USER)
    check("check/logs", ORDERS, SPEND, variant="arm", **LOGS)
    python("check/python", "check", EVENTS, "avg(amount)")
    power("power/lift", USERS, BASICS, lift=0.1, units_per_day=50, page=True)
    power("power/units", USERS, NAMED, units=2000, by="device", power=0.9)
    power("power/both", USERS, MEAN, units=100, lift=0.05, covariates="before", split={"control": 0.8, "new": 0.2})
    power("power/splits", USERS, MEAN, splits=10)
    power("power/guardrail", EVENTS, SPEND, goals={"spend": "higher"}, margins={"spend": 0.05}, **ASSIGNED)
    power("power/rough", ODD, ["avg(rare)", "avg(1)", "median(i % 3)", "avg(x)"], lift=0.9)
    power("power/logs", ORDERS, SPEND, lift=0.2, metric_window="3 days", pre_period="7 days", **LOGS)
    power("power/sequential", ORDERS, SPEND, sequential="14 days", units_per_day=100, **LOGS)
    python("power/python", "power", USERS, MEAN, lift=-0.02, splits=0, strata="country", alternative="less")


def list_sql() -> None:
    """Lists the requests to the SQL functions."""
    few, users = "resamples := 400", f"'{USERS}'"
    sql("sql/ci", f"FROM boot_ci({users}, {BASICS}, by := 'country', \"where\" := 'sessions > 1', {few})")
    sql("sql/wide", f"FROM boot_ci({users}, {NAMED}, by := 'sessions > 3 AS keen', wide := true, {few})")
    goals = "goals := MAP {'score': 'higher'}"
    sql("sql/compare", f"FROM boot_compare({users}, {NAMED}, variant := 'arm', {goals}, covariates := 'before', {few})")
    temporary = f"CREATE TEMP TABLE t AS FROM '{EVENTS}';"
    sql("sql/temporary", f"{temporary} FROM boot_ci('t', {OF_EVENTS}, unit := 'user_id', {few})")
    logs = ", ".join(f'"{name}" := $${value}$$' for name, value in LOGS.items())
    sql("sql/logs", f"FROM boot_compare('{ORDERS}', '{SPEND}', variant := 'arm', {logs}, {few})")
    sql("sql/replicates", f"FROM boot_replicates({users}, '{MEAN}', variant := 'arm', resamples := 100) LIMIT 5")
    sql("sql/forecast", f"FROM boot_forecast('{DAYS}', 'sum(sales)', \"time\" := 'day', periods := 3, {few})")
    sql("sql/query", f"FROM boot_query($$SELECT avg(score) / median(before) AS r FROM {users}$$, {few})")
    aggregates = f"boot_mean(score, {few}) AS mean, boot_ratio(revenue, sessions, level := 0.9, {few}) AS ratio"
    sql("sql/means", f"SELECT device, {aggregates} FROM {users} GROUP BY ROLLUP (1) ORDER BY 1")
    sql("sql/quantiles", f"SELECT boot_median(score, {few}) AS m, boot_quantile(score, 0.995, {few}) AS q FROM {users}")
    drawn = f"SELECT weighted_avg(score, boot_weight) AS v FROM boot_resample({users}, 50) GROUP BY resample"
    sql("sql/own-bootstrap", f"SELECT boot_interval(10.3, list(v), method := 'basic') AS i FROM ({drawn})")
    sql("sql/weight", "SELECT list(boot_weight(range, 2, seed := 1) ORDER BY range) AS weights FROM range(30)")


def list_shell_and_files() -> None:
    """Lists the requests about the command line itself, its pages and the files that it reads."""
    for form in ("csv", "json", "markdown"):
        shell(
            f"shell/format-{form}", f"ci {ODD} -m 'round(avg(x), 2)' --by label --resamples 400 --wide --format {form}"
        )
    shell("shell/replicates", f"ci {USERS} -m 'avg(score)' --resamples 100 --replicates out.parquet")
    shell("shell/fail-on", f"compare {ODD} -m 'avg(x)' --variant lopsided --resamples 400 --fail-on sample_ratio")
    shell("shell/into", f"{MEAN_COMMAND} --db results.duckdb --into means --format table")
    shell("shell/sql", f"sql -c \"SELECT metric, low FROM boot_ci('{USERS}', 'avg(score)')\" -o out.parquet")
    shell("shell/saved", "run saved.toml --format table -o out.md -o out.html")
    shell("shell/catalogue", "run catalogue.toml --format table -o out.md -o out.html")
    for command in ("", "ci", "compare", "query", "forecast", "check", "power", "sketch", "run", "sql", "install"):
        shell(f"shell/help-{command or 'all'}", f"{command} --help")
    ci("page/labels", ODD, 'avg(x) AS "<i>x</i>"', by="label", page=True)
    ci("page/lines", EVENTS, "avg(amount)", by=["day", "country"], where="day < '2026-03-07'", page=True, **BY_USER)
    compare("page/differences", ODD, ["avg(centred)", "avg(x)", "max(x)"], page=True)
    compare("page/by-week", EVENTS, "avg(amount)", by="week(day) AS week", page=True, **BY_USER)
    python("page/notebook-ci", "ci", USERS, BASICS, by="device", page=True)
    python("page/notebook-compare", "compare", USERS, NAMED, variant="arm", goals=GOALS, page=True)
    ci("files/titles-and-totals", "german.csv", "avg(Umsatz)", by="Ort")
    ci("files/labels-and-dates", "labels.csv", "avg(x)", by=["code", "channel", "day"])
    ci("files/no-header", "bare.tsv", "avg(column0)", header_row=0)
    ci("files/json-lines", "lines.jsonl", "avg(x)", by="kind")
    ci("files/partitions", "parts/", ["avg(x)", "avg(y)"], by="day")
    python("files/glob", "ci", "parts/*/*.csv", "avg(x)")


def list_refusals() -> None:
    """Lists the requests that are refused."""
    of_ci = {
        "unknown-column": {"metrics": "avg(scor)"},
        "no-aggregate": {"metrics": "score"},
        "syntax": {"metrics": "avg(score"},
        "text": {"metrics": "avg(country)"},
        "nested-without-unit": {"metrics": "avg(sum(score))"},
        "ols-in-arithmetic": {"metrics": "2 * ols(score, before)"},
        "same-name": {"metrics": ["avg(score) AS a", "sum(score) AS a"]},
        "subquery": {"where": f"score > (SELECT avg(score) FROM '{USERS}')"},
        "level": {"level": 95},
        "method": {"method": "bcaa"},
        "resamples": {"resamples": 0},
        "misspelt-option": {"units": "user_id"},
        "aggregate-in-by": {"by": "avg(score) AS mean"},
        "unit-and-frequency": {"unit": "user_id", "frequency": "sessions"},
        "blocks-without-time": {"scheme": "stationary"},
        "fractional-frequency": {"frequency": "share"},
        "no-rows": {"where": "score < 0"},
        "not-a-sketch": {"sketched": True},
        "no-file": {"source": "absent.csv"},
        "ragged-file": {"source": "ragged.csv", "metrics": "avg(x)"},
        "words-in-file": {"source": "words.csv", "metrics": "avg(x)"},
    }
    for name, options in of_ci.items():
        python(f"error/{name}", "ci", **{"source": USERS, "metrics": MEAN} | options)
    of_compare = {
        "no-control": {"variant": "country"},
        "one-arm": {"where": "arm = 'control'"},
        "margin-without-goal": {"margins": {MEAN: 0.1}},
        "unknown-primary": {"primary": "scor"},
        "segments-without-by": {"heterogeneity": True},
        "split-labels": {"split": {"a": 0.5, "b": 0.5}},
        "window-without-logs": {"metric_window": "7 days"},
        "repeated-assignments": {"assignments": EVENTS, "unit": "user_id"},
    }
    for name, options in of_compare.items():
        python(f"error/{name}", "compare", USERS, MEAN, **{"variant": "arm"} | options)
    python("error/length", "compare", ORDERS, SPEND, variant="arm", metric_window="a fortnight", **LOGS)
    python("error/query-ntile", "query", f"SELECT avg(n) FROM (SELECT ntile(4) OVER (ORDER BY x) n FROM '{ODD}')")
    python("error/query-random", "query", f"SELECT avg(x * random()) FROM '{ODD}'")
    python("error/power", "power", USERS, MEAN, lift=0)
    sql("error/sql-usage", f"FROM boot_ci('{USERS}', '{MEAN}', scheme := 'moving')")
    sql("error/sql-data", f"FROM boot_compare('{USERS}', '{MEAN}', variant := 'country')")
    shell("error/shell-twice", f"{MEAN_COMMAND} --level 0.9 --level 0.8")
    shell("error/shell-options", f"{MEAN_COMMAND} --block-length 5")
    shell("error/shell-fail-on", f"{MEAN_COMMAND} --fail-on worse")
    shell("error/shell-file", "ci absent.parquet -m 'avg(x)'")


def list_requests() -> None:
    """Fills REQUESTS."""
    list_intervals()
    list_flags()
    list_comparisons()
    list_functions()
    list_ids()
    list_joint()
    list_series()
    list_logs()
    list_queries()
    list_sketches()
    list_tools()
    list_sql()
    list_shell_and_files()
    list_refusals()


# Writing and checking


def answers(names: list[str]) -> Iterator[tuple[str, Answer]]:
    """Yields each named request's answer. One that crashes gets the field `crash`, and the others still run."""
    terminal = mock.patch.dict(os.environ, COLUMNS="120", NO_COLOR="1")
    with tempfile.TemporaryDirectory() as folder, chdir(folder), terminal:
        write_data()
        for name in names:
            try:
                answer = REQUESTS[name]()
            except Exception as error:
                answer = {"crash": f"{type(error).__name__}: {error}"}
            yield name, answer


def are_alike(before: Any, after: Any) -> bool:
    """Says whether two values are equal or, for floats, within the tolerance."""
    if isinstance(before, list) and isinstance(after, list):
        return len(before) == len(after) and all(map(are_alike, before, after))
    if isinstance(before, float) and isinstance(after, float):
        return math.isclose(before, after, rel_tol=RELATIVE_TOLERANCE, abs_tol=ROUNDING_NOISE)
    return before == after


def first_change(before: Any, after: Any) -> str:
    """Returns two values for display. Of two texts, it shows the first lines that differ, from near the change."""
    if isinstance(before, str) and isinstance(after, str):
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
        changes = (each for each in SequenceMatcher(None, old, new).get_opcodes() if each[0] != "equal")
        _, old_start, old_end, new_start, new_end = next(changes)
        before, after = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        start = max(0, len(os.path.commonprefix([before, after])) - 40)
        before, after = before[start:], after[start:]
    return f"{before!r:.160} -> {after!r:.160}"


def differences(before: Answer, after: Answer) -> list[str]:
    """Returns a line for each field that differs. A crash or a changed status or refusal comes first."""
    fields = sorted(before | after, key=lambda field: field not in ("crash", "error", "status"))
    if before.get("status") != after.get("status"):
        fields = ["crash", "status", "stderr"]
    pairs = {field: (before.get(field, "(absent)"), after.get(field, "(absent)")) for field in fields}
    return [f"{field}: {first_change(*pair)}" for field, pair in pairs.items() if not are_alike(*pair)]


def main() -> int:
    """Writes or checks a record, and returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["write", "check"])
    parser.add_argument("file", type=Path)
    parser.add_argument("words", nargs="*")
    given = parser.parse_args()
    list_requests()
    names = [name for name in REQUESTS if not given.words or any(word in name for word in given.words)]
    if not names:
        parser.error("No request's name contains any of those words.")
    print(f"Asking {COMMAND.parent} {len(names)} requests.", flush=True)

    if given.action == "write":
        record = json.loads(given.file.read_text()) if given.words and given.file.exists() else {}
        record |= dict(answers(names))
        given.file.write_text(json.dumps(record, indent=1))
        crashed = [name for name in names if "crash" in record[name]]
        for name in crashed:
            print(f"{name}  crash: {record[name]['crash']}")
        return 1 if crashed else 0

    record, changed = json.loads(given.file.read_text()), 0
    for name, answer in answers(names):
        lines = differences(record[name], answer) if name in record else ["It is not in the record."]
        for line in lines[:DIFFERENCES_SHOWN]:
            print(f"{name}  {line}", flush=True)
        if len(lines) > DIFFERENCES_SHOWN:
            print(f"{name}  and {len(lines) - DIFFERENCES_SHOWN} more fields")
        if lines:
            changed += 1
    print(f"{changed} of {len(names)} requests differ.")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
