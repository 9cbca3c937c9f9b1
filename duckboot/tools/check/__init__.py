"""Checks of the assumptions that a result cannot see.

- `findings`: what a check reports, and how it is shown.
- `subject`: the request under examination, which the checks query and run again with changes.
- `dependence`: whether rows that share an id, or lie close in time, are alike.
- `arms`: whether the arms were assigned by some column, and whether an id turns up in several.
- `health`: the faults in an experiment's logs, and where a sample-ratio fault lies.
- `rows`: rows that were loaded twice, and single units that sway a metric.
- `quick`: the check for autocorrelation that the commands run unasked.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Unpack

import duckdb

from duckboot.api.experiments import Experiments, list_experiments, try_each
from duckboot.api.result import Result
from duckboot.api.verbs import Metric
from duckboot.engine.execution import connected, scanned_once
from duckboot.engine.preparation import with_groups
from duckboot.ids.columns import candidates, checks_ids
from duckboot.metrics.plan import plan
from duckboot.request.errors import TooEarlyError, UsageError
from duckboot.request.file_options import split_file_options
from duckboot.request.keywords import CheckKeywords, document_options
from duckboot.request.spec import Decision, Spec, build_spec, verb_for
from duckboot.sources import connection_of, opened
from duckboot.tools.check import arms, dependence, health
from duckboot.tools.check.findings import UNREADABLE, Finding, Findings
from duckboot.tools.check.quick import quick_findings
from duckboot.tools.check.rows import find_duplicates, find_influential_units
from duckboot.tools.check.subject import Subject

__all__ = ["Finding", "Findings", "check", "quick_findings"]


@document_options(Spec)
def check(
    source: Any,
    metrics: Metric | Sequence[Metric],
    *,
    connection: duckdb.DuckDBPyConnection | None = None,
    **options: Unpack[CheckKeywords],
) -> Findings:
    """Look for ids that repeat or cross arms, dependence along a date, duplicate rows and units that sway a metric.

    It takes the arguments of `ci` or, with `variant`, of `compare`, and then checks the experiment's logs too. An empty
    result means that nothing was found.
    """
    reading, others = split_file_options(options)
    spec = _request_to_check(build_spec(verb_for(options), metrics, others))
    with connected(connection or connection_of(source)) as chosen, ExitStack() as stack:
        open_source = scanned_once if spec.population.experiment else opened
        if spec.population.assignments is not None:
            assignments = stack.enter_context(open_source(spec.population.assignments, chosen, reading))
            spec = spec.changed(assignments=assignments)
        rows = stack.enter_context(open_source(source, chosen, reading))
        subject = Subject(chosen, with_groups(chosen, spec, rows, spec.population.assignments), rows)
        if spec.population.experiment:
            return _examine_each(subject, list_experiments(spec, rows, reading, chosen))
        return _examine(subject)


def _examine(subject: Subject) -> Findings:
    """Return the findings of every check on one request."""
    result = subject.run()
    findings, tried_ids = _check_ids(subject, result)
    findings = [*health.flagged_faults(result), *health.locate_sample_ratio(subject), *findings]
    dates = dependence.date_columns(subject)
    for column in dates:
        findings += dependence.check_date(subject, result, column)
    findings += [*find_duplicates(subject), *find_influential_units(subject, result)]
    return Findings(findings, tried_ids, dates, subject.spec)


def _examine_each(subject: Subject, experiments: Experiments) -> Findings:
    """Return the findings of several experiments, each examined alone. One that cannot be read is itself a finding."""

    def examine_one(spec: Spec) -> Findings:
        with connected(subject.connection):  # which explains DuckDB's errors
            return _examine(replace(subject, spec=spec))

    findings, ids, dates = [], list[str](), list[str]()
    for name, outcome in zip(experiments.texts, try_each(subject.spec, experiments, examine_one), strict=True):
        if isinstance(outcome, Findings):
            findings += [replace(finding, experiment=name) for finding in outcome]
            ids += outcome.ids
            dates += outcome.dates
        elif not isinstance(outcome, TooEarlyError):
            findings.append(Finding(check=UNREADABLE, note=str(outcome), experiment=name))
    return Findings(findings, list(dict.fromkeys(ids)), list(dict.fromkeys(dates)), subject.spec)


def _request_to_check(spec: Spec) -> Spec:
    """Return the plainest request that makes the same assumptions as the user's, since it is run many times."""
    if spec.inference.periods:
        spec = spec.changed(verb="ci", future=spec.inference.periods, periods=None)
    if spec.population.sketched:
        raise UsageError("check reads the rows, and a sketch no longer has them. Run it on one batch's source.")
    if spec.population.sequential:  # the assumptions are those of one look at all the rows
        event_time = spec.population.event_time if spec.population.exposed_at or spec.population.cuts_time else None
        spec = spec.changed(sequential=None, min_days=Decision.min_days, history=False, event_time=event_time)
    inference = spec.inference
    is_default = inference.method == "auto" and not (inference.future or inference.resamples_given)
    if is_default and any(metric.costly for metric in plan(spec).metrics):
        # The checks compare standard errors. A named method gets enough resamples for those, and needs no jackknife.
        spec = spec.changed(method="normal")
    return spec


def _check_ids(subject: Subject, result: Result[Any]) -> tuple[list[Finding], list[str]]:
    """Return the findings on ids that repeat or cross arms, and the columns that were tried as the unit.

    A column whose values each keep to one arm is tried too, whatever its name: the arms may have been assigned by it.
    To try a column is to run the request again with it as `unit`, and see whether `result`'s intervals widen.
    """
    spec, ids = subject.spec, dependence.id_columns(subject)
    if len(spec.sampling.unit) == 1 and spec.sampling.unit[0].lower() not in map(str.lower, ids):
        ids = [*ids, *spec.sampling.unit]
    spreads = arms.measure_spreads(subject, ids)
    fixing_arm = [spread for spread in spreads if spread.fixes_arm and not spec.sampling.independent]
    suspects = list(dict.fromkeys([*ids, *(spread.column for spread in fixing_arm)]))
    tried = dependence.repeating_columns(subject, suspects) if checks_ids(spec) and not spec.sampling.frequency else []
    findings = [finding for column in tried for finding in dependence.check_id(subject, result, column)]
    findings = dependence.with_sampled_ids(subject, findings)
    reported = {finding.column for finding in findings}
    for spread in fixing_arm:
        if spread.column not in reported:
            findings += arms.check_assigned_together(spread, spread.column in tried)
    for spread in spreads:
        if spread.column in ids:
            findings += arms.check_crossing(subject, spread)
    if checks_ids(spec) and spec.sampling.frequency:
        tried = candidates(spec, subject.types)
    return findings, tried
