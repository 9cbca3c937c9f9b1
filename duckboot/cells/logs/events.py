"""The events that count, each beside its unit's assignment, and a row of NULLs that stands in for an idle unit."""

from duckboot.cells.clauses import cte, grouped, select
from duckboot.cells.logs import homes, looks, spans
from duckboot.cells.logs.clock import TIME, UNTIL, timed
from duckboot.cells.logs.exposures import CROSSED, EXPOSED, assigned
from duckboot.cells.logs.settled import is_settled
from duckboot.metrics import syntax, windows
from duckboot.metrics.arguments import EVENT
from duckboot.metrics.maturity import EVENTS, SINCE
from duckboot.metrics.numbers import checked_covariate
from duckboot.metrics.plan import SOURCE, Plan
from duckboot.request import times
from duckboot.request.spec import Spec
from duckboot.request.times import TimeWindow
from duckboot.sources import Source
from duckboot.support.sql_text import identifier

_OFFSET = f"({TIME} - {EXPOSED})"


def joined(spec: Spec, plan: Plan, events: Source, assignments: Source) -> list[str]:
    """CTEs that end in duckboot_population.

    A part of `where` that reads only the assignments picks units. Any other part picks events, and its units stay.
    """
    return [
        *assigned(spec, events, assignments),
        *_counted(spec),
        cte("duckboot_events", _events(spec, events, "duckboot_counted"), False),
        cte("duckboot_telling", _telling(spec, plan), True),
        cte("duckboot_stand_ins", _stand_ins(spec, events), False),
        *_plan_of_looks(spec),
        cte("duckboot_population", _population(spec, plan), False),
    ]


def _counted(spec: Spec) -> list[str]:
    """duckboot_counted has each unit that counts, once for each of its groups by time since exposure."""
    if not spec.population.exposed_at:
        return [cte("duckboot_counted", "FROM duckboot_assigned", False)]
    ctes, tables = [], "duckboot_assigned"
    conditions = []
    # Each look applies these for itself. A sketch's sums keep a unit that crosses over later, in its first arm.
    if not (spec.population.sequential or spec.population.sketched):
        conditions += [f"({CROSSED} < {UNTIL}) IS NOT TRUE", f"{EXPOSED} + {_shortest(spec)} <= {UNTIL}"]
    if spans.labels(spec):
        ctes.append(spans.spans(spec, f"(SELECT {UNTIL} - min({EXPOSED}) FROM duckboot_assigned)"))
        tables += ", duckboot_spans"
        conditions.append(f"{EXPOSED} + {spans.SPAN_END} <= {UNTIL}")
    return [*ctes, cte("duckboot_counted", select(["*"], f"FROM {tables}", _where(conditions)), False)]


def _shortest(spec: Spec) -> int:
    """The time from exposure until a unit first counts towards a metric."""
    return min(each.closes for each in windows.windows(spec))


def _plan_of_looks(spec: Spec) -> list[str]:
    if not spec.population.sequential:
        return []
    return [
        looks.looks(spec, EXPOSED, "duckboot_assigned")
        if spec.population.exposed_at
        else looks.looks(spec, TIME, "duckboot_events")
    ]


def _events(spec: Spec, events: Source, members: str) -> str:
    # Of two columns with one name, a subquery keeps the name for the first.
    items = ["a.*", "e.*", f"true AS {EVENT}", *homes.qualified(spec, EVENTS, "e")]
    known = [f"{TIME} < {UNTIL}"] if spec.population.event_time else []
    picks = {syntax.render(part): spans.reads_since(part) for part in homes.conjuncts(spec.population.where)}
    if spec.population.exposed_at and spec.population.event_time:
        items.insert(0, f"{spans.interval(_OFFSET)} AS {SINCE}")
        known += _in_reach(spec)
    join = (
        f"FROM {members} AS a JOIN {timed(spec, events)} AS e USING ({', '.join(map(identifier, spec.sampling.unit))})"
    )
    # A condition on the time since exposure would leave nothing of the time before it.
    chosen = [
        f"({sql} OR {_OFFSET} < 0)" if since and spec.population.pre_period else f"({sql})"
        for sql, since in picks.items()
    ]
    return select(["*"], f"FROM ({select(items, join, _where(known))}) AS {SOURCE}", _where(chosen))


def _in_reach(spec: Spec) -> list[str]:
    """The conditions for an event to lie in some window and in its unit's group, or else in the pre-period."""
    every = windows.windows(spec)
    reach = TimeWindow(
        min(each.start for each in every), max(each.end for each in every) * all(each.end for each in every)
    )
    after = [_inside(reach)]
    after += [f"{spans.label_at(by, _OFFSET)} IS NOT DISTINCT FROM {name}" for by, name in spans.labels(spec).items()]
    if not spec.population.pre_period:
        return after
    before = TimeWindow(-times.duration(spec.population.pre_period, "pre_period"))
    return [_inside(before), f"({_OFFSET} < 0 OR {' AND '.join(after)})"]


def _inside(window: TimeWindow) -> str:
    return f"{_OFFSET} >= {window.start}" + (f" AND {_OFFSET} < {window.end}" if window.end else "")


def _telling(spec: Spec, plan: Plan) -> str:
    """The units whose stand-in would give a metric a value, as it does through coalesce or an assignment's column.

    Only for these must a second pass over the events find out whether they are idle. Any other stand-in adds nothing
    to a unit that has events, and can stay.
    """
    if any(metric.whole_rows for metric in plan.metrics):
        return "FROM duckboot_counted"
    ids = {f"({form})".lower() for name in spec.sampling.unit for form in (name, identifier(name))}
    harmless = {EVENT, *map(checked_covariate, spec.inference.covariates)}
    inputs = [sql for sql in plan.layout.inputs if sql not in harmless and sql.lower() not in ids]
    unlabelled = [f"{identifier(each)} IS NULL" for each in homes.arm(spec)]
    valued = " OR ".join([*unlabelled, *(f"({sql}) IS NOT NULL" for sql in inputs)]) or "false"
    marks = [f"NULL::BOOLEAN AS {name}" for name in _marks(spec)]
    blank = select(["*", *marks], "FROM duckboot_events", "LIMIT 0")
    rows = f"FROM (({blank}) UNION ALL BY NAME FROM duckboot_counted) AS {SOURCE}"
    found = select(_keys(spec), rows, f"WHERE {valued}")
    return select(["m.*"], "FROM duckboot_counted AS m", f"SEMI JOIN ({found}) AS f ON {_same(spec, 'm', 'f')}")


def _stand_ins(spec: Spec, events: Source) -> str:
    """A row for each member. For each window, it has the time of the unit's first event there, if any was found."""
    every = windows.windows(spec)
    dated = spec.population.exposed_at and spec.population.event_time
    tests = [_inside(each) if dated else "true" for each in every]
    names = [f"duckboot_active{i}" for i in range(len(every))]
    time = TIME if spec.population.event_time else "0"
    items = [f"min(CASE WHEN {test} THEN {time} END) AS {name}" for test, name in zip(tests, names, strict=True)]
    keys = _keys(spec)
    active = select([*keys, *items], f"FROM ({_events(spec, events, 'duckboot_telling')})", grouped(keys))
    return select(
        ["m.*", *names], "FROM duckboot_counted AS m", f"LEFT JOIN ({active}) AS f ON {_same(spec, 'm', 'f')}"
    )


def _population(spec: Spec, plan: Plan) -> str:
    rows, until = "(FROM duckboot_events UNION ALL BY NAME FROM duckboot_stand_ins)", UNTIL
    if spec.population.sequential and is_settled(spec, plan):
        until = looks.until(looks.LAST)
        rows = f"(FROM {rows} WHERE {EXPOSED} < {until})"
    elif spec.population.sequential:
        rows, until = f"(SELECT *, {_looks_of_row(spec)} AS {looks.LOOK} FROM {rows})", looks.until(looks.LOOK)
    marks = [f"{sql} AS {name}" for name, sql in _marks(spec, until).items()]
    return select(["*", *marks], f"FROM {rows}", "" if marks else f"WHERE {EVENT} OR {_idle(spec, 0, until)}")


def _looks_of_row(spec: Spec) -> str:
    if not spec.population.exposed_at:
        return looks.every_look(looks.look_at(TIME))
    # No look needs an event before one of its unit's windows has closed.
    known = [EXPOSED, TIME, f"CASE WHEN {EVENT} THEN {EXPOSED} + {_shortest(spec)} - 1 END"]
    known += [f"{EXPOSED} + {spans.SPAN_END} - 1"] if spans.labels(spec) else []
    return looks.every_look(looks.look_at(f"greatest({', '.join(known)})"), looks.look_at(CROSSED))


def _idle(spec: Spec, window: int, until: str) -> str:
    first = f"duckboot_active{window}"
    return f"({first} < {until}) IS NOT TRUE" if spec.population.sequential else f"{first} IS NULL"


def _marks(spec: Spec, until: str = UNTIL) -> dict[str, str]:
    """SQL for each mark that the metrics' FILTERs read."""
    if not windows.rows_need_marks(spec):
        return {}
    marks = {windows.BEFORE: f"{_OFFSET} < 0"} if spec.population.pre_period else {}
    for i, window in enumerate(windows.windows(spec)):
        closed = f"{EXPOSED} + {window.closes} <= {until}"
        marks[windows.mature_column(spec, window)] = closed
        marks[windows.inside_column(spec, window)] = (
            f"{closed} AND coalesce({_inside(window)}, {_idle(spec, i, until)})"
        )
    return marks


def _keys(spec: Spec) -> list[str]:
    return [*map(identifier, spec.sampling.unit), *spans.labels(spec).values()]


def _same(spec: Spec, left: str, right: str) -> str:
    return " AND ".join(f"{left}.{key} IS NOT DISTINCT FROM {right}.{key}" for key in _keys(spec))


def _where(conditions: list[str]) -> str:
    return f"WHERE {' AND '.join(conditions)}" if conditions else ""
