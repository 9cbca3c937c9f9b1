"""The check for autocorrelation that is cheap enough to run unasked.

One query reads the first rows, and arithmetic on them screens each date. Only a suspect costs another run.
The work is bounded by those rows and never by the clock, so that the output does not depend on the machine's load.
"""

import logging
import math
from dataclasses import replace
from typing import Any

import duckdb
import numpy as np

from duckboot.api.result import Result
from duckboot.cells.population import named
from duckboot.engine.execution import watched
from duckboot.inference.clustering import codes
from duckboot.metrics.plan import plan
from duckboot.request.remarks import NOT_CHECKED
from duckboot.sources import Source
from duckboot.sources.frames import registered
from duckboot.support.arrays import Floats, Integers
from duckboot.support.quoting import identifier
from duckboot.tools.check import columns, dependence
from duckboot.tools.check.columns import HEAD
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject

logger = logging.getLogger("duckboot")
_FAILED = Finding(
    check="autocorrelation",
    note=f"{NOT_CHECKED}: autocorrelation, since the quick check failed. Run duckboot check.",
)


def quick_findings(result: Result[Any], source: Source, connection: duckdb.DuckDBPyConnection) -> list[Finding]:
    """It never raises, but says that it failed.

    It works on a cursor of its own, which sees no temporary tables, so that no failure reaches the caller's connection.
    """
    try:
        if result.spec.population.assignments is None and not result.spec.population.sequential:
            with connection.cursor() as cursor, np.errstate(all="ignore"):
                return _findings(Subject(cursor, result.spec, source), result)
    except Exception as error:
        logger.info("The quick check failed: %s", error)
        return [_FAILED]
    return []


def _findings(subject: Subject, result: Result[Any]) -> list[Finding]:
    dates = columns.dates(subject)
    if not dates:
        return []
    errors, groups, periods = _head(subject, dates)
    suspect = next((name for name in dates if _serial(errors, groups, periods[name])), None)
    if suspect is None:
        return []
    if len(groups) < HEAD:
        return dependence.by_date(subject, result, suspect)
    return _on_head(subject, suspect)


def _head(subject: Subject, dates: list[str]) -> tuple[list[Floats], Integers, dict[str, Integers]]:
    """What each of the first rows adds to the error of each variable's mean, its group, and the rank of its dates."""
    spec, variables = subject.spec, subject.variables()
    moments = [f"coalesce(epoch({identifier(name)}), 0)" for name in dates]
    items = [f"v{i}" for i in range(len(dates))]
    items += [f"coalesce(v{len(dates) + i}::DOUBLE, 'nan') AS x{i}" for i in range(len(variables))]
    items += [
        f"hash({', '.join([*named('by', spec.population.by), '1'])}) AS g",
        f"hash({'_arm' if spec.population.variant else 1}) AS a",
    ]
    sql = f"SELECT {', '.join(items)} FROM {subject.rows([*moments, *variables])} LIMIT {HEAD}"
    fetched = watched(subject.connection, lambda: subject.connection.sql(sql).fetchnumpy())
    *arrays, group_keys, arm_keys = fetched.values()
    arms, samples = codes(arm_keys), codes(arm_keys, group_keys)
    contrast = arms - arms.max() / 2 if spec.population.variant else 1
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


def _on_head(subject: Subject, date: str) -> list[Finding]:
    spec = subject.spec
    mentioned = " ".join(map(str, [*spec.metrics, *spec.given().values()])).lower()
    kept = [identifier(name) for name in subject.types if name == date or name.lower() in mentioned]
    sql = f"SELECT {', '.join(kept)} FROM {subject.source.sql} WHERE {subject.narrowed('true')} LIMIT {HEAD}"
    table = watched(subject.connection, lambda: subject.connection.sql(sql).to_arrow_table())
    is_costly = any(each.costly for each in plan(spec).metrics)
    rough = spec.changed(
        resamples=spec.inference.resamples if is_costly else 4_000,
        level=0.95,
        alternative="two-sided",
        test="bootstrap",
    )
    with registered(table, subject.connection) as source:
        head = Subject(subject.connection, rough.changed(heterogeneity=False, exact=False), source)
        found = dependence.by_date(head, head.result(), date)
    scope, cure = f"In the first {len(table):,} rows", "duckboot check measures it on all the rows."
    return [replace(each, note=f"{scope}: {each.note} {cure}") for each in found]
