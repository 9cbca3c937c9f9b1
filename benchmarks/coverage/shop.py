"""A simulated shop, and the slow way to resample it: build each resample as real tables, and run the query again."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.support.arrays import Floats

QUERIES = dict(re.findall(r"-- (.*)\n((?:.+\n)+)", Path(__file__).with_suffix(".sql").read_text()))
SAMPLED = {"users": "user_id", "orders": "user_id", "events": "user_id", "refunds": "user_id"}
NESTED_IDS = ("user_id", "order_id", "session_id")  # a unit that is drawn twice gets new values of them all
START = np.datetime64("2026-01-05")

_ROWS = [
    "SELECT user_id, country, product_id % 2, revenue FROM orders",
    "SELECT o.user_id, arm, cost::INT % 2, revenue - cost FROM orders o NATURAL JOIN products NATURAL JOIN users",
    "SELECT user_id, any_value(country), count(*) % 2, max(revenue) FROM orders GROUP BY 1",
    "SELECT user_id, kind, session_id % 2, row_number() OVER (PARTITION BY user_id ORDER BY seen_at) FROM events",
    "SELECT u.user_id, arm, (amount IS NULL)::INT, coalesce(amount, day(signed_up)) FROM users u "
    "LEFT JOIN refunds r ON r.user_id = u.user_id",
    "SELECT user_id, 'out', order_id % 2, revenue FROM orders UNION ALL SELECT user_id, 'in', 1, amount FROM refunds",
]
_FILTERS = [
    "true",
    "x > 2",
    "user_id IN (SELECT user_id FROM events WHERE kind = 'view')",
    "NOT EXISTS (FROM orders o WHERE o.user_id = facts.user_id AND revenue > 60)",
]
_KEYS = ["a", "a, b", "ROLLUP (a, b)", "CUBE (a, b)", "GROUPING SETS ((a), (b))"]
_AGGREGATES = ["sum(x)", "avg(x)", "count(*)", "count(DISTINCT user_id)", "stddev(x)", "sum(x * x) / sum(x)"]
_ABOVE = [
    "SELECT a, b, y / sum(y) OVER () AS f FROM g",
    "SELECT a, b, y - lag(z) OVER (ORDER BY a, b) AS f FROM g",
    "SELECT a, b, y / (SELECT avg(z) FROM g) AS f FROM g",
    "SELECT a, b, y / (SELECT count(*) FROM users) AS f, z FROM g",
    "SELECT a, sum(y) / sum(z) AS f FROM g GROUP BY a",
    "SELECT g.a, g.b, h.a AS c, g.y / h.z AS f FROM g JOIN g h ON g.b = h.b AND g.a <= h.a",
    "SELECT a, b, 'y' AS c, ln(y) AS f FROM g UNION ALL SELECT a, b, 'z', sqrt(z) FROM g",
]


def shop(seed: int = 0, users: int = 400) -> duckdb.DuckDBPyConnection:
    """A user's orders are alike, so resampling by row would be wrong."""
    rng = np.random.default_rng(seed)
    ids, joined, spend = np.arange(users), rng.integers(14, size=users), rng.lognormal(3, 0.4, users)
    country = np.array(["US", "US", "DE", "FR"])[rng.integers(4, size=users)]
    buyers = np.repeat(ids, rng.poisson(spend / 8))
    visitors = np.repeat(ids, 1 + rng.poisson(5, users))
    days = joined[visitors] + np.minimum(rng.geometric(0.15, len(visitors)) - 1, 27 - joined[visitors])
    refunded = np.flatnonzero(rng.random(len(buyers)) < 0.25)
    tables = {
        "users": {
            "user_id": ids,
            "country": country,
            "signed_up": START + joined,
            "arm": np.array(["a", "b"])[ids % 2],
        },
        "orders": {
            "order_id": np.arange(len(buyers)),
            "user_id": buyers,
            "country": country[buyers],
            "day": START + rng.integers(28, size=len(buyers)),
            "product_id": rng.integers(6, size=len(buyers)),
            "revenue": spend[buyers] * rng.lognormal(0, 0.3, len(buyers)),
        },
        "events": {
            "user_id": visitors,
            "session_id": 100 * visitors + days // 3,
            "seen_at": (START + days).astype("datetime64[us]") + rng.integers(86_400_000_000, size=len(days)),
            "kind": np.array(["view", "view", "cart", "buy"])[rng.integers(4, size=len(days))],
            "channel": np.array(["ads", "mail", "search"])[rng.integers(3, size=len(days))],
        },
        "refunds": {"order_id": refunded, "user_id": buyers[refunded], "amount": rng.gamma(4, 2, len(refunded))},
        "products": {
            "product_id": np.arange(7),
            "category": ["toys", "toys", "books", "books", "tools", "tools", "food"],
            "cost": np.arange(7) + 3.0,
        },
    }
    return database_of(**tables)


def database_of(**tables: Mapping[str, Any]) -> duckdb.DuckDBPyConnection:
    """Return a new database, on one thread, with a table for each mapping of columns."""
    connection = duckdb.connect(config={"threads": 1})
    for name, columns in tables.items():
        connection.from_arrow(pa.table(columns)).create(name)
    return connection


class BruteForce:
    """Resamples as real tables, each in a schema of its own. The number of units is random, as duckboot takes it to be.

    `sampled` has each table's column for the unit, and the first table has every unit.
    """

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        count: int,
        sampled: Mapping[str, str] = SAMPLED,
        nested: Sequence[str] = NESTED_IDS,
    ) -> None:
        self.connection, self.count = connection, count
        rng, tables = np.random.default_rng(1), {name: connection.table(name).to_arrow_table() for name in sampled}
        ids = {name: tables[name][column].to_numpy() for name, column in sampled.items()}
        units = np.unique(next(iter(ids.values())))
        for number in range(count):
            weights = rng.poisson(1, len(units))
            connection.execute(f"CREATE SCHEMA resample{number}")
            for name, table in tables.items():
                drawn = repeat_rows(table, weights[np.searchsorted(units, ids[name])], nested)
                connection.from_arrow(drawn).create(f"resample{number}.{name}")

    def results(self, sql: str) -> Iterator[list[tuple[Any, ...]]]:
        with self.connection.cursor() as cursor:
            for number in range(self.count):
                yield cursor.execute(f"SET search_path = 'resample{number},main'; {sql}").fetchall()

    def error_ratios(self, sql: str, result: Any, unpicked: str | None = None) -> Floats:
        """Each row's standard error over that by brute force. The estimates must be DuckDB's own, in its order."""
        relation = self.connection.sql(sql)
        names, rows = relation.columns, relation.fetchall()
        metrics = [names.index(name) for name in result.spec.metrics]
        expected = [as_float(row[place]) for row in rows for place in metrics]
        np.testing.assert_allclose([as_float(row.estimate) for row in result], expected, rtol=1e-9)

        def labels(row: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(value for place, value in enumerate(row) if place not in metrics)

        draws, ratios = [{labels(row): row for row in each} for each in self.results(unpicked or sql)], []
        for (key, place), row in zip(itertools.product(map(labels, rows), metrics), result, strict=True):
            if row.estimate is not None and "single_unit" not in row.flags:
                assert row.std_error is not None, row
                spread = np.nanstd([as_float(each[key][place]) for each in draws if key in each], ddof=1)
                is_constant = max(spread, row.std_error) < 1e-9 * (1 + abs(row.estimate))
                ratios.append(1 if is_constant else row.std_error / spread)
        return np.array(ratios)


def composed(rng: np.random.Generator) -> str:
    """A query from one part of each kind: rows, a filter, keys, two aggregates and something to do above them."""
    rows, condition, keys, above = (rng.choice(each) for each in (_ROWS, _FILTERS, _KEYS, _ABOVE))
    one, other = rng.choice(_AGGREGATES, 2, replace=False)
    columns = "coalesce(a, 'all') AS a, coalesce(b, -1) AS b" if "b" in keys else "coalesce(a, 'all') AS a, 0 AS b"
    return f"""WITH facts(user_id, a, b, x) AS ({rows}),
        g AS (SELECT {columns}, {one} AS y, {other} AS z FROM facts WHERE {condition} GROUP BY {keys})
        {above} ORDER BY ALL"""


def repeat_rows(table: pa.Table, repeats: Any, nested: Sequence[str]) -> pa.Table:
    """Return each row `repeats` times, with new values of the `nested` ids in each further copy."""
    copy = np.arange(repeats.sum()) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    table = table.take(np.repeat(np.arange(len(table)), repeats))
    for name in set(nested) & set(table.column_names):
        table = table.set_column(table.column_names.index(name), name, [table[name].to_numpy() + copy * 10**8])
    return table


def as_float(value: Any) -> float:
    return np.nan if value is None else value.total_seconds() if isinstance(value, timedelta) else float(value)
