"""A cell plan as a warehouse's SQL. It has no lists: each value of a quantile is a key of the rows that are sent.

duckboot_rows ─▶ duckboot_units ─▶ duckboot_placed ─▶ duckboot_cells
            │                  └─▶ duckboot_arms, their units over all the groups
            └─▶ duckboot_owned ─▶ duckboot_points, the values of a unit's rows

It is one statement, so that all its parts see the same rows. With `heterogeneity`, duckboot_copies stands for the rows.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from enum import IntEnum

import pyarrow as pa

from duckboot.cells.clauses import select, subquery
from duckboot.cells.plan import CellPlan, Dates
from duckboot.cells.printing import GROUPS, UNITS, over_rows, over_units, stratum_buckets
from duckboot.cells.quantile_brackets import ROUNDING_BITS, RoundedValue
from duckboot.cells.segments import SEGMENTS, rest_buckets
from duckboot.metrics import syntax
from duckboot.request import limits
from duckboot.support.caching import cached_property
from duckboot.support.records import record
from duckboot.warehouses.dialects import LARGEST, Dialect
from duckboot.warehouses.translation import Operation, Translator
from duckboot.warehouses.values import (
    TIMES,
    Fetch,
    Relation,
    Value,
    by_values,
    double,
    hash_values,
    integer,
    literal_table,
    number,
    text_of,
    with_steps,
)


class SentRowKind(IntEnum):
    """Says what a row from the warehouse holds: a cell's sums, a quantile's values, or a count of units."""

    CELL = 0
    POINTS = 1
    ARM = 2  # an arm's units, over all the groups
    STRATUM = 3  # a stratum's units in the whole source


@record
class RowsOrUnits:
    """The rows or the units of a statement: their table, the steps up to it, and the clauses that give the columns."""

    table: Relation
    steps: list[Relation]
    columns: dict[str, Value]
    clauses: list[str]


@record
class WarehousePrinter:
    """Writes a cell plan in a warehouse's SQL. `plan.rounded` must name every quantile's list, of rows or of units."""

    plan: CellPlan
    dialect: Dialect
    rows: Relation
    # Whether rows with a NULL unit are told apart. That costs a tenth more; otherwise they come as one unit.
    parts_nulls: bool = True
    is_stored: bool = False  # whether each row's draw is its address, which several workers can read at once
    whole_source: Relation | None = None  # the rows before `where`, if the plan counts each stratum's units in them
    units_recur: bool = True  # whether a unit may be in several groups of one look
    # Where the plan has `waits`, this repeats a table of units for each look, given those waits and the plan's columns.
    at_each_look: Callable[[Relation, Mapping[str, int], Mapping[str, object]], Relation] | None = None
    operations: list[Operation] = field(default_factory=list)  # those that its SQL has needed so far

    def cells(self, windows: Mapping[bool, pa.Table]) -> Fetch:
        """Return the statement that adds up the cells, with any quantiles' values and any arms' counts of units.

        `windows` has the brackets outside which a large arm's values are rounded: under True for lists of units, and
        under False for lists of rows.
        """
        plan, of_units = self.plan, bool(self.plan.units)
        tables = {
            per_unit: literal_table(f"duckboot_{'unit' if per_unit else 'row'}_windows", table, self.dialect)
            for per_unit, table in windows.items()
        }
        placed = self._units_in_cells(tables.get(of_units))
        steps = [*self.level(of_units).steps, *self._groups, *tables.values(), placed]
        branches = [self._add_up(placed, "duckboot_cells", SentRowKind.CELL)]
        if of_units and self.lists(per_unit=False):
            steps.append(self._values_in_cells(tables.get(False)))
            branches.append(self._add_up(steps[-1], "duckboot_points", SentRowKind.POINTS))
        if of_units and plan.has_arms and plan.by and self.units_recur:
            branches.append(self._arms())
        if self.whole_source:
            *before, strata = self._stratum_sizes(self.whole_source)
            steps += before
            branches.append(strata)
        return Fetch.of(self.dialect, steps, branches, self.plan.tuning.fetched_rows)

    def groups(self) -> str:
        """Return a query that counts the groups. If they are too many, `cells` gives no rows."""
        steps = [*self.level(bool(self.plan.units)).steps, *self._groups]
        return with_steps(self.dialect, steps, f"SELECT count(*) FROM {GROUPS}")

    def segments(self) -> str:
        """Return a query that counts the segments of `heterogeneity`, for each of which `cells` copies every row."""
        return with_steps(self.dialect, [self.rows, self._segments], f"SELECT count(*) FROM {SEGMENTS}")

    def sample(self, per_unit: bool) -> Fetch:
        """Return the statement that samples about 2 n^(2/3) of a large group's n values, to bracket quantiles.

        A bracket is a range that almost surely holds a quantile, so that values outside it can be rounded and fewer
        sent. With `per_unit` the values are one for each unit, and otherwise one for each row.
        """
        dialect, level = self.dialect, self.level(per_unit)
        labels = self.labels(level.columns)
        values = {name: self.over(level)(self.plan.rounded[name].value) for name in self.lists(per_unit)}
        count, by = dialect.spell("DOUBLE", "count(*)"), self.by(labels)
        step = f"({count} / least(2 * power({count}, 2e0 / 3), {count} / 2))"
        large = Relation(
            "duckboot_large",
            {"_group": hash_values(by, dialect), "_mass": number(step)},
            [*level.clauses, by_values(by), f"HAVING count(*) > {self.plan.tuning.pooled_past}"],
            "stored",
        )
        known, join = self._group_columns(large, level)
        columns = (
            known | {"_side": hash_values(labels, dialect)} | values | {name: labels[name] for name in self.plan.arms}
        )
        draw = f"abs({level.columns['_key'].sql})" if per_unit else level.columns["_draw"].sql
        if self.plan.units and not per_unit:
            columns["_key"] = self._key({name: level.columns[name] for name in self.plan.units}, draw)
        # No group's share is above the constant, which rules most rows out before the join.
        chosen = f"WHERE {draw} < {int(2 * LARGEST / self.plan.tuning.pooled_past ** (1 / 3))}"
        chosen += f" AND {draw} * {known['_mass'].sql} < {LARGEST}"
        sample = Relation("duckboot_sample", columns, [*level.clauses, join, chosen])
        return Fetch.of(dialect, [*level.steps, large], [sample], self.plan.tuning.fetched_rows)

    def lists(self, per_unit: bool) -> list[str]:
        return [name for name in self.plan.rounded if self.plan.columns[name].per_unit == per_unit]

    @property
    def rounds_values(self) -> bool:
        """True if a large group's values may be rounded. A plain sample brackets only a plain group's quantiles."""
        plan = self.plan
        return plan.pools and not (plan.weight or plan.strata or plan.segmented)

    def level(self, per_unit: bool) -> RowsOrUnits:
        return self._units if per_unit else self._rows

    def over(self, level: RowsOrUnits) -> Translator:
        return Translator(self.dialect, lambda path: level.columns[path[0]], self.operations)

    def by(self, columns: Mapping[str, Value]) -> dict[str, Value]:
        """Return the columns that tell apart the groups, and a segment from its rest."""
        return {name: columns[name] for name in self.plan.sides}

    def labels(self, columns: Mapping[str, Value]) -> dict[str, Value]:
        return {name: columns[name] for name in [*self.plan.groups, *self.plan.arms]}

    def _strata(self, columns: Mapping[str, Value]) -> dict[str, Value]:
        return {name: columns[name] for name in self.plan.strata}

    def joined(self, other: Relation, key: str, labels: Mapping[str, Value], outer: bool = False) -> str:
        """Return a JOIN on a hash of the labels, since a join in which NULL equals NULL is slow in most warehouses."""
        if not labels:
            return f"CROSS JOIN {other.name}"
        return (
            f"{'LEFT JOIN' if outer else 'JOIN'} {other.name} ON {other[key]} = {hash_values(labels, self.dialect).sql}"
        )

    @cached_property
    def _rows(self) -> RowsOrUnits:
        before = [self.rows, self._segments] if self.plan.segmented else []
        return self._with_constants(before, self._row_table, per_unit=False, unread={})

    @cached_property
    def _segments(self) -> Relation:
        labels = self.rows.only(self.plan.by)
        return Relation(SEGMENTS, labels, [f"FROM {self.rows.name}", by_values(labels)])

    @cached_property
    def _row_table(self) -> Relation:
        """The rows or, with `heterogeneity`, a copy of each for the overall group and for every segment.

        A copy is in its segment's rest (`_rest`) unless the segment is the row's own.
        """
        plan, rows = self.plan, self.rows
        if not plan.segmented:
            return rows
        each_segment = select(
            [*(f"{SEGMENTS}.{name} AS {name}" for name in plan.by), "0 AS _whole"], f"FROM {SEGMENTS}"
        )
        overall = select([*(f"NULL AS {name}" for name in plan.by), "1 AS _whole"])
        labels = {name: replace(rows.columns[name], sql=f"side.{name}") for name in plan.by}
        both = rows.columns | {f"{name}_side": value for name, value in labels.items()}
        differs = " OR ".join(f"{name} IS DISTINCT FROM {name}_side" for name in plan.by)
        is_outside = Translator(self.dialect, lambda path: both[path[0]], self.operations)(differs).sql
        marks = {"_overall": "(side._whole = 1)", "_rest": f"(side._whole = 0 AND {is_outside})"}
        columns = rows.columns | labels | {name: Value(sql, "BOOLEAN") for name, sql in marks.items()}
        sides = subquery("\nUNION ALL\n".join([each_segment, overall]))
        return Relation(
            "duckboot_copies", columns, [f"FROM {rows.name}", f"CROSS JOIN {sides} AS side"], mode="inlined"
        )

    @cached_property
    def _units(self) -> RowsOrUnits:
        """The level with a row for each unit in each group and arm. Rows without a unit have keys below 0."""
        plan, rows = self.plan.before_looks(), self._rows
        over, units = self.over(rows), {name: rows.columns[name] for name in plan.units}
        labels, missing = {name: rows.columns[name] for name in [*plan.groups, *plan.arms]}, self._missing(units)
        columns = dict(labels)
        draw = rows.columns["_draw"].sql
        columns["_key"] = self._key(units, f"-1 - max({draw})" if self.parts_nulls else "-1")
        columns |= self._moment(rows.columns[plan.units[0]]) | self._unit_strata(rows)
        for name, column in plan.columns.items():
            if name in self.lists(per_unit=False):
                for part, sql in point_parts(plan, name).items():
                    columns[part] = number(f"CASE WHEN {missing} THEN max({over(sql).sql}) END")
            elif not column.per_unit:
                columns[name] = over(over_rows(column, name))
        inputs = {name: over(sql) for name, sql in plan.unit_inputs.items()}
        # The types may settle that an input is never read, and a window over all the units is costly.
        stand_ins = {name: Value(name, each.type) for name, each in (columns | inputs).items()}
        stand_ins |= {name: number(name) for name in plan.arm_constants(per_unit=True)}
        reading = Translator.over(self.dialect, stand_ins)
        of_units = [name for name, column in plan.columns.items() if column.per_unit]
        read = " ".join(reading(sql).sql for name in of_units for sql in point_parts(plan, name).values())
        columns |= {name: each for name, each in inputs.items() if re.search(rf"\b{name}\b", read)}
        null_keys = [f"CASE WHEN {missing} THEN {draw} END"] if self.parts_nulls else []
        steps, clauses = rows.steps, [*rows.clauses, by_values(units | labels, *null_keys)]
        if self.plan.waits:
            assert self.at_each_look
            settled = Relation("duckboot_settled", columns | {"_exposed": over("max(_exposed)")}, clauses)
            repeated = self.at_each_look(settled, self.plan.waits, plan.columns)
            steps, columns, clauses = [*steps, settled, repeated], repeated.columns, [f"FROM {repeated.name}"]
        relation = Relation(UNITS, columns | {"_group": hash_values(self.by(columns), self.dialect)}, clauses)
        return self._with_constants(steps, relation, per_unit=True, unread=inputs)

    def _unit_strata(self, rows: RowsOrUnits) -> dict[str, Value]:
        """Return the aggregates that give a unit its stratum, and `_straddles`, which is 1 if its rows have several."""
        strata = self._strata(rows.columns)
        if not strata:
            return {}
        stratum = hash_values(strata, self.dialect).sql
        straddles = "0" if self.plan.one_arm_each else f"CASE WHEN min({stratum}) = max({stratum}) THEN 0 ELSE 1 END"
        return {name: self.over(rows)(f"any_value({name})") for name in strata} | {"_straddles": integer(straddles)}

    def _with_constants(
        self, before: list[Relation], table: Relation, per_unit: bool, unread: dict[str, Value]
    ) -> RowsOrUnits:
        """Return the rows or units of `table`, each joined to its arm's constants, such as the mean to centre on.

        `per_unit` says that the table has a row for each unit. `before` has the CTEs that it reads. `unread` has inputs
        that the table may omit, whose types are still needed.
        """
        bare = RowsOrUnits(table, [*before, table], unread | table.columns, [f"FROM {table.name}"])
        if not (wanted := self.plan.arm_constants(per_unit)):
            return bare
        labels = self.labels(table.columns)
        values = {name: self.over(bare)(column.sql) for name, column in wanted.items()}
        columns = {"_side": hash_values(labels, self.dialect)} | values
        constants = Relation(f"{table.name}_constants", columns, [*bare.clauses, by_values(labels)], "stored")
        clauses = [*bare.clauses, self.joined(constants, "_side", labels)]
        return RowsOrUnits(table, [*bare.steps, constants], bare.columns | constants.only(values), clauses)

    def _missing(self, units: Mapping[str, Value]) -> str:
        return f"({' OR '.join(f'{each.sql} IS NULL' for each in units.values())})"

    def _key(self, units: Mapping[str, Value], otherwise: str) -> Value:
        return integer(
            f"CASE WHEN {self._missing(units)} THEN {otherwise} ELSE {hash_values(units, self.dialect).sql} END"
        )

    def _moment(self, unit: Value) -> dict[str, Value]:
        """Return the column `_moment`, which is the unit as text, if the unit may be a date; otherwise no column.

        Totals and comparisons need the dates. Any other id is sent only as a hash.
        """
        text = text_of(unit, self.dialect)
        if self.plan.dates is Dates.ANY or (self.plan.dates is Dates.TYPED and unit.kind in TIMES):
            return {"_moment": Value(text, "VARCHAR")}
        if self.plan.dates is Dates.TYPED and unit.kind == "VARCHAR":
            return {"_moment": Value(f"CASE WHEN {text} LIKE '____-__-__%' THEN {text} END", "VARCHAR")}
        return {}

    @cached_property
    def _groups(self) -> list[Relation]:
        """The CTEs that end in duckboot_groups, which has each group's number of units and of buckets.

        `_buckets` is 0 for a group that is not pooled, and so sends a cell for each unit. `_shared`, where it is
        needed, counts the units that are in several arms. A segment's rest has a row of its own.
        """
        plan = self.plan
        table = self.level(bool(plan.units)).table
        steps, units, shared = [], "count(*)", {}
        if plan.counts_shared_units:
            keys = table.only([*plan.sides, "_key"])
            columns = keys | {name: self.over(self._units)(f"any_value({name})") for name in plan.strata}
            clauses = [f"FROM {UNITS}", by_values(keys)]
            table = Relation("duckboot_members", columns | {"_arms": integer("count(*)")}, clauses)
            steps, units = [table], f"sum({table['_arms']})"
            shared = {"_shared": integer(f"sum(CASE WHEN {table['_arms']} > 1 THEN 1 ELSE 0 END)")}
        if not (plan.by or plan.strata or plan.units):  # one group's rows need counting only until they are pooled
            clauses = [f"FROM {table.name}", f"LIMIT {plan.pooled_past + 1}"]
            table = Relation("duckboot_first_rows", {"_one": integer(1)}, clauses)
            steps = [table]
        keys = self.by(table.columns)
        columns = keys | {"_group": hash_values(keys, self.dialect), "_units": integer(units)} | shared
        if plan.strata:
            stratum = hash_values(self._strata(table.columns), self.dialect).sql
            columns["_strata"] = integer(f"count(DISTINCT {stratum})")
        if plan.segmented and plan.units:
            columns["_least_key"] = integer(f"min({table['_key']})")
        sizes = Relation("duckboot_sizes", columns, [f"FROM {table.name}", by_values(keys)])

        columns = sizes.columns | {"_buckets": integer(self._buckets(sizes)), "_groups": integer("count(*) OVER ()")}
        groups = Relation("duckboot_sides" if plan.segmented else GROUPS, columns, [f"FROM {sizes.name}"], "stored")
        return [*steps, sizes, groups, *self._with_rests(groups)] if plan.segmented else [*steps, sizes, groups]

    def _buckets(self, sizes: Relation) -> str:
        """Return SQL for the number of buckets that a row of duckboot_sizes is pooled into, or 0 for none."""
        plan, units = self.plan, sizes["_units"]
        if not plan.pools:
            return "0"
        in_group, in_all = plan.pooled_among_many
        is_large = f"{units} > {plan.pooled_past} OR {units} > {in_group} AND sum({units}) OVER () > {in_all}"
        count = stratum_buckets(plan.buckets, "_strata") if plan.strata else str(plan.buckets)
        buckets = Translator.over(self.dialect, sizes.columns)(f"CAST({count} AS BIGINT)").sql
        return f"CASE WHEN {is_large} THEN {buckets} ELSE 0 END"

    def _with_rests(self, sides: Relation) -> list[Relation]:
        """Return CTEs that end in duckboot_groups, where a segment's rest is pooled like it, or more coarsely.

        A rest can have buckets of its own only if every unit is known, and lies in one segment and one arm.
        """
        plan, units = self.plan, sides["_units"]
        pair = ", ".join(sides[name] for name in plan.groups)

        def of_segment(name: str) -> str:
            return f"max(CASE WHEN NOT {sides['_rest']} THEN {sides[name]} END) OVER (PARTITION BY {pair})"

        overall = f"sum(CASE WHEN {sides['_overall']} THEN {units} END) OVER ()"
        in_segments = f"sum(CASE WHEN NOT ({sides['_overall']} OR {sides['_rest']}) THEN {units} END) OVER ()"
        conditions = [sides["_rest"], f"{in_segments} = {overall}"]
        if plan.units:
            conditions.append(f"min({sides['_least_key']}) OVER () >= 0")
        if plan.counts_shared_units:
            conditions.append(f"max({sides['_shared']}) OVER () = 0")
        counts = {
            "_apart": Value(f"({' AND '.join(conditions)})", "BOOLEAN"),
            "_inside": integer(of_segment("_units")),
            "_outside": integer(units),
            "_strata": integer(f"max({sides['_strata']}) OVER ()" if plan.strata else 1),
            "_buckets": integer(of_segment("_buckets")),
        }
        if plan.counts_shared_units:
            counts["_shared"] = integer(of_segment("_shared"))
        # These windows get a step of their own, since the rule reads each many times.
        paired = Relation("duckboot_paired", sides.columns | counts, [f"FROM {sides.name}"])
        rule = rest_buckets("_apart", "_strata", plan.buckets, plan.tuning) if plan.pools else "0"
        buckets = Translator.over(self.dialect, paired.columns)(f"CAST({rule} AS BIGINT)").sql
        columns = paired.columns | {"_buckets": integer(f"coalesce(nullif({buckets}, 0), {paired['_buckets']})")}
        return [paired, Relation(GROUPS, columns, [f"FROM {paired.name}"], "stored")]

    def _group_columns(self, groups: Relation, level: RowsOrUnits) -> tuple[dict[str, Value], str]:
        """Return the columns of the table `groups` for each row of `level`, and the JOIN that brings them in.

        For the rows of a lone group they are scalar subqueries and the JOIN is empty, so that a scan stays parallel.
        Units always take the JOIN, since most warehouses would work them out again for each subquery.
        """
        if not self.plan.by and level.table.name == UNITS:
            return groups.columns, f"CROSS JOIN {groups.name}"
        if not self.plan.by:
            items = groups.columns.items()
            return {name: Value(f"(SELECT {each.sql} FROM {groups.name})", each.type) for name, each in items}, ""
        group = level.columns.get("_group") or hash_values(self.by(level.columns), self.dialect)
        return groups.columns, f"JOIN {groups.name} ON {groups['_group']} = {group.sql}"

    def _in_cell(self, level: RowsOrUnits, key: str, windows: Relation | None, *conditions: str) -> RowsOrUnits:
        """Return the rows or units in `level`, with the columns that say which cell each goes to.

        Those are its group, its arm, and the SQL `key`, which becomes a bucket's number if the group is pooled.
        `windows` has the quantiles' brackets to join, if any, and `conditions` filter the rows. No row is kept if the
        groups pass their limit, so that a request which will be refused sends nothing.
        """
        labels, (group, join) = self.labels(level.columns), self._group_columns(self._groups[-1], level)
        buckets = group["_buckets"].sql
        # A group that is not pooled has 0 buckets, and the remainder by LARGEST then leaves its keys apart.
        cell = integer(f"({key} % coalesce(nullif({buckets}, 0), {LARGEST}))")
        fits = [f"{group['_groups'].sql} <= {limits.GROUPS}"] if self.plan.by else []
        where = " AND ".join([*fits, *conditions])
        joins = [join, self.joined(windows, "_side", labels, outer=True) if windows else ""]
        columns = labels | self._strata(level.columns) | {"_key": cell}
        columns |= {name: group[name] for name in ("_buckets", "_shared") if name in group}
        # Without a fence, Postgres would expect as many cells as rows, and sort them all.
        if self.is_stored and not (self.plan.units or self.plan.rounded or any(joins) or len(level.clauses) > 1):
            fenced = f"(SELECT * FROM {self.rows.name} {self.dialect.spell('shared_fence')})"
            return replace(level, columns=columns, clauses=[f"FROM {fenced} AS {self.rows.name}"])
        clauses = [*level.clauses, *joins, where and f"WHERE {where}", self.dialect.spell("fence")]
        return replace(level, columns=columns, clauses=clauses)

    def _units_in_cells(self, windows: Relation | None) -> Relation:
        """Return the CTE that gives each unit its cell, and what it adds to that cell.

        A row with no unit has a key below 0, and is never pooled. `windows` has the brackets outside which a quantile's
        values are rounded, if there are any.
        """
        plan, of_units = self.plan, bool(self.plan.units)
        level = self.level(of_units)
        key = level.columns["_key" if of_units else "_draw"].sql
        cell = self._in_cell(level, key, windows)
        columns = cell.columns
        if of_units:
            columns["_key"] = integer(f"CASE WHEN {key} < 0 THEN {key} ELSE {columns['_key'].sql} END")
            columns["_buckets"] = integer(f"CASE WHEN {key} < 0 THEN 0 ELSE {columns['_buckets'].sql} END")
        columns |= {name: level.columns[name] for name in ("_moment", "_straddles") if name in level.columns}
        for name, column in plan.columns.items():
            if of_units and not column.per_unit:
                columns |= {part: level.columns[part] for part in point_parts(plan, name)}
            elif name in plan.rounded:
                columns |= self._point(name, level, windows, f"{columns['_buckets'].sql} > 0")
            elif column.kind == "arm_constant":
                columns[name] = level.columns[name]
            else:
                columns[name] = self.over(level)(column.sql)
        return Relation("duckboot_placed", columns, cell.clauses)

    def _values_in_cells(self, windows: Relation | None) -> Relation:
        """Return the CTE that pairs each row's values for quantiles with the cell of the row's unit.

        A warehouse sends no lists, so these values travel as rows of their own, and are resampled with that cell.
        """
        level = self._rows
        units = {name: level.columns[name] for name in self.plan.units}
        cell = self._in_cell(level, hash_values(units, self.dialect).sql, windows, f"NOT {self._missing(units)}")
        columns = {name: each for name, each in cell.columns.items() if name != "_shared"}
        for name in self.lists(per_unit=False):
            columns |= self._point(name, level, windows, "")
        return Relation("duckboot_owned", columns, cell.clauses)

    def _point(self, name: str, level: RowsOrUnits, windows: Relation | None, condition: str) -> dict[str, Value]:
        """Return the columns for one value of the quantile's list `name`, rounded so that fewer distinct ones are sent.

        It is rounded only where its arm has brackets in `windows` and the SQL `condition`, if there is one, holds.
        Where the metric adds the values up, a second column keeps the value unrounded.
        """
        rounding = self.plan.rounded[name]
        value = self.over(level)(rounding.value)
        columns = {part: self.over(level)(sql) for part, sql in point_parts(self.plan, name).items()}
        if rounding.summed:
            columns[f"{name}_sum"] = value
        if windows:
            edges = {edge.removesuffix(name): each for edge, each in windows.columns.items()}
            rounded = _round_value(
                RoundedValue(replace(rounding, value="_value")), edges | {"_value": value}, self.dialect
            )
            sql = f"CASE WHEN {condition} THEN {rounded.sql} ELSE {value.sql} END" if condition else rounded.sql
            columns[name] = number(sql)
        return columns

    def _add_up(self, table: Relation, name: str, kind: SentRowKind) -> Relation:
        """Return the CTE that adds `table` up to a row for each cell or, with quantiles, for each value in a cell.

        These are the rows that the warehouse sends. `kind` marks them, so that the reader can tell them from the
        others.
        """
        plan, over = self.plan, Translator.over(self.dialect, table.columns)
        labels = self.labels(table.columns)
        points = [part for each in plan.rounded for part in point_parts(plan, each)]
        keys = labels | table.only(each for each in table.values if each in (*plan.strata, "_key", *points))
        columns = {"_kind": integer(kind.value)} | keys | {"_count": integer("count(*)")}
        if plan.rounded:
            columns["_side"] = hash_values(labels, self.dialect)
        for each in (each for each in table.values if each not in keys):
            columns[each] = over(self._cell_aggregate(each))
        return Relation(name, columns, [f"FROM {table.name}", by_values(keys)])

    def _cell_aggregate(self, name: str) -> str:
        """Return DuckDB's aggregate that gives a cell its column `name`, from those of its units or its rows."""
        if name not in self.plan.columns:
            return f"sum({name})" if name.endswith("_sum") else f"max({name})"
        column = self.plan.columns[name]
        if self.plan.units and not column.per_unit:  # which has been added up for each unit already
            return over_units(column, name)
        return over_rows(column if column.sql == "1" else replace(column, sql=name), name)

    def _arms(self) -> Relation:
        """Return the CTE that counts each arm's distinct units over all the groups, for the sample-ratio check.

        A unit may recur in several groups, so the groups' own counts cannot be added.
        """
        arm = {name: each for name, each in self._units.columns.items() if name in ("_look", "_arm")}
        units = integer(f"count(DISTINCT {UNITS}._key)")
        columns = {"_kind": integer(SentRowKind.ARM.value)} | arm | {"_count": units}
        return Relation("duckboot_arms", columns, [f"FROM {UNITS}", by_values(arm)])

    def _stratum_sizes(self, rows: Relation) -> list[Relation]:
        """Return CTEs whose last counts each stratum's units among these rows, each of which has a `_frequency`.

        A row with no unit counts as that many units.
        """
        keys = rows.only([*self.plan.strata, *self.plan.units])
        count = f"sum({rows['_frequency']})"
        if self.plan.units:
            count = f"CASE WHEN {self._missing(rows.only(self.plan.units))} THEN count(*) ELSE 1 END"
        units = Relation("duckboot_listed", keys | {"_units": number(count)}, [f"FROM {rows.name}", by_values(keys)])
        strata = self._strata(units.columns)
        columns = {"_kind": integer(SentRowKind.STRATUM.value), "_count": integer(f"sum({units['_units']})")} | strata
        return [rows, units, Relation("duckboot_strata", columns, [f"FROM {units.name}", by_values(strata)])]


def point_parts(plan: CellPlan, name: str) -> dict[str, str]:
    """Return DuckDB's SQL for what a cell's column holds, by the names of the columns in which it is sent.

    That is one column, unless it lists a quantile's weighted values. Their weights then travel in a second.
    """
    column = plan.columns[name]
    if not (column.kind == "list" and plan.weight):
        return {name: column.sql}
    value, weight = (syntax.with_alias(each, "") for each in syntax.arguments(syntax.parse(column.sql, "A point")))
    return {name: syntax.render(value), f"{name}_weight": syntax.render(weight)}


def _round_value(rounding: RoundedValue, columns: Mapping[str, Value], dialect: Dialect) -> Value:
    """Return a quantile's value rounded to a multiple of a power of two, by the rule that `rounding` gives DuckDB.

    The step is written by hand: it needs no guards, and a translation's guards would repeat its parts some 70 times.
    """
    scale = Translator.over(dialect, columns)(rounding.scale()).sql
    step = f"power({double(2.0, dialect)}, greatest(floor(ln({scale}) / {math.log(2)}) - {ROUNDING_BITS}, -1074))"
    near = number(f"(floor({columns['_value'].sql} / {step} + 0.5e0) * {step})")
    return Translator.over(dialect, {**columns, "_near": near})(rounding.sql("_near"))
