"""The first step: the source's rows, with all of the user's text evaluated.

A user's column would silently win over a generated one of the same name, so only generated names leave this step.
"""

from collections.abc import Sequence
from functools import lru_cache

from duckboot.cells.clauses import cte, select, where
from duckboot.cells.logs import looks, time_groups
from duckboot.cells.logs.binder import TIME
from duckboot.cells.logs.clock import known_conditions
from duckboot.cells.logs.closed_windows import is_settled
from duckboot.cells.logs.duckdb_binder import DuckDBBinder, EventClock
from duckboot.cells.logs.events import POPULATION, population_ctes
from duckboot.cells.logs.exposures import EXPOSED
from duckboot.cells.segments import unpooled_ctes
from duckboot.metrics import syntax
from duckboot.metrics.groups import check_groups, grouping, strata_sql
from duckboot.metrics.numbers import checked_amount
from duckboot.metrics.plan import SOURCE, Plan
from duckboot.request.spec import Population, Spec
from duckboot.sources import Source
from duckboot.support.sql_text import identifier


def named(prefix: str, columns: tuple[str, ...]) -> list[str]:
    """Return the generated names that stand for the user's columns in one role, such as _by0 and _by1."""
    return [f"_{prefix}{i}" for i in range(len(columns))]


def group_columns(population: Population) -> list[str]:
    """Return the generated columns that tell groups apart. Each daily look is a group of its own."""
    columns = named("by", population.by)
    return [*columns, "_look"] if population.sequential else columns


def rows(
    spec: Spec,
    plan: Plan,
    source: Source,
    assignments: Source | None,
    numbered: bool,
    kept: bool,
    segments: Sequence[str] = (),
) -> list[str]:
    """Return CTEs that end in duckboot_rows: the rows that count, with their groups, units, arms and metrics' inputs.

    `numbered` adds each row's `_position`, and `kept` stores the rows so that the source is read only once. With
    `heterogeneity` the chosen rows are first called duckboot_all, and the CTEs in `segments` lead from there to
    duckboot_rows. If none are given, each row is copied for the overall group and for each other segment's comparison.
    """
    check_groups(spec)
    time_labels = time_groups.labels(spec)
    roles = {
        "by": tuple(time_labels.get(column) or grouping(spec, column).sql for column in spec.population.by),
        "unit": tuple(map(identifier, spec.clusters)),
        "stratum": strata_sql(spec),
    }
    items = []
    for role, expressions in roles.items():
        items += [f"{sql} AS {name}" for sql, name in zip(expressions, named(role, expressions), strict=True)]
    if spec.population.variant:
        items.append(f"{identifier(spec.population.variant)} AS _arm")
    if is_settled(spec, plan):
        items.append(f"{EXPOSED} AS _exposed")
    elif spec.population.sequential:
        items.append(f"{looks.LOOK} AS _look")
    if numbered:
        items.append(f"{position(spec.population, source)} AS _position")
    items += [f"{sql} AS {name}" for sql, name in plan.layout.inputs.items()]
    ctes, table, conditions = _chosen_rows(spec, plan, source, assignments)
    if spec.sampling.frequency:
        conditions.append(f"{checked_amount('frequency', spec.sampling.frequency)} > 0")
    body = select(items or ["1 AS _one"], f"FROM {table} AS {SOURCE}", where(conditions))
    if not spec.population.heterogeneity:
        return [*ctes, cte("duckboot_rows", body, kept)]
    return [*ctes, cte("duckboot_all", body, kept), *(segments or unpooled_ctes(named("by", spec.population.by)))]


def position(population: Population, source: Source) -> str:
    """Return SQL that numbers the chosen rows from 0, with the source's own numbers if every row is chosen.

    The chosen rows are those that the request's filters and joins leave. The source's own numbers are used only if it
    has them.
    """
    if population.sequential and population.assignments is None:
        return "duckboot_position"  # the same at every look
    takes_every_row = not (population.where or population.event_time or population.assignments is not None)
    if takes_every_row and source.position:
        return f"({source.position})::BIGINT"
    return "(row_number() OVER () - 1)::BIGINT"


@lru_cache(maxsize=256)
def condition(text: str) -> str:
    """Return the user's `where` as SQL in brackets. Parsing it ensures that it is one expression."""
    return f"({syntax.render(syntax.parse(text, 'where'))})"


def _chosen_rows(
    spec: Spec, plan: Plan, source: Source, assignments: Source | None
) -> tuple[list[str], str, list[str]]:
    """Return what picks the rows that count: some CTEs, the table to read, and the conditions on its rows.

    With daily looks, the table has each row once for every look that knows of it.
    """
    population = spec.population
    if assignments:
        return population_ctes(DuckDBBinder(spec, source, assignments), plan), POPULATION, []
    clock = EventClock(spec, source)
    ctes = clock.ctes() if population.event_time or population.exposed_at else []
    table, conditions = clock.timed_rows(), known_conditions(population)
    if population.where:
        conditions.append(condition(population.where))
    if not population.sequential:
        return ctes, table, conditions
    # A source that is costly to read is read once, for the first day and for the rows.
    items = ["row_number() OVER () - 1 AS duckboot_position", "*"]
    ctes.append(
        cte("duckboot_events", select(items, f"FROM {table} AS {SOURCE}", where(conditions)), not source.rescan)
    )
    ctes += looks.look_ctes(spec, TIME, "duckboot_events")
    return ctes, f"({looks.at_every_look('duckboot_events', looks.look_at(TIME))})", []
