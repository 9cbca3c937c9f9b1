"""What a request may ask of a warehouse, and the queries that it takes there, in order."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa

from duckboot.cells import segments
from duckboot.cells.clauses import grouped, select, where
from duckboot.cells.logs import time_groups
from duckboot.cells.logs.exposures import with_periods
from duckboot.cells.plan import CellPlan, Rounding, cell_plan, condensing_of
from duckboot.cells.quantile_brackets import EDGES, SAMPLE, BracketPrinter
from duckboot.cells.reduction import Reduction
from duckboot.metrics.estimators.points import PointsTerm
from duckboot.metrics.estimators.sums import SumsTerm
from duckboot.metrics.estimators.terms import FixedTerm
from duckboot.metrics.groups import check_groups, resolve_groups
from duckboot.metrics.maturity import ASSIGNMENTS, EVENTS
from duckboot.metrics.numbers import checked_amount
from duckboot.metrics.plan import SOURCE, plan
from duckboot.metrics.syntax import Node
from duckboot.request import limits
from duckboot.request.errors import DuckbootError, UsageError, too_many_arms, too_many_groups
from duckboot.request.file_options import FileOptions
from duckboot.request.options import options_declared_by
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support import private
from duckboot.support.messages import without_credentials
from duckboot.support.records import record
from duckboot.support.sql_text import identifier
from duckboot.warehouses.binder import StagedPopulation
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.ids import sampled_ids
from duckboot.warehouses.printing import SentRowKind, WarehousePrinter
from duckboot.warehouses.reading import SENT, SentRowsReader, typed, windows_name
from duckboot.warehouses.server_check import check_operations, check_settings
from duckboot.warehouses.sessions import Session
from duckboot.warehouses.stage import WarehouseStage
from duckboot.warehouses.tables import WarehousePopulation, describe_table
from duckboot.warehouses.translation import Operation, Translator
from duckboot.warehouses.values import Fetch, Relation, ask_duckdb, integer


@record
class Reduced:
    """Holds all that a warehouse sent for a request, so that the run has no further use for the connection."""

    spec: Spec
    sql: str  # the statement that made the cells
    tables: dict[str, pa.Table]  # which the reduction reads
    reduction: Reduction
    ids: pa.Table | None
    id_sample: pa.Table | None


def population_of(spec: Spec, source: Any, dialect: Dialect, session: Session | None) -> WarehousePopulation:
    """Return the request's population over a table or query. Without a session, its columns' types stay unknown."""
    ask_duckdb.cache_clear()  # or current_date would stay that of the process's first request
    events = describe_table(source, "source", dialect, session)
    tables = {EVENTS: events}
    if spec.population.assignments is not None:
        tables[ASSIGNMENTS] = describe_table(spec.population.assignments, "assignments", dialect, session)
    spec = resolve_groups(spec, {name.lower() for table in tables.values() for name in table.types or ()})
    check_groups(spec)
    if session and (ASSIGNMENTS in tables or spec.population.event_time):
        return StagedPopulation.of(with_periods(spec), tables, WarehouseStage(session))
    return WarehousePopulation(spec, events)


def count_by_label(session: Session, source: Any, name: str, conditions: Iterable[Node], most: int) -> pa.Table:
    """Return a column's distinct values as `label`, each with its rows as `size`. It stops at one more than `most`.

    The `conditions` pick the rows, and read only that column.
    """
    dialect = session.dialect
    table = describe_table(source, "source", dialect, session)
    value, operations = table.column(SOURCE, name), list[Operation]()
    picked = [Translator(dialect, lambda _: value, operations).condition(each).sql for each in conditions]
    check_operations(session, operations)
    clauses = [f"FROM {table.sql} AS {SOURCE}", where(picked), grouped([value.sql])]
    fetch = Fetch.of(
        dialect, [], [Relation("duckboot_labels", {"_by0": value, "_rows": integer("count(*)")}, clauses)], most
    )
    sent = session.table(fetch.sql, fetch.schema)
    with private.cursor(sealed=True) as cursor:
        cursor.register(SENT, sent)
        labels = f"FROM ({typed(SENT, sent, {'_by0': value})})"
        return cursor.sql(f"SELECT _by0 AS label, _rows AS size {labels}").to_arrow_table()


def reduce_in_warehouse(session: Session, spec: Spec, source: Any) -> Reduced:
    """Check the server, have it reduce the source to cells, and return what it sent.

    Quantiles take a sample first, to place their brackets. The cells are fetched a second time, by a slower statement
    that tells such rows apart, only if some rows prove to have no unit.
    """
    check_settings(session)
    population = population_of(spec, source, session.dialect, session)
    spec = population.spec
    cells = warehouse_plan(spec)
    rows = population.rows(plan(spec).layout.inputs)
    whole_source = population.whole_source() if cells.counts_strata else None
    staged = population if isinstance(population, StagedPopulation) else None
    printer = WarehousePrinter(
        cells,
        session.dialect,
        rows,
        parts_nulls=False,
        is_stored=population.source.is_stored and not staged,
        whole_source=whole_source,
        units_recur=not cells.one_arm_each or bool(time_groups.labels(spec)),
        at_each_look=staged.at_each_look if staged else None,
    )
    fetch = printer.cells({})  # which refuses what cannot be translated, before any work is done
    check_operations(session, [*population.operations, *printer.operations])
    if staged:
        staged.check_server()
    account = staged.account() if staged else "NULL"
    if cells.segmented and int(session.value(printer.segments())) > limits.SEGMENTS:
        raise DuckbootError(segments.TOO_MANY)

    variant, most = spec.population.variant, spec.tuning.fetched_rows
    careful = replace(printer, parts_nulls=True)
    sampled = [each for each in (False, True) if printer.rounds_values and printer.lists(each)]
    samples = {each: _fetch_rows(session, careful.sample(each), variant, most) for each in sampled}
    windows = {each: _windows(printer, each, sample) for each, sample in samples.items() if len(sample)}
    fetch = printer.cells(windows) if windows else fetch
    sent = _fetch_rows(session, fetch, variant, most)
    if -1 in sent["_key"].to_numpy():  # some rows have no unit
        fetch = careful.cells(windows)
        sent = _fetch_rows(session, fetch, variant, most)
    if (
        spec.population.by
        and SentRowKind.CELL not in sent["_kind"].unique().to_pylist()
        and session.value(printer.groups()) > limits.GROUPS
    ):
        raise DuckbootError(too_many_groups(bool(spec.sampling.time)))

    tables = {SENT: sent} | {windows_name(per_unit): each for per_unit, each in windows.items()}
    reduction = SentRowsReader(cells, printer.rows.values, sent, windows).reduction(account)
    reduction = replace(reduction, guard=_frequency_guard(spec))
    ids = sampled_ids(session, population, printer)
    return Reduced(spec, without_credentials(fetch.sql), tables, reduction, *ids)


def _frequency_guard(spec: Spec) -> str:
    """Return DuckDB's condition that stops at a sent row whose `frequency` is no count, or '' without that option.

    Each counted row is sent as a cell. None was counted 0 times, so a sum of 0 stands for a NULL.
    """
    if not (name := spec.sampling.frequency):
        return ""
    counts = f"SELECT nullif({plan(spec).frequency}, 0) AS {identifier(name)} FROM duckboot_rows"
    return f"(SELECT bool_and({checked_amount('frequency', name)} > 0) FROM ({counts}))"


def _fetch_rows(session: Session, fetch: Fetch, variant: str | None, most: int) -> pa.Table:
    """Run the statement and return its rows. Raise an error if they have too many arms, or number more than `most`."""
    sent = session.table(fetch.sql, fetch.schema)
    if variant and len(sent["_arm"].unique().drop_null()) > limits.ARMS:
        raise DuckbootError(too_many_arms(variant))
    if len(sent) > most:
        raise DuckbootError(
            f"The warehouse would send more than the limit of {most:,} rows. Ask for fewer groups or "
            "quantiles at a time, and leave out any rows with a NULL unit."
        )
    return sent


def _windows(printer: WarehousePrinter, per_unit: bool, sample: pa.Table) -> pa.Table:
    """Return a row for each arm of a large group, with the edges of its quantiles' brackets, found from the sample.

    A bracket is a range that almost surely holds a quantile. The next statement rounds the values outside it, so that
    fewer are sent. `per_unit` says that the sample has a value for each unit, and not for each row.
    """
    cells = replace(printer.plan, units=()) if per_unit else printer.plan
    arm = ", ".join([*cells.arm_keys, "_side"])
    items, joins = ["_side"], []
    for name in printer.lists(per_unit):
        same = " AND ".join(f"sides.{key} IS NOT DISTINCT FROM {name}.{key}" for key in cells.arm_keys)
        places = range(1, len(cells.rounded[name].windows) + 1)
        items += [f"{name}.{edge}{place} AS {edge}{place}{name}" for place in places for edge in EDGES]
        joins.append(f"JOIN ({BracketPrinter(cells).windows(name)}) AS {name} ON {same or 'true'}")
    with private.cursor(sealed=True) as cursor:
        cursor.register(SAMPLE, sample.append_column("_weight", pa.repeat(1.0, len(sample))))
        sides = f"FROM (SELECT DISTINCT {arm} FROM {SAMPLE}) AS sides"
        return cursor.sql(select(items, sides, *joins, "ORDER BY _side ASC")).to_arrow_table()


# What a request cannot ask of a warehouse.


# A new option is refused until it is listed here.
_OPTIONS = """by where unit independent level method scheme resamples seed alternative simultaneous wide variant control
    against assignments covariates split correction primary goals margins strata weight frequency
    heterogeneity""".split()
LOG_OPTIONS = """exposed_at event_time metric_window pre_period as_of experiment started_at ended_at ramp timezone
    sequential history min_days""".split()
_CURE = "extract the rows and leave [[warehouse]] out"


def check_options(given: Iterable[str], reading: FileOptions) -> None:
    """Raise an error that names the first option which a warehouse cannot honour."""
    for name in given:
        if name not in (*_OPTIONS, *LOG_OPTIONS):
            raise UsageError(f"[[{name}]] cannot be used in a warehouse. Leave it out, or {_CURE}.")
    for name, option in options_declared_by(FileOptions).items():
        if getattr(reading, name) != option.default:
            raise UsageError(f"[[{name}]] is for reading a file, so it cannot be used in a warehouse. Leave it out.")


def warehouse_plan(spec: Spec) -> CellPlan:
    """Return the cell plan for a warehouse, and refuse a metric that needs more than sums and quantiles.

    Every quantile's list is rounded, since the source's size is unknown and a large list could not be sent whole.
    """
    planned = plan(spec)
    for metric in planned.metrics:
        ordered = [term for term in metric.terms if not isinstance(term, SumsTerm | FixedTerm)]
        if metric.calls_macros or not all(isinstance(term, PointsTerm) and term.method.windows for term in ordered):
            raise UsageError(
                f"metric {metric.name!r} cannot be worked out in a warehouse, which gives only sums and quantiles. "
                f"Leave it out, or {_CURE}."
            )
    cells = cell_plan(spec, planned, Source(""), spec.population.assignments is not None)
    lists = {name: condensing_of(planned, name) for name, column in cells.columns.items() if column.kind == "list"}
    rounded = {name: each for name, each in lists.items() if isinstance(each, Rounding)}
    if len(rounded) < len(lists):
        raise UsageError("A warehouse takes up to 24 quantiles of one column. Ask for fewer at a time.")
    return replace(cells, rounded=rounded, carrier=None)
