"""A sketch's header as it is read, and the check that several belong together."""

import json
from dataclasses import dataclass, fields
from typing import Any

from duckboot.request.errors import DuckbootError

VERSION = 1
DAMAGED = "A sketch is damaged: some of its numbers are NULL or missing. Sketch those rows again."
_DAMAGED_HEADER = "A sketch's duckboot_header is damaged. Sketch those rows again."


@dataclass(frozen=True)
class Header:
    by: list[str]
    variant: str | None
    unit: list[str]
    collation: list[str]
    weight: str | None
    metrics: list[str]
    sums: dict[str, int]
    ranks: dict[str, int]


def agreed(texts: list[str]) -> tuple[Header, list[dict[str, list[str]]]]:
    """The header that they all share, and the macros that each records."""
    parsed = [_parsed(text) for text in sorted(texts)]
    first, *others = (_header(each) for each in parsed)
    for other in others:
        for name in (each.name for each in fields(Header)):
            if getattr(first, name) != getattr(other, name):
                raise DuckbootError(
                    f"These sketches do not belong together: one has {name} {getattr(first, name)!r} and another "
                    f"{getattr(other, name)!r}. Choose one kind with [[where]], or sketch all the rows alike."
                )
    return first, [each.get("macros") or {} for each in parsed]


def _parsed(text: str) -> dict[str, Any]:
    try:
        header: dict[str, Any] = json.loads(text)
        version = header["version"]
    except (ValueError, TypeError, KeyError):
        raise DuckbootError(_DAMAGED_HEADER) from None
    if version != VERSION:
        raise DuckbootError(f"A sketch has format {version!r}, and this duckboot reads {VERSION}. Upgrade it.")
    return header


def _header(stored: dict[str, Any]) -> Header:
    stored = {"collation": [], **stored}
    try:
        header = Header(**{each.name: stored[each.name] for each in fields(Header)})
        places = [header.sums["rows"], *header.sums.values(), *header.ranks.values()]
        sound = min(places) > 0 and all(isinstance(each, str) for each in [*header.unit, *header.metrics])
    except (TypeError, KeyError, AttributeError):
        sound = False
    if not sound:
        raise DuckbootError(_DAMAGED_HEADER)
    return header
