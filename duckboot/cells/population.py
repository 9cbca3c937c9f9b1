"""The first step: the source's rows, with all of the user's text evaluated.

A user's column would silently win over a generated one of the same name, so only generated names leave this step.
"""

from collections.abc import Sequence
from functools import lru_cache

from duckboot.cells.clauses import cte, select
from duckboot.cells.segments import copied
from duckboot.metrics import syntax
from duckboot.metrics.calls import ASSIGNED, EVENT, checked_amount, reads_assignments
from duckboot.metrics.plan import SOURCE, Plan
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.quoting import identifier, literal
from duckboot.support.stopping import failure


def named(prefix: str, columns: tuple[str, ...]) -> list[str]:
    return [f"_{prefix}{i}" for i in range(len(columns))]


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
    roles = (("by", spec.by), ("unit", spec.clusters), ("stratum", spec.strata))
    items = [
        f"{identifier(column)} AS {name}"
        for prefix, columns in roles
        for column, name in zip(columns, named(prefix, columns), strict=True)
    ]
    if spec.variant:
        items.append(f"{identifier(spec.variant)} AS _arm")
    if numbered:
        position = (
            source.position if source.position and not (spec.where or assignments) else "row_number() OVER () - 1"
        )
        items.append(f"({position})::BIGINT AS _position")
    items += [f"{sql} AS {name}" for sql, name in plan.layout.inputs.items()]
    if assignments:
        ctes, clauses = _assigned(spec, source, assignments)
    else:
        ctes, clauses = [], [f"FROM {source.sql} AS {SOURCE}", f"WHERE {condition(spec.where)}" if spec.where else ""]
    if spec.frequency:
        *clauses, where = clauses
        clauses.append(f"{where + ' AND' if where else 'WHERE'} {checked_amount('frequency', spec.frequency)} > 0")
    body = select(items or ["1 AS _one"], *clauses)
    if not spec.heterogeneity:
        return [*ctes, cte("duckboot_rows", body, kept)]
    return [*ctes, cte("duckboot_all", body, kept), *(segments or copied(named("by", spec.by)))]


@lru_cache(maxsize=256)
def condition(where: str) -> str:
    return f"({syntax.render(syntax.parse(where, 'where'))})"


def _assigned(spec: Spec, events: Source, assignments: Source) -> tuple[list[str], list[str]]:
    """Events joined to their unit's assignment, and one empty row for each unit that has none.

    The columns' homes are not known until the statement is bound. A part of `where` that reads only the assignments
    picks units; any other part picks events, and its units stay.
    """
    units = [identifier(each) for each in spec.unit]
    using = f"USING ({', '.join(units)})"
    twice = failure(f"assignments has several rows for one {', '.join(spec.unit)}. Keep one row a unit.")
    once = f"QUALIFY CASE WHEN count(*) OVER (PARTITION BY {', '.join(units)}) > 1 THEN {twice} ELSE true END"
    # Of two columns with one name, a subquery keeps the name for the first: the assignment's.
    both = f"SELECT a.*, e.*, true AS {EVENT} FROM duckboot_assigned AS a JOIN {events.sql} AS e {using}"
    ctes = [
        cte("duckboot_assigned", select(["*"], f"FROM {assignments.sql}", once), True),
        cte("duckboot_events", select(["*"], f"FROM ({both})", f"WHERE {condition(spec.where)}" if spec.where else "")),
    ]
    idle = f"FROM duckboot_assigned ANTI JOIN duckboot_events {using}"
    picks = []
    if spec.where:
        node = syntax.parse(spec.where, "where")
        parts = syntax.conjuncts(node)
        picks = [f"({syntax.render(part)} OR NOT {reads_assignments(part)})" for part in parts]
    joined = f"FROM (FROM duckboot_events UNION ALL BY NAME {idle}) AS {SOURCE}"
    return ctes, [joined, f"WHERE {' AND '.join(picks)}" if picks else ""]


def placement(spec: Spec) -> str:
    """A condition that stops the statement if a column that every unit needs is in the events alone."""
    faults = []
    for option in ("variant", "by", "strata", "covariates"):
        for name in [spec.variant or ""] if option == "variant" else getattr(spec, option):
            cure = " To pick events by it, use where or FILTER." * (option == "by")
            misplaced = f"{option} column {name!r} must be in the assignments, or units with no events lack it.{cure}"
            faults.append(f"WHEN NOT list_contains({ASSIGNED}, {literal(name.lower())}) THEN {failure(misplaced)}")
    return "\n    ".join(["CASE", *faults, "ELSE true END"])


def matches(spec: Spec, events: Source) -> str:
    """SQL for the number of events, and how many of them belong to an assigned unit."""
    units = ", ".join(map(identifier, spec.unit))
    assigned = f"(SELECT {units}, true AS {EVENT} FROM duckboot_assigned)"
    return f"(SELECT [count(*), count({EVENT})] FROM {events.sql} AS e LEFT JOIN {assigned} USING ({units}))"
