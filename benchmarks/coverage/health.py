"""The checks on an experiment's logs: wrong decisions where the logs are faulty, and lost ones where they are sound.

Each run of the simulated company is a call of its own, since the checks read the whole of its logs.
"""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb

import duckboot
from benchmarks.company import FAULTS, HEALTHY, REVENUE, Company, CompanyLogs
from benchmarks.coverage.simulation import Target, generator, percent, within

RUNS = 300
USERS = 8_000  # with fewer, a call costs nearly as much, since most of its time goes on planning the statement
RESAMPLES = 200
FEWEST_RESAMPLES = 40  # will do where only the checks matter, since they read no resample

Run = list[dict[str, Any]]  # the rows of one run's metric "revenue"; there are none if the call was refused


def _cases(
    companies: dict[str, Company], words: Sequence[str], scale: float, **options: Any
) -> Iterator[tuple[str, list[Run]]]:
    """Yield the name and the runs of each company whose name holds one of the `words`, or of all if there are none."""
    for name, company in companies.items():
        if not words or any(word in name for word in words):
            rng, smaller = generator(name), replace(company, users=USERS)
            with duckdb.connect(config={"threads": 1}) as connection:
                runs = [_read(smaller.simulate(rng), connection, options) for _ in range(round(RUNS * scale))]
            yield name, runs


def _read(logs: CompanyLogs, connection: duckdb.DuckDBPyConnection, options: dict[str, Any]) -> Run:
    """Return the rows on the revenue of the test "checkout" from one run's logs."""
    given = logs.options | options
    try:
        if logs.stale_orders is None:
            result = duckboot.compare(logs.orders, REVENUE, connection=connection, **given)
        else:
            result = _read_both_tables(logs, connection, given)
    except duckboot.UsageError:
        raise
    except duckboot.DuckbootError:
        return []
    return [
        row for row in result.to_arrow().to_pylist() if row["metric"] == "revenue" and row.get("test_name") != "banner"
    ]


def _read_both_tables(logs: CompanyLogs, connection: duckdb.DuckDBPyConnection, options: dict[str, Any]) -> Any:
    """Return the result of a saved analysis that has the revenue, and an exploratory metric from the stale table."""
    for name, table in {"orders": logs.orders, "stale": logs.stale_orders, "exposures": logs.exposures}.items():
        connection.register(name, table)
    options = options | {"assignments": "exposures", "metrics": ["revenue", "extra"], "primary": "revenue"}
    lines = [
        "[metrics]",
        'revenue = { sql = "avg(sum(amount))", source = "orders", event_time = "ordered_at" }',
        'extra = { sql = "avg(count(*))", source = "stale", event_time = "ordered_at" }',
        "[analyses.checkout]",
        *(f"{name} = {json.dumps(value, separators=(', ', ' = '))}" for name, value in options.items()),
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkout.toml")
        path.write_text("\n".join(lines))
        return duckboot.run(path, connection=connection)["checkout"]


def _announced(target: Target) -> Target:
    """Print a case's result as soon as it is known, since a part takes long, and return it."""
    print(f"- {target.name}: {target.figure}, after {time.process_time():.0f} s", flush=True)
    return target


def _misleads(company: Company, row: dict[str, Any]) -> bool:
    """Return True if a row decides between arms that are equal, or clears a variant that does harm."""
    if company.lift < 0:
        return row["verdict"] in ("non_inferior", "better")
    return row["decision"] in ("ship", "reject")


def log_faults(scale: float, cases: Sequence[str] = ()) -> Iterator[Target]:
    """Yield each fault's share of runs with a wrong decision. Chance alone gives 5% where the arms are equal."""
    for name, runs in _cases(FAULTS, cases, scale, resamples=RESAMPLES):
        wrong = [any(_misleads(FAULTS[name], row) for row in rows) for rows in runs]
        invalid = percent([any(row["decision"] == "invalid" for row in rows) for rows in runs])
        stopped = f"{invalid:.0f}% invalid, {percent([not rows for rows in runs]):.0f}% refused"
        yield _announced(within(f"Wrong decisions, {name}, in {len(runs):,} runs ({stopped})", percent(wrong), None, 7))


def healthy_logs(scale: float, cases: Sequence[str] = ()) -> Iterator[Target]:
    """Yield each healthy kind's share of runs that were refused, or invalid or stale on any of 28 days."""
    for name, runs in _cases(HEALTHY, cases, scale, sequential="28 days", history=True, resamples=FEWEST_RESAMPLES):
        lost = [
            not rows or any(row["decision"] == "invalid" or "stale_source" in row["flags"] for row in rows)
            for rows in runs
        ]
        yield _announced(within(f"Lost decisions, {name}, in {len(lost):,} runs", percent(lost), None, 2))
