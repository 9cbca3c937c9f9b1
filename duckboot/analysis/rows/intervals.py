"""The columns of `ci`."""

from dataclasses import dataclass

import numpy as np

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.resampled import Resampled
from duckboot.analysis.job import Answer
from duckboot.analysis.rows.answers import Answers, first_columns
from duckboot.inference import auto
from duckboot.inference.curves import open_one_side
from duckboot.inference.distribution import Distribution
from duckboot.notes import Note
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats


@dataclass
class Intervals:
    arm: Arm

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
        spec, d = self.arm.job.spec, self.distribution(run, output)
        answers.set_figures(estimate=d.estimate)
        answers.set(units=run.units(self.arm).astype(int))
        answers.keep(d.values[None])
        if not valid or not answers.usable(d, spec.inference.tail):
            return False
        if d.constant:
            answers.set(std_error=0, bias=0)
        else:
            answers.set(std_error=d.spread, bias=d.bias)
        bounds = self.bounds(answers, run, output, d)
        answers.mark([Note("unbounded")], ~np.isfinite(bounds).all(axis=0))
        low, high = open_one_side(bounds, spec.inference.alternative)
        answers.set(low=low, high=high)
        return True

    def distribution(self, run: Resampled, output: int) -> Distribution:
        return run.alone(output)[0]

    def bounds(self, answers: Answers[Interval], run: Resampled, output: int, d: Distribution) -> Floats:
        """Also names the method in the rows."""
        spec, [summary] = self.arm.job.spec, run.summaries(output)
        if spec.inference.method != "auto":
            return answers.named_curve(d, spec.inference.method).bounds(spec.inference.tail)
        method, bounds = auto.interval(d, summary, spec.inference.tail)
        answers.set(method=method)
        return bounds

    def finish(self, outputs: list[Answers[Interval]]) -> None:
        metric = self.arm.metric
        for row in (answer.row for answers in outputs for answer in answers.each if metric.decimals is not None):
            row.estimate, row.low, row.high = map(metric.rounded, (row.estimate, row.low, row.high))
