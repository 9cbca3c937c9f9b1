"""Typed rows over an Arrow table, which every verb returns in Python, and the way from DuckDB to such a table."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

import duckdb
import pyarrow as pa

from duckboot.request.errors import DuckbootError
from duckboot.support import private
from duckboot.support.caching import cached_property
from duckboot.support.sql_text import identifier

R = TypeVar("R")
# Types that reach Arrow as raw bytes or lose part of their value, and so travel as text.
_GARBLED = re.compile(r"\b(UHUGEINT|BIGNUM|BIT|GEOMETRY|VARIANT|TIME WITH TIME ZONE)\b")


class Listing(Sequence[R]):
    """A listing is a sequence of rows that can also be had as a table.

    `rows` may be a function that makes them. It is called only when a row is first read.
    """

    def __init__(self, rows: list[R] | Callable[[], list[R]], table: pa.Table) -> None:
        self._row_source, self._table = rows, table

    @cached_property
    def _rows(self) -> list[R]:
        return self._row_source() if callable(self._row_source) else self._row_source

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[R]:
        return iter(self._rows)

    @overload
    def __getitem__(self, index: int) -> R: ...
    @overload
    def __getitem__(self, index: slice) -> list[R]: ...
    def __getitem__(self, index: int | slice) -> R | list[R]:
        return self._rows[index]

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self) -> Any:
        try:
            return self._table.to_pandas()
        except ValueError as error:  # DuckDB and Postgres have dates, such as infinity, that Python has not
            raise DuckbootError(f"pandas cannot hold this result: {error}. Use to_arrow(), or group by text.") from None

    def to_polars(self) -> Any:
        import polars

        return polars.from_arrow(self._table)


def fetched(relation: duckdb.DuckDBPyRelation) -> pa.Table:
    """Return a query's rows, with every value as DuckDB shows it, and in types that Arrow can compute with."""
    garbled = [bool(_GARBLED.search(str(kind))) for kind in relation.types]
    if any(garbled):
        items = []
        for position, (name, needs_text) in enumerate(zip(relation.columns, garbled, strict=True), 1):
            value = f"#{position}::VARCHAR" if needs_text else f"#{position}"  # by position, since names may repeat
            items.append(f"{value} AS {identifier(name)}")
        relation = relation.project(", ".join(items))
    table = relation.to_arrow_table()
    for position, column in enumerate(table.schema):
        if pa.types.is_string_view(column.type):  # a connection's settings can ask for these
            table = table.set_column(position, column.name, table[position].cast(pa.string()))
    return table


def python_value(value: pa.Scalar) -> Any:
    """Return an Arrow value as Python's. A date that Python cannot hold, such as 'infinity', becomes text."""
    try:
        return value.as_py()
    except (OverflowError, ValueError):
        with private.cursor() as cursor:
            return cursor.from_arrow(pa.table({"v": [value]})).project("v::VARCHAR").fetchall()[0][0]
