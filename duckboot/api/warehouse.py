"""Runs a request on the cells that a warehouse makes for it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import duckdb

from duckboot.cells.reduction import Reduction
from duckboot.engine.budget import resources_of
from duckboot.engine.execution import Progress, connected, watched
from duckboot.engine.process import single_threaded_blas
from duckboot.engine.pulling import pull
from duckboot.engine.repeated_ids import flag_repeated_ids
from duckboot.engine.runs import Meter, Run
from duckboot.engine.statement import Statement
from duckboot.metrics import over_groups
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.groups import group_names
from duckboot.metrics.plan import plan
from duckboot.request.errors import UsageError
from duckboot.request.reading import FileOptions
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.warehouses.reading import SENT
from duckboot.warehouses.reduction import Reduced, reduced
from duckboot.warehouses.refusals import check_options, warehouse_plan
from duckboot.warehouses.sessions import session


@dataclass(kw_only=True)
class Pushdown(Statement):
    """The statement of a request whose cells have been fetched. It keeps no connection."""

    fetched: Reduced

    @classmethod
    def of(cls, spec: Spec, source: Any, reading: FileOptions, warehouse: Any, dialect: str | None) -> "Pushdown":
        if warehouse is None:
            raise UsageError("[[dialect]] needs [[warehouse]]: the connection whose SQL it names.")
        check_options(spec, reading)
        warehouse_plan(spec)
        with session(warehouse, dialect) as opened:
            fetched = reduced(opened, spec, source)
        spec = fetched.spec
        for metric in plan(spec).metrics:
            if metric.over_groups:
                over_groups.check(spec, metric.name, metric.over_groups, group_names(spec))
        return cls(spec, Source(SENT), fetched=fetched)

    def sql(self, *, replicates: bool = False) -> str:
        return self.fetched.sql

    @property
    def _reduction(self) -> Reduction:
        return self.fetched.reduction

    def checked(self, connection: duckdb.DuckDBPyConnection | None, progress: Progress | None, returned: bool) -> Run:
        """Takes a run as far as its checks. It has the threads and the memory of `connection`."""
        with connected(connection) as chosen, connected(None) as cursor, single_threaded_blas():
            run = Run(self.spec, Meter(), Evaluator(), partial(resources_of, chosen), returned=returned)
            for name, table in self.fetched.tables.items():
                cursor.register(name, table)

            def work() -> None:
                context = replace(pull(cursor, self, run), ids=self.fetched.ids, id_sample=self.fetched.id_sample)
                flag_repeated_ids(run, context)
                run.check(context)

            watched(cursor, work, lambda: [run.meter], progress)
        return run
