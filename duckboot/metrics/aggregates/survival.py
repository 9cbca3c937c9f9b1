"""Kaplan and Meier's share that outlasts a time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duckboot.metrics import syntax
from duckboot.metrics.aggregate import SHARE, Aggregate, AggregateCall, always
from duckboot.metrics.estimators.points import PointsMethod, ShareEstimator
from duckboot.metrics.estimators.terms import Term, Trials
from duckboot.metrics.numbers import as_number
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.resampling.thresholds import ProductLimit, Thresholds

_ENOUGH_EVENTS = 20  # units with the rarer outcome from which resamples can show how alike a unit's rows are


@dataclass(frozen=True, eq=False, kw_only=True)
class _Horizon(PointsMethod):
    """The method of one call of survival, with the time `at` that the share must outlast."""

    at: float


class Survival(ShareEstimator):
    """The Kaplan-Meier estimator. A point's value is a time, and its label is 1 for an event and 0 if censored."""

    @property
    def at(self) -> float:
        assert isinstance(self.term.method, _Horizon)
        return self.term.method.at

    @property
    def _ended(self) -> NDArray[np.bool_]:
        return (self.labels == 1) & (self.points.values <= self.at)

    @property
    def is_trial(self) -> NDArray[np.bool_]:
        """A mask of the points whose outcome is known: they had the event by `at`, or were followed that long."""
        return self._ended | (self.points.values >= self.at)

    def new_kernel(self) -> Thresholds:
        return Thresholds(ProductLimit(), self.points, self._ended, self.setting.options.exact)

    def failure_reason(self) -> str | None:
        """Return the reason why there is no value: events other than 0 or 1, negative times, or too short a span."""
        if not self.is_binary:
            return "the event must be true or false, 0 or 1. Write a condition, such as status = 2."
        if self.weight_of(self.points.values < 0):
            return "some times are negative, as if they ended before they began. Mend those rows or leave them out."
        if not self.weight_of(self.points.values >= self.at) and self.kernel.estimate()[0] > 0:
            longest = self.points.values.max()
            return f"the longest time is {longest:,.10g}, so the data ends too soon. Ask for an earlier time."
        return None

    def trials(self) -> Trials:
        """Return the number of uncensored trials whose share would have Greenwood's variance.

        That number is (1 - S) / (S * G), where G is the sum of events / (at risk * survivors) over the times of events.
        """
        kernel, ended, is_trial = self.kernel, self._ended, self.is_trial
        [share], events, at_risk = kernel.estimate(), kernel.events[:-1], kernel.reached[:-1]
        rarer = min(self.units_with(ended), self.units_with(is_trial & ~ended))
        if not 0 < share < 1:
            return Trials(1, rarer, is_certain=self.at == 0 and not ended.any())
        greenwood = np.sum(events / at_risk / (at_risk - events), where=events > 0)
        portion = (1 - share) / (share * greenwood) / self.weight_of(is_trial)
        # A unit's rows are worth between one trial and one each. The guess starts at one, and moves midway once
        # there are enough events to show if that is too many.
        rows_in_unit = max(is_trial.sum() / self.units_with(is_trial), 1) if rarer >= _ENOUGH_EVENTS else 1
        return Trials(portion * np.sqrt(rows_in_unit), rarer)


def _term(call: AggregateCall) -> Term:
    """Return the term of survival(time, event, at). Raise UsageError unless `at` is a constant of 0 or more."""
    arguments = syntax.arguments(call.node)
    at = _horizon_number(arguments[2]) if len(arguments) == 3 else None
    if at is None or not 0 <= at < np.inf:
        raise UsageError(
            f"{syntax.render(call.node)} should read survival(time, event, at), with at a number of 0 or more, an "
            "INTERVAL, or a list of them."
        )
    time, event, _ = arguments
    return call.of_points([event, time], _Horizon(Survival, at=at))


def _horizon_number(at: Node) -> float | None:
    """Return the constant `at` as a number, or None. An INTERVAL is taken in seconds, as the times are."""
    if (plain := syntax.number(at)) is not None:
        return plain
    return syntax.constant(syntax.parse(as_number(f"({syntax.render(at)})"), "metric"))


def _row_name(at: Node) -> str:
    number = syntax.constant(at)
    if number is None:
        return syntax.constant_text(at) or ""
    return f"{number:.10g}"


AGGREGATES = [
    Aggregate(
        name="survival",
        term=_term,
        parameters=("time", "event", "at"),
        limits=always(SHARE),
        in_duckdb=False,
        listed=_row_name,
        contested=True,
        known_as=("kaplan_meier", "kaplanmeier", "km", "survfit", "surv", "survival_function", "retention_curve"),
    )
]
