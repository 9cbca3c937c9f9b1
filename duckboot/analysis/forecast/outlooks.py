"""What is expected of each coming period of one series, by our own model or by the user's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.forecast.history import Calendars, History
from duckboot.inference.backtest import FEWEST_ERRORS, Backtest
from duckboot.inference.rule import FEW_EVENTS
from duckboot.inference.series_model import FEWEST_PERIODS, Fit
from duckboot.notes import Note
from duckboot.request.errors import count_noun
from duckboot.resampling.calendars import unlikely_gaps
from duckboot.resampling.seeds import Stream
from duckboot.resampling.shocks import Shocks
from duckboot.support.arrays import Floats, Integers

_FEW_PERIODS = 20
_MOST_CLOSED = 0.25  # the share of empty periods beyond which they are part of the series' ordinary noise


class TooShort(Exception):
    """Its message is the row's note."""


@dataclass(frozen=True)
class Outlook:
    """Arrays run over the coming periods. NaN stands for a period in which the metric will have no value."""

    method: str
    expected: Floats
    paths: Iterator[Floats]  # each period's value in every resample; it can be read once
    values: Floats  # the past ones that it rests on
    fitted: Floats  # what was expected of each of those
    notes: list[Note]

    def chances_at(self, limit: float, expected: Floats) -> Floats:
        """For each period, how likely it is to lie right on a limit of the metric, as a count does at 0.

        That is the share that did among the past periods that were expected to be as far from it, or among the
        quarter that were expected to be farthest. Shocks added to a level would seldom land there.
        """
        known = np.isfinite(self.fitted)
        on_limit = self.values[known] == limit
        if not on_limit.any():
            return np.zeros(len(expected))
        distances = abs(self.fitted[known] - limit)
        peers = distances >= np.fmin(abs(expected - limit), np.quantile(distances, 0.75))[:, None]
        return peers @ on_limit.astype(float) / peers.sum(axis=1)


def modelled(arm: Arm, history: History, output: int, calendars: Calendars) -> Outlook:
    spec, timeline, values = arm.job.spec, history.timeline, history.values[output].copy()
    empty = math.nan if history.empty is None else history.empty[output]
    counts = np.isfinite(values)
    if history.empty is None:
        counts[counts.argmax() : len(counts) - counts[::-1].argmax()] = True
    # A shop may close every Sunday, and on the odd holiday. Neither says anything of its level when it is open.
    occurs = np.isfinite(values) & (values != empty)
    idle = timeline.idle(occurs, counts)
    counts &= ~idle[: timeline.past]
    closed = counts & ~occurs
    notes = list[Note]()
    if history.empty is not None and not _are_closures(values[counts], empty):
        closed[:] = False
    elif spec.inference.periods and (unknown := closed & ~(history.has_rows & np.isfinite(values))).any():
        # A period that has no rows has no value for a range to miss.
        values[unknown], closed, counts = np.nan, closed & ~unknown, counts & ~unknown
        notes.append(Note("periods_without_value", periods=int(unknown.sum())))
    known = np.flatnonzero(counts & ~closed)
    if len(known) < FEWEST_PERIODS:
        raise TooShort(_too_few(len(known), FEWEST_PERIODS))

    fits = Fit.of(values[known], calendars.regressors(timeline, known))
    later = np.arange(known[-1] + 1, len(timeline.times))
    is_open = ~idle[later]
    shocks = [
        Shocks.of(fit.shocks, known, len(later), spec.inference.resamples, arm.seeds, spec.inference.exact)
        for fit in fits
    ]
    expected = np.full(len(later), empty)
    expected[is_open] = np.mean([fit.expected(later[is_open]) for fit in fits], axis=0)
    drawn = _by_turns([fit.paths(later[is_open], own) for fit, own in zip(fits, shocks, strict=True)])
    paths = _with_idle(drawn, is_open, np.full(spec.inference.resamples, empty))
    if closed.any():
        rng = arm.seeds.generator(Stream.PRIOR)
        chances = rng.beta(closed.sum() + 0.5, len(known) + 0.5, spec.inference.resamples)
        paths = (np.where(rng.random(spec.inference.resamples) < chances, empty, each) for each in paths)
        expected += np.nan_to_num(closed.sum() / counts.sum() * (empty - expected))
    for _ in range(timeline.past - later[0]):
        next(paths)

    fit, fitted = fits[0], np.full(timeline.past, np.nan)
    fitted[known] = fit.fitted
    notes += [*history.of_empty_periods(values), *_cautions(history, values[known], fit, len(later)), _findings(fit)]
    return Outlook("series", expected[later >= timeline.past], paths, values, fitted, notes)


def backtested(arm: Arm, history: History, output: int) -> Outlook:
    job, values = arm.job, history.values[output]
    assert job.spec.inference.model and job.spec.inference.periods
    known = np.flatnonzero(np.isfinite(values))
    passed = len(values) - 1 - known[-1] if len(known) else 0
    periods = int(passed) + job.spec.inference.periods
    if len(known) < (needed := math.ceil(1.5 * (periods + FEWEST_ERRORS))):
        raise TooShort(_too_few(len(known), needed, f" to test the model {periods:,} ahead"))
    backtest = Backtest.of(job.spec.inference.model, values[known[0] : known[-1] + 1], periods, lambda: job.advance(0))
    origins = len(backtest.errors) - backtest.failed
    if backtest.reach < periods:
        raise TooShort(
            f"The model answered at {origins:,} of {len(backtest.errors):,} past origins, which tests it only "
            f"{backtest.reach:,} ahead. Give a longer history, or fewer periods."
        )
    paths = backtest.paths(job.spec.inference.resamples, arm.seeds)
    for _ in range(passed):
        next(paths)
    notes = [*history.of_empty_periods(values), Note("backtest_origins", origins=origins)]
    if backtest.failed:
        notes.append(Note("backtest_failures", origins=backtest.failed))
    if missing := int(known[-1] - known[0]) + 1 - len(known):
        notes.append(Note("backtest_filled", periods=missing))
    return Outlook("backtest", backtest.predictions[passed:], paths, values, np.full(len(values), np.nan), notes)


def _too_few(count: int, needed: int, purpose: str = "") -> str:
    return (
        f"The metric has a value in {count_noun(count, 'period')}, and it takes {needed:,}{purpose}. "
        "Give a longer history, or periods that each have enough rows for it."
    )


def _are_closures(values: Floats, empty: float) -> bool:
    """Whether a total's empty periods are scattered, and stand far apart from all the others."""
    others: Integers = np.flatnonzero(values != empty)
    if not FEWEST_PERIODS <= len(others) < len(values) or len(others) < (1 - _MOST_CLOSED) * len(values):
        return False
    runs = np.diff([-1, *others, len(values)]) - 1
    usual_step = np.median(abs(np.diff(values[others])))
    return bool(abs(values[others] - empty).min() > 2 * usual_step) and not unlikely_gaps(runs)[[0, -1]].any()


def _by_turns(fits: list[Iterator[Floats]]) -> Iterator[Floats]:
    """Paths of which the fits take turns to give one resample's."""
    for values, *others in zip(*fits, strict=True):
        for turn, own in enumerate(others, 1):
            values[turn :: len(fits)] = own[turn :: len(fits)]
        yield values


def _with_idle(paths: Iterator[Floats], is_open: NDArray[np.bool_], empty: Floats) -> Iterator[Floats]:
    return (next(paths) if each else empty for each in is_open)


def _cautions(history: History, values: Floats, fit: Fit, ahead: int) -> Iterator[Note]:
    events = np.count_nonzero(values != np.median(values))
    if not events:
        yield Note("constant_series")
    elif events < min(FEW_EVENTS, len(values) / 2):
        yield Note("few_unusual_periods", periods=int(events))
    if len(values) < _FEW_PERIODS:
        yield Note("few_periods", periods=len(values), needed=_FEW_PERIODS)
    if ahead > len(values):
        yield Note("far_ahead", ahead=ahead, known=len(values))
    is_slump = fit.shocks[-1] < min(fit.shocks[:-1].min(), -6 * np.median(abs(fit.shocks)))
    if history.empty is not None and is_slump and 0 <= values[-1] < 0.8 * fit.fitted[-1]:
        reason = "It is far below what the earlier ones foretold, and was kept. If it is, leave it out with [[where]]."
        yield Note("partial_period", end="last", reason=reason)


def _findings(fit: Fit) -> Note:
    found = [
        *["a rising trend" if fit.trend > 0 else "a falling trend"] * abs(fit.trend),
        *["a drifting level"] * fit.drifts,
        *fit.seasons,
    ]
    if not found:
        return Note("series_findings", findings="no trend, drift or season")
    return Note("series_findings", findings=" and ".join(filter(None, [", ".join(found[:-1]), found[-1]])))
