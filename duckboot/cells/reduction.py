"""From a request to the SQL for its cells: the population's rows, then the printed cell plan."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from duckboot.cells.calendars import calendars
from duckboot.cells.clauses import cte, joined, select, text_of
from duckboot.cells.counting import fewest_cells
from duckboot.cells.logs.account import account
from duckboot.cells.logs.homes import placement
from duckboot.cells.plan import CellPlan, cell_plan
from duckboot.cells.points import PointPrinter
from duckboot.cells.population import group_columns, rows
from duckboot.cells.printing import FITS, Printer
from duckboot.metrics.plan import SOURCE, Plan
from duckboot.request import limits
from duckboot.request.errors import too_many_arms
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.quoting import identifier
from duckboot.support.stopping import failure

# An arm's label. Rounding leaves -0.0 beside 0.0, and they are one arm.
LABEL = "CASE WHEN typeof(_arm) IN ('FLOAT', 'DOUBLE') AND _arm::VARCHAR = '-0.0' THEN '0.0' ELSE _arm::VARCHAR END"


@dataclass(frozen=True)
class Reduction:
    """CTEs that end in duckboot_cells, with duckboot_groups where there are `groups` to tell apart.

    A cell has the plan's columns, and those of these that apply: _group, _arm, _rest, _stratum, _key (a unit's hash, a
    period's rank or a bucket's number), _size (its units), _buckets (0 unless it is a bucket), _straddles, _shared,
    _stratum_name, _stratum_units (in the whole source), _moment (a date as seconds), _period and _calendar.
    """

    ctes: list[str]
    columns: list[str]
    groups: list[str]
    arm_units: str = "NULL"  # SQL for each arm's count of distinct units, where adding up the groups would not give it
    guard: str = ""  # a condition that stops the statement early on a mistaken request
    account: str = "NULL"  # SQL for what became of the units and the events


def group_keys(spec: Spec) -> list[str]:
    return group_columns(spec) + ["_overall"] * spec.population.heterogeneity


def reduction(
    spec: Spec, plan: Plan, source: Source, assignments: Source | None, fit: Callable[[str, int], str] | None = None
) -> Reduction:
    """`fit` gives a condition that fails if there are too many cells, from SQL for their number and their columns'."""
    cells = cell_plan(spec, plan, source, assignments is not None)
    cells = cells if fit else replace(cells, counts_cells_first=False)
    printer = Printer(cells)
    points = PointPrinter(printer)
    proper = printer.cells()
    branches = proper | points.lists()
    columns = list(dict.fromkeys(name for query in branches.values() for name in query.columns))
    ctes = rows(spec, plan, source, assignments, cells.numbers_rows, cells.keeps_rows, printer.segments())
    guards = [placement(spec) if assignments else _few_arms(spec) if cells.peeks_at_arms else ""]
    if fit and cells.counts_cells_first:
        ctes.append(cte(FITS, select(["true AS _fits"], f"WHERE {fit(fewest_cells(cells), len(columns))}"), True))
        guards.append(f"(SELECT _fits FROM {FITS})")
    ctes += [*printer.preparation(), *points.preparation(list(proper.values()))]
    ctes += [cte(name, query.sql) for name, query in branches.items()]
    body = printer.union(branches)

    # What a group must know of the whole design.
    joins = {}
    if cells.counts_strata:
        ctes.append(cte("duckboot_strata", _stratum_units(spec, source)))
        joins["_stratum_units"] = joined("own", "duckboot_strata", ["_stratum"], outer=True)
    if cells.lists_calendars:
        ctes += calendars(list(cells.by), cells.arms, cells.segmented)
        joins["_calendar"] = joined("own", "duckboot_calendars", ["_group", *cells.arms, "_moment"], outer=True)
    if joins:
        ctes.append(cte("duckboot_own_cells", body))
        body = select(["own.*", *joins], "FROM duckboot_own_cells AS own", *joins.values())
    ctes.append(cte("duckboot_cells", body))

    columns += joins
    guard = " AND ".join(filter(None, guards))
    return Reduction(ctes, columns, cells.groups, _arm_units(spec, cells), guard, account(spec, source, assignments))


def _stratum_units(spec: Spec, source: Source) -> str:
    """Each stratum's units, those that `where` leaves out included."""
    units = [identifier(each) for each in spec.sampling.unit]
    count = f"sum(TRY_CAST({identifier(spec.sampling.frequency)} AS DOUBLE))" if spec.sampling.frequency else "count(*)"
    if units:
        missing = " OR ".join(f"{each} IS NULL" for each in units)
        count = f"count(DISTINCT ({', '.join(units)})) FILTER (WHERE NOT ({missing})) + count_if({missing})"
    items = [
        f"hash({text_of(map(identifier, spec.sampling.strata))}) AS _stratum",
        f"({count})::DOUBLE AS _stratum_units",
    ]
    return select(items, f"FROM {source.sql} AS {SOURCE}", "GROUP BY 1")


def _arm_units(spec: Spec, cells: CellPlan) -> str:
    if not (cells.has_arms and cells.units and spec.population.by) or cells.is_series:
        return "NULL"
    units = "count(DISTINCT nullif(_key, 0)) + count_if(_key = 0)"
    overall = " AND _overall" * cells.segmented
    items = [f"{look_of(spec)} AS look", f"{LABEL} AS arm", f"{units} AS units"]
    return by_look(select(items, "FROM duckboot_units", f"WHERE _arm IS NOT NULL{overall}", "GROUP BY 1, 2"))


def look_of(spec: Spec) -> str:
    return "_look" if spec.population.sequential else "0"


def by_look(arms: str) -> str:
    """SQL for a JSON object, from a query of each `look`, `arm` and its `units`."""
    each = f"SELECT look, json_group_object(arm, units) AS arms FROM ({arms}) GROUP BY look"
    return f"(SELECT json_group_object(look, arms) FROM ({each}))"


def _few_arms(spec: Spec) -> str:
    """An id given as variant shows in the first rows, long before the whole source is grouped by it."""
    arms = f"(SELECT count(DISTINCT _arm) FROM (SELECT _arm FROM duckboot_rows LIMIT {20 * limits.ARMS}))"
    return (
        f"CASE WHEN {arms} > {limits.ARMS} THEN {failure(too_many_arms(spec.population.variant or ''))} ELSE true END"
    )
