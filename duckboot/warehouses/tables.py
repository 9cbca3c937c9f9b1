"""A source in a warehouse: a table's name or one SELECT, in the warehouse's own SQL, and its columns."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import TokenType

from duckboot.request.errors import DuckbootError, UsageError
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.sessions import Session
from duckboot.warehouses.values import UNKNOWN, Value

Type = exp.DataType.Type
_OTHER, _OWN_ZONE, _DECIMAL = "OTHER", "TIMESTAMP IN A ZONE OF ITS OWN", "DECIMAL(38,6)"
_INSTANT, _ENUM = "TIMESTAMP IN THE WAREHOUSE'S ZONE", "ENUM"
_TYPES = {
    Type.BOOLEAN: "BOOLEAN",
    **dict.fromkeys(exp.DataType.INTEGER_TYPES - {Type.BIT}, "HUGEINT"),
    **dict.fromkeys([Type.TINYINT, Type.UTINYINT, Type.SMALLINT, Type.USMALLINT, Type.INT], "INTEGER"),
    **dict.fromkeys([Type.UINT, Type.BIGINT], "BIGINT"),
    Type.UBIGINT: "UBIGINT",
    **dict.fromkeys([Type.DECIMAL, Type.DECIMAL32, Type.DECIMAL64, Type.DECIMAL128, Type.DECIMAL256], _DECIMAL),
    Type.FLOAT: "FLOAT",
    Type.DOUBLE: "DOUBLE",
    **dict.fromkeys([Type.DATE, Type.DATE32], "DATE"),
    **dict.fromkeys([Type.TIMESTAMP, Type.TIMESTAMPNTZ], "TIMESTAMP"),
    **dict.fromkeys([Type.DATETIME, Type.DATETIME64], _INSTANT),
    **dict.fromkeys([Type.ENUM, Type.ENUM8, Type.ENUM16], _ENUM),
    Type.TIMESTAMPTZ: "TIMESTAMP WITH TIME ZONE",
    Type.INTERVAL: "INTERVAL",
    Type.TIME: "TIME",
    Type.UUID: "UUID",
    Type.MONEY: "MONEY",
}
# Those that are not read as they are stored: the spelling that reads one, and DuckDB's type for it.
_CONVERTED = {
    "FLOAT": ("DOUBLE", "FLOAT"),
    "INTERVAL": ("epoch", "INTERVAL"),
    "TIME": ("VARCHAR", "TIME"),
    "UUID": ("VARCHAR", "UUID"),
    "MONEY": ("money", _DECIMAL),
    _OWN_ZONE: ("in_zone", "TIMESTAMP"),
    _ENUM: ("VARCHAR", "VARCHAR"),
    _OTHER: ("VARCHAR", "VARCHAR"),
}
_WRITING = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock)


@dataclass(frozen=True)
class Table:
    """A table or query in a warehouse, with what is known of its columns."""

    dialect: Dialect
    sql: str  # fit to follow FROM and to take an alias
    types: Mapping[str, str] | None = None  # DuckDB's for each column, if there is a warehouse to ask
    is_stored: bool = False  # whether its rows are known to have addresses
    zone: str = ""  # the warehouse's, if some column has another
    declared: Mapping[str, str] = field(default_factory=dict)  # each column's type, as the warehouse writes it

    def find(self, name: str) -> str | None:
        """Return the column's name as the table spells it, in whatever case it was asked for, or None if there is none."""
        if self.types is None or name in self.types:
            return name
        found = [each for each in self.types if each.lower() == name.lower()]
        if len(found) > 1:
            raise DuckbootError(f"Both {found[0]!r} and {found[1]!r} are columns. Write one of them exactly.")
        return found[0] if found else None

    def column(self, alias: str, name: str) -> Value:
        """Return the named column under the table's alias, converted if it is not read as it is stored."""
        if (found := self.find(name)) is None:
            near = get_close_matches(name, self.types or (), n=1, cutoff=0.5)
            cure = f"Did you mean {near[0]!r}?" if near else "Check its spelling, and that you may read it."
            raise DuckbootError(f"There is no column {name!r}. {cure}")
        sql, type_name = f"{alias}.{self.dialect.identifier(found)}", self.types[found] if self.types else UNKNOWN
        declared = self.declared.get(found, "")
        if type_name == _INSTANT:
            return Value(sql, "TIMESTAMP", declared=declared, is_zoned=True)
        if type_name not in _CONVERTED:
            return Value(sql, type_name, declared=declared)
        spelling, read_as = _CONVERTED[type_name]
        sql = self.dialect.spelt(spelling, sql, self.dialect.string(self.zone))
        if type_name == _OWN_ZONE:
            return Value(sql, read_as, declared=re.sub(r"\('.*'\)|, '.*'", "", declared), is_zoned=True)
        return Value(sql, read_as, is_enum=type_name == _ENUM)


def table(source: Any, option: str, dialect: Dialect, session: Session | None) -> Table:
    """Return the table or query that `source` gives, with its columns' types if there is a session to ask."""
    sql = _source_sql(source, option, dialect)
    if session is None:
        return Table(dialect, sql)
    declared = {name: _unwrapped(text) for name, text in _describe_columns(sql, session)}
    types = {name: _type(text, dialect) for name, text in declared.items()}
    is_named = not sql.startswith("(")
    if is_named and dialect.has("unmerged_engine"):
        _refuse_unmerged(sql, session)
    may_be_stored = is_named and dialect.has("is_stored")
    is_stored = may_be_stored and session.value(dialect.spelt("is_stored", dialect.string(sql)))
    zone = session.value(dialect.spelt("zone")) if _OWN_ZONE in types.values() else ""
    return Table(dialect, sql, types, bool(is_stored), zone, declared)


def _refuse_unmerged(name: str, session: Session) -> None:
    """Refuse a table whose rows depend on whether the warehouse has merged them yet."""
    dialect, parts = session.dialect, exp.to_table(name, dialect=session.dialect.name)
    query = dialect.spelt("unmerged_engine", dialect.string(parts.db), dialect.string(parts.name))
    for (engine,) in session.rows(query)[1]:
        raise DuckbootError(
            f"{name} is a {engine}, so it may hold several versions of a row. In place of its name, give the query "
            f"SELECT * FROM {name} FINAL, or leave FINAL out of that to count every version."
        )


def _source_sql(source: Any, option: str, dialect: Dialect) -> str:
    """Return the source as SQL that can follow FROM, and refuse anything but a table's name or one read-only SELECT.

    The user's own text goes to the warehouse, so sqlglot need not be able to write all that it can read.
    """
    rule = f"In a warehouse, {option} must be a table's name or one SELECT, in {dialect.name}'s SQL"
    if not isinstance(source, str):
        raise UsageError(f"{rule}, not a {type(source).__name__}.")
    try:
        tokens = sqlglot.tokenize(source, dialect.name)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        text = source[tokens[0].start : tokens[-1].end + 1] if tokens else ""
        if all(each.token_type == TokenType.DOT for each in tokens[1::2]) and len(tokens) in (1, 3, 5):
            exp.to_table(text, dialect=dialect.name)
            if all(each.token_type == TokenType.IDENTIFIER or each.text.isidentifier() for each in tokens[::2]):
                return text
        if tokens and tokens[0].token_type in (TokenType.SELECT, TokenType.WITH, TokenType.L_PAREN):
            [query, *others] = sqlglot.parse(text, dialect.name)
            if not others and isinstance(query, exp.Query) and not query.find(*_WRITING):
                return f"(\n{text}\n)"
    except SqlglotError:
        raise UsageError(f"{rule}, and this cannot be parsed. Mend it, or make it a view there.") from None
    raise UsageError(f"{rule}, with no other statement.")


def _describe_columns(sql: str, session: Session) -> list[tuple[str, str]]:
    """Return each column's name and type as the server writes them, since each driver has its own codes for types."""
    dialect, query = session.dialect, f"SELECT * FROM {sql} AS duckboot_source"
    if dialect.has("describe"):
        describe = dialect.spelt("describe", query, sql, kind="" if sql.startswith("(") else "TABLE")
        return [(name, text) for name, text, *_ in session.rows(describe)[1]]
    if not sql.startswith("("):  # a star would need the right to read every column
        readable = session.rows(dialect.spelt("readable_columns", dialect.string(sql)))[1]
        query = f"SELECT {', '.join(dialect.identifier(name) for (name,) in readable) or '*'} FROM {sql}"
    names = session.rows(f"{query} LIMIT 0")[0]
    quoted = map(dialect.identifier, names)
    types = ", ".join(f"{dialect.spelt('typeof', f'blank.{name}')} AS {name}" for name in quoted)
    [row] = session.rows(f"SELECT {types} FROM (SELECT 1) AS one LEFT JOIN ({query} LIMIT 0) AS blank ON true")[1]
    return list(zip(names, row, strict=True))


def _unwrapped(text: str) -> str:
    """Return a type without the wrappers that say how ClickHouse stores it."""
    wrapped = re.fullmatch(r"(?:LowCardinality|Nullable)\((.*)\)", text)
    return _unwrapped(wrapped[1]) if wrapped else text


def _type(text: str, dialect: Dialect) -> str:
    """Return DuckDB's type for one of the warehouse's, or one of the names above for a type that DuckDB lacks."""
    with suppress(SqlglotError):
        parsed = exp.DataType.build(text, dialect=dialect.name)
        found = _TYPES.get(parsed.this, _OTHER)
        if found == _DECIMAL and (digits := re.search(r"\((\d+), ?(\d+)\)", text)):
            return f"DECIMAL({min(int(digits[1]), 38)},{min(int(digits[2]), 38)})"
        if found == _INSTANT and "'" in text:  # as in DateTime('Asia/Tokyo')
            return _OWN_ZONE
        if found.endswith("ZONE") and not dialect.has("TIMESTAMPTZ"):  # its text is in the session's zone
            return _INSTANT
        return _OTHER if found in ("INTERVAL", "TIME") and not dialect.has("typeof") else found
    return _OTHER
