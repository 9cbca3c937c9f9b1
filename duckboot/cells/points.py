"""SQL for the points, such as a median's values, that come apart from their cells.

An arm's points come as long lists, in which every point names its cell. A large group's may be condensed.

duckboot_rows ─▶ duckboot_points, which are whole
             ├─▶ duckboot_sample ─▶ duckboot_windows ─┐
             ├────────────────────────────────────────┴─▶ duckboot_merged ─▶ duckboot_rounded, for large groups
             └─▶ duckboot_placements ─▶ duckboot_placed, for their AUC
"""

from collections.abc import Iterator, Sequence

from duckboot.cells import sql_fragments
from duckboot.cells.clauses import (
    Query,
    cte,
    equal,
    grouped,
    grouped_by_first,
    joined,
    none_null,
    select,
    statement,
    subquery,
)
from duckboot.cells.plan import CellPlan, Placing
from duckboot.cells.printing import ROWS, CellPrinter
from duckboot.cells.quantile_brackets import LARGE, SAMPLE, SIZES, BracketPrinter, RoundedValue
from duckboot.metrics.layout import CONDENSED, GATHERED
from duckboot.support.records import record

_SMALL = "duckboot_small_groups"
_LIST_PARTS = 64  # DuckDB must hold a list whole, but can spill some of an arm's lists while it finishes others


@record
class PointPrinter:
    """Writes the queries for the lists of points that a cell plan gathers for each arm."""

    cells: CellPrinter

    @property
    def plan(self) -> CellPlan:
        return self.cells.plan

    def preparation(self, cells: Sequence[Query]) -> Iterator[str]:
        """Yield the CTEs that condense the points of large groups, by rounding values or by placing an AUC's scores.

        Where strata are reweighted, their sizes are taken from the queries of the `cells`. A point is one row's value.
        Without these CTEs, a large group's list of them would take memory for every row.
        """
        plan, brackets = self.plan, BracketPrinter(self.plan)
        if not plan.condensed:
            return
        yield cte(SIZES, brackets.sizes())
        yield cte(LARGE, brackets.large_groups(self.cells.sides), kept=True)
        if plan.units:
            others = f"ANTI JOIN {LARGE} ON {equal(self.cells.sides, LARGE, plan.sides) or 'true'}"
            yield cte(_SMALL, select(["*"], f"FROM {self.cells.sides}", others), kept=True)
        if plan.rounded:
            yield cte(SAMPLE, brackets.sample(), kept=True)
        if plan.rounded and plan.reweights_strata:
            every_cell = sql_fragments.union([query.sql for query in cells])
            yield cte("duckboot_factors", brackets.factors(subquery(every_cell)))
        for name in plan.rounded:
            yield cte(f"duckboot_windows{name}", brackets.windows(name), kept=True)
            yield cte(f"duckboot_merged{name}", self.merged(name, self._owner_key()), name == plan.carrier)
        for name in plan.placed:
            yield cte(f"duckboot_placements{name}", self._placements(name))

    def lists(self) -> dict[str, Query]:
        """Return the queries that list each arm's points, such as a median's values, by the names of their CTEs.

        A list has either every row's value or, in a large group, fewer points that each stand for several rows.
        """
        plan, lists = self.plan, {}
        if whole := [name for name in plan.gathered if name not in plan.condensed]:
            lists["duckboot_points"] = self._whole_lists(whole, self.cells.sides, in_parts=plan.pools)
        if plan.condensed and plan.units:
            lists["duckboot_small_points"] = self._whole_lists(plan.condensed, _SMALL, in_parts=False)
        for name in plan.rounded:
            lists[f"duckboot_rounded{name}"] = self.condensed(name, *self.rounded(name))
        for name, placing in plan.placed.items():
            fields = PlacementPrinter(plan, placing).fields()
            lists[f"duckboot_placed{name}"] = self.condensed(name, fields, f"FROM duckboot_placements{name} AS own")
        return lists

    def merged(self, name: str, owner: str) -> str:
        """Return a query that rounds this list's values in large groups, and counts each rounded value in each cell.

        Rows with the same rounded value then become one point with a count, which bounds a quantile's memory. `owner`
        is SQL for a row's cell. If the list is the plan's `carrier`, the query adds up the cells' sums too, to spare a
        scan.
        """
        plan, rounding, windows = self.plan, self.plan.rounded[name], f"duckboot_windows{name}"
        arm = {key: f"{LARGE if key == '_group' else ROWS}.{key}" for key in plan.arm_keys}
        keys = arm | {"_owner": owner, "_value": RoundedValue(rounding).sql()}
        values = {"_count": sql_fragments.as_double("count(*)")}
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
        """Return a query for each cell's mean placement of this list's scores, which gives a large group's AUC.

        A score's placement is the share of the other label's scores that it is in the right order with.
        """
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
        points = _list_of_points("_owner", sql_fragments.record(**fields))
        return Query(keys | {name + CONDENSED: points}, clauses, grouped(keys.values()), "HAVING count(*) > 0")

    def _whole_lists(self, names: list[str], groups: str, in_parts: bool) -> Query:
        """Return a query with rows for each arm of the table `groups`, which have every point of the named lists.

        An arm has one row or, with `in_parts`, several if its group may be large. Without units, only pooled groups are
        listed here, since in the others each row is a cell that holds its own point.
        """
        plan = self.plan
        keys, owner = self.cells.arm_of(ROWS), self._owner_key()
        lists = {name + GATHERED: _list_of_points(owner, plan.columns[name].sql) for name in names}
        grouping = list(keys.values())
        if in_parts:
            part = sql_fragments.bucket(owner, _LIST_PARTS)
            grouping.append(f"CASE WHEN _buckets > 0 THEN {part} END" if plan.groups else part)
        return Query(
            keys | lists,
            f"FROM {ROWS}",
            joined(ROWS, groups, plan.sides) if plan.lists_groups else "",
            self._where_unit_is_known or ("WHERE _buckets > 0" if plan.lists_groups else ""),
            grouped(grouping),
            "HAVING count(*) > 0",
        )

    @property
    def _where_unit_is_known(self) -> str:
        """A clause that leaves out the rows without a unit, each of which lists its points in its own cell."""
        units = self.plan.units
        return f"WHERE {none_null(units)}" if units else ""

    def _owner_key(self) -> str:
        """Return SQL over a row for the key of its cell within its arm: its unit's key, or its bucket and stratum.

        A quantile's values are listed for a whole arm, and this key says which cell each is resampled with.
        """
        plan = self.plan
        key = sql_fragments.unit_key(plan.units) if plan.units else "hash(_position)"
        if not plan.pools:
            return key
        bucket = self.cells.bucket(key)
        if plan.strata:
            bucket = f"xor({bucket}, {sql_fragments.hashed_text(plan.strata)})"
        return f"CASE WHEN _buckets > 0 THEN {bucket} ELSE {key} END" if plan.units else bucket


def _list_of_points(owner: str, point: str) -> str:
    """Return an aggregate that lists points, each with the key of the cell that owns it."""
    return f"list({sql_fragments.record(owner=owner, point=point)})"


# The AUC of a large group


@record
class PlacementPrinter:
    """Writes the SQL that reduces a large group's labelled scores to each cell's mean placements, for an AUC.

    A score's placement is the share of the other label that it is in the right order with, a tie counting as half
    (DeLong, DeLong and Clarke-Pearson, 1988). Either label's placements average to the AUC, and a unit moves it by as
    much as its own differ from that. So each cell needs only the mean placement of each label. DuckDB sorts the scores,
    and can spill them.
    """

    plan: CellPlan
    placing: Placing

    def columns(self) -> dict[str, str]:
        """Return SQL for a row's score, label and weight. An invalid label stays invalid, so that it is refused."""
        label, weight = self.placing.label, self.plan.weight
        return {
            "_score": self.placing.score,
            "_label": f"CASE WHEN {label} IN (-1, 0, 1) OR NOT isfinite({label}) THEN {label} ELSE 2 END",
            "_weight": f"CASE WHEN isfinite({weight}) THEN {weight} ELSE 0 END" if weight else "1::DOUBLE",
        }

    def placed(self, scored: str) -> str:
        """Return a query with a row for each label in each cell, which has its mean `_placement`, for an AUC.

        The query `scored` has a row for each score, with its arm, its cell as `_owner`, and the columns from `columns`.
        A score's placement is the share of the other label's scores that it is in the right order with.
        """
        arm = self.plan.arm_keys
        # Ties are put in one order and then in the other, so that each counts as half.
        passes = "\nUNION ALL\n".join(self._running_weights(direction) for direction in ("ASC", "DESC"))
        keys = {name: name for name in [*arm, "_owner", "_label"]}
        sums = {
            "_count": "count(*) / 2",
            "_weight": "sum(_weight) / 2",
            "_squares": "sum(_weight * _weight) / 2",
            "_others": "sum(_weight * CASE WHEN _label > 0 THEN _negatives ELSE _positives END) / 2",
            "_negatives_before": "min(_negatives - CASE WHEN _label > 0 THEN 0 ELSE _weight END)",
            "_positives_before": "min(_positives - CASE WHEN _label > 0 THEN _weight ELSE 0 END)",
            "_finite": "bool_and(isfinite(_score))",
        }
        cells = Query(keys | sums, "FROM running", grouped_by_first(len(keys)))

        # The running sums go on from one arm to the next.
        in_arm = f"OVER ({'PARTITION BY ' + ', '.join(arm) if arm else ''})"
        share_below = {
            name: f"(_others / _weight - min(_{name}_before) {in_arm}) / sum(_weight) FILTER (WHERE {test}) {in_arm}"
            for name, test in (("negatives", "_label <= 0"), ("positives", "_label > 0"))
        }
        placement = f"CASE WHEN _label > 0 THEN {share_below['negatives']} ELSE 1 - {share_below['positives']} END"
        items = [*keys, "_count", "_weight", "_squares", "_finite", f"{placement} AS _placement"]
        ctes = [cte("scored", scored, kept=False), cte("running", passes), cte("sums", cells.sql)]
        return statement(ctes, select(items, "FROM sums"))

    def fields(self) -> dict[str, str]:
        """Return SQL for each field of the point that stands for a row of `placed`.

        A row without weight, or without the other label to be placed among, gets the value 0. `evenness` is Kish's
        effective number of rows as a share of the actual number.
        """
        value = "CASE WHEN NOT _finite THEN 'inf' WHEN isfinite(_placement) THEN _placement ELSE 0 END"
        fields = {"value": value, "label": "_label", "count": "_count", "placed": "true"}
        if self.plan.weight:
            fields["weight"] = "_weight / _count"
            fields["evenness"] = "CASE WHEN _squares > 0 THEN _weight ** 2 / _squares / _count ELSE 1 END"
        return fields

    def _running_weights(self, ties: str) -> str:
        """Return a query for the scores in order, each with the weight of the negatives and of the positives so far.

        `ties` is ASC or DESC, and says which label comes first among equal scores. Running sums over sorted rows
        stream, at half the cost of a window with its own ORDER BY.
        """
        order = [*(f"{key} ASC NULLS LAST" for key in self.plan.arm_keys), "_score ASC", f"_label {ties}"]
        in_order = select(["*"], "FROM scored", f"ORDER BY {', '.join(order)}")
        sums = [
            f"sum(CASE WHEN {test} THEN _weight ELSE 0 END) OVER (ROWS UNBOUNDED PRECEDING) AS {name}"
            for name, test in (("_negatives", "_label <= 0"), ("_positives", "_label > 0"))
        ]
        return select(["*", *sums], f"FROM {subquery(in_order)} AS sorted")
