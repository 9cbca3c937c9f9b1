"""The rows of `forecast`, and those of `ci` when `future` counts the periods of a series."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.forecast.history import Calendars, History
from duckboot.analysis.forecast.outlooks import Outlook, TooShort, backtested, modelled
from duckboot.analysis.job import Answer
from duckboot.analysis.rows import cautions
from duckboot.analysis.rows.answers import Answers, first_columns
from duckboot.metrics.estimators.terms import FixedTerm
from duckboot.notes import Note
from duckboot.resampling.batch import require_one_group
from duckboot.resampling.seeds import Stream
from duckboot.resampling.shocks import shared_order
from duckboot.results.rows import Fan, Forecast, Interval
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

_STRETCHES = 48  # at most, on which a metric's pooled value is set against its periods' own
_SHOWN = 60  # past periods that a plot shows at least


@dataclass
class SeriesAnalysis:
    """Of one group and metric. The replicates of different rows are joint as they are drawn."""

    arm: Arm
    position: int  # among the metrics
    calendars: Calendars
    keep: bool  # whether the rows keep their replicates

    def answers(self) -> list[Answers[Any]] | None:
        """None if `future` must do without a model of the series."""
        require_one_group(len(self.arm.units))
        outputs = range(len(self.arm.statistic.names))
        found: list[Answer[Any]]
        if self.arm.job.spec.inference.periods:
            found = [answer for output in outputs for answer in self._by_period(output)]
        elif self.arm.arm_blocker or self.arm.metric.family == "regression":
            return None
        else:
            try:
                found = [self._pooled(output) for output in outputs]
            except TooShort:
                return None
        rows = [Answers([answer]) for answer in found]
        remarks = list(cautions.data_notes([self.arm]))
        for each in rows:
            each.add_group_notes(remarks)
        return rows

    @cached_property
    def _history(self) -> History:
        spec = self.arm.job.spec
        return History.of(
            self.arm, self.calendars, spec.inference.periods or spec.inference.future or 0, spec.inference.future or 1
        )

    def _by_period(self, output: int) -> list[Answer[Forecast]]:
        """A series that cannot be forecast gets one row, which says why."""
        refusal = self._obstacle()
        if not refusal:
            try:
                return self._periods(output, self._outlook(output))
            except TooShort as short:
                refusal = Note("short_series", reason=str(short))
        refused = Answer(Forecast(**self._columns(output)), self.position, output)
        Answers([refused]).add_notes([refusal])
        return [refused]

    def _outlook(self, output: int) -> Outlook:
        if self.arm.job.spec.inference.model:
            return backtested(self.arm, self._history, output)
        return modelled(self.arm, self._history, output, self.calendars)

    def _periods(self, output: int, outlook: Outlook) -> list[Answer[Forecast]]:
        history, limits = self._history, self._limits(output)
        assert history.spelling
        past, coming = np.split(history.timeline.times, [history.timeline.past])
        expected = np.clip(outlook.expected, *limits)
        on_limits = np.array([outlook.chances_at(limit, expected) for limit in limits]).T
        is_count = history.empty is not None and not np.nansum(outlook.values % 1)
        common = Forecast(**self._columns(output))
        Answers([Answer(common, self.position)]).add_notes([*history.notes, *outlook.notes])

        answers, quartiles = [], np.full((2, len(coming)), np.nan)
        for place, (period, values) in enumerate(zip(history.spelling.written(coming), outlook.paths, strict=True)):
            self.arm.job.advance(0)
            answer = Answer(
                replace(common, period=period, flags=list(common.flags), notes=list(common.notes)),
                self.position,
                output,
            )
            answers.append(answer)
            if math.isnan(expected[place]):
                answer.row.add(Note("undefined", reason="it has never had one on this weekday or at this hour."))
                continue
            values, ordered = _within(values, limits, on_limits[place])
            quartiles[:, place] = _ends(ordered, 0.25)
            bounds = _ends(ordered, self.arm.job.spec.inference.tail)
            self._fill(answer, expected[place], np.round(bounds) if is_count else bounds, values)

        shown, points = -max(4 * len(coming), _SHOWN), history.spelling.points
        values = outlook.values[shown:].copy()
        answers[0].fan = Fan(points(past[shown:]), values, points(coming), quartiles)
        return answers

    def _pooled(self, output: int) -> Answer[Interval]:
        """The metric over all the coming periods' rows together."""
        arm, spec = self.arm, self.arm.job.spec
        history = self._history.weighted(output, spec.inference.future or 1)
        outlook, limits = modelled(arm, history, output, self.calendars), self._limits(output)
        totals, counts = np.zeros((2, spec.inference.resamples))
        expected = np.clip(outlook.expected, *limits)
        for values, is_past_limit in zip(outlook.paths, abs(outlook.expected - expected) > 0, strict=True):
            arm.job.advance(0)
            if is_past_limit:
                # A trend that has run below 0 must not cancel earlier periods. Cutting mere noise would add a bias.
                values = np.clip(values, *limits)
            if history.empty is None and (lacking := np.isnan(values)).any():
                totals += np.where(lacking, 0, values)
                counts += ~lacking
            else:
                totals += values
                counts += 1
        if not counts.any():
            raise TooShort
        gap, gaps = self._pooling_gaps(history, output, float(counts.mean()))
        estimate, values = np.clip(np.nanmean(expected) + gap, *limits), totals / counts + gaps

        units = int(np.isfinite(outlook.values).sum())
        answer = Answer(Interval(**self._columns(output), n=int(arm.rows[0]), units=units), self.position, output)
        answer.follows_size = history.empty is not None
        Answers([answer]).add_notes([*history.notes, *outlook.notes])
        on_limits = np.array([outlook.chances_at(limit, expected).prod() for limit in limits])
        values, ordered = _within(values, limits, on_limits)
        self._fill(answer, estimate, _ends(ordered, spec.inference.tail), values)
        answer.row.std_error, answer.row.bias = float(ordered.std()), float(ordered.mean() - estimate)
        return answer

    def _pooling_gaps(self, history: History, output: int, periods: float) -> tuple[float, Floats | float]:
        """What the metric over so many periods is expected to exceed the mean of their values by, and its resamples.

        It is 0 for a total, and small for a ratio, whose values allow for their weights. A quantile has a gap since its
        periods differ in level. Overlapping stretches are worth 1.5 times as many as fit side by side
        (Meketon and Schmeiser, 1984).
        """
        own = history.values[output]
        known = np.isfinite(own).sum()
        length = min(round(periods), known // 4)
        gaps = history.pooling_gaps(output, length, _STRETCHES) if length > 1 else np.zeros(0)
        if len(gaps) < 2 or abs(gaps).max() <= 1e-11 * np.nanmax(abs(own)):
            return 0, 0
        spread = gaps.std() * math.sqrt(length / periods * (known + periods) / (known - length))
        rng = self.arm.seeds.generator(Stream.POOLED_RESIDUALS)
        return gaps.mean(), gaps.mean() + spread * rng.standard_t(
            1.5 * (known / length - 1), self.arm.job.spec.inference.resamples
        )

    def _fill(self, answer: Answer[Any], estimate: float, bounds: Floats, values: Floats) -> None:
        arm, row = self.arm, answer.row
        low = -math.inf if arm.job.spec.inference.alternative == "less" else min(bounds[0], estimate)
        high = math.inf if arm.job.spec.inference.alternative == "greater" else max(bounds[1], estimate)
        row.estimate, row.low, row.high = (arm.metric.rounded(float(each) + 0.0) for each in (estimate, low, high))
        answer.resampled = answer.from_paths = True
        if self.keep:
            answer.replicates = values[None, shared_order(len(values), arm.seeds, "replicates")]

    def _columns(self, output: int) -> dict[str, Any]:
        job = self.arm.job
        columns = first_columns(job.spec.inference, self.arm.metric, self.arm.statistic.names[output], "residual")
        return columns | {"method": "backtest" if job.spec.inference.model else "series"}

    def _obstacle(self) -> Note | None:
        """Why no period can be forecast. A period's own distinct count is no obstacle, though it is to a resample."""
        arm, time = self.arm, self.arm.job.spec.sampling.time
        for term in arm.metric.terms:
            if isinstance(term, FixedTerm) and term.invalid:
                reason = (
                    f"{term.invalid} is taken over all the periods at once. For each one's own, put avg() round it."
                )
                return Note("invalid_bootstrap", reason=reason)
        if obstacle := arm.blocker_apart_from("invalid_bootstrap"):
            return obstacle
        if self._history.spelling is None and arm.sample.length > 2:
            reason = (
                f"The values of {time!r} keep to no regular calendar, so the coming periods have no dates. "
                "Give dates or evenly spaced numbers, such as date_trunc('day', ...) in a query."
            )
            return Note("invalid_design", reason=reason)
        return None

    def _limits(self, output: int) -> tuple[float, float]:
        """The values that the metric can take. As elsewhere, a mean keeps its values' sign, and a rate stays a rate."""
        metric, statistic = self.arm.metric, self._history.statistic
        low, high = metric.limits
        if metric.expression.bare and (own := statistic.estimators[0].limits(low, high)):
            return float(np.min(own[0])), float(np.max(own[1]))
        values = self._history.values[output]
        is_contrast = metric.numerators > 1 or math.isnan(metric.degree) or metric.family in ("regression", "other")
        if np.nanmin(values) < 0 or (is_contrast and not metric.whole_rows):
            return low, high
        of_counts = metric.divisors and metric.family == "mean" and not (statistic.columns % 1).any()
        return max(low, 0), min(high, 1) if of_counts and np.nanmax(values) <= 1 else high


def _within(values: Floats, limits: tuple[float, float], on_limits: Floats) -> tuple[Floats, Floats]:
    """The values cut to the limits, with at least the shares `on_limits` right on them; and those defined, in order."""
    ordered = np.sort(values)
    ordered = ordered[: np.searchsorted(ordered, np.nan)]
    lowest, highest = (int(share * len(ordered)) for share in on_limits)
    if not (lowest or highest or ordered[0] < limits[0] or ordered[-1] > limits[1]):
        return values, ordered
    floor = max(ordered[lowest - 1], limits[0]) if lowest else limits[0]
    ceiling = min(ordered[-highest], limits[1]) if highest else limits[1]
    values, ordered = (
        np.where(each <= floor, limits[0], np.where(each >= ceiling, limits[1], each)) for each in (values, ordered)
    )
    return values, ordered


def _ends(ordered: Floats, tail: float) -> Floats:
    beyond = max(int(tail * (len(ordered) + 1)) - 1, 0)
    return ordered[[beyond, -1 - beyond]]
