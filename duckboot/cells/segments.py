"""With `heterogeneity`: each segment, the rest beside it, and the whole.

A rest serves only its segment's gap, and is mostly far the larger of the two. If it shares no unit with the segment, a
few buckets of its own are enough. Where the cells are plain sums, those buckets are added up from the other segments'.
Any other rest is made from copies of its rows.
"""

from collections.abc import Sequence

from duckboot.cells import spellings
from duckboot.cells.clauses import cte, equal, grouped, select, subquery
from duckboot.request import limits

ALL, SEGMENTS = "duckboot_all", "duckboot_segments"
_FEWEST_BUCKETS = 256
_UNITS_IN_A_BUCKET = 4  # on average over the rest's arms together, below which buckets would save little
SMALLEST_POOLED_REST = _FEWEST_BUCKETS * _UNITS_IN_A_BUCKET


def copied(by: Sequence[str]) -> list[str]:
    """CTEs that end in duckboot_rows, with every rest made from copies."""
    segments = select(by, f"FROM {ALL}", grouped(by), _few())
    return [cte(SEGMENTS, segments, True), copies(by, SEGMENTS)]


def copies(by: Sequence[str], segments: str) -> str:
    """duckboot_rows: each row in its own segment, in the whole, and in the rest of each other of these `segments`."""
    others = f"{ALL}.* EXCLUDE ({', '.join(by)})"
    labels = [f"segment.{each}" for each in by]
    parts = [
        select(["*", "false AS _overall", "false AS _rest"], f"FROM {ALL}"),
        select([others, "true AS _overall", "false AS _rest"], f"FROM {ALL}"),
        select(
            [others, *labels, "false AS _overall", "true AS _rest"],
            f"FROM {ALL}",
            f"JOIN {segments} AS segment ON NOT ({equal(ALL, 'segment', by)})",
        ),
    ]
    return cte("duckboot_rows", spellings.union(parts), False)


def sized(by: Sequence[str], units: Sequence[str], strata: Sequence[str], most: int, limit: int) -> list[str]:
    """CTEs that end in duckboot_segments, whose `_rest_buckets` is 0 unless the rest has buckets of its own.

    A rest's part in the variance of the gap is the segment's share of the units. So with that share, squared, of the
    `most` buckets, pooling adds no more noise than elsewhere. A rest of over `limit` units is always pooled.
    """
    ctes, table, apart = [], ALL, "true"
    if units:
        table, keys = "duckboot_members", [*by, "_arm", *strata, *units]
        ctes.append(cte(table, select(keys, f"FROM {ALL}", grouped(keys)), True))
        known = " AND ".join(f"{each} IS NOT NULL" for each in units)
        apart = f"(SELECT count(*) = count(DISTINCT ({', '.join(units)})) AND bool_and({known}) FROM {table})"
    kinds = f"(SELECT count(DISTINCT ({', '.join(strata)}, 1)) FROM {table})" if strata else "1"
    counts = [*by, "count(*) AS _inside", "sum(count(*)) OVER () - count(*) AS _outside"]
    ctes.append(cte("duckboot_segment_sizes", select(counts, f"FROM {table}", grouped(by), _few())))
    needed = f"greatest({_FEWEST_BUCKETS}, 2 ** ceil(log2({most} * (_inside / (_inside + _outside)) ** 2)))"
    pooled = f"{apart} AND _outside > least({_UNITS_IN_A_BUCKET} * {needed} * {kinds}, {limit})"
    buckets = spellings.key(f"CASE WHEN {pooled} THEN {needed} ELSE 0 END")
    return [*ctes, cte(SEGMENTS, select([*by, f"{buckets} AS _rest_buckets"], "FROM duckboot_segment_sizes"), True)]


def unpooled() -> str:
    """The segments whose rests have no buckets of their own."""
    return subquery(select(["*"], f"FROM {SEGMENTS}", "WHERE _rest_buckets = 0"))


def sides(by: Sequence[str], pools: bool) -> str:
    """duckboot_groups, with a row for each segment and one for its rest."""
    own = select(["*", "false AS _rest"], "FROM duckboot_groups")
    buckets = "CASE WHEN _rest_buckets > 0 THEN _rest_buckets ELSE _buckets END AS _buckets"
    rests = select(
        ["duckboot_groups.*" + f" REPLACE ({buckets})" * pools, "true AS _rest"],
        "FROM duckboot_groups",
        f"JOIN {SEGMENTS} ON {equal('duckboot_groups', SEGMENTS, by)}",
        "WHERE NOT _overall",
    )
    return spellings.union([own, rests])


def _few() -> str:
    too_many = f"[[heterogeneity]] takes up to {limits.SEGMENTS} segments, and [[by]] has more. Use coarser segments."
    return spellings.at_most(limits.SEGMENTS, too_many)
