"""DuckDB's errors, cut down to their cause and cure."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb

from duckboot.metrics.spelling import unknown_function_advice
from duckboot.request.errors import DuckbootError, UsageError

_MISSING_COLUMN = re.compile(r'(?:Referenced column|[Cc]olumn) "(.*?)" (?:not found|does not exist|was not found)')
_UNCONVERTED_TEXT = re.compile(r"Could not convert string '(.{0,60}?)' to \w+ when casting from source column (.*)")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # an error may quote data, which must not steer a terminal


@contextmanager
def within_memory() -> Iterator[None]:
    """Turn a MemoryError within this block into an error that says how to ask for less."""
    try:
        yield
    except MemoryError:
        raise DuckbootError("The memory ran out. Ask for fewer resamples, metrics or groups at a time.") from None


def explained(error: duckdb.Error, options: Mapping[str, Any] | None = None) -> DuckbootError:
    """Return an error for the user in place of DuckDB's, which would quote SQL that they did not write.

    Given the request's `options`, a missing column is traced to the option that names it.
    """
    text, options = str(error), options or {}
    if ours := re.search(r"duckboot( usage)?: (.*)", text):  # raised by a check inside the statement
        return (UsageError if ours[1] else DuckbootError)(ours[2])
    if unknown := unknown_function_advice(text):
        return UsageError(unknown)
    if missing := _MISSING_COLUMN.search(text):
        return DuckbootError(_missing_column_message(missing[1], text, options))
    word = _UNCONVERTED_TEXT.search(text)
    if word and "assignments" in options and (word[2] in options["unit"] or re.match(r"duckboot_\w*id\d", word[2])):
        return DuckbootError(
            f"The [[unit]] holds {word[1]!r} in one table, and only numbers in the other, so the events and the "
            "assignments cannot be joined. Give that other table as a query that casts it to VARCHAR."
        )
    if table := re.search(r'Referenced table "(.*?)" not found.*duckboot_source', text, re.S):
        return DuckbootError(f"Write columns without a table's name, so not as {table[1]}.column.")
    return DuckbootError(_CONTROL_CHARACTERS.sub("?", _short_reason(text)))


def _missing_column_message(column: str, error_text: str, options: Mapping[str, Any]) -> str:
    """Return a message that names the option which asks for a missing column, and DuckDB's nearest match for it."""
    candidates = re.search(r"Candidate bindings: (.*)", error_text)
    quoted = re.findall(r'"(.*?)"', candidates[1]) if candidates else []
    near = [name for name in quoted if not name.startswith("duckboot_")]
    cure = f"Did you mean {near[0]!r}?" if near else "Check its spelling."
    if options.get("sketched"):
        cure = "Sketches keep only the columns that were given as [[by]] or [[variant]] when they were made."
    for option, value in options.items():
        if option == "assignments" or column not in (value if isinstance(value, tuple) else [value]):
            continue
        if "(" in column and option == "by":
            cure = "If it is an expression, check its brackets and quotes."
        elif "(" in column:
            cure = "It takes a column's name, so work an expression out in a query, and give that as the source."
        return f"[[{option}]] names a missing column, {column!r}. {cure}"
    return f"There is no column {column!r}. {cure}"


def _short_reason(text: str) -> str:
    """Return the first lines of DuckDB's error, without the SQL that it quotes, and with a cure where one is known."""
    lines = text.split("\n\nLINE ")[0].split("Candidate functions:")[0].splitlines()
    if text.startswith("Out of Memory") and "max_temp_directory_size" in text:
        return (
            "DuckDB has no more room for temporary files. Free some space in its temp_directory, or raise its "
            "max_temp_directory_size or memory_limit."
        )
    if text.startswith("Out of Memory"):
        return f"{lines[0]}. Raise the memory limit, or ask for fewer groups or metrics at a time."
    reason = " ".join(line.strip() for line in lines[:3]).removeprefix("Invalid Input Error: ").strip()
    if text.startswith("Conversion Error") and "DOUBLE" in reason:
        reason += ". Aggregates need numbers: clean the column, or convert it with TRY_CAST or epoch."
    return reason
