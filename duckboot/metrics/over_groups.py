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
_CANNOT = ("covariates", "pre_period", "sequential", "heterogeneity", "future")


@dataclass(frozen=True)
class OverGroups:
    expression: Node  # over the `by` columns and `slot_name` of each aggregate
    aggregates: tuple[Node, ...]  # count(*) first, which tells whether a resample has the group
    counts_rows: bool  # whether the expression reads that one
    degree: float
    decimals: int | None


def slot_name(slot: int) -> str:
    return f"duckboot_slot{slot}"


def has_window(metric: Node) -> bool:
    return any(syntax.kind(each) == "WINDOW" for each in outside_aggregates(metric))


def split(metric: Node, text: str) -> OverGroups:
    inner, decimals = unrounded(metric)
    aggregates = {"count_star()": syntax.filled("count(*)")}

    def over_slots(node: Node) -> Node:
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
    """`groups` are the names of the `by` columns."""
    cures = [f"Leave [[{option}]] out" for option in _CANNOT if spec.option(option)]
    cures += ["Leave [[test]] out"] * (spec.inference.test == "permutation") + ["Leave [[method]] out"] * (
        spec.inference.method != "auto"
    )
    cures += ["Give the strata as [[by]]"] * bool(spec.sampling.strata and spec.population.variant)
    cures += ["Use [[ci()]] or [[compare()]]"] * (spec.verb not in ("ci", "compare"))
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
    """An expression that grows with the sample as this one does."""
    if syntax.kind(node) != "WINDOW":
        return syntax.mapped(node, _without_windows)
    window = syntax.window(node)
    keeps_scale = window.function in _SHIFTING or (window.function in REGISTRY and window.function != "count")
    return _without_windows(window.arguments[0]) if keeps_scale and window.arguments else syntax.filled("avg(1)")
