"""SQL for the points, such as a median's values, that come apart from their cells.

Each arm gets one row, with a list in which every point names its cell. A large group's points are condensed.

duckboot_rows ─▶ duckboot_points, which are whole
             ├─▶ duckboot_sample ─▶ duckboot_windows ─┐
             ├────────────────────────────────────────┴─▶ duckboot_merged ─▶ duckboot_rounded, for large groups
             └─▶ duckboot_placements ─▶ duckboot_placed, for their AUC
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from duckboot.cells import spellings
from duckboot.cells.clauses import Query, cte, equal, grouped, grouped_by_first, joined, none_null, select, subquery
from duckboot.cells.placements import PlacementPrinter
from duckboot.cells.plan import CellPlan
from duckboot.cells.printing import ROWS, Printer
from duckboot.cells.rounding import RoundedValue
from duckboot.cells.windows import LARGE, SAMPLE, SIZES, WindowPrinter
from duckboot.metrics.layout import CONDENSED, GATHERED

_SMALL = "duckboot_small_groups"


@dataclass(frozen=True)
class PointPrinter:
    """Writes the queries for the lists of points that a cell plan gathers for each arm."""

    cells: Printer

    @property
    def plan(self) -> CellPlan:
        return self.cells.plan

    def preparation(self, cells: Sequence[Query]) -> Iterator[str]:
        """Yield the CTEs that condense the points of large groups, by rounding values or by placing an AUC's scores.

        Where strata are reweighted, their sizes are taken from the queries of the `cells`.
        """
        plan, windows = self.plan, WindowPrinter(self.plan)
        if not plan.condensed:
            return
        yield cte(SIZES, windows.sizes())
        yield cte(LARGE, windows.large_groups(self.cells.sides), True)
        if plan.units:
            others = f"ANTI JOIN {LARGE} ON {equal(self.cells.sides, LARGE, plan.sides) or 'true'}"
            yield cte(_SMALL, select(["*"], f"FROM {self.cells.sides}", others), True)
        if plan.rounded:
            yield cte(SAMPLE, windows.sample(), True)
        if plan.rounded and plan.reweights_strata:
            every_cell = spellings.union([query.sql for query in cells])
            yield cte("duckboot_factors", windows.factors(subquery(every_cell)))
        for name in plan.rounded:
            yield cte(f"duckboot_windows{name}", windows.windows(name), True)
            yield cte(f"duckboot_merged{name}", self.merged(name, self._owner_key()), name == plan.carrier)
        for name in plan.placed:
            yield cte(f"duckboot_placements{name}", self._placements(name))

    def lists(self) -> dict[str, Query]:
        """Return the queries that give each arm's lists of points, whole or condensed, by the names of their CTEs."""
        plan, lists = self.plan, {}
        if whole := [name for name in plan.gathered if name not in plan.condensed]:
            lists["duckboot_points"] = self._whole_lists(whole, self.cells.sides)
        if plan.condensed and plan.units:
            lists["duckboot_small_points"] = self._whole_lists(plan.condensed, _SMALL)
        for name in plan.rounded:
            lists[f"duckboot_rounded{name}"] = self.condensed(name, *self.rounded(name))
        for name, placing in plan.placed.items():
            fields = PlacementPrinter(plan, placing).fields()
            lists[f"duckboot_placed{name}"] = self.condensed(name, fields, f"FROM duckboot_placements{name} AS own")
        return lists

    def merged(self, name: str, owner: str) -> str:
        """Return a query that rounds this list's values in large groups, and counts each rounded value in each cell.

        `owner` is SQL for a row's cell. If the list is the plan's `carrier`, the query adds up the cells' sums too.
        """
        plan, rounding, windows = self.plan, self.plan.rounded[name], f"duckboot_windows{name}"
        arm = {key: f"{LARGE if key == '_group' else ROWS}.{key}" for key in plan.arm_keys}
        keys = arm | {"_owner": owner, "_value": RoundedValue(rounding).sql()}
        values = {"_count": spellings.number("count(*)")}
        if plan.weight:
            values["_weight"] = f"sum({plan.weight})"
        if rounding.summed:
            values["_sum"] = f"sum({rounding.value} * {plan.weight})" if plan.weight else f"sum({rounding.value})"
        rows = [f"FROM {ROWS}"]
        if name == plan.carrier:
            values |= self.cells.sums()
            rows = self.cells.with_constants(ROWS)
        same_arm = " AND ".join(f"{sql} IS NOT DISTINCT FROM {windows}.{key}" for key, sql in arm.items())
        return Query(
            keys | values,
            *rows,
            joined(ROWS, LARGE, plan.sides) if plan.lists_groups else "",
            f"LEFT JOIN {windows} ON {same_arm}" if arm else f"CROSS JOIN {windows}",
            self._where_unit_is_known,
            grouped_by_first(len(keys)),
        ).sql

    def rounded(self, name: str) -> tuple[dict[str, str], str]:
        """Return SQL for each field of a rounded point, and the clauses that read such points from a table `own`.

        A point has its value, whether that is exact, and its count of rows. Where the metric needs them, it also has
        those rows' mean weight and their mean before rounding.
        """
        plan, rounding = self.plan, self.plan.rounded[name]
        fields = {"value": "_value", "exact": RoundedValue(rounding).is_exact("_value"), "count": "_count"}
        if plan.weight:
            fields["weight"] = "_weight / _count"
        if rounding.summed:
            mass = "_weight" if plan.weight else "_count"
            fields["mean"] = f"CASE WHEN {mass} > 0 THEN _sum / {mass} ELSE _value END"
        windows = joined("own", f"duckboot_windows{name}", plan.arm_keys, outer=True)
        return fields, f"FROM duckboot_merged{name} AS own\n{windows}\nWHERE _value IS NOT NULL"

    def _placements(self, name: str) -> str:
        """Return a query for each cell's mean placement of this list's scores, which gives a large group's AUC."""
        plan, printer = self.plan, PlacementPrinter(self.plan, self.plan.placed[name])
        scored = Query(
            self.cells.arm_of(ROWS) | {"_owner": self._owner_key()} | printer.columns(),
            f"FROM {ROWS}",
            joined(ROWS, LARGE, plan.sides) if plan.lists_groups else "",
            f"WHERE {plan.placed[name].score} IS NOT NULL",
        )
        return printer.placed(scored.sql)

    def condensed(self, name: str, fields: dict[str, str], clauses: str) -> Query:
        """Return a query with a row for each arm, which lists its condensed points with these `fields`."""
        keys = {key: f"own.{key}" for key in self.plan.arm_keys}
        points = _list_of_points("_owner", spellings.record(**fields))
        return Query(keys | {name + CONDENSED: points}, clauses, grouped(keys.values()), "HAVING count(*) > 0")

    def _whole_lists(self, names: list[str], groups: str) -> Query:
        """Return a query with a row for each arm of the table `groups`, which has every point of the named lists.

        Without units, only pooled groups are listed here, since in the others each row is a cell that holds its own
        point.
        """
        plan = self.plan
        keys = self.cells.arm_of(ROWS)
        lists = {name + GATHERED: _list_of_points(self._owner_key(), plan.columns[name].sql) for name in names}
        return Query(
            keys | lists,
            f"FROM {ROWS}",
            joined(ROWS, groups, plan.sides) if plan.lists_groups else "",
            self._where_unit_is_known or ("WHERE _buckets > 0" if plan.lists_groups else ""),
            grouped(keys.values()),
            "HAVING count(*) > 0",
        )

    @property
    def _where_unit_is_known(self) -> str:
        """A clause that leaves out the rows without a unit, each of which lists its points in its own cell."""
        units = self.plan.units
        return f"WHERE {none_null(units)}" if units else ""

    def _owner_key(self) -> str:
        """Return SQL over a row for the key of its cell within its arm: its unit's key, or its bucket and stratum."""
        plan = self.plan
        key = spellings.unit_key(plan.units) if plan.units else "hash(_position)"
        if not plan.pools:
            return key
        bucket = self.cells.bucket(key)
        if plan.strata:
            bucket = f"xor({bucket}, {spellings.hashed_text(plan.strata)})"
        return f"CASE WHEN _buckets > 0 THEN {bucket} ELSE {key} END" if plan.units else bucket


def _list_of_points(owner: str, point: str) -> str:
    """Return an aggregate that lists points, each with the key of the cell that owns it."""
    return f"list({spellings.record(owner=owner, point=point)})"
