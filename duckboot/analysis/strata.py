"""Direct standardisation: both arms reweighted to one mix of strata, so that a difference in mix is no lift."""

from dataclasses import replace

import numpy as np

from duckboot.analysis.job import Job
from duckboot.analysis.samples import Sample
from duckboot.inference.flags import Note, noted
from duckboot.metrics.plan import Metric
from duckboot.request.errors import counted
from duckboot.support.arrays import Floats, Integers


def mantel_haenszel(variant: Floats, control: Floats) -> Floats:
    """Each stratum's weight, from the arms' sizes in it: the precision of the difference there."""
    return variant * control / (variant + control)


def standardised(
    job: Job, metric: Metric, pair: list[Sample], everyone: list[Sample]
) -> tuple[list[Sample], list[Note]]:
    """The pair within the strata that both have. Survey weights keep their own mix, that of `everyone`."""
    both = np.intersect1d(*(each.numbers("_stratum") for each in pair))
    if not len(both):
        return pair, [noted("invalid_design", reason="No stratum holds both arms. Use coarser strata.")]

    def within(sample: Sample) -> tuple[Sample, Integers, Floats]:
        kept = sample.where(np.isin(sample.numbers("_stratum"), both))
        places = np.searchsorted(both, kept.numbers("_stratum"))
        column = metric.units if kept.pooled and not metric.grows(job.evaluator) else "_size"
        sizes = np.bincount(places, kept.numbers(job.plan.mass or column, 1) * kept.frequencies, len(both))
        return kept, places, sizes.astype(float)

    arms = [within(each) for each in pair]
    if job.plan.mass:
        mix = np.sum([within(each)[2] for each in everyone], axis=0)
    else:
        mix = mantel_haenszel(arms[0][2], arms[1][2])
    standard = [
        replace(kept, factors=np.nan_to_num(mix / mix.sum() * own.sum() / own, posinf=0)[places])
        for kept, places, own in arms
    ]
    dropped = sum(each.units for each in pair) - sum(each.units for each in standard)
    return standard, [noted("dropped_strata", count=counted(dropped, "unit"))] if dropped else []
