"""A look at the end of every day. Each look is a group of its own, with the rows that were known by then."""

from duckboot.cells.clauses import cte, select, statement
from duckboot.cells.logs.clock import ASKED, UNTIL, bigint, numbers_below, sum_over_days, whole
from duckboot.request.spec import Spec
from duckboot.request.times import DAY

LOOK = "duckboot_look"  # the day of the test, from 1
START = "(SELECT _start FROM duckboot_looks)"  # the midnight that begins day 1
LAST = "(SELECT _last FROM duckboot_looks)"  # the last day of the plan that has ended
LAUNCH = "(SELECT _launch FROM duckboot_looks)"  # the midnight that should begin day 1, if strays came before it
DAYS = "duckboot_days"  # the number of rows on each day, from which the first day is found

_LATER_LOOKS = "duckboot_later_looks"
_BUSY = 3  # rows in a day
_QUIET_DAYS = 3  # more than a weekend
_HANDFUL = 20  # rows in all before a launch


def look_ctes(spec: Spec, moment: str, table: str) -> list[str]:
    """Return the CTEs that `at_every_look` reads, and the one row with the values behind START, LAST and LAUNCH.

    Day 1 is that of `started_at`, or else of the table's first `moment`. If that seems to be a stray row's, there are
    no looks, and the account says why.
    """
    start, ctes = spec.population.start, []
    if start is None:
        rows = f"FROM {table} WHERE {moment} IS NOT NULL"
        ctes.append(cte(DAYS, select([f"{whole(DAY, moment)} AS _day", "count(*) AS _rows"], rows, "GROUP BY 1")))
        opening = _opening()
    else:
        opening = select([f"{bigint(start // DAY * DAY)} AS _start", "CAST(NULL AS BIGINT) AS _launch"])
    days = f"least({whole(DAY, f'{ASKED} - _start')}, {spec.population.planned_days})"
    items = ["_start", "_launch", f"CASE WHEN _launch IS NULL THEN {days} ELSE 0 END AS _last"]
    return [
        *ctes,
        cte("duckboot_looks", select(items, f"FROM ({opening}) AS opening"), kept=True),
        cte(_LATER_LOOKS, _later_looks(spec.population.planned_days), kept=True),
    ]


def _later_looks(planned_days: int) -> str:
    """Return a query that pairs each look so far with itself and with every later one."""
    pairs = select(
        ["earlier._number + 1 AS duckboot_earlier_look", "later._number + 1 AS duckboot_later_look"],
        "FROM numbers AS earlier CROSS JOIN numbers AS later",
        f"WHERE earlier._number <= later._number AND later._number < {LAST}",
    )
    return statement([cte("numbers", numbers_below(str(planned_days), planned_days))], pairs)


def _opening() -> str:
    """Return a query for the first day's `_start` and, if only strays came then, the `_launch`.

    A launch is a busy day after quiet ones: more than a weekend, and half of all the days so far. What came before it
    is under 1% of its first week, or a handful. A ramp-up has no quiet days, and a slow test no such jump.
    """
    busy = f"CASE WHEN _rows >= {_BUSY} THEN 1 ELSE 0 END"
    items = [
        "_day",
        "_day - min(_day) OVER () AS _days_before",
        f"{sum_over_days(busy, 'UNBOUNDED PRECEDING', '1 PRECEDING')} AS _busy_before",
        f"{busy} > {sum_over_days(busy, '1 PRECEDING', '1 PRECEDING')} AS _wakes",
        f"{sum_over_days('_rows', 'UNBOUNDED PRECEDING', '1 PRECEDING')} AS _rows_before",
        f"{sum_over_days('_rows', 'CURRENT ROW', '6 FOLLOWING')} AS _week",
    ]
    was_quiet = f"_days_before - _busy_before >= greatest({_QUIET_DAYS}, _days_before / 2.0)"
    few_before = f"_rows_before <= greatest(_week / 100.0, least({_HANDFUL}, _week / 5.0))"
    launch = f"max(CASE WHEN _wakes AND {was_quiet} AND {few_before} THEN _day END)"
    weighed = select(items, f"FROM {DAYS}")
    return select([f"min(_day) * {DAY} AS _start", f"{launch} * {DAY} AS _launch"], f"FROM ({weighed}) AS weighed")


def look_at(moment: str) -> str:
    """Return SQL for the first look that knows of a moment."""
    return f"({whole(DAY, f'{moment} - {START}')} + 1)"


def until(look: str) -> str:
    """Return SQL for the first moment that a look does not know of: the end of its day, or of stale events."""
    return f"least({START} + {look} * {DAY}, {UNTIL})"


def at_every_look(table: str, first: str, name: str = LOOK) -> str:
    """Return a query with each row of a table once for every look from its `first` on, which is the column `name`.

    `first` is SQL over the row, such as that of `look_at`. A row for which it is NULL is left out.
    """
    # DuckDB would not hash a join whose own condition held the subquery for START.
    dated = select(["*", f"CASE WHEN {first} < 1 THEN 1 ELSE {first} END AS duckboot_first_look"], f"FROM {table} AS t")
    return select(
        ["known.*", f"duckboot_later_look AS {name}"],
        f"FROM ({dated}) AS known",
        f"JOIN {_LATER_LOOKS} ON duckboot_first_look = duckboot_earlier_look",
    )
