"""How much wider the interval is once rows that share an id, or lie close in time, are resampled together."""

from dataclasses import replace
from typing import Any

from duckboot.api.result import Result
from duckboot.engine.repeated_ids import widenings
from duckboot.inference.clustering import FEWEST_IDS
from duckboot.results.rows import Comparison, Interval
from duckboot.support.quoting import identifier
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject

_FINEST = 5_000  # periods past which timestamps are rounded, to the coarsest grain that leaves 20
_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def by_id(subject: Subject, result: Result[Any], column: str) -> list[Finding]:
    return [
        Finding(
            check="repeated_id",
            column=column,
            metric=metric,
            widening=widening,
            count=count,
            note=f"{column!r} repeats, and rows that share a value are alike, so the right interval for {metric} is "
            f"{widening:.1f} times as wide. Give {column!r} as [[unit]].",
        )
        for metric, widening, count in _wider(result, subject.result(unit=column))
    ]


def by_date(subject: Subject, result: Result[Any], column: str) -> list[Finding]:
    finite = "FILTER (isfinite(v0))"
    items = ["count(v0) / count(*)", "approx_count_distinct(v0)", f"epoch(max(v0) {finite}) - epoch(min(v0) {finite})"]
    dated, distinct, span = subject.one(items, subject.rows([identifier(column)]))
    if not dated >= 0.99:
        return []  # the rows that have a date would be another sample
    period, cure = column, f"Give {column!r} as [[time]]"
    if subject.types[column] != "DATE" and distinct > _FINEST:
        grain = next((name for name, seconds in _SECONDS.items() if span > 20 * seconds), "millisecond")
        period, cure = "duckboot_period", f"Round it to the {grain} with date_trunc, and give that as [[time]]"
        rounded = f"(SELECT *, date_trunc('{grain}', {identifier(column)}) AS {period} FROM {subject.source.sql})"
        subject = replace(subject, source=replace(subject.source, sql=rounded, position=None))
    where = subject.narrowed(f"{identifier(period)} IS NOT NULL")
    dropped = [name for name in ("unit", "strata", "split", "test", "scheme") if name in subject.spec.given()]
    blocked = subject.result(time=period, where=where, **dict.fromkeys(dropped))
    instead = f", in place of {' and '.join(f'[[{name}]]' for name in dropped)}" if dropped else ""
    return [
        Finding(
            check="autocorrelation",
            column=column,
            metric=metric,
            widening=widening,
            count=count,
            note=f"Rows that are close in {column!r} are alike, so the right interval for {metric} is "
            f"{widening:.1f} times as wide. {cure}{instead}.",
        )
        for metric, widening, count in _wider(result, blocked)
    ]


def _wider(plain: Result[Any], right: Result[Any]) -> list[tuple[str, float, int]]:
    """Each metric whose intervals widen by more than chance, with the ratio and the most units in a row."""
    before = {_identity(row): row for row in plain}
    after = {_identity(row): row for row in right if _units(row) >= FEWEST_IDS}
    degrees = {key[0]: _units(row) / (row.block_length or 1) for key, row in after.items()}
    errors = {key: (before[key].std_error, row.std_error) for key, row in after.items() if key in before}
    ratios = {key: wide / narrow for key, (narrow, wide) in errors.items() if narrow and wide}
    resamples = {key: row.resamples for key, row in after.items()}
    found = sorted(widenings(ratios, degrees, resamples), key=lambda each: each.factor)
    factors = {each.metric: each.factor for each in found}
    return [
        (metric, factors[metric], max(_units(row) for row in after.values() if row.metric == metric))
        for metric in dict.fromkeys(row.metric for row in right)
        if metric in factors
    ]


def _identity(row: Interval | Comparison) -> tuple[str, str, str]:
    return repr((row.group, "overall" in row.flags)), row.metric, getattr(row, "variant", "")


def _units(row: Interval | Comparison) -> int:
    return row.units if isinstance(row, Interval) else max(row.variant_units, row.control_units)
