"""What every step of an analysis shares."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, Generic

from duckboot.metrics.evaluation import Evaluator
from duckboot.metrics.plan import Plan
from duckboot.request.spec import Spec
from duckboot.results.rows import R
from duckboot.support.arrays import Floats


@dataclass
class Job:
    spec: Spec
    plan: Plan
    evaluator: Evaluator
    advance: Callable[[float], None]  # told the share of one group that is newly done; raises when the run is cancelled
    executor: Executor | None = None
    failures: list[Exception] = field(default_factory=list)  # raised by Python metrics on the data itself


@dataclass(frozen=True)
class Balance:
    """The test of a covariate's difference between two arms."""

    name: str
    of_nulls: bool  # whether it is the share of NULLs that is tested, in place of the mean
    t: float
    degrees_of_freedom: float


@dataclass(slots=True)
class Answer(Generic[R]):
    """A result row, with what the readout still needs of it."""

    row: R
    metric: int  # its position among the metrics given
    replicates: Floats | None = None  # a row for each of the replicate columns
    simulated: bool = True  # whether its p-value has Monte Carlo noise
    follows_size: bool = False  # whether it compares totals, which differ if the arms' sizes do
    balance: Sequence[Balance] = ()


@dataclass
class Group:
    answers: list[Answer[Any]]
    units: dict[str, int] = field(default_factory=dict)  # of each arm, in order
    unlabelled: int = 0  # rows with no arm
    estimated_from: int = 0  # the number of buckets, where `units` are a sketch's estimates
    periods: bool = False  # whether the arms are stretches of time
    rows: dict[str, int] | None = None  # of each arm, where the units are periods that the arms share
