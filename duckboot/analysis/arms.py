"""One arm's data for one metric: what it holds, and what stands in the way of an interval."""

import hashlib
import math
from typing import Any

import numpy as np

from duckboot.analysis.evaluated import Evaluated
from duckboot.analysis.job import Job
from duckboot.analysis.pieces import Constant, Regression, Sums
from duckboot.analysis.samples import Sample, arranged
from duckboot.analysis.statistics import MetricStatistic
from duckboot.inference.distribution import Distribution
from duckboot.inference.flags import Note, noted
from duckboot.inference.summary import MetricSummary
from duckboot.metrics.plan import Metric
from duckboot.metrics.terms import FixedTerm, RowsTerm
from duckboot.resampling.winsorized import Winsorized
from duckboot.support.caching import cached_property


def used(job: Job, metric: Metric, sample: Sample) -> Sample:
    """The cells to resample. Those that the metric leaves out still count where the number of units matters."""
    spec = job.spec
    if spec.time or spec.future or spec.covariates or (spec.strata and not spec.variant) or metric.grows(job.evaluator):
        return sample
    counts = sample.numbers(metric.units)
    return sample if counts.all() else sample.where(counts > 0)


class Arm:
    """`sample` has the cells that are resampled, and `whole` all of the arm's."""

    def __init__(
        self,
        job: Job,
        metric: Metric,
        whole: Sample,
        sample: Sample,
        seed: tuple[int, ...],
        paired: bool = False,
        names: tuple[str, ...] | None = None,
    ) -> None:
        self.job, self.metric, self.whole, self.label = job, metric, whole, whole.label
        self.seed = (*seed, int.from_bytes(hashlib.blake2b((self.label or "").encode(), digest_size=8).digest()))
        self.rows, self.units = round(sample.total(metric.rows)), round(sample.total(metric.units))
        # With no row to use, SQL still has an answer, such as a count of 0.
        self.sample = arranged(job, sample if len(sample) else whole, [metric, *job.plan.covariates], paired)
        self.statistic = MetricStatistic(job, metric, self.sample, self.seed, names)
        self.covariates = [MetricStatistic(job, each, self.sample, self.seed) for each in job.plan.covariates]
        self.parts: dict[tuple[str, bool], Any] = {}  # its own resamples, for a control to use again
        if self.statistic.is_total:
            self.units = self.sample.units

    @cached_property
    def obstacle(self) -> Note | None:
        """Why there can be no interval, if there cannot."""
        statistic, sample, label, spec = self.statistic, self.sample, self.label, self.job.spec
        estimates = [statistic.estimate, *(each.estimate for each in self.covariates)]
        if not self.rows and not (statistic.is_total and np.isfinite(statistic.estimate).all()):
            return noted("no_data", label)
        if self.job.plan.mass and math.isnan(sample.total(self.job.plan.mass)):
            reason = (
                f"weight column {spec.weight!r} must hold a number of 0 or more. Mend those rows or leave them out."
            )
            return noted("not_finite", label, reason=reason)
        for piece in [*statistic.pieces, *(each.pieces[0] for each in self.covariates)]:
            if not _finite(piece):
                domain = piece.term.formula.domain if isinstance(piece, Sums) else None
                reason = domain or "they are NaN or infinite. Filter them out with isfinite."
                return noted("not_finite", label, reason=reason)
        if invalid := self._invalid():
            return noted("invalid_bootstrap", reason=invalid)
        if sample.units < 2 or self.units < 2:
            return noted("single_unit", label, subject="There is")
        if any(isinstance(piece, Winsorized) and piece.caps.erases for piece in statistic.pieces):
            return noted("erased_by_cap")
        if not all(np.isfinite(each).any() for each in estimates):
            failure = next((each.failure for each in statistic.evaluated if each.failure), None)
            return noted("undefined", label, reason=failure or "a denominator is zero, or a part of it has no rows.")
        if spec.time and not sample.numbers("_key").all():
            return noted("invalid_design", reason=f"Some rows have a NULL {spec.time!r}. Leave them out with where.")
        if sample.marked("_straddles"):
            reason = "Some units lie in several strata. Give each unit one stratum, such as its first; if units are "
            return noted("invalid_design", reason=reason + "numbered within strata, add the strata to unit.")
        if statistic.evaluated and spec.future and statistic.is_total:
            return noted("invalid_bootstrap", reason="future cannot scale this total. Write it with sum or count.")
        return None

    def _invalid(self) -> str | None:
        for term in self.metric.terms:
            if isinstance(term, FixedTerm) and term.invalid:
                return (
                    f"{term.invalid} hangs on which values happen to be in the sample, and no resample can add one, "
                    "so the bootstrap cannot bound it. Use a quantile or an average."
                )
            if isinstance(term, RowsTerm) and term.sql and (name := self.job.evaluator.macros.extreme_in(term.sql)):
                return (
                    f"This metric holds {name}, which resampled rows get wrong. If it counts distinct units, write it "
                    "out in place of the macro; otherwise use a quantile or an average."
                )
            if self.statistic.overcounted(term) is not None:
                return (
                    "count(DISTINCT ...) can be resampled only if each value lies within one unit, and here some "
                    "span several. Give the counted column as unit."
                )
        return None

    def hindrance(self, output: int, d: Distribution, summary: MetricSummary) -> Note | None:
        """Why one of the metric's outputs can have no interval, if it cannot."""
        piece, name = self.statistic.pieces[0], self.statistic.names[output]
        if isinstance(piece, Regression) and output and output not in piece.predictors:
            reason = f"{name} is constant, or follows from the predictors before it, so it was left out. Drop it."
            return noted("undefined", self.label, reason=reason)
        if summary.family == "regression" and summary.units == 1:
            return noted("single_unit", self.label, subject="This coefficient rests on")
        return self._invalid_by_replicates(d)

    def _invalid_by_replicates(self, d: Distribution) -> Note | None:
        """A metric that we cannot see into shows only in its replicates that it is an extreme or a distinct count.

        A resample holds the sample's largest value 63% of the time, and never a larger one.
        """
        if not self.statistic.evaluated or self.job.spec.time or d.constant or len(d.replicates) < 200:
            return None
        below, above = (d.ordered < d.estimate).mean(), (d.ordered > d.estimate).mean()
        if min(below, above) == 0 and (0.3 < max(below, above) < 0.42 or max(below, above) == 1):
            reason = "No resample passes the estimate, as with a maximum or a count of distinct values, so the "
            return noted(
                "invalid_bootstrap", reason=reason + "bootstrap cannot bound it. Use a quantile or an average."
            )
        return None


def _finite(piece: object) -> bool:
    if isinstance(piece, Sums):
        return bool(np.isfinite(piece.columns().sum()))
    if isinstance(piece, Evaluated):
        return piece.finite
    return not (isinstance(piece, Constant) and math.isinf(piece.number))
