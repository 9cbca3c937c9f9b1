"""Cells are the border between SQL and NumPy. This file says what a cell holds, who gives cells, and how they are read.

A cell holds the sums of one unit, or of one bucket of units. DuckDB's rows, sketches and warehouses each make cells in
their own way, and everything after this file treats them alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple

import duckdb
import pyarrow as pa

from duckboot.cells import sql_fragments
from duckboot.cells.clauses import select, statement
from duckboot.cells.population import group_columns, named
from duckboot.cells.printing import CELLS_IN_GROUP
from duckboot.cells.reduction import LABEL, Reduction
from duckboot.engine.context import Context
from duckboot.metrics.evaluation import Macros
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.support.stopping import recoverable


class SchemaColumn(NamedTuple):
    """A column of the schema says which field of `Cells` it fills, and how it gets there."""

    field: str | None  # None if the column only sorts cells into groups
    stays_in_arrow: bool = False  # text and lists do; numbers become NumPy arrays
    sql: str | None = None  # what is selected from duckboot_cells, if not the column as it stands


# Every column that a cell may have, besides those of the metrics' sums and values. A source gives those that apply.
CELL_SCHEMA = {
    "_group": SchemaColumn(None),  # the id of the cell's group
    "_cells": SchemaColumn(None),  # how many cells that group has, which tells a run when it is whole
    "_arm": SchemaColumn("arms", sql=LABEL),  # the arm's label
    "_turn": SchemaColumn("turns"),  # the arm's rank, for comparing each with the one before
    "_rest": SchemaColumn("in_rest"),  # whether the cell lies outside its segment
    "_shared": SchemaColumn("shared"),  # how many of the group's units are in several arms
    "_key": SchemaColumn("keys"),  # a unit's hash, a period's rank or a bucket's number
    "_size": SchemaColumn("sizes"),  # how many units it holds
    "_buckets": SchemaColumn("buckets"),  # how many buckets its group has; 0 unless the cell is a bucket
    "_estimated": SchemaColumn("estimated"),  # whether _size is a sketch's estimate
    "_stratum": SchemaColumn("strata"),  # the stratum's hash
    "_stratum_name": SchemaColumn("stratum_names", stays_in_arrow=True),
    "_stratum_units": SchemaColumn("stratum_units"),  # the stratum's units in the whole source
    "_straddles": SchemaColumn("straddles"),  # whether a unit lies in several strata
    "_moment": SchemaColumn("moments"),  # a date or time, in seconds
    "_period": SchemaColumn("periods", stays_in_arrow=True),  # that date as text
    "_calendar": SchemaColumn("calendars", stays_in_arrow=True),  # the moments at which only other groups have rows
}
_METRIC_PREFIX = "_c"  # the metrics' own columns are _c0, _c1 and so on
_CONTEXT = "_context"  # the column that holds the context in one row, and is NULL in the cells
_FETCHED_VALUES = 200_000  # at a time, which keeps each batch to a few megabytes
_CHUNK_ROWS = 2_048  # DuckDB's vector size; a batch is a whole number of these


@dataclass(frozen=True)
class CellSource(ABC):
    """A cell source gives a request's cells, in the columns of CELL_SCHEMA, and their context.

    A subclass supplies the `reduction`: DuckDB's SQL from whatever it holds to the table duckboot_cells.
    """

    spec: Spec
    macros: Macros = field(default_factory=Macros, kw_only=True)  # the caller's, for the metrics that call them
    text_labels: frozenset[str] = field(default=frozenset(), kw_only=True)  # `by` columns, in lower case, read as text

    @property
    @abstractmethod
    def reduction(self) -> Reduction:
        """Return the CTEs that make the cells, with SQL for the parts of their context."""

    @abstractmethod
    def sql(self) -> str:
        """Return the SQL that a result shows as its own."""

    @property
    def notes(self) -> list[Note]:
        """Return the notes on how the source was read, which every result row gets."""
        return []

    def read(self, connection: duckdb.DuckDBPyConnection) -> Generator[pa.StructArray | Context, None, None]:
        """Yield the cells in chunks, and somewhere among them the context, unless there is nothing to tell.

        Chunks are fetched as they are needed, so a large source's cells are never all in Python at once.
        """
        relation = connection.sql(recoverable(self.cells_sql()))
        chunks = max(_FETCHED_VALUES // _CHUNK_ROWS // len(relation.columns), 1)
        with relation.to_arrow_reader(_CHUNK_ROWS * chunks) as reader:
            try:
                for batch in reader:
                    cells, context = _split_off_context(batch)
                    if context:
                        yield context
                    if len(cells):
                        yield cells.to_struct_array()
            except OSError as error:  # Arrow's stream keeps only the text of DuckDB's error
                raise duckdb.Error(str(error)) from None

    def cells_sql(self) -> str:
        """Return the query that `read` runs. It has a row for each cell, and one more if there is a context."""
        items = (sql if sql == name else f"{sql} AS {name}" for name, sql in self.cell_fields().items())
        body = select(items, "FROM duckboot_cells", self.guard_clause())
        by = self.spec.population.by
        labels = [
            f"{column} := {column}::VARCHAR" if name.lower() in self.text_labels else column
            for column, name in zip(named("by", by), by, strict=True)
        ]
        if context := self.context_fields(labels):
            body = f"{select([f'{struct_of(context)} AS {_CONTEXT}'])}\nUNION ALL BY NAME\n{body}"
        return statement(self.reduction.ctes, body)

    def guard_clause(self) -> str:
        """Return a WHERE clause that stops the statement early on a request that cannot be met, or else ''."""
        return f"WHERE {self.reduction.guard}" if self.reduction.guard else ""

    def cell_fields(self) -> dict[str, str]:
        """Return SQL over duckboot_cells for each column that a run is given, by the column's name."""
        fields = {}
        for name in self.reduction.columns:
            if name in CELL_SCHEMA:
                fields[name] = CELL_SCHEMA[name].sql or name
            else:
                assert name.startswith(_METRIC_PREFIX), f"{name} is not in CELL_SCHEMA"
                fields[name] = name
        if self.spec.decision.against == "previous":
            fields["_turn"] = "dense_rank() OVER (ORDER BY duckboot_cells._arm ASC)"
        # Counting brings each group's cells together, which must be done again after ranking the arms scatters them.
        if self.reduction.groups and ("_cells" not in fields or "_turn" in fields):
            fields["_cells"] = CELLS_IN_GROUP
        return fields

    def context_fields(self, labels: list[str]) -> dict[str, str]:
        """Return SQL for each part of the `Context` that this request has, by the part's name.

        The list of groups is in the result's order. It has each one's id, and the columns named in `labels`.
        """
        population = self.spec.population
        fields = {"account": self.reduction.account, "arm_units": self.reduction.arm_units}
        if population.has_groups:
            order = ["_overall DESC"] if population.heterogeneity else []
            order += [f"{column} ASC NULLS LAST" for column in group_columns(self.spec.population)]
            items = ["_group", *labels]
            if population.sequential:
                items += ["_look", f"_series := {sql_fragments.group_key(named('by', population.by))}"]
            groups = f"list(struct_pack({', '.join(items)}) ORDER BY {', '.join(order)})"
            fields["groups"] = f"(SELECT {groups} FROM duckboot_groups)"
        return {name: sql for name, sql in fields.items() if sql != "NULL"}


def struct_of(fields: dict[str, str]) -> str:
    """Return SQL for a struct, from SQL for each of its fields."""
    return f"struct_pack({', '.join(f'{name} := {sql}' for name, sql in fields.items())})"


def _split_off_context(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Context | None]:
    """Return a fetched batch's cells, and the context if its row is in this batch."""
    if _CONTEXT not in batch.schema.names:
        return batch, None
    column, rows = batch[_CONTEXT], batch.drop_columns([_CONTEXT])
    if column.null_count == len(column):
        return rows, None
    position = int(column.is_null().to_numpy(zero_copy_only=False).argmin())
    # Slices, since Arrow cannot filter the string views that a connection's settings can ask for.
    cells = rows[1:] if position == 0 else pa.concat_batches([rows[:position], rows[position + 1 :]])
    return cells, Context.from_struct(column[position])
