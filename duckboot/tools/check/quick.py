"""The check for autocorrelation that is cheap enough to run unasked.

One query reads the first rows, and arithmetic on them screens each date. Only a suspect costs another run.
"""

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import duckdb
import numpy as np

from duckboot.api.result import Result
from duckboot.cells.population import named
from duckboot.inference.clustering import codes
from duckboot.metrics.plan import plan
from duckboot.sources import Source
from duckboot.sources.frames import registered
from duckboot.support.arrays import Floats, Integers
from duckboot.support.quoting import identifier
from duckboot.tools.check import columns, dependence
from duckboot.tools.check.columns import HEAD
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject

logger = logging.getLogger("duckboot")
_STOPPED = Finding(
    check="autocorrelation",
    note="Not checked: autocorrelation, since the quick check stopped early. duckboot check reads all the rows.",
)


def quick_findings(
    result: Result[Any], source: Source, connection: duckdb.DuckDBPyConnection, seconds: float
) -> list[Finding]:
    """Findings about a result that took `seconds` to get. Reading the source again stops at about half of that.

    It never raises, but says that it stopped. It works on a cursor of its own, which sees no temporary tables, so
    that neither a failure nor the stop reaches the caller's connection.
    """
    try:
        if result.spec.assignments is None and not result.spec.sequential:
            with connection.cursor() as cursor, np.errstate(all="ignore"):
                return _findings(Subject(cursor, result.spec, source), result, max(seconds / 2, 0.4))
    except Exception as error:
        logger.info("The quick check stopped early: %s", error)
        return [_STOPPED]
    return []


def _findings(subject: Subject, result: Result[Any], seconds: float) -> list[Finding]:
    dates = columns.dates(subject)
    if not dates:
        return []
    with _limited(subject.connection, seconds):
        errors, groups, periods = _head(subject, dates)
    suspect = next((name for name in dates if _serial(errors, groups, periods[name])), None)
    if suspect is None:
        return []
    if len(groups) < HEAD:
        return dependence.by_date(subject, result, suspect)
    return _on_head(subject, suspect, seconds)


def _head(subject: Subject, dates: list[str]) -> tuple[list[Floats], Integers, dict[str, Integers]]:
    """What each of the first rows adds to the error of each variable's mean, its group, and the rank of its dates."""
    spec, variables = subject.spec, subject.variables()
    moments = [f"coalesce(epoch({identifier(name)}), 0)" for name in dates]
    items = [f"v{i}" for i in range(len(dates))]
    items += [f"coalesce(v{len(dates) + i}::DOUBLE, 'nan') AS x{i}" for i in range(len(variables))]
    items += [f"hash({', '.join([*named('by', spec.by), '1'])}) AS g", f"hash({'_arm' if spec.variant else 1}) AS a"]
    sql = f"SELECT {', '.join(items)} FROM {subject.rows([*moments, *variables])} LIMIT {HEAD}"
    *arrays, group_keys, arm_keys = subject.connection.sql(sql).fetchnumpy().values()
    arms, samples = codes(arm_keys), codes(arm_keys, group_keys)
    contrast = arms - arms.max() / 2 if spec.variant else 1
    errors = []
    for each in arrays[len(dates) :]:
        valid = np.isfinite(each)
        sizes = np.bincount(samples, valid)
        means = np.bincount(samples, np.where(valid, each, 0)) / sizes
        errors.append(np.where(valid, contrast * (each - means[samples]) / sizes[samples] ** 0.5, 0))
    return errors, codes(group_keys), {name: codes(each) for name, each in zip(dates, arrays, strict=False)}


def _serial(errors: list[Floats], groups: Integers, periods: Integers) -> bool:
    """Whether single periods, or runs of them, are alike."""
    count = int(periods.max()) + 1
    return count >= 5 and any(_inflated(errors, codes(periods // run, groups)) for run in (1, math.isqrt(count)))


def _inflated(errors: list[Floats], clusters: Integers) -> bool:
    """Whether a variance from the clusters' sums is above that from the rows by more than its noise."""
    threshold = max(1.15, 1 + 2.5 * math.sqrt(2 / (clusters.max() + 1)))
    return any((np.bincount(clusters, each) ** 2).sum() > threshold * (each**2).sum() for each in errors)


def _on_head(subject: Subject, date: str, seconds: float) -> list[Finding]:
    spec = subject.spec
    mentioned = " ".join(map(str, [*spec.metrics, *spec.given().values()])).lower()
    kept = [identifier(name) for name in subject.types if name == date or name.lower() in mentioned]
    sql = f"SELECT {', '.join(kept)} FROM {subject.source.sql} WHERE {subject.narrowed('true')} LIMIT {HEAD}"
    with _limited(subject.connection, seconds):
        table = subject.connection.sql(sql).to_arrow_table()
    is_costly = any(each.costly for each in plan(spec).metrics)
    rough = replace(
        spec, resamples=spec.resamples if is_costly else 4_000, level=0.95, alternative="two-sided", test="bootstrap"
    )
    with registered(table, subject.connection) as source:
        head = Subject(subject.connection, replace(rough, heterogeneity=False, exact=False), source)
        found = dependence.by_date(head, head.result(), date)
    scope, cure = f"In the first {len(table):,} rows", "duckboot check measures it on all the rows."
    return [replace(each, note=f"{scope}: {each.note} {cure}") for each in found]


@contextmanager
def _limited(connection: duckdb.DuckDBPyConnection, seconds: float) -> Iterator[None]:
    timer = threading.Timer(seconds, connection.interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
