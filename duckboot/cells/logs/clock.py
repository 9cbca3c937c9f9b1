"""The moment up to which the logs are read: `as_of`, or else the end of the events."""

from duckboot.cells.clauses import cte, select, statement
from duckboot.cells.logs.binder import TIME
from duckboot.request.spec import Population
from duckboot.request.times import DAY, HOUR, WEEK

HOURS = "duckboot_hours"
UNTIL = "(SELECT _until FROM duckboot_clock)"  # the first moment that is not read
ASKED = "(SELECT _asked FROM duckboot_clock)"  # the first moment after `as_of`, which is later if the events are stale
BY_DAY = "(SELECT _by_day FROM duckboot_clock)"  # whether the events have only dates, each standing for its whole day

_NEVER = 2**62
_PREDICTED_EVENTS = 20  # a silence that should have held so many is no chance
# A log ends at a cliff: after a day of so many events at least, a whole week has so many times fewer.
_CLIFF_EVENTS, _CLIFF_DROP = 10, 20
_SILENT_DAYS = 30  # after which a log has ended too
_STRAYS_ONE_IN = 100  # at most one event in so many may lie past the end


def whole(length: int, microseconds: str) -> str:
    """Return SQL for how many whole times a `length` fits into some microseconds, rounded down."""
    return f"CAST(floor(({microseconds}) / {length}e0) AS BIGINT)"


def day_of(moment: str) -> str:
    """Return SQL for the midnight that starts a moment's day."""
    return f"({whole(DAY, moment)} * {DAY})"


def bigint(number: int) -> str:
    return f"CAST({number} AS BIGINT)"


def numbers_below(limit: str, most: int) -> str:
    """Return a query for the whole numbers from 0 to just below `limit`, as `_number`. No limit may pass `most`.

    Engines share no function for a series, so the numbers are put together from their digits.
    """
    digits = " UNION ALL ".join(f"SELECT {digit} AS _digit" for digit in range(10))
    places = [10**power for power in range(len(str(most - 1)))]
    tables = [
        f"(SELECT _digit * {bigint(place)} AS _part{place} FROM digits WHERE _digit * {place} < {limit}) AS of{place}"
        for place in places
    ]
    number = " + ".join(f"_part{place}" for place in places)
    body = select([f"{number} AS _number"], "FROM " + "\nCROSS JOIN ".join(tables), f"WHERE {number} < {limit}")
    return statement([cte("digits", digits)], body)


def sum_over_days(value: str, first: str, last: str) -> str:
    """Return SQL that adds up a value over the rows whose `_day` is from `first` to `last`, such as '1 PRECEDING'."""
    return f"coalesce(sum({value}) OVER (ORDER BY _day ASC RANGE BETWEEN {first} AND {last}), 0)"


def known_conditions(population: Population) -> list[str]:
    """Return the conditions for an event to be read. Without exposures, the test's start and end pick the events."""
    if not population.event_time:
        return []
    conditions = [f"{TIME} < {UNTIL}"]
    if not population.exposed_at and population.start is not None:
        conditions.append(f"{TIME} >= {population.start}")
    if not population.exposed_at and population.end is not None:
        conditions.append(f"{TIME} < {population.end}")
    return conditions


def clock_ctes(population: Population, event_times: str) -> list[str]:
    """Return CTEs that end in duckboot_clock, whose one row has the values behind UNTIL, ASKED and BY_DAY.

    `event_times` is a query with each event's TIME, whether that was `_zoned`, and whether the event is `_identified`
    by a unit. The clock also counts the `_misdated` events, which lie well past the log's end. They do not set `as_of`,
    since that would close every window and end a plan early.
    """
    as_of = population.moment(population.as_of)
    if not population.event_time:
        until = bigint(_NEVER if as_of is None else as_of + 1)
        items = [f"{until} AS _until", f"{until} AS _asked", "false AS _by_day", "0 AS _misdated"]
        return [cte("duckboot_clock", select(items), kept=True)]
    clock = _at_the_logs_end() if as_of is None else _at_moment(as_of)
    return [cte(HOURS, _hours(event_times, as_of), kept=True), cte("duckboot_clock", clock, kept=True)]


def _hours(event_times: str, as_of: int | None) -> str:
    """Return a query that counts the events in each hour, from one light scan. The hour of `as_of` is cut in two."""
    items = [
        f"{whole(HOUR, TIME)} AS _hour",
        "count(*) AS _events",
        "count(CASE WHEN _identified THEN 1 END) AS _identified",
        "max(CASE WHEN _zoned THEN 1 WHEN NOT _zoned THEN 0 END) AS _zoned",
        f"min({TIME}) AS _earliest",
        f"max({TIME}) AS _latest",
    ]
    keys = "1" if as_of is None else f"1, {TIME} <= {as_of}"
    return select(items, f"FROM ({event_times}) AS times", f"GROUP BY {keys}")


def _after(moment: str) -> str:
    """Return SQL for the first moment after this one. If the events have only dates, that is the next midnight."""
    return f"CASE WHEN _by_day THEN {day_of(moment)} + {DAY} ELSE {moment} + 1 END"


def _by_day_query() -> str:
    """Return a query for `_by_day`, which is true if every event falls at midnight, as a DATE does."""
    at_midnight = f"count(CASE WHEN _earliest = _latest AND _latest % {DAY} = 0 THEN 1 END)"
    return select([f"count(_latest) > 0 AND {at_midnight} = count(_latest) AS _by_day"], f"FROM {HOURS}")


def _at_moment(as_of: int) -> str:
    """Return the clock's query for a given `as_of`. Stale events are read only up to their own end.

    They are stale if they have been silent for over a day, through hours that were busy a week before. A weekend's
    silence is therefore not stale, nor is that of a table whose events are sparse or have thinned out.
    """
    latest = f"(SELECT max(_latest) FROM {HOURS} WHERE _latest <= {as_of})"
    items = ["_by_day", f"{_after(bigint(as_of))} AS _asked", f"{_after(latest)} AS _end"]
    ends = select(items, f"FROM ({_by_day_query()}) AS dating")
    a_week_before_silence = f"_latest < _end AND _hour * {HOUR} + {WEEK} >= _end AND _latest + {WEEK} < _asked"
    predicted = f"sum(CASE WHEN {a_week_before_silence} THEN _events END)"
    is_stale = f"_asked - _end > {DAY} AND {predicted} >= {_PREDICTED_EVENTS}"
    return select(
        [f"CASE WHEN {is_stale} THEN _end ELSE _asked END AS _until", "_asked", "_by_day", "0 AS _misdated"],
        f"FROM ({ends}) AS ends LEFT JOIN {HOURS} ON true",
        "GROUP BY _asked, _end, _by_day",
    )


def _at_the_logs_end() -> str:
    """Return the clock's query without `as_of`, which is then the latest event that is not misdated.

    Events that thin out by degrees have no cliff, and so none of them is misdated. An end that is found too soon only
    gives an earlier analysis.
    """
    items = [f"{whole(DAY, '_latest')} AS _day", "sum(_events) AS _events", "max(_latest) AS _latest"]
    days = select(items, f"FROM {HOURS}", "WHERE _latest IS NOT NULL", "GROUP BY 1")

    daily = f"{sum_over_days('_events', '1 PRECEDING', 'CURRENT ROW')} / 2.0"
    next_week = sum_over_days("_events", "1 FOLLOWING", "7 FOLLOWING")
    cliff = f"{daily} >= greatest({_CLIFF_EVENTS}, {_CLIFF_DROP} * {next_week})"
    silence = f"{sum_over_days('_events', '1 FOLLOWING', f'{_SILENT_DAYS} FOLLOWING')} = 0"
    beyond = sum_over_days("_events", "2 FOLLOWING", "UNBOUNDED FOLLOWING")
    few_beyond = f"{_STRAYS_ONE_IN} * {beyond} <= sum(_events) OVER ()"
    ends = select(["*", f"({cliff} OR {silence}) AND {few_beyond} AS _ends"], f"FROM ({days}) AS days")

    # The day after a cliff may be one that has only begun, so its events are not misdated.
    is_stray = "_day > 1 + min(CASE WHEN _ends THEN _day END) OVER () AS _stray"
    marked = select(["*", is_stray], f"FROM ({ends}) AS ends")
    items = [
        "max(CASE WHEN _stray IS NOT TRUE THEN _latest END) AS _as_of",
        "CAST(coalesce(sum(CASE WHEN _stray THEN _events END), 0) AS BIGINT) AS _misdated",
    ]
    return select(
        [f"{_after('_as_of')} AS _until", f"{_after('_as_of')} AS _asked", "_by_day", "_misdated"],
        f"FROM ({select(items, f'FROM ({marked}) AS marked')}) AS log_end",
        f"CROSS JOIN ({_by_day_query()}) AS dating",
    )
