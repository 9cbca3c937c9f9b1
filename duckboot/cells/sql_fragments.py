"""Small expressions of DuckDB's SQL that cells are made with: casts, keys, buckets and limits."""

from collections.abc import Sequence

from duckboot.cells.clauses import text_of
from duckboot.support.sql_text import failure, struct_of, unless

_WHOLE_NUMBERS = "^(TINYINT|SMALLINT|INTEGER|BIGINT|U(TINYINT|SMALLINT|INTEGER))$"


def as_double(sql: str) -> str:
    return f"{sql}::DOUBLE"


def key(sql: str) -> str:
    """Return SQL that casts a value to the type of every key, a whole number of 64 bits."""
    return f"{sql}::UBIGINT"


def hashed_text(columns: Sequence[str]) -> str:
    """Return SQL for a hash of these columns, which is the same whatever the width of their types."""
    return f"hash({text_of(columns)})"


def unit_key(units: Sequence[str]) -> str:
    """Return SQL for a unit's key: a hash of its id, which is the same whatever type holds the id."""
    sql = hashed_text(units)
    if len(units) == 1:
        is_whole = f"regexp_matches(typeof({units[0]}), '{_WHOLE_NUMBERS}')"
        sql = f"CASE WHEN {is_whole} THEN hash(TRY_CAST({units[0]} AS BIGINT)) ELSE {sql} END"
    return as_unit_key(sql)


def as_unit_key(sql: str) -> str:
    """Return SQL for the hash with its top bit set, which tells a unit's key from a bucket's number."""
    return f"({sql} | {key(str(1 << 63))})"


def group_key(by: Sequence[str]) -> str:
    """Return SQL for a group's id, which depends on the group's values alone."""
    text = text_of(by) if by else "''"
    return f"md5_number_lower(coalesce({text}, chr(1)))"


def bucket(key: str, buckets: int | str) -> str:
    """Return SQL for the key modulo the number of buckets. For a power of two, a mask is much the faster."""
    if isinstance(buckets, int) and buckets.bit_count() == 1:
        return f"({key} & {buckets - 1})"
    return f"({key} % {buckets})"


def record(**fields: str) -> str:
    return struct_of(fields)


def union(queries: Sequence[str]) -> str:
    """Return the queries' rows together, by name. A column that a query lacks is NULL in its rows."""
    return "\nUNION ALL BY NAME\n".join(queries)


def limit_guard(rows: int, message: str) -> str:
    """Return a last clause that stops the statement, with the message, if its query gives more rows than this."""
    return "QUALIFY " + unless({f"count(*) OVER () > {rows}": failure(message)})
