"""Whether units are dates, and whether arms are periods."""

from itertools import pairwise

import numpy as np

from duckboot.analysis import labels
from duckboot.analysis.samples import Sample
from duckboot.compiler.calendars import is_named_date
from duckboot.spec import Spec


def dated(spec: Spec, sample: Sample) -> bool:
    """Whether `unit` is a date, by its type or by its name."""
    if len(spec.unit) != 1:
        return False
    return is_named_date(spec.unit[0]) or sample.dated


def are_periods(spec: Spec, samples: list[Sample]) -> bool:
    """Whether the arms are stretches of time, by their labels or because their dates do not overlap."""
    if spec.against == "previous" or all(labels.looks_like_period(each.label or "") for each in samples):
        return True
    if not all(each.dated for each in samples):
        return False
    moments = [each.numbers("_moment") for each in samples]
    ranges = sorted((np.fmin.reduce(each), np.fmax.reduce(each)) for each in moments)
    return all(earlier[1] < later[0] for earlier, later in pairwise(ranges))


def randomised(spec: Spec, samples: list[Sample]) -> bool:
    """Whether chance is taken to have dealt the units to the arms."""
    return spec.split != "any" and (spec.split is not None or not are_periods(spec, samples))
