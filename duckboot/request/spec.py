"""The checked request of `ci`, `compare` or `forecast`, which every interface builds and the engine reads.

Each option is declared here once, in the part of `Spec` that it concerns. The SQL macros, the commands and the TOML
file take their options from these declarations.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from duckboot.request import limits, times
from duckboot.request.errors import UsageError
from duckboot.request.options import check_given, option, options_declared_by
from duckboot.request.tuning import Tuning

METHODS = ("auto", "bca", "percentile", "expanded", "studentized", "basic", "normal")
BLOCK_SCHEMES = ("stationary", "circular", "moving")
UNIT_SCHEMES = ("multinomial", "poisson", "bayesian")  # these draw each unit independently
SCHEMES = ("auto", *UNIT_SCHEMES, *BLOCK_SCHEMES)
FEWEST_RESAMPLES = 20  # for the default method, which needs only the replicates' spread when they are few
_ROUNDING = 1e-9  # keeps 1 / tail from being rounded up when floating point puts it just above a whole number
CI, COMPARE, FORECAST = ("ci",), ("compare",), ("forecast",)
INTERVALS = CI + COMPARE
SKETCH_OPTIONS = ("by", "where", "unit", "weight", "variant", "assignments", "exposed_at", "event_time")


@dataclass(frozen=True)
class Population:
    """The population says which rows count, and which groups, arms and daily looks they fall into."""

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
    experiment: str | None = option(
        "text", "Column that names the experiment; each is a test of its own.", verbs=COMPARE
    )
    started_at: str | None = option("moment", "The launch; units first exposed before it are left out.", verbs=COMPARE)
    ended_at: str | None = option("moment", "Moment at which the arms stopped differing.", verbs=COMPARE)
    ramp: dict[str, float] | None = option(
        "mapping",
        "From each moment, the planned share of new units outside the control.",
        verbs=COMPARE,
        least=0,
        most=1,
        cure_at_bound="Leave that phase out. If all units got one arm from then on, give its moment as [[ended_at]].",
    )
    timezone: str | None = option(
        "text", "Where days end, and how times without a zone are read.", verbs=INTERVALS + FORECAST
    )
    sequential: str | None = option(
        "length", "Planned length of a test that is looked at every day, such as '28 days'.", verbs=COMPARE
    )
    heterogeneity: bool = option("switch", "Add an overall row and each segment's gap from the rest.", verbs=COMPARE)
    sketched: bool = option("switch", "The source holds sketches, not rows.", verbs=INTERVALS)
    # This is not an option. A cluster sets it, when its sketch has the points of this request's quantiles beside it.
    with_points: bool = False
    # Nor is this. `power` sets it, to leave out the units that a past test saw in several arms.
    past_variant: str | None = None

    @property
    def planned_days(self) -> int:
        """The number of daily looks that a sequential test plans, or 0 if the test is not sequential."""
        return times.duration(self.sequential, "sequential") // times.DAY if self.sequential else 0

    def moment(self, text: str | None) -> int | None:
        """Return an option's moment in microseconds, on the clock of `timezone`, or None if it was not given."""
        return times.moment(text, self.timezone) if text else None

    @property
    def phases(self) -> dict[int, float]:
        """The moment at which each phase of the ramp begins, in order, with its share of units outside the control."""
        texts = {times.moment_text(key, "Each key of [[ramp]]"): share for key, share in (self.ramp or {}).items()}
        return dict(sorted((times.moment(text, self.timezone), share) for text, share in texts.items()))

    @property
    def start(self) -> int | None:
        """The launch, if it is known: `started_at`, or else the start of the ramp."""
        return self.moment(self.started_at) if self.started_at else min(self.phases, default=None)

    @property
    def end(self) -> int | None:
        return self.moment(self.ended_at)

    @property
    def cuts_time(self) -> bool:
        """True if some option leaves out the rows before or after a moment."""
        return bool(self.as_of or self.started_at or self.ended_at)

    @property
    def has_raw_logs(self) -> bool:
        """True if both the exposures and the events have times, so that each event has a time since exposure."""
        return bool(self.exposed_at and self.event_time)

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
    independent: bool = option("switch", "Rows, or the units, are independent, whatever ids repeat.", verbs=INTERVALS)
    frequency: str | None = option("text", "Count column of a pre-aggregated extract.")
    weight: str | None = option("text", "Survey weight column.")
    strata: tuple[str, ...] = option(
        "names", "Column to resample within; a comparison is also adjusted for it.", verbs=INTERVALS
    )
    time: str | None = option("text", "Order column of a dependent series, which is resampled in blocks.")


@dataclass(frozen=True)
class Inference:
    """How resamples are drawn, and how they become intervals, p-values and ranges for new data."""

    level: float = option("number", "Confidence level.", 0.95, least=0, most=1, least_percentage=50)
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
        """Raise if `count` replicates are so few that none would lie beyond a bound. `subject` opens the message.

        The bound is the replicate of rank (count + 1) × tail, so that rank must exceed 1.
        """
        if self.tail * (count + 1) <= 1:
            least = math.ceil(1 / self.tail - _ROUNDING)
            raise UsageError(f"{subject} too few for [[level={self.level}]]: it needs at least {least:,}.")


@dataclass(frozen=True)
class Decision:
    """These options say which arms are compared, and how their p-values become verdicts and a decision."""

    control: str | tuple[str, ...] | None = option(
        "labels",
        "Label of the baseline arm, unless it reads 'control'. Of several, the first that a test has.",
        verbs=COMPARE,
    )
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
    min_days: int = option(
        "days",
        "Days of a sequential test before a verdict can favour a variant, as 14 or '2 weeks'.",
        7,
        verbs=COMPARE,
        least=0,
        most=limits.LOOKS,
    )
    history: bool = option("switch", "Give a row for each day's look.", verbs=COMPARE)

    @property
    def has_planned_split(self) -> bool:
        """True if the user has said in which shares the units were dealt to the arms."""
        return self.split not in (None, "any")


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
    unread: tuple[str, ...] = ()  # the names of metrics whose intervals nobody will read, such as a query's row counts

    def changed(self, **values: Any) -> "Spec":
        """Return a copy of the request with some fields set to other values, as in `spec.changed(seed=1)`.

        A field is named alone, even if it lies in `population`, `sampling`, `inference` or `decision`. Options that
        conflict are refused, just as if the user had given them together.
        """
        parts = {
            part: replace(getattr(self, part), **{name: values[name] for name in values if _PART_OF.get(name) == part})
            for part in {_PART_OF[name] for name in values if name in _PART_OF}
        }
        spec = replace(self, **parts, **{name: values[name] for name in values if name not in _PART_OF})
        _check_conflicts(spec)
        return spec

    def option(self, name: str) -> Any:
        """Return the value of the option with this name."""
        return getattr(getattr(self, _PART_OF[name]) if name in _PART_OF else self, name)

    def given(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, and `resamples` if the user gave it, by name.

        They are what the checks for conflicts look at, and what it takes to make the same request again.
        """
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
        """The columns whose rows stay together in a resample: `time` or `unit`, or none if each row is drawn alone.

        Sketches that are read without `unit` use the column duckboot_unit, which stands for the unit that they were
        made with.
        """
        if self.sampling.time:
            return (self.sampling.time,)
        if self.population.sketched and not self.sampling.unit:
            return ("duckboot_unit",)
        return self.sampling.unit

    @property
    def models_series(self) -> bool:
        """True if the coming periods are drawn from a model fitted to the series, and not from blocks of past periods.

        That is so for `forecast`, and for `future` with `time` unless `scheme` or `block_length` is given.
        """
        inference = self.inference
        asks_for_blocks = inference.scheme != "auto" or inference.block_length
        return bool(inference.periods or (inference.future and self.sampling.time and not asks_for_blocks))

    @property
    def needs_ranks(self) -> str | None:
        """The first option that needs enough resamples to reach the tails, as a message names it, or None.

        These options take bounds or p-values from the order of the replicates. The default method can do with their
        spread, and so with far fewer.
        """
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


_DEFAULTS = {name: declaration.default for name, declaration in options_declared_by(Spec).items()}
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
    ("sketched", "experiment", "Sketch each test's rows apart, or pick one with [[where]]."),
    ("sketched", "ramp", "A sketch cannot compare the arms within each phase; use the rows."),
    ("sketched", "timezone", "A sketch's days were settled when it was made; leave [[timezone]] out."),
    ("smooth", "test=permutation", "A permutation test relabels the observed values; leave [[smooth]] out."),
    ("control", "against=previous", "Each arm's baseline is the one before it; leave [[control]] out."),
    ("future", "scheme=poisson", "[[future]] fixes the number of new units; leave [[scheme]] out."),
    ("future", "scheme=bayesian", "[[future]] already covers the estimate's uncertainty; leave [[scheme]] out."),
    ("future", "strata", "The new units' strata are not known; leave [[strata]] out."),
    ("future", "method", "A range for new data has its own method; leave [[method]] out."),
    ("scheme=bayesian", "method=studentized", "Bayesian weights give a posterior; use the percentile method."),
    ("scheme=bayesian", "method=bca", "Bayesian weights give a posterior; use the percentile method."),
    *(("time", f"scheme={each}", "A series needs blocks; leave [[scheme]] out.") for each in UNIT_SCHEMES),
)
_EXPOSURE_TIME = "the column that says when each unit was exposed"
_EVENT_TIME = "the column that says when each event happened"
# Options that need another, with what that other one is.
NEEDS = (
    ("block_length", "time", "the column that orders the series"),
    *((f"scheme={each}", "time", "the column that orders the series") for each in BLOCK_SCHEMES),
    ("assignments", "unit", "the column that joins them to the events"),
    ("exposed_at", "assignments", "the log of exposures that holds that column"),
    ("metric_window", "exposed_at", _EXPOSURE_TIME),
    ("pre_period", "exposed_at", _EXPOSURE_TIME),
    ("metric_window", "event_time", _EVENT_TIME),
    ("pre_period", "event_time", _EVENT_TIME),
    ("sequential", "event_time", _EVENT_TIME),
    ("ramp", "exposed_at", _EXPOSURE_TIME),
    ("history", "sequential", "the planned length, such as '28 days'"),
    ("min_days", "sequential", "the planned length, such as '28 days'"),
    ("heterogeneity", "by", "the column that holds the segments"),
)


def verb_for(options: Mapping[str, Any]) -> str:
    """Return the verb that the options imply, for a request that names none, such as a saved analysis."""
    if options.get("variant") is not None:
        return "compare"
    return "ci" if options.get("periods") is None else "forecast"


def build_spec(verb: str, metrics: Any, options: Mapping[str, Any]) -> Spec:
    """Return the request for this verb, metrics and options, or raise a UsageError that names what is wrong.

    It checks all that can be checked without parsing SQL or reading data.
    """
    options = dict(options)
    tuning = options.pop("tuning", None) or Tuning()
    values = check_given(Spec, verb, options)
    spec = Spec(verb, _checked_metrics(metrics), tuning=tuning).changed(resamples_given="resamples" in values, **values)
    chosen = _given_options(spec)
    for one, other, meaning in NEEDS:
        if one in chosen and other not in chosen:
            raise UsageError(f"[[{one}]] needs [[{other}]]: {meaning}.")
    if spec.inference.block_length is not None and spec.inference.block_length < 1:
        raise UsageError(f"[[block_length]] must be at least 1, not {spec.inference.block_length}.")
    _check_resamples(spec.inference, spec.needs_ranks)
    if verb == "compare":
        _check_comparison(spec.population, spec.sampling, spec.decision)
    if verb == "forecast" and not (spec.sampling.time and spec.inference.periods):
        raise UsageError("forecast needs [[time]], the column of dates, and [[periods]], the number of them to come.")
    if verb != "compare" and spec.population.timezone:
        times.time_zone(spec.population.timezone)  # this raises unless the text is a zone's name
        if not spec.models_series:
            raise UsageError(
                "[[timezone]] sets a forecast's clock, so it needs [[time]] and [[future]], with no blocks."
            )
    if spec.models_series and (spec.inference.future or 0) > limits.PERIODS:
        raise UsageError(
            f"With [[time]], [[future]] counts periods, up to {limits.PERIODS:,}. Ask for fewer, or use longer periods."
        )
    return spec


def _given_options(spec: Spec) -> set[str]:
    """Return the given options as CONFLICTS and NEEDS name them: each one's name, and name=value for text."""
    given = spec.given()
    return {*given, *(f"{name}={value}" for name, value in given.items() if isinstance(value, str))}


def _check_conflicts(spec: Spec) -> None:
    """Raise if the request has two options that CONFLICTS says cannot go together."""
    chosen = _given_options(spec)
    for one, other, cure in CONFLICTS:
        if one in chosen and other in chosen:
            raise UsageError(f"[[{one}]] cannot be used with [[{other}]]. {cure}")


def _check_resamples(inference: Inference, needs_ranks: str | None) -> None:
    """Raise if there are too few resamples. `needs_ranks` names an option that needs enough to reach the tails.

    Without such an option, FEWEST_RESAMPLES will do, and two more for each covariate: the covariate and its NULLs may
    each cost a degree of freedom.
    """
    resamples = inference.resamples
    if needs_ranks:
        inference.check_enough(resamples, f"With {needs_ranks}, [[resamples={resamples}]] is")
    elif resamples < (least := FEWEST_RESAMPLES + 2 * len(inference.covariates)):
        raise UsageError(f"[[resamples={resamples}]] is too few for an interval: it needs at least {least}.")


def _check_comparison(population: Population, sampling: Sampling, decision: Decision) -> None:
    """Raise if the options of `compare` are incomplete or contradict each other, beyond CONFLICTS and NEEDS."""
    variant = population.variant
    if variant is None:
        raise UsageError("compare needs [[variant]]: the column that holds each row's arm.")
    if sampling.time and decision.has_planned_split:
        raise UsageError(
            "[[split]] cannot be used with [[time]]. The sample-ratio check counts randomised units, not periods; "
            "leave [[split]] out."
        )
    _check_times(population)
    if population.experiment and population.experiment.lower() in map(str.lower, (variant, *population.by)):
        raise UsageError(f"{population.experiment!r} is [[experiment]], so it cannot be [[variant]] or [[by]] as well.")
    if population.sequential:
        _check_planned_length(population, population.sequential)
    for name, columns in (("by", population.by), ("strata", sampling.strata)):
        if variant.lower() in map(str.lower, columns):
            raise UsageError(
                f"{variant!r} is both [[variant]] and [[{name}]], so no arms meet. Take it out of [[{name}]]."
            )
    for name in decision.margins or ():
        if name not in (decision.goals or ()):
            raise UsageError(
                f"[[margins]] for {name!r} needs [[goals]] for it too: 'higher' or 'lower', to tell harm from gain."
            )
        if name in decision.primary:
            raise UsageError(f"{name!r} has a margin, so it stands outside the correction. Take it out of [[primary]].")


def _check_times(population: Population) -> None:
    """Raise if the options about time have no column of times to apply to, or do not fit each other."""
    for name in ("as_of", "started_at", "ended_at", "timezone"):
        if getattr(population, name) and not (population.event_time or population.exposed_at):
            raise UsageError(f"[[{name}]] needs [[event_time]]: {_EVENT_TIME}.")
    if population.event_time and not (population.exposed_at or population.sequential or population.cuts_time):
        raise UsageError(
            "[[event_time]] does nothing alone. Give [[exposed_at]], [[as_of]] or [[sequential]] too, or leave it out."
        )
    if population.timezone:
        times.time_zone(population.timezone)
    start, end = population.start, population.end
    if start is not None and end is not None and end <= start:
        raise UsageError("[[ended_at]] must be later than the test's start. Check the dates.")
    if start is not None and start < min(population.phases, default=start):
        raise UsageError("[[ramp]] has no share for the units at [[started_at]]. Begin it at the launch.")
    if population.sketched and any(moment % times.DAY for moment in (start or 0, end or 0)):
        raise UsageError("Sketches hold whole days. Give [[started_at]] and [[ended_at]] as dates.")


def _check_planned_length(population: Population, length: str) -> None:
    """Raise unless a sequential test lasts a whole number of days, within which every metric's window can close."""
    if times.duration(length, "sequential") % times.DAY or population.planned_days > limits.LOOKS:
        raise UsageError(f"[[sequential]] takes whole days, up to {limits.LOOKS}, not {length!r}.")
    given = population.metric_window
    windows = given.values() if isinstance(given, dict) else [given]
    for window in windows:
        if times.TimeWindow.of(window).end > population.planned_days * times.DAY:
            raise UsageError(
                f"No window of {window!r} can close within a [[sequential]] of {length!r}. Plan a longer test."
            )


def _checked_metrics(metrics: Any) -> tuple[str | Callable[..., Any], ...]:
    """Return one metric or a list of them as a tuple, having checked that each is SQL text or a function."""
    listed = tuple(metrics) if isinstance(metrics, list | tuple) else (metrics,)
    if not listed or not all(callable(metric) or (isinstance(metric, str) and metric.strip()) for metric in listed):
        raise UsageError(f"metrics must be a SQL aggregate such as 'avg(x)', or a list of them, not {metrics!r}.")
    if len(listed) > limits.METRICS:
        raise UsageError(
            f"{len(listed):,} metrics are past the limit of {limits.METRICS}. Split them over several runs."
        )
    return listed


# The sources of a saved analysis whose metrics do not all come from one table.


@dataclass(frozen=True)
class MetricSource:
    """One source of an analysis, with the metrics that are computed from it and the column that dates its events."""

    source: Any
    metrics: tuple[Any, ...]
    event_time: str | None = None
