"""SQL for a large group's AUC in bounded memory.

A score's placement is the share of the other label that it is in the right order with, a tie counting as half (DeLong,
DeLong and Clarke-Pearson, 1988). Either label's placements average to the AUC, and a unit moves it by as much as its
own differ from that. So each cell needs only the mean placement of each label. DuckDB sorts the scores, and can spill
them.
"""

from dataclasses import dataclass

from duckboot.cells.clauses import Query, cte, grouped_by_first, select, statement, subquery
from duckboot.cells.plan import CellPlan, Placing


@dataclass(frozen=True)
class PlacementPrinter:
    """Writes the SQL that reduces one list of labelled scores to each cell's mean placements."""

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
        ctes = [cte("scored", scored, False), cte("running", passes), cte("sums", cells.sql)]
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
