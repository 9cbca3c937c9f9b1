"""The SQL that engines spell differently. The printer takes all of it from a dialect."""

from collections.abc import Sequence

from duckboot.cells.calendars import moment
from duckboot.cells.clauses import text_of
from duckboot.support.stopping import failure

_WHOLE_NUMBERS = "^(TINYINT|SMALLINT|INTEGER|BIGINT|U(TINYINT|SMALLINT|INTEGER))$"


class Dialect:
    """DuckDB's spellings. Another engine's dialect overrides those that it lacks."""

    def number(self, sql: str) -> str:
        return f"{sql}::DOUBLE"

    def key(self, sql: str) -> str:
        """A whole number of 64 bits."""
        return f"{sql}::UBIGINT"

    def text(self, sql: str) -> str:
        return f"{sql}::VARCHAR"

    def hashed(self, sql: str) -> str:
        return f"hash({sql})"

    def hashed_text(self, columns: Sequence[str]) -> str:
        """A hash that is the same whatever the width of the columns' types."""
        return self.hashed(text_of(columns))

    def unit_key(self, units: Sequence[str]) -> str:
        """A hash that is the same whatever type holds the id."""
        hashed = self.hashed_text(units)
        if len(units) == 1:
            is_whole = f"regexp_matches(typeof({units[0]}), '{_WHOLE_NUMBERS}')"
            hashed = f"CASE WHEN {is_whole} THEN hash(TRY_CAST({units[0]} AS BIGINT)) ELSE {hashed} END"
        return self.marked(hashed)

    def marked(self, hashed: str) -> str:
        """The hash with its top bit set, which tells a unit's key from a bucket's number."""
        return f"({hashed} | {self.key(str(1 << 63))})"

    def group_key(self, by: Sequence[str]) -> str:
        """An id that depends on the group's values alone."""
        text = text_of(by) if by else "''"
        return f"md5_number_lower(coalesce({text}, chr(1)))"

    def bucket(self, key: str, buckets: int | str) -> str:
        """The key modulo the number of buckets. For a power of two, a mask is much the faster."""
        if isinstance(buckets, int) and buckets.bit_count() == 1:
            return f"({key} & {buckets - 1})"
        return f"({key} % {buckets})"

    def unique(self) -> str:
        """A value that no other row has."""
        return "hash(uuid())"

    def moment(self, column: str, any_type: bool) -> str:
        return moment(column, any_type)

    def list_of_one(self, sql: str) -> str:
        return f"[{sql}]"

    def listed(self, sql: str) -> str:
        """An aggregate that lists the values."""
        return f"list({sql})"

    def concatenated(self, sql: str) -> str:
        """An aggregate that joins lists."""
        return f"flatten(list({sql}))"

    def record(self, **fields: str) -> str:
        return f"struct_pack({', '.join(f'{name} := {sql}' for name, sql in fields.items())})"

    def union(self, queries: Sequence[str]) -> str:
        """A column that a query lacks is NULL in its rows."""
        return "\nUNION ALL BY NAME\n".join(queries)

    def at_most(self, rows: int, message: str) -> str:
        """A last clause that stops the statement if its query gives more rows than this."""
        return f"QUALIFY CASE WHEN count(*) OVER () > {rows} THEN {failure(message)} ELSE true END"


DUCKDB = Dialect()
