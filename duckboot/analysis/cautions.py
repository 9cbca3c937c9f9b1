"""What is worth saying of the rows themselves, whether or not they get an interval."""

from collections.abc import Iterator

import numpy as np

from duckboot.analysis.arms import Arm
from duckboot.analysis.labels import looks_like_date
from duckboot.inference import diagnostics
from duckboot.inference.flags import Note, noted
from duckboot.request.errors import counted


def of_arms(arms: list[Arm]) -> Iterator[Note]:
    spec = arms[0].job.spec
    for arm in arms:
        whole, counts = arm.whole, arm.metric.value_counts
        if len(counts) > 1 and len(set(map(whole.total, counts))) > 1:
            yield noted("mixed_rows")
        unnamed = np.count_nonzero((whole.numbers("_key") == 0) & (whole.numbers("_buckets") == 0)) if spec.unit else 0
        if unnamed:
            yield noted("null_unit", count=counted(int(unnamed), "row"))
    if arms[1:] and not spec.clusters and all(looks_like_date(arm.label or "") for arm in arms):
        yield noted("date_variant")
    kept = arms[0].metric.null_counts
    if any(arm.whole.total(each) < arm.whole.total(arm.job.plan.rows) for arm in arms for each in kept):
        yield from _of_nulls(arms) if all(arm.rows for arm in arms) else ()


def of_total(arms: list[Arm], spreads: list[float]) -> Iterator[Note]:
    """For Poisson resamples. A count needs no such remark, since all of its error is of that kind."""
    for arm, spread in zip(arms, spreads, strict=True):
        statistic = arm.statistic
        if statistic.is_total and arm.metric.family == "mean":
            sums = (statistic.columns @ arm.sample.frequencies)[:, None] * [1, 1 + arm.units**-0.5]
            usual, more = statistic.value(sums, False)[0]
            if abs(more - usual) > spread * 0.5**0.5 and not np.isin(statistic.columns, (0, 1)).all():
                cure = "If that number was fixed beforehand, give scheme='multinomial'."
                if arm.job.spec.sketched and arm.job.spec.assignments is None:
                    cure = "If the sketch's unit is a date, give it as unit here too."
                noun = "units" if arm.job.spec.clusters else "rows"
                yield (
                    None,
                    (f"Most of this total's error comes from the number of {noun}, which is taken as random. {cure}"),
                )


def _of_nulls(arms: list[Arm]) -> Iterator[Note]:
    """How many rows and units the metric skips for their NULLs, and whether the arms differ in that."""
    spec = arms[0].job.spec
    rows, units, rows_skipped, units_skipped = np.array([_skipped(arm) for arm in arms]).T
    # With assignments, a unit without events has a row that the user never sees.
    kinds = {"rows": (rows_skipped, rows)} if spec.assignments is None else {}
    kinds |= {"units": (units_skipped, units)} if spec.unit else {}
    parts = [f"{some.sum():,.0f} of {every.sum():,.0f} {noun}" for noun, (some, every) in kinds.items() if some.any()]
    if parts:
        yield None, f"Skipped for having no value: {' and '.join(parts)}."
    for noun, (some, every) in kinds.items() if arms[1:] and spec.assignments is None else ():
        if diagnostics.shares_p(some / every, units) < diagnostics.UNLIKELY:
            yield noted("uneven_nulls", noun=noun, variant=some[0] / every[0], control=some[1] / every[1])
            return


def _skipped(arm: Arm) -> tuple[float, float, float, float]:
    whole, metric = arm.whole, arm.metric
    kept = min(sorted(metric.null_counts), key=whole.total)
    rows = whole.total(arm.job.plan.rows)
    if not whole.pooled:
        units = float((whole.numbers(kept) == 0) @ whole.frequencies)
    else:
        # A bucket counts the units that the metric uses, and those are the ones with a value unless it has a FILTER.
        units = whole.units - whole.total(metric.units) if whole.total(kept) == whole.total(metric.rows) else 0
    return rows, whole.units, rows - whole.total(kept), units
