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
from duckboot.support.records import record

# The kind of statistic, which is all that the default interval needs to know of a metric. "steps" moves in jumps, as
# a mode does, and "biased" is off centre in every resample, as an entropy is.
Family = Literal["mean", "spread", "regression", "trimmed", "quantile", "steps", "biased", "other"]


class SqlEvaluator(Protocol):
    """The part of `evaluation.Evaluator` that estimators use, to run SQL that may call the user's macros."""

    def numbers(self, sql: str, table: pa.Table) -> Floats: ...

    def degree(self, sql: str) -> float: ...

    def extreme_in(self, sql: str) -> str | None: ...


@record
class EstimatorOptions:
    """All that estimators know of a request."""

    exact: bool  # True if no estimator may take a shortcut that approximates a resample
    smooth: bool  # True for the smoothed bootstrap of quantiles
    has_survey_weights: bool
    has_arms: bool
    has_strata: bool
    draws_units_independently: bool  # False for blocks of a series, new data and permutations
    needs_resample_errors: bool  # True if the interval may need each resample's own standard error
    unit: str | None  # the last of the unit's columns
    time: str | None  # the column that orders a series

    @classmethod
    def from_spec(cls, spec: Spec) -> "EstimatorOptions":
        """Return the options of a request, reduced to what estimators need.

        Estimators then depend on these few fields and not on the whole request.
        """
        inference, sampling = spec.inference, spec.sampling
        is_adjusted = bool(inference.covariates or spec.population.pre_period)
        return cls(
            exact=inference.exact,
            smooth=inference.smooth,
            has_survey_weights=bool(sampling.weight),
            has_strata=bool(sampling.strata),
            has_arms=bool(spec.population.variant),
            draws_units_independently=not (sampling.time or inference.future or inference.test == "permutation"),
            needs_resample_errors=is_adjusted or inference.method in ("auto", "studentized"),
            unit=sampling.unit[-1] if sampling.unit else None,
            time=sampling.time,
        )


@record
class Setting:
    """What an estimator may need besides its sample."""

    options: EstimatorOptions
    rows: str  # the column that counts all of a cell's rows
    seeds: Seeds
    evaluator: SqlEvaluator
    advance: Callable[[float], None]  # raises once the run is stopped
    executor: Executor | None
    failures: list[Exception]  # where a Python function's errors on the data itself go
    outputs: tuple[str, ...] | None  # the names that another arm has already given a function's values


class Fault(NamedTuple):
    """A reason why there can be no interval: a flag's code, and the cause in words."""

    code: Literal["not_finite", "invalid_bootstrap", "erased_by_cap", "undefined", "separation"]
    reason: str = ""


NOT_FINITE = Fault("not_finite", "they are NaN or infinite. Filter them out with isfinite.")


def redundant_predictor_fault(predictor: str) -> Fault:
    """Return the fault of a coefficient whose predictor adds nothing to the others."""
    reason = f"{predictor} is constant, or follows from the predictors before it, so it was left out. Drop it."
    return Fault("undefined", reason)


class Trials(NamedTuple):
    """The binomial trials that a share is worth, where the share is no plain mean of 0s and 1s."""

    portion: float  # the trials that it is worth, over the weight of its denominator
    rarer: float  # the units that show its rarer outcome
    is_certain: bool = False  # True if no such unit is to be expected, as at the start of a survival curve


@dataclass(frozen=True, kw_only=True)
class Term(ABC):
    """One aggregate call of a metric, as planned: the names of the cell columns that it reads, and its traits."""

    present: str | None  # SQL that is NULL where the term leaves a row out; None if the term is a constant
    per_unit: bool = False  # True for the outer aggregate of two, which runs over units
    valued: str | None = None  # the column that counts its rows, if it skips NULLs without having been asked to
    kept: str | None = None  # the column that counts the rows not lost to a NULL, if a zero would give another value
    family: Family | None = "other"  # None if it does not move
    smooth: bool = False  # True if it is a differentiable function of its sums
    whole_rows: bool = False  # True if it needs each resample's actual rows
    costly: bool = False  # True if each resample takes `work` that may grow with the sample

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The cell columns that the term reads. Cells that agree in all of them are interchangeable for it."""

    @abstractmethod
    def estimator(self, sample: Sample, setting: Setting) -> "Estimator":
        """Return the term bound to the cells of one sample."""

    def work(self, sample: Sample, rows: str) -> float:
        """Return the cost of one resample of one group, where copying a row costs 1. `rows` counts a cell's rows."""
        return 0

    def common(self, everyone: Callable[[], Sample], options: EstimatorOptions) -> object | None:
        """Return what all the arms of a comparison must share, such as a cap, or None if there is nothing.

        `everyone` gives the sample of all those arms together.
        """
        return None


class Estimator(ABC):
    """A term bound to a sample, which gives the term's value in the sample and in each resample.

    A resample weights the cells. Its value follows from the weighted sums of `columns`, so that the resampling need
    know nothing of the statistic. Only the first three methods are required; the others tell the interval and the
    checks more.
    """

    linear = True  # False if there are no columns, and only `reduced` gives the sums
    outputs: tuple[str, ...] = ("",)  # the names of its values, where only running it shows them
    failure: str | None = None  # why it has no value, if it knows
    points: Points | None = None  # the values that it reads one by one

    @abstractmethod
    def estimate(self) -> Floats:
        """Return the sample's own values, as [value, group]."""

    @abstractmethod
    def columns(self) -> Floats:
        """Return what each cell adds to each sum, as [sum, group, cell]."""

    @abstractmethod
    def value(self, sums: Floats, resampled: bool, shared: Mapping[object, Floats]) -> Floats:
        """Return the values [value, group, resample] that follow from sums[sum, group, resample].

        `resampled` is False for the jackknife's sums. `shared` holds the totals over all arms of what `shared` gives.
        """

    def reduced(self, weights: Floats, order: Integers | None) -> Floats:
        """Return one group's sums under explicit weights[resample, cell], as [sum, 1, resample].

        `order` lists each resample's cells in the order drawn, where that matters, as in a series.
        """
        return (only_group(self.columns()) @ weights.T)[:, None]

    @property
    def width(self) -> int:
        """The rough number of values that one resample occupies in `reduced`, if that is more than the cells."""
        return 0

    def shared(self, sums: Floats) -> dict[object, Floats]:
        """Return this arm's part of any sums that all the arms add up, such as those that place a common cap."""
        return {}

    def faults(self) -> Iterator[Fault]:
        """Yield each reason why none of the term's values can have an interval."""
        yield from ()

    def undefined(self, output: int, name: str) -> Fault | None:
        """Return the reason why the value at position `output` has no interval, though the others may."""
        return None

    def remark(self, output: int) -> Note | None:
        """Return a note that a reader of the value at position `output` needs, if there is one."""
        return None

    def denominators(self, divides: bool) -> list[Floats]:
        """Return what each cell adds to each sum that the term divides by, each as [group, cell].

        These show how many units the value really rests on. `divides` is True if the term is itself a denominator.
        """
        return []

    def coefficients(self, placed: Callable[[Floats], Floats], weights: Floats, counts: Floats) -> CoefficientInfluence:
        """Return each unit's influence on a regression's coefficients. Only regressions have this.

        `placed` lays the cells' columns out as `weights` and `counts` are.
        """
        raise NotImplementedError

    def nonzero(self) -> NDArray[np.bool_] | None:
        """Return which cells have an outcome other than zero, if having few would make the interval rough."""
        return None

    def label_counts(self) -> tuple[float, float] | None:
        """Return the effective numbers of positives and negatives, for a score like the AUC."""
        return None

    def trials(self) -> Trials | None:
        """Return the trials that one group's share is worth, for a share such as the survivors'."""
        return None

    def deviations(self) -> Floats | None:
        """Return the sum of each cell's distances from the mean, as [group, cell], if the term is a spread."""
        return None

    def lowest(self) -> Floats | None:
        """Return each group's least value, if the estimate always lies among the values."""
        return None

    def limits(self, low: float, high: float) -> tuple[Floats | float, Floats | float] | None:
        """Return the term's range, or None if it is not known.

        `low` and `high` hold whatever the data is, and the sample may narrow them.
        """
        return (low, high) if np.isfinite(high - low) else None

    def levels(self) -> list[Floats]:
        """Return series with a value for each of one group's periods, whose autocorrelation the term feels."""
        return list(only_group(self.columns()))


@dataclass(frozen=True, kw_only=True)
class FixedTerm(Term):
    """A term that no resample changes: a constant, or an aggregate such as max that resampling cannot bound."""

    value: str  # the arm constant that holds it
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
    """An estimator that gives the same number in every resample. `invalid` is as in `FixedTerm`."""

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
        """Yield a fault if the number is infinite, or is an aggregate that the bootstrap cannot bound."""
        if uniform_or_split(np.isinf(self.numbers)):
            yield NOT_FINITE
        if self.invalid:
            yield Fault(
                "invalid_bootstrap",
                f"{self.invalid} hangs on which values happen to be in the sample, and no resample can add one, "
                "so the bootstrap cannot bound it. Use a quantile or an average.",
            )
