"""Daily looks at metrics whose windows close, from one pass over the events.

A unit's values never change once its window has closed. So they are worked out as the last look knows them, and each
earlier look takes those whose window had closed by then. Any other metric needs each look's rows for itself.
"""

import re
from collections.abc import Collection, Iterable, Mapping

from duckboot.cells.clauses import select
from duckboot.cells.logs import looks, time_groups
from duckboot.metrics import windows
from duckboot.metrics.plan import Plan
from duckboot.request.spec import Spec


def is_settled(spec: Spec, plan: Plan) -> bool:
    """Return True if a sequential test can work out each unit once, and repeat it for the looks.

    Every window must close, and every value must pass through the units, as the points of single rows and the constants
    over an arm's rows do not.
    """
    through_units = all(column.per_unit or column.kind in ("sum", "count") for column in plan.layout.columns)
    closing = all(each.end for each in windows.windows(spec))
    return bool(spec.population.sequential) and closing and through_units and not time_groups.labels(spec)


def waits(spec: Spec, plan: Plan) -> dict[str, int]:
    """Return, for each value of a unit that reads a window's marks, the time from exposure until that window closes."""
    layout, found = plan.layout, dict[str, int]()
    of_rows = [(column.sql, name) for column, name in layout.columns.items() if not column.per_unit]
    values = [*layout.unit_inputs.items(), *of_rows]
    for window in windows.windows(spec):
        marks = _any_of([windows.inside_column(spec, window), windows.mature_column(spec, window)])
        marked = _any_of(name for sql, name in layout.inputs.items() if marks.search(sql))
        found |= {name: window.end for sql, name in values if marked.search(sql)}
    return found


def at_each_look(table: str, columns: Iterable[str], waiting: Mapping[str, int], sums: Collection[str]) -> str:
    """Return a query for the table's units, once for each `_look` that has them, without the values that they wait for.

    The table has the moment when each unit was `_exposed` among its `columns`. Of the values that are not yet known,
    the `sums` over rows are 0 where the others are NULL.
    """
    items = ["_look"]
    for name in columns:
        if name in waiting:
            unknown = "0" if name in sums else "NULL"
            items.append(f"CASE WHEN _closed{waiting[name]} THEN {name} ELSE {unknown} END AS {name}")
        else:
            items.append(name)
    closed = [f"_exposed + {end} <= {looks.until('_look')} AS _closed{end}" for end in sorted(set(waiting.values()))]
    repeated = looks.at_every_look(table, looks.look_at("_exposed"), "_look")
    marked = select(["*", *closed], f"FROM ({repeated}) AS repeated")
    return select(items, f"FROM ({marked}) AS marked")


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(names)})\b")
