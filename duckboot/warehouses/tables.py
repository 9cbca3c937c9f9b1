"""A source in a warehouse: a table's name or one SELECT, in the warehouse's own SQL, and its columns."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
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
    **dict.fromkeys([Type.TIMESTAMP, Type.TIMESTAMPNTZ, Type.DATETIME, Type.DATETIME64], "TIMESTAMP"),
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
    _OTHER: ("VARCHAR", "VARCHAR"),
}
_WRITING = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock)


@dataclass(frozen=True)
class Table:
    dialect: Dialect
    sql: str  # fit to follow FROM and to take an alias
    types: Mapping[str, str] | None = None  # DuckDB's for each column, if there is a warehouse to ask
    is_stored: bool = False  # whether its rows are known to have addresses
    zone: str = ""  # the warehouse's, if some column has another

    def find(self, name: str) -> str | None:
        """The column of that name, in any case."""
        if self.types is None or name in self.types:
            return name
        found = [each for each in self.types if each.lower() == name.lower()]
        if found[1:]:
            raise DuckbootError(f"Both {found[0]!r} and {found[1]!r} are columns. Write one of them exactly.")
        return found[0] if found else None

    def column(self, alias: str, name: str) -> Value:
        if (found := self.find(name)) is None:
            near = get_close_matches(name, self.types or (), n=1, cutoff=0.5)
            cure = f"Did you mean {near[0]!r}?" if near else "Check its spelling."
            raise DuckbootError(f"There is no column {name!r}. {cure}")
        sql, type_name = f"{alias}.{self.dialect.identifier(found)}", self.types[found] if self.types else UNKNOWN
        if type_name not in _CONVERTED:
            return Value(sql, type_name)
        spelling, type_name = _CONVERTED[type_name]
        return Value(self.dialect.spelt(spelling, sql, self.dialect.string(self.zone)), type_name)


def table(source: Any, option: str, dialect: Dialect, session: Session | None) -> Table:
    sql = _checked(source, option, dialect)
    if session is None:
        return Table(dialect, sql)
    types = {name: _type(text, dialect) for name, text in _described(sql, session)}
    may_be_stored = not sql.startswith("(") and dialect.has("is_stored")
    is_stored = may_be_stored and session.value(dialect.spelt("is_stored", dialect.string(sql)))
    zone = session.value(dialect.spelt("zone")) if _OWN_ZONE in types.values() else ""
    return Table(dialect, sql, types, bool(is_stored), zone)


def _checked(source: Any, option: str, dialect: Dialect) -> str:
    """The text itself goes to the warehouse, so sqlglot need not be able to write all that it can read."""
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


def _described(sql: str, session: Session) -> list[tuple[str, str]]:
    """Each column's name and type, as the warehouse writes them. Drivers each have their own codes for types."""
    dialect, query = session.dialect, f"SELECT * FROM {sql} AS duckboot_source"
    if dialect.has("describe"):
        describe = dialect.spelt("describe", query, sql, kind="" if sql.startswith("(") else "TABLE")
        return [(name, text) for name, text, *_ in session.rows(describe)[1]]
    names = session.rows(f"{query} LIMIT 0")[0]
    quoted = map(dialect.identifier, names)
    types = ", ".join(f"{dialect.spelt('typeof', f'blank.{name}')} AS {name}" for name in quoted)
    [row] = session.rows(f"SELECT {types} FROM (SELECT 1) AS one LEFT JOIN ({query} LIMIT 0) AS blank ON true")[1]
    return list(zip(names, row, strict=True))


def _type(text: str, dialect: Dialect) -> str:
    with suppress(SqlglotError):
        parsed = exp.DataType.build(text, dialect=dialect.name)
        while parsed.this == Type.LOWCARDINALITY:
            parsed = parsed.expressions[0]
        found = _TYPES.get(parsed.this, _OTHER)
        if found == "TIMESTAMP" and "'" in text:  # as in DateTime('Asia/Tokyo')
            return _OWN_ZONE
        if found.endswith("ZONE") and not dialect.has("TIMESTAMPTZ"):  # its text is in the session's zone
            return "TIMESTAMP"
        return _OTHER if found in ("INTERVAL", "TIME") and not dialect.has("typeof") else found
    return _OTHER
