"""From rows to cells. A cell is one unit or, in a large group, a bucket of units."""

from dataclasses import dataclass

from duckboot.cells.calendars import calendars, is_named_date, moment
from duckboot.cells.clauses import cte, grouped, joined, select, text_of
from duckboot.cells.population import failure, matches, named, placement, rows
from duckboot.metrics.layout import GATHERED, CellColumn
from duckboot.metrics.plan import SOURCE, Plan
from duckboot.metrics.terms import RowsTerm
from duckboot.request import limits
from duckboot.request.errors import too_many_arms
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.quoting import identifier

POOLING_LIMIT = 100_000
# An arm's label. Rounding leaves -0.0 beside 0.0, and they are one arm.
LABEL = "CASE WHEN typeof(_arm) IN ('FLOAT', 'DOUBLE') AND _arm::VARCHAR = '-0.0' THEN '0.0' ELSE _arm::VARCHAR END"

# For each kind of column: its value for one row, over many rows, and over many such results.
_ALONE = {"sum": "coalesce({}, 0)", "count": "({} IS NOT NULL)::DOUBLE", "list": "[{}]"}
_OVER_ROWS = {"sum": "coalesce(sum({}), 0)", "count": "count({})::DOUBLE", "list": "list({})"}
_MERGED = {"sum": "sum({})", "count": "sum({})", "list": "flatten(list({}))", "arm_constant": "any_value({})"}


@dataclass
class Reduction:
    """CTEs that end in duckboot_cells, with duckboot_groups where there are `groups` to tell apart.

    A cell has the plan's columns, and those of these that apply: _group, _arm, _rest, _stratum, _key (a unit's hash, a
    period's rank or a bucket's number), _size (its units), _buckets (0 unless it is a bucket), _straddles, _shared,
    _stratum_name, _stratum_units (in the whole source), _moment (a date as seconds) and _calendar.
    """

    ctes: list[str]
    columns: list[str]
    groups: list[str]
    arm_units: str = "NULL"  # SQL for each arm's count of distinct units, where adding up the groups would not give it
    guard: str = ""  # a condition that stops the statement early on a mistaken request
    matches: str = "NULL"  # with assignments, SQL for the number of events and of those that have one


def buckets(resamples: int) -> int:
    """Enough that pooling's relative noise, 1 / sqrt(2 buckets), stays near the Monte Carlo noise."""
    return 1 << min(max((resamples // 2 - 1).bit_length(), 12), 17)


def group_keys(spec: Spec) -> list[str]:
    return named("by", spec.by) + ["_overall"] * spec.heterogeneity


def groups_cte(spec: Spec, table: str, extra: list[str]) -> str:
    """A row for each group, with an id that depends on its values alone. It also holds the limits."""
    keys = group_keys(spec)
    text = text_of(named("by", spec.by)) if spec.by else "''"
    many = failure(f"by has more than the limit of {limits.GROUPS:,} groups. If it is an id, give it as unit.")
    few = f"QUALIFY CASE WHEN count(*) OVER () > {limits.GROUPS} THEN {many} ELSE true END" if keys else ""
    identity = f"md5_number_lower(coalesce({text}, chr(1)))"
    identity = (f"CASE WHEN _overall THEN 0 ELSE {identity} END" if spec.heterogeneity else identity) + " AS _group"
    return cte("duckboot_groups", select([*keys, identity, *extra], f"FROM {table}", grouped(keys), few), True)


def reduction(spec: Spec, plan: Plan, source: Source, assignments: Source | None) -> Reduction:
    return _Reducer(spec, plan, source, assignments).reduction()


class _Reducer:
    def __init__(self, spec: Spec, plan: Plan, source: Source, assignments: Source | None) -> None:
        self.spec, self.plan, self.source, self.assignments = spec, plan, source, assignments
        self.columns = plan.layout.columns
        self.groups = group_keys(spec)
        self.arms = ["_arm"] * bool(spec.variant) + ["_rest"] * spec.heterogeneity
        self.strata = named("stratum", spec.strata)
        self.known = known = None if assignments else source.rows
        singly = spec.exact or spec.time or spec.frequency or spec.future or spec.test == "permutation"
        self.pools = not singly and (known is None or known > POOLING_LIMIT)
        self.all_pooled = bool(self.pools and known and not (spec.by or spec.where or spec.unit or spec.strata))
        # DuckDB builds one long list ten times faster than a list for each of many cells.
        lists = [name for column, name in self.columns.items() if column.kind == "list" and not column.per_unit]
        self.gathered = lists if spec.unit or self.pools else []
        self.sized = bool(self.groups) or (self.pools and not self.all_pooled)
        # A function or a macro may turn out to be a total.
        opaque = any(isinstance(term, RowsTerm) for metric in plan.metrics for term in metric.terms)
        self.totals = opaque or any(each.degree != 0 or each.calls_macros for each in plan.metrics)
        self.dated = len(spec.clusters) == 1 and bool(self.totals or spec.variant)

    def reduction(self) -> Reduction:
        spec = self.spec
        rescans = self._has_facts(False) or spec.heterogeneity or (self.sized and not spec.clusters)
        numbered = self.pools and not spec.clusters
        kept = bool(rescans or self.gathered) and (not self.source.rescan or self.assignments is not None)
        # Points must find their cells, and a view may give other rows on a second scan.
        kept = kept or bool(self.gathered and spec.unit and self.source.rows is None)
        ctes = rows(spec, self.plan, self.source, self.assignments, numbered, kept)
        table = "duckboot_rows"
        if spec.clusters:
            ctes += self._facts(table, False)
            ctes.append(cte("duckboot_units", self._units(), self.sized or self._has_facts(True)))
            table = "duckboot_units"
        ctes += self._facts(table, bool(spec.clusters))
        if self.sized:
            ctes.append(groups_cte(spec, table, self._pooling() if self.pools else []))
        branches = [] if self.all_pooled else [self._cells(table, pooled=False)]
        branches += [self._cells(table, pooled=True)] if self.pools else []
        branches += [self._points()] if self.gathered else []
        cells = "\nUNION ALL BY NAME\n".join(sql for sql, _ in branches)
        names = list(dict.fromkeys(name for _, columns in branches for name in columns))
        ctes += self._as_domains(cells, names)
        if self.assignments:
            return Reduction(ctes, names, self.groups, self._arm_units(), placement(spec), matches(spec, self.source))
        return Reduction(ctes, names, self.groups, self._arm_units(), self._guard(kept or self.source.rescan))

    def _as_domains(self, cells: str, names: list[str]) -> list[str]:
        """CTEs that end in duckboot_cells. They add to `names` what a group must know of the whole design."""
        spec, ctes, joins, added = self.spec, [], [], []
        if spec.strata and not spec.variant and (spec.by or spec.where):
            ctes.append(cte("duckboot_strata", self._stratum_units()))
            joins.append("LEFT " + joined("c", "duckboot_strata", ["_stratum"]))
            added.append("_stratum_units")
        if self.dated and self.totals and spec.by and not spec.strata:
            ctes += calendars(named("by", spec.by), self.arms, spec.heterogeneity)
            joins.append("LEFT " + joined("c", "duckboot_calendars", ["_group", *self.arms, "_moment"]))
            added.append("_calendar")
        if not added:
            return [cte("duckboot_cells", cells)]
        names += added
        whole = select(["c.*", *added], "FROM duckboot_own_cells AS c", *joins)
        return [cte("duckboot_own_cells", cells), *ctes, cte("duckboot_cells", whole)]

    def _stratum_units(self) -> str:
        """Each stratum's units, those that `where` leaves out included."""
        spec, units = self.spec, [identifier(each) for each in self.spec.unit]
        count = f"sum(TRY_CAST({identifier(spec.frequency)} AS DOUBLE))" if spec.frequency else "count(*)"
        if units:
            missing = " OR ".join(f"{each} IS NULL" for each in units)
            count = f"count(DISTINCT ({', '.join(units)})) FILTER (WHERE NOT ({missing})) + count_if({missing})"
        stratum = f"hash({text_of(map(identifier, spec.strata))}) AS _stratum"
        return select(
            [stratum, f"({count})::DOUBLE AS _stratum_units"], f"FROM {self.source.sql} AS {SOURCE}", "GROUP BY 1"
        )

    def _has_facts(self, per_unit: bool) -> bool:
        return any(column.kind == "arm_constant" and column.per_unit == per_unit for column in self.columns)

    def _facts(self, table: str, per_unit: bool) -> list[str]:
        facts = [
            f"{c.sql} AS {name}"
            for c, name in self.columns.items()
            if c.kind == "arm_constant" and c.per_unit == per_unit
        ]
        keys = self.groups + self.arms
        return [cte(f"{table}_facts", select(keys + facts, f"FROM {table}", grouped(keys)))] if facts else []

    def _from(self, table: str, per_unit: bool) -> list[str]:
        facts = joined(table, f"{table}_facts", self.groups + self.arms) if self._has_facts(per_unit) else ""
        return [f"FROM {table}", facts]

    def _units(self) -> str:
        spec, units = self.spec, named("unit", self.spec.clusters)
        keys = [f"duckboot_rows.{each}" for each in self.groups + self.arms]
        missing = " OR ".join(f"{each} IS NULL" for each in units)
        if spec.time:
            within = f"PARTITION BY {', '.join(keys[: len(self.groups)])} " if self.groups else ""
            key = f"dense_rank() OVER ({within}ORDER BY _unit0 ASC)::UBIGINT"
        else:
            key = _unit_key(units)
        items = [*keys, f"CASE WHEN {missing} THEN 0 ELSE {key} END AS _key"]
        if self.strata:
            stratum = f"hash({text_of(self.strata)})"
            items += [f"min({stratum}) AS _stratum", f"min({stratum}) <> max({stratum}) AS _straddles"]
            items.append(f"{self._stratum_name('any_value({})')} AS _stratum_name")
        if self.dated:
            items.append(f"{moment('_unit0', bool(spec.time) or is_named_date(spec.clusters[0]))} AS _moment")
        items += [f"{sql} AS {name}" for sql, name in self.plan.layout.unit_inputs.items()]
        own = {name: over_rows(column, name) for column, name in self.columns.items() if not column.per_unit}
        items += [f"{sql} AS {name}" for name, sql in own.items() if name not in self.gathered]
        # A row without a unit is a unit of its own, and lists its own points.
        lists = [f"{own[name]} FILTER (WHERE {missing}) AS {name}" for name in self.gathered]
        alone = [] if spec.time else [f"CASE WHEN {missing} THEN hash(uuid()) END"]
        rows = self._from("duckboot_rows", False)
        if not (self.pools and self.known):
            return select(items + lists, *rows, grouped(keys + units + alone))
        # That key costs a quarter more, and a file or frame finds its NULLs for next to nothing.
        identified = select(items, *rows, f"WHERE NOT ({missing})", grouped(keys + units))
        anonymous = select(items + lists, *rows, f"WHERE {missing}", grouped(keys + units + alone))
        return f"{identified}\nUNION ALL BY NAME\n{anonymous}"

    def _stratum_name(self, form: str) -> str:
        texts = [f"{form.format(each)}::VARCHAR" for each in self.strata]
        return texts[0] if len(texts) == 1 else f"concat_ws(', ', {', '.join(texts)})"

    def _pooling(self) -> list[str]:
        spec = self.spec
        size = "count(*) FILTER (WHERE NOT _rest)" if spec.heterogeneity else "count(*)"
        count = str(buckets(spec.resamples))
        if self.strata:
            strata = "_stratum" if spec.clusters else f"({', '.join(self.strata)}, 1)"
            count = f"greatest(1024, least({count}, 2 * {count} // count(DISTINCT {strata})))"
        items = [f"CASE WHEN {size} > {POOLING_LIMIT} THEN {count} ELSE 0 END::UBIGINT AS _buckets"]
        if spec.unit and spec.variant:
            same = [f"u.{each} IS NOT DISTINCT FROM duckboot_units.{each}" for each in self.groups]
            own = " AND ".join(["u._key > 0", *["NOT u._rest"] * spec.heterogeneity, *same])
            repeated = f"SELECT 1 FROM duckboot_units AS u WHERE {own} GROUP BY u._key HAVING count(*) > 1"
            items.append(f"(SELECT count(*) FROM ({repeated})) AS _shared")
        return items

    def _cells(self, table: str, pooled: bool) -> tuple[str, list[str]]:
        """One branch of duckboot_cells, and its columns. A branch that no group takes is never scanned."""
        spec, clustered = self.spec, bool(self.spec.clusters)
        keys = {"_group": "_group"} if self.groups else {}
        keys |= {each: f"{table}.{each}" for each in self.arms}
        if self.strata:
            keys["_stratum"] = "_stratum" if clustered else f"hash({text_of(self.strata)})"
        count = str(buckets(spec.resamples)) if self.all_pooled else "_buckets"
        values: dict[str, str] = {}
        if pooled:
            keys["_key"] = f"({'_key' if clustered else 'hash(_position)'} % {count})::UBIGINT"
            values = {"_size": "count(*)::DOUBLE", "_buckets": f"any_value({count})::UBIGINT"}
        elif clustered or self.pools:
            keys["_key"] = "_key" if clustered else "0::UBIGINT"
            values = {"_size": "1::DOUBLE", "_buckets": "0::UBIGINT"} if self.pools else {}
        if self.pools and spec.unit and spec.variant:
            values["_shared"] = "any_value(_shared)" if pooled else "_shared"
        if clustered and self.strata:
            values["_straddles"] = "bool_or(_straddles)" if pooled else "_straddles"
        if self.strata:
            form = "any_value({})" if pooled else "{}"
            values["_stratum_name"] = form.format("_stratum_name") if clustered else self._stratum_name(form)
        if self.dated:
            values["_moment"] = "min(_moment)" if pooled else "_moment"
        for column, name in self.columns.items():
            if pooled and name in self.gathered:
                continue
            if clustered and not column.per_unit:
                values[name] = _MERGED[column.kind].format(name) if pooled else name
            else:
                values[name] = over_rows(column, name) if pooled else _alone(column, name)
        clauses = self._from(table, clustered)
        if self.sized:
            clauses.append(joined(table, "duckboot_groups", self.groups))
        if self.pools and self.sized:
            anonymous = (" AND _key > 0" if pooled else " OR _key = 0") if clustered else ""
            clauses.append(f"WHERE _buckets {'>' if pooled else '='} 0{anonymous}")
        items = [sql if sql == name else f"{sql} AS {name}" for name, sql in (keys | values).items()]
        positions = (str(i + 1) for i in range(len(keys)))
        return select(items, *clauses, grouped(positions) if pooled else ""), [*keys, *values]

    def _points(self) -> tuple[str, list[str]]:
        """A row for each arm, which lists the points that no cell lists, each with its cell's key."""
        spec, units = self.spec, named("unit", self.spec.unit)
        keys = {"_group": "_group"} if self.groups else {}
        keys |= {each: f"duckboot_rows.{each}" for each in self.arms}
        key = _unit_key(units) if units else "hash(_position)"
        owner = f"({key}) % {buckets(spec.resamples) if self.all_pooled else '_buckets'}"
        owner = f"xor({owner}, hash({text_of(self.strata)}))" if self.strata else owner
        if units:
            owner = f"CASE WHEN _buckets > 0 THEN {owner} ELSE {key} END" if self.pools else key
        points = {
            name + GATHERED: f"list(struct_pack(owner := ({owner})::UBIGINT, point := {column.sql}))"
            for column, name in self.columns.items()
            if name in self.gathered
        }
        conditions = [f"{each} IS NOT NULL" for each in units] or ["_buckets > 0"] * self.sized
        return select(
            [f"{sql} AS {name}" for name, sql in (keys | points).items()],
            "FROM duckboot_rows",
            joined("duckboot_rows", "duckboot_groups", self.groups) if self.sized else "",
            f"WHERE {' AND '.join(conditions)}" if conditions else "",
            grouped(keys.values()),
            "HAVING count(*) > 0",
        ), [*keys, *points]

    def _arm_units(self) -> str:
        if not (self.spec.variant and self.spec.unit and self.groups):
            return "NULL"
        units = "count(DISTINCT nullif(_key, 0)) + count_if(_key = 0)"
        overall = " AND _overall" * self.spec.heterogeneity
        arms = f"SELECT {LABEL} AS arm, {units} AS units FROM duckboot_units WHERE _arm IS NOT NULL{overall}"
        return f"(SELECT json_group_object(arm, units) FROM ({arms} GROUP BY 1))"

    def _guard(self, rereads: bool) -> str:
        """An id given as variant shows in the first rows, long before the whole source is grouped by it."""
        if not (self.spec.variant and self.pools and rereads):
            return ""
        arms = f"(SELECT count(DISTINCT _arm) FROM (SELECT _arm FROM duckboot_rows LIMIT {20 * limits.ARMS}))"
        return f"CASE WHEN {arms} > {limits.ARMS} THEN {failure(too_many_arms(self.spec.variant))} ELSE true END"


def _unit_key(units: list[str]) -> str:
    """A hash that is the same whatever type holds the id. Its top bit tells it from a bucket's number."""
    text = f"hash({text_of(units)})"
    if len(units) == 1:
        whole = f"regexp_matches(typeof({units[0]}), '^(TINYINT|SMALLINT|INTEGER|BIGINT|U(TINYINT|SMALLINT|INTEGER))$')"
        text = f"CASE WHEN {whole} THEN hash(TRY_CAST({units[0]} AS BIGINT)) ELSE {text} END"
    return f"{text} | {1 << 63}::UBIGINT"


def _alone(column: CellColumn, name: str) -> str:
    return name if column.kind == "arm_constant" else _ALONE[column.kind].format(column.sql)


def over_rows(column: CellColumn, name: str) -> str:
    return f"any_value({name})" if column.kind == "arm_constant" else _OVER_ROWS[column.kind].format(column.sql)
