"""Parses a request's metrics into a plan: what each computes, and all the columns that they need."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import duckdb

from duckboot.metrics import ranges, syntax, windows
from duckboot.metrics.aggregate import ANY, Range
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.calls import Calls
from duckboot.metrics.degree import degree
from duckboot.metrics.evaluation import Expression
from duckboot.metrics.functions import adapted
from duckboot.metrics.layout import InputInfo, Layout
from duckboot.metrics.macros import is_built_in
from duckboot.metrics.models import ModelTerm
from duckboot.metrics.moments import COUNT, MEAN
from duckboot.metrics.names import contested, parsed_metric
from duckboot.metrics.numbers import covariate
from duckboot.metrics.over_groups import OverGroups, has_window, split
from duckboot.metrics.points import PointsTerm
from duckboot.metrics.spelling import (
    canonical,
    has_aggregate,
    has_column,
    is_aggregate,
    normalised,
    outputs_of,
    unrounded,
)
from duckboot.metrics.sums import SumsTerm
from duckboot.metrics.syntax import Node
from duckboot.metrics.terms import Family, SqlEvaluator, Term
from duckboot.metrics.whole_rows import RowsTerm
from duckboot.request import limits
from duckboot.request.errors import UsageError, suggestion
from duckboot.request.spec import Spec
from duckboot.support import private
from duckboot.support.caching import cached_property

T = TypeVar("T")
SOURCE = "duckboot_source"  # the alias of the source, which as an expression is its whole row
_COLLECTING = ("list", "array_agg", "histogram", "string_agg")  # aggregates whose value is not a number


@dataclass(frozen=True)
class Metric:
    name: str
    terms: tuple[Term, ...]
    expression: Expression
    rows: str  # the column that counts the rows that it uses
    units: str  # and the one that counts the units
    outputs: tuple[str, ...] = ()  # the names of its values, where it has several that are known in advance
    degree: float = 0  # the power of the sample size that it grows with; NaN if no one power fits
    limits: Range = ANY  # the range that it keeps whatever the data holds
    has_pole: bool = False  # whether it divides by a figure that noise can take near zero
    with_macros: str | None = None  # its SQL, if it calls the user's macros
    covariates: tuple["Metric", ...] = ()  # the mean of each of its covariates, and that one's share of missing values
    eligible: str | None = None  # the column that counts the units whose window has closed, if not all have
    contested: frozenset[str] = frozenset()  # the names that it takes as ours, which no macro may then have
    decimals: int | None = None  # where its last step is to round, which the resamples leave out
    over_groups: OverGroups | None = None  # where it has a window: this counts its rows, and its aggregates follow
    hidden: bool = False  # whether it is one of those

    @property
    def calls_macros(self) -> bool:
        return self.with_macros is not None

    @property
    def is_named_late(self) -> bool:
        """Whether only running it shows the names of its values, as with a function or a factor."""
        first = self.terms[0]
        return (
            bool(first.function) if isinstance(first, RowsTerm) else isinstance(first, ModelTerm) and not self.outputs
        )

    def rounded(self, value: float | None) -> float | None:
        return rounded(value, self.decimals)

    def grows(self, evaluator: SqlEvaluator) -> bool:
        """Whether the number of units matters to it, as to a total. The evaluator knows this run's macros."""
        return (self.degree if self.with_macros is None else evaluator.degree(self.with_macros)) != 0

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms for name in term.columns))

    @cached_property
    def smooth(self) -> bool:
        """Whether it is a differentiable function of sums, and so has a standard error in every resample."""
        return self.expression.smooth and all(term.smooth for term in self.terms)

    @property
    def whole_rows(self) -> bool:
        """Whether it needs each resample's actual rows."""
        return any(term.whole_rows for term in self.terms)

    @property
    def costly(self) -> bool:
        """Whether its number of resamples goes by its size, unless the request gives one."""
        return any(term.costly for term in self.terms)

    @cached_property
    def family(self) -> Family:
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
        """How many different sums it has outside its denominators."""
        sums = [tuple(term.sums.values()) if isinstance(term, SumsTerm) else () for term in self.terms]
        return len(set(sums) - {(), *(sums[position] for position in self.divisors)})

    @cached_property
    def null_counts(self) -> set[str]:
        """For each term to which a NULL is not a zero, the column that counts the rows that NULLs leave it."""
        return {term.kept for term in self.terms if term.kept}

    @cached_property
    def value_counts(self) -> set[str]:
        """The columns that count the rows of each term that skips NULLs unasked. They differ if it mixes rows."""
        return {term.valued for term in self.terms if term.valued}

    @cached_property
    def quantile_shares(self) -> list[float]:
        return [
            term.method.shares[0] for term in self.terms if isinstance(term, PointsTerm) and term.family == "quantile"
        ]


def rounded(value: float | None, decimals: int | None) -> float | None:
    """As DuckDB rounds: halves go away from zero."""
    if decimals is None or value is None or not abs(value) * 10.0**decimals < 2**53:
        return value
    return math.copysign(math.floor(abs(value) * 10.0**decimals + 0.5), value) / 10.0**decimals + 0.0


@dataclass(frozen=True)
class Plan:
    layout: Layout
    metrics: tuple[Metric, ...]  # a list of quantiles gives one for each, all with its name
    covariates: tuple[Metric, ...]  # those of all the metrics
    frequency: str | None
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
        """Each group's values of `metric`, as far as they are known before the data is read."""
        return [
            f"{metric.name}.{each}" if each else metric.name
            for metric in self.metrics
            if not metric.hidden
            for each in metric.outputs or [""]
        ]


def plan(spec: Spec) -> Plan:
    shaping = {name: spec.option(name) for name in ("unit", "time", "weight", "frequency", "covariates", "sketched")}
    shaping |= {name: spec.option(name) for name in ("metric_window", "pre_period", "sequential")}
    if spec.population.exposed_at:  # these say how long a unit waits
        shaping |= {name: spec.option(name) for name in ("exposed_at", "event_time", "where", "by")}
    shape = Spec(spec.verb, spec.metrics).changed(
        assignments=None if spec.population.assignments is None else True, **shaping
    )
    unhashable = any(map(callable, spec.metrics)) or isinstance(spec.population.metric_window, dict)
    planned = _planned(shape) if unhashable else _remembered(shape)
    if not any(metric.is_named_late for metric in planned.metrics):  # or else the rows are checked once they exist
        names = [metric.name for metric in planned.metrics]
        check_named(spec, [f"{metric.name}.{each}" for metric in planned.metrics for each in metric.outputs] + names)
    if isinstance(spec.population.metric_window, dict):
        check_named(spec.changed(primary=(), goals=None, margins=None), [metric.name for metric in planned.metrics])
    if spec.inference.smooth and not any(metric.quantile_shares for metric in planned.metrics):
        raise UsageError("[[smooth]] applies to quantiles, and no metric holds one. Leave it out.")
    for metric in (each for each in planned.metrics if each.whole_rows):
        # Each of these gives rows fractional weights.
        cures = {
            "[[scheme=bayesian]]": spec.inference.scheme == "bayesian" and "Leave [[scheme]] out",
            "[[frequency]] with [[time]]": spec.sampling.frequency and spec.sampling.time and "Expand the counted rows",
            "[[weight]]": spec.sampling.weight and "Apply the weights inside the metric",
            "[[strata]] in a comparison": spec.sampling.strata
            and spec.population.variant
            and "Give the strata as [[by]]",
        }
        for option, cure in cures.items():
            if cure:
                raise UsageError(
                    f"{metric.name!r} is worked out on whole rows, which {option} would have to reweight. "
                    f"{cure}, or use a metric made of sums or quantiles."
                )
    return planned


def _planned(spec: Spec) -> Plan:
    calls = Calls(spec, Layout())
    layout = calls.layout
    metrics = tuple(_metrics(calls))
    covariates = tuple({(each.name, *each.columns): each for metric in metrics for each in metric.covariates}.values())
    counted = spec.sampling.frequency and layout.column("sum", calls.amount("frequency", spec.sampling.frequency))
    mass = calls.summed(COUNT, [], "1", bool(spec.clusters)).sums[()] if spec.sampling.weight else None
    return Plan(layout, metrics, covariates, counted, layout.column("count", "1"), mass)


_remembered = lru_cache(maxsize=256)(_planned)


def _metrics(calls: Calls) -> Iterator[Metric]:
    seen: Counter[str] = Counter()
    for given in calls.spec.metrics:
        metrics = [_function(given, calls)] if callable(given) else _parsed(given, calls)
        metrics = [_in_population(each, given, calls) for each in metrics]
        name = metrics[0].name
        seen[name] += 1
        if seen[name] > 1 and not callable(given):
            raise UsageError(f"Two metrics are named {name!r}. Drop one, or rename it with AS.")
        yield from [replace(metrics[0], name=f"{name}_{seen[name]}")] if seen[name] > 1 else metrics


def _parsed(text: str, calls: Calls) -> list[Metric]:
    root = normalised(parsed_metric(text))
    if has_window(root):
        return _with_window(root, text, calls)
    if listed := _listed(root):
        return [replace(_of_tree(each, text, calls), outputs=(name,)) for name, each in listed.items()]
    inner, decimals = unrounded(root)
    metric = replace(_of_tree(inner, text, calls), decimals=decimals)
    outputs = outputs_of(root)
    return [replace(metric, outputs=outputs(root)) if outputs else metric]


def _with_window(root: Node, text: str, calls: Calls) -> list[Metric]:
    over = split(root, text)
    first, *others = (_of_tree(syntax.aliased(each, syntax.alias(root)), text, calls) for each in over.aggregates)
    is_plain = all(map(is_built_in, filter(None, map(syntax.function, syntax.walk(over.expression)))))
    parts = (replace(each, outputs=(f"part{slot}",), hidden=True) for slot, each in enumerate(others, 1))
    return [replace(first, over_groups=over, with_macros=None if is_plain else "count(*)"), *parts]


def _listed(node: Node) -> dict[str, Node]:
    """A call for each element of a list, by its row's name: p50 and p90 for `quantile_cont(x, [0.5, 0.9])`."""
    name_of = is_aggregate(node) and REGISTRY[canonical(node)].listed
    if not name_of or not syntax.arguments(node):
        return {}
    *values, last = syntax.arguments(node)
    if syntax.function(last) != "list_value" and syntax.operation(last) != "ARRAY_CONSTRUCTOR":
        return {}
    listed = syntax.children(last)
    if len(listed) > limits.METRICS:
        raise UsageError(f"A list of {len(listed):,} is past the limit of {limits.METRICS}. Ask for fewer.")
    return {name_of(each): syntax.called_with(node, [*values, each]) for each in listed}


def _of_tree(root: Node, text: str, calls: Calls) -> Metric:
    terms: list[Term] = []
    whole = windows.windowed(calls.spec, root, syntax.alias(root) or text.strip())

    def outer(node: Node, in_quotient: bool = False) -> Node:
        if syntax.kind(node) in ("STAR", "LAMBDA"):
            raise UsageError(f"metric {text!r} holds a {syntax.kind(node).lower()} outside any aggregate. Use a view.")
        if outputs_of(node) and node is not whole:
            raise UsageError(f"{canonical(node)} gives a row for each of its values, so it must be the whole metric.")
        if _listed(node):
            raise UsageError(
                f"A list in {canonical(node)} gives a row for each element, so it must be the whole metric."
            )
        if is_aggregate(node) and canonical(node) not in _COLLECTING:
            terms.append(calls.term(node, root))
        elif syntax.kind(node) == "SUBQUERY" or syntax.function(node) == "getvariable":
            terms.append(calls.constant(node))
        elif _is_general(node):
            terms.append(calls.general(node))
        elif syntax.is_column(node):
            raise UsageError(_not_aggregate(text, syntax.render(node)))
        else:
            return syntax.mapped(node, partial(outer, in_quotient=in_quotient or canonical(node) in ("//", "divide")))
        # DuckDB's // rounds down only between integers.
        if in_quotient and canonical(node) in ("count", "count_if"):
            return syntax.parse(f"t{len(terms) - 1}::BIGINT", "metric")
        return syntax.column(f"t{len(terms) - 1}")

    expression = Expression(outer(whole))
    if all(term.present is None for term in terms):
        raise UsageError(_not_aggregate(text, "x"))
    metric = _metric(syntax.alias(root) or text.strip(), terms, expression, calls)
    return replace(
        metric,
        degree=degree(root),
        contested=contested(root),
        limits=ranges.limits(root, calls.spec.population.assignments is not None),
        has_pole=ranges.has_pole(root),
        with_macros=text if _calls_macros(text, metric) else None,
    )


def _is_general(node: Node) -> bool:
    """Whether only DuckDB can evaluate this call: it may be a user's macro, or it reads a list-valued aggregate."""
    if syntax.kind(node) not in ("FUNCTION", "OPERATOR") or syntax.is_operator(node) or not has_column(node):
        return False
    if any(canonical(each) in _COLLECTING for each in syntax.walk(node)):
        return True
    return syntax.kind(node) == "FUNCTION" and not has_aggregate(node)


def _calls_macros(text: str, metric: Metric) -> bool:
    """Whether it names a function that DuckDB lacks. Binding it now also brings out mistakes before any scan."""
    general = [term.sql for term in metric.terms if isinstance(term, RowsTerm)]
    if metric.expression.plain and not general:
        return False
    values = ", ".join(f"NULL::DOUBLE AS t{i}, NULL AS a{i}" for i in range(100 + len(metric.terms)))
    queries = [f"SELECT TRY(({metric.expression.sql})::DOUBLE) FROM (SELECT {values})"]
    queries += [f"SELECT {sql}, count(*) FROM (SELECT {values})" for sql in general]
    with private.cursor(sealed=True) as cursor:
        for query in queries:
            try:
                cursor.execute(f"DESCRIBE {query}").fetchall()
            except duckdb.CatalogException:
                return True
            except duckdb.Error as error:
                if "GROUP BY" in str(error):
                    raise UsageError(_not_aggregate(text, "x")) from None
                if query is queries[0]:
                    raise UsageError(f"metric {text!r}: {str(error).splitlines()[0].partition(': ')[2]}") from None
    return False


def _not_aggregate(text: str, column: str) -> str:
    return f"metric {text!r} must sum up many rows in one number. Put each column in an aggregate, as in avg({column})."


def _function(function: Callable[..., Any], calls: Calls) -> Metric:
    term = replace(calls.rows(calls.layout.input(SOURCE)), function=adapted(function))
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    return _metric(name, [term], Expression(syntax.column("t0")), calls)


def _in_population(metric: Metric, given: str | Callable[..., Any], calls: Calls) -> Metric:
    """The metric with the units that it is measured on, and with their covariates."""
    spec, layout = calls.spec, calls.layout
    values = {
        name: layout.input(covariate(name), InputInfo("DOUBLE", frozenset([name])))
        for name in spec.inference.covariates
    }
    if spec.clusters:
        values = {name: layout.unit_input(f"avg({value})") for name, value in values.items()}
    present, eligible = "1", None
    if windows.are_marked(spec):
        if callable(given) or any(term.whole_rows and term.present == "1" for term in metric.terms):
            raise UsageError(
                f"{metric.name!r} is handed whole rows, so it takes one [[metric_window]] for all the metrics, and no "
                "[[pre_period]] or daily looks beside it. Run it on its own."
            )
        closed = layout.input(f"({windows.mature(spec, windows.window_of(spec, metric.name))})")
        present = f"CASE WHEN {layout.unit_input(f'bool_or({closed})')} THEN 1 END"
        eligible = layout.column("count", present, True)
        for name, node in windows.before(spec, given).items():
            value = calls.unit_value(node)
            values[name] = f"CASE WHEN isfinite({value}) THEN {value} END"
    covariates = (each for name, value in values.items() for each in _covariate(name, value, present, calls))
    return replace(metric, covariates=tuple(covariates), eligible=eligible)


def _covariate(name: str, value: str, present: str, calls: Calls) -> list[Metric]:
    """Zero stands in for a missing value, and a second covariate marks it, so that no unit is lost."""
    variables = [f"coalesce({value}, 0)", f"({value} IS NULL)::DOUBLE"]
    variables = variables if present == "1" else [f"({each} * {present})" for each in variables]
    terms = (calls.summed(MEAN, [each], present, bool(calls.spec.clusters)) for each in variables)
    return [_metric(name, [term], Expression(syntax.column("t0")), calls) for term in terms]


def _metric(name: str, terms: list[Term], expression: Expression, calls: Calls) -> Metric:
    layout = calls.layout
    of_row = list(dict.fromkeys(term.present for term in terms if term.present and not term.per_unit))
    of_unit = list(dict.fromkeys(term.present for term in terms if term.present and term.per_unit))
    rows = layout.column("count", _any(of_row)) if of_row else ""
    if not calls.spec.clusters:
        return Metric(name, tuple(terms), expression, rows, rows)
    used = _any([*of_unit, *([f"nullif({rows}, 0)"] if rows else [])])
    if of_unit:
        size = layout.unit_input("count(*)::DOUBLE")
        whole = f"CASE WHEN {_any(of_unit)} IS NOT NULL THEN {size} ELSE {rows or 0} END"
        rows = layout.column("sum", whole, True)
    elif calls.spec.sampling.frequency:
        count = calls.amount("frequency", calls.spec.sampling.frequency)
        rows = layout.column("sum", f"CASE WHEN {_any(of_row)} IS NOT NULL THEN {count} END")
    return Metric(name, tuple(terms), expression, rows, layout.column("count", used, True))


def _any(values: list[str]) -> str:
    """SQL that is NULL only where all the values are."""
    if len(values) == 1 or "1" in values:
        return "1" if "1" in values else values[0]
    return f"CASE WHEN {' OR '.join(f'{each} IS NOT NULL' for each in values)} THEN 1 END"


def check_named(spec: Spec, names: list[str]) -> None:
    for option in ("primary", "goals", "margins", *["metric_window"] * isinstance(spec.population.metric_window, dict)):
        for name in spec.option(option) or ():
            if name not in names:
                raise UsageError(f"[[{option}]] names {name!r}, which is not a metric. {suggestion(name, names)}")


def by_metric(settings: Mapping[str, T] | None, output: str, metric: str) -> T | None:
    """What is set for a metric holds for each of its outputs, unless one has its own."""
    return settings.get(output, settings.get(metric)) if settings else None


def name_of(metric: Any) -> str:
    return plan(Spec("ci", (metric,)).changed(unit=("unit",))).metrics[0].name


def narrowed(spec: Spec, metrics: Sequence[Any]) -> Spec:
    """The request for the figures of some of its metrics, with nothing to judge them by."""
    given = spec.population.metric_window
    if isinstance(given, dict):
        given = {name: given[name] for name in map(name_of, metrics) if name in given} or None
    return spec.changed(metrics=tuple(metrics), metric_window=given, primary=(), goals=None, margins=None)
