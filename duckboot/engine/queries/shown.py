"""The rows that the query itself returns, and how each is found again in a resample."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.engine.queries.groups import GroupTable
from duckboot.metrics import syntax
from duckboot.metrics.numbers import as_number
from duckboot.metrics.syntax import Node
from duckboot.queries.plans import QueryPlan
from duckboot.queries.relations import ROW
from duckboot.queries.resolver.parsing import Refusal
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.results.listing import fetched
from duckboot.support.arrays import Floats, Integers

_MOST_UNPICKED = 1_000_000  # rows


@dataclass(frozen=True)
class Shown:
    """As DuckDB runs the user's own text."""

    labels: pa.Table
    hashes: Integers  # of the labels
    figures: Floats  # [metric, row]


@dataclass(frozen=True)
class Matched:
    query: Node  # what each resample runs
    key: str
    keys: Integers  # of the shown rows; 0 for one that the rewritten query lacks
    groups: list[int]  # their ROW
    rows: int  # that the query gives
    dropped: bool  # whether the picks leave any row out


def column_name(place: int) -> str:
    return f"duckboot_output{place}"


def labels_hash(places: list[int]) -> str:
    """By text, since a label may come in another width of integer from the rewritten query."""
    return f"hash({', '.join([*(f'{column_name(place)}::VARCHAR' for place in places), '1'])})"


def renamed(plan: QueryPlan, query: str) -> str:
    """Fit to follow FROM."""
    return f"(\n{query}\n) AS duckboot_result({', '.join(map(column_name, range(len(plan.result.columns))))})"


def shown(connection: duckdb.DuckDBPyConnection, plan: QueryPlan) -> Shown:
    places = range(len(plan.result.columns))
    relation = connection.sql(plan.text).project(", ".join(f"#{place + 1} AS {column_name(place)}" for place in places))
    figures = [as_number(column_name(place)) for place in plan.metrics]
    items = [*map(column_name, plan.labels), labels_hash(plan.labels), *figures]
    table = fetched(relation.limit(limits.GROUPS + 1).project(", ".join(items)))
    if len(table) > limits.GROUPS:
        raise DuckbootError(f"The query returns more than the limit of {limits.GROUPS:,} rows. Add a LIMIT.")
    if not len(table):
        raise DuckbootError("The query returns no rows. Loosen its filters.")
    count = len(plan.labels)
    figures_found = np.array([each.to_numpy() for each in table.columns[count + 1 :]], float)
    return Shown(table.select(range(count)), table[count].to_numpy(), figures_found)


def matched(plan: QueryPlan, tables: list[GroupTable], given: Shown) -> Matched:
    """A resample runs the query without its picks, unless those are what make its rows distinct."""
    result = plan.result
    for query in filter(None, [result.unpicked, result.query]):
        if found := _matched(plan, tables, given, query):
            return found
    raise Refusal(
        "The result's rows cannot be told apart by the columns that do not depend on the sample, so they cannot be "
        "found in a resample. Add to the SELECT the keys, or a label, that each row is for."
    )


def _matched(plan: QueryPlan, tables: list[GroupTable], given: Shown, query: Node) -> Matched | None:
    has_row = syntax.kind(query) == "SELECT_NODE" and syntax.alias(syntax.select(query).items[-1]) == ROW
    row = ROW if has_row else "0"
    key = f"hash({labels_hash(plan.labels)}, {row})"
    figures = ", ".join(as_number(column_name(place)) for place in plan.metrics)
    body = f"SELECT {labels_hash(plan.labels)}, {key}, {row}, [{figures}] FROM {renamed(plan, syntax.render(query))}"
    observed = {each.aggregation.table: each.observed for each in tables}
    sql = plan.reading.statement(f"{body} LIMIT {_MOST_UNPICKED + 1}", observed)
    rows = plan.reading.catalog.connection.sql(sql).fetchall()
    if len(rows) > _MOST_UNPICKED:
        return None
    by_labels = defaultdict(list)
    for each in rows:
        by_labels[each[0]].append(each)
    counts, chosen = Counter(each[1] for each in rows), []
    for labels, values in zip(given.hashes.tolist(), given.figures.T, strict=True):
        alike = by_labels[labels]
        chosen.append(alike.pop(_nearest(alike, values)) if alike else (labels, 0, 0))
    if any(counts[each[1]] > 1 for each in chosen):
        return None
    dropped = query is plan.result.query or len(rows) > len(chosen)
    keys = np.array([each[1] for each in chosen], np.uint64)
    return Matched(query, key, keys, [each[2] for each in chosen], len(rows), dropped)


def _nearest(rows: list[tuple], values: Floats) -> int:
    """Of rows with the same labels, the one with these figures."""
    if len(rows) == 1:
        return 0
    others = np.array([each[3] for each in rows], float)
    gaps = np.where(np.isnan(others) == np.isnan(values), np.nan_to_num(abs(others - values)), np.inf)
    return int(gaps.sum(axis=1).argmin())
