"""Names that are not quite ours: those that other tools use, and those that a user's macro has too."""

import re
from collections.abc import Container, Iterable
from difflib import get_close_matches

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.predictors import FACTOR, is_factor
from duckboot.metrics.spelling import is_aggregate
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError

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
    """Return the names in a metric that are read as our aggregates, though users often have macros so named."""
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


def unknown_function(error: str) -> str | None:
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
