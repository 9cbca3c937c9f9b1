"""This file sees whether the arms are runs of days, as before and after a launch, in a column other than the unit.

Such arms differ by their days' luck, which an interval from single rows or users cannot see. The first rows of an
experiment mostly show that its arms ran together. If they do not, or cannot be looked at beforehand, the statement
that makes the cells also counts each arm's rows by day. With `assignments`, the rows and dates are that table's.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

import duckdb
import numpy as np

from duckboot.analysis.design.periods import are_runs, span_without_strays
from duckboot.cells.calendars import DATE_WORDS, date_seconds, is_named_date
from duckboot.cells.clauses import select
from duckboot.ids.columns import snake_case_sql, unreadable_columns
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.sources import Source, files_of
from duckboot.support.records import record
from duckboot.support.sql_text import can_fail, identifier, literal

FIRST_ROWS = 2048  # which DuckDB reads at once
_FEWEST_IN_RUN = 7  # rows of an arm; fewer may all come before another arm's by chance
_FEWEST_TO_CLEAR = 0.05  # of the largest arm's first rows; an arm with a smaller share of them may be strays
_TIME_NAME = f"(^|[^a-z])({'|'.join(sorted(DATE_WORDS))}|at|on|time|datetime|timestamp|ts|created)$"
_PREFIX = "_day_of_"

DayCount = Mapping[str, Any]  # the `size`, in rows, of an `arm` on a `day` of the column `name`


@record
class DateColumns:
    """These are the columns by whose days a statement counts each arm's rows."""

    names: tuple[str, ...]
    # A table macro's compiler cannot be sure of the columns. DuckDB then also picks those named like a time.
    is_guess: bool = False

    def inputs(self) -> dict[str, str]:
        """Return what the rows must carry for the count, as a map from SQL over a source row to its name."""
        if not self.is_guess:
            # The brackets keep this SQL apart from that of the metrics' inputs and the ids'.
            return {f"(({identifier(name)}))": identifier(_PREFIX + name) for name in self.names}
        # COLUMNS must match something, so the first column always comes along.
        return {f"COLUMNS(lambda name, place: place = 1 OR {self._is_picked('name')})": rf'"{_PREFIX}\0"'}

    def rows_of(self, table: str, spec: Spec, *clauses: str) -> str:
        """Return a subquery that `counts_sql` can read, from a table that has the user's own columns."""
        items = [f"{identifier(spec.population.variant or '')} AS _arm"]
        items += [f"{sql} AS {name}" for sql, name in self.inputs().items()]
        return f"({select(items, f'FROM {table}', *clauses)})"

    def counts_sql(self, rows: str) -> str:
        """Return SQL for a list of `DayCount`s, from a table that has `_arm` and the `inputs`."""
        columns = f"COLUMNS('^{_PREFIX}')"
        day = _day_number(columns)
        if self.is_guess:  # a column that is no date gives constant NULLs, and if all do, nothing is scanned
            day = f"CASE WHEN {self._is_picked(f'alias({columns})[{len(_PREFIX) + 1}:]')} THEN {day} END"
        days = select(["_arm", rf'{day} AS "\0"'], f"FROM {rows}", "WHERE _arm IS NOT NULL")
        has_date = f"WHERE isfinite(greatest(UNPACK({columns})))"
        combinations = select(["*", "count(*) AS _rows"], f"FROM ({days})", has_date, "GROUP BY ALL")
        items = [f"unnest([UNPACK(alias({columns}))]) AS name", f"unnest([UNPACK({columns})]) AS day", "_arm", "_rows"]
        counts = select(
            [f"name[{len(_PREFIX) + 1}:] AS name", "hash(_arm) AS arm", "day", "sum(_rows)::DOUBLE AS size"],
            f"FROM ({select(items, f'FROM ({combinations})')})",
            "WHERE day IS NOT NULL",
            "GROUP BY 1, 2, 3",
        )
        return f"(SELECT list(struct_pack(name, arm, day, size)) FROM ({counts}))"

    def _is_picked(self, name: str) -> str:
        """Return a SQL condition that the text `name` is one of the known names, or is like a time's."""
        is_known = f"list_contains([{', '.join(map(literal, self.names))}], {name})"
        return f"({is_known} OR regexp_matches({snake_case_sql(name)}, '{_TIME_NAME}'))"


def _day_number(column: str) -> str:
    """Return SQL for a column's days since 1970, or NULL if it is no date. Zoned times go by UTC, which is quick."""
    in_utc = f"epoch_us(TRY_CAST({column} AS TIMESTAMPTZ)) / 1e6"
    is_zoned = f"typeof({column}) = 'TIMESTAMP WITH TIME ZONE'"
    return f"floor(CASE WHEN {is_zoned} THEN {in_utc} ELSE {date_seconds(column, any_type=False)} END / 86400)::INTEGER"


def leaves_dates_open(spec: Spec) -> bool:
    """Return True if the request has arms, and says neither that chance dealt them nor how its days are related."""
    population, sampling = spec.population, spec.sampling
    if not population.variant or population.sketched:
        return False
    is_settled = spec.decision.has_planned_split or sampling.time or sampling.independent
    return not is_settled and spec.inference.scheme == "auto"


def date_candidates(spec: Spec, types: Mapping[str, str]) -> tuple[str, ...]:
    """Return the columns of dates in which the arms may be runs of days. `types` are DuckDB's."""
    if not leaves_dates_open(spec):
        return ()
    taken = {name.lower() for name in (spec.population.variant or "", *spec.sampling.unit)}
    return tuple(name for name, kind in types.items() if name.lower() not in taken and _may_hold_dates(name, kind))


def dates_in_doubt(
    connection: duckdb.DuckDBPyConnection, spec: Spec, source: Source, dates: DateColumns
) -> DateColumns | None:
    """Return the columns without those in which the source's first rows show that the arms ran together.

    A query is not looked at, since it may be costly to start, or read a stream that can be read only once. Nor are
    assignments that `where` picks from, whose first rows may be another test's.
    """
    names = list(dates.names)
    is_picked_from = spec.population.assignments is not None and spec.population.where
    if not is_picked_from and (source.rescan or (not source.query and files_of(source.sql))):
        # A file's value may not fit its type. That must neither abort the caller's transaction nor cost the result.
        with connection.cursor() if can_fail(source.sql) else nullcontext(connection) as reader, suppress(duckdb.Error):
            first_rows = dates.rows_of(source.sql, spec, f"LIMIT {FIRST_ROWS}")
            [(counts,)] = reader.execute(f"SELECT {dates.counts_sql(first_rows)}").fetchall()
            names = not_seen_together(counts or [])
    unreadable = unreadable_columns(connection, source, [name for name in names if name != spec.population.exposed_at])
    names = [name for name in names if name not in unreadable]
    return replace(dates, names=tuple(names)) if names else None


def _may_hold_dates(name: str, kind: str) -> bool:
    """Return True if a column has a DuckDB type for dates or times, or is text that is named like a date."""
    if kind == "VARCHAR":
        return is_named_date(name)
    return kind.startswith(("DATE", "TIMESTAMP")) and not kind.endswith("]")


def not_seen_together(counts: Sequence[DayCount]) -> list[str]:
    """Return the columns that hold dates in the counts of a source's first rows, and show no overlap of the arms."""
    return [name for name, spans in _spans(counts, _FEWEST_TO_CLEAR) if are_runs(spans)]


def runs_of_days_note(spec: Spec, counts: Sequence[DayCount], has_time: bool = True) -> Note | None:
    """Return the flag for arms that each last some days and follow one another in some column, or else None.

    `has_time` is False where the option `time` cannot be given, as in a warehouse.
    """
    cure = "as [[time]], with no [[unit]]" if has_time else "as [[unit]], in a column of its own"
    if spec.population.assignments is not None:
        cure += ", on a table of one row for each unit in place of [[assignments]]"
    for name, spans in _spans(counts):
        if len(spans) > 1 and all(first < last for first, last in spans) and are_runs(spans):
            return Note("date_variant", reason=f"Give the day of {name!r} {cure}.")
    return None


def _spans(counts: Sequence[DayCount], least_share: float = 0) -> Iterator[tuple[str, list[tuple[float, float]]]]:
    """Yield each column that holds dates, with the first and last day of each arm that has enough rows to tell.

    An arm needs `least_share` as many rows as the largest one has.
    """
    by_column: dict[str, dict[int, list[tuple[int, float]]]] = {}
    for count in counts:
        by_column.setdefault(count["name"], {}).setdefault(count["arm"], []).append((count["day"], count["size"]))
    for name in sorted(by_column):
        arms = [np.transpose(days) for days in by_column[name].values()]  # each is [day or size, day]
        fewest = max(_FEWEST_IN_RUN, least_share * max(sizes.sum() for _, sizes in arms))
        yield name, [span_without_strays(days, sizes) for days, sizes in arms if sizes.sum() >= fewest]
