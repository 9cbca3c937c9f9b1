"""Checks of the assumptions that a result cannot see."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Unpack

import duckdb

from duckboot.api.result import Result
from duckboot.api.verbs import Metric
from duckboot.cells.ids import assumes_independence
from duckboot.engine.execution import connected
from duckboot.engine.grouping import with_groups
from duckboot.metrics.plan import plan
from duckboot.request.errors import UsageError
from duckboot.request.keywords import CheckOptions, spelt_out
from duckboot.request.reading import reading_among
from duckboot.request.spec import Spec, build, verb_for
from duckboot.sources import connection_of, opened
from duckboot.tools.check import assignment, columns, dependence
from duckboot.tools.check.duplicates import duplicates
from duckboot.tools.check.findings import Finding, Findings
from duckboot.tools.check.influence import influential
from duckboot.tools.check.quick import quick_findings
from duckboot.tools.check.subject import Subject

__all__ = ["Finding", "Findings", "check", "quick_findings"]


@spelt_out(Spec)
def check(
    source: Any,
    metrics: Metric | Sequence[Metric],
    *,
    connection: duckdb.DuckDBPyConnection | None = None,
    **options: Unpack[CheckOptions],
) -> Findings:
    """Looks for ids that repeat or cross arms, dependence along a date, duplicate rows and units that sway a metric.

    It takes the arguments of `ci` or, with `variant`, of `compare`. An empty result means that nothing was found.
    """
    reading, others = reading_among(options)
    spec = build(verb_for(options), metrics, others)
    if spec.inference.periods:
        spec = spec.changed(verb="ci", future=spec.inference.periods, periods=None)
    if spec.population.sketched:
        raise UsageError("check reads the rows, and a sketch no longer has them. Run it on one batch's source.")
    if spec.population.sequential:  # the assumptions are those of one look at all the rows
        event_time = spec.population.event_time if spec.population.exposed_at or spec.population.as_of else None
        spec = spec.changed(sequential=None, history=False, event_time=event_time)
    if (
        spec.inference.method == "auto"
        and not spec.inference.future
        and any(each.costly for each in plan(spec).metrics)
    ):
        # The checks compare standard errors. A named method gets enough resamples for those, and needs no jackknife.
        spec = spec if spec.inference.resamples_given else spec.changed(method="normal")
    with connected(connection or connection_of(source)) as chosen, ExitStack() as stack:
        if spec.population.assignments is not None:
            spec = spec.changed(assignments=stack.enter_context(opened(spec.population.assignments, chosen, reading)))
        rows = stack.enter_context(opened(source, chosen, reading))
        subject = Subject(chosen, with_groups(chosen, spec, rows, spec.population.assignments), rows)
        result = subject.result()
        ids, dates = columns.ids(subject), columns.dates(subject)
        found, tried = _about_units(subject, result, ids)
        found += [each for name in dates for each in dependence.by_date(subject, result, name)]
        found += [*duplicates(subject), *influential(subject, result)]
    return Findings(found, tried, dates, spec)


def _about_units(subject: Subject, result: Result[Any], ids: list[str]) -> tuple[list[Finding], list[str]]:
    """The findings, and the columns that were tried as the unit."""
    spec = subject.spec
    if len(spec.sampling.unit) == 1 and spec.sampling.unit[0].lower() not in map(str.lower, ids):
        ids = [*ids, *spec.sampling.unit]
    spreads = assignment.spreads(subject, list(dict.fromkeys([*ids, *columns.fixing_arm(subject)])))
    fixing = [each for each in spreads if each.fixes_arm and not spec.sampling.independent]
    names = list(dict.fromkeys([*ids, *(each.column for each in fixing)]))
    tried = columns.repeating(subject, names) if assumes_independence(spec) else []
    found = [each for name in tried for each in dependence.by_id(subject, result, name)]
    widening = {each.column for each in found}
    for spread in (each for each in fixing if each.column not in widening):
        found += assignment.assigned_together(spread, spread.column in tried)
    found += [each for spread in spreads if spread.column in ids for each in assignment.crossed(subject, spread)]
    return found, tried
