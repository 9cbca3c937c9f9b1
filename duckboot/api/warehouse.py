"""A warehouse as a source of cells: it reduces the rows where they lie, and only the result is fetched."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.api.experiments import Experiments, list_experiments
from duckboot.cells.reduction import Reduction
from duckboot.engine.cell_source import CellSource
from duckboot.engine.context import Context
from duckboot.engine.experiments import conditions_on_name
from duckboot.engine.statement import check_windows
from duckboot.metrics.plan import plan
from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import Spec
from duckboot.warehouses.binder import StagedPopulation
from duckboot.warehouses.reduction import (
    Reduced,
    check_options,
    count_by_label,
    population_of,
    reduce_in_warehouse,
    warehouse_plan,
)
from duckboot.warehouses.server_check import check_settings
from duckboot.warehouses.sessions import session
from duckboot.warehouses.tables import describe_table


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


@dataclass(frozen=True)
class Warehouse:
    """A warehouse is a connection or a URL, on which each question opens a session of its own."""

    handle: Any = field(repr=False)
    dialect: str | None

    def check(self, spec: Spec, reading: FileOptions) -> None:
        """Refuse what no warehouse can do, before connecting."""
        if self.handle is None:
            raise UsageError("[[dialect]] needs [[warehouse]]: the connection whose SQL it names.")
        check_options(spec.given(), reading)
        warehouse_plan(spec)

    def cells(self, spec: Spec, source: Any) -> WarehouseCells:
        """Have the warehouse reduce a table or a query for this request, and return what it sent."""
        with session(self.handle, self.dialect) as opened:
            fetched = reduce_in_warehouse(opened, spec, source)
        check_windows(fetched.spec, plan(fetched.spec))
        return WarehouseCells(fetched.spec, fetched)

    def experiments(self, spec: Spec, source: Any) -> Experiments:
        """Return what `list_experiments` does, from the distinct values that the warehouse has in that column."""
        population, column = spec.population, spec.population.experiment or ""
        log = source if population.assignments is None else population.assignments
        with session(self.handle, self.dialect) as opened:
            check_settings(opened)
            sizes = count_by_label(opened, log, column, conditions_on_name(spec), limits.EXPERIMENTS + 1)
        names = pa.table({column: sizes["label"]})
        local = spec if population.assignments is None else spec.changed(assignments=names)
        unnamed = sum(row["size"] for row in sizes.to_pylist() if row["label"] is None)
        return list_experiments(local, names, FileOptions(), None)._replace(unnamed_rows=unnamed)

    def end_of_events(self, spec: Spec, source: Any) -> tuple[int | None, bool]:
        """Return the first moment after a source's events, and whether they have only dates."""
        with session(self.handle, self.dialect) as opened:
            population = population_of(spec, source, opened.dialect, opened)
            assert isinstance(population, StagedPopulation)
            return population.end_of_events()

    def date_columns(self, source: Any) -> list[str]:
        with session(self.handle, self.dialect) as opened:
            return describe_table(source, "source", opened.dialect, opened).time_columns()
