"""The options as Python keywords, for editors and type checkers, which cannot read them from `Spec`.

tests/test_keywords.py prints the line that a new option needs here. None stands for the default.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Literal, TypedDict, TypeVar, get_args

from duckboot.request.options import declared
from duckboot.request.reading import FileOptions

Names = str | list[str] | tuple[str, ...]
Length = str | timedelta
Label = str | float | bool
Verb = TypeVar("Verb", bound=Callable[..., Any])


class ReadingOptions(TypedDict, total=False):
    delimiter: Label | None
    decimal: Literal[".", ","] | None
    encoding: str | None
    header_row: int | None
    sheet: Label | None
    date_order: Literal["dmy", "mdy"] | None
    totals: Literal["drop", "keep"] | None
    as_text: Names | None


class _Rows(ReadingOptions, total=False):
    by: Names | None
    where: str | None
    unit: Names | None
    weight: str | None


class _Arms(TypedDict, total=False):
    variant: str | None
    assignments: Any
    exposed_at: str | None
    event_time: str | None


class _Experiment(_Arms, total=False):
    metric_window: Mapping[Any, Length] | Length | None
    pre_period: Length | None
    as_of: str | date | None
    sequential: Length | None
    covariates: Names | None
    goals: Mapping[Any, str] | None
    margins: Mapping[Any, float] | None


class _Sampling(_Rows, total=False):
    independent: bool | None
    strata: Names | None
    level: float | None
    resamples: int | None
    seed: int | None
    alternative: Literal["two-sided", "less", "greater"] | None


class _Intervals(_Sampling, total=False):
    frequency: str | None
    time: str | None
    method: Literal["auto", "bca", "percentile", "expanded", "studentized", "basic", "normal"] | None
    scheme: Literal["auto", "multinomial", "poisson", "bayesian", "stationary", "circular", "moving"] | None
    block_length: float | None
    exact: bool | None
    smooth: bool | None
    sketched: bool | None
    simultaneous: bool | None


class CiOptions(_Intervals, total=False):
    wide: bool | None
    future: int | None


class CompareOptions(_Intervals, _Experiment, total=False):
    control: Label | None
    against: Literal["control", "previous", "all"] | None
    history: bool | None
    split: Mapping[Any, float] | Literal["equal", "any"] | None
    test: Literal["bootstrap", "permutation"] | None
    correction: Literal["holm", "max_t", "bh", "none"] | None
    primary: Names | None
    heterogeneity: bool | None


class ForecastOptions(ReadingOptions, total=False):
    time: str | None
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


class CheckOptions(CiOptions, CompareOptions, total=False):
    periods: int | None


class PowerOptions(_Sampling, _Experiment, total=False):
    units: int | None
    lift: float | None
    power: float | None
    split: Mapping[Any, float] | Literal["equal"] | None
    splits: int | None
    units_per_day: float | None


class QueryOptions(TypedDict, total=False):
    unit: str | Mapping[str, str | None] | Sequence[str | Mapping[str, str | None]] | None
    independent: bool | None
    strata: Names | None
    level: float | None
    resamples: int | None
    seed: int | None
    alternative: Literal["two-sided", "less", "greater"] | None
    simultaneous: bool | None
    wide: bool | None


class SketchOptions(_Rows, _Arms, total=False):
    pass


def spelt_out(holder: Any) -> Callable[[Verb], Verb]:
    """Shows a verb's `**options` one by one to `help` and `inspect.signature`, as `holder` declares them."""

    def decorate(verb: Verb) -> Verb:
        signature = inspect.signature(verb)
        *parameters, rest = signature.parameters.values()
        [keywords] = get_args(rest.annotation)
        types = keywords.__annotations__
        options = {name: each for name, each in (declared(holder) | declared(FileOptions)).items() if name in types}
        for name, each in options.items():
            parameters.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=each.default, annotation=types[name]))
        lines = [f"    {name}: {each.help}" for name, each in options.items()]
        verb.__doc__ = "\n".join([inspect.cleandoc(verb.__doc__ or ""), "", "Options:", *lines])
        verb.__dict__["__signature__"] = signature.replace(parameters=parameters)
        return verb

    return decorate
