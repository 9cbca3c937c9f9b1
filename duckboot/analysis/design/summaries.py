"""What an arm's cells say of its metric: its range, whether it has two values, and what its units are worth."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.designs import Part
from duckboot.analysis.design.outcomes import Outcomes, two_valued
from duckboot.inference import formulas
from duckboot.inference.distribution import MetricSummary, QuantileSummary
from duckboot.inference.events import Events
from duckboot.metrics.aggregates.quantiles import Quantile
from duckboot.metrics.terms import Trials
from duckboot.resampling.batch import uniform_or_split
from duckboot.resampling.bootstrap import Bootstrap
from duckboot.resampling.design import Member
from duckboot.resampling.linearisation import EffectiveSize
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

_IN_A_TAIL = 20  # units beyond a quantile that it takes to show how alike their values are


def summaries(arm: Arm, part: Part, scheme: str, bootstrap: Callable[[Part], Bootstrap]) -> list[MetricSummary]:
    """One for each of the metric's outputs. Only a metric that we cannot see into needs its `bootstrap` for this."""
    return _Summariser(arm, part, scheme, bootstrap).summaries()


@dataclass
class _Summariser:
    arm: Arm
    part: Part
    scheme: str
    bootstrap: Callable[[Part], Bootstrap]

    def summaries(self) -> list[MetricSummary]:
        arm, statistic, sample = self.arm, self.arm.statistic, self.arm.sample
        common = partial(
            MetricSummary,
            family=arm.metric.family,
            scheme=self.scheme,
            seeds=arm.seeds,
            cell_size=sample.units / sample.frequencies.sum(axis=-1),
            limits=self._limits(),
            contrast=self._contrast,
            has_pole=arm.metric.has_pole,
            signed=np.zeros(len(arm.units), bool) | (bool(arm.job.spec.population.variant) and self._signed()),
            events=self._events,
            labels=self._labels,
            quantiles=tuple(self._quantile(each) for each in statistic.quantiles),
            by_rank=arm.metric.family == "quantile"
            and self.scheme == "multinomial"
            and not arm.job.spec.inference.smooth,
        )
        worths = [arm.units] if statistic.has_independent_quantiles else [self._worth(size) for size in self._sizes]
        return [common(units=units, nonzero=self._nonzero(units)) for units in worths]

    @cached_property
    def _member(self) -> Member:
        return next(each for each in self.part.design.members if each.statistic is self.arm.statistic)

    @property
    def _values(self) -> slice:
        return self.part.linearisation.values_of(self._member)

    @cached_property
    def _sizes(self) -> list[EffectiveSize]:
        return self.part.linearisation.sizes[self._values]

    @property
    def _empty(self) -> float:
        """The units or periods without a cell, which count only towards a total."""
        return self.part.empty if self.arm.statistic.is_total else 0

    def _worth(self, size: EffectiveSize) -> Floats:
        """In units, where the design counts its rows, which may be buckets or whole strata."""
        sample = self.arm.sample
        if not sample.pooled:
            return size.units + self._empty
        sizes = sample.sizes * (sample.frequencies > 0)
        return np.minimum(self.arm.units, size.units * np.vecdot(sizes, sizes) / sizes.sum(axis=-1))

    @cached_property
    def _outcomes(self) -> Outcomes | None:
        """Each cell's own value, for a metric that averages them."""
        statistic = self.arm.statistic
        if self.arm.metric.family != "mean" or len(statistic.masses) > 1:
            return None
        return Outcomes.of(statistic, self._empty)

    @cached_property
    def _contrast(self) -> bool:
        if self.arm.metric.family != "mean":
            return False
        return self._outcomes is None or self.arm.metric.numerators > 1 or self._outcomes.two_sided

    @cached_property
    def _events(self) -> Events | None:
        arm, statistic, outcomes, spec = self.arm, self.arm.statistic, self._outcomes, self.arm.job.spec
        if self._trials:
            return self._events_of_share(self._trials)
        open_ended = statistic.is_total and self.scheme == "poisson"
        found = outcomes and two_valued(statistic, outcomes, open_ended, self._contrast)
        if not found or (
            spec.inference.future and (spec.sampling.time or (statistic.is_total and uniform_or_split(found.low != 0)))
        ):
            return None
        size, design = self._sizes[0], self.part.design
        share, trials = found.events / found.trials, self._worth(size)
        one_trial = np.square(found.high - found.low) * share * (1 if open_ended else 1 - share)
        plain = (abs(size.units - design.units) <= 1e-9 * design.units) & (
            len(design.strata) == 1 and not design.series
        )
        measured = (one_trial > 0) & ~plain
        if measured.any() and not (arm.sample.pooled or spec.inference.future):
            influence, counts = self.part.linearisation.influence
            variance = np.vecdot(influence[self._values.start] ** 2, counts) * (1 - (not open_ended) / found.trials)
            doubt = formulas.variance_doubt(found.trials, size.degrees_of_freedom)
            seen = np.minimum(self._unlike(found), found.trials)
            trials = np.where(measured, formulas.effective_trials(trials, variance / one_trial, seen, doubt), trials)
        return replace(found, events=share * trials, trials=trials)

    @cached_property
    def _trials(self) -> Trials | None:
        is_plain = self.arm.metric.expression.bare and not self.arm.job.spec.inference.future
        return self.arm.statistic.estimators[0].trials() if is_plain else None

    def _events_of_share(self, own: Trials) -> Events:
        """The trials that would give the share as precisely. With few events that leans on the metric's own count."""
        share, size = self.arm.statistic.estimate[0], self._sizes[0]
        trials = self._worth(size) * own.portion
        if 0 < share[0] < 1:
            influence, counts = self.part.linearisation.influence
            observed = np.vecdot(influence[self._values.start] ** 2, counts) / (share * (1 - share))
            doubt = formulas.variance_doubt(self.arm.units, size.degrees_of_freedom)
            trials = formulas.effective_trials(trials, observed, own.rarer, doubt)
        return Events(share * trials, trials, low=np.zeros(1), high=np.ones(1), mass=np.ones(1))

    def _unlike(self, events: Events) -> Floats:
        """The units that have the rarer outcome, as counted."""
        outcomes = self._outcomes
        assert outcomes
        if self.arm.sample.pooled:
            return events.rarer
        is_high = abs(outcomes.values.T - events.high) < abs(outcomes.values.T - events.low)
        high = np.vecdot(is_high.T, outcomes.frequencies)
        return high if events.open_ended else np.minimum(high, outcomes.frequencies.sum(axis=-1) - high)

    def _nonzero(self, units: Floats) -> Floats:
        arm, statistic = self.arm, self.arm.statistic
        if self._trials:
            return np.array([math.inf if self._trials.is_certain else self._trials.rarer])
        if self._events:
            return np.minimum(self._events.rarer, self._unlike(self._events))
        if self._labels:
            return np.array([min(self._labels)])
        if arm.metric.family == "mean":
            return self._worth_of_present(statistic.columns != 0, units)
        present = statistic.estimators[0].nonzero()
        return np.full(len(units), math.inf) if present is None else self._worth_of_present(present[None], units)

    def _worth_of_present(self, present: NDArray[np.bool_], units: Floats) -> Floats:
        """`present` says which cells add to each of some sums. The scarcest of those counts."""
        arm, statistic, frequencies = self.arm, self.arm.statistic, self.arm.sample.frequencies
        fewest = np.vecdot(present, frequencies).min(axis=0)
        everywhere = (fewest == frequencies.sum(axis=-1)) & (not self.part.empty)
        if everywhere.all():
            return arm.units
        # Units that are worth fewer have as many fewer events. One that adds to no sum is not among them.
        whole = np.vecdot((statistic.masses > 0).any(axis=0), frequencies) + self._empty
        scale = np.ones(len(units)) if self._contrast or arm.sample.pooled else np.minimum(units / whole, 1)
        if len(statistic.masses) == 1:
            # Events may lie among the light units, and leave the heavy ones with next to none.
            masses = statistic.masses[0] * frequencies
            by_mass = units * np.vecdot(present, masses).min(axis=0) / masses.sum(axis=-1) / np.maximum(fewest, 1)
            scale = np.where(scale < 1 - 1e-9, np.minimum(scale, by_mass), scale)
        if (series := self.part.design.series) and fewest < 0.8 * whole:
            scale = scale * series.periods / self.part.design.units
        return np.where(everywhere, arm.units, np.where(fewest < whole, fewest * scale, np.maximum(fewest, arm.units)))

    @cached_property
    def _labels(self) -> tuple[float, float] | None:
        return self.arm.statistic.estimators[0].label_counts() if self.arm.metric.expression.bare else None

    def _quantile(self, quantile: Quantile) -> QuantileSummary:
        share, ecdfs = quantile.share, quantile.ecdfs
        if self.arm.statistic.has_independent_quantiles:
            return QuantileSummary(share, ecdfs, ecdfs.totals, ecdfs.totals)
        size, design = self._sizes[0], self.part.design
        support = np.minimum(self._worth(size), ecdfs.totals)
        if design.series:
            return QuantileSummary(share, ecdfs, support, support * min(design.series.periods / design.rows, 1))
        # The few units in a thin tail may happen to be light ones, so a share nearer the middle is measured too.
        edge = min(_IN_A_TAIL / float(support[0]), 0.5)
        inner = min(max(share, edge), 1 - edge)
        scores = np.array([quantile.kernel.scores(each)[None] for each in dict.fromkeys([share, inner])])
        variance = np.vecdot(self.part.linearisation.corrected(self._member, scores) ** 2, design.frequencies).mean(
            axis=0
        )
        doubt = formulas.variance_doubt(design.units, size.degrees_of_freedom)
        worth = np.where(variance > 0, 1 / (doubt * variance), support)
        return QuantileSummary(share, ecdfs, worth, np.minimum(support, worth))

    def _limits(self) -> tuple[Floats | float, Floats | float] | None:
        """The range of the metric, where that is known."""
        metric = self.arm.metric
        low, high = metric.limits
        if metric.family == "regression" or (self._contrast and not metric.expression.bare):
            return low, high
        if metric.expression.bare:
            return self.arm.statistic.estimators[0].limits(low, high)
        return (low, high) if math.isfinite(high - low) else None

    def _signed(self) -> NDArray[np.bool_] | bool:
        metric, statistic = self.arm.metric, self.arm.statistic
        if metric.limits[0] >= 0:
            return False
        if self._outcomes:
            return self._outcomes.values.min(axis=-1) < 0
        if metric.family == "mean":
            return (statistic.columns.min(axis=(0, 2)) < 0) | (metric.numerators > 1)
        if metric.expression.bare and (lowest := statistic.estimators[0].lowest()) is not None:
            return lowest < 0
        return metric.smooth or np.asarray((self.bootstrap(self.part).replicates[self._values] < 0).any(axis=(0, 2)))
