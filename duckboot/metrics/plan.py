"""Parses a request's metrics into a plan: what each metric computes, and all the columns that they need.

A metric is an expression of terms, one for each aggregate call: `sum(x) / count(*)` is `t0 / t1`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from duckboot.metrics import syntax, windows
from duckboot.metrics.aggregate import ANY, Range
from duckboot.metrics.arguments import ArgumentWriter, RowFacts, only_if
from duckboot.metrics.calls import TermBuilder, aggregate_term, constant_term, sums_term, whole_rows_term
from duckboot.metrics.degree_and_range import degree, metric_range
from duckboot.metrics.estimators.models import ModelTerm
from duckboot.metrics.estimators.points import PointsTerm
from duckboot.metrics.estimators.sums import COUNT, MEAN, SumsTerm
from duckboot.metrics.estimators.terms import Family, SqlEvaluator, Term
from duckboot.metrics.estimators.whole_rows import RowsTerm
from duckboot.metrics.evaluation import Expression, calls_macros, is_built_in, not_aggregate_error
from duckboot.metrics.groups import OverGroups, has_window, split_window_metric
from duckboot.metrics.layout import ColumnLayout, InputInfo
from duckboot.metrics.numbers import checked_covariate
from duckboot.metrics.python_functions import adapt_function
from duckboot.metrics.spelling import (
    canonical_name,
    contested_names,
    expand_list,
    has_aggregate,
    has_column,
    is_aggregate,
    name_in_results,
    normalise_calls,
    output_namer,
    parse_metric,
    strip_rounding,
)
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError, suggestion
from duckboot.request.spec import Spec
from duckboot.support.caching import cached_property
from duckboot.support.records import record

T = TypeVar("T")
SOURCE = "duckboot_source"  # the alias of the source, which as an expression is its whole row
_COLLECTING = ("list", "array_agg", "histogram", "string_agg")  # aggregates whose value is not a number


@record
class Metric:
    """One planned metric: its terms, the expression that combines them, and what its text tells of it."""

    name: str
    terms: tuple[Term, ...]
    expression: Expression
    rows: str  # the column that counts the rows that it uses
    units: str  # the column that counts the units that it uses
    outputs: tuple[str, ...] = ()  # the names of its values, where it has several that are known in advance
    degree: float = 0  # the power of the sample size that it grows with; NaN if no one power fits
    limits: Range = ANY  # the range that it keeps whatever the data holds
    with_macros: str | None = None  # its SQL, if it calls the user's macros
    covariates: tuple["Metric", ...] = ()  # the mean of each of its covariates, and that one's share of missing values
    eligible: str | None = None  # the column that counts the units whose window has closed, if not all have
    contested: frozenset[str] = frozenset()  # the names that it takes as ours, which no macro may then have
    decimals: int | None = None  # where its last step is to round, which the resamples leave out
    over_groups: OverGroups | None = None  # if it has a window; it then only counts rows, and its aggregates follow it
    hidden: bool = False  # True for one of those aggregates, which has no row in the result

    @property
    def calls_macros(self) -> bool:
        return self.with_macros is not None

    @property
    def is_named_late(self) -> bool:
        """True if only running the metric shows the names of its values, as with a function or a factor."""
        first = self.terms[0]
        if isinstance(first, RowsTerm):
            return bool(first.function)
        return isinstance(first, ModelTerm) and not self.outputs

    def rounded(self, value: float | None) -> float | None:
        return round_like_duckdb(value, self.decimals)

    def grows(self, evaluator: SqlEvaluator) -> bool:
        """Return True if the metric changes with the number of units, as a total does. It may call macros."""
        return (self.degree if self.with_macros is None else evaluator.degree(self.with_macros)) != 0

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms for name in term.columns))

    @cached_property
    def smooth(self) -> bool:
        """True if the metric is a differentiable function of sums, and so has a standard error in every resample."""
        return self.expression.smooth and all(term.smooth for term in self.terms)

    @property
    def whole_rows(self) -> bool:
        """True if the metric needs each resample's actual rows."""
        return any(term.whole_rows for term in self.terms)

    @property
    def costly(self) -> bool:
        """True if the metric gets fewer resamples on large data, unless the request gives their number."""
        return any(term.costly for term in self.terms)

    @cached_property
    def family(self) -> Family:
        """The kind of statistic that the metric is, which picks its default interval. Its roughest term decides.

        A quantile comes first, then a term that moves in jumps, then a biased one, then a trimmed mean. A quantile
        inside a larger expression counts as moving in jumps ("steps").
        """
        if self.quantile_shares or not self.expression.smooth:
            return "quantile" if self.expression.bare else "steps"
        families = {term.family for term in self.terms if term.family}
        if "steps" in families or "biased" in families:
            return "steps" if "steps" in families else "biased"
        if "trimmed" in families and all(term.smooth or term.family == "trimmed" for term in self.terms):
            return "trimmed"
        if self.smooth and families == {"regression"}:
            return "regression"
        if not self.smooth or families & {"other", "regression"}:
            return "other"
        return "spread" if "spread" in families else "mean"

    @property
    def divisors(self) -> frozenset[int]:
        """The positions of the terms that stand in a denominator."""
        return self.expression.divisors

    @cached_property
    def numerators(self) -> int:
        """The number of different sums that the metric has outside its denominators."""
        sums = [tuple(term.sums.values()) if isinstance(term, SumsTerm) else () for term in self.terms]
        return len(set(sums) - {(), *(sums[position] for position in self.divisors)})

    @cached_property
    def null_counts(self) -> set[str]:
        """The columns that count the rows not lost to NULLs, one for each term to which a NULL is not a zero."""
        return {term.kept for term in self.terms if term.kept}

    @property
    def row_counts(self) -> set[str]:
        """The columns that count the rows of the terms that are made of sums. A FILTER gives a term its own."""
        return {term.rows for term in self.terms if isinstance(term, SumsTerm)}

    @cached_property
    def value_counts(self) -> set[str]:
        """The columns that count the rows of each term that skips NULLs. They differ if terms use other rows."""
        return {term.valued for term in self.terms if term.valued}

    @cached_property
    def quantile_shares(self) -> list[float]:
        """The share of each term that is a quantile, such as 0.5 for a median."""
        return [
            term.method.shares[0] for term in self.terms if isinstance(term, PointsTerm) and term.family == "quantile"
        ]


def round_like_duckdb(value: float | None, decimals: int | None) -> float | None:
    """Return the value rounded as DuckDB rounds it, with halves away from zero. None decimals leave it as it is."""
    if decimals is None or value is None or not abs(value) * 10.0**decimals < 2**53:
        return value
    return math.copysign(math.floor(abs(value) * 10.0**decimals + 0.5), value) / 10.0**decimals + 0.0


@record
class Plan:
    """A request's planned metrics, and the layout of all the columns that they need."""

    layout: ColumnLayout
    metrics: tuple[Metric, ...]  # a list of quantiles gives one for each, all with its name
    covariates: tuple[Metric, ...]  # those of all the metrics
    frequency: str | None  # the column that sums a cell's frequencies, if the rows are counted
    rows: str  # the column that counts all of a cell's rows
    mass: str | None  # the column that sums its units' survey weights, where strata are compared by them

    @property
    def shown(self) -> list[int]:
        """The positions of the metrics that have rows in the result."""
        return [position for position, metric in enumerate(self.metrics) if not metric.hidden]

    @property
    def has_windows(self) -> bool:
        return any(metric.over_groups for metric in self.metrics)

    @property
    def row_names(self) -> list[str]:
        """The values of the result's `metric` column for one group, as far as they are known without the data."""
        return [
            f"{metric.name}.{output}" if output else metric.name
            for metric in self.metrics
            if not metric.hidden
            for output in metric.outputs or [""]
        ]


@record
class _PlanInputs:
    """All that a plan depends on. Requests that agree on these share one cached plan."""

    metrics: tuple[str | Callable[..., Any], ...]
    facts: RowFacts
    covariates: tuple[str, ...]
    marks: windows.RowMarks | None  # None unless the rows of a raw log lie in several windows


def plan(spec: Spec) -> Plan:
    """Return the plan of a request's metrics. Raise UsageError if one is malformed, or does not fit an option."""
    population, sampling = spec.population, spec.sampling
    facts = RowFacts(
        clusters=spec.clusters,
        weight=sampling.weight,
        frequency=sampling.frequency,
        is_series=bool(sampling.time),
        has_assignments=population.assignments is not None,
        sketched=population.sketched,
        keeps_decimals=spec.inference.test != "permutation",  # which must treat all its labellings alike
    )
    inputs = _PlanInputs(spec.metrics, facts, spec.inference.covariates, windows.row_marks(spec))
    # A Python function may not be hashable, and the cache should not keep it alive.
    planned = _build_plan(inputs) if any(map(callable, spec.metrics)) else _cached_plan(inputs)
    _check_options(spec, planned.metrics)
    return planned


def _check_options(spec: Spec, metrics: tuple[Metric, ...]) -> None:
    """Raise UsageError if an option names a metric that is not there, or cannot apply to these metrics."""
    names = [metric.name for metric in metrics]
    if not any(metric.is_named_late for metric in metrics):  # or else the rows are checked once they exist
        check_metric_names(spec, [f"{metric.name}.{output}" for metric in metrics for output in metric.outputs] + names)
    if isinstance(spec.population.metric_window, dict):  # a window is set for a whole metric, not for one output
        check_metric_names(spec.changed(primary=(), goals=None, margins=None), names)
    if spec.inference.smooth and not any(metric.quantile_shares for metric in metrics):
        raise UsageError("[[smooth]] applies to quantiles, and no metric holds one. Leave it out.")
    for metric in metrics:
        if metric.whole_rows and (conflict := _reweighting_option(spec)):
            option, cure = conflict
            raise UsageError(
                f"{metric.name!r} is worked out on whole rows, which {option} would have to reweight. "
                f"{cure}, or use a metric made of sums or quantiles."
            )


def _reweighting_option(spec: Spec) -> tuple[str, str] | None:
    """Return the first option that gives rows fractional weights, and how to do without it; None if there is none.

    A metric that is evaluated on copies of the rows cannot take such weights, since a row is copied a whole number of
    times.
    """
    if spec.inference.scheme == "bayesian":
        return "[[scheme=bayesian]]", "Leave [[scheme]] out"
    if spec.sampling.frequency and spec.sampling.time:
        return "[[frequency]] with [[time]]", "Expand the counted rows"
    if spec.sampling.weight:
        return "[[weight]]", "Apply the weights inside the metric"
    if spec.sampling.strata and spec.population.variant:
        return "[[strata]] in a comparison", "Give the strata as [[by]]"
    return None


def _build_plan(inputs: _PlanInputs) -> Plan:
    """Return a new plan: each metric, and then the columns that count and weigh all of a cell's rows."""
    facts, layout = inputs.facts, ColumnLayout()
    writer = ArgumentWriter(facts, layout)
    metrics = tuple(_plan_metrics(inputs, writer))
    distinct_covariates = {(mean.name, *mean.columns): mean for metric in metrics for mean in metric.covariates}
    frequency = layout.column("sum", writer.amount("frequency", facts.frequency)) if facts.frequency else None
    mass = sums_term(writer, COUNT, [], "1", bool(facts.clusters)).sums[()] if facts.weight else None
    return Plan(layout, metrics, tuple(distinct_covariates.values()), frequency, layout.column("count", "1"), mass)


_cached_plan = lru_cache(maxsize=256)(_build_plan)


def _plan_metrics(inputs: _PlanInputs, writer: ArgumentWriter) -> Iterator[Metric]:
    """Yield the planned metrics in order. Python functions of one name are numbered, and SQL of one name is refused."""
    seen: Counter[str] = Counter()
    for given in inputs.metrics:
        metrics = [_plan_function(given, writer)] if callable(given) else _plan_text(given, writer, inputs.marks)
        metrics = [_with_covariates(metric, given, inputs, writer) for metric in metrics]
        name = metrics[0].name
        seen[name] += 1
        if seen[name] == 1:
            yield from metrics
        elif callable(given):
            yield replace(metrics[0], name=f"{name}_{seen[name]}")
        else:
            raise UsageError(f"Two metrics are named {name!r}. Drop one, or rename it with AS.")


def _plan_text(text: str, writer: ArgumentWriter, marks: windows.RowMarks | None) -> list[Metric]:
    """Return the metrics that one SQL text gives: one, or several for a list of quantiles or a window function.

    `marks` says which rows of a raw log lie in each metric's window of time, and is None if all the metrics use the
    same rows.
    """
    root = normalise_calls(parse_metric(text))
    plan_tree = partial(_plan_tree, text=text, writer=writer, marks=marks)
    if has_window(root):
        return _plan_over_groups(root, text, plan_tree)
    if calls := expand_list(root):
        return [replace(plan_tree(call), outputs=(name,)) for name, call in calls.items()]
    inner, decimals = strip_rounding(root)
    metric = replace(plan_tree(inner), decimals=decimals)
    name_outputs = output_namer(root)
    return [replace(metric, outputs=name_outputs(root)) if name_outputs else metric]


def _plan_over_groups(root: Node, text: str, plan_tree: Callable[[Node], Metric]) -> list[Metric]:
    """Return the metrics to resample for a metric with a window function, such as sum(x) / sum(sum(x)) OVER ().

    The first is a count(*) that has the metric's name and holds the window's expression in `over_groups`. Each other
    aggregate follows as a metric with no row in the result. The window is evaluated later, on each resample of all the
    groups together.
    """
    over = split_window_metric(root, text)
    count, *others = (plan_tree(syntax.with_alias(aggregate, syntax.alias(root))) for aggregate in over.aggregates)
    only_built_ins = all(map(is_built_in, filter(None, map(syntax.function, syntax.walk(over.expression)))))
    parts = (replace(part, outputs=(f"part{slot}",), hidden=True) for slot, part in enumerate(others, 1))
    # Any SQL in `with_macros` has the user's macros copied, which the window's expression may call.
    return [replace(count, over_groups=over, with_macros=None if only_built_ins else "count(*)"), *parts]


def _plan_tree(root: Node, text: str, writer: ArgumentWriter, marks: windows.RowMarks | None) -> Metric:
    """Return the metric of a syntax tree, with a term for each outermost aggregate. Errors quote it as `text`.

    The columns that the terms read are added to the `writer`'s layout. `marks`, if given, restricts the metric to the
    rows of a raw log that lie in its own window of time.
    """
    terms: list[Term] = []
    name = syntax.alias(root) or text.strip()
    whole = marks.restrict(root, name) if marks else root

    def extract_terms(node: Node, in_integer_division: bool = False) -> Node:
        """Return the expression with a column t0, t1, ... for each part that reads data, and add those to `terms`."""
        if syntax.kind(node) in ("STAR", "LAMBDA"):
            raise UsageError(f"metric {text!r} holds a {syntax.kind(node).lower()} outside any aggregate. Use a view.")
        if output_namer(node) and node is not whole:
            raise UsageError(
                f"{canonical_name(node)} gives a row for each of its values, so it must be the whole metric."
            )
        if expand_list(node):
            raise UsageError(
                f"A list in {canonical_name(node)} gives a row for each element, so it must be the whole metric."
            )
        if is_aggregate(node) and canonical_name(node) not in _COLLECTING:
            terms.append(aggregate_term(writer, node, root))
        elif syntax.kind(node) == "SUBQUERY" or syntax.function(node) == "getvariable":
            terms.append(constant_term(writer, node))
        elif _needs_duckdb(node):
            terms.append(TermBuilder(writer, node, root).general())
        elif syntax.is_column(node):
            raise not_aggregate_error(text, syntax.render(node))
        else:
            divides = (in_integer_division and syntax.kind(node) != "CAST") or canonical_name(node) in ("//", "divide")
            return syntax.map_children(node, partial(extract_terms, in_integer_division=divides))
        # DuckDB's // rounds down only between integers.
        if in_integer_division and canonical_name(node) in ("count", "count_if"):
            return syntax.from_template(f"t{len(terms) - 1}::BIGINT")
        if in_integer_division and canonical_name(node) in ("sum", "min", "max", "quantile_disc", "mode"):
            raise UsageError(
                f"metric {text!r}: // may or may not round here, by the column's type. Write / to divide, or "
                "trunc(a / b) to drop the fraction."
            )
        return syntax.column(f"t{len(terms) - 1}")

    expression = Expression(extract_terms(whole))
    if all(term.present is None for term in terms):
        raise not_aggregate_error(text, "x")
    general_calls = [term.sql for term in terms if isinstance(term, RowsTerm) and term.sql]
    return replace(
        _new_metric(name, terms, expression, writer),
        degree=degree(root),
        contested=contested_names(root),
        limits=metric_range(root, writer.facts.has_assignments),
        with_macros=text if calls_macros(text, expression, len(terms), general_calls) else None,
    )


def _needs_duckdb(node: Node) -> bool:
    """Return True if only DuckDB can evaluate the call: it may be a user's macro, or it reads a list of values."""
    if syntax.kind(node) not in ("FUNCTION", "OPERATOR") or syntax.is_operator(node) or not has_column(node):
        return False
    if any(canonical_name(part) in _COLLECTING for part in syntax.walk(node)):
        return True
    return syntax.kind(node) == "FUNCTION" and not has_aggregate(node)


def _plan_function(function: Callable[..., Any], writer: ArgumentWriter) -> Metric:
    """Return the metric of a Python function, whose one term hands it the source's whole rows."""
    term = replace(whole_rows_term(writer.layout, writer.layout.input(SOURCE)), function=adapt_function(function))
    return _new_metric(metric_name(function), [term], Expression(syntax.column("t0")), writer)


def _with_covariates(
    metric: Metric, given: str | Callable[..., Any], inputs: _PlanInputs, writer: ArgumentWriter
) -> Metric:
    """Return the metric with its covariates, which are the request's and any values of its own before exposure.

    A comparison adjusts for them, to reduce its variance. Where metrics have windows of their own, the covariates cover
    only the units whose window has closed, and the metric gets the column that counts those. `given` is the metric as
    the user gave it.
    """
    layout, marks = writer.layout, inputs.marks
    values = {
        name: layout.input(checked_covariate(name), InputInfo("DOUBLE", frozenset([name])))
        for name in inputs.covariates
    }
    if writer.facts.clusters:
        values = {name: layout.unit_input(f"avg({value})") for name, value in values.items()}
    present, eligible = "1", None
    if marks:
        if callable(given) or any(term.whole_rows and term.present == "1" for term in metric.terms):
            raise UsageError(
                f"{metric.name!r} is handed whole rows, so it takes one [[metric_window]] for all the metrics, and no "
                "[[pre_period]] or daily looks beside it. Run it on its own."
            )
        has_closed = layout.input(f"({marks.mature_column(metric.name)})")
        present = only_if(layout.unit_input(f"bool_or({has_closed})"), "1")
        eligible = layout.column("count", present, per_unit=True)
        for name, node in marks.pre_period_values(given).items():
            value = writer.value(node, per_unit=True, cast="DOUBLE")
            values[name] = only_if(f"isfinite({value})", value)
    covariates = (mean for name, value in values.items() for mean in _covariate_means(name, value, present, writer))
    return replace(metric, covariates=tuple(covariates), eligible=eligible)


def _covariate_means(name: str, value: str, present: str, writer: ArgumentWriter) -> list[Metric]:
    """Return two metrics for a covariate: its mean with zero for a missing value, and its share of missing values.

    Adjusting for both loses no unit. `value` is the covariate's SQL, and `present` is 1 for units that count or NULL.
    """
    variables = [f"coalesce({value}, 0)", f"({value} IS NULL)::DOUBLE"]
    if present != "1":
        variables = [f"({variable} * {present})" for variable in variables]
    terms = (sums_term(writer, MEAN, [variable], present, bool(writer.facts.clusters)) for variable in variables)
    return [_new_metric(name, [term], Expression(syntax.column("t0")), writer) for term in terms]


def _new_metric(name: str, terms: list[Term], expression: Expression, writer: ArgumentWriter) -> Metric:
    """Return a metric of these terms, with the columns that count the rows and the units that any term uses.

    The result reports those two counts. A row is used if at least one term does not skip it, for a NULL or a FILTER.
    Where each row is a unit, one column serves for both.
    """
    layout, facts = writer.layout, writer.facts
    row_present = list(dict.fromkeys(term.present for term in terms if term.present and not term.per_unit))
    unit_present = list(dict.fromkeys(term.present for term in terms if term.present and term.per_unit))
    rows = layout.column("count", _null_if_all_null(row_present)) if row_present else ""
    if not facts.clusters:
        return Metric(name, tuple(terms), expression, rows, rows)
    unit_is_used = _null_if_all_null([*unit_present, f"nullif({rows}, 0)"] if rows else unit_present)
    if unit_present:  # a term over units uses all the rows of each unit that it takes
        unit_size = layout.unit_input("count(*)::DOUBLE")
        rows_in_unit = f"CASE WHEN {_null_if_all_null(unit_present)} IS NOT NULL THEN {unit_size} ELSE {rows or 0} END"
        rows = layout.column("sum", rows_in_unit, per_unit=True)
    elif facts.frequency:
        frequency = writer.amount("frequency", facts.frequency)
        rows = layout.column("sum", only_if(f"{_null_if_all_null(row_present)} IS NOT NULL", frequency))
    return Metric(name, tuple(terms), expression, rows, layout.column("count", unit_is_used, per_unit=True))


def _null_if_all_null(values: list[str]) -> str:
    """Return SQL that is NULL only where all the values are NULL."""
    if "1" in values:
        return "1"
    if len(values) == 1:
        return values[0]
    return only_if(" OR ".join(f"{value} IS NOT NULL" for value in values), "1")


def check_metric_names(spec: Spec, names: list[str]) -> None:
    """Raise UsageError if an option that is set by metric names one that is not among `names`."""
    options = ["primary", "goals", "margins"]
    if isinstance(spec.population.metric_window, dict):
        options.append("metric_window")
    for option in options:
        for name in spec.option(option) or ():
            if name not in names:
                raise UsageError(f"[[{option}]] names {name!r}, which is not a metric. {suggestion(name, names)}")


def option_for_metric(settings: Mapping[str, T] | None, output: str, metric: str) -> T | None:
    """Return what an option sets for one output of a metric, or else what it sets for the whole metric."""
    return settings.get(output, settings.get(metric)) if settings else None


def metric_name(metric: str | Callable[..., Any]) -> str:
    """Return the name that a metric has in results, whether it is SQL or a Python function."""
    return adapt_function(metric).__name__.strip("<>") if callable(metric) else name_in_results(metric)


def with_only_metrics(spec: Spec, metrics: Sequence[Any]) -> Spec:
    """Return the request for only these metrics, without the primary metrics, goals and margins that judge them.

    Options that name a metric must go with it, or planning would refuse them. So `metric_window` keeps only these
    metrics' entries.
    """
    window = spec.population.metric_window
    if isinstance(window, dict):
        window = {name: window[name] for name in map(metric_name, metrics) if name in window} or None
    return spec.changed(metrics=tuple(metrics), metric_window=window, primary=(), goals=None, margins=None)
