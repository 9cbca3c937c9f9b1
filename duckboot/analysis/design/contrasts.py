"""The arms that a result row is about: one for `ci`, and for `compare` two that have been made comparable.

Comparable arms have the same mix of strata, the same caps and the same outputs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from duckboot.analysis.design.arms import Arm, used
from duckboot.analysis.design.strata import standardised
from duckboot.analysis.job import Job
from duckboot.metrics.plan import Metric
from duckboot.metrics.terms import Term
from duckboot.notes import Note
from duckboot.resampling.seeds import Seeds
from duckboot.samples.sample import Sample, combine_arms
from duckboot.support.caching import cached_property

Labels = tuple[str | None, ...]  # a variant's and its control's, or None alone


@dataclass(frozen=True)
class Contrast:
    arms: list[Arm]
    notes: list[Note]
    others: Arm | None = None  # the rest of the group's units, where they count towards a cap


@dataclass
class MetricArms:
    """All the arms of a batch of groups, for one metric."""

    job: Job
    metric: Metric
    samples: Mapping[str | None, Sample]
    seeds: Seeds
    _control: Arm | None = field(default=None, init=False)  # the last one, which the next variant may meet as it is

    def contrast(self, labels: Labels, keyed: bool, outputs: tuple[str, ...] | None = None) -> Contrast:
        """`keyed` keeps each unit's cell apart. `outputs` are the names that a function's values must have."""
        job, notes = self.job, list[Note]()
        samples = [self._used[label] for label in labels]
        if len(labels) == 1:
            return Contrast([Arm(job, self.metric, self.samples[None], samples[0], self.seeds, keyed)], notes)
        if job.spec.sampling.strata and all(each.length for each in samples):
            samples, notes = standardised(job, self.metric, samples, list(self._used.values()))
        if self._common:
            samples = [replace(each, common=self._common) for each in samples]

        def arm(position: int, outputs: tuple[str, ...] | None) -> Arm:
            whole, known = self.samples[labels[position]], self._control
            if known and known.whole is whole and known.statistic.names == outputs and not keyed:
                return known
            return Arm(job, self.metric, whole, samples[position], self.seeds, keyed, outputs)

        # A function names its outputs on the first arm in which it does not fail.
        variant = arm(0, outputs)
        control = arm(1, outputs if variant.statistic.failure else variant.statistic.names)
        if variant.statistic.names != control.statistic.names:
            variant = arm(0, control.statistic.names)
        self._control = None if keyed or job.spec.sampling.strata else control
        return Contrast([variant, control], notes, self._others(samples, keyed) if self._common else None)

    @cached_property
    def _used(self) -> dict[str | None, Sample]:
        return {label: used(self.job, self.metric, sample) for label, sample in self.samples.items()}

    @cached_property
    def _everyone(self) -> Sample:
        return combine_arms(list(self._used.values()))

    @cached_property
    def _common(self) -> dict[Term, object]:
        found = ((term, term.common(lambda: self._everyone, self.job.spec)) for term in self.metric.terms)
        return {term: common for term, common in found if common is not None}

    def _others(self, samples: list[Sample], keyed: bool) -> Arm | None:
        rest = self._everyone.where(~np.isin(self._everyone.index, combine_arms(samples).index))
        if not rest.length:
            return None
        return Arm(self.job, self.metric, rest, replace(rest, common=self._common), self.seeds, keyed)
