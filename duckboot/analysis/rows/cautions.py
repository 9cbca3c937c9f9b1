"""What is worth saying of the rows themselves, whether or not they get an interval."""

from collections.abc import Iterator

import numpy as np

from duckboot.analysis.design import periods
from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.labels import looks_like_date
from duckboot.inference import diagnostics
from duckboot.inference.flag_rules import GroupNote
from duckboot.notes import Note
from duckboot.support.arrays import Floats


def of_arms(arms: list[Arm]) -> Iterator[GroupNote]:
    spec, metric = arms[0].job.spec, arms[0].metric
    for whole in (arm.whole for arm in arms):
        if len(metric.value_counts) > 1:
            mixed = np.ptp([whole.total(each) for each in metric.value_counts], axis=0)
            yield from ((group, Note("mixed_rows")) for group in np.flatnonzero(mixed).tolist())
        if spec.sampling.unit:
            unnamed = np.count_nonzero(((whole.keys | whole.buckets) == 0) & (whole.frequencies > 0), axis=-1)
            for group in np.flatnonzero(unnamed).tolist():
                yield group, Note("null_unit", rows=int(unnamed[group]))
    if arms[1:] and not spec.clusters and all(looks_like_date(arm.label or "") for arm in arms):
        yield from ((group, Note("date_variant")) for group in range(len(arms[0].units)))
    if metric.null_counts:
        skipped = np.array([_skipped(arm) for arm in arms])
        lacking = skipped[:, 2].any(axis=0) & np.all([arm.rows for arm in arms], axis=0)
        for group in np.flatnonzero(lacking).tolist():
            yield from ((group, note) for note in _of_nulls(arms, *skipped[..., group].T))


def of_sharing(arms: list[Arm], recurring: int) -> Iterator[GroupNote]:
    """Arms that share nearly all their units, or that are periods, do so by design. Such a group is analysed alone."""
    spec, samples = arms[0].job.spec, [arm.whole for arm in arms]
    if recurring and not spec.sampling.time:
        yield 0, Note("shared_units", units=recurring)
        if recurring < 0.9 * min(each.units[0] for each in samples) and periods.randomised(spec, samples):
            yield 0, Note("check_assignment")


def of_total(arms: list[Arm], spreads: list[Floats]) -> Iterator[GroupNote]:
    """For Poisson resamples. A count needs no such remark, since all of its error is of that kind."""
    spec = arms[0].job.spec
    cure = Note("count_may_be_fixed")
    if spec.population.sketched and spec.population.assignments is None:
        cure = Note("sketch_unit_may_be_date")
    remark = Note("random_count", noun="units" if spec.clusters else "rows")
    for arm, spread in zip(arms, spreads, strict=True):
        statistic = arm.statistic
        if statistic.is_total and arm.metric.family == "mean":
            columns, scales = statistic.columns, 1 + np.outer(arm.units**-0.5, [0, 1])
            usual, more = statistic.value(np.vecdot(columns, arm.sample.frequencies)[..., None] * scales, False)[0].T
            is_count = ((columns == 0) | (columns == 1)).all(axis=(0, 2))
            for group in np.flatnonzero((abs(more - usual) > spread * 0.5**0.5) & ~is_count).tolist():
                yield group, remark
                yield group, cure


def _of_nulls(arms: list[Arm], rows: Floats, units: Floats, lost_rows: Floats, lost_units: Floats) -> Iterator[Note]:
    """How many of one group's rows and units the metric skips for their NULLs, and whether the arms differ in that."""
    spec = arms[0].job.spec
    # With assignments, a unit without events has a row that the user never sees.
    kinds = {"rows": (lost_rows, rows)} if spec.population.assignments is None else {}
    kinds |= {"units": (lost_units, units)} if spec.sampling.unit else {}
    parts = [f"{some.sum():,.0f} of {every.sum():,.0f} {noun}" for noun, (some, every) in kinds.items() if some.any()]
    if parts:
        yield Note("skipped_nulls", counts=" and ".join(parts))
    for noun, (some, every) in kinds.items() if arms[1:] and spec.population.assignments is None else ():
        if diagnostics.shares_p(some / every, units) < diagnostics.UNLIKELY:
            yield Note("uneven_nulls", noun=noun, variant=some[0] / every[0], control=some[1] / every[1])
            return


def _skipped(arm: Arm) -> list[Floats]:
    """Each group's rows and units, and those of each that the term with the most NULLs skips."""
    whole, metric, names = arm.whole, arm.metric, sorted(arm.metric.null_counts)
    rows, totals = whole.total(arm.job.plan.rows), np.array([whole.total(name) for name in names])
    kept = totals.min(axis=0)
    if (kept == rows).all():
        units = np.zeros(len(rows))
    elif whole.pooled:
        # A bucket counts the units that the metric uses, and those are the ones with a value unless it has a FILTER.
        units = np.where(kept == whole.total(metric.rows), whole.units - whole.total(metric.units), 0)
    else:
        without = np.array([np.vecdot(whole.numbers(name) == 0, whole.frequencies) for name in names])
        units = without[totals.argmin(axis=0), np.arange(len(rows))]
    return [rows, whole.units, rows - kept, units]
