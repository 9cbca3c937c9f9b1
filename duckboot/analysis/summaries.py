"""What an arm's cells say of its metric: its range, whether it has two values, and what its units are worth."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from duckboot.analysis.arms import Arm
from duckboot.analysis.designs import Part
from duckboot.analysis.outcomes import Outcomes, two_valued
from duckboot.analysis.pieces import Regression, Sums
from duckboot.inference import formulas
from duckboot.inference.events import Events
from duckboot.inference.summary import MetricSummary, Quantile
from duckboot.metrics.terms import SumsTerm
from duckboot.resampling.auc import Auc
from duckboot.resampling.design import Member
from duckboot.resampling.effective import kish
from duckboot.resampling.linearisation import EffectiveSize, Linearisation
from duckboot.resampling.ordered import Ordered
from duckboot.resampling.winsorized import Winsorized
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

_IN_A_TAIL = 20  # units beyond a quantile that it takes to show how alike their values are


def summaries(arm: Arm, part: Part, scheme: str) -> list[MetricSummary]:
    """One for each of the metric's outputs."""
    return _Summariser(arm, part, scheme).summaries()


@dataclass
class _Summariser:
    arm: Arm
    part: Part
    scheme: str

    def summaries(self) -> list[MetricSummary]:
        arm, statistic = self.arm, self.arm.statistic
        common = partial(
            MetricSummary,
            family="trimmed" if statistic.is_trimmed else arm.metric.family,
            scheme=self.scheme,
            seed=arm.seed,
            cell_size=arm.sample.units / arm.sample.frequencies.sum(),
            limits=self._limits(),
            contrast=self._contrast,
            signed=bool(arm.job.spec.variant) and self._signed(),
            events=self._events,
            labels=self._labels,
            quantiles=tuple(self._quantile(each) for each in statistic.quantiles),
            by_rank=arm.metric.family == "quantile" and self.scheme == "multinomial" and not arm.job.spec.smooth,
        )
        worths = [arm.units] if statistic.independent_quantiles else [self._worth(size) for size in self._sizes]
        return [common(units=units, nonzero=self._nonzero(units)) for units in worths]

    @property
    def _linearisation(self) -> Linearisation:
        return self.part.bootstrap.linearisation

    @cached_property
    def _member(self) -> Member:
        return next(each for each in self.part.bootstrap.design.members if each.statistic is self.arm.statistic)

    @cached_property
    def _sizes(self) -> list[EffectiveSize]:
        return self._linearisation.sizes[self._linearisation.values_of(self._member)]

    def _worth(self, size: EffectiveSize) -> float:
        """In units, where the design counts its rows, which may be buckets or whole strata."""
        sample = self.arm.sample
        if not sample.pooled:
            return size.units + self.part.layout.empty * self.arm.statistic.is_total
        sizes = sample.numbers("_size")
        return min(self.arm.units, size.units * float(sizes @ sizes / sizes.sum()))

    @cached_property
    def _outcomes(self) -> Outcomes | None:
        """Each cell's own value, for a metric that averages them."""
        statistic = self.arm.statistic
        if self.arm.metric.family != "mean" or len(statistic.masses) > 1:
            return None
        return Outcomes.of(statistic, self.part.layout.empty if statistic.is_total else 0)

    @cached_property
    def _numerators(self) -> int:
        """How many different sums the metric has outside its denominators."""
        metric = self.arm.metric
        sums = [tuple(term.sums.values()) if isinstance(term, SumsTerm) else () for term in metric.terms]
        return len(set(sums) - {(), *(sums[position] for position in metric.divisors)})

    @cached_property
    def _contrast(self) -> bool:
        outcomes = self._outcomes
        if self.arm.metric.family != "mean":
            return False
        return outcomes is None or self._numerators > 1 or outcomes.two_sided

    @cached_property
    def _events(self) -> Events | None:
        arm, statistic, outcomes = self.arm, self.arm.statistic, self._outcomes
        open_ended = statistic.is_total and self.scheme == "poisson"
        found = outcomes and two_valued(statistic, outcomes, open_ended, self._contrast)
        if not found or (arm.job.spec.future and (arm.job.spec.time or (statistic.is_total and found.low))):
            return None
        size, design = self._sizes[0], self.part.bootstrap.design
        share, trials = found.events / found.trials, self._worth(size)
        plain = math.isclose(size.units, design.units) and len(design.strata) == 1 and not design.series
        one_trial = np.square(found.high - found.low) * share * (1 if open_ended else 1 - share)
        if one_trial > 0 and not (plain or arm.sample.pooled or arm.job.spec.future):
            influence, counts = self._linearisation.influence
            variance = influence[self._linearisation.values_of(self._member).start] ** 2 @ counts
            variance *= 1 - (not open_ended) / found.trials
            doubt = formulas.variance_doubt(found.trials, size.degrees_of_freedom)
            seen = min(self._unlike(found), found.trials)
            trials = float(formulas.effective_trials(trials, variance / one_trial, seen, doubt))
        return replace(found, events=share * trials, trials=trials)

    def _unlike(self, events: Events) -> float:
        """The units that have the rarer outcome, as counted."""
        outcomes = self._outcomes
        assert outcomes
        if self.arm.sample.pooled:
            return events.rarer
        high = (abs(outcomes.values - events.high) < abs(outcomes.values - events.low)) @ outcomes.frequencies
        return float(high if events.open_ended else min(high, outcomes.frequencies.sum() - high))

    def _nonzero(self, units: float) -> float:
        arm, statistic, frequencies = self.arm, self.arm.statistic, self.arm.sample.frequencies
        if self._events:
            return min(self._events.rarer, self._unlike(self._events))
        if self._labels:
            return min(self._labels)
        if arm.metric.family == "mean":
            present = statistic.columns != 0
        elif isinstance(piece := statistic.pieces[0], Regression):
            present = piece.has_outcome()[None]
        elif isinstance(piece, Winsorized):
            present = piece.points.tally(piece.points.values != 0, 2)[1:] > 0
        else:
            return math.inf
        counts = present @ frequencies
        if counts.min() == frequencies.sum() and not self.part.layout.empty:
            return arm.units
        # Units that are worth fewer have as many fewer events. One that adds to no sum is not among them.
        whole = (statistic.masses > 0).any(axis=0) @ frequencies + self.part.layout.empty * statistic.is_total
        scale = 1 if self._contrast or arm.sample.pooled else min(float(units / whole), 1)
        if len(statistic.masses) == 1 and scale < 1:
            # Events may lie among the light units, and leave the heavy ones with next to none.
            masses = statistic.masses[0] * frequencies
            scale = min(scale, float(units * (present @ masses).min() / masses.sum() / max(counts.min(), 1)))
        if (design := self.part.bootstrap.design).series and counts.min() < 0.8 * whole:
            scale *= design.series.periods / design.units
        return float(counts.min() * scale) if counts.min() < whole else max(float(counts.min()), arm.units)

    @cached_property
    def _labels(self) -> tuple[float, float] | None:
        piece = self.arm.statistic.pieces[0]
        if not (self.arm.metric.expression.bare and isinstance(piece, Auc)):
            return None
        points = piece.points
        weights = np.ones(len(points.values)) if points.weights is None else points.weights
        positives, negatives = kish(weights * [piece.positive, 1 - piece.positive], points.frequencies[points.owners])
        return float(positives), float(negatives)

    def _quantile(self, piece: Ordered) -> Quantile:
        share, ecdf = piece.shares[0], piece.ecdf
        if self.arm.statistic.independent_quantiles:
            return Quantile(share, ecdf, ecdf.total, ecdf.total)
        size, design = self._sizes[0], self.part.bootstrap.design
        support = min(self._worth(size), ecdf.total)
        if design.series:
            return Quantile(share, ecdf, support, support * min(design.series.periods / design.units, 1))
        # The few units in a thin tail may happen to be light ones, so a share nearer the middle is measured too.
        edge = min(_IN_A_TAIL / support, 0.5)
        inner = min(max(share, edge), 1 - edge)
        scores = np.array([piece.scores(each) for each in dict.fromkeys([share, inner])])
        variance = (self._linearisation.corrected(self._member, scores) ** 2 @ design.frequencies).mean()
        doubt = formulas.variance_doubt(design.units, size.degrees_of_freedom)
        worth = float(1 / (doubt * variance)) if variance > 0 else support
        return Quantile(share, ecdf, worth, min(support, worth))

    def _limits(self) -> tuple[float, float] | None:
        """The range of the metric, where that is known. A mean keeps its values' sign, and a rate stays a rate."""
        metric, piece = self.arm.metric, self.arm.statistic.pieces[0]
        low, high = metric.limits
        if metric.family == "regression" or (self._contrast and not metric.expression.bare):
            return low, high
        if not metric.expression.bare or not isinstance(piece, Sums):
            return (low, high) if math.isfinite(high - low) else None
        formula = piece.term.formula
        if formula.family != "mean" or formula.variables or formula.limits[0] == 0:
            return (low, high) if low > -math.inf or formula.family != "mean" else None
        sums, counts = piece.columns()[-1], piece.columns()[0]
        reach = 1 if not formula.growth and (abs(sums) <= counts).all() else math.inf
        least, most = (0, reach) if sums.min() >= 0 else (-reach, 0) if sums.max() <= 0 else formula.limits
        return max(low, least), min(high, most)

    def _signed(self) -> bool:
        metric, statistic = self.arm.metric, self.arm.statistic
        if metric.limits[0] >= 0:
            return False
        if self._outcomes:
            return bool(self._outcomes.values.min() < 0)
        if metric.family == "mean":
            return bool(statistic.columns.min() < 0 or self._numerators > 1)
        if metric.expression.bare and isinstance(piece := statistic.pieces[0], Ordered | Winsorized):
            return bool(piece.points.values.min() < 0)
        replicates: Floats = self.part.bootstrap.replicates[self._linearisation.values_of(self._member)]
        return metric.smooth or bool((replicates < 0).any())
