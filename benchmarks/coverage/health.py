"""The checks on an experiment's logs: wrong decisions where the logs are faulty, and lost ones where they are sound.

Each run of the simulated company is a call of its own, since the checks read the whole of its logs.
"""

from collections.abc import Iterator
from typing import Any

import duckdb

import duckboot
from benchmarks.company import FAULTS, HEALTHY, REVENUE, Company
from benchmarks.coverage.simulation import Target, generator, percent, within

RUNS = 1_000
RESAMPLES = 400


def _readouts(name: str, company: Company, scale: float, **options: Any) -> Iterator[list[Any]]:
    """Yield the rows on the test "checkout" from each of the company's runs."""
    rng = generator(name)
    with duckdb.connect(config={"threads": 1}) as connection:
        for _ in range(round(RUNS * scale)):
            logs = company.simulate(rng)
            given = logs.options | options
            result = duckboot.compare(logs.orders, REVENUE, resamples=RESAMPLES, connection=connection, **given)
            yield [row for row in result.to_arrow().to_pylist() if row.get("test_name") != "banner"]


def _misleads(company: Company, row: dict[str, Any]) -> bool:
    """Return True if a row decides between arms that are equal, or clears a variant that does harm."""
    if company.lift < 0:
        return row["verdict"] in ("non_inferior", "better")
    return row["decision"] in ("ship", "reject")


def log_faults(scale: float) -> Iterator[Target]:
    """Yield each fault's share of runs with a wrong decision. Chance alone gives 5% where the arms are equal."""
    for name, company in FAULTS.items():
        runs = list(_readouts(name, company, scale))
        wrong = [any(_misleads(company, row) for row in rows) for rows in runs]
        invalid = percent([any(row["decision"] == "invalid" for row in rows) for rows in runs])
        yield within(
            f"Wrong decisions, {name}, in {len(runs):,} runs ({invalid:.0f}% invalid)", percent(wrong), None, 7
        )


def healthy_logs(scale: float) -> Iterator[Target]:
    """Yield each healthy kind's share of runs in which a check would have barred `ship` on any of 28 days."""
    for name, company in HEALTHY.items():
        lost = [
            any(row["decision"] == "invalid" or "stale_source" in row["flags"] for row in rows)
            for rows in _readouts(name, company, scale, sequential="28 days", history=True)
        ]
        yield within(f"Lost decisions, {name}, in {len(lost):,} runs", percent(lost), None, 2)
