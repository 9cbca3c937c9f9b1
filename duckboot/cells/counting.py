"""SQL for about how many cells the largest group will have, at the cost of one light scan."""

import math

from duckboot.cells.clauses import grouped, select, subquery
from duckboot.cells.plan import CellPlan
from duckboot.cells.printing import FEWEST_BUCKETS, ROWS

_COUNTED_ONE_IN = 256  # only one cell in this many is counted, chosen by its hash
_COUNT_DEVIATIONS = 5  # standard errors by which the count is lowered, so that no request that fits is refused


def fewest_cells(plan: CellPlan) -> str:
    """Return SQL for a lower bound on the largest group's number of cells, at the cost of one light scan.

    It lets a request that would run out of memory be refused before its cells are made. Units are counted from a sample
    of their hashes, whose size is about Poisson.
    """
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
        f"WHERE _cell >> {64 - int(math.log2(_COUNTED_ONE_IN))} = 0",
        grouped(plan.groups),
    )
    lower_bound = f"floor({_COUNTED_ONE_IN} * max(_seen - {_COUNT_DEVIATIONS} * sqrt(_seen)))::BIGINT"
    return f"(SELECT {lower_bound} FROM {subquery(counts)})"
