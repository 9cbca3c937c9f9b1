"""Estimates how many units a sketch holds, when they recur among its rows."""

from duckboot.cells.sketches.hashing import BUCKETS

_DOUBT_DEVIATIONS = 3  # standard errors by which the estimate of the units may fall short of the rows by chance


def estimate(least_rank: str, rows: str, over: str = "") -> str:
    """Return SQL for an aggregate over one arm's buckets that estimates its units. With no ranks, each row is one.

    Each bucket keeps the least rank of its units, which merges by `min`. Ranks are uniform, so a bucket's least is
    about exponential, cut off at 1, and the maximum-likelihood count is BUCKETS * filled buckets / sum of least ranks.
    `over` makes the aggregate a window.
    """
    ranked = f"{BUCKETS} * {_filled_buckets(least_rank, over)} / ({BUCKETS} - sum(1 - {least_rank}){over})"
    return f"round(least({ranked}, sum({rows}){over}))"


def apportioned(least_rank: str, rows: str, partition: str, prefers_rows: bool) -> str:
    """Return SQL that shares out an arm's estimated units among its buckets, in whole numbers.

    A bucket with rows gets one unit, and the other units go in proportion to the buckets' further rows. With
    `prefers_rows`, each row is a unit unless the ranks clearly show otherwise, so that rare events get their own
    interval. `partition` is the PARTITION BY clause that picks the arm.
    """
    over = f" OVER ({partition})"
    units, all_rows, filled = estimate(least_rank, rows, over), f"sum({rows}){over}", _filled_buckets(least_rank, over)
    further = f"greatest({rows} - 1, 0)"
    share = f"({units} - {filled}) / greatest({all_rows} - {filled}, 1)"
    running = f"sum({further}) OVER ({partition} ORDER BY _key)"
    # Differences of a rounded running total add up to the rounded whole.
    in_bucket = f"least({rows}, 1) + round({running} * {share}) - round(({running} - {further}) * {share})"
    doubt = "0"
    if prefers_rows:
        doubt = f"{_DOUBT_DEVIATIONS} * sqrt(greatest({units} * ({units} / greatest({filled}, 1) - 1), 0))"
    return f"CASE WHEN {all_rows} - {units} <= {doubt} THEN {rows} ELSE {in_bucket} END"


def _filled_buckets(least_rank: str, over: str) -> str:
    return f"count_if({least_rank} < 1){over}::DOUBLE"
