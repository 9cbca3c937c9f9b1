"""How many resamples a costly metric gets, when the request leaves that open.

The count follows from sizes alone, never from the clock or from the other metrics, so a result can be repeated.
"""

import math
from dataclasses import replace

from duckboot.analysis.design.batches import Batch
from duckboot.analysis.job import Job
from duckboot.metrics.plan import Metric

_WORK = 40_000_000  # rows, over all of a group's resamples: a second or two
_FULL_GROUPS = 10  # past this many, the groups share the work of this many

# Ranks are rough below 2,000 resamples, and the cheap bootstrap gains next to nothing from more than 90.
_COUNTS = (5_000, 2_000, 90, 30)
_RANKED_COUNTS = (5_000, 2_000, 1_000, 500, 200)
_AT_EACH_LOOK = 500  # whatever its size, since looks pair their replicates, and a later one must move none before it
_BEYOND_A_BOUND = 5  # replicates, at the least, where the bounds are ranks


def fitted(job: Job, metric: Metric, batch: Batch) -> Job:
    """The job, with the resamples that the metric gets in the batch's one group."""
    spec = job.spec
    # A forecast's resamples are paths of a model, and never evaluate the metric.
    if not metric.costly or spec.inference.resamples_given or spec.inference.exact or spec.models_series:
        return job
    ranked = max(200, math.ceil(round(_BEYOND_A_BOUND / spec.inference.tail, 6)))
    if spec.population.sequential:
        return with_resamples(job, min(max(_AT_EACH_LOOK, ranked), spec.inference.resamples))
    affordable = _WORK * min(1, _FULL_GROUPS / job.groups) / max(_work(job, metric, batch), 1)
    if affordable >= spec.inference.resamples:
        return job
    counts: tuple[int, ...] = _COUNTS
    fewest = 90 if metric.covariates else 30  # their coefficients are fitted to the replicates
    if spec.needs_ranks:
        counts, fewest = _RANKED_COUNTS, ranked
    count = max([fewest, *(each for each in counts if each <= affordable)])
    return with_resamples(job, min(count, spec.inference.resamples))


def with_resamples(job: Job, count: int) -> Job:
    return replace(job, spec=job.spec.changed(resamples=count))


def _work(job: Job, metric: Metric, batch: Batch) -> float:
    """Of one resample of every arm. A future sample is a second resample, of its own size."""
    work = 0.0
    for sample in (*batch.samples.values(), *batch.rest.values()):
        own = sum(term.work(sample, job.plan.rows) for term in metric.terms)
        work += own * (1 + (job.spec.inference.future or 0) / max(sample.units[0], 1))
    return work
