"""The options of each Python function as typed keywords, so that editors can complete them and mypy can check them.

Those tools cannot read the options from `Spec`, so they are repeated here, and nothing here decides what is accepted. A
new option needs one line, in the class of each function that takes it or in a base that they share;
tests/test_keywords.py prints that line. None stands for the default.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Literal, TypedDict, TypeVar, get_args

from duckboot.request.file_options import FileOptions
from duckboot.request.options import options_declared_by

Names = str | list[str] | tuple[str, ...]
Length = str | timedelta
Label = str | float | bool
Verb = TypeVar("Verb", bound=Callable[..., Any])


class FileKeywords(TypedDict, total=False):
    """These keywords say how to read a file."""

    delimiter: Label | None
    decimal: Literal[".", ","] | None
    encoding: str | None
    header_row: int | None
    sheet: Label | None
    date_order: Literal["dmy", "mdy"] | None
    totals: Literal["drop", "keep"] | None
    as_text: Names | None


class _RowsKeywords(FileKeywords, total=False):
    """These keywords say which rows count, and how they are grouped and weighted."""

    by: Names | None
    where: str | None
    unit: Names | None
    weight: str | None


class _ArmsKeywords(TypedDict, total=False):
    """These keywords say which arm each row is in."""

    variant: str | None
    assignments: Any
    exposed_at: str | None
    event_time: str | None


class _ExperimentKeywords(_ArmsKeywords, total=False):
    """These keywords describe an experiment, for both `compare` and `power`."""

    metric_window: Mapping[Any, Length] | Length | None
    pre_period: Length | None
    as_of: str | date | None
    sequential: Length | None
    covariates: Names | None
    goals: Mapping[Any, str] | None
    margins: Mapping[Any, float] | None


class _SamplingKeywords(_RowsKeywords, total=False):
    """These keywords say how to resample, for `ci`, `compare` and `power`."""

    independent: bool | None
    strata: Names | None
    level: float | None
    resamples: int | None
    seed: int | None
    alternative: Literal["two-sided", "less", "greater"] | None


class _IntervalsKeywords(_SamplingKeywords, total=False):
    """These keywords are shared by `ci` and `compare` alone."""

    frequency: str | None
    time: str | None
    timezone: str | None
    method: Literal["auto", "bca", "percentile", "expanded", "studentized", "basic", "normal"] | None
    scheme: Literal["auto", "multinomial", "poisson", "bayesian", "stationary", "circular", "moving"] | None
    block_length: float | None
    exact: bool | None
    smooth: bool | None
    sketched: bool | None
    simultaneous: bool | None


class CiKeywords(_IntervalsKeywords, total=False):
    """These are the keywords of `duckboot.ci`."""

    wide: bool | None
    future: int | None


class CompareKeywords(_IntervalsKeywords, _ExperimentKeywords, total=False):
    """These are the keywords of `duckboot.compare`."""

    control: Label | Sequence[Label] | None
    against: Literal["control", "previous", "all"] | None
    experiment: str | None
    started_at: str | date | None
    ended_at: str | date | None
    ramp: Mapping[Any, float] | None
    min_days: int | Length | None
    history: bool | None
    split: Mapping[Any, float] | Literal["equal", "any"] | None
    test: Literal["bootstrap", "permutation"] | None
    correction: Literal["holm", "max_t", "bh", "none"] | None
    primary: Names | None
    heterogeneity: bool | None


class ForecastKeywords(FileKeywords, total=False):
    """These are the keywords of `duckboot.forecast`."""

    time: str | None
    timezone: str | None
    periods: int | None
    by: Names | None
    where: str | None
    frequency: str | None
    weight: str | None
    level: float | None
    resamples: int | None
    seed: int | None
    alternative: Literal["two-sided", "less", "greater"] | None
    simultaneous: bool | None


class CheckKeywords(CiKeywords, CompareKeywords, total=False):
    """These are the keywords of `duckboot.check`, which takes those of any request that it can check."""

    periods: int | None


class PowerKeywords(_SamplingKeywords, _ExperimentKeywords, total=False):
    """These are the keywords of `duckboot.power`."""

    units: int | None
    lift: float | None
    power: float | None
    split: Mapping[Any, float] | Literal["equal"] | None
    splits: int | None
    units_per_day: float | None


class QueryKeywords(FileKeywords, total=False):
    """These are the keywords of `duckboot.query`."""

    unit: str | Mapping[str, str | None] | Sequence[str | Mapping[str, str | None]] | None
    params: Mapping[str, Any] | Sequence[Any] | None
    independent: bool | None
    strata: Names | None
    level: float | None
    resamples: int | None
    seed: int | None
    alternative: Literal["two-sided", "less", "greater"] | None
    simultaneous: bool | None
    wide: bool | None


class SketchKeywords(_RowsKeywords, _ArmsKeywords, total=False):
    """These are the keywords of `duckboot.sketch`."""


def document_options(holder: Any) -> Callable[[Verb], Verb]:
    """Return a decorator that lists a function's `**options` one by one in its signature and its docstring.

    `help` and notebooks then show each option. Its type comes from the annotation of `**options`, and its default and
    help from the dataclass `holder`, which declares it.
    """

    def decorate(verb: Verb) -> Verb:
        signature = inspect.signature(verb)
        *parameters, rest = signature.parameters.values()
        [keywords] = get_args(rest.annotation)
        types = keywords.__annotations__
        options = {
            name: option
            for name, option in (options_declared_by(holder) | options_declared_by(FileOptions)).items()
            if name in types
        }
        for name, option in options.items():
            parameters.append(
                inspect.Parameter(name, rest.KEYWORD_ONLY, default=option.default, annotation=types[name])
            )
        lines = [f"    {name}: {option.help}" for name, option in options.items()]
        verb.__doc__ = "\n".join([inspect.cleandoc(verb.__doc__ or ""), "", "Options:", *lines])
        verb.__dict__["__signature__"] = signature.replace(parameters=parameters)
        return verb

    return decorate
