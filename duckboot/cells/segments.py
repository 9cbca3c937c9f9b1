"""SQL for `heterogeneity`, which needs each segment, its rest (all the other segments together), and the whole.

A rest serves only its segment's gap, and is mostly far the larger of the two. If it shares no unit with the segment, a
few buckets of its own are enough. Where the cells are plain sums, those buckets are added up from the other segments'.
Any other rest is made from copies of its rows.
"""

import math
from collections.abc import Sequence

from duckboot.cells import sql_fragments
from duckboot.cells.clauses import cte, equal, grouped, none_null, select, subquery
from duckboot.request import limits
from duckboot.request.tuning import Tuning

ALL, SEGMENTS = "duckboot_all", "duckboot_segments"
FEWEST_REST_BUCKETS = 256
TOO_MANY = f"[[heterogeneity]] takes up to {limits.SEGMENTS} segments, and [[by]] has more. Use coarser segments."


def unpooled_ctes(by: Sequence[str]) -> list[str]:
    """Return CTEs from duckboot_all to duckboot_rows, with every segment's rest made from copies of the rows."""
    segments = select(by, f"FROM {ALL}", grouped(by), _segment_limit())
    return [cte(SEGMENTS, segments, kept=True), copies_cte(by, SEGMENTS)]


def copies_cte(by: Sequence[str], segments: str) -> str:
    """Return the CTE duckboot_rows, which copies each row for every sample that `heterogeneity` needs it in.

    A row is in its own segment, in the overall group (`_overall`), and in each other segment's rest (`_rest`), which is
    all the rows outside that segment. Only the segments in the table `segments` get a rest here.
    """
    unlabelled = f"{ALL}.* EXCLUDE ({', '.join(by)})"
    labels = [f"segment.{column}" for column in by]
    parts = [
        select(["*", "false AS _overall", "false AS _rest"], f"FROM {ALL}"),
        select([unlabelled, "true AS _overall", "false AS _rest"], f"FROM {ALL}"),
        select(
            [unlabelled, *labels, "false AS _overall", "true AS _rest"],
            f"FROM {ALL}",
            f"JOIN {segments} AS segment ON NOT ({equal(ALL, 'segment', by)})",
        ),
    ]
    return cte("duckboot_rows", sql_fragments.union(parts), kept=False)


def rest_bucket_ctes(
    by: Sequence[str], units: Sequence[str], strata: Sequence[str], most: int, tuning: Tuning
) -> list[str]:
    """Return CTEs that end in duckboot_segments, which says how many buckets each segment's rest is pooled into.

    A segment's rest is all the rows outside it, which it is compared with. `_rest_buckets` is 0 if the rest is too
    small to gain from pooling, or if any unit is NULL or lies in two segments.
    """
    ctes, table, no_overlap = [], ALL, "true"
    if units:
        table, keys = "duckboot_members", [*by, "_arm", *strata, *units]
        ctes.append(cte(table, select(keys, f"FROM {ALL}", grouped(keys)), kept=True))
        known = none_null(units)
        no_overlap = f"(SELECT count(*) = count(DISTINCT ({', '.join(units)})) AND bool_and({known}) FROM {table})"
    strata_count = f"(SELECT count(DISTINCT ({', '.join(strata)}, 1)) FROM {table})" if strata else "1"
    counts = [*by, "count(*) AS _inside", "sum(count(*)) OVER () - count(*) AS _outside"]
    ctes.append(cte("duckboot_segment_sizes", select(counts, f"FROM {table}", grouped(by), _segment_limit())))
    buckets = sql_fragments.key(rest_buckets(no_overlap, strata_count, most, tuning))
    return [
        *ctes,
        cte(SEGMENTS, select([*by, f"{buckets} AS _rest_buckets"], "FROM duckboot_segment_sizes"), kept=True),
    ]


def rest_buckets(no_overlap: str, strata: str, most: int, tuning: Tuning) -> str:
    """Return SQL for the buckets of a segment's rest, or 0 for none, from the units `_inside` and `_outside` it.

    `no_overlap` is a condition that the two share no unit, and `strata` is SQL for the number of strata. The rest adds
    to the variance of their comparison in proportion to the segment's share of the units. So with that share, squared,
    of the `most` buckets, pooling adds no more noise than elsewhere.
    """
    # The powers of two are listed, since a warehouse's spelling of ceil(log2(x)) is too long for Spark to plan.
    doublings = max((most // FEWEST_REST_BUCKETS).bit_length(), 1)
    powers = [FEWEST_REST_BUCKETS << step for step in range(doublings)]
    cases = [f"WHEN _inside > {math.sqrt(power / most)}e0 * (_inside + _outside) THEN {2 * power}" for power in powers]
    needed = f"CASE {' '.join(reversed(cases))} ELSE {FEWEST_REST_BUCKETS} END"
    worth_pooling = f"least({tuning.units_in_rest_bucket} * {needed} * {strata}, {tuning.pooled_past})"
    return f"CASE WHEN {no_overlap} AND _outside > {worth_pooling} THEN {needed} ELSE 0 END"


def unpooled_segments() -> str:
    """Return a subquery for the segments whose rests have no buckets of their own."""
    return subquery(select(["*"], f"FROM {SEGMENTS}", "WHERE _rest_buckets = 0"))


def sides_query(by: Sequence[str], pools: bool) -> str:
    """Return a query for the rows of duckboot_groups, with a second row for each segment that stands for its rest.

    A segment's rest is all the rows outside it. Rows are joined to this table to get their group's id and number of
    buckets. With `pools`, a rest's row has the rest's own number of buckets, where it has one.
    """
    groups = select(["*", "false AS _rest"], "FROM duckboot_groups")
    columns = "duckboot_groups.*"
    if pools:
        columns += " REPLACE (CASE WHEN _rest_buckets > 0 THEN _rest_buckets ELSE _buckets END AS _buckets)"
    rests = select(
        [columns, "true AS _rest"],
        "FROM duckboot_groups",
        f"JOIN {SEGMENTS} ON {equal('duckboot_groups', SEGMENTS, by)}",
        "WHERE NOT _overall",
    )
    return sql_fragments.union([groups, rests])


def _segment_limit() -> str:
    return sql_fragments.limit_guard(limits.SEGMENTS, TOO_MANY)
