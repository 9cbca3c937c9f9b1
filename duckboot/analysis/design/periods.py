"""Time in the data: whether units are dates, whether arms are periods, and which periods a total has no rows in."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duckboot.analysis.design import labels
from duckboot.analysis.job import Job
from duckboot.cells.calendars import is_named_date
from duckboot.notes import Note
from duckboot.request.spec import Decision, Sampling, Spec
from duckboot.resampling.batch import only_group
from duckboot.resampling.calendars import infer_calendar, long_absences
from duckboot.results.rows import Comparison, Row
from duckboot.samples.cells import Cells
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

_BEFORE_ANY_DATE = 2.0**37  # seconds, which are added to a moment to make it positive
_STRAYS = 0.05  # the share of an arm's rows, at each end, that may lie outside its run of dates
_FEWEST_SWITCHES = 10  # expected of a coin, for its switches to be told from a few long runs
_COIN_DEVIATIONS = 3  # standard deviations within which the number of switches is put down to a coin

LEFT_OUT = "They were left out; if they really had nothing, add a row of zeros for each."
COMPARED_IN_FIGURE = Note(
    "date_variant", reason="Use [[compare()]], with the period as [[variant]] and the date as [[time]]."
)
_COUNTED = "They were counted as empty; if the group did not exist then, leave them out with [[where]]."


def units_are_dates(sampling: Sampling, sample: Sample) -> bool:
    """Return whether the `unit` column is a date, by its type or by its name."""
    if len(sampling.unit) != 1:
        return False
    return is_named_date(sampling.unit[0]) or sample.dated


def units_are_periods(spec: Spec, sample: Sample) -> bool:
    """Return whether the sample's units lie on a calendar: they are a series' periods, or dates."""
    return bool(spec.sampling.time) or units_are_dates(spec.sampling, sample)


def are_periods(decision: Decision, samples: list[Sample]) -> bool:
    """Return whether the arms are stretches of time, by their labels or because their dates do not overlap.

    Such arms were not randomised, so the checks that assume a random split do not apply to them.
    """
    if decision.against == "previous" or all(labels.looks_like_period(arm.label or "") for arm in samples):
        return True
    return _are_runs_of_dates(samples)


def _are_runs_of_dates(samples: list[Sample], rows: str | None = None) -> bool:
    """Return whether the units are dates, and the arms follow one another in time.

    `rows` names the column that counts each date's rows, by which a few strays can be told from the run.
    """
    if not all(arm.dated for arm in samples):
        return False
    sizes = [arm.frequencies * arm.numbers(rows) if rows else arm.frequencies for arm in samples]
    pairs = zip(samples, sizes, strict=True)
    return are_runs([span_without_strays(only_group(arm.moments), only_group(size)) for arm, size in pairs])


def span_without_strays(moments: NDArray[Any], rows: NDArray[Any]) -> tuple[float, float]:
    """Return an arm's first and last moment, from each one's number of rows, leaving out the few rows at each end.

    Those may be strays, such as testers before a launch and old clients after it.
    """
    is_dated = np.isfinite(moments)
    shares = [_STRAYS, 1 - _STRAYS]
    first, last = np.quantile(moments[is_dated], shares, weights=rows[is_dated], method="inverted_cdf")
    return float(first), float(last)


def are_runs(spans: list[tuple[float, float]]) -> bool:
    """Return whether the arms follow one another, given each one's first and last moment.

    Arms that each last some time may share the moment at which one gave way to the other, as the day of a launch.
    """
    return all(
        end < next_start or start < end == next_start < next_end
        for (start, end), (next_start, next_end) in pairwise(sorted(spans))
    )


def may_be_series(job: Job, cells: Cells) -> bool:
    """Return whether arms of dated units could be resampled as a series, since no option asks for anything else."""
    spec, inference = job.spec, job.spec.inference
    if (
        not (job.study.has_arms and len(spec.sampling.unit) == 1)
        or cells.moments is None
        or np.isnan(cells.moments).all()
    ):
        return False
    is_left_open = inference.scheme == "auto" and inference.test == "bootstrap"
    is_ruled_out = spec.sampling.strata or spec.population.sequential or spec.population.assignments is not None
    return is_left_open and not is_ruled_out and not any(metric.whole_rows for metric in job.plan.metrics)


def form_series(job: Job, samples: list[Sample]) -> bool:
    """Return whether one group's arms are runs of dates, as this month and last are, or come in long spells of them.

    No coin dealt those dates to the arms, so nothing protects the comparison from the likeness of neighbouring days.
    """
    if len(samples) < 2 or not all(arm.dated and not arm.pooled for arm in samples):
        return False
    if not all(np.isfinite(only_group(arm.moments)).all() for arm in samples):
        return False
    return _are_runs_of_dates(samples, job.plan.rows) or all(
        _excess_switches(only_group(one.moments), only_group(other.moments)) < -_COIN_DEVIATIONS
        for one, other in pairwise(samples)
    )


def withhold_verdicts(spec: Spec, rows: list[Row]) -> None:
    """Take the verdict from each comparison of stretches of time that could not be resampled as a series.

    A quarter or more of them would name a false winner. The user can settle it with `independent`, or a `scheme`.
    """
    if spec.sampling.independent or spec.inference.scheme != "auto":
        return
    for row in rows:
        if isinstance(row, Comparison) and "date_variant" in row.flags:
            row.invalidate(Note("dates_may_not_matter"))


def _excess_switches(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Return by how many standard deviations two arms switch more often than a coin would have them, from their times.

    This is the runs test of Wald and Wolfowitz (1940). It gives NaN if the arms share a period, or have too few.
    """
    periods = np.union1d(first, second)
    expected = 2 * len(first) * len(second) / len(periods)
    if len(periods) < len(first) + len(second) or expected < _FEWEST_SWITCHES:
        return np.nan
    switches = np.count_nonzero(np.diff(np.isin(periods, first)))
    return float((switches - expected) / np.sqrt(expected * (expected - 1) / (len(periods) - 1)))


def span_of_dates(spec: Spec, sample: Sample, rows: str) -> Floats:
    """Return the first and last date that has any of the rows which a column counts, as [first or last, group].

    They are NaN unless the units are dates that are drawn one by one, and no `scheme` has asked for that.
    """
    if not (spec.sampling.unit and spec.inference.scheme == "auto" and sample.dated):
        return np.full((2, len(sample.groups)), np.nan)
    moments = np.where(sample.numbers(rows) * sample.frequencies > 0, sample.moments, np.nan)
    return np.array([extreme.reduce(moments, axis=-1, initial=np.nan) for extreme in (np.fmin, np.fmax)])


def as_series(job: Job) -> Job:
    """Return the job with its `unit`, which is a date, as its `time`. A series has no planned `split`."""
    return replace(job, spec=job.spec.changed(time=job.spec.sampling.unit[0], unit=(), split=None))


def keyed_by_date(cells: Cells) -> Cells:
    """Return the cells with keys in the order of their dates, as a series needs.

    The bits of positive floats are in the order of their values, so a date has one key whichever groups have it.
    """
    assert cells.moments is not None
    return replace(cells, keys=(cells.moments + _BEFORE_ANY_DATE).view(np.uint64))


def switchback_note(spec: Spec, samples: list[Sample]) -> Note | None:
    """Return a refusal if a coin seems to have dealt a series' periods to two arms, and advice if it dealt spells.

    The coin makes the likeness of neighbours harmless, and blocks would only cost power. Arms that take turns by a
    rule, or in long spells, stay a series. The result is None if there is nothing to say.
    """
    if not spec.sampling.time or len(samples) < 2 or spec.inference.scheme != "auto" or spec.inference.block_length:
        return None
    first, second = (only_group(sample.keys) for sample in samples)
    excess = _excess_switches(first, second)
    if excess < -_COIN_DEVIATIONS and first.min() < second.max() and second.min() < first.max():
        return Note("arms_in_spells", column=spec.sampling.time)
    if np.isnan(excess) or abs(excess) > _COIN_DEVIATIONS:
        return None
    reason = (
        f"The arms alternate at random, as in a switchback, so blocks would hide a real effect. Give "
        f"{spec.sampling.time!r} as [[unit]] in place of [[time]], and the hour of day or the weekday as [[strata]]."
    )
    return Note("invalid_design", reason=reason)


def is_randomised(decision: Decision, samples: list[Sample]) -> bool:
    """Return whether chance is taken to have dealt the units to the arms.

    A `split` that the user gives settles it. Otherwise it is assumed, unless the arms are periods.
    """
    if decision.split is not None:
        return decision.split != "any"
    return not are_periods(decision, samples)


def arms_share_periods(spec: Spec, samples: list[Sample]) -> bool:
    """Return whether the units are periods that recur among the arms, so that their counts say nothing of the split."""
    if not (samples and units_are_periods(spec, samples[0])):
        return False
    keys = np.concatenate([only_group(arm.keys) for arm in samples])
    return len(np.unique(keys)) < len(keys)


def all_arms(sample: Sample) -> list[Sample]:
    """Return a bare sample for every arm of this sample's one group, to show what dates and labels the arms have."""
    cells, arms = sample.cells, []
    assert cells.arms is not None
    [group] = only_group(sample.groups[:, None])
    start, stop = cells.offsets[group : group + 2]
    for code, label in enumerate(cells.labels):
        index = start + np.flatnonzero(cells.arms[start:stop] == code)
        if label is not None and len(index):
            arms.append(Sample(cells, sample.groups, index[None], np.ones((1, len(index))), label))
    return arms


@record
class TotalCalendar:
    """The periods that a total is taken over, which include those in which it has no rows."""

    length: int
    places: list[Integers]  # for each sample, the period of each of its cells
    notes: list[Note]


def total_calendar(spec: Spec, samples: list[Sample], filled: int) -> TotalCalendar | None:
    """Return the calendar of a total over these samples, or None if their units are not all single, known dates.

    The samples have rows in `filled` periods. The others count as zeros, unless they form so long a run that the data
    is more likely missing than zero.
    """
    sample_moments = [only_group(sample.moments) for sample in samples]
    group_moments = np.concatenate([sample.calendar for sample in samples])  # at which only other groups have rows
    own_moments = np.concatenate([*sample_moments, group_moments])
    if not np.isfinite(own_moments).all() or any(sample.pooled for sample in samples):
        return None
    # Other arms' moments help to show the calendar's steps, but are no part of this total.
    other_moments = _moments_of_other_arms(spec, samples)
    moments = np.unique(np.concatenate([own_moments, other_moments[np.isfinite(other_moments)]]))
    calendar, is_own = infer_calendar(moments), np.zeros(len(moments), bool)
    is_own[np.searchsorted(moments, own_moments)] = True
    counted = _periods_in_reach(calendar.places, is_own)

    arm = samples[0].label if len(samples) == 1 else None
    places, notes = [calendar.places[np.searchsorted(moments, each)] for each in sample_moments], list[Note]()
    first, last = np.flatnonzero(is_own)[[0, -1]]
    if outage := int(calendar.left_out[first:last].max(initial=0)):
        notes.append(Note("calendar_gap", arm=arm, count=outage, reason=LEFT_OUT))
    if len(group_moments):
        # A group that began late, or ended early, is no guide to a series or to the future for those periods.
        leaves_out = bool(spec.sampling.time or spec.inference.future)
        for absence in long_absences(np.flatnonzero(counted), np.unique(np.concatenate(places))):
            counted[absence] = not leaves_out
            notes.append(Note("calendar_gap", arm=arm, count=len(absence), reason=LEFT_OUT if leaves_out else _COUNTED))
    length, counted_places = int(counted.sum()), np.cumsum(counted) - 1
    if length > filled:
        notes.append(empty_periods_note(arm, length - filled))
    return TotalCalendar(length, [counted_places[each] for each in places], notes)


def empty_periods_note(arm: str | None, periods: int) -> Note:
    """Return the note that so many periods without rows were counted as zeros in a total."""
    whose = "The total" if arm is None else f"The total of arm {arm!r}"
    return Note("empty_periods", whose=whose, periods=periods)


def _moments_of_other_arms(spec: Spec, samples: list[Sample]) -> Floats:
    """Return the timestamps of the group's other arms, which must not count as these arms' empty periods.

    There are none where chance dealt the periods to the arms, since an arm's total is then one over them all.
    """
    arms = all_arms(samples[0]) if spec.population.variant else []
    if not arms or is_randomised(spec.decision, arms):
        return np.zeros(0)
    own_labels = {sample.label for sample in samples}
    return np.concatenate([[], *(only_group(arm.moments) for arm in arms if arm.label not in own_labels)])


def _periods_in_reach(places: Integers, is_own: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return, for each period of a calendar, whether it may belong to an arm.

    `places` has the period of each known moment, and `is_own` says which of those are the arm's. It reaches as far as
    the other arms' nearest periods. A missing period between two arms may belong to either, so both count it.

    An arm's total counts such a period as a zero if it has no rows in it, but must not count another arm's periods.
    """
    first, last = np.flatnonzero(is_own)[[0, -1]]
    start = places[first - 1] + 1 if first else 0
    stop = places[last + 1] if last + 1 < len(places) else places[-1] + 1
    in_reach = np.zeros(places[-1] + 1, bool)
    in_reach[start:stop] = True
    in_reach[places[~is_own]] = False
    return in_reach
