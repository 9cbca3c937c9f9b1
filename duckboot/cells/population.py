"""The first step: the source's rows, with all of the user's text evaluated.

A user's column would silently win over a generated one of the same name, so only generated names leave this step.
"""

from collections.abc import Sequence
from functools import lru_cache

from duckboot.cells.clauses import cte, select
from duckboot.cells.logs import looks, spans
from duckboot.cells.logs.clock import TIME, UNTIL, clock, timed
from duckboot.cells.logs.events import joined
from duckboot.cells.logs.exposures import CROSSED, EXPOSED
from duckboot.cells.logs.settled import is_settled
from duckboot.cells.segments import copied
from duckboot.metrics import syntax
from duckboot.metrics.calls import checked_amount
from duckboot.metrics.groups import check_groups, grouping
from duckboot.metrics.plan import SOURCE, Plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.quoting import identifier


def named(prefix: str, columns: tuple[str, ...]) -> list[str]:
    return [f"_{prefix}{i}" for i in range(len(columns))]


def group_columns(spec: Spec) -> list[str]:
    """Each look is a group of its own."""
    return named("by", spec.population.by) + ["_look"] * bool(spec.population.sequential)


def rows(
    spec: Spec,
    plan: Plan,
    source: Source,
    assignments: Source | None,
    numbered: bool,
    kept: bool,
    segments: Sequence[str] = (),
) -> list[str]:
    """CTEs that end in duckboot_rows. `numbered` adds each row's position, and `kept` stores the rows.

    With `heterogeneity`, `segments` lead there from duckboot_all; by default they copy every row for each segment.
    """
    check_groups(spec)
    timely = spans.labels(spec)
    roles = {
        "by": tuple(timely.get(each) or grouping(spec, each).sql for each in spec.population.by),
        "unit": tuple(map(identifier, spec.clusters)),
        "stratum": tuple(map(identifier, spec.sampling.strata)),
    }
    items = [f"{sql} AS {name}" for role, own in roles.items() for sql, name in zip(own, named(role, own), strict=True)]
    if spec.population.variant:
        items.append(f"{identifier(spec.population.variant)} AS _arm")
    if is_settled(spec, plan):
        items += [f"{EXPOSED} AS _exposed", f"{CROSSED} AS _crossed"]
    elif spec.population.sequential:
        items.append(f"{looks.LOOK} AS _look")
    if numbered:
        items.append(f"{position(spec, source)} AS _position")
    items += [f"{sql} AS {name}" for sql, name in plan.layout.inputs.items()]
    ctes, clauses = _chosen(spec, plan, source, assignments)
    if spec.sampling.frequency:
        *clauses, where = clauses
        clauses.append(
            f"{where + ' AND' if where else 'WHERE'} {checked_amount('frequency', spec.sampling.frequency)} > 0"
        )
    body = select(items or ["1 AS _one"], *clauses)
    if not spec.population.heterogeneity:
        return [*ctes, cte("duckboot_rows", body, kept)]
    return [*ctes, cte("duckboot_all", body, kept), *(segments or copied(named("by", spec.population.by)))]


def position(spec: Spec, source: Source) -> str:
    """SQL that numbers the chosen rows from 0."""
    if spec.population.sequential and spec.population.assignments is None:
        return "duckboot_position"  # the same at every look
    own = (
        None
        if spec.population.where or spec.population.event_time or spec.population.assignments is not None
        else source.position
    )
    return f"({own or 'row_number() OVER () - 1'})::BIGINT"


@lru_cache(maxsize=256)
def condition(where: str) -> str:
    return f"({syntax.render(syntax.parse(where, 'where'))})"


def _chosen(spec: Spec, plan: Plan, source: Source, assignments: Source | None) -> tuple[list[str], list[str]]:
    """The CTEs and the clauses, FROM and WHERE, that give the rows which count."""
    ctes = [clock(spec, source)] if spec.population.event_time or spec.population.exposed_at else []
    if assignments:
        return [*ctes, *joined(spec, plan, source, assignments)], [f"FROM duckboot_population AS {SOURCE}", ""]
    conditions = [condition(spec.population.where)] if spec.population.where else []
    conditions += [f"{TIME} < {UNTIL}"] if spec.population.event_time else []
    table, where = timed(spec, source), f"WHERE {' AND '.join(conditions)}" if conditions else ""
    if not spec.population.sequential:
        return ctes, [f"FROM {table} AS {SOURCE}", where]
    # A source that is costly to read is read once, for the first day and for the rows.
    numbered = select(["row_number() OVER () - 1 AS duckboot_position", "*"], f"FROM {table} AS {SOURCE}", where)
    ctes.append(cte("duckboot_events", numbered, not source.rescan))
    ctes.append(looks.looks(spec, TIME, "duckboot_events"))
    return ctes, [f"FROM {looks.since('duckboot_events', TIME)} AS {SOURCE}", ""]
