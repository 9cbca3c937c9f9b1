"""A variant and its control, made comparable: the same mix of strata, the same caps and the same outputs."""

from dataclasses import dataclass, field, replace

import numpy as np

from duckboot.analysis.arms import Arm, used
from duckboot.analysis.job import Job
from duckboot.analysis.pieces import Pool, capped, pool
from duckboot.analysis.samples import Sample, together
from duckboot.analysis.strata import standardised
from duckboot.inference.flags import Note
from duckboot.metrics.plan import Metric
from duckboot.metrics.terms import Term
from duckboot.support.caching import cached_property


@dataclass(frozen=True)
class Pair:
    arms: list[Arm]
    notes: list[Note]
    others: Arm | None = None  # the rest of the group's units, where they count towards a cap


@dataclass
class Contestants:
    """All the arms of one group, for one metric."""

    job: Job
    metric: Metric
    samples: dict[str, Sample]
    seed: tuple[int, ...]
    _control: Arm | None = field(default=None, init=False)  # the last one, which the next variant may meet as it is

    @cached_property
    def _used(self) -> dict[str, Sample]:
        return {name: used(self.job, self.metric, sample) for name, sample in self.samples.items()}

    @cached_property
    def _everyone(self) -> Sample:
        return together(list(self._used.values()))

    @cached_property
    def _pools(self) -> dict[Term, Pool]:
        return {term: pool(self.job, term, self._everyone.points(term.points)) for term in capped(self.metric)}

    def pair(self, names: tuple[str, str], paired: bool, outputs: tuple[str, ...] | None = None) -> Pair:
        job, notes = self.job, list[Note]()
        samples = [self._used[name] for name in names]
        if job.spec.strata and all(map(len, samples)):
            samples, notes = standardised(job, self.metric, samples, list(self._used.values()))
        if self._pools:
            samples = [replace(each, caps=self._pools) for each in samples]

        def arm(position: int, outputs: tuple[str, ...] | None) -> Arm:
            whole, known = self.samples[names[position]], self._control
            if known and known.whole is whole and known.statistic.names == outputs and not paired:
                return known
            return Arm(job, self.metric, whole, samples[position], self.seed, paired, outputs)

        # A function names its outputs on the first arm in which it does not fail.
        variant = arm(0, outputs)
        failed = any(each.failure for each in variant.statistic.evaluated)
        control = arm(1, outputs if failed else variant.statistic.names)
        if variant.statistic.names != control.statistic.names:
            variant = arm(0, control.statistic.names)
        self._control = None if paired or job.spec.strata else control
        return Pair([variant, control], notes, self._others(samples, paired) if self._pools else None)

    def _others(self, samples: list[Sample], paired: bool) -> Arm | None:
        rest = self._everyone.where(~np.isin(self._everyone.index, together(samples).index))
        if not len(rest):
            return None
        return Arm(self.job, self.metric, rest, replace(rest, caps=self._pools), self.seed, paired)
