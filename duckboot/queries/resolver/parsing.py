"""Parses a query, and words the refusal of a part of it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

import duckdb

from duckboot.cells.clauses import cte, statement
from duckboot.metrics import syntax
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.support.sql_text import identifier

PIVOT_PLACEHOLDER = "duckboot_any_value"  # stands for the values of a PIVOT that does not list them
_WORD = re.compile(rb"\w+|.", re.S)
_ENDS_OF_PIVOT_AXES = {"USING", "GROUP", "ORDER", "LIMIT", "UNION", "EXCEPT", "INTERSECT", ";", ")"}
_QUOTED_LENGTH = 90  # characters: enough to find the place in the query, and short enough for one message


class Refusal(UsageError):
    """The query holds something that cannot be given a right interval."""


def refuse(clause: str, node: Node | None, reason: str) -> NoReturn:
    """Raise a Refusal whose sentence is the clause, the quoted node and the reason. The first two may be left out."""
    raise Refusal(" ".join(filter(None, [clause, quote_sql(node) if node else "", reason])))


def quote_sql(node: Node) -> str:
    """Return a part of a query as a message shows it: in quotes, on one line, and cut short if it is long."""
    text = " ".join(syntax.render(node).split()).replace("count_star()", "count(*)")
    return repr(text if len(text) <= _QUOTED_LENGTH else text[: _QUOTED_LENGTH - 1] + "…")


def parse_query(text: str, role: str) -> Node:
    """Return the syntax tree of one query, which may hold a PIVOT without IN. `role` names the text in errors."""
    return syntax.parse_query(_add_pivot_placeholders(text) if "pivot" in text.lower() else text, role)


def with_tables(text: str, tables: Mapping[str, str]) -> str:
    """Return the query under a CTE for each of `tables`, which maps a name to the SQL that it stands for."""
    ctes = [cte(identifier(name), f"FROM {sql}", False) for name, sql in tables.items()]
    body = f"FROM {as_subquery(text)}"
    return statement(ctes, body) if ctes else body


def as_subquery(text: str) -> str:
    """Return the query in brackets, without the final semicolon that cannot stand inside them."""
    end = next((offset for offset, word in _tokens(text) if word == ";"), None)
    return f"(\n{text.encode()[:end].decode()}\n)"


def _tokens(text: str) -> list[tuple[int, str]]:
    """Return each token's offset in bytes, and its first word or sign in capitals."""
    data = text.encode()
    matches = ((offset, _WORD.match(data, offset)) for offset, _ in duckdb.tokenize(text))
    return [(offset, word[0].decode(errors="ignore").upper()) for offset, word in matches if word]


@dataclass
class _OpenPivot:
    """A PIVOT statement whose axes, the expressions after ON, have not all been scanned yet."""

    depth: int  # how many brackets are open round it
    in_axes: bool = False  # whether the scan has passed its ON
    axis_has_values: bool = False  # whether the current axis has an IN


def _add_pivot_placeholders(text: str) -> str:
    """Return the query with `IN (placeholder)` after each axis of a PIVOT that does not list its values.

    DuckDB gives no syntax tree for a PIVOT without IN, so the axes are found by scanning the tokens.
    """
    data = text.encode()
    open_pivots: list[_OpenPivot] = []
    insertions: list[int] = []
    depth, previous = 0, "("
    for offset, word in [*_tokens(text), (len(data), ";")]:
        if open_pivots and open_pivots[-1].depth == depth:
            pivot = open_pivots[-1]
            if not pivot.in_axes:
                pivot.in_axes = word == "ON"
            elif word == "," or word in _ENDS_OF_PIVOT_AXES:
                if not pivot.axis_has_values:
                    insertions.append(offset)
                pivot.axis_has_values = False
            elif word == "IN":
                pivot.axis_has_values = True
            if word in _ENDS_OF_PIVOT_AXES:
                open_pivots.pop()
        if word in ("PIVOT", "PIVOT_WIDER") and previous in ("(", ")"):
            open_pivots.append(_OpenPivot(depth))
        elif word == "(":
            depth += 1
        elif word == ")":
            depth -= 1
        previous = word
    for offset in reversed(insertions):
        data = data[:offset] + f"\nIN ('{PIVOT_PLACEHOLDER}') ".encode() + data[offset:]
    return data.decode()
