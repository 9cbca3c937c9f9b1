"""Checks that a server gives DuckDB's answers, before any of the user's rows are read.

A server's version, its settings and its driver can each change what SQL means, and no list of them would be complete.
So the server works out each of the request's operations on a few literal rows, and DuckDB does the same. Settings that
cut a result short would not show on so few rows, so they are read from the catalogue.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import duckdb

from duckboot.request.errors import DuckbootError
from duckboot.support import private
from duckboot.support.records import record
from duckboot.support.sql_text import literal
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.sessions import Session
from duckboot.warehouses.translation import Operation, argument_name
from duckboot.warehouses.values import CURE, NUMBERS, TIMES, Value, ask_duckdb, cast, constant, text_of

Row = dict[int, str]  # DuckDB's SQL for each argument that is not constant, by its place

# Values to try, by their kind. They are small, so that an operation which DuckDB can do stops no healthy server.
_SAMPLES = {
    "BOOLEAN": ["true", "false"],
    "INTEGER": ["7", "2", "-3", "0", "1"],
    **dict.fromkeys(["DECIMAL", "FLOAT", "DOUBLE"], ["2.5", "0.29", "-1.5", "0", "7"]),
    "VARCHAR": ["50% off", "50 off", "Apple", "a_b\\c's", "", "12", "2024-01-10"],
    "DATE": ["2024-01-10", "2024-01-07", "2024-01-08"],
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMPTZ"], ["2024-01-10 10:00:00", "2024-01-07 23:59:59", "2024-01-08"]),
    "INTERVAL": ["90 minutes", "2 days", "-1 second"],
    "TIME": ["09:30:00", "23:00:00"],
    "UUID": ["c4ca4238-a0b9-2382-0dcc-509a6f75849b"],
}
_MANY_DIGITS = {"INTEGER": ["100", "3000000000"], "DECIMAL": ["15.4", "0.00000015"]}  # for arithmetic
_BEFORE_1970 = "1969-12-17 12:30:00"
_READ_LETTERS = ("lower", "upper", "length", "strpos", "left", "substr", "substring", "~~*", "!~~*")
_PROBES_A_QUERY = 50


@record
class Probe:
    """An operation on a few rows, and DuckDB's answer for each row. An aggregate has one answer for them all."""

    operation: Operation
    rows: list[Row]
    answers: list[Any]
    type: str  # in which the answers are compared


def check_settings(session: Session) -> None:
    """Refuse a server that is set to give part of a result as if it were the whole.

    Such settings include a limit on every result, and skipping shards that are down.
    """
    if not session.dialect.has("partial_settings"):
        return
    steps = " ".join(row[0] for row in session.rows(session.dialect.spell("bare_plan"))[1])
    if cut := re.search("Limit|Offset|Filter", steps):
        settings = f"{cut[0].lower()} is set for every result"
    else:
        settings = "".join(each for (each,) in session.rows(session.dialect.spell("partial_settings"))[1])
    if settings:
        raise DuckbootError(
            f"The warehouse could give a partial result, because of its settings: {settings}. "
            "Set them to their defaults for this connection, or connect as a user whose profile leaves them alone."
        )


def check_operations(session: Session, operations: Iterable[Operation]) -> None:
    """Refuse the first of the operations for which the server's answer is not DuckDB's.

    Each is a function, cast or aggregate that the request was translated with. Both engines run it on a few literal
    rows.
    """
    distinct = dict.fromkeys(map(_without_columns, operations))
    with private.cursor(sealed=True) as cursor:
        probes = [probe for each in distinct if (probe := _probe(each, session.dialect, cursor))]
        for start in range(0, len(probes), _PROBES_A_QUERY):
            batch = probes[start : start + _PROBES_A_QUERY]
            sql = "\nUNION ALL\n".join(_query(number, each, session.dialect) for number, each in enumerate(batch))
            sent = {(str(number), row): text for number, row, text in session.rows(sql)[1]}
            for number, probe in enumerate(batch):
                _compare(probe, [sent.get((str(number), str(row))) for row in range(len(probe.answers))], cursor)


def check_constants(session: Session, spellings: Mapping[str, str]) -> None:
    """Refuse the first of DuckDB's constant expressions for which the warehouse's spelling gives another text."""
    if not spellings:
        return
    items = (f"{session.dialect.spell('VARCHAR', sql)} AS c{place}" for place, sql in enumerate(spellings.values()))
    [answers] = session.rows(f"SELECT {', '.join(items)}")[1]
    truths = ask_duckdb(f"SELECT {', '.join(f'({sql})::VARCHAR' for sql in spellings)}")
    for sql, actual, expected in zip(spellings, answers, truths, strict=True):
        if actual != expected:
            raise _mismatch(sql, actual, expected)


def _mismatch(example: str, actual: object, expected: object) -> DuckbootError:
    actual, expected = ("NULL" if each is None else each for each in (actual, expected))
    return DuckbootError(
        f"This warehouse does not work out {example} as DuckDB does: on test values it "
        f"gave {actual} for {expected}. Its version, its settings or its driver may be the cause. {CURE}"
    )


def _without_columns(operation: Operation) -> Operation:
    """Return the operation with only the types of its columns, so that it is tried once however often it is used."""
    arguments = tuple(each if each.constant else replace(each, sql="") for each in operation.arguments)
    return replace(operation, arguments=arguments)


def _probe(operation: Operation, dialect: Dialect, cursor: duckdb.DuckDBPyConnection) -> Probe | None:
    """Return the rows to try the operation on, with DuckDB's answers, or None if there is nothing to compare.

    The server is then asked the same, to show that it means what DuckDB does. There is nothing to compare if all the
    arguments are constant, if a type has no test values, or if the answer depends on the server's time zone.
    """
    varying = {place: each for place, each in enumerate(operation.arguments) if each.constant is None}
    result = operation.translate(operation.arguments)
    if not varying or any(each.kind not in _SAMPLES for each in (*varying.values(), result)):
        return None
    # DuckDB is given each instant as the warehouse's clock shows it, and does not know that clock's offset.
    instants = [each for each in operation.arguments if each.is_instant]
    is_duration = bool(instants) and result.kind == "INTERVAL"
    if any(each.constant for each in instants) or (instants and result.kind == "DOUBLE"):
        return None
    if is_duration and len(varying) < len(operation.arguments):
        return None

    samples = {place: _samples(operation, each, is_duration) for place, each in varying.items()}
    # Of two arguments, each value meets every other. Of more, each meets the one at its position, then the next.
    longest = max(map(len, samples.values()))
    shifts = {1: 1, 2: longest}.get(len(samples), 2)
    rows = [
        {place: tried[(row + shift * order) % len(tried)] for order, (place, tried) in enumerate(samples.items())}
        for shift in range(shifts)
        for row in range(longest)
    ]
    type_name = "DOUBLE" if result.kind in (*NUMBERS, "INTERVAL") else _without_zone(result.type)
    answer = f"epoch({operation.sql})" if result.kind == "INTERVAL" else f"CAST({operation.sql} AS {type_name})"
    listed = ", ".join(f"({', '.join(row.values())})" for row in rows)
    table = f"(VALUES {listed}) AS given({', '.join(map(argument_name, varying))})"
    if operation.is_aggregate:
        try:
            return Probe(
                operation, rows, list(cursor.execute(f"SELECT {answer} FROM {table}").fetchall()[0]), type_name
            )
        except duckdb.Error:  # DuckDB has no such aggregate of this type, and the plan would cast the values first
            return None
    answers = cursor.execute(f"SELECT TRY({answer}), TRY(({answer}) IS NULL) FROM {table}").fetchall()
    # Where DuckDB stops or has no finite answer, a server may stop too, and that gives no wrong number.
    kept = [
        (row, value)
        for row, (value, is_null) in zip(rows, answers, strict=True)
        if is_null is not None and (not isinstance(value, float) or math.isfinite(value))
    ]
    return Probe(operation, [row for row, _ in kept], [value for _, value in kept], type_name) if kept else None


def _samples(operation: Operation, argument: Value, is_duration: bool) -> list[str]:
    """Return DuckDB's SQL for NULL and for each value to try that the argument's type can hold.

    These are the test values on which the server's answers are compared with DuckDB's. `is_duration` is True if the
    operation gives the time between instants.
    """
    texts = list(_SAMPLES[argument.kind])
    if operation.name in ("+", "-", "*"):
        texts += _MANY_DIGITS.get(argument.kind, [])
    if operation.name in ("//", "%"):
        texts = [each for each in texts if each != "0"]
    if operation.name in _READ_LETTERS:
        texts.append("Été")
    if argument.declared.startswith("UInt"):
        texts = [each for each in texts if not each.startswith("-")]
    # ClickHouse's Date and DateTime start in 1970. A duration from before then would span changes of the clock.
    if argument.kind in TIMES and argument.declared not in ("Date", "DateTime") and not is_duration:
        texts.append(_BEFORE_1970)
    type_name = _without_zone(argument.type)
    values = [f"TRY_CAST({literal(each)} AS {type_name})" for each in texts]
    if argument.kind == "VARCHAR":  # a test of text may hold for nothing but the request's own words
        values += [each.constant for each in operation.arguments if each.constant and each.kind == "VARCHAR"][:2]
    held = ask_duckdb(f"SELECT {', '.join(f'({each})::VARCHAR' for each in values)}")
    return [f"NULL::{type_name}", *(each for each, text in zip(values, held, strict=True) if text is not None)]


def _without_zone(type_name: str) -> str:
    return type_name.removesuffix(" WITH TIME ZONE")


def _query(number: int, probe: Probe, dialect: Dialect) -> str:
    """Return the warehouse's query that runs one operation on its test rows, to be compared with DuckDB's answers.

    Each row of the result has the probe's `number`, the test row's number, and the answer as text.
    """
    arguments, items = list(probe.operation.arguments), ["given.c1 AS place"]
    for place in probe.rows[0]:
        argument, name = arguments[place], argument_name(place)
        values = [constant(row[place], dialect).sql for row in probe.rows]
        cases = " ".join(f"WHEN given.c1 = '{row}' THEN {each}" for row, each in enumerate(values))
        sql = f"CASE {cases} END"
        if argument.declared:
            sql = dialect.spell("declared", sql, argument.declared)
        elif argument.kind in ("VARCHAR", "TIME", "UUID"):
            sql = dialect.spell("VARCHAR", sql)
        elif argument.kind == "TIMESTAMPTZ":
            sql = cast(Value(sql, "TIMESTAMP"), argument.type, dialect).sql
        items.append(f"{sql} AS {name}")
        arguments[place] = replace(argument, sql=f"tried.{name}")
    result = probe.operation.translate(arguments)
    if result.kind == "TIMESTAMPTZ":
        result = cast(result, "TIMESTAMP", dialect)
    given = dialect.spell("values", ", ".join(f"('{row}')" for row in range(len(probe.rows))), "c1")
    row = "'0'" if probe.operation.is_aggregate else "tried.place"
    return (
        f"SELECT {dialect.spell('INTEGER', number)} AS probe, {row} AS sample, {text_of(result, dialect)} AS answer "
        f"FROM (SELECT {', '.join(items)} FROM {given}) AS tried"
    )


def _compare(probe: Probe, texts: Sequence[str | None], cursor: duckdb.DuckDBPyConnection) -> None:
    """Refuse the operation unless the texts that the server sent are DuckDB's answers."""
    items = ", ".join(f"TRY_CAST({'NULL' if each is None else literal(each)} AS {probe.type})" for each in texts)
    answers = cursor.execute(f"SELECT {items}").fetchall()[0]
    for place, (actual, expected) in enumerate(zip(answers, probe.answers, strict=True)):
        are_numbers = isinstance(actual, float) and isinstance(expected, float)
        if actual != expected and not (are_numbers and math.isclose(actual, expected, rel_tol=1e-9)):
            rows = probe.rows if probe.operation.is_aggregate else [probe.rows[place]]
            raise _mismatch(_example(probe.operation, rows), actual, expected)


def _example(operation: Operation, rows: Sequence[Row]) -> str:
    """Return the operation as a user would write it, with the values of these rows in place of its columns."""

    def values(name: re.Match[str]) -> str:
        place = int(name[1])
        texts = ask_duckdb(f"SELECT {', '.join(f'({row[place]})::VARCHAR' for row in rows)}")
        is_bare = operation.arguments[place].kind in (*NUMBERS, "BOOLEAN")
        return ", ".join("NULL" if each is None else each if is_bare else literal(each) for each in texts)

    sql = re.sub(argument_name(r"(\d+)"), values, operation.sql)
    return re.sub(r"(?<![\w\"])\(([\d.]+|'[^']*')\)", r"\1", sql)[:200]  # a plain constant needs no brackets
