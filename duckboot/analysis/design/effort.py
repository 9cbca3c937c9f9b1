"""How many resamples a costly metric gets, when the request leaves that open."""

import math

from duckboot.analysis.design.batches import Batch
from duckboot.analysis.job import Job
from duckboot.metrics.plan import Metric

_FULL_GROUPS = 10  # past this many, the groups share the work of this many
# Ranks are rough below 2,000 resamples, and the cheap bootstrap gains next to nothing from more than 90.
_COUNTS = (5_000, 2_000, 90, 30)
_RANKED_COUNTS = (5_000, 2_000, 1_000, 500, 200)
_FEWEST_WITH_COVARIATES = 90  # since their coefficients are fitted to the replicates
_AT_EACH_LOOK = 500  # whatever its size, since looks pair their replicates, and a later one must move none before it
_BEYOND_A_BOUND = 5  # replicates, at the least, where the bounds are ranks


def fitted(job: Job, metric: Metric, batch: Batch) -> Job:
    """Return the job with the number of resamples that a metric can afford in the batch's one group.

    Only a costly metric gets fewer, and only if the user left the number open. It follows from sizes alone, never from
    the clock or from the other metrics, so a result can be repeated.
    """
    spec, inference = job.spec, job.spec.inference
    # A forecast's resamples are paths of a model, and never evaluate the metric.
    if not metric.costly or inference.resamples_given or inference.exact or spec.models_series:
        return job
    fewest_ranked = max(_RANKED_COUNTS[-1], math.ceil(round(_BEYOND_A_BOUND / inference.tail, 6)))
    if spec.population.sequential:
        return job.with_resamples(min(max(_AT_EACH_LOOK, fewest_ranked), inference.resamples))
    budget = spec.tuning.costly_work * min(1, _FULL_GROUPS / job.groups)
    affordable = budget / max(_work_of_one_resample(job, metric, batch), 1)
    if affordable >= inference.resamples:
        return job
    counts: tuple[int, ...] = _COUNTS
    fewest = _FEWEST_WITH_COVARIATES if metric.covariates else _COUNTS[-1]
    if spec.needs_ranks:
        counts, fewest = _RANKED_COUNTS, fewest_ranked
    chosen = max([fewest, *(count for count in counts if count <= affordable)])
    return job.with_resamples(min(chosen, inference.resamples))


def _work_of_one_resample(job: Job, metric: Metric, batch: Batch) -> float:
    """Return the cost, in rows copied, of resampling every arm once. A future sample is a second resample."""
    work = 0.0
    for sample in (*batch.samples.values(), *batch.rest.values()):
        arm_work = sum(term.work(sample, job.plan.rows) for term in metric.terms)
        work += arm_work * (1 + (job.spec.inference.future or 0) / max(sample.units[0], 1))
    return work
