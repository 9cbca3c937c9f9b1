"""A band is a family of rows whose intervals all hold together, as `simultaneous` asks.

Joint resamples give the level at which single rows must hold for that. Each row is then built again at that level.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from scipy.special import stdtrit

from duckboot.analysis.job import Answer, Group, Job
from duckboot.inference.multiplicity import pointwise_level
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import DuckbootError
from duckboot.request.spec import Inference
from duckboot.results.rows import Comparison, Row, naming

_LEAST_BEYOND = 3  # resamples that must lie beyond a bound, for it to be more than the most extreme of them
_RESAMPLED_METHODS = ("studentized", "expanded_bca")  # these follow the skew that the sample shows
_MOST_STRETCH = 1.25  # times Student's margin: bands whose bounds reach further miss over 7% of the time

Family = list[tuple[int, Answer[Any]]]  # one metric's rows that have an interval, each with its group's id


def check_band(rows: int) -> None:
    """Raise an error if a band would have more rows than the limit."""
    if rows > limits.BAND:
        raise DuckbootError(
            f"[[simultaneous]] takes up to {limits.BAND:,} rows of a metric, and there are {rows:,}. Use coarser "
            "groups."
        )


def widen_rows(
    rows: Sequence[Row],
    ranks: Iterable[Any],
    inference: Inference,
    build_again: Callable[[Inference], Iterable[Row]],
    derived_resamples: int | None,
) -> None:
    """Widen the rows in place, so that all their intervals hold at once at the requested level.

    `ranks` yields each row's `tail_ranks` among the joint resamples. `build_again` gives the same rows, in order, at
    another level. An aggregate is drawn afresh for that, with more resamples if its bounds lie far out. A derived
    figure cannot be drawn again, and `derived_resamples` is its number of resamples. That is None for an aggregate.
    """
    if len(rows) < 2:
        return
    level = pointwise_level(ranks, inference.level)
    pointwise = replace(inference, level=level)
    needed = min(math.ceil(_LEAST_BEYOND / pointwise.tail), limits.RESAMPLES)
    pointwise = replace(pointwise, resamples=max(inference.resamples, needed))
    if derived_resamples is not None and pointwise.tail * (derived_resamples + 1) <= 1:
        raise DuckbootError(
            f"[[simultaneous]] over {len(rows):,} rows needs more resamples. Give {pointwise.resamples:,}."
        )
    decimals = max(1 - math.floor(math.log10(100 * (1 - level))), 0)  # enough to show two digits of the error rate
    for row, wider in zip(rows, build_again(pointwise), strict=True):
        if derived_resamples is None:
            _take_interval(row, wider)
        else:
            _stretch_interval(row, wider)
        row.add(Note("band", rows=len(rows), level=level, decimals=decimals))
    if _rests_on_long_tails(rows, pointwise.tail):
        for row in rows:
            row.add(Note("skewed", purpose="a band", reason="Use fewer, larger groups, or cap the values."))


def _rests_on_long_tails(rows: Sequence[Any], tail: float) -> bool:
    """Return whether a band's bounds typically reach far past Student's on one side, as skewed data makes them.

    A band needs the far tail of every row, and the row that then misses is one whose sample lacks the large values and
    shows little skew. So the rows are judged together. Bounds from counts or ranks, and differences, hold all the same.
    """
    stretches = []
    for row in rows:
        if not isinstance(row, Comparison) and row.method in _RESAMPLED_METHODS and row.std_error and row.units > 1:
            reaches = [abs(bound - row.estimate) for bound in (row.low, row.high) if math.isfinite(bound)]
            stretches.append(max(reaches, default=0) / row.std_error / -stdtrit(row.units - 1, tail))
    return bool(stretches) and median(stretches) > _MOST_STRETCH


def families_by_metric(job: Job, groups: dict[int, Group]) -> dict[str, Family]:
    """Return each metric's family of rows, by its name. All of a metric's outputs belong to one family."""
    by_name: dict[str, Family] = {}
    for number, group in groups.items():
        for answer in group.answers:
            first_low, _ = _bound_columns(answer.row)[0]
            if answer.row[first_low] is not None:
                by_name.setdefault(job.plan.metrics[answer.metric].name, []).append((number, answer))
    return by_name


def widen_metrics(job: Job, groups: dict[int, Group], analyse_again: Callable[[Job], dict[int, Group]]) -> None:
    """Widen each metric's rows, which have their joint ranks, into a band. `analyse_again` reuses the same cells."""
    for name, family in families_by_metric(job, groups).items():
        answers = [answer for _, answer in family]
        widen_rows(
            [answer.row for answer in answers],
            (answer.tail_ranks for answer in answers if answer.tail_ranks is not None),
            job.spec.inference,
            partial(_rows_again, job, name, family, analyse_again),
            answers[0].row.resamples if answers[0].derived else None,
        )


def _rows_again(
    job: Job, metric: str, family: Family, analyse_again: Callable[[Job], dict[int, Group]], pointwise: Inference
) -> list[Row]:
    """Return the rows of the named metric's family, in its order, as they are at the `pointwise` level.

    A family is all the metric's rows that have an interval. The `pointwise` level is the stricter one that each needs,
    if all are to hold at once.
    """
    plan = replace(job.plan, metrics=tuple(planned for planned in job.plan.metrics if planned.name == metric))
    spec = job.spec.changed(level=pointwise.level, resamples=pointwise.resamples)
    groups = analyse_again(replace(job, spec=spec, plan=plan, advance=lambda _: job.advance(0)))
    columns = naming(job.spec)

    def key(number: int, answer: Answer[Any]) -> tuple[Any, ...]:
        return number, *(answer.row[column] for column in columns)

    rows = {key(number, answer): answer.row for number, group in groups.items() for answer in group.answers}
    return [rows[key(number, answer)] for number, answer in family]


def _bound_columns(row: Row) -> list[tuple[str, str]]:
    """Return the names of the lower and upper bound of each of a row's intervals."""
    if isinstance(row, Comparison):
        return [("difference_low", "difference_high"), ("lift_low", "lift_high")]
    return [("low", "high")]


def _take_interval(row: Row, wider: Row) -> None:
    """Give an aggregate's row the bounds and method of its `wider` self, with any flag that only that one raised."""
    flags_before = set(row.flags)
    bounds = [column for pair in _bound_columns(row) for column in pair]
    for column in (*bounds, "method", "resamples"):
        setattr(row, column, wider[column])
    for note in wider.notes:
        if note.flag and note.flag not in flags_before:
            row.add(note)


def _stretch_interval(row: Any, wider: Row) -> None:
    """Move a derived figure's bounds out to those of its `wider` self, and never in.

    A figure that is just one aggregate has that aggregate's interval, which for a rare event is wider than any that
    resamples give.
    """
    for low, high in _bound_columns(row):
        if None not in (row[low], row[high], wider[low], wider[high]):
            setattr(row, low, min(row[low], wider[low]))
            setattr(row, high, max(row[high], wider[high]))
            row.method = wider["method"]
