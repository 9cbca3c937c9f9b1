"""Direct standardisation: both arms reweighted to one mix of strata, so that a difference in mix is no lift."""

from dataclasses import replace

import numpy as np

from duckboot.analysis.job import Job
from duckboot.metrics.plan import Metric
from duckboot.notes import Note
from duckboot.resampling.batch import only_group
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers


def mantel_haenszel(variant: Floats, control: Floats) -> Floats:
    """Each stratum's weight, from the arms' sizes in it: the precision of the difference there."""
    return variant * control / (variant + control)


def standardised(
    job: Job, metric: Metric, pair: list[Sample], everyone: list[Sample]
) -> tuple[list[Sample], list[Note]]:
    """The pair within the strata that both have. Survey weights keep their own mix, that of `everyone`."""
    both = np.intersect1d(only_group(pair[0].strata), only_group(pair[1].strata))
    if not len(both):
        return pair, [Note("invalid_design", reason="No stratum holds both arms. Use coarser strata.")]

    def within(sample: Sample) -> tuple[Sample, Integers, Floats]:
        kept = sample.where(np.isin(sample.strata, both))
        places = np.searchsorted(both, only_group(kept.strata))
        column = job.plan.mass or (metric.units if kept.pooled and not metric.grows(job.evaluator) else None)
        sizes = np.bincount(
            places, only_group((kept.numbers(column) if column else kept.sizes) * kept.frequencies), len(both)
        )
        return kept, places, sizes.astype(float)

    arms = [within(each) for each in pair]
    if job.plan.mass:
        mix = np.sum([within(each)[2] for each in everyone], axis=0)
    else:
        mix = mantel_haenszel(arms[0][2], arms[1][2])
    standard = [
        replace(kept, factors=np.nan_to_num(mix / mix.sum() * own.sum() / own, posinf=0)[None, places])
        for kept, places, own in arms
    ]
    dropped = int(sum(each.units[0] for each in pair) - sum(each.units[0] for each in standard))
    return standard, [Note("dropped_strata", units=dropped)] if dropped else []
