"""What a source is, and the sources that DuckDB already knows: tables, views and CTEs by name, and queries."""

import re
from contextlib import suppress

import duckdb

from duckboot.notes import Note
from duckboot.request.errors import UsageError
from duckboot.support import private
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal
from duckboot.support.versions import unguarded_stream

_QUERY_OPENING = re.compile(
    r"(?:[\s(]|--[^\n]*+|/\*.*?\*/)*+(?:select|with|from|values|table|unpivot)[\s(*'\"]", re.I | re.S
)
_OTHER_STATEMENT = re.compile(
    r"\s*(?:(?:create|drop|alter|insert|delete|copy|attach|pragma|pivot|truncate|update)\s+\S+\s+\S|[^\"]*;)", re.I
)
_NAME_PART = r'"(?:[^"]|"")+"|[^."]+'
_ONE_SELECT = "source must be a table, a file or one SELECT query, with no other statement."


@record
class Source:
    """Something that SQL can select from, with what is known of its rows before they are read."""

    sql: str  # fit to follow FROM and to take an alias
    rescan: bool = True  # whether reading it twice is cheaper than keeping its rows
    position: str | None = None  # a column, left out of `*` or named duckboot_*, that numbers the rows from 0
    rows: int | None = None  # the number of rows, where that is known for free
    likely_rows: int | None = None  # a guess at it, on which only speed may depend
    is_joint: bool = False  # whether it is large, and its groups will be resampled from shared buckets anyway
    notes: tuple[Note, ...] = ()  # what the reader did that the user should know
    # A file's columns whose type may depend on their being keys, each with whether it was read as one.
    key_sensitive: tuple[tuple[str, bool], ...] = ()
    columns: tuple[str, ...] | None = None  # their names, where those are known for free
    query: str | None = None  # the user's own text, if it is a query
    numbers: frozenset[str] = frozenset()  # the columns, in lower case, that are known to hold numbers
    copy_of: "Source | None" = None  # what the user gave, if these rows are a passing copy of it

    def suits_keys(self, keys: frozenset[str]) -> bool:
        """Return whether reading the source again, with these columns as its keys, would give it the same types."""
        return all((column in keys) == was_key for column, was_key in self.key_sensitive)


def is_query(text: str) -> bool:
    """Return whether the text starts like a query, after any comments and brackets."""
    return bool(_QUERY_OPENING.match(text))


def unwrapped(text: str) -> str:
    """Return a path in single quotes as the bare path, and a table function's call as a query; other text as it is.

    Both forms may follow FROM, and they are how dbt writes an external source.
    """
    if re.fullmatch(r"\s*'(?:[^']|'')+'\s*", text):
        return text.strip()[1:-1].replace("''", "'")
    return f"FROM {text}" if re.fullmatch(r"\s*\w+\(.*\)\s*", text, re.S) and not is_query(text) else text


def table(text: str) -> Source:
    """Return the source for the name of a table, view or CTE, with up to two qualifiers, each quoted or not."""
    if _OTHER_STATEMENT.match(text):
        raise UsageError(f"{_ONE_SELECT} If {text[:60]!r} is a table's name, put it in double quotes.")
    text = text.strip()
    if not re.fullmatch(rf"(?:{_NAME_PART})(?:\.(?:{_NAME_PART})){{0,2}}", text):
        return Source(identifier(text))
    parts = re.findall(_NAME_PART, text)
    return Source(".".join(part if part[0] == '"' else identifier(part) for part in parts))


def exists(name: str, connection: duckdb.DuckDBPyConnection) -> bool:
    """Return whether the connection has a table or view whose name is the last part of this one, in any schema."""
    sql = f"SELECT 1 FROM information_schema.tables WHERE lower(table_name) = lower({literal(name.split('.')[-1])})"
    return bool(connection.execute(sql).fetchall())


def check_streams(text: str, connection: duckdb.DuckDBPyConnection) -> None:
    """Raise an error if the SQL reads a registered Arrow stream, which DuckDB 1.5 would silently read in part."""
    if stream := unguarded_stream(connection, text):
        raise UsageError(
            f"{stream!r} is a stream, which can be read only once, and DuckDB 1.5 would lose some of its rows. "
            "Open it again, and give the reader itself as the source, or register its read_all()."
        )


def query(text: str) -> Source:
    """Return the source for one SELECT query. It is parsed alone first, so that it cannot break out of its brackets."""
    fields = "tree ->> 'error_type', tree ->> 'error_message', json_array_length(tree, 'statements'), tree"
    with private.cursor() as cursor:
        parse = f"SELECT {fields} FROM (SELECT json_serialize_sql({literal(text)}) AS tree)"
        [(error_type, message, statements, tree)] = cursor.execute(parse).fetchall()
    if error_type == "parser":
        raise UsageError(f"The source query cannot be parsed: {message}.")
    if statements != 1 or re.search(r'"type":"(?:INSERT|UPDATE|DELETE|MERGE|COPY)\w*_NODE"', tree):
        raise UsageError(_ONE_SELECT)
    # A final semicolon cannot stand in brackets.
    return Source(f"query({literal(text)})" if ";" in text else f"(\n{text.strip()}\n)", rescan=False, query=text)


def strings(text: str) -> list[str]:
    """Return the quoted strings and quoted names in a SQL text, without their quotes. Some may be paths."""
    found = []
    with suppress(duckdb.Error):
        data = text.encode()
        for start, _ in duckdb.tokenize(text):
            if quoted := re.match(rb"""(['"])((?:\1\1|(?!\1).)*)\1""", data[start:]):
                found.append(quoted[2].replace(quoted[1] * 2, quoted[1]).decode())
    return found
