"""What every step of an analysis shares: the job that it is given, and the answers that it hands on."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.inference.events import Events
from duckboot.metrics.estimators.terms import EstimatorOptions, Setting
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.plan import Metric, Plan
from duckboot.request.spec import Spec
from duckboot.resampling.seeds import Seeds, draw_cache
from duckboot.results.rows import Comparison, Fan, R
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property
from duckboot.support.records import record


@record
class Study:
    """How the data came about, as far as that bears on its resampling. It is settled once, from the request."""

    has_arms: bool  # whether arms are compared
    has_segments: bool  # whether each group is also compared with the rest, which holds the other groups' units
    has_unit_column: bool  # whether the user named a `unit`
    has_clusters: bool  # whether rows belong to units or periods, which may recur among arms and groups
    is_series: bool  # whether the periods depend on their neighbours, and so are drawn in blocks
    is_counted: bool  # whether a row stands for a count of units
    is_stratified: bool
    is_stratified_sample: bool  # whether the strata's sizes were fixed over all the groups, each of which is a domain
    compares_within_strata: bool  # whether the strata serve to match arms instead
    needs_layout: bool  # whether every resample has strata or blocks, so that each group is worked out alone
    counts_every_unit: bool  # whether a unit is drawn even if the metric has no rows in it
    keeps_units_apart: bool  # whether equal cells must stay unmerged, since their order or their units matter

    @classmethod
    def of(cls, spec: Spec) -> "Study":
        """Return the answers that a request's options give to the questions about its sampling."""
        sampling, population = spec.sampling, spec.population
        has_arms, is_series, is_stratified = bool(population.variant), bool(sampling.time), bool(sampling.strata)
        is_stratified_sample = is_stratified and not has_arms
        return cls(
            has_arms=has_arms,
            has_segments=population.heterogeneity,
            has_unit_column=bool(sampling.unit),
            has_clusters=bool(spec.clusters),
            is_series=is_series,
            is_counted=bool(sampling.frequency),
            is_stratified=is_stratified,
            is_stratified_sample=is_stratified_sample,
            compares_within_strata=is_stratified and has_arms,
            needs_layout=is_series or is_stratified,
            counts_every_unit=is_series or is_stratified_sample or bool(spec.inference.future),
            keeps_units_apart=is_series or bool(population.sequential and spec.clusters),
        )


@dataclass
class Job:
    """A request with its compiled metrics, and the means to evaluate them and to report progress."""

    spec: Spec
    plan: Plan
    evaluator: Evaluator
    advance: Callable[[float], None]  # told how many groups' work is newly done; raises once the run is stopped
    executor: Executor | None = None
    failures: list[Exception] = field(default_factory=list)  # raised by Python metrics on the data itself
    groups: int = 1  # in the whole run

    @cached_property
    def study(self) -> Study:
        return Study.of(self.spec)

    @property
    def counts(self) -> str | None:
        """Return the column that says how many units a cell stands for. A series' period is always one unit."""
        return None if self.study.is_series else self.plan.frequency

    def is_unread(self, metric: Metric) -> bool:
        """Return whether a metric counts rows only to tell each group's size, and whether a resample has the group."""
        return not metric.over_groups.counts_rows if metric.over_groups else metric.name in self.spec.unread

    def with_resamples(self, count: int) -> "Job":
        return replace(self, spec=self.spec.changed(resamples=count))

    def seeds(self, groups: tuple[int, ...]) -> Seeds:
        """Return the seeds of a batch of groups. Several groups get a cache too, so that they can share draws."""
        seeds = Seeds((self.spec.inference.seed,), groups)
        return replace(seeds, drawn=self._draw_cache) if len(groups) > 1 else seeds

    def statistic(
        self, metric: Metric, sample: Sample, seeds: Seeds, outputs: tuple[str, ...] | None = None
    ) -> MetricStatistic:
        """Return a metric bound to a sample. `outputs` are the names that a Python function's values must have."""
        options, rows = self.estimator_options, self.plan.rows
        setting = Setting(options, rows, seeds, self.evaluator, self.advance, self.executor, self.failures, outputs)
        return MetricStatistic(self.plan, metric, sample, setting)

    @cached_property
    def estimator_options(self) -> EstimatorOptions:
        return EstimatorOptions.from_spec(self.spec)

    @cached_property
    def _draw_cache(self) -> Callable[..., Any]:
        return draw_cache(self.spec.inference.resamples)


@record
class Balance:
    """The test of a covariate's difference between two arms."""

    name: str
    of_nulls: bool  # whether it is the share of NULLs that is tested, in place of the mean
    t: float
    degrees_of_freedom: float


@dataclass(frozen=True, slots=True)
class InterimEstimate:
    """What a look's row needs, besides its own figures, in order to allow for the other looks."""

    far_bounds: Sequence[float]  # of the difference
    replicates: Floats | None  # of the difference, drawn jointly with the other looks'; None if rows are the units
    error: float  # its standard error, free of Monte Carlo noise; NaN where only resamples give one


@dataclass(slots=True)
class Answer(Generic[R]):
    """A result row, with what the readout still needs of it."""

    row: R
    metric: int  # its position among the metrics given
    output: int = 0  # its position among the metric's outputs
    follows_size: bool = False  # whether it is a total, which grows with the number of units
    resampled: bool = False
    random_count: bool = False  # whether the number of units varies between its resamples
    by_weights: bool = False  # whether its resamples need every weight drawn
    replicates: Floats | None = None  # from its own draws, a row for the estimate or for each arm's
    derived: Callable[[], Floats] | None = None  # for a window: gives [estimate, resamples and then the sample]
    from_paths: bool = False  # whether its replicates come from a model of its series, and so are joint already
    fan: Fan | None = None  # in the first row of a forecast
    simulated: bool = True  # whether its p-value has Monte Carlo noise
    limits: tuple[float, float] = (-math.inf, math.inf)  # the metric's range, as far as it is known
    stretch: float = 1  # the factor by which an id that repeats has widened its interval
    balance: Sequence[Balance] = ()
    dilution: float = 0  # the share of its effect that crossovers, or time past the test's end, may hide
    is_in_doubt: bool = False  # whether a fault in the logs could have made its lift, so that no clear verdict stands
    waits_for_ids: bool = False  # whether events without a unit could have, which later looks may yet rule out
    days_of_data: int = 0  # at its daily look
    is_complete: bool = False  # whether the test has ended, so that no later look can have more data
    at_stop: Comparison | None = None  # its row as at the last exposure, if the events went on long after that
    interim: InterimEstimate | None = None
    tail_ranks: Integers | None = None  # how extreme each joint resample is, where rows must hold together
    rare: Sequence[Events | None] = (None, None)  # where arms are ranked, each independent one's events, if few


@dataclass
class Group:
    """One group's result rows, with what the checks of an experiment need to know of its arms."""

    answers: list[Answer[Any]]
    units: dict[str, int] = field(default_factory=dict)  # of each arm, in order
    unlabelled: int = 0  # rows with no arm
    estimated_from: int = 0  # the number of buckets, where `units` are a sketch's estimates
    periods: bool = False  # whether the arms are stretches of time
    rows: dict[str, int] | None = None  # of each arm, where the units are periods that the arms share
    look: int = 0  # the day of a sequential test, from 1
    series: int = 0  # a number that it shares with the same group at the other looks


def answers_of(groups: Iterable[Group]) -> list[Answer[Any]]:
    """Return the answers of all these groups, in order."""
    return [answer for group in groups for answer in group.answers]


def by_look(groups: Mapping[int, Group]) -> dict[int, dict[int, Group]]:
    """Return each look's groups, day by day. A test that is not sequential has the one look 0."""
    looks: dict[int, dict[int, Group]] = {}
    for number, group in groups.items():
        looks.setdefault(group.look, {})[number] = group
    return dict(sorted(looks.items()))
