"""Literals and casts. DuckDB 2 keeps them as they were written, and 1.5 keeps their values and resolved types."""

import math
from decimal import Decimal
from typing import Any

from duckboot.metrics.syntax.trees import Node, children, kind

_NUMBER_KINDS = ("INTEGER", "NUMERIC")
_NUMBER_TYPES = ("INTEGER", "BIGINT", "HUGEINT", "UHUGEINT", "DECIMAL", "DOUBLE")
_TYPE_SYNONYMS = {"FLOAT4": "FLOAT", "FLOAT8": "DOUBLE"}
_DEFAULT_SCALE = 3


def is_null(node: Node) -> bool:
    if kind(node) != "CONSTANT":
        return False
    return node["literal"]["kind"] == "NULL_LITERAL" if "literal" in node else node["value"]["is_null"]


def text(node: Node) -> str:
    """A string literal without its quotes; empty for anything else."""
    if kind(node) != "CONSTANT" or is_null(node):
        return ""
    if "literal" in node:
        return node["literal"]["text"] if node["literal"]["kind"] == "STRING" else ""
    return node["value"]["value"] if node["value"]["type"]["id"] == "VARCHAR" else ""


def number(node: Node) -> float | None:
    """The value of a numeric literal."""
    if kind(node) != "CONSTANT":
        return None
    if "literal" not in node:
        return _typed_number(node["value"])
    if node["literal"]["kind"] not in _NUMBER_KINDS:
        return None
    try:
        return float(node["literal"]["text"])
    except ValueError:
        return None


def typed_spelling(node: Node) -> str | None:
    """Return SQL that keeps the type of a literal which DuckDB 1.5 would print as another, or else None.

    That version prints the DOUBLE 1e0 as the DECIMAL 1.0, and the DECIMAL 1. as the INTEGER 1.
    """
    if kind(node) != "CONSTANT" or "literal" in node or is_null(node):
        return None
    value = node["value"]
    if value["type"]["id"] == "DECIMAL" and value["type"]["type_info"]["scale"] == 0:
        return f"{_digits(value)}."
    if value["type"]["id"] != "DOUBLE":
        return None
    if math.isinf(value["value"]):
        return "1e999" if value["value"] > 0 else "-1e999"
    written = repr(value["value"])
    return written if "e" in written else f"{written.removesuffix('.0')}e0"


def cast_type(node: Node) -> str:
    """The type that a cast gives, in capitals and without its size; empty for anything but a cast."""
    if kind(node) != "CAST":
        return ""
    if "type_expr" in node:
        name = node["type_expr"]["type_name"]
    elif node["cast_type"]["id"] == "UNBOUND":
        name = node["cast_type"]["type_info"]["name"]
    else:
        name = node["cast_type"]["id"]
    return _TYPE_SYNONYMS.get(name.upper(), name.upper())


def is_cast(node: Node, *types: str) -> bool:
    return kind(node) == "CAST" and cast_type(node) in types


def decimal_places(node: Node) -> int | None:
    """The scale of a cast to DECIMAL; None for anything else."""
    if not is_cast(node, "DECIMAL", "NUMERIC"):
        return None
    if "cast_type" in node:
        return node["cast_type"]["type_info"]["scale"] if node["cast_type"]["id"] == "DECIMAL" else None
    sizes = children(node["type_expr"])
    if not sizes:
        return _DEFAULT_SCALE
    scale = number(sizes[1]) if len(sizes) > 1 else 0
    return None if scale is None else int(scale)


def _typed_number(value: dict[str, Any]) -> float | None:
    if value["is_null"] or value["type"]["id"] not in _NUMBER_TYPES:
        return None
    digits = _digits(value)
    if value["type"]["id"] == "DECIMAL":
        return float(Decimal(f"{digits}e-{value['type']['type_info']['scale']}"))
    return float(digits)


def _digits(value: dict[str, Any]) -> float:
    digits = value["value"]
    if isinstance(digits, dict):  # the two halves of 128 bits
        return (digits["upper"] << 64) + digits["lower"]
    return digits
