"""Kaplan and Meier's share that outlasts a time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duckboot.metrics import syntax
from duckboot.metrics.aggregate import SHARE, Aggregate, Call, always
from duckboot.metrics.numbers import as_number
from duckboot.metrics.points import PointsMethod
from duckboot.metrics.shares import OfThresholds
from duckboot.metrics.syntax import Node
from duckboot.metrics.terms import Term, Trials
from duckboot.request.errors import UsageError
from duckboot.resampling.thresholds import ProductLimit, Thresholds

_ENOUGH = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class _Horizon(PointsMethod):
    at: float


class Survival(OfThresholds):
    @property
    def at(self) -> float:
        assert isinstance(self.term.method, _Horizon)
        return self.term.method.at

    @property
    def _ended(self) -> NDArray[np.bool_]:
        return (self.labels == 1) & (self.points.values <= self.at)

    @property
    def tried(self) -> NDArray[np.bool_]:
        """Those whose outcome is known."""
        return self._ended | (self.points.values >= self.at)

    def new_kernel(self) -> Thresholds:
        return Thresholds(ProductLimit(), self.points, self._ended, self.setting.spec.inference.exact)

    def lack(self) -> str | None:
        if not self.is_binary:
            return "the event must be true or false, 0 or 1. Write a condition, such as status = 2."
        if not self.weight_of(self.points.values >= self.at) and self.kernel.estimate()[0] > 0:
            return f"the longest time is {self.points.values.max():,.10g}, so the data ends too soon. Ask for less."
        return None

    def trials(self) -> Trials:
        """As many as would have Greenwood's variance, if none were censored."""
        kernel, ended, tried = self.kernel, self._ended, self.tried
        [share], events, at_risk = kernel.estimate(), kernel.events[:-1], kernel.reached[:-1]
        rarer = min(self.units_with(ended), self.units_with(tried & ~ended))
        if not 0 < share < 1:
            return Trials(1, rarer, is_certain=self.at == 0 and not ended.any())
        greenwood = np.sum(events / at_risk / (at_risk - events), where=events > 0)
        portion = (1 - share) / (share * greenwood) / self.weight_of(tried)
        # A unit's rows are worth between one trial and one each. The guess starts at one, and moves midway once
        # there are enough events to show if that is too many.
        rows_in_unit = max(tried.sum() / self.units_with(tried), 1) if rarer >= _ENOUGH else 1
        return Trials(portion * np.sqrt(rows_in_unit), rarer)


def _term(call: Call) -> Term:
    arguments = syntax.arguments(call.node)
    at = _number(arguments[2]) if len(arguments) == 3 else None
    if at is None or not 0 <= at < np.inf:
        raise UsageError(
            f"{syntax.render(call.node)} should read survival(time, event, at), with at a number of 0 or more, an "
            "INTERVAL, or a list of them."
        )
    time, event, _ = arguments
    return call.of_points([event, time], _Horizon(Survival, at=at))


def _number(at: Node) -> float | None:
    """An INTERVAL is its seconds, as it is for the time."""
    if (plain := syntax.number(at)) is not None:
        return plain
    return syntax.constant(syntax.parse(as_number(f"({syntax.render(at)})"), "metric"))


def _row_name(at: Node) -> str:
    number = syntax.constant(at)
    return syntax.constant_text(at) or "" if number is None else f"{number:.10g}"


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
