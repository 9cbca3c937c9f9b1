"""This file finds the aggregate that a call names, gives it one spelling, and advises on unknown names."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.estimators.models import FACTOR, is_factor
from duckboot.metrics.syntax import Node
from duckboot.request import limits
from duckboot.request.errors import UsageError

_MOST_DECIMALS = 30  # rounding to more places than this, either way, is left to DuckDB as part of the metric


def canonical_name(node: Node) -> str:
    """Return the name of the function that a node calls, with an aggregate's main name for an alias; "" if none."""
    name = syntax.function(node) or ""
    return REGISTRY[name].name if name in REGISTRY else name


def is_aggregate(node: Node) -> bool:
    """Return True if the node calls an aggregate in the registry, and not a user's macro of the same name."""
    aggregate = REGISTRY.get(syntax.function(node) or "")
    return aggregate is not None and not (aggregate.contested and syntax.is_macro(node))


def output_namer(node: Node) -> Callable[[Node], tuple[str, ...]] | None:
    """Return the function that names the values of an aggregate that has several, or None for any other node."""
    return REGISTRY[canonical_name(node)].outputs if is_aggregate(node) else None


def has_aggregate(node: Node) -> bool:
    return any(map(is_aggregate, syntax.walk(node)))


def is_nested(call: Node) -> bool:
    """Return True if an aggregate holds another, as in avg(sum(x)), and so runs over units in place of rows."""
    return any(map(has_aggregate, syntax.children(call)))


def outside_aggregates(node: Node) -> Iterator[Node]:
    """Yield the expression and its subexpressions, without aggregate calls or anything inside them."""
    if not is_aggregate(node):
        yield node
        for child in syntax.children(node):
            yield from outside_aggregates(child)


def has_column(node: Node) -> bool:
    """Return True if the expression reads data: a column, a subquery, or the `x` of `x.abs()`."""
    return any(syntax.kind(each) in ("COLUMN_REF", "SUBQUERY") or syntax.receiver(each) for each in syntax.walk(node))


def columns_read(node: Node) -> frozenset[str]:
    """Return the names that may be columns in an expression and its subqueries.

    Every part of a dotted name counts, since only the schema tells `table.column` from `column.field`.
    """
    expressions = filter(syntax.is_expression, syntax.walk_parts(node))
    return frozenset(name for part in expressions for name in syntax.column_path(part) or syntax.receiver(part))


def normalise_calls(node: Node) -> Node:
    """Return the expression with one spelling for each aggregate call, so that later steps see no others.

    `x.sum()` becomes `sum(x)`, named arguments go by position, and `epoch(avg(x))` becomes `avg(x)`. A contested name
    is one of our aggregates' that users often give a macro too, such as log_loss. It is marked as the user's macro if
    it has a single argument or stands inside another aggregate, since ours can do neither.
    """
    if _is_contested(node) and len(syntax.arguments(syntax.without_receiver(node))) == 1:
        node = syntax.as_macro(node)  # each contested aggregate of ours takes two or more arguments
    if is_aggregate(node):
        node = syntax.map_children(node, _contested_as_macros)
    node = syntax.map_children(node, normalise_calls)
    if is_aggregate(node):
        return _by_position(syntax.without_receiver(node))
    if (duration := _epoch_argument(node)) and is_aggregate(duration) and REGISTRY[canonical_name(duration)].numeric:
        # These aggregates already take an INTERVAL as seconds.
        return syntax.with_alias(duration, syntax.alias(node))
    return node


def expand_list(node: Node) -> dict[str, Node]:
    """Return a call for each element of an aggregate's list argument, by its row's name; {} if there is no such list.

    `quantile_cont(x, [0.5, 0.9])` gives the rows p50 and p90.
    """
    row_name = is_aggregate(node) and REGISTRY[canonical_name(node)].listed
    if not row_name or not syntax.arguments(node):
        return {}
    *others, last = syntax.arguments(node)
    if syntax.function(last) != "list_value" and syntax.operation(last) != "ARRAY_CONSTRUCTOR":
        return {}
    elements = syntax.children(last)
    if len(elements) > limits.METRICS:
        raise UsageError(f"A list of {len(elements):,} is past the limit of {limits.METRICS}. Ask for fewer.")
    return {row_name(element): syntax.with_arguments(node, [*others, element]) for element in elements}


def reorders_arguments(node: Node) -> bool:
    """Return True if some aggregate in the expression is given named arguments out of their usual order."""
    calls = (call for call in syntax.walk(node) if is_aggregate(call) and any(syntax.argument_names(call)))
    return any(not syntax.same_sql(syntax.arguments(call), syntax.arguments(_by_position(call))) for call in calls)


def _is_contested(node: Node) -> bool:
    return is_aggregate(node) and REGISTRY[canonical_name(node)].contested


def _contested_as_macros(node: Node) -> Node:
    """Return an aggregate's argument with each contested name marked as a macro, since ours cannot nest."""
    node = syntax.map_children(node, _contested_as_macros)
    return syntax.as_macro(node) if _is_contested(node) else node


def _epoch_argument(node: Node) -> Node | None:
    """Return the `x` of `epoch(x)` or `date_part('epoch', x)`, or None if the node is neither.

    Both turn an INTERVAL into seconds, which our numeric aggregates do already.
    """
    name = syntax.function(node)
    arguments = syntax.arguments(node) if name else []
    if name == "epoch" and len(arguments) == 1:
        return arguments[0]
    if name in ("date_part", "datepart") and len(arguments) == 2 and syntax.text(arguments[0]).lower() == "epoch":
        return arguments[1]
    return None


def _by_position(call: Node) -> Node:
    """Return an aggregate call with its named arguments put in order and unnamed. Raise UsageError if one is wrong.

    The call is returned as it is if it names no argument, or if its aggregate takes more than numbers and so is left to
    DuckDB.
    """
    name, arguments = canonical_name(call), syntax.arguments(call)
    names = syntax.argument_names(call)
    if not any(names) or not REGISTRY[name].numeric:
        return call
    if len(arguments) == 1:
        return syntax.with_arguments(call, arguments)
    if not (parameters := REGISTRY[name].parameters):
        raise UsageError(f"{name} takes its arguments by position. Leave their names out.")
    wanted = parameters[: len(arguments)]
    given = {
        given_name or parameter: argument
        for given_name, parameter, argument in zip(names, wanted, arguments, strict=False)
    }
    if len(given) < len(arguments) or set(given) != set(wanted):
        raise UsageError(f"{syntax.render(call)} should read {name}({', '.join(parameters)}).")
    return syntax.with_arguments(call, [given[parameter] for parameter in wanted])


def strip_rounding(root: Node, any_value: bool = False) -> tuple[Node, int | None]:
    """Return the metric inside a final `round` or cast to DECIMAL, and the places that it is rounded to, or None.

    The caller resamples the inner metric and rounds only the reported figures, since rounding each resample would make
    a smooth metric jump. The metric comes back whole if the places are no constant, or if what is rounded is a
    regression or holds no aggregate. `any_value` lifts that last condition.
    """
    decimals: float | None
    if syntax.function(root) == "round" and len(syntax.arguments(root)) in (1, 2):
        inner, *places = syntax.arguments(root)
        decimals = syntax.constant(places[0]) if places else 0
    elif syntax.is_cast(root, "DECIMAL", "NUMERIC"):
        [inner], decimals = syntax.children(root), syntax.decimal_places(root)
    else:
        return root, None
    if decimals is None or not abs(decimals) <= _MOST_DECIMALS:
        return root, None
    if output_namer(inner) or not (any_value or has_aggregate(inner)):
        return root, None
    return syntax.with_alias(inner, syntax.alias(root)), int(decimals)


# Names that are not quite ours: those that other tools use, and those that a user's macro has too.


_LEAST_SIMILARITY = 0.85  # difflib's ratio: enough for a slip of a letter or two, and not for another word
_FOR_CATEGORIES = (FACTOR, "c", "as_factor", "categorical", "dummies", "get_dummies", "one_hot")
# Metrics that other tools have a function for, and that plain SQL gives.
_IN_SQL = {
    ("accuracy", "accuracy_score"): "avg(predicted = label)",
    ("balanced_accuracy", "balanced_accuracy_score"): (
        "(recall_score(label, predicted) + recall_score(NOT label, NOT predicted)) / 2"
    ),
    ("specificity", "tnr"): "recall_score(NOT label, NOT predicted)",
    ("matthews_corrcoef", "mcc"): "corr(label, predicted)",
    ("brier_score", "brier_score_loss"): "avg((score - label::INTEGER) ^ 2)",
    ("mean_absolute_error", "mae"): "avg(abs(predicted - actual))",
    ("mean_absolute_percentage_error", "mape"): "avg(abs(predicted / actual - 1))",
    ("mean_squared_error", "mse"): "avg((predicted - actual) ^ 2)",
    ("root_mean_squared_error", "rmse"): "sqrt(avg((predicted - actual) ^ 2))",
    ("r2", "r2_score"): "1 - avg((predicted - actual) ^ 2) / var_pop(actual)",
    ("percentile", "p90", "p95", "p99", "nanpercentile"): "quantile_cont(x, share), with a share such as 0.95",
}


def contested_names(metric: Node) -> frozenset[str]:
    """Return the names in a metric that are read as our aggregates, though users often have macros so named.

    `refuse_clashes` later checks them against the macros that the user really has.
    """
    names = set()
    for call in filter(is_aggregate, syntax.walk(metric)):
        aggregate = REGISTRY[syntax.function(call) or ""]
        if aggregate.contested:
            names.add(aggregate.name)
        if aggregate.outputs and any(map(is_factor, syntax.arguments(call))):
            names.add(FACTOR)
    return frozenset(names)


def refuse_clashes(names: Iterable[str], macros: Container[str]) -> None:
    """Raise UsageError if one of a metric's contested names is also a macro, since either might be meant."""
    for name in sorted(names):
        if name in macros:
            raise UsageError(
                f"{name} is both a macro of yours and part of duckboot. For yours, write main.{name}(...); "
                "for duckboot's, rename the macro."
            )


def parse_metric(text: str) -> Node:
    """Return the syntax tree of a metric's text. Raise UsageError if it does not parse.

    `precision` is a keyword, so the parser rejects a call of it before any function is looked for. It gets the same
    advice as an unknown function.
    """
    try:
        return syntax.parse(text, "metric")
    except UsageError:
        if re.search(r"\bprecision\s*\(", text, re.IGNORECASE):
            raise UsageError(str(_advice_for("precision"))) from None
        raise


@lru_cache(maxsize=1024)
def name_in_results(text: str) -> str:
    """Return the name of a metric that is given as SQL: the one after AS, or else its own text."""
    return syntax.alias(parse_metric(text)) or text.strip()


def unknown_function_advice(error: str) -> str | None:
    """Return a message to show in place of DuckDB's error about a missing function, or None to keep DuckDB's."""
    missing = re.search(r'Function with name "?(\w+)"? does not exist', error)
    return _advice_for(missing[1].lower()) if missing else None


def _advice_for(name: str) -> str | None:
    """Return a message that says what to write in place of a function that does not exist, or None if unknown.

    The name may be another tool's for something that we or plain SQL can do, or a misspelling of one of our aggregates.
    """
    if name in _FOR_CATEGORIES:
        return f"There is no function {name!r} here. Give a category as a whole predictor: ols(y, x, factor(channel))."
    if sql := next((sql for names, sql in _IN_SQL.items() if name in names), None):
        return f"There is no function {name!r}. Write {sql}."
    ours = {
        alias: known.name
        for known in REGISTRY.values()
        if not known.in_duckdb
        for alias in (known.name, *known.known_as)
    }
    if not (matches := get_close_matches(name, ours, n=1, cutoff=_LEAST_SIMILARITY)):
        return None
    aggregate = REGISTRY[ours[matches[0]]]
    call = f"{aggregate.name}({', '.join(aggregate.parameters or ('y', 'x1', '...'))})"
    if aggregate.name == name:
        return (
            f"You have no macro {name!r}, and DuckDB has no such function. duckboot's own is {call}: give it as a "
            "metric of ci or compare, outside any aggregate."
        )
    return f"There is no function {name!r}. Did you mean {call}?"
