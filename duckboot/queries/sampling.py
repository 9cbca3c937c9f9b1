"""All of a query's aggregations as one request to `ci`, so that one resample draws a unit in every one of them."""

from dataclasses import dataclass, field

from duckboot.cells import spellings
from duckboot.cells.clauses import select
from duckboot.metrics import syntax
from duckboot.metrics.spelling import canonical
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.relations import Aggregation, Measure, label_name, left_out_name
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.rows import both
from duckboot.queries.units import Kind
from duckboot.request.errors import listing
from duckboot.support.quoting import identifier

_PART, _COUNTED = "duckboot_part", "duckboot_counted"


@dataclass
class Sampling:
    """A single GROUP BY keeps its own keys and metrics, and so gets the very numbers that `ci` gives."""

    reading: QueryBinder
    strata: tuple[str, ...]
    metrics: list[str] = field(default_factory=list)
    positions: dict[Measure, int] = field(default_factory=dict)  # of each measure among the metrics
    _columns: dict[object, str] = field(default_factory=dict)  # the source's, by what they hold

    def __post_init__(self) -> None:
        units = self.reading.units
        self.aggregations = [each for each in self.reading.aggregations if each.measures]
        # A unit's name tells `ci` whether it is a date.
        self.unit = None if units.kind is Kind.ENTERING else "_".join(["duckboot_unit", *_words(units.names)])
        self.parts = [(each.number, own) for each in self.aggregations for own in _sets(each)]
        self.keys = [_key_name(each, place) for each in self.aggregations for place in range(len(each.keys))]
        self.by = [_PART] * (len(self.parts) > 1) + self.keys
        rows = "\nUNION ALL BY NAME\n".join(map(self._rows, self.aggregations))
        self.source = self.reading.statement(self._with_strata(rows) if self.strata else rows)

    @property
    def options(self) -> dict[str, object]:
        strata = [f"duckboot_stratum{place}" for place in range(len(self.strata))]
        return {"by": self.by, "unit": self.unit, "strata": strata, "where": _COUNTED if strata else None}

    def group_id(self, aggregation: Aggregation) -> str:
        """SQL for the id that `ci` gives a row of the aggregation's table."""
        if not (self.by and aggregation.measures):
            return "0::UBIGINT"
        labels = [syntax.render(each) for each in aggregation.labels]
        own = {
            _key_name(aggregation, place): label_name(labels.index(syntax.render(key)))
            for place, key in enumerate(aggregation.keys)
        }
        own[_PART] = str(self.parts.index((aggregation.number, _sets(aggregation)[0])))
        if aggregation.grouping_sets[1:]:
            cases = []
            for each in _sets(aggregation):
                flags = (f"{left_out_name(place)} = {int(place not in each)}" for place in range(len(aggregation.keys)))
                cases.append(f"WHEN {' AND '.join(flags)} THEN {self.parts.index((aggregation.number, each))}")
            own[_PART] = f"(CASE {' '.join(cases)} END)"
        return spellings.group_key([own.get(name, "NULL") for name in self.by])

    def _rows(self, aggregation: Aggregation) -> str:
        items = {_key_name(aggregation, place): key for place, key in enumerate(aggregation.keys)}
        keys = list(items)
        if self.unit:
            items[self.unit] = aggregation.unit
        for position, measure in enumerate(aggregation.measures):
            sql = syntax.render(self._over_source(aggregation, measure, items))
            self.metrics += [sql] * (sql not in self.metrics)
            self.positions[aggregation.number, position] = self.metrics.index(sql)
        for each in filter(syntax.is_column, aggregation.ids):
            self._over_source(aggregation, each, items)
        listed = [syntax.aliased(node, name) for name, node in items.items()] or [syntax.filled("1")]
        where = both(aggregation.where, aggregation.matched)
        rows = syntax.render(syntax.new_select(listed, aggregation.source, where=where))
        if len(self.parts) == 1:
            return rows
        numbers = {own: self.parts.index((aggregation.number, own)) for own in _sets(aggregation)}
        masked = []
        for place, name in enumerate(keys):
            having = ", ".join(str(number) for own, number in numbers.items() if place in own)
            masked.append(f"CASE WHEN {_PART} IN ({having}) THEN {name} END AS {name}")
        others = [identifier(name) for name in items if name not in keys]
        parts = f"(VALUES {', '.join(f'({number})' for number in numbers.values())}) AS parts({_PART})"
        return select([_PART, *masked, *others], f"FROM ({rows}), {parts}")

    def _over_source(self, aggregation: Aggregation, node: Node, items: dict[str, Node]) -> Node:
        """The expression over the source's columns. It adds those that it needs to `items`."""
        if canonical(node) == "count" and syntax.is_distinct(node) and self._counts_units(aggregation, node):
            node = syntax.called_with(node, [syntax.reference(self.unit or "")])
        path = syntax.column_path(node)
        if syntax.kind(node) != "SUBQUERY" and not (path[1:] and path[0] in self.reading.bindings):
            return syntax.mapped(node, lambda each: self._over_source(aggregation, each, items))
        column = self.reading.column(node)
        name = self._name((column and column.origin) or (aggregation.number, syntax.render(node)), path)
        if name in items and not syntax.alike([items[name]], [node]):  # the same column of a table that is joined twice
            name = self._name((aggregation.number, syntax.render(node)), path)
        items[name] = node
        return syntax.reference(name)

    def _name(self, identity: object, path: list[str]) -> str:
        """A column keeps its name if it can, since notes and errors may quote it."""
        if identity not in self._columns:
            name = path[-1] if path else ""
            is_free = name.lower() not in map(str.lower, self._columns.values())
            is_plain = name.isidentifier() and not name.lower().startswith(("_", "duckboot"))
            self._columns[identity] = name if is_free and is_plain else f"duckboot_column{len(self._columns)}"
        return self._columns[identity]

    def _counts_units(self, aggregation: Aggregation, call: Node) -> bool:
        return bool(self.unit) and syntax.alike(syntax.arguments(call), [aggregation.unit])

    def _with_strata(self, rows: str) -> str:
        """Every unit of the table is listed, since a stratum's size is fixed before any filter."""
        for each in self.reading.populations:
            if all(map(each.binding.column, self.strata)):
                items = [syntax.aliased(each.unit, self.unit or "")]
                for place, name in enumerate(self.strata):
                    items.append(syntax.aliased(each.binding.reference(name), f"duckboot_stratum{place}"))
                units = f"SELECT DISTINCT * FROM ({syntax.render(syntax.new_select(items, each.table))})"
                return f"FROM (SELECT *, true AS {_COUNTED} FROM ({rows})) FULL JOIN ({units}) USING ({self.unit})"
        raise Refusal(
            f"[[strata]] names {listing(self.strata)}, which no table that has the unit holds. Check the name."
        )


def _sets(aggregation: Aggregation) -> list[frozenset[int]]:
    return list(dict.fromkeys(map(frozenset, aggregation.grouping_sets)))


def _key_name(aggregation: Aggregation, place: int) -> str:
    return f"duckboot_key{aggregation.number}_{place}"


def _words(names: tuple[str, ...]) -> list[str]:
    return [name for name in names[:1] if name.isidentifier() and name.isascii() and not names[1:]]
