"""One group's rows of `ci`."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from duckboot.analysis import cautions
from duckboot.analysis.arms import Arm, used
from duckboot.analysis.designs import resampled, scheme_for
from duckboot.analysis.job import Answer, Group, Job
from duckboot.analysis.samples import Cells, whole
from duckboot.analysis.summaries import summaries
from duckboot.inference import auto, flags, methods
from duckboot.inference.distribution import Distribution, Joint
from duckboot.inference.flags import Evidence, Note, noted
from duckboot.metrics.plan import Metric
from duckboot.resampling.bootstrap import replicates
from duckboot.results.rows import Comparison, Interval
from duckboot.support.arrays import Floats


def intervals(job: Job, group: int, cells: Cells) -> Group:
    sample = whole(job, cells, np.arange(len(cells[job.plan.rows])))
    answers = []
    for position, metric in enumerate(job.plan.metrics):
        arm = Arm(job, metric, sample, used(job, metric, sample), (job.spec.seed, group))
        for answer in _answers(job, arm, position):
            row = answer.row
            row.estimate, row.low, row.high = map(metric.rounded, (row.estimate, row.low, row.high))
            answers.append(answer)
    return Group(answers)


def common(job: Job, metric: Metric, output: str, scheme: str) -> dict[str, Any]:
    """The columns that any row starts with. One that gets no interval keeps the plainest method's name."""
    spec = job.spec
    return {
        "metric": f"{metric.name}.{output}" if output else metric.name,
        "method": "percentile" if spec.method == "auto" else spec.method,
        "scheme": scheme,
        "level": spec.level,
        "resamples": spec.resamples,
        "seed": spec.seed,
    }


def figure(value: Any) -> float | None:
    return float(value) + 0.0 if math.isfinite(value) else None


def mark(row: Interval | Comparison, notes: Iterable[Note]) -> None:
    for code, note in notes:
        if code:
            row.flag(code, note)
        else:
            row.remark(note)


def usable(row: Interval | Comparison, d: Distribution, tail: float) -> bool:
    """Notes undefined resamples, and says whether enough are left."""
    if not math.isfinite(d.estimate):
        row.flag(*noted("undefined", reason="this value cannot be worked out from these rows."))
        return False
    if math.isinf(d.spread):
        row.flag("not_finite", "The values are too large to square. Scale them down.")
        return False
    if len(d.replicates) < d.resamples:
        row.flag(*noted("undefined_resamples", share=1 - len(d.replicates) / d.resamples))
    return len(d.replicates) > 1 and (len(d.replicates) + 1) * tail > 1


def chosen_curve(row: Interval | Comparison, d: Distribution, method: str) -> methods.Curve:
    """The textbook method that the user named."""
    if d.constant:
        return methods.constant(d)
    if method == "studentized" and not (d.error and math.isfinite(d.error)):
        row.flag(*noted("method_changed"))
        row.method = method = "bca"
    return methods.METHODS[method](d)


def _answers(job: Job, arm: Arm, position: int) -> list[Answer[Interval]]:
    spec, metric, scheme = job.spec, arm.metric, scheme_for(job, [arm])
    answers: list[Answer[Interval]] = []
    for name, estimate in zip(arm.statistic.names, arm.statistic.estimate, strict=True):
        row = Interval(**common(job, metric, name, scheme), estimate=figure(estimate), n=arm.rows, units=arm.units)
        mark(row, [*filter(None, [arm.obstacle]), *cautions.of_arms([arm])])
        answers.append(Answer(row, position))
    share = 1 / len(job.plan.metrics)
    if arm.obstacle:
        job.advance(share)
        return answers
    wanted = auto.studentizes(metric.family, scheme) if spec.method == "auto" else spec.method == "studentized"
    run = resampled(job, [arm], scheme, False, wanted and metric.smooth, share)
    described = summaries(arm, run.parts[0], scheme)
    joint, futures = _with_prediction_errors(job, run.joint) if spec.future else (run.joint, None)
    for output, answer in enumerate(answers):
        row, d, summary = answer.row, joint.scalar(output), described[output]
        row.block_length, row.estimate = run.block_length, figure(d.estimate)
        answer.replicates = joint.replicates[output : output + 1]
        alone = run.joint.scalar(output) if spec.future else d
        if arm.statistic.is_total:
            row.units += round(run.parts[0].layout.empty) * (not spec.strata)
        hindrance = arm.hindrance(output, alone, summary)
        mark(row, [*filter(None, [hindrance]), *run.notes])
        if hindrance or not run.valid or not usable(row, d, spec.tail):
            continue
        row.std_error, row.bias = (0, 0) if d.constant else (d.spread, float(d.replicates.mean() - d.estimate))
        if futures is not None:
            row.method, bounds = auto.prediction(
                d, futures[output], summary, spec.tail, spec.future or 0, arm.statistic.is_total
            )
            answer.replicates, row.bias = 2 * d.estimate - answer.replicates, -row.bias
        elif spec.method == "auto":
            row.method, bounds = auto.interval(d, summary, spec.tail)
        else:
            bounds = chosen_curve(row, d, spec.method).bounds(spec.tail)
        if not all(map(math.isfinite, bounds)):
            row.flag(*noted("unbounded"))
        row.low, row.high = methods.opened(*bounds, spec.alternative)
        mark(row, flags.raised(Evidence(alone, summary, row.units, spec.tail), None))
        if scheme == "poisson":
            mark(row, cautions.of_total([arm], [d.spread]))
    return answers


def _with_prediction_errors(job: Job, joint: Joint) -> tuple[Joint, Floats]:
    """Each resample foretells a future resample of its own. The replicates become the estimate plus that error."""
    design = replace(joint.parts[0].design, scale=1)
    futures = replicates(design, job.spec.resamples, lambda done: job.advance(0), job.spec.future or 0)
    return replace(joint, replicates=joint.estimate[:, None] + joint.replicates - futures), futures
