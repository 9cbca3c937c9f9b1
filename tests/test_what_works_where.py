"""The table of what works where is true: each Yes gives DuckDB's estimate, and each No is a refusal."""

from functools import cache
from pathlib import Path

import duckdb
import pytest
from engines import engine  # noqa: F401  (a fixture)

import duckboot

PAGE = (Path(__file__).parents[1] / "docs" / "warehouses.md").read_text()
HEAD, _, *ROWS = [
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in PAGE.partition("## What works where")[2].partition("\n## ")[0].splitlines()
    if line.startswith("|")
]
EXPOSURES = """
    SELECT i AS user_id, if(i % 2 = 0, 'control', 'new') AS arm, TIMESTAMP '2026-03-02' + to_hours(i // 8) AS seen_at
    FROM range(400) AS users(i)"""
EVENTS = f"""
    SELECT user_id, arm, seen_at + to_hours(1 + 9 * k) AS bought_at, (hash(user_id, k) % 50)::DOUBLE AS x,
        user_id // 2 % 3 AS region, 1 + user_id % 5 AS size, 'checkout' AS test, 3 * user_id + k AS place
    FROM ({EXPOSURES}), range(3) AS visits(k)"""
TEST = {"unit": "user_id", "variant": "arm"}
LOGS = TEST | {"assignments": "exposures", "exposed_at": "seen_at", "event_time": "bought_at"}
# For each row of the table, the requests that stand for it.
REQUESTS = {
    "Metrics made of sums": [("stddev(x)", TEST)],
    "Quantiles, trimmed and winsorized means": [("median(x)", TEST)],
    "Metrics of a value of each unit": [("avg(max(x))", TEST)],
    "Other metrics, macros and Python functions": [("mad(x)", TEST)],
    "`assignments`": [("sum(x) / count(DISTINCT user_id)", TEST | {"assignments": "exposures"})],
    "`covariates`": [("avg(x)", TEST | {"covariates": "size"})],
    "`strata`": [("avg(x)", TEST | {"strata": "region"})],
    "`weight`": [("avg(x)", TEST | {"weight": "size"})],
    "`frequency`": [("avg(x)", {"variant": "arm", "frequency": "size"})],
    "`heterogeneity`": [("avg(x)", TEST | {"by": "region", "heterogeneity": True})],
    "Raw logs, with windows": [("avg(sum(x))", LOGS | {"metric_window": "1 day"})],
    "Daily looks": [("avg(sum(x))", LOGS | {"sequential": "7 days"})],
    "`experiment`, `ramp` and `timezone`": [
        ("avg(x)", TEST | {"experiment": "test"}),
        ("avg(sum(x))", LOGS | {"ramp": {"2026-03-02": 0.5}, "timezone": "Asia/Tokyo"}),
    ],
    "`time` and permutation tests": [("avg(x)", {"time": "place"}), ("avg(x)", TEST | {"test": "permutation"})],
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("places")
    for name, query in {"events": EVENTS, "exposures": EXPOSURES}.items():
        duckdb.sql(query).write_parquet(str(folder / f"{name}.parquet"))
    return lambda name: str(folder / f"{name}.parquet")


def estimate(source, locate, metric, options, **place):
    options = options | ({"assignments": locate("exposures")} if "assignments" in options else {})
    verb = duckboot.compare if "variant" in options else duckboot.ci
    row = verb(source, metric, resamples=200, **options, **place)[0]
    return row.difference if "variant" in options else row.estimate


def answers(files, run):
    """Return Yes or No for each row of the table, from `run`, which gives a request's estimate in one place."""

    def answer(metric, options):
        try:
            found = run(metric, options)
        except duckboot.DuckbootError:
            return "No"
        assert found == pytest.approx(estimate(files("events"), files, metric, options), rel=1e-9)
        return "Yes"

    return {row: " or ".join(sorted({answer(*each) for each in requests})) for row, requests in REQUESTS.items()}


@cache
def stated(place):
    column = [name.lower() for name in HEAD].index(place)
    return {row[0]: row[column].split(",")[0] for row in ROWS}


def test_duckdb(files):
    assert answers(files, lambda *request: estimate(files("events"), files, *request)) == stated("duckdb")


def test_sketches(files):
    def run(metric, options):
        kept = {name: options[name] for name in ("unit", "variant", "by", "weight") if name in options}
        sketch = duckboot.sketch(files("events"), metric, **kept)
        return estimate(sketch, files, metric, options, sketched=True)

    assert answers(files, run) == stated("sketches")


def test_dask(files):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(processes=False, dashboard_address=None, set_as_default=False) as client:
        found = answers(files, lambda *request: estimate(files("events"), files, *request, client=client))
    assert found == stated("dask")


@pytest.mark.parametrize("verb", ["check", "power", "forecast"])
def test_other_verbs_refuse_a_warehouse(verb):
    with pytest.raises(duckboot.DuckbootError, match="Only ci, compare and run take warehouse"):
        getattr(duckboot, verb)("events", "avg(x)", warehouse="postgresql://localhost/shop")


def test_warehouses(files, engine):  # noqa: F811
    for name in ("events", "exposures"):
        engine.load(f"where_{name}", duckdb.read_parquet(files(name)))

    def run(metric, options):
        return estimate("where_events", "where_{}".format, metric, options, warehouse=engine.connection)

    assert answers(files, run) == stated(engine.name)
