"""Writes a cell plan as DuckDB's SQL, a CTE at a time. It makes no choices of its own.

duckboot_rows ─▶ duckboot_units ─▶ duckboot_singles, for small groups ─▶ duckboot_cells
                               └─▶ duckboot_pooled, for large ones   ─┘
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from duckboot.cells import segments, sql_fragments
from duckboot.cells.calendars import date_seconds, period_columns
from duckboot.cells.clauses import (
    Query,
    any_null,
    cte,
    equal,
    grouped,
    grouped_by_first,
    joined,
    select,
    statement,
    subquery,
    where,
)
from duckboot.cells.logs import closed_windows
from duckboot.cells.plan import CellPlan, Dates, Pooling
from duckboot.metrics.layout import CellColumn
from duckboot.request import limits
from duckboot.request.errors import too_many_groups
from duckboot.support.records import record

ROWS, UNITS, GROUPS = "duckboot_rows", "duckboot_units", "duckboot_groups"
FITS = "duckboot_fits"  # one row, unless a group would have too many cells
CELLS_IN_GROUP = "count(*) OVER (PARTITION BY _group)"  # which also brings each group's cells together
FEWEST_BUCKETS = 1024  # in a stratum
NO_KEY = 0  # the key of a cell that no id identifies, such as a row whose unit is NULL


@record
class CellPrinter:
    """Writes the queries that reduce duckboot_rows to the cells of a plan."""

    plan: CellPlan

    def segments(self) -> list[str]:
        """Return the CTEs from duckboot_all to duckboot_rows for a request with `heterogeneity` that pools; else none.

        Each segment is compared with its rest, which is all the other segments together. These CTEs choose how many
        buckets each rest is pooled into, and copy the rows for the rests that cannot be added up from other buckets.
        """
        plan = self.plan
        if not (plan.segmented and plan.pools):
            return []
        copied = segments.unpooled_segments() if plan.adds_up_rests else segments.SEGMENTS
        sized = segments.rest_bucket_ctes(plan.by, plan.units, plan.strata, plan.buckets, plan.tuning)
        return [*sized, segments.copies_cte(plan.by, copied)]

    def preparation(self) -> Iterator[str]:
        """Yield the CTEs that the cells' queries read: each arm's constants, each unit's sums, and the groups."""
        plan = self.plan
        if plan.arm_constants(per_unit=False):
            yield cte(f"{ROWS}_constants", self._arm_constants(ROWS))
        if plan.waits:
            yield from self._units_at_each_look()
        elif plan.units:
            yield cte(UNITS, self._units_query().sql, plan.lists_groups or bool(plan.arm_constants(per_unit=True)))
        if plan.arm_constants(per_unit=True):
            yield cte(f"{UNITS}_constants", self._arm_constants(UNITS))
        if plan.counts_shared_units:
            yield cte("duckboot_shared", self._shared_units())
        if plan.lists_groups:
            sizes = self._bucket_counts() if plan.pools else []
            yield groups_cte(plan.by, plan.segmented, self._unit_table, sizes, plan.is_series)
        if plan.segmented:
            yield cte(self.sides, segments.sides_query(plan.by, plan.pools), kept=True)

    def cells(self) -> dict[str, Query]:
        """Return the queries for the cells, by the names of their CTEs: single units, buckets, and segments' rests.

        Each group takes its cells from the query that suits its size. A query that no group takes is never scanned. A
        segment's rest is all the other segments together, which `heterogeneity` compares it with.
        """
        branches = {}
        if self.plan.pooling is not Pooling.ALL:
            branches["duckboot_singles"] = self._unit_cells()
        if self.plan.pools:
            branches["duckboot_pooled"] = (
                self._bucket_cells_from_points() if self.plan.carrier else self._bucket_cells()
            )
        if self.plan.adds_up_rests:
            branches["duckboot_rests"] = self._rest_cells()
        return branches

    @property
    def sides(self) -> str:
        """The table that gives a row its group's id and number of buckets."""
        return "duckboot_sides" if self.plan.segmented else GROUPS

    def union(self, branches: Mapping[str, Query]) -> str:
        """Return a query for the rows of all these CTEs together, which are the cells and their lists of points.

        Where one CTE already has `_cells`, its group's number of cells, the others are given that column too.
        """
        counted = [f"SELECT * FROM {name}" for name, query in branches.items() if "_cells" in query.columns]
        others = [f"SELECT * FROM {name}" for name, query in branches.items() if "_cells" not in query.columns]
        if counted and others:
            large = subquery(sql_fragments.union(others))
            others = [select(["*", f"{CELLS_IN_GROUP} AS _cells"], f"FROM {large} AS large")]
        return sql_fragments.union(counted + others)

    @property
    def _unit_table(self) -> str:
        """The table that has a row for each unit."""
        return UNITS if self.plan.units else ROWS

    def _arm_constants(self, table: str) -> str:
        """Return a query for what each row of the table must know of its whole arm, such as the mean to centre on."""
        keys = self.plan.groups + self.plan.arms
        constants = [f"{column.sql} AS {name}" for name, column in self.plan.arm_constants(table == UNITS).items()]
        return select(keys + constants, f"FROM {table}", grouped(keys))

    def with_constants(self, table: str) -> list[str]:
        """Return the clauses that read this table, joined to its arms' constants if the plan has any."""
        clauses = [f"FROM {table}"]
        if self.plan.arm_constants(table == UNITS):
            clauses.append(joined(table, f"{table}_constants", self.plan.groups + self.plan.arms))
        return clauses

    def _units_query(self) -> Query:
        """Return the query for duckboot_units, which adds up the rows of each unit in each group and arm.

        A row whose unit is NULL is a unit of its own, with NO_KEY, and lists its own points.
        """
        plan = self.plan
        arm = {name: f"{ROWS}.{name}" for name in plan.groups + plan.arms}
        keys = [*arm.values(), *plan.units]
        rows = self.with_constants(ROWS)
        if plan.counts_cells_first:
            rows.append(f"CROSS JOIN {FITS}")  # which holds the grouping back until the cells are known to fit
        missing = any_null(plan.units)

        key = self._period_rank() if plan.is_series else sql_fragments.unit_key(plan.units)
        one_per_null_row = [] if plan.is_series else [f"CASE WHEN {missing} THEN hash(uuid()) END"]
        points_without_unit = {
            name: f"{over_rows(plan.columns[name], name)} FILTER (WHERE {missing})" for name in plan.gathered
        }
        columns = arm | {"_key": f"CASE WHEN {missing} THEN {NO_KEY} ELSE {key} END"}
        columns |= self._unit_values() | points_without_unit
        return Query(columns, *rows, grouped(keys + one_per_null_row))

    def _units_at_each_look(self) -> Iterator[str]:
        """Yield CTEs that work out each unit once, and then repeat it for every daily look that knows of it.

        A look is one day's analysis in a sequential test. This spares adding up each unit's rows again for every day.
        """
        plan = self.plan
        once = replace(plan.before_looks(), unit_inputs={**plan.unit_inputs, "_exposed": "any_value(_exposed)"})
        settled = replace(self, plan=once)._units_query()
        # All the looks' buckets together outgrow the processor's cache, so each bucket's units are brought together.
        order = f"\nORDER BY {sql_fragments.bucket('_key', plan.buckets)}, _exposed" if plan.pools else ""
        yield cte("duckboot_settled", settled.sql + order, kept=True)
        repeated = closed_windows.at_each_look("duckboot_settled", settled.columns, plan.waits, plan.columns)
        yield cte(UNITS, repeated, kept=False)

    def _period_rank(self) -> str:
        """Return SQL for a period's rank in time over all the groups, which gives it the same key in every group."""
        return sql_fragments.key(f"dense_rank() OVER (ORDER BY {self.plan.units[0]} ASC)")

    def _unit_values(self) -> dict[str, str]:
        """Return the aggregates over one unit's rows, by name: its stratum, its date and the metrics' sums.

        `_straddles` marks a unit whose rows lie in several strata, which the analysis refuses.
        """
        plan, values = self.plan, {}
        if plan.strata:
            stratum = sql_fragments.hashed_text(plan.strata)
            values["_stratum"] = f"min({stratum})"
            values["_straddles"] = f"min({stratum}) <> max({stratum})"
            values["_stratum_name"] = stratum_name([f"any_value({each})" for each in plan.strata])
        if plan.names_periods:
            values |= period_columns(plan.units[0], plan.zone)
        elif plan.dates is not Dates.NONE:
            values["_moment"] = date_seconds(plan.units[0], plan.dates is Dates.ANY)
        values |= plan.unit_inputs
        for name, column in plan.columns.items():
            if not column.per_unit and name not in plan.gathered:
                values[name] = over_rows(column, name)
        return values

    def _shared_units(self) -> str:
        """Return a query for the number of units that are in several arms, for each group that has any.

        Buckets would hide such units, so they are counted before pooling. Arms are put in the order of their hashes,
        and a unit is shared if it also occurs in an earlier arm.
        """
        groups = self.plan.groups
        conditions = [f"_key > {NO_KEY}"]
        if self.plan.segmented:
            conditions.append("NOT _rest")
        items = [*groups, "_key", "hash(_arm) AS _side"]
        members = cte("members", select(items, f"FROM {UNITS}", where(conditions)), kept=False)
        ends = cte("ends", select(["min(_side) AS _first", "max(_side) AS _last"], "FROM members"))
        later = cte("later", "SELECT * FROM members WHERE _side > (SELECT _first FROM ends)")
        earlier = cte("earlier", "SELECT * FROM members WHERE _side < (SELECT _last FROM ends)")
        # With two arms this joins one to the other, which takes a third of the time of grouping both.
        same_group = equal("later", "earlier", groups)
        seen_earlier = " AND ".join(
            ["later._key = earlier._key", "later._side > earlier._side", *filter(None, [same_group])]
        )
        counts = select(
            [*groups, "count(DISTINCT _key) AS _shared"],
            "FROM later",
            f"SEMI JOIN earlier ON {seen_earlier}",
            grouped(groups),
        )
        return statement([members, ends, later, earlier], counts)

    def _bucket_counts(self) -> list[str]:
        """Return the select item for a group's `_buckets`: how many each stratum is pooled into, or 0 for none.

        A group is pooled if it has more than `plan.pooled_past` units.
        """
        plan = self.plan
        units = "count(*) FILTER (WHERE NOT _rest)" if plan.segmented else "count(*)"
        count = str(plan.buckets)
        if plan.strata:
            stratum = "_stratum" if plan.units else f"({', '.join(plan.strata)}, 1)"
            count = stratum_buckets(plan.buckets, f"count(DISTINCT {stratum})")
        buckets = sql_fragments.key(f"CASE WHEN {units} > {plan.pooled_past} THEN {count} ELSE 0 END")
        return [f"{buckets} AS _buckets"]

    def arm_of(self, table: str) -> dict[str, str]:
        """Return SQL for each column that says which group and arm a row of this table is in."""
        group = {"_group": "_group"} if self.plan.groups else {}
        return group | {name: f"{table}.{name}" for name in self.plan.arms}

    def _cell_keys(self) -> dict[str, str]:
        plan, keys = self.plan, self.arm_of(self._unit_table)
        if plan.strata:
            keys["_stratum"] = "_stratum" if plan.units else sql_fragments.hashed_text(plan.strata)
        return keys

    def _cell_sources(self) -> list[str]:
        """Return the clauses that read the units, joined to what a cell must know of its arm and its group."""
        plan, clauses = self.plan, self.with_constants(self._unit_table)
        if plan.lists_groups:
            clauses.append(joined(self._unit_table, self.sides, plan.sides))
        if plan.counts_shared_units:
            clauses.append(joined(self.sides, "duckboot_shared", plan.groups, outer=True))
        return clauses

    def _unit_cells(self) -> Query:
        """Return the query with a cell for each unit that is not pooled: in a small group, or with no id.

        A cell is what a resample draws. It has its group, arm and stratum, the metrics' sums and, where the plan needs
        them, its key and its date in seconds (`_moment`).
        """
        plan = self.plan
        columns = self._cell_keys()
        if plan.units:
            columns["_key"] = "_key"
        elif plan.segmented:  # a row is in the whole too, and joint resamples must know it there
            columns["_key"] = sql_fragments.as_unit_key(self._unit_hash)
        elif plan.pools:
            columns["_key"] = sql_fragments.key(str(NO_KEY))
        if plan.pools:
            columns |= {"_size": sql_fragments.as_double("1"), "_buckets": sql_fragments.key("0")}
        if plan.counts_shared_units:
            columns["_shared"] = "coalesce(_shared, 0)"
        if plan.strata and plan.units:
            columns |= {"_straddles": "_straddles", "_stratum_name": "_stratum_name"}
        elif plan.strata:
            columns["_stratum_name"] = stratum_name(plan.strata)
        if plan.dates is not Dates.NONE:
            columns["_moment"] = "_moment"
        if plan.names_periods:
            columns["_period"] = "_period"
        for name, column in plan.columns.items():
            summed_already = bool(plan.units) and not column.per_unit
            columns[name] = name if summed_already else of_one_row(column, name)
        chosen = ""
        if plan.pools:
            chosen = f"WHERE _buckets = 0 OR _key = {NO_KEY}" if plan.units else "WHERE _buckets = 0"
        if not plan.counts_singles_first:
            return Query(columns, *self._cell_sources(), chosen)
        items = [f"{ROWS}.*", *plan.arm_constants(per_unit=False), "_group", f"{CELLS_IN_GROUP} AS _cells"]
        counted = select(items, *self._cell_sources(), chosen)
        return Query(columns | {"_cells": "_cells"}, f"FROM {subquery(counted)} AS {ROWS}")

    def _bucket_cells(self) -> Query:
        """Return the query with a cell for each bucket of the groups that are pooled."""
        conditions = []
        if self.plan.lists_groups:
            conditions.append("_buckets > 0")
            if self.plan.units:
                conditions.append(f"_key > {NO_KEY}")
        return self._add_up_buckets(self.bucket(self._unit_hash), where(conditions))

    def _rest_cells(self) -> Query:
        """Return the query for the buckets of each segment's rest, which is all the other segments together.

        The other segments' buckets are added up, which spares a copy of every row for each segment. Every count of
        buckets is a power of two, so each of the finest buckets falls inside one of a rest's.
        """
        plan = self.plan
        finest = f"(SELECT nullif(max(_rest_buckets), 0) FROM {segments.SEGMENTS})"
        in_a_segment = f"WHERE NOT ({self._unit_table}._overall OR {self._unit_table}._rest) AND {finest} > 0"
        parts = self._add_up_buckets(sql_fragments.bucket(self._unit_hash, finest), in_a_segment)

        keys = {"_group": "rests._group", "_arm": "_arm", "_rest": "rests._rest"}
        keys |= {"_stratum": "_stratum"} if plan.strata else {}
        keys |= {"_key": sql_fragments.bucket("_key", "rests._buckets")}
        columns = keys | {"_buckets": "any_value(rests._buckets)"}
        for name in (column for column in parts.columns if column not in columns):
            columns[name] = f"sum({name})" if name == "_size" or name in plan.columns else f"min({name})"
        return Query(
            columns,
            f"FROM {subquery(parts.sql)} AS parts",
            f"JOIN {self.sides} AS rests ON rests._rest AND rests._group <> parts._group",
            f"JOIN {segments.SEGMENTS} ON {equal('rests', segments.SEGMENTS, plan.by)} AND _rest_buckets > 0",
            grouped_by_first(len(keys)),
        )

    @property
    def _unit_hash(self) -> str:
        return "_key" if self.plan.units else "hash(_position)"

    def _add_up_buckets(self, bucket: str, chosen: str) -> Query:
        """Return a query that adds up units into a cell for each bucket of each group, arm and stratum.

        `bucket` is SQL for a unit's bucket, and `chosen` is the WHERE clause that picks the units.
        """
        plan = self.plan
        keys = self._cell_keys() | {"_key": bucket}
        columns = keys | {"_size": sql_fragments.as_double("count(*)")}
        columns["_buckets"] = sql_fragments.key(str(plan.buckets)) if plan.has_even_buckets else "any_value(_buckets)"
        if plan.counts_shared_units:
            columns["_shared"] = "coalesce(any_value(_shared), 0)"
        if plan.strata and plan.units:
            columns |= {"_straddles": "bool_or(_straddles)", "_stratum_name": "any_value(_stratum_name)"}
        elif plan.strata:
            columns["_stratum_name"] = stratum_name([f"any_value({each})" for each in plan.strata])
        if plan.dates is not Dates.NONE:
            columns["_moment"] = "min(_moment)"
        columns |= self.sums()
        return Query(columns, *self._cell_sources(), chosen, grouped_by_first(len(keys)))

    def _bucket_cells_from_points(self) -> Query:
        """Return the query with a cell for each bucket, added up from a quantile's table of rounded values.

        That table, named by `plan.carrier`, holds the metrics' sums too, so the source need not be scanned again.
        """
        plan = self.plan
        keys = {name: name for name in plan.arm_keys} | {"_key": "_owner"}
        columns = keys | {"_size": "sum(_count)", "_buckets": sql_fragments.key(str(plan.buckets))}
        columns |= {name: over_units(plan.columns[name], name) for name in self.sums()}
        return Query(columns, f"FROM duckboot_merged{plan.carrier}", grouped(keys.values()))

    def sums(self) -> dict[str, str]:
        """Return SQL for each of the plan's columns as an aggregate over several units, as a bucket needs it.

        The lists in `plan.gathered` are left out, since they are collected for a whole arm and not for each cell.
        """
        plan, sums = self.plan, {}
        for name, column in plan.columns.items():
            if name not in plan.gathered:
                summed_already = bool(plan.units) and not column.per_unit
                sums[name] = over_units(column, name) if summed_already else over_rows(column, name)
        return sums

    def bucket(self, key: str) -> str:
        return sql_fragments.bucket(key, self.plan.buckets if self.plan.has_even_buckets else "_buckets")


def groups_cte(by: Sequence[str], segmented: bool, table: str, extra: list[str], is_series: bool = False) -> str:
    """Return the CTE duckboot_groups, with a row for each of the table's groups: its keys, its id and `extra`.

    It stops the statement if there are too many groups, with a message that `is_series` adapts. `segmented` is True
    with `heterogeneity`, where the table also has an overall group of all the rows, which gets the id 0.
    """
    keys = [*by, "_overall"] if segmented else list(by)
    identity = sql_fragments.group_key(by)
    if segmented:
        identity = f"CASE WHEN _overall THEN 0 ELSE {identity} END"
    too_many = too_many_groups(is_series, has_looks="_look" in by)
    limit = sql_fragments.limit_guard(limits.GROUPS, too_many) if keys else ""
    groups = select([*keys, f"{identity} AS _group", *extra], f"FROM {table}", grouped(keys), limit)
    return cte(GROUPS, groups, kept=True)


def stratum_name(values: Sequence[str]) -> str:
    texts = [f"{value}::VARCHAR" for value in values]
    return texts[0] if len(texts) == 1 else f"concat_ws(', ', {', '.join(texts)})"


def stratum_buckets(most: int, strata: str) -> str:
    """Return SQL for the buckets of each stratum in a pooled group, given SQL for the group's number of `strata`.

    Where there are many strata each gets fewer than the `most`, but no fewer than FEWEST_BUCKETS. The number is a power
    of two, so that joint resamples can merge one group's buckets into another's fewer.
    """
    return f"greatest({FEWEST_BUCKETS}, least({most}, pow(2, round(log2(2 * {most} / {strata})))))"


def over_rows(column: CellColumn, name: str) -> str:
    """Return the aggregate that gives a cell's column from many rows. `name` holds the value of an arm's constant."""
    match column.kind:
        case "sum":
            return f"coalesce(sum({column.sql}), 0)"
        case "count":
            return sql_fragments.as_double("count(*)" if column.sql == "1" else f"count({column.sql})")
        case "list":
            return f"list({column.sql})"
    return f"any_value({name})"


def of_one_row(column: CellColumn, name: str) -> str:
    """Return SQL for the column of a cell that is a single row. `name` holds the value of an arm's constant."""
    match column.kind:
        case "sum":
            return f"coalesce({column.sql}, 0)"
        case "count":
            return sql_fragments.as_double("1" if column.sql == "1" else f"({column.sql} IS NOT NULL)")
        case "list":
            return f"[{column.sql}]"
    return name


def over_units(column: CellColumn, name: str) -> str:
    """Return the aggregate that gives a cell's column from its units' own values, which are in the column `name`."""
    match column.kind:
        case "sum" | "count":
            return f"sum({name})"
        case "list":
            return f"flatten(list({name}))"
    return f"any_value({name})"
