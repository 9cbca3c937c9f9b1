"""From past data to a plan: each metric's level and noise, and how it fares in A/A tests."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import duckdb

from duckboot.api import verbs
from duckboot.inference.formulas import jeffreys
from duckboot.metrics.plan import Metric, plan
from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.request.spec import Spec
from duckboot.results.rows import Comparison, Interval, by_columns
from duckboot.sources import Source
from duckboot.tools.power.plans import PowerResult, PowerRow
from duckboot.tools.power.request import MOST_UNITS, Planning
from duckboot.tools.power.sizing import Sizing
from duckboot.tools.power.splits import Key, Splitter, key_of

_COUNT, _LEAST = "duckboot_count", "duckboot_least"
_FEWEST = 10  # past units below which two arms show nothing
_IN_A_TAIL, _MOST_PARTS = 500, 100
# What A/A tests may cost unasked, in rows over all the splits and in result rows. Either takes some seconds.
_ROWS, _TESTS = 8_000_000, 800
_FEWEST_SPLITS, _USUAL_SPLITS, _MOST_SPLITS = 100, 200, 500


def planned(asked: Planning, spec: Spec, source: Source, connection: duckdb.DuckDBPyConnection) -> PowerResult:
    metrics, splitter = plan(spec).metrics, Splitter(spec, source, connection)
    # The least value of each variable shows whether a metric's noise can be taken to grow with its level.
    given = _given(spec)
    variables = {name: _variables(spec, each) for name, each in given.items()}
    distinct = dict.fromkeys(sql for own in variables.values() for sql in own)
    least = {sql: f"{_LEAST}{i}" for i, sql in enumerate(distinct)}
    extras = [f"count(*) AS {_COUNT}", *(f"min({sql}) AS {name}" for sql, name in least.items())]
    options = {
        name: value for name, value in spec.given().items() if name not in ("variant", "correction", "covariates")
    }
    past = verbs.ci(source, [*spec.metrics, *extras], connection=connection, **options)
    found = {key_of(row.metric, row.group.values()): row for row in past}
    places = [i for i, row in enumerate(past) if not row.metric.startswith((_COUNT, _LEAST))]
    counts = [row for row in past if row.metric == _COUNT]
    errors = _errors(splitter, past, [row.units for row in counts])

    plans: dict[Key, PowerRow] = {}
    for row in (past[i] for i in places):
        key, metric = key_of(row.metric, row.group.values()), _metric_of(metrics, row.metric)
        lows = [found[least[sql], key[1]].estimate or 0 for sql in variables[metric.name]]
        scales = metric.family not in ("other", "regression") and min(lows, default=0) >= 0 and (row.estimate or 0) > 0
        plans[key] = _plan(asked, row, found[_COUNT, key[1]].units, errors.get(key), scales)
    _try_splits(asked, splitter, plans, sum(row.n for row in counts))
    groups = past.to_arrow().take(places)
    return PowerResult(list(plans.values()), {name: groups[i] for i, name in enumerate(by_columns(past.spec))})


def _errors(splitter: Splitter, past: Sequence[Interval], sizes: list[int]) -> dict[Key, float]:
    """The standard error of the difference between two halves of the past data, adjusted as the experiment will be.

    A quantile's hangs on the few values next to it, and settles only as the fourth root of the size. An average over
    separate parts of the data draws on many more, so long as each part has enough values in its tail.
    """
    spec, errors = splitter.spec, {}
    batches: dict[int, list[Any]] = {}
    planned = plan(spec).metrics
    for name, given in _given(spec).items():
        parts = 1
        shares = [each.quantile_shares[0] for each in planned if each.name == name and each.family == "quantile"]
        if shares:
            tail = min(min(shares), 1 - max(shares))
            fewest = min(row.units for row in past if _is_of(name, row.metric))
            parts = max(1, min(int(fewest * tail / _IN_A_TAIL), _MOST_PARTS // len(sizes)))
        batches.setdefault(parts, []).append(given)
    for parts, metrics in batches.items() if max(sizes) >= _FEWEST else ():
        own = replace(spec, metrics=tuple(metrics))
        for key, rows in replace(splitter, spec=own).apart(parts).items():
            errors[key] = fmean(row.std_error or 0 for row in rows) / math.sqrt(parts)
    return errors


def _given(spec: Spec) -> dict[str, Any]:
    """Each metric as the user gave it, by name."""
    return dict(zip(dict.fromkeys(each.name for each in plan(spec).metrics), spec.metrics, strict=True))


def _variables(spec: Spec, metric: Any) -> list[str]:
    inputs = () if callable(metric) else plan(Spec("ci", (metric,), unit=spec.unit)).layout.inputs
    return [sql for sql in inputs if sql.endswith("::DOUBLE")]


def _is_of(metric: str, row: str) -> bool:
    """A metric with several values names each after itself."""
    return row == metric or row.startswith(f"{metric}.")


def _metric_of(metrics: Sequence[Metric], row: str) -> Metric:
    return max((each for each in metrics if _is_of(each.name, row)), key=lambda each: len(each.name))


def _plan(asked: Planning, row: Interval, units: int, error: float | None, scales: bool) -> PowerRow:
    plan = PowerRow(metric=row.metric, baseline=row.estimate, level=asked.level, past_units=units)
    plan.flags, plan.note = list(row.flags), row.note
    if row.std_error is None or row.estimate is None or (not error and "no_variation" in row.flags):
        return plan
    if row.estimate == 0:
        plan.flag("zero_control", "The baseline is zero, so no lift of it exists. Plan with another metric.")
        return plan
    if units < _FEWEST or not error:
        plan.flag("few_units", "The past data is too thin to show how two arms would differ. Use more of it.")
        return plan
    if (row.low or 0) <= 0 <= (row.high or 0) and asked.alternative == "two-sided":
        plan.flag("zero_control", "The baseline may be zero, so a lift of it means little. Read the difference.")
    if row.estimate in (row.low, row.high):
        plan.flag("rough_plan", "This metric moves in steps, so the plan holds only for a lift of several steps.")
    is_total = row.scheme == "poisson"
    if is_total and asked.shares[0] != asked.shares[1]:
        plan.flag("unequal_totals", "This metric is a total, so arms of unequal size always differ. Use an average.")
        return plan
    # Half the units have half of a total. The bootstrap's variance is short by one unit in each half.
    noise = (error / row.estimate * (2 if is_total else 1)) ** 2 * units**2 / (units - 2) / 4
    binomial = row.estimate * (1 - row.estimate) / row.units
    is_rate = scales and not is_total and math.isclose(row.std_error**2, binomial, rel_tol=0.05)
    _size(plan, asked, Sizing(noise, asked.shares, asked.tail, scales, row.estimate if is_rate else None))
    return plan


def _size(plan: PowerRow, asked: Planning, sizing: Sizing) -> None:
    lift, units, power = asked.lift, asked.units, asked.power or 0.8
    if lift is None:
        units = units or plan.past_units
        lift = sizing.lift(units, power, -1 if asked.alternative == "less" else 1)
        if lift is None:
            plan.flag("out_of_reach", f"{units:,} units are too few to detect any change that is possible. Use more.")
    elif abs(lift) > sizing.reach(lift):
        plan.flag("out_of_reach", "That lift would take the rate above 1. A lift is a fraction: 0.05 is 5%.")
        return
    elif units is None:
        units = math.ceil(max(sizing.units(lift, power), 2 / min(sizing.shares)))
        if units > MOST_UNITS:
            plan.flag("out_of_reach", "That lift is too small for any experiment to detect. Ask for a larger one.")
            return
    else:
        power = sizing.power(lift, units)
    plan.lift, plan.power = lift, power
    plan.difference = lift and lift * abs(plan.baseline or 0)
    arms = [share * units for share in sizing.shares]
    plan.control_units, plan.variant_units = (math.ceil(each) if units != asked.units else round(each) for each in arms)
    # Rounding each of two arms up may add a unit.
    plan.units = units if asked.lift is None or asked.units else max(units, plan.control_units + plan.variant_units)
    if min(arms) < max(20, 10 * sizing.noise):
        plan.flag("rough_plan", "An arm this small has few units or events, so the plan is rough. Allow for more.")


def _try_splits(asked: Planning, splitter: Splitter, plans: dict[Key, PowerRow], rows: int) -> None:
    """Splits as many units as the largest plan has in its two arms, as far as the data and the time allow."""
    sized = {key: each for key, each in plans.items() if each.lift is not None}
    if not sized or asked.splits == 0:
        return
    kept = min(1, max(sum(asked.shares) * (each.units or 0) / each.past_units for each in sized.values()))
    count, metrics = asked.splits, plan(splitter.spec).metrics
    if count is None:
        count = int(min(_TESTS // len(plans), _MOST_SPLITS, max(round(_ROWS / 4 / (kept * rows), -2), _USUAL_SPLITS)))
        kept = min(kept, _ROWS / (max(count, 1) * rows))
        if count < _FEWEST_SPLITS or any(each.whole_rows for each in metrics):
            for each in sized.values():
                each.remark("A/A splits would be slow here. Give splits, such as 200, to run them.")
            return
    if count * len({group for _, group in plans}) > limits.GROUPS:
        raise UsageError(f"splits times the groups is past the limit of {limits.GROUPS:,}. Ask for fewer splits.")
    resamples = min(asked.resamples, math.ceil(round(25 / splitter.spec.tail, 6)) - 1)
    tests = replace(splitter, spec=replace(splitter.spec, resamples=resamples))
    for key, found in tests.repeated(count, asked.shares[0] / sum(asked.shares), kept).items():
        if key in sized and (tested := [row for row in found if row.p_value is not None]):
            _count_alarms(sized[key], tested)


def _count_alarms(plan: PowerRow, tests: list[Comparison]) -> None:
    alarms = sum(row.verdict != "inconclusive" for row in tests)
    plan.splits, plan.split_units = len(tests), round(median(row.variant_units + row.control_units for row in tests))
    plan.false_positive_rate = alarms / len(tests)
    plan.false_positive_low, plan.false_positive_high = map(float, jeffreys(alarms, len(tests), 0.025))
    if jeffreys(alarms, len(tests), 0.002)[0] > 1 - plan.level:
        plan.flag(
            "false_positives",
            f"Arms that differ in nothing got a verdict in {plan.false_positive_rate:.1%} of splits, where "
            f"{1 - plan.level:.1%} is promised. Use more units, an equal split, or winsorized_mean.",
        )
