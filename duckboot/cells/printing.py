"""A cell plan as SQL, a CTE at a time.

duckboot_rows ─▶ duckboot_units ─▶ duckboot_singles, for small groups ─▶ duckboot_cells
                               └─▶ duckboot_pooled, for large ones   ─┘
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from duckboot.cells import segments, spellings
from duckboot.cells.calendars import moment
from duckboot.cells.clauses import Query, cte, equal, grouped, grouped_by_first, joined, select, statement, subquery
from duckboot.cells.logs import settled
from duckboot.cells.plan import POOLING_LIMIT, CellPlan, Dates, Pooling
from duckboot.metrics.layout import CellColumn
from duckboot.request import limits
from duckboot.request.errors import too_many_groups

ROWS, UNITS, GROUPS = "duckboot_rows", "duckboot_units", "duckboot_groups"
FITS = "duckboot_fits"  # one row, unless a group would have too many cells
CELLS_IN_GROUP = "count(*) OVER (PARTITION BY _group)"  # which also brings each group's cells together
FEWEST_BUCKETS = 1024  # in a stratum


@dataclass(frozen=True)
class Printer:
    plan: CellPlan

    def segments(self) -> list[str]:
        """The CTEs from duckboot_all to duckboot_rows, if some rests may be pooled."""
        plan = self.plan
        if not (plan.segmented and plan.pools):
            return []
        copied = segments.unpooled() if plan.adds_up_rests else segments.SEGMENTS
        sized = segments.sized(plan.by, plan.units, plan.strata, plan.buckets, POOLING_LIMIT)
        return [*sized, segments.copies(plan.by, copied)]

    def preparation(self) -> Iterator[str]:
        """The CTEs between duckboot_rows and the cells."""
        plan = self.plan
        if plan.arm_constants(False):
            yield cte(f"{ROWS}_constants", self._arm_constants(ROWS))
        if plan.waits:
            yield from self._settled_units()
        elif plan.units:
            yield cte(UNITS, self._units(), plan.lists_groups or bool(plan.arm_constants(True)))
        if plan.arm_constants(True):
            yield cte(f"{UNITS}_constants", self._arm_constants(UNITS))
        if plan.counts_shared_units:
            yield cte("duckboot_shared", self._shared_units())
        if plan.lists_groups:
            sizes = self._bucket_counts() if plan.pools else []
            yield groups_cte(plan.by, plan.segmented, self._table, sizes, plan.is_series)
        if plan.segmented:
            yield cte(self.sides, segments.sides(plan.by, plan.pools), True)

    def cells(self) -> dict[str, Query]:
        """The queries for the cells proper, by name. One that no group takes is never scanned."""
        branches = {}
        if self.plan.pooling is not Pooling.ALL:
            branches["duckboot_singles"] = self._singles()
        if self.plan.pools:
            branches["duckboot_pooled"] = self._pooled_from_points() if self.plan.carrier else self._pooled()
        if self.plan.adds_up_rests:
            branches["duckboot_rests"] = self._rests()
        return branches

    @property
    def sides(self) -> str:
        """The table that gives a row its group's id and number of buckets."""
        return "duckboot_sides" if self.plan.segmented else GROUPS

    def union(self, branches: Mapping[str, Query]) -> str:
        counted = [f"SELECT * FROM {name}" for name, query in branches.items() if "_cells" in query.columns]
        others = [f"SELECT * FROM {name}" for name, query in branches.items() if "_cells" not in query.columns]
        if counted and others:
            large = subquery(spellings.union(others))
            others = [select(["*", f"{CELLS_IN_GROUP} AS _cells"], f"FROM {large} AS large")]
        return spellings.union(counted + others)

    @property
    def _table(self) -> str:
        """The table that has a row for each unit."""
        return UNITS if self.plan.units else ROWS

    def _arm_constants(self, table: str) -> str:
        keys = self.plan.groups + self.plan.arms
        constants = [f"{column.sql} AS {name}" for name, column in self.plan.arm_constants(table == UNITS).items()]
        return select(keys + constants, f"FROM {table}", grouped(keys))

    def with_constants(self, table: str) -> list[str]:
        clauses = [f"FROM {table}"]
        if self.plan.arm_constants(table == UNITS):
            clauses.append(joined(table, f"{table}_constants", self.plan.groups + self.plan.arms))
        return clauses

    def _units(self) -> str:
        """A row for each unit in each group and arm. A row without a unit is a unit of its own, with the key 0."""
        plan = self.plan
        arm = {name: f"{ROWS}.{name}" for name in plan.groups + plan.arms}
        keys = [*arm.values(), *plan.units]
        # The join holds the grouping back until the cells are known to fit.
        rows = [*self.with_constants(ROWS), *[f"CROSS JOIN {FITS}"] * plan.counts_cells_first]
        missing = " OR ".join(f"{each} IS NULL" for each in plan.units)
        values = self._unit_values()

        key = self._period_rank() if plan.is_series else spellings.unit_key(plan.units)
        apart = [] if plan.is_series else [f"CASE WHEN {missing} THEN {spellings.unique()} END"]
        own_points = {name: f"{over_rows(plan.columns[name], name)} FILTER (WHERE {missing})" for name in plan.gathered}
        if not plan.finds_nulls_cheaply:
            columns = arm | {"_key": f"CASE WHEN {missing} THEN 0 ELSE {key} END"} | values | own_points
            return Query(columns, *rows, grouped(keys + apart)).sql

        # Keeping such rows apart costs a quarter more, so the others are grouped without them.
        identified = Query(arm | {"_key": key} | values, *rows, f"WHERE NOT ({missing})", grouped(keys))
        columns = arm | {"_key": spellings.key("0")} | values | own_points
        anonymous = Query(columns, *rows, f"WHERE {missing}", grouped(keys + apart))
        return spellings.union([identified.sql, anonymous.sql])

    def _settled_units(self) -> Iterator[str]:
        """Each unit is worked out once, with the moments that say which looks have it."""
        plan = self.plan
        moments = {name: f"any_value({name})" for name in ("_exposed", "_crossed")}
        once = replace(plan.before_looks(), unit_inputs={**plan.unit_inputs, **moments})
        yield cte("duckboot_settled", replace(self, plan=once)._units(), True)
        yield cte(UNITS, settled.at_each_look("duckboot_settled", plan.waits, plan.columns), False)

    def _period_rank(self) -> str:
        """Over all the groups, so that joint resamples can tell a period wherever it occurs."""
        return spellings.key(f"dense_rank() OVER (ORDER BY {self.plan.units[0]} ASC)")

    def _unit_values(self) -> dict[str, str]:
        plan, values = self.plan, {}
        if plan.strata:
            stratum = spellings.hashed_text(plan.strata)
            values["_stratum"] = f"min({stratum})"
            values["_straddles"] = f"min({stratum}) <> max({stratum})"
            values["_stratum_name"] = self._stratum_name([f"any_value({each})" for each in plan.strata])
        if plan.dates is not Dates.NONE:
            values["_moment"] = moment(plan.units[0], plan.dates is Dates.ANY)
        if plan.names_periods:
            values["_period"] = spellings.text(plan.units[0])
        values |= plan.unit_inputs
        for name, column in plan.columns.items():
            if not column.per_unit and name not in plan.gathered:
                values[name] = over_rows(column, name)
        return values

    def _stratum_name(self, values: Sequence[str]) -> str:
        texts = [spellings.text(each) for each in values]
        return texts[0] if len(texts) == 1 else f"concat_ws(', ', {', '.join(texts)})"

    def _shared_units(self) -> str:
        """For each group that has any, the number of units that are in several arms."""
        groups = self.plan.groups
        own = "WHERE _key > 0" + " AND NOT _rest" * self.plan.segmented
        members = cte("members", select([*groups, "_key", "hash(_arm) AS _side"], f"FROM {UNITS}", own), False)
        ends = cte("ends", select(["min(_side) AS _first", "max(_side) AS _last"], "FROM members"))
        later = cte("later", "SELECT * FROM members WHERE _side > (SELECT _first FROM ends)")
        earlier = cte("earlier", "SELECT * FROM members WHERE _side < (SELECT _last FROM ends)")
        # With two arms this joins one to the other, which takes a third of the time of grouping both.
        same = equal("later", "earlier", groups)
        again = " AND ".join(["later._key = earlier._key", "later._side > earlier._side", *filter(None, [same])])
        counts = select(
            [*groups, "count(DISTINCT _key) AS _shared"], "FROM later", f"SEMI JOIN earlier ON {again}", grouped(groups)
        )
        return statement([members, ends, later, earlier], counts)

    def _bucket_counts(self) -> list[str]:
        """What duckboot_groups says of pooling: the number of buckets in each stratum, or 0."""
        plan = self.plan
        units = "count(*) FILTER (WHERE NOT _rest)" if plan.segmented else "count(*)"
        count = str(plan.buckets)
        if plan.strata:
            stratum = "_stratum" if plan.units else f"({', '.join(plan.strata)}, 1)"
            # A power of two, so that joint resamples can merge one group's buckets into another's fewer.
            share = f"pow(2, round(log2(2 * {count} / count(DISTINCT {stratum}))))"
            count = f"greatest({FEWEST_BUCKETS}, least({count}, {share}))"
        buckets = spellings.key(f"CASE WHEN {units} > {plan.pooled_past} THEN {count} ELSE 0 END")
        return [f"{buckets} AS _buckets"]

    def arm_of(self, table: str) -> dict[str, str]:
        """The columns that say which group and arm a row of this table is in."""
        group = {"_group": "_group"} if self.plan.groups else {}
        return group | {name: f"{table}.{name}" for name in self.plan.arms}

    def _cell_keys(self) -> dict[str, str]:
        plan, keys = self.plan, self.arm_of(self._table)
        if plan.strata:
            keys["_stratum"] = "_stratum" if plan.units else spellings.hashed_text(plan.strata)
        return keys

    def _cell_sources(self) -> list[str]:
        plan, clauses = self.plan, self.with_constants(self._table)
        if plan.lists_groups:
            clauses.append(joined(self._table, self.sides, plan.sides))
        if plan.counts_shared_units:
            clauses.append(joined(self.sides, "duckboot_shared", plan.groups, outer=True))
        return clauses

    def _singles(self) -> Query:
        """A cell for each unit."""
        plan = self.plan
        columns = self._cell_keys()
        if plan.units:
            columns["_key"] = "_key"
        elif plan.segmented:  # a row is in the whole too, and joint resamples must know it there
            columns["_key"] = spellings.marked(self._unit_hash)
        elif plan.pools:
            columns["_key"] = spellings.key("0")
        if plan.pools:
            columns |= {"_size": spellings.number("1"), "_buckets": spellings.key("0")}
        if plan.counts_shared_units:
            columns["_shared"] = "coalesce(_shared, 0)"
        if plan.strata and plan.units:
            columns |= {"_straddles": "_straddles", "_stratum_name": "_stratum_name"}
        elif plan.strata:
            columns["_stratum_name"] = self._stratum_name(plan.strata)
        if plan.dates is not Dates.NONE:
            columns["_moment"] = "_moment"
        if plan.names_periods:
            columns["_period"] = "_period"
        for name, column in plan.columns.items():
            summed_already = bool(plan.units) and not column.per_unit
            columns[name] = name if summed_already else of_one(column, name)
        chosen = "WHERE _buckets = 0" + " OR _key = 0" * bool(plan.units) if plan.pools else ""
        if plan.counts_ties:
            ties = {"_ties": spellings.number("count(*)")}
            return Query(columns | ties, *self._cell_sources(), grouped_by_first(len(columns)))
        if not plan.counts_singles_first:
            return Query(columns, *self._cell_sources(), chosen)
        items = [f"{ROWS}.*", *plan.arm_constants(False), "_group", f"{CELLS_IN_GROUP} AS _cells"]
        counted = select(items, *self._cell_sources(), chosen)
        return Query(columns | {"_cells": "_cells"}, f"FROM {subquery(counted)} AS {ROWS}")

    def _pooled(self) -> Query:
        """A cell for each bucket."""
        plan = self.plan
        chosen = "WHERE _buckets > 0" + " AND _key > 0" * bool(plan.units) if plan.lists_groups else ""
        return self._bucketed(self.bucket(self._unit_hash), chosen)

    def _rests(self) -> Query:
        """Every count of buckets is a power of two, so the finest buckets fall whole into the others."""
        plan = self.plan
        finest = f"(SELECT nullif(max(_rest_buckets), 0) FROM {segments.SEGMENTS})"
        own = f"WHERE NOT ({self._table}._overall OR {self._table}._rest) AND {finest} > 0"
        parts = self._bucketed(spellings.bucket(self._unit_hash, finest), own)

        keys = {"_group": "rests._group", "_arm": "_arm", "_rest": "rests._rest"}
        keys |= {"_stratum": "_stratum"} if plan.strata else {}
        keys |= {"_key": spellings.bucket("_key", "rests._buckets")}
        columns = keys | {"_buckets": "any_value(rests._buckets)"}
        for name in (each for each in parts.columns if each not in columns):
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
        return "_key" if self.plan.units else spellings.hashed("_position")

    def _bucketed(self, bucket: str, chosen: str) -> Query:
        plan = self.plan
        keys = self._cell_keys() | {"_key": bucket}
        columns = keys | {"_size": spellings.number("count(*)")}
        columns["_buckets"] = spellings.key(str(plan.buckets)) if plan.has_even_buckets else "any_value(_buckets)"
        if plan.counts_shared_units:
            columns["_shared"] = "coalesce(any_value(_shared), 0)"
        if plan.strata and plan.units:
            columns |= {"_straddles": "bool_or(_straddles)", "_stratum_name": "any_value(_stratum_name)"}
        elif plan.strata:
            columns["_stratum_name"] = self._stratum_name([f"any_value({each})" for each in plan.strata])
        if plan.dates is not Dates.NONE:
            columns["_moment"] = "min(_moment)"
        columns |= self.sums()
        return Query(columns, *self._cell_sources(), chosen, grouped_by_first(len(keys)))

    def _pooled_from_points(self) -> Query:
        plan = self.plan
        keys = {name: name for name in plan.arm_keys} | {"_key": "_owner"}
        columns = keys | {"_size": "sum(_count)", "_buckets": spellings.key(str(plan.buckets))}
        columns |= {name: merged(plan.columns[name], name) for name in self.sums()}
        return Query(columns, f"FROM duckboot_merged{plan.carrier}", grouped(keys.values()))

    def sums(self) -> dict[str, str]:
        """The plan's columns over several units, but for the lists that come apart."""
        plan, sums = self.plan, {}
        for name, column in plan.columns.items():
            if name not in plan.gathered:
                summed_already = bool(plan.units) and not column.per_unit
                sums[name] = (merged if summed_already else over_rows)(column, name)
        return sums

    def bucket(self, key: str) -> str:
        return spellings.bucket(key, self.plan.buckets if self.plan.has_even_buckets else "_buckets")


def groups_cte(by: Sequence[str], segmented: bool, table: str, extra: list[str], is_series: bool = False) -> str:
    """A row for each group, with its id. It also holds the limit on their number."""
    keys = [*by, *["_overall"] * segmented]
    identity = spellings.group_key(by)
    if segmented:
        identity = f"CASE WHEN _overall THEN 0 ELSE {identity} END"
    limit = spellings.at_most(limits.GROUPS, too_many_groups(is_series, has_looks="_look" in by)) if keys else ""
    return cte(GROUPS, select([*keys, f"{identity} AS _group", *extra], f"FROM {table}", grouped(keys), limit), True)


def over_rows(column: CellColumn, name: str) -> str:
    """A column's value for many rows."""
    match column.kind:
        case "sum":
            return f"coalesce(sum({column.sql}), 0)"
        case "count":
            return spellings.number("count(*)" if column.sql == "1" else f"count({column.sql})")
        case "list":
            return spellings.listed(column.sql)
    return f"any_value({name})"


def of_one(column: CellColumn, name: str) -> str:
    """A column's value for one row."""
    match column.kind:
        case "sum":
            return f"coalesce({column.sql}, 0)"
        case "count":
            return spellings.number("1" if column.sql == "1" else f"({column.sql} IS NOT NULL)")
        case "list":
            return spellings.list_of_one(column.sql)
    return name


def merged(column: CellColumn, name: str) -> str:
    """A column's value for many units, from each one's."""
    match column.kind:
        case "sum" | "count":
            return f"sum({name})"
        case "list":
            return spellings.concatenated(name)
    return f"any_value({name})"
