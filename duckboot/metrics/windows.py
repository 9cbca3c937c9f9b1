"""Metrics over windows from exposure, and their values before it.

Where all the metrics share one window, the rows hold no others. Otherwise each row is marked, and each aggregate gets a
FILTER on its own window's mark, so that one pass over the events serves them all.
"""

import re
from functools import lru_cache

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.maturity import SINCE, TimeColumns, wait_for
from duckboot.metrics.names import parsed_metric
from duckboot.metrics.predictors import is_factor
from duckboot.metrics.spelling import canonical, has_aggregate, has_column, is_aggregate, normalised
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, Window

BEFORE = "duckboot_before"  # marks a row of the pre-period


def windows(spec: Spec) -> list[Window]:
    """The distinct windows of a request's metrics."""
    given = spec.population.metric_window or {}
    if isinstance(given, str) or not spec.population.exposed_at:
        return [Window.of(given if isinstance(given, str) else None)]
    texts = [each for each in spec.metrics if isinstance(each, str) and _name(each) not in given]
    unnamed = [_open(spec, each) for each in texts]
    if len(given) + len(texts) < len(spec.metrics):
        unnamed.append(_open(spec, None))
    return sorted({*map(Window.of, given.values()), *unnamed})


def window_of(spec: Spec, metric: str) -> Window:
    given = spec.population.metric_window
    if text := given.get(metric) if isinstance(given, dict) else given:
        return Window.of(text)
    texts = (each for each in spec.metrics if isinstance(each, str) and _name(each) == metric)
    return _open(spec, next(texts, None))


@lru_cache(maxsize=1024)
def _name(metric: str) -> str:
    return syntax.alias(parsed_metric(metric)) or metric.strip()


def _open(spec: Spec, metric: str | None) -> Window:
    """The window of a metric that was given none. In a group by time, a unit already waits for the group's span."""
    if not (spec.population.exposed_at and spec.population.event_time) or any(
        groups_by_time(spec, by) for by in spec.population.by
    ):
        return Window()
    columns = TimeColumns(spec.population.exposed_at, spec.population.event_time)
    texts = {"a metric": metric, "where": spec.population.where}
    wait = max((wait_for(text, role, columns) for role, text in texts.items() if text), default=0)
    if spec.population.sequential and wait > spec.population.planned_days * DAY:
        raise UsageError(
            f"A condition on the time since exposure reaches past a [[sequential]] of "
            f"{spec.population.sequential!r}, so no unit "
            "would ever count. Plan a longer test."
        )
    return Window(wait=wait)


def are_marked(spec: Spec) -> bool:
    """A look keeps the units whose window is open, so that it can check the split from the first day."""
    first, *others = windows(spec)
    return bool(spec.population.pre_period or (spec.population.sequential and first.closes) or others)


def inside(spec: Spec, window: Window) -> str:
    """The column that marks a row of the window, once that has closed."""
    return f"duckboot_inside{windows(spec).index(window)}"


def mature(spec: Spec, window: Window) -> str:
    """The column that marks every row of a unit whose window has closed."""
    return f"duckboot_mature{windows(spec).index(window)}"


def groups_by_time(spec: Spec, by: str) -> bool:
    """Whether an entry of `by` reads the time since exposure. Such an entry is an expression, and may have a name."""
    return bool(spec.population.exposed_at and re.search(rf"\b{SINCE}\b", by, re.IGNORECASE))


def windowed(spec: Spec, metric: Node, name: str) -> Node:
    """The metric over its own window, where the rows hold others too."""
    window = window_of(spec, name)
    return _within(metric, inside(spec, window), mature(spec, window)) if are_marked(spec) else metric


def before(spec: Spec, metric: str) -> dict[str, Node]:
    """A unit's values of the metric in the pre-period, by name."""
    values = (
        _unit_values(normalised(syntax.parse(metric, "metric")), spec.sampling.unit)
        if spec.population.pre_period
        else []
    )
    return {f"{_written(each)} before exposure": _within(each, BEFORE, None) for each in values}


def _written(node: Node) -> str:
    return syntax.render(node).replace("count_star()", "count(*)")


def _within(node: Node, rows: str, units: str | None) -> Node:
    """The metric over the marked `rows` alone and, if it is worked out for each unit, over the marked `units`."""
    changed = syntax.mapped(node, lambda each: _within(each, rows, units))
    if not is_aggregate(node):
        return changed
    if not any(map(has_aggregate, syntax.children(node))):
        return _filtered(changed, rows)
    return _filtered(changed, f"bool_or({units})") if units else changed


def _unit_values(metric: Node, unit: tuple[str, ...]) -> list[Node]:
    """What one unit brings to the metric, as expressions over its rows. Before exposure, they are its covariates.

    A ratio or a mean over events has two, which together predict all that its own earlier value could.
    """
    if not is_aggregate(metric):
        return [value for each in syntax.children(metric) for value in _unit_values(each, unit)]
    name, condition = canonical(metric), syntax.filter_of(metric)
    arguments = [*syntax.arguments(metric), *(each.expression for each in syntax.orders(metric))]
    arguments = [each for each in arguments if not is_factor(each)]
    is_nested = any(map(has_aggregate, syntax.children(metric)))
    if name in ("count", "count_if", "sum") and not is_nested:
        counted = [each.lower() for argument in arguments for each in syntax.column_path(argument)]
        counts_units = syntax.is_distinct(metric) and counted == [each.lower() for each in unit] and not condition
        return [] if counts_units else [metric]
    if not REGISTRY[name].numeric or (name == "count" and is_nested):
        return []
    if is_nested:
        return [each for each in arguments if has_aggregate(each)]
    parts = ("sum", "count") if name == "avg" else ("avg",)
    return [_call(part, each, condition) for each in arguments if has_column(each) for part in parts]


def _call(name: str, argument: Node, condition: Node | None) -> Node:
    return syntax.with_filter(syntax.called_with(syntax.parse(f"{name}(x)", "metric"), [argument]), condition)


def _filtered(call: Node, mark: str) -> Node:
    if not (own := syntax.filter_of(call)):
        return syntax.with_filter(call, syntax.parse(mark, "metric"))
    both = syntax.parse(f"{mark} AND duckboot_own", "metric")
    return syntax.with_filter(call, syntax.substituted(both, {"duckboot_own": own}))
