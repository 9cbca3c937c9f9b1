"""SQL for the account, which counts every exposure, unit and event once, under the reason that kept or dropped it.

The account is one table of entries, with the columns of `Entry` in engine/account.py, which lists the ledgers. It is
small, since it counts by day, and the health checks read nothing else.
"""

from collections.abc import Iterator

from duckboot.cells.clauses import cte, grouped, none_null, select, where
from duckboot.cells.logs.binder import ARM, MEETS, SEEN, TIME, Binder, event_ids, is_event_of_unit, unit_ids
from duckboot.cells.logs.clock import HOURS, UNTIL, day_of, whole
from duckboot.cells.logs.column_ownership import conjuncts
from duckboot.cells.logs.events import OFFSET, beside_units, has_closed, in_reach
from duckboot.cells.logs.exposures import (
    ASSIGNED,
    EXPOSED,
    EXPOSURES,
    FATE,
    FIRST,
    STARTS,
    exposures_until,
    is_complete,
    phase_of,
    same_unit,
)
from duckboot.metrics.plan import SOURCE
from duckboot.metrics.windows import windows
from duckboot.request.spec import Population, Spec
from duckboot.request.times import DAY, HOUR, SECOND, WEEK

ACCOUNT = "duckboot_account"
_MATCHED = "duckboot_matched"
# The reasons under which an enrolled unit's event may be counted. A query numbers them, since numbers group faster.
_EVENT_REASONS = ("day_before", "week_before", "before_exposure", "filtered", "outside_windows", "counted")
_IS_EARLY = f"_why <= {_EVENT_REASONS.index('week_before')}"
_SAMPLED_ONE_IN = 10  # seconds, whose events are searched for placeholders
_PLACEHOLDER_SHARE, _PLACEHOLDER_TIMES = 0.02, 10  # of all the events, and of the average id's, that a placeholder has


def account_ctes(binder: Binder) -> list[str]:
    """Return CTEs that end in duckboot_account, for a log of exposures. They follow the stage's own."""
    spec = binder.spec
    ledgers = [_exposures(spec), *_enrolment(spec, ASSIGNED, ARM, SEEN), _left_out_units(), _crossovers(spec)]
    ledgers += _closed_windows(spec)
    if not spec.population.event_time:
        return [_stacked(ledgers)]
    ledgers += [_events_by_day(), _placeholder_events(binder), _events_of_units(), _early_activity()]
    return [cte(_MATCHED, _matched_events(binder), True), _stacked(ledgers)]


def account_of_totals(spec: Spec, units: str | None = None) -> str:
    """Return the CTE duckboot_account where events cannot be set against exposures: with no log, or from sketches.

    Beside sketches, `units` is a table with each enrolled unit's `_arm` and the moment when it was `_exposed`.
    """
    ledgers = [_events_by_day()] if spec.population.event_time else []
    if units:
        ledgers += _enrolment(spec, units, "_arm", "_exposed")
    return _stacked(ledgers)


def _stacked(ledgers: list[str]) -> str:
    return cte(ACCOUNT, "\nUNION ALL\n".join(ledgers))


def slot_of(population: Population, moment: str) -> str:
    """Return SQL for the start of a moment's slot: its day, or the part of that day within one phase of the ramp."""
    return f"greatest({day_of(moment)}, {phase_of(population, moment)})" if population.ramp else day_of(moment)


def _entries(
    ledger: str,
    rows: str,
    *,
    reason: str = "''",
    arm: str = "NULL",
    moment: str = "NULL",
    count: str = "count(*)",
    total: str = "0",
    squares: str = "0",
) -> str:
    """Return a query for one ledger, which has an entry for each `reason`, `arm` and `moment` among the `rows`.

    Those three are SQL over a row, and the others are aggregates. `rows` is a FROM clause, with any WHERE.
    """
    items = [
        f"'{ledger}' AS _ledger",
        f"CAST({reason} AS VARCHAR) AS _reason",
        f"CAST({arm} AS VARCHAR) AS _label",
        f"CAST({moment} AS BIGINT) AS _moment",
        f"CAST({count} AS BIGINT) AS _count",
        f"CAST({total} AS DOUBLE PRECISION) AS _total",
        f"CAST({squares} AS DOUBLE PRECISION) AS _squares",
    ]
    return select(items, rows, "GROUP BY 2, 3, 4")


# The exposures and the units


def _exposures(spec: Spec) -> str:
    """Return the ledger of the exposures that `where` picks, by day. An entry's total is its latest moment."""
    cases = [
        f"WHEN NOT ({is_complete(spec)}) THEN 'incomplete'",
        f"WHEN {SEEN} >= {exposures_until(spec.population)} THEN 'later'",
        f"WHEN NOT {MEETS} THEN 'not_picked'",
    ]
    reason = f"CASE {' '.join(cases)} ELSE 'read' END"
    return _entries("exposures", f"FROM {EXPOSURES}", reason=reason, moment=day_of(SEEN), total=f"max({SEEN})")


def _left_out_units() -> str:
    return _entries("left_out", f"FROM {FIRST} WHERE {FATE} <> 'enrolled'", reason=FATE)


def _enrolment(spec: Spec, units: str, arm: str, moment: str) -> list[str]:
    """Return the ledger of each arm's new units by slot. If the split is unknown, one by hour shows where it jumps."""
    ledgers = [_entries("enrolled", f"FROM {units}", arm=arm, moment=slot_of(spec.population, moment))]
    if spec.decision.split == "any":
        ledgers.append(_entries("enrolled_by_hour", f"FROM {units}", arm=arm, moment=f"{whole(HOUR, moment)} * {HOUR}"))
    return ledgers


def _crossovers(spec: Spec) -> str:
    """Return the ledger of the enrolled units that are seen in another arm too, by first arm and day of crossing."""
    ids = [f"a.{name}" for name in unit_ids(spec)]
    crossings = select(
        [f"a.{ARM}", f"min(other.{SEEN}) AS _crossed"],
        f"FROM {STARTS}",
        f"JOIN {ASSIGNED} AS a ON {same_unit(spec, 'a', STARTS)}",
        f"JOIN {EXPOSURES} AS other ON {same_unit(spec, 'a', 'other')}",
        f"WHERE duckboot_several_arms AND other.{ARM} <> a.{ARM} AND other.{SEEN} < {exposures_until(spec.population)}",
        grouped([*ids, f"a.{ARM}"]),
    )
    return _entries("crossed", f"FROM ({crossings}) AS crossings", arm=ARM, moment=day_of("_crossed"))


def _closed_windows(spec: Spec) -> Iterator[str]:
    """Yield, for each window that units wait for, the ledger of those whose wait is over, by the day it ended.

    An entry's total is how much of its units' windows lies past `ended_at`, in whole windows.
    """
    end = spec.population.end
    for position, window in enumerate(windows(spec)):
        if not window.closes:
            continue
        past_end = "0"
        if window.end and end is not None:
            past_end = f"sum(least(greatest(({EXPOSED} + {window.end} - {end}) / {window.end - window.start}e0, 0), 1))"
        rows = f"FROM {ASSIGNED} WHERE {has_closed(spec, window)}"
        last_day = day_of(f"{EXPOSED} + {window.closes} - 1")
        yield _entries("closed", rows, reason=f"'{position}'", moment=last_day, total=past_end)


# The events


def _events_by_day() -> str:
    """Return the ledger of all the events, by day.

    An entry's total is how many of its events have a unit. If they all have one and the same time, with a zone, then
    its `squares` is that time.
    """
    reason = f"CASE WHEN _latest IS NULL THEN 'no_time' WHEN _latest >= {UNTIL} THEN 'later' ELSE 'read' END"
    return _entries(
        "events",
        f"FROM {HOURS}",
        reason=reason,
        moment=day_of("_latest"),
        count="sum(_events)",
        total="sum(_identified)",
        squares="CASE WHEN min(_earliest) = max(_latest) AND max(_zoned) = 1 THEN max(_latest) ELSE 0 END",
    )


def _placeholder_events(binder: Binder) -> str:
    """Return the ledger of the events whose id stands for no unit, as '', 'guest' or -1 may, by id and day.

    Such an id is known by its size, whatever its spelling: it is not in the test, and has far more events than others.
    A sample is enough to find one. Only if there is one are the events read again, to count its own.
    """
    ids, events = event_ids(binder.spec), f"FROM ({binder.events()}) AS e"
    sampled = [none_null(ids), f"{whole(SECOND, TIME)} % {_SAMPLED_ONE_IN} = 0", f"{TIME} < {UNTIL}"]
    least = f"greatest({_PLACEHOLDER_SHARE} * sum(count(*)) OVER (), {_PLACEHOLDER_TIMES} * avg(count(*)) OVER ())"
    sizes = select([*ids, f"count(*) >= {least} AS _is_large"], events, where(sampled), grouped(ids))
    is_placeholder = ["_is_large", f"a.{unit_ids(binder.spec)[0]} IS NULL"]
    tables = f"FROM ({sizes}) AS sizes LEFT JOIN {ASSIGNED} AS a ON {is_event_of_unit(binder.spec, 'sizes')}"
    has_placeholder = f"({', '.join(ids)}) IN ({select(ids, tables, where(is_placeholder))})"
    label = " || ', ' || ".join(f"CAST({name} AS VARCHAR)" for name in ids)
    rows = f"{events} WHERE {TIME} < {UNTIL} AND {has_placeholder}"
    return _entries("placeholders", rows, reason=label, moment=day_of(TIME))


def _matched_events(binder: Binder) -> str:
    """Return a query that counts the enrolled units' events by reason and arm, and for daily looks by day.

    Those of the day before a unit's exposure, and of the same day a week earlier, are counted for each unit apart, and
    dated by the unit's slot.
    """
    spec = binder.spec
    picked = [binder.condition(conjunct) for conjunct in conjuncts(spec.population.where)]
    counts = " OR ".join(has_closed(spec, window) for window in windows(spec))
    conditions = [
        f"{OFFSET} < 0 AND {OFFSET} >= {-DAY}",
        f"{OFFSET} < {-WEEK} AND {OFFSET} >= {-WEEK - DAY}",
        f"{OFFSET} < 0",
        f"({' AND '.join(picked) or 'true'}) IS NOT TRUE",
        f"NOT ({in_reach(spec)} AND ({counts}))",
        "true",
    ]
    reason = f"CASE {' '.join(f'WHEN {condition} THEN {number}' for number, condition in enumerate(conditions))} END"
    events = beside_units(binder, ASSIGNED, conditions=[f"{TIME} < {UNTIL}"])
    reasoned = select([*unit_ids(spec), ARM, SEEN, TIME, f"{reason} AS _why"], f"FROM ({events}) AS {SOURCE}")
    day = day_of(TIME) if spec.population.sequential else "NULL"
    moment = f"CASE WHEN {_IS_EARLY} THEN {slot_of(spec.population, SEEN)} ELSE {day} END"
    early_unit = [f"CASE WHEN {_IS_EARLY} THEN {name} END" for name in unit_ids(spec)]
    return select(
        ["_why", ARM, f"{moment} AS _when", "count(*) AS _events"],
        f"FROM ({reasoned}) AS reasoned",
        grouped(["1", "2", "3", *early_unit]),
    )


def _event_reason() -> str:
    return f"CASE _why {' '.join(f'WHEN {number} THEN {name!r}' for number, name in enumerate(_EVENT_REASONS))} END"


def _events_of_units() -> str:
    return _entries(
        "matched", f"FROM {_MATCHED}", reason=_event_reason(), arm=ARM, moment="_when", count="sum(_events)"
    )


def _early_activity() -> str:
    """Return the ledger of the units that had events on the day before exposure, or on that day a week earlier.

    A unit's activity is the logarithm of one more than its events, so that a few very active units cannot sway a test.
    """
    activity = "ln(1 + _events)"
    return _entries(
        "early",
        f"FROM {_MATCHED} WHERE {_IS_EARLY}",
        reason=_event_reason(),
        arm=ARM,
        moment="_when",
        total=f"sum({activity})",
        squares=f"sum({activity} * {activity})",
    )
