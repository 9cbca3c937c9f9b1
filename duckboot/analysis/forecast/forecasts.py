"""The rows of `forecast`, and those of `ci` when `future` counts the periods of a series."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.forecast.history import Calendars, History
from duckboot.analysis.forecast.paths import ForecastPaths, TooShort, draw_paths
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

_SHOWN = 60  # past periods that a plot shows at least


@dataclass
class SeriesAnalysis:
    """The forecast of one metric in one group. The replicates of different rows are joint as they are drawn."""

    arm: Arm
    position: int  # among the metrics
    calendars: Calendars
    keep: bool  # whether the rows keep their replicates

    def answers(self) -> list[Answers[Any]] | None:
        """Return the result's rows, or None if `future` must do without a forecast and resample blocks instead."""
        require_one_group(len(self.arm.units))
        outputs = range(len(self.arm.statistic.names))
        answers: list[Answer[Any]]
        if self.arm.job.spec.inference.periods:
            answers = [answer for output in outputs for answer in self._period_rows(output)]
        elif self.arm.arm_blocker or self.arm.metric.family == "regression":
            return None
        else:
            try:
                answers = [self._pooled_row(output) for output in outputs]
            except TooShort:
                return None
        rows = [Answers([answer]) for answer in answers]
        remarks = list(cautions.data_notes([self.arm]))
        for row in rows:
            row.add_group_notes(remarks)
        return rows

    @cached_property
    def _history(self) -> History:
        inference = self.arm.job.spec.inference
        return History.of(self.arm, self.calendars, inference.periods or inference.future or 0, inference.future or 1)

    def _period_rows(self, output: int) -> list[Answer[Forecast]]:
        """Return a row for each coming period. A series that cannot be forecast gets one row, which says why."""
        arm, refusal = self.arm, self._blocker()
        common = Answer(Forecast(**self._columns(output)), self.position, output)
        if not refusal:
            try:
                return self._rows_of_paths(common, draw_paths(arm, self._history, output, self.calendars))
            except TooShort as short:
                refusal = Note("short_series", reason=str(short))
        Answers([common]).add_notes([refusal])
        return [common]

    def _rows_of_paths(self, common: Answer[Forecast], forecast: ForecastPaths) -> list[Answer[Forecast]]:
        """Return a copy of the `common` row for each coming period, with its range. The first also holds the plot."""
        history, limits, row = self._history, self._limits(common.output), common.row
        assert history.format
        times, points = history.timeline.times, history.format.points
        forecast = replace(forecast, expected=np.clip(forecast.expected, *limits))
        on_limits = np.transpose([forecast.chances_at(limit) for limit in limits])
        is_count = history.is_total and not np.nansum(forecast.values % 1)
        Answers([common]).add_notes([*history.notes, *forecast.notes])

        answers = [
            replace(common, row=replace(row, period=period, flags=list(row.flags), notes=list(row.notes)))
            for period in history.format.write(times[history.coming])
        ]
        quartiles = np.full((len(answers), 2), np.nan)
        for answer, expected, values, shares, middle_half in zip(
            answers, forecast.expected, forecast.paths, on_limits, quartiles, strict=True
        ):
            self.arm.job.advance(0)
            if math.isnan(expected):
                answer.row.add(Note("undefined", reason="it has never had one on this weekday or at this hour."))
            else:
                ordered = self._fill(answer, expected, _cut_to_limits(values, limits, shares), is_count)
                middle_half[:] = _percentile_bounds(ordered, 0.25)

        shown = np.arange(history.timeline.past)[-max(4 * len(answers), _SHOWN) :]
        answers[0].fan = Fan(points(times[shown]), forecast.values[shown], points(times[history.coming]), quartiles.T)
        return answers

    def _pooled_row(self, output: int) -> Answer[Interval]:
        """Return the row of `future`: the range of the metric over all the coming periods' rows together."""
        arm, inference = self.arm, self.arm.job.spec.inference
        history = self._history.with_pseudo_values(output, inference.future or 1)
        forecast, limits = draw_paths(arm, history, output, self.calendars), self._limits(output)
        totals, counts = np.zeros(inference.resamples), np.full(inference.resamples, len(history.coming))
        expected = np.clip(forecast.expected, *limits)
        for values, is_past_limit in zip(forecast.paths, abs(forecast.expected - expected) > 0, strict=True):
            arm.job.advance(0)
            if is_past_limit:
                # A trend that has run below 0 must not cancel earlier periods. Cutting mere noise would add a bias.
                values = np.clip(values, *limits)
            if not history.is_total and (lacking := np.isnan(values)).any():
                values[lacking] = 0
                counts -= lacking
            totals += values
        if not counts.any():
            raise TooShort
        gap, gaps = self._pooling_gaps(history, output, counts.mean())
        estimate = np.clip(np.nanmean(expected) + gap, *limits)

        units = int(np.isfinite(forecast.values).sum())
        answer = Answer(Interval(**self._columns(output), n=int(arm.rows[0]), units=units), self.position, output)
        answer.follows_size = history.is_total
        Answers([answer]).add_notes([*history.notes, *forecast.notes])
        on_limits = np.array([replace(forecast, expected=expected).chances_at(limit).prod() for limit in limits])
        ordered = self._fill(answer, estimate, _cut_to_limits(totals / counts + gaps, limits, on_limits))
        answer.row.std_error, answer.row.bias = float(ordered.std()), float(ordered.mean() - estimate)
        return answer

    def _pooling_gaps(self, history: History, output: int, periods: float) -> tuple[float, Floats | float]:
        """Return how far the metric over so many periods should exceed the mean of their values, and its resamples.

        The gap is 0 for a total, and small for a ratio, whose values allow for their weights. A quantile has one since
        its periods differ in level. Overlapping stretches are worth 1.5 times as many as fit side by side
        (Meketon and Schmeiser, 1984).
        """
        values = history.values[output]
        known = np.isfinite(values).sum()
        length = min(round(periods), known // 4)
        gaps = history.pooling_gaps(output, length) if length > 1 else np.zeros(0)
        if len(gaps) < 2 or abs(gaps).max() <= 1e-11 * np.nanmax(abs(values)):  # no more than rounding leaves
            return 0, 0
        spread = gaps.std() * math.sqrt(length / periods * (known + periods) / (known - length))
        rng = self.arm.seeds.generator(Stream.POOLED_RESIDUALS)
        draws = rng.standard_t(1.5 * (known / length - 1), self.arm.job.spec.inference.resamples)
        return gaps.mean(), gaps.mean() + spread * draws

    def _fill(self, answer: Answer[Any], estimate: float, values: Floats, is_count: bool = False) -> Floats:
        """Give a row its estimate and the range of its resampled values. Return those that are defined, in order."""
        arm, inference, row = self.arm, self.arm.job.spec.inference, answer.row
        ordered = np.sort(values)
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
        bounds = _percentile_bounds(ordered, inference.tail)
        low, high = bounds.round() if is_count else bounds
        low = -math.inf if inference.alternative == "less" else min(low, estimate)
        high = math.inf if inference.alternative == "greater" else max(high, estimate)
        row.estimate, row.low, row.high = (arm.metric.rounded(float(figure) + 0.0) for figure in (estimate, low, high))
        answer.resampled = answer.from_paths = True
        if self.keep:  # they are drawn one noise model after another, so all groups shuffle them alike
            answer.replicates = values[None, shared_order(len(values), arm.seeds, "replicates")]
        return ordered

    def _columns(self, output: int) -> dict[str, Any]:
        job = self.arm.job
        columns = first_columns(job.spec.inference, self.arm.metric, self.arm.statistic.names[output], "residual")
        return columns | {"method": "backtest" if job.spec.inference.model else "series"}

    def _blocker(self) -> Note | None:
        """Return why no period can be forecast, or None. A distinct count blocks a resample, but not a forecast."""
        arm, time = self.arm, self.arm.job.spec.sampling.time
        for term in arm.metric.terms:
            if isinstance(term, FixedTerm) and term.invalid:
                reason = (
                    f"{term.invalid} is taken over all the periods at once. For each one's own, put avg() round it."
                )
                return Note("invalid_bootstrap", reason=reason)
        if blocker := arm.blocker_apart_from("invalid_bootstrap"):
            return blocker
        if self._history.format is None and arm.sample.length > 2:
            reason = (
                f"The values of {time!r} keep to no regular calendar, so the coming periods have no dates. "
                "Give dates or evenly spaced numbers, such as date_trunc('day', ...) in a query."
            )
            return Note("invalid_design", reason=reason)
        return None

    def _limits(self, output: int) -> tuple[float, float]:
        """Return the metric's least and greatest possible value. A mean keeps its values' sign; a rate stays a rate."""
        metric, statistic = self.arm.metric, self._history.statistic
        low, high = metric.limits
        if metric.expression.bare and (natural := statistic.estimators[0].limits(low, high)):
            return float(np.min(natural[0])), float(np.max(natural[1]))
        values = self._history.values[output]
        is_contrast = metric.numerators > 1 or math.isnan(metric.degree) or metric.family in ("regression", "other")
        if np.nanmin(values) < 0 or (is_contrast and not metric.whole_rows):
            return low, high
        of_counts = metric.divisors and metric.family == "mean" and not (statistic.columns % 1).any()
        is_rate = of_counts and np.nanmax(values) <= 1
        return max(low, 0), (min(high, 1) if is_rate else high)


def _cut_to_limits(values: Floats, limits: tuple[float, float], shares: Floats) -> Floats:
    """Return the resampled values cut to the metric's limits, with at least these shares of them right on each."""
    if shares.any():
        order = np.argsort(values)[: np.isfinite(values).sum()]
        lowest, highest = (shares * len(order)).astype(int)
        values[order[:lowest]], values[order[len(order) - highest :]] = limits
    return values.clip(*limits, out=values)


def _percentile_bounds(ordered: Floats, tail: float) -> Floats:
    """Return the two of the ordered values that leave a share `tail` beyond each."""
    beyond = max(int(tail * (len(ordered) + 1)) - 1, 0)
    return ordered[[beyond, -1 - beyond]]
