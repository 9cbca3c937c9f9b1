"""A spread of calls on simulated data, whose results must not depend on DuckDB's version.

As a program, it writes them and a sketch to the folder that it is given.
"""

import json
import sys
from pathlib import Path

import duckboot
from benchmarks.coverage.shop import QUERIES, shop

EXAMPLES = Path(__file__).parents[1] / "examples"
EXPERIMENT = str(EXAMPLES / "experiment.csv")
SKETCHED = ["avg(revenue)", "sum(revenue)", "stddev(revenue)"]
IDS = ["user_id", "'u' || user_id", "md5(user_id::VARCHAR)::UUID", "user_id::HUGEINT << 70", "user_id / 4"]
LOGS = {
    "assignments": str(EXAMPLES / "logs" / "exposures.parquet"),
    "where": "experiment = 'checkout'",
    "exposed_at": "seen_at",
    "event_time": "ordered_at",
    "metric_window": "7 days",
    "pre_period": "28 days",
    "sequential": "28 days",
}
LARGE = "SELECT range // 2 AS u, u % 2 AS arm, hash(range) % 9973 / 7 AS x FROM range(220000)"


def sketches(condition: str) -> list:
    """One for each type of id."""
    rows = "SELECT * REPLACE ({} AS user_id) FROM orders WHERE " + condition
    return [duckboot.sketch(rows.format(each), SKETCHED, unit="user_id", connection=shop()) for each in IDS]


def plain(table) -> list[dict]:
    """Rows of numbers and text, which JSON and `pytest.approx` can take."""
    return [
        {name: each if isinstance(each, float) else str(each) for name, each in row.items()}
        for row in table.to_pylist()
    ]


def results() -> dict[str, list[dict]]:
    con = duckboot.register(shop())
    own = {"connection": con, "resamples": 200}
    by_user = {"unit": "user_id", **own}
    metrics = [
        "avg(revenue)",
        "median(revenue)",
        "mad(revenue::DECIMAL(9, 1))",
        "sum(revenue) / sum(sum(revenue)) OVER ()",
    ]
    found = {
        "rows": duckboot.ci(EXPERIMENT, ["avg(converted)", "count(*)", "corr(revenue, sessions)"], **own),
        "units": duckboot.ci("orders", metrics, by="country", **by_user),
        "outside the domain": duckboot.ci("orders", "ln(avg(user_id % 2) - 0.45)", **own),
        "buckets": duckboot.compare(LARGE, ["avg(x)", "median(x)"], variant="arm", control=0, unit="u", **own),
        "logs": duckboot.compare(
            str(EXAMPLES / "logs" / "orders.parquet"), "count(*)", variant="arm", **LOGS, **by_user
        ),
        "forecast": duckboot.forecast(EXPERIMENT, "sum(revenue)", time="day", periods=3, **own),
    }
    found["power"] = duckboot.power(EXPERIMENT, "avg(converted)", lift=0.2, splits=0, **by_user)
    for name in ("share of total", "pivot with its values", "the average day"):
        found[name] = duckboot.query(QUERIES[name], **by_user)
    tables = {name: each.to_arrow() for name, each in found.items()}
    for sql in (
        "FROM boot_ci('orders', 'avg(revenue)', by := 'country', unit := 'user_id', resamples := 200)",
        "SELECT unnest(boot_ratio(revenue, product_id, resamples := 200)) FROM orders",
        "SELECT sum(boot_weight * revenue) AS total FROM boot_resample('orders', 3, unit := 'user_id')",
    ):
        tables[sql] = con.sql(sql).to_arrow_table()
    return {name: plain(table) for name, table in tables.items()}


if __name__ == "__main__":
    import pyarrow.parquet as pq

    folder = Path(sys.argv[1])
    (folder / "results.json").write_text(json.dumps(results()))
    for place, sketch in enumerate(sketches("order_id % 2 = 0")):
        pq.write_table(sketch, folder / f"sketch{place}.parquet")
