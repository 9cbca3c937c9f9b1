"""The arms that a result row is about: one for `ci`, and for `compare` two that have been made comparable.

Comparable arms have the same mix of strata, the same caps and the same outputs.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from duckboot.analysis.design.arms import Arm, cells_to_resample
from duckboot.analysis.job import Job
from duckboot.metrics.estimators.terms import Term
from duckboot.metrics.plan import Metric
from duckboot.notes import Note
from duckboot.resampling.batch import only_group
from duckboot.resampling.seeds import Seeds
from duckboot.samples.sample import Sample, combine_arms
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property
from duckboot.support.records import record

ArmLabels = tuple[str | None, ...]  # a variant's label and its control's, or None alone
T = TypeVar("T")


class Memo:
    """A cache of work on arms, so that a control which meets several variants is resampled only once.

    Each result is dropped along with its subject, so the variants' resamples do not pile up.
    """

    def __init__(self) -> None:
        self._results: WeakKeyDictionary[Any, dict[Hashable, Any]] = WeakKeyDictionary()

    def has(self, subject: object, key: Hashable) -> bool:
        return key in self._results.get(subject, ())

    def recall(self, subject: object, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result that is kept for this subject and key, which is computed on the first call."""
        results = self._results.setdefault(subject, {})
        if key not in results:
            results[key] = compute()
        result: T = results[key]
        return result


@record
class Contrast:
    """The arms of one result row, variant first, with the notes of what it took to make them comparable."""

    arms: list[Arm]
    notes: list[Note]
    others: Arm | None = None  # the rest of the group's units, where they count towards a cap
    memo: Memo = field(default_factory=Memo)  # shared with the metric's other contrasts

    @property
    def all_arms(self) -> list[Arm]:
        """Return the arms that a resample must draw, which include any `others`."""
        return [*self.arms, self.others] if self.others else self.arms


@dataclass
class MetricArms:
    """All the arms of a batch of groups, for one metric, from which each contrast is made."""

    job: Job
    metric: Metric
    samples: Mapping[str | None, Sample]
    seeds: Seeds
    _control: Arm | None = field(default=None, init=False)  # the last one, which the next variant may meet as it is
    _memo: Memo = field(default_factory=Memo, init=False)

    def contrast(self, labels: ArmLabels, keyed: bool, outputs: tuple[str, ...] | None = None) -> Contrast:
        """Return the arms with these labels, with one mix of strata, the same caps and the same outputs.

        `keyed` keeps each unit's cell apart. `outputs` are the names that a Python function's values must have.

        `labels` is a variant and its control, or just None for `ci`. Cells must be `keyed` where the arms share units,
        so that a unit can get one weight in both. The control is kept for the next variant, so that it is resampled
        only once.
        """
        job, notes = self.job, list[Note]()
        samples = [self._resampled_cells[label] for label in labels]
        if len(labels) == 1:
            return Contrast([Arm(job, self.metric, self.samples[None], samples[0], self.seeds, keyed)], notes)
        if job.study.is_stratified and all(sample.length for sample in samples):
            samples, notes = _standardise(job, self.metric, samples, list(self._resampled_cells.values()))
        if self._common:
            samples = [replace(sample, common=self._common) for sample in samples]

        def make_arm(position: int, outputs: tuple[str, ...] | None) -> Arm:
            whole, known = self.samples[labels[position]], self._control
            if known and known.whole is whole and known.statistic.names == outputs and not keyed:
                return known
            return Arm(job, self.metric, whole, samples[position], self.seeds, keyed, outputs)

        # A function names its outputs on the first arm in which it does not fail.
        variant = make_arm(0, outputs)
        control = make_arm(1, outputs if variant.statistic.failure else variant.statistic.names)
        if variant.statistic.names != control.statistic.names:
            variant = make_arm(0, control.statistic.names)
        # A control that was reweighted or matched to this variant would not suit the next.
        self._control = None if keyed or job.study.is_stratified else control
        others = self._other_units(samples, keyed) if self._common else None
        return Contrast([variant, control], notes, others, self._memo)

    @cached_property
    def _resampled_cells(self) -> dict[str | None, Sample]:
        return {label: cells_to_resample(self.job, self.metric, sample) for label, sample in self.samples.items()}

    @cached_property
    def _everyone(self) -> Sample:
        return combine_arms(list(self._resampled_cells.values()))

    @cached_property
    def _common(self) -> dict[Term, object]:
        """Return what the arms must share, such as a cap, for each of the metric's terms that has such a thing."""
        by_term = [
            (term, term.common(lambda: self._everyone, self.job.estimator_options)) for term in self.metric.terms
        ]
        return {term: common for term, common in by_term if common is not None}

    def _other_units(self, samples: list[Sample], keyed: bool) -> Arm | None:
        """Return the group's units outside these samples as one arm, since they too set a cap; None if it has none."""
        rest = self._everyone.where(~np.isin(self._everyone.index, combine_arms(samples).index))
        if not rest.length:
            return None
        return Arm(self.job, self.metric, rest, replace(rest, common=self._common), self.seeds, keyed)


def _standardise(
    job: Job, metric: Metric, pair: list[Sample], everyone: list[Sample]
) -> tuple[list[Sample], list[Note]]:
    """Return two arms reweighted to one mix of the strata that both have, so that a difference in mix is no lift.

    This is direct standardisation. A stratum weighs as the precision of the difference in it (Mantel and Haenszel
    1959), but survey weights keep their own mix, which is that of `everyone`. A note counts any units left out.
    """
    strata = np.intersect1d(only_group(pair[0].strata), only_group(pair[1].strata))
    if not len(strata):
        return pair, [Note("invalid_design", reason="No stratum holds both arms. Use coarser strata.")]

    def within_strata(sample: Sample) -> tuple[Sample, Integers, Floats]:
        """Return the sample's part in the common strata, each cell's place among those, and each stratum's size."""
        kept = sample.where(np.isin(sample.strata, strata))
        places = np.searchsorted(strata, only_group(kept.strata))
        column = job.plan.mass or (metric.units if kept.pooled and not metric.grows(job.evaluator) else None)
        cell_sizes = kept.numbers(column) if column else kept.sizes
        return kept, places, np.bincount(places, only_group(cell_sizes * kept.frequencies), len(strata)).astype(float)

    arms = [within_strata(sample) for sample in pair]
    if job.plan.mass:
        mix = np.sum([within_strata(sample)[2] for sample in everyone], axis=0)
    else:
        variant_sizes, control_sizes = (sizes for _, _, sizes in arms)
        mix = variant_sizes * control_sizes / (variant_sizes + control_sizes)
    reweighted = [
        replace(kept, factors=np.nan_to_num(mix / mix.sum() * sizes.sum() / sizes, posinf=0)[None, places])
        for kept, places, sizes in arms
    ]
    dropped = int(sum(sample.units[0] for sample in pair) - sum(sample.units[0] for sample in reweighted))
    return reweighted, [Note("dropped_strata", units=dropped)] if dropped else []
