"""Forecasts judged by the errors that they would have made from past origins.

The candidates are the model of `series_model` and a few plain rules, such as "the same hour last week, plus the recent
change in level". They are averaged with weights that follow their errors, and the range is resampled from the errors
of that average. A user's own model is one more candidate. The rules and the constants are our own.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from duckboot.inference.series_model import SeriesFit
from duckboot.request.errors import DuckbootError, count_noun
from duckboot.resampling.seeds import Seeds
from duckboot.resampling.shocks import deviation_ratios, shared_order
from duckboot.resampling.timeline import Cycle
from duckboot.support.arrays import Floats, Integers
from duckboot.support.records import record

Model = Callable[[Floats, int], Any]
Predictor = Callable[[int], Floats]  # the predictions that a model makes from an origin
USERS_MODEL = "your model"
FEWEST_ERRORS = 10  # at each horizon
MODEL_PATHS = 2000  # so many simulated paths are enough, since each is added to several past origins' errors
_MOST_ORIGINS = 150  # each is a call of a user's model
_RECENT = 800  # periods, before which no origin lies
_GOLDEN = (5**0.5 - 1) / 2  # its multiples thin the origins evenly, yet keep to no weekday
_SHARPNESS = 7  # a candidate's weight goes as its squared error to the minus this power
_USERS_START = 10  # times our own model's weight, which a user's model has if their errors are equal
_STALE = 8  # times the model's latest error, or its median one if that is greater
_MEMORY = 20  # periods, over which a shock's part in the current volatility falls by a factor of e
_HORIZONS_TO_JUDGE = 4  # a history must be so many times as long as the forecast for its past errors to be a guide
_PRIOR_ORIGINS = 4  # the independent origins that the model's own account of its errors is worth


def _choose_origins(known: Integers, earliest: int, cycle: int) -> Integers:
    """Return the periods from which to make past forecasts, in order. Each follows one of the `known` periods.

    They lie in the last two thirds, since a forecast from a much shorter past is worse than today's will be. If there
    are too many, those are preferred that lie at a like point of a cycle so many periods long.
    """
    origins = known[len(known) // 3 : -1][-_RECENT:] + 1
    origins = origins[origins >= earliest]
    distances = abs((known[-1] + 1 - origins + cycle // 2) % cycle - cycle // 2) + 1
    ranks = np.argsort((known[-1] + 1 - origins) * _GOLDEN % 1 * distances)
    return np.sort(origins[ranks[:_MOST_ORIGINS]])


def _fill_gaps(values: Floats) -> Floats:
    """Return the values with straight lines through the unknown ones, for forecasters that need every period."""
    known = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), known, values[known])


def _rule_forecasts(values: Floats, cycles: list[Cycle], origins: Integers, horizons: int) -> dict[str, Floats]:
    """Return each plain rule's forecasts, as [origin, horizon], by the rule's description.

    A rule repeats the median of the last few cycles. It may add how far the latest periods lay above that median, once
    or in every cycle to come. `cycles` starts with that of a single period.
    """
    steps, period, rules = np.arange(horizons), cycles[0], {}

    def carried_on(medians: Floats, cycle: Cycle) -> Floats:
        """Return the medians of the cycle that follows each origin, repeated to fill [origin, horizon]."""
        return medians[origins[:, None] + steps % cycle.length]

    for cycle in cycles:
        corrections = [(period, 1), (period, min(cycle.length, 24))] if cycle.length > 1 else []
        corrections += [(shorter, 3) for shorter in cycles[1:] if 2 * shorter.length < cycle.length]
        for depth in (1, 3, 7):
            name = f"the median of the last {depth} {cycle.name}s" if depth > 1 else f"the last {cycle.name}"
            medians = _medians(values, cycle, depth)
            changes = np.nan_to_num(values - medians[: len(values)])
            rules[name] = usual = carried_on(medians, cycle)
            for shorter, count in corrections:
                change = carried_on(_medians(changes, shorter, count), shorter)
                rules[f"{name}, plus the change over {count_noun(count, shorter.name)}"] = usual + change
            if depth == 1:
                for shorter, count in ((cycle, 3), (period, 12)):
                    growth = carried_on(_medians(changes, shorter, count), shorter) * (1 + steps // cycle.length)
                    rules[f"{name}, growing as in the last {count} {shorter.name}s"] = usual + growth
    return rules


def _medians(values: Floats, cycle: Cycle, depth: int) -> Floats:
    """Return for each period, past or coming, the median of the values at its point of up to `depth` earlier cycles."""
    earlier = np.append(values, np.nan).take(np.minimum(cycle.earlier[:, :depth], len(values)))
    if depth == 1:
        return earlier[:, 0]
    earlier.sort()
    counts, periods = np.isfinite(earlier).sum(axis=1), np.arange(len(earlier))
    return (earlier[periods, (counts - 1) // 2] + earlier[periods, counts // 2]) / 2


def _volatility_ratios(residuals: Floats, ranks: Integers) -> Floats:
    """Return the factors that bring errors made after so many known periods to the size that they would have today.

    Recent volatility is a noisy guide, so only the root of its change is taken, and it has a floor.
    """
    sizes, kernel = abs(residuals), np.exp(-np.arange(6 * _MEMORY) / _MEMORY)
    volatility = np.convolve(sizes, kernel) / np.convolve(np.ones(len(sizes)), kernel) + 0.1 * sizes.mean() + 1e-12
    return np.sqrt(volatility[len(sizes) - 1] / volatility[ranks - 1])


def _weigh_candidates(losses: Floats, misses: Floats, has_users_model: bool) -> Floats:
    """Return each candidate's share of the average forecast. Our model comes first, and any user's model last.

    `losses` has each one's total squared error. `misses` has the size of its errors one period ahead, as
    [candidate, origin].
    """
    rivals = len(losses) - 1
    weights = (losses.min() / losses) ** _SHARPNESS
    weights[0] *= rivals  # the best of many rules is partly lucky, so the model starts with half the weight
    if has_users_model:
        weights[-1] *= _USERS_START * rivals
    # A rule that has just missed by far more than the model did has not caught up with a change of level.
    weights[misses[:, -1] > _STALE * max(misses[0, -1], np.median(misses[0]))] = 0
    return weights / weights.sum()


@record
class Backtest:
    """The weights that past errors give to the model and the plain rules, and the errors of their weighted average."""

    weights: dict[str, float]  # by each candidate's description, the model's first
    rules: Floats  # [rule, horizon]: their forecasts from today
    errors: Floats  # [origin, horizon], with NaN where the outcome is not known
    gains: Floats  # at each horizon, the size of those errors over that of the model's, if it is less than 1
    independent: float  # the number of origins whose futures do not overlap
    failures: int  # the origins that were skipped since a user's model failed at them

    @classmethod
    def of(
        cls, fit: SeriesFit, series: Floats, cycles: list[Cycle], horizons: int, predict: Predictor | None
    ) -> "Backtest | None":
        """Judge the candidates on a series on the fit's scale, with NaN for unknown periods but not at its ends.

        `predict` adds a user's model to them. Return None if the series is too short to judge by.
        """
        known, longest = np.flatnonzero(np.isfinite(series)), max(cycle.length for cycle in cycles)
        if len(known) < _HORIZONS_TO_JUDGE * horizons:
            return None
        origins = _choose_origins(known, max(longest + 1, 2 * len(fit.regressors.names)), longest)
        tried = len(origins)
        if predict:
            origins = origins[[np.isfinite(predict(origin)).all() for origin in origins]]
        targets = origins[:, None] + np.arange(horizons)
        outcomes = np.append(series, np.nan).take(targets, mode="clip")
        is_seen = np.isfinite(outcomes)
        if is_seen.sum(axis=0).min() < FEWEST_ERRORS:
            return None
        with_today = np.append(origins, len(series))
        rules = _rule_forecasts(_fill_gaps(series), cycles, with_today, horizons)
        if predict:
            answers = fit.scale.apply(np.array(list(map(predict, with_today))))
            rules[USERS_MODEL] = answers + np.nanmean(outcomes[:, 0] - answers[:-1, 0])  # a steady bias is no error
        forecasts, ranks = np.array(list(rules.values())), np.searchsorted(known, targets)
        errors = np.vstack([[fit.past_errors(ranks)], outcomes - forecasts[:, :-1]])
        errors[:, ~is_seen] = 0
        errors *= _volatility_ratios(fit.residuals, ranks[:, :1])

        losses = np.einsum("coh,coh->ch", errors, errors) + 1e-24
        weights = _weigh_candidates(losses.sum(axis=1), abs(errors[:, :, 0]), has_users_model=bool(predict))
        combined = np.tensordot(weights, errors, 1)
        return cls(
            weights=dict(zip(["a model of the series", *rules], weights, strict=True)),
            rules=forecasts[:, -1],
            errors=np.where(is_seen, combined, np.nan),
            gains=np.minimum(np.linalg.norm(combined, axis=0) / np.sqrt(losses[0]), 1),
            independent=np.count_nonzero(known >= origins[0]) / horizons,
            failures=tried - len(origins),
        )

    def blend(
        self, predictions: Floats, simulated: Iterator[Floats], count: int, seeds: Seeds
    ) -> tuple[Floats, Iterator[Floats]]:
        """Return the average's predictions and its errors in `count` resamples, from the model's own.

        The past errors and the model's `simulated` ones share the variance, by the number of independent origins. The
        simulated ones are repeated after MODEL_PATHS. A past run of errors may as well have the other sign next time.
        """
        trust = self.independent / (self.independent + _PRIOR_ORIGINS)
        past = np.sqrt(trust) * np.vstack([self.errors, -self.errors])
        picks = shared_order(count, seeds) % len(past)
        # Neighbouring origins share their future, so the errors are spread as Student's t on the independent ones.
        ratios = seeds.named("origins").common(deviation_ratios, (count,), self.independent + _PRIOR_ORIGINS)

        def errors() -> Iterator[Floats]:
            # A resample keeps to one origin, so that totals are right, and borrows from the others what that one lacks.
            for column, share, drawn in zip(
                past[::-1].T.copy(), np.sqrt(1 - trust) * self.gains, simulated, strict=True
            ):
                unknown = np.isnan(column)
                np.place(column, unknown, column[~unknown][::-1])
                yield column.take(picks) * ratios + np.resize(share * drawn, count)

        return list(self.weights.values()) @ np.vstack([predictions, self.rules]), errors()


def predictor(model: Model, series: Floats, horizons: int, advance: Callable[[int], None]) -> Predictor:
    """Return a function that runs a user's model on the part of the series before an origin, once for each origin.

    Its predictions are NaN if the model fails at a past origin. A failure on the whole series is an error.
    """
    filled = _fill_gaps(series)

    @cache
    def predict(origin: int) -> Floats:
        advance(0)
        try:
            return _call_model(model, filled[:origin], horizons)
        except DuckbootError:
            if origin == len(series):
                raise
            return np.full(horizons, np.nan)

    return predict


def _call_model(model: Model, past: Floats, periods: int) -> Floats:
    """Return the predictions of a user's model, or raise an error that says what it did wrong."""
    try:
        answer = model(past.copy(), periods)
    except Exception as error:
        raise DuckbootError(f"model raised {type(error).__name__}: {error}") from error
    with suppress(TypeError, ValueError):
        predictions = np.asarray(answer, float).reshape(periods)
        if np.isfinite(predictions).all():
            return predictions
    raise DuckbootError(f"model must return {periods:,} finite numbers, one for each period, not {answer!r:.60}.")
