"""Small pieces of DuckDB's SQL that the cells are made with."""

from collections.abc import Sequence

from duckboot.cells.clauses import text_of
from duckboot.support.stopping import failure

_WHOLE_NUMBERS = "^(TINYINT|SMALLINT|INTEGER|BIGINT|U(TINYINT|SMALLINT|INTEGER))$"


def number(sql: str) -> str:
    return f"{sql}::DOUBLE"


def key(sql: str) -> str:
    """A whole number of 64 bits."""
    return f"{sql}::UBIGINT"


def text(sql: str) -> str:
    return f"{sql}::VARCHAR"


def hashed(sql: str) -> str:
    return f"hash({sql})"


def hashed_text(columns: Sequence[str]) -> str:
    """A hash that is the same whatever the width of the columns' types."""
    return hashed(text_of(columns))


def unit_key(units: Sequence[str]) -> str:
    """A hash that is the same whatever type holds the id."""
    sql = hashed_text(units)
    if len(units) == 1:
        is_whole = f"regexp_matches(typeof({units[0]}), '{_WHOLE_NUMBERS}')"
        sql = f"CASE WHEN {is_whole} THEN hash(TRY_CAST({units[0]} AS BIGINT)) ELSE {sql} END"
    return marked(sql)


def marked(sql: str) -> str:
    """The hash with its top bit set, which tells a unit's key from a bucket's number."""
    return f"({sql} | {key(str(1 << 63))})"


def group_key(by: Sequence[str]) -> str:
    """An id that depends on the group's values alone."""
    text = text_of(by) if by else "''"
    return f"md5_number_lower(coalesce({text}, chr(1)))"


def bucket(key: str, buckets: int | str) -> str:
    """The key modulo the number of buckets. For a power of two, a mask is much the faster."""
    if isinstance(buckets, int) and buckets.bit_count() == 1:
        return f"({key} & {buckets - 1})"
    return f"({key} % {buckets})"


def unique() -> str:
    """A value that no other row has."""
    return "hash(uuid())"


def list_of_one(sql: str) -> str:
    return f"[{sql}]"


def listed(sql: str) -> str:
    """An aggregate that lists the values."""
    return f"list({sql})"


def concatenated(sql: str) -> str:
    """An aggregate that joins lists."""
    return f"flatten(list({sql}))"


def record(**fields: str) -> str:
    return f"struct_pack({', '.join(f'{name} := {sql}' for name, sql in fields.items())})"


def union(queries: Sequence[str]) -> str:
    """A column that a query lacks is NULL in its rows."""
    return "\nUNION ALL BY NAME\n".join(queries)


def at_most(rows: int, message: str) -> str:
    """A last clause that stops the statement if its query gives more rows than this."""
    return f"QUALIFY CASE WHEN count(*) OVER () > {rows} THEN {failure(message)} ELSE true END"
