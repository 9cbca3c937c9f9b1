"""Does every query that a sample can bound get intervals, and are their errors those of a brute-force bootstrap?

The queries are those of shop.sql and analysts.sql. Every third is held out, to confirm rules that the others chose.
Brute force builds each resample as real tables and runs the query again. It is slow, so its answers are kept in the
temporary folder, under duckboot-brute-force. Empty that after changing a schema.

    python -m benchmarks.coverage.analysts WORD...    shows each query whose name has one of the words
"""

import hashlib
import pickle
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa

import duckboot
from benchmarks.coverage import shop
from benchmarks.coverage.schemas import SCHEMAS, Schema
from benchmarks.coverage.simulation import Target, percent, within
from duckboot.support.arrays import Floats

RESAMPLES = 1000  # of brute force
_PAIRS = 200  # for a query that goes by halves
_FAST_RESAMPLES = 2000  # for any other, which is enough for a standard error
_CACHE = Path(tempfile.gettempdir(), "duckboot-brute-force")
_TOLERANCE = 0.15  # by which a query's median error may differ from brute force's
_PASSED_THROUGH = "caption"  # the name of any column of text that depends on the sample, and so tells no rows apart

Rows = list[tuple[Any, ...]]


@dataclass(frozen=True)
class Case:
    """A case is one query, with the name of the schema that it reads."""

    schema: str
    name: str
    sql: str
    is_bounded: bool = True  # if not, no resample can bound its figures, and they must get no interval


@dataclass(frozen=True)
class Outcome:
    """An outcome is what `query` made of a case."""

    case: Case
    ratios: Floats  # for each figure that has a value, its error over brute force's, or NaN if it has no interval
    remark: str  # the methods and the flags, or the refusal

    @property
    def bounded(self) -> Floats:
        return self.ratios[~np.isnan(self.ratios)]

    @property
    def median(self) -> float:
        return float(np.median(self.bounded)) if len(self.bounded) else np.nan

    def __str__(self) -> str:
        counts = f"{len(self.bounded)} of {len(self.ratios)}"
        return f"| {self.case.schema}: {self.case.name} | {counts} | {self.median:.2f} | {self.remark} |"


_WRITTEN = re.findall(r"-- (\w+)(, unbounded)?: (.*)\n((?:.+\n)+)", Path(__file__).with_suffix(".sql").read_text())
CASES = [Case("shop", name, sql) for name, sql in shop.QUERIES.items()]
CASES += [Case(schema, name, sql, not unbounded) for schema, unbounded, name, sql in _WRITTEN]
HELD_OUT = CASES[2::3]
TUNING = [case for case in CASES if case not in HELD_OUT]


def brute_force_answers(schema: Schema, cases: Sequence[Case], resamples: int) -> dict[Case, list[Rows]]:
    """Return the rows that each case gives on each resample of a schema, from the cache if it has at least so many.

    A unit is drawn a Poisson number of times, since duckboot takes the number of units to be random. A final LIMIT is
    left off, since a row's interval is the one that it would have had unpicked.
    """
    paths = {case: _CACHE / hashlib.sha256(f"{case.schema} {case.sql}".encode()).hexdigest() for case in cases}
    kept = {case: pickle.loads(path.read_bytes()) if path.exists() else [] for case, path in paths.items()}
    missing: dict[Case, list[Rows]] = {case: [] for case in cases if len(kept[case]) < resamples}
    if missing:
        connection, rng = schema.connect(), np.random.default_rng(1)
        tables = {
            name: connection.sql(f"SELECT *, {owner} AS owner FROM {name}").to_arrow_table()
            for name, owner in schema.owners.items()
        }
        units = np.unique(next(iter(tables.values()))["owner"].to_numpy())
        owners = {name: np.searchsorted(units, table["owner"].to_numpy()) for name, table in tables.items()}
        for _ in range(resamples):
            weights = rng.poisson(1, len(units))
            for name, table in tables.items():
                drawn: pa.Table = shop.repeat_rows(table.drop_columns("owner"), weights[owners[name]], schema.ids)
                connection.register("drawn", drawn).execute(f"CREATE OR REPLACE TABLE {name} AS FROM drawn")
            for case, answers in missing.items():
                answers.append(connection.execute(re.sub(r"(?i)LIMIT \d+;?\s*$", "", case.sql)).fetchall())
        _CACHE.mkdir(mode=0o700, exist_ok=True)
        for case, answers in missing.items():
            paths[case].write_bytes(pickle.dumps(answers))
    return kept | missing


def outcomes(schema: Schema, cases: Sequence[Case], resamples: int) -> Iterator[Outcome]:
    """Yield what `query` makes of each of a schema's cases, beside so many resamples of brute force."""
    answers = brute_force_answers(schema, [case for case in cases if case.is_bounded], resamples)
    connection = schema.connect()
    ask = partial(duckboot.query, unit=schema.unit, connection=connection)
    for case in cases:
        try:
            result = ask(case.sql, resamples=_PAIRS)
            if not any(row.scheme == "half_sample" for row in result):
                result = ask(case.sql, resamples=_FAST_RESAMPLES)
        except duckboot.DuckbootError as error:
            yield Outcome(case, np.zeros(0), f"Refused: {error}")
            continue
        relation = connection.sql(case.sql)
        ratios = _error_ratios(result, relation.columns, relation.fetchall(), answers.get(case, []))
        words = {row.method for row in result if row.low is not None} | {flag for row in result for flag in row.flags}
        yield Outcome(case, ratios, ", ".join(sorted(words)))


def _error_ratios(result: Any, columns: list[str], rows: Rows, answers: list[Rows]) -> Floats:
    """Return each figure's standard error over that of brute force's `answers`, or NaN if it has no interval.

    `rows` are DuckDB's own for the query, and the result's estimates must be theirs. The ratio is infinite for a figure
    with an interval that brute force does not find again, so a figure that is taken for a label cannot pass.
    """
    metrics = [columns.index(name) for name in result.spec.metrics]
    labels = [place for place, name in enumerate(columns) if place not in metrics and name != _PASSED_THROUGH]

    def key(row: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(row[place] for place in labels)

    draws, ratios = [{key(row): row for row in answer} for answer in answers], []
    for (row, place), figure in zip(((row, place) for row in rows for place in metrics), result, strict=True):
        np.testing.assert_allclose(shop.as_float(figure.estimate), shop.as_float(row[place]), rtol=1e-9, atol=1e-12)
        if figure.estimate is None:
            continue
        values = [shop.as_float(draw[key(row)][place]) for draw in draws if key(row) in draw]
        if figure.low is None:
            ratios.append(np.nan)
        elif len(values) < 2:
            ratios.append(np.inf)
        else:
            spread = np.nanstd(values, ddof=1)
            is_constant = max(spread, figure.std_error) < 1e-9 * (1 + abs(figure.estimate))
            ratios.append(1 if is_constant else figure.std_error / spread)
    return np.array(ratios, float)


def _all_outcomes(cases: Sequence[Case], resamples: int) -> Iterator[Outcome]:
    for name, schema in SCHEMAS.items():
        yield from outcomes(schema, [case for case in cases if case.schema == name], resamples)


def _targets(cases: Sequence[Case], scale: float) -> Iterator[Target]:
    """Yield the study's targets for these cases. What became of each query goes to the standard error stream."""
    found = list(_all_outcomes(cases, round(RESAMPLES * scale)))
    print(*found, sep="\n", file=sys.stderr)
    bounded = [outcome for outcome in found if outcome.case.is_bounded]
    whole = percent([0 < len(outcome.bounded) == len(outcome.ratios) for outcome in bounded])
    yield within(f"{len(bounded)} queries that a sample can bound: every figure has an interval", whole, 100, None)
    close = percent([abs(outcome.median - 1) <= _TOLERANCE for outcome in bounded])
    yield within("the same: the median error is within 15% of brute force's", close, 95, None)
    withheld = [len(outcome.bounded) == 0 for outcome in found if not outcome.case.is_bounded]
    yield within(f"{len(withheld)} queries that it cannot: no figure has one", percent(withheld), 100, None)


def analysts(scale: float) -> Iterator[Target]:
    return _targets(TUNING, scale)


def held_out_analysts(scale: float) -> Iterator[Target]:
    return _targets(HELD_OUT, scale)


@click.command()
@click.argument("words", nargs=-1)
@click.option("--resamples", default=RESAMPLES, help="For brute force.")
def main(words: tuple[str, ...], resamples: int) -> None:
    """Show what becomes of each query whose schema or name has one of the WORDS."""
    chosen = [case for case in CASES if any(word in f"{case.schema}: {case.name}" for word in words)]
    for outcome in _all_outcomes(chosen, resamples):
        print(outcome, flush=True)


if __name__ == "__main__":
    main()
