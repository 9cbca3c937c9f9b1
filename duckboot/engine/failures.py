"""DuckDB's errors, cut down to their cause and cure."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb

from duckboot.metrics.names import unknown_function
from duckboot.request.errors import DuckbootError, UsageError


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise DuckbootError("The memory ran out. Ask for fewer resamples, metrics or groups at a time.") from None


def explained(error: duckdb.Error, options: Mapping[str, Any] | None = None) -> DuckbootError:
    """With the request's `options`, a missing column is traced to the one that names it."""
    text = str(error)
    if ours := re.search(r"duckboot( usage)?: (.*)", text):
        return (UsageError if ours[1] else DuckbootError)(ours[2])
    if unknown := unknown_function(text):
        return UsageError(unknown)
    if missing := re.search(
        r'(?:Referenced column|[Cc]olumn) "(.*?)" (?:not found|does not exist|was not found)', text
    ):
        near = re.search(r"Candidate bindings: (.*)", text)
        names = [name for name in re.findall(r'"(.*?)"', near[1] if near else "") if not name.startswith("duckboot_")]
        cure = f"Did you mean {names[0]!r}?" if names else "Check its spelling."
        given = {name: each if isinstance(each, tuple) else [each] for name, each in (options or {}).items()}
        holder = next((name for name, each in given.items() if name != "assignments" and missing[1] in each), None)
        if holder and "(" in missing[1]:
            cure = "It takes a column's name, so work an expression out in a query, and give that as the source."
            cure = "If it is an expression, check its brackets and quotes." if holder == "by" else cure
        lead = f"[[{holder}]] names a missing column," if holder else "There is no column"
        return DuckbootError(f"{lead} {missing[1]!r}. {cure}")
    if table := re.search(r'Referenced table "(.*?)" not found.*duckboot_source', text, re.S):
        return DuckbootError(f"Write columns without a table's name, so not as {table[1]}.column.")
    lines = text.split("\n\nLINE ")[0].split("Candidate functions:")[0].splitlines()
    reason = " ".join(line.strip() for line in lines[:3]).removeprefix("Invalid Input Error: ").strip()
    if text.startswith("Conversion Error") and "DOUBLE" in reason:
        reason += ". Aggregates need numbers: clean the column, or convert it with TRY_CAST or epoch."
    if text.startswith("Out of Memory") and "max_temp_directory_size" in text:
        reason = (
            "DuckDB has no more room for temporary files. Free some space in its temp_directory, or raise its "
            "max_temp_directory_size or memory_limit."
        )
    elif text.startswith("Out of Memory"):
        reason = f"{lines[0]}. Raise the memory limit, or ask for fewer groups or metrics at a time."
    return DuckbootError(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", reason))
