"""`simultaneous`: each of a metric's rows is worked out again, at the level that makes them all hold together."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from duckboot.analysis.job import Answer, Group, Job
from duckboot.inference.multiplicity import pointwise_level
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison, Interval, naming

_BOUNDS = {
    "ci": ("low", "high"),
    "forecast": ("low", "high"),
    "compare": ("difference_low", "difference_high", "lift_low", "lift_high"),
}
_BEYOND = 3  # resamples, at the least, that lie beyond a bound


def at_level(spec: Spec, level: float) -> Spec:
    """The request for a band's single rows, with more resamples if their bounds lie too far out for those asked."""
    pointwise = spec.changed(level=level)
    return pointwise.changed(
        resamples=max(spec.inference.resamples, min(math.ceil(_BEYOND / pointwise.inference.tail), limits.RESAMPLES))
    )


def band_note(rows: int, level: float) -> Note:
    decimals = max(1 - math.floor(math.log10(100 * (1 - level))), 0)
    return Note("band", rows=rows, level=level, decimals=decimals)


def check_band(rows: int) -> None:
    if rows > limits.BAND:
        raise DuckbootError(
            f"[[simultaneous]] takes up to {limits.BAND:,} rows of a metric, and there are {rows:,}. Use coarser "
            "groups."
        )


def families(job: Job, groups: dict[int, Group]) -> dict[str, list[tuple[int, Answer[Any]]]]:
    """By metric, the rows that have an interval, each with its group. A metric's outputs all count as its rows."""
    found: dict[str, list[tuple[int, Answer[Any]]]] = {}
    for group, each in groups.items():
        for answer in each.answers:
            if answer.row[_BOUNDS[job.spec.verb][0]] is not None:
                found.setdefault(job.plan.metrics[answer.metric].name, []).append((group, answer))
    return found


def widen(job: Job, groups: dict[int, Group], analysed: Callable[[Job], dict[int, Group]]) -> None:
    """The rows have their `depths`. `analysed` does another job on the same cells."""
    for name, family in families(job, groups).items():
        if len(family) == 1:
            continue
        level = pointwise_level(
            (answer.depths for _, answer in family if answer.depths is not None), job.spec.inference.level
        )
        plan = replace(job.plan, metrics=tuple(each for each in job.plan.metrics if each.name == name))
        again = analysed(replace(job, spec=at_level(job.spec, level), plan=plan, advance=lambda _: job.advance(0)))
        wider = {
            (group, _naming(job.spec, answer.row)): answer.row
            for group, each in again.items()
            for answer in each.answers
        }
        for group, answer in family:
            _take_bounds(job.spec, answer.row, wider[group, _naming(job.spec, answer.row)])
            answer.row.add(band_note(len(family), level))


def _naming(spec: Spec, row: Interval | Comparison) -> tuple[str, ...]:
    return tuple(row[name] for name in naming(spec))


def _take_bounds(spec: Spec, row: Interval | Comparison, wider: Interval | Comparison) -> None:
    flags_before = set(row.flags)
    for column in (*_BOUNDS[spec.verb], "method", "resamples"):
        setattr(row, column, wider[column])
    for note in wider.notes:
        if note.flag and note.flag not in flags_before:
            row.add(note)
