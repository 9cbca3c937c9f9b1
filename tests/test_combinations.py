"""Random combinations of options, on small awkward simulated tables.

Each call must give a result or one of our own refusals, and its estimates must equal those of plain SQL. A combination
follows from its seed alone. `COMBINATIONS=5000` sets how many are tried, and `COMBINATIONS=1@417` tries seed 417 alone.
Give pytest `--slow` with either.
"""

import math
import os
import random
import re
import traceback
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import duckboot
from duckboot.request.options import options_declared_by
from duckboot.request.spec import CONFLICTS, METHODS, NEEDS, SCHEMES, Spec

START = datetime(2026, 3, 1)
SEEDS_PER_TABLE = 5

# The tables

OF_UNITS = ["arm", "region", "tier", "earlier"]
OF_EVENTS = ["day", "moment", "x", "price", "items", "bought", "mass", "copies"]
COLUMNS = ["who", "seen", *OF_UNITS, *OF_EVENTS]
ODD_NAMES = [
    *["select", "order value", 'say "hi"', "it's", "größe", "a.b", "100%", "{x}", "Group", "estimate", "metric"],
    *["_look", "_group", "_key", "_arm", "_x0", "_c0", "_by0", "value", "count", "a", "e"],
]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def simulate(connection, seed, is_series):
    """Create `units`, `exposures` and `events` under plain column names, and return the labels of the arms."""
    rng = np.random.default_rng(seed)
    size, days = (40, 30) if is_series else (rng.choice([5, 12, 40, 40, 90]), 10)

    def with_nulls(values, share):
        return pa.array(values, mask=rng.random(len(values)) < share)

    labels = [["control", "new"], ["control", "it's", "B 2"], [0, 1, 2], [False, True]][rng.integers(4)]
    arms = rng.permutation(np.arange(size) % len(labels))
    if rng.random() < 0.2:  # the last arm has one unit
        arms[arms == len(labels) - 1] = 0
        arms[0] = len(labels) - 1
    regions = rng.choice(3, size, p=[0.55, 0.37, 0.08])
    units = pa.table(
        {
            "who": np.arange(size) if rng.random() < 0.5 else [f"u'{each}" for each in range(size)],
            "seen": np.datetime64(START, "us") + rng.integers(0, 16, size) * np.timedelta64(6, "h"),
            "arm": np.array(labels)[arms],
            "region": with_nulls(np.array(["north", "", "o'er"])[regions], rng.choice([0, 0.1])),
            "tier": with_nulls(rng.choice(3, size, p=[0.6, 0.35, 0.05]), rng.choice([0, 0.1])),
            "earlier": with_nulls(rng.normal(size=size).round(1), rng.choice([0, 0.2])),
        }
    )
    owners = np.repeat(np.arange(size), rng.poisson(12 if is_series else 5, size) * (rng.random(size) < 0.85))
    count = len(owners)
    # Times lie on a grid of six hours, so that many events fall exactly on a boundary.
    moments = np.datetime64(START, "us") + rng.integers(0, 4 * days, count) * np.timedelta64(6, "h")
    x = [rng.lognormal(size=count), rng.normal(size=count), rng.integers(0, 3, count) * 1.0][rng.integers(3)]
    odd_region, oddity = regions[owners] == rng.integers(1, 3), rng.choice(["constant", "zero", "empty", "none"])
    x = np.where(odd_region, {"constant": 2.5, "zero": 0}.get(oddity, x), x)
    missing = (rng.random(count) < rng.choice([0, 0.15])) | (odd_region & (oddity == "empty"))
    events = {
        "day": moments.astype("datetime64[D]"),
        "moment": moments,
        "x": pa.array(x, mask=missing),
        "price": with_nulls(rng.gamma(2, 10, count), 0.05),
        "items": rng.poisson(1.5, count),
        "bought": rng.random(count) < rng.choice([0.03, 0.4, 0.4]),
        "mass": rng.uniform(0.5, 3, count) * (rng.random(count) >= rng.choice([0, 0, 0.2])),
        "copies": rng.integers(0, 4, count),
    }
    events = dict(zip(units.column_names, units.take(owners).columns, strict=True)) | events
    if rng.random() < 0.15:  # some events have no unit, and some no arm
        events |= {name: with_nulls(events[name].to_numpy(), 0.08) for name in ("who", "arm")}
    connection.register("simulated_units", units).register("simulated_events", pa.table(events))
    connection.execute(f"""
        CREATE OR REPLACE TABLE units AS FROM simulated_units;
        CREATE OR REPLACE TABLE events AS SELECT * REPLACE (price::DECIMAL(12, 2) AS price) FROM simulated_events;
        -- Some units are exposed again, and one of them to another arm.
        CREATE OR REPLACE TABLE exposures AS FROM units
        UNION ALL SELECT * REPLACE (seen + INTERVAL 1 DAY AS seen) FROM units WHERE rowid % 3 = 0
        UNION ALL SELECT * REPLACE (seen + INTERVAL 3 DAY AS seen, (SELECT min(arm) FROM units) AS arm)
                  FROM units WHERE rowid = {size - 1}
    """)
    return [str(each).lower() if isinstance(each, bool) else str(each) for each in labels]


def renamed(connection, seed):
    """Copy the tables under the column names that the calls use, some of them odd, and return each column's name."""
    pick = random.Random(seed)
    odd = dict(zip(pick.sample(COLUMNS, 6), pick.sample(ODD_NAMES, 6), strict=True)) if seed % 2 else {}
    names = {each: odd.get(each, each) for each in COLUMNS}
    for copy, table, columns in [
        ("one_table", "events", ["who", *OF_UNITS, *OF_EVENTS]),
        ("event_log", "events", ["who", *OF_EVENTS]),
        ("unit_list", "units", ["who", *OF_UNITS]),
        ("exposure_log", "exposures", ["who", "seen", *OF_UNITS]),
    ]:
        items = ", ".join(f"{each} AS {quoted(names[each])}" for each in columns)
        connection.execute(f"CREATE OR REPLACE TABLE {copy} AS SELECT {items} FROM {table}")
    return names


# The metrics


@dataclass(frozen=True)
class Metric:
    """A metric, with `{column}` for each name, and the plain SQL that gives its estimate."""

    text: str
    kind: str  # sums, total, quantile, per_unit, window, whole_rows or other
    plain: str | None = ""  # the text itself if empty, and None if there is none
    weighted: str | None = None  # the same, where each row has the weight w


METRICS = [
    Metric("sum({x})", "total", weighted="sum(w * x)"),
    Metric("sum({price}) FILTER (WHERE {bought})", "total", weighted="sum(w * price) FILTER (WHERE bought)"),
    Metric("count(*)", "total", "count(moment)", "coalesce(sum(w) FILTER (WHERE moment IS NOT NULL), 0)"),
    Metric("count_if({bought})", "total", weighted="sum(w * bought::INT)"),
    Metric("avg({x})", "sums", weighted="weighted_avg(x, w)"),
    Metric("avg({price})", "sums", weighted="weighted_avg(price::DOUBLE, w)"),
    Metric("avg({bought})", "sums", "avg(bought::INT)", "weighted_avg(bought::INT, w)"),
    Metric("round(avg({x}), 6)", "sums", weighted="round(weighted_avg(x, w), 6)"),
    Metric("sum({price}) / sum({items})", "sums", weighted="sum(w * price) / sum(w * items)"),
    Metric("geomean({price} + 1)", "sums", weighted="exp(weighted_avg(ln(price + 1), w))"),
    Metric("stddev({x})", "sums"),
    Metric("var_pop({items})", "sums", weighted="weighted_avg(items * items, w) - weighted_avg(items, w) ^ 2"),
    Metric("skewness({price})", "sums"),
    Metric("corr({price}, {items})", "sums"),
    Metric("regr_slope({x}, {items})", "sums"),
    Metric(
        "recall_score({bought}, {items} > 1)",
        "sums",
        "avg((items > 1)::INT) FILTER (WHERE bought)",
        "sum(w * (items > 1)::INT) FILTER (WHERE bought) / sum(w) FILTER (WHERE bought)",
    ),
    Metric("median({x})", "quantile"),
    # At this share the interpolation is exact in binary, so no rounding error decides where a DECIMAL is cut.
    # The share 0.9 has a test of its own below.
    Metric("quantile_cont({price}, 0.75)", "quantile"),
    Metric("quantile_disc({price}, 0.25)", "quantile"),
    Metric(
        "quantile_cont({x}, [0.25, 0.75])", "quantile", "{'p25': quantile_cont(x, 0.25), 'p75': quantile_cont(x, 0.75)}"
    ),
    Metric("median({x}) - avg({items})", "quantile"),
    Metric(
        "trimmed_mean({x}, 0.25)", "other", "list_avg(list_sort(list(x))[count(x) // 4 + 1 : count(x) - count(x) // 4])"
    ),
    Metric("winsorized_mean({x}, 0, 0.9)", "other", None),
    Metric("mad({x})", "other"),
    Metric(
        "mode({items})",
        "other",
        "list_min(list_filter(list(items), lambda v: histogram(items)[v] = list_max(map_values(histogram(items)))))",
    ),
    Metric("entropy({items})", "other"),
    Metric(
        "auc({bought}, {items})",
        "other",
        "pairs_won(list(items) FILTER (WHERE bought), list(items) FILTER (WHERE NOT bought))",
    ),
    Metric("average_precision({bought}, {x})", "other", None),
    Metric("survival({items}, {items} >= 0, 1)", "other", "avg((items > 1)::INT)", "weighted_avg((items > 1)::INT, w)"),
    Metric("ols({x}, {items})", "other", "{'items': regr_slope(x, items)}"),
    Metric("ols({x}, factor({bought}))", "other", None),
    Metric("logistic({bought}, {x})", "other", None),
    Metric("max({x})", "other"),
    Metric(
        "sum({items}) / sum(sum({items})) OVER ()", "window", "sum(items) / sum(sum(items)) OVER (PARTITION BY label)"
    ),
    Metric("sum({x}) / count(DISTINCT {who})", "per_unit", "sum(x_sum) / sum(named)"),
    Metric("avg(sum({x}))", "per_unit", "avg(coalesce(x_sum, 0))"),
    Metric("avg(count(*) > 2)", "per_unit", "avg((events > 2)::INT)"),
    Metric("median(sum({price}))", "per_unit", "median(coalesce(price_sum, 0))"),
    Metric("avg(avg({x}))", "per_unit", "avg(x_mean)"),
    Metric("midrange({x})", "whole_rows"),
    Metric("a Python function", "whole_rows", "avg(items * items)"),
    Metric("product(1 + {items} / 100)", "whole_rows"),
]
MACROS = """
    CREATE MACRO midrange(v) AS (avg(v) + list_median(list(v))) / 2;
    CREATE MACRO pairs_won(ones, others) AS
        list_avg(flatten([[(sign(one - other) + 1) / 2 FOR other IN others] FOR one IN ones]));
"""

# The options

CHOICES = {
    "by": [["region"], ["region"], ["region", "tier"], ["{tier} % 2 AS odd"], ["since_exposure"]],
    "where": ["{items} > 0", "{x} < 2", "{tier} = 0", "{region} <> 'north' AND {items} < 4"],
    "unit": ["who"],
    "frequency": ["copies"],
    "weight": ["mass"],
    "strata": ["tier"],
    "time": ["day"],
    "level": [0.5, 0.8, 0.99],
    "method": METHODS[1:],
    "scheme": SCHEMES[1:],
    "block_length": [1, 2.5, 50],
    "resamples": [None, 201, 1000],
    "seed": [1, 2**40],
    "alternative": ["less", "greater"],
    "future": [1, 7, 300],
    "periods": [1, 3, 8],
    "against": ["previous", "all", "all"],
    "assignments": ["unit_list"],
    "exposed_at": ["seen"],
    "event_time": ["moment"],
    "metric_window": ["2 days", "1 day to 3 days", {"m0": "2 days"}],
    "pre_period": ["2 days"],
    "as_of": ["2026-03-04", "2026-03-07 06:00:00", "2026-04-01"],
    "sequential": ["4 days", "6 days", "14 days"],
    "min_days": [1, 3],
    "covariates": ["earlier"],
    "split": ["equal", "any"],
    "test": ["permutation"],
    "correction": ["max_t", "max_t", "bh", "none"],
    "primary": ["m0"],
    "goals": [{"m0": "higher"}, {"m0": "lower"}],
    "margins": [{"m0": 0.1}],
    "started_at": [str(np.datetime64(START, "D") + 1)],
    "ended_at": [str(np.datetime64(START, "D") + days) for days in (3, 7)],
    "ramp": [{str(np.datetime64(START, "D") + days): 0.5 for days in (0, 2)}],
    "timezone": ["Asia/Tokyo"],  # which changes nothing, since no time has a zone
} | dict.fromkeys(
    ["independent", "exact", "smooth", "sketched", "simultaneous", "wide", "history", "heterogeneity"], (True,)
)
WINDOWS = {"2 days": (0, 2), "1 day to 3 days": (1, 3)}
NAMING_COLUMNS = ["unit", "frequency", "weight", "strata", "time", "exposed_at", "event_time", "covariates", "variant"]
COMPANIONS = [
    *((one, other) for one, other, _ in NEEDS),
    ("margins", "goals"),
    *((each, "event_time") for each in ("as_of", "exposed_at", "started_at", "ended_at")),
    ("timezone", "exposed_at"),
    ("by=['since_exposure']", "exposed_at"),
]
NOT_FROM_SKETCHES = ["time", "frequency", "strata", "exact", "future", "test", "smooth", "assignments", "covariates"]
CLASHES = [
    *((one, other) for one, other, _ in CONFLICTS),
    *[("time", "split=equal"), ("margins", "primary"), ("by=['since_exposure']", "heterogeneity")],
    *(("sketched", each) for each in NOT_FROM_SKETCHES),
]
SKETCHED_BY = ["region", "tier", "moment"]
RARELY = 0.03  # how often a draw is kept although it should be refused


def settings(options):
    return {*options, *(f"{name}={value}" for name, value in options.items())}


def draw_options(pick, verb):
    """Draw three to five options, and add those that they need."""
    names = [name for name in CHOICES if name in options_declared_by(Spec, verb) and name != "event_time"]
    required = {"time": "day", "periods": pick.choice(CHOICES["periods"])} if verb == "forecast" else {}
    while True:
        options = required | {name: pick.choice(CHOICES[name]) for name in pick.sample(names, pick.randint(3, 5))}
        if verb != "compare" and (options.get("by") == ["since_exposure"] or "timezone" in options):
            continue  # a forecast's clock needs times with a zone, which test_forecast.py has
        while lacking := [other for one, other in COMPANIONS if one in settings(options) and other not in options]:
            options[lacking[0]] = pick.choice(CHOICES[lacking[0]])
        if not any({one, other} <= settings(options) for one, other in CLASHES) or pick.random() < RARELY:
            return options


def suits(metric, verb, options):
    if "sketched" in options:
        return metric.kind in ("sums", "total")
    if metric.kind == "per_unit":
        return "unit" in options or ("time" in options and "who" not in metric.text)
    if metric.kind == "window":
        refused = {"method", "pre_period", "covariates", "sequential", "test", "heterogeneity", "future", "periods"}
        return not (refused | {"strata" if verb == "compare" else ""}) & set(options)
    if metric.kind == "whole_rows":
        reweighting = {
            "weight",
            "scheme=bayesian",
            "pre_period",
            "metric_window",
            "strata" if verb == "compare" else "",
        }
        return not reweighting & settings(options)
    return True


def mean_square(column, name):
    """Return a Python function as a metric, under this name."""

    def function(rows: pa.Table):
        values = rows[column].drop_null().to_numpy()
        return np.mean(values**2) if len(values) else math.nan

    function.__name__ = name
    return function


def repeat_last(past, periods):
    return np.full(periods, past[-1])


@dataclass
class Call:
    """One call, with its options under the plain column names."""

    verb: str
    metrics: list
    options: dict
    names: dict
    form: str  # how the sources are given: as a table's name, as a query or as an Arrow table

    @classmethod
    def drawn(cls, pick, verb, labels, names):
        options = draw_options(pick, verb)
        suitable = [each for each in METRICS if suits(each, verb, options) or pick.random() < RARELY]
        metrics = pick.sample(suitable, pick.randint(1, 3))
        if "smooth" in options:
            metrics.append(pick.choice([each for each in METRICS if each.kind == "quantile"]))
        if verb == "compare":
            options["variant"] = "arm"
            if options.get("against") != "previous" and (labels[0] != "control" or pick.random() < 0.3):
                options["control"] = pick.choice(labels)
            if options.get("split") == "equal" and pick.random() < 0.5:
                options["split"] = dict.fromkeys(labels, 1 / len(labels))
        if "exposed_at" in options:
            options["assignments"] = "exposure_log"
        if verb == "forecast" and pick.random() < 0.5:
            options["model"] = repeat_last
        return cls(verb, metrics, {"resamples": 200} | options, names, pick.choice(["name", "query", "arrow"]))

    def arguments(self):
        """Return the source, the metrics and the options, as a user would write them."""
        columns = {plain: quoted(name) for plain, name in self.names.items()}
        options = {
            name: self.names[value] if name in NAMING_COLUMNS else value
            for name, value in self.options.items()
            if value is not None
        }
        if "by" in options:
            options["by"] = [self.names.get(each) or each.format(**columns) for each in options["by"]]
        if "where" in options:
            options["where"] = options["where"].format(**columns)
        metrics = [
            mean_square(self.names["items"], f"m{place}")
            if metric.text == "a Python function"
            else f"{metric.text.format(**columns)} AS m{place}"
            for place, metric in enumerate(self.metrics)
        ]
        return "event_log" if "assignments" in options else "one_table", metrics, options

    def given(self, connection, table):
        if self.form == "arrow":
            return pa.table(connection.table(table))
        return f"SELECT * FROM {table}" if self.form == "query" else table

    def result(self, connection):
        source, metrics, options = self.arguments()
        source = self.given(connection, source)
        if "assignments" in options:
            options["assignments"] = self.given(connection, options["assignments"])
        if "sketched" in options:
            stored = {name: options[name] for name in ("unit", "weight", "variant") if name in options}
            stored |= {"where": options.pop("where", None), "by": [self.names[each] for each in SKETCHED_BY]}
            table = "one_table"
            if "exposed_at" in options:  # only `sketch` can leave out the events before exposure
                table = "event_log"
                stored |= {name: options[name] for name in ("assignments", "exposed_at", "event_time")}
            source = duckboot.sketch(table, metrics, connection=connection, **stored)
        return getattr(duckboot, self.verb)(source, metrics, connection=connection, **options)

    def __str__(self):
        source, metrics, options = self.arguments()
        keywords = ", ".join(f"{name}={each!r}" for name, each in options.items())
        return f"{self.verb}({source!r}, {metrics}, {keywords}), with each source as its {self.form}"


# The estimates, by plain SQL


def plainly(text):
    return text.format(**{each: each for each in COLUMNS})


def rows_that_count(options, window, looks):
    """Return SQL for the rows behind a metric at each look. With assignments, an idle unit has a row of NULLs."""
    conditions = plainly(options.get("where", "true")).split(" AND ")
    on_units = [each for each in conditions if re.search("tier|region", each)]
    on_events = [each for each in conditions if each not in on_units]
    if "sequential" in options:
        ends = f"SELECT look, look + INTERVAL 1 DAY AS until FROM (SELECT unnest({looks}::DATE[]) AS look)"
    else:
        as_of = f"TIMESTAMP '{options['as_of']}'" if "as_of" in options else "(SELECT max(moment) FROM events)"
        ends = f"SELECT NULL AS look, {as_of} + INTERVAL 1 MICROSECOND AS until"
    on_events.append("moment < until")
    start, end = (
        f"DATE '{day}'" for day in (options.get("started_at", "1970-01-01"), options.get("ended_at", "2100-01-01"))
    )
    if "exposed_at" not in options:
        on_events.append(f"moment >= {start} AND moment < {end}")
    if "assignments" not in options:
        copies = ", range(copies)" if "frequency" in options else ""
        return f"FROM events, ({ends}) {copies} WHERE {' AND '.join(on_units + on_events)}"
    if "exposed_at" in options:
        first, last = WINDOWS.get(window, (0, None))
        on_events.append(f"moment >= seen + INTERVAL {first} DAY")
        on_units.append("seen < until")
        on_units.append(f"seen >= {start} AND seen < {end}")
        if last:
            on_events.append(f"moment < seen + INTERVAL {last} DAY")
            on_units.append(f"seen + INTERVAL {last} DAY <= until")
        else:
            on_events.append(f"moment < {end}")
    if options.get("by") == ["since_exposure"]:
        ends = f"FROM ({ends}), range(32) AS days(since_exposure)"
        on_events.append("date_part('day', moment - seen) = since_exposure")
        read_until = "until" if window else f"least(until, {end})"
        on_units.append(f"seen + to_days(since_exposure::INT + 1) <= {read_until}")
    return f"""
        SELECT * EXCLUDE (owner) FROM (FROM units u, ({ends}) WHERE {" AND ".join(on_units or ["true"])})
        LEFT JOIN (SELECT who AS owner, {", ".join(OF_EVENTS)} FROM events) ON owner = who AND {" AND ".join(on_events)}
    """


def strata_of(call):
    """Return SQL for each stratum of a comparison: the user's, a ramp's phase, and the day of an unknown split."""
    options = call.options
    strata = ["tier"] if call.verb == "compare" and "strata" in options else []
    if "ramp" in options:
        return [*strata, f"seen >= DATE '{max(options['ramp'])}'"]
    can_reweight = "sketched" not in options and not any(each.kind in ("whole_rows", "window") for each in call.metrics)
    if options.get("split") == "any" and "exposed_at" in options and can_reweight:
        return strata or ["seen::DATE"]
    return strata


def plain_metric(call, metric):
    """Return the SQL for a metric's estimate, or None if the options adjust it in a way that plain SQL cannot."""
    options = call.options
    if {"covariates", "pre_period"} & set(options):
        return None
    if strata_of(call):
        is_plain = "weight" not in options and (metric.kind == "total" or metric.text.count("{") == 1)
        return metric.weighted if is_plain else None
    if call.verb == "forecast" and ("model" not in options or metric.text.startswith("max")):
        return None
    if "future" in options and ("time" in options or metric.kind in ("total", "whole_rows")):
        return None
    if "weight" in options:
        return metric.weighted
    if metric.kind == "per_unit" and "time" in options and ("frequency" in options or "who" in metric.text):
        return None
    return plainly(metric.text) if metric.plain == "" else metric.plain


def reweighted(rows, options, metric):
    """Return SQL for each arm's rows against each `other` arm, with Mantel and Haenszel's weights for the strata.

    A total counts all of a stratum's units, and any other metric those that it has a value for.
    """
    needed = [f"{each} IS NOT NULL" for each in ("x", "price", "items", "bought") if f"{{{each}}}" in metric.text]
    used = "true" if metric.kind == "total" else " AND ".join(needed)
    units = "count(DISTINCT who) + count_if(who IS NULL)" if "unit" in options else "count(*)"
    return f"""
        WITH counted AS ({rows}),
        sizes AS (SELECT key, look, label, tier, {units} AS n FROM counted WHERE {used} GROUP BY ALL),
        pairs AS (
            SELECT a.*, b.label AS other, a.n * b.n / (a.n + b.n) AS mix FROM sizes a JOIN sizes b
            ON (a.key, a.look, a.tier) IS NOT DISTINCT FROM (b.key, b.look, b.tier) AND a.label <> b.label
        ),
        weights AS (
            SELECT *, mix / n * sum(n) OVER pair / sum(mix) OVER pair AS w FROM pairs
            WINDOW pair AS (PARTITION BY key, look, label, other)
        )
        SELECT c.* REPLACE (p.w AS w), other FROM counted c JOIN weights p
        ON (c.key, c.look, c.label, c.tier) IS NOT DISTINCT FROM (p.key, p.look, p.label, p.tier)
    """


def plain_estimates(connection, call, place, looks):
    """Return a metric's estimates by (group, look, arm, the other arm if that matters), or None."""
    options, metric = call.options, call.metrics[place]
    if not (sql := plain_metric(call, metric)):
        return None
    window = options.get("metric_window")
    rows = rows_that_count(options, window.get(f"m{place}") if isinstance(window, dict) else window, looks)
    if options.get("test") == "permutation":  # which keeps every digit of a quantile of DECIMALs
        rows = f"SELECT * REPLACE (price::DOUBLE AS price) FROM ({rows})"
    group = ", ".join(f"({plainly(each).split(' AS ')[0]})::VARCHAR" for each in options.get("by", []))
    arm = "arm::VARCHAR" if call.verb == "compare" else "NULL"
    if call.verb == "forecast":
        # The model repeats the last period.
        rows = f"FROM ({rows}) QUALIFY day = max(day) OVER ()"
    rows = f"SELECT *, mass AS w, [{group}] AS key, {arm} AS label FROM ({rows})"
    if "heterogeneity" in options:
        rows += f" UNION ALL SELECT * REPLACE (['overall'] AS key) FROM ({rows})"
    if metric.kind == "per_unit":
        # A row without a unit is a unit of its own.
        rows = f"SELECT *, CASE WHEN who IS NULL THEN row_number() OVER () END AS alone FROM ({rows})"
        unit = options.get("time", "who, alone")
        rows = f"""
            SELECT key, look, label, count(DISTINCT who) AS named, count(moment) AS events,
                   sum(x) AS x_sum, avg(x) AS x_mean, sum(price) AS price_sum
            FROM ({rows}) GROUP BY key, look, label, {unit}
        """
    if strata := strata_of(call):
        rows = reweighted(f"SELECT * REPLACE (({', '.join(strata)}, 1) AS tier) FROM ({rows})", options, metric)
    else:
        rows = f"SELECT *, NULL AS other FROM ({rows})"
    found = connection.sql(f"SELECT key, look, label, other, {sql} FROM ({rows}) GROUP BY key, look, label, other")
    return {(tuple(key), *rest): value for key, *rest, value in found.fetchall()}


def brief(row):
    return {
        name: value for name, value in row.items() if value is not None and not re.search("lift|low|high|gap", name)
    }


def compare_estimates(connection, call, result):
    """Assert that the result's estimates equal plain SQL's, and return how many numbers were compared."""
    rows, compared = result.to_arrow().to_pylist(), 0
    looks = sorted({str(row["look"]) for row in rows if "look" in row and "sequential" in call.options})
    groups = len(call.options.get("by", []))
    if any("stale_source" in row["flags"] for row in rows):  # the events are then read as of their own end
        call = replace(call, options={name: value for name, value in call.options.items() if name != "as_of"})
    for place in range(len(call.metrics)):
        if (expected := plain_estimates(connection, call, place, looks)) is None:
            continue
        seen = set()
        for row in rows:
            name, _, output = row["metric"].partition(".")
            values = list(row.values())[:groups]
            key = tuple(None if each is None else str(getattr(each, "days", each)) for each in values)
            key = ("overall",) if "overall" in row["flags"] else key
            seen.add(key)
            if name != f"m{place}" or {"short_series", "partial_period"} & set(row["flags"]):
                continue
            look = row["look"] if looks else None
            if call.verb != "compare":
                places = {"estimate": (key, look, None, None)}
            else:
                places = {
                    f"{side}_estimate": (key, look, row[side], row[other] if strata_of(call) else None)
                    for side, other in [("variant", "control"), ("control", "variant")]
                }
            if call.verb == "compare" and not set(places.values()) <= expected.keys():
                assert row["p_value"] is None, brief(row)  # an arm has no rows, or no stratum has both
                continue
            for column, at in places.items():
                got, want = row[column], expected.get(at)
                if isinstance(want, dict):
                    want = {call.names.get(each, each): value for each, value in want.items()}.get(output)
                    if want is None or math.isnan(want):
                        continue
                if (got, want) == (None, 0) and "no_data" in row["flags"] and "entropy" in call.metrics[place].text:
                    continue  # DuckDB gives 0 as the entropy of no values
                if want is not None and math.isfinite(want):
                    assert got == pytest.approx(float(want), rel=1e-7, abs=1e-6), f"{got} for {want} in {brief(row)}"
                    compared += 1
                elif call.verb != "forecast":
                    # A total of no values may be 0.
                    allowed = (None, 0) if call.metrics[place].text.startswith(("sum", "count")) else (None,)
                    assert got in allowed, f"{got} where plain SQL has no value, in {brief(row)}"
        if call.verb != "compare":
            assert {key for key, *_ in expected} <= seen, "A group has no row."
    return compared


# The test

INTERNAL = re.compile(r"\w+ Error: |duckboot_|Traceback|There is no column|names a missing column|\[\[")


def check_refusal(error):
    """Every name and expression in the calls is valid, so DuckDB may stop a statement only where we tell it to."""
    cause = error.__cause__ or error.__context__
    assert not isinstance(cause, duckdb.Error) or re.search(r"duckboot( usage)?: ", str(cause)), cause
    assert not INTERNAL.search(str(error)), error


def check_rows(result):
    for row in result.to_arrow().to_pylist():
        assert not any(isinstance(value, float) and math.isnan(value) for value in row.values()), row
        low, high = (row[name] for name in row if name in ("low", "high", "difference_low", "difference_high"))
        assert (row["flags"] and row["note"]) if low is None else low <= high, row
        assert not INTERNAL.search(row["note"] or ""), row


def outcome(connection, call, pick):
    """Make the call, and return 'refused', 'compared' or 'answered', with the number of estimates compared."""
    try:
        result = call.result(connection)
    except duckboot.DuckbootError as error:
        check_refusal(error)
        return "refused", 0
    rows = result.long if "wide" in call.options else result
    check_rows(rows)
    if pick.random() < 0.2:
        assert str(result)
    if pick.random() < 0.2:
        try:
            result.replicates()
        except duckboot.DuckbootError as error:
            check_refusal(error)
    compared = compare_estimates(connection, call, rows)
    return "compared" if compared else "answered", compared


def test_every_option_is_drawn():
    """`experiment` only repeats a call with `where`, and test_log_health.py holds it to that."""
    assert {*CHOICES, "variant", "control", "experiment"} == set(options_declared_by(Spec))


@pytest.mark.slow
def test_random_combinations_give_duckdbs_estimates_or_a_refusal():
    count, _, first = os.environ.get("COMBINATIONS", "150").partition("@")
    seeds = range(int(first or 0), int(first or 0) + int(count))
    tally, faults, loaded = Counter(), [], None
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute(MACROS)
        for seed in seeds:
            table, pick = seed // SEEDS_PER_TABLE, random.Random(seed)
            is_series = table % 7 == 0
            if table != loaded:
                loaded, labels, names = table, simulate(connection, table, is_series), renamed(connection, table)
            verb = pick.choice(["forecast"] * 4 + ["ci"] if is_series else ["ci", "compare", "compare"])
            call = Call.drawn(pick, verb, labels, names)
            try:
                kind, estimates = outcome(connection, call, pick)
                tally.update({kind: 1, "estimates": estimates})
            except Exception:
                faults.append(seed)
                print(f"\nCOMBINATIONS=1@{seed} {call}\n{traceback.format_exc(-4)}", flush=True)
    print(f"\n{len(seeds)} combinations: {dict(tally)}")
    assert not faults, "These seeds failed, and their calls are printed below."
    if len(seeds) >= 100:
        assert tally["compared"] + tally["answered"] >= 0.8 * len(seeds)
        assert tally["compared"] >= 0.5 * len(seeds)


@pytest.mark.parametrize("form", ["name", "query", "arrow"])
def test_a_total_with_looks_a_window_and_strata(form):
    options = {"assignments": "exposure_log", "unit": "who", "exposed_at": "seen", "event_time": "moment"}
    options |= {"sequential": "6 days", "history": True, "metric_window": "2 days", "strata": "tier"}
    with duckdb.connect() as connection:
        labels, names = simulate(connection, 0, is_series=True), renamed(connection, 0)
        options |= {"variant": "arm", "control": labels[0], "resamples": 200}
        call = Call("compare", [METRICS[0]], options, names, form)
        assert compare_estimates(connection, call, call.result(connection)) >= 8


def test_a_band_round_forecasts_of_a_total_and_a_costly_metric(rng):
    """Each metric gets the band that it has alone."""
    table = {"day": np.arange(300) // 5, "x": rng.lognormal(size=300)}
    metrics, options = ["sum(x)", "mad(x)"], {"time": "day", "periods": 3, "resamples": 1000}

    def bounds(metrics, **more):
        return [(row.low, row.high) for row in duckboot.forecast(table, metrics, **options, **more)]

    band = bounds(metrics, simultaneous=True)
    assert band == bounds(metrics[0], simultaneous=True) + bounds(metrics[1], simultaneous=True)
    assert all(low <= own[0] and high > own[1] for (low, high), own in zip(band, bounds(metrics), strict=True))


def test_exact_logistic_regression_takes_a_pre_period_as_it_does_covariates():
    options = {"assignments": "exposure_log", "unit": "who", "exposed_at": "seen", "event_time": "moment"}
    with duckdb.connect() as connection:
        labels, _ = simulate(connection, 0, is_series=True), renamed(connection, 0)
        options |= {"variant": "arm", "control": labels[0], "pre_period": "2 days", "method": "normal"}
        exact, quick = (
            duckboot.compare(
                "event_log", "logistic(items > 1, price)", exact=each, resamples=2000, connection=connection, **options
            )[1]
            for each in (True, False)
        )
    assert exact.difference == pytest.approx(quick.difference)
    assert exact.std_error == pytest.approx(quick.std_error, rel=0.1)


def test_a_permutation_test_of_a_coefficient_that_no_relabelling_has():
    table = {"arm": ["control", "new"] * 10, "y": np.arange(20.0), "constant": np.ones(20)}
    intercept, slope = duckboot.compare(table, "ols(y, constant)", variant="arm", test="permutation", resamples=200)
    assert intercept.difference == pytest.approx(1)
    assert (slope.p_value, slope.flags) == (None, ["undefined"])


def test_a_permutation_test_treats_decimals_as_it_does_doubles():
    rows = "SELECT if(i % 2, 'new', 'control') AS arm, (i * i / 100)::DECIMAL(12, 2) AS price FROM range(12) AS t(i)"
    metrics = ["quantile_cont(price, 0.45)", "quantile_cont(price::DOUBLE, 0.45)"]
    decimals, doubles = duckboot.compare(rows, metrics, variant="arm", test="permutation")
    assert (decimals.difference, decimals.p_value) == pytest.approx((doubles.difference, doubles.p_value))


@pytest.mark.parametrize("kind", ["DECIMAL(12, 2)", "DECIMAL(30, 2)"])
def test_a_quantile_of_decimals_at_an_inexact_share_is_within_one_last_place(kind, rng):
    groups = np.repeat(np.arange(3000), rng.integers(2, 30, 3000))
    with duckdb.connect() as connection:
        connection.register("simulated", pa.table({"g": groups, "x": rng.normal(20, 30, len(groups))}))
        connection.execute(f"CREATE TABLE prices AS SELECT g, x::{kind} AS price FROM simulated")
        plain = dict(connection.sql("SELECT g, quantile_cont(price, 0.9)::DOUBLE FROM prices GROUP BY g").fetchall())
        result = duckboot.ci("prices", "quantile_cont(price, 0.9)", by="g", resamples=50, connection=connection)
    places_off = np.array([round(100 * abs(row.estimate - plain[row["g"]]), 6) for row in result])
    assert len(places_off) == 3000 and set(places_off) <= {0, 1}
    assert np.mean(places_off == 0) >= 0.99


@pytest.mark.parametrize("kind", ["DECIMAL(4, 1)", "DECIMAL(30, 1)", "INTEGER"])
@pytest.mark.parametrize("inner", ["sum(x)", "max(x)", "median(x)", "quantile_cont(x, 0.25)", "max(x) - min(x)"])
def test_quantiles_within_and_over_units_are_cut_as_duckdb_cuts_them(kind, inner):
    rows = f"SELECT i % 5 AS g, i % 40 AS u, (i * i * 37 % 1009 / 10 - 50)::{kind} AS x FROM range(160) AS t(i)"
    units = f"SELECT g, {inner} AS v FROM ({rows}) GROUP BY g, u"
    plain = duckdb.sql(f"SELECT median(v)::DOUBLE, avg(v) FROM ({units}) GROUP BY g ORDER BY g").fetchall()
    result = duckboot.ci(rows, [f"median({inner})", f"avg({inner})"], by="g", unit="u", resamples=50)
    assert sorted(row.estimate for row in result) == pytest.approx(sorted(np.ravel(plain)))
