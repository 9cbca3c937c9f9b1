"""DuckDB's SQL from the rows that a warehouse sent to the engine's cells."""

from collections.abc import Mapping

import pyarrow as pa

from duckboot.cells import sql_fragments
from duckboot.cells.calendars import calendar_ctes, date_seconds
from duckboot.cells.clauses import Query, cte, grouped, joined, select, subquery
from duckboot.cells.plan import CellPlan, Dates
from duckboot.cells.points import PointPrinter
from duckboot.cells.printing import GROUPS, CellPrinter, groups_cte, over_units, stratum_name
from duckboot.cells.reduction import LABEL, Reduction, units_by_look
from duckboot.support.records import record
from duckboot.support.sql_text import failure
from duckboot.warehouses.printing import SentRowKind
from duckboot.warehouses.values import Value

SENT = "duckboot_sent"
_CHANGED = "The source gave other rows when it was read again. Store them in a table, and give that as the source."


def windows_name(per_unit: bool) -> str:
    return f"duckboot_{'unit' if per_unit else 'row'}_edges"


def restore_type(name: str, value: Value, texts: pa.ChunkedArray) -> str:
    """Return DuckDB's SQL that restores the type of a column sent as text. A DECIMAL gets the places that it needs."""
    if value.kind == "INTERVAL":  # which was sent as its seconds
        return f"(make_timestamp(CAST(CAST({name} AS DOUBLE) * 1e6 AS BIGINT)) - make_timestamp(0))"
    if value.kind != "DECIMAL":
        return f"CAST({name} AS {value.type})"
    places = max((len(each.partition(".")[2]) for each in texts.unique().drop_null().to_pylist()), default=0)
    return f"CAST({name} AS DECIMAL(38, {min(places, 20)}))"


def typed(name: str, sent: pa.Table, values: Mapping[str, Value]) -> str:
    """Return DuckDB's query of the `sent` table under this name, in which the columns of `values` have their types."""
    casts = [f"{restore_type(column, value, sent[column])} AS {column}" for column, value in values.items()]
    return select([f"* REPLACE ({', '.join(casts)})" if casts else "*"], f"FROM {name}")


@record
class SentRowsReader:
    """Writes DuckDB's SQL that makes cells of the table `SENT` and of the tables that `windows_name` names."""

    plan: CellPlan
    rows: Mapping[str, Value]  # the columns of duckboot_rows in the warehouse
    sent: pa.Table
    windows: Mapping[bool, pa.Table]

    def reduction(self, account: str) -> Reduction:
        """Return the query that makes cells of the sent rows. `account` is SQL for what became of units and events."""
        plan, names = self.plan, self.sent.column_names
        ctes = [cte("duckboot_typed", typed(SENT, self.sent, self._labels([*plan.groups, *plan.arms, *plan.strata])))]
        ctes.append(cte("duckboot_rows", f"FROM duckboot_typed WHERE _kind <= {SentRowKind.POINTS}"))
        ctes += [groups_cte(plan.by, plan.segmented, table="duckboot_rows", extra=[])] if plan.by else []
        ctes.append(cte("duckboot_parts", self._parts(), kept=True))

        branches = [self._cells()]
        for name in (each for each in plan.rounded if plan.columns[each].per_unit in self.windows):
            ctes += self._merged_points(name)
            points = PointPrinter(CellPrinter(plan))
            branches.append(points.condensed(name, *points.rounded(name)))
        columns = list(dict.fromkeys(name for each in branches for name in each.columns))
        body = sql_fragments.union([f"({each.sql})" for each in branches])
        if "_moment" in names and plan.lists_calendars:
            units = select(
                [*plan.groups, *plan.arms, "_moment"], "FROM duckboot_own_cells", f"JOIN {GROUPS} USING (_group)"
            )
            ctes += [cte("duckboot_own_cells", body), cte("duckboot_units", units)]
            ctes += calendar_ctes(list(plan.by), plan.arms, plan.segmented)
            join = joined("own", "duckboot_calendars", [*plan.arm_keys, "_moment"], outer=True)
            body = select(["own.*", "_calendar"], "FROM duckboot_own_cells AS own", join)
            columns.append("_calendar")
        if plan.counts_strata:
            items = [f"{sql_fragments.hashed_text(plan.strata)} AS _stratum", "_count::DOUBLE AS _stratum_units"]
            ctes += [
                cte("duckboot_strata", select(items, "FROM duckboot_typed", f"WHERE _kind = {SentRowKind.STRATUM}"))
            ]
            body = select(["*"], f"FROM {subquery(body)}", "LEFT JOIN duckboot_strata USING (_stratum)")
            columns.append("_stratum_units")
        ctes.append(cte("duckboot_cells", body))

        items = [f"{'_look' if '_look' in plan.by else 0} AS look", f"{LABEL} AS arm", "_count AS units"]
        arms = select(items, "FROM duckboot_typed", f"WHERE _kind = {SentRowKind.ARM}")
        counted = SentRowKind.ARM in self.sent["_kind"].unique().to_pylist()
        arm_units = units_by_look(f"{arms} AND _arm IS NOT NULL") if counted else "NULL"
        return Reduction(ctes, columns, plan.groups, arm_units, account=account)

    def _labels(self, names: list[str]) -> dict[str, Value]:
        """Return the types of these labels. Any that the rows lack is the look, or else marks a copy of a row."""
        return {name: self.rows.get(name, Value(name, "BIGINT" if name == "_look" else "BOOLEAN")) for name in names}

    def _parts(self) -> str:
        """Return a query of the sent rows with their group's id, and their cell's key as `_owner`.

        A cell may come as several rows, one for each of its quantiles' values, and `_owner` brings them together. It is
        the bucket in a pooled group, and otherwise the unit's key, or 0 for a row with no unit.
        """
        plan, key = self.plan, sql_fragments.key("_key")
        unit = f"WHEN _key >= 0 THEN {sql_fragments.as_unit_key(key)}" if plan.units or plan.segmented else ""
        items = [
            "duckboot_rows.*",
            f"CASE WHEN _buckets > 0 THEN {key} {unit} ELSE {sql_fragments.key('0')} END AS _owner",
        ]
        join = joined("duckboot_rows", GROUPS, plan.groups) if plan.by else ""
        if plan.by:
            items.append("_group")
        return select(items, "FROM duckboot_rows", join)

    def _is_rounded(self, name: str) -> str:
        """Return a condition that holds for the sent rows in which the warehouse rounded this list's value."""
        per_unit = self.plan.columns[name].per_unit
        if per_unit not in self.windows:
            return "false"
        own = f"_kind = {SentRowKind.POINTS}" if self.plan.units and not per_unit else "_buckets > 0"
        return f"({own} AND _side IN (SELECT _side FROM {windows_name(per_unit)}))"

    def _cells(self) -> Query:
        """Return the query that merges each cell's sent rows, with its unrounded values as sorted lists."""
        plan, size = self.plan, f"sum(_count) FILTER (WHERE _kind = {SentRowKind.CELL})"
        keys = [*plan.arm_keys, "_owner", "parts._key", "parts._buckets"]
        columns = {name: name for name in plan.arm_keys} | {
            "_key": "_owner",
            "_buckets": sql_fragments.key("parts._buckets"),
        }
        columns["_size"] = f"coalesce({size}, {failure(_CHANGED)})::DOUBLE"
        if plan.counts_shared_units:
            columns["_shared"] = "max(_shared)"
        if plan.strata:
            stratum, is_cell = sql_fragments.hashed_text(plan.strata), f"FILTER (WHERE _kind = {SentRowKind.CELL})"
            keys.append(f"CASE WHEN parts._buckets > 0 THEN {stratum} END")  # each stratum numbers its buckets afresh
            columns["_stratum"] = f"min({stratum}) {is_cell}"
            columns["_stratum_name"] = f"min({stratum_name(plan.strata)}) {is_cell}"
        if "_straddles" in self.sent.column_names:
            columns["_straddles"] = "max(_straddles) = 1"
        if "_moment" in self.sent.column_names:
            unit = restore_type("min(_moment)", self.rows[plan.units[0]], self.sent["_moment"])
            columns["_moment"] = date_seconds(unit, plan.dates is Dates.ANY)
        for name, column in plan.columns.items():
            if name in plan.rounded:
                plain = f"FILTER (WHERE {name} IS NOT NULL AND NOT {self._is_rounded(name)})"
                point, none = name, "NULL"
                if plan.weight:
                    point = sql_fragments.record(value=name, weight=f"{name}_weight")
                    none = sql_fragments.record(value="NULL", weight="0")
                columns[name] = f"coalesce(list_sort(flatten(list(repeat([{point}], _count)) {plain})), [{none}])"
            else:
                columns[name] = over_units(column, name)
        return Query(columns, "FROM duckboot_parts AS parts", grouped(keys))

    def _merged_points(self, name: str) -> list[str]:
        """Return the CTEs that `PointPrinter.rounded` reads: a list's rounded values and their brackets.

        The warehouse did the rounding. Laid out like this, its rows can be read by the SQL that reads DuckDB's own.
        """
        plan, per_unit = self.plan, self.plan.columns[name].per_unit
        keys = [*plan.arm_keys, "_owner"]
        items = [*keys, f"{name} AS _value", "sum(_count)::DOUBLE AS _count"]
        if plan.rounded[name].summed:
            items.append(f"sum({name}_sum) AS _sum")
        points = select(items, "FROM duckboot_parts", f"WHERE {self._is_rounded(name)}", grouped([*keys, name]))
        edges = [each for each in self.windows[per_unit].column_names if each.endswith(name)]
        windows = select(
            [*plan.arm_keys, *(f"{each} AS {each.removesuffix(name)}" for each in edges)],
            f"FROM {windows_name(per_unit)}",
            f"JOIN (SELECT DISTINCT {', '.join([*plan.arm_keys, '_side'])} FROM duckboot_parts) USING (_side)",
        )
        return [cte(f"duckboot_merged{name}", points), cte(f"duckboot_windows{name}", windows)]
