"""What an arm's cells say of its metric, which replicates cannot show: its range, its events and its effective size.

`summarise` gathers that into a `MetricSummary`, from which the interval method is chosen. The rules are our own.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from duckboot.analysis.design.arms import Arm
from duckboot.analysis.design.designs import PreparedDesign
from duckboot.analysis.design.outcomes import DERIVED_ROUNDING, Outcomes, two_valued_events
from duckboot.analysis.design.statistics import TermsStatistic
from duckboot.inference import diagnostics, formulas
from duckboot.inference.distribution import MetricSummary, QuantileSummary
from duckboot.inference.events import Events
from duckboot.metrics.aggregates.quantiles import Quantile
from duckboot.metrics.estimators.terms import Trials
from duckboot.resampling.batch import uniform_or_split
from duckboot.resampling.bootstrap import Bootstrap, draw_replicates
from duckboot.resampling.linearisation import EffectiveSize
from duckboot.support.arrays import Floats
from duckboot.support.caching import cached_property

_NEAR_ZERO = 6  # standard errors; a denominator that truly lies within three of zero seldom seems further
_PATHS = 500  # resamples on the way to which a metric's shape is looked at
_IN_A_TAIL = 20  # units beyond a quantile that it takes to show how alike their values are
_SPARSE_SERIES = 0.8  # the share of periods with events, below which events may come in runs


def summarise(
    arm: Arm, part: PreparedDesign, scheme: str, bootstrap: Callable[[PreparedDesign], Bootstrap]
) -> list[MetricSummary]:
    """Return a summary of each of an arm's outputs. `auto` picks the interval method from these.

    `part` is the design in which the arm is resampled. `bootstrap` draws it, and is called only if nothing but the
    replicates can tell whether the metric may be negative.
    """
    return _Summariser(arm, part, scheme).summaries(bootstrap)


class _Summariser:
    """The steps of `summarise`, with the findings that they share. Arrays have a value for each group."""

    def __init__(self, arm: Arm, part: PreparedDesign, scheme: str) -> None:
        """Find what kind of data the arm has. This splits a batch whose groups differ in that.

        That is whether the metric averages its units' own values, whether it sets some rows against others, and whether
        it counts events. `part` is the design in which the arm is resampled, by the weights of `scheme`.
        """
        self.arm, self.part, self.scheme = arm, part, scheme
        statistic, metric = arm.statistic, arm.metric
        self.member = next(member for member in part.design.members if member.statistic is statistic)
        self.empty = part.empty if statistic.is_total else 0  # units or periods with no cell count only in a total
        self.has_independent_quantiles = statistic.has_independent_quantiles()

        self.outcomes: Outcomes | None = None  # each cell's own value, for a metric that averages them
        self.is_contrast = False  # whether the metric sets some rows against others
        if metric.family == "mean":
            self.outcomes = Outcomes.of(statistic, self.empty) if len(statistic.masses) == 1 else None
            self.is_contrast = self.outcomes is None or metric.numerators > 1 or self.outcomes.is_two_sided()

        bare = statistic.estimators[0] if metric.expression.bare else None  # where the metric is a single aggregate
        self.trials = bare.trials() if bare and not arm.job.spec.inference.future else None
        self.events = self._events_of_share(self.trials) if self.trials else self._events_of_outcomes()
        self.label_counts = bare.label_counts() if bare else None

    def summaries(self, bootstrap: Callable[[PreparedDesign], Bootstrap]) -> list[MetricSummary]:
        """Return a summary for each of the metric's outputs. They differ only in their effective numbers of units."""
        arm, metric, sample = self.arm, self.arm.metric, self.arm.sample
        signed = np.zeros(len(arm.units), bool)
        if arm.job.study.has_arms:
            signed |= self._can_be_negative(bootstrap)
        bent, has_pole = self._shape()
        summary = partial(
            MetricSummary,
            family=metric.family,
            scheme=self.scheme,
            seeds=arm.seeds,
            cell_size=sample.units / sample.frequencies.sum(axis=-1),
            limits=self._limits(bent),
            contrast=self.is_contrast,
            bent=bent,
            has_pole=has_pole,
            signed=signed,
            events=self.events,
            labels=self.label_counts,
            quantiles=tuple(map(self._summarise_quantile, arm.statistic.quantiles)),
            by_rank=metric.family == "quantile" and self.scheme == "multinomial" and not arm.job.spec.inference.smooth,
        )
        by_output = [arm.units] if self.has_independent_quantiles else list(map(self._effective_units, self._sizes))
        return [summary(units=units, nonzero=self._effective_nonzero(units)) for units in by_output]

    @property
    def _values(self) -> slice:
        """Return where the arm's outputs lie among the design's values."""
        return self.part.linearisation.values_of(self.member)

    @cached_property
    def _sizes(self) -> list[EffectiveSize]:
        return self.part.linearisation.sizes[self._values]

    def _variance(self) -> Floats:
        """Return the sampling variance of the first output, from the rows' influence on it."""
        influence, counts = self.part.linearisation.influence
        return np.vecdot(influence[self._values.start] ** 2, counts)

    def _effective_units(self, size: EffectiveSize) -> Floats:
        """Return how many equal, independent units the arm is worth, which picks the method and flags a small sample.

        `size` counts cells. Where each is a unit, a total's `empty` periods, which have no cell, are added. Where units
        are pooled into buckets, a bucket counts for the mean size of the bucket that a unit lies in.
        """
        sample = self.arm.sample
        if not sample.pooled:
            return size.units + self.empty
        bucket_sizes = np.where(sample.frequencies > 0, sample.sizes, 0)
        units = size.units * np.vecdot(bucket_sizes, bucket_sizes) / bucket_sizes.sum(axis=-1)
        return np.minimum(self.arm.units, units)

    def _events_of_outcomes(self) -> Events | None:
        """Return the events and trials of a mean or total whose units take two values, or None for any other metric.

        Weights, strata or a series make units worth more or less than independent trials. The counts are then those
        that would give the variance that the design shows.

        With few events, `auto` takes the interval from these counts and not from resamples. A prediction for a `future`
        sample gets None too if the data is a series, or a total whose lower value is not zero.
        """
        arm, statistic, future = self.arm, self.arm.statistic, self.arm.job.spec.inference.future
        open_ended = statistic.is_total and self.scheme == "poisson"
        counted = self.outcomes and two_valued_events(statistic, self.outcomes, open_ended, self.is_contrast)
        if not counted:
            return None
        if future and (arm.job.study.is_series or (statistic.is_total and uniform_or_split(counted.low != 0))):
            return None
        size, design = self._sizes[0], self.part.design
        share, trials = counted.events / counted.trials, self._effective_units(size)
        trial_variance = np.square(counted.high - counted.low) * share * (1 if open_ended else 1 - share)
        needs_measuring = trial_variance > 0
        if len(design.strata) == 1 and not design.series:  # equal units are then plain trials
            needs_measuring &= ~(abs(size.units - design.units) <= DERIVED_ROUNDING * design.units)
        if needs_measuring.any() and not (arm.sample.pooled or future):
            variance = self._variance() if open_ended else self._variance() * (1 - 1 / counted.trials)
            doubt = formulas.variance_doubt(counted.trials, size.degrees_of_freedom)
            seen = np.minimum(self._units_with_rarer_outcome(counted), counted.trials)
            measured = formulas.effective_trials(trials, variance / trial_variance, seen, doubt)
            trials = np.where(needs_measuring, measured, trials)
        return replace(counted, events=share * trials, trials=trials)

    def _events_of_share(self, counted: Trials) -> Events:
        """Return the independent trials that would give one group's share, such as the survivors', as precisely.

        With few events the variance is unsure, so the answer leans on the trials that the metric itself `counted`.
        """
        share, size = self.arm.statistic.estimate[0], self._sizes[0]
        trials = self._effective_units(size) * counted.portion
        if 0 < share[0] < 1:
            doubt = formulas.variance_doubt(self.arm.units, size.degrees_of_freedom)
            trials = formulas.effective_trials(trials, self._variance() / (share * (1 - share)), counted.rarer, doubt)
        return Events(share * trials, trials, low=np.zeros(1), high=np.ones(1), mass=np.ones(1))

    def _units_with_rarer_outcome(self, events: Events) -> Floats:
        """Return the plain count of the units that have the rarer of the two values, whatever their weights.

        It says how much evidence there really is, where weights make the effective count of events larger. In buckets,
        the count in `events` stands in.
        """
        outcomes = self.outcomes
        assert outcomes
        if self.arm.sample.pooled:
            return events.rarer
        is_high = abs(outcomes.values.T - events.high) < abs(outcomes.values.T - events.low)
        high = np.vecdot(is_high.T, outcomes.frequencies)
        return high if events.open_ended else np.minimum(high, outcomes.frequencies.sum(axis=-1) - high)

    def _effective_nonzero(self, units: Floats) -> Floats:
        """Return how many of the effective `units` have an event, or a value other than zero.

        An interval is rough if those are few. The answer is infinite for a metric to which that does not apply.
        """
        statistic = self.arm.statistic
        if self.trials:
            return np.array([math.inf if self.trials.is_certain else self.trials.rarer])
        if self.events:
            return np.minimum(self.events.rarer, self._units_with_rarer_outcome(self.events))
        if self.label_counts:
            return np.array([min(self.label_counts)])
        if self.arm.metric.family == "mean":
            return self._effective_present(statistic.columns != 0, units)
        present = statistic.estimators[0].nonzero()
        return np.full(len(units), math.inf) if present is None else self._effective_present(present[None], units)

    def _effective_present(self, present: NDArray[np.bool_], units: Floats) -> Floats:
        """Return how many of the effective `units` add to the scarcest of some sums.

        present[sum, group, cell] says which cells add to each. Their count is scaled down as the units' own is, by
        uneven weights or by the dependence along a series.

        The `few_events` flag is raised if this number is small. Effective units are the equal, independent ones that
        the sample is worth.
        """
        arm, statistic, frequencies = self.arm, self.arm.statistic, self.arm.sample.frequencies
        fewest = np.vecdot(present, frequencies).min(axis=0)
        everywhere = (fewest == frequencies.sum(axis=-1)) & (not self.part.empty)
        if everywhere.all():
            return arm.units
        counted = np.vecdot((statistic.masses > 0).any(axis=0), frequencies) + self.empty  # in some denominator
        scale = np.ones(len(units)) if self.is_contrast or arm.sample.pooled else np.minimum(units / counted, 1)
        if len(statistic.masses) == 1:
            # Events may lie among the light units, and leave the heavy ones with next to none.
            masses = statistic.masses[0] * frequencies
            by_mass = units * np.vecdot(present, masses).min(axis=0) / masses.sum(axis=-1) / np.maximum(fewest, 1)
            scale = np.where(scale < 1 - DERIVED_ROUNDING, np.minimum(scale, by_mass), scale)
        if (series := self.part.design.series) and fewest < _SPARSE_SERIES * counted:
            scale = scale * series.periods / self.part.design.units
        effective = np.where(fewest < counted, fewest * scale, np.maximum(fewest, arm.units))
        return np.where(everywhere, arm.units, effective)

    def _summarise_quantile(self, quantile: Quantile) -> QuantileSummary:
        """Return a quantile's values, with the number of independent ones that would place it as precisely.

        Where values are clustered or weighted, that follows from the variance of the share of them that lie below it.

        That number sets the ranks of the quantile's bounds. The summary's `support` is how many independent values
        there are at worst, and decides whether the tail is flagged as too sparse to bound.
        """
        share, ecdfs = quantile.share, quantile.ecdfs
        if self.has_independent_quantiles:
            return QuantileSummary(share, ecdfs, ecdfs.totals, ecdfs.totals)
        size, design = self._sizes[0], self.part.design
        support = np.minimum(self._effective_units(size), ecdfs.totals)
        if design.series:
            return QuantileSummary(share, ecdfs, support, support * min(design.series.periods / design.rows, 1))
        # The few units in a thin tail may happen to be light ones, so a share nearer the middle is measured too.
        edge = min(_IN_A_TAIL / float(support[0]), 0.5)
        inner_share = min(max(share, edge), 1 - edge)
        scores = np.array([quantile.kernel.scores(each)[None] for each in dict.fromkeys([share, inner_share])])
        influence = self.part.linearisation.corrected(self.member, scores)
        variance = np.vecdot(influence**2, design.frequencies).mean(axis=0)
        doubt = formulas.variance_doubt(design.units, size.degrees_of_freedom)
        effective = np.where(variance > 0, 1 / (doubt * variance), support)
        return QuantileSummary(share, ecdfs, effective, np.minimum(support, effective))

    def _limits(self, bent: bool) -> tuple[Floats | float, Floats | float] | None:
        """Return the least and the most that the metric can be, or None if neither its text nor its data tells.

        A t interval knows nothing of the metric's range, so its bounds are cut to these. A `bare` metric is a single
        aggregate, which can tell its range from its data.
        """
        metric = self.arm.metric
        low, high = metric.limits
        may_reach_limit = bent and (math.isfinite(low) or math.isfinite(high))  # as abs does, though no resample has
        if metric.family == "regression" or may_reach_limit or (self.is_contrast and not metric.expression.bare):
            return low, high
        if metric.expression.bare:
            return self.arm.statistic.estimators[0].limits(low, high)
        return (low, high) if math.isfinite(high - low) else None

    def _shape(self) -> tuple[bool, bool]:
        """Return whether the metric bends, and whether it has a pole, within the reach of its resamples.

        Its terms are resampled on their own, and its expression is followed from their estimates to each resample. That
        is skipped for a costly metric, for a method that the user named, and where nothing could come of it. This
        splits a batch whose groups differ in the answers.
        """
        arm, statistic, inference = self.arm, self.arm.statistic, self.arm.job.spec.inference
        if arm.metric.costly or inference.method != "auto":
            return False, False
        if arm.metric.expression.straight and not any(map(self._may_change_sign, arm.metric.divisors)):
            return False, False
        terms = TermsStatistic(statistic.plan, statistic.metric, statistic.sample, statistic.setting)
        design = replace(self.part.design, members=(replace(self.member, statistic=terms),))
        ends = draw_replicates(design, _PATHS, lambda done: arm.job.advance(0))
        stops = diagnostics.PATH_STOPS[:, None, None]
        paths = statistic.combined(list(design.estimate[:, None, :, None] * (1 - stops) + ends[:, None] * stops))
        # So few paths give a rough share. Half the tail leaves room for that, so that no interval spans the pole.
        has_pole = diagnostics.share_past_pole(paths) > inference.tail / 2
        return bool(uniform_or_split(diagnostics.is_bent(paths))), bool(uniform_or_split(has_pole))

    def _may_change_sign(self, position: int) -> bool:
        """Return False if the term at this position keeps well to one side of zero, as its values or its sum show."""
        estimator, counts = self.arm.statistic.estimators[position], self.arm.sample.frequencies
        if self.arm.metric.family != "mean":
            lowest = estimator.lowest()
            return lowest is None or bool(uniform_or_split(lowest < 0))
        columns = estimator.columns()
        is_near_zero = np.vecdot(columns, counts) ** 2 < _NEAR_ZERO**2 * np.vecdot(columns**2, counts)
        return bool(uniform_or_split((is_near_zero & (columns.min(axis=-1, initial=0) < 0)).any(axis=0)))

    def _can_be_negative(self, bootstrap: Callable[[PreparedDesign], Bootstrap]) -> NDArray[np.bool_] | bool:
        """Return whether the metric can be negative in each group, which decides how a lift is bounded.

        The metric's text is asked first, then its data, and only as a last resort its replicates.
        """
        metric, statistic = self.arm.metric, self.arm.statistic
        if metric.limits[0] >= 0:
            return False
        if self.outcomes:
            return self.outcomes.values.min(axis=-1) < 0
        if metric.family == "mean":
            return (statistic.columns.min(axis=(0, 2)) < 0) | (metric.numerators > 1)
        if metric.expression.bare and (lowest := statistic.estimators[0].lowest()) is not None:
            return lowest < 0
        return metric.smooth or np.asarray((bootstrap(self.part).replicates[self._values] < 0).any(axis=(0, 2)))
