"""Simulated paths through the coming periods of one series."""

import math
from collections.abc import Iterator
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.forecast.history import Calendars, History
from duckboot.inference.backtest import FEWEST_ERRORS, MODEL_PATHS, USERS_MODEL, Backtest, Predictor, predictor
from duckboot.inference.rule import FEW_EVENTS
from duckboot.inference.series_model import FEWEST_PERIODS, SeriesFit, fit_series
from duckboot.notes import Note
from duckboot.request.errors import count_noun
from duckboot.request.spec import Inference
from duckboot.resampling.calendars import unlikely_gaps
from duckboot.resampling.seeds import Stream
from duckboot.resampling.shocks import Shocks
from duckboot.resampling.timeline import Cycle
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

_FEW_PERIODS = 20
_SPIKE = 10  # times the spread of the other values, by which a spike lies beyond them
_REACH = 5  # no path passes so many times the greatest past value, or the prediction if that is greater
_LEAP = 6  # times the median size of a shock, which is four deviations of a normal one
_LATELY = 7  # periods, within which a leap may be the start of a new level
_MOST_CLOSED = 0.25  # the share of empty periods beyond which they are part of the series' ordinary noise


class TooShort(Exception):
    """A series has too few periods with a value to be forecast. The message is the row's note."""


@record
class ForecastPaths:
    """What may happen in each coming period of one series. NaN stands for a period without a value."""

    expected: Floats  # [coming period]
    paths: Iterator[Floats]  # each coming period's value in every resample; it can be read once
    values: Floats  # [past period]: those that the forecast rests on
    fitted: Floats  # what was expected of each of those
    notes: list[Note]

    def chances_at(self, limit: float) -> Floats:
        """Return how likely each coming period is to lie right on a limit of the metric, as a count does at 0.

        That is the share that did among the past periods that were expected to be as far from it, or among the
        quarter that were expected to be farthest. Shocks added to a level would seldom land there.
        """
        known = np.isfinite(self.fitted)
        on_limit = self.values[known] == limit
        if not on_limit.any():
            return np.zeros(len(self.expected))
        distances = abs(self.fitted[known] - limit)
        peers = distances >= np.fmin(abs(self.expected - limit), np.quantile(distances, 0.75))[:, None]
        return peers @ on_limit.astype(float) / peers.sum(axis=1)


@record
class _Past:
    """These are a series' past periods, sorted by how they bear on its forecast."""

    values: Floats  # [past period], with NaN where there is none
    empty: float  # the value of a period in which nothing happens
    known: Integers  # the periods that the model is fitted to
    spikes: Integers  # the periods that are left out of the fit for lying far beyond all the others
    idle: NDArray[np.bool_]  # [past or coming period]: whether nothing ever happens on its weekday, or at its hour
    closures: int  # the number of other periods in which nothing happened
    notes: list[Note]


def _sort_past(history: History, output: int, inference: Inference) -> _Past:
    """Return which past periods of one output the model can be fitted to, or raise TooShort if they are too few.

    A shop may be idle every Sunday, and closed on the odd holiday. Neither says anything of its level when it is open,
    so those periods are left out, as are lone spikes. A user's model is given every period that has a value.
    """
    timeline, values, notes = history.timeline, history.values[output].copy(), list[Note]()
    empty = np.nan if inference.model else history.empty[output]
    counted = np.isfinite(values)
    if not history.is_total:  # every period from the first that has a value to the last
        counted[counted.argmax() : len(counted) - counted[::-1].argmax()] = True
    occurs = np.isfinite(values) & (values != empty)
    idle = timeline.idle(occurs, counted)
    counted &= ~idle[: timeline.past]
    closed = counted & ~occurs
    if history.is_total and not _are_closures(values[counted], empty):
        closed[:] = False
    known = np.flatnonzero(counted & ~closed)
    if inference.periods and (unknown := closed & ~(history.has_rows & np.isfinite(values))).any():
        # A period that has no rows has no value for a range to miss.
        values[unknown], closed[unknown] = np.nan, False
        notes.append(Note("periods_without_value", periods=int(unknown.sum())))
    _require_periods(len(known), FEWEST_PERIODS)
    spikes = known[:0] if inference.model else known[_are_spikes(values[known])]
    if len(spikes):
        [period] = history.format.write(timeline.times[spikes[-1:]]) if history.format else [spikes[-1] + 1]
        notes.append(Note("spikes", count=len(spikes), value=values[spikes[-1]], period=period))
        known = np.setdiff1d(known, spikes)
    return _Past(values, empty, known, spikes, idle, int(closed.sum()), notes)


def draw_paths(arm: Arm, history: History, output: int, calendars: Calendars) -> ForecastPaths:
    """Return the forecast of one output of the metric, or raise TooShort.

    Idle and closed periods are left out of the fit, and put back into the paths. The predictions of a user's model are
    the estimates, however little weight it earns in the paths.
    """
    inference, timeline = arm.job.spec.inference, history.timeline
    past = _sort_past(history, output, inference)
    known, known_values = past.known, past.values[past.known]
    later = np.arange(known[-1] + 1, len(timeline.times))
    series = np.full(np.ptp(known) + 1, np.nan)  # from the first known period to the last
    series[known - known[0]] = known_values

    regressors, cycles = calendars.regressors_and_cycles(timeline, known.tobytes())
    fits = fit_series(known_values, regressors)
    predict = users_predictions = None
    if inference.model:
        needed = math.ceil(1.5 * (len(later) + FEWEST_ERRORS))
        _require_periods(len(known), needed, f" to test the model {len(later):,} ahead")
        predict = predictor(inference.model, series, len(later), arm.job.advance)
        users_predictions = predict(len(series))
    means, draws, bases = zip(*(_forecast(arm, fit, series, later, cycles, predict) for fit in fits), strict=True)
    if_open = np.mean(means, axis=0) if users_predictions is None else users_predictions
    expected = np.where(past.idle[later], past.empty, if_open)
    expected += np.nan_to_num(past.closures / (past.closures + len(known)) * (past.empty - expected))

    def paths() -> Iterator[Floats]:
        rng = arm.seeds.generator(Stream.PRIOR)
        closing = rng.beta(past.closures + 0.5, len(known) + 0.5, inference.resamples) if past.closures else 0
        for is_idle, path, *others in zip(past.idle[later], *draws, strict=True):
            for other in others:  # two fits take turns to give a resample
                path[1::2] = other[1::2]
            if is_idle or past.closures:
                path[is_idle | (rng.random(len(path)) < closing)] = past.empty
            yield path

    fit, fitted = fits[0], np.full(len(past.values), np.nan)
    fitted[known] = fit.scale.invert(fit.scale.apply(known_values) - fit.residuals)
    *most, last = fit.findings() or ["no trend, drift or season"]
    notes = [
        *past.notes,
        *history.empty_notes(past.values),
        *_cautions(history, known_values, fit.residuals, fitted[known[-1]]),
        Note("series_findings", findings=f"{', '.join(most)} and {last}" if most else last),
        *bases[0],
    ]
    values, is_wanted = past.values.copy(), np.isin(later, history.coming)
    values[past.spikes] = np.nan
    return ForecastPaths(expected[is_wanted], compress(paths(), is_wanted), values, fitted, notes)


def _forecast(
    arm: Arm, fit: SeriesFit, series: Floats, later: Integers, cycles: list[Cycle], predict: Predictor | None
) -> tuple[Floats, Iterator[Floats], list[Note]]:
    """Return the mean and the resamples of each `later` period, and notes of what they rest on.

    `series` has NaN for unknown periods. The model is averaged with the other candidates if the past can judge them.
    """
    count, scale, residuals = arm.job.spec.inference.resamples, fit.scale, fit.residuals
    known = np.flatnonzero(np.isfinite(series))
    backtest = Backtest.of(fit, scale.apply(series), cycles, len(later), predict)
    shocks = Shocks.of(residuals, known, len(later), min(count, MODEL_PATHS) if backtest else count, arm.seeds)
    predictions, errors = fit.forecast(later, shocks)
    if backtest:
        predictions, errors = backtest.blend(predictions, errors, count, arm.seeds)
        share, leader = max((share, name) for name, share in backtest.weights.items())
        basis = [Note("forecast_basis", leader=leader, share=share, origins=len(backtest.errors))]
        if predict:
            basis = [Note("backtest_origins", share=backtest.weights[USERS_MODEL], origins=len(backtest.errors))]
        if backtest.failures:
            basis.append(Note("backtest_failures", origins=backtest.failures))
        residuals = backtest.errors[:, 0][np.isfinite(backtest.errors[:, 0])]
    else:
        basis = [Note("far_ahead", ahead=len(later), known=len(known))]
    reaches = _REACH * np.maximum(np.nanmax(abs(series)), abs(scale.invert(predictions)))
    leap = _latest_leap(fit.residuals)

    def paths() -> Iterator[Floats]:
        for prediction, error, reach in zip(predictions, errors, reaches, strict=True):
            if leap:  # it may be a blip or a new level, so a third of the resamples keep it
                error[::3] += leap
            yield scale.invert(error + prediction).clip(-reach, reach, out=error)

    return scale.mean(predictions, residuals), paths(), basis


def _latest_leap(residuals: Floats) -> float:
    """Return the last period's shock if it is huge and only the latest few periods had its like, or else 0."""
    sizes = abs(residuals)
    return residuals[-1] if sizes[-1] > max(sizes[:-_LATELY].max(initial=0), _LEAP * np.median(sizes)) else 0


def _require_periods(count: int, needed: int, purpose: str = "") -> None:
    """Raise TooShort if the metric has a value in fewer periods than are needed."""
    if count < needed:
        raise TooShort(
            f"The metric has a value in {count_noun(count, 'period')}, and it takes {needed:,}{purpose}. "
            "Give a longer history, or periods that each have enough rows for it."
        )


def _are_spikes(values: Floats) -> NDArray[np.bool_]:
    """Return which values stand alone, and so far beyond the middle 98% of the others that they would bend any fit."""
    low, middle, high = np.sort(values)[[1 + len(values) // 100, len(values) // 2, -2 - len(values) // 100]]
    is_far = (abs(values - middle) > _SPIKE * (high - low)) & (low < middle < high)
    return is_far & (np.convolve(is_far, [1, 1, 1], "same") == 1)


def _are_closures(values: Floats, empty: float) -> bool:
    """Return whether a total's empty periods are scattered, and stand far apart from all the others."""
    others = np.flatnonzero(values != empty)
    if not max(FEWEST_PERIODS, (1 - _MOST_CLOSED) * len(values)) <= len(others) < len(values):
        return False
    runs = np.diff([-1, *others, len(values)]) - 1
    usual_step = np.median(abs(np.diff(values[others])))
    return bool(abs(values[others] - empty).min() > 2 * usual_step) and not unlikely_gaps(runs)[[0, -1]].any()


def _cautions(history: History, values: Floats, residuals: Floats, foretold: float) -> Iterator[Note]:
    """Yield a note if the known values barely vary, are few, or end far below the last one's `foretold` value."""
    events = np.count_nonzero(values != np.median(values))
    if not events:
        yield Note("constant_series")
    elif events < min(FEW_EVENTS, len(values) / 2):
        yield Note("few_unusual_periods", periods=int(events))
    if len(values) < _FEW_PERIODS:
        yield Note("few_periods", periods=len(values), needed=_FEW_PERIODS)
    if history.is_total and _latest_leap(residuals) < 0 and 0 <= values[-1] < 0.8 * foretold:
        reason = "It is far below what the earlier ones foretold, and was kept. If it is, leave it out with [[where]]."
        yield Note("partial_period", end="last", reason=reason)
