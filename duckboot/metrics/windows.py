"""Metrics over windows from exposure, and their values before it.

Where all the metrics share one window, the rows hold no others. Otherwise each row is marked, and each aggregate gets a
FILTER on its own window's mark, so that one pass over the events serves them all.
"""

import re

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.estimators.models import is_factor
from duckboot.metrics.maturity import SINCE, TimeColumns, set_against_event_time, wait_for
from duckboot.metrics.spelling import (
    canonical_name,
    has_aggregate,
    has_column,
    is_aggregate,
    is_nested,
    name_in_results,
    normalise_calls,
)
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, TimeWindow
from duckboot.support.records import record

BEFORE = "duckboot_before"  # marks a row of the pre-period


def windows(spec: Spec) -> list[TimeWindow]:
    """Return the distinct windows of a request's metrics, in order. A metric that was given none has a default one."""
    given = spec.population.metric_window or {}
    if isinstance(given, str) or not spec.population.exposed_at:
        return [TimeWindow.of(given if isinstance(given, str) else None)]
    texts = [metric for metric in spec.metrics if isinstance(metric, str) and name_in_results(metric) not in given]
    defaults = [_default_window(spec, metric) for metric in texts]
    if len(given) + len(texts) < len(spec.metrics):
        defaults.append(_default_window(spec, None))
    return sorted({*map(TimeWindow.of, given.values()), *defaults})


def window_of(spec: Spec, metric: str) -> TimeWindow:
    """Return the window of the metric with this name: the one that it was given, or else its default."""
    given = spec.population.metric_window
    if text := given.get(metric) if isinstance(given, dict) else given:
        return TimeWindow.of(text)
    texts = (text for text in spec.metrics if isinstance(text, str) and name_in_results(text) == metric)
    return _default_window(spec, next(texts, None))


def _default_window(spec: Spec, metric: str | None) -> TimeWindow:
    """Return the window of a metric that was given none. It has no end, but a unit may have to wait to count.

    The wait is as long as any condition on the time since exposure needs, in the metric or in `where`. In a group by
    time there is none, since a unit already waits for the group's span.
    """
    population = spec.population
    if not (population.exposed_at and population.event_time) or any(groups_by_time(spec, by) for by in population.by):
        return TimeWindow()
    columns = TimeColumns(population.exposed_at, population.event_time)
    texts = {"a metric": metric, "where": population.where}
    wait = max((wait_for(text, role, columns) for role, text in texts.items() if text), default=0)
    if population.sequential and wait > population.planned_days * DAY:
        raise UsageError(
            f"A condition on the time since exposure reaches past a [[sequential]] of {population.sequential!r}, so "
            "no unit would ever count. Plan a longer test."
        )
    return TimeWindow(wait=wait)


def rival_clocks(spec: Spec) -> list[str]:
    """Return the columns from which `where`, or a metric that was given no window, may measure an event's time."""
    population = spec.population
    if not (population.exposed_at and population.event_time):
        return []
    columns = TimeColumns(population.exposed_at, population.event_time)
    metrics = [metric for metric in spec.metrics if isinstance(metric, str)]
    texts = {metric: "a metric" for metric in metrics if not window_of(spec, name_in_results(metric)).end}
    if texts and population.where:
        texts[population.where] = "where"
    return sorted({name for text, role in texts.items() for name in set_against_event_time(text, role, columns)})


def rows_need_marks(spec: Spec) -> bool:
    """Return True if the rows need columns that mark which windows they lie in.

    They do with several windows or a pre-period. They also do for daily looks, which keep the units whose window is
    still open, so as to check the split from the first day.
    """
    first, *others = windows(spec)
    return bool(spec.population.pre_period or (spec.population.sequential and first.closes) or others)


def inside_column(spec: Spec, window: TimeWindow) -> str:
    """Return the name of the column that marks a row of the window, once that has closed."""
    return f"duckboot_inside{windows(spec).index(window)}"


def mature_column(spec: Spec, window: TimeWindow) -> str:
    """Return the name of the column that marks every row of a unit whose window has closed."""
    return f"duckboot_mature{windows(spec).index(window)}"


def groups_by_time(spec: Spec, by: str) -> bool:
    """Return True if an entry of `by` reads the time since exposure, which makes it an expression."""
    return bool(spec.population.exposed_at and re.search(rf"\b{SINCE}\b", by, re.IGNORECASE))


@record
class RowMarks:
    """The columns that mark each metric's rows, where the rows hold other windows or a pre-period too."""

    columns: tuple[tuple[str, str, str], ...]  # each SQL metric's name, its `inside_column` and its `mature_column`
    has_pre_period: bool
    unit: tuple[str, ...]

    def restrict(self, metric: Node, name: str) -> Node:
        """Return the metric of this name with a FILTER on each aggregate, so that it reads only its own window."""
        return _restrict(metric, *self._columns_of(name))

    def mature_column(self, name: str) -> str:
        """Return the column that marks the units whose window has closed, for the metric of this name."""
        return self._columns_of(name)[1]

    def pre_period_values(self, metric: str) -> dict[str, Node]:
        """Return, by name, expressions for a unit's values of the metric before exposure; none without a pre-period."""
        if not self.has_pre_period:
            return {}
        values = _unit_values(normalise_calls(syntax.parse(metric, "metric")), self.unit)
        return {f"{_as_written(value)} before exposure": _restrict(value, BEFORE, None) for value in values}

    def _columns_of(self, name: str) -> tuple[str, str]:
        return next((rows, units) for metric, rows, units in self.columns if metric == name)


def row_marks(spec: Spec) -> RowMarks | None:
    """Return the marks that a request's metrics must filter on, or None if every row counts towards every metric."""
    if not rows_need_marks(spec):
        return None
    names = [name_in_results(metric) for metric in spec.metrics if isinstance(metric, str)]
    by_name = {name: window_of(spec, name) for name in names}
    marks = {window: (inside_column(spec, window), mature_column(spec, window)) for window in set(by_name.values())}
    columns = tuple((name, *marks[window]) for name, window in by_name.items())
    return RowMarks(columns, bool(spec.population.pre_period), spec.sampling.unit)


def _as_written(node: Node) -> str:
    return syntax.render(node).replace("count_star()", "count(*)")


def _restrict(node: Node, rows: str, units: str | None) -> Node:
    """Return the metric filtered to the rows that the column `rows` marks, and to the units that `units` marks.

    The filter on units goes on the outer aggregate of two, which runs over units.
    """
    changed = syntax.map_children(node, lambda child: _restrict(child, rows, units))
    if not is_aggregate(node):
        return changed
    if not is_nested(node):
        return _add_filter(changed, rows)
    return _add_filter(changed, f"bool_or({units})") if units else changed


def _unit_values(metric: Node, unit: tuple[str, ...]) -> list[Node]:
    """Return what one unit brings to the metric, as aggregates over its rows.

    Taken before exposure, these are the metric's covariates. A ratio or a mean over events has two, which together
    predict all that its own earlier value could.
    """
    if not is_aggregate(metric):
        return [value for each in syntax.children(metric) for value in _unit_values(each, unit)]
    name, condition = canonical_name(metric), syntax.filter_of(metric)
    arguments = [*syntax.arguments(metric), *(each.expression for each in syntax.orders(metric))]
    arguments = [each for each in arguments if not is_factor(each)]
    if name in ("count", "count_if", "sum") and not is_nested(metric):
        counted = [each.lower() for argument in arguments for each in syntax.column_path(argument)]
        counts_units = syntax.is_distinct(metric) and counted == [each.lower() for each in unit] and not condition
        return [] if counts_units else [metric]
    if not REGISTRY[name].numeric or (name == "count" and is_nested(metric)):
        return []
    if is_nested(metric):
        return [each for each in arguments if has_aggregate(each)]
    parts = ("sum", "count") if name == "avg" else ("avg",)
    return [_new_call(part, each, condition) for each in arguments if has_column(each) for part in parts]


def _new_call(name: str, argument: Node, condition: Node | None) -> Node:
    return syntax.with_filter(syntax.with_arguments(syntax.from_template(f"{name}(x)"), [argument]), condition)


def _add_filter(call: Node, mark: str) -> Node:
    """Return the aggregate call with the condition `mark` added to any FILTER that it has."""
    if not (condition := syntax.filter_of(call)):
        return syntax.with_filter(call, syntax.from_template(mark))
    return syntax.with_filter(call, syntax.from_template(f"{mark} AND own_filter", own_filter=condition))
