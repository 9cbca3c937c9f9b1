"""What is expected of each coming period of one series, by our own model or by the user's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.forecast.history import Calendars, History
from duckboot.inference import backtest
from duckboot.inference.backtest import FEWEST_ERRORS
from duckboot.inference.rule import FEW_EVENTS
from duckboot.inference.series_model import FEWEST_PERIODS, SeriesFit, fit_series
from duckboot.notes import Note
from duckboot.request.errors import count_noun
from duckboot.resampling.calendars import unlikely_gaps
from duckboot.resampling.seeds import Stream
from duckboot.resampling.shocks import Shocks
from duckboot.resampling.timeline import Cycle
from duckboot.support.arrays import Floats, Integers

_FEW_PERIODS = 20
_HORIZONS_TO_JUDGE = 4  # a history must be so many times as long as the forecast for its past errors to be a guide
_SPIKE = 10  # times the spread of the other values, by which a spike lies beyond them
_REACH = 5  # no path passes so many times the greatest past value, or the prediction if that is greater
_MOST_CLOSED = 0.25  # the share of empty periods beyond which they are part of the series' ordinary noise


class TooShort(Exception):
    """Its message is the row's note."""


@dataclass(frozen=True)
class Outlook:
    """Arrays run over the coming periods. NaN stands for a period in which the metric will have no value."""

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

    if len(spikes := known[_are_spikes(values[known])]):
        [when] = history.spelling.written(timeline.times[spikes[-1:]]) if history.spelling else [spikes[-1] + 1]
        notes.append(Note("spikes", count=len(spikes), value=values[spikes[-1]], period=when))
        known = np.setdiff1d(known, spikes)

    regressors, cycles = calendars.design(timeline, known.tobytes())
    fits, later = fit_series(values[known], regressors), np.arange(known[-1] + 1, len(timeline.times))
    means, draws, bases = zip(*(_judge(arm, fit, values[known], known, later, cycles) for fit in fits), strict=True)
    expected = np.where(idle[later], empty, np.mean(means, axis=0))
    rng, count = arm.seeds.generator(Stream.PRIOR), spec.inference.resamples
    chances = rng.beta(closed.sum() + 0.5, len(known) + 0.5, count) if closed.any() else None
    expected += np.nan_to_num(closed.sum() / counts.sum() * (empty - expected))

    def paths() -> Iterator[Floats]:
        for period, path, *others in zip(later, *draws, strict=True):
            for other in others:  # two fits take turns to give a resample
                path[1::2] = other[1::2]
            if idle[period]:
                path[:] = empty
            elif chances is not None:
                path[rng.random(count) < chances] = empty
            if period >= timeline.past:
                yield path

    fit, fitted = fits[0], np.full(timeline.past, np.nan)
    fitted[known] = fit.scale.invert(fit.scale.apply(values[known]) - fit.residuals)
    *most, last = fit.findings() or ["no trend, drift or season"]
    notes += [*history.of_empty_periods(values), *_cautions(history, values[known], fit.residuals, fitted[known[-1]])]
    notes += [Note("series_findings", findings=f"{', '.join(most)} and {last}" if most else last), bases[0]]
    return Outlook(expected[later >= timeline.past], paths(), values, fitted, notes)


def _judge(
    arm: Arm, fit: SeriesFit, values: Floats, known: Integers, later: Integers, cycles: list[Cycle]
) -> tuple[Floats, Iterator[Floats], Note]:
    """Return the mean and the resamples of each `later` period, and a note of what they rest on.

    The model is averaged with the plain rules, by their errors from past origins. Those errors and the model's simulated
    ones then share the variance, by the number of origins that do not overlap. A short history leaves the model alone.
    """
    count, horizons, scale, residuals = arm.job.spec.inference.resamples, len(later), fit.scale, fit.residuals
    predictions, errors = fit.forecast(later, Shocks.of(residuals, known, horizons, count, arm.seeds))
    basis = Note("far_ahead", ahead=horizons, known=len(known))

    known = known - known[0]
    series = np.full(known[-1] + 1, np.nan)
    series[known] = scale.apply(values)
    longest = max(cycle.length for cycle in cycles)
    origins = backtest.choose_origins(known, max(longest + 1, 2 * len(fit.regressors.names)), longest)
    if len(known) >= _HORIZONS_TO_JUDGE * horizons:
        outcomes = backtest.outcomes_after(series, origins, horizons)
        is_seen = np.isfinite(outcomes)
        if is_seen.sum(axis=0).min() >= FEWEST_ERRORS:
            rules = backtest.rule_forecasts(
                backtest.fill_gaps(series), cycles, np.append(origins, len(series)), horizons
            )
            forecasts = np.array(list(rules.values()))
            ranks = np.searchsorted(known, origins[:, None] + np.arange(horizons))
            past = np.vstack([[fit.past_errors(ranks)], outcomes - forecasts[:, :-1]])
            past = np.where(is_seen, past, 0) * backtest.volatility_ratios(residuals, ranks[:, :1])
            weights = backtest.candidate_weights(past)
            predictions = weights @ np.vstack([predictions, forecasts[:, -1]])
            combined = np.tensordot(weights, past, 1)
            residuals = combined[is_seen[:, 0], 0]

            independent = np.count_nonzero(known >= origins[0]) / horizons
            trust = independent / (independent + backtest.PRIOR_ORIGINS)
            # Where the average did better than the model, the model's simulated errors shrink to match.
            gains = np.minimum(np.linalg.norm(combined, axis=0) / (np.linalg.norm(past[0], axis=0) + 1e-300), 1)
            combined = np.where(is_seen, combined * np.sqrt(trust), np.nan)
            # A run of errors to one side may as well fall to the other next time.
            resampled = backtest.resample_errors(np.vstack([combined, -combined]), independent, count, arm.seeds)
            shares = gains * np.sqrt(1 - trust)
            errors = (own + share * other for own, share, other in zip(resampled, shares, errors, strict=True))
            leader = ["a model of the series", *rules][weights.argmax()]
            basis = Note("forecast_basis", leader=leader, share=weights.max(), origins=len(origins))

    reaches = _REACH * np.maximum(abs(values).max(), abs(scale.invert(predictions)))
    paths = (
        scale.invert(prediction + error).clip(-reach, reach)
        for prediction, error, reach in zip(predictions, errors, reaches, strict=True)
    )
    # Duan's (1983) smearing makes these means, which add up.
    residuals = residuals - residuals.mean()
    return np.array([scale.invert(prediction + residuals).mean() for prediction in predictions]), paths, basis


def backtested(arm: Arm, history: History, output: int) -> Outlook:
    job, values = arm.job, history.values[output]
    inference = job.spec.inference
    assert inference.model and inference.periods
    known = np.flatnonzero(np.isfinite(values))
    passed = len(values) - 1 - known[-1] if len(known) else 0
    periods = int(passed) + inference.periods
    if len(known) < (needed := math.ceil(1.5 * (periods + FEWEST_ERRORS))):
        raise TooShort(_too_few(len(known), needed, f" to test the model {periods:,} ahead"))
    series = values[known[0] : known[-1] + 1]
    tested = backtest.ModelBacktest.of(inference.model, series, periods, lambda: job.advance(0))
    is_seen = np.isfinite(tested.errors)
    origins, is_enough = int(is_seen.any(axis=1).sum()), is_seen.sum(axis=0) >= FEWEST_ERRORS
    if not is_enough.all():
        raise TooShort(
            f"The model answered at {origins:,} of {len(is_seen):,} past origins, which tests it only "
            f"{is_enough.argmin():,} ahead. Give a longer history, or fewer periods."
        )
    # The model's bias moves its range, and is not spread with the rest of its errors.
    errors = tested.errors[:, passed:]
    biases, predictions = np.nanmean(errors, axis=0), tested.predictions[passed:]
    resampled = backtest.resample_errors(errors - biases, 2 / 3 * len(known) / periods, inference.resamples, arm.seeds)
    notes = [*history.of_empty_periods(values), Note("backtest_origins", origins=origins)]
    if origins < len(is_seen):
        notes.append(Note("backtest_failures", origins=len(is_seen) - origins))
    if len(known) < len(series):
        notes.append(Note("backtest_filled", periods=len(series) - len(known)))
    return Outlook(predictions, map(np.add, predictions + biases, resampled), values, values * np.nan, notes)


def _are_spikes(values: Floats) -> NDArray[np.bool_]:
    """Return which values stand alone, so far beyond all but a hundredth of the others that they would bend any fit."""
    trimmed = np.sort(values)[1 + len(values) // 100 : -1 - len(values) // 100]
    low, middle, high = trimmed[[0, len(trimmed) // 2, -1]]
    is_far = (abs(values - middle) > _SPIKE * (high - low)) & (low < middle < high)
    return is_far & (np.convolve(is_far, [1, 1, 1], "same") == 1)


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


def _cautions(history: History, values: Floats, residuals: Floats, foretold: float) -> Iterator[Note]:
    events = np.count_nonzero(values != np.median(values))
    if not events:
        yield Note("constant_series")
    elif events < min(FEW_EVENTS, len(values) / 2):
        yield Note("few_unusual_periods", periods=int(events))
    if len(values) < _FEW_PERIODS:
        yield Note("few_periods", periods=len(values), needed=_FEW_PERIODS)
    is_slump = residuals[-1] < min(residuals[:-1].min(), -6 * np.median(abs(residuals)))
    if history.empty is not None and is_slump and 0 <= values[-1] < 0.8 * foretold:
        reason = "It is far below what the earlier ones foretold, and was kept. If it is, leave it out with [[where]]."
        yield Note("partial_period", end="last", reason=reason)
