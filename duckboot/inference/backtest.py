"""A band for any forecaster, from the errors that it would have made in the past."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri

from duckboot.request.errors import DuckbootError
from duckboot.resampling.seeds import Seeds, Stream
from duckboot.resampling.shocks import dealt
from duckboot.support.arrays import Floats, Integers

Model = Callable[[Floats, int], Any]
FEWEST_ERRORS = 10  # at each horizon
_MOST_ORIGINS = 150  # each is a call of the model


@dataclass(frozen=True)
class Backtest:
    predictions: Floats
    errors: Floats  # [origin, horizon], with NaN where the outcome is not known
    failed: int  # origins at which the model gave no answer

    @classmethod
    def of(cls, model: Model, values: Floats, periods: int, advance: Callable[[], None]) -> "Backtest":
        """`values` has NaN for unknown periods, but not at its ends. The model sees those filled in.

        The origins lie in the last two thirds, since a model does worse on a much shorter past than it will now.
        """
        known = np.flatnonzero(np.isfinite(values))
        filled = np.interp(np.arange(len(values)), known, values[known])
        predictions = _predicted(model, filled, periods)
        origins = known[len(known) // 3 : -1] + 1
        if len(origins) > _MOST_ORIGINS:
            # Unevenly, or they might all fall on one weekday.
            golden = np.arange(len(origins)) * (5**0.5 - 1) / 2 % 1
            origins = origins[np.sort(np.argsort(golden)[:_MOST_ORIGINS])]
        outcomes = np.concatenate([values, np.full(periods, np.nan)])
        errors, failed = np.full((len(origins), periods), np.nan), 0
        for row, origin in enumerate(origins):
            advance()
            try:
                errors[row] = outcomes[origin : origin + periods] - _predicted(model, filled[:origin], periods)
            except DuckbootError:
                failed += 1
        return cls(predictions, errors, failed)

    @property
    def reach(self) -> int:
        """The horizons that have enough errors."""
        enough = np.isfinite(self.errors).sum(axis=0) >= FEWEST_ERRORS
        return int(np.argmin([*enough, False]))

    def paths(self, count: int, seeds: Seeds) -> Iterator[Floats]:
        """Each horizon's value in every resample. A resample keeps to one origin for as long as that has errors."""
        shares = seeds.generator(Stream.FUTURE).random(count)
        for prediction, errors in zip(self.predictions, self.errors.T, strict=True):
            known = np.flatnonzero(np.isfinite(errors))
            picks = _same_origins(known, len(errors), count, seeds)
            yield prediction + _widened(errors[known], picks, shares)


def _predicted(model: Model, past: Floats, periods: int) -> Floats:
    try:
        answer = model(past.copy(), periods)
    except Exception as error:
        raise DuckbootError(f"model raised {type(error).__name__}: {error}") from error
    try:
        predictions = np.asarray(answer, float).ravel()
    except (TypeError, ValueError):
        predictions = np.zeros(0)
    if len(predictions) != periods or not np.isfinite(predictions).all():
        raise DuckbootError(f"model must return {periods:,} finite numbers, one for each period, not {answer!r:.60}.")
    return predictions


def _same_origins(known: Integers, origins: int, count: int, seeds: Seeds) -> Integers:
    positions = np.full(origins, -1)
    positions[known] = np.arange(len(known))
    picks = positions[dealt(np.arange(origins), count, seeds)]
    return np.where(picks < 0, dealt(known, count, seeds), picks)


def _widened(errors: Floats, picks: Integers, shares: Floats) -> Floats:
    """The picked errors, spread as Student's t is beyond the normal, for the independent errors that they are worth.

    Neighbouring origins share most of their future, so at a long horizon a hundred errors may be worth three.
    """
    centred = errors - errors.mean()
    if not centred.any():
        return errors[picks]
    correlations = np.correlate(centred, centred, "full")[len(centred) :] / np.vdot(centred, centred)
    positive = correlations[: np.argmin([*(correlations > 0), False])]
    worth = max(len(errors) / (1 + 2 * positive.sum()), 3)
    knots = (np.arange(200) + 0.5) / 200
    scales = np.sqrt((worth + 1) / chdtri(worth - 1, knots))
    return errors.mean() + centred[picks] * scales[(shares * len(knots)).astype(int)]
