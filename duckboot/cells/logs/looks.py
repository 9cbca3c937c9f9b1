"""A look at the end of every day. Each is a group of its own, with the rows that were known by then."""

from duckboot.cells.clauses import cte, select
from duckboot.cells.logs.clock import UNTIL, day_of
from duckboot.request.spec import Spec
from duckboot.request.times import DAY
from duckboot.support.stopping import failure

LOOK = "duckboot_look"  # the day of the test, from 1
START = "(SELECT _start FROM duckboot_looks)"
LAST = "(SELECT _last FROM duckboot_looks)"


def looks(spec: Spec, moment: str, table: str) -> str:
    """duckboot_looks has one row: the midnight before the table's first `moment`, and the last day that has ended."""
    early = failure("The test's first day has not ended by as_of, so there is no look yet. Ask again tomorrow.")
    ended = f"({UNTIL} - _start) // {DAY}"
    start = f"SELECT {day_of(f'min({moment})')} AS _start FROM {table}"
    last = f"CASE WHEN {ended} < 1 THEN {early} ELSE least({ended}, {spec.planned_days}) END AS _last"
    return cte("duckboot_looks", select(["_start", last], f"FROM ({start})"), True)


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
