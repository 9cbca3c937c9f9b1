"""What every step of an analysis shares."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from duckboot.analysis.design.statistics import MetricStatistic
from duckboot.inference.events import Events
from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.plan import Metric, Plan
from duckboot.metrics.terms import Setting
from duckboot.request.spec import Spec
from duckboot.resampling.seeds import Seeds, draw_cache
from duckboot.results.rows import Fan, R
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers
from duckboot.support.caching import cached_property


@dataclass
class Job:
    spec: Spec
    plan: Plan
    evaluator: Evaluator
    advance: Callable[[float], None]  # told how many groups' work is newly done; raises once the run is stopped
    executor: Executor | None = None
    failures: list[Exception] = field(default_factory=list)  # raised by Python metrics on the data itself
    groups: int = 1  # in the whole run

    @property
    def counts(self) -> str | None:
        """The column that says how many units a cell stands for. Counted rows that share a period are one unit."""
        return None if self.spec.sampling.time else self.plan.frequency

    def seeds(self, groups: tuple[int, ...]) -> Seeds:
        seeds = Seeds((self.spec.inference.seed,), groups)
        return replace(seeds, drawn=self._drawn) if len(groups) > 1 else seeds

    def statistic(
        self, metric: Metric, sample: Sample, seeds: Seeds, outputs: tuple[str, ...] | None = None
    ) -> MetricStatistic:
        rows = self.plan.rows
        setting = Setting(self.spec, rows, seeds, self.evaluator, self.advance, self.executor, self.failures, outputs)
        return MetricStatistic(self.plan, metric, sample, setting)

    @cached_property
    def _drawn(self) -> Callable[..., Any]:
        return draw_cache(self.spec.inference.resamples)


@dataclass(frozen=True)
class Balance:
    """The test of a covariate's difference between two arms."""

    name: str
    of_nulls: bool  # whether it is the share of NULLs that is tested, in place of the mean
    t: float
    degrees_of_freedom: float


@dataclass(frozen=True, slots=True)
class Outlook:
    """What a look's row needs, besides its own figures, in order to allow for the other looks."""

    far_bounds: Sequence[float]  # of the difference
    replicates: Floats | None  # of the difference, drawn jointly with the other looks'; None if rows are the units
    error: float  # its standard error, free of Monte Carlo noise; NaN where only resamples give one


@dataclass(slots=True)
class Answer(Generic[R]):
    """A result row, with what the readout still needs of it."""

    row: R
    metric: int  # its position among the metrics given
    output: int = 0  # and that of its value among the metric's
    follows_size: bool = False  # whether it is a total, which grows with the number of units
    resampled: bool = False
    random_count: bool = False  # whether that number varies between its resamples
    by_weights: bool = False  # whether its resamples need every weight drawn
    replicates: Floats | None = None  # from its own draws, a row for the estimate or for each arm's
    derived: Callable[[], Floats] | None = None  # for a window: each estimate's joint replicates, and then itself
    from_paths: bool = False  # whether they come from a model of its series, and so are joint already
    fan: Fan | None = None  # in the first row of a forecast
    simulated: bool = True  # whether its p-value has Monte Carlo noise
    balance: Sequence[Balance] = ()
    outlook: Outlook | None = None
    direction: float = 0  # of the difference at the look that gave its sequential p-value
    depths: Integers | None = None  # how extreme each joint resample is, where rows must hold together
    rare: Sequence[Events | None] = (None, None)  # where arms are ranked, each independent one's events, if few


@dataclass
class Group:
    answers: list[Answer[Any]]
    units: dict[str, int] = field(default_factory=dict)  # of each arm, in order
    unlabelled: int = 0  # rows with no arm
    estimated_from: int = 0  # the number of buckets, where `units` are a sketch's estimates
    periods: bool = False  # whether the arms are stretches of time
    rows: dict[str, int] | None = None  # of each arm, where the units are periods that the arms share
    look: int = 0  # the day of a sequential test, from 1
    series: int = 0  # what it shares with the same group at the other looks


def by_look(groups: Mapping[int, Group]) -> dict[int, dict[int, Group]]:
    """Each look's groups, day by day. A test that is not sequential has the one look 0."""
    looks: dict[int, dict[int, Group]] = {}
    for number, group in groups.items():
        looks.setdefault(group.look, {})[number] = group
    return dict(sorted(looks.items()))
