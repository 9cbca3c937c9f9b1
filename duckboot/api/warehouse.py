"""A warehouse as a source of cells: it reduces the rows where they lie, and only the result is fetched."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import field, replace
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from duckboot.api.experiments import Experiments, list_experiments
from duckboot.cells.clauses import where
from duckboot.cells.logs.column_ownership import assigned_names, conjuncts
from duckboot.cells.reduction import Reduction
from duckboot.engine.arm_days import FIRST_ROWS, DayCount, date_candidates, leaves_dates_open, not_seen_together
from duckboot.engine.cell_source import CellSource
from duckboot.engine.context import Context
from duckboot.engine.experiments import conditions_on_name
from duckboot.engine.statement import check_windows
from duckboot.metrics.plan import SOURCE, plan
from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import Spec
from duckboot.support.records import record
from duckboot.warehouses.binder import StagedPopulation
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.reduction import (
    Reduced,
    check_options,
    count_by_label,
    population_of,
    reduce_in_warehouse,
    warehouse_plan,
)
from duckboot.warehouses.server_check import check_settings
from duckboot.warehouses.sessions import Session, session
from duckboot.warehouses.tables import describe_table
from duckboot.warehouses.translation import Translator
from duckboot.warehouses.values import Fetch, Relation, Value, by_values, integer


@record
class WarehouseCells(CellSource):
    """These are the cells of the rows that a warehouse has sent. They keep no connection to it."""

    fetched: Reduced
    arm_days: list[DayCount]

    @property
    def reduction(self) -> Reduction:
        return self.fetched.reduction

    def sql(self) -> str:
        return self.fetched.sql

    def read(self, connection: duckdb.DuckDBPyConnection) -> Generator[pa.StructArray | Context, None, None]:
        """Yield the cells and their context, which gains the ids' sample and the arms' days, each fetched apart."""
        for name, table in self.fetched.tables.items():
            connection.register(name, table)
        completed = partial(
            replace,
            ids=self.fetched.ids,
            id_sample=self.fetched.id_sample,
            arm_days=self.arm_days,
            is_from_warehouse=True,
        )
        yield completed(Context())  # in case there is nothing else to tell
        with closing(super().read(connection)) as parts:
            for part in parts:
                yield completed(part) if isinstance(part, Context) else part


@record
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
            arm_days = _arm_days(opened, fetched.spec, source) if leaves_dates_open(spec) else []
        check_windows(fetched.spec, plan(fetched.spec))
        return WarehouseCells(fetched.spec, fetched, arm_days)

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


def _arm_days(opened: Session, spec: Spec, source: Any) -> list[DayCount]:
    """Return each arm's rows by day, in the columns of dates where the first rows do not show that the arms overlap.

    With assignments the rows are theirs, and only the parts of `where` that read nothing else apply.
    """
    dialect, assignments = opened.dialect, spec.population.assignments
    table = describe_table(source if assignments is None else assignments, "source", dialect, opened)
    translator = Translator(dialect, lambda path: table.column(SOURCE, path[-1]), [])
    own_conjuncts = [each for each in conjuncts(spec.population.where) if all(map(table.find, assigned_names(each)))]
    picked = where(translator.condition(each).sql for each in own_conjuncts)

    def count(names: Sequence[str], limit: str = "") -> list[DayCount]:
        if not names:
            return []
        values = {f"_day{i}": _day_number(table.column(SOURCE, name), dialect) for i, name in enumerate(names)}
        values["_arm"] = table.column(SOURCE, spec.population.variant or "")
        rows = Relation("duckboot_dated", values, [f"FROM {table.sql} AS {SOURCE}", picked, limit], mode="inlined")
        branches = []
        for i in range(len(names)):
            keys = {"_arm": rows.columns["_arm"], "_day": rows.columns[f"_day{i}"]}
            clauses = [f"FROM {rows.name}", where(f"{key.sql} IS NOT NULL" for key in keys.values()), by_values(keys)]
            columns = keys | {"_column": integer(i), "_size": integer("count(*)")}
            branches.append(Relation(f"duckboot_days{i}", columns, clauses))
        fetch = Fetch.of(dialect, [rows], branches, spec.tuning.fetched_rows)
        sent = opened.table(fetch.sql, fetch.schema).to_pylist()
        return [{"name": names[r["_column"]], "arm": r["_arm"], "day": r["_day"], "size": r["_size"]} for r in sent]

    dates = date_candidates(spec, dict.fromkeys(table.time_columns(), "DATE"))
    return count(not_seen_together(count(dates, f"LIMIT {FIRST_ROWS}")))


def _day_number(time: Value, dialect: Dialect) -> Value:
    """Return a date's or a time's days since 1970, or NULL if it is infinite. An instant goes by UTC."""
    seconds = dialect.spell("epoch", time.sql, kind="" if time.is_instant else time.kind)
    return integer(dialect.spell("if_finite", time.sql, dialect.spell("INTEGER", f"floor({seconds} / 86400e0)")))
