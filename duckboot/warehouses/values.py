"""Typed expressions in a warehouse's SQL, and the named steps and statements that are made of them."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Literal

import duckdb
import pyarrow as pa

from duckboot.cells.clauses import grouped, select, statement, subquery
from duckboot.request.errors import UsageError
from duckboot.support import private
from duckboot.support.records import record
from duckboot.warehouses.dialects import Dialect

UNKNOWN = "UNKNOWN"  # the type of a column where there is no warehouse to ask
NUMBERS = ("INTEGER", "DECIMAL", "FLOAT", "DOUBLE")
TIMES = ("DATE", "TIMESTAMP", "TIMESTAMPTZ")
CURE = "Work it out in a query, which is the warehouse's own SQL, and give that as the source."


def kind_of(type_name: str) -> str:
    """Return a type's family, without its width: INTEGER for BIGINT, and DECIMAL for DECIMAL(9,2)."""
    if re.fullmatch("U?([A-Z]+INT|INTEGER)", type_name):
        return "INTEGER"
    if type_name.startswith("TIMESTAMP"):
        return "TIMESTAMPTZ" if type_name.endswith("ZONE") else "TIMESTAMP"
    return re.sub(r'\([0-9, ]+\)$|"', "", type_name)


def scale_of(type_name: str) -> int:
    return int(type_name.rstrip(")").partition(",")[2] or 0)


@record
class Value:
    """An expression in a warehouse's SQL, which needs no brackets round it, with the type that DuckDB would give it.

    An INTERVAL is held as its seconds, and a UUID or a TIME as its text.
    """

    sql: str
    type: str
    constant: str | None = None  # DuckDB's SQL for it, if it reads no column
    declared: str = ""  # the warehouse's own type, if it is a column that is read as it is stored
    is_zoned: bool = False  # whether it is a TIMESTAMP that stands for an instant, and is read in the warehouse's zone
    counts_days: bool = False  # whether it is an INTERVAL that is known to hold every 24 hours as a day, and no months
    is_enum: bool = False  # whether it is the text of an enum, which the warehouse puts in another order

    @property
    def kind(self) -> str:
        return kind_of(self.type)

    @property
    def is_instant(self) -> bool:
        """True if the value is one moment everywhere, as against a reading of a calendar or a clock."""
        if self.constant is not None and self.kind == "VARCHAR":
            return bool(re.search(r":\d\d(\.\d*)?\s*[-+A-Za-z]", self.sql))
        return self.is_zoned or self.kind == "TIMESTAMPTZ"


@lru_cache(maxsize=4096)
def ask_duckdb(query: str) -> tuple[str | None, ...]:
    """Return the one row that DuckDB gives for a query of constants. An error there is the user's, in an expression."""
    with private.cursor(sealed=True) as cursor:
        try:
            return cursor.execute(query).fetchall()[0]
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].partition(": ")[2].partition(". You might")[0]
            raise UsageError(f"{reason.rstrip('.')}. Expressions are read as DuckDB's SQL; cast a value.") from None


def constant(sql: str, dialect: Dialect) -> Value:
    """Return a constant expression as a literal. DuckDB works it out, so the warehouse need not know its functions."""
    type_name, text = ask_duckdb(f"SELECT typeof({sql}), ({sql})::VARCHAR")
    assert type_name
    if kind_of(type_name) in ("INTERVAL", "FLOAT") and text:
        [text] = ask_duckdb(f"SELECT ({'epoch' if type_name == 'INTERVAL' else ''}({sql}))::DOUBLE::VARCHAR")
    return Value(literal(text, type_name, dialect), type_name, sql)


def literal(text: str | None, type_name: str, dialect: Dialect) -> str:
    """Return the warehouse's literal for a value of this type, given DuckDB's text for it, or None for NULL.

    The literal is typed where the warehouse might otherwise read it as another type, and a negative one is bracketed.
    """
    kind = kind_of(type_name)
    if kind in ("DOUBLE", "INTERVAL", "FLOAT"):
        return double(None if text is None else float(text), dialect)
    if text is None:
        is_typed = kind in (*NUMBERS, *TIMES, "BOOLEAN") and dialect.has(kind)
        return dialect.spell(kind, "NULL", 0) if is_typed else "NULL"
    if kind in ("INTEGER", "BOOLEAN", "DECIMAL"):
        sql = dialect.spell("decimal", text, scale_of(type_name)) if kind == "DECIMAL" else text
        return f"({sql})" if text[0] == "-" else sql
    if kind == "TIMESTAMPTZ":
        return dialect.spell("instant", dialect.string(text))
    return dialect.spell(kind, dialect.string(text)) if kind in TIMES else dialect.string(text)


def double(number: float | None, dialect: Dialect) -> str:
    """Return SQL for a DOUBLE, in exponent form or as text, since a warehouse may take plain digits for a DECIMAL."""
    if number is None:
        return dialect.spell("DOUBLE", "NULL")
    if math.isfinite(number):
        digits = repr(number)
        return dialect.spell("DOUBLE", digits if "e" in digits else f"{digits}e0")
    return dialect.spell("DOUBLE", "'NaN'" if math.isnan(number) else f"'{'-' if number < 0 else ''}Infinity'")


def cast(value: Value, type_name: str, dialect: Dialect, tries: bool = False) -> Value:
    """Return the value cast as DuckDB would cast it, and refuse a cast that a warehouse would do differently.

    With `tries`, text that is no number becomes NULL, as in TRY_CAST.
    """
    source, target = value.kind, kind_of(type_name)
    if value.constant is not None:
        if target == "TIMESTAMPTZ" and source in ("VARCHAR", *TIMES) and not value.is_instant:
            # It is in the warehouse's zone, as a column's date is, and not in this machine's.
            return cast(Value(cast(value, "TIMESTAMP", dialect).sql, "TIMESTAMP"), type_name, dialect)
        return constant(f"{'TRY_CAST' if tries else 'CAST'}({value.constant} AS {type_name})", dialect)
    if source == target:
        return Value(value.sql, type_name)
    if (source, target) == ("VARCHAR", "DOUBLE") and tries:
        return Value(dialect.spell("try_double", value.sql), type_name)
    if source in (*TIMES, "INTERVAL", "TIME", "UUID") and target == "DOUBLE" and tries:
        return constant("NULL::DOUBLE", dialect)
    if source in NUMBERS and target == "BOOLEAN":
        return Value(f"({value.sql} <> 0)", type_name)
    if source == "FLOAT" and target != "DOUBLE":
        return cast(Value(value.sql, "DOUBLE"), type_name, dialect)
    if target == "FLOAT" and source in NUMBERS:  # held as the DOUBLE of the same value
        return Value(dialect.spell("DOUBLE", dialect.spell("FLOAT", value.sql)), type_name)
    sources = {
        "DOUBLE": (*NUMBERS, "BOOLEAN", "VARCHAR", UNKNOWN),
        "INTEGER": (*NUMBERS, "BOOLEAN", "VARCHAR", UNKNOWN),
        "DECIMAL": ("INTEGER",),
        "VARCHAR": ("INTEGER", "BOOLEAN", "DATE", "TIME", "UUID", UNKNOWN),
        "UUID": ("VARCHAR",),
        "BOOLEAN": (UNKNOWN,),
    } | dict.fromkeys(TIMES, (*TIMES, "VARCHAR", UNKNOWN))
    if source not in sources.get(target, ()) or (tries and source == "VARCHAR") or not dialect.has(target):
        raise UsageError(f"A warehouse would not cast {source} to {target} as DuckDB does. {CURE}")
    return Value(value.sql if source == "FLOAT" else dialect.spell(target, value.sql, 0, kind=source), type_name)


def text_of(value: Value, dialect: Dialect) -> str:
    """Return SQL for text that is the same for equal values, and from which DuckDB can read the value back."""
    if value.kind in ("VARCHAR", "TIME", "UUID"):
        return value.sql
    sql = f"({value.sql} + 0)" if value.kind in ("DOUBLE", "FLOAT") else value.sql  # which makes 0 of -0
    return dialect.spell("VARCHAR", sql, kind=value.kind)


# A named query in a warehouse's SQL, whose columns have known types.


_SENT = {pa.string(): "VARCHAR", pa.int64(): "INTEGER", pa.float64(): "DOUBLE"}


@record
class Relation:
    """A named step of a statement. Its columns are qualified, since ClickHouse takes a bare name for an alias."""

    name: str
    values: Mapping[str, Value]
    clauses: Sequence[str]
    # "inlined" if each reader should work it out anew, or "stored" if it is joined to many rows and must not be.
    # Postgres may expect only one of those rows, and would then work a whole aggregate out again for each.
    mode: Literal["inlined", "stored", ""] = ""
    # Gives, by name, the stage's CTEs that this step reads. Writing them takes a query, so it is put off.
    needs: Callable[[], Mapping[str, str]] = dict

    @property
    def columns(self) -> dict[str, Value]:
        return {name: replace(each, sql=self[name], constant=None) for name, each in self.values.items()}

    def __getitem__(self, name: str) -> str:
        return f"{self.name}.{name}"

    def only(self, names: Iterable[str]) -> dict[str, Value]:
        return {name: self.columns[name] for name in names}

    @property
    def sql(self) -> str:
        return select([f"{each.sql} AS {name}" for name, each in self.values.items()], *self.clauses)


def integer(sql: object) -> Value:
    return Value(str(sql), "BIGINT")


def number(sql: str) -> Value:
    return Value(sql, "DOUBLE")


def by_values(values: Mapping[str, Value], *others: str) -> str:
    """Return a GROUP BY clause, without any bare number, which would stand for a column's position."""
    return grouped([*(each.sql for each in values.values() if not each.sql.isdigit()), *others])


def hash_values(values: Mapping[str, Value], dialect: Dialect) -> Value:
    return integer(dialect.hashed([text_of(each, dialect) for each in values.values()]))


def literal_table(name: str, table: pa.Table, dialect: Dialect) -> Relation:
    """Return a CTE that holds a small table of numbers, written out as text so that each is read exactly."""
    rows = (
        ", ".join(f"'{str(each).replace('inf', 'Infinity')}'" for each in row.values()) for row in table.to_pylist()
    )
    names = [f"c{place}" for place in range(1, table.num_columns + 1)]
    given = dialect.spell("values", ", ".join(f"({each})" for each in rows), ", ".join(names))
    values = {
        each.name: Value(dialect.spell(_SENT[each.type], f"given.{own}"), _SENT[each.type])
        for own, each in zip(names, table.schema, strict=True)
    }
    return Relation(name, values, [f"FROM {given}", dialect.spell("fence")])


@record
class Fetch:
    """A statement for the warehouse, with the schema in which its rows arrive."""

    dialect: Dialect
    steps: Sequence[Relation]
    body: str
    schema: pa.Schema

    @property
    def sql(self) -> str:
        return with_steps(self.dialect, self.steps, self.body)

    @classmethod
    def of(cls, dialect: Dialect, steps: Iterable[Relation], branches: Sequence[Relation], most: int) -> "Fetch":
        """Return the statement for the rows of all the branches, with NULL for any column that a branch lacks.

        It stops at `most` + 1 rows, so that the caller can tell that the limit was passed.
        """
        types = {name: _sent_as(name, each) for branch in branches for name, each in branch.values.items()}

        def item(branch: Relation, name: str) -> str:
            kind = _SENT[types[name]]
            if name not in branch.values:
                return f"{dialect.spell(kind, 'NULL')} AS {name}"
            value = branch.columns[name]
            return f"{text_of(value, dialect) if kind == 'VARCHAR' else dialect.spell(kind, value.sql)} AS {name}"

        selects = [select([item(each, name) for name in types], f"FROM {each.name}") for each in branches]
        stacked = subquery("\nUNION ALL\n".join(selects))
        body = select(["*"], f"FROM {stacked} AS sent", f"LIMIT {most + 1}")
        return cls(dialect, [*steps, *branches], body, pa.schema(types))


def with_steps(dialect: Dialect, steps: Iterable[Relation], body: str) -> str:
    """Return a statement in which the steps, each after the stage's CTEs that it needs, lead up to the body."""
    ctes: dict[str, str] = {}
    for step in steps:
        ctes |= step.needs()
        ctes[step.name] = f"{step.name} AS {dialect.spell(step.mode) if step.mode else ''}{subquery(step.sql)}"
    return statement(ctes.values(), body)


def _sent_as(name: str, value: Value) -> pa.DataType:
    """Return the Arrow type in which a column is sent. A label travels as text, whatever its type."""
    if name.startswith(("_by", "_arm", "_stratum", "_x")):
        return pa.string()
    return {"DOUBLE": pa.float64(), "INTEGER": pa.int64()}.get(value.kind, pa.string())
