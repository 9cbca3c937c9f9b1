"""A look at the end of every day. Each is a group of its own, with the rows that were known by then."""

from duckboot.cells.clauses import cte, select
from duckboot.cells.logs.clock import UNTIL, day_of
from duckboot.request.spec import Spec
from duckboot.request.times import DAY
from duckboot.support.sql_text import failure, failure_with, literal

LOOK = "duckboot_look"  # the day of the test, from 1
START = "(SELECT _start FROM duckboot_looks)"
LAST = "(SELECT _last FROM duckboot_looks)"
_BUSY, _HANDFUL = 3, 20  # rows in a day, and in all before a launch


def looks(spec: Spec, moment: str, table: str) -> str:
    """duckboot_looks has one row: the midnight before the table's first `moment`, and the last day that has ended."""
    early = failure("The test's first day has not ended by [[as_of]], so there is no look yet. Ask again tomorrow.")
    ended = f"({UNTIL} - _start) // {DAY}"
    days = f"SELECT {day_of(moment)} AS _day, count(*) AS _rows FROM {table} WHERE {moment} IS NOT NULL GROUP BY _day"
    cases = f"WHEN _launch IS NOT NULL THEN {_before_launch(spec)} WHEN {ended} < 1 THEN {early}"
    last = f"CASE {cases} ELSE least({ended}, {spec.population.planned_days}) END AS _last"
    return cte("duckboot_looks", select(["_start", last], f"FROM ({_opening(days)})"), True)


def _opening(days: str) -> str:
    """The first day as `_start` and, if that is only a stray's, the `_launch`.

    A launch is a busy day after quiet ones: more than a weekend, and half of all the days so far. What came before it
    is under 1% of its first week, or a handful. A ramp-up has no quiet days, and a slow test no such jump.
    """

    def summed(sql: str, first: str, last: str) -> str:
        return f"coalesce(sum({sql}) OVER (ORDER BY _day ASC RANGE BETWEEN {first} AND {last}), 0)"

    busy, yesterday = f"(_rows >= {_BUSY})::INTEGER", f"{DAY} PRECEDING"
    items = [
        "_day",
        f"(_day - min(_day) OVER ()) // {DAY} AS _lead",
        f"_lead - {summed(busy, 'UNBOUNDED PRECEDING', yesterday)} AS _quiet",
        f"{busy} > {summed(busy, yesterday, yesterday)} AS _wakes",
        f"{summed('_rows', 'UNBOUNDED PRECEDING', yesterday)} AS _before",
        f"{summed('_rows', 'CURRENT ROW', f'{6 * DAY} FOLLOWING')} AS _week",
    ]
    few = f"_before <= greatest(_week / 100, least({_HANDFUL}, _week / 5))"
    launches = f"_wakes AND _quiet >= greatest(3, _lead / 2) AND {few}"
    found = ["min(_day) AS _start", f"max(_day) FILTER (WHERE {launches}) AS _launch"]
    return select(found, f"FROM ({select(items, f'FROM ({days})')})")


def _before_launch(spec: Spec) -> str:
    rows, column = (
        ("exposures", spec.population.exposed_at)
        if spec.population.exposed_at
        else ("events", spec.population.event_time)
    )
    start, launch = (f"make_timestamp({each})::DATE" for each in ("_start", "_launch"))
    cause = f"The test seems to have begun on {{}}, but a few {rows} from as early as {{}} would start its plan."
    if spec.population.sketched and spec.population.exposed_at:
        return failure_with(f"{cause} Leave them out of the assignments and the sketches.", launch, start)
    return failure_with(f"{cause} Add {{}} >= '{{}}' to [[where]].", launch, start, literal(column or ""), launch)


def look_at(moment: str) -> str:
    """The first look that knows of a moment."""
    return f"(({moment} - {START}) // {DAY} + 1)"


def every_look(first: str, gone: str = "NULL") -> str:
    """An item that repeats its row for each look from the `first` on, and before the one by which it is `gone`."""
    return f"unnest(range(greatest({first}, 1), least({gone}, {LAST} + 1)))"


def until(look: str) -> str:
    """The midnight that ends a look's day."""
    return f"({START} + {look} * {DAY})"


def since(table: str, moment: str, name: str = LOOK) -> str:
    """A subquery with each row of the table once for every look that knows of its `moment`."""
    return f"(SELECT *, {every_look(look_at(moment))} AS {name} FROM {table} WHERE {moment} IS NOT NULL)"
