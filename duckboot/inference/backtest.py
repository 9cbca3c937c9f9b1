"""Forecasts judged by the errors that they would have made from past origins.

The candidates are the model of `series_model` and a few plain rules, such as "the same hour last week, plus the recent
change in level". They are averaged with weights that follow their errors, and the range is resampled from the errors
of that average. A user's own model is a single candidate. The rules and the constants are our own.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from duckboot.request.errors import DuckbootError
from duckboot.resampling.seeds import Seeds
from duckboot.resampling.shocks import deviation_ratios, shared_order
from duckboot.resampling.timeline import Cycle
from duckboot.support.arrays import Floats, Integers

Model = Callable[[Floats, int], Any]
FEWEST_ERRORS = 10  # at each horizon
_MOST_ORIGINS = 150  # each is a call of a user's model
_RECENT = 800  # periods, before which no origin lies
_GOLDEN = (5**0.5 - 1) / 2  # its multiples thin the origins evenly, yet keep to no weekday
_SHARPNESS = 7  # a candidate's weight goes as its squared error to the minus this power
_MEMORY = 20  # periods, over which a shock's part in the current volatility falls by a factor of e
PRIOR_ORIGINS = 4  # the independent origins that the model's own account of its errors is worth


def choose_origins(known: Integers, earliest: int, cycle: int = 1) -> Integers:
    """Return the periods from which to make past forecasts, in order. Each follows one of the `known` periods.

    They lie in the last two thirds, since a forecast from a much shorter past is worse than today's will be. If there
    are too many, those are preferred that lie at a like point of a cycle so many periods long.
    """
    origins = known[len(known) // 3 : -1][-_RECENT:] + 1
    origins = origins[origins >= earliest]
    distances = abs((known[-1] + 1 - origins + cycle // 2) % cycle - cycle // 2) + 1
    ranks = np.argsort((known[-1] + 1 - origins) * _GOLDEN % 1 * distances)
    return np.sort(origins[ranks[:_MOST_ORIGINS]])


def outcomes_after(values: Floats, origins: Integers, horizons: int) -> Floats:
    """Return what followed each origin, as [origin, horizon], with NaN for what is not known."""
    return np.append(values, np.full(horizons, np.nan))[origins[:, None] + np.arange(horizons)]


def fill_gaps(values: Floats) -> Floats:
    """Return the values with straight lines through the unknown ones, for forecasters that need every period."""
    known = np.flatnonzero(np.isfinite(values))
    return np.interp(np.arange(len(values)), known, values[known])


def rule_forecasts(values: Floats, cycles: list[Cycle], origins: Integers, horizons: int) -> dict[str, Floats]:
    """Return each plain rule's forecasts, as [origin, horizon], by the rule's description.

    A rule repeats the median of the last few cycles. It may add how far the latest periods lay above that median, once
    or in every cycle to come. `cycles` starts with that of a single period.
    """
    steps, period, rules = np.arange(horizons), cycles[0], {}

    def carry_on(medians: Floats, cycle: Cycle) -> Floats:
        return medians[origins[:, None] + steps % cycle.length]

    for cycle in cycles:
        recent = min(cycle.length, 24)
        for depth in (1, 3, 7):
            name = f"the median of the last {depth} {cycle.name}s" if depth > 1 else f"the last {cycle.name}"
            medians = _medians(values, cycle, depth)
            changes = np.nan_to_num(values - medians[: len(values)])
            rules[name] = usual = carry_on(medians, cycle)
            corrections = {"latest change": (period, 1), "recent change": (period, recent)} if recent > 1 else {}
            for shorter in cycles[1:]:
                if 2 * shorter.length < cycle.length:
                    corrections[f"change in the last 3 {shorter.name}s"] = shorter, 3
            for words, (shorter, count) in corrections.items():
                rules[f"{name} plus the {words}"] = usual + carry_on(_medians(changes, shorter, count), shorter)
            if depth == 1:
                for shorter, count in ((cycle, 3), (period, 12)):
                    growth = carry_on(_medians(changes, shorter, count), shorter) * (1 + steps // cycle.length)
                    rules[f"{name} plus the growth of the last {count} {shorter.name}s"] = usual + growth
    return rules


def _medians(values: Floats, cycle: Cycle, depth: int) -> Floats:
    """Return for each period, past or coming, the median of the values at the same point of up to `depth` cycles before."""
    earlier = np.sort(np.append(values, np.nan)[np.minimum(cycle.earlier[:, :depth], len(values))])
    counts, periods = np.isfinite(earlier) @ np.ones(depth, int), np.arange(len(earlier))
    return (earlier[periods, (counts - 1) // 2] + earlier[periods, counts // 2]) / 2


def volatility_ratios(residuals: Floats, ranks: Integers) -> Floats:
    """Return the factors that bring errors made after so many known periods to the size that they would have today.

    Recent volatility is a noisy guide, so only the root of its change is taken, and it has a floor.
    """
    sizes, kernel = abs(residuals), np.exp(-np.arange(6 * _MEMORY) / _MEMORY)
    volatility = np.convolve(sizes, kernel) / np.convolve(np.ones(len(sizes)), kernel) + 0.1 * sizes.mean() + 1e-12
    return np.sqrt(volatility[len(sizes) - 1] / volatility[ranks - 1])


def candidate_weights(errors: Floats) -> Floats:
    """Return weights that add up to 1, from errors[candidate, origin, horizon] in which the unknown ones are 0.

    The first candidate is the model. It starts with as much weight as all the rules together, since the best of many
    rules is partly lucky.
    """
    losses = np.einsum("coh,coh->c", errors, errors) + 1e-24
    weights = (losses.min() / losses) ** _SHARPNESS
    weights[0] *= len(weights) - 1
    return weights / weights.sum()


def resample_errors(errors: Floats, independent: float, count: int, seeds: Seeds) -> Iterator[Floats]:
    """Yield each horizon's error in `count` resamples of errors[origin, horizon], which has NaN where it is unknown.

    A resample keeps to one origin, so that totals are right, and borrows from the others what that one lacks.
    Neighbouring origins share their future, so the errors are spread as Student's t on the `independent` ones.
    """
    picks = shared_order(count, seeds) % len(errors)
    ratios = deviation_ratios(independent + PRIOR_ORIGINS, count, seeds.named("origins"))
    for column in errors[::-1].T.copy():
        unknown = np.isnan(column)
        np.place(column, unknown, column[~unknown][::-1])
        yield column[picks] * ratios


@dataclass(frozen=True)
class ModelBacktest:
    """A user's model's predictions, and the errors that it made from past origins."""

    predictions: Floats
    errors: Floats  # [origin, horizon], with NaN where the outcome is not known or the model gave no answer

    @classmethod
    def of(cls, model: Model, values: Floats, horizons: int, advance: Callable[[], None]) -> "ModelBacktest":
        """Run the model on `values`, which has NaN for unknown periods but not at its ends, and from each origin."""
        filled, origins = fill_gaps(values), choose_origins(np.flatnonzero(np.isfinite(values)), 0)
        predictions, past = _call_model(model, filled, horizons), np.full((len(origins), horizons), np.nan)
        for row, origin in enumerate(origins):
            advance()
            with suppress(DuckbootError):
                past[row] = _call_model(model, filled[:origin], horizons)
        return cls(predictions, outcomes_after(values, origins, horizons) - past)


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
