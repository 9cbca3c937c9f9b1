"""Which of a query's rows are subtotals. Their NULLs mean "all", and look just like a key that is NULL."""

import duckdb

from duckboot.engine.queries.groups import GroupTable
from duckboot.engine.queries.shown import Matched, Shown
from duckboot.queries.relations import GROUP, left_out_name


def subtotals(
    connection: duckdb.DuckDBPyConnection, tables: list[GroupTable], given: Shown, match: Matched
) -> dict[int, set[int]]:
    """By a row's position, the label columns that it sums over. A column is a key's if their NULLs fall alike."""
    for table in (each for each in tables if each.aggregation.grouping_sets[1:]):
        keys = table.aggregation.key_columns
        pairs = ", ".join(f"[{left_out_name(place)} = 1, {key} IS NULL]" for place, key in enumerate(keys))
        groups = dict(connection.sql(f"SELECT {GROUP}, [{pairs}] {table.observed}").fetchall())
        if not groups.keys() >= set(match.groups):
            continue
        nulls = [tuple(not each.is_valid for each in column) for column in given.labels.columns]
        found: dict[int, set[int]] = {}
        for place in range(len(keys)):
            left_out, is_null = zip(*(groups[group][place] for group in match.groups), strict=True)
            columns = {column for column, own in enumerate(nulls) if own == is_null}
            for row in (row for row, summed in enumerate(left_out) if summed):
                found.setdefault(row, set()).update(columns)
        return found
    return {}
