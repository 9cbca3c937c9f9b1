"""A metric with a window, which runs over the `by` groups. It is split into aggregates and an expression of them."""

from dataclasses import dataclass

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.degree import degree
from duckboot.metrics.spelling import has_aggregate, is_aggregate, outputs_of, outside_aggregates, unrounded
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError, suggestion
from duckboot.request.spec import Spec

_SHIFTING = ("lag", "lead", "first_value", "last_value", "nth_value", "fill")  # windows that give one of their values
_UNSUPPORTED_OPTIONS = ("covariates", "pre_period", "sequential", "heterogeneity", "future")


@dataclass(frozen=True)
class OverGroups:
    """A metric with a window function, split into the aggregates that each group gives and what is made of them."""

    expression: Node  # over the `by` columns and `slot_name` of each aggregate
    aggregates: tuple[Node, ...]  # count(*) first, which tells whether a resample has the group
    counts_rows: bool  # True if the expression reads that count(*)
    degree: float
    decimals: int | None


def slot_name(slot: int) -> str:
    """Return the name of the column that holds the aggregate at this position."""
    return f"duckboot_slot{slot}"


def has_window(metric: Node) -> bool:
    """Return True if the metric has a window function outside its aggregates."""
    return any(syntax.kind(each) == "WINDOW" for each in outside_aggregates(metric))


def split_window_metric(metric: Node, text: str) -> OverGroups:
    """Return a metric with a window function as its distinct aggregates and an expression over them.

    Each group's aggregates can then be resampled as ordinary metrics. Errors quote the metric as `text`.
    """
    inner, decimals = unrounded(metric)
    aggregates = {"count_star()": syntax.filled("count(*)")}

    def over_slots(node: Node) -> Node:
        """Return the expression with a slot's column for each aggregate, adding new aggregates."""
        if syntax.kind(node) == "SUBQUERY" or outputs_of(node):
            raise UsageError(
                f"metric {text!r} has a window beside {syntax.render(node)}. Use [[query()]] for the whole."
            )
        if not is_aggregate(node):
            return syntax.mapped(node, over_slots)
        aggregates.setdefault(sql := syntax.render(node), syntax.aliased(node, ""))
        return syntax.reference(slot_name(list(aggregates).index(sql)))

    expression = over_slots(inner)
    if not has_aggregate(inner):
        raise UsageError(
            f"The window in metric {text!r} runs over the [[by]] groups, so it needs an aggregate: sum(sum(x)) OVER ()."
        )
    counts_rows = any(syntax.column_path(each) == [slot_name(0)] for each in syntax.walk(expression))
    return OverGroups(expression, tuple(aggregates.values()), counts_rows, degree(_without_windows(inner)), decimals)


def check(spec: Spec, name: str, over: OverGroups, groups: list[str]) -> None:
    """Raise UsageError if an option cannot go with a window function, or the window reads a column that is no group.

    `name` is the metric's, and `groups` are the names of the `by` columns.
    """
    cures = [f"Leave [[{option}]] out" for option in _UNSUPPORTED_OPTIONS if spec.option(option)]
    if spec.inference.test == "permutation":
        cures.append("Leave [[test]] out")
    if spec.inference.method != "auto":
        cures.append("Leave [[method]] out")
    if spec.sampling.strata and spec.population.variant:
        cures.append("Give the strata as [[by]]")
    if spec.verb not in ("ci", "compare"):
        cures.append("Use [[ci()]] or [[compare()]]")
    if cures:
        raise UsageError(f"metric {name!r} has a window, which is worked out from joint resamples. {cures[0]}.")
    known = {*map(str.lower, groups), *map(slot_name, range(len(over.aggregates)))}
    for path in map(syntax.column_path, syntax.walk(over.expression)):
        if path and path[0].lower() not in known:
            cure = suggestion(path[0], groups) if groups else "Give it as [[by]], or put it in an aggregate."
            raise UsageError(
                f"The window in metric {name!r} runs over the [[by]] groups, and {path[0]!r} is no [[by]]. {cure}"
            )


def _without_windows(node: Node) -> Node:
    """Return an expression with no window function that has the same degree as this one.

    A window that sums or picks its argument's values grows as that argument does. A rank or a count of groups is
    steady.
    """
    if syntax.kind(node) != "WINDOW":
        return syntax.mapped(node, _without_windows)
    window = syntax.window(node)
    keeps_scale = window.function in _SHIFTING or (window.function in REGISTRY and window.function != "count")
    return _without_windows(window.arguments[0]) if keeps_scale and window.arguments else syntax.filled("avg(1)")
