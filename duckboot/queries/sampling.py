"""Turns all of a query's aggregations into one request to `ci`, so that a resample draws the same units in each."""

from duckboot.cells import sql_fragments
from duckboot.cells.clauses import select
from duckboot.metrics import syntax
from duckboot.metrics.spelling import canonical_name
from duckboot.metrics.syntax import Node
from duckboot.queries.binder import QueryBinder
from duckboot.queries.relations import UNIT, Aggregation, Measure, conjoin, left_out_name
from duckboot.queries.resolver.parsing import Refusal
from duckboot.queries.resolver.tables import UnitColumns, UnitKind
from duckboot.request.errors import quote_names
from duckboot.support.sql_text import identifier

_PART = "duckboot_part"  # the column that says which part a row of the source is for
_COUNTED = "duckboot_counted"  # the column that is NULL for a unit that is listed only to fill its stratum


class QuerySampling:
    """The source, the metrics and the options of the one request to `ci` that resamples a query's aggregations.

    A *part* is one grouping set of one aggregation. The source stacks the rows of all the parts, and the request groups
    by the part and by all the keys. A single GROUP BY keeps its own keys and metrics, and so gets `ci`'s very numbers.
    """

    def __init__(self, binder: QueryBinder, strata: tuple[str, ...]) -> None:
        """Write the request for the aggregations that `binder` has found. `strata` are the user's column names."""
        self.binder, self.strata = binder, strata
        self.aggregations = [aggregation for aggregation in binder.aggregations if aggregation.measures]
        self.unit = _unit_column(binder.units)
        self.parts = [
            (aggregation.number, grouping_set)
            for aggregation in self.aggregations
            for grouping_set in _distinct_sets(aggregation)
        ]
        keys = [name for aggregation in self.aggregations for name in _key_names(aggregation)]
        self.by = [_PART, *keys] if len(self.parts) > 1 else keys
        self.metrics: list[str] = []
        self.positions: dict[Measure, int] = {}  # each measure's position among the metrics
        self.id_names: list[set[str]] = []  # the source's columns for each aggregation's possible ids
        self._column_names: dict[object, str] = {}  # the source's columns, by what they hold
        rows = "\nUNION ALL BY NAME\n".join(map(self._add_aggregation, self.aggregations))
        self.source = binder.statement(self._join_strata(rows) if strata else rows)

    @property
    def options(self) -> dict[str, object]:
        strata = [_stratum_name(position) for position in range(len(self.strata))]
        return {"by": self.by, "unit": self.unit, "strata": strata, "where": _COUNTED if strata else None}

    def group_id(self, aggregation: Aggregation) -> str:
        """Return SQL, over an aggregation's table, for the id that `ci` gives the same group, to match them by.

        The resamples come back from `ci` under that id. It is 0 if the request has no groups, or the aggregation has
        nothing to resample.
        """
        if not (self.by and aggregation.measures):
            return "0::UBIGINT"
        values = dict(zip(_key_names(aggregation), aggregation.key_columns, strict=True))
        part_numbers = self._part_numbers(aggregation)
        if len(aggregation.grouping_sets) > 1:
            cases = []
            for grouping_set, part in part_numbers.items():
                tests = [
                    f"{left_out_name(position)} = {0 if position in grouping_set else 1}"
                    for position in range(len(aggregation.keys))
                ]
                cases.append(f"WHEN {' AND '.join(tests)} THEN {part}")
            values[_PART] = f"(CASE {' '.join(cases)} END)"
        else:
            [values[_PART]] = map(str, part_numbers.values())
        return sql_fragments.group_key([values.get(name, "NULL") for name in self.by])

    def _part_numbers(self, aggregation: Aggregation) -> dict[frozenset[int], int]:
        """Return the number that marks each of an aggregation's grouping sets in the source that `ci` is given."""
        return {keys: self.parts.index((aggregation.number, keys)) for keys in _distinct_sets(aggregation)}

    def _add_aggregation(self, aggregation: Aggregation) -> str:
        """Add an aggregation's aggregates to `self.metrics`, and return the SQL of the rows that they read.

        An aggregation is one GROUP BY across units. Each aggregate's position among the metrics is noted in
        `self.positions`.
        """
        columns = dict(zip(_key_names(aggregation), aggregation.keys, strict=True))
        if self.unit:
            columns[self.unit] = aggregation.unit
        for position, measure in enumerate(aggregation.measures):
            metric = syntax.render(self._rewrite_over_source(aggregation, measure, columns))
            if metric not in self.metrics:
                self.metrics.append(metric)
            self.positions[aggregation.number, position] = self.metrics.index(metric)
        # Each possible id is added to `columns`, so that `ci` can flag one that repeats.
        ids = [
            self._rewrite_over_source(aggregation, id_, columns) for id_ in filter(syntax.is_column, aggregation.ids)
        ]
        self.id_names.append({syntax.column_path(id_)[-1] for id_ in ids})
        items = [syntax.with_alias(node, name) for name, node in columns.items()] or [syntax.from_template("1")]
        where = conjoin(aggregation.where, aggregation.matched)
        rows = syntax.render(syntax.new_select(items, aggregation.source, where=where))
        return rows if len(self.parts) == 1 else self._repeat_for_parts(aggregation, rows, list(columns))

    def _repeat_for_parts(self, aggregation: Aggregation, rows: str, columns: list[str]) -> str:
        """Return SQL that repeats the `rows` once for each grouping set, with NULL for the keys that the set lacks.

        One plain GROUP BY of all the keys then gives every subtotal of a ROLLUP or a CUBE. The column `_PART` says
        which set a copy is for.
        """
        part_numbers, keys = self._part_numbers(aggregation), _key_names(aggregation)
        masked_keys = []
        for position, name in enumerate(keys):
            parts = ", ".join(str(part) for grouping_set, part in part_numbers.items() if position in grouping_set)
            masked_keys.append(f"CASE WHEN {_PART} IN ({parts}) THEN {name} END AS {name}")
        other_columns = [identifier(name) for name in columns if name not in keys]
        part_table = f"(VALUES {', '.join(f'({part})' for part in part_numbers.values())}) AS parts({_PART})"
        return select([_PART, *masked_keys, *other_columns], f"FROM ({rows}), {part_table}")

    def _rewrite_over_source(self, aggregation: Aggregation, node: Node, columns: dict[str, Node]) -> Node:
        """Return a bound expression rewritten to read the source of the request to `ci`.

        Each column and subquery that it reads is added to `columns`, the source's SELECT list, by name. A count of
        distinct units is made to read the unit's own column, which is how `ci` knows it for one.
        """
        is_distinct_count = canonical_name(node) == "count" and syntax.is_distinct(node)
        if is_distinct_count and self.unit and syntax.same_sql(syntax.arguments(node), [aggregation.unit]):
            node = syntax.with_arguments(node, [syntax.reference(self.unit)])
        path = syntax.column_path(node)
        is_bound_column = len(path) > 1 and path[0] in self.binder.bindings
        if not is_bound_column and syntax.kind(node) != "SUBQUERY":
            return syntax.map_children(node, lambda child: self._rewrite_over_source(aggregation, child, columns))
        column, preferred_name = self.binder.column(node), path[-1] if path else ""
        name = self._column_name(
            (column and column.origin) or (aggregation.number, syntax.render(node)), preferred_name
        )
        if name in columns and not syntax.same_sql([columns[name]], [node]):  # its table is joined twice
            name = self._column_name((aggregation.number, syntax.render(node)), preferred_name)
        columns[name] = node
        return syntax.reference(name)

    def _column_name(self, content: object, preferred: str) -> str:
        """Return the name of the source's column that holds `content`, which is any key that identifies its values.

        A column keeps the user's name for it, `preferred`, if it can, since notes and errors may quote it.
        """
        names = self._column_names
        if content not in names:
            is_free = preferred.lower() not in map(str.lower, names.values())
            is_plain = preferred.isidentifier() and not preferred.lower().startswith(("_", "duckboot"))
            names[content] = preferred if is_free and is_plain else f"duckboot_column{len(names)}"
        return names[content]

    def _join_strata(self, rows: str) -> str:
        """Return SQL that adds each unit's strata to the `rows`, from the first sampled table that has them all.

        Units that the query filters out are listed too, since a stratum's size is fixed before any filter.
        """
        for sampled in self.binder.sampled_tables:
            if all(map(sampled.binding.column, self.strata)):
                items = [syntax.with_alias(sampled.unit, self.unit or "")]
                for position, name in enumerate(self.strata):
                    items.append(syntax.with_alias(sampled.binding.reference(name), _stratum_name(position)))
                units = f"SELECT DISTINCT * FROM ({syntax.render(syntax.new_select(items, sampled.table))})"
                return f"FROM (SELECT *, true AS {_COUNTED} FROM ({rows})) FULL JOIN ({units}) USING ({self.unit})"
        raise Refusal(
            f"[[strata]] names {quote_names(self.strata)}, which no table that has the unit holds. Check the name."
        )


def _distinct_sets(aggregation: Aggregation) -> list[frozenset[int]]:
    return list(dict.fromkeys(map(frozenset, aggregation.grouping_sets)))


def _key_names(aggregation: Aggregation) -> list[str]:
    return [f"duckboot_key{aggregation.number}_{position}" for position in range(len(aggregation.keys))]


def _stratum_name(position: int) -> str:
    return f"duckboot_stratum{position}"


def _unit_column(units: UnitColumns) -> str | None:
    """Return the name of the source's column for the unit, or None if each row is a unit.

    It ends in the user's own name where it can, since `ci` tells from the name whether a unit is a date.
    """
    if units.kind is UnitKind.ROW:
        return None
    if len(units.names) == 1 and units.names[0].isidentifier() and units.names[0].isascii():
        return f"{UNIT}_{units.names[0]}"
    return UNIT
