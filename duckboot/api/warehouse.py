"""A warehouse as a source of cells: it reduces the rows where they lie, and only the result is fetched."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.cells.reduction import Reduction
from duckboot.engine.cell_source import CellSource
from duckboot.engine.context import Context
from duckboot.engine.statement import check_windows
from duckboot.metrics.plan import plan
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import Spec
from duckboot.warehouses.reduction import Reduced, check_options, reduce_in_warehouse, warehouse_plan
from duckboot.warehouses.sessions import session


@dataclass(frozen=True)
class WarehouseCells(CellSource):
    """These are the cells of the rows that a warehouse has sent. They keep no connection to it."""

    fetched: Reduced

    @property
    def reduction(self) -> Reduction:
        return self.fetched.reduction

    def sql(self) -> str:
        return self.fetched.sql

    def read(self, connection: duckdb.DuckDBPyConnection) -> Generator[pa.StructArray | Context, None, None]:
        """Yield the cells and their context, which gains the sample of ids that was fetched on its own."""
        for name, table in self.fetched.tables.items():
            connection.register(name, table)
        ids, id_sample = self.fetched.ids, self.fetched.id_sample
        yield Context(ids=ids, id_sample=id_sample)  # in case there is nothing else to tell
        with closing(super().read(connection)) as parts:
            for part in parts:
                yield replace(part, ids=ids, id_sample=id_sample) if isinstance(part, Context) else part


def fetch_cells(spec: Spec, source: Any, reading: FileOptions, warehouse: Any, dialect: str | None) -> WarehouseCells:
    """Have the warehouse reduce a table or a query for this request, and return what it sent."""
    if warehouse is None:
        raise UsageError("[[dialect]] needs [[warehouse]]: the connection whose SQL it names.")
    check_options(spec.given(), reading)
    warehouse_plan(spec)  # which refuses what no warehouse can do, before connecting
    with session(warehouse, dialect) as opened:
        fetched = reduce_in_warehouse(opened, spec, source)
    check_windows(fetched.spec, plan(fetched.spec))
    return WarehouseCells(fetched.spec, fetched)
