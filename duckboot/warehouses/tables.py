"""A source in a warehouse: its table or query, its columns, and the rows that a request counts."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokens import TokenType

from duckboot.cells.clauses import where
from duckboot.cells.logs.column_ownership import conjuncts
from duckboot.cells.population import named
from duckboot.cells.printing import ROWS
from duckboot.metrics.groups import grouping, strata_sql
from duckboot.metrics.numbers import checked_amount, checked_covariate
from duckboot.metrics.plan import SOURCE
from duckboot.request.errors import DuckbootError, UsageError
from duckboot.request.spec import Spec
from duckboot.support.records import record
from duckboot.support.sql_text import identifier
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.sessions import Session
from duckboot.warehouses.translation import Operation, Translator
from duckboot.warehouses.values import TIMES, UNKNOWN, Relation, Value, constant, integer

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


@record
class WarehouseTable:
    """A table or query in a warehouse, with what is known of its columns."""

    dialect: Dialect
    sql: str  # fit to follow FROM and to take an alias
    types: Mapping[str, str] | None = None  # DuckDB's for each column, if there is a warehouse to ask
    is_stored: bool = False  # whether its rows are known to have addresses
    zone: str = ""  # the warehouse's, if some column has another
    declared: Mapping[str, str] = field(default_factory=dict)  # each column's type, as the warehouse writes it

    def find(self, name: str) -> str | None:
        """Return the column's name as the table spells it, ignoring case, or None if there is none."""
        if self.types is None or name in self.types:
            return name
        found = [each for each in self.types if each.lower() == name.lower()]
        if len(found) > 1:
            raise DuckbootError(f"Both {found[0]!r} and {found[1]!r} are columns. Write one of them exactly.")
        return found[0] if found else None

    def time_columns(self) -> list[str]:
        return [name for name in self.types or () if self.column(SOURCE, name).kind in TIMES]

    def column(self, alias: str, name: str) -> Value:
        """Return the named column under the table's alias, converted if it is not read as it is stored."""
        if (stored_name := self.find(name)) is None:
            near = get_close_matches(name, self.types or (), n=1, cutoff=0.5)
            cure = f"Did you mean {near[0]!r}?" if near else "Check its spelling, and that you may read it."
            raise DuckbootError(f"There is no column {name!r}. {cure}")
        sql, type_name = (
            f"{alias}.{self.dialect.identifier(stored_name)}",
            self.types[stored_name] if self.types else UNKNOWN,
        )
        declared = self.declared.get(stored_name, "")
        if type_name == _INSTANT:
            return Value(sql, "TIMESTAMP", declared=declared, is_zoned=True)
        if type_name == "TIMESTAMP WITH TIME ZONE":
            return Value(self.dialect.spell("in_session_zone", sql), type_name, declared=declared)
        if type_name not in _CONVERTED:
            return Value(sql, type_name, declared=declared)
        spelling, read_as = _CONVERTED[type_name]
        sql = self.dialect.spell(spelling, sql, self.dialect.string(self.zone))
        if type_name == _OWN_ZONE:
            return Value(sql, read_as, declared=re.sub(r"\('.*'\)|, '.*'", "", declared), is_zoned=True)
        return Value(sql, read_as, is_enum=type_name == _ENUM)


def describe_table(source: Any, option: str, dialect: Dialect, session: Session | None) -> WarehouseTable:
    """Return the table or query that `source` gives, with its columns' types if there is a session to ask."""
    sql = _source_sql(source, option, dialect)
    if session is None:
        return WarehouseTable(dialect, sql)
    declared = {name: _unwrapped(text) for name, text in _describe_columns(sql, session)}
    types = {name: _type(text, dialect) for name, text in declared.items()}
    is_named = not sql.startswith("(")
    if is_named and dialect.has("unmerged_engine"):
        _refuse_unmerged(sql, session)
    may_be_stored = is_named and dialect.has("is_stored")
    is_stored = may_be_stored and session.value(dialect.spell("is_stored", dialect.string(sql)))
    zone = session.value(dialect.spell("zone")) if _OWN_ZONE in types.values() else ""
    return WarehouseTable(dialect, sql, types, bool(is_stored), zone, declared)


def _refuse_unmerged(name: str, session: Session) -> None:
    """Refuse a table whose rows depend on whether the warehouse has merged them yet."""
    dialect, parts = session.dialect, exp.to_table(name, dialect=session.dialect.name)
    query = dialect.spell("unmerged_engine", dialect.string(parts.db), dialect.string(parts.name))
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
        describe = dialect.spell("describe", query, sql, kind="" if sql.startswith("(") else "TABLE")
        return [(name, text) for name, text, *_ in session.rows(describe)[1]]
    declared: dict[str, str] = {}  # a table's own types, which alone say how many places a numeric has
    if not sql.startswith("("):  # a star would need the right to read every column
        readable = session.rows(dialect.spell("readable_columns", dialect.string(sql)))[1]
        declared = {row[0]: row[1] for row in readable}
        query = f"SELECT {', '.join(map(dialect.identifier, declared)) or '*'} FROM {sql}"
    names = session.rows(f"{query} LIMIT 0")[0]
    quoted = map(dialect.identifier, names)
    types = ", ".join(f"{dialect.spell('typeof', f'blank.{name}')} AS {name}" for name in quoted)
    [row] = session.rows(f"SELECT {types} FROM (SELECT 1) AS one LEFT JOIN ({query} LIMIT 0) AS blank ON true")[1]
    types_found = zip(names, row, strict=True)
    return [
        (name, declared[name] if declared.get(name, "").startswith("numeric(") else text) for name, text in types_found
    ]


def _unwrapped(text: str) -> str:
    """Return a type without the wrappers that say how ClickHouse stores it."""
    wrapped = re.fullmatch(r"(?:LowCardinality|Nullable)\((.*)\)", text)
    return _unwrapped(wrapped[1]) if wrapped else text


def _type(text: str, dialect: Dialect) -> str:
    """Return DuckDB's type for one of the warehouse's, or one of the names above for a type that DuckDB lacks."""
    with suppress(SqlglotError):
        parsed = exp.DataType.build(text, dialect=dialect.name)
        type_name = _TYPES.get(parsed.this, _OTHER)
        if type_name == _DECIMAL and (digits := re.search(r"\((\d+), ?(\d+)\)", text)):
            return f"DECIMAL({min(int(digits[1]), 38)},{min(int(digits[2]), 38)})"
        if type_name == _INSTANT and "'" in text:  # as in DateTime('Asia/Tokyo')
            return _OWN_ZONE
        if type_name.endswith("ZONE") and not dialect.has("TIMESTAMPTZ"):  # its text is in the session's zone
            return _INSTANT
        return _OTHER if type_name in ("INTERVAL", "TIME") and not dialect.has("typeof") else type_name
    return _OTHER


# duckboot_rows in a warehouse: the rows that count, with all of the user's text evaluated.


CLOCK = ("current_date", "current_timestamp")  # which DuckDB parses as columns


@dataclass
class WarehousePopulation:
    """Writes the warehouse's SQL for the rows of one source that `where` picks. `binder.py` extends it to logs."""

    spec: Spec
    source: WarehouseTable
    operations: list[Operation] = field(default_factory=list)  # those that its SQL has needed so far

    @property
    def dialect(self) -> Dialect:
        return self.source.dialect

    def rows(self, inputs: Mapping[str, str], extra: Mapping[str, Value] | None = None) -> Relation:
        """Return the CTE duckboot_rows, with each row's groups, unit, arm and inputs.

        `_draw` is a hash of the row's position, which stands in for a random number. `inputs` maps DuckDB's SQL over a
        source row to a column's name. `extra` has columns that are already translated.
        """
        draw = integer(self.dialect.spell("stored_draw" if self.source.is_stored else "draw", SOURCE))
        columns = self._columns(inputs) | {"_draw": draw, **(extra or {})}
        conditions = [self._translated.condition(each).sql for each in conjuncts(self.spec.population.where)]
        clauses = [f"FROM {self.source.sql} AS {SOURCE}", where([*conditions, *self._frequency_conditions()])]
        return Relation(ROWS, columns, clauses, mode="inlined")

    def whole_source(self) -> Relation:
        """Return a CTE with the unit, the stratum and the `_frequency` of every row, even if `where` drops it."""
        frequency = self.spec.sampling.frequency
        unfiltered = replace(self, spec=self.spec.changed(where=None, by=()))
        return replace(
            unfiltered.rows({_as_double(frequency) if frequency else "1": "_frequency"}), name="duckboot_all"
        )

    def last_look(self) -> int | None:
        """Return the latest daily look, or None if the test is not sequential."""
        return None

    def _columns(self, inputs: Mapping[str, str]) -> dict[str, Value]:
        """Return, by generated name, a row's groups, unit, strata, arm and inputs."""
        spec = self.spec
        columns = dict(zip(named("by", spec.population.by), map(self._group, spec.population.by), strict=True))
        for role, texts in {"unit": tuple(map(identifier, spec.sampling.unit)), "stratum": strata_sql(spec)}.items():
            columns |= dict(zip(named(role, texts), map(self._unit_value, texts), strict=True))
        if spec.population.variant:
            columns["_arm"] = self._unit_value(identifier(spec.population.variant))
        covariates = set(map(checked_covariate, spec.inference.covariates))
        frequency = spec.sampling.frequency
        for sql, name in inputs.items():
            if frequency and sql == checked_amount("frequency", frequency):  # which is checked once it has been sent
                sql = _as_double(frequency)
            columns[name] = self._unit_value(sql) if sql in covariates else self._translated(sql)
        return columns

    def _frequency_conditions(self) -> list[str]:
        frequency = self.spec.sampling.frequency
        return [self._translated(f"{_as_double(frequency)} IS DISTINCT FROM 0").sql] if frequency else []

    @property
    def _translated(self) -> Translator:
        return Translator(self.dialect, self._column, self.operations)

    def _group(self, by: str) -> Value:
        return self._unit_value(grouping(self.spec, by).sql)

    def _unit_value(self, sql: str) -> Value:
        """Return an expression that a unit must have even without events, such as its group or its arm."""
        return self._translated(sql)

    def _column(self, path: list[str]) -> Value:
        """Return the value of a column that the user named."""
        if path[0].lower() in CLOCK:
            return constant(path[0], self.dialect)
        if len(path) > 1:
            raise DuckbootError(f"Write columns without a table's name or a field, so not as {'.'.join(path)}.")
        return self.source.column(SOURCE, path[0])


def _as_double(column: str) -> str:
    return f"TRY_CAST({identifier(column)} AS DOUBLE)"
