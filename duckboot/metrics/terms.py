"""A term is one aggregate call of a metric, as planned. Its estimator is the same call, bound to a sample's cells."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from duckboot.notes import Note
from duckboot.request.spec import Spec
from duckboot.resampling.batch import only_group, uniform_or_split
from duckboot.resampling.leverage import CoefficientInfluence
from duckboot.resampling.points import Points
from duckboot.resampling.seeds import Seeds
from duckboot.samples.sample import Sample
from duckboot.support.arrays import Floats, Integers

# What the default interval needs to know of a metric.
Family = Literal["mean", "spread", "regression", "trimmed", "quantile", "steps", "biased", "other"]


class SqlEvaluator(Protocol):
    def numbers(self, sql: str, table: pa.Table) -> Floats: ...

    def degree(self, sql: str) -> float: ...

    def extreme_in(self, sql: str) -> str | None: ...


@dataclass(frozen=True)
class Setting:
    """What an estimator may need besides its sample."""

    spec: Spec
    rows: str  # the column that counts all of a cell's rows
    seeds: Seeds
    evaluator: SqlEvaluator
    advance: Callable[[float], None]  # raises once the run is stopped
    executor: Executor | None
    failures: list[Exception]  # where a Python function's errors on the data itself go
    outputs: tuple[str, ...] | None  # the names that another arm has already given a function's values


class Fault(NamedTuple):
    """Why there can be no interval: a flag's code, and the cause in words."""

    code: Literal["not_finite", "invalid_bootstrap", "erased_by_cap", "undefined", "separation"]
    reason: str = ""


NOT_FINITE = Fault("not_finite", "they are NaN or infinite. Filter them out with isfinite.")


def left_out(predictor: str) -> Fault:
    reason = f"{predictor} is constant, or follows from the predictors before it, so it was left out. Drop it."
    return Fault("undefined", reason)


class Trials(NamedTuple):
    """What stands behind a share, where it is no mean of 0s and 1s."""

    portion: float  # the trials that it is worth, over the weight of its denominator
    rarer: float  # the units that show its rarer outcome
    is_certain: bool = False  # whether no such unit is to be expected, as at the start of a survival curve


@dataclass(frozen=True, kw_only=True)
class Term(ABC):
    present: str | None  # SQL that is NULL where the term leaves a row out; None if the term is a constant
    per_unit: bool = False
    valued: str | None = None  # the column that counts its rows, if it skips NULLs without having been asked to
    kept: str | None = None  # the column that counts the rows not lost to a NULL, if a zero would give another value
    family: Family | None = "other"  # None if it does not move
    smooth: bool = False  # whether it is a differentiable function of its sums
    whole_rows: bool = False  # whether it needs each resample's actual rows
    costly: bool = False  # whether each resample takes `work` that may grow with the sample

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The columns whose values tell one cell from another."""

    @abstractmethod
    def estimator(self, sample: Sample, setting: Setting) -> "Estimator": ...

    def work(self, sample: Sample, rows: str) -> float:
        """What one resample of one group costs, where copying a row is 1. The column `rows` counts a cell's."""
        return 0

    def common(self, everyone: Callable[[], Sample], spec: Spec) -> object | None:
        """What all the arms that are compared must share, as they do a cap."""
        return None


class Estimator(ABC):
    """A resample's value follows from weighted sums of `columns`. Only the first three methods are required."""

    linear = True  # False if there are no columns, and only `reduced` gives the sums
    outputs: tuple[str, ...] = ("",)  # the names of its values, where only running it shows them
    failure: str | None = None  # why it has no value, if it knows
    points: Points | None = None  # the values that it reads one by one

    @abstractmethod
    def estimate(self) -> Floats:
        """[value, group]"""

    @abstractmethod
    def columns(self) -> Floats:
        """What each cell adds to each sum, as [sum, group, cell]."""

    @abstractmethod
    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        """From [sum, group, resample] to [value, group, resample]. The jackknife's sums are not `resampled`."""

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        """One group's sums under explicit weights[resample, cell], as [sum, 1, resample]."""
        return (only_group(self.columns()) @ weights.T)[:, None]

    @property
    def width(self) -> int:
        """About how many values one resample occupies in `reduced`, if that is more than the cells."""
        return 0

    def shared(self, sums: Floats) -> dict[object, Floats]:
        """Its part of any sums that the arms add up."""
        return {}

    def faults(self) -> Iterator[Fault]:
        yield from ()

    def undefined(self, output: int, name: str) -> Fault | None:
        """Why one of several values has no interval, though the others may."""
        return None

    def remark(self, output: int) -> Note | None:
        """What a reader of one of its values needs to know."""
        return None

    def denominators(self, divides: bool) -> list[Floats]:
        """What each cell adds to each sum that it divides by. `divides` says that it is itself a denominator."""
        return []

    def coefficients(self, placed: Callable[[Floats], Floats], weights: Floats, counts: Floats) -> CoefficientInfluence:
        """For the family of regressions."""
        raise NotImplementedError

    def nonzero(self) -> NDArray[np.bool_] | None:
        """Which cells have an outcome other than zero, where few such would make the interval rough."""
        return None

    def label_counts(self) -> tuple[float, float] | None:
        """For a score like the AUC, the effective numbers of positives and negatives."""
        return None

    def trials(self) -> Trials | None:
        """For one group's share, such as the survivors'."""
        return None

    def lowest(self) -> Floats | None:
        """Each group's least value, if the estimate always lies among the values."""
        return None

    def limits(self, low: float, high: float) -> tuple[Floats | float, Floats | float] | None:
        """Its range, if that is known. `low` and `high` hold whatever the data; a sample may show more."""
        return (low, high) if np.isfinite(high - low) else None

    def levels(self) -> list[Floats]:
        """For one group's series, values for each period that show how it hangs together in time."""
        return list(only_group(self.columns()))


@dataclass(frozen=True, kw_only=True)
class FixedTerm(Term):
    """A constant, or an aggregate that no resample can bound."""

    value: str
    invalid: str | None  # the aggregate's name, unless the term is a true constant
    family: Family | None = None
    smooth: bool = True

    @property
    def columns(self) -> list[str]:
        return []

    def estimator(self, sample: Sample, setting: Setting) -> Estimator:
        return Constant(sample.arm_constant(self.value), sample, self.invalid)


@dataclass
class Constant(Estimator):
    numbers: Floats  # one for each group
    sample: Sample
    invalid: str | None = None

    def estimate(self) -> Floats:
        return self.numbers[None]

    def columns(self) -> Floats:
        return np.zeros((0, *self.sample.index.shape))

    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        return np.repeat(self.numbers[None, :, None], sums.shape[-1], axis=-1)

    def faults(self) -> Iterator[Fault]:
        if uniform_or_split(np.isinf(self.numbers)):
            yield NOT_FINITE
        if self.invalid:
            yield Fault(
                "invalid_bootstrap",
                f"{self.invalid} hangs on which values happen to be in the sample, and no resample can add one, "
                "so the bootstrap cannot bound it. Use a quantile or an average.",
            )
