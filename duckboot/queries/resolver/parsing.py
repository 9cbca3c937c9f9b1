"""Parses a query. DuckDB gives no tree for a PIVOT without IN, so a list of one stand-in is put there first."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import duckdb

from duckboot.cells.clauses import cte, statement
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.support.quoting import identifier

ANY_VALUE = "duckboot_any_value"
_WORD = re.compile(rb"\w+|.", re.S)
_AFTER_AXES = {"USING", "GROUP", "ORDER", "LIMIT", "UNION", "EXCEPT", "INTERSECT", ";"}


@dataclass
class _Pivot:
    depth: int  # of brackets
    in_axes: bool = False  # whether its ON has been passed
    listed: bool = False  # whether the axis at hand has IN


def parse_query(text: str, role: str) -> Node:
    return syntax.parse_query(_with_lists(text) if "pivot" in text.lower() else text, role)


def with_tables(text: str, tables: Mapping[str, str]) -> str:
    """The query under a CTE for each table's SQL."""
    ctes = [cte(identifier(name), f"FROM {sql}", False) for name, sql in tables.items()]
    return statement(ctes, f"FROM {as_subquery(text)}") if ctes else f"FROM {as_subquery(text)}"


def as_subquery(text: str) -> str:
    """A final semicolon cannot stand in brackets."""
    end = next((start for start, word in _words(text) if word == ";"), None)
    return f"(\n{text.encode()[:end].decode()}\n)"


def _words(text: str) -> list[tuple[int, str]]:
    """Each token's place in bytes, and its first word or sign."""
    data = text.encode()
    found = ((start, _WORD.match(data, start)) for start, _ in duckdb.tokenize(text))
    return [(start, word[0].decode(errors="ignore").upper()) for start, word in found if word]


def _with_lists(text: str) -> str:
    data, words = text.encode(), _words(text)
    open_pivots: list[_Pivot] = []
    places, depth, previous = [], 0, "("
    for start, word in [*words, (len(data), ";")]:
        pivot = open_pivots[-1] if open_pivots and open_pivots[-1].depth == depth else None
        ends = word in _AFTER_AXES or word == ")"
        if pivot and pivot.in_axes and (ends or word == ","):
            places += [] if pivot.listed else [start]
            pivot.listed = False
        elif pivot and pivot.in_axes:
            pivot.listed |= word == "IN"
        elif pivot:
            pivot.in_axes = word == "ON"
        if pivot and ends:
            open_pivots.pop()
        if word in ("PIVOT", "PIVOT_WIDER") and previous in ("(", ")"):
            open_pivots.append(_Pivot(depth))
        depth += (word == "(") - (word == ")")
        previous = word
    for place in reversed(places):
        data = data[:place] + f"\nIN ('{ANY_VALUE}') ".encode() + data[place:]
    return data.decode()


class Refusal(UsageError):
    """The query holds something that cannot be given a right interval."""
