"""The columns of `ci` when `future` asks for the range over a new sample of units, or of blocks of periods."""

from dataclasses import dataclass, replace

from duckboot.analysis.design.resampled import Resampled
from duckboot.analysis.rows.answers import Answers
from duckboot.analysis.rows.intervals import Intervals
from duckboot.inference.auto import prediction_interval
from duckboot.inference.distribution import Distribution
from duckboot.notes import Note
from duckboot.resampling.bootstrap import draw_replicates
from duckboot.results.rows import Interval
from duckboot.support.arrays import Floats


@dataclass
class FutureUnits(Intervals):
    _futures: Floats | None = None

    def distribution(self, run: Resampled, output: int) -> Distribution:
        """Each resample predicts a future resample of its own. The replicates become the estimate plus that error."""
        job, d = self.arm.job, super().distribution(run, output)
        if self._futures is None:
            design = replace(run.parts[0].design, scale=1)
            self._futures = draw_replicates(
                design, job.spec.inference.resamples, lambda done: job.advance(0), job.spec.inference.future
            )
        return replace(d, values=d.estimate[:, None] + d.values - self._futures[output])

    def bounds(self, answers: Answers[Interval], run: Resampled, output: int, d: Distribution) -> Floats:
        spec, [summary] = self.arm.job.spec, run.summaries(output)
        assert self._futures is not None and spec.inference.future
        is_total = self.arm.statistic.is_total
        method, bounds = prediction_interval(
            d, self._futures[output], summary, spec.inference.tail, spec.inference.future, is_total
        )
        answers.set(method=method, bias=0 if d.constant else -d.bias)
        answers.mark([Note("assumed_stable")], spec.models_series)
        answers.keep((2 * d.estimate[:, None] - d.values)[None])
        return bounds
