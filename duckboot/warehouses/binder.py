"""A warehouse's binder for the stage from logs to rows, and the rows and the account that the stage gives there.

The tables' columns are known beforehand. So Python finds out which table has a column and what type a time has, and
refuses a request that could be read in two ways, in the words that DuckDB's binder uses.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from duckboot.cells.clauses import cte, grouped, none_null, select, subquery, where
from duckboot.cells.logs import closed_windows, looks, refusals, time_groups
from duckboot.cells.logs.account import ACCOUNT, account_ctes, account_of_totals
from duckboot.cells.logs.binder import (
    ARM,
    MEETS,
    SEEN,
    SEEN_ZONED,
    TIME,
    Binder,
    event_ids,
    input_conditions,
    is_event_of_unit,
    unit_ids,
)
from duckboot.cells.logs.clock import BY_DAY, UNTIL, clock_ctes, day_of, known_conditions
from duckboot.cells.logs.column_ownership import arm, conjuncts, listed, paths, reads_any, reads_since
from duckboot.cells.logs.duckdb_binder import account_json
from duckboot.cells.logs.events import POPULATION, STAND_INS, population_ctes
from duckboot.cells.logs.exposures import ASSIGNED, EXPOSED, PERIOD
from duckboot.cells.printing import ROWS
from duckboot.metrics import arguments, syntax
from duckboot.metrics.maturity import ASSIGNMENTS, EVENTS, SINCE
from duckboot.metrics.plan import SOURCE, Plan, plan
from duckboot.metrics.syntax import Node
from duckboot.metrics.windows import rival_clocks
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.records import record
from duckboot.support.sql_text import identifier, literal
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.functions import in_one_type
from duckboot.warehouses.reading import restore_type
from duckboot.warehouses.server_check import check_constants
from duckboot.warehouses.stage import ARGUMENT, WarehouseStage
from duckboot.warehouses.tables import CLOCK, WarehousePopulation, WarehouseTable
from duckboot.warehouses.translation import Operation, Translator
from duckboot.warehouses.values import TIMES, Relation, Value, ask_duckdb, constant, integer, text_of

_SINCE, _DRAW = "duckboot_since", "duckboot_draw"  # an event's microseconds since exposure, and a hash of its position
_MARK = re.compile(r"duckboot_(event|before|inside\d+|mature\d+)")  # the stage's columns that a metric's SQL reads
_ENTRIES = pa.schema(
    dict.fromkeys(["_ledger", "_reason", "_label"], pa.string())
    | dict.fromkeys(["_moment", "_count"], pa.int64())
    | dict.fromkeys(["_total", "_squares"], pa.float64())
)
# The stage's operations that a server is tried on, and the times: in winter, in summer, and with every digit.
_OPERATIONS = (
    day_of("-1"),
    day_of("1767225599999999"),
    "least(CAST(NULL AS BIGINT), 1767225600000000)",
    "md5('7' || '/' || 'Été')",
    "DATE '1970-01-01' + CAST(20454 AS INTEGER)",
)
_WHOLE_SECONDS, _FINE_TIME = ("2024-01-10 10:00:00", "2024-07-07 23:59:59"), "2026-03-08 06:59:59.999999"


@record
class WarehouseBinder(Binder):
    """Binds the stage to events and any assignments in a warehouse, where the user's text is translated.

    The stage carries only the columns that have been asked for, so translate all that reads them before it is written.
    """

    stage: WarehouseStage
    tables: Mapping[str, WarehouseTable]  # under EVENTS and ASSIGNMENTS
    operations: list[Operation]
    _carried: dict[tuple[str, int], Value] = field(default_factory=dict)  # by table, and position in it

    @property
    def dialect(self) -> Dialect:
        return self.stage.session.dialect

    def preparation(self) -> list[str]:
        population = self.spec.population
        if not (population.event_time or population.exposed_at):
            return []
        is_zoned = population.event_time and self.time_column("event_time").is_instant
        identified = none_null(event_ids(self.spec)) if population.exposed_at else "true"
        items = [TIME, f"{'true' if is_zoned else 'false'} AS _zoned", f"{identified} AS _identified"]
        return clock_ctes(population, select(items, f"FROM ({self.events()}) AS e"))

    def events(self) -> str:
        """Return the query that `Binder.events` describes. An outer join must be able to fill it with NULLs."""
        columns = self._carried_from(EVENTS)
        if ASSIGNMENTS in self.tables:
            columns |= {name: event.sql for name, (event, _) in zip(event_ids(self.spec), self._ids(), strict=True)}
        else:
            columns[_DRAW] = self.dialect.spell("stored_draw" if self.tables[EVENTS].is_stored else "draw", SOURCE)
        if not self.spec.population.event_time:
            return self._select(EVENTS, columns)
        columns[TIME] = self.microseconds(self.time_column("event_time"))
        return self._select(EVENTS, columns, self.dialect.spell("shared_fence"))  # since the stage reads TIME so often

    def assignments(self) -> str:
        """Return the query that `Binder.assignments` describes."""
        spec, exposed_at = self.spec, self.spec.population.exposed_at
        translated = Translator(self.dialect, self._in_assignments, self.operations)
        on_rows, on_units = [], []
        for conjunct in conjuncts(spec.population.where):
            if (exposed_at and reads_since(conjunct)) or any(self._owner(path) == EVENTS for path in paths(conjunct)):
                continue
            if not (exposed_at and reads_any(conjunct, [*arm(spec), exposed_at])):
                on_rows.append(translated.condition(conjunct).sql)
            elif message := refusals.mixed_condition(spec, conjunct):
                raise DuckbootError(message)
            else:
                on_units.append(translated.condition(conjunct).sql)
        columns = self._carried_from(ASSIGNMENTS) | self._unit_ids()
        if exposed_at:
            seen = self.time_column("exposed_at")
            columns |= {ARM: text_of(self.arm_column(), self.dialect), SEEN: self.microseconds(seen)}
            columns[SEEN_ZONED] = "true" if seen.is_instant else "false"
            columns[MEETS] = f"coalesce({' AND '.join(on_units)}, false)" if on_units else "true"
        return self._select(ASSIGNMENTS, columns, where(on_rows))

    def listed_units(self) -> str:
        """Return a query for the distinct `unit_ids` of all the assignments, whatever `where` picks."""
        rows = self._select(ASSIGNMENTS, self._unit_ids())
        return select(unit_ids(self.spec), f"FROM ({rows}) AS a", grouped(unit_ids(self.spec)))

    def tie_breakers(self) -> list[str]:
        return [f"{name} ASC NULLS LAST" for name in (*self._carried_from(ASSIGNMENTS), MEETS)]

    def joined_columns(self, offset: str | None) -> list[str]:
        return ["a.*", "e.*", f"{offset} AS {_SINCE}"] if offset else ["a.*", "e.*"]

    def condition(self, conjunct: Node) -> str:
        return self.stage.embed(Translator(self.dialect, self.column, self.operations).condition(conjunct).sql)

    def time_label(self, entry: Node, microseconds: str) -> str:
        return self.stage.embed(self.time_label_value(entry).sql, microseconds)

    def time_label_value(self, entry: Node) -> Value:
        """Return an entry of `by` that reads only the time since exposure, whose microseconds are ARGUMENT."""
        return Translator(self.dialect, lambda _: self._interval(ARGUMENT), self.operations).value(entry)

    def stand_in_matters(self, plan: Plan) -> str:
        """Return the condition of `Binder.stand_in_matters`. Mostly the events' NULLs settle that it is false."""
        spec = self.spec
        conditions = input_conditions(spec, plan)
        if not spec.population.exposed_at:
            conditions += [f"{identifier(name)} IS NULL" for name in arm(spec)]
        return self.of_stand_in(" OR ".join(conditions) or "false")

    def of_stand_in(self, condition: str) -> str:
        """Return the stage's SQL for DuckDB's condition on a row without an event, or 'false' if it can never hold."""

        def column(path: list[str]) -> Value:
            value = self.column(path)
            is_null = self._is_generated(path) or self._owner(path) == EVENTS
            return constant(f"NULL::{value.type}", self.dialect) if is_null else value

        value = Translator(self.dialect, column, self.operations)(self.with_assigned_names(condition))
        if value.constant is None:
            return self.stage.embed(value.sql)
        return "true" if value.sql == "true" else "false"

    def with_assigned_names(self, sql: str) -> str:
        """Return DuckDB's SQL with the assignments' column names written in, where it would look them up."""
        names = (self.tables[ASSIGNMENTS].types or ()) if ASSIGNMENTS in self.tables else ()
        return sql.replace(arguments.ASSIGNED_COLUMNS, listed([*names, ASSIGNMENTS]))

    # The user's columns

    def column(self, path: list[str]) -> Value:
        """Return a column that a metric or `where` names, over a row of the stage, and have the stage carry it."""
        if path[0].lower() in CLOCK:
            return constant(path[0], self.dialect)
        if self._is_generated(path):
            is_mark = path[0].lower() != SINCE
            return Value(f"{SOURCE}.{path[0]}", "BOOLEAN") if is_mark else self._interval(f"{SOURCE}.{_SINCE}")
        return self._carry(self._owner(path), path[-1])

    def unit_column(self, path: list[str]) -> Value:
        """Return a column that every unit needs, as for its group, and refuse one that only the events have."""
        if ASSIGNMENTS not in self.tables or path[0].lower() in CLOCK:
            return self.column(path)
        if path == [PERIOD]:
            return Value(f"{SOURCE}.{PERIOD}", "VARCHAR" if self.spec.population.ramp else "DATE")
        if not self.tables[ASSIGNMENTS].find(path[-1]) and self.tables[EVENTS].find(path[-1]):
            raise DuckbootError(f"Column {path[-1]!r} must be in the assignments, or units with no events lack it.")
        return self._carry(ASSIGNMENTS, path[-1])

    def arm_column(self) -> Value:
        return self._in_assignments(arm(self.spec))

    def _is_generated(self, path: list[str]) -> bool:
        is_since = self.spec.population.has_raw_logs and [name.lower() for name in path] == [SINCE]
        return is_since or bool(_MARK.fullmatch(path[0]))

    def _owner(self, path: list[str]) -> str:
        """Return the table that a column belongs to, and refuse a bare name that both tables have.

        The unit, the arm and current_date count as the assignments', so that a unit with no events has them too.
        """
        name, spec, has_assignments = path[-1], self.spec, ASSIGNMENTS in self.tables
        if len(path) > 2 or (len(path) > 1 and not (has_assignments and path[0].lower() in self.tables)):
            raise DuckbootError(f"Write columns without a table's name or a field, so not as {'.'.join(path)}.")
        if len(path) > 1:
            return path[0].lower()
        if not has_assignments:
            return EVENTS
        if name.lower() in (*CLOCK, *(each.lower() for each in (*spec.sampling.unit, *arm(spec)))):
            return ASSIGNMENTS
        if all(table.find(name) for table in self.tables.values()):
            raise DuckbootError(
                f"The events and the assignments both have {name!r}. Put events. or assignments. before the name."
            )
        return ASSIGNMENTS if self.tables[ASSIGNMENTS].find(name) else EVENTS

    def _carry(self, table: str, name: str) -> Value:
        """Return a table's column under the generated name with which the stage will carry it."""
        value = self.tables[table].column(SOURCE, name)
        position = list(self.tables[table].types or ()).index(self.tables[table].find(name) or name)
        self._carried[table, position] = value
        return replace(value, sql=f"{SOURCE}.duckboot_{table}{position}")

    def _carried_from(self, table: str) -> dict[str, str]:
        """Return SQL for a table's columns that the stage carries, by generated name and in the table's order."""
        positions = sorted(position for owner, position in self._carried if owner == table)
        return {f"duckboot_{table}{position}": self._carried[table, position].sql for position in positions}

    def _in_assignments(self, path: list[str]) -> Value:
        if path[0].lower() in CLOCK:
            return constant(path[0], self.dialect)
        return self.tables[ASSIGNMENTS].column(SOURCE, path[-1])

    def _ids(self) -> list[list[Value]]:
        """Return the events' and the assignments' value of each column of the unit, in the type in which they meet."""
        return [
            in_one_type(self.dialect, self.tables[EVENTS].column(SOURCE, name), self._in_assignments([name]))
            for name in self.spec.sampling.unit
        ]

    def _unit_ids(self) -> dict[str, str]:
        return {name: unit.sql for name, (_, unit) in zip(unit_ids(self.spec), self._ids(), strict=True)}

    def _select(self, table: str, columns: Mapping[str, str], *clauses: str) -> str:
        """Return the stage's query for these columns of a table. They and the clauses are in the warehouse's SQL."""
        items = [f"{self.dialect.spell('nullable', sql)} AS {name}" for name, sql in columns.items()]
        rows = self.stage.embed_table(subquery(select(items, f"FROM {self.tables[table].sql} AS {SOURCE}", *clauses)))
        self.stage.declare(rows, columns)
        return select(["*"], f"FROM {rows} AS bound")

    # Times

    def time_column(self, option: str) -> Value:
        """Return the column that `event_time` or `exposed_at` names, and refuse one that holds no dates or times."""
        name = self.spec.option(option)
        value = self.tables[EVENTS if option == "event_time" else ASSIGNMENTS].column(SOURCE, name)
        if value.kind not in TIMES:
            raise DuckbootError(
                f"In a warehouse, [[{option}]] column {name!r} must hold dates or timestamps. Convert it in a query."
            )
        return value

    def microseconds(self, time: Value) -> str:
        """Return SQL for a time's microseconds since 1970. An instant is read on the clock of `timezone`, or of UTC.

        An infinite time gives NULL, as in DuckDB.
        """
        dialect, zone = self.dialect, self.spec.population.timezone
        if time.is_instant and zone:
            seconds = dialect.spell("epoch_in_zone", time.sql, dialect.string(zone))
        else:
            seconds = dialect.spell("epoch", time.sql, kind="" if time.is_instant else time.kind)
        return dialect.spell("if_finite", time.sql, dialect.spell("INTEGER", f"floor({seconds} * 1e6 + 0.5e0)"))

    def _interval(self, microseconds: str) -> Value:
        return Value(f"({self.dialect.spell('DOUBLE', microseconds)} / 1e6)", "INTERVAL", counts_days=True)


@dataclass(kw_only=True)
class StagedPopulation(WarehousePopulation):
    """Writes the rows of a request that has assignments or `event_time`, which come from the stage."""

    binder: WarehouseBinder

    @classmethod
    def of(cls, spec: Spec, tables: Mapping[str, WarehouseTable], stage: WarehouseStage) -> "StagedPopulation":
        """Return the population over these tables, unless their columns show that the request is ambiguous."""
        population = spec.population
        times = {role: table.time_columns() for role, table in tables.items()}
        if population.exposed_at and not population.event_time and times[EVENTS]:
            raise DuckbootError(refusals.UNUSED_TIME.format(min(times[EVENTS])))
        for name in rival_clocks(spec):
            if name in map(str.lower, times[ASSIGNMENTS]):
                raise DuckbootError(refusals.rival_clock(name))
        operations: list[Operation] = []
        return cls(spec, tables[EVENTS], operations, binder=WarehouseBinder(spec, stage, tables, operations))

    @property
    def stage(self) -> WarehouseStage:
        return self.binder.stage

    def rows(self, inputs: Mapping[str, str], extra: Mapping[str, Value] | None = None) -> Relation:
        """Return the CTE duckboot_rows, as `WarehousePopulation.rows` does, with each row's look if it has one."""
        spec, binder = self.spec, self.binder
        columns = self._columns({binder.with_assigned_names(sql): name for sql, name in inputs.items()})
        has_assignments = ASSIGNMENTS in binder.tables
        columns["_draw"] = integer(self.dialect.spell("draw", SOURCE) if has_assignments else f"{SOURCE}.{_DRAW}")
        if closed_windows.is_settled(spec, plan(spec)):
            columns["_exposed"] = integer(f"{SOURCE}.{EXPOSED}")
        elif spec.population.sequential:
            columns["_look"] = integer(f"{SOURCE}.{looks.LOOK}")
        counted = where(self._frequency_conditions())
        for conjunct in conjuncts(spec.population.where):
            binder.condition(conjunct)  # so that its columns are carried
        self.stage.define(population_ctes(binder, plan(spec)) if has_assignments else self._timed_events())
        clauses = [f"FROM {POPULATION} AS {SOURCE}", counted]
        return Relation(ROWS, columns | dict(extra or {}), clauses, mode="inlined", needs=self._ctes_up_to(POPULATION))

    def _column(self, path: list[str]) -> Value:
        return self.binder.column(path)

    def _unit_value(self, sql: str) -> Value:
        return Translator(self.dialect, self.binder.unit_column, self.operations)(sql)

    def _group(self, by: str) -> Value:
        if name := time_groups.labels(self.spec).get(by):
            return replace(self.binder.time_label_value(syntax.parse(by, "by")), sql=f"{SOURCE}.{name}")
        return super()._group(by)

    def _ctes_up_to(self, name: str) -> Callable[[], Mapping[str, str]]:
        return lambda: self.stage.ctes_up_to(name)

    def _timed_events(self) -> list[str]:
        """Return CTEs that end in duckboot_population where the events have times, but there are no assignments."""
        spec, binder = self.spec, self.binder
        conditions = [*known_conditions(spec.population), *map(binder.condition, conjuncts(spec.population.where))]
        known = select(["*"], f"FROM ({binder.events()}) AS {SOURCE}", where(conditions))
        if not spec.population.sequential:
            return [*binder.preparation(), cte(POPULATION, known, False)]
        repeated = looks.at_every_look("duckboot_events", looks.look_at(TIME))
        ctes = [*binder.preparation(), cte("duckboot_events", known, False)]
        return [*ctes, *looks.look_ctes(spec, TIME, "duckboot_events"), cte(POPULATION, repeated, False)]

    def at_each_look(self, units: Relation, waits: Mapping[str, int], sums: Mapping[str, object]) -> Relation:
        """Return a CTE with the rows of `closed_windows.at_each_look`, for a table of units that have `_exposed`."""
        repeated = "duckboot_repeated"
        self.stage.declare(units.name, units.values)
        self.stage.define([cte(repeated, closed_windows.at_each_look(units.name, units.values, waits, sums), False)])
        columns = replace(units, name=repeated).columns | {"_look": integer(f"{repeated}._look")}
        return Relation(
            "duckboot_looked", columns, [f"FROM {repeated}"], mode="inlined", needs=self._ctes_up_to(repeated)
        )

    def last_look(self) -> int | None:
        return self.stage.value(looks.LAST) if self.spec.population.sequential else None

    def end_of_events(self) -> tuple[int | None, bool]:
        """Return the first moment that is not read, and whether the events have only dates."""
        self.stage.define(self.binder.preparation())
        return self.stage.value(UNTIL), bool(self.stage.value(BY_DAY))

    def check_server(self) -> None:
        """Refuse a server that would not work out the stage's operations, or read these times, as DuckDB does."""
        dialect, population, session = self.dialect, self.spec.population, self.stage.session
        spellings = {sql: self.stage.expression(sql) for sql in _OPERATIONS} if population.exposed_at else {}
        for option in filter(self.spec.option, ("event_time", "exposed_at")):
            time = self.binder.time_column(option)
            for text in (*_WHOLE_SECONDS, _FINE_TIME):
                given = f"TIMESTAMPTZ '{text}+00'" if time.is_instant else f"CAST('{text}' AS {time.kind})"
                sql = constant(given, dialect).sql
                if time.declared and text in _WHOLE_SECONDS:
                    sql = dialect.spell("declared", sql, time.declared)
                if time.is_instant and population.timezone:
                    given = f"timezone({literal(population.timezone)}, {given})"
                spellings[f"epoch_us({given})"] = self.binder.microseconds(replace(time, sql=sql))
        check_constants(session, spellings)
        if ASSIGNMENTS in self.binder.tables and dialect.has("hash_joins"):
            session.rows(dialect.spell("hash_joins"))

    # The account, and the faults that only the rows show

    def account(self) -> str:
        """Return DuckDB's literal for the JSON that `Account.from_json` reads. It follows a call of `rows`."""
        spec, population, binder = self.spec, self.spec.population, self.binder
        fields: dict[str, object] = {}
        if ASSIGNMENTS in binder.tables:
            self._refuse_ambiguous_nulls()
        if ASSIGNMENTS in binder.tables and not population.exposed_at:
            fields["events"] = self._count_listed_events()
        if population.event_time or population.exposed_at:
            entries = self._entries()
            fields |= json.loads(self.stage.select_in_duckdb(account_json(spec, Source(""), None), {ACCOUNT: entries}))
            if population.exposed_at and "matched" not in entries["_ledger"].to_pylist():
                events = f"FROM ({binder.events()}) AS e"
                matched = f"{events} JOIN {ASSIGNED} AS a ON {is_event_of_unit(self.spec)}"
                fields["matched"] = self._has_rows(matched) or not self._has_rows(events)
        if population.has_raw_logs:
            event, exposure = map(binder.time_column, ("event_time", "exposed_at"))
            fields["one_zone"] = event.is_instant != exposure.is_instant
        return literal(json.dumps(fields))

    def _entries(self) -> pa.Table:
        """Return the rows of duckboot_account, with each arm's label as DuckDB would write it."""
        has_log = self.spec.population.exposed_at
        self.stage.define(account_ctes(self.binder) if has_log else [account_of_totals(self.spec)])
        entries = self.stage.fetch_union(ACCOUNT, _ENTRIES)
        labels = entries["_label"]
        written = {}
        for text in labels.unique().drop_null().to_pylist():
            [written[text]] = ask_duckdb(
                f"SELECT {restore_type(literal(text), self.binder.arm_column(), labels)}::VARCHAR"
            )
        relabelled = pa.array([written.get(text) for text in labels.to_pylist()], pa.string())
        return entries.set_column(_ENTRIES.get_field_index("_label"), "_label", relabelled)

    def _count_listed_events(self) -> list[int | None]:
        """Return how many events there are, and how many have a listed unit. Refuse a unit that is listed twice."""
        ids, events = unit_ids(self.spec), f"FROM ({self.binder.events()}) AS e"
        if self._has_rows(f"FROM {ASSIGNED} {grouped(ids)} HAVING count(*) > 1"):
            raise DuckbootError(refusals.listed_twice(self.spec))
        listed_events = f"{events} JOIN ({self.binder.listed_units()}) AS a ON {is_event_of_unit(self.spec)}"
        return [self.stage.value(f"(SELECT count(*) {rows})") for rows in (events, listed_events)]

    def _refuse_ambiguous_nulls(self) -> None:
        """Refuse an aggregate over events that would count a unit without any as one, if other units have several."""
        ids = event_ids(self.spec)
        several = f"FROM ({self.binder.events()}) AS e WHERE {none_null(ids)} {grouped(ids)} HAVING count(*) > 1"
        for condition, message in refusals.filled_nulls(self.spec):
            is_filled = self.binder.of_stand_in(condition)
            filled = f"FROM {STAND_INS} AS {SOURCE} WHERE {is_filled}"
            if is_filled != "false" and self._has_rows(filled) and self._has_rows(several):
                raise DuckbootError(message)

    def _has_rows(self, clauses: str) -> bool:
        return bool(self.stage.value(f"(SELECT count(*) FROM (SELECT 1 AS _one {clauses} LIMIT 1) AS found)"))
