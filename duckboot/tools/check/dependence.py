"""How much wider the interval is once rows that share an id, or lie close in time, are resampled together."""

import re
from dataclasses import replace
from typing import Any

from duckboot.api.result import Result
from duckboot.cells.population import named
from duckboot.ids.clustering import FEWEST_IDS, STRAYING
from duckboot.ids.columns import (
    candidates,
    has_id_values_sql,
    is_named_key,
    leaves_ids_open,
    reads_units,
    with_judged_metrics,
    with_metrics_that,
)
from duckboot.ids.judging import MOST_STEPS, find_widenings
from duckboot.metrics.plan import plan
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison, Interval
from duckboot.support.sql_text import identifier
from duckboot.tools.check.findings import Finding
from duckboot.tools.check.subject import Subject, is_date

_MOST_COLUMNS = 8  # ids, and as many dates, since each costs a run
_LEAST_DATED = 0.99  # the share of rows that must have a date; fewer would be another sample
_MOST_PERIODS = 5_000  # past which timestamps are rounded, to the coarsest grain that leaves _FEWEST_PERIODS
_FEWEST_PERIODS = 20
_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def id_columns(subject: Subject) -> list[str]:
    """Return the columns that are named like ids, and then those whose values in the first rows look like ids.

    Each may mark rows that belong together, and so is a candidate for `unit`. There are none with `frequency` or
    `future`, and at most `_MOST_COLUMNS`.
    """
    spec = subject.spec
    if spec.sampling.frequency or spec.inference.future:
        return []
    ids = candidates(spec, subject.types)
    if labels := subject.other_labels:
        tests = [has_id_values_sql(f"v{i}", kind) for i, kind in enumerate(labels.values())]
        passed = subject.fetch_row(tests, f"(FROM {subject.columns(labels)} LIMIT {spec.tuning.head_rows})")
        ids += [name for name, passes in zip(labels, passed, strict=True) if passes]
    return ids[:_MOST_COLUMNS]


def repeating_columns(subject: Subject, names: list[str]) -> list[str]:
    """Return those of the columns in which a value repeats, and which have enough values to be resampled by.

    With a `unit`, the values must hold several units, and nearly every unit must keep to one value.
    """
    if not names:
        return []
    tests = [f"count(DISTINCT v{i}) BETWEEN {FEWEST_IDS} AND count(v{i}) - 1" for i in range(len(names))]
    if unit := ", ".join(named("unit", subject.spec.sampling.unit)):
        units = f"count(DISTINCT hash({unit}))"
        tests = [
            f"count(DISTINCT v{i}) BETWEEN {FEWEST_IDS} AND count(DISTINCT hash({unit})) FILTER (v{i} IS NOT NULL) - 1 "
            f"AND count(DISTINCT hash({unit}, v{i})) <= {1 + STRAYING} * {units}"
            for i in range(len(names))
        ]
    passed = subject.fetch_row(tests, subject.columns(names))
    return [name for name, repeats in zip(names, passed, strict=True) if repeats]


def check_id(subject: Subject, result: Result[Any], column: str) -> list[Finding]:
    """Return a finding for each metric whose intervals in `result` widen once `column` is the unit.

    Beside a `unit`, that would make avg(sum(x)) another metric and widen any total, so those are left out.
    """
    spec = with_judged_metrics(subject.spec)
    if spec.sampling.unit:
        spec = with_metrics_that(spec, lambda metric: not (metric.degree or reads_units([metric])))
    if not spec.metrics:
        return []
    subject = replace(subject, spec=spec)
    cause, cure = f"{column!r} repeats, and rows that share a value are alike", f"Give {column!r} as [[unit]]"
    return _widenings("repeated_id", column, result, subject.run(unit=column), cause, cure)


def with_sampled_ids(subject: Subject, findings: list[Finding]) -> list[Finding]:
    """Return the findings of `check_id`, amended by the check of ids that every call makes on a sample.

    That covers what a run with the id as `unit` cannot: counted rows, totals, metrics of each unit's own aggregates and
    the assignments' ids. It also tells years of schooling from schools, and knows when one id alone is no cure.
    """
    spec = subject.spec
    if not (leaves_ids_open(spec) and (spec.population.assignments is not None or candidates(spec, subject.types))):
        return findings
    sampled: dict[tuple[str | None, str | None], Finding] = {}
    for row in subject.run(independent=False):
        for note in row.notes_of("repeated_id"):
            for column in note.values["columns"]:
                finding = Finding(check="repeated_id", column=column, metric=row.metric, note=str(note))
                sampled.setdefault((column, row.metric), replace(finding, widening=note.values["factor"]))
    amended = []
    for finding in findings:
        twin = sampled.get((finding.column, finding.metric))
        is_crossed = sum(metric == finding.metric for _, metric in sampled) > 1
        if twin and is_crossed:
            amended.append(replace(finding, note=twin.note))
        elif twin or is_named_key(finding.column or "") or (finding.count or 0) > MOST_STEPS:
            amended.append(finding)
    found = {(finding.column, finding.metric) for finding in findings}
    return [*amended, *(finding for key, finding in sampled.items() if key not in found)]


def could_take_time(spec: Spec) -> bool:
    """Return True if the request leaves dependence over time open, and could be run with a `time` column."""
    is_settled = spec.sampling.time or spec.sampling.independent or spec.inference.future
    lacks_plain_rows = spec.population.sketched or spec.population.assignments is not None
    return not (is_settled or lacks_plain_rows or reads_units(plan(spec).metrics))


def date_columns(subject: Subject) -> list[str]:
    """Return the date columns that the request could take as `time`. A date of birth does not order the rows."""
    if not could_take_time(subject.spec):
        return []
    names = (name for name, kind in subject.spare_columns.items() if is_date(kind))
    return [name for name in names if not re.search("birth|born|^dob$", name, re.I)][:_MOST_COLUMNS]


def check_date(subject: Subject, result: Result[Any], column: str) -> list[Finding]:
    """Return a finding for each metric whose intervals in `result` widen once `column` is the `time`.

    Timestamps that are too many to be periods are rounded first. Options that `time` rules out are left out of the run.
    A column that is NULL in over 1% of the rows is not checked.
    """
    finite = "FILTER (isfinite(v0))"
    items = ["count(v0) / count(*)", "approx_count_distinct(v0)", f"epoch(max(v0) {finite}) - epoch(min(v0) {finite})"]
    dated_share, distinct, span = subject.fetch_row(items, subject.columns([column]))
    if not dated_share >= _LEAST_DATED:
        return []
    period, cure = column, f"Give {column!r} as [[time]]"
    if subject.types[column] != "DATE" and distinct > _MOST_PERIODS:
        grain = next((name for name, seconds in _SECONDS.items() if span > _FEWEST_PERIODS * seconds), "millisecond")
        period, cure = "duckboot_period", f"Round it to the {grain} with date_trunc, and give that as [[time]]"
        rounded = f"(SELECT *, date_trunc('{grain}', {identifier(column)}) AS {period} FROM {subject.source.sql})"
        subject = replace(subject, source=replace(subject.source, sql=rounded, position=None))
    where = subject.where_also(f"{identifier(period)} IS NOT NULL")
    dropped = [name for name in ("unit", "strata", "split", "test", "scheme") if name in subject.spec.given()]
    in_blocks = subject.run(time=period, where=where, **dict.fromkeys(dropped))
    if dropped:
        cure += ", in place of " + " and ".join(f"[[{name}]]" for name in dropped)
    return _widenings(
        "autocorrelation", column, result, in_blocks, f"Rows that are close in {column!r} are alike", cure
    )


def _widenings(
    check: str, column: str, as_asked: Result[Any], clustered: Result[Any], cause: str, cure: str
) -> list[Finding]:
    """Return a finding for each metric whose intervals are wider in `clustered` than in `as_asked` by more than chance.

    `clustered` is the same request with `column` tried as the unit or the time. A finding has the metric's largest
    ratio of widths, the most clusters that any of its rows has, and a note that gives the `cause` and the `cure`.
    """
    before = {_row_key(row): row for row in as_asked}
    after = {_row_key(row): row for row in clustered if _units(row) >= FEWEST_IDS}
    degrees = {group: _units(row) / (row.block_length or 1) for (group, _, _), row in after.items()}
    errors = {key: (before[key].std_error, row.std_error) for key, row in after.items() if key in before}
    ratios = {key: wide / narrow for key, (narrow, wide) in errors.items() if narrow and wide}
    resamples = {key: row.resamples for key, row in after.items()}
    ascending = sorted(find_widenings(ratios, degrees, resamples), key=lambda widening: widening.factor)
    largest = {widening.metric: widening.factor for widening in ascending}
    findings = []
    for metric in dict.fromkeys(row.metric for row in clustered if row.metric in largest):
        widening, count = largest[metric], max(_units(row) for row in after.values() if row.metric == metric)
        note = f"{cause}, so the right interval for {metric} is {widening:.1f} times as wide. {cure}."
        findings.append(Finding(check=check, column=column, metric=metric, widening=widening, count=count, note=note))
    return findings


def _row_key(row: Interval | Comparison) -> tuple[str, str, str]:
    """Return a row's group, metric and variant, by which it is matched between two runs."""
    return repr((row.group, "overall" in row.flags)), row.metric, getattr(row, "variant", "")


def _units(row: Interval | Comparison) -> int:
    """Return a row's number of units, which in a comparison is that of the larger arm."""
    return row.units if isinstance(row, Interval) else max(row.variant_units, row.control_units)
