"""The columns of `ci`."""

from dataclasses import dataclass, replace

import numpy as np

from duckboot.analysis.answers import Answers, first_columns
from duckboot.analysis.arms import Arm
from duckboot.analysis.job import Answer
from duckboot.analysis.resampled import Resampled
from duckboot.inference import auto
from duckboot.inference.curves import opened
from duckboot.inference.distribution import Distribution
from duckboot.inference.flags import noted
from duckboot.resampling.bootstrap import replicates
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats


@dataclass
class Intervals:
    arm: Arm
    _futures: Floats | None = None

    def begun(self, position: int, scheme: str) -> list[Answers[Interval]]:
        """For each output, rows with the estimates."""
        arm, outputs = self.arm, list[Answers[Interval]]()
        for name, estimate in zip(arm.statistic.names, arm.statistic.estimate, strict=True):
            columns = first_columns(arm.job, arm.metric, name, scheme)
            answers = Answers(
                [Answer(Interval(**columns), position, len(outputs), arm.statistic.is_total) for _ in estimate]
            )
            answers.set(n=arm.rows.astype(int), units=arm.units.astype(int))
            answers.set_figures(estimate=estimate)
            outputs.append(answers)
        return outputs

    def fill(self, answers: Answers[Interval], run: Resampled, output: int, valid: bool) -> bool:
        """Says whether the rows got an interval."""
        spec, [summary], [d] = self.arm.job.spec, run.summaries(output), run.alone(output)
        if spec.future:
            d = self._with_prediction_errors(run, d, output)
        answers.set_figures(estimate=d.estimate)
        answers.set(units=run.units(self.arm).astype(int))
        answers.keep(d.values[None])
        if not valid or not answers.usable(d, spec.tail):
            return False
        if d.constant:
            answers.set(std_error=0, bias=0)
        else:
            answers.set(std_error=d.spread, bias=-d.bias if spec.future else d.bias)
        if self._futures is not None:
            is_total = self.arm.statistic.is_total
            method, bounds = auto.prediction(d, self._futures[output], summary, spec.tail, spec.future or 0, is_total)
            answers.set(method=method)
            answers.keep((2 * d.estimate[:, None] - d.values)[None])
        elif spec.method == "auto":
            method, bounds = auto.interval(d, summary, spec.tail)
            answers.set(method=method)
        else:
            bounds = answers.named_curve(d, spec.method).bounds(spec.tail)
        answers.mark([noted("unbounded")], ~np.isfinite(bounds).all(axis=0))
        low, high = opened(bounds, spec.alternative)
        answers.set(low=low, high=high)
        return True

    def finish(self, outputs: list[Answers[Interval]]) -> None:
        metric = self.arm.metric
        for row in (answer.row for answers in outputs for answer in answers.each if metric.decimals is not None):
            row.estimate, row.low, row.high = map(metric.rounded, (row.estimate, row.low, row.high))

    def _with_prediction_errors(self, run: Resampled, d: Distribution, output: int) -> Distribution:
        """Each resample predicts a future resample of its own. The replicates become the estimate plus that error."""
        job = self.arm.job
        if self._futures is None:
            design = replace(run.parts[0].design, scale=1)
            self._futures = replicates(design, job.spec.resamples, lambda done: job.advance(0), job.spec.future)
        return replace(d, values=d.estimate[:, None] + d.values - self._futures[output])
