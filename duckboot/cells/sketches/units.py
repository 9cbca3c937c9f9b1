"""How many units a sketch holds, when they recur among its rows.

Each bucket keeps the least rank of its units, which merges by `min`. Ranks are uniform, so a bucket's least is
exponential, cut off at 1, and the maximum-likelihood count is BUCKETS * filled / (the sum of the least ranks).
"""

from duckboot.cells.sketches.hashing import BUCKETS


def filled(least: str, over: str = "") -> str:
    return f"count_if({least} < 1){over}::DOUBLE"


def estimate(least: str, rows: str, over: str = "") -> str:
    """An aggregate over one arm's buckets. With no ranks, each row is a unit."""
    ranked = f"{BUCKETS} * {filled(least, over)} / ({BUCKETS} - sum(1 - {least}){over})"
    return f"round(least({ranked}, sum({rows}){over}))"


def apportioned(least: str, rows: str, arm: str, generous: bool) -> str:
    """The arm's estimate as whole units in each bucket: one if it has any row, and no more than its rows.

    `generous` takes each row for a unit unless the ranks show otherwise, so that rare events get their own interval.
    """
    over = f" OVER ({arm})"
    units, total, count = estimate(least, rows, over), f"sum({rows}){over}", filled(least, over)
    spare = f"greatest({rows} - 1, 0)"
    share = f"({units} - {count}) / greatest({total} - {count}, 1)"
    before = f"sum({spare}) OVER ({arm} ORDER BY _key)"
    doubt = f"3 * sqrt(greatest({units} * ({units} / greatest({count}, 1) - 1), 0))" if generous else "0"
    own = f"least({rows}, 1) + round({before} * {share}) - round(({before} - {spare}) * {share})"
    return f"CASE WHEN {total} - {units} <= {doubt} THEN {rows} ELSE {own} END"
