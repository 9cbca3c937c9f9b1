"""duckboot_rows in a warehouse: the rows that count, with all of the user's text evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from duckboot.cells.clauses import select, subquery
from duckboot.cells.logs import homes
from duckboot.cells.population import named
from duckboot.cells.printing import ROWS
from duckboot.metrics.arguments import ASSIGNED, EVENT
from duckboot.metrics.groups import grouping
from duckboot.metrics.maturity import ASSIGNMENTS, EVENTS
from duckboot.metrics.numbers import checked_covariate
from duckboot.metrics.plan import SOURCE
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.support.sql_text import identifier
from duckboot.warehouses.dialects import Dialect
from duckboot.warehouses.functions import comparison_sql
from duckboot.warehouses.relations import Relation, integer
from duckboot.warehouses.tables import Table
from duckboot.warehouses.translation import Operation, Translator
from duckboot.warehouses.values import Value, constant

_CLOCK = ("current_date", "current_timestamp")  # which DuckDB parses as columns


@dataclass
class Population:
    """Writes the warehouse's SQL for the rows that a request counts: filtered, and joined to any assignments."""

    spec: Spec
    source: Table
    assignments: Table | None = None
    operations: list[Operation] = field(default_factory=list)  # those that its SQL has needed so far
    _read: dict[str, None] = field(default_factory=dict)  # the events' columns that have been asked for

    @property
    def dialect(self) -> Dialect:
        return self.source.dialect

    def rows(self, inputs: Mapping[str, str], extra: Mapping[str, Value] | None = None) -> Relation:
        """Return the step duckboot_rows, with each row's groups, unit, arm and inputs, and a hash of its position
        (`_draw`).

        `inputs` maps DuckDB's SQL over a source row to a column's name. `extra` has columns that are already
        translated.
        """
        spec, translated = self.spec, Translator(self.dialect, self._column, self.operations)
        own = Translator(self.dialect, self._assignment_column, self.operations) if self.assignments else translated
        roles = {
            "by": [grouping(spec, each).sql for each in spec.population.by],
            "unit": list(map(identifier, spec.sampling.unit)),
        }
        columns = {
            name: own(sql)
            for role, texts in roles.items()
            for name, sql in zip(named(role, tuple(texts)), texts, strict=True)
        }
        if spec.population.variant:
            columns["_arm"] = own(identifier(spec.population.variant))
        covariates = set(map(checked_covariate, spec.inference.covariates))
        listed = homes.listed(self.assignments.types or ()) if self.assignments else ""
        for sql, name in inputs.items():
            columns[name] = own(sql) if sql in covariates else translated(sql.replace(ASSIGNED, listed))
        draw = "stored_draw" if self.source.is_stored and not self.assignments else "draw"
        columns |= {"_draw": integer(self.dialect.spelt(draw, SOURCE)), **(extra or {})}
        return Relation(ROWS, columns, self._clauses(translated), inlined=True)

    def account(self) -> str:
        """Return a query for three counts that check the join to the assignments.

        They are the most assignments that one unit has, the events, and the events whose unit is assigned.
        """
        assert self.assignments
        keys = [self._assignment_column([name]).sql for name in self.spec.sampling.unit]
        grouping_by = f"GROUP BY {', '.join(keys)}"
        table = f"FROM {self.assignments.sql} AS {ASSIGNMENTS}"
        copies = subquery(select(["count(*) AS _copies"], table, _where(self._conditions(True)), grouping_by))
        names = [self.dialect.identifier(self.assignments.find(name) or name) for name in self.spec.sampling.unit]
        ids = [f"{self.dialect.spelt('nullable', f'listed.{name}')} AS {name}" for name in names]
        listed = subquery(f"SELECT DISTINCT {', '.join(ids)} FROM {self.assignments.sql} AS listed")
        counts = [f"(SELECT max(_copies) FROM {copies} AS copies)", "count(*)", f"count({keys[0]})"]
        items = [f"{self.dialect.spelt('INTEGER', sql)} AS _count{place}" for place, sql in enumerate(counts)]
        join = f"LEFT JOIN {listed} AS {ASSIGNMENTS} ON {' AND '.join(self._matches())}"
        return select(items, f"FROM {self.source.sql} AS {EVENTS}", join)

    def _clauses(self, translated: Translator) -> list[str]:
        """Return the FROM, JOIN and WHERE clauses of duckboot_rows.

        A condition that reads only the assignments picks units. Any other picks events, so it goes in the join, and a
        unit that is left with no events still counts.
        """
        if not self.assignments:
            conditions = [translated.condition(each).sql for each in homes.conjuncts(self.spec.population.where)]
            return [f"FROM {self.source.sql} AS {SOURCE}", _where(conditions)]
        on = " AND ".join([*self._matches(), *self._conditions(False)])
        names = map(self.dialect.identifier, self._read)
        items = [f"{self.dialect.spelt('nullable', f'{SOURCE}.{name}')} AS {name}" for name in names]
        events = select(items, f"FROM {self.source.sql} AS {SOURCE}")
        join = f"RIGHT JOIN {self.assignments.sql} AS {ASSIGNMENTS} ON {on}"
        return [f"FROM {subquery(events)} AS {EVENTS}", join, _where(self._conditions(True))]

    def _conditions(self, of_units: bool) -> list[str]:
        """Return the translated conditions of `where` that pick units or, if not `of_units`, those that pick events."""
        translated = Translator(self.dialect, self._column, self.operations)
        return [
            translated.condition(part).sql
            for part in homes.conjuncts(self.spec.population.where)
            if all(self._owning_table(path) == ASSIGNMENTS for path in homes.paths(part)) == of_units
        ]

    def _matches(self) -> list[str]:
        return [
            comparison_sql(self.dialect, "=", self._event_column(name), self._assignment_column([name]))
            for name in self.spec.sampling.unit
        ]

    def _column(self, path: list[str]) -> Value:
        """Return the value of a column that the user named, from whichever of the events and the assignments has it."""
        if path[0].lower() in _CLOCK:
            return constant(path[0], self.dialect)
        qualifiers = (EVENTS, ASSIGNMENTS) if self.assignments else ()
        if len(path) > 2 or (len(path) > 1 and path[0].lower() not in qualifiers):
            raise DuckbootError(f"Write columns without a table's name or a field, so not as {'.'.join(path)}.")
        if not self.assignments:
            return self.source.column(SOURCE, path[0])
        if path == [EVENT]:
            return Value(
                f"CASE WHEN {self._event_column(self.spec.sampling.unit[0]).sql} IS NOT NULL THEN true END", "BOOLEAN"
            )
        return (
            self._assignment_column(path) if self._owning_table(path) == ASSIGNMENTS else self._event_column(path[-1])
        )

    def _owning_table(self, path: list[str]) -> str:
        """Return the alias of the table that a column belongs to, and refuse a bare name that both tables have."""
        assert self.assignments
        name, spec = path[-1], self.spec
        if len(path) > 1:
            return path[0].lower()
        if name.lower() in (*_CLOCK, *(each.lower() for each in (*spec.sampling.unit, *homes.arm(spec)))):
            return ASSIGNMENTS
        if self.assignments.find(name) and self.source.find(name):
            raise DuckbootError(
                f"The events and the assignments both have {name!r}. Put events. or assignments. before the name."
            )
        return ASSIGNMENTS if self.assignments.find(name) else EVENTS

    def _event_column(self, name: str) -> Value:
        """Return a column of the events, and note that their subquery must select it."""
        value = self.source.column(EVENTS, name)
        self._read[self.source.find(name) or name] = None
        return value

    def _assignment_column(self, path: list[str]) -> Value:
        """Return a column of the assignments, and refuse one that only the events have."""
        assert self.assignments
        name = path[-1]
        if not self.assignments.find(name) and self.source.find(name):
            raise DuckbootError(f"Column {name!r} must be in the assignments, or units with no events lack it.")
        return self.assignments.column(ASSIGNMENTS, name)


def _where(conditions: list[str]) -> str:
    return f"WHERE {' AND '.join(conditions)}" if conditions else ""
