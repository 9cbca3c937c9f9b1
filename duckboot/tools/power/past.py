"""From past data to a plan: each metric's level and noise, and how it fares in A/A tests."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import duckdb

from duckboot.api.calls import Call
from duckboot.cells.logs.duckdb_binder import DuckDBBinder
from duckboot.inference.formulas import jeffreys
from duckboot.metrics.maturity import SINCE
from duckboot.metrics.plan import Metric, option_for_metric, plan, with_only_metrics
from duckboot.metrics.windows import window_of, windows
from duckboot.notes import Note
from duckboot.request import limits
from duckboot.request.errors import UsageError
from duckboot.request.file_options import FileOptions
from duckboot.request.spec import FEWEST_RESAMPLES, Spec
from duckboot.request.times import DAY, TimeWindow
from duckboot.results.rows import Comparison, Interval, by_columns
from duckboot.sources import Source
from duckboot.support.sql_text import identifier
from duckboot.tools.power.display import PowerResult
from duckboot.tools.power.request import Planning
from duckboot.tools.power.sizing import Enrolment, PlanTarget, PowerModel, PowerRow
from duckboot.tools.power.splits import RowKey, Splitter, row_key

_FEWEST_UNITS = 10  # past units below which two arms show nothing
_ERROR_RESAMPLES = 500  # resamples of a costly metric, which leave a noise of 6% in a planned size
_VALUES_IN_TAIL = 500  # values beyond a quantile that each part of the data must keep
_MOST_PARTS = 100  # over all the groups
_BINOMIAL_TOLERANCE = 0.05  # a metric whose variance is this near p(1 - p) / n is taken as a rate
# What A/A tests may cost unasked, in rows over all the splits and in result rows. Either takes some seconds.
_ROW_BUDGET, _TEST_BUDGET = 8_000_000, 800
_FEWEST_SPLITS, _USUAL_SPLITS, _MOST_SPLITS = 100, 200, 500
_RESAMPLES_IN_TAIL = 25  # enough for an A/A test, of which only the verdict is used
_FALSE_FLAG_CHANCE = 0.002  # that a sound test is flagged for its false positives
_STRAY_SHARE = 0.05  # a log opens on its first day with this share of the busiest day's new units

Variable = tuple[str, TimeWindow]  # the SQL of a number that a metric reads, and the metric's window


def plan_experiment(
    planning: Planning, spec: Spec, source: Source, connection: duckdb.DuckDBPyConnection
) -> PowerResult:
    """Return a plan for each metric and group of the comparison `spec`, from the past data in `source`.

    One run of `ci` gives the baselines, an A/A split gives the noise, and many more splits test the planned comparison.
    """
    metrics, goals = plan(spec).metrics, spec.decision.goals or {}
    spec = spec.changed(goals=None, margins=None)
    # The baselines come from the whole log, so that their notes count the units that a past test saw in several arms.
    whole_log = spec.changed(past_variant=planning.variant)
    if planning.variant:
        spec = spec.changed(assignments=DuckDBBinder(whole_log, source, spec.population.assignments).first_exposures())
    splitter = Splitter(spec, source, connection)

    # Two kinds of figure are measured beside the metrics: the units whose window has closed, and the least value of
    # each variable, which shows whether a metric's variance can be taken to grow with its level.
    variables = {name: _variables(spec, name, given) for name, given in _metrics_as_given(spec).items()}
    distinct = dict.fromkeys(variable for of_metric in variables.values() for variable in of_metric)
    minimum_names = {variable: f"duckboot_least{i}" for i, variable in enumerate(distinct)}
    count_names = {window: f"duckboot_count{i}" for i, window in enumerate(windows(spec))}
    request = _baseline_request(whole_log, count_names, minimum_names)
    past = Call(request, source, FileOptions(), connection).result()
    past_rows = {row_key(row.metric, row.group.values()): row for row in past}
    extras = {*minimum_names.values(), *count_names.values()}
    positions = [position for position, row in enumerate(past) if row.metric not in extras]
    baselines = [past[position] for position in positions]
    counts = [row for row in past if row.metric == "duckboot_count0"]
    errors = _standard_errors(splitter, baselines, [row.units for row in counts])
    even_enrolment = Enrolment(planning.units_per_day) if planning.units_per_day else None
    past_enrolment = {} if even_enrolment else _past_enrolment(spec, source, connection)

    plans: dict[RowKey, PowerRow] = {}
    for row in baselines:
        key, metric = row_key(row.metric, row.group.values()), _metric_of(metrics, row.metric)
        group, window = key[1], window_of(spec, metric.name)
        minimums = [past_rows[minimum_names[variable], group].estimate or 0 for variable in variables[metric.name]]
        is_positive = min(minimums, default=0) >= 0 and (row.estimate or 0) > 0
        variance_scales = is_positive and metric.family not in ("other", "biased", "regression")
        harm = option_for_metric(planning.margins, row.metric, metric.name)
        if harm and option_for_metric(goals, row.metric, metric.name) != "lower":
            harm = -harm
        units = past_rows[count_names[window], group].units
        target = PlanTarget(planning, window.closes / DAY, harm, even_enrolment or past_enrolment.get(group))
        plans[key] = _plan_row(target, row, units, errors.get(key), variance_scales)
    _run_aa_tests(planning, splitter, plans, sum(row.n for row in counts))
    groups = past.to_arrow().take(positions)
    labels = {name: groups[i] for i, name in enumerate(by_columns(past.spec))}
    return PowerResult(list(plans.values()), labels, planning)


def _metrics_as_given(spec: Spec) -> dict[str, Any]:
    """Return each metric's text or function, by the metric's name."""
    return dict(zip(dict.fromkeys(metric.name for metric in plan(spec).metrics), spec.metrics, strict=True))


def _variables(spec: Spec, name: str, given: Any) -> list[Variable]:
    """Return the numbers that one metric reads from a row. Those of a Python function are unknown.

    Their least values show whether the metric is never negative, so that its variance can be taken to grow with its
    level.
    """
    if callable(given):
        return []
    layout = plan(Spec("ci", (given,)).changed(unit=spec.sampling.unit)).layout
    return [(sql, window_of(spec, name)) for sql in layout.inputs_of_type("DOUBLE")]


def _metric_of(metrics: Sequence[Metric], row_name: str) -> Metric:
    """Return the metric that gives the result row of this name.

    The plan lists every output but those of a function or a factor, which are known only to follow their metric's name.
    """
    for metric in metrics:
        if row_name in ([f"{metric.name}.{output}" for output in metric.outputs] or [metric.name]):
            return metric
    named_late = (metric for metric in metrics if metric.is_named_late and row_name.startswith(f"{metric.name}."))
    return max(named_late, key=lambda metric: len(metric.name))


def _baseline_request(spec: Spec, count_names: dict[TimeWindow, str], minimum_names: dict[Variable, str]) -> Spec:
    """Return the request to `ci` for each metric's level in the past data, unadjusted, with some extra metrics.

    Under the given names, the extra ones count each window's units and find each variable's least value.
    """
    count = "avg(count(*){})" if spec.population.assignments else "count(*){}"
    extras = [
        *(f"{count.format(_waiting_filter(window))} AS {name}" for window, name in count_names.items()),
        *(f"min({sql}){_waiting_filter(window)} AS {name}" for (sql, window), name in minimum_names.items()),
    ]
    metric_window = spec.population.metric_window
    if isinstance(metric_window, dict):  # each extra metric then needs an entry of its own
        texts = {TimeWindow.of(text): text for text in metric_window.values()}
        extra_windows = {name: window for window, name in count_names.items()}
        extra_windows |= {name: window for (_, window), name in minimum_names.items()}
        metric_window = metric_window | {name: texts[window] for name, window in extra_windows.items() if window.end}
    unadjusted = spec.changed(verb="ci", variant=None, covariates=(), pre_period=None)
    return unadjusted.changed(metrics=(*spec.metrics, *extras), metric_window=metric_window)


def _waiting_filter(window: TimeWindow) -> str:
    """Return a FILTER that makes an aggregate count a unit only once it is `window.wait` past its exposure.

    The extra aggregates then cover the same units as the metrics with that window. It is empty if there is no wait.
    """
    return f" FILTER (WHERE {SINCE} < to_microseconds({window.wait}))" if window.wait else ""


def _past_enrolment(spec: Spec, source: Source, connection: duckdb.DuckDBPyConnection) -> dict[str, Enrolment]:
    """Return each group's enrolment curve, from the days on which its units were first exposed in the past log.

    Users come back, so a test gains ever fewer new ones, and an even pace would promise its units too soon. There is no
    curve without `exposed_at`, or from a log of one day.
    """
    population = spec.population
    if not population.exposed_at:
        return {}
    day = f"{identifier(population.exposed_at)}::TIMESTAMP::DATE AS duckboot_day"
    # Only the counts of units are read, so the request has none of the options that shape an interval.
    request = Spec("ci", ("avg(count(*))",), population, tuning=spec.tuning).changed(
        by=(*population.by, day),
        unit=spec.sampling.unit,
        variant=None,
        metric_window=None,
        pre_period=None,
        resamples=FEWEST_RESAMPLES,
    )
    new_units: dict[str, dict[int, int]] = {}
    for row in Call(request, source, FileOptions(), connection).result():
        *labels, first_exposed = row.group.values()
        new_units.setdefault(row_key("", labels)[1], {})[first_exposed.toordinal()] = row.units
    totals = sum(map(Counter, new_units.values()), Counter[int]())
    busy_days = [day for day, units in totals.items() if units >= _STRAY_SHARE * max(totals.values())]
    days = range(min(busy_days, default=0), max(totals, default=0) + 1)
    if len(days) < 2:
        return {}
    curves = {group: Enrolment.of_log([by_day.get(day, 0) for day in days]) for group, by_day in new_units.items()}
    return {group: curve for group, curve in curves.items() if curve.pace}


def _standard_errors(splitter: Splitter, baselines: Sequence[Interval], group_sizes: list[int]) -> dict[RowKey, float]:
    """Return each row's standard error between two halves of the past data, adjusted as the experiment will be.

    A quantile's error hangs on the few values next to it, and settles only as the fourth root of the size. An average
    over separate parts of the data draws on many more, so long as each part has enough values in its tail.
    """
    if max(group_sizes) < _FEWEST_UNITS:
        return {}
    spec = splitter.spec
    metrics = plan(spec).metrics
    batches: dict[tuple[int, int], list[Any]] = {}  # metrics with the same parts and resamples share a run
    for name, given in _metrics_as_given(spec).items():
        rows = [row for row in baselines if _metric_of(metrics, row.metric).name == name]
        shares = [
            metric.quantile_shares[0] for metric in metrics if metric.name == name and metric.family == "quantile"
        ]
        parts = 1
        if shares:
            in_tail = min(row.units for row in rows) * min(min(shares), 1 - max(shares))
            parts = max(1, min(int(in_tail / _VALUES_IN_TAIL), _MOST_PARTS // len(group_sizes)))
        resamples = min(row.resamples for row in rows)
        if not spec.inference.resamples_given:
            resamples = max(resamples, _ERROR_RESAMPLES)
        batches.setdefault((parts, resamples), []).append(given)
    errors = {}
    for (parts, resamples), batch in batches.items():
        request = with_only_metrics(spec, batch).changed(resamples=resamples, resamples_given=True)
        if resamples < spec.inference.resamples:
            request = request.changed(method="normal")  # it has the same error, and needs no jackknife
        for key, tests in replace(splitter, spec=request).disjoint_splits(parts).items():
            errors[key] = fmean(test.std_error or 0 for test in tests) / math.sqrt(parts)
    return errors


def _notes_for_plan(notes: list[Note]) -> list[Note]:
    """Return the past data's notes, reworded for a plan and without any option that `power` lacks."""
    kept = (note for note in notes if note.code != "count_may_be_fixed")
    return [Note(note.code, **note.values, result="plan", too_little="small") for note in kept]


def _plan_row(
    target: PlanTarget, baseline: Interval, units: int, error: float | None, variance_scales: bool
) -> PowerRow:
    """Return the plan for one metric and group. Where the past data can give none, the row has only a note on why.

    `error` is the standard error of the difference between two halves of the past `units`. `variance_scales` says that
    a lift raises the metric's variance in proportion, as when more units have an event.
    """
    planning, estimate = target.planning, baseline.estimate
    row = PowerRow(metric=baseline.metric, baseline=estimate, level=planning.level, past_units=units)
    row.flags, row.notes = list(baseline.flags), _notes_for_plan(baseline.notes)
    if baseline.std_error is None or estimate is None or (not error and "no_variation" in baseline.flags):
        return row
    if estimate == 0:
        row.add(Note("zero_baseline"))
        return row
    if units < _FEWEST_UNITS or not error:
        row.add(Note("thin_past"))
        return row
    if (baseline.low or 0) <= 0 <= (baseline.high or 0) and planning.alternative == "two-sided":
        row.add(Note("baseline_near_zero"))
    if estimate in (baseline.low, baseline.high):
        row.add(Note("plan_in_steps"))
    is_total = baseline.scheme == "poisson"
    if is_total and planning.shares[0] != planning.shares[1]:
        row.add(Note("plan_for_total"))
        return row
    relative_error = error / estimate
    if is_total:  # half the units have half of a total
        relative_error *= 2
    # Two halves differ with a variance of 4 * noise / units, and the bootstrap's is short by one unit in each half.
    noise = relative_error**2 * units**2 / (units - 2) / 4
    binomial_variance = estimate * (1 - estimate) / baseline.units
    is_binomial = math.isclose(baseline.std_error**2, binomial_variance, rel_tol=_BINOMIAL_TOLERANCE)
    rate = estimate if variance_scales and is_binomial and not is_total else None
    target.fill_in(row, PowerModel(noise, planning.shares, planning.tail, variance_scales, rate))
    return row


def _run_aa_tests(planning: Planning, splitter: Splitter, plans: dict[RowKey, PowerRow], past_rows: int) -> None:
    """Write into each plan how often its comparison finds a difference in random A/A splits of the past data.

    A split has as many units as the largest plan has in its two arms, as far as the data and the budget allow. That
    checks the test's promised rate of false positives on this data. If `splits` is not given and the tests would cost
    too much, the plans get a note instead.
    """
    sized = {key: row for key, row in plans.items() if row.lift is not None}
    if not sized or planning.splits == 0:
        return
    kept_share = min(1, max(sum(planning.shares) * (row.units or 0) / row.past_units for row in sized.values()))
    count = planning.splits
    if count is None:
        cheap_splits = round(_ROW_BUDGET / 4 / (kept_share * past_rows), -2)  # past the usual, a quarter of the budget
        count = int(min(_TEST_BUDGET // len(plans), _MOST_SPLITS, max(cheap_splits, _USUAL_SPLITS)))
        if count < _FEWEST_SPLITS or any(metric.costly for metric in plan(splitter.spec).metrics):
            for row in sized.values():
                row.add(Note("splits_skipped"))
            return
        kept_share = min(kept_share, _ROW_BUDGET / (count * past_rows))
    if count * len({group for _, group in plans}) > limits.GROUPS:
        raise UsageError(f"[[splits]] times the groups is past the limit of {limits.GROUPS:,}. Ask for fewer splits.")
    resamples = min(planning.resamples, math.ceil(round(_RESAMPLES_IN_TAIL / splitter.spec.inference.tail, 6)) - 1)
    splitter = replace(splitter, spec=splitter.spec.changed(resamples=resamples))
    control_share = planning.shares[0] / sum(planning.shares)
    for key, splits in splitter.repeated_splits(count, control_share, kept_share).items():
        tests = [split for split in splits if split.p_value is not None]
        if key in sized and tests:
            _record_false_positives(sized[key], tests)


def _record_false_positives(row: PowerRow, tests: list[Comparison]) -> None:
    """Write into a plan the share of A/A tests that gave a verdict, and flag a share clearly above the promised one."""
    alarms = sum(test.p_value is not None and test.p_value < round(1 - row.level, 15) for test in tests)
    row.splits = len(tests)
    row.split_units = round(median(test.variant_units + test.control_units for test in tests))
    row.false_positive_rate = alarms / len(tests)
    row.false_positive_low, row.false_positive_high = map(float, jeffreys(alarms, len(tests), 0.025))
    if jeffreys(alarms, len(tests), _FALSE_FLAG_CHANCE)[0] > 1 - row.level:
        row.add(Note("false_positives", rate=row.false_positive_rate, promised=1 - row.level))
