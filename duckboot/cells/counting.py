"""SQL for about how many cells the largest group will have, at the cost of one light scan."""

import math

from duckboot.cells.clauses import grouped, select, subquery
from duckboot.cells.plan import CellPlan
from duckboot.cells.printing import FEWEST_BUCKETS, ROWS

_ONE_IN = 256  # cells that are counted
_DEVIATIONS = 5  # by which the count is lowered, so that no request that fits is refused


def fewest_cells(plan: CellPlan) -> str:
    """Return SQL for a number that is below the largest group's count of cells."""
    plan = plan.before_looks()
    if not (plan.units or plan.pools):
        counts = select(["count(*) AS _cells"], f"FROM {ROWS}", grouped(plan.groups))
        return f"(SELECT max(_cells) FROM {subquery(counts)})"
    unit = f"hash({', '.join(plan.units) or '_position'})"
    if plan.pools:
        unit = f"{unit} % {FEWEST_BUCKETS}"
    cells = select(
        [*plan.groups, f"hash(hash({', '.join([*plan.arms, *plan.strata, unit])})) AS _cell"], f"FROM {ROWS}"
    )
    counts = select(
        ["count(DISTINCT _cell) AS _seen"],
        f"FROM {subquery(cells)}",
        f"WHERE _cell >> {64 - int(math.log2(_ONE_IN))} = 0",
        grouped(plan.groups),
    )
    return f"(SELECT floor({_ONE_IN} * max(_seen - {_DEVIATIONS} * sqrt(_seen)))::BIGINT FROM {subquery(counts)})"
