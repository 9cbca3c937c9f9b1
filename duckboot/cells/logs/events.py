"""The events that count, each beside its unit's assignment, and a row of NULLs that stands in for an idle unit."""

from collections.abc import Sequence

from duckboot.cells.clauses import cte, equal, grouped, select, where
from duckboot.cells.logs import looks, time_groups
from duckboot.cells.logs.binder import TIME, Binder, is_event_of_unit, unit_ids
from duckboot.cells.logs.clock import UNTIL, known_conditions
from duckboot.cells.logs.closed_windows import is_settled
from duckboot.cells.logs.column_ownership import conjuncts, reads_since
from duckboot.cells.logs.exposures import ASSIGNED, EXPOSED, same_unit, unit_ctes
from duckboot.cells.logs.time_groups import SPAN_END, SPANS
from duckboot.metrics import windows
from duckboot.metrics.arguments import EVENT
from duckboot.metrics.plan import SOURCE, Plan
from duckboot.request import times
from duckboot.request.spec import Spec
from duckboot.request.times import TimeWindow

POPULATION = "duckboot_population"
COUNTED = "duckboot_counted"  # each unit that is old enough to count, once for each of its groups by time
EVENT_ROWS = "duckboot_events"
STAND_INS = "duckboot_stand_ins"
OFFSET = f"({TIME} - {EXPOSED})"  # an event's time since exposure


def population_ctes(binder: Binder, plan: Plan) -> list[str]:
    """Return the whole stage, as CTEs that end in duckboot_population: the rows that the metrics are worked out on.

    A part of `where` that reads only the assignments picks units. Any other part picks events, and their units stay.
    """
    spec, population = binder.spec, binder.spec.population
    ctes = unit_ctes(binder)
    if time_groups.labels(spec):
        ctes.append(time_groups.spans_cte(binder, f"(SELECT {UNTIL} - min({EXPOSED}) FROM {ASSIGNED})"))
    never_active = [f"CAST(NULL AS BIGINT) AS {name}" for name in _first_event_columns(spec)]
    ctes += [
        cte(COUNTED, _counted_units(spec), kept=False),
        cte(EVENT_ROWS, _counted_events(binder, COUNTED, never_active), kept=False),
    ]
    matters = binder.stand_in_matters(plan)
    if matters == "false":
        ctes.append(cte(STAND_INS, _without_events(binder, never_active), kept=False))
    else:
        ctes += [
            cte("duckboot_watched", _watched_units(binder, matters), kept=True),
            cte(STAND_INS, _stand_ins(binder), kept=False),
        ]
    if population.sequential and population.exposed_at:
        ctes += looks.look_ctes(spec, EXPOSED, ASSIGNED)
    elif population.sequential:
        ctes += looks.look_ctes(spec, TIME, EVENT_ROWS)
    return [*ctes, cte(POPULATION, _population(spec, plan), kept=False)]


# When a window closes, and which events lie in it


def has_closed(spec: Spec, window: TimeWindow, until: str = UNTIL) -> str:
    """Return a condition that a unit is old enough, at the moment `until`, to count towards a window's metrics."""
    return f"{EXPOSED} + {window.closes} <= {_read_until(spec, [window], until)}"


def in_reach(spec: Spec) -> str:
    """Return a condition that an event lies between the start of the earliest window and the end of the latest."""
    every = windows.windows(spec)
    start, latest_end = min(window.start for window in every), max(window.end for window in every)
    stated = _inside(spec, TimeWindow(start, latest_end))
    if all(window.end for window in every) or not latest_end:
        return stated
    return f"({stated} OR {_inside(spec, TimeWindow(start))})"


def _inside(spec: Spec, window: TimeWindow) -> str:
    """Return a condition that an event lies in a window. One that has no end of its own stops at `ended_at`."""
    conditions = [f"{OFFSET} >= {window.start}"]
    if window.end:
        conditions.append(f"{OFFSET} < {window.end}")
    elif spec.population.end is not None:
        conditions.append(f"{TIME} < {spec.population.end}")
    return " AND ".join(conditions)


def _read_until(spec: Spec, some_windows: Sequence[TimeWindow], until: str) -> str:
    """Return SQL for the first moment whose events none of these windows may read."""
    if spec.population.end is None or any(window.end for window in some_windows):
        return until
    return f"least({until}, {spec.population.end})"


# The units and the events that count


def _counted_units(spec: Spec) -> str:
    """Return the query for duckboot_counted."""
    population, tables, conditions = spec.population, ASSIGNED, []
    # Each look waits for its own windows, and a sketch has no windows.
    if population.exposed_at and not (population.sequential or population.sketched):
        conditions.append(f"({' OR '.join(has_closed(spec, window) for window in windows.windows(spec))})")
    if time_groups.labels(spec):
        tables += f" CROSS JOIN {SPANS}"
        conditions.append(f"{EXPOSED} + {SPAN_END} <= {_read_until(spec, windows.windows(spec), UNTIL)}")
    return select(["*"], f"FROM {tables}", where(conditions))


def beside_units(binder: Binder, units: str, extra: Sequence[str] = (), conditions: Sequence[str] = ()) -> str:
    """Return a query for each event beside its unit in the table `units`, if the pair meets the `conditions`."""
    same = is_event_of_unit(binder.spec)
    items = [*_joined_columns(binder), f"true AS {EVENT}", *extra]
    return select(items, f"FROM {units} AS a", f"JOIN ({binder.events()}) AS e ON {same}", where(conditions))


def _joined_columns(binder: Binder) -> list[str]:
    return binder.joined_columns(OFFSET if binder.spec.population.has_raw_logs else None)


def _counted_events(binder: Binder, units: str, extra: Sequence[str] = ()) -> str:
    """Return a query for the events of these `units` that lie in a window or the pre-period, and meet `where`."""
    spec, population = binder.spec, binder.spec.population
    timely = known_conditions(population)
    if population.has_raw_logs:
        after = [in_reach(spec)]
        for by, name in time_groups.labels(spec).items():
            after.append(f"{time_groups.label_at(binder, by, OFFSET)} IS NOT DISTINCT FROM {name}")
        if population.pre_period:
            earliest = -times.duration(population.pre_period, "pre_period")
            timely += [f"{OFFSET} >= {earliest}", f"({OFFSET} < 0 OR {' AND '.join(after)})"]
        else:
            timely += after
    picked = []
    for conjunct in conjuncts(population.where):
        condition = binder.condition(conjunct)
        # A condition on the time since exposure would leave nothing of the time before it.
        spares_pre_period = population.pre_period and reads_since(conjunct)
        picked.append(f"({condition} OR {OFFSET} < 0)" if spares_pre_period else condition)
    return select(["*"], f"FROM ({beside_units(binder, units, extra, timely)}) AS {SOURCE}", where(picked))


# The rows that stand in for idle units


def _without_events(binder: Binder, extra: Sequence[str], *joins: str) -> str:
    """Return a query for each counted unit beside a row of NULLs, in the columns that its events would have."""
    items = [*_joined_columns(binder), f"CAST(NULL AS BOOLEAN) AS {EVENT}", *extra]
    no_events = f"LEFT JOIN (SELECT * FROM ({binder.events()}) AS e LIMIT 0) AS e ON false"
    return select(items, f"FROM {COUNTED} AS a", no_events, *joins)


def _watched_units(binder: Binder, matters: str) -> str:
    """Return a query for the units whose stand-in would give a metric a value, as it does through coalesce.

    Only for these must a second pass over the events find out whether they are idle. Any other stand-in adds nothing
    to a unit that has events, and can stay. Mostly there are none, and the second pass is skipped. `matters` is
    the binder's `stand_in_matters`.
    """
    spec = binder.spec
    marks = [f"CAST(NULL AS BOOLEAN) AS {name}" for name in _marks(spec)]
    valued = select(unit_ids(spec), f"FROM ({_without_events(binder, marks)}) AS {SOURCE}", where([matters]))
    return select(["*"], f"FROM {COUNTED}", f"WHERE ({', '.join(unit_ids(spec))}) IN ({valued})")


def _stand_ins(binder: Binder) -> str:
    """Return a query for each counted unit's stand-in. That of a watched unit has its first event in each window."""
    spec, population = binder.spec, binder.spec.population
    time = TIME if population.event_time else "0"
    items = _keys(spec)
    for window, name in zip(windows.windows(spec), _first_event_columns(spec), strict=True):
        inside = _inside(spec, window) if population.has_raw_logs else "true"
        items.append(f"min(CASE WHEN {inside} THEN {time} END) AS {name}")
    active = select(items, f"FROM ({_counted_events(binder, 'duckboot_watched')}) AS watched", grouped(_keys(spec)))
    join = f"LEFT JOIN ({active}) AS active ON {_same_keys(spec, 'a', 'active')}"
    return _without_events(binder, _first_event_columns(spec), join)


def _first_event_columns(spec: Spec) -> list[str]:
    return [f"duckboot_first_event{i}" for i in range(len(windows.windows(spec)))]


def _is_idle(spec: Spec, window: int, until: str) -> str:
    """Return a condition that a stand-in's unit has no event, before `until`, in the window with this position."""
    first = _first_event_columns(spec)[window]
    return f"({first} < {until}) IS NOT TRUE" if spec.population.sequential else f"{first} IS NULL"


def _keys(spec: Spec) -> list[str]:
    """Return the columns that tell the rows of duckboot_counted apart."""
    return [*unit_ids(spec), *time_groups.labels(spec).values()]


def _same_keys(spec: Spec, left: str, right: str) -> str:
    same_group = equal(left, right, time_groups.labels(spec).values())
    return " AND ".join(filter(None, [same_unit(spec, left, right), same_group]))


# The events and the stand-ins together


def _population(spec: Spec, plan: Plan) -> str:
    """Return the query for duckboot_population. With daily looks, a row comes once for each look that needs it."""
    rows, until = f"SELECT * FROM {EVENT_ROWS} UNION ALL SELECT * FROM {STAND_INS}", UNTIL
    if is_settled(spec, plan):
        until = looks.until(looks.LAST)
        rows = f"SELECT * FROM ({rows}) AS known WHERE {EXPOSED} < {until}"
    elif spec.population.sequential:
        until = looks.until(looks.LOOK)
        rows = looks.at_every_look(f"({rows})", _first_look_of_row(spec))
    if marks := [f"{sql} AS {name}" for name, sql in _marks(spec, until).items()]:
        return select(["*", *marks], f"FROM ({rows}) AS unmarked")
    return select(["*"], f"FROM ({rows}) AS unmarked", f"WHERE {EVENT} OR {_is_idle(spec, 0, until)}")


def _first_look_of_row(spec: Spec) -> str:
    """Return SQL for the first look that needs a row. A stand-in has no time, and is needed as soon as its unit is."""
    if not spec.population.exposed_at:
        return looks.look_at(f"coalesce({TIME}, {looks.START})")
    # No look needs an event before one of its unit's windows has closed.
    shortest = min(window.closes for window in windows.windows(spec))
    moments = [EXPOSED, f"CASE WHEN {EVENT} THEN greatest({TIME}, {EXPOSED} + {shortest} - 1) ELSE {EXPOSED} END"]
    if time_groups.labels(spec):
        moments.append(f"{EXPOSED} + {SPAN_END} - 1")
    return looks.look_at(f"greatest({', '.join(moments)})")


def _marks(spec: Spec, until: str = UNTIL) -> dict[str, str]:
    """Return SQL for each column that the metrics' FILTERs read to find their own window's rows, by its name."""
    if not windows.rows_need_marks(spec):
        return {}
    marks = {windows.BEFORE: f"{OFFSET} < 0"} if spec.population.pre_period else {}
    for position, window in enumerate(windows.windows(spec)):
        closed = has_closed(spec, window, until)
        belongs = f"coalesce({_inside(spec, window)}, {_is_idle(spec, position, until)})"
        marks[windows.mature_column(spec, window)] = closed
        marks[windows.inside_column(spec, window)] = f"{closed} AND {belongs}"
    return marks
