"""SQL for a large group's AUC in bounded memory.

A score's placement is the share of the other label that it is in the right order with, a tie counting as half (DeLong).
Either label's placements average to the AUC, and a unit moves it by as much as its own differ from that. So each cell
needs only the mean placement of each label. DuckDB sorts the scores, and can spill them.
"""

from dataclasses import dataclass

from duckboot.cells.clauses import Query, cte, grouped_by_first, select, statement, subquery
from duckboot.cells.plan import CellPlan, Placing


@dataclass(frozen=True)
class PlacementPrinter:
    plan: CellPlan
    placing: Placing

    def columns(self) -> dict[str, str]:
        """What it reads of a row. A label that is no label stays apart, to be refused."""
        label, weight = self.placing.label, self.plan.weight
        return {
            "_score": self.placing.score,
            "_label": f"CASE WHEN {label} IN (-1, 0, 1) OR NOT isfinite({label}) THEN {label} ELSE 2 END",
            "_weight": f"CASE WHEN isfinite({weight}) THEN {weight} ELSE 0 END" if weight else "1::DOUBLE",
        }

    def placed(self, scored: str) -> str:
        """A row for each label in each cell, from the query `scored`, which has the arm, `_owner` and `columns`."""
        arm = self.plan.arm_keys
        # Ties are put in one order and then in the other, so that each counts as half.
        passes = "\nUNION ALL\n".join(self._running(direction) for direction in ("ASC", "DESC"))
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
        within = f"OVER ({'PARTITION BY ' + ', '.join(arm) if arm else ''})"
        below = {
            name: f"(_others / _weight - min(_{name}_before) {within}) / sum(_weight) FILTER (WHERE {test}) {within}"
            for name, test in (("negatives", "_label <= 0"), ("positives", "_label > 0"))
        }
        placement = f"CASE WHEN _label > 0 THEN {below['negatives']} ELSE 1 - {below['positives']} END"
        items = [*keys, "_count", "_weight", "_squares", "_finite", f"{placement} AS _placement"]
        ctes = [cte("scored", scored, False), cte("running", passes), cte("sums", cells.sql)]
        return statement(ctes, select(items, "FROM sums"))

    def fields(self) -> dict[str, str]:
        """A point, over a row of `placed`. Without weight, or without the other label, it has no placement."""
        value = "CASE WHEN NOT _finite THEN 'inf' WHEN isfinite(_placement) THEN _placement ELSE 0 END"
        fields = {"value": value, "label": "_label", "count": "_count", "placed": "true"}
        if self.plan.weight:
            fields["weight"] = "_weight / _count"
            fields["evenness"] = "CASE WHEN _squares > 0 THEN _weight ** 2 / _squares / _count ELSE 1 END"
        return fields

    def _running(self, ties: str) -> str:
        """Running sums over sorted rows stream, at half the cost of a window with its own ORDER BY."""
        order = [*(f"{key} ASC NULLS LAST" for key in self.plan.arm_keys), "_score ASC", f"_label {ties}"]
        in_order = select(["*"], "FROM scored", f"ORDER BY {', '.join(order)}")
        sums = [
            f"sum(CASE WHEN {test} THEN _weight ELSE 0 END) OVER (ROWS UNBOUNDED PRECEDING) AS {name}"
            for name, test in (("_negatives", "_label <= 0"), ("_positives", "_label > 0"))
        ]
        return select(["*", *sums], f"FROM {subquery(in_order)} AS sorted")
