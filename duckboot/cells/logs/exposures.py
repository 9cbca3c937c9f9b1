"""Who was exposed, and when. This is the one place that reads `assignments` for its rows."""

from collections.abc import Sequence

from duckboot.cells.clauses import cte, grouped, select, statement
from duckboot.cells.logs import homes, spans
from duckboot.cells.logs.clock import BY_DAY, UNTIL, clock, day_of, has_zone, microseconds
from duckboot.metrics import syntax
from duckboot.metrics.maturity import ASSIGNMENTS, EVENTS
from duckboot.metrics.syntax import Node
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.sql_text import failure, identifier

EXPOSED = "duckboot_exposed"  # a unit's first exposure
CROSSED = "duckboot_crossed"  # its first exposure to another arm, if any
MEETS = "duckboot_meets"  # whether a row of the log meets the conditions on its arm and its time


def assigned(spec: Spec, events: Source, assignments: Source) -> list[str]:
    """CTEs that end in duckboot_assigned: a row for each unit that `where` picks, with the assignments' columns.

    From a log it is the unit's first row, with EXPOSED and CROSSED. Both are kept as moments, so that each look can
    tell what was known by then.
    """
    ctes = [*homes.checks(spec, events, assignments), _picked(spec, events, assignments)]
    return ctes + (_first_exposures(spec) if spec.population.exposed_at else [_once(spec)])


def uncrossed(spec: Spec, events: Source, assignments: Source) -> Source:
    """The log with only the first exposure of each unit that kept to one arm."""
    own = f"* EXCLUDE (duckboot_seen, duckboot_zoned, {MEETS}, {EXPOSED}, {CROSSED})"
    body = select([own], "FROM duckboot_assigned", f"WHERE ({CROSSED} < {UNTIL}) IS NOT TRUE")
    return Source(f"({statement([clock(spec, events), *assigned(spec, events, assignments)], body)})", rescan=False)


def is_complete(spec: Spec) -> str:
    """Whether a row of duckboot_exposures says who saw what, and when."""
    columns = [*map(identifier, (*spec.sampling.unit, *homes.arm(spec))), "duckboot_seen"]
    return " AND ".join(f"{each} IS NOT NULL" for each in columns)


def picks_by(spec: Spec, columns: Sequence[str]) -> bool:
    """Whether `where` reads any of these columns of the log."""
    return any(_reads(part, columns) for part in homes.conjuncts(spec.population.where))


def _reads(part: Node, columns: Sequence[str]) -> bool:
    return any(name.lower() in homes.assigned_names(part) for name in columns)


def _picked(spec: Spec, events: Source, assignments: Source) -> str:
    """A condition on the events must bind here too, so their columns lie in an outer scope, all NULL.

    One on a log's arm or time only sets MEETS. To drop its rows would hide a crossover, or a unit's first exposure.
    """
    own = ["*", *homes.qualified(spec, ASSIGNMENTS, "a")]
    rows = select(own, f"FROM {assignments.sql} AS a", f"WHERE {homes.CHECKED}")
    telling = [*homes.arm(spec), spec.population.exposed_at] if spec.population.exposed_at else []
    of_rows, of_units = list[str](), list[str]()
    for part in homes.conjuncts(spec.population.where):
        if _reads(part, telling) and not spans.reads_since(part):
            of_units.append(_if_assigned(part, _of_unit(spec, part, telling)))
        elif not (spec.population.exposed_at and spans.reads_since(part)):
            of_rows.append(_if_assigned(part, syntax.render(part)))
    items = ["*", *[f"({' AND '.join(of_units) or 'true'}) IS TRUE AS {MEETS}"] * bool(spec.population.exposed_at)]
    rows = select(items, f"FROM ({rows})", f"WHERE {' AND '.join(of_rows)}" if of_rows else "")
    if of_rows or of_units:
        blank = f"(SELECT 1) LEFT JOIN (FROM {events.sql} LIMIT 0) AS {EVENTS} ON false"
        rows = select(["picked.*"], f"FROM {blank},", f"LATERAL ({rows}) AS picked")
    return cte("duckboot_picked", rows, False)


def _if_assigned(part: Node, sql: str) -> str:
    return f"CASE WHEN {homes.picks_units(part)} THEN {sql} ELSE true END"


def _of_unit(spec: Spec, part: Node, telling: list[str]) -> str:
    """A condition on the arm or the time. One that may pick the experiment must come first, so it cannot be a part."""
    others = sorted(homes.assigned_names(part) - {name.lower() for name in (*telling, *spec.sampling.unit)})
    if not (others and any(syntax.kind(each) == "CONJUNCTION" for each in syntax.walk(part))):
        return syntax.render(part)
    return failure(
        f"In [[where]], a condition on the arm or on [[exposed_at]] picks units, and one on {others[0]!r} picks rows "
        "of the log. Join the two with AND, or give [[assignments]] as a query that picks the experiment's rows."
    )


def _once(spec: Spec) -> str:
    units = ", ".join(map(identifier, spec.sampling.unit))
    twice = failure(
        f"[[assignments]] has several rows for one {', '.join(spec.sampling.unit)}. Keep one row a unit or, if "
        "it is a log, "
        "give [[exposed_at]]."
    )
    once = f"QUALIFY CASE WHEN count(*) OVER (PARTITION BY {units}) > 1 THEN {twice} ELSE true END"
    return cte("duckboot_assigned", select(["*"], "FROM duckboot_picked", once), True)


def _first_exposures(spec: Spec) -> list[str]:
    assert spec.population.exposed_at
    units = [identifier(each) for each in spec.sampling.unit]
    using = f"USING ({', '.join(units)})"
    seen = f"{microseconds('exposed_at', spec.population.exposed_at)} AS duckboot_seen"
    zoned = f"{has_zone(spec.population.exposed_at)} AS duckboot_zoned"
    # Rows of one moment may differ, and the order in which they arrive must not choose among them.
    read = homes.listed(
        [
            *homes.arm(spec),
            spec.population.exposed_at,
            *homes.by_reads(spec),
            *spec.sampling.strata,
            *spec.inference.covariates,
            *homes.names(spec),
        ]
    )
    tied = f"COLUMNS(lambda name: list_contains({read}, lower(name)))"
    first = select(
        [f"DISTINCT ON ({', '.join(units)}) *"],
        "FROM duckboot_exposures",
        f"WHERE {is_complete(spec)} AND duckboot_seen < {UNTIL}",
        f"ORDER BY duckboot_seen ASC, {tied} ASC NULLS LAST",
    )
    differs = [f"later.{arm} <> duckboot_first.{arm}" for arm in map(identifier, homes.arm(spec))] or ["false"]
    crossings = select(
        [*units, f"min(later.duckboot_seen) AS {CROSSED}"],
        f"FROM duckboot_exposures AS later JOIN duckboot_first {using}",
        f"WHERE {differs[0]}",
        grouped(units),
    )
    # Against events that have only a date, an exposure has only its date too. Else that day's events would precede it.
    exposed = f"CASE WHEN {BY_DAY} THEN {day_of('duckboot_seen')} ELSE duckboot_seen END AS {EXPOSED}"
    whole = select(
        ["duckboot_first.*", exposed, CROSSED], f"FROM duckboot_first LEFT JOIN ({crossings}) {using}", f"WHERE {MEETS}"
    )
    return [
        cte("duckboot_exposures", select(["*", seen, zoned], "FROM duckboot_picked"), True),
        cte("duckboot_first", first, True),
        cte("duckboot_assigned", whole, True),
    ]
