"""An expression in a warehouse's SQL, with the type that DuckDB would give it."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import duckdb

from duckboot.request.errors import UsageError
from duckboot.support import private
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


@dataclass(frozen=True)
class Value:
    """An expression in a warehouse's SQL, which needs no brackets round it, with the type that DuckDB would give it.

    An INTERVAL is held as its seconds, and a UUID or a TIME as its text.
    """

    sql: str
    type: str
    constant: str | None = None  # DuckDB's SQL for it, if it reads no column
    declared: str = ""  # the warehouse's own type, if it is a column that is read as it is stored
    is_zoned: bool = False  # whether it is a TIMESTAMP that stands for an instant, and is read in the warehouse's zone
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
def asked(query: str) -> tuple[str | None, ...]:
    """Return the one row that DuckDB gives for a query of constants. An error there is the user's, in an expression."""
    with private.cursor(sealed=True) as cursor:
        try:
            return cursor.execute(query).fetchall()[0]
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].partition(": ")[2].partition(". You might")[0]
            raise UsageError(f"{reason.rstrip('.')}. Expressions are read as DuckDB's SQL; cast a value.") from None


def constant(sql: str, dialect: Dialect) -> Value:
    """Return a constant expression as a literal. DuckDB works it out, so the warehouse need not know its functions."""
    type_name, text = asked(f"SELECT typeof({sql}), ({sql})::VARCHAR")
    assert type_name
    if kind_of(type_name) in ("INTERVAL", "FLOAT") and text:
        [text] = asked(f"SELECT ({'epoch' if type_name == 'INTERVAL' else ''}({sql}))::DOUBLE::VARCHAR")
    return Value(literal(text, type_name, dialect), type_name, sql)


def literal(text: str | None, type_name: str, dialect: Dialect) -> str:
    """Return the warehouse's literal for a value of this type, given DuckDB's text for it, or None for NULL."""
    kind = kind_of(type_name)
    if kind in ("DOUBLE", "INTERVAL", "FLOAT"):
        return double(None if text is None else float(text), dialect)
    if text is None:
        is_typed = kind in (*NUMBERS, *TIMES, "BOOLEAN") and dialect.has(kind)
        return dialect.spelt(kind, "NULL", 0) if is_typed else "NULL"
    if kind in ("INTEGER", "BOOLEAN", "DECIMAL"):
        sql = dialect.spelt("decimal", text, scale_of(type_name)) if kind == "DECIMAL" else text
        return f"({sql})" if text[0] == "-" else sql
    if kind == "TIMESTAMPTZ":
        return dialect.spelt("instant", dialect.string(text))
    return dialect.spelt(kind, dialect.string(text)) if kind in TIMES else dialect.string(text)


def double(number: float | None, dialect: Dialect) -> str:
    """Return SQL for a DOUBLE, in exponent form or as text, since a warehouse may take plain digits for a DECIMAL."""
    if number is None:
        return dialect.spelt("DOUBLE", "NULL")
    if math.isfinite(number):
        digits = repr(number)
        return dialect.spelt("DOUBLE", digits if "e" in digits else f"{digits}e0")
    return dialect.spelt("DOUBLE", "'NaN'" if math.isnan(number) else f"'{'-' if number < 0 else ''}Infinity'")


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
        return Value(dialect.spelt("try_double", value.sql), type_name)
    if source in (*TIMES, "INTERVAL", "TIME", "UUID") and target == "DOUBLE" and tries:
        return constant("NULL::DOUBLE", dialect)
    if source in NUMBERS and target == "BOOLEAN":
        return Value(f"({value.sql} <> 0)", type_name)
    if source == "FLOAT" and target != "DOUBLE":
        return cast(Value(value.sql, "DOUBLE"), type_name, dialect)
    if target == "FLOAT" and source in NUMBERS:  # held as the DOUBLE of the same value
        return Value(dialect.spelt("DOUBLE", dialect.spelt("FLOAT", value.sql)), type_name)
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
    return Value(value.sql if source == "FLOAT" else dialect.spelt(target, value.sql, 0, kind=source), type_name)


def text_of(value: Value, dialect: Dialect) -> str:
    """Return SQL for text that is the same for equal values, and from which DuckDB can read the value back."""
    if value.kind in ("VARCHAR", "TIME", "UUID"):
        return value.sql
    sql = f"({value.sql} + 0)" if value.kind in ("DOUBLE", "FLOAT") else value.sql  # which makes 0 of -0
    return dialect.spelt("VARCHAR", sql, kind=value.kind)
