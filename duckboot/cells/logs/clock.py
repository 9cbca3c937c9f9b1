"""Times in the logs, as microseconds in UTC, and the moment up to which the logs are read."""

from duckboot.cells.clauses import cte, select
from duckboot.request import times
from duckboot.request.spec import Spec
from duckboot.request.times import DAY
from duckboot.sources import Source
from duckboot.support.messages import spell_marks
from duckboot.support.sql_text import identifier, literal

TIME = "duckboot_time"  # of an event
UNTIL = "(SELECT _until FROM duckboot_clock)"
BY_DAY = "(SELECT _by_day FROM duckboot_clock)"
_OFFSET = r"\d:\d\d(:[\d.]+)? ?(Z|[+-]\d\d(:?\d\d)?|[A-Za-z][\w/+-]+)$"


def microseconds(option: str, name: str) -> str:
    """SQL for a column's moments. DuckDB picks the branch when it binds the query.

    No cast here reads the connection's time zone, so every machine gets the same result.
    """
    column = identifier(name)
    zoned, plain = (f"epoch_us(TRY_CAST({column} AS {kind}))" for kind in ("TIMESTAMPTZ", "TIMESTAMP"))
    opening = literal(spell_marks(f"duckboot: [[{option}]] column {name!r} must hold dates or timestamps, but holds '"))
    closing = literal("'. Convert it in a query, as with to_timestamp or strptime.")
    other = f"CASE WHEN {column} IS NOT NULL THEN error({opening} || left({column}::VARCHAR, 40) || {closing}) END"
    # A cast to TIMESTAMP would drop the offset in a text.
    read = f"CASE WHEN {has_zone(name)} THEN {zoned} ELSE {plain} END"
    return f"CASE WHEN {_is_typed(column)} THEN {read} ELSE coalesce({read}, {other}) END"


def has_zone(name: str) -> str:
    column = identifier(name)
    by_type = f"regexp_matches(typeof({column}), 'TZ|ZONE')"
    return f"CASE WHEN {_is_typed(column)} THEN {by_type} ELSE regexp_matches({column}::VARCHAR, '{_OFFSET}') END"


def _is_typed(column: str) -> str:
    return f"regexp_matches(typeof({column}), '^(DATE|TIMESTAMP)[^[]*$')"


def timed(spec: Spec, events: Source) -> str:
    """The events, with TIME if they have one."""
    if spec.population.event_time is None:
        return events.sql
    return f"(SELECT *, {microseconds('event_time', spec.population.event_time)} AS {TIME} FROM {events.sql})"


def day_of(moment: str) -> str:
    """The midnight that starts a moment's day."""
    return f"({moment} - (({moment} % {DAY}) + {DAY}) % {DAY})"


def clock(spec: Spec, events: Source) -> str:
    """duckboot_clock has one row. `_until` is the first moment that is not yet known.

    A `_misdated` event does not set it, since that would close every window and end a plan early.
    The events are dated `_by_day` if all fall at midnight, as a DATE does. A date then stands for its whole day.
    """
    as_of = f"{times.moment(spec.population.as_of)}::BIGINT" if spec.population.as_of else None
    if spec.population.event_time is None:
        until = f"{as_of} + 1" if as_of else f"{2**62}::BIGINT"
        items = [f"{until} AS _until", "false AS _by_day", "0 AS _untimed", "NULL::BOOLEAN AS _zoned"]
        return cte("duckboot_clock", select([*items, "0 AS _misdated"]), True)
    moments = select(
        [
            f"{microseconds('event_time', spec.population.event_time)} AS _time",
            f"{has_zone(spec.population.event_time)} AS _zoned",
        ],
        f"FROM {events.sql}",
    )
    items = [
        f"_time // {DAY} AS _day",
        "count(_time) AS _events",
        "max(_time) AS _latest",
        f"bool_and(_time % {DAY} = 0) AS _by_day",
        "count(*) - count(_time) AS _untimed",
        "bool_or(_zoned) AS _zoned",
    ]
    days = select(items, f"FROM ({moments})", "GROUP BY _day")
    items = [
        "coalesce(sum(_events) FILTER (WHERE _stray), 0)::BIGINT AS _misdated",
        f"{as_of or 'max(_latest) FILTER (WHERE _stray IS NOT TRUE)'} AS _as_of",
        "coalesce(bool_and(_by_day), false) AS _by_day",
        "coalesce(sum(_untimed), 0)::BIGINT AS _untimed",
        "bool_or(_zoned) AS _zoned",
    ]
    marked = select(["*", "false AS _stray"], f"FROM ({days})") if as_of else _with_strays(days)
    until = f"CASE WHEN _by_day THEN {day_of('_as_of')} + {DAY} ELSE _as_of + 1 END AS _until"
    return cte("duckboot_clock", select(["*", until], f"FROM ({select(items, f'FROM ({marked})')})"), True)


def _with_strays(days: str) -> str:
    """Each day's counts, and whether it is a `_stray`: over a day past the log's end, with 1% of the events at most.

    A log ends at a cliff, where a whole week has under a twentieth of the day before's events, or at a month with none.
    Events that thin out by degrees have no such end. An end that is too soon only gives an earlier analysis.
    """

    def events(first: str, last: str) -> str:
        return f"coalesce(sum(_events) OVER (ORDER BY _day ASC RANGE BETWEEN {first} AND {last}), 0)"

    daily = f"{events('1 PRECEDING', 'CURRENT ROW')} / 2"
    cliff = f"{daily} >= greatest(10, 20 * {events('1 FOLLOWING', '7 FOLLOWING')})"
    silence = f"{events('1 FOLLOWING', '30 FOLLOWING')} = 0"
    few = f"100 * {events('2 FOLLOWING', 'UNBOUNDED FOLLOWING')} <= sum(_events) OVER ()"
    ends = select(["*", f"({cliff} OR {silence}) AND {few} AS _ends"], f"FROM ({days})")
    # The day after a cliff may be one that has only begun.
    return select(["*", "_day > 1 + min(_day) FILTER (WHERE _ends) OVER () AS _stray"], f"FROM ({ends})")
