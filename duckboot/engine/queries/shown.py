"""This runs the user's own query, and works out how each of its rows can be found again in a resample."""

from collections import Counter, defaultdict
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from duckboot.engine.queries.groups import GroupTable
from duckboot.metrics import syntax
from duckboot.metrics.numbers import as_number
from duckboot.metrics.syntax import Node
from duckboot.queries.halves import HalvesPlan
from duckboot.queries.plans import QueryPlan
from duckboot.queries.relations import GROUP, ROW, left_out_name
from duckboot.queries.resolver.parsing import Refusal
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.results.listing import fetched
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

_MOST_UNPICKED = 1_000_000  # rows that a query may give without its picks, which are its LIMIT, HAVING and the like
NOT_TOLD_APART = (
    "The query's rows cannot be told apart by the columns that do not depend on the sample, so they cannot be found "
    "in a resample. Add to the SELECT the keys, or a label, that each row is for."
)


@record
class ShownRows:
    """These are the rows that DuckDB gives for the user's own text."""

    labels: pa.Table
    hashes: Integers  # of the labels
    figures: Floats  # [metric, row]
    keys: Integers  # the hashes of those labels that do not depend on the sample
    texts: list[list[str | None]]  # [row, label]: those labels as text


@record
class RowMatch:
    """This ties the shown rows to those of the rewritten query, which reads the aggregations' stored tables."""

    query: Node  # what each resample runs
    key: str  # SQL for a number that tells its rows apart
    keys: Integers  # of the shown rows; 0 for one that the rewritten query lacks
    groups: list[int]  # the id of the group that each shown row comes from, or 0 if it is no one group's
    rows: int  # how many the rewritten query gives
    dropped: bool  # whether the picks leave any row out

    @property
    def unordered(self) -> Node:
        """Return the query without an ORDER BY that picks no rows. Rows are found by key, and sorting them is slow."""
        modifiers = syntax.modifiers(self.query)
        return self.query if modifiers.limited or modifiers.distinct else syntax.without_modifiers(self.query, "ORDER")


class _Candidate(NamedTuple):
    """A candidate is a row of the rewritten query, which a shown row may be matched with."""

    labels_hash: int
    key: int
    group: int
    figures: list[float | None]


def column_name(place: int) -> str:
    return f"duckboot_output{place}"


def labels_hash(places: list[int]) -> str:
    """Return SQL that hashes the labels as text, since the rewritten query may give another width of integer."""
    return f"hash({', '.join([*(f'{column_name(place)}::VARCHAR' for place in places), '1'])})"


def with_numbered_columns(plan: QueryPlan, query: str) -> str:
    """Return the query as SQL that can follow FROM, with its columns named by position, since names may repeat."""
    return f"(\n{query}\n) AS duckboot_result({', '.join(map(column_name, range(len(plan.result.columns))))})"


def fetch_shown(connection: duckdb.DuckDBPyConnection, plan: QueryPlan | HalvesPlan) -> ShownRows:
    """Run the user's own text, and return its labels and figures. Raise an error if it has no rows or too many."""
    places = range(len(plan.names))
    relation = connection.sql(plan.text).project(", ".join(f"#{place + 1} AS {column_name(place)}" for place in places))
    figures = [as_number(column_name(place)) for place in plan.metrics]
    texts = f"[{', '.join(f'{column_name(place)}::VARCHAR' for place in plan.keys)}]::VARCHAR[]"
    items = [*map(column_name, plan.labels), labels_hash(plan.labels), labels_hash(plan.keys), texts, *figures]
    table = fetched(relation.limit(limits.GROUPS + 1).project(", ".join(items)))
    if len(table) > limits.GROUPS:
        raise DuckbootError(f"The query returns more than the limit of {limits.GROUPS:,} rows. Add a LIMIT.")
    if not len(table):
        raise DuckbootError("The query returns no rows. Loosen its filters.")
    count = len(plan.labels)
    values = np.array([column.to_numpy() for column in table.columns[count + 3 :]], float)
    hashes, keys = table[count].to_numpy(), table[count + 1].to_numpy()
    return ShownRows(table.select(range(count)), hashes, values, keys, table[count + 2].to_pylist())


def match_rows(plan: QueryPlan, tables: list[GroupTable], shown: ShownRows) -> RowMatch:
    """Return how to find each row of the user's result in a resample, or raise a Refusal if they cannot be told apart.

    A resample runs the query without its picks, so that a row which it would not pick still has a value. The picks stay
    only if they are what makes the rows distinct.

    `shown` has the rows that the user's own text gave. The picks are the clauses that choose among rows, such as LIMIT
    and HAVING.
    """
    for query in filter(None, [plan.result.unpicked, plan.result.query]):
        if match := _match_with(query, plan, tables, shown):
            return match
    raise Refusal(NOT_TOLD_APART)


def _match_with(query: Node, plan: QueryPlan, tables: list[GroupTable], shown: ShownRows) -> RowMatch | None:
    """Return which of this query's rows each row of the user's result is, or None if that cannot be settled.

    `shown` has the rows that the user's own text gave, and `query` is the rewritten one that each resample will run. A
    row is found again by its key: a hash of its labels and, if the query selects it, of the id of its group. None comes
    back if the query has too many rows, or if a matched row's key is not unique.
    """
    has_group = syntax.kind(query) == "SELECT_NODE" and syntax.alias(syntax.select(query).items[-1]) == ROW
    group = ROW if has_group else "0"
    key = f"hash({', '.join([*map(column_name, plan.labels), group])}, 1)"  # hash(0) is 0, which means no row
    figures = ", ".join(as_number(column_name(place)) for place in plan.metrics)
    source = with_numbered_columns(plan, syntax.render(query))
    body = f"SELECT {labels_hash(plan.labels)}, {key}, {group}, [{figures}] FROM {source} LIMIT {_MOST_UNPICKED + 1}"
    sql = plan.binder.statement(body, {table.aggregation.table: table.observed for table in tables})
    candidates = list(map(_Candidate._make, plan.binder.catalog.connection.sql(sql).fetchall()))
    if len(candidates) > _MOST_UNPICKED:
        return None
    by_labels = defaultdict(list)
    for candidate in candidates:
        by_labels[candidate.labels_hash].append(candidate)
    chosen = []
    for labels, values in zip(shown.hashes.tolist(), shown.figures.T, strict=True):
        alike = by_labels[labels]
        chosen.append(alike.pop(_nearest(alike, values)) if alike else _Candidate(labels, 0, 0, []))
    rows_with_key = Counter(candidate.key for candidate in candidates)
    if any(rows_with_key[row.key] > 1 for row in chosen):
        return None
    dropped = query is plan.result.query or len(candidates) > len(chosen)
    keys = np.array([row.key for row in chosen], np.uint64)
    return RowMatch(query, key, keys, [row.group for row in chosen], len(candidates), dropped)


def _nearest(candidates: list[_Candidate], values: Floats) -> int:
    """Return the position of the candidate whose figures are nearest to these, among some with the same labels.

    Rows of the user's result whose labels are equal can be matched with the rewritten query's only by their values.
    """
    if len(candidates) == 1:
        return 0
    figures = np.array([candidate.figures for candidate in candidates], float)
    gaps = np.where(np.isnan(figures) == np.isnan(values), np.nan_to_num(abs(figures - values)), np.inf)
    return int(gaps.sum(axis=1).argmin())


def find_subtotals(
    connection: duckdb.DuckDBPyConnection, tables: list[GroupTable], shown: ShownRows, match: RowMatch
) -> dict[int, set[int]]:
    """Return the label columns that each subtotal of a ROLLUP or CUBE sums over, by the position of its row.

    A subtotal's NULL means "all", and looks just like a key that is NULL. Only the aggregation's table knows which is
    which. A label column is taken to show one of its keys if their NULLs fall in the same rows.
    """
    for table in tables:
        if len(table.aggregation.grouping_sets) < 2:
            continue
        keys = table.aggregation.key_columns
        pairs = ", ".join(f"[{left_out_name(index)} = 1, {key} IS NULL]" for index, key in enumerate(keys))
        groups = dict(connection.sql(f"SELECT {GROUP}, [{pairs}] {table.observed}").fetchall())
        if not groups.keys() >= set(match.groups):
            continue
        label_nulls = [tuple(not label.is_valid for label in column) for column in shown.labels.columns]
        subtotals: dict[int, set[int]] = {}
        for index in range(len(keys)):
            summed_over, key_nulls = zip(*(groups[group][index] for group in match.groups), strict=True)
            columns = {column for column, nulls in enumerate(label_nulls) if nulls == key_nulls}
            for row in np.flatnonzero(summed_over).tolist():
                subtotals.setdefault(row, set()).update(columns)
        return subtotals
    return {}
