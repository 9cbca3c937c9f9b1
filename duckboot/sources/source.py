"""What the compiler needs to know of a source."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    sql: str  # fit to follow FROM and to take an alias
    rescan: bool = True  # whether reading it twice is cheaper than keeping its rows
    position: str | None = None  # a column, left out of `*` or named duckboot_*, that numbers the rows from 0
    rows: int | None = None  # the number of rows, where that is known for free
    likely_rows: int | None = None  # a guess at it, on which only speed may depend
    tied: frozenset[str] = frozenset()  # columns, in lower case, that seem to have few values; again only for speed
    is_joint: bool = False  # whether it is large, and its groups will be drawn on one circle of buckets anyway
    notes: tuple[str, ...] = ()  # what the reader did that the user should know
    spelt: tuple[tuple[str, bool], ...] = ()  # columns that may read otherwise as keys, and whether each was one
    columns: tuple[str, ...] | None = None  # their names, where those are known for free
    numbers: frozenset[str] = frozenset()  # the columns, in lower case, that are known to hold numbers
