"""Whether units are dates, and whether arms are periods."""

from itertools import pairwise

import numpy as np

from duckboot.analysis.design import labels
from duckboot.cells.calendars import is_named_date
from duckboot.request.spec import Spec
from duckboot.resampling.batch import only_group
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats


def dated(spec: Spec, sample: Sample) -> bool:
    """Whether `unit` is a date, by its type or by its name."""
    if len(spec.sampling.unit) != 1:
        return False
    return is_named_date(spec.sampling.unit[0]) or sample.dated


def are_periods(spec: Spec, samples: list[Sample]) -> bool:
    """Whether the arms are stretches of time, by their labels or because their dates do not overlap."""
    if spec.decision.against == "previous" or all(labels.looks_like_period(each.label or "") for each in samples):
        return True
    if not all(each.dated for each in samples):
        return False
    moments = [only_group(each.moments) for each in samples]
    ranges = sorted((np.fmin.reduce(each), np.fmax.reduce(each)) for each in moments)
    return all(earlier[1] < later[0] for earlier, later in pairwise(ranges))


def randomised(spec: Spec, samples: list[Sample]) -> bool:
    """Whether chance is taken to have dealt the units to the arms."""
    return spec.decision.split != "any" and (spec.decision.split is not None or not are_periods(spec, samples))


def arms_of(sample: Sample) -> list[Sample]:
    """All the arms of a sample's group, with nothing but their cells and labels."""
    cells, found = sample.cells, []
    assert cells.arms is not None
    [group] = only_group(sample.groups[:, None])
    start, stop = cells.offsets[group : group + 2]
    for code, label in enumerate(cells.labels):
        index = start + np.flatnonzero(cells.arms[start:stop] == code)
        if label is not None and len(index):
            found.append(Sample(cells, sample.groups, index[None], np.ones((1, len(index))), label))
    return found


def moments_of_other_arms(spec: Spec, samples: list[Sample]) -> Floats:
    """None where chance dealt the periods to the arms, since an arm's total is then one over them all."""
    arms = arms_of(samples[0]) if spec.population.variant else []
    if not arms or randomised(spec, arms):
        return np.zeros(0)
    own = {each.label for each in samples}
    return np.concatenate([[], *(only_group(each.moments) for each in arms if each.label not in own)])


def are_shared(spec: Spec, samples: list[Sample]) -> bool:
    """Whether the units are periods that recur among the arms, so that their counts say nothing of the split."""
    if not (samples and (spec.sampling.time or dated(spec, samples[0]))):
        return False
    keys = np.concatenate([only_group(each.keys) for each in samples])
    return len(np.unique(keys)) < len(keys)
