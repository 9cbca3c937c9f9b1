"""Assembles the SQL from a request to its cells: the population's rows, and then the printed cell plan."""

import math
from collections.abc import Callable
from dataclasses import replace

from duckboot.cells.calendars import calendar_ctes
from duckboot.cells.clauses import any_null, cte, grouped, joined, select, subquery, where
from duckboot.cells.logs.account import account_ctes, account_of_totals
from duckboot.cells.logs.duckdb_binder import DuckDBBinder, account_json
from duckboot.cells.plan import CellPlan, cell_plan
from duckboot.cells.points import PointPrinter
from duckboot.cells.population import group_columns, rows
from duckboot.cells.printing import FEWEST_BUCKETS, FITS, ROWS, CellPrinter
from duckboot.cells.sql_fragments import hashed_text
from duckboot.metrics.groups import strata_sql
from duckboot.metrics.plan import SOURCE, Plan
from duckboot.request import limits
from duckboot.request.errors import too_many_arms
from duckboot.request.spec import Population, Spec
from duckboot.sources import Source
from duckboot.support.records import record
from duckboot.support.sql_text import failure, identifier, unless

_ROWS_PEEKED_AT = 20 * limits.ARMS
# An arm's label. Rounding leaves -0.0 beside 0.0, and they are one arm.
LABEL = "CASE WHEN typeof(_arm) IN ('FLOAT', 'DOUBLE') AND _arm::VARCHAR = '-0.0' THEN '0.0' ELSE _arm::VARCHAR END"
_COUNTED_ONE_IN = 256  # only one cell in this many is counted, chosen by its hash
_COUNT_DEVIATIONS = 5  # standard errors by which the count is lowered, so that no request that fits is refused


@record
class Reduction:
    """A reduction is CTEs that end in duckboot_cells, with duckboot_groups where there are `groups` to tell apart.

    A cell has the plan's columns, and those that apply of `CELL_SCHEMA` in engine/cell_source.py.
    """

    ctes: list[str]
    columns: list[str]
    groups: list[str]
    arm_units: str = "NULL"  # SQL for each arm's count of distinct units, where adding up the groups would not give it
    guard: str = ""  # a condition that stops the statement early on a mistaken request
    account: str = "NULL"  # SQL for what became of the units and the events


def group_keys(population: Population) -> list[str]:
    """Return the columns that tell groups apart, with the one that marks the overall group of `heterogeneity`."""
    columns = group_columns(population)
    return [*columns, "_overall"] if population.heterogeneity else columns


def reduction(
    spec: Spec,
    plan: Plan,
    source: Source,
    assignments: Source | None,
    fit: Callable[[str, int], str] | None = None,
    is_read_again: bool = False,
) -> Reduction:
    """Return the SQL that reduces the source's rows to cells, with the checks and counts that go with them.

    Given SQL for a number of cells, and their number of columns, `fit` returns a condition that stops the statement if
    they would not fit in memory. `is_read_again` says that the caller will read duckboot_rows too.
    """
    cells = cell_plan(spec, plan, source, assignments is not None)
    if fit is None:
        cells = replace(cells, counts_cells_first=False)
    if is_read_again and not source.rescan:
        cells = replace(cells, keeps_rows=True)
    printer = CellPrinter(cells)
    points = PointPrinter(printer)
    cell_queries = printer.cells()
    branches = cell_queries | points.lists()
    columns = list(dict.fromkeys(name for query in branches.values() for name in query.columns))
    ctes = rows(spec, plan, source, assignments, cells.numbers_rows, cells.keeps_rows, printer.segments())
    guards = []
    if assignments and spec.population.exposed_at:
        ctes += account_ctes(DuckDBBinder(spec, source, assignments))
    elif spec.population.event_time:
        ctes.append(account_of_totals(spec))
    if assignments:
        guards.append(DuckDBBinder(spec, source, assignments).guard())
    elif cells.peeks_at_arms:
        guards.append(_few_arms_guard(spec.population.variant or ""))
    if fit and cells.counts_cells_first:
        ctes.append(cte(FITS, select(["true AS _fits"], f"WHERE {fit(_fewest_cells(cells), len(columns))}"), kept=True))
        guards.append(f"(SELECT _fits FROM {FITS})")
    ctes += [*printer.preparation(), *points.preparation(list(cell_queries.values()))]
    ctes += [cte(name, query.sql) for name, query in branches.items()]
    body = printer.union(branches)

    # What a group must know of the whole design.
    joins = {}
    if cells.counts_strata:
        ctes.append(cte("duckboot_strata", _stratum_units(spec, source)))
        joins["_stratum_units"] = joined("own", "duckboot_strata", ["_stratum"], outer=True)
    if cells.lists_calendars:
        ctes += calendar_ctes(list(cells.by), cells.arms, cells.segmented)
        joins["_calendar"] = joined("own", "duckboot_calendars", ["_group", *cells.arms, "_moment"], outer=True)
    if joins:
        ctes.append(cte("duckboot_own_cells", body))
        body = select(["own.*", *joins], "FROM duckboot_own_cells AS own", *joins.values())
    ctes.append(cte("duckboot_cells", body))

    columns += joins
    guard = " AND ".join(guards)
    return Reduction(
        ctes, columns, cells.groups, _arm_units(spec, cells), guard, account_json(spec, source, assignments)
    )


def _stratum_units(spec: Spec, source: Source) -> str:
    """Return a query for each stratum's number of units in the whole source, with those that `where` leaves out.

    A stratum's size is fixed before any filter or grouping, so one group's own cells do not show it. A row with a NULL
    unit counts as a unit.
    """
    sampling = spec.sampling
    if units := [identifier(name) for name in sampling.unit]:
        missing = any_null(units)
        count = f"count(DISTINCT ({', '.join(units)})) FILTER (WHERE NOT ({missing})) + count_if({missing})"
    elif sampling.frequency:
        count = f"sum(TRY_CAST({identifier(sampling.frequency)} AS DOUBLE))"
    else:
        count = "count(*)"
    items = [f"{hashed_text(strata_sql(spec))} AS _stratum", f"({count})::DOUBLE AS _stratum_units"]
    return select(items, f"FROM {source.sql} AS {SOURCE}", "GROUP BY 1")


def _arm_units(spec: Spec, cells: CellPlan) -> str:
    """Return SQL for each arm's distinct units over all the groups, as JSON, or NULL where that is not needed.

    Units may recur among the groups, and the sample-ratio check must count each of them once.
    """
    if not (cells.has_arms and cells.units and spec.population.by) or cells.is_series:
        return "NULL"
    units = "count(DISTINCT nullif(_key, 0)) + count_if(_key = 0)"
    conditions = ["_arm IS NOT NULL"]
    if cells.segmented:
        conditions.append("_overall")
    items = [f"{look_of(spec.population)} AS look", f"{LABEL} AS arm", f"{units} AS units"]
    return units_by_look(select(items, "FROM duckboot_units", where(conditions), "GROUP BY 1, 2"))


def look_of(population: Population) -> str:
    return "_look" if population.sequential else "0"


def units_by_look(arms: str) -> str:
    """Return SQL for a JSON object of each look's units by arm, from a query of `look`, `arm` and `units`."""
    per_look = f"SELECT look, json_group_object(arm, units) AS arms FROM ({arms}) GROUP BY look"
    return f"(SELECT json_group_object(look, arms) FROM ({per_look}))"


def _few_arms_guard(variant: str) -> str:
    """Return a condition that stops the statement if the first rows have too many arms.

    An id given as `variant` shows in those rows, long before the whole source would have been grouped by it.
    """
    arms = f"(SELECT count(DISTINCT _arm) FROM (SELECT _arm FROM duckboot_rows LIMIT {_ROWS_PEEKED_AT}))"
    return unless({f"{arms} > {limits.ARMS}": failure(too_many_arms(variant))})


def _fewest_cells(plan: CellPlan) -> str:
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
