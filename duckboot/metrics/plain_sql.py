"""Our own aggregates in SQL that DuckDB can run, for a query's estimates. Resamples never use these forms.

Each form takes the SQL of the arguments, as numbers, and a FILTER clause for the rows that count. It gives NaN for
values that the aggregate cannot take, and NULL where it has no value.
"""

from collections.abc import Callable
from functools import partial

from duckboot.metrics import syntax
from duckboot.metrics.aggregates import REGISTRY
from duckboot.metrics.aggregates.classifiers import LOG_LOSS, RATIOS
from duckboot.metrics.numbers import checked_number
from duckboot.metrics.spelling import canonical_name, has_column, normalise_calls
from duckboot.metrics.syntax import Node
from duckboot.request.errors import UsageError


def _let(value: str, name: str, body: str) -> str:
    """Return SQL for `body` with `name` bound to `value`, so that the value is written and worked out only once."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def _if_binary(label: str, rows: str, value: str) -> str:
    """Return SQL for the value, or for NaN if some label among the rows is neither 0 nor 1."""
    return f"CASE WHEN bool_or({label} NOT IN (0, 1)) {rows} THEN 'nan'::DOUBLE ELSE {value} END"


def _ratio(name: str, label: str, predicted: str, *, rows: str) -> str:
    hits, trials = (each.format(label, predicted) for each in RATIOS[name].variables or ())
    return f"sum({hits}) {rows} / nullif(sum({trials}) {rows}, 0)"


def _log_loss(label: str, score: str, *, rows: str) -> str:
    [loss] = LOG_LOSS.variables or ()
    return f"avg({loss.format(label, score)}) {rows}"


def _auc(label: str, score: str, *, rows: str) -> str:
    """Return SQL for the area under the ROC curve, from the positives' rank sum (the Mann-Whitney statistic).

    The ranks are summed twice, with ties falling once for the positives and once against, which counts each tie as
    half.
    """
    ranked = (f"list({label} ORDER BY {score} ASC, {label} {order}) {rows}" for order in ("ASC", "DESC"))
    ranks = " + ".join(f"list_sum(list_transform({labels}, lambda _label, _rank: _label * _rank))" for labels in ranked)
    positives, negatives = f"sum({label}) {rows}", f"sum(1 - {label}) {rows}"
    wins = f"({ranks} - {positives} * ({positives} + 1)) / 2"
    return _if_binary(label, rows, f"{wins} / nullif({positives} * {negatives}, 0)")


def _average_precision(label: str, score: str, *, rows: str) -> str:
    """Return SQL for the average precision: each threshold's precision, weighted by its gain in recall.

    Rows are ranked from the highest score, with positives last among ties. So the last positive of each score has the
    counts of hits and of rows called positive at that threshold.
    """
    ordered = f"list({{'label': {label}, 'score': {score}}} ORDER BY {score} DESC, {label} ASC) {rows}"
    ranked = f"list_transform({ordered}, lambda _row, _rank: struct_insert(_row, called := _rank))"
    positives = f"list_filter({ranked}, lambda _row: _row.label = 1)"
    counted = f"list_transform({positives}, lambda _row, _rank: struct_insert(_row, hits := _rank))"
    is_last = "lambda _pair: _pair[1].score IS DISTINCT FROM _pair[2].score"
    thresholds = f"list_transform(list_filter(list_zip(_all, _all[2:]), {is_last}), lambda _pair: _pair[1])"
    step = "(_pair[1].hits - coalesce(_pair[2].hits, 0)) * _pair[1].hits / _pair[1].called"
    area = f"list_sum(list_transform(list_zip(_ends, list_prepend(NULL, _ends), true), lambda _pair: {step}))"
    return _if_binary(label, rows, _let(counted, "_all", f"{_let(thresholds, '_ends', area)} / len(_all)"))


def _survival(time: str, event: str, at: str, *, rows: str) -> str:
    """Return SQL for the Kaplan-Meier share that outlasts `at`, which is NULL if the data ends too soon.

    From the latest time back, a row's position is the number at risk. The factors of tied events telescope.
    """
    ended = f"list({event} = 1 AND {time} <= {at} ORDER BY {time} DESC, {event} ASC) {rows}"
    share = f"list_product(list_transform({ended}, lambda _ended, _at_risk: 1 - _ended::DOUBLE / _at_risk))"
    return _if_binary(event, rows, f"CASE WHEN max({time}) {rows} >= {at} OR {share} = 0 THEN {share} END")


def _trimmed_mean(x: str, share: str, *, rows: str) -> str:
    """Return SQL for the mean without a share of the values at each end. The 1e-9 undoes a product's rounding."""
    cut = f"floor(count(*) {rows} * {share} + 1e-9)::BIGINT"
    return f"list_avg(list_slice(list_sort(list({x}) {rows}), {cut} + 1, -{cut} - 1))"


def _winsorized_mean(x: str, low: str, high: str, nonzero: str = "0", *, rows: str) -> str:
    """Return SQL for the mean of values capped at two quantiles. With `nonzero`, zeros take no part in caps."""
    is_exempt = f"{nonzero} = 1 AND _x = 0"
    pool = f"list_filter(_values, lambda _x: NOT ({is_exempt}))"
    caps = f"list_aggregate({pool}, 'quantile_cont', [{low}, {high}])"
    capped = f"CASE WHEN {is_exempt} THEN 0 ELSE least(greatest(_x, _caps[1]), _caps[2]) END"
    mean = f"list_avg(list_transform(_values, lambda _x: {capped}))"
    return _let(f"list({x}) {rows}", "_values", _let(caps, "_caps", mean))


FORMS: dict[str, Callable[..., str]] = {
    **{name: partial(_ratio, name) for name in RATIOS},
    "log_loss": _log_loss,
    "auc": _auc,
    "average_precision": _average_precision,
    "survival": _survival,
    "trimmed_mean": _trimmed_mean,
    "winsorized_mean": _winsorized_mean,
}


def in_plain_sql(call: Node) -> Node:
    """Return a call of one of the `FORMS` as an expression of DuckDB's own aggregates, so that a query can run it.

    Rows with a NULL argument are filtered out. Raise UsageError for a list, DISTINCT or a wrong number of arguments.
    """
    name, call = canonical_name(call), normalise_calls(call)
    parameters, arguments = REGISTRY[name].parameters, syntax.arguments(call)
    required = [parameter for parameter in parameters if parameter != "nonzero"]
    is_listed = any(syntax.function(argument) == "list_value" for argument in arguments)
    if is_listed or syntax.is_distinct(call) or not len(required) <= len(arguments) <= len(parameters):
        raise UsageError(f"In a query, {name} should read {name}({', '.join(required)}), with no list or DISTINCT.")
    numbers = [f"({_number_sql(argument)})" for argument in arguments]
    conditions = [f"({syntax.render(argument)}) IS NOT NULL" for argument in arguments]
    if condition := syntax.filter_of(call):
        conditions.append(f"({syntax.render(condition)})")
    return syntax.parse(FORMS[name](*numbers, rows=f"FILTER ({' AND '.join(conditions)})"), "An aggregate")


def _number_sql(argument: Node) -> str:
    """Return SQL for an argument as a checked number. Its error omits a column's table, whose name may be ours."""
    sql = f"({syntax.render(argument)})"
    if syntax.is_condition(argument) or (not has_column(argument) and syntax.constant(argument) is not None):
        return f"{sql}::DOUBLE"
    return checked_number(sql, written=syntax.column_path(argument)[-1] if syntax.is_column(argument) else "a value")
