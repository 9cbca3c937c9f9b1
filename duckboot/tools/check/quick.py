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
from duckboot.ids.clustering import codes
from duckboot.metrics.plan import plan
from duckboot.sources import Source
from duckboot.sources.frames import registered
from duckboot.support.arrays import Floats, Integers
from duckboot.support.sql_text import identifier
from duckboot.tools.check import dependence
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject

logger = logging.getLogger("duckboot")
_FEWEST_PERIODS = 5
# A date is a suspect if it inflates a variance at least this much, and by this many standard deviations of chance.
_SUSPECT_INFLATION, _SUSPECT_DEVIATIONS = 1.15, 2.5
_RESAMPLES = 4_000  # enough for a standard error
_FAILED = Finding(
    check="autocorrelation",
    note="Not checked: autocorrelation, since the quick check failed. Run duckboot check.",
)


def quick_findings(result: Result[Any], source: Source, connection: duckdb.DuckDBPyConnection) -> list[Finding]:
    """Return the findings of autocorrelation that the source's first rows show, or one that says the check failed.

    It works on a cursor of its own, which sees no temporary tables, so that no failure reaches the caller's connection.
    """
    if result.spec.population.assignments is not None or result.spec.population.sequential:
        return []
    try:
        with connection.cursor() as cursor, np.errstate(all="ignore"):
            return _check_dates(Subject(cursor, result.spec, source), result)
    except Exception as error:
        logger.info("The quick check failed: %s", error)
        return [_FAILED]


def _check_dates(subject: Subject, result: Result[Any]) -> list[Finding]:
    """Screen each date on the first rows, and return what a run with the first suspect as `time` finds."""
    dates = dependence.date_columns(subject)
    if not dates:
        return []
    errors, groups, periods = _read_head(subject, dates)
    suspect = next((name for name in dates if _looks_serial(errors, groups, periods[name])), None)
    if suspect is None:
        return []
    if len(groups) < subject.spec.tuning.head_rows:  # the first rows are all the rows
        return dependence.check_date(subject, result, suspect)
    return _check_on_head(subject, suspect)


def _read_head(subject: Subject, dates: list[str]) -> tuple[list[Floats], Integers, dict[str, Integers]]:
    """Return three things about each of the first rows, as arrays of [row].

    They are what the row adds to the error of each variable's mean (or of its difference between the arms), the code of
    its group, and the rank of each of its dates. With them `_looks_serial` screens each date for autocorrelation,
    without any resampling.
    """
    spec, variables = subject.spec, subject.variables()
    moments = [f"coalesce(epoch({identifier(name)}), 0)" for name in dates]
    items = [f"v{i}" for i in range(len(dates))]
    items += [f"coalesce(v{len(dates) + i}::DOUBLE, 'nan') AS x{i}" for i in range(len(variables))]
    items += [
        f"hash({', '.join([*named('by', spec.population.by), '1'])}) AS g",
        f"hash({'_arm' if spec.population.variant else 1}) AS a",
    ]
    sql = f"SELECT {', '.join(items)} FROM {subject.rows([*moments, *variables])} LIMIT {spec.tuning.head_rows}"
    fetched = watched(subject.connection, lambda: subject.connection.sql(sql).fetchnumpy())
    *arrays, group_keys, arm_keys = fetched.values()
    arms, samples = codes(arm_keys), codes(arm_keys, group_keys)
    contrast = arms - arms.max() / 2 if spec.population.variant else 1
    errors = []
    for values in arrays[len(dates) :]:
        valid = np.isfinite(values)
        sizes = np.bincount(samples, valid)
        means = np.bincount(samples, np.where(valid, values, 0)) / sizes
        errors.append(np.where(valid, contrast * (values - means[samples]) / sizes[samples] ** 0.5, 0))
    return errors, codes(group_keys), {name: codes(moment) for name, moment in zip(dates, arrays, strict=False)}


def _looks_serial(errors: list[Floats], groups: Integers, periods: Integers) -> bool:
    """Return True if the rows' errors are alike within single periods, or within runs of about √count periods.

    Only a date that passes this cheap screen is worth a run with it as `time`.
    """
    count = int(periods.max()) + 1
    return count >= _FEWEST_PERIODS and any(
        _inflates_variance(errors, codes(periods // run, groups)) for run in (1, math.isqrt(count))
    )


def _inflates_variance(errors: list[Floats], clusters: Integers) -> bool:
    """Return True if a variance from the clusters' sums is above that from the rows by more than its noise.

    For independent rows their ratio is about a chi-square over its k degrees of freedom, whose variance is 2 / k.
    """
    threshold = max(_SUSPECT_INFLATION, 1 + _SUSPECT_DEVIATIONS * math.sqrt(2 / (clusters.max() + 1)))
    return any((np.bincount(clusters, each) ** 2).sum() > threshold * (each**2).sum() for each in errors)


def _check_on_head(subject: Subject, date: str) -> list[Finding]:
    """Return what `check` finds for a date in a copy of the first rows, where the whole source would cost too much."""
    spec = subject.spec
    mentioned = " ".join(map(str, [*spec.metrics, *spec.given().values()])).lower()
    kept = [identifier(name) for name in subject.types if name == date or name.lower() in mentioned]
    where = subject.where_also("true")
    sql = f"SELECT {', '.join(kept)} FROM {subject.source.sql} WHERE {where} LIMIT {spec.tuning.head_rows}"
    table = watched(subject.connection, lambda: subject.connection.sql(sql).to_arrow_table())
    is_costly = any(each.costly for each in plan(spec).metrics)
    rough = spec.changed(
        resamples=spec.inference.resamples if is_costly else _RESAMPLES,
        level=0.95,
        alternative="two-sided",
        test="bootstrap",
        heterogeneity=False,
        exact=False,
    )
    with registered(table, subject.connection) as source:
        head = Subject(subject.connection, rough, source)
        findings = dependence.check_date(head, head.run(), date)
    scope, cure = f"In the first {len(table):,} rows", "duckboot check measures it on all the rows."
    return [replace(finding, note=f"{scope}: {finding.note} {cure}") for finding in findings]
