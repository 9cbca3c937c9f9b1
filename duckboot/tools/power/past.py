"""From past data to a plan: each metric's level and noise, and how it fares in A/A tests."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import duckdb

from duckboot.api import verbs
from duckboot.cells.logs.exposures import uncrossed
from duckboot.inference.formulas import jeffreys
from duckboot.metrics.maturity import SINCE
from duckboot.metrics.plan import Metric, by_metric, narrowed, plan
from duckboot.metrics.windows import window_of, windows
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.request.reading import FileOptions
from duckboot.request.spec import Spec
from duckboot.request.times import DAY, Window
from duckboot.results.rows import Comparison, Interval, by_columns
from duckboot.sources import Source
from duckboot.tools.power.plans import PowerResult
from duckboot.tools.power.request import Planning
from duckboot.tools.power.rows import PowerRow
from duckboot.tools.power.sizing import Sizing
from duckboot.tools.power.splits import Key, Splitter, key_of
from duckboot.tools.power.targets import Target

_COUNT, _LEAST = "duckboot_count", "duckboot_least"
_FEWEST = 10  # past units below which two arms show nothing
_FOR_AN_ERROR = 500  # resamples of a costly metric, which leave a noise of 6% in a planned size
_IN_A_TAIL, _MOST_PARTS = 500, 100
# What A/A tests may cost unasked, in rows over all the splits and in result rows. Either takes some seconds.
_ROWS, _TESTS = 8_000_000, 800
_FEWEST_SPLITS, _USUAL_SPLITS, _MOST_SPLITS = 100, 200, 500


def planned(asked: Planning, spec: Spec, source: Source, connection: duckdb.DuckDBPyConnection) -> PowerResult:
    metrics, goals = plan(spec).metrics, spec.decision.goals or {}
    spec = spec.changed(goals=None, margins=None)
    logged = spec.changed(past_variant=asked.variant)
    if asked.variant:
        spec = spec.changed(assignments=uncrossed(logged, source, spec.population.assignments))
    splitter = Splitter(spec, source, connection)
    # The least value of each variable shows whether a metric's noise can be taken to grow with its level.
    variables = {
        name: [(sql, window_of(spec, name)) for sql in _variables(spec, each)] for name, each in _given(spec).items()
    }
    distinct = dict.fromkeys(each for own in variables.values() for each in own)
    least = {each: f"{_LEAST}{i}" for i, each in enumerate(distinct)}
    counters = {window: f"{_COUNT}{i}" for i, window in enumerate(windows(spec))}
    past = verbs.Call(_of_past(logged, counters, least), source, FileOptions(), connection).result()
    found = {key_of(row.metric, row.group.values()): row for row in past}
    places = [i for i, row in enumerate(past) if not row.metric.startswith((_COUNT, _LEAST))]
    counts = [row for row in past if row.metric == f"{_COUNT}0"]
    errors = _errors(splitter, past, [row.units for row in counts])

    plans: dict[Key, PowerRow] = {}
    for row in (past[i] for i in places):
        key, metric = key_of(row.metric, row.group.values()), _metric_of(metrics, row.metric)
        lows = [found[least[each], key[1]].estimate or 0 for each in variables[metric.name]]
        scales = (
            metric.family not in ("other", "biased", "regression")
            and min(lows, default=0) >= 0
            and (row.estimate or 0) > 0
        )
        window = window_of(spec, metric.name)
        margin = by_metric(asked.margins, row.metric, metric.name)
        harm = margin and margin * (1 if by_metric(goals, row.metric, metric.name) == "lower" else -1)
        units = found[counters[window], key[1]].units
        plans[key] = _plan(Target(asked, window.closes / DAY, harm), row, units, errors.get(key), scales)
    _try_splits(asked, splitter, plans, sum(row.n for row in counts))
    groups = past.to_arrow().take(places)
    labels = {name: groups[i] for i, name in enumerate(by_columns(past.spec))}
    return PowerResult(list(plans.values()), labels, asked)


def _of_past(spec: Spec, counters: dict[Window, str], least: dict[tuple[str, Window], str]) -> Spec:
    """The request for each metric's level in the past data, beside a count of the units whose window has closed."""
    count = "avg(count(*){})" if spec.population.assignments else "count(*){}"
    extras = [
        *(f"{count.format(_waiting(window))} AS {name}" for window, name in counters.items()),
        *(f"min({sql}){_waiting(window)} AS {name}" for (sql, window), name in least.items()),
    ]
    given = spec.population.metric_window
    if isinstance(given, dict):
        texts = {Window.of(text): text for text in given.values()}
        own = {name: window for window, name in counters.items()} | {name: each[1] for each, name in least.items()}
        given = given | {name: texts[window] for name, window in own.items() if window.end}
    unadjusted = spec.changed(verb="ci", variant=None, covariates=(), pre_period=None)
    return unadjusted.changed(metrics=(*spec.metrics, *extras), metric_window=given)


def _waiting(window: Window) -> str:
    """A FILTER that makes an aggregate wait as long as the metrics of an open window do."""
    return f" FILTER (WHERE {SINCE} < to_microseconds({window.wait}))" if window.wait else ""


def _errors(splitter: Splitter, past: Sequence[Interval], sizes: list[int]) -> dict[Key, float]:
    """The standard error of the difference between two halves of the past data, adjusted as the experiment will be.

    A quantile's hangs on the few values next to it, and settles only as the fourth root of the size. An average over
    separate parts of the data draws on many more, so long as each part has enough values in its tail.
    """
    spec, errors = splitter.spec, {}
    batches: dict[tuple[int, int], list[Any]] = {}
    planned = plan(spec).metrics
    for name, given in _given(spec).items():
        parts = 1
        shares = [each.quantile_shares[0] for each in planned if each.name == name and each.family == "quantile"]
        if shares:
            tail = min(min(shares), 1 - max(shares))
            fewest = min(row.units for row in past if _is_of(name, row.metric))
            parts = max(1, min(int(fewest * tail / _IN_A_TAIL), _MOST_PARTS // len(sizes)))
        fewest = min(row.resamples for row in past if _is_of(name, row.metric))
        resamples = fewest if spec.inference.resamples_given else max(fewest, _FOR_AN_ERROR)
        batches.setdefault((parts, resamples), []).append(given)
    for (parts, resamples), metrics in batches.items() if max(sizes) >= _FEWEST else ():
        own = narrowed(spec, metrics).changed(resamples=resamples, resamples_given=True)
        if resamples < spec.inference.resamples:
            own = own.changed(method="normal")  # it has the same error, and needs no jackknife
        for key, rows in replace(splitter, spec=own).apart(parts).items():
            errors[key] = fmean(row.std_error or 0 for row in rows) / math.sqrt(parts)
    return errors


def _given(spec: Spec) -> dict[str, Any]:
    """Each metric as the user gave it, by name."""
    return dict(zip(dict.fromkeys(each.name for each in plan(spec).metrics), spec.metrics, strict=True))


def _variables(spec: Spec, metric: Any) -> list[str]:
    inputs = () if callable(metric) else plan(Spec("ci", (metric,)).changed(unit=spec.sampling.unit)).layout.inputs
    return [sql for sql in inputs if sql.endswith("::DOUBLE")]


def _is_of(metric: str, row: str) -> bool:
    """A metric with several values names each after itself."""
    return row == metric or row.startswith(f"{metric}.")


def _metric_of(metrics: Sequence[Metric], row: str) -> Metric:
    return max((each for each in metrics if _is_of(each.name, row)), key=lambda each: len(each.name))


def _for_a_plan(notes: list[Note]) -> list[Note]:
    """Return the past data's notes, reworded for a plan and without any option that `power` lacks."""
    kept = (note for note in notes if note.code != "count_may_be_fixed")
    return [Note(note.code, **note.values, result="plan", too_little="small") for note in kept]


def _plan(target: Target, row: Interval, units: int, error: float | None, scales: bool) -> PowerRow:
    asked = target.asked
    plan = PowerRow(metric=row.metric, baseline=row.estimate, level=asked.level, past_units=units)
    plan.flags, plan.notes = list(row.flags), _for_a_plan(row.notes)
    if row.std_error is None or row.estimate is None or (not error and "no_variation" in row.flags):
        return plan
    if row.estimate == 0:
        plan.add(Note("zero_baseline"))
        return plan
    if units < _FEWEST or not error:
        plan.add(Note("thin_past"))
        return plan
    if (row.low or 0) <= 0 <= (row.high or 0) and asked.alternative == "two-sided":
        plan.add(Note("baseline_near_zero"))
    if row.estimate in (row.low, row.high):
        plan.add(Note("plan_in_steps"))
    is_total = row.scheme == "poisson"
    if is_total and asked.shares[0] != asked.shares[1]:
        plan.add(Note("plan_for_total"))
        return plan
    # Half the units have half of a total. The bootstrap's variance is short by one unit in each half.
    noise = (error / row.estimate * (2 if is_total else 1)) ** 2 * units**2 / (units - 2) / 4
    binomial = row.estimate * (1 - row.estimate) / row.units
    is_rate = scales and not is_total and math.isclose(row.std_error**2, binomial, rel_tol=0.05)
    target.meet(plan, Sizing(noise, asked.shares, asked.tail, scales, row.estimate if is_rate else None))
    return plan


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
        if count < _FEWEST_SPLITS or any(each.costly for each in metrics):
            for each in sized.values():
                each.add(Note("splits_skipped"))
            return
    if count * len({group for _, group in plans}) > limits.GROUPS:
        raise UsageError(f"[[splits]] times the groups is past the limit of {limits.GROUPS:,}. Ask for fewer splits.")
    resamples = min(asked.resamples, math.ceil(round(25 / splitter.spec.inference.tail, 6)) - 1)
    tests = replace(splitter, spec=splitter.spec.changed(resamples=resamples))
    for key, found in tests.repeated(count, asked.shares[0] / sum(asked.shares), kept).items():
        if key in sized and (tested := [row for row in found if row.p_value is not None]):
            _count_alarms(sized[key], tested)


def _count_alarms(plan: PowerRow, tests: list[Comparison]) -> None:
    alarms = sum(row.verdict != "inconclusive" for row in tests)
    plan.splits, plan.split_units = len(tests), round(median(row.variant_units + row.control_units for row in tests))
    plan.false_positive_rate = alarms / len(tests)
    plan.false_positive_low, plan.false_positive_high = map(float, jeffreys(alarms, len(tests), 0.025))
    if jeffreys(alarms, len(tests), 0.002)[0] > 1 - plan.level:
        plan.add(Note("false_positives", rate=plan.false_positive_rate, promised=1 - plan.level))
