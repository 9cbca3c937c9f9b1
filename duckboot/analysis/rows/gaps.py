"""With `heterogeneity`: a segment's difference minus the other segments', and the same for the lift."""

import numpy as np

from duckboot.analysis.design.contrasts import Contrast, Labels, MetricArms
from duckboot.analysis.design.designs import scheme_for, shared
from duckboot.analysis.design.resampled import Resampled
from duckboot.analysis.job import Job
from duckboot.analysis.rows.answers import Answers
from duckboot.inference import auto, effects
from duckboot.inference.curves import p_value
from duckboot.inference.distribution import Distribution, MetricSummary
from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.resampling.batch import uniform_or_split
from duckboot.results.rows import Comparison
from duckboot.samples.sample import Sample


def add_gaps(
    outputs: list[Answers[Comparison]], own: Contrast, inside: MetricArms, rest: MetricArms, labels: Labels
) -> None:
    """`own` has the segment's arms as its row used them, which serve again unless units must be paired."""
    job, spec = inside.job, inside.job.spec
    samples = [side.samples[label] for side in (inside, rest) for label in labels]
    paired = _may_share_units(job, samples)
    if paired:
        own = inside.contrast(labels, paired)
    other = rest.contrast(labels, paired, own.arms[0].statistic.names)
    if any(arm.obstacle for arm in [*own.arms, *other.arms]):
        return
    run = Resampled.of(job, [own, other], scheme_for(job, own.arms, paired), paired, 0)
    for output, answers in enumerate(outputs):
        if answers.each[0].row.p_value is None:
            continue
        four, summaries = run.adjusted(output), run.summaries(output)
        if own.arms[0].statistic.is_total:
            answers.mark([Note("gap_of_total")])
        else:
            _add_gap(spec, answers, "gap", four.contrast(1, -1, -1, 1), summaries)
        # A lift has no bounds where its control may be zero.
        controls, resampled = four.estimate[1::2], four.replicates[1::2]
        steady = (np.sign(resampled) == np.sign(controls[..., None])).mean(axis=-1).min(axis=0)
        if uniform_or_split(controls.all(axis=0) & (steady > 1 - spec.inference.tail)):
            _add_gap(spec, answers, "lift_gap", effects.lift_distribution(four), summaries)


def _may_share_units(job: Job, samples: list[Sample]) -> bool:
    """The statement gives a rest buckets of its own only where no unit is in two segments or arms."""
    inside, rest = samples[0], samples[-1]
    if not job.spec.clusters or (
        rest.pooled and uniform_or_split(inside.buckets.max(axis=-1) != rest.buckets.max(axis=-1))
    ):
        return False
    return inside.pooled or bool(shared(job, samples))


def _add_gap(spec: Spec, answers: Answers[Comparison], name: str, d: Distribution, own: list[MetricSummary]) -> None:
    if not d.is_usable(spec.inference.tail):
        return
    curve = (
        auto.gap_curve(d, own, spec.inference.tail)
        if spec.inference.method == "auto"
        else answers.named_curve(d, spec.inference.method)
    )
    low, high = curve.bounds((1 - spec.inference.level) / 2)
    columns = {"": d.estimate, "_low": low, "_high": high, "_p_value": p_value(curve.tails(), "two-sided")}
    answers.set(True, **{name + ending: values for ending, values in columns.items()})
