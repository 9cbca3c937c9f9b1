"""Sources that DuckDB already knows: the names of tables, views and CTEs, and queries."""

import re
from contextlib import suppress

import duckdb

from duckboot.request.errors import UsageError
from duckboot.sources.source import Source
from duckboot.support import private
from duckboot.support.quoting import identifier, literal
from duckboot.support.versions import unguarded_stream

_OPENING = re.compile(r"(?:[\s(]|--[^\n]*+|/\*.*?\*/)*+(?:select|with|from|values|table|unpivot)[\s(*'\"]", re.I | re.S)
_STATEMENT = re.compile(
    r"\s*(?:(?:create|drop|alter|insert|delete|copy|attach|pragma|pivot|truncate|update)\s+\S+\s+\S|[^\"]*;)", re.I
)
_PART = r'"(?:[^"]|"")+"|[^."]+'
_ONE_SELECT = "source must be a table, a file or one SELECT query, with no other statement."


def is_query(text: str) -> bool:
    return bool(_OPENING.match(text))


def unwrapped(text: str) -> str:
    """What may follow FROM, as dbt writes a source: a path in single quotes, or the call of a table function."""
    if re.fullmatch(r"\s*'(?:[^']|'')+'\s*", text):
        return text.strip()[1:-1].replace("''", "'")
    return f"FROM {text}" if re.fullmatch(r"\s*\w+\(.*\)\s*", text, re.S) and not is_query(text) else text


def table(text: str) -> Source:
    """A name with up to two qualifiers, each in double quotes or not."""
    if _STATEMENT.match(text):
        raise UsageError(f"{_ONE_SELECT} If {text[:60]!r} is a table's name, put it in double quotes.")
    text = text.strip()
    parts = re.findall(_PART, text) if re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART})){{0,2}}", text) else None
    if parts is None:
        return Source(identifier(text))
    return Source(".".join(part if part[0] == '"' else identifier(part) for part in parts))


def exists(name: str, connection: duckdb.DuckDBPyConnection) -> bool:
    sql = f"SELECT 1 FROM information_schema.tables WHERE lower(table_name) = lower({literal(name.split('.')[-1])})"
    return bool(connection.execute(sql).fetchall())


def check_streams(text: str, connection: duckdb.DuckDBPyConnection) -> None:
    if stream := unguarded_stream(connection, text):
        raise UsageError(
            f"{stream!r} is a stream, which can be read only once, and DuckDB 1.5 would lose some of its rows. "
            "Open it again, and give the reader itself as the source, or register its read_all()."
        )


def query(text: str) -> Source:
    """One SELECT, which is parsed alone first so that it cannot break out of its brackets."""
    fields = "tree ->> 'error_type', tree ->> 'error_message', json_array_length(tree, 'statements'), tree"
    with private.cursor() as cursor:
        parse = f"SELECT {fields} FROM (SELECT json_serialize_sql({literal(text)}) AS tree)"
        [(fault, message, statements, tree)] = cursor.execute(parse).fetchall()
    if fault == "parser":
        raise UsageError(f"The source query cannot be parsed: {message}.")
    if statements != 1 or re.search(r'"type":"(?:INSERT|UPDATE|DELETE|MERGE|COPY)\w*_NODE"', tree):
        raise UsageError(_ONE_SELECT)
    # A final semicolon cannot stand in brackets.
    return Source(f"query({literal(text)})" if ";" in text else f"(\n{text.strip()}\n)", rescan=False)


def strings(text: str) -> list[str]:
    """The quoted strings of a query, some of which may be paths."""
    found = []
    with suppress(duckdb.Error):
        data = text.encode()
        for start, _ in duckdb.tokenize(text):
            if quoted := re.match(rb"""(['"])((?:\1\1|(?!\1).)*)\1""", data[start:]):
                found.append(quoted[2].replace(quoted[1] * 2, quoted[1]).decode())
    return found
