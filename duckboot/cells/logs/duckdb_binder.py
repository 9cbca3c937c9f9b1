"""DuckDB's binder for the stage from logs to rows.

A table macro is compiled without sight of the tables' columns. So the statement itself finds out which table has a
column and what type a time has, and stops if the request could be read in two ways.
"""

from collections.abc import Iterator

from duckboot.cells.clauses import cte, grouped, none_null, select, statement, where
from duckboot.cells.logs import looks, refusals
from duckboot.cells.logs.account import ACCOUNT
from duckboot.cells.logs.binder import ARM, MEETS, SEEN, SEEN_ZONED, TIME, Binder, event_ids, input_conditions, unit_ids
from duckboot.cells.logs.clock import HOURS, clock_ctes
from duckboot.cells.logs.column_ownership import (
    arm,
    by_reads,
    conjuncts,
    listed,
    paths,
    reads_any,
    reads_since,
    request_paths,
    strata_reads,
)
from duckboot.cells.logs.events import STAND_INS
from duckboot.cells.logs.exposures import ASSIGNED, EXPOSURES, PERIOD, unit_ctes
from duckboot.metrics import syntax
from duckboot.metrics.maturity import ASSIGNMENTS, EVENTS, SINCE
from duckboot.metrics.plan import SOURCE, Plan
from duckboot.metrics.syntax import Node
from duckboot.metrics.windows import rival_clocks
from duckboot.request.spec import Spec
from duckboot.sources import Source
from duckboot.support.records import record
from duckboot.support.sql_text import failure, failure_with, identifier, literal, unless

_TIME_TYPE = "^(DATE|TIMESTAMP)[^[]*$"
_ZONE_IN_TEXT = r"\d:\d\d(:[\d.]+)? ?(Z|[+-]\d\d(:?\d\d)?|[A-Za-z][\w/+-]+)$"


@record
class EventClock:
    """This reads the times of a source of events, which is all that a request without assignments needs."""

    spec: Spec
    source: Source

    def timed_rows(self) -> str:
        """Return the events as something to select from, with TIME if they have one."""
        if self.spec.population.event_time is None:
            return self.source.sql
        return f"(SELECT *, {_microseconds(self.spec, 'event_time')} AS {TIME} FROM {self.source.sql})"

    def ctes(self) -> list[str]:
        """Return the CTEs that end in duckboot_clock."""
        population = self.spec.population
        reads_units = population.exposed_at and not population.sketched
        identified = none_null(map(identifier, self.spec.sampling.unit)) if reads_units else "true"
        items = [TIME, f"{_has_zone(population.event_time or '')} AS _zoned", f"{identified} AS _identified"]
        return clock_ctes(population, select(items, f"FROM {self.timed_rows()}"))


@record
class DuckDBBinder(Binder):
    """This binds the stage to events and assignments in DuckDB, where the user's text runs as it was written."""

    event_source: Source
    assignment_source: Source

    def preparation(self) -> list[str]:
        """Return the clock, and duckboot_columns and duckboot_checks, which look at the two tables' columns."""
        spec, population = self.spec, self.spec.population
        ctes = EventClock(spec, self.event_source).ctes() if population.event_time or population.exposed_at else []
        described = f"(DESCRIBE FROM {self.assignment_source.sql})"
        is_time = f"regexp_matches(column_type, '{_TIME_TYPE}')"
        items = [
            f"(SELECT list(lower(column_name)) FROM {described}) AS _assigned",
            f"(SELECT list(lower(column_name)) FROM {described} WHERE {is_time}) AS _assigned_times",
            "list(lower(column_name)) AS _logged",
            f"min(column_name) FILTER (WHERE {is_time}) AS _dated",
        ]
        schemas = select(items, f"FROM (DESCRIBE FROM {self.event_source.sql})")
        shared = f"list_intersect(list_intersect(_assigned, _logged), {listed(self._unplaced_names())}) AS _shared"
        sound = f"{unless(dict(self._ambiguities()))} AS _sound"
        return [
            *ctes,
            cte("duckboot_columns", select(["*", shared], f"FROM ({schemas})"), kept=True),
            cte("duckboot_checks", select([sound], "FROM duckboot_columns"), kept=True),
        ]

    def events(self) -> str:
        ids = _renamed(self.spec, event_ids(self.spec))
        return select(["*", *ids], f"FROM {EventClock(self.spec, self.event_source).timed_rows()}")

    def assignments(self) -> str:
        """Return the query that `Binder.assignments` describes. A list with two rows for one unit stops it."""
        spec, exposed_at = self.spec, self.spec.population.exposed_at
        items = ["*", *_renamed(spec, unit_ids(spec))]
        if exposed_at:
            label = identifier(arm(spec)[0]) if arm(spec) else "''"
            items += [f"{label} AS {ARM}", f"{_microseconds(spec, 'exposed_at')} AS {SEEN}"]
            return select([*items, f"{_has_zone(exposed_at)} AS {SEEN_ZONED}"], f"FROM ({self._picked_rows()})")
        twice = failure(refusals.listed_twice(spec))
        rows_of_unit = f"count(*) OVER (PARTITION BY {', '.join(map(identifier, spec.sampling.unit))})"
        return select(items, f"FROM ({self._picked_rows()})", f"QUALIFY {unless({f'{rows_of_unit} > 1': twice})}")

    def tie_breakers(self) -> list[str]:
        """Return an ORDER BY item over the columns that the request reads, so that the rows' order cannot matter."""
        spec = self.spec
        read = [*by_reads(spec), *strata_reads(spec), *spec.inference.covariates]
        read += [path[-1] if path[0] == ASSIGNMENTS else path[0] for path in request_paths(spec)]
        keys = {name.lower() for name in spec.sampling.unit}
        names = listed([MEETS, *(name for name in read if name.lower() not in keys)])
        return [f"COLUMNS(lambda name: list_contains({names}, lower(name))) ASC NULLS LAST"]

    def joined_columns(self, offset: str | None) -> list[str]:
        # Of two columns with one name, a subquery keeps the name for the first.
        since = [f"{_interval(offset)} AS {SINCE}"] if offset else []
        return [*since, "a.*", "e.*", *self._table_struct(EVENTS, "e")]

    def condition(self, conjunct: Node) -> str:
        return f"({syntax.render(conjunct)})"

    def time_label(self, entry: Node, microseconds: str) -> str:
        since = syntax.parse(_interval(microseconds), "by")
        return f"({syntax.render(syntax.substitute_columns(entry, {SINCE: since}))})"

    def stand_in_matters(self, plan: Plan) -> str:
        """Return the condition of `Binder.stand_in_matters`. A metric that is handed whole rows sees every one."""
        spec = self.spec
        if any(metric.whole_rows for metric in plan.metrics):
            return "true"
        conditions = [f"{identifier(name)} IS NULL" for name in arm(spec)] + input_conditions(spec, plan)
        return " OR ".join(conditions) or "false"

    def guard(self) -> str:
        """Return a condition that stops the statement if the request does not fit the two tables."""
        return unless(dict([*self._misplaced_columns(), *self._ambiguous_nulls()]))

    def first_exposures(self) -> Source:
        """Return the log with only the first exposure of each unit in the test, and only its own columns."""
        body = select(["COLUMNS(lambda name: NOT starts_with(name, 'duckboot_'))"], f"FROM {ASSIGNED}")
        return Source(f"({statement(unit_ctes(self), body)})", rescan=False)

    # Which rows of the assignments `where` picks

    def _picked_rows(self) -> str:
        """Return a query for the assignments' rows that meet the parts of `where` that read nothing else.

        A condition on the events must bind here too, so their columns lie in an outer scope, all NULL.
        """
        spec, exposed_at = self.spec, self.spec.population.exposed_at
        arm_and_time = [*arm(spec), exposed_at] if exposed_at else []
        on_rows, on_units = [], []
        for conjunct in conjuncts(spec.population.where):
            if exposed_at and reads_since(conjunct):
                continue
            if reads_any(conjunct, arm_and_time):
                message = refusals.mixed_condition(spec, conjunct)
                on_units.append(_if_assigned(conjunct, failure(message) if message else syntax.render(conjunct)))
            else:
                on_rows.append(_if_assigned(conjunct, syntax.render(conjunct)))
        checked = select(
            ["*", *self._table_struct(ASSIGNMENTS, "a")],
            f"FROM {self.assignment_source.sql} AS a",
            "WHERE (SELECT _sound FROM duckboot_checks)",
        )
        meets = [f"({' AND '.join(on_units) or 'true'}) IS TRUE AS {MEETS}"] if exposed_at else []
        picked = select(["*", *meets], f"FROM ({checked})", where(on_rows))
        if not (on_rows or on_units):
            return picked
        blank = f"(SELECT 1) LEFT JOIN (FROM {self.event_source.sql} LIMIT 0) AS {EVENTS} ON false"
        return select(["picked.*"], f"FROM {blank},", f"LATERAL ({picked}) AS picked")

    def _table_struct(self, table: str, alias: str) -> list[str]:
        """Return a select item for a struct under the table's name, if the user's text writes `table.column`."""
        read = dict.fromkeys(
            identifier(path[1]) for path in request_paths(self.spec) if path[0] == table and len(path) > 1
        )
        fields = ", ".join(f"{name} := {alias}.{name}" for name in read)
        return [f"struct_pack({fields}) AS {table}"] if read else []

    # The faults that only the tables' columns show. Each is a condition, and the failure that it raises.

    def _unplaced_names(self) -> list[str]:
        """Return the columns that the metrics and `where` read, and that either table might own."""
        spec = self.spec
        placed = {name.lower() for name in (*spec.sampling.unit, *arm(spec))}
        if spec.population.exposed_at:
            placed.add(SINCE)
        return sorted({path[0] for path in request_paths(spec)} - placed)

    def _ambiguities(self) -> Iterator[tuple[str, str]]:
        """Yield the faults of a request that could be read in two ways, as conditions over duckboot_columns."""
        population = self.spec.population
        if population.exposed_at and not population.event_time:
            before, after = refusals.UNUSED_TIME.split("{}")
            yield "_dated IS NOT NULL", failure_with(before, "_dated", after)
        if names := self._unplaced_names():
            refusal = failure_with(
                "The events and the assignments both have '",
                "array_to_string(list_sort(_shared), ''' and ''')",
                "', with different values. Put events. or assignments. before the name, or leave one of the two "
                "columns out with a query.",
            )
            yield f"EXISTS ({self._disagreeing_events(names)})", refusal
        for name in rival_clocks(self.spec):
            yield f"list_contains(_assigned_times, {literal(name)})", failure(refusals.rival_clock(name))

    def _disagreeing_events(self, names: list[str]) -> str:
        """Return a query for the assigned units' events that match no row of the assignments in the shared columns.

        A natural join finds those columns, among `names`, by itself. With none shared, DuckDB scans neither table.
        """
        ids = ", ".join(_renamed(self.spec, unit_ids(self.spec)))
        # COLUMNS must find at least one. Values meet as text, since their types may not compare. 1, 1.0 and true agree.
        chosen = f"COLUMNS(lambda name: list_contains({listed([*names, 'duckboot_one'])}, lower(name)))"
        text = f"list_transform([{chosen}], lambda v: coalesce(TRY_CAST(v AS DOUBLE)::VARCHAR, v::VARCHAR, chr(0)))[1]"
        if_shared = "WHERE (SELECT len(_shared) > 0 FROM duckboot_columns)"
        logged, assigned = (
            f"SELECT {ids}, {text} FROM (SELECT *, 1 AS duckboot_one FROM {source.sql}) {if_shared}"
            for source in (self.event_source, self.assignment_source)
        )
        using = ", ".join(unit_ids(self.spec))
        return f"WITH a AS ({assigned}) FROM ({logged}) AS e SEMI JOIN a USING ({using}) NATURAL ANTI JOIN a AS b"

    def _misplaced_columns(self) -> Iterator[tuple[str, str]]:
        """Yield the fault of each column that every unit needs, in case it is in the events alone."""
        spec = self.spec
        needed = {
            "variant": arm(spec),
            "by": by_reads(spec),
            "strata": [name for name in strata_reads(spec) if name != PERIOD],
            "covariates": spec.inference.covariates,
        }
        for option, names in needed.items():
            cure = " To pick events by it, use [[where]] or FILTER." if option == "by" else ""
            for name in names:
                message = f"[[{option}]] column {name!r} must be in the assignments, or units with no events lack it."
                is_assigned = f"(SELECT list_contains(_assigned, {literal(name.lower())}) FROM duckboot_columns)"
                yield f"NOT {is_assigned}", failure(message + cure)

    def _ambiguous_nulls(self) -> Iterator[tuple[str, str]]:
        """Yield the fault of each aggregate over events that fills in NULLs, in case it is unclear which NULLs."""
        spec = self.spec
        units = list(map(identifier, spec.sampling.unit))
        has_several = select(
            ["1"], f"FROM {self.event_source.sql}", where([none_null(units)]), grouped(units), "HAVING count(*) > 1"
        )
        for condition, message in refusals.filled_nulls(spec):
            is_filled = select(["1"], f"FROM {STAND_INS} AS {SOURCE}", where([condition]))
            yield f"EXISTS ({is_filled}) AND EXISTS ({has_several})", failure(message)


def _renamed(spec: Spec, names: list[str]) -> list[str]:
    """Return select items that give the unit's columns these generated names."""
    return [f"{identifier(column)} AS {name}" for column, name in zip(spec.sampling.unit, names, strict=True)]


def _if_assigned(conjunct: Node, sql: str) -> str:
    """Return a condition that is `sql` if this part of `where` reads only the assignments, and otherwise true."""
    read = [path[0] for path in paths(conjunct) if path[0] != ASSIGNMENTS or len(path) == 1]
    return f"CASE WHEN (SELECT list_has_all(_assigned, {listed(read)}) FROM duckboot_columns) THEN {sql} ELSE true END"


# Times


def _microseconds(spec: Spec, option: str) -> str:
    """Return SQL for the times in the column that this option names. DuckDB picks the branch when it binds the query.

    No cast here reads the connection's time zone, so every machine gets the same result.
    """
    name, zone = spec.option(option), spec.population.timezone
    column = identifier(name)
    # A cast to TIMESTAMP would drop the offset in a text.
    instant = f"TRY_CAST({column} AS TIMESTAMPTZ)"
    zoned = f"timezone({literal(zone)}, {instant})" if zone else instant
    read = f"CASE WHEN {_has_zone(name)} THEN epoch_us({zoned}) ELSE epoch_us(TRY_CAST({column} AS TIMESTAMP)) END"
    not_a_time = failure_with(
        f"[[{option}]] column {name!r} must hold dates or timestamps, but holds '",
        f"left({column}::VARCHAR, 40)",
        "'. Convert it in a query, as with to_timestamp or strptime.",
    )
    refusal = f"CASE WHEN {column} IS NOT NULL THEN {not_a_time} END"
    return f"CASE WHEN {_has_time_type(column)} THEN {read} ELSE coalesce({read}, {refusal}) END"


def _interval(microseconds: str) -> str:
    """Return SQL for an INTERVAL with its whole days counted as days, as the difference of two timestamps has."""
    return f"(make_timestamp({microseconds}) - make_timestamp(0))"


def _has_zone(name: str) -> str:
    """Return a condition that a column's value has a time zone, in its type or in its text."""
    column = identifier(name)
    in_type = f"regexp_matches(typeof({column}), 'TZ|ZONE')"
    in_text = f"regexp_matches({column}::VARCHAR, '{_ZONE_IN_TEXT}')"
    return f"CASE WHEN {_has_time_type(column)} THEN {in_type} ELSE {in_text} END"


def _has_time_type(column: str) -> str:
    return f"regexp_matches(typeof({column}), '{_TIME_TYPE}')"


# The account, as the one value that a run is given


def account_json(spec: Spec, events: Source, assignments: Source | None) -> str:
    """Return SQL for the JSON that `Account.from_json` reads, or NULL where there is nothing to account for.

    With `event_time` or `exposed_at`, the statement must have the table duckboot_account.
    """
    population, fields = spec.population, dict[str, str]()
    if population.event_time or population.exposed_at:
        fields |= {name: f"(SELECT _{name} FROM duckboot_clock)" for name in ("until", "asked", "misdated", "by_day")}
        entry = "json_array(_ledger, _reason, _label, _moment, _count, _total, _squares)"
        fields["entries"] = f"(SELECT list({entry}) FROM {ACCOUNT})"
    if population.sequential:
        fields |= {"start": looks.START, "launch": looks.LAUNCH}
    if assignments:
        units = ", ".join(map(identifier, spec.sampling.unit))
        if not population.exposed_at:
            listed_units = f"(SELECT DISTINCT {units}, true AS duckboot_listed FROM {assignments.sql})"
            both = f"FROM {events.sql} AS e LEFT JOIN {listed_units} AS a USING ({units})"
            fields["events"] = f"(SELECT [count(*), count(duckboot_listed)] {both})"
        else:  # most of a raw log's events are other people's, so it is enough to find one that is not
            any_matched = f"EXISTS (FROM {events.sql} AS e JOIN {ASSIGNED} AS a USING ({units}))"
            fields["matched"] = f"{any_matched} OR NOT EXISTS (FROM {events.sql})"
        if population.has_raw_logs:
            fields["one_zone"] = (
                f"(SELECT bool_or({SEEN_ZONED}) FROM {EXPOSURES}) <> (SELECT max(_zoned) = 1 FROM {HOURS})"
            )
    if not fields:
        return "NULL"
    return f"json_object({', '.join(f'{literal(name)}, {sql}' for name, sql in fields.items())})::VARCHAR"
