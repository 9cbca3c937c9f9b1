"""A validated request: what every interface builds, and the compiler reads."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from duckboot.request import limits, times
from duckboot.request.errors import UsageError
from duckboot.request.options import checked, declared, option
from duckboot.request.tuning import Tuning

METHODS = ("auto", "bca", "percentile", "expanded", "studentized", "basic", "normal")
BLOCK_SCHEMES = ("stationary", "circular", "moving")
SCHEMES = ("auto", "multinomial", "poisson", "bayesian", *BLOCK_SCHEMES)
FEWEST_RESAMPLES = 20
CI, COMPARE, FORECAST = ("ci",), ("compare",), ("forecast",)
INTERVALS = CI + COMPARE


@dataclass(frozen=True)
class Population:
    """Which rows count, and which groups, arms and daily looks they fall into."""

    by: tuple[str, ...] = option("names", "Column, or expression AS name, to group by; each group gets its own result.")
    where: str | None = option("text", "SQL condition that rows must meet.")
    variant: str | None = option("text", "Column that holds each row's arm.", verbs=COMPARE)
    assignments: Any = option("source", "Source that gives each unit's arm.", verbs=COMPARE)
    exposed_at: str | None = option(
        "text", "Time column of the assignments, which may then be a raw log of exposures.", verbs=COMPARE
    )
    event_time: str | None = option("text", "Time column of the events.", verbs=COMPARE)
    metric_window: dict[str, str] | str | None = option(
        "window", "Time from exposure in which events count: '7 days', or '7 days to 8 days'.", verbs=COMPARE
    )
    pre_period: str | None = option(
        "length", "Time before exposure whose value of each metric reduces its variance.", verbs=COMPARE
    )
    as_of: str | None = option("moment", "Moment of the analysis; the latest event if left out.", verbs=COMPARE)
    sequential: str | None = option(
        "length", "Planned length of a test that is looked at every day, such as '28 days'.", verbs=COMPARE
    )
    heterogeneity: bool = option("switch", "Add an overall row and each segment's gap from the rest.", verbs=COMPARE)
    sketched: bool = option("switch", "The source holds sketches, not rows.", verbs=INTERVALS)
    # No option. A cluster sets it, when its sketch has the points of this request's quantiles beside it.
    with_points: bool = False
    # No option. `power` sets it, to leave out the units that a past test saw in several arms.
    past_variant: str | None = None
    # No option. It is set when a warehouse makes the cells.
    in_warehouse: bool = False

    @property
    def planned_days(self) -> int:
        """The number of looks in a sequential test, and otherwise 0."""
        return times.duration(self.sequential, "sequential") // times.DAY if self.sequential else 0

    @property
    def has_groups(self) -> bool:
        """True if the rows are split into groups. Each daily look is a group too."""
        return bool(self.by or self.sequential)


@dataclass(frozen=True)
class Sampling:
    """How the rows were sampled: one by one, in clusters, along a series or as counts. Resampling must copy that."""

    unit: tuple[str, ...] = option(
        "names", "Column whose rows are resampled together: user, school, day.", verbs=INTERVALS
    )
    independent: bool = option("switch", "Rows are independent, whatever ids repeat.", verbs=INTERVALS)
    frequency: str | None = option("text", "Count column of a pre-aggregated extract.")
    weight: str | None = option("text", "Survey weight column.")
    strata: tuple[str, ...] = option(
        "names", "Column to resample within; a comparison is also adjusted for it.", verbs=INTERVALS
    )
    time: str | None = option("text", "Order column of a dependent series, which is resampled in blocks.")


@dataclass(frozen=True)
class Inference:
    """How resamples are drawn, and how they become intervals, p-values and ranges for new data."""

    level: float = option("number", "Confidence level.", 0.95, least=0, most=1)
    method: str = option("choice", "Interval method.", "auto", choices=METHODS, verbs=INTERVALS)
    scheme: str = option("choice", "How resamples are drawn.", "auto", choices=SCHEMES, verbs=INTERVALS)
    block_length: float | None = option(
        "number", "Periods in a block; estimated if left out.", least=0, verbs=INTERVALS
    )
    resamples: int = option(
        "integer",
        "Number of resamples; if left out, a costly metric may get fewer.",
        15_000,
        least=2,
        most=limits.RESAMPLES,
    )
    seed: int = option("integer", "Seed of the random draws.", 0, least=0, most=2**63 - 1)
    alternative: str = option(
        "choice", "Which side to bound and test.", "two-sided", choices=("two-sided", "less", "greater")
    )
    exact: bool = option("switch", "Draw every unit's weight afresh in every resample. Slow.", verbs=INTERVALS)
    smooth: bool = option("switch", "Use the smoothed bootstrap for quantiles.", verbs=INTERVALS)
    simultaneous: bool = option("switch", "Make each metric's intervals hold together, as a band must.")
    covariates: tuple[str, ...] = option("names", "Pre-experiment column that reduces variance.", verbs=COMPARE)
    test: str = option(
        "choice", "Where the p-value comes from.", "bootstrap", verbs=COMPARE, choices=("bootstrap", "permutation")
    )
    future: int | None = option(
        "integer", "Give the metric's range over this many new units or periods.", verbs=CI, least=1, most=limits.FUTURE
    )
    periods: int | None = option(
        "integer", "Number of coming periods to forecast.", verbs=FORECAST, least=1, most=limits.PERIODS
    )
    resamples_given: bool = False  # if the user did not give `resamples`, a costly metric may get fewer
    model: Callable[..., Any] | None = None  # the user's own forecaster, which only Python can give

    @property
    def tail(self) -> float:
        """The chance of missing on one bounded side."""
        return (1 - self.level) / self.sides

    @property
    def sides(self) -> int:
        return 2 if self.alternative == "two-sided" else 1

    @property
    def alpha(self) -> float:
        """The error rate of a test."""
        return round(1 - self.level, 15)

    def check_enough(self, count: int, subject: str) -> None:
        """Refuse `count` replicates if none would lie beyond a bound. `subject` opens the message."""
        if self.tail * (count + 1) <= 1:
            least = math.ceil(1 / self.tail - 1e-9)
            raise UsageError(f"{subject} too few for [[level={self.level}]]: it needs at least {least:,}.")


@dataclass(frozen=True)
class Decision:
    """Which arms are compared, and how their p-values become verdicts and a decision."""

    control: str | None = option("label", "Label of the baseline arm, unless it reads 'control'.", verbs=COMPARE)
    against: str = option(
        "choice", "What each arm is compared with.", "control", verbs=COMPARE, choices=("control", "previous", "all")
    )
    split: dict[str, float] | str | None = option(
        "mapping",
        "Planned share of each arm; or 'equal'; or 'any' if the arms are unequal by design or by nature.",
        verbs=COMPARE,
        least=0,
        words=("equal", "any"),
    )
    correction: str = option(
        "choice", "Correction for testing several rows.", "holm", verbs=COMPARE, choices=("holm", "max_t", "bh", "none")
    )
    primary: tuple[str, ...] = option("names", "Metric that the correction covers; all if left out.", verbs=COMPARE)
    goals: dict[str, str] | None = option(
        "mapping", "Which way is better for a metric.", verbs=COMPARE, choices=("higher", "lower")
    )
    margins: dict[str, float] | None = option(
        "mapping", "Relative harm tolerated in a guardrail metric.", verbs=COMPARE, least=0, most=1
    )
    history: bool = option("switch", "Give a row for each day's look.", verbs=COMPARE)


@dataclass(frozen=True)
class Spec:
    """A whole request. A step that needs only one part of it is given only that part."""

    verb: str
    metrics: tuple[str | Callable[..., Any], ...]
    population: Population = Population()
    sampling: Sampling = Sampling()
    inference: Inference = Inference()
    decision: Decision = Decision()
    wide: bool = option("switch", "Give one row for each group, with the metrics side by side.", verbs=CI)
    tuning: Tuning = Tuning()

    def changed(self, **values: Any) -> "Spec":
        """Return the request with other values, each named as its field is, in whichever part that lies.

        Options that conflict are refused, just as if the user had given them together.
        """
        parts = {
            part: replace(getattr(self, part), **{name: values[name] for name in values if _PART_OF.get(name) == part})
            for part in {_PART_OF[name] for name in values if name in _PART_OF}
        }
        spec = replace(self, **parts, **{name: values[name] for name in values if name not in _PART_OF})
        _check_conflicts(spec)
        return spec

    def __getattr__(self, name: str) -> Any:
        if name in _PART_OF or name in ("tail", "sides", "alpha", "planned_days", "has_groups"):
            return getattr(getattr(self, _PART_OF.get(name, "population" if "_" in name else "inference")), name)
        raise AttributeError(name)

    def option(self, name: str) -> Any:
        """Return the value of the option with this name."""
        return getattr(getattr(self, _PART_OF[name]) if name in _PART_OF else self, name)

    def given(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, and `resamples` wherever it was given."""
        values = vars(self.population) | vars(self.sampling) | vars(self.inference) | vars(self.decision) | vars(self)
        given = {}
        for name, default in _DEFAULTS.items():
            value = values[name]
            # A source may be a frame, which `!=` would compare cell by cell with its default of None.
            differs = value is not default and (default is None or value != default)
            if differs or (name == "resamples" and self.inference.resamples_given):
                given[name] = value
        return given

    @property
    def clusters(self) -> tuple[str, ...]:
        """The columns whose rows stay together in a resample. A sketch has a unit of its own."""
        if self.sampling.time:
            return (self.sampling.time,)
        if self.population.sketched and not self.sampling.unit:
            return ("duckboot_unit",)
        return self.sampling.unit

    @property
    def models_series(self) -> bool:
        """True if the coming periods are drawn from a model of the series, which asking for blocks turns off."""
        inference = self.inference
        asks_for_blocks = inference.scheme != "auto" or inference.block_length
        return bool(inference.periods or (inference.future and self.sampling.time and not asks_for_blocks))

    @property
    def needs_ranks(self) -> str | None:
        """The option, if there is one, that reads ranks of the replicates and so cannot make do with a few."""
        inference, decision = self.inference, self.decision
        asked = {
            f"[[method={inference.method}]]": inference.method != "auto",
            "[[test=permutation]]": inference.test == "permutation",
            "[[simultaneous]]": inference.simultaneous,
            "[[correction=max_t]]": decision.correction == "max_t",
            "[[against=all]]": decision.against == "all",
            "[[sequential]]": self.population.sequential,
            "a forecast": self.models_series,
        }
        return next((name for name, applies in asked.items() if applies), None)


_DEFAULTS = {name: declaration.default for name, declaration in declared(Spec).items()}
# For the name of each field of a part, the field of Spec that holds that part.
_PART_OF = {
    inner.name: part.name
    for part in fields(Spec)
    if part.type in (Population, Sampling, Inference, Decision)
    for inner in fields(part.type)
}


# Options that cannot go together, with the cure. A name stands for "is given", name=value for that value.
CONFLICTS = (
    ("time", "unit", "Each time value is already a unit; give whichever the rows depend on more."),
    ("time", "strata", "Blocks of a series cannot be drawn within strata; use [[by]] for separate series."),
    ("independent", "unit", "[[unit]] says that rows are not independent; keep the one that is true."),
    ("independent", "time", "[[time]] says that rows are not independent; keep the one that is true."),
    ("frequency", "unit", "A counted row stands for separate units; to count rows within a unit, use [[weight]]."),
    ("frequency", "weight", "Expand the counted rows, or multiply the count into the metric."),
    ("time", "test=permutation", "The periods of a series are not exchangeable; leave [[test]] out."),
    ("covariates", "test=permutation", "Leave [[test]] out, and the p-value comes from the adjusted difference."),
    ("pre_period", "test=permutation", "Leave [[test]] out, and the p-value comes from the adjusted difference."),
    ("sequential", "test=permutation", "A permutation test has no interval to look at each day; leave [[test]] out."),
    ("sequential", "scheme=bayesian", "A posterior has no error rate to spend; leave [[scheme]] out."),
    ("sequential", "time", "A day's look needs units that are independent; leave [[sequential]] out."),
    ("sequential", "heterogeneity", "The gaps do not allow for daily looks; ask for them at the end, with [[as_of]]."),
    ("sequential", "simultaneous", "A look's interval allows for the other looks alone; leave [[simultaneous]] out."),
    (
        "sequential",
        "correction=max_t",
        "One look does not show how rows move together over all; leave [[correction]] out.",
    ),
    ("smooth", "test=permutation", "A permutation test relabels the observed values; leave [[smooth]] out."),
    ("control", "against=previous", "Each arm's baseline is the one before it; leave [[control]] out."),
    ("future", "scheme=poisson", "[[future]] fixes the number of new units; leave [[scheme]] out."),
    ("future", "scheme=bayesian", "[[future]] already covers the estimate's uncertainty; leave [[scheme]] out."),
    ("future", "strata", "The new units' strata are not known; leave [[strata]] out."),
    ("future", "method", "A range for new data has its own method; leave [[method]] out."),
    ("scheme=bayesian", "method=studentized", "Bayesian weights give a posterior; use the percentile method."),
    ("scheme=bayesian", "method=bca", "Bayesian weights give a posterior; use the percentile method."),
    *(("time", f"scheme={each}", "A series needs blocks; leave [[scheme]] out.") for each in SCHEMES[1:4]),
)
NEEDS = (
    ("block_length", "time", "the column that orders the series"),
    *((f"scheme={each}", "time", "the column that orders the series") for each in BLOCK_SCHEMES),
    ("assignments", "unit", "the column that joins them to the events"),
    ("exposed_at", "assignments", "the log of exposures that holds that column"),
    *(
        (each, "exposed_at", "the column that says when each unit was exposed")
        for each in ("metric_window", "pre_period")
    ),
    *(
        (each, "event_time", "the column that says when each event happened")
        for each in ("metric_window", "pre_period")
    ),
    ("sequential", "event_time", "the column that says when each event happened"),
    ("history", "sequential", "the planned length, such as '28 days'"),
    ("heterogeneity", "by", "the column that holds the segments"),
)


def verb_for(options: Mapping[str, Any]) -> str:
    """Where a request does not name its verb."""
    if options.get("variant") is not None:
        return "compare"
    return "ci" if options.get("periods") is None else "forecast"


def build(verb: str, metrics: Any, options: Mapping[str, Any]) -> Spec:
    """Checks all that can be checked without parsing SQL or reading data."""
    options = dict(options)
    tuning = options.pop("tuning", None) or Tuning()
    values = checked(Spec, verb, options)
    spec = Spec(verb, _metrics(metrics), tuning=tuning).changed(resamples_given="resamples" in values, **values)
    chosen = _chosen(spec)
    for one, other, meaning in NEEDS:
        if one in chosen and other not in chosen:
            raise UsageError(f"[[{one}]] needs [[{other}]]: {meaning}.")
    if spec.inference.block_length is not None and spec.inference.block_length < 1:
        raise UsageError(f"[[block_length]] must be at least 1, not {spec.inference.block_length}.")
    _check_resamples(spec)
    if verb == "compare":
        _check_comparison(spec)
    if verb == "forecast" and not (spec.sampling.time and spec.inference.periods):
        raise UsageError("forecast needs [[time]], the column of dates, and [[periods]], the number of them to come.")
    if spec.models_series and (spec.inference.future or 0) > limits.PERIODS:
        raise UsageError(
            f"With [[time]], [[future]] counts periods, up to {limits.PERIODS:,}. Ask for fewer, or use longer periods."
        )
    return spec


def _chosen(spec: Spec) -> set[str]:
    """Return the given options as CONFLICTS and NEEDS name them: each one's name, and name=value for text."""
    given = spec.given()
    return {*given, *(f"{name}={value}" for name, value in given.items() if isinstance(value, str))}


def _check_conflicts(spec: Spec) -> None:
    chosen = _chosen(spec)
    for one, other, cure in CONFLICTS:
        if one in chosen and other in chosen:
            raise UsageError(f"[[{one}]] cannot be used with [[{other}]]. {cure}")


def _check_resamples(spec: Spec) -> None:
    """The default method makes do with few. Each covariate and its NULLs may cost it a degree of freedom."""
    if spec.needs_ranks:
        spec.inference.check_enough(
            spec.inference.resamples, f"With {spec.needs_ranks}, [[resamples={spec.inference.resamples}]] is"
        )
    elif spec.inference.resamples < (least := FEWEST_RESAMPLES + 2 * len(spec.inference.covariates)):
        raise UsageError(
            f"[[resamples={spec.inference.resamples}]] is too few for an interval: it needs at least {least}."
        )


def _check_comparison(spec: Spec) -> None:
    if spec.population.variant is None:
        raise UsageError("compare needs [[variant]]: the column that holds each row's arm.")
    if spec.sampling.time and spec.decision.split not in (None, "any"):
        raise UsageError(
            "[[split]] cannot be used with [[time]]. The sample-ratio check counts randomised units, not periods; "
            "leave [[split]] out."
        )
    if spec.population.as_of and not (spec.population.event_time or spec.population.exposed_at):
        raise UsageError("[[as_of]] needs [[event_time]]: the column that says when each event happened.")
    if spec.population.event_time and not (
        spec.population.exposed_at or spec.population.as_of or spec.population.sequential
    ):
        raise UsageError(
            "[[event_time]] does nothing alone. Give [[exposed_at]], [[as_of]] or [[sequential]] too, or leave it out."
        )
    if spec.population.sequential:
        _check_plan(spec, spec.population.sequential)
    for name in ("by", "strata"):
        if spec.population.variant.lower() in map(str.lower, spec.option(name)):
            raise UsageError(
                f"{spec.population.variant!r} is both [[variant]] and [[{name}]], so no arms meet. Take it out "
                f"of [[{name}]]."
            )
    for name in spec.decision.margins or ():
        if name not in (spec.decision.goals or ()):
            raise UsageError(
                f"[[margins]] for {name!r} needs [[goals]] for it too: 'higher' or 'lower', to tell harm from gain."
            )
        if name in spec.decision.primary:
            raise UsageError(f"{name!r} has a margin, so it stands outside the correction. Take it out of [[primary]].")


def _check_plan(spec: Spec, length: str) -> None:
    if times.duration(length, "sequential") % times.DAY or spec.population.planned_days > limits.LOOKS:
        raise UsageError(f"[[sequential]] takes whole days, up to {limits.LOOKS}, not {length!r}.")
    windows = (
        spec.population.metric_window.values()
        if isinstance(spec.population.metric_window, dict)
        else [spec.population.metric_window]
    )
    for window in windows:
        if times.Window.of(window).end > spec.population.planned_days * times.DAY:
            raise UsageError(
                f"No window of {window!r} can close within a [[sequential]] of {length!r}. Plan a longer test."
            )


def _metrics(metrics: Any) -> tuple[str | Callable[..., Any], ...]:
    each = tuple(metrics) if isinstance(metrics, list | tuple) else (metrics,)
    if not each or not all(callable(metric) or (isinstance(metric, str) and metric.strip()) for metric in each):
        raise UsageError(f"metrics must be a SQL aggregate such as 'avg(x)', or a list of them, not {metrics!r}.")
    if len(each) > limits.METRICS:
        raise UsageError(f"{len(each):,} metrics are past the limit of {limits.METRICS}. Split them over several runs.")
    return each
